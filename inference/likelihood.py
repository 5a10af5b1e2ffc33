"""The likelihood as a function of some parameters, with the rest fixed, maximised or integrated out.

Priors give only their ranges. At each scatter the likelihood is Gaussian in the coefficients, so they are removed
in closed form, and the scatter on a grid.
"""

from dataclasses import replace
from math import prod

import numpy as np
from scipy.special import log_ndtr, logsumexp

from slopewise.inference import tilting
from slopewise.inference.conditional import Conditional, conditionals
from slopewise.inference.solvers.bulk import Bulk
from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.inference.solvers.triangular import upper_stacked
from slopewise.inference.stand_in import stand_in
from slopewise.inference.tabulation import marginal_of
from slopewise.models import Model
from slopewise.models.blas import serial_blas
from slopewise.models.numerics import FEW, Floats, on_device
from slopewise.models.seeds import stream

PROPOSALS = 2**13
# Past this many bounded solutions, a map takes about 50 scatters and not hundreds.
MAX_SOLVED = 2**18


@serial_blas
def reduced(model: Model, values: dict[str, Floats], integrate: bool) -> Floats:
    """The profile or marginal log-likelihood, up to a constant, at these values (all of one shape).

    The model has flat priors and independent errors.
    """
    problem, shape = LeastSquares.of(model.data, model.priors), next(iter(values.values())).shape
    fixed = [model.names.index(name) for name in values if name != "scatter"]
    points = np.reshape([values[model.names[k]] for k in fixed], (len(fixed), prod(shape))).T
    if "scatter" not in values and problem.scatter is not None:
        scatters = _scatter_grid(model)
        if len(points) * len(scatters) > MAX_SOLVED and sum(len(each) > 1 for each in problem.sides) > FEW:
            scatters = np.append(scatters[: -1 : len(scatters) // 48], scatters[-1])
        table = _over_others(problem, fixed, [points] * len(scatters), scatters, integrate)
        return (logsumexp(table, 0, np.gradient(scatters)[:, None]) if integrate else np.max(table, 0)).reshape(shape)
    scatters, which = np.unique(values.get("scatter", np.zeros(shape)).ravel(), return_inverse=True)
    if not fixed:
        return _over_all(problem, scatters, integrate)[which].reshape(shape)
    found = np.empty(len(which))
    groups = [points[which == k] for k in range(len(scatters))]
    found[np.argsort(which, kind="stable")] = np.concatenate(_over_others(problem, fixed, groups, scatters, integrate))
    return found.reshape(shape)


def _over_others(
    problem: LeastSquares, fixed: list[int], points: list[Floats], scatters: Floats, integrate: bool
) -> list[Floats]:
    """Remove the coefficients that are not `fixed`. Each scatter has its own points (m, fixed)."""
    p = len(problem.sides)
    free = [k for k in range(p) if k not in fixed and len(problem.sides[k]) == 1]
    bounded = [k for k in range(p) if k not in fixed and k not in free]
    if integrate and len(bounded) > 1:
        raise ValueError(
            f"kind='marginal' can integrate over one other bounded coefficient, and this model has {len(bounded)}. "
            "With flat priors it is the posterior, which sw.compare(model).plot() shows."
        )
    unbounded = replace(problem, lower=np.full(p, -np.inf), upper=np.full(p, np.inf), sides=(("free",),) * p)
    gaussians = conditionals(unbounded, scatters)

    def at_one_scatter(given: Floats, optimum: Floats, root: Floats, peak: float) -> Floats:
        # With the free columns first, the later rows of the factor describe the others alone.
        root = upper_stacked(root[:, [*free, *bounded, *fixed]])
        volume, root = -np.log(root.diagonal()[: -len(fixed)]).sum(), root[len(free) :, len(free) :]
        k = len(bounded)
        z = (given - optimum[fixed]) @ root[:, k:].T
        height = peak - np.square(z[:, k:]).sum(axis=1) / 2 + integrate * volume
        lower, upper = problem.lower[bounded] - optimum[bounded], problem.upper[bounded] - optimum[bounded]
        if k > 1:
            x = Bulk(root[None, :k, :k], lower, upper, -z[[len(z) // 2], :k]).solve(-z[:, :k])
            return height - np.square(z[:, :k] + x @ root[:k, :k].T).sum(axis=1) / 2
        if k == 1:
            low, high = (z[:, 0] + root[0, 0] * bound for bound in (lower, upper))
            return height + (_log_normal_mass(low, high) if integrate else -np.square(np.clip(0, low, high)) / 2)
        return height

    return list(map(at_one_scatter, points, gaussians.optimum, gaussians.root, _log_peak(gaussians), strict=True))


def _over_all(problem: LeastSquares, scatters: Floats, integrate: bool) -> Floats:
    slices = conditionals(problem, scatters)
    if not integrate:
        return _log_peak(slices)
    if not problem.is_bounded:
        return slices.log_mass
    # The mass within the bounds is the envelope's, times its rate of acceptance: good to about 1%.
    envelopes = tilting.envelopes(slices, problem.lower, problem.upper)
    uniforms = stream(0, "likelihood").random((len(problem.lower), PROPOSALS))
    proposals = on_device(envelopes.proposal)
    rates = [logsumexp(tilting.propose(proposals, (np.array([k]), uniforms))[1]) for k in range(len(scatters))]
    return envelopes.log_mass + np.array(rates)


def _log_peak(slices: Conditional) -> Floats:
    return slices.log_mass + np.log(np.diagonal(slices.root, axis1=1, axis2=2)).sum(axis=1)


def _log_normal_mass(low: Floats, high: Floats) -> Floats:
    """log(Φ(high) − Φ(low)), mirrored into the lower tail, where Φ keeps its digits."""
    near, far = log_ndtr(np.minimum(high, -low)), log_ndtr(np.minimum(low, -high))
    return near + np.log(-np.expm1(far - near))


def _scatter_grid(model: Model) -> Floats:
    """The nodes that follow the scatter's own marginal, and its lower bound, where a profile may peak."""
    problem, prior = stand_in(model).problem, model.priors.scatter
    assert prior is not None
    return np.union1d(marginal_of(problem, prior).nodes, [prior.bounds[0]])

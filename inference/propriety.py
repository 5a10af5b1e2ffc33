"""Whether a posterior is proper, and which of its moments exist."""

import numpy as np

from slopewise.inference.degeneracy import Columns
from slopewise.models import Model, Prior


def scatter_collapses(model: Model) -> bool:
    """Whether the posterior has infinite mass at zero scatter.

    That takes points with no error bar that one allowed fit goes through, though there are enough of them not to.
    Each spare point then gives a factor 1 / σ, which the prior may or may not outweigh.
    """
    priors, precise = model.priors, model.data.noise.sd == 0
    assert priors.scatter is not None
    if priors.scatter.bounds[0] > 0 or not precise.any():
        return False
    rows = slice(None) if precise.all() else precise
    design, y = model.data.design[rows], model.data.y[rows]
    columns = Columns([design.T, y[None]])
    rank = columns.rank(slice(-1))
    if not len(y) > rank == columns.rank():
        return False
    if priors.is_bounded:
        from scipy.optimize import lsq_linear

        units = np.where(columns.lengths, columns.lengths, 1)
        lower, upper = priors.bounds * units[:-1] / units[-1]
        if lsq_linear(columns.root[:, :-1], columns.root[:, -1], (lower, upper), "bvls", 1e-15).cost > 1e-20:
            return False
    return len(y) - rank >= 1 + _power(priors.scatter, 1e-100, 1e-120)


def errors_contradict(model: Model) -> bool:
    """Whether, with no scatter, no allowed fit lies on the right side of every point whose error is one-sided."""
    effects = model.effects
    if effects is None or effects.outliers == "mixture":
        return False
    minus, plus = effects.errors.minus[-1], effects.errors.plus[-1]
    rows = ((minus == 0) | (plus == 0)) & ~effects.errors.sd[:-1].any(axis=0)
    if not rows.any():
        return False
    from scipy.optimize import linprog

    design, y, sd = model.data.design[rows], model.data.y[rows], (plus - minus)[rows]
    design, lengths = design / sd[:, None], np.linalg.norm(design / sd[:, None], axis=0) + 1e-300
    # Measured from a rough fit, the margins are of order one whatever the origin of y.
    rough = np.linalg.lstsq(design / lengths, y / sd)[0]
    ranges = (model.priors.bounds * lengths - rough).T
    return bool(linprog(0 * rough, -design / lengths, design / lengths @ rough - y / sd, bounds=ranges).status == 2)


def tail_index(model: Model) -> float:
    """The scatter, and any coefficient with no proper prior, has moments only below this order.

    At a large scatter σ, each point gives the posterior a factor 1 / σ, and each such coefficient a factor σ.
    """
    priors = model.priors
    if priors.scatter is None or priors.scatter.upper is not None:
        return np.inf
    index = model.points - sum(not prior.is_proper for prior in priors.coefficients) - 1
    return index - _power(priors.scatter, 1e100, 1e120)


def _power(prior: Prior, near: float, far: float) -> float:
    """The exponent of the power law that the density follows far out: infinite where it has vanished."""
    at_near, at_far = prior.log_density(np.array([near, far])).tolist()
    return round((at_far - at_near if np.isfinite(at_far) else -np.inf) / float(np.log(far / near)), 6)

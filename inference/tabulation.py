"""Tabulating the scatter's posterior on nodes that follow its mass.

It may be piled up at zero, have a power-law tail, be a needle, or have several peaks. Nodes are added where they
most reduce the error of interpolating.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import chain, repeat
from operator import itemgetter

import jax
import numpy as np

from slopewise.inference.conditional import Conditional, Conditionals
from slopewise.inference.marginal import Marginal, Slices, cell_masses, either_end, scatter_at
from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.models import Prior
from slopewise.models.numerics import FEW, Array, Floats

BATCH = 64
MAX_NODES = 40 * BATCH
# How many nodes are added at first: a batch to find the peak's shape, and then about all that a Gaussian needs.
FIRST_ROUNDS = (BATCH, 4 * BATCH)
# The error of interpolation, as a share of the probability. It would take 10^8 draws to show.
TOLERANCE = 5e-5
# Data that use nearly all their digits make the density noisy, and no number of nodes cures that.
ROUNDING_TOLERANCE = 1e-2
# The first nodes reach this factor beyond every scale in the data and the prior.
MARGIN = 1e7


class UnresolvedError(ValueError):
    """The scatter's posterior could not be tabulated."""


# Nodes, the log density at each, and their slices.
type Table[S: Slices] = tuple[Floats, Floats, S]


def marginal_of(problem: LeastSquares, prior: Prior) -> Marginal[Conditional]:
    return tabulate([problem], prior, Conditionals([problem]).at)[0][1]


@np.errstate(all="ignore")  # nodes far out may overflow, and are then given no mass
def tabulate[S: Slices](
    problems: Sequence[LeastSquares], prior: Prior, slices_at: Callable[[Array, Floats], S]
) -> list[tuple[Array, Marginal[S]]]:
    """Tabulate the prior times the mass of `slices_at`, which is given some of the problems and scatters for each.

    Each stops as soon as its own table is good enough, so none depends on the others. Those that stop together share
    a marginal, and come with their positions. Below, the first axis of every array runs over the problems, and the
    second over nodes or cells.
    """
    going, found, rounds = np.arange(len(problems)), [], chain(FIRST_ROUNDS, repeat(BATCH))

    def evaluate(u: Floats) -> Table[S]:
        scatter, log_jacobian = scatter_at(prior, u)
        slices = jax.tree.map(lambda leaf: leaf.reshape(*u.shape, *leaf.shape[1:]), slices_at(going, scatter))
        return u, slices.log_mass + prior.log_density(scatter) + log_jacobian, slices

    batches = [evaluate(_first_nodes(problems, prior))]
    while True:
        u, heights, slices = table = _merged(batches)
        log_density = _from_peak(heights)
        errors = _errors(u, log_density, slices)
        is_done = (errors.sum(axis=1) < TOLERANCE) | (u.shape[1] >= MAX_NODES)
        if is_done.any():
            if errors[is_done].sum(axis=1).max() > ROUNDING_TOLERANCE:
                raise UnresolvedError(
                    "The scatter's posterior is too rough to tabulate. If x or y is huge beside the scatter, subtract "
                    "a constant from it. Otherwise give the scatter a smoother prior."
                )
            done = jax.tree.map(_flat, slices if is_done.all() else jax.tree.map(itemgetter(is_done), slices))
            found.append((going[is_done], Marginal(prior, *_with_tails(prior, u[is_done], log_density[is_done]), done)))
            if is_done.all():
                return found
            going, table, errors = jax.tree.map(itemgetter(~is_done), (going, table, errors))
        batches = [table, evaluate(_subdivide(table[0], errors, next(rounds)))]


def _flat(leaf: Array) -> Array:
    return leaf.reshape(-1, *leaf.shape[2:])


def _first_nodes(problems: Sequence[LeastSquares], prior: Prior) -> Floats:
    """Even steps across each problem's scales, and the prior's landmarks. Shape (problems, whole batches)."""
    lower, upper = prior.bounds
    finest, largest, floors = np.transpose([_scales(each) for each in problems])
    width, largest = upper - lower, np.maximum(largest, lower)
    least = np.maximum(np.minimum(finest, width) / MARGIN, np.maximum(floors - lower, lower * 1e-13))
    most = np.where(largest, largest, 1) * MARGIN if upper == np.inf else np.full_like(least, width * 1e12)
    nodes = np.linspace(np.log(least), np.log(most), BATCH, axis=1)
    if len(offsets := np.union1d(prior.landmarks(), prior.mode_landmarks) - lower):
        marks = np.log(offsets / (1 - offsets / width))
        marks = np.append(marks, [marks[0] - np.log(MARGIN), marks[-1] + np.log(MARGIN)])
        count, rows = -(-(BATCH + len(marks)) // BATCH) * BATCH, []
        for own, floor in zip(nodes, floors, strict=True):
            # Below the floor the likelihood is not computed, and near a bound the scatter rounds to it.
            known = np.union1d(own, np.clip(marks, own[0] if floor else -300, 300 if upper == np.inf else own[-1]))
            spare = np.linspace(0, len(known) - 1, count - len(known) + 2)[1:-1] + 1e-3 * np.pi
            rows.append(np.append(known, np.interp(spare, np.arange(len(known)), known)))
        nodes = np.array(rows)
    return nodes


def _scales(problem: LeastSquares) -> tuple[float, float, float]:
    """The least error, the most that the scatter may need to reach, and its floor."""
    assert problem.scatter is not None
    n, y, columns = problem.points, problem.y, problem.columns
    sizes = np.maximum(abs(y[:n]), problem.sd[:n])
    if n < len(y) or problem.is_bounded:
        # Where the priors and bounds would put the line, the scatter must reach the data.
        sizes = np.maximum(sizes, abs(np.clip(columns[:, n:] @ y[n:], problem.lower, problem.upper) @ columns[:, :n]))
    return problem.sd[problem.sd[:n].argmin()], sizes[sizes.argmax()], problem.scatter.floor


def _merged[S: Slices](batches: list[Table[S]]) -> Table[S]:
    """All the nodes in order."""
    joined = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *batches)
    order = joined[0].argsort(axis=1) + joined[0].shape[1] * np.arange(len(joined[0]))[:, None]
    return jax.tree.map(lambda leaf: _flat(leaf).take(order, axis=0), joined)


def _from_peak(heights: Floats) -> Floats:
    heights = np.where(np.isfinite(heights), heights, -np.inf)
    peak = heights.max(axis=1, keepdims=True)
    if np.isinf(peak).any():
        raise UnresolvedError("The scatter's prior has no density at any scatter that was tried.")
    return np.maximum(heights - peak, -1e300)


def _errors(u: Floats, log_density: Floats, slices: Slices) -> Floats:
    """The share of the probability that each cell may misplace."""
    width = np.diff(u)
    slope = np.diff(log_density) / width
    curvature, is_peak = np.zeros(u.shape), np.zeros(u.shape, bool)
    curvature[:, 1:-1] = abs(np.diff(slope)) * 2 / (width[:, 1:] + width[:, :-1])
    bow = either_end(curvature) * width**2 / 8
    # A draw takes its coefficients from a node on either side, so those two must be alike.
    change = reduce(np.maximum, _changes(slices)) / 12
    # Beside a local maximum, a peak may hide between the nodes.
    is_peak[:, 1:-1] = (slope[:, :-1] > 0) & (slope[:, 1:] <= 0)
    top = np.fmin(either_end(log_density) + np.where(either_end(is_peak), bow, 0), 0)
    return (
        width
        * np.exp(np.maximum(top, -600))
        * np.fmin(bow + change, 1)
        / cell_masses(u, log_density).sum(axis=1, keepdims=True)
    )


def _changes(slices: Slices) -> Iterator[Floats]:
    """For each coefficient, the squares of how far it moves from node to node and how much it widens, in sds."""
    moves, roots = np.diff(slices.optimum, axis=1), slices.root[:, 1:]
    for i in range(p := moves.shape[2]):
        shift = (
            sum(roots[..., i, j] * moves[..., j] for j in range(i, p))
            if p <= FEW
            else np.vecdot(roots[..., i, :], moves)
        )
        yield shift**2 + 2 * np.diff(np.log(slices.root[..., i, i])) ** 2


def _subdivide(u: Floats, errors: Floats, count: int) -> Floats:
    """So many new nodes for each data set.

    A cell cut into j parts keeps 1 / j² of its error, so cuts are best shared out by the error's cube root.
    Cells that are already well below the worst get none.
    """
    parts = np.cbrt(errors)
    parts /= parts.sum(axis=1, keepdims=True)
    claims = np.maximum(parts * (count + errors.shape[1]) - 1, 0).cumsum(axis=1)
    counts = np.diff(np.rint(claims * (count / claims[:, -1:])).astype(int), prepend=0).ravel()
    cell = np.repeat(np.arange(counts.size), counts)
    rank = np.arange(cell.size) - (counts.cumsum() - counts)[cell]
    nodes = u[:, :-1].ravel()[cell] + np.diff(u).ravel()[cell] * (rank + 1) / (counts[cell] + 1)
    return nodes.reshape(len(u), count)


def _with_tails(prior: Prior, u: Floats, log_density: Floats) -> tuple[Floats, Floats]:
    """Continue each end's exponential fall until nothing is left."""
    ends, inner = [0, -1], [1, -2]
    heights = np.exp(log_density[:, ends]) / cell_masses(u, log_density).sum(axis=1, keepdims=True)
    rates = (log_density[:, inner] - log_density[:, ends]) / abs(u[:, inner] - u[:, ends])
    rates = np.where(heights < 1e-12, 1.0, rates)
    # A tail borrows the coefficients of its last node, which is right only toward a finite scatter.
    if (rates < 1e-6).any() or (prior.upper is None and (heights / rates)[:, 1].max() > TOLERANCE):
        raise UnresolvedError(
            "The scatter's posterior does not fall off toward zero or infinity, so these data can't fix it. "
            "Give the scatter a prior with lighter tails, such as dist.HalfNormal or dist.LogNormal."
        )
    u = np.column_stack([u[:, 0] - 30 / rates[:, 0], u, u[:, -1] + 30 / rates[:, 1]])
    log_density = np.column_stack([log_density[:, 0] - 30, log_density, log_density[:, -1] - 30])
    return u, np.maximum(log_density, -600)

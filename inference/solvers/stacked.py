"""Least squares in NumPy, for a stack of problems that differ in their weights."""

from typing import NamedTuple

import numpy as np

from slopewise.inference.solvers.box import BoxProblems
from slopewise.inference.solvers.faces import solve_in_box
from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.inference.solvers.scatter_search import best_scatter
from slopewise.inference.solvers.triangular import solve_stacked, times, upper_stacked
from slopewise.models.numerics import Array, Floats

BLOCK_VALUES = 2**16
# Rows whose errors differ by less than this factor may come in any order.
UNEVEN = 1e3


class Optima(NamedTuple):
    """For each problem: the optimum, the gradient of χ²/2 there, the weighted design's R, and χ²."""

    coefficients: Floats
    pull: Floats
    root: Floats
    chi2: Floats


def solve_stack(problem: LeastSquares, triangles: Floats, start: Floats | None = None) -> Optima:
    """From the R factors (m, p + 1, p + 1) of the weighted design with y beside it."""
    roots, targets, chi2 = triangles[:, :-1, :-1], triangles[:, :-1, -1], triangles[:, -1, -1] ** 2
    if not problem.is_bounded:
        return Optima(solve_stacked(roots, targets), np.zeros_like(targets), roots, chi2)
    if problem.is_small:
        face = solve_in_box(np.moveaxis(roots, 0, -1), list(targets.T), problem.lower, problem.upper, problem.sides)
        x, misfit, pull = (np.stack(each, axis=1) for each in face[:3])
        return Optima(x, pull, roots, chi2 + np.vecdot(misfit, misfit))
    x, left = BoxProblems(roots, problem.lower, problem.upper).solve(targets, start)
    pull = -times(roots.mT, left) * ((x == problem.lower) | (x == problem.upper))
    return Optima(x, pull, roots, chi2 + np.square(left).sum(axis=1))


def refit_stack(problem: LeastSquares, columns: Floats, ys: Floats, counts: Floats) -> Floats:
    """The optima (m, parameters) when each row is taken `counts` (m, rows) times.

    `columns` (p, rows) and `ys` (rows,) may each have a leading axis, with an entry for each problem.
    """
    order = precise_first(problem)
    optima: Array = None

    def residuals_at(scatter: Array) -> Floats:
        nonlocal optima
        weights = problem.weights(np.nan_to_num(scatter, posinf=0))
        stack = triangles([columns, ys[..., None, :]], weights * np.sqrt(counts), order)
        optima = solve_stack(problem, stack, optima).coefficients
        return (ys - (optima @ columns if columns.ndim == 2 else times(columns.mT, optima))) * weights

    scatter = np.zeros(len(counts)) if problem.scatter is None else best_scatter(problem, residuals_at, counts)
    residuals_at(scatter)
    return np.column_stack([optima, scatter])[:, : problem.parameters]


def triangles(columns: list[Floats], weights: Floats, order: Array | None = None) -> Floats:
    """R (m, k, k), with a positive diagonal, of k columns under each of `weights` (m, rows).

    The columns come in groups of shape (some, rows), or all of (m, some, rows). Rows are taken a block at a time,
    which needs little memory and stays in the processor's cache.
    """
    k, (m, rows) = sum(group.shape[-2] for group in columns), weights.shape
    size = max(BLOCK_VALUES // k, 8 * k)
    found = np.zeros((m, 0, k))
    for start in range(0, rows, size):
        block = slice(start, start + size) if order is None else order[start : start + size]
        weighted = np.concatenate([group[..., block] for group in columns], axis=-2) * weights[:, None, block]
        found = upper_stacked((np.concatenate([found.mT, weighted], axis=2) if start else weighted).mT)
    return found if rows >= k else np.pad(found, [(0, 0), (0, k - rows), (0, 0)])


def own_triangles(problem: LeastSquares, weights: Floats) -> Floats:
    """Those of the problem's design with its y beside it."""
    return triangles([problem.columns, problem.y[None]], weights, precise_first(problem))


def is_even(problem: LeastSquares) -> bool:
    sd = problem.sd[: problem.points]
    return bool(sd[sd.argmax()] <= UNEVEN * sd[sd.argmin()])


def precise_first(problem: LeastSquares) -> Array | None:
    """An order of the rows, if theirs matters: Householder's QR smears the rounding of a heavy row that comes late.

    Priors stay last, where their zeros keep them apart until their own column.
    """
    if is_even(problem):
        return None
    return np.append(np.argsort(problem.sd[: problem.points]), np.arange(problem.points, len(problem.sd)))

"""Refits of many coefficients. Every y has the same design, so it is factored once and the rest is matrix products.

With scatter each y has its own weights, but they are within a few percent of those at some rung of a ladder.
That rung's factors then serve, and a few corrections make up the difference.
"""

from functools import lru_cache, partial

import numpy as np
from scipy.linalg import qr, solve_triangular

from slopewise.inference.solvers.bulk import Bulk
from slopewise.inference.solvers.least_squares import Factors, LeastSquares
from slopewise.inference.solvers.scatter_search import GROWTH, best_scatter
from slopewise.inference.solvers.stacked import precise_first
from slopewise.models.numerics import Floats
from slopewise.models.threads import in_parallel

# In the log of the least variance. The search for the scatter steps from rung to rung, where nothing needs correcting.
RUNG = np.log(GROWTH) / 4
KEPT_VALUES = 2**25
BATCH_VALUES = 2**18
# Each correction leaves under 6% of the error, so this many leave only rounding.
MAX_CORRECTIONS = 20


def factorise(problem: LeastSquares, scatter: float = 0.0) -> Factors:
    weights, order = problem.weights(scatter), precise_first(problem)
    weighted = np.multiply(problem.columns, weights, order="C")
    basis, root = qr((weighted if order is None else weighted[:, order]).T, True, mode="economic", check_finite=False)
    return Factors(weights, basis.T if order is None else basis.T[:, np.argsort(order)], root)


class Factored:
    """A problem at one scatter. A y's `target` is its weighted values in the basis."""

    def __init__(self, problem: LeastSquares, scatter: float = 0.0) -> None:
        self.factors, self._box = factorise(problem, scatter), None
        if problem.is_bounded:
            self._box = Bulk(self.factors.root[None], problem.lower, problem.upper, self.targets(problem.y[None]))

    def targets(self, ys: Floats) -> Floats:
        return (ys * self.factors.weights) @ self.factors.basis.T

    def solve(self, targets: Floats) -> Floats:
        """The optimum for each target, shape (m, p)."""
        if self._box is None:
            return solve_triangular(self.factors.root, targets.T, check_finite=False).T
        return self._box.solve(targets)

    def solve_reweighted(self, ys: Floats, weights: Floats, start: Floats | None) -> tuple[Floats, Floats]:
        """The optima and residuals under nearby `weights` (m, rows).

        Each pass refits a working y: the last fit, plus its residuals scaled by the ratio of the precisions.
        """
        own, basis, root = self.factors
        ratio = np.square(weights / own)
        ratio /= (ratio.max(axis=1, keepdims=True) + ratio.min(axis=1, keepdims=True)) / 2
        contraction, weighted = ratio.max() - 1, ys * own
        x, fit = start, weighted @ basis.T if start is None else start @ root.T
        enough = 1e-15 * (abs(fit).max() + np.linalg.norm(weighted[0]))
        for count in range(MAX_CORRECTIONS):
            targets = fit + (ratio * (weighted - fit @ basis)) @ basis.T
            x = self.solve(targets)
            earlier, fit = fit, targets if self._box is None else x @ root.T
            if contraction * abs(fit - earlier).max() <= enough and (count or start is not None or contraction < 1e-14):
                break
        assert x is not None
        return x, (weighted - fit @ basis) * (weights / own)


class Shared:
    """Refits of one problem."""

    def __init__(self, problem: LeastSquares) -> None:
        self.problem = problem
        self.factored = lru_cache(max(KEPT_VALUES // problem.columns.size, 1))(partial(Factored, problem))

    def refit(self, ys: Floats) -> Floats:
        """The optimum for each of `ys` (m, rows), shape (m, parameters)."""
        size = max(BATCH_VALUES // ys.shape[1], 8)
        batches = [ys[start : start + size] for start in range(0, len(ys), size)]
        return np.vstack([np.empty((0, self.problem.parameters)), *in_parallel(self._refit_batch, batches)])

    def own_optimum(self) -> tuple[Floats, Factors, Floats]:
        """The optimum for the problem's own y, with the factors and the residuals there."""
        (values,) = self._refit_batch(y := self.problem.y[None])
        factored = self.factored(*values[len(self.problem.lower) :])
        _, (residuals,) = factored.solve_reweighted(y, factored.factors.weights[None], None)
        return values, factored.factors, residuals

    def _refit_batch(self, ys: Floats) -> Floats:
        problem = self.problem
        if problem.scatter is None:
            return self.factored().solve(self.factored().targets(ys))
        x, residuals, solved_at = np.zeros((len(ys), len(problem.lower))), np.zeros(ys.shape), np.full(len(ys), np.nan)

        def residuals_at(scatter: Floats) -> Floats:
            """Solves only where the scatter has moved, from the last optimum there."""
            moved = np.flatnonzero(np.isfinite(scatter) & (scatter != solved_at))
            rungs = self._nearest_rung(np.broadcast_to(scatter, len(ys))[moved])
            for rung in np.unique(rungs):
                group = moved[rungs == rung]
                start = None if np.isnan(solved_at[group[0]]) else x[group]
                solved_at[group] = np.broadcast_to(scatter, len(ys))[group]
                weights = problem.weights(solved_at[group])
                x[group], residuals[group] = self.factored(rung).solve_reweighted(ys[group], weights, start)
            return residuals

        scatter = best_scatter(problem, residuals_at)
        residuals_at(scatter)
        return np.column_stack([x, scatter])

    def _nearest_rung(self, scatter: Floats) -> Floats:
        problem = self.problem
        assert problem.scatter is not None
        sd, floor = problem.sd[: problem.points], problem.scatter.floor
        if problem.points == len(problem.y) and sd.min() == sd.max():
            return np.full_like(scatter, floor)  # equal errors stay equal
        least, bottom = sd.min() ** 2, sd.min() ** 2 + floor**2
        height = np.rint(np.log(np.maximum(least + scatter**2, bottom) / bottom) / RUNG) * RUNG
        return np.sqrt(floor**2 + bottom * np.expm1(height))

"""Rough fits that outliers can't spoil: least trimmed squares, as in Rousseeuw & Van Driessen 2006."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import ndtri

from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.inference.solvers.stacked import own_triangles
from slopewise.models.numerics import Array, Floats

MAX_JUDGED_POINTS = 1000
MAX_WORK = 2**31
CONCENTRATION_STEPS = 3
# A fit repeats a better one if this share of the points that it keeps are near that one.
OVERLAP = 0.7


class Rough(NamedTuple):
    """Coefficients (m, p), and for each the sd that the residuals of the points it keeps suggest."""

    coefficients: Floats
    sds: Floats


class RoughFits:
    """Fits to subsets of a sample of the points. Each is held as a step from the fit to all, in a whitened basis."""

    def __init__(self, problem: LeastSquares, spread: float, tries: int, rng: np.random.Generator) -> None:
        n, self.p = problem.points, len(problem.columns)
        weights = 1 / np.hypot(problem.sd, spread * problem.is_data)
        (triangle,) = own_triangles(problem, weights[None])
        self._root, self._whole = triangle[:-1, :-1], solve_triangular(triangle[:-1, :-1], triangle[:-1, -1])
        self.judged = min(n, max(MAX_JUDGED_POINTS, 4 * self.p))
        rows = np.append(rng.choice(n, self.judged, replace=False), np.arange(n, len(weights)))
        self._weights, columns = weights[rows], problem.columns[:, rows]
        self._basis = solve_triangular(self._root, columns * self._weights, trans="T")
        self._residuals = (problem.y[rows] - self._whole @ columns) * self._weights
        tries = int(np.clip(MAX_WORK // (self.judged * self.p**2), 4, tries))
        self._elemental = self._fit(select_smallest(rng.random((tries, self.judged)), self.p))

    def whole(self) -> Rough:
        return self._described(np.zeros((1, self.p)), 0.5)

    def elemental(self) -> Rough:
        """Each goes through p points that were drawn at random."""
        return self._described(self._elemental, 0.5)

    def trimmed(self, share: float, most: int) -> Rough:
        """Different fits that each keep this share of the points, the tightest first."""
        taken, misses = self._taken(share), self._misses(self._elemental)
        keeps = select_smallest(misses, taken)
        costs = (misses**2 * keeps).sum(axis=1)
        chosen: list[int] = []
        while len(chosen) < most and np.isfinite(costs).any():
            chosen.append(best := costs.argmin())
            is_near = misses[best] <= 2.5 * misses[best, keeps[best]].max()
            costs[(keeps & is_near).sum(axis=1) > OVERLAP * taken] = np.inf
        steps = self._elemental[chosen]
        for _ in range(CONCENTRATION_STEPS):
            steps = self._fit(select_smallest(self._misses(steps), taken))
        return self._described(steps, share)

    def _taken(self, share: float) -> int:
        """A fit can go through any p points, so it must keep more than those."""
        return min(self.p + max(int(share * (self.judged - self.p)), 2), self.judged)

    def _described(self, steps: Floats, share: float) -> Rough:
        widest = np.sort(self._misses(steps), axis=1)[:, self._taken(share) - 1]
        return Rough(self._whole + solve_triangular(self._root, steps.T).T, widest / ndtri((1 + share) / 2))

    def _fit(self, chosen: Array) -> Floats:
        used = np.pad(chosen, [(0, 0), (0, len(self._residuals) - self.judged)], constant_values=1)
        normal = np.array([(self._basis * each) @ self._basis.T for each in used])
        # A subset may not fix every coefficient, and those then stay as they are in the fit to all.
        normal += 1e-12 * (np.trace(normal, axis1=1, axis2=2)[:, None, None] + 1e-30) * np.eye(self.p)
        return np.linalg.solve(normal, ((used * self._residuals) @ self._basis.T)[..., None])[..., 0]

    def _misses(self, steps: Floats) -> Floats:
        return (abs(self._residuals - steps @ self._basis) / self._weights)[:, : self.judged]


def select_smallest(values: Floats, count: int) -> Array:
    """A mask of the `count` smallest values in each row, or of all if it has fewer."""
    rank = min(count, values.shape[1]) - 1
    return values <= np.partition(values, rank, axis=1)[:, rank, None]

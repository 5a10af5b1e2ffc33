"""Least squares within a box for many coefficients. No answer leaves here without passing the optimality test."""

from copy import copy
from typing import Self

import numpy as np

from slopewise.inference.solvers.active_set import descend
from slopewise.inference.solvers.triangular import solve_stacked, times
from slopewise.models.numerics import Array, Floats

# The gradient that may remain, as a share of the terms that cancel in it.
TOLERANCE = 1e-13
MAX_DOUBT = 1e-4


class UnsolvedError(ValueError):
    """A bounded refit failed its optimality test under every solver."""


class BoxProblems:
    """Minimise |root @ x − target| over lower <= x <= upper, for upper-triangular `roots` (m, p, p) or (1, p, p)."""

    def __init__(self, roots: Floats, lower: Floats, upper: Floats) -> None:
        # Powers of two change no digit, so a coefficient on its bound stays exactly there.
        self.units = np.exp2(np.frexp(np.hypot.reduce(roots, axis=1))[1])
        self.roots, self.lower, self.upper = roots / self.units[:, None], lower * self.units, upper * self.units

    def take(self, rows: Array) -> Self:
        """The problems of these roots."""
        found = copy(self)
        if len(self.roots) > 1:
            found.units, found.roots, found.lower, found.upper = (
                each[rows] for each in (self.units, self.roots, self.lower, self.upper)
            )
        return found

    def solve(self, targets: Floats, start: Floats | None = None) -> tuple[Floats, Floats]:
        """The optima (m, p), and what is left of each target. `start` (m, p) is any guess within the bounds."""
        if start is None:
            # Neighbours are alike, so one is solved from nothing and the others from it.
            middle = [len(targets) // 2 % len(self.roots)]
            root, lower, upper = self.roots[middle], self.lower[middle], self.upper[middle]
            target = targets[[len(targets) // 2]]
            guess = np.clip(solve_stacked(root, target), lower, upper)
            start = descend(root, target, lower, upper, guess)[0] / self.units[middle]
        lower, upper, x = (
            np.broadcast_to(each, targets.shape) for each in (self.lower, self.upper, start * self.units)
        )
        x, left = descend(self.roots, targets, lower, upper, x)
        x /= self.units
        for k in np.flatnonzero(~self.is_optimal(x, targets)).tolist():
            x[k], left[k] = self._solve_again(k % len(self.roots), targets[k])
        if not self.is_optimal(x, targets).all():
            raise UnsolvedError(
                "A bounded refit could not be solved to full precision. Drop columns that nearly duplicate others, "
                "or give their coefficients Gaussian priors."
            )
        return x, left

    def is_optimal(self, x: Floats, targets: Floats, doubt: Array = None) -> Array:
        """The Karush-Kuhn-Tucker conditions: within the bounds, χ² falls in no direction that is open.

        A small gradient proves little along a direction that is nearly flat. So a solver that can't see such
        directions gives its `doubt`, the most by which any free coefficient's sd is inflated by the others. Its
        answer then counts only if the allowance is far below an sd, and every bound that holds clearly pushes back.
        """
        x = x * self.units
        push = times(self.roots.mT, targets - times(self.roots, x))
        allowed = TOLERANCE * (abs(targets) + abs(x)).sum(axis=1, keepdims=True)
        margin = -allowed if doubt is None else allowed * np.reshape(doubt, (-1, 1))
        at_lower, at_upper = x == self.lower, x == self.upper
        is_settled = np.where(at_lower | at_upper, np.where(at_upper, push, -push) >= margin, abs(push) <= allowed)
        return ((self.lower <= x) & (x <= self.upper) & is_settled).all(axis=1) & (margin[:, 0] < MAX_DOUBT)

    def _solve_again(self, k: int, target: Floats) -> tuple[Floats, Floats]:
        from scipy.optimize import lsq_linear

        lower, upper = self.lower[k], self.upper[k]
        found = lsq_linear(self.roots[k], target, (lower, upper), "bvls", tol=1e-15, max_iter=30 * len(target))
        x = np.select([found.active_mask < 0, found.active_mask > 0], [lower, upper], np.clip(found.x, lower, upper))
        return x / self.units[k], target - self.roots[k] @ x

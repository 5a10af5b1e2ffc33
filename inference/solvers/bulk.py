"""Least squares within a box for a great many targets that share one matrix, or a few.

A fast pass proposes each optimum. Whatever fails the optimality test goes on to a slower and surer method.
"""

from functools import cached_property

import numpy as np

from slopewise.inference.solvers.admm import MAX_INFLATION, Admm
from slopewise.inference.solvers.box import BoxProblems
from slopewise.inference.solvers.homotopy import Homotopy
from slopewise.models.numerics import Floats

# Fewer targets than this are not worth a batch of ADMM.
MIN_BATCH = 32


class Bulk:
    """For each of `roots` (k, p, p), `typical` has a target like those to come."""

    def __init__(self, roots: Floats, lower: Floats, upper: Floats, typical: Floats) -> None:
        self._box, self._typical = BoxProblems(roots, lower, upper), typical
        self._homotopy: Homotopy | None = None
        self._corner = np.clip(np.zeros_like(typical), lower, upper)

    def solve(self, targets: Floats) -> Floats:
        """The optimum for each target, shape (k × m, p). Each root takes an equal run of them."""
        x, pending, run = np.empty_like(targets), np.arange(len(targets)), len(targets) // len(self._typical)
        if len(self._typical) == 1 and run >= MIN_BATCH and self._admm is not None:
            x = self._admm.approach(targets) / self._box.units
            pending = pending[~self._box.is_optimal(x, targets, MAX_INFLATION**0.5)]
        if len(pending):
            box, (found, inflation) = self._box.take(pending // run), self._follow(targets[pending])
            x[pending] = found / box.units
            pending = pending[~box.is_optimal(x[pending], targets[pending], inflation**0.5)]
        if len(pending):
            x[pending], _ = self._box.take(pending // run).solve(targets[pending], x[pending])
        return x

    @cached_property
    def _admm(self) -> Admm | None:
        return Admm.of(self._box.roots[0], self._box.lower[0], self._box.upper[0])

    def _follow(self, targets: Floats) -> tuple[Floats, Floats]:
        if self._homotopy is None:
            box = self._box
            x = box.solve(self._typical, self._corner if len(box.roots) > 1 else None)[0] * box.units
            self._homotopy = Homotopy(box.roots, box.lower, box.upper, self._typical, x)
        return self._homotopy.follow(targets)

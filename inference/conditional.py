"""The coefficients' posterior at a given scatter: a Gaussian, cut to their bounds."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from slopewise.inference.solvers import gram
from slopewise.inference.solvers.condensed import condense
from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.inference.solvers.stacked import own_triangles, solve_stack
from slopewise.inference.solvers.triangular import invert_stacked
from slopewise.models.numerics import Array, Floats
from slopewise.models.threads import in_parallel

STACK_VALUES = 2**20


class Conditional(NamedTuple):
    """At `optimum + δ`, within the bounds, the log density falls by `pull·δ + |root @ δ|² / 2`.

    `log_mass` is the log of the integral over the coefficients, up to a constant. With bounds it is only
    rough. Each field has a leading axis, over values of the scatter.
    """

    optimum: Array
    pull: Array
    root: Array
    log_mass: Array

    @property
    def spread(self) -> Floats:
        """A square root of the covariance before the cut."""
        return invert_stacked(self.root)


class Conditionals:
    """Those of several problems, which have the same bounds and as many rows after their points."""

    def __init__(self, problems: Sequence[LeastSquares]) -> None:
        self._first = problems[0]
        suited = [problem.scatter is not None and gram.suits(problem) for problem in problems]
        self._grams = gram.Grams(problems) if all(suited) else None
        self._sources = [] if self._grams else list(map(_source, problems, suited, strict=True))

    @np.errstate(all="ignore")  # far out, a scatter overflows and has no mass
    def at(self, which: Array, scatters: Floats) -> Conditional:
        """For `which` problems, each at its row of scatters. They come one problem after another."""
        if self._grams is None:
            parts = (part for k, row in zip(which, scatters, strict=True) for part in self._sources[k](row))
            stack, log_weights = map(np.concatenate, zip(*parts, strict=True))
        else:
            stack, log_weights = self._grams.at(which, scatters)
        optimum, pull, root, chi2 = solve_stack(self._first, stack)
        log_volume = sum(np.log(root[:, k, k]) for k in range(root.shape[1]))
        return Conditional(optimum, pull, root, log_weights - chi2 / 2 - log_volume)


def conditionals(problem: LeastSquares, scatters: Floats) -> Conditional:
    """One for each scatter."""
    return Conditionals([problem]).at(np.zeros(1, int), scatters[None])


def _source(problem: LeastSquares, is_suited: bool) -> Callable[[Floats], list[tuple[Floats, Floats]]]:
    """From scatters to R factors and the sums of their log weights, in parts."""
    if is_suited:
        grams = gram.Grams([problem])
        return lambda scatters: [grams.at(np.zeros(1, int), scatters[None])]
    return partial(_factored, problem if problem.scatter is None else condense(problem))


def _factored(problem: LeastSquares, scatters: Floats) -> list[tuple[Floats, Floats]]:
    @np.errstate(all="ignore")
    def factor(some: Floats) -> tuple[Floats, Floats]:
        weights = problem.weights(some)
        return own_triangles(problem, weights), (np.log(weights) * problem.counts).sum(axis=1)

    size = max(STACK_VALUES // problem.columns.size, 1)
    return in_parallel(factor, [scatters[start : start + size] for start in range(0, len(scatters), size)])

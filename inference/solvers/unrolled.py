"""Refits of a few coefficients, as compiled arithmetic that is vectorised over the draws."""

from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from slopewise.inference.solvers.faces import solve_in_box
from slopewise.inference.solvers.least_squares import Factors, LeastSquares, Solution
from slopewise.inference.solvers.scatter_search import best_scatter
from slopewise.inference.solvers.triangular import orthogonalise
from slopewise.models.devices import across_devices
from slopewise.models.numerics import Array, Floats, chunk_rows, compiled, filled, namespace, on_device


class Solver(NamedTuple):
    """A problem, with its factors where one set serves every y. It works in NumPy and in compiled code."""

    problem: LeastSquares
    factors: Factors | None = None

    def optimum(self, y: Array) -> Array:
        """The parameters that best fit one y, given for every row of the problem."""
        problem = self.problem
        if problem.scatter is None:
            return solve(problem, self.factors or factor(problem), y).coefficients
        scatter = best_scatter(
            problem, lambda scatter: solve(problem, factor(problem, scatter), y).residuals, problem.counts
        )
        return namespace(y).append(solve(problem, factor(problem, scatter), y).coefficients, scatter)


class Unrolled:
    """Refits of one problem."""

    def __init__(self, problem: LeastSquares) -> None:
        self.problem = problem

    @cached_property
    def solver(self) -> Solver:
        """For compiled code, so it is padded."""
        problem = self.problem.padded()
        return on_device(Solver(problem, factor(problem) if problem.scatter is None else None))

    def refit(self, ys: Floats) -> Floats:
        """The optimum for each of `ys` (m, rows), shape (m, parameters)."""
        size = chunk_rows(self.problem.points)

        def chunk(start: int) -> Floats:
            return filled(self.problem.pad(ys[start : start + size]), size)

        optima: list[Floats] = across_devices(_refit, (self.solver,), range(0, max(len(ys), 1), size), chunk)
        return np.vstack(optima)[: len(ys)]

    @np.errstate(all="ignore")  # as in compiled code, a face or a scatter that overflows is passed over
    def own_optimum(self) -> tuple[Floats, Factors, Floats]:
        """The optimum for the problem's own y, with the factors and the residuals there."""
        problem = self.problem
        values = Solver(problem).optimum(problem.y)
        factors = factor(problem, *values[len(problem.lower) :])
        return values, factors._replace(basis=np.stack(factors.basis)), solve(problem, factors, problem.y).residuals


def factor(problem: LeastSquares, scatter: Array = 0.0) -> Factors:
    """Weight and factor the design for this scatter."""
    weights = problem.weights(scatter)
    return Factors(weights, *orthogonalise([column * weights for column in problem.columns]))


def solve(problem: LeastSquares, factors: Factors, y: Array) -> Solution:
    """The optimum for one y, within the bounds."""
    target = [(direction * factors.weights) @ y for direction in factors.basis]
    face = solve_in_box(factors.root, target, problem.lower, problem.upper, problem.sides)
    # Built from the basis, the fit is free of the cancellation between a large slope and intercept.
    fitted = sum(q * (d + m) for q, d, m in zip(factors.basis, target, face.misfit, strict=True))
    return Solution(namespace(y).stack(face.coefficients), y * factors.weights - fitted)


@compiled
def _refit(solver: Solver, ys: Array) -> Array:
    return jax.vmap(solver.optimum)(ys)

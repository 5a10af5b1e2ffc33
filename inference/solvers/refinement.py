"""The last digits of an optimum and its covariance, which rounding takes from an ill-conditioned design.

Multiplied by the inverse of its own R, the design is nearly orthonormal, and that problem loses no digits. Only
the product needs more than float64, and the residuals with it.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.models.numerics import Floats

BLOCK_VALUES = 2**17


class Refined(NamedTuple):
    """`spread` is a square root of the covariance."""

    coefficients: Floats
    spread: Floats
    residuals: Floats


def refine(problem: LeastSquares, weights: Floats, rough: Refined, rounding: Floats | None) -> Refined:
    """For an optimum that touches no bound. `rounding` (points, p) is what the design lacks, if that is known."""
    p, (x, spread, _) = len(rough.coefficients), rough
    mixing = np.block([[spread, -x[:, None]], [np.zeros(p), 1.0]])
    size = max(BLOCK_VALUES // p, 1)
    mixed = np.empty((len(weights), p + 1))
    for start in range(0, len(weights), size):
        block = slice(start, start + size)
        rows = np.column_stack([problem.columns.T[block], problem.y[block]])
        mixed[block] = _accurate_product(rows, mixing) * weights[block, None]
    if rounding is not None:
        mixed[: problem.points] += rounding @ mixing[:p] * weights[: problem.points, None]
    basis, residuals = mixed[:, :p], mixed[:, p]
    gram = basis.T @ basis
    # Weights that span over 16 digits leave no orthonormal product, and the first answer is then the better one.
    if not abs(gram - np.eye(p)).max() < 0.1 / p:
        return rough
    inverse = solve_triangular(cholesky(gram), np.eye(p))
    step = inverse @ (inverse.T @ (residuals @ basis))
    refined = x + spread @ step
    if ((refined <= problem.lower) | (problem.upper <= refined)).any():
        return rough
    return Refined(refined, spread @ inverse, residuals - basis @ step)


def _accurate_product(a: Floats, b: Floats) -> Floats:
    """`a @ b` with about seven more digits (Ozaki et al. 2012): the product of their leading bits is exact."""
    units = _power_of_two(abs(a).max(axis=0))
    a, b = a / units, b * units[:, None]
    bits = (52 - len(b).bit_length()) // 2

    def leading(matrix: Floats, axis: int) -> Floats:
        step = _power_of_two(abs(matrix).max(axis=axis, keepdims=True)) / 2**bits
        return np.rint(matrix / step) * step

    high_a, high_b = leading(a, 1), leading(b, 0)
    return high_a @ high_b + (high_a @ (b - high_b) + (a - high_a) @ b)


def _power_of_two(values: Floats) -> Floats:
    return np.exp2(np.frexp(values)[1], dtype=float)

"""The R factors of many problems at many scatters, from one QR each.

In an orthonormal basis of the design and y, the weighted Gram matrix is a sum over the points, and a matrix product
gives it at every scatter. Its condition is only that of the weights, so with errors that are fairly even, forming
it loses nothing that matters.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.inference.solvers.stacked import is_even
from slopewise.inference.solvers.triangular import orthogonalise
from slopewise.models.devices import is_one_cpu, map_rows
from slopewise.models.numerics import Array, Floats, compiled, namespace
from slopewise.models.padding import capacity

MAX_COEFFICIENTS, MAX_VALUES = 8, 2**25
# The weights are worked out this many at a time, which stay in the processor's cache.
BLOCK_VALUES = 2**16
PROBLEMS_PER_DEVICE = 16


def suits(problem: LeastSquares) -> bool:
    """For a problem with scatter."""
    p, n = len(problem.sides), problem.points
    return p < n and (problem.is_small or (p <= MAX_COEFFICIENTS and n * p**2 <= MAX_VALUES)) and is_even(problem)


class Points(NamedTuple):
    """For each problem and point: its variance, the products of its basis values, and how much it counts."""

    variances: Array
    products: Array
    counts: Array


class Grams:
    """Problems with one number of columns, and one of rows after their points."""

    def __init__(self, problems: Sequence[LeastSquares]) -> None:
        self._is_spread = len(problems) > 1 and not is_one_cpu()
        k, longest = len(problems[0].sides) + 1, max(each.points for each in problems)
        length = capacity(longest) if self._is_spread else longest
        columns, sd, counts = np.zeros((len(problems), k, length)), *np.zeros((2, len(problems), length))
        self._rest = np.empty((k, len(problems[0].y) - problems[0].points, len(problems)))
        for j, each in enumerate(problems):
            n = each.points
            columns[j, :-1, :n], columns[j, -1, :n] = each.columns[:, :n], each.y[:n]
            sd[j, :n], sd[j, n:], counts[j, :n] = each.sd[:n], each.sd[0], 1
            if self._rest.size:
                self._rest[..., j] = np.vstack([each.columns[:, n:], each.y[n:]]) / each.sd[n:]
        self._floors = np.array([each.scatter.floor for each in problems if each.scatter])
        basis, roots = np.linalg.qr(columns.mT)
        self._roots, self._pairs = np.moveaxis(roots, 0, -1), np.triu_indices(k)
        self._points = Points(sd**2, basis.mT[:, self._pairs[0]] * basis.mT[:, self._pairs[1]], counts[:, None])
        if (sd == sd[:, :1]).all():
            self._points = Points(sd[:, :1] ** 2, *(each.sum(axis=2, keepdims=True) for each in self._points[1:]))

    def at(self, which: Array, scatters: Floats) -> tuple[Floats, Floats]:
        """For `which` problems, each at its row of scatters (m, s): R (m × s, k, k), and the sum of the log weights."""
        variances, k = np.maximum(scatters, self._floors[which, None]) ** 2, len(self._roots)
        sums, log_precisions = self._sums(Points(*(each[which] for each in self._points)), variances)
        gram = np.zeros((k, k, *scatters.shape))
        gram[self._pairs] = sums.swapaxes(0, 1)
        found = np.zeros_like(gram)
        for i in range(k):
            row = gram[i, i:] / np.sqrt(gram[i, i])
            for j in range(i + 1, k):
                gram[j, j:] -= row[j - i] * row[j - i :]
            row *= np.where(self._roots[i, i, which, None] < 0, -1, 1)
            for j in range(i, k):
                found[i, j:] += row[j - i] * self._roots[j, j:, which, None].swapaxes(0, 1)
        if self._rest.size:
            rest = np.broadcast_to(self._rest[..., which, None], (*self._rest.shape[:2], *scatters.shape))
            found = orthogonalise(list(np.concatenate([found.swapaxes(0, 1), rest], axis=1)))[1]
        return np.moveaxis(found.reshape(k, k, -1), -1, 0), log_precisions.ravel() / 2

    def _sums(self, points: Points, variances: Floats) -> tuple[Floats, Floats]:
        if self._is_spread:
            return map_rows(_compiled_sums, (), (points, variances), PROBLEMS_PER_DEVICE)
        (m, s), n = variances.shape, points.variances.shape[1]
        width = max(BLOCK_VALUES // s, 1)
        step = max(width // n, 1)
        sums, logs = np.zeros((m, len(self._pairs[0]), s)), np.zeros((m, s))
        for some in (slice(first, first + step) for first in range(0, m, step)):
            for start in range(0, n, width):
                more = _sums(Points(*(each[some, ..., start : start + width] for each in points)), variances[some])
                sums[some] += more[0]
                logs[some] += more[1]
        return sums, logs


def _sums(points: Points, variances: Array) -> tuple[Array, Array]:
    precisions = 1 / (points.variances[..., None] + variances[..., None, :])
    return points.products @ precisions, (points.counts @ namespace(variances).log(precisions))[..., 0, :]


@compiled
def _compiled_sums(problems: tuple[Points, Array]) -> tuple[Array, Array]:
    return jax.vmap(_sums)(*problems)

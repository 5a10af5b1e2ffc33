"""The error bars of each point, in x and in y.

An error is the true value less the measured one, and has a split normal distribution: half a Gaussian of sd `plus`
above zero, joined at the same height to half a Gaussian of sd `minus` below. Correlations are those of the errors
in units of their sds.
"""

from dataclasses import dataclass, field
from itertools import combinations, product
from typing import Self

import jax
import numpy as np

from slopewise.models.numerics import Array, Floats, namespace


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Errors:
    """`minus` and `plus` (k + 1, n) have a row for each uncertain predictor, and then one for y.

    `correlation` has shape (k + 1, k + 1, n). The rows in `skewed` have unequal halves somewhere. Each choice of
    their halves is one Gaussian, cut to an orthant, and `log_weights` (choices, n) sums those to the density.
    """

    minus: Array
    plus: Array
    correlation: Array | None
    log_weights: Array
    skewed: tuple[int, ...] = field(metadata={"static": True})

    @classmethod
    def of(cls, minus: Floats, plus: Floats, correlation: Floats | None) -> Self:
        skewed = tuple(np.flatnonzero((minus != plus).any(axis=1)).tolist())
        lean = (plus - minus) / np.where(plus + minus, plus + minus, 1)
        # The orthants' masses, by Sheppard's formula. It is exact for up to three correlated errors.
        total = np.ones(minus.shape[1])
        for i, j in combinations(skewed, 2) if correlation is not None else ():
            total += 2 / np.pi * lean[i] * lean[j] * np.arcsin(correlation[i, j])  # type: ignore[index]
        with np.errstate(divide="ignore"):
            log_weights = np.log((1 + _signs(len(skewed))[..., None] * lean[list(skewed)]).prod(axis=1) / total)
        return cls(minus, plus, correlation, log_weights, skewed)

    @property
    def predictors(self) -> int:
        return len(self.minus) - 1

    @property
    def sd(self) -> Array:
        """The mean of the two halves."""
        return (self.minus + self.plus) / 2

    @property
    def signs(self) -> dict[int, Array]:
        """For each skewed row, which half each choice takes: shape (choices, 1)."""
        return dict(zip(self.skewed, _signs(len(self.skewed)).T[..., None], strict=True))

    def half(self, row: int, sign: Array) -> Array:
        """The sd on that side. An empty half has no weight, and takes the other's so that nothing divides by zero."""
        xp, minus, plus = namespace(self.minus), self.minus[row], self.plus[row]
        return xp.where(((sign > 0) & (plus > 0)) | (minus == 0), plus, minus)

    @property
    def halves(self) -> list[Array]:
        """Each row's sd under each choice: shape (choices, n), or (n,) if the row is not skewed."""
        signs = self.signs
        return [self.half(row, signs[row]) if row in signs else self.plus[row] for row in range(len(self.plus))]

    def take(self, rows: Array) -> Self:
        return jax.tree.map(lambda leaf: leaf[..., rows], self)

    @property
    def correlation_matrices(self) -> Floats:
        """Shape (n, k + 1, k + 1)."""
        size, points = self.minus.shape
        return np.broadcast_to(np.eye(size), (points, size, size)) if self.correlation is None else self.correlation.T

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        """Errors (k + 1, count, n). A skewed draw is kept in proportion to the sds of the halves that it falls in."""
        size, points = self.minus.shape
        root = None if self.correlation is None else np.linalg.cholesky(self.correlation_matrices)
        found = rng.standard_normal((size, count, points))
        if root is not None:
            found = np.einsum("nij,jmn->imn", root, found)
        pending = np.arange(count * points if self.skewed else 0)
        flat, widest = found.reshape(size, -1), np.maximum(self.minus, self.plus)
        while len(pending):
            rows, height = pending % points, np.ones(len(pending))
            for j in self.skewed:
                sd = np.where(flat[j, pending] > 0, self.plus[j, rows], self.minus[j, rows])
                height *= np.divide(sd, widest[j, rows], out=np.ones_like(sd), where=widest[j, rows] > 0)
            pending = pending[rng.random(len(pending)) > height]
            again = rng.standard_normal((size, len(pending)))
            flat[:, pending] = again if root is None else np.einsum("nij,jn->in", root[pending % points], again)
        found = flat.reshape(found.shape)
        return found * (
            np.where(found > 0, self.plus[:, None], self.minus[:, None]) if self.skewed else self.plus[:, None]
        )


def _signs(count: int) -> Floats:
    return np.array(list(product((-1.0, 1.0), repeat=count)))

"""A linear model as weighted least squares within bounds."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import jax
import numpy as np

from slopewise.models import Data, Prior, Priors
from slopewise.models.numerics import FEW, Array, namespace
from slopewise.models.padding import capacity
from slopewise.models.scalar_prior import Side

# With no error bar on a point, a scatter below this fraction of y is rounding.
RESOLUTION = 1e-14


class Factors(NamedTuple):
    """Each row's weight (1 / sd), and the QR factors of the weighted design. `basis` holds Q's columns."""

    weights: Array
    basis: Array
    root: Array


class Solution(NamedTuple):
    """An optimum, and each row's residual in sds."""

    coefficients: Array
    residuals: Array


class ScatterRange(NamedTuple):
    """The scatter's bounds, and the least value at which every weight is finite."""

    lower: Array
    upper: Array
    floor: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class LeastSquares:
    """Rows for the data, then for Gaussian priors, then for any tethers. `columns` has shape (p, rows).

    Scatter widens only the first `points` rows, and resampling perturbs only the first `stated`. Other priors
    contribute their bounds alone. `sides` lists where each coefficient may rest, and `counts` how many measurements
    each row stands for.
    """

    columns: Array
    y: Array
    sd: Array
    lower: Array
    upper: Array
    scatter: ScatterRange | None
    points: int = field(metadata={"static": True})
    stated: int = field(metadata={"static": True})
    sides: tuple[tuple[Side, ...], ...] = field(metadata={"static": True})
    counts: Array = 1.0

    @classmethod
    def of(cls, data: Data, priors: Priors) -> Self:
        """For data with independent errors."""
        extra = [rows for rows in (priors.gaussian_rows, priors.tethers) if rows is not None and len(rows.sd)]
        return cls(
            columns=np.hstack([data.design.T, *(rows.design.T for rows in extra)]) if extra else data.design.T,
            y=np.concatenate([data.y, *(rows.mean for rows in extra)]) if extra else data.y,
            sd=np.concatenate([data.noise.sd, *(rows.sd for rows in extra)]) if extra else data.noise.sd,
            lower=priors.bounds[0],
            upper=priors.bounds[1],
            scatter=None if priors.scatter is None else _scatter_range(data, priors.scatter),
            points=len(data.y),
            stated=len(data.y) + len(priors.gaussian_rows.sd),
            sides=priors.sides,
        )

    @property
    def is_small(self) -> bool:
        return len(self.sides) <= FEW

    @property
    def is_bounded(self) -> bool:
        return max(map(len, self.sides)) > 1

    @property
    def is_data(self) -> Array:
        return namespace(self.y).arange(len(self.y)) < self.points

    @property
    def parameters(self) -> int:
        return len(self.sides) + (self.scatter is not None)

    def weights(self, scatter: Array = 0.0) -> Array:
        """Each row's weight, after the shape of `scatter`."""
        xp = namespace(self.sd)
        scatter = xp.maximum(scatter, 0.0 if self.scatter is None else self.scatter.floor)
        return 1 / xp.sqrt(self.sd**2 + scatter[..., None] ** 2 * self.is_data)

    def padded(self) -> Self:
        """The same problem, with rows of zeros that count for nothing after the points."""
        more = capacity(self.points) - self.points
        return replace(
            self,
            columns=self.pad(self.columns),
            y=self.pad(self.y),
            sd=self.pad(self.sd, self.sd[0]),
            points=self.points + more,
            stated=self.stated + more,
            counts=self.pad(np.ones(len(self.y))),
        )

    def pad(self, values: Array, value: float = 0) -> Array:
        """From a value for each row along the last axis, one for each row of the `padded` problem."""
        n, length = self.points, capacity(self.points)
        if n == length:
            return values
        found = np.empty((*values.shape[:-1], values.shape[-1] + length - n), values.dtype)
        found[..., :n], found[..., n:length], found[..., length:] = values[..., :n], value, values[..., n:]
        return found

    def completed(self, ys: Array) -> Array:
        """Data (m, points), each followed by the values of the other rows."""
        xp, rest = namespace(ys), self.y[self.points :]
        return xp.hstack([ys, xp.tile(rest, (len(ys), 1))]) if len(rest) else ys


def _scatter_range(data: Data, prior: Prior) -> ScatterRange:
    lower, upper = prior.bounds
    floor = 0.0 if data.noise.sd.all() else RESOLUTION * (np.abs(data.y).max() or 1.0)
    return ScatterRange(*np.array([lower, upper, min(max(lower, floor), upper)]))

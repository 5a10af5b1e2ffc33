"""A model's residuals, linearised about one point."""

from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import solve_triangular

from slopewise.inference.nonlinear.marquardt import differentiated
from slopewise.models.devices import map_rows
from slopewise.models.numerics import Array, Floats, compiled
from slopewise.models.residuals import Residuals

# Columns of unit length are dependent if a singular value is below this.
SINGULAR = 1e-13
GAPS = 10.0 ** np.arange(-75, 75, 0.5)


class Anchor:
    """`jacobian` has a column for each parameter, and a row for each z and then for each log sd that varies.

    The residuals may be level in a parameter on its bound, as in a scatter of zero. `point` is then moved inside.
    """

    def __init__(self, residuals: Residuals, optimum: Floats, weights: Floats | None = None) -> None:
        self.residuals, self.optimum, self.point = residuals, optimum, optimum
        self.is_held, self._variant = (optimum == residuals.box).any(axis=0), (residuals.targets, weights)
        self.z, self.log_sd, self.jacobian = _linearised(residuals, optimum, self._variant)
        self.z_at_optimum, self.is_level = self.z, self.is_held & ~self.jacobian.any(axis=0)
        if self.is_level.any():
            self.point = np.array([self._inside(k) if flag else optimum[k] for k, flag in enumerate(self.is_level)])
            self.z, self.log_sd, self.jacobian = _linearised(residuals, self.point, self._variant)

    @cached_property
    def lengths(self) -> Floats:
        """Of the columns. One that vanishes takes its parameter's own size for a unit."""
        found = np.hypot.reduce(self.jacobian, axis=0)
        return np.where(np.isfinite(found) & (found > 0), found, 1 / np.where(self.point, abs(self.point), 1))

    @cached_property
    def _scaled(self) -> Floats:
        return np.nan_to_num(self.jacobian / self.lengths, posinf=0, neginf=0)

    @cached_property
    def root(self) -> Floats:
        """Of the metric, for columns of unit length. It is never quite singular."""
        return _root(self._scaled, SINGULAR / 100)

    @cached_property
    def undetermined(self) -> Array:
        """The parameters along any direction in which the residuals do not change. None, if one is on a bound."""
        _, values, axes = np.linalg.svd(self.root)
        return (abs(axes[values < SINGULAR]) > 0.01).any(axis=0) & ~self.is_held.any()

    @cached_property
    def spread(self) -> Floats:
        """A root of the covariance."""
        return solve_triangular(self.root, np.eye(len(self.point))) / self.lengths[:, None]

    @cached_property
    def basis(self) -> Floats:
        """Steps of about one sd that are nearly independent. A bounded parameter moves with its own step alone."""
        is_bounded = np.isfinite(self.residuals.box).any(axis=0)
        order, free = np.argsort(is_bounded, kind="stable"), int((~is_bounded).sum())
        root = _root(self.root[:, order], 1e-10)
        root[free:, free:] = np.diag(np.linalg.norm(root[free:, free:], axis=0))
        back = np.argsort(order)
        return solve_triangular(root, np.eye(len(order)))[np.ix_(back, back)] / self.lengths[:, None]

    def compute_distances(self, points: Floats, origins: Floats | None = None) -> Floats:
        """Squared, in sds, from `origins` or else from `point`."""
        with np.errstate(over="ignore", invalid="ignore"):
            offsets = points - (self.point if origins is None else origins)
            return np.square(offsets * self.lengths @ self.root.T).sum(axis=-1)

    def _inside(self, k: int) -> float:
        """The value of parameter k, nearest to its bound, at which the residuals have moved by one sd."""
        lower, upper = self.residuals.box[:, k]
        values = np.clip(self.optimum[k] + np.where(self.optimum[k] == lower, GAPS, -GAPS), lower, upper)
        points = np.where(np.arange(len(self.optimum)) == k, values[:, None], self.optimum)
        shifts = map_rows(_shift, (self.residuals, self.optimum), points, 4)
        return float(values[np.argmax(shifts > 1)] if (shifts > 1).any() else values[len(values) // 2])


def _root(columns: Floats, ridge: float) -> Floats:
    return np.asarray(np.linalg.qr(np.vstack([columns, ridge * np.eye(columns.shape[1])]), mode="r"))


@compiled
def _linearised(residuals: Residuals, point: Array, variant: tuple[Array, Array | None]) -> tuple[Array, ...]:
    terms, slopes = differentiated(residuals, jnp.eye(len(point)), point, variant)
    return *terms, jnp.hstack(slopes).T


@compiled
def _shift(residuals: Residuals, origin: Array, points: Array) -> Array:
    terms = jax.vmap(lambda point: jnp.hstack(residuals(point, (residuals.targets, None))))
    return ((terms(points) - terms(origin[None])) ** 2).sum(axis=1)

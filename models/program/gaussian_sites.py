"""The Normal and MultivariateNormal sites of a model, as rows of least squares."""

import operator
from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular

from slopewise.models.numerics import Array
from slopewise.models.program.sites import unwrapped
from slopewise.models.scalar_prior import TRUNCATED


class Gaussian(NamedTuple):
    """`root` holds sds or, for a multivariate site, the Cholesky factor. Rows that are masked out count for nothing."""

    mean: Array
    root: Array
    is_multivariate: bool
    is_counted: Array
    shape: tuple[int, ...]

    @classmethod
    def of(cls, site: Mapping[str, Any]) -> Self | None:
        """None if it is not one. A prior may be cut to a range, which its bounds then express."""
        density, masks = unwrapped(site["fn"])
        if site["scale"] is not None or any(mask is False for mask in masks):
            return None
        if isinstance(density, TRUNCATED) and not site["is_observed"]:
            density = density.base_dist
        rest = reduce(operator.and_, masks, True), jnp.broadcast_shapes(jnp.shape(site["value"]), site["fn"].shape())
        if type(density) is dist.MultivariateNormal:
            return cls(density.mean, density.scale_tril, True, *rest)
        if type(density) is dist.Normal or (type(density) is dist.HalfNormal and not site["is_observed"]):
            return cls(getattr(density, "loc", 0.0), density.scale, False, *rest)
        return None

    def whitened(self, gap: Array) -> Array:
        gap = self._counted(gap)
        if not self.is_multivariate:
            return self._counted(gap / self.root)
        if self.root.size == self.shape[-1] ** 2:
            root, columns = self.root.reshape(self.root.shape[-2:]), gap.reshape(-1, self.shape[-1]).T
            return solve_triangular(root, columns, lower=True).T.reshape(self.shape)
        roots = jnp.broadcast_to(self.root, (*self.shape, self.shape[-1]))
        return solve_triangular(roots, gap[..., None], lower=True)[..., 0]

    def coloured(self, z: Array) -> Array:
        return self._counted((self.root @ z[..., None])[..., 0] if self.is_multivariate else self.root * z)

    @property
    def log_sd(self) -> Array:
        return self._counted(
            jnp.log(jnp.diagonal(self.root, axis1=-2, axis2=-1) if self.is_multivariate else self.root)
        )

    def _counted(self, values: Array) -> Array:
        return jnp.broadcast_to(
            values if self.is_counted is True else jnp.where(self.is_counted, values, 0), self.shape
        )

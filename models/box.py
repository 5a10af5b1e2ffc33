"""A NumPyro constraint for a vector whose elements each have two bounds, one or none."""

from typing import Any

import jax
import jax.numpy as jnp
from numpyro.distributions import biject_to, constraints, transforms

from slopewise.models.numerics import Array


class Box(constraints.Constraint):  # type: ignore[misc]
    """`lower` and `upper` have shape (k,), with infinities for open ends."""

    event_dim = 1

    def __init__(self, lower: Array, upper: Array) -> None:
        self.lower, self.upper = lower, upper

    def __call__(self, x: Array) -> Array:
        return ((self.lower <= x) & (x <= self.upper)).all(axis=-1)

    def feasible_like(self, prototype: Array) -> Array:
        return _IntoBox(self)(jnp.zeros_like(prototype))

    def tree_flatten(self) -> Any:
        return (self.lower, self.upper), (("lower", "upper"), {})


class _IntoBox(transforms.Transform):  # type: ignore[misc]
    """NumPyro's own maps, element by element: a sigmoid between two bounds, and an exponential from one."""

    domain = constraints.real_vector

    def __init__(self, box: Box) -> None:
        self.box = box

    @property
    def codomain(self) -> Box:
        return self.box

    def _cases(self) -> tuple[list[Array], Array, Array]:
        """Which elements have both bounds and which have one, the bound to start from, and the way to go."""
        lower, upper = self.box.lower, self.box.upper
        below, above = jnp.isfinite(lower), jnp.isfinite(upper)
        start = jnp.select([below, above], [lower, upper], 0.0)
        return [below & above, below ^ above], start, jnp.select([below & above, above], [upper - lower, -1.0], 1.0)

    def __call__(self, x: Array) -> Array:
        cases, start, way = self._cases()
        return start + way * jnp.select(cases, [jax.nn.sigmoid(x), jnp.exp(x * cases[1])], x)

    def _inverse(self, y: Array) -> Array:
        cases, start, way = self._cases()
        share = (y - start) / way
        return jnp.select(cases, [jax.scipy.special.logit(share), jnp.log(share)], share)

    def log_abs_det_jacobian(self, x: Array, y: Array, intermediates: None = None) -> Array:
        cases, _, way = self._cases()
        sigmoid = jnp.log(abs(way)) - jax.nn.softplus(x) - jax.nn.softplus(-x)
        return jnp.select(cases, [sigmoid, x], 0.0).sum(axis=-1)

    def tree_flatten(self) -> Any:
        return (self.box,), (("box",), {})


biject_to.register(Box, _IntoBox)

"""The sites of a NumPyro model, and running it at given values."""

from collections.abc import Callable, Mapping
from itertools import accumulate
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.distributions import biject_to, constraints
from numpyro.infer.initialization import init_to_sample
from numpyro.infer.util import log_density
from numpyro.primitives import Messenger, apply_stack

from slopewise.models.numerics import Array
from slopewise.models.program.reachable_arrays import view_arrays

type Trace = Mapping[str, Mapping[str, Any]]
type Shapes = Mapping[str, tuple[int, ...]]


class Call(NamedTuple):
    """A model's function and its arguments."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def trace(self, value_at: Callable[[Mapping[str, Any]], Any], key: Array | None = None) -> Trace:
        """`value_at` gives a sample site's value, or None to leave it be."""
        return handlers.trace(self._with(value_at, key)).get_trace(*self.args, **self.kwargs)

    def log_density(self, value_at: Callable[[Mapping[str, Any]], Any], enumerates: bool) -> tuple[Array, Trace]:
        """Discrete latent sites are summed over, as NumPyro's own NUTS does it."""
        if not enumerates:
            return log_density(self._with(value_at), self.args, self.kwargs, {})
        from numpyro.contrib import funsor

        trace = self.trace(value_at, jax.random.key(0))
        depth = max((-frame.dim for site in trace.values() for frame in site.get("cond_indep_stack", ())), default=0)
        # Observed sites keep their own values: `scan` can't slice a substituted series under enumeration dimensions.
        model = self._with(lambda site: None if site["is_observed"] else value_at(site))
        model = funsor.enum(funsor.config_enumerate(model), -depth - 1)
        return funsor.log_density(model, self.args, self.kwargs, {})[0], trace

    def from_priors(self, key: Array) -> Trace:
        """An improper prior gives a value near the origin."""

        def draw_value(site: Mapping[str, Any]) -> Any:
            # MCMC samples a site even if `handlers.substitute` gave it a value, and so does this.
            return init_to_sample({**site, "value": None, "kwargs": site["kwargs"] | {"rng_key": _split_key()}})

        return self.trace(draw_value, jax.random.wrap_key_data(key, impl="threefry2x32"))

    def _with(self, value_at: Callable[[Mapping[str, Any]], Any], key: Array | None = None) -> Any:
        model = _UnmaskImputed(_FixUserKey(view_arrays(self.function)))
        model = model if key is None else handlers.seed(model, key)
        return handlers.substitute(
            model, substitute_fn=lambda site: value_at(site) if site["type"] == "sample" else None
        )


class _FixUserKey(Messenger):  # type: ignore[misc]
    """`numpyro.prng_key()` is a constant in the model, as it is under MCMC, so the density is deterministic."""

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "prng_key" and msg["kwargs"]["rng_key"] is None and "is_internal" not in msg:
            msg["value"] = jax.random.key(0)


def _split_key() -> Array:
    """`numpyro.prng_key()`, past `_FixUserKey`. Within `scan`, each step has its own."""
    message = {"type": "prng_key", "fn": lambda rng_key: rng_key, "args": (), "kwargs": {"rng_key": None}}
    return apply_stack(message | {"value": None, "is_internal": True})["value"]


class _UnmaskImputed(Messenger):  # type: ignore[misc]
    """`obs_mask` adds a site NAME_unobserved, whose elements are unused and flat wherever NAME is observed.

    That posterior is improper. With their density restored they integrate to 1, and no other marginal changes.
    """

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample" and msg["name"].endswith("_unobserved") and role(msg) == "latent":
            density = msg["fn"]
            while isinstance(density, dist.ExpandedDistribution | dist.MaskedDistribution):
                density = density.base_dist
            msg["fn"] = density.expand(msg["fn"].batch_shape)


def predicted(call: Call, values: Mapping[str, Array], key: Array) -> Trace:
    """A run with these values, in which every other site is drawn, whether or not it was observed."""

    def value_at(site: Mapping[str, Any]) -> Any:
        if role(site) != "observed":
            return values.get(site["name"])
        density, shape = site["fn"], jnp.shape(site["value"])
        batch = jnp.broadcast_shapes(density.batch_shape, shape[: len(shape) - density.event_dim])
        return density.expand(batch).sample(_split_key())

    return call.trace(value_at, jax.random.wrap_key_data(key, impl="threefry2x32"))


def role(site: Mapping[str, Any]) -> str:
    """One of latent, discrete (and latent), observed and factor, or NumPyro's own type for what is no sample."""
    if site["type"] != "sample":
        return site["type"]
    if site["is_observed"]:
        return "factor" if isinstance(unwrapped(site["fn"])[0], dist.Unit | dist.Delta) else "observed"
    return "discrete" if site["fn"].support.is_discrete else "latent"


def unwrapped(density: dist.Distribution) -> tuple[dist.Distribution, list[Array]]:
    """The distribution within any plates and masks, and those masks, with axes to match its values."""
    masks = []
    while isinstance(density, dist.ExpandedDistribution | dist.Independent | dist.MaskedDistribution):
        if isinstance(density, dist.MaskedDistribution):
            mask = density._mask
            masks.append(mask if isinstance(mask, bool) else mask.reshape(mask.shape + (1,) * density.event_dim))
        density = density.base_dist
    return density, masks


def kind(site: Mapping[str, Any]) -> str:
    """The name of its distribution."""
    density, masks = unwrapped(site["fn"])
    return "ImproperUniform" if any(mask is False for mask in masks) else type(density).__name__


def ends(site: Mapping[str, Any]) -> Array | None:
    """The bounds of each element, shape (2, ...), if that is all there is to its support."""
    support = site["fn"].support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    if not (support is constraints.real or hasattr(support, "lower_bound") or hasattr(support, "upper_bound")):
        return None
    if support.event_dim:
        return None
    bounds = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
    return jnp.stack([jnp.broadcast_to(jnp.asarray(end, float), jnp.shape(site["value"])) for end in bounds])


def get_inputs(site: Mapping[str, Any]) -> list[Array]:
    """The arrays that a sample site's log density depends on, apart from its value."""
    return [jnp.asarray(leaf) for leaf in jax.tree.leaves((site["fn"], site["scale"]))]


def unconstrained(site: Mapping[str, Any]) -> Array:
    return biject_to(site["fn"].support).inv(site["value"])


def split(values: Array, shapes: Shapes) -> dict[str, Array]:
    """The parts that lie along the last axis."""
    stops = accumulate(map(prod, shapes.values()))
    return {
        name: values[..., stop - prod(shape) : stop].reshape(values.shape[:-1] + shape)
        for (name, shape), stop in zip(shapes.items(), stops, strict=True)
    }


def joined(parts: Any) -> Array:
    return jnp.concatenate([jnp.zeros(0), *(jnp.ravel(jnp.asarray(part, float)) for part in parts)])

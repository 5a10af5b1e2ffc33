"""What one run of a NumPyro model, from its priors, shows of its structure."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import biject_to

from slopewise.models.numerics import Array, Floats, compiled
from slopewise.models.program import sites
from slopewise.models.program.dependence import find_dependent_outputs
from slopewise.models.program.gaussian_sites import Gaussian
from slopewise.models.program.sites import Call, Shapes, Trace
from slopewise.models.program.validation import check_broadcasting, check_trace
from slopewise.models.traced import Traced

FLAT = ("ImproperUniform", "Uniform")


class Site(NamedTuple):
    """`is_fixed` says that its distribution, or a deterministic value, depends on no parameter."""

    role: str
    kind: str
    shape: tuple[int, ...]
    dtype: Any
    is_gaussian: bool
    is_fixed: bool = False


class Outline(NamedTuple):
    """A latent site with fixed bounds is `boxed`, and is fitted as it is. Any other is fitted unconstrained.

    `working` has the shape in which each is fitted, and `draw` goes from a key to one draw of all that it takes.
    """

    sites: dict[str, Site]
    working: Shapes
    boxed: frozenset[str]
    draw: Traced

    @classmethod
    def of(cls, call: Call) -> Outline:
        found: dict[str, Site] = {}
        free_shapes, density_shapes = {}, {}

        def draw(key: Array) -> dict[str, Any]:
            parts: dict[str, Any] = {}
            check_trace(trace := call.from_priors(key))
            for name, site in trace.items():
                if site["type"] in ("sample", "deterministic"):
                    found[name], parts[name] = _described(site)
                    if "free" in parts[name]:
                        free_shapes[name] = parts[name]["free"].shape
                if sites.role(site) == "observed":
                    scale_shape = jnp.shape(site["scale"]) if site["scale"] is not None else ()
                    batch_shape = jnp.broadcast_shapes(site["fn"].batch_shape, scale_shape)
                    density_shapes[name] = batch_shape + site["fn"].event_shape
            return parts

        traced = Traced.of(draw, example_key := np.zeros(2, np.uint32))
        is_random = find_dependent_outputs(traced, example_key)
        described = {name: site._replace(is_fixed=not any(is_random[name]["inputs"])) for name, site in found.items()}
        for name, shape in density_shapes.items():
            # An observed value that is worked out from the parameters, such as a residual, is no datum to replace.
            if is_random[name]["value"]:
                described[name] = described[name]._replace(role="factor")
            else:
                check_broadcasting(name, described[name].shape, shape)
        boxed = frozenset(name for name in free_shapes if not is_random[name].get("ends", True))
        working = {name: found[name].shape if name in boxed else shape for name, shape in free_shapes.items()}
        return cls(described, working, boxed, traced)

    def shapes(self, *roles: str) -> Shapes:
        return {name: site.shape for name, site in self.sites.items() if site.role in roles}

    def from_priors(self, rng: np.random.Generator, count: int) -> tuple[Floats, Floats, Floats]:
        """Working parameters (count, d), their bounds (2, d), and the observed values."""
        names = tuple((name, "value" if name in self.boxed else "free") for name in self.working)
        chosen = jax.tree_util.Partial(_Choice(names, tuple(self.shapes("observed"))))
        return _from_priors(self.draw, chosen, rng.integers(2**32, size=(count, 2), dtype=np.uint32))

    def observations(self, y: Array) -> dict[str, Array]:
        parts = sites.split(y, self.shapes("observed"))
        return {name: part.astype(self.sites[name].dtype) for name, part in parts.items()}

    def placing(self, parameters: Array, y: Array) -> Callable[[Mapping[str, Any]], Any]:
        """Gives each site its value, from the working parameters and the observations."""
        values = sites.split(parameters, self.working) | self.observations(jnp.asarray(y))

        def value_at(site: Mapping[str, Any]) -> Any:
            is_free = (name := site["name"]) in self.working and name not in self.boxed
            return biject_to(site["fn"].support)(values[name]) if is_free else values.get(name)

        return value_at

    def log_jacobian(self, parameters: Array, trace: Trace) -> Array:
        return sum(
            biject_to(trace[name]["fn"].support).log_abs_det_jacobian(free, trace[name]["value"]).sum()
            for name, free in sites.split(parameters, self.working).items()
            if name not in self.boxed
        )

    def each_working(self, value_of: Callable[[str], Any]) -> Array:
        """A site's value, for each of its working parameters."""
        return np.concatenate([np.full(prod(shape), value_of(name)) for name, shape in self.working.items()])

    @property
    def ignored(self) -> dict[str, str]:
        """The kind of each prior that least squares can't express. A cut or a flat one must not move."""

        def is_expressed(site: Site) -> bool:
            if "Truncated" in site.kind:
                return site.is_gaussian and site.is_fixed
            return site.is_fixed if site.kind in FLAT else site.is_gaussian

        return {name: self.sites[name].kind for name in self.working if not is_expressed(self.sites[name])}


def _described(site: Mapping[str, Any]) -> tuple[Site, dict[str, Any]]:
    """Also what to trace of it. `inputs` are whatever it is made from."""
    role, value = sites.role(site), jnp.asarray(site["value"])
    if role == "deterministic":
        return Site(role, "", value.shape, value.dtype, False), {"inputs": [value]}
    parts = {"inputs": sites.get_inputs(site), "value": value}
    if role == "latent":
        parts["free"] = sites.unconstrained(site)
        parts |= {} if (ends := sites.ends(site)) is None else {"ends": ends}
    is_gaussian = role != "factor" and (gaussian := Gaussian.of(site)) is not None and gaussian.shape == value.shape
    dtype = float if jnp.issubdtype(value.dtype, jnp.floating) or not site["fn"].support.is_discrete else value.dtype
    return Site(role, sites.kind(site), value.shape, dtype, is_gaussian), parts


class _Choice(NamedTuple):
    """Which form of each site to take. It is equal for equal models, so that they share a compiled program."""

    names: tuple[tuple[str, str], ...]
    observed: tuple[str, ...]

    def __call__(self, parts: dict[str, Any]) -> tuple[Array, Array, Array]:
        values = [parts[name][form] for name, form in self.names]
        ends = [
            parts[name]["ends"].reshape(2, -1) if form == "value" else np.tile([[-np.inf], [np.inf]], value.size)
            for (name, form), value in zip(self.names, values, strict=True)
        ]
        return sites.joined(values), jnp.hstack(ends), sites.joined(parts[name]["value"] for name in self.observed)


@compiled
def _from_priors(draw: Traced, chosen: Any, keys: Array) -> tuple[Array, Array, Array]:
    _, box, y = chosen(draw(keys[0]))
    return jax.lax.map(lambda key: chosen(draw(key))[0], keys), box, y

"""A model's log posterior in a chart's coordinates, evaluated in batches."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slopewise.inference.search.chart import Chart
from slopewise.inference.search.climb import Summits, climb
from slopewise.inference.search.starts import climbers
from slopewise.models import AnyModel, IndependentNoise, Model, Nonlinear
from slopewise.models.devices import map_rows
from slopewise.models.effects.simulation import Replicas
from slopewise.models.numerics import Array, Floats, compiled_as_loops, on_device
from slopewise.models.padding import repeating_last

MAX_BATCH, CHUNKS_PER_BATCH = 512, 8
# Few enough that the last to arrive do not each cost a large batch.
MAX_REFITS = 64


class Picks(NamedTuple):
    """Data sets made of the model's own rows, shape (m, n)."""

    rows: Array


# Other data for each climber, along the first axis.
type Variants = Replicas | Picks | None


class Landscape(NamedTuple):
    """The model is padded, from so many `points`."""

    model: AnyModel
    chart: Chart
    points: int

    @classmethod
    def of(cls, model: AnyModel, chart: Chart) -> Self:
        return cls(on_device(model.padded), chart, model.points)

    @property
    def chunk(self) -> int:
        return min(self.model.chunk, MAX_BATCH)

    def height(self, v: Array, barrier: Array = 1.0) -> Array:
        """With a `barrier` of 1, the log density of v. As it falls to 0, the peak moves to that of the parameters."""
        values, log_jacobian = self.chart.parameters(v)
        density: Callable[[Array], Array] = self.model.log_posterior
        if isinstance(self.model, Nonlinear) and self.model.code.is_forward_only:
            density = _by_forward_mode(density)
        return density(values) + barrier * log_jacobian

    def evaluate(self, points: Floats) -> tuple[Floats, Floats]:
        """The height at each point, and the parameters as they are reported."""
        size = max(self.chunk * CHUNKS_PER_BATCH, 32 * (self.chunk == 1 and self.points <= 2000))
        found = map_rows(_evaluate, (self,), points, min(size, MAX_BATCH))
        return np.nan_to_num(found[:, 0], nan=-np.inf, posinf=-np.inf, neginf=-np.inf), found[:, 1:]

    def slopes(self, points: Floats, barrier: float = 1.0, variants: Variants = None) -> tuple[Floats, Floats]:
        """The height at each point, and its gradient."""
        size = min(self.chunk, MAX_REFITS if variants else climbers(self.model))
        variants = jax.tree.map(lambda leaf: leaf[:, repeating_last(self.points, self.model.points)], variants)
        found = map_rows(_slopes, (self, barrier), (points, variants), size)
        return found[:, 0], found[:, 1:]

    def climb(
        self, starts: Floats, covs: Floats, barrier: float, tolerance: float, variants: Variants = None
    ) -> Summits:
        def terrain(points: Floats, which: Array) -> tuple[Floats, Floats]:
            return self.slopes(points, barrier, jax.tree.map(lambda leaf: leaf[which], variants))

        return climb(terrain, starts, covs, tolerance, np.sqrt(self.points + 3))

    def curvature(self, point: Floats, steps: Floats, barrier: float = 1.0) -> Floats:
        """Minus the Hessian, in the basis of the rows of `steps`, from the gradients one step to either side."""
        _, gradients = self.slopes(np.vstack([point - steps, point + steps]), barrier)
        found = (gradients[: len(steps)] - gradients[len(steps) :]) @ steps.T / 2
        return (found + found.T) / 2


def _by_forward_mode(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    """The same function, whose gradient `jax.grad` can take though it has a loop of unknown length."""
    wrapped = jax.custom_jvp(lambda values: function(values))
    wrapped.defjvp(lambda primals, tangents: (function(*primals), jax.jacfwd(function)(*primals) @ tangents[0]))
    return wrapped


@compiled_as_loops
def _evaluate(landscape: Landscape, points: Array) -> Array:
    values, log_jacobians = jax.vmap(landscape.chart.parameters)(points)
    heights = lax.map(landscape.model.log_posterior, values, batch_size=landscape.chunk)
    return jnp.column_stack([heights + log_jacobians, jax.vmap(landscape.chart.relabelled)(values)])


@compiled_as_loops
def _slopes(landscape: Landscape, barrier: Array, climbers: tuple[Array, Variants]) -> Array:
    def each(point: Array, variant: Variants) -> Array:
        varied = landscape._replace(model=_with(landscape.model, variant))
        return jnp.hstack(jax.value_and_grad(varied.height)(point, barrier))

    return jax.vmap(each)(*climbers)


def _with(model: AnyModel, variant: Variants) -> AnyModel:
    if variant is None:
        return model
    assert isinstance(model, Model)
    assert model.effects is not None
    if not isinstance(variant, Picks):
        return model.with_replica(variant)
    data, rows = model.data, variant.rows
    assert isinstance(data.noise, IndependentNoise)
    picked = data.take(rows, replace(data.noise, sd=data.noise.sd[rows]))
    return replace(model, data=picked, effects=model.effects.take(rows))

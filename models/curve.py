"""A curve: y = f(x, parameters). It is any of the other models, with the user's function for its mean."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from slopewise.models.data import Data
from slopewise.models.degree import Degree
from slopewise.models.devices import map_rows
from slopewise.models.model import Model
from slopewise.models.noise import Noise
from slopewise.models.numerics import Array, Floats, chunk_rows, compiled
from slopewise.models.residuals import Residuals
from slopewise.models.traced import Code, Hidden, Traced


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class CurveData(Data):
    """The design has no columns. `function` gives the mean at every x, and `source` is the same before it was traced.

    Of those values, any `rows` are taken, and then decorrelated by any `whitening`.
    """

    function: Traced
    source: Hidden[Callable[[Array], Array]]
    count: int = field(metadata={"static": True})
    rows: Array | None = None
    whitening: Noise | None = None

    @property
    def width(self) -> int:
        return self.count

    def mean(self, coefficients: Array) -> Array:
        # The trace is in float64, and a user's own MCMC run may not be.
        values = (self.function if coefficients.dtype == np.float64 else self.source.value)(coefficients)
        values = values if self.rows is None else values[self.rows]
        return values if self.whitening is None else self.whitening.decorrelate(values)

    def means(self, coefficients: Floats) -> Floats:
        size = 1 if len(coefficients) == 1 or self.function.code.factorises else chunk_rows(len(self.y))
        return map_rows(_means, (self,), coefficients, size)

    def gaps(self, coefficients: Array, pivot: Array) -> Array:
        return self.y - self.mean(coefficients)

    def take(self, rows: Array, noise: Noise) -> Self:
        chosen = rows if self.rows is None else self.rows[rows]
        return replace(self, design=self.design[rows], y=self.y[rows], noise=noise, rows=chosen)

    @cached_property
    def independent(self) -> Data:
        noise = self.noise
        if noise is noise.independent:
            return replace(self)
        return replace(self, y=noise.decorrelate(self.y), noise=noise.independent, whitening=noise)


@compiled
def _means(data: CurveData, coefficients: Array) -> Array:
    return jax.vmap(data.mean)(coefficients)


@dataclass(frozen=True, eq=False, repr=False)
class CurveModel(Model):
    """`guess` has a starting value for each parameter."""

    data: CurveData
    guess: Array = field(default=None, kw_only=True)

    @property
    def start(self) -> Floats:
        return self.guess[: len(self.names)]

    @property
    def working_names(self) -> tuple[str, ...]:
        return self.names

    @property
    def padded(self) -> Self:
        """The function takes all the x at once, so more of them might change its values."""
        return self

    @property
    def code(self) -> Code:
        return self.data.function.code

    @property
    def data_arrays(self) -> list[Array]:
        return [*super().data_arrays, *self.data.function.numeric_constants]

    @property
    def x_range(self) -> tuple[float, float] | None:
        """The least and the greatest x, if there is one predictor."""
        raise NotImplementedError

    def evaluate_between_rows(self, coefficients: Floats) -> Floats:
        """Like `data.means`, with each x moved part of the way to the next."""
        raise NotImplementedError

    @property
    def factorises(self) -> bool:
        return self.code.factorises

    @property
    def is_shaped(self) -> Array:
        """Which parameters have a prior that least squares can't express."""
        return np.isin(self.names, list(self.ignored_priors))

    @property
    def has_linear_mean(self) -> bool:
        return bool(self.data.function.degrees() <= Degree.AFFINE)

    @property
    def is_multiplicative(self) -> Array:
        """Which parameters are best explored in their logarithms."""
        return (np.arange(len(self.names)) >= self.data.width) & np.isin(self.names, ["scatter", "outlier_sd", "nu"])

    def prior_starts(self, rng: np.random.Generator, count: int) -> Floats:
        """Rough draws from each prior, shape (count, parameters). NaN where it has none to give."""
        found = np.full((count, len(self.names)), np.nan)
        for k, prior in enumerate(self.priors.all):
            if prior.density is None and prior.is_proper:
                found[:, k] = rng.uniform(*prior.bounds, count)
            elif len(marks := prior.landmarks()) > 1:
                found[:, k] = np.quantile(marks, rng.random(count))
        return found

    def report(self, parameters: Floats) -> Floats:
        """A curve is fitted in its own parameters."""
        return parameters

    @cached_property
    def residuals(self) -> Residuals:
        """Those of the `plain` model."""
        if self.effects is not None:
            return self.plain.residuals
        data, priors, p = self.data.independent, self.priors.gaussian_rows, self.data.width

        def sd(parameters: Array) -> Array:
            own = data.noise.sd if len(parameters) == p else jnp.sqrt(data.noise.sd**2 + parameters[p] ** 2)
            return jnp.concatenate([own, priors.sd]) if len(priors.sd) else own

        def function(parameters: Array, targets: Array) -> tuple[Array, Array]:
            mean, width = data.mean(parameters[:p]), sd(parameters)
            if len(priors.sd):
                mean = jnp.concatenate([mean, (priors.design * parameters[:p]).sum(axis=1)])
            return (mean - targets) * (1 / width), jnp.log(width)

        targets = np.concatenate([data.y, priors.mean])
        return Residuals.of(function, lambda parameters, z: sd(parameters) * z, targets, self.box, self.points)

    def targets_for(self, ys: Floats) -> Floats:
        """Those of `residuals` for other y, shape (m, n)."""
        of_priors = self.residuals.targets[self.points :]
        return np.hstack([self.data.noise.decorrelate(ys), np.tile(of_priors, (len(ys), 1))])

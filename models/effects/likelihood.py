"""The likelihood of a relation with measurement effects, for rows of parameters."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from slopewise.models.data import Data
from slopewise.models.devices import map_rows
from slopewise.models.effects import correlated, simulation
from slopewise.models.effects.effects import Effects
from slopewise.models.effects.parameters import Parameters
from slopewise.models.effects.pointwise import Setting, log_sum, log_terms
from slopewise.models.noise import IndependentNoise
from slopewise.models.numerics import Array, Floats, chunk_rows, compiled, on_device
from slopewise.models.padding import padded
from slopewise.models.priors import Priors

SIMULATED_VALUES = 2**20


def log_likelihood(data: Data, effects: Effects, parameters: Parameters) -> Array:
    if effects.cov is not None:
        return correlated.log_likelihood(data, effects, parameters)
    assert isinstance(data.noise, IndependentNoise)
    return data.noise.total(log_sum(log_terms(data, effects, parameters), axis=0))


class IntegratedLikelihood(NamedTuple):
    """`priors` only say which parameter lies where in a row."""

    data: Data
    effects: Effects
    priors: Priors

    def parameters(self, rows: Array) -> Parameters:
        """From values of shape (..., names)."""
        places = self.priors.layout.places
        others = {site.name: rows[..., places[site.name]] for site in self.priors.others}
        return Parameters(rows[..., : self.data.width], **others)

    @property
    def chunk(self) -> int:
        """How many rows of parameters to evaluate at once.

        JAX's batched factorisations wait on its own threads, and two at a time can wait for ever. So they go singly.
        """
        if self.effects.cov is not None:
            return 1
        return chunk_rows(len(self.data.y) * self.effects.cost // 2)

    def total(self, rows: Floats) -> Floats:
        return self._map(_total, rows)

    def pointwise(self, rows: Floats) -> Floats:
        if self.effects.cov is not None and self.effects.sides is not None:
            raise ValueError("With cov and limits together, the likelihood has no term for each point. Use its total.")
        return self._map(_pointwise, rows)[:, : len(self.data.y)]

    def outlier_probability(self, rows: Floats) -> Floats:
        """Each point's chance of being an outlier, for each row."""
        return self._map(_outlier_probability, rows)[:, : len(self.data.y)]

    def standardised(self, row: Floats) -> Floats:
        """Each detection's residual in sds, and zero for the limits. With `cov`, they are in another order."""
        return _standardised(self._padded(), row)[: len(self.data.y)]

    def simulate(self, rows: Floats, rng: np.random.Generator) -> Floats:
        errors = self.effects.errors
        size = max(SIMULATED_VALUES // (errors.log_weights.size * self.effects.components * len(errors.plus) ** 2), 1)
        parts = (self.parameters(rows[start : start + size]) for start in range(0, len(rows), size))
        made = [simulation.simulate_y(self.data, self.effects, part, rng) for part in parts]
        return np.vstack([np.empty((0, len(self.data.y))), *made])

    def replicate(self, rows: Floats, rng: np.random.Generator) -> simulation.Replicas:
        return simulation.replicate(self.data, self.effects, self.parameters(rows), rng)

    def _map(self, function: Array, rows: Floats) -> Floats:
        own = on_device(self._padded())
        return map_rows(function, (own,), rows, 1 if len(rows) == 1 else own.chunk)

    def _padded(self) -> IntegratedLikelihood:
        data, effects = padded(self.data, self.effects)
        return IntegratedLikelihood(data, effects or self.effects, self.priors)


@compiled
def _total(likelihood: IntegratedLikelihood, rows: Array) -> Array:
    return jax.vmap(lambda row: log_likelihood(*likelihood[:2], likelihood.parameters(row)))(rows)


@compiled
def _pointwise(likelihood: IntegratedLikelihood, rows: Array) -> Array:
    def each(row: Array) -> Array:
        arguments = likelihood.data, likelihood.effects, likelihood.parameters(row)
        return (
            log_sum(log_terms(*arguments), 0)
            if likelihood.effects.cov is None
            else correlated.given_the_rest(*arguments)
        )

    return jax.vmap(each)(rows)


@compiled
def _outlier_probability(likelihood: IntegratedLikelihood, rows: Array) -> Array:
    terms = jax.vmap(lambda row: log_terms(*likelihood[:2], likelihood.parameters(row)))(rows)
    return jax.nn.sigmoid(terms[:, 1] - terms[:, 0])


@compiled
def _standardised(likelihood: IntegratedLikelihood, row: Array) -> Array:
    data, effects, parameters = likelihood.data, likelihood.effects, likelihood.parameters(row)
    if effects.cov is not None:
        return correlated.whiten(data, effects, parameters).z
    setting = Setting.of(data, effects, parameters)
    # Each point is judged about the relation itself, in the component that it most likely belongs to.
    weights, z = (
        each.reshape(-1, effects.components, len(data.y))[0]
        for each in jnp.broadcast_arrays(
            setting.log_shares + setting.predict().log_density_of_x, setting.standardised()[1]
        )
    )
    return jnp.take_along_axis(z, weights.argmax(axis=0)[None], axis=0)[0] * effects.is_detected

"""A shear of the coefficients that undoes the funnel between a slope and the spread of the true x.

When errors in x explain most of its spread, the data fix the slope only times the root of the share that is left,
and the intercept only at the population's mean.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from slopewise.models import Model
from slopewise.models.effects.population import invert_design
from slopewise.models.numerics import Array, Floats


class Attenuation(NamedTuple):
    """Rows of the identity pick out the parameters: `means` and `sds` (K, u, d), `weights` (K, 1, d), and from the
    coefficients `slopes` (u, p).

    `directions` (u, p) change one slope by 1 and keep the fit to the exact predictors. `offsets` (u, p) raise the
    relation by 1 at that predictor's modelled rows. The rest have shape (u,): the typical error, the mean of the
    measured x, and the share at which nothing is sheared.
    """

    means: Array
    sds: Array
    weights: Array | None
    slopes: Array
    directions: Array
    offsets: Array
    noise: Array
    centre: Array
    usual: Array

    @classmethod
    def of(cls, model: Model) -> Self:
        assert model.effects is not None
        population = model.effects.population
        assert population is not None
        index, places, design = np.eye(len(model.names)), model.layout.places, model.data.design
        columns, noise = list(population.columns), population.typical_errors
        means, sds = (index[places[name]].reshape(-1, len(noise), len(index)) for name in ("x_mean", "x_sd"))
        weights = index[places["x_weight"], None] if "x_weight" in places else None
        slopes = np.eye(design.shape[1])[columns]
        directions = slopes - _regress_on_exact(design, columns, design[:, columns])
        offsets = _regress_on_exact(design, columns, population.get_mask(len(design))[:, columns])
        centre, usual = population.origins[:, columns].diagonal(), 1 / (1 + (noise / population.spreads) ** 2)
        return cls(means, sds, weights, slopes, directions, offsets, noise, centre, usual)

    def shifts(self, coefficients: Array, values: Array) -> tuple[Array, Array]:
        """How far the coefficients move, given the population's `values`, and the log Jacobian."""
        # The gradient of an index would be a scatter, which XLA can't put in one kernel with the rest.
        means, sds = (self.means * values).sum(axis=-1), (self.sds * values).sum(axis=-1)
        weights = jnp.ones((1, 1)) if self.weights is None else (self.weights * values).sum(axis=-1)
        weights /= weights.sum()
        mean = (weights * means).sum(axis=0)
        share = 1 / (1 + self.noise**2 / (weights * (sds**2 + (means - mean) ** 2)).sum(axis=0))
        gain, slopes = jnp.sqrt(self.usual / share), (self.slopes * coefficients).sum(axis=-1)
        levels = gain * (1 - share) * (mean - self.centre)
        shifts = slopes[:, None] * ((gain - 1)[:, None] * self.directions - levels[:, None] * self.offsets)
        return shifts.sum(axis=0), jnp.log(gain).sum()


def _regress_on_exact(design: Floats, uncertain: list[int], targets: Floats) -> Floats:
    """Coefficients (u, p) that fit each column of `targets` (n, u) by the exact predictors and the intercept."""
    exact = [column for column in range(design.shape[1] - 1) if column not in uncertain]
    origins, levels = design[:, exact].mean(axis=0), targets.mean(axis=0)
    coefficients = np.zeros((len(uncertain), design.shape[1]))
    coefficients[:, exact] = (invert_design(design[:, exact] - origins) @ (targets - levels)).T
    coefficients[:, -1] = levels - coefficients[:, exact] @ origins
    return coefficients

"""The likelihood of Gaussian errors in y, for rows of parameters."""

from typing import NamedTuple

import jax
import numpy as np

from slopewise.models.data import Data
from slopewise.models.devices import map_rows
from slopewise.models.numerics import Array, Floats, chunk_rows, compiled, on_device
from slopewise.models.padding import padded
from slopewise.models.threads import in_parallel


class GaussianLikelihood(NamedTuple):
    data: Data

    def total(self, rows: Floats) -> Floats:
        data = on_device(padded(self.data.independent, None)[0])
        size = 1 if len(rows) == 1 else chunk_rows(len(data.y))
        return map_rows(_total, (data,), rows, size) - self.data.noise.log_stretch

    def pointwise(self, rows: Floats) -> Floats:
        data, noise = self.data.independent, self.data.noise
        size = max(chunk_rows(len(data.y)), 256 * (noise is not noise.independent))

        def evaluate(start: int) -> Floats:
            mean, sd = _mean_and_sd(data, rows[start : start + size])
            return _normal_log_density(*noise.given_the_rest(data.y - mean, sd))

        return np.concatenate(in_parallel(evaluate, range(0, max(len(rows), 1), size)))

    def simulate(self, rows: Floats, rng: np.random.Generator) -> Floats:
        mean, sd = _mean_and_sd(self.data.independent, rows)
        return self.data.noise.correlate(mean + sd * rng.standard_normal(mean.shape))


def _mean_and_sd(data: Data, rows: Floats) -> tuple[Floats, Floats]:
    """Of independent data, for each row of parameters. Without scatter, one row of sds serves all."""
    coefficients, scatter = np.split(rows, [data.width], axis=1)
    return data.means(coefficients), np.hypot(data.noise.sd, scatter) if scatter.size else data.noise.sd


def _normal_log_density(residuals: Floats, sd: Floats) -> Floats:
    with np.errstate(all="ignore"):  # a point with no error bar has no density at zero scatter
        return -np.square(residuals / sd) / 2 - np.log(sd * np.sqrt(2 * np.pi))


@compiled
def _total(data: Data, rows: Array) -> Array:
    p = data.width
    return jax.vmap(lambda row: data.noise.around(data.mean(row[:p]), *row[p:]).log_prob(data.y).sum())(rows)

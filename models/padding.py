"""Data padded to one of a few lengths, so that another number of points compiles nothing."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from slopewise.models.data import Data
from slopewise.models.effects.effects import Effects
from slopewise.models.fast_log import log
from slopewise.models.noise import IndependentNoise
from slopewise.models.numerics import Array, power_of_two

# Up to this many points the lengths double. Past it a point's cost matters more than a compilation's, and they
# take four steps to do so.
DOUBLING = 512
# A likelihood takes seconds to compile, and below these lengths its points cost less than the sampler does.
LEAST_GAUSSIAN, LEAST_WITH_EFFECTS = 64, 256


def capacity(points: int, least: int = 16) -> int:
    """The length that so many points are padded to."""
    most = power_of_two(max(points, least))
    return most if most <= DOUBLING else -(-points // (most // 8)) * (most // 8)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class PaddedNoise(IndependentNoise):
    """Only the points that are `is_real` count."""

    is_real: Array

    def around(self, mean: Array, scatter: Array = 0.0) -> dist.Distribution:
        return _Masked(mean, self.sd**2 + scatter**2, self.is_real)

    def total(self, terms: Array) -> Array:
        return jnp.where(self.is_real, terms, 0).sum()


class _Masked(dist.Distribution):  # type: ignore[misc]
    """NumPyro's masked Normal, with no square root and a faster logarithm."""

    support = dist.constraints.real

    def __init__(self, mean: Array, variance: Array, is_real: Array) -> None:
        self.parts = mean, variance, is_real
        super().__init__(batch_shape=jnp.shape(mean), validate_args=False)

    def log_prob(self, value: Array) -> Array:
        mean, variance, is_real = self.parts
        return jnp.where(is_real, (value - mean) ** 2 * (1 / variance) + log(2 * np.pi * variance), 0) / -2


def padded(data: Data, effects: Effects | None) -> tuple[Data, Effects | None]:
    """The last point is repeated, and not counted. A covariance or a user's function may tie the points together,
    so those stay as they are."""
    if type(data) is not Data or type(data.noise) is not IndependentNoise or (effects and effects.cov is not None):
        return data, effects
    points = len(data.y)
    least = LEAST_GAUSSIAN if effects is None else max(LEAST_WITH_EFFECTS // power_of_two(effects.cost), 16)
    rows = repeating_last(points, capacity(points, least))
    noise = PaddedNoise(data.noise.sd[rows], np.arange(len(rows)) < points)
    return data.take(rows, noise), effects and effects.take(rows)


def repeating_last(points: int, length: int) -> Array:
    return np.minimum(np.arange(length), points - 1)

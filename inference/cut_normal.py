"""The normal N(centre, 1) cut to [lower, upper], to full precision however far out or narrow the range is.

Values are measured from the allowed point nearest the centre. Measured from the centre, a draw a million
sds into the tail would have no digits left.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtri

from slopewise.models.numerics import Array

# Beyond FAR sds, or within NARROW, the distribution function loses its digits. There an exponential
# stands in: the cut normal's density is at most exp(SLACK) times greater anywhere.
FAR, NARROW = 30.0, 1e-3
SLACK = 1 / FAR**2

_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(40)
_DEPTH = 32.0  # the quadrature covers the range until the log density has fallen by this much
_NOWHERE = 50.0  # the density is zero this far from its mode


class Moments(NamedTuple):
    """`push` is mean − centre, `squeeze` is 1 − variance, and `surprise` is minus the log density at the mean.

    Far from the bounds the first two are tiny, and a subtraction would leave only rounding.
    """

    mean: Array
    push: Array
    squeeze: Array
    variance: Array
    surprise: Array


def moments(centre: Array, lower: Array, upper: Array) -> Moments:
    """By Gauss-Legendre quadrature: the closed forms cancel in just the cases that matter."""
    mode = jnp.clip(centre, lower, upper)
    rate = mode - centre
    reach = 2 * _DEPTH / (abs(rate) + jnp.sqrt(rate**2 + 2 * _DEPTH))
    left, right = jnp.maximum(lower - mode, -reach), jnp.minimum(upper - mode, reach)
    offsets = left[..., None] + (right - left)[..., None] * (_NODES + 1) / 2
    mass = _WEIGHTS / 2 * jnp.exp(-offsets * (offsets / 2 + rate[..., None]))
    total = mass.sum(-1)
    mean = (mass * offsets).sum(-1) / total
    variance = (mass * (offsets - mean[..., None]) ** 2).sum(-1) / total

    def surprise(offset: Array) -> Array:
        return offset * (offset / 2 + rate) + jnp.log(total * (right - left))

    low, high = jnp.maximum(lower - mode, -_NOWHERE), jnp.minimum(upper - mode, _NOWHERE)
    at_low, at_high = jnp.exp(-surprise(low)), jnp.exp(-surprise(high))
    push = jnp.where((rate == 0) & (high - low > 1), at_low - at_high, rate + mean)
    squeeze = (mean - low) * at_low + (high - mean) * at_high
    return Moments(mode + mean, push, squeeze, variance, surprise(mean))


def centre_for_mean(mean: Array, lower: Array, upper: Array) -> tuple[Array, Moments]:
    """The centre that gives this mean, by Newton's method, and the moments there."""

    def newton(_: int, state: tuple[Array, Moments]) -> tuple[Array, Moments]:
        centre, found = state
        centre = centre + (mean - found.mean) / found.variance
        return centre, moments(centre, lower, upper)

    # Far in the tail the mean lies 1 / rate from the bound, and far from the bounds it is the centre.
    guess = mean - 1 / (mean - lower) + 1 / (upper - mean)
    # The first step only evaluates the guess.
    return lax.fori_loop(0, 6, newton, (guess, Moments(mean, mean, mean, jnp.ones_like(mean), mean)))


def propose(centre: Array, lower: Array, upper: Array, uniform: Array) -> tuple[Array, Array]:
    """A draw by inverting the distribution function, and minus the log density of drawing it."""
    # Mirror so that the mass is toward the near end, where the upper tail function is accurate.
    mirror = centre - lower > upper - centre
    sign, near, width = jnp.where(mirror, -1, 1), jnp.where(mirror, upper, lower), upper - lower
    start, end = sign * (near - centre), sign * (jnp.where(mirror, lower, upper) - centre)

    beyond = lax.erfc(end / 2**0.5) / 2
    mass = lax.erfc(start / 2**0.5) / 2 - beyond
    z = -ndtri(beyond + uniform * mass)
    normal = centre + sign * z, z**2 / 2 + jnp.log(mass * (2 * np.pi) ** 0.5)

    rate = jnp.where(abs(start) > 1e-100, start, 1e-100)
    share = -jnp.expm1(-rate * width)
    offset = -jnp.log1p(-uniform * share) / rate
    exponential = near + sign * offset, rate * offset + jnp.log(share / rate)

    use_exponential = (start > FAR) | (width < NARROW)
    return jnp.where(use_exponential, exponential[0], normal[0]), jnp.where(use_exponential, exponential[1], normal[1])

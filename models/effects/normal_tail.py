"""The normal distribution function in one and two dimensions, as a logarithm that keeps its digits in any tail."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import erfcx

from slopewise.models.fast_log import log
from slopewise.models.numerics import Array

LOG_ROOT_TAU = 0.5 * float(np.log(2 * np.pi))

# Φ(−z) exp(z² / 2) / t is smooth in t = KNEE / (KNEE + z), so one polynomial serves every z >= 0, to 1e-12.
# That is several times faster than JAX's log_ndtr, and JAX's erfcx gives zero near 26.6.
KNEE = 5.0
_U = np.polynomial.chebyshev.chebpts1(18)
_SERIES = np.polynomial.polynomial.polyfit(_U, erfcx(KNEE * (1 - _U) / (1 + _U) / 2**0.5) / (1 + _U), 17).tolist()

# A decaying integrand is followed until its log has fallen by DEPTH.
DEPTH = 16.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(11)


def _lifted(z: Array) -> Array:
    """Φ(z) / exp(−min(z, 0)² / 2), which neither overflows nor vanishes."""
    t = KNEE / (KNEE + abs(z))
    u, series = 2 * t - 1, _SERIES[-1]
    for coefficient in _SERIES[-2::-1]:
        series = series * u + coefficient
    return jnp.where(z < 0, t * series, 1 - jnp.exp(-(z**2) / 2) * t * series)


def hazard(z: Array) -> Array:
    """φ(z) / Φ(z)."""
    return jnp.exp(-(jnp.maximum(z, 0) ** 2) / 2 - LOG_ROOT_TAU) / _lifted(z)


@jax.custom_jvp
def log_cdf(z: Array) -> Array:
    return log(_lifted(z)) - jnp.minimum(z, 0) ** 2 / 2


log_cdf.defjvps(lambda step, _, z: step * hazard(z))


@jax.custom_jvp
def log_cdf_2d(a: Array, b: Array, rho: Array) -> Array:
    """log P(Z₁ < a, Z₂ < b), for unit normals of correlation rho, to about 1e-6.

    The bisector of the corner parts it into the sum or the difference of two corners, whose correlations are
    within ±0.71. Their integrands are smooth even as rho nears ±1.
    """
    a, b, sign = jnp.minimum(a, b), jnp.maximum(a, b), jnp.where(rho < 0, -1.0, 1.0)
    half = jnp.sqrt((1 - abs(rho)) / 2)
    cut = (b - sign * a) / (2 * half)
    first, second = _log_corner(cut, a, -sign * half), _log_corner(-sign * cut, sign * b, -half)
    high, gap = jnp.where(rho < 0, first, jnp.maximum(first, second)), abs(first - second)
    return high + jnp.log(jnp.maximum(1 + sign * jnp.exp(-gap), 1e-14))


@log_cdf_2d.defjvp
def _log_cdf_2d_jvp(primals: tuple[Array, Array, Array], steps: tuple[Array, Array, Array]) -> tuple[Array, Array]:
    (a, b, rho), value = primals, log_cdf_2d(*primals)
    rest = jnp.sqrt((1 - rho) * (1 + rho))
    b_given_a, a_given_b = (b - rho * a) / rest, (a - rho * b) / rest
    log_slopes = (
        log_cdf(b_given_a) - a**2 / 2,
        log_cdf(a_given_b) - b**2 / 2,
        -(a**2 + b_given_a**2) / 2 - LOG_ROOT_TAU - jnp.log(rest),
    )
    # So far out that the value has no digits left, a term has no weight, and its slope need only be finite.
    slopes = (jnp.exp(jnp.minimum(each - LOG_ROOT_TAU - value, 60)) for each in log_slopes)
    return value, sum(step * slope for step, slope in zip(steps, slopes, strict=True))


def _log_corner(a: Array, b: Array, rho: Array) -> Array:
    """The integral of φ(t) Φ(b given t) up to a. Where that takes in the peak, it is Φ(b) less the integral beyond."""
    rest = jnp.sqrt(1 - rho**2)
    start, tilt = (b - rho * a) / rest, -rho / rest
    rise = tilt * hazard(start) - a
    reach = jnp.where(rise < 0, 2, -2) * DEPTH / (abs(rise) + jnp.sqrt(rise**2 + 2 * DEPTH))
    low = jnp.minimum(start, 0)
    total = 0.0
    for node, weight in zip(((_NODES + 1) / 2).tolist(), (_WEIGHTS / 2).tolist(), strict=True):
        step = node * reach
        z = start + tilt * step
        fall = step * (a + step / 2) + (jnp.minimum(z, 0) - low) * (jnp.minimum(z, 0) + low) / 2
        total += weight * jnp.exp(-fall) * _lifted(z)
    tail, whole = jnp.log(total * abs(reach)) - (a**2 + low**2) / 2 - LOG_ROOT_TAU, log_cdf(b)
    return jnp.where(rise < 0, whole + jnp.log(1 - jnp.exp(jnp.minimum(tail - whole, -0.1))), tail)

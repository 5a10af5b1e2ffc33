"""A logarithm in plain arithmetic. For float64 on a CPU, XLA calls the C library for each value in turn, which keeps
the whole of a likelihood's loop from being vectorised."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slopewise.models.numerics import Array

_ROOT_HALF = int(np.sqrt(0.5).view(np.int64))


@jax.custom_jvp
def log(x: Array) -> Array:
    """With x = m 2^e and m near one, log m = 2 atanh((m − 1) / (m + 1)), whose series needs ten terms."""
    if x.dtype != np.float64:
        return jnp.log(x)
    bits = lax.bitcast_convert_type(x, np.int64)
    exponent = (bits - _ROOT_HALF) >> 52
    mantissa = lax.bitcast_convert_type(bits - (exponent << 52), np.float64)
    s = (mantissa - 1) * (1 / (mantissa + 1))
    series: Array = 0.0
    for power in range(19, 0, -2):
        series = series * s**2 + 2 / power
    ordinary = exponent.astype(np.int32) * np.log(2) + s * series
    return jnp.where(x > 0, jnp.where(x < np.inf, ordinary, x), jnp.where(x == 0, -np.inf, np.nan))


log.defjvps(lambda step, _, x: step * (1 / x))

"""Normal variates in bulk, from raw random bits."""

from collections.abc import Iterator
from math import prod

import jax.numpy as jnp
import numpy as np
from jax import lax

from slopewise.models.numerics import Array, Floats, compiled_as_loops, power_of_two

FEW_VALUES, NOISE_VALUES = 2**15, 2**16


def normals(rng: np.random.Generator, count: int, rows: int) -> Iterator[Floats]:
    """Shape (count, rows), in blocks. Compiled code makes many faster than NumPy does."""
    if count * rows < FEW_VALUES:
        yield rng.standard_normal((count, rows))
        return
    length = max(NOISE_VALUES, power_of_two(rows))
    for done in range(0, count, length // rows):
        some = min(length // rows, count - done)
        yield _standard_normal(random_bits(rng, (length,)))[: some * rows].reshape(some, rows)


def random_bits(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return rng.bit_generator.random_raw((prod(shape) + 1) // 2).view(np.int32)[: prod(shape)].reshape(shape)


def standard_normal(bits: Array) -> Array:
    """One normal for each random int32, symmetric and reaching 5.4 sd.

    Making the noise is most of the work, so it alone is in float32. It is added to y in float64.
    """
    uniform = ((bits >> 7) | 1).astype(jnp.float32) * np.float32(2**-24)
    return (lax.erf_inv(uniform) * np.float32(2**0.5)).astype(jnp.float64)


_standard_normal = compiled_as_loops(standard_normal)

"""Seeds, and the independent random streams that follow from one."""

import secrets
from collections.abc import Iterable
from hashlib import blake2b
from numbers import Integral
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike


def resolve_seed(seed: int | None) -> int:
    """The seed as given, or fresh entropy: a fixed default would correlate separate fits."""
    if seed is None:
        return secrets.randbits(63)
    # A table with a gap in its seeds is read back as floats, which are exact up to 2**53.
    is_whole = isinstance(seed, float) and seed % 1 == 0 and seed < 2**53
    if not (is_whole or isinstance(seed, Integral)) or seed < 0:
        raise ValueError(f"seed must be a whole number, zero or more, or None; got {seed!r}.")
    return int(seed)


def seed_at(seed: int, position: int) -> int:
    """The seed of one of many fits. It is below 2**48, so that it keeps every digit in a spreadsheet or in JSON."""
    return int.from_bytes(blake2b(f"{seed} {position}".encode(), digest_size=6).digest())


def mix_seed(seed: int, arrays: Iterable[ArrayLike]) -> int:
    """The seed of the draws for one data set, so that one `seed` gives independent draws for different data.

    The order of `arrays` is irrelevant, because that of a traced function's constants differs between processes.
    """
    checksums = sorted(crc32(np.ascontiguousarray(np.transpose(array))) for array in arrays)
    return int.from_bytes(blake2b(f"{seed} {checksums}".encode(), digest_size=16).digest())


def stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """A generator independent of those for any other seed, purpose or index.

    Variates are made here and handed to compiled code. On a CPU, SFC64 is several times faster than
    JAX's generators, and it has nothing to compile.
    """
    # The words are SeedSequence's own for a seed and a spawn key, which it would take three times as long to lay out.
    size = 4 * max(-(-seed.bit_length() // 32), 4)
    words = seed.to_bytes(size, "little") + index.to_bytes(4, "little") + purpose.encode("utf-32-le")
    return np.random.Generator(np.random.SFC64(np.frombuffer(words, "<u4")))

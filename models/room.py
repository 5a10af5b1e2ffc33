"""Room for compiled programs.

Each holds hundreds of memory maps, JAX keeps them all, and XLA crashes the process at Linux's limit of 65,530. A loop
over curves of different sizes would get there in under a hundred fits.
"""

import gc
from contextlib import suppress
from pathlib import Path
from time import monotonic

import jax

MOST_MAPS = 45_000
INTERVAL = 2.0  # seconds between counts, since each takes some milliseconds

_last_count = monotonic()


def make_room(most: int | None = None) -> None:
    """Drop JAX's compiled programs if they near the limit. Those that are needed again are compiled again."""
    global _last_count
    if most is None and monotonic() - _last_count < INTERVAL:
        return
    _last_count = monotonic()
    with suppress(OSError):
        if Path("/proc/self/maps").read_bytes().count(b"\n") > (MOST_MAPS if most is None else most):
            jax.clear_caches()
            gc.collect()

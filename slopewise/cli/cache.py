"""JAX's cache of compiled programs, which lets a repeated command skip compiling."""

import os
import warnings
from contextlib import suppress

from platformdirs import user_cache_path

MAX_BYTES = 500_000_000


def keep_compiled_programs() -> None:
    """JAX reads these settings as it loads, and the user's own come first. The cache is never needed."""
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")
    settings = {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    with suppress(OSError):
        if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
            folder = user_cache_path("slopewise", appauthor=False) / "jax"
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds programs, so it is private
            if os.access(folder, os.W_OK):
                settings |= {"JAX_COMPILATION_CACHE_DIR": str(folder), "JAX_COMPILATION_CACHE_MAX_SIZE": str(MAX_BYTES)}
    os.environ.update(settings | os.environ)

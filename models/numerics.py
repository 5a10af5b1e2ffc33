"""How compiled code is run: in float64, in chunks, and with the caller's JAX settings left alone."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from slopewise.models.room import make_room
from slopewise.models.threads import checkpoint

# The same containers hold NumPy arrays outside compiled code and JAX tracers inside it.
type Array = Any
type Floats = NDArray[np.float64]


# Up to this many coefficients, loops over them unroll into arithmetic that fuses. More go to BLAS and LAPACK.
FEW = 3
CHUNK_VALUES = 2**15
MAX_CHUNK_ROWS = 2**10


@contextmanager
def float64() -> Iterator[None]:
    """Double precision and NumPy's promotion rules, for this thread and this block only."""
    with jax.enable_x64(), jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        yield


def compiled[**P, T](function: Callable[P, T], options: Mapping[str, Any] | None = None) -> Callable[P, T]:
    """`jax.jit` in float64. Results come back as NumPy arrays, which keep their precision anywhere.

    XLA's `options` only gain speed, so a version that does not know them goes without.
    """
    jitted = jax.jit(function, compiler_options=dict(options or {}))

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        nonlocal jitted, options
        checkpoint()
        make_room()
        try:
            with float64():
                return jax.tree.map(np.asarray, jitted(*_unseen(args), **_unseen(kwargs)))
        except jax.errors.JaxRuntimeError as error:
            if not any(name in str(error) for name in options or ()):
                raise
        jitted, options = jax.jit(function), None
        return run(*args, **kwargs)

    run.options = options  # type: ignore[attr-defined]
    return run


def compiled_as_loops[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """`compiled`, for sums of a term for each point. XLA's own loops do those in half the time of its library."""
    return compiled(
        function,
        {
            "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_DOT",
            "xla_cpu_prefer_vector_width": 512,
            "xla_disable_hlo_passes": "tree_reduction_rewriter",
        },
    )


def on_device[T](tree: T) -> T:
    """Copy the large arrays to the device once, ahead of many calls. Small ones travel faster with each call."""
    with float64():
        return jax.tree.map(lambda leaf: jax.device_put(leaf) if np.size(leaf) > 4096 else leaf, _unseen(tree))


def _unseen[T](tree: T) -> T:
    """New views of the NumPy arrays.

    JAX remembers its conversion of an array by identity. After the user's own float32 code has touched a
    model's data, it would hand back the float32 copy.
    """
    return jax.tree.map(lambda leaf: leaf.view() if isinstance(leaf, np.ndarray) else leaf, tree)


def namespace(array: Array) -> Any:
    """NumPy for its own arrays and `jax.numpy` for tracers, so that one formula serves both."""
    return np if isinstance(array, np.ndarray | np.generic) else jax.numpy


def power_of_two(count: int) -> int:
    """The least that is no less."""
    return 1 << max(count - 1, 0).bit_length()


def chunk_rows(row_size: int) -> int:
    """How many rows of this size one call takes: a power of two, and few enough to stay in the processor's cache."""
    return min(max(CHUNK_VALUES // power_of_two(row_size), 1), MAX_CHUNK_ROWS)


def filled(rows: Array, count: int) -> Array:
    """These rows, repeated until there are so many."""
    return rows if len(rows) == count else np.resize(rows, (count, *rows.shape[1:]))

"""Which outputs of a JAX function depend on its argument."""

from collections.abc import Callable
from typing import Any

import jax
from jax.custom_batching import custom_vmap

from slopewise.models.numerics import Array, float64


def find_dependent_outputs(function: Callable[[Array], Any], example: Array) -> Any:
    """A bool for each output, from the data flow alone: nothing is evaluated.

    `vmap` batches exactly the values that depend on its argument, within `scan` and `cond` too.
    """
    flags = []

    @custom_vmap
    def record_batching(argument: Array, outputs: Any) -> Array:
        return argument

    @record_batching.def_vmap
    def apply_rule(size: int, is_batched: Any, argument: Array, outputs: Any) -> tuple[Array, bool]:
        flags.append(is_batched[1])
        return argument, True

    with float64():
        jax.eval_shape(jax.vmap(lambda argument: record_batching(argument, function(argument))), example[None])
    return flags[0]

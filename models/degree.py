"""Whether a function is linear, proved from its operations. Trying points could miss a kink or a step."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from jax.extend.core import Literal


class Degree(IntEnum):
    """`OTHER` is whatever is not known to be less."""

    CONSTANT = 0
    AFFINE = 1
    OTHER = 2


_IN_ALL = (
    "add add_any sub neg concatenate stack unstack split pad reshape transpose broadcast_in_dim squeeze expand_dims"
)
_IN_ALL += " slice rev tile copy copy_p reduce_sum cumsum"
# The arguments in which an operation is jointly affine, if the rest are constant.
_AFFINE_IN = dict.fromkeys(_IN_ALL.split(), slice(None))
_AFFINE_IN |= dict.fromkeys(["div", "gather", "dynamic_slice"], slice(1))
_AFFINE_IN |= dict.fromkeys(["scatter", "scatter-add", "scatter_add"], slice(0, 3, 2))
_AFFINE_IN |= {"select_n": slice(1, None), "triangular_solve": slice(1, 2), "dynamic_update_slice": slice(2)}
_PRODUCTS = {"mul", "dot_general", "conv_general_dilated"}
_CALLS = {"jit": "jaxpr", "pjit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr"}


def degrees(jaxpr: Any, arguments: Sequence[Any]) -> list[Degree]:
    """Of the outputs, from those of the arguments. A vector argument may have a degree for each element."""
    return list(map(_collapse, _propagate(jaxpr, arguments)))


def _propagate(jaxpr: Any, arguments: Sequence[Any]) -> list[Any]:
    jaxpr = getattr(jaxpr, "jaxpr", jaxpr)
    known = dict(zip(jaxpr.invars, arguments, strict=True))

    def degree(value: Any) -> Any:
        return Degree.CONSTANT if isinstance(value, Literal) else known.get(value, Degree.CONSTANT)

    for step in jaxpr.eqns:
        inputs, name, options = list(map(degree, step.invars)), step.primitive.name, step.params
        is_elementwise = bool(inputs) and np.ndim(inputs[0]) == 1
        if name in _CALLS:
            outputs = _propagate(options[_CALLS[name]], inputs)
        elif is_elementwise and name == "slice":
            outputs = [inputs[0][options["start_indices"][0] : options["limit_indices"][0]]]
            outputs = outputs if options["strides"] is None else list(map(_collapse, outputs))
        elif is_elementwise and name == "unstack":
            outputs = list(inputs[0])
        else:
            outputs = [_of_step(name, options, list(map(_collapse, inputs)))] * len(step.outvars)
        known.update(zip(step.outvars, outputs, strict=True))
    return list(map(degree, jaxpr.outvars))


def _collapse(degree: Any) -> Degree:
    return degree if isinstance(degree, Degree) else Degree(int(np.max(degree, initial=0)))


def _of_step(name: str, options: dict[str, Any], inputs: list[Degree]) -> Degree:
    if not any(inputs):
        return Degree.CONSTANT
    if name in _PRODUCTS:
        return Degree(min(sum(inputs), Degree.OTHER))
    is_identity = (name == "integer_pow" and options["y"] == 1) or (
        name == "convert_element_type" and options["new_dtype"] == np.float64
    )
    allowed = inputs[slice(None) if is_identity else _AFFINE_IN.get(name, slice(0))]
    return max(inputs) if sum(allowed) == sum(inputs) else Degree.OTHER

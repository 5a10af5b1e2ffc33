"""A check that the float32 values within a curve's function, such as jnp.array(2460000.123), can't move the fit."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from slopewise.models.curve import CurveData
from slopewise.models.jaxpr import bind_equation, iterate_equations
from slopewise.models.numerics import Array, Floats, compiled
from slopewise.models.traced import Traced

# Rounding may move the curve by this many sds in all, which bounds the shift of any parameter.
MAX_SHIFT = 0.3
# For a point with no error bar, as a share of the sd of y.
ASSUMED_RELATIVE_ERROR = 0.01


def check_function_precision(data: CurveData, start: Floats) -> None:
    variables = (each for equation in iterate_equations(data.function.code.jaxpr) for each in equation.invars)
    if not any(_is_narrow(each.aval.dtype) for each in variables):
        return
    # The start may hide a term or have any amplitude, so its zeros become ones, and the curve is scaled to the data.
    mean, rounded = _evaluate_with_rounding(data.function, np.where(start, start, 1))
    scale = data.y.std() / np.nanstd(mean) if np.nanstd(mean) > 1e-6 * np.nanmax(abs(mean)) else 1
    errors = np.where(data.noise.sd > 0, data.noise.sd, ASSUMED_RELATIVE_ERROR * data.y.std() or np.inf)
    if scale * np.linalg.norm(np.nan_to_num(rounded - mean) / errors) > MAX_SHIFT:
        raise ValueError(
            "f uses float32 values whose rounding is too coarse for the errors of y. JAX makes float32 arrays by "
            "default: jnp.array(2460000.123) equals 2460000.0. Use Python floats or float64 NumPy arrays in f."
        )


def _is_narrow(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating)) and dtype != np.float64


@compiled
def _evaluate_with_rounding(function: Traced, parameters: Array) -> tuple[Array, Array]:
    """The function, and the same with half a unit in the last place added wherever a narrow type is converted."""

    def perturb(equation: Any, inputs: list[Array]) -> list[Array]:
        outputs = bind_equation(equation, inputs)
        if equation.primitive.name != "convert_element_type" or not _is_narrow(dtype := equation.invars[0].aval.dtype):
            return outputs
        # The sign is a hash of the value, so that the errors of two dates do not always cancel in their difference.
        (value,), epsilon = outputs, float(jnp.finfo(dtype).eps)
        sign = jnp.sign(jnp.sin(jnp.log(abs(value) + 1e-30) / epsilon))
        return [(value * (1 + sign * epsilon / 2)).astype(value.dtype)]

    return function(parameters), function.evaluate(perturb, parameters)

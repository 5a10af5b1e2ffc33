"""Derivatives that stay finite wherever the function is finite.

The chain rule gives 0 × ∞ = NaN for (0 / a)**p, sqrt(a × 0), 1 / (1 + exp(800)) and the unused branch of a `where`.
In each, an intermediate value is saturated at 0 or ∞, so the function is locally constant along that path. The
primitive's infinite or NaN partial derivative is therefore replaced by zero.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero

from slopewise.models.jaxpr import bind_equation
from slopewise.models.numerics import Array

# Elementwise primitives whose partial derivatives can be infinite, or can overflow.
SINGULAR_PRIMITIVES = {"mul", "div", "pow", "integer_pow", "square", "sqrt", "rsqrt", "cbrt", "log", "log1p"}
SINGULAR_PRIMITIVES |= {"exp", "exp2", "expm1", "sinh", "cosh", "asin", "acos", "acosh", "atanh", "atan2"}
# Above this a partial derivative counts as infinite, because its product with a tangent could overflow.
MAX_PARTIAL = 1e290


def bind_with_finite_derivative(equation: Any, inputs: list[Array]) -> list[Array]:
    """A `Rule` for `evaluate_jaxpr`. Values are unchanged."""
    if equation.primitive.name not in SINGULAR_PRIMITIVES or equation.outvars[0].aval.dtype != jnp.float64:
        return bind_equation(equation, inputs)
    return [_bind_guarded(equation, *inputs)]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _bind_guarded(equation: Any, *inputs: Array) -> Array:
    return bind_equation(equation, inputs)[0]


@partial(_bind_guarded.defjvp, symbolic_zeros=True)
def _differentiate_guarded(
    equation: Any, inputs: tuple[Array, ...], tangents: tuple[Array, ...]
) -> tuple[Array, Array]:
    def bind_with(index: int, operand: Array) -> Array:
        return bind_equation(equation, [*inputs[:index], operand, *inputs[index + 1 :]])[0]

    value, terms = bind_equation(equation, inputs)[0], []
    for index, tangent in enumerate(tangents):
        if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0:
            derivative = jax.jvp(partial(bind_with, index), (inputs[index],), (jnp.ones_like(inputs[index]),))[1]
            terms.append(jnp.where(abs(derivative) < MAX_PARTIAL, derivative, 0) * tangent)
    return value, sum(terms[1:], terms[0]) if terms else jnp.zeros_like(value)

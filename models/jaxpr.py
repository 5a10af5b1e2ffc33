"""Traversal and evaluation of a jaxpr, JAX's record of a function's operations."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from jax.extend.core import Literal

from slopewise.models.numerics import Array

# From an equation and its input values to its output values.
type Rule = Callable[[Any, list[Array]], list[Array]]


def bind_equation(equation: Any, inputs: Sequence[Array]) -> list[Array]:
    """The default `Rule`."""
    primitive = equation.primitive
    with equation.ctx.manager:
        outputs = primitive.bind(*inputs, **primitive.get_bind_params(equation.params))
    return list(outputs) if primitive.multiple_results else [outputs]


def evaluate_jaxpr(jaxpr: Any, inputs: Sequence[Array], rule: Rule) -> list[Array]:
    """Apply `rule` to each equation, including those inside `jit`. `inputs` are the constants, then the arguments."""
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], inputs, strict=True))

    def read(variable: Any) -> Array:
        return variable.val if isinstance(variable, Literal) else values[variable]

    for equation in jaxpr.eqns:
        operands = list(map(read, equation.invars))
        if equation.primitive.name == "jit":
            inner = equation.params["jaxpr"]
            outputs = evaluate_jaxpr(inner, [*inner.consts, *operands], rule)
        else:
            outputs = rule(equation, operands)
        values.update(zip(equation.outvars, outputs, strict=True))
    return list(map(read, jaxpr.outvars))


def get_subjaxprs(equation: Any) -> list[Any]:
    parameters = (
        each for value in equation.params.values() for each in (value if isinstance(value, tuple) else [value])
    )
    return [each for each in parameters if hasattr(each, "eqns")]


def iterate_equations(jaxpr: Any) -> Iterator[Any]:
    """Depth first, through calls and loops."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in get_subjaxprs(equation):
            yield from iterate_equations(inner)


def iterate_literals(equations: Sequence[Any]) -> Iterator[Array]:
    """The values that are embedded in `equations`, and are not arguments."""
    for equation in equations:
        yield from (each.val for each in equation.invars if isinstance(each, Literal))
        yield from (value for inner in get_subjaxprs(equation) for value in inner.consts)

"""Priors as text, such as dist.Normal(loc=0, scale=1): for reports, saved fits and the command line."""

import ast
import re
from functools import partial
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

from slopewise.models.numerics import float64
from slopewise.models.support import argument_names, support
from slopewise.naming import unknown

_TRUNCATED = ("TruncatedNormal", "TruncatedCauchy", "TruncatedDistribution", "Mixture", "Categorical")
# Arguments that NumPyro stores under another attribute name.
_KEPT_AS = {"base_distribution": "base_dist", "mask": "_mask"}
# Parametrised constraints by type, and parameter-free ones by name.
_CONSTRAINT_NAMES = {
    getattr(constraints, name): name
    for name in ("interval", "open_interval", "greater_than", "greater_than_eq", "less_than", "less_than_eq")
}
_CONSTANTS = {"inf": np.inf, "np.inf": np.inf, "np.True_": np.True_, "np.False_": np.False_} | {
    f"dist.constraints.{name}": value
    for name, value in vars(constraints).items()
    if isinstance(value, constraints.Constraint)
}
_MAKERS = {
    name: maker
    for module in (dist, transforms)
    for name, maker in vars(module).items()
    if name in _TRUNCATED or (isinstance(maker, type) and issubclass(maker, dist.Distribution | transforms.Transform))
} | {name: constraint_type for constraint_type, name in _CONSTRAINT_NAMES.items()}


def source(value: object) -> str:
    """A distribution as a call of its class. An argument that it did not keep is left as `...` to fill in."""
    if isinstance(value, transforms._InverseTransform):
        return f"{source(value.inv)}.inv"
    if isinstance(value, constraints.independent) and not value.reinterpreted_batch_ndims:
        return source(value.base_constraint)
    if isinstance(value, constraints.Constraint) and type(value) not in _CONSTRAINT_NAMES:
        return next((name for name, constant in _CONSTANTS.items() if type(constant) is type(value)), "...")
    if isinstance(value, dist.Distribution | transforms.Transform | constraints.Constraint):
        arguments = (f"{name}={source(argument)}" for name, argument in _get_arguments(value).items())
        return f"{_get_qualified_name(type(value))}({', '.join(arguments)})"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(source, value))}]"
    if isinstance(value, np.bool_):
        return f"np.{value}_"
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        return "..."
    return (f"np.array({array.tolist()})" if array.ndim else repr(array.item())).replace("inf", "np.inf")


def _get_qualified_name(value_type: type) -> str:
    """A class from outside NumPyro has no prefix."""
    if not value_type.__module__.startswith("numpyro."):
        return value_type.__name__
    if value_type in _CONSTRAINT_NAMES:
        return f"dist.constraints.{_CONSTRAINT_NAMES[value_type]}"
    return f"dist.{'transforms.' * issubclass(value_type, transforms.Transform)}{value_type.__name__}"


def _get_arguments(value: Any) -> dict[str, Any]:
    """The constructor's arguments, without a `domain`, `support` or `batch_shape` that has its default."""
    arguments: dict[str, Any] = {name: getattr(value, _KEPT_AS.get(name, name), None) for name in argument_names(value)}
    if arguments.get("domain") is constraints.real:
        del arguments["domain"]
    if arguments.get("batch_shape") == () and not isinstance(value, dist.ImproperUniform):
        del arguments["batch_shape"]
    if np.shape(mask := arguments.get("mask", True)) == () and not isinstance(mask, bool):
        arguments["mask"] = np.bool_(mask)
    if isinstance(value, dist.MixtureGeneral) and value._support is not None:
        arguments["support"] = value._support
    return arguments


def format_verified(density: dist.Distribution) -> str:
    """`source`, if it rebuilds an equal prior. Otherwise the arguments are `...`, so the prior must be given again."""
    text = source(density)
    try:
        if are_equal(distribution(text, prefixed=True), density):
            return text
    except ValueError:
        if not text.startswith("dist."):
            return text
    return f"{_get_qualified_name(type(density))}(...)"


def needs_float64(text: str) -> bool:
    """Whether running this text under JAX's default float32 would round the prior's parameters."""
    try:
        expected = distribution(text, prefixed=True)
    except ValueError:
        return False
    with jax.enable_x64(False), np.errstate(over="ignore"):
        actual = _evaluate(ast.parse(text, mode="eval").body, prefixed=True)
    return source(actual) != source(expected)


def are_equal(first: dist.Distribution, second: dist.Distribution) -> bool:
    """Whether the classes, the supports and all parameters agree.

    A parameter that NumPyro derives from the arguments may have been computed in float32, hence the tolerance.
    """
    first_leaves, second_leaves = jax.tree.leaves(first), jax.tree.leaves(second)
    return (
        re.findall(r"[\w.]+\(", source(first)) == re.findall(r"[\w.]+\(", source(second))
        and len(first_leaves) == len(second_leaves)
        and all(
            np.shape(actual) == np.shape(expected) and np.allclose(actual, expected, rtol=1e-5, atol=0)
            for actual, expected in zip([support(first), *first_leaves], [support(second), *second_leaves], strict=True)
        )
    )


def distribution(text: str, *, prefixed: bool = False) -> dist.Distribution:
    """Only NumPyro's distributions, transforms and constraints are called, and only on numbers, lists and each other.

    With `prefixed`, a name without `dist.` is someone's own class, whatever it is called.
    """
    try:
        with float64():
            return _evaluate(ast.parse(text.strip(), mode="eval").body, prefixed=prefixed)
    except (SyntaxError, TypeError, ValueError, AttributeError, AssertionError, OverflowError, RecursionError) as error:
        cause = "Write it like Normal(0, 1)." if isinstance(error, SyntaxError) else error
        raise ValueError(f"Can't make the prior {text[:200]!r}. {cause}") from None


def _evaluate(node: ast.expr, *, prefixed: bool) -> Any:
    evaluate = partial(_evaluate, prefixed=prefixed)
    match node:
        case ast.Constant(bool() as flag):
            return flag
        case ast.Constant(float() | int() as number):
            return float(number)
        case ast.UnaryOp(ast.USub(), operand):
            return -evaluate(operand)
        case ast.List([]) | ast.Tuple([]):
            return ()
        case ast.List(entries) | ast.Tuple(entries):
            values = list(map(evaluate, entries))
            return np.array(values) if all(isinstance(value, float | np.ndarray) for value in values) else values
        case ast.Attribute(ast.Call() as transform, "inv"):
            return evaluate(transform).inv
        case ast.Call(function, arguments, keywords):
            name = ast.unparse(function)
            if name == "np.array" and len(arguments) == 1:
                return evaluate(arguments[0])
            if prefixed and not name.startswith("dist."):
                raise ValueError(f"{name} is not one of NumPyro's.")
            options = {str(keyword.arg): evaluate(keyword.value) for keyword in keywords}
            return _maker(name.rpartition(".")[2])(*map(evaluate, arguments), **options)
        case _ if ast.unparse(node) in _CONSTANTS:
            return _CONSTANTS[ast.unparse(node)]
    raise ValueError(f"{ast.unparse(node)} is not a number, a list or a distribution.")


def _maker(name: str) -> Any:
    for known, maker in _MAKERS.items():
        if known.casefold() == name.casefold():
            return maker
    raise ValueError(unknown("distribution", name, _MAKERS).partition(" The choices")[0])

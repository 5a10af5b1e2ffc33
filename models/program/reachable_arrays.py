"""The arrays that a model can read: in its arguments, closures and globals, and in the containers among those."""

import sysconfig
from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.primitives import Messenger

from slopewise.models.numerics import Array

MAX_DEPTH = 8
LIBRARY_DIRECTORIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))


def view_arrays(value: Any) -> Any:
    """`value` with a new view of each NumPy array in its functions and plain containers.

    JAX caches its conversion of an array by identity, whatever the precision. A global array that is traced here in
    float64 would otherwise break the user's own float32 code, and the reverse.
    """

    def is_visited(node: Any) -> bool:
        if type(node) in (list, tuple):
            return bool(node) and not isinstance(node[0], int | float | np.number)
        return type(node) in (np.ndarray, dict, partial, FunctionType) or isinstance(node, Messenger)

    return map_arrays(lambda _, array: array.view(), value, is_visited)


def map_arrays(
    function: Callable[[int, Array], Array | None], value: Any, is_visited: Callable[[Any], bool] = lambda node: True
) -> Any:
    """A copy of `value`, in which `function(index, array)` replaces each numeric array, unless it returns None.

    Nothing in `value` is modified. An array has one index however often it occurs, and the same one in each call.
    """
    memo: dict[int, tuple[Any, Any]] = {}

    def visit(node: Any, depth: int) -> Any:
        if id(node) not in memo and depth <= MAX_DEPTH and is_visited(node):
            index, memo[id(node)] = len(memo), (node, node)  # holding `node` keeps its id in use
            if (array := _convert_to_array(node)) is None:
                memo[id(node)] = node, _map_children(partial(visit, depth=depth + 1), node)
            elif (replacement := function(index, array)) is not None:
                memo[id(node)] = node, _restore_type(node, replacement)
        return memo.get(id(node), (node, node))[1]

    return visit(value, 0)


def _convert_to_array(node: Any) -> Array | None:
    if type(node) in (list, tuple):
        return np.array(node) if node and all(isinstance(each, int | float | np.number) for each in node) else None
    if isinstance(node, type) or hasattr(type(node), "columns") or not hasattr(type(node), "__array__"):
        return None
    if str(getattr(node, "dtype", "key")).startswith("key"):  # a table, or a JAX PRNG key
        return None
    array = np.asarray(node)
    return array if array.dtype.kind in "biuf" and array.ndim and array.size else None


def _restore_type(node: Any, array: Array) -> Any:
    if type(node) is np.ndarray:
        return array
    if type(node) in (list, tuple):
        return type(node)(array.tolist())
    if isinstance(node, jax.Array):
        return jnp.asarray(array)
    if type(node).__module__.startswith("polars"):
        return type(node)(node.name, array)
    result = node.copy()
    getattr(result, "iloc", result)[:] = array if not hasattr(node, "to_value") else array << node.unit
    return result


def _map_children(visit: Callable[[Any], Any], node: Any) -> Any:
    """`node` itself if no child changes."""

    def map_values(children: dict[Any, Any]) -> dict[Any, Any]:
        return {key: new for key, child in children.items() if (new := visit(child)) is not child}

    if isinstance(node, type | ModuleType):
        return node
    if isinstance(node, list | tuple):
        changed = map_values(dict(enumerate(node)))
        entries = [changed.get(index, each) for index, each in enumerate(node)]
        return getattr(node, "_make", type(node))(entries) if changed else node
    if isinstance(node, partial):
        parts = node.func, node.args, node.keywords
        return node if (new := visit(parts)) is parts else partial(new[0], *new[1], **new[2])
    if isinstance(node, MethodType):
        parts = node.__func__, node.__self__  # type: ignore[assignment]
        return node if (new := visit(parts)) is parts else MethodType(*new)
    if isinstance(node, FunctionType):
        return _map_function(map_values, node)
    if (keys := _get_keys(node)) is not None:
        if not (changed := map_values({key: node[key] for key in keys})):
            return node
        if hasattr(node, "with_columns"):  # polars
            return node.with_columns(**changed)
        result = node.copy()
        for key, child in changed.items():
            result[key] = child
        return result
    if not (changed := map_values(dict(getattr(node, "__dict__", {})))):
        return node
    if (result := copy(node)) is not node:  # some objects are their own copy
        vars(result).update(changed)
    return result


def _get_keys(node: Any) -> list[Any] | None:
    """Of a dict, or the columns of a table or a structured array."""
    if isinstance(node, np.ndarray):
        return list(node.dtype.names or ())
    if isinstance(node, dict) or hasattr(type(node), "data_vars"):
        return list(node)
    return list(getattr(node, "column_names", node.columns)) if hasattr(type(node), "columns") else None


def _map_function(map_values: Callable[[dict[Any, Any]], dict[Any, Any]], node: FunctionType) -> FunctionType:
    """A library's function may wrap the user's in its closure, but its globals are not data."""
    code, cells = node.__code__, node.__closure__ or ()
    names = () if code.co_filename.startswith(LIBRARY_DIRECTORIES) else _iterate_names(code)
    variables = map_values({name: node.__globals__[name] for name in names if name in node.__globals__})
    closure = map_values({index: cell.cell_contents for index, cell in enumerate(cells) if cell != CellType()})
    defaults = map_values({"argdefs": node.__defaults__, "kwdefaults": node.__kwdefaults__})
    if not (variables or closure or defaults):
        return node
    return FunctionType(
        code,
        node.__globals__ | variables,
        closure=tuple(CellType(closure[index]) if index in closure else cell for index, cell in enumerate(cells)),
        argdefs=defaults.get("argdefs", node.__defaults__),
        kwdefaults=defaults.get("kwdefaults", node.__kwdefaults__),
    )


def _iterate_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_names(constant)

"""The arguments of a user's NumPyro model: copied, and refused where plain arrays would lose their meaning."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from slopewise.arguments import numbers
from slopewise.columns import table_columns
from slopewise.models.numerics import Floats, float64
from slopewise.models.program import Call
from slopewise.models.traced import is_key
from slopewise.precision import RoundedColumn, check_precision, check_spacing, get_narrow_dtype, split_predictors
from slopewise.row_labels import check_row_labels


def owned(arguments: Any) -> Any:
    """With copies of any arrays and pandas objects. Real arrays become float64."""
    if type(arguments) is dict:  # JAX would sort its keys
        return {key: owned(each) for key, each in arguments.items()}
    if type(arguments) in (list, tuple):
        return type(arguments)(map(owned, arguments))
    if hasattr(arguments, "iloc"):
        return arguments.copy()
    if not isinstance(arguments, np.ndarray | jax.Array):
        return arguments
    dtype = np.float64 if jnp.issubdtype(arguments.dtype, jnp.floating) else arguments.dtype
    with float64():
        return arguments.astype(dtype) if isinstance(arguments, np.ndarray) or dtype != arguments.dtype else arguments


def check_arguments(call: Call, fitted: Call | None = None) -> None:
    """`fitted` is the model's own call, if `call` is for a prediction."""
    columns = _get_columns(call)
    earlier = {} if fitted is None else {f"the fitted {name}": each for name, each in _get_columns(fitted).items()}
    _check_units(columns, earlier)
    labelled = {name: each for name, each in columns.items() if hasattr(each, "iloc")}
    for reference in {len(each): each for each in labelled.values()}.values():
        check_row_labels(labelled, reference)
    for name, given, values in _iterate_rounded(call):
        zeros = np.zeros(len(table := values.reshape(len(values), -1)))
        varying = [each for each in split_predictors(name, given, table) if np.ptp(each.values) != 0]
        # With no response, this compares each column's rounding with its own sd.
        check_precision(varying, RoundedColumn("", zeros, None), zeros, scatter=False)


def check_observed_precision(call: Call, observed: Floats, sd: Floats) -> None:
    """Refuses a float32 argument that holds the `observed` values, if it is too coarse for their `sd`."""
    is_finite = np.isfinite(observed)
    for name, given, values in _iterate_rounded(call):
        if np.isin(observed[is_finite], values).all():
            check_spacing(name, given, observed[is_finite], sd[is_finite])


def _iterate_rounded(call: Call) -> Iterator[tuple[str, Any, Floats]]:
    """Each array that is narrower than float64: its name, itself and its values."""
    for name, given in _get_columns(call).items():
        is_dense = hasattr(given, "__array__") and not (isinstance(given, jax.Array) and is_key(given))
        if is_dense and given.shape and all(given.shape) and get_narrow_dtype(given) is not None:
            yield name, given, numbers(name, given)


def _get_columns(call: Call) -> dict[str, Any]:
    """Each array among the arguments, and each column of a table, by a name for messages."""
    named = {f"args[{index}]": each for index, each in enumerate(call.args)} | call.kwargs
    return dict(entry for name, each in named.items() for entry in _iterate_columns(name, each))


def _iterate_columns(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    entries: dict[Any, Any]
    if isinstance(value, list | tuple):
        entries = {index: each for index, each in enumerate(value) if not isinstance(each, int | float | np.number)}
    else:
        entries = value if isinstance(value, dict) else table_columns(value) or {}
    for key, entry in entries.items():
        yield from _iterate_columns(f"{name}[{key!r}]", entry)
    if not entries and hasattr(value, "dtype"):
        yield name, value


def _check_units(columns: dict[str, Any], fitted: dict[str, Any]) -> None:
    """JAX drops a unit without converting, so y in km would be fitted with errors in m."""
    first_names: dict[Any, str] = {}
    for name, values in (fitted | columns).items():
        if hasattr(unit := getattr(values, "unit", None), "is_equivalent"):
            first_names.setdefault(unit, name)
    for (unit, name), (other_unit, other_name) in combinations(first_names.items(), 2):
        if unit != other_unit and unit.is_equivalent(other_unit):
            raise ValueError(
                f"{name} is in '{unit}' and {other_name} is in '{other_unit}', but a NumPyro model sees only their "
                "numbers. Convert them to one unit with .to(), or give plain numbers with .to_value()."
            )
    for unit, name in first_names.items():
        if unit.is_equivalent("") and unit != "":
            raise ValueError(f"{name} is in '{unit}', and a NumPyro model would drop that factor. Give .to_value('').")

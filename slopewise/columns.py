"""Users' columns and tables, turned into arrays within the size limits."""

from math import prod
from typing import Any

import numpy as np

from slopewise.arguments import numbers, shape_of
from slopewise.models.numerics import Floats
from slopewise.tables.lookup import named_columns

MAX_POINTS = 10_000_000
MAX_COEFFICIENTS = 500
MAX_DESIGN_VALUES = 100_000_000


def column(name: str, values: Any) -> Floats:
    """One number for each point."""
    check_design_size(name, (shape := shape_of(values))[:1])
    if len(shape) != 1:
        raise ValueError(f"{name} must have one value for each point, shape (n,); got shape {shape}.")
    return numbers(name, values)


def table_columns(values: Any) -> dict[str, Any]:
    """The columns by name of any kind of table. Anything else has none."""
    if len(found := dict(columns := named_columns(values))) < len(columns):
        raise ValueError("Two of the table's columns have one name. Rename one, or give the table as an array.")
    return found


def predictors(name: str, values: Any) -> Floats:
    """One number for each point, or one row."""
    if columns := table_columns(values):
        check_design_size(name, (*shape_of(next(iter(columns.values())))[:1], len(columns)))
        arrays = [_predictor(f"{name}[{key!r}]", each) for key, each in columns.items()]
        if len(set(map(len, arrays))) > 1:
            raise ValueError(f"The columns of {name} differ in length. Give one value for each point.")
        return np.array(arrays).T
    check_design_size(name, shape_of(values))
    array = numbers(name, values)
    if array.ndim not in (1, 2) or 0 in array.shape[1:]:
        raise ValueError(f"{name} must have a row for each point, shape (n,) or (n, k); got shape {array.shape}.")
    return array


def _predictor(name: str, values: Any) -> Floats:
    if str(getattr(values, "dtype", "")) == "category":
        raise ValueError(
            f"{name} holds categories. Make a column for each with pd.get_dummies(table, drop_first=True)."
        )
    found = column(name, values)
    if len(found) and np.isnan(found).all():
        raise ValueError(f"{name} is missing in every row. Leave that column out.")
    return found


def check_design_size(name: str, shape: tuple[int, ...]) -> None:
    if shape and shape[0] > MAX_POINTS:
        raise ValueError(f"{name} has {shape[0]:,} points, and the limit is {MAX_POINTS:,}. Bin or thin the data.")
    if prod(shape[1:]) > MAX_COEFFICIENTS:
        raise ValueError(
            f"{name} has {prod(shape[1:]):,} columns, and the limit is {MAX_COEFFICIENTS}. "
            "It needs a row for each point, and a column for each coefficient."
        )
    if prod(shape) > MAX_DESIGN_VALUES:
        raise ValueError(
            f"{name} has {shape[0]:,} points in {prod(shape[1:])} columns, and the limit is {MAX_DESIGN_VALUES:,} "
            "values. Bin or thin the data."
        )

"""Users' arguments, turned into clean values or refused with the reason."""

from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from slopewise.models.numerics import Array, Floats

# Products of four such numbers stay within float64.
LARGEST = 1e75
MAX_VALUES = 300_000_000  # 2.4 GB
# Every message that names rows has these words.
FROM_ZERO = "(counting from 0)"


def numbers(name: str, values: Any) -> Floats:
    """A float64 copy of a list, array or table column, with NaN for whatever is masked or missing."""
    if type(values) is np.ndarray and values.dtype.kind == "f":
        return values.astype(np.float64)
    if hasattr(values, "toarray"):  # a SciPy sparse matrix
        values = values.toarray()
    if isinstance(values, list | tuple) and any(hasattr(entry, "mask") for entry in values):
        values = [numbers(name, entry) for entry in values]
    if hasattr(values, "isna") and getattr(values, "ndim", 0) > 0:
        mask = values.isna()  # pandas has its own missing value, which is no float
    else:
        mask = values.mask if isinstance(values, np.ndarray) and hasattr(values, "mask") else False
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} is ragged: its entries differ in length. Give one number for each point.") from None
    if array.dtype.kind == "c":
        raise ValueError(
            f"{name} is complex. Give its real part, its imaginary part or its absolute value. To fit both parts, "
            "concatenate them."
        )
    if array.dtype.kind in "mMV":
        raise ValueError(f"{name} has the type {array.dtype}. Convert it to real numbers (dates to days, say).")
    if array.dtype.kind in "biuf":
        result = array.astype(np.float64)
        np.copyto(result, np.nan, where=np.asarray(mask, bool))
        return result
    present = ~np.broadcast_to(np.asarray(mask, bool), array.shape)
    result = np.full(array.shape, np.nan)
    try:
        result[present] = array[present]
    except TypeError, ValueError:
        bad = present & ~np.vectorize(_is_number, otypes=[bool])(array)
        where = f" in {rows(bad)}" if array.ndim else ""
        got, remedy = array[bad].tolist()[0], "Give numbers, with NaN for a missing one."
        if str(got).strip().startswith(("<", ">")):
            remedy = "Only y can hold limits. Name its column, with the table as data=, or mark them with limits=."
        raise ValueError(f"{name} is not a number{where}: got {got!r}. {remedy}") from None
    return result


def shape_of(values: Any) -> tuple[int, ...]:
    """The shape that `numbers` would give, found without copying anything."""
    if values is None:
        return ()
    if hasattr(values, "shape"):
        return tuple(values.shape)
    if isinstance(values, str | bytes | Mapping) or not (hasattr(values, "__len__") and hasattr(values, "__getitem__")):
        return ()
    return (len(values), *shape_of(values[0])) if len(values) else (0,)


def _is_number(value: Any) -> bool:
    try:
        return value is None or isinstance(float(value), float)
    except TypeError, ValueError:
        return False


def rows(flags: Array) -> str:
    """Names the first few rows that are flagged, by position from zero."""
    found = np.flatnonzero(np.reshape(flags, (len(flags), -1)).any(axis=1))
    listed = ", ".join(map(str, found[:5])) + (f" and {len(found) - 5:,} more" if len(found) > 5 else "")
    return f"row{'s' * (len(found) > 1)} {listed} {FROM_ZERO}"


def refuse(flags: Array, fault: str, remedy: str) -> None:
    if flags.any():
        raise ValueError(f"{fault} in {rows(flags)}. {remedy}")


def check_magnitude(name: str, values: Floats) -> None:
    """Of a column, or of each column of a matrix."""
    for k, largest in enumerate(np.maximum(values.max(axis=0, initial=0), -values.min(axis=0, initial=0)).flat):
        if largest > LARGEST or 0 < largest < 1 / LARGEST:
            subject = name if values.ndim == 1 else f"Column {k} (counting from 0) of {name}"
            raise ValueError(
                f"{subject} reaches {largest:.3g}, outside the range {1 / LARGEST:g} to {LARGEST:g} that can be "
                "fitted. Express it in other units."
            )


def check_count(name: str, count: float, most: int, least: int = 1) -> int:
    if isinstance(count, bool) or not isinstance(count, Real) or not least <= count <= most or count % 1:
        raise ValueError(f"{name} must be a whole number from {least:,} to {most:,}; got {count!r}.")
    return int(count)


def check_size(draws: int, count: int, what: str = "points") -> None:
    if draws * count > MAX_VALUES:
        raise ValueError(
            f"{draws:,} draws of {count:,} {what} make more than the limit of {MAX_VALUES:,} values. "
            f"Use fewer draws or fewer {what}."
        )

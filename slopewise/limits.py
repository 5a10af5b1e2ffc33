"""The option `limits`, turned into a side for each point."""

from typing import Any

import numpy as np

from slopewise.arguments import rows, shape_of
from slopewise.models.numerics import Array, Floats

SIDES = {"upper": 1.0, "lower": -1.0, "": 0.0, "true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0}
SIDES |= {"<": 1.0, "<=": 1.0, ">": -1.0, ">=": -1.0}


def sides_of(limits: Any) -> Floats:
    """1 for an upper limit, −1 for a lower one and 0 for a detection, which is what a missing entry means."""
    import pandas as pd

    if len(shape := shape_of(limits)) != 1:
        raise ValueError(f"limits must have one entry for each point, shape (n,); got shape {shape}.")
    values = np.array(limits, object)  # as text, a NaN or None among the words would be a word too
    if isinstance(limits, np.ndarray):
        values[np.asarray(getattr(limits, "mask", False))] = None
    try:
        codes, entries = pd.factorize(values)
    except TypeError:
        raise ValueError("limits must have one flag for each point, and has lists.") from None
    sides = np.array([*map(_side, _decode_inverted_flags(list(entries))), 0.0])[codes]
    if (is_bad := np.isnan(sides)).any():
        raise ValueError(
            f"limits is {values[is_bad][0]!r} in {rows(is_bad)}. Give True for an upper limit and False for a "
            "detection, or the words 'upper', 'lower' and ''. The limit's value goes in y."
        )
    return sides


def in_words(sides: Floats) -> Array:
    return np.array(["", "upper", "lower"])[sides.astype(int)]


def _decode_inverted_flags(entries: list[Any]) -> list[Any]:
    """`~detected` of integers is bitwise: 1 and 0 become −2 and −1, or 254 and 255 for uint8."""
    if all(isinstance(entry, int | np.integer) for entry in entries):
        for inverted_one in (-2, *(2**bits - 2 for bits in (8, 16, 32, 64))):
            if inverted_one in entries and set(entries) <= {inverted_one, inverted_one + 1}:
                return [entry != inverted_one for entry in entries]
    return entries


def _side(entry: Any) -> float:
    if isinstance(entry, str | bytes):
        return SIDES.get(str(np.asarray(entry, str)).strip().lower(), np.nan)
    return float(entry) if entry in (0, 1) else np.nan

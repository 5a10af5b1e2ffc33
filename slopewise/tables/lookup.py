"""A table's columns, found by name or number."""

import re
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from typing import Any

from slopewise import text
from slopewise.tables.units import split_heading

LISTED = 100


def named_columns(table: Any) -> list[tuple[str, Any]]:
    """Of a pandas or polars DataFrame, an astropy Table, a record array or a dict. Anything else has none."""
    if hasattr(table, "get_columns"):
        return [(column.name, column) for column in table.get_columns()]
    if hasattr(table, "iloc") and getattr(table, "attrs", None):
        table = table.copy(deep=False)
        table.attrs = {}  # pandas would copy them for every column
    if hasattr(table, "items") and getattr(table, "ndim", 2) == 2:
        return [(str(name), column) for name, column in table.items()]
    return [(name, table[name]) for name in getattr(getattr(table, "dtype", None), "names", None) or ()]


def loosely(name: str) -> str:
    """The same for names that differ only in letter case, spaces and underscores."""
    return re.sub(r"[\s_\ufeff]", "", name).casefold()


def matching(wanted: str, names: Sequence[str]) -> list[int]:
    """The positions of the names that come closest: as they are, then loosely, then without their units."""
    spellings: list[Callable[[str], str]] = [str, str.strip, loosely]
    for shorten in (str, lambda name: split_heading(name)[0]):
        shortened = list(map(shorten, names))
        for spelling in spellings:
            if found := [k for k, name in enumerate(shortened) if spelling(name) == spelling(wanted)]:
                return found
    return []


def position(wanted: str, names: Sequence[str], notes: Sequence[str] = ()) -> int:
    """Of a name or, failing that, of a number from 1. `notes` may explain why a name is absent."""
    found = matching(wanted, names)
    if len(found) == 1:
        return found[0]
    if found:
        rivals = text.listed([f"{names[k]!r} (number {k + 1})" for k in found])
        raise ValueError(f"Column {wanted!r} could be {rivals}. Give its exact name, or its number.")
    if wanted.strip().isdecimal() and 1 <= int(wanted) <= len(names):
        return int(wanted) - 1
    close = get_close_matches(wanted, names, n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    hint += " The file is not UTF-8: save it so, or give the column's number." * any("\ufffd" in name for name in names)
    raise ValueError(" ".join([f"There is no column {wanted!r}.{hint}", listing(names), *notes]))


def listing(names: Sequence[str]) -> str:
    return f"The columns, numbered from 1, are {text.listed(list(map(repr, names)), LISTED)}."

"""One of a file's several tables."""

from collections.abc import Sequence

from slopewise import text

type Sheet = str | int | None


def chosen[T](parts: Sequence[tuple[str, T | None]], sheet: Sheet) -> T:
    """By name, or by number from 1. A lone table needs neither. A part that is None holds no table."""
    tables = [(str(k), name, table) for k, (name, table) in enumerate(parts, 1) if table is not None]
    if not tables:
        raise ValueError("It holds no table of numbers.")
    wanted = str(sheet).strip().casefold()
    found = [each for each in tables if sheet is None or each[1].strip().casefold() == wanted]
    if len(found := found or [each for each in tables if each[0] == wanted]) == 1:
        return found[0][2]
    names = text.listed([f"{number} {name!r}" if name else number for number, name, _ in tables], 20)
    fault = f"It holds {len(tables)} tables" if sheet is None else f"It has no one table {sheet!r}, but"
    raise ValueError(f"{fault}: {names}. Choose by name or number, as with sheet={tables[0][0]}.")

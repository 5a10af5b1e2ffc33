"""Decimal commas and thousands separators, rewritten with a point alone."""

import pyarrow.compute as pc

from slopewise.tables.cells import LIMIT, Cells, matches

_OTHER = {",": ".", ".": ","}
_SIGN = rf"(?:{LIMIT})?[-+−]?"


def with_points(
    columns: list[Cells], names: list[str], decimal: str | None, separator: str
) -> tuple[list[Cells], list[str]]:
    """Without `decimal`, a column's other numbers settle what 1,234 means, or else the other columns do, with a note.

    If nothing does, it stays as it is. Semicolons between cells go with decimal commas.
    """
    if decimal:
        return [_rewritten(cells, decimal) for cells in columns], []
    if separator != ";" and not any(pc.any(pc.match_substring(cells, ",")).as_py() for cells in columns):
        return columns, []
    shown = [[mark for mark in ",." if _shows(cells, mark)] for cells in columns]
    usual = {mark for marks in shown for mark in marks} or {"," if separator == ";" else "."}
    found, notes = [], []
    for name, cells, marks in zip(names, columns, shown, strict=True):
        if not marks and usual == {","}:
            if example := _in_doubt(cells, "."):
                raise ValueError(
                    f"Column {name!r} has {example}, whose point could mark decimals or, in a table like this, "
                    "thousands. For decimals, give decimal='.'. For thousands, decimal=','."
                )
            if separator != "," and (example := _in_doubt(cells, ",")):
                marks = [","]
                notes.append(f"In column {name!r}, the comma of {example} was read as a decimal one.")
        found.append(_rewritten(cells, marks[0]) if len(marks) == 1 else cells)
    return found, notes


def _written_with(mark: str) -> str:
    plain = rf"\d*[{mark}]\d+(?:[eE][-+−]?\d+)?(?:\s*±\s*[\d{mark}]+)?"
    return rf"{_SIGN}(?:{plain}|[1-9]\d?\d?(?:[{_OTHER[mark]}]\d\d\d)+(?:[{mark}]\d*)?)"


def _doubtful(marks: str) -> str:
    return rf"{_SIGN}[1-9]\d?\d?[{marks}]\d\d\d"


def _in_doubt(cells: Cells, mark: str) -> str | None:
    found = cells.filter(matches(cells, _doubtful(mark)))
    return found[0].as_py() if len(found) else None


def _shows(cells: Cells, mark: str) -> bool:
    """Whether some number can only have this decimal mark."""
    return bool(pc.any(pc.and_not(matches(cells, _written_with(mark)), matches(cells, _doubtful(",.")))).as_py())


def _rewritten(cells: Cells, mark: str) -> Cells:
    changed = pc.replace_substring(pc.replace_substring(cells, _OTHER[mark], ""), mark, ".")
    return pc.if_else(matches(cells, _written_with(mark)), changed, cells)

"""A table of text, turned into one of numbers."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from slopewise.tables import cells
from slopewise.tables.cells import Cells
from slopewise.tables.choosing import Sheet
from slopewise.tables.decimals import with_points
from slopewise.tables.outline import Line, likeliest_width, outline
from slopewise.tables.units import FRACTION


class Grid(NamedTuple):
    """A column is text, or plain numbers that were read as such."""

    names: list[str]
    units: list[str]
    columns: list[Cells]
    notes: list[str]
    separator: str = ""


class Options(NamedTuple):
    """Those of `read_table`. With `keeps_text`, no column is read straight into numbers."""

    markers: Sequence[str]
    sheet: Sheet
    skip: int
    header: bool | None
    decimal: str | None
    keeps_text: bool = False


def columns_of(rows: Sequence[Sequence[str]], width: int) -> list[Cells]:
    return [pa.array([row[k] for row in rows], pa.string()) for k in range(width)]


def grid_of(
    rows: Sequence[Sequence[str]], options: Options, percent_cells: Sequence[tuple[int, int]] = ()
) -> Grid | None:
    """From equally long rows, such as a spreadsheet's. None if they are no table.

    `percent_cells` has the line, from 1, and the column, from 0, of each fraction that is displayed as a percentage.
    """
    lines = [Line(number, [cell.strip() for cell in row]) for number, row in enumerate(rows, 1) if any(row)]
    head = [line for line in lines[:500] if any(line.cells)]
    if not (head and (options.header or likeliest_width(head)[1])):
        return None
    width = len(rows[0])
    found = outline(head, width, options.header, options.markers)
    body = [line.cells for line in lines if line.number >= found.start]
    fractions = {column for number, column in percent_cells if number >= found.start}
    units = [FRACTION if k in fractions else unit for k, unit in enumerate(found.units)]
    return Grid(found.names, units, columns_of(body, width), found.notes)


def named_cells(grid: Grid) -> tuple[list[str], list[Any]]:
    columns = [pc.utf8_trim_whitespace(each) if _is_text(each) else each for each in grid.columns]
    return [name or f"col{k}" for k, name in enumerate(grid.names, 1)], without_empty_rows(columns)


def to_frame(grid: Grid, options: Options) -> pd.DataFrame:
    """Errors that share a cell with their value get columns of their own, after all the others."""
    (names, found), units = named_cells(grid), list(grid.units)
    stripped = {k: cells.strip_percent_signs(column) for k, column in enumerate(found) if _is_text(column)}
    percentages = {k: column for k, column in stripped.items() if column is not None}
    found = [percentages.get(k, column) for k, column in enumerate(found)]
    places = [k for k, column in enumerate(found) if _is_text(column) and not cells.is_words(column, options.markers)]
    texts = [cells.tidied(found[k], options.markers) for k in places]
    texts, guesses = with_points(texts, [names[k] for k in places], options.decimal, grid.separator)
    for k, column in zip(places, texts, strict=True):
        if k in percentages:
            column, units[k] = cells.divide_by_hundred(column), FRACTION
        if (numbers := cells.plain(column)) is None:
            column, errors = cells.split_errors(column)
            found += map(cells.typed, errors.values())
            names += [f"{names[k]}_{suffix}" for suffix in errors]
            units += [units[k]] * len(errors)
        found[k] = cells.typed(column) if numbers is None else numbers
    # A margin of empty columns is no part of a table.
    used = [k for k, column in enumerate(found) if column.null_count < len(column) or grid.names[k : k + 1] != [""]]
    start, end = (used[0] * any(grid.names), used[-1] + 1) if used else (0, 0)
    frame = pd.DataFrame({k: _series(found[k]) for k in range(start, end)}, copy=False).set_axis(
        names[start:end], axis=1
    )
    frame.attrs = {
        "units": {name: unit for name, unit in zip(names, units, strict=True) if unit},
        "notes": grid.notes + guesses,
    }
    return frame


def _is_text(column: Any) -> bool:
    return column.type == pa.string()


def without_empty_rows(columns: list[Any]) -> list[Any]:
    if any(not _is_text(each) and not each.null_count for each in columns):
        return columns
    is_filled = reduce(pc.or_, (pc.not_equal(each, "") if _is_text(each) else each.is_valid() for each in columns))
    return columns if pc.all(is_filled).as_py() else [column.filter(is_filled) for column in columns]


def _series(column: Any) -> Any:
    """Numbers that still lie in Arrow's memory are read-only."""
    if _is_text(column):
        return (
            pc.if_else(is_empty, None, column).to_pandas()
            if pc.any(is_empty := pc.equal(column, "")).as_py()
            else column.to_pandas()
        )
    return np.require(np.asarray(column), requirements="W")

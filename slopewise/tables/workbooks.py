"""Excel and OpenDocument workbooks."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from io import BytesIO
from itertools import accumulate, pairwise
from xml.etree import ElementTree
from zipfile import ZipFile

import openpyxl  # type: ignore[import-untyped]
import pandas as pd

from slopewise.tables.choosing import chosen
from slopewise.tables.grid import Grid, Options, grid_of

# Number formats are read for this many rows of each sheet, after any that are skipped.
FORMAT_ROWS = 1000
_OPENDOCUMENT = "{{urn:oasis:names:tc:opendocument:xmlns:{}:1.0}}"
_TABLE, _OFFICE = _OPENDOCUMENT.format("table"), _OPENDOCUMENT.format("office")

# A sheet's name, and a row and a column from 0.
type CellAddress = tuple[str, int, int]


def read_workbook(content: bytes, options: Options) -> Grid:
    sheets = pd.read_excel(BytesIO(content), None, header=None, dtype=object, na_filter=False, engine="calamine")
    percent_cells = defaultdict(list)
    for sheet, row, column in _find_percent_cells(content, options.skip + FORMAT_ROWS):
        percent_cells[sheet].append((row - options.skip + 1, column))
    grids = [
        (name, grid_of(sheet.map(_format_cell).to_numpy().tolist()[options.skip :], options, percent_cells[name]))
        for name, sheet in zip(map(str, sheets), sheets.values(), strict=True)
    ]
    return chosen(grids, options.sheet)


def _format_cell(cell: object) -> str:
    """An exponent keeps a cell that is already a number from passing for one with a thousands separator."""
    return f"{cell}e0" if isinstance(cell, float) and re.fullmatch(r"-?\d+\.\d{3}", str(cell)) else str(cell)


def _find_percent_cells(content: bytes, row_count: int) -> Iterator[CellAddress]:
    """The numbers that are displayed as percentages. calamine gives no formats, and .xls and .xlsb have no reader."""
    if content.startswith(b"PK"):
        archive = ZipFile(BytesIO(content))
        if "xl/workbook.xml" in archive.namelist():
            yield from _find_excel_percent_cells(content, row_count)
        elif "content.xml" in archive.namelist():
            yield from _find_opendocument_percent_cells(archive.read("content.xml"))


def _find_excel_percent_cells(content: bytes, row_count: int) -> Iterator[CellAddress]:
    with closing(openpyxl.load_workbook(BytesIO(content), read_only=True, data_only=True)) as workbook:
        for sheet in workbook.worksheets:
            sheet.reset_dimensions()  # some writers state a wrong size
            for row, row_cells in enumerate(sheet.iter_rows(max_row=row_count)):
                for column, cell in enumerate(row_cells):
                    # A % in quotes or after a backslash is literal text, and does not scale the number.
                    if isinstance(cell.value, int | float) and "%" in re.sub(r'"[^"]*"|\\.', "", cell.number_format):
                        yield sheet.title, row, column


def _find_opendocument_percent_cells(document: bytes) -> Iterator[CellAddress]:
    if b'value-type="percentage"' not in document:
        return
    for table in ElementTree.fromstring(document).iter(f"{_TABLE}table"):
        for rows, row in _expand_repeats(list(table.iter(f"{_TABLE}table-row")), "rows"):
            for columns, cell in _expand_repeats(list(row), "columns"):
                if cell.get(f"{_OFFICE}value-type") == "percentage":
                    yield from ((table.get(f"{_TABLE}name", ""), rows[-1], column) for column in columns)


def _expand_repeats(elements: list[ElementTree.Element], axis: str) -> Iterator[tuple[range, ElementTree.Element]]:
    """Each element, with the indices of the identical rows or columns that it stands for."""
    ends = accumulate((int(element.get(f"{_TABLE}number-{axis}-repeated", 1)) for element in elements), initial=0)
    return zip((range(*pair) for pair in pairwise(ends)), elements, strict=True)

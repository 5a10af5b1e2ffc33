"""A table from a file, whose content and not its name says what format it has."""

import gzip
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from io import BytesIO, TextIOWrapper
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from slopewise import text
from slopewise.tables import cells
from slopewise.tables.buffers import reader_of
from slopewise.tables.choosing import Sheet, chosen
from slopewise.tables.delimited import read_delimited
from slopewise.tables.grid import Grid, Options, named_cells, to_frame
from slopewise.tables.summary_rows import find_summary_rows, has_unlabelled_total

type Source = str | os.PathLike[str] | IO[Any]

MAX_BYTES = 2_000_000_000
CHUNK_BYTES = 2**20
# How much of a file is searched for the marks of a format.
OPENING = 100_000


def read_table(
    source: Source,
    *,
    missing: str | float | Iterable[str | float] = (),
    sheet: Sheet = None,
    skip: int = 0,
    header: bool | None = None,
    decimal: str | None = None,
) -> pd.DataFrame:
    """Read CSV and other text, ECSV, FITS, VOTable, CDS, MRT, IPAC, VizieR TSV, LaTeX, Excel or Parquet.

    The result's `attrs["units"]` has the columns' units, and `attrs["notes"]` says what was skipped.

    Args:
        source: A path, an open file, or "-" for standard input. It may be compressed with gzip.
        missing: What else marks a missing value, such as -999. Empty cells, nan, NA and dashes always do.
        sheet: Which of several sheets or tables, by name or by number from 1.
        skip: For text and spreadsheets, how many lines to pass over first. Titles need no skipping.
        header: Whether the first line after those holds the names. By default they are looked for.
        decimal: "." or ",", where the numbers leave it in doubt.
    """
    return table_and_text(source, missing, sheet, skip, header, decimal, False)[0]


def table_and_text(
    source: Source, missing: Any, sheet: Sheet, skip: int, header: bool | None, decimal: str | None, keeps_text: bool
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """`read_table` and, if asked and the file is delimited text, each column's cells as they are spelled there."""
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ','; got {decimal!r}.")
    if not isinstance(skip, int) or skip < 0 or not (header is None or isinstance(header, bool)):
        raise ValueError(f"skip must be a number of lines, and header True or False; got {skip!r} and {header!r}.")
    markers = [str(each).strip() for each in (missing if pd.api.types.is_list_like(missing) else [missing])]
    path = None if source == "-" or not isinstance(source, str | os.PathLike) else Path(source)
    options = Options(markers, sheet, skip, header, decimal, keeps_text)
    with blaming(source):
        path = path and path.expanduser()
        found = _read(content_of(source), path, options)
        frame = to_frame(found, options) if isinstance(found, Grid) else found
        if frame is None or frame.empty:
            raise ValueError("It has no rows of numbers.")
    attrs = {"units": {}, "notes": [], **frame.attrs, "file": str(path.resolve()) if path else ""}
    frame.attrs = {}  # pandas would copy them for every column
    frame = _without(frame, markers)
    has_text = keeps_text and isinstance(found, Grid) and found.separator
    spelled = dict(zip(*named_cells(found), strict=True)) if has_text else {}  # type: ignore[arg-type]
    columns = [column for _, column in frame.items()]
    summaries = find_summary_rows(columns)
    if not summaries and isinstance(found, Grid) and has_unlabelled_total(columns):
        summaries = {len(frame) - 1: "the sum of the rows above"}
    if summaries:
        is_data = ~np.isin(np.arange(len(frame)), list(summaries))
        frame, spelled = _take_rows(frame, is_data), {name: each.filter(is_data) for name, each in spelled.items()}
        listed = text.listed([f"row {row} ({label})" for row, label in summaries.items()], 5)
        attrs["notes"] = [*attrs["notes"], f"Skipped as a summary of other rows, counting from 0: {listed}."]
    frame.attrs = attrs
    return frame, spelled


def _take_rows(frame: pd.DataFrame, is_kept: Any) -> pd.DataFrame:
    """A column that was text only because of the other rows becomes numeric."""
    kept = frame[is_kept].reset_index(drop=True)
    for k, (_, column) in enumerate(frame.items()):
        if column.dtype.kind == "O" and not cells.is_words(strings := cells.of(kept.iloc[:, k]), ()):
            typed = cells.typed(strings)
            if typed.type != strings.type:
                kept.isetitem(k, np.array(typed))
    return kept


@contextmanager
def blaming(source: Source) -> Iterator[None]:
    """Each library has errors of its own for a damaged file, and warns of harmless lapses from its standard."""
    name = "standard input" if source == "-" else getattr(source, "name", "the table") if _is_open(source) else source
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:
        cause = str(getattr(error, "strerror", None) or error).strip() or type(error).__name__
        raise ValueError(f"Can't read {name}. {cause[0].upper()}{cause[1:].rstrip('.')}.") from error


def content_of(source: Source) -> bytes:
    if source == "-" or _is_open(source):
        content = _read_stream(sys.stdin.buffer if source == "-" else source)
    else:
        path = Path(source).expanduser()  # type: ignore[arg-type]
        _check_size(size := path.stat().st_size)
        with path.open("rb") as file:
            content = _read_stream(file, size)
    if content.startswith(b"\x1f\x8b"):
        content = _read_stream(gzip.GzipFile(fileobj=BytesIO(content)))
    if not content or content.isspace():
        raise ValueError("It is empty.")
    return content


def _read_stream(stream: Any, expected_size: int = 0) -> bytes:
    """In chunks, because `read(n)` allocates n bytes however short the stream is."""
    chunks, size = [], 0
    while chunk := stream.read(max(expected_size - size, CHUNK_BYTES)):
        chunks.append(chunk.encode() if isinstance(chunk, str) else chunk)
        _check_size(size := size + len(chunks[-1]))
    return b"".join(chunks)


def _is_open(source: Source) -> bool:
    return hasattr(source, "read")


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"It is over the limit of {MAX_BYTES / 1e9:g} GB. Save only the columns that you need.")


def _read(content: bytes, path: Path | None, options: Options) -> Grid | pd.DataFrame | None:
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        from slopewise.tables.workbooks import read_workbook

        return read_workbook(content, options)
    if content.startswith(b"PAR1"):
        return _read_parquet(content)
    if content.startswith(b"SIMPLE  ="):
        return _catalogues().read_fits(content, options.sheet)
    if re.search(rb"<(\w+:)?VOTABLE", content[:OPENING]):
        return _catalogues().read_votable(content, options.sheet)
    if b"\0" in content[:OPENING]:
        raise ValueError(
            "It is neither UTF-8 text nor a known kind of table. If it is UTF-16, save it as UTF-8. "
            "If it is a saved fit, open it with sw.load."
        )
    opening = _text(content[:OPENING])
    if opening.lstrip().startswith("# %ECSV"):
        return _catalogues().read_ascii(_text(content), "ecsv")
    if path and (described := _described_by(path)):
        return _catalogues().read_cds(_text(content), chosen([(each.name, each) for each in described], options.sheet))
    if path and path in _described_by(readme := path.with_name("ReadMe")):
        return _catalogues().read_cds(_text(readme.read_bytes()), path)
    if re.search(r"(?im)^Byte-by-byte Description", opening):
        if "File Summary:" in opening:
            raise ValueError("It describes a catalogue's files. Give one of those, with this ReadMe beside it.")
        return _catalogues().read_cds(_text(content))
    if re.match(r"\s*(\\.*\n\s*)*(\|.*\n)+\s*[^|\s]", opening):
        return _catalogues().read_ascii(_text(content), "ipac")
    if re.search(r"\\begin\{(tabular|deluxetable)", opening):
        from slopewise.tables.latex import read_latex

        return read_latex(_text(content), options)
    return read_delimited(content, options)


def _text(content: bytes) -> str:
    return TextIOWrapper(BytesIO(content), "utf-8-sig", errors="replace").read()


def _catalogues() -> Any:
    """astropy takes half a second to load, which plain text does not need."""
    from slopewise.tables import catalogues

    return catalogues


def _described_by(readme: Path) -> list[Path]:
    """The files beside a CDS ReadMe whose layout it gives."""
    if readme.name != "ReadMe" or not readme.is_file():
        return []
    lists = re.findall(r"(?i)Byte-by-byte Description of file:(.*)", readme.read_text("utf-8", "replace"))
    patterns = " ".join(lists).replace(",", " ").split()
    return sorted(
        path for path in readme.parent.iterdir() if any(map(Path(path.name.removesuffix(".gz")).match, patterns))
    )


def _read_parquet(content: bytes) -> pd.DataFrame:
    from pyarrow.parquet import read_schema

    if b"table_meta_yaml" in (read_schema(reader_of(content)).metadata or {}):
        return _catalogues().read_parquet(content)
    frame = pd.read_parquet(reader_of(content))
    return frame.reset_index(drop=not any(frame.index.names))


def _without(frame: pd.DataFrame, markers: Sequence[str]) -> pd.DataFrame:
    """A marker that is a number goes by its value, so -999 takes -999.0 too."""
    if not markers:
        return frame
    values = [value for value in cells.read(cells.of(markers)).values.tolist() if value == value]
    for k, (_, column) in enumerate(list(frame.items())):
        if column.dtype.kind in "iuf":
            is_marked = pd.concat([column == value for value in [*values, float("nan")]], axis=1).any(axis=1)
        else:
            is_marked = column.isin(markers) | pd.Series(cells.read(cells.of(column)).values).isin(values)
        if is_marked.any():
            frame.isetitem(k, column.mask(is_marked).array)
    return frame

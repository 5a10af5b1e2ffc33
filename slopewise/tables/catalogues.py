"""The formats that astropy reads, which state their own names, types and units."""

import re
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from astropy.io import ascii, fits, votable
from astropy.table import Column, MaskedColumn, Table, represent_mixins_as_columns
from astropy.time import Time, TimeDelta

from slopewise.tables.buffers import reader_of
from slopewise.tables.cells import NUMBER
from slopewise.tables.choosing import Sheet, chosen

MAX_VECTOR = 100
# In a CDS column description: bytes, format, unit and label; a note's *; a range; and ? or ?=. astropy finds the
# ? only where there is no * and no space before it.
_NULL_DECLARATION = re.compile(r"(?m)^( *\d+(?: *- *\d+)? +\S+ +\S+ +\S+ +)\*? *([\[\]]\S*[\[\]])?\*? *\?(=?)")


def read_fits(content: bytes, sheet: Sheet) -> pd.DataFrame:
    with fits.open(BytesIO(content)) as parts:
        tables = [(part.name, part) for part in parts if isinstance(part, fits.BinTableHDU | fits.TableHDU)]
        hdu = chosen(tables, sheet)
        nulls = _find_fits_nulls(hdu)
        for name in nulls:
            hdu.columns[name].null = None
        table = Table.read(hdu, unit_parse_strict="silent")
        for name in nulls.keys() & set(table.colnames):
            table[name] = MaskedColumn(np.asarray(table[name]), mask=nulls[name], unit=table[name].unit)
        return to_frame(table)


def _find_fits_nulls(hdu: fits.BinTableHDU | fits.TableHDU) -> dict[str, Any]:
    """The masks that astropy gets wrong. TNULL is a stored value, and astropy compares it with the scaled ones."""
    stored, masks = hdu.data.view(np.ndarray), {}
    for column in hdu.columns:
        values = stored[column.name]
        if isinstance(hdu, fits.TableHDU):
            masks[column.name] = np.isin(np.char.strip(values), [b"", str(column.null or "").strip().encode()])
        elif column.null is not None and (column.bscale not in (None, 1) or column.bzero):
            # For an unsigned column, astropy itself writes TNULL as a scaled value.
            is_null = values == column.null
            if is_null.any() or hdu.data[column.name].dtype.kind != "u":
                masks[column.name] = is_null
    return masks


def read_votable(content: bytes, sheet: Sheet) -> pd.DataFrame:
    if re.search(rb"STREAM\s[^>]*href", content):
        raise ValueError("Its rows are at another address, which is not fetched. Save it with the data inside.")
    tables = [(each.name or each.ID or "", each) for each in votable.parse(BytesIO(content)).iter_tables()]
    return to_frame(chosen(tables, sheet).to_table(use_names_over_ids=True))


def read_parquet(content: bytes) -> pd.DataFrame:
    return to_frame(Table.read(reader_of(content), format="parquet"))


def read_ascii(text: str, kind: str) -> pd.DataFrame:
    return to_frame(ascii.read(text.rstrip("\n").split("\n"), format=kind, guess=False))


def read_cds(description: str, path: Path | None = None) -> pd.DataFrame:
    """`description` is the ReadMe of the file at `path`, or without `path` a table that describes itself."""
    lines = _NULL_DECLARATION.sub(r"\1\2?\3", description).rstrip("\n").split("\n")
    reader = ascii.get_reader(ascii.Cds, readme=lines if path else None)
    table = reader.read(str(path) if path else lines)
    # astropy compares a null as text, so that ?=-99 misses -99.00.
    for column in reader.header.cols:
        if re.fullmatch(NUMBER, null := getattr(column, "null", None) or "") and table[column.name].dtype.kind in "iuf":
            is_null = np.asarray(table[column.name]) == float(null)
            table[column.name] = MaskedColumn(table[column.name], mask=np.ma.getmaskarray(table[column.name]) | is_null)
    return to_frame(table)


def _convert_times(column: Any) -> Any:
    """A Time in a numeric format, such as MJD, or a TimeDelta, as numbers. Other columns are returned unchanged."""
    if isinstance(column, TimeDelta):
        return column.to("s" if column.format == "sec" else "d")
    if isinstance(column, Time) and column.value.dtype.kind == "f":
        return MaskedColumn(column.unmasked.value, mask=column.mask, unit="d" if "jd" in column.format else None)
    return Column(column.isot) if isinstance(column, Time) else column


def to_frame(table: Table) -> pd.DataFrame:
    """A column of short vectors becomes a column for each element, and a SkyCoord one for each coordinate."""
    table = Table({name: _convert_times(column) for name, column in table.columns.items()}, copy=False)
    table = represent_mixins_as_columns(table)
    flat: dict[str, Any] = {}
    notes = []
    for name, column in table.columns.items():
        if len(column.shape) == 1:
            flat[name] = column
        elif len(column.shape) == 2 and column.shape[1] <= MAX_VECTOR:
            flat |= {f"{name}[{k}]": column[:, k] for k in range(column.shape[1])}
        else:
            notes.append(f"Column {name!r} was skipped: each of its cells holds {np.prod(column.shape[1:]):,} values.")
    table = Table(flat, copy=False)
    table.convert_bytestring_to_unicode()
    frame = table.to_pandas(index=False)
    units = {name: str(getattr(column, "unit", None) or "").strip() for name, column in flat.items()}
    frame.attrs = {"units": {name: unit for name, unit in units.items() if unit}, "notes": notes}
    return frame

"""Rows that are mispaired, or are not measurements, and cells whose meaning a plain number would lose."""

import gzip
import tracemalloc
from io import BytesIO, StringIO
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from astropy import units
from astropy.coordinates import SkyCoord
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from astropy.time import Time, TimeDelta

import slopewise as sw

FRAME = pd.DataFrame({"x": [1.0, 2, 3, 4, 5], "y": [7.1, 8.9, 11.2, 12.8, 15.1], "e": [0.1, 0.2, 0.3, 0.4, 0.5]})
REVERSED = FRAME[::-1]
ROWS = "a,1,7\nb,2,9\nc,3,11\nd,5,16\n"


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: sw.line(REVERSED.x, FRAME.y), "x"),
        (lambda: sw.line(FRAME.x[1:], FRAME.y[:-1]), "x"),
        (lambda: sw.line(FRAME.x.to_numpy(), FRAME.y, REVERSED.e), "yerr"),
        (lambda: sw.line(FRAME.x, FRAME.y, (FRAME.e, REVERSED.e)), r"yerr\[1\]"),
        (lambda: sw.line(FRAME.x, FRAME.y, 1, xerr=REVERSED.e), "xerr"),
        (lambda: sw.line(FRAME.x, FRAME.y, 1, xerr=1, xycorr=REVERSED.e), "xycorr"),
        (lambda: sw.line(FRAME.x, FRAME.y, 1, limits=REVERSED.x > 4), "limits"),
        (lambda: sw.line(FRAME.x, FRAME.y, cov=pd.DataFrame(np.diag(FRAME.e)).iloc[::-1, ::-1]), "cov"),
        (lambda: sw.line({"a": FRAME.x, "b": REVERSED.e}, FRAME.y), r"x\['b'\]"),
        (lambda: sw.linear(REVERSED[["x", "e"]], FRAME.y), "x"),
        (lambda: sw.line("x", "y", REVERSED.e, data=FRAME), "yerr"),
        (lambda: sw.line("x", "y", data={"x": REVERSED.x, "y": FRAME.y}), "x"),
        (lambda: sw.log10(FRAME.y, REVERSED.e), "errors"),
    ],
)
def test_different_indexes_are_refused(call, name):
    with pytest.raises(ValueError, match=f"and {name} have different pandas indexes"):
        call()


def test_equal_indexes_and_arrays_are_accepted():
    assert sw.line(REVERSED.x, REVERSED.y.copy(), FRAME.e.to_numpy()).y[0] == 15.1
    assert sw.line(FRAME.x, FRAME.y.set_axis([0.0, 1, 2, 3, 4]), cov=pd.DataFrame(np.eye(5), list("abcde"))).points == 5


@pytest.mark.parametrize(
    "text",
    [
        f"name,x,y\n{ROWS}TOTAL:,11,43\n",
        f"name,x,y\n{ROWS}\nSum,11,43\nMean,2.75,10.75\nSD,1.7,3.9\n",
        f"name,x,y\n{ROWS}Weighted mean,2.5,10\n",
        f"name,x,y\n{ROWS}All,11,43\n",
        f"name,x,y\n{ROWS},11,43\n",
        f"name,x,y\nTotal,11,43\n{ROWS}",
        "name,x,y\na,1,7\nb,2,9\nEast Total,3,16\nc,3,11\nd,5,16\nWest Total,8,27\nGrand Total,11,43\n",
        "x,y\n1,7\n2,9\n3,11\n5,16\nTotal,43\n",
        "x,y\n1,7\n2,9\n3,11\n5,16\n11,43\n",
        "name;x;y\na;1,0;7\nb;2,0;9\nc;3,0;11\nd;5,0;16\nMittelwert;2,75;10,75\n",
    ],
)
def test_summary_rows_of_a_file_are_skipped_and_noted(text):
    table = sw.read_table(StringIO(text))
    assert table[["x", "y"]].to_numpy().tolist() == [[1, 7], [2, 9], [3, 11], [5, 16]]
    assert "summary of other rows" in " ".join(sw.line("x", "y", 1, data=table).provenance.notes)


@pytest.mark.parametrize(
    "text",
    [
        f"name,x,y\n{ROWS}Max,6,18\n",
        f"name,x,y\n{ROWS}SD,6,18\n",
        "name,x,y\nShell,1,7\nBP,2,9\nTotal,4,11\nEni,5,16\nOMV,6,18\n",
        "kind,x,y\ngas,1,7\nstars,1,9\ntotal,1,16\ngas,2,3\nstars,2,4\ntotal,2,7\n",
        "x,y\n1,2\n2,4\n3,6\n6,12\n",
    ],
)
def test_measurements_that_resemble_a_summary_are_kept(text):
    assert len(sw.read_table(StringIO(text))) == text.count("\n") - 1


def test_summary_row_with_by(command, tmp_path):
    (path := tmp_path / "table.csv").write_text(
        f"id,name,x,y\n{ROWS.replace('\n', '\n01,').join(['01,', ''])}Total,11,43\n"
    )
    assert "summary of other rows" in command(f"fit {path} --by id --x x --y y --yerr 0.5").out


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pl.DataFrame, Table])
def test_summary_row_in_memory_is_refused(kind):
    table = kind({"name": [*"abcd", "Total"], "x": [1, 2, 3, 5, 11], "y": [7, 9, 11, 16, 43]})
    with pytest.raises(ValueError, match=r"Row 4 .* is labelled 'Total'"):
        sw.line("x", "y", 1, data=table)


def test_summary_row_in_an_index_is_refused():
    table = FRAME.copy()
    table.loc["mean"] = table.mean()
    for call in (lambda: sw.line(table.x, table.y), lambda: sw.line("x", "y", data=table)):
        with pytest.raises(ValueError, match="labelled 'mean'"):
            call()


def write_cds_description(null):
    columns = f"  1-  2  I2    ---  x  Index\n  4- 10  F7.2  Jy   y  {null} Flux\n"
    return f"\n{'-' * 70}\n".join(
        ["Byte-by-byte Description of file: data.dat", " Bytes Format Units Label Explanations", columns[:-1], ""]
    )


@pytest.mark.parametrize("layout", ["plain", "gzip", "readme", "inline"])
@pytest.mark.parametrize(
    ("null", "cell"),
    [("?=-999", "-999.00"), ("*?=0", "0.00"), ("*[0/50] ?=99.9", "99.90"), ("*?=-", "---"), ("*?", "")],
)
def test_cds_nulls(tmp_path, layout, null, cell):
    rows, description = f" 1    1.50\n 2 {cell:>7}\n 3    4.50\n", write_cds_description(null)
    path = tmp_path / ("data.dat.gz" if layout == "gzip" else "data.dat")
    if layout == "inline":
        path.write_text(description + rows)
    else:
        path.write_bytes(gzip.compress(rows.encode()) if layout == "gzip" else rows.encode())
        (tmp_path / "ReadMe").write_text(description)
    table = sw.read_table(tmp_path / "ReadMe" if layout == "readme" else path)
    np.testing.assert_array_equal(table["y"], [1.5, np.nan, 4.5])
    assert table.attrs["units"] == {"y": "Jy"}


@pytest.mark.parametrize(("scale", "zero"), [(0.5, 0), (1, 100), (1, 32768), (0.5, -1.5)])
def test_fits_null_is_a_stored_value(tmp_path, scale, zero):
    stored, path = np.array([1, -1, -2, 7], np.int16), tmp_path / "table.fits"
    fits.BinTableHDU.from_columns([fits.Column("y", "I", "Jy", null=-1, array=stored)]).writeto(path)
    for keyword, value in {"TSCAL1": scale, "TZERO1": zero}.items():
        fits.setval(path, keyword, value=value, ext=1)
    table = sw.read_table(path)
    np.testing.assert_array_equal(table["y"].astype(float), np.array([1, np.nan, -2, 7]) * scale + zero)
    assert table.attrs["units"] == {"y": "Jy"}


def test_fits_nulls_of_unsigned_and_ascii_columns(tmp_path):
    Table({"y": MaskedColumn(np.uint16([1, 2, 3]), mask=[0, 1, 0], fill_value=9)}).write(tmp_path / "unsigned.fits")
    columns = [fits.Column("y", "I4", null="-99", array=np.array([1, -99, 3]), ascii=True)]
    fits.TableHDU.from_columns(columns).writeto(tmp_path / "ascii.fits")
    for name in ("unsigned.fits", "ascii.fits"):
        np.testing.assert_array_equal(sw.read_table(tmp_path / name)["y"].astype(float), [1, np.nan, 3])


@pytest.mark.parametrize("suffix", ["ecsv", "fits", "parquet"])
def test_mixin_columns(tmp_path, suffix):
    columns = {"x": [1.0, 2], "sky": SkyCoord([10, 20], [30, 40], unit="deg"), "lag": TimeDelta([1, 2] * units.d)}
    columns |= {"t": Time([60000.25, 60001.5], format="mjd"), "date": Time(["2020-01-01", "2020-01-02"])}
    # FITS stores a Time as a pair of Julian dates, which are read as two columns.
    Table(columns | {"t": columns["t"].mjd * units.d} if suffix == "fits" else columns).write(
        path := tmp_path / f"table.{suffix}"
    )
    table = sw.read_table(path)
    assert table[["x", "sky.dec", "t", "lag"]].to_numpy().tolist() == [[1, 30, 60000.25, 1], [2, 40, 60001.5, 2]]
    assert [table.attrs["units"][name] for name in ("sky.dec", "t", "lag")] == ["deg", "d", "d"]
    assert sw.line("x", "x", 1, data=Table(columns)).points == 2


def write_workbook(formats):
    """A title, then x, y and yerr from column B, with these number formats."""
    workbook = openpyxl.Workbook()
    for row in [("Yield", 0.5), (), (None, "x", "y", "yerr"), *((None, x, x / 10, 0.02) for x in range(1, 6))]:
        workbook.active.append(row)
    workbook.active["B1"].number_format = "0%"
    for column, number_format in formats.items():
        for cell in workbook.active[column][3:]:
            cell.number_format = number_format
    workbook.save(content := BytesIO())
    return BytesIO(content.getvalue())


def write_opendocument():
    def format_row(*cells):
        return f"<table:table-row>{''.join(cells)}</table:table-row>"

    names = (
        f'<table:table-cell office:value-type="string"><text:p>{name}</text:p></table:table-cell>' for name in "xye"
    )
    rows = format_row(*names) + "".join(
        format_row(
            f'<table:table-cell table:number-columns-repeated="2" office:value-type="float" office:value="{x}"/>',
            '<table:table-cell office:value-type="percentage" office:value="0.02"/>',
        )
        for x in range(1, 6)
    )
    spaces = " ".join(f'xmlns:{n}="urn:oasis:names:tc:opendocument:xmlns:{n}:1.0"' for n in ("office", "table", "text"))
    body = f'<office:spreadsheet><table:table table:name="a">{rows}</table:table></office:spreadsheet>'
    with ZipFile(content := BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f"<office:document-content {spaces}><office:body>{body}</office:body></office:document-content>",
        )
    return BytesIO(content.getvalue())


@pytest.mark.parametrize(
    "make_source",
    [
        lambda: write_workbook({"D": "0.0%"}),
        write_opendocument,
        lambda: StringIO("x,y,yerr\n1,10,2%\n2,21,2%\n3,29,2 %\n"),
        lambda: StringIO("x;y;yerr\n1;10,5;2,0 %\n2;21,5;2,0 %\n3;29,5;2,0 %\n"),
    ],
)
def test_percentage_is_not_an_absolute_error(make_source):
    table = sw.read_table(make_source())
    assert set(table.iloc[:, 2]) == {0.02}
    for call in (lambda: sw.line("1", "2", "3", data=table), lambda: sw.line(table.x, table.y, table.iloc[:, 2])):
        with pytest.raises(ValueError, match="yerr is in '%'"):
            call()


@pytest.mark.parametrize("formats", [{"C": "0%", "D": "0%"}, {"C": "0%"}, {"D": '0.00"%"'}, {}])
def test_percentage_points_are_fitted_as_fractions(formats):
    model = sw.line("x", "y", "yerr", data=sw.read_table(write_workbook(formats)))
    assert (model.y[0], model.data.noise.sd[0]) == (0.1, 0.02)
    assert model.units.get("intercept") == ("fraction" if "C" in formats else None)


@pytest.mark.parametrize("make_source", [Path, lambda path: path.open("rb"), lambda path: path.with_suffix(".gz")])
def test_small_file_allocates_little(tmp_path, make_source):
    (path := tmp_path / "table.csv").write_text(f"name,x,y\n{ROWS}")
    path.with_suffix(".gz").write_bytes(gzip.compress(path.read_bytes()))
    sw.read_table(path)
    source = make_source(path)
    tracemalloc.start()
    try:
        sw.read_table(source)
        assert tracemalloc.get_traced_memory()[1] < 1e7
    finally:
        tracemalloc.stop()
        getattr(source, "close", bool)()

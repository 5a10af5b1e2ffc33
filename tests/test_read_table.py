import gzip
import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from astropy import units
from astropy.io import fits
from astropy.table import Table
from hypothesis import given
from hypothesis import strategies as st

import slopewise as sw
from slopewise.tables import reading
from slopewise.tables.matrix import read_covariance

CLEAN = "x,y,yerr\n1.5,2.25,0.5\n2.5,-3.125,0.25\n3.5,4,0.75\n4.5,5e-3,1\n"
VALUES = np.loadtxt(io.StringIO(CLEAN), delimiter=",", skiprows=1)
HEADER, BODY = CLEAN.split("\n", 1)


def read(text, **options):
    return sw.read_table(io.BytesIO(text.encode()), **options)


def spaced(text):
    return text.replace(",", "   ")


AS_SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": spaced(CLEAN),
    "tabs and spaces": CLEAN.replace(",", "\t").replace("\t4\t", " 4\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "decimal commas and tabs": CLEAN.replace(",", "\t").replace(".", ","),
    "decimal commas and spaces": spaced(CLEAN).replace(".", ","),
    "decimal commas in quotes": '"' + CLEAN.strip().replace(",", '","').replace("\n", '"\n"').replace(".", ",") + '"',
    "padded": CLEAN.replace(",", " , "),
    "title": "Results, run 2\n\n" + CLEAN,
    "padded title": "Results of run 2,,\n,,\n" + CLEAN,
    "title as wide as the table": spaced("My galaxy data\n" + CLEAN),
    "export details": "Rows,4,\nExported,2020-01-02,\n" + CLEAN,
    "group names": "position,signal,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": CLEAN.replace("\n", "\n\n,,\n   \n"),
    "trailing separators": HEADER + "\n" + BODY.replace("\n", ",\n"),
    "margin": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "commented header": "# from the lab\n# " + spaced(CLEAN),
    "commented header, other separator": "# x y yerr\n" + BODY,
    "comments": "# it's 5\" wide\n" + CLEAN.replace("3.5", "#9,9,9\n3.5"),
    "trailing comments": spaced(CLEAN).replace("0.75", "0.75 # doubtful"),
    "units": HEADER + "\nkm,s,s\n" + BODY,
    "rule": spaced(HEADER + "\n---,---,----\n" + BODY),
    "markdown": "```\n| x | y | yerr |\n|---|---|---|\n"
    + "".join(f"| {line.replace(',', ' | ')} |\n" for line in BODY.splitlines())
    + "```\n",
    "footer": CLEAN + "\nSource: the lab\n",
    "minus sign": CLEAN.replace("-3.125", "−3.125").replace("2.25", "+2.25"),
    "fortran": CLEAN.replace("5e-3", "5.0D-03"),
    "errors in the cells": "x,y\n1.5,2.25 ± 0.5\n2.5,-3.125+/-0.25\n3.5,4±0.75\n4.5,5e-3 +- 1\n",
}


@pytest.mark.parametrize("text", AS_SAVED.values(), ids=AS_SAVED)
def test_files_as_people_save_them(text):
    table = read(text)
    assert [name.replace("_", "") for name in table.columns] == ["x", "y", "yerr"]
    np.testing.assert_array_equal(table.to_numpy(float), VALUES)


@pytest.mark.parametrize(
    "text", [BODY, spaced(BODY), "A title\n" + BODY, "sep=,\n" + BODY, spaced(BODY).replace(".", ",")]
)
def test_no_header_costs_no_row(text):
    table = read(text)
    assert list(table.columns) == ["col1", "col2", "col3"]
    np.testing.assert_array_equal(table.to_numpy(), VALUES)


@given(
    rows=st.integers(2, 5).flatmap(
        lambda width: st.lists(st.lists(st.floats(-1e300, 1e300), min_size=width, max_size=width), min_size=1)
    ),
    separator=st.sampled_from([",", ";", "\t", " ", "   ", ", "]),
    end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    above=st.sampled_from(["", "Survey\n", "# made by hand\n\n"]),
    has_commas=st.booleans(),
)
def test_every_number_comes_back_to_the_last_bit(rows, separator, end, above, has_commas):
    mark = "," if has_commas and separator == ";" else "."
    lines = [[f"name{k}" for k in range(len(rows[0]))], *([repr(v).replace(".", mark) for v in row] for row in rows)]
    table = read(above + end.join(map(separator.join, lines)))
    assert list(table.columns) == lines[0]
    assert table.to_numpy().tolist() == rows


def test_small_numbers_written_in_full_keep_their_digits():
    assert read("x,y\n1,0.000000000000000000001234567\n").y[0] == 1.234567e-21


def test_what_is_skipped_is_counted():
    assert read(AS_SAVED["export details"]).attrs["notes"] == ["2 lines above the table were skipped."]
    assert "1 line, starting at line 5" in read(AS_SAVED["comments"]).attrs["notes"][0]
    assert "Line 1 is no header" in read("name y\nNGC 1 2\nNGC 3 4\n").attrs["notes"][0]


@pytest.mark.parametrize("cell", ["", "nan", "NA", "n/a", "#N/A", "--", " - ", "-999", "-999.0", "none given"])
@pytest.mark.parametrize("row", [0, 2])
def test_missing_cells(cell, row):
    lines = BODY.splitlines()
    lines[row] = f"{cell},7,1"
    table = read("\n".join([HEADER, *lines]), missing=[-999, "none given"])
    assert table.x.isna().tolist() == [k == row for k in range(4)]
    assert table.y[row] == 7


@pytest.mark.parametrize("cell", ["about 3", "#DIV/0!", "1.2.3", "３", "3 kg", "1_000"])
@pytest.mark.parametrize("header", [HEADER + "\n", ""])
def test_a_bad_cell_in_the_first_row_is_named_and_not_taken_for_a_header(cell, header):
    table = read(header + BODY.replace("1.5", cell))
    assert len(table) == 4
    with pytest.raises(ValueError, match="not a number in row 0"):
        sw.line("1", "2", "3", data=table)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "empty"),
        (HEADER, "no rows"),
        (CLEAN.replace("3.5,4,", "3.5,"), "Line 4 has 2 cells"),
        (CLEAN.replace("1.5,", ""), "Line 2 has 2 cells"),
        (BODY.replace("1.5,", ""), "Line 1 has 2 cells"),
        (CLEAN.replace("3.5", "3,5"), "Line 4 has 4 cells"),
        (spaced(CLEAN.replace(",4,", ",,")), "Line 4 has 2 cells.*nan"),
        ("x,y\n1,5,2,5\n2,5,3,5\n", "2 names.*4 cells.*Decimal commas"),
        ('x,y,note\n1,2,"\n2,3,b\n3,4,"\n4,5,c\n5,6,d\n', "quotation mark on line 2"),
        ("x;y\n1;1.200\n2;950\n", "thousands"),
        ("0,1\n0.5,1.65\n1.5,2.72\n", "header or a row"),
        (CLEAN + BODY * 100 + '"5,6,7\n' + BODY, "quotation mark on line 406"),
        ("x;y\n1,5;1.234\n2,5;2.345\n", "thousands"),
        (CLEAN.encode("utf-16").decode("latin-1"), "UTF-16"),
        ("SIMPLE  = broken", "Can't read"),
        ("PAR1 broken", "Can't read"),
        ('<VOTABLE><STREAM href="rows.fits"/></VOTABLE>', "not fetched"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        read(text)


def test_a_short_row_far_below_the_opening_is_found():
    with pytest.raises(ValueError, match="Line 4,002 has 2 cells"):
        read(HEADER + "\n" + BODY * 1000 + "1,2\n" + BODY)


def test_thousands_and_decimals():
    in_doubt = "x\ty\n1.5\t1,234\n2.5\t2,345\n3.5\t3,456\n"
    with pytest.raises(ValueError, match="decimal=','"):
        sw.line("x", "y", 1.0, data=read(in_doubt))
    assert read(in_doubt, decimal=".").y.tolist() == [1234, 2345, 3456]
    assert read(in_doubt, decimal=",").to_numpy()[0].tolist() == [1.5, 1.234]
    assert read("x\ty\n1\t1,234\n2\t1,234,567\n").y.tolist() == [1234, 1234567]
    assert read("x;y\n1;1,234\n2;2,345\n").y.tolist() == [1.234, 2.345]
    assert read("x;y\n1;1.234\n2;2.345,5\n").y.tolist() == [1234, 2345.5]
    assert read("x;y\n0.5;1.234\n2;2.345\n").y.tolist() == [1.234, 2.345]
    assert read("x;y\n1;1 200,5\n2;2'345\n").y.tolist() == [1200.5, 2345]
    assert "comma of 1,234" in read("x;y\n1;1,234\n2;2,345\n").attrs["notes"][0]
    assert read('refs,y\n"1,2","2,500"\n3,"3,500"\n').y.tolist() == ["2,500", "3,500"]


def test_a_spreadsheets_numbers_are_never_read_as_thousands(tmp_path):
    pd.DataFrame({"x": [1, 2, 3], "y": [2.113, 4.125, "8,1"]}).to_excel(path := tmp_path / "t.xlsx", index=False)
    assert sw.read_table(path, decimal=",").y.tolist() == [2.113, 4.125, 8.1]
    with pytest.raises(ValueError, match="'8,1'"):
        sw.line("x", "y", 1, data=path)


@pytest.mark.parametrize("header", ["name,x,y", "# name x y", "Lab report,Anna,Monday\n\nname,x,y"])
@pytest.mark.parametrize(
    "first", ["A,,", "NA,NA,NA", "A,n.d.,n.d.", "Anna,2.5 s,5.1 m", "A,ND,ND", "1,inf,inf", "0,1,2"]
)
def test_an_odd_first_row_is_a_row(header, first):
    table = read(f"{header}\n{first}\nB,2.5,4.1\nC,3.5,5.9\nD,4.5,8.1\n", missing="ND")
    assert (list(table.columns), len(table), table.attrs["units"]) == (["name", "x", "y"], 4, {})


def test_the_header_among_comments_and_lines_that_start_with_a_hash():
    assert list(read("# x y yerr\n# run on Monday\n" + spaced(BODY)).columns) == ["x", "y", "yerr"]
    assert "2 lines, starting at line 2" in read("id,x\n#8,1\n#9,2\n10,3\n11,4\n").attrs["notes"][0]
    assert len(read(CLEAN + "NA,NA,NA\n,,\n" + BODY)) == 9


def test_names_that_are_numbers():
    table = read("notes\n2019,2020\n1,2\n3,5\n", skip=1, header=True)
    assert table["2020"].tolist() == [2, 5]
    assert read("a,b\n1,2\n", header=False).col1.tolist() == ["a", "1"]


def quantities():
    return Table(VALUES, names=["x", "y", "yerr"], units=[units.km, units.Jy, units.mJy])


@pytest.mark.parametrize(
    "kind", ["ascii.ecsv", "fits", "votable", "ascii.ipac", "ascii.mrt", "parquet", "ascii.latex", "ascii.aastex"]
)
@pytest.mark.parametrize("is_compressed", [False, True])
def test_what_astropy_writes_is_read_with_its_units_under_any_name(tmp_path, kind, is_compressed):
    quantities().write(path := tmp_path / "table.bin", format=kind)
    if is_compressed:
        path.write_bytes(gzip.compress(path.read_bytes()))
    table = sw.read_table(path)
    np.testing.assert_allclose(table.to_numpy(float), VALUES)
    assert table.attrs["units"] == {"x": "km", "y": "Jy", "yerr": "mJy"}


def test_a_papers_table():
    table = read(r"""\begin{tabular}{l@{\,}cc} \toprule
        Name & \multicolumn{1}{c}{$\sigma$} & $M$ \\ & (km/s) & \\ \midrule
        NGC~1\tablenotemark{2} & $100 \pm 5$ & $5.0^{+2.0}_{-0.5}$ \\[2pt] % checked
        A\&B & $-1.2\times10^{2}$ & $<0.3$ \\
        M 3 & \nodata &
          $0.7\pm0.1\times10^{1}$
        \end{tabular}""")
    assert table.Name[0] == "NGC 1"
    np.testing.assert_array_equal(table.iloc[:, 1], [100, -120, np.nan])
    assert table.M.tolist() == ["5.0", "<0.3", "0.7e1"]
    np.testing.assert_array_equal(table[["M_minus", "M_plus"]], [[0.5, 2], [np.nan, np.nan], [1, 1]])
    assert table.attrs["units"][table.columns[1]] == "km/s"


def test_spreadsheets_and_their_sheets(tmp_path):
    frame, path = pd.DataFrame(VALUES / 3, columns=["x", "y", "yerr"]), tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame(["Read me first"]).to_excel(book, sheet_name="Notes", index=False, header=False)
        frame.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"]["B1"] = "A title"
    pd.testing.assert_frame_equal(sw.read_table(path), frame, rtol=1e-14)
    with pd.ExcelWriter(path, mode="a") as book:
        (2 * frame).to_excel(book, sheet_name="More", index=False)
    with pytest.raises(ValueError, match="2 'Data' and 3 'More'"):
        sw.read_table(path)
    assert sw.read_table(path, sheet="more").x[0] == sw.read_table(path, sheet=3).x[0] == 1


def test_fits_extensions_vectors_and_masks(tmp_path):
    second = Table({"v": [[1.0, 2.0], [3.0, 4.0]], "n": np.ma.array([1, 2], mask=[False, True]), "s": [b"a ", b"b"]})
    fits.HDUList([fits.PrimaryHDU(), *map(fits.table_to_hdu, (quantities(), second))]).writeto(path := tmp_path / "t")
    with pytest.raises(ValueError, match="2 tables"):
        sw.read_table(path)
    table = sw.read_table(path, sheet=2)
    assert table["v[1]"].tolist() == [2, 4]
    assert table.n.isna().tolist() == [False, True]


def test_parquet_from_pandas(tmp_path):
    pd.DataFrame(VALUES, columns=["x", "y", "yerr"]).set_index("x").to_parquet(path := tmp_path / "t.parquet")
    np.testing.assert_array_equal(sw.read_table(path), VALUES)


def test_the_result_can_be_changed_in_place():
    table = read(CLEAN)
    table.loc[0, "x"] = 9.0
    assert table.x[0] == 9


SHAPES = {
    "cds/table1.dat": (15, 18),
    "mrt/cds2.dat": (215, 29),
    "vizier_tsv/jla_asu.tsv": (31, 2),
    "vizier_tsv/ogle_cepheids_asu.tsv": (204, 10),
    "../astronomy/BTFR.dat": (153, 19),
    "../astronomy/mcconnell-ma-2013.txt": (78, 20),
    "../astronomy/jla_mub.txt": (31, 2),
}


def test_the_reference_files(shared):
    folder = shared.FOLDER / "formats"
    for path in [*folder.glob("*/*"), *(shared.FOLDER / "astronomy").iterdir()]:
        assert sw.read_table(path).size
    assert {name: sw.read_table(folder / name).shape for name in SHAPES} == SHAPES
    assert sw.read_table(folder / "vizier_tsv/ogle_cepheids_asu.tsv").attrs["units"]["Per"] == "d"
    for name, options in {"BHcompilation_updated.csv": {}, "cluster_data.txt": {"sep": "\t"}}.items():
        expected = pd.read_csv(path := shared.FOLDER / "astronomy" / name, na_values=["-", -1234], **options)
        found = sw.read_table(path, missing=-1234)
        pd.testing.assert_frame_equal(found.select_dtypes("number"), expected.select_dtypes("number"), rtol=1e-14)
    np.testing.assert_array_equal(read_covariance(shared.FOLDER / "astronomy/jla_mub_covmatrix.dat"), shared.jla()[2])


@pytest.mark.parametrize(
    "write",
    [
        np.savetxt,
        np.save,
        fits.writeto,
        lambda path, cov: np.savetxt(path, cov.ravel()),
        lambda path, cov: np.savetxt(path, [3, *cov.flat]),
        lambda path, cov: pd.DataFrame(cov, list("abc"), list("abc")).to_csv(path),
        lambda path, cov: pd.DataFrame(cov).to_csv(path),
        lambda path, cov: pd.DataFrame(cov).to_csv(path, index=False),
    ],
)
def test_covariance_files(tmp_path, write):
    write(path := tmp_path / "cov.npy", cov := np.eye(3) + 0.25)
    np.testing.assert_array_equal(read_covariance(path), cov)


def test_a_file_past_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_BYTES", 1000)
    for content in (BODY.encode() * 100, gzip.compress(BODY.encode() * 100)):
        (path := tmp_path / "t").write_bytes(content)
        with pytest.raises(ValueError, match="over the limit"):
            sw.read_table(path)


def test_plain_text_loads_neither_jax_nor_astropy():
    source = "import sys, slopewise as sw; sw.read_table('-'); assert not {'jax', 'astropy'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", source], input=CLEAN.encode(), check=True)

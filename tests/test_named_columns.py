"""`data=`, units, and logarithms."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from astropy import units
from astropy.table import MaskedColumn, QTable, Table
from hypothesis import given
from hypothesis import strategies as st

import slopewise as sw
from slopewise.model_code import model_code

COLUMNS = {
    "Mass": [1.0, 2, 3, 4, 5, 6],
    "age": [3.0, 1, 4, 1, 5, 9],
    "L": [2.1, 2.9, 4.2, 4.8, 6.3, 6.9],
    "L err": [0.2, 0.2, 0.3, 0.3, 0.4, 0.4],
    "up": [0.3, 0.3, 0.5, 0.5, 0.6, 0.6],
    "flag": ["", "", "upper", "", "", ""],
}
X, AGE, Y, ERR, UP, FLAG = COLUMNS.values()


def same(one, other):
    return model_code(one, "m") == model_code(other, "m")


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pl.DataFrame, Table, "path"])
def test_every_kind_of_table(kind, tmp_path):
    pd.DataFrame(COLUMNS).to_csv(path := tmp_path / "t.csv", index=False)
    data = path if kind == "path" else kind(COLUMNS)
    assert same(sw.line(" mass", "L", "l_ERR", data=data), sw.line(X, Y, ERR))
    assert same(sw.line("1", "3", 0.5, data=data), sw.line(X, Y, 0.5))
    assert same(sw.polynomial("Mass", "L", degree=2, data=data), sw.polynomial(X, Y, degree=2))
    both = {"Mass": X, "age": AGE}
    assert same(sw.linear(["mass", "age"], "L", "L err", data=data), sw.linear(both, Y, ERR))
    assert same(
        sw.line("Mass", "L", ("L err", "up"), xerr="up", xycorr="L err", limits="flag", data=data),
        sw.line(X, Y, (ERR, UP), xerr=UP, xycorr=ERR, limits=FLAG),
    )
    halves = [np.column_stack([each, np.zeros(6)]) for each in (ERR, UP)]
    assert same(
        sw.line(["Mass", "age"], "L", 0.3, xerr=(["L err", 0], ["up", 0]), data=data),
        sw.line(both, Y, 0.3, xerr=tuple(halves)),
    )


@pytest.mark.parametrize(
    "data",
    [
        pl.DataFrame({"x": X, "y": [2, None, 4, 5, 6, 8]}),
        pd.DataFrame({"x": X, "y": pd.array([2, None, 4, 5, 6, 8], "Int64")}),
        Table({"x": X, "y": MaskedColumn([2, 0, 4, 5, 6, 8], mask=[0, 1, 0, 0, 0, 0], unit="m")}),
        Table({"x": X, "y": MaskedColumn([b"2", b"9", b"4", b"5", b"6", b"8"], mask=[0, 1, 0, 0, 0, 0])}),
        {"x": X, "y": [2, None, "4", 5, 6, 8]},
    ],
)
def test_each_kind_of_missing_value(data):
    assert sw.line("x", "y", 1, data=data).data.y.tolist() == [2, 4, 5, 6, 8]


def test_limits_in_cells_and_in_cds_flags():
    expected = sw.line(X, Y, ERR, limits=["", "upper", "", "lower", "", ""])
    cells = {"x": X, "e": ERR, "y": ["2.1", "< 2.9", "4.2", "≥4.8", "6.3", "6.9"]}
    assert same(sw.line("x", "y", "e", data=cells), expected)
    flagged = {"x": X, "e": ERR, "y": Y, "l_y": [None, "<", "", ">", " ", None]}
    assert same(sw.line("x", "y", "e", data=flagged), expected)
    for data in (cells, flagged):
        with pytest.raises(ValueError, match=r"limit in rows 1, 3.*Only y"):
            sw.line("y", "x", "e", data=data)
    with pytest.raises(ValueError, match="data="):
        sw.line(X, cells["y"], ERR)
    with pytest.raises(ValueError, match="contradicts"):
        sw.line("x", "y", "e", limits=["", "lower", "", "", "", ""], data=cells)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sw.line("Mas", "L", data=COLUMNS), "Did you mean 'Mass'.*'age', 'L', 'L err'"),
        (lambda: sw.line("7", "L", data=COLUMNS), "no column '7'"),
        (lambda: sw.line("ab", "L", data=COLUMNS | {"Ab": X, "AB": X}), "could be 'Ab' .number 7."),
        (lambda: sw.line("Mass", "L"), "data="),
        (lambda: sw.line("Mass", "L", data=[1, 2]), "data must be"),
        (lambda: sw.line("Mass", "L", data="absent.csv"), "Can't read absent.csv. No such file"),
        (lambda: sw.line(["Mass", "mass"], "L", data=COLUMNS), "twice"),
        (lambda: sw.line(["Mass", "age"], "L", 1, xerr=["up"], data=COLUMNS), "2 predictors"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("kind", ["quantities", "file", "headings"])
def test_units_are_converted_and_reach_the_labels(kind, tmp_path):
    data = QTable({"d": X * units.km, "f": Y * units.Jy, "e": ERR * units.Jy, "t": ERR * units.s})
    data["e"] = data["e"].to("mJy")
    if kind == "file":
        data.write(tmp_path / "t.ecsv")
        data = sw.read_table(tmp_path / "t.ecsv")
        with pytest.raises(ValueError, match=r"read in 'mJy'.*data="):
            sw.line(data.d, data.f, data.e)
        with pytest.raises(ValueError, match=r"read in 'mJy'.*data="):
            sw.line("d", "f", data.e, data=data)
    elif kind == "headings":
        data = {f"{name} ({column.unit})": column.value for name, column in data.items()}
    model = sw.line("d", "f", "e", scatter=True, data=data)
    np.testing.assert_allclose(model.data.noise.sd, ERR)
    assert model.units == {"slope": "Jy / km", "intercept": "Jy", "scatter": "Jy"}
    fit = sw.fit(model, seed=1)
    assert "slope [Jy / km]" in str(fit)
    upper, lower = fit.plot().axes
    assert (upper.get_ylabel(), lower.get_xlabel(), lower.get_ylabel()) == ("f [Jy]", "d [km]", "residual [Jy]")
    np.testing.assert_allclose(fit.predict(2500 * units.m), fit.predict(2.5))
    with pytest.raises(ValueError, match="converted to the fitted 'km'"):
        fit.predict(1 * units.s)
    with pytest.raises(ValueError, match="can't be converted to 'Jy'"):
        sw.line("d", "f", "t", data=data)


@pytest.mark.parametrize(
    ("y", "error", "factor"),
    [
        ("y[Jy]", "e[mJy]", 1e-3),
        ("y / V", "e / mV", 1e-3),
        ("y [°C]", "e [K]", 1),
        ("y (Msun)", "e (68%)", 1),
        ("y [ppm]", "e [ppm]", 1),
        ("y [mM]", "e [µM]", None),
        ("y (V)", "e (millivolts)", None),
        ("y", "e [%]", None),
    ],
)
def test_units_in_headings_are_converted_or_refused(y, error, factor):
    data = {"x": X, y: Y, error: ERR}
    if factor is None:
        with pytest.raises(ValueError, match="yerr is in"):
            sw.line("x", y, error, data=data)
    else:
        np.testing.assert_allclose(sw.line("x", y, error, data=data).data.noise.sd, np.multiply(ERR, factor))


def test_units_of_other_models():
    data = QTable({"d": X * units.km, "t": AGE * units.s, "m": Y * units.ABmag, "e": ERR * units.mag})
    assert list(sw.polynomial("d", "m", "e", degree=2, data=data).units.values()) == [
        "mag(AB)",
        "mag / km",
        "mag / km2",
    ]
    plane = sw.line(["d", "t"], "m", "e", xerr=[100 * units.m, "t"], data=data)
    assert [plane.units[name] for name in ("slope[t]", "x_sd[d]", "x_sd[t]")] == ["mag / s", "km", "s"]
    assert plane.effects.errors.sd[0, 0] == pytest.approx(0.1)
    fit = sw.fit(sw.line(["d", "t"], "m", "e", data=data), seed=1)
    new = QTable({"t": [1] * units.min, "d": [500] * units.m})
    np.testing.assert_allclose(fit.predict(new), fit.predict([[0.5, 60]]))


def test_names_stay_text_and_compile_nothing(compilations):
    sw.fit(sw.line(X, Y, ERR, scatter=True), "resample")
    compilations.clear()
    fit = sw.fit(sw.line("$a^$", "<b>", "e", scatter=True, data={"$a^$": X, "<b>": Y, "e": ERR}), "resample")
    assert not compilations
    fit.plot().canvas.draw()
    assert "&lt;b&gt; against" in fit._repr_html_()


@given(value=st.floats(1e-30, 1e30), shares=st.tuples(st.floats(0, 0.99), st.floats(0, 10)))
def test_a_logarithm_keeps_the_ends_of_asymmetric_error_bars(value, shares):
    minus, plus = np.multiply(shares, value)
    found = sw.log10([value, 5], ([minus, 1], [plus, 2]))
    ends = 10 ** (found.values + np.array(found.errors) * [[-1], [1]])
    np.testing.assert_allclose(ends[:, 0], [value - minus, value + plus], rtol=1e-11)


def test_values_near_zero():
    values, errors = [100, 1, -1, np.nan, 1], ([10, 2, 4, 1, 3], [10, 2, 4, 2, 3])
    limits = ["", "", "", "", "upper"]
    with pytest.raises(ValueError, match=r"below zero in row 2.*within its error of zero in row 1 "):
        sw.log10(values, errors, limits=limits)
    dropped = sw.log10(values, errors, limits=limits, near_zero="drop")
    np.testing.assert_array_equal(dropped.values, [2, np.nan, np.nan, np.nan, 0])
    assert dropped.near_zero.tolist() == [False, True, True, False, False]
    limited = sw.log10(values, errors, limits=limits, near_zero="limit")
    np.testing.assert_allclose(10**limited.values, [100, 2, 4, np.nan, 1])
    np.testing.assert_allclose(10 ** limited.errors[1], [1.1, 2, 2, np.nan, 4])
    assert limited.limits.tolist() == ["", "upper", "upper", "", "upper"]
    first_order = sw.log10(values[:2], ([10, 2], [10, 3]), symmetric=True)
    np.testing.assert_allclose(first_order.errors, np.array([[0.1, 2], [0.1, 3]]) / np.log(10))
    with pytest.raises(ValueError, match="error bar to set a limit"):
        sw.log10([-1.0], near_zero="limit")
    with pytest.raises(ValueError, match="negative"):
        sw.log10([1.0], -0.1)

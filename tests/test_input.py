import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from astropy import units
from astropy.table import MaskedColumn, Table
from astropy.utils.masked import Masked

import slopewise as sw

KINDS = {
    "list": lambda v: v.tolist(),
    "tuple": lambda v: tuple(v),
    "integers": lambda v: v.astype(np.int16),
    "float32": lambda v: v.astype(np.float32),
    "big-endian": lambda v: v.astype(">f8"),
    "jax": jnp.asarray,
    "pandas": lambda v: pd.Series(v, index=np.arange(len(v))[::-1]),
    "nullable": lambda v: pd.Series(v, dtype="Int64"),
    "text": lambda v: v.astype(str),
    "quantity": lambda v: v * units.Jy,
}
HOLES = {
    "nan": lambda v, hole: np.where(hole, np.nan, v),
    "none": lambda v, hole: np.where(hole, None, v).tolist(),
    "masked": lambda v, hole: np.ma.array(np.where(hole, -np.inf, v), mask=hole),
    "pandas": lambda v, hole: pd.Series(v, dtype="Float64").mask(hole),
    "pandas object": lambda v, hole: pd.Series(v, dtype=object).mask(hole, pd.NA),
    "astropy column": lambda v, hole: MaskedColumn(v, mask=hole),
    "astropy quantity": lambda v, hole: Masked(v * units.m, mask=hole),
}


@pytest.mark.parametrize("kind", KINDS)
def test_kinds_of_array(models, hogg, kind):
    assert dict(sw.best_fit(sw.line(*map(KINDS[kind], hogg)))) == dict(sw.best_fit(models["line"]))


def test_fits_columns(models, hogg, tmp_path):
    Table(list(hogg), names=["x", "y", "e"]).write(tmp_path / "hogg.fits")
    table = Table.read(tmp_path / "hogg.fits")
    assert table["x"].dtype.byteorder == ">"
    assert dict(sw.best_fit(sw.line(table["x"], table["y"], table["e"]))) == dict(sw.best_fit(models["line"]))


def test_scalar_error(models, stars):
    assert dict(sw.best_fit(sw.line(*stars[:2], 0.5, scatter=True))) == dict(sw.best_fit(models["scatter"]))


def test_an_error_in_other_units_is_converted(models, hogg):
    x, y, yerr = hogg
    best = sw.best_fit(sw.line(x, y * units.Jy, 1000 * yerr * units.mJy))
    assert best.chi2 == pytest.approx(sw.best_fit(models["line"]).chi2)
    assert sw.best_fit(sw.line(x, y * units.ABmag, yerr * units.mag)).chi2 == pytest.approx(best.chi2)
    with pytest.raises(ValueError, match="can't be converted"):
        sw.line(x, y * units.Jy, yerr * units.m)


@pytest.mark.parametrize("kind", HOLES)
def test_missing_rows_are_left_out_and_counted(models, hogg, kind):
    padded = [np.append([7, 8, 9], column) for column in hogg]
    model = sw.line(*(HOLES[kind](column, np.arange(19) == k) for k, column in enumerate(padded)))
    fit = sw.fit(model, seed=1)
    assert (fit["slope"] == sw.fit(models["line"], seed=1)["slope"]).all()
    assert fit.left_out == 3
    assert "3 left out" in str(fit)
    assert fit.idata["observed_data"]["row"].values.tolist() == list(range(3, 19))
    assert sw.refit(model, [padded[1]])["slope"] == pytest.approx([2.239921])


def test_the_model_keeps_its_own_copy(hogg):
    x, y, yerr = (column.copy() for column in hogg)
    model = sw.line(x, y, yerr)
    x[:], y[:], yerr[:] = 0, 0, 0
    assert sw.best_fit(model)["slope"] == pytest.approx(2.239921)


with np.errstate(over="ignore"):
    HUGE = dist.HalfNormal(jnp.array(1e39))
X, Y = [1, 2, 3, 4], [1.2, 1.9, 3.3, 3.8]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X, Y[:3], 1), {}, "x has 4, y has 3"),
        ((X, Y, [1, 1]), {}, "yerr has 2"),
        ((X, [1, np.inf, 2, 3], 1), {}, "y is infinite in row 1"),
        ((X, Y, [1, -1, 1, -1]), {}, "yerr is negative in rows 1, 3"),
        ((X, Y, [1, 1, 0, 1]), {}, "yerr is zero in row 2.*scatter=True"),
        (([0.1] * 4, Y, 1), {}, "All x are equal"),
        (([0] * 4, Y, 1), {}, "All x are equal"),
        (([1], [1], 1), {}, "Too few points.*at least 2"),
        (([], [], 1), {}, "Too few points"),
        ((X, [1, np.nan, np.nan, np.nan], 1), {}, "there are 1, after 3 with missing"),
        ((X[:3], Y[:3], 1), {"scatter": True}, "at least 4.*HalfNormal"),
        ((X, X), {}, "exactly on a line"),
        ((X, [1, "<0.3", 2, 3], 1), {}, "y is not a number in row 1.*<0.3"),
        ((X, np.ones((4, 1)), 1), {}, r"y must.*\(4, 1\)"),
        ((X, [1, [2, 3], 3, 4], 1), {}, "ragged"),
        ((X, np.array(Y) + 1j, 1), {}, "imaginary part"),
        ((np.arange(4).astype("M8[D]"), Y, 1), {}, "dates"),
        ((X, np.array(Y) * 1e200, 1), {}, "other units"),
        ((np.broadcast_to(1.0, 10**9), Y, 1), {}, "limit is 10,000,000"),
        ((X, Y, True), {}, "scatter=True"),
        ((X, Y, 1), {"priors": {"slope": dist.Delta(1.0)}}, "narrow Normal"),
        ((X, Y), {"priors": {"scatter": HUGE}}, "enable_x64"),
        ((X, X), {"priors": {"scatter": dist.Gamma(2.0)}}, "exactly on a line"),
        ((X, Y, 1), {"scatter": 0.5}, "True or False"),
        ((X, Y, 1), {"priors": {"slop": dist.Normal()}}, "Did you mean 'slope'"),
        ((X, Y, 1), {"priors": {"scatter": dist.HalfNormal()}}, "scatter=True"),
        ((X, Y, 1), {"priors": {"slope": (0, 1)}}, "NumPyro distribution"),
        ((X, Y, 1), {"priors": {"slope": dist.Poisson(1.0)}}, "continuous"),
        ((X, Y, 1), {"priors": {"slope": dist.Normal(np.zeros(2))}}, "one number"),
        ((X, Y, 1), {"priors": {"slope": dist.Normal(0, -1, validate_args=False)}}, "positive width"),
        ((X, Y, 1), {"priors": {"slope": dist.Uniform(-2, -1)}, "nonneg": True}, "allows no value"),
    ],
)
def test_bad_input_names_its_cause(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        sw.line(*arguments, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: sw.fit(m, "resampel"), "Did you mean 'resample'"),
        (lambda m: sw.compare(m, ["exct"]), "Did you mean 'exact'"),
        (lambda m: sw.fit(m)["slop"], "Did you mean 'slope'"),
        (lambda m: sw.best_fit(m)["scatter"], "Unknown parameter 'scatter'"),
        (lambda m: sw.fit(m, draws=0), "draws must"),
        (lambda m: sw.fit(m, draws=2.5), "draws must"),
        (lambda m: sw.fit(m, draws=10**12), "draws must"),
        (lambda m: sw.fit(m, "nuts", draws=10**8), "at most 10,000,000 for NUTS"),
        (lambda m: sw.fit(m, seed=-1), "seed must"),
        (lambda m: sw.fit(X), "made by sw.line"),
        (lambda m: sw.refit(m, np.ones((2, 5))), r"shape \(m, 16\)"),
        (lambda m: sw.refit(m, np.full((2, 16), np.nan)), "missing or infinite in rows 0, 1"),
        (lambda m: sw.refit(m, [np.ma.array(np.ones(16), mask=np.arange(16) == 3)]), "missing or infinite"),
        (lambda m: sw.compare(m, 3), "Unknown method 3"),
        (lambda m: sw.fit(sw.line(X, Y), "resample"), "no error bars"),
    ],
)
def test_bad_requests_name_their_cause(models, call, message):
    with pytest.raises(ValueError, match=message):
        call(models["line"])


def test_a_prior_mends_what_the_data_leave_open():
    same_x = sw.fit(sw.line([2] * 4, Y, 1, priors={"slope": dist.Normal(1, 3)}), seed=1)
    assert same_x["slope"].std() == pytest.approx(3, rel=0.04)
    three = sw.line(X[:3], Y[:3], 1, scatter=True, priors={"scatter": dist.HalfNormal(1)})
    assert np.isfinite(sw.fit(three).summary()["sd"]).all()


def test_points_exactly_on_a_line_are_fitted_where_the_posterior_is_proper():
    # The marginal is the prior times σ^-2, so log σ is normal with its mean moved by -2.
    fit = sw.fit(sw.line(X, X, priors={"scatter": dist.LogNormal(0.0, 1.0)}), seed=1)
    assert np.log(fit["scatter"]).mean() == pytest.approx(-2, abs=0.045)
    assert sw.fit(sw.line(X, np.negative(X), nonneg=True), seed=1)["scatter"].min() > 0.1

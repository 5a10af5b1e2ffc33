"""The measurement options at the door, and in what comes out: words, code, ArviZ and plots."""

import astropy.units as units
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from bias import sample
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.collections import PathCollection, PolyCollection

import slopewise as sw
from slopewise.model_code import model_code

X, Y, LIMITS = sample(12, 0, limits=0.3)
PLANE, ONES = np.column_stack([X, X[::-1] ** 2]), np.ones(12)
COV = 0.1 * 0.5 ** abs(np.subtract.outer(range(12), range(12)))
SKEW = (0.2, 0.4)


def code(*arguments, **options):
    return model_code(sw.line(*arguments, **options), "model")


def test_what_is_ordinary_after_all_is_the_ordinary_model():
    ordinary = sw.fit(sw.line(X, Y, 0.3, scatter=True), seed=1)
    model = sw.line(X, Y, (0.3, 0.3 * ONES), xerr=0, xycorr=0.5, limits=[""] * 12, outliers=False, scatter=True)
    np.testing.assert_array_equal(sw.fit(model, seed=1)["slope"], ordinary["slope"])


def test_nearly_equal_halves_and_tiny_errors_in_x_give_nearly_the_ordinary_likelihood():
    slopes = np.linspace(1, 3, 5)
    ordinary = sw.line(X, Y, 0.3).log_likelihood(slope=slopes, intercept=1)
    found = sw.line(X, Y, (0.3, 0.3 + 1e-10), xerr=1e-10).log_likelihood(slope=slopes, intercept=1, x_mean=0, x_sd=1)
    np.testing.assert_allclose(np.diff(found), np.diff(ordinary), atol=1e-5)


@pytest.mark.parametrize(
    "halves", [(0.2 * ONES, 0.4), np.array([0.2 * ONES, 0.4 * ONES]), [[0.2] * 12, [0.4] * 12], [[0.2], [0.4]]]
)
def test_forms_of_asymmetric_errors(halves):
    assert code(X, Y, halves, xerr=halves) == code(X, Y, SKEW, xerr=SKEW)


def test_two_points_take_a_pair_as_one_error_each():
    assert sw.best_fit(sw.line([0, 1], [0, 1], (0.3, 0.4))).cov[0, 0] == pytest.approx(0.25)


def test_forms_of_errors_in_a_plane():
    table, sds = pd.DataFrame(PLANE, columns=["a", "b"]), np.array([0.25, 0.5])
    expected = code(table, Y, 1, xerr=list(sds))
    for xerr in (
        np.tile(sds, (12, 1)),
        np.tile(np.diag(sds**2), (12, 1, 1)),
        {"b": 0.5, "a": 0.25},
        pd.Series({"b": 0.5, "a": 0.25}),
    ):
        assert code(table, Y, 1, xerr=xerr) == expected
    assert code(table, Y, cov=np.tile(np.diag([*sds**2, 1]), (12, 1, 1))) == expected


def test_errors_in_other_units_are_converted():
    assert code(X * units.km, Y, 0.3, xerr=(250 * units.m, 0.5 * units.km)) == code(X, Y, 0.3, xerr=(0.25, 0.5))


@given(
    st.lists(
        st.sampled_from([" Upper", "LOWER", "", None, np.nan, True, False, 0, 1.0, b"upper"]), min_size=6, max_size=6
    )
)
def test_spellings_of_limits(entries):
    words = ["lower" if each == "LOWER" else "upper" if each in (" Upper", True, b"upper") else "" for each in entries]
    expected = code(X, Y, 0.3, limits=words + [""] * 6)
    assert code(X, Y, 0.3, limits=entries + [""] * 6) == expected
    assert code(X, Y, 0.3, limits=pd.Series(entries + [""] * 6)) == expected


def test_a_masked_limit_is_a_detection():
    assert code(X, Y, 0.3, limits=np.ma.array(ONES > 0, mask=~LIMITS)) == code(X, Y, 0.3, limits=LIMITS)


@pytest.mark.slow
def test_a_missing_error_leaves_out_a_detection_but_not_a_limit():
    yerr, xerr = np.where(LIMITS, np.nan, 0.3), 0.5 * ONES
    yerr[np.flatnonzero(~LIMITS)[0]] = xerr[np.flatnonzero(~LIMITS)[1]] = np.nan
    fit = sw.fit(sw.line(X, Y, yerr, xerr=xerr, limits=LIMITS, scatter=True, outliers=True), draws=100, seed=1)
    assert fit.left_out == 2
    assert list(np.flatnonzero(np.isnan(fit.outlier_probability))) == list(np.flatnonzero(~LIMITS)[:2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"yerr": (-0.2, 0.4)}, r"yerr\[0\] is negative.*positive distances"),
        ({"yerr": np.ones((12, 2))}, r"yerr=\(minus, plus\)"),
        ({"yerr": (0, 0)}, "yerr is zero"),
        ({"yerr": (np.arange(12) % 2, 1 - np.arange(12) % 2)}, "one-sided.*scatter=True"),
        ({"xerr": [1, 2, 3]}, "xerr has 3"),
        ({"xerr": -ONES}, "xerr is negative"),
        ({"xerr": np.inf}, "xerr is infinite"),
        ({"y": 2 * X + 9 * np.eye(12)[3], "yerr": None, "outliers": True}, "Most of the points.*exactly on a line"),
        ({"x": np.c_[X, LIMITS], "xerr": [0.3, 0], "components": 2, "x_model": "joint"}, "repeated exact x"),
        ({"x": PLANE, "xerr": (PLANE**2,) * 3}, "xerr must have shape"),
        ({"xycorr": 0.5}, "needs both xerr and yerr"),
        ({"xerr": 1, "xycorr": 1}, "xycorr is not between"),
        ({"x_model": "york"}, "needs xerr"),
        ({"components": 2}, "needs xerr"),
        ({"xerr": 1, "components": 7}, "from 1 to 6"),
        ({"xerr": 1, "x_model": "York"}, "Did you mean 'york'"),
        ({"outliers": "t"}, "Unknown kind of outliers"),
        ({"limits": Y}, "limits is .* The limit's value goes in y"),
        ({"limits": ["?"] * 12}, "limits is '?'"),
        ({"limits": [True]}, "limits has 1"),
        ({"limits": ONES}, "Too few points.*12 that are limits"),
        ({"limits": LIMITS, "yerr": np.where(LIMITS, np.nan, 1)}, "A limit has no yerr.*scatter=True"),
        ({"xerr": 1, "x_model": "york", "limits": LIMITS}, "x_model='york' does not combine with limits"),
        ({"xerr": 1, "x_model": "york", "yerr": SKEW}, "'york' does not combine with asymmetric errors"),
        ({"xerr": 1, "x_model": "york", "yerr": None}, "'york' does not combine with a point with no yerr"),
        ({"xerr": 1, "x_model": "orthogonal", "outliers": True}, "'orthogonal' does not combine with outliers"),
        ({"yerr": None, "cov": COV, "outliers": "student"}, "cov does not combine with outliers='student'"),
        ({"yerr": None, "cov": COV, "xerr": 1, "xycorr": 0.1}, "xycorr and cov"),
        ({"yerr": None, "cov": np.ones((12, 3, 3))}, r"shape \(12, 2, 2\)"),
        ({"yerr": None, "cov": np.tile([[1, 2], [2, 1]], (12, 1, 1))}, "not between"),
        ({"x": PLANE, "xerr": (0.1, 0.2)}, "could be"),
        ({"x": PLANE, "xerr": ONES}, r"shape \(12, 2\)"),
        ({"x": PLANE, "xerr": 1, "xycorr": 0.8}, "not positive definite"),
        ({"x": PLANE, "xerr": 1, "names": ["x_sd", "b"]}, "named 'x_sd'"),
        ({"xerr": 1, "priors": {"x_sd": dist.ImproperUniform(dist.constraints.positive, (), ())}}, "must be proper"),
        ({"xerr": 1, "components": 2, "priors": {"x_mean[0]": dist.Normal(0, 1)}}, "Every component"),
        (
            {"x": np.arange(2001), "y": np.arange(2001), "yerr": None, "cov": np.eye(2001) + 0.1, "xerr": 1},
            "2,000 rows",
        ),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        sw.line(**{"x": X, "y": Y, "yerr": 0.3} | options)


def test_methods_and_makers_that_do_not_apply():
    with pytest.raises(ValueError, match=r"polynomial does not take xerr"):
        sw.polynomial(X, Y, 0.3, degree=2, xerr=0.5)
    for method in ("exact", "hmc"):
        with pytest.raises(ValueError, match=f"method='{method}' needs exact x"):
            sw.fit(sw.line(X, Y, 0.3, xerr=0.5), method)
    with pytest.raises(ValueError, match="this model has none"):
        sw.fit(sw.line(X, Y, 0.3), "metropolis")
    assert not hasattr(sw.fit(sw.line(X, Y, 0.3)), "outlier_probability")


@pytest.mark.parametrize(
    "options",
    [
        {
            "yerr": SKEW,
            "xerr": SKEW,
            "xycorr": 0.3,
            "limits": LIMITS,
            "outliers": True,
            "components": 2,
            "scatter": True,
        },
        {
            "yerr": 0.3,
            "outliers": True,
            "bounds": {"outlier_fraction": (0, 0.9)},
            "priors": {"outlier_sd": dist.HalfNormal(3)},
        },
        {"yerr": 0.3, "xerr": 0.5, "x_model": "orthogonal", "outliers": "student", "bounds": {"nu": (3, None)}},
        {"cov": COV, "xerr": 0.5, "limits": LIMITS},
        {"x": PLANE, "cov": np.tile(COV[:3, :3], (12, 1, 1)), "names": ["a", "b"]},
        {"x": PLANE, "yerr": 0.3, "xerr": [0.5, 0], "components": 2, "priors": {"x_slope": dist.Normal(0, 2)}},
        {"x": PLANE, "yerr": 0.3, "xerr": [0.5, 0], "x_model": "joint"},
    ],
)
def test_a_reports_code_makes_the_same_model(options):
    model, namespace = sw.line(**{"x": X, "y": Y} | options), {"sw": sw, "np": np, "dist": dist}
    exec(model_code(model, "again"), namespace)
    again = namespace["again"]
    assert again._repr_html_() == model._repr_html_()
    values = model.layout.split(np.linspace(0.3, 0.9, len(model.names)) + 3 * np.equal(model.names, "nu"))
    assert again.log_likelihood(**values) == pytest.approx(model.log_likelihood(**values), rel=1e-12)


@pytest.fixture(scope="module")
def everything():
    x, y, limits = sample(40, 2, limits=0.25, outliers=0.1)
    x = pd.DataFrame({"mass": x, "age": np.random.default_rng(0).normal(size=40)})
    model = sw.line(x, y, SKEW, xerr=[0.5, 0], xycorr=[0.3, 0], limits=limits, outliers=True, scatter=True)
    return sw.fit(model, seed=1), limits


@pytest.mark.slow
def test_names_and_arviz(everything):
    fit, limits = everything
    assert fit.converged
    np.testing.assert_array_equal(fit["mass"], fit["slope"][:, 0])
    assert {"x_mean[mass]", "x_slope[mass, age]", "outlier_fraction"} <= set(fit.summary().index)
    assert {"x_mean[b]", "x_corr[a, b]"} <= set(sw.line(PLANE, Y, 1, xerr=0.1, names=["a", "b"]).names)
    tree = fit.to_arviz(log_likelihood=True, posterior_predictive=True)
    assert tree["log_likelihood"]["y"].shape == tree["posterior_predictive"]["y"].shape == (4, 2500, 40)
    np.testing.assert_array_equal(tree["constant_data"]["limit"], limits)
    assert (tree["constant_data"]["xerr"].sel(slope_dim_0="mass") == 0.5).all()


@pytest.mark.slow
def test_a_plot_has_ellipses_arrows_and_shading(everything):
    fit, limits = everything
    ax = fit.plot().axes[0]
    (ellipses,) = [each for each in ax.collections if type(each) is PolyCollection]
    assert len(ellipses.get_paths()) == (~limits).sum()
    heights = ellipses.get_paths()[0].vertices[:, 1] - fit.model.data.y[~limits][0]
    assert (heights.min(), heights.max()) == pytest.approx((-0.2, 0.4), rel=0.01)
    (shaded,) = [each for each in ax.collections if isinstance(each, PathCollection)]
    np.testing.assert_array_equal(shaded.get_array(), np.sort(fit.outlier_probability))
    assert len(ax.lines[-1].get_xdata()) == limits.sum()
    assert "upper limit" in [label.get_text() for label in ax.get_legend().get_texts()]


@pytest.mark.slow
def test_a_report(everything, tmp_path):
    fit, _ = everything
    sw.compare({"posterior": fit, "by hand": sw.fit(fit.model, "resample", seed=1)}).save(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    for words in ("split normal", "drawn from a Gaussian", "At a limit", "no model of outliers", "limits=limits"):
        assert words in page


def test_a_gross_outlier_is_marked_at_the_edge():
    ax = sw.fit(sw.line(X, Y + 1e6 * np.eye(12)[3], 1.0, outliers=True), seed=1).plot().axes[0]
    assert ax.get_ylim()[1] < 20
    assert "1 far beyond the axes" in [label.get_text() for label in ax.get_legend().get_texts()]


def test_a_missing_correlation_of_a_zero_error_costs_no_row():
    assert sw.line(X, Y, 0.3, xerr=0.5 * LIMITS, xycorr=np.where(LIMITS, 0.3, np.nan)).left_out == 0

import numpy as np
import numpyro.distributions as dist
import oracles
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import slopewise as sw


@st.composite
def data(draw, n=16):
    """x, several y, and errors that may span decades."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    x = rng.normal(draw(st.sampled_from([0, 2, -2, 100])), 1, n)
    yerr = np.exp(rng.normal(0, draw(st.sampled_from([0, 0.5, 2])), n))
    slope, intercept, scatter = (
        draw(st.floats(-3, 3)),
        draw(st.floats(-3, 3)),
        draw(st.sampled_from([0, 1, 10])),
    )
    return x, slope * x + intercept + rng.normal(0, np.hypot(yerr, scatter), (3, n)), yerr


def assert_close(found, expected, x, sd):
    """To 1e-8 of the error bar."""
    errors = np.append(np.sqrt(np.diag(oracles.closed_form(x, x, sd)[1])), sd.min() / np.sqrt(len(x)))
    assert (np.abs(np.subtract(found, expected)) < 1e-8 * errors[: len(found)]).all()


def rows(model, ys):
    return zip(np.transpose(list(sw.refit(model, ys).values())), ys, strict=True)


@given(data())
def test_line_matches_lstsq(data):
    x, ys, yerr = data
    for found, y in rows(sw.line(x, ys[0], yerr), ys):
        assert_close(found, np.linalg.lstsq(np.column_stack([x / yerr, 1 / yerr]), y / yerr)[0], x, yerr)


@given(data())
def test_nonneg_matches_nnls(data):
    x, ys, yerr = data
    for found, y in rows(sw.line(x, ys[0], yerr, nonneg=True), ys):
        expected = optimize.nnls(np.column_stack([x / yerr, 1 / yerr]), y / yerr)[0]
        assert_close(found, expected, x, yerr)
        assert ((found == 0) == (expected == 0)).all()


@given(data(), st.floats(-2, 2), st.floats(0.01, 3))
def test_uniform_priors_are_bounds(data, start, width):
    x, ys, yerr = data
    priors = {"slope": dist.Uniform(start, start + width), "intercept": dist.Uniform(-1, 1)}
    for found, y in rows(sw.line(x, ys[0], yerr, priors=priors), ys):
        assert_close(found, oracles.bounded_fit(x, y, yerr, [start, -1], [start + width, 1]), x, yerr)


@pytest.mark.slow
@given(data(), st.booleans())
def test_scatter_matches_root_finding(data, nonneg):
    x, ys, yerr = data
    for found, y in rows(sw.line(x, ys[0], yerr, scatter=True, nonneg=nonneg), ys):
        expected = oracles.maximum_likelihood(x, y, yerr, 0 if nonneg else -np.inf)
        assert_close(found, expected, x, np.hypot(yerr, expected[2]))
        assert (found[2] == 0) == (expected[2] == 0)


def test_the_higher_of_two_peaks_in_scatter_wins():
    # Precise points ask for little scatter and rough ones for much. As the rough ones spread, the winner flips.
    rng = np.random.default_rng(0)
    x, yerr = rng.normal(size=16), np.repeat([0.01, 3.0], 8)
    ys = np.where(yerr < 1, 0.03, np.linspace(3, 30, 40)[:, None]) * rng.normal(size=16)
    found = sw.refit(sw.line(x, ys[0], yerr, scatter=True), ys)["scatter"]
    assert found == pytest.approx([oracles.maximum_likelihood(x, y, yerr)[2] for y in ys], rel=1e-9)
    assert found[0] < 0.1
    assert found[-1] > 5


@pytest.mark.parametrize("nonneg", [False, True])
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e20, 1e-21), (1e-20, 1e37)])
def test_units_change_nothing_else(hogg, nonneg, x_unit, y_unit):
    x, y, yerr = hogg
    plain = sw.best_fit(sw.line(x, y - 40, yerr / 2, scatter=True, nonneg=nonneg))
    scaled = sw.best_fit(sw.line(x * x_unit, (y - 40) * y_unit, yerr / 2 * y_unit, scatter=True, nonneg=nonneg))
    units = [y_unit / x_unit, y_unit, y_unit]
    assert np.divide(list(scaled.values()), units) == pytest.approx(list(plain.values()), rel=1e-11)


def test_julian_dates(hogg):
    _, y, yerr = hogg
    x = 2_460_000 + np.linspace(-30, 30, 16)
    mean, cov, chi2 = oracles.closed_form(x, y, yerr)
    best = sw.best_fit(sw.line(x, y, yerr))
    assert_close(list(best.values()), mean, x, yerr)
    assert best.cov == pytest.approx(cov, rel=1e-9)
    assert best.p_value == pytest.approx(stats.chi2.sf(chi2, 14), rel=1e-6)


def test_covariance_with_scatter_is_the_inverse_hessian(hogg):
    x, y, yerr = hogg
    best = sw.best_fit(sw.line(x, y, yerr / 3, scatter=True))
    peak, steps = np.array(list(best.values())), np.diag(np.sqrt(np.diag(best.cov)) * 1e-3)

    def f(p):
        return -stats.norm.logpdf(y, p[0] * x + p[1], np.hypot(yerr / 3, p[2])).sum()

    differences = [
        [f(peak + a + b) - f(peak + a - b) - f(peak - a + b) + f(peak - a - b) for a in steps] for b in steps
    ]
    assert best.cov == pytest.approx(steps @ np.linalg.inv(np.divide(differences, 4)) @ steps, rel=1e-3)


def test_no_error_bar_is_claimed_on_a_bound(models, hogg):
    x, y, yerr = hogg
    assert np.isnan(sw.best_fit(models["nonneg"]).cov).all()
    best = sw.best_fit(sw.line(x, y, 3 * yerr, scatter=True))
    assert best["scatter"] == 0
    assert np.isnan(best.cov[2]).all()
    assert best.cov[:2, :2] == pytest.approx(oracles.closed_form(x, y, 3 * yerr)[1])


def test_without_errors_the_scatter_is_the_rms_residual(hogg):
    x, y, _ = hogg
    slope, intercept = np.polyfit(x, y, 1)
    expected = [slope, intercept, np.std(y - slope * x)]
    assert list(sw.best_fit(sw.line(x, y)).values()) == pytest.approx(expected, rel=1e-11)


def test_one_exact_point_does_not_pull_the_scatter_to_zero(stars):
    x, y, yerr = stars
    assert sw.best_fit(sw.line(x, y, np.append(0, 4 * yerr[1:]) / 2, scatter=True))["scatter"] > 0.5


@pytest.mark.parametrize(("prior", "expected"), [(dist.Uniform(2.0, 3.0), 2.0), (dist.Uniform(0.1, 0.7), 0.7)])
def test_scatter_stays_within_its_prior(stars, prior, expected):
    assert sw.best_fit(sw.line(*stars, scatter=True, priors={"scatter": prior}))["scatter"] == expected


def test_a_gaussian_prior_is_one_more_row(hogg):
    x, y, yerr = hogg
    design, target = (
        np.vstack([np.column_stack([x / yerr, 1 / yerr]), [0, 1 / 5]]),
        np.append(y / yerr, 10 / 5),
    )
    expected = np.linalg.lstsq(design, target)[0]
    chi2 = ((target - design @ expected)[:-1] ** 2).sum()
    model = sw.line(x, y, yerr, priors={"intercept": dist.Normal(10, 5)})
    best = sw.best_fit(model)
    assert list(best.values()) == pytest.approx(expected)
    assert (best.chi2, best.dof) == (pytest.approx(chi2), 15)
    assert sw.best_fit(sw.line(x, y, yerr, priors={"intercept": dist.Normal(0, 1e6)})).dof == 14
    assert sw.refit(model, y)["intercept"] == pytest.approx(expected[1])


def test_chunks_keep_rows_in_order(models, hogg):
    offsets = np.arange(20_001.0)
    found = sw.refit(models["line"], hogg[1] + offsets[:, None])
    assert found["intercept"] == pytest.approx(34.04773 + offsets, abs=1e-5)
    assert sw.refit(models["line"], np.empty((0, 16)))["slope"].shape == (0,)

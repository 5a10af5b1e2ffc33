"""Optima, refits and simulations with measurement effects."""

import numpy as np
import numpyro.distributions as dist
import pytest
from bias import sample
from scipy import integrate, optimize, stats

import slopewise as sw

X, Y, LIMITS = sample(60, 0, scatter=1.0, limits=0.25)


def test_the_optimum_has_a_closed_form_for_equal_errors():
    """The measured points are then one Gaussian, whose moments less the errors' are those of the true points."""
    x, y, _ = sample(200, 0, scatter=1.0)
    best = sw.best_fit(sw.line(x, y, 0.3, xerr=0.5, xycorr=0.4, scatter=True))
    (xx, xy), (_, yy) = np.cov(x, y, ddof=0) - [[0.25, 0.06], [0.06, 0.09]]
    expected = [xy / xx, y.mean() - xy / xx * x.mean(), np.sqrt(yy - xy**2 / xx), x.mean(), np.sqrt(xx)]
    np.testing.assert_allclose(list(best.values()), expected, rtol=1e-6)
    assert best.cov[3, 3] == pytest.approx(x.var() / 200, rel=1e-4)
    assert best.chi2 == pytest.approx(200)


def test_the_optimum_with_limits_is_a_tobit_fit():
    def cost(values):
        z = (Y - values[0] * X - values[1]) / np.hypot(values[2], 0.3)
        terms = np.where(LIMITS, stats.norm.logcdf(z), stats.norm.logpdf(z) - np.log(np.hypot(values[2], 0.3)))
        return (values[1] / 0.5) ** 2 / 2 - terms.sum()

    expected = optimize.minimize(cost, [2, 1, 1], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-13}).x
    best = sw.best_fit(sw.line(X, Y, 0.3, limits=LIMITS, scatter=True, priors={"intercept": dist.Normal(0, 0.5)}))
    np.testing.assert_allclose(list(best.values()), expected, rtol=1e-6)
    hessian = optimize.approx_fprime(expected, lambda at: optimize.approx_fprime(at, cost, 1e-4), 1e-4)
    np.testing.assert_allclose(best.cov, np.linalg.inv(hessian), rtol=0.01, atol=1e-5)
    assert np.isnan(best.p_value)


def test_an_optimum_on_a_bound_is_exactly_there():
    best = sw.best_fit(sw.line(X, Y, 3.0, xerr=0.5, scatter=True))
    assert best["scatter"] == 0
    assert np.isnan(best.cov[2]).all()
    assert np.isfinite(best.cov[:2, :2]).all()
    best = sw.best_fit(sw.line(X, -Y, 0.3, xerr=0.5, scatter=True, bounds={"slope": (0, None)}))
    assert (best["slope"], best["intercept"]) == (0, pytest.approx(-Y.mean()))
    assert np.isnan(best.cov).all()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"xerr": 0.5, "limits": LIMITS}, {"outliers": True}], ids=["limits", "outliers"])
def test_a_refit_is_the_best_fit_of_that_y(options):
    priors = {"outlier_mean": dist.Normal(0, 5), "outlier_sd": dist.LogNormal(2, 1)} if "outliers" in options else {}
    ys = np.random.default_rng(0).normal(Y * [[1], [-3]] + 20 * ("outliers" in options) * np.eye(2, 60), 0.5)
    refits = sw.refit(sw.line(X, Y, 0.3, scatter=True, priors=priors, **options), ys)
    for k, y in enumerate(ys):
        best = sw.best_fit(sw.line(X, y, 0.3, scatter=True, priors=priors, **options))
        np.testing.assert_allclose([refits[name][k] for name in best], list(best.values()), rtol=1e-5, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["bootstrap", "pairs"])
def test_the_bootstraps_refit_the_whole_model(method):
    x, y, _ = sample(400, 0, scatter=1.0)
    fit = sw.fit(sw.line(x, y, 0.3, xerr=0.5, scatter=True), method, draws=600, seed=1)
    sd = fit.best.cov[0, 0] ** 0.5
    assert fit["slope"].mean() == pytest.approx(fit.best["slope"], abs=0.25 * sd)
    assert fit["slope"].std() == pytest.approx(sd, rel=0.15)
    assert not fit.is_posterior


@pytest.mark.parametrize("predictors", [1, 3])
def test_resampling_is_the_loop_that_people_write(predictors):
    rng = np.random.default_rng(0)
    x, yerr = np.column_stack([X, rng.normal(size=(60, 2))])[:, :predictors], rng.uniform(0.3, 1, 60)
    fit = sw.fit(sw.line(x, Y, yerr, xerr=0.5, xycorr=0.5 / predictors, limits=LIMITS), "resample", draws=4000, seed=1)
    correlation = np.eye(predictors + 1)
    correlation[-1, :-1] = correlation[:-1, -1] = 0.5 / predictors
    loop = []
    for u in rng.multivariate_normal(np.zeros(predictors + 1), correlation, (4000, 60)):
        rows = np.column_stack([x + 0.5 * u[:, :-1], np.ones(60), Y + yerr * u[:, -1]])[~LIMITS] / yerr[~LIMITS, None]
        loop.append(np.linalg.lstsq(rows[:, :-1], rows[:, -1])[0])
    for ours, theirs in zip([*fit["slope"].T, fit["intercept"]], np.transpose(loop), strict=True):
        assert stats.ks_2samp(ours, theirs).pvalue > 1e-3
    assert fit.keys() == ("slope", "intercept")
    assert "leave out the limits" in " ".join(fit.caveats)


def test_resampling_moves_a_value_toward_its_longer_half():
    draws = sw.fit(sw.linear([1.0], [5.0], (0.5, 2.0)), "resample", seed=1)["coef[0]"]
    cdf = lambda v: np.where(v < 5, 0.4 * stats.norm.cdf(v, 5, 0.5), 1 - 1.6 * stats.norm.sf(v, 5, 2))  # noqa: E731
    assert stats.kstest(draws, cdf).pvalue > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({"outliers": True}, {"outlier_fraction": 0.2, "outlier_mean": 2, "outlier_sd": 3}),
        ({"components": 2}, {"x_mean": [-1, 1], "x_sd": [0.3, 0.6], "x_weight": [0.4, 0.6]}),
        ({"outliers": "student"}, {"nu": 5}),
        ({"x_model": "orthogonal"}, {}),
    ],
    ids=["mixture", "components", "student", "orthogonal"],
)
def test_simulate_draws_y_from_the_likelihood_given_x(options, values):
    errors = {"yerr": (0.1, 0.8), "xerr": (0.9, 0.2), "xycorr": -0.6, "scatter": True} | options
    values = (
        {"slope": 2, "intercept": 1, "scatter": 0.3}
        | ({} if "x_model" in options else {"x_mean": 0, "x_sd": 0.7})
        | values
    )
    x, grid = np.array([0.4, -2, 0, 1, 2]), np.linspace(-25, 25, 2001)
    ys = sw.line(x, x**2, **errors).simulate(1, **values | {"intercept": np.ones(20_000)})
    density = np.exp(
        sw.line(np.append(0 * grid + 0.4, 0), np.append(grid, 0), **errors).pointwise_log_likelihood(**values)
    )
    cdf = integrate.cumulative_simpson(density[:-1], x=grid, initial=0)
    assert stats.kstest(ys[:, 0], lambda y: np.interp(y, grid, cdf / cdf[-1])).pvalue > 1e-3


def test_simulate_keeps_a_covariance():
    cov = 0.5 * 0.8 ** abs(np.subtract.outer(range(6), range(6)))
    model = sw.line(X[:6], Y[:6], cov=cov, xerr=0.5)
    ys = model.simulate(1, slope=np.full(40_000, 2), intercept=1, x_mean=0, x_sd=1)
    np.testing.assert_allclose(ys.mean(axis=0), 1 + 1.6 * X[:6], atol=0.025)
    np.testing.assert_allclose(np.cov(ys.T), cov + 0.8 * np.eye(6), atol=0.04)


@pytest.mark.parametrize("seed", range(4))
def test_a_mixture_with_no_error_bars_does_not_shrink_onto_two_points(seed):
    x = np.arange(20.0)
    y = 0.3 * x + np.random.default_rng(seed).normal(size=20)
    best = sw.best_fit(sw.line(x, y, outliers=True))
    assert best["slope"] == pytest.approx(np.polyfit(x, y, 1)[0], abs=0.1)
    assert best["scatter"] > 0.3


def test_the_error_of_the_slope_ignores_a_far_origin():
    found = [sw.best_fit(sw.line(X + origin, Y, 0.3, xerr=0.5, scatter=True)) for origin in (0, 2.46e6, 1.7e9)]
    np.testing.assert_allclose([best["slope"] for best in found], found[0]["slope"], rtol=1e-5)
    np.testing.assert_allclose([best.cov[0, 0] for best in found], found[0].cov[0, 0], rtol=0.01)


def test_a_value_near_its_bound_is_not_put_on_it():
    a, d, noise = np.random.default_rng(0).normal(size=(3, 100))
    best = sw.best_fit(sw.line(np.column_stack([a, a + 0.01 * d]), a + 3 * d + 0.1 * noise, 0.1, xerr=1e-4))
    assert 1 - best["x_corr"][0] == pytest.approx(1 - np.corrcoef(a, a + 0.01 * d)[0, 1], rel=0.01)
    assert best.p_value > 0.01


def test_hard_limits_at_zero_scatter_and_in_a_covariance():
    x, y, yerr = np.arange(6.0), np.array([1, 1.1, 1.9, 3, 4.1, 5]), np.array([np.nan, 1, 1, 1, 1, 1])
    model = sw.line(x, y, yerr, limits=x == 0, scatter=True)
    expected = stats.norm.logpdf(y - x)[1:].sum()
    assert model.log_likelihood(slope=1, intercept=0, scatter=0) == pytest.approx(expected)
    model = sw.line(x, y, cov=np.outer(yerr, yerr) * (0.5 + 0.5 * np.eye(6)), limits=x == 0, scatter=True)
    truth = {"slope": 1, "intercept": 1, "scatter": 1}
    assert sw.calibrate(model, "resample", truth=truth, trials=50, draws=400, seed=1).trials == 50

"""The default assumptions of models with errors in x or outliers, against closed forms and enumeration."""

import astropy.units as units
import numpy as np
import numpyro.distributions as dist
import pytest
from mixture_oracle import enumerate_slope_posterior
from scipy import stats

import slopewise as sw
from slopewise.inference.convergence import mcse

LEVELS = np.array([0.005, 0.025, 0.16, 0.5, 0.84, 0.975, 0.995])
SEVEN_X = np.array([-2.45, -1.87, -1.43, -1.21, 0.6, 1.37, 1.89])
SEVEN_Y = np.array([3.09, 3.32, 3.18, 4.48, 5.38, 6.82, 4.6])
LINE = {"intercept": 0.5, "scatter": 0.4}


def assert_matches_cdf(chains, compute_cdf):
    thresholds = np.quantile(chains, LEVELS)
    for threshold, level, expected in zip(thresholds, LEVELS, compute_cdf(thresholds), strict=True):
        assert abs(level - expected) < 4 * mcse(1.0 * (chains < threshold)) + 0.001


def simulate_groups(row_count, seed=0, xerr=0.5):
    """The slope is 2, and group 1 has x higher by 3 and y lower by 1 at a given x."""
    rng, group = np.random.default_rng(seed), 1.0 * (np.arange(row_count) % 3 == 0)
    true_x = rng.normal(3 * group, 1)
    return rng.normal(true_x, xerr), rng.normal(2 * true_x - group + 0.5, 0.5), group


def build_interaction(x, group, xerr=0.5):
    return {"x": np.c_[x * group, x * (1 - group), group], "xerr": xerr * np.c_[group, 1 - group, 0 * group]}


def compute_log_density(x, y, x_mean, x_sd, slope, offset):
    """Of measured x and y, with errors of 0.5 and 0.3 and the scatter of LINE."""
    cov = x_sd**2 * np.outer([1, slope], [1, slope]) + np.diag([0.25, 0.09 + 0.16])
    return stats.multivariate_normal(cov=cov).logpdf(np.c_[x - x_mean, y - slope * x_mean - offset])


def test_the_likelihood_is_conditional_on_exact_predictors():
    x, y, group = simulate_groups(12)
    model = sw.line(np.c_[group, x], y, 0.3, xerr=[0, 0.5], scatter=True, names=["group", "mass"])
    assert model.names[4:] == ("x_mean[mass]", "x_sd[mass]", "x_slope[mass, group]")
    actual = model.pointwise_log_likelihood(slope=[-1, 2], **LINE, x_mean=[1.1], x_sd=[0.9], x_slope=[2.5])
    expected = compute_log_density(x, y, 1.1 + 2.5 * (group - group.mean()), 0.9, 2, 0.5 - group)
    np.testing.assert_allclose(actual, expected, rtol=1e-9)


def test_the_zeros_of_an_interaction_are_not_data():
    x, y, group = simulate_groups(12)
    model = sw.line(y=y, yerr=0.3, scatter=True, **build_interaction(x, group))
    actual = model.pointwise_log_likelihood(slope=[2, 1.5, -1], **LINE, x_mean=[3, 0.2], x_sd=[0.9, 1.2])
    expected = np.where(
        group, compute_log_density(x, y, 3, 0.9, 2, -0.5), compute_log_density(x, y, 0.2, 1.2, 1.5, 0.5)
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-9)


def test_repeated_exact_values_of_a_line_are_conditioned_on():
    x, y, group = simulate_groups(12)
    x = np.where(group, 7.0, x)
    model = sw.line(x, y, 0.3, xerr=0.5 * (1 - group), scatter=True)
    actual = model.pointwise_log_likelihood(slope=2, **LINE, x_mean=0.2, x_sd=1.2)
    expected = np.where(group, stats.norm.logpdf(y, 14.5, 0.5), compute_log_density(x, y, 0.2, 1.2, 2, 0.5))
    np.testing.assert_allclose(actual, expected, rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("has_interaction", [False, True])
def test_slopes_are_unbiased_where_x_depends_on_the_group(has_interaction):
    x, y, group = simulate_groups(240)
    columns = build_interaction(x, group) if has_interaction else {"x": np.c_[x, group], "xerr": [0.5, 0]}
    fit = sw.fit(sw.line(y=y, yerr=0.3, scatter=True, **columns), seed=1)
    mean, sd = fit.estimate("slope")
    assert fit.is_posterior
    assert (abs(mean - ([2, 2, -1] if has_interaction else [2, -1])) < 3 * sd).all()
    assert np.isfinite(fit.best.cov[0, 0])


def test_simulation_is_conditional_on_exact_predictors():
    x, y, group = simulate_groups(12)
    plane = sw.line(np.c_[x, group], y, 0.3, xerr=[0.5, 0], scatter=True)
    interaction = sw.line(y=y, yerr=0.3, scatter=True, **build_interaction(x, group))
    common = {"intercept": np.full(20_000, 0.5), "scatter": 0.4}
    for simulated in (
        plane.simulate(1, slope=[2, -1], x_mean=[1], x_sd=[1], x_slope=[3], **common),
        interaction.simulate(1, slope=[2, 2, -1], x_mean=[3, 0], x_sd=[1, 1], **common),
    ):
        expected = 2 * (3 * group + 0.8 * (x - 3 * group)) - group + 0.5
        np.testing.assert_allclose(simulated.mean(axis=0), expected, atol=4 * np.sqrt(1.05 / 20_000))
        np.testing.assert_allclose(simulated.var(axis=0), 0.25 + 4 * 0.2, rtol=0.04)


@pytest.mark.slow
def test_calibration_with_an_exact_predictor():
    x, y, group = simulate_groups(24)
    model = sw.line(
        np.c_[x, group],
        y,
        0.3,
        xerr=[0.5, 0],
        scatter=True,
        priors={"slope": dist.Normal(1, 1), "intercept": dist.Normal(0, 1), "scatter": dist.LogNormal(-0.7, 0.3)},
    )
    assert sw.calibrate(model, trials=50, draws=2000, seed=1).passed


def test_the_population_has_the_units_of_its_own_predictors():
    x, y, group = simulate_groups(12)
    model = sw.line({"t": group * units.s, "d": x * units.km}, y, 0.3, xerr=[0, 0.5])
    assert [model.units[name] for name in ("x_mean[d]", "x_sd[d]", "x_slope[d, t]")] == ["km", "km", "km / s"]


@pytest.mark.parametrize("term", ["interaction", "square", "centred"])
def test_a_column_that_shares_an_error_is_refused(term):
    x, y, group = simulate_groups(30)
    factor = {"interaction": group, "square": x, "centred": np.linspace(-1, 1, 30)}[term]
    design = np.c_[x, group if term == "square" else factor, (x - (term == "centred")) * factor]
    with pytest.raises(ValueError, match="Column 2 of x is computed from column"):
        sw.line(design, y, 0.3, xerr=0.5 * np.c_[np.ones(30), np.zeros(30), abs(factor)])


@pytest.mark.slow
@pytest.mark.parametrize(("row_count", "x_model"), [(4, "population"), (5, "population"), (5, "york")])
def test_negligible_xerr_gives_the_posterior_of_exact_x(row_count, x_model):
    x, y = np.arange(1.0, 6)[:row_count], np.array([1.3, 0.2, 2.9, 1.1, 2.4])[:row_count]
    fit = sw.fit(sw.line(x, y, 1e-3, xerr=1e-6, scatter=True, x_model=x_model), seed=1)
    regression, dof = stats.linregress(x, y), row_count - 3
    assert fit.is_posterior
    assert_matches_cdf(
        fit.chains("slope"), stats.t(dof, regression.slope, regression.stderr * np.sqrt(1 + 1 / dof)).cdf
    )
    assert "A default prior affects" not in str(fit)


@pytest.mark.slow
def test_the_interval_of_x_sd_covers_with_six_points():
    ranks = []
    for seed in range(60):
        rng = np.random.default_rng(seed)
        true_x = rng.normal(0, 1, 6)
        model = sw.line(rng.normal(true_x, 0.4), rng.normal(true_x, 0.7), 0.3, xerr=0.4, scatter=True)
        ranks.append(np.mean(sw.fit(model, "metropolis", draws=1000, seed=1)["x_sd"] < 1))
    for level in (0.68, 0.95):
        assert abs(np.mean(abs(np.subtract(ranks, 0.5)) < level / 2) - level) < 3 * np.sqrt(level * (1 - level) / 60)


@pytest.mark.parametrize(
    ("yerr", "scatter"), [(0.7, False), (0.003, False), pytest.param(0.7, True, marks=pytest.mark.slow)]
)
def test_a_mixture_of_few_points_against_enumeration(yerr, scatter):
    fit = sw.fit(sw.line(SEVEN_X, SEVEN_Y, yerr, outliers=True, scatter=scatter), seed=1)
    assert fit.is_posterior
    assert_matches_cdf(
        fit.chains("slope"), enumerate_slope_posterior(SEVEN_X, SEVEN_Y, yerr, scatter=scatter).compute_cdf
    )
    assert "A default prior affects slope" in str(fit)


@pytest.mark.slow
def test_a_mixture_has_the_variance_of_its_tails():
    priors = {"slope": dist.Normal(0, 5), "intercept": dist.Normal(0, 10)}
    priors |= {"outlier_mean": dist.Normal(5, 5), "outlier_sd": dist.Uniform(1, 10)}
    prior = np.zeros(2), np.diag([25.0, 100.0]), stats.norm(5, 5), stats.uniform(1, 9)
    expected = enumerate_slope_posterior(SEVEN_X, SEVEN_Y, 0.7, prior=prior)
    fit = sw.fit(sw.line(SEVEN_X, SEVEN_Y, 0.7, outliers=True, priors=priors), draws=100_000, seed=1)
    squares = (fit.chains("slope") - fit["slope"].mean()) ** 2
    assert abs(squares.mean() - expected.compute_sd() ** 2) < 4 * mcse(squares) < 0.04
    assert "A default prior affects" not in str(fit)


@pytest.mark.slow
def test_a_mixture_with_a_mode_for_each_pair_of_points():
    rng = np.random.default_rng(0)
    x, y = np.linspace(0, 1, 14) + rng.normal(0, 0.01, 14), rng.normal(0, 1, 14)
    fit = sw.fit(sw.line(x, y, 0.002, outliers=True), seed=1)
    assert fit.is_posterior
    assert_matches_cdf(fit.chains("slope"), enumerate_slope_posterior(x, y, 0.002, max_inliers=5).compute_cdf)


def test_default_priors_that_the_data_outweigh_are_not_reported():
    rng, x = np.random.default_rng(0), np.linspace(0, 10, 120)
    y = np.where(np.arange(120) % 4, rng.normal(2 * x, 0.3), rng.normal(10, 15, 120))
    assert "efault prior" not in str(sw.fit(sw.line(x, y, 0.3, outliers=True), seed=1))


@pytest.mark.slow
def test_the_default_bound_on_the_scatter_is_reported():
    x = np.arange(12.0)
    y = x + np.random.default_rng(0).normal(0, 1, 12) * (x % 2)  # half of the points are exactly collinear
    assert "A default lower bound" in str(sw.fit(sw.line(x, y, outliers=True), seed=1))
    assert "A default lower bound" not in str(
        sw.fit(sw.line(x, y, outliers=True, bounds={"scatter": (0.1, None)}), seed=1)
    )


@pytest.mark.slow
def test_a_mixture_with_more_modes_than_components_is_not_the_posterior(monkeypatch):
    monkeypatch.setattr("slopewise.inference.search.mixture_tails.MAX_TERMS", 2)
    rng = np.random.default_rng(0)
    fit = sw.fit(sw.line(rng.uniform(0, 1, 12), rng.normal(0, 1, 12), 1e-5, outliers=True), draws=1000, seed=1)
    assert not fit.is_posterior
    assert "may have missed one" in " ".join(fit.caveats)

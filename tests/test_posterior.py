"""`exact` and `nuts` against quadrature, where each is hardest."""

import numpy as np
import numpyro.distributions as dist
import oracles
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro.distributions.transforms import AffineTransform
from oracles import LEVELS, assert_follows, quantiles_of
from scipy import stats

import slopewise as sw


@pytest.fixture(params=["exact", "nuts"])
def check(request):
    def check(model, expected):
        fit = sw.fit(model, request.param, draws=200_000 if request.param == "exact" else 12_000, seed=1)
        assert fit.is_posterior
        for name, quantiles in expected.items():
            assert_follows(fit[name], quantiles)

    return check


def nonneg_quantiles(x, y, yerr, **reaches):
    grids = {name: np.linspace(0, reach, 40_001) for name, reach in reaches.items()}
    return {name: quantiles_of(grid, oracles.nonneg_marginal(x, y, yerr, name, grid)) for name, grid in grids.items()}


def test_the_check_fails_a_wrong_sampler(models, hogg):
    x, y, yerr = hogg
    expected = nonneg_quantiles(x, y - 40, yerr, intercept=120)["intercept"]
    mean, cov, _ = oracles.closed_form(x, y - 40, yerr)
    centred_on_the_optimum = np.abs(np.random.default_rng(0).normal(0, cov[1, 1] ** 0.5, 12_000))
    assert mean[1] < 0
    with pytest.raises(AssertionError):
        assert_follows(centred_on_the_optimum, expected)


@pytest.mark.parametrize("sds", [-3, 0, 5, 50, 5000])
def test_bound_in_the_tail(check, hogg, sds):
    x, y, yerr = hogg
    y = y - 34.04773 - sds * 18.24617
    y = y + x * max(sds, 0)  # keeps the slope off its own bound
    expected = nonneg_quantiles(x, y, yerr, intercept=300 / max(sds, 1))
    check(sw.line(x, y, yerr, nonneg=True), expected)


def test_both_bounds_in_the_tail(check, hogg):
    x, y, yerr = hogg
    check(sw.line(x, -y, yerr, nonneg=True), nonneg_quantiles(x, -y, yerr, slope=0.01, intercept=2))


@pytest.mark.parametrize("trend", [1, -1])
def test_julian_dates_with_bounds(check, hogg, trend):
    # The allowed part of the ridge is a sliver, a millionth of its length.
    _, y, yerr = hogg
    x = 2_460_000 + trend * np.linspace(-30, 30, 16)
    check(sw.line(x, y, yerr, nonneg=True), nonneg_quantiles(x, y, yerr, slope=2e-4, intercept=500))


@pytest.mark.parametrize(("origin", "unit"), [(2_460_000, 1), (0, 1e-21), (0, 1e37), (1.7e9, 1e37)])
@pytest.mark.parametrize("scatter", [False, True])
def test_extreme_scales(check, stars, origin, unit, scatter):
    x, y, yerr = origin + 10 * (stars[0] - 5), stars[1] * unit, stars[2] * unit
    if scatter:
        expected = oracles.scatter_posterior(x, y, yerr, np.linspace(0.5, 3, 600) * unit)
    else:
        mean, cov, _ = oracles.closed_form(x, y, yerr)
        expected = {"intercept": stats.norm.ppf(LEVELS, mean[1], cov[1, 1] ** 0.5)}
    check(sw.line(x, y, yerr, scatter=scatter), expected)


@pytest.mark.parametrize("inflation", [1, 10, 1e6])
def test_scatter_piled_up_at_zero(check, hogg, inflation):
    x, y, yerr = hogg[0], hogg[1], hogg[2] * inflation
    check(
        sw.line(x, y, yerr, scatter=True),
        oracles.scatter_posterior(x, y, yerr, np.linspace(0, 5, 2000) * yerr.mean()),
    )


@pytest.mark.parametrize("n", [4, 5])
def test_few_points(check, hogg, n):
    x, y, yerr = (column[:n] for column in hogg)
    check(
        sw.line(x, y, yerr, scatter=True),
        oracles.scatter_posterior(x, y, yerr, np.geomspace(1e-4, 1e9, 3000)),
    )


def test_no_errors_gives_students_t(check, hogg):
    x, y = hogg[0][:5], hogg[1][:5]
    mean, cov, rss = oracles.closed_form(x, y, np.ones(5))
    expected = {
        "slope": stats.t.ppf(LEVELS, 2, mean[0], np.sqrt(cov[0, 0] * rss / 2)),
        "scatter": np.sqrt(rss / stats.chi2.isf(LEVELS, 2)),
    }
    check(sw.line(x, y), expected)


def test_some_points_without_errors(check, hogg):
    x, y, yerr = hogg[0], hogg[1], np.append([0, 0], hogg[2][2:])
    check(sw.line(x, y, yerr, scatter=True), oracles.scatter_posterior(x, y, yerr, np.linspace(1e-4, 150, 2000)))


@pytest.mark.slow
@pytest.mark.parametrize("offset", [40, 200, 1000])
def test_bounds_and_scatter_together(check, hogg, offset):
    # The further the intercept is pushed below zero, the more the scatter must grow to explain the data.
    x, y, yerr = hogg[0], hogg[1] - offset, hogg[2]
    grid, scatters = np.geomspace(1e-3, 3000, 1500), np.geomspace(1e-3, 3000, 1500)
    expected = oracles.nonneg_scatter_posterior(x, y, yerr, "intercept", grid, scatters)
    check(sw.line(x, y, yerr, nonneg=True, scatter=True), expected)


SCATTER_PRIORS = {
    "half-Cauchy": (dist.HalfCauchy(0.1), stats.halfcauchy(0, 0.1)),
    "needle": (dist.LogNormal(np.log(5.0), 1e-3), stats.lognorm(1e-3, 0, 5)),
    "edges": (dist.Uniform(1.0, 1.2), stats.uniform(1, 0.2)),
    "cut normal": (dist.Normal(-1.0, 0.2), stats.norm(-1, 0.2)),
    "pole at zero": (dist.Gamma(0.5, 2.0), stats.gamma(0.5, 0, 0.5)),
    "half-t": (dist.TruncatedDistribution(dist.StudentT(3.0, 0.0, 0.5), low=0.0), stats.t(3, 0, 0.5)),
    "shifted": (dist.TransformedDistribution(dist.Exponential(1.0), AffineTransform(1.3, 1.0)), stats.expon(1.3)),
    "log-uniform": (dist.LogUniform(1.25, 100.0), stats.loguniform(1.25, 100)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SCATTER_PRIORS)
def test_priors_on_the_scatter(check, stars, name):
    prior, twin = SCATTER_PRIORS[name]
    low, high = twin.ppf([1e-12, 1 - 1e-12]) if name in ("needle", "edges") else (max(twin.ppf(0), 0.3), 3)
    expected = oracles.scatter_posterior(*stars, np.linspace(low + 1e-9, high - 1e-9, 1500), twin.logpdf)
    check(sw.line(*stars, scatter=True, priors={"scatter": prior}), expected)


@pytest.mark.slow
def test_exact_weighs_separate_peaks(stars):
    centres, widths, weights = np.array([1.1, 1.6]), np.array([0.002, 0.004]), np.array([0.4, 0.6])
    prior = dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(centres, widths))
    model = sw.line(*stars, scatter=True, priors={"scatter": prior})
    grid = np.concatenate(
        [centre + width * np.linspace(-9, 9, 400) for centre, width in zip(centres, widths, strict=True)]
    )
    expected = oracles.scatter_posterior(
        *stars, grid, lambda s: np.log(stats.norm.pdf(s[:, None], centres, widths) @ weights)
    )
    assert_follows(sw.fit(model, draws=100_000, seed=1)["scatter"], expected["scatter"])
    # Chains can't cross between the peaks, and must say so.
    chains = sw.fit(model, "nuts", draws=1000, seed=1)
    assert not chains.is_posterior
    assert str(chains).startswith("NOT CONVERGED")
    assert sw.compare(model, "exact", draws=1000, seed=1).verdicts == {"exact": "inconclusive"}


def test_a_vague_gamma_prior_keeps_its_mass_near_zero(hogg):
    x, y, yerr = hogg
    scatter = sw.fit(sw.line(x, y, yerr, scatter=True, priors={"scatter": dist.Gamma(0.01, 0.01)}), seed=1)["scatter"]
    small = scatter[scatter < 1e-3]  # where the likelihood is flat, and the prior a power law
    assert np.mean(small < 1e-53) == pytest.approx(1e-50**0.01, abs=0.025)


@pytest.mark.slow
def test_gaussian_priors_are_rows_that_scatter_does_not_widen(check, hogg):
    x, y, yerr = (column[:5] for column in hogg)
    design, mean, sd = np.column_stack([x, np.ones(5)]), np.array([1.0, 50.0]), np.array([0.2, 30.0])
    grid = np.geomspace(0.01, 1e5, 1500)
    covs = [design * sd**2 @ design.T + np.diag(yerr**2 + s**2) for s in grid]
    evidence = np.array([stats.multivariate_normal.logpdf(y, design @ mean, cov) for cov in covs])
    priors = {"slope": dist.Normal(mean[0], sd[0]), "intercept": dist.Normal(mean[1], sd[1])}
    check(sw.line(x, y, yerr, scatter=True, priors=priors), {"scatter": quantiles_of(grid, evidence)})


def slope_quantiles(hogg, twin, grid):
    mean, cov, _ = oracles.closed_form(*hogg)
    return {"slope": quantiles_of(grid, stats.norm.logpdf(grid, mean[0], cov[0, 0] ** 0.5) + twin.logpdf(grid))}


@pytest.mark.parametrize(
    ("prior", "twin", "ends"),
    [
        (dist.Uniform(2.3, 2.5), stats.uniform(2.3, 0.2), (2.3, 2.5)),
        (dist.Uniform(-9.0, -8.0), stats.uniform(-9, 1), (-8.03, -8)),
        (dist.Uniform(1.0, 1.000001), stats.uniform(1, 1e-6), (1, 1.000001)),
        (dist.ImproperUniform(dist.constraints.less_than(2.1), (), ()), stats.uniform(0, 3), (1, 2.1)),
        (dist.HalfNormal(0.3), stats.halfnorm(0, 0.3), (1, 3)),
        (dist.TruncatedNormal(2.0, 0.1, high=2.1), stats.norm(2, 0.1), (1, 2.1)),
    ],
)
def test_flat_and_gaussian_priors_with_a_range(check, hogg, prior, twin, ends):
    grid = np.linspace(ends[0] + 1e-14, ends[1] - 1e-14, 20_001)
    check(sw.line(*hogg, priors={"slope": prior}), slope_quantiles(hogg, twin, grid))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("prior", "twin", "ends"),
    [
        (dist.Laplace(2.0, 0.05), stats.laplace(2, 0.05), (1, 3)),
        (dist.Cauchy(0.0, 1e-3), stats.cauchy(0, 1e-3), (1, 3)),
        (dist.Levy(2.3, 0.05), stats.levy(2.3, 0.05), (2.3001, 3)),
        (dist.TransformedDistribution(dist.Beta(2.0, 2.0), AffineTransform(2.0, -1.0)), stats.beta(2, 2, 1), (1, 2)),
        (dist.LogNormal(0.0, 1e-4), stats.lognorm(1e-4), (0.999, 1.001)),
    ],
)
def test_auto_runs_nuts_for_other_priors(hogg, prior, twin, ends):
    model = sw.line(*hogg, priors={"slope": prior})
    fit = sw.fit(model, seed=1)
    assert (fit.method, fit.is_posterior) == ("nuts", True)
    assert_follows(fit["slope"], slope_quantiles(hogg, twin, np.linspace(*ends, 20_001))["slope"])
    with pytest.raises(ValueError, match=f"slope has a {type(prior).__name__} prior"):
        sw.fit(model, "exact")
    assert not sw.fit(model, "resample", draws=100).is_posterior
    assert "ignoring the shape of the prior on the slope" in str(fit)


def test_resampling_perturbs_gaussian_priors_too(hogg):
    fit = sw.fit(sw.line(*hogg, priors={"slope": dist.Normal(2.0, 0.05)}), "resample", draws=100_000, seed=1)
    assert fit.is_posterior
    assert_follows(fit["slope"], slope_quantiles(hogg, stats.norm(2, 0.05), np.linspace(1, 3, 20_001))["slope"])


@pytest.mark.slow
def test_a_million_points():
    rng = np.random.default_rng(0)
    x, yerr = rng.normal(size=10**6), rng.uniform(0.2, 1, 10**6)
    y = 2 * x + 1 + rng.normal(0, np.hypot(yerr, 0.7))
    fit = sw.fit(sw.line(x, y, yerr, scatter=True), draws=100_000, seed=1)
    grid = np.linspace(0.694, 0.706, 7)
    fine = np.linspace(grid[0], grid[-1], 5000)
    smooth = np.polynomial.Polynomial.fit(grid, [oracles.log_evidence(x, y, yerr, s) for s in grid], 5)
    assert_follows(fit["scatter"], quantiles_of(fine, smooth(fine)))
    mean, cov, _ = oracles.closed_form(x, y, np.hypot(yerr, 0.7))
    oracles.assert_moments(fit["slope"], mean[0], cov[0, 0] ** 0.5, slack=0.01)
    assert len(np.unique(fit["scatter"])) > 99_990


def test_exact_draws_are_independent_and_coefficients_follow_their_scatter(hogg):
    x, y = hogg[0][:5], hogg[1][:5]
    fit = sw.fit(sw.line(x, y), draws=400_000, seed=1)
    mean, cov, _ = oracles.closed_form(x, y, np.ones(5))
    z = (fit["slope"] - mean[0]) / (fit["scatter"] * cov[0, 0] ** 0.5)
    oracles.assert_moments(z[np.argsort(fit["scatter"])[-4000:]], 0, 1)
    oracles.assert_moments(z, 0, 1)
    assert abs(stats.spearmanr(fit["scatter"][1:], fit["scatter"][:-1]).statistic) < 4.5 / 400_000**0.5


@settings(max_examples=25)
@given(st.integers(0, 2**32), st.floats(-5, 5), st.floats(-3, 3), st.floats(-3, 3))
def test_exact_with_bounds_matches_quadrature(seed, centre, slope, intercept):
    rng = np.random.default_rng(seed)
    x, yerr = rng.normal(centre, 1, 16), rng.uniform(0.5, 2, 16)
    y = rng.normal(slope * x + intercept, yerr)
    fit = sw.fit(sw.line(x, y, yerr, nonneg=True), draws=20_000, seed=seed)
    reaches = {name: 3 * fit[name].max() for name in fit.names}
    for name, quantiles in nonneg_quantiles(x, y, yerr, **reaches).items():
        assert_follows(fit[name], quantiles)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "hmc"])
@pytest.mark.parametrize("seed", range(3))
def test_chains_that_miss_a_peak_have_not_converged(method, seed):
    prior = dist.MixtureSameFamily(dist.Categorical(np.array([0.5, 0.5])), dist.Normal(np.array([1.0, 5.0]), 0.05))
    fit = sw.fit(sw.linear([1], [2.5], 1, priors={"coef": prior}, nonneg=True), method, draws=4000, seed=seed)
    assert not fit.converged or np.mean(fit["coef"] > 3) == pytest.approx(0.12, abs=0.05)

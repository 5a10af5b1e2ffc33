"""Posteriors with errors in x, asymmetric errors, limits and outliers."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from arviz_base import from_dict
from bias import DEFAULTS, judge, sample
from numpyro.infer import MCMC, NUTS
from scipy import stats
from scipy.special import logsumexp

import slopewise as sw
from slopewise.inference.convergence import mcse

HOGG = sw.datasets.hogg2010()


def assert_mean(draws, expected, slack=0.0):
    """Of any function of a fit's chains."""
    assert abs(draws.mean() - expected) < 4 * mcse(draws.astype(float)) + slack


def grid_posterior(log_density, *axes):
    grids = np.meshgrid(*axes, indexing="ij", sparse=True)
    heights = log_density(*grids)
    return grids, np.exp(heights - logsumexp(heights))


def reach(x, y, yerr, slope, intercept):
    width = 10 * np.hypot(np.sqrt(np.mean((y - np.median(y)) ** 2)), np.median(yerr) / 3)
    return -sum((slope * each + intercept - np.median(y)) ** 2 for each in x) / len(x) / width**2 / 2, width / 10


def mixture_by_brute_force(x, y, yerr, slopes, heights):
    """The posterior on a grid in all five parameters, and each point's chance of being an outlier."""
    pivot, (_, spread) = x.mean(), reach(x, y, yerr, 0, 0)

    def terms(k, slope, height, fraction, mean, log_sd):
        inlier = (1 - fraction) * stats.norm.pdf(y[k], slope * (x[k] - pivot) + height, yerr[k])
        return inlier, fraction * stats.norm.pdf(y[k], mean, np.hypot(yerr[k], np.exp(log_sd)))

    def log_density(slope, height, fraction, mean, log_sd):
        prior = stats.norm.logpdf(mean, np.median(y), 2 * spread) + stats.norm.logpdf(log_sd, np.log(2 * spread), 1)
        prior = prior + reach(x, y, yerr, slope, height - slope * pivot)[0]
        return prior + sum(np.log(sum(terms(k, slope, height, fraction, mean, log_sd)) + 1e-300) for k in range(len(x)))

    means, log_sds = (
        np.median(y) + spread * np.linspace(-2.5, 2.5, 21),
        np.log(spread) + np.log(0.2) + (np.arange(11) + 0.5) * 0.4,
    )
    grids, mass = grid_posterior(log_density, slopes, heights, (np.arange(10) + 0.5) / 20, means, log_sds)
    chances = [(mass * b / (a + b + 1e-300)).sum() for a, b in (terms(k, *grids) for k in range(len(x)))]
    return grids[0].ravel(), mass.sum(axis=(1, 2, 3, 4)), chances


@pytest.fixture(scope="module")
def hogg_on_a_grid():
    return mixture_by_brute_force(
        *HOGG[["x", "y", "yerr"]].to_numpy(float).T, np.arange(-1.5, 3.6, 0.08), np.arange(370, 470, 4)
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_hoggs_outliers_against_brute_force(hogg_on_a_grid, method):
    slopes, mass, chances = hogg_on_a_grid
    fit = sw.fit(sw.line(HOGG.x, HOGG.y, HOGG.yerr, outliers=True), method, draws=20_000, seed=1)
    assert fit.is_posterior
    assert_mean(fit.chains("slope"), mass @ slopes, 0.002)
    assert_mean((fit.chains("slope") - 2.25) ** 2, mass @ (slopes - 2.25) ** 2, 0.001)
    np.testing.assert_allclose(fit.outlier_probability, chances, atol=0.02)
    assert list(HOGG.id[fit.outlier_probability > 0.5]) == [2, 3, 4]
    assert "rows 1, 2, 3" in str(fit)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "nuts"])
def test_two_lines_are_both_found_and_weighed(method):
    rng, x = np.random.default_rng(0), np.linspace(-1, 1, 20)
    yerr = np.where(np.arange(20) % 2, 0.055, 0.05)
    y = rng.normal(np.where(np.arange(20) % 2, x, -x), yerr)
    slopes, mass, _ = mixture_by_brute_force(x, y, yerr, np.arange(-1.2, 1.2, 0.025), np.arange(-0.1, 0.1, 0.015))
    fit = sw.fit(sw.line(x, y, yerr, outliers=True), method, seed=1)
    assert fit.converged
    assert 0.05 < mass[slopes > 0].sum() < 0.95
    assert_mean(fit.chains("slope") > 0, mass[slopes > 0].sum(), 0.01)


def test_a_priors_second_peak_is_found():
    x, y, limits = sample(40, 0, xerr=0, limits=0.3)
    prior = dist.MixtureSameFamily(dist.Categorical(np.array([0.5, 0.5])), dist.Normal(np.array([1.7, 2.35]), 0.01))
    model = sw.line(x, y, 0.6, limits=limits, priors={"slope": prior})

    def log_density(slope, intercept):
        z = [(b - slope * a - intercept) / 0.6 for a, b in zip(x, y, strict=True)]
        terms = [
            stats.norm.logcdf(each) if is_limit else -(each**2) / 2 for each, is_limit in zip(z, limits, strict=True)
        ]
        return sum(terms) + np.logaddexp(*(stats.norm.logpdf(slope, at, 0.01) for at in (1.7, 2.35)))

    (slopes, _), mass = grid_posterior(log_density, np.arange(1.6, 2.5, 0.004), np.arange(0, 2, 0.03))
    share = (mass * (slopes > 2)).sum()
    assert 0.02 < share < 0.98
    assert_mean(sw.fit(model, seed=1).chains("slope") > 2, share)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"bounds": {"slope": (None, 1.95)}}], ids=str)
def test_one_sided_errors_against_quadrature(options):
    x = np.linspace(-2, 2, 12)
    y = 2 * x + 1 - abs(np.random.default_rng(0).normal(0, 0.3, 12))

    def log_density(slope, intercept):
        inside = np.where(slope < options.get("bounds", {"slope": (0, 9)})["slope"][1], 0, -np.inf)
        return inside + sum(stats.halfnorm.logpdf(slope * a + intercept, b, 0.3) for a, b in zip(x, y, strict=True))

    grids, mass = grid_posterior(log_density, np.arange(1.5005, 2.5, 0.001), np.arange(0.7, 1.6, 0.001))
    fit = sw.fit(sw.line(x, y, (0, 0.3), **options), seed=1)
    assert fit.converged
    for name, grid in zip(fit.names, grids, strict=True):
        assert_mean(fit.chains(name), (mass * grid).sum(), 2e-4)


@pytest.mark.slow
def test_against_nuts_on_the_true_values():
    """Errors in x, limits and a covariance, with every true x and every hidden y sampled."""
    x, y, limits = sample(25, 3, scatter=1.0, limits=0.3)
    cov = 0.2 * 0.8 ** abs(np.subtract.outer(range(25), range(25)))
    priors = {"slope": dist.Normal(2, 1), "intercept": dist.Normal(0, 3), "scatter": dist.LogNormal(0, 0.4)}
    priors |= {"x_mean": dist.Normal(0, 1), "x_sd": dist.LogNormal(0, 0.3)}

    def latent():
        slope, intercept, scatter, mean, sd = (numpyro.sample(*each) for each in priors.items())
        true = numpyro.sample("true", dist.Normal(mean, sd).expand([25]))
        below = numpyro.sample("below", dist.ImproperUniform(dist.constraints.positive, (), (int(limits.sum()),)))
        numpyro.sample("x", dist.Normal(true, 0.5), obs=x)
        measured = jax.numpy.asarray(y).at[limits].add(-below)
        numpyro.sample(
            "y", dist.MultivariateNormal(slope * true + intercept, cov + scatter**2 * np.eye(25)), obs=measured
        )

    mcmc = MCMC(NUTS(latent, target_accept_prob=0.9), num_warmup=1000, num_samples=20_000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    theirs = from_dict({"posterior": {name: np.reshape(mcmc.get_samples()[name], (4, -1)) for name in priors}})
    ours = sw.fit(sw.line(x, y, cov=cov, xerr=0.5, limits=limits, scatter=True, priors=priors), draws=20_000, seed=1)
    assert sw.compare({"ours": ours, "latent": theirs}).verdicts == {"latent": "agrees"}


@pytest.mark.slow
def test_numpyro_runs_the_model_as_it_is():
    x, y, limits = sample(40, 0, scatter=1.0, limits=0.2)
    model = sw.line(x, y, (0.2, 0.4), xerr=0.5, limits=limits, scatter=True)
    mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=3000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    centre, sd = sw.fit(model, seed=1).estimate("slope")
    assert_mean(np.reshape(mcmc.get_samples()["slope"], (1, -1)), centre, 0.05 * sd)


@pytest.mark.slow
def test_compare_explains_why_resampling_x_flattens_the_slope():
    x, y, _ = sample(200, 1)
    comparison = sw.compare(sw.line(x, y, 0.3, xerr=0.5, scatter=True), seed=1)
    assert comparison.verdicts == {"resample": "differs", "metropolis": "agrees"}
    assert "flatten it again" in comparison.causes["resample"]
    assert not comparison.fits["resample"].is_posterior
    assert (
        comparison.fits["resample"]["slope"].mean()
        < np.polyfit(x, y, 1)[0] - 0.2
        < comparison.fits["nuts"]["slope"].mean() - 0.5
    )


@pytest.mark.slow
def test_components_keep_their_labels():
    rng = np.random.default_rng(0)
    true = np.where(rng.random(150) < 0.3, rng.normal(3, 0.4, 150), rng.normal(-1, 0.8, 150))
    model = sw.line(rng.normal(true, 0.4), rng.normal(2 * true, 0.6), 0.3, xerr=0.4, scatter=True, components=2)
    comparison = sw.compare(model, "metropolis", seed=1)
    assert comparison.verdicts == {"metropolis": "agrees"}
    for name, truth in (("x_mean", [-1, 3]), ("x_sd", [0.8, 0.4]), ("x_weight", [0.7, 0.3])):
        centre, sd = comparison.fits["nuts"].estimate(name)
        assert (abs(centre - truth) < 3.5 * sd).all()


@pytest.mark.slow
def test_more_components_than_the_data_need():
    x, y, _ = sample(100, 0)
    fit = sw.fit(sw.line(x, y, 0.3, xerr=0.5, scatter=True, components=3), draws=4000, seed=1)
    assert fit.converged
    assert (np.diff(fit["x_mean"]) >= 0).all()
    np.testing.assert_allclose(fit["x_weight"].sum(axis=1), 1)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"outliers": True}, {"outliers": "student"}, {"x_model": "york"}], ids=str)
def test_units_and_origin_change_nothing_else(options):
    x, y, _ = sample(60, 0, outliers=0.1 * ("outliers" in options))

    def fitted(x_unit, x_origin, y_unit, y_origin):
        errors = {"yerr": 0.3 * y_unit, "xerr": 0.5 * x_unit, "xycorr": 0.3}
        fit = sw.fit(
            sw.line((x + x_origin) * x_unit, (y + y_origin) * y_unit, **errors, scatter=True, **options), seed=1
        )
        assert fit.converged

        def undone(of):
            slope = of("slope") * x_unit / y_unit
            return [slope, of("intercept") / y_unit + slope * x_origin - y_origin, of("scatter") / y_unit]

        return undone(fit.chains), undone(fit.best.get)

    (usual, best), (moved, moved_best) = fitted(1, 0, 1, 0), fitted(1e-21, 2.45e6, 1e37, -1e4)
    np.testing.assert_allclose(moved_best, best, atol=1e-5)
    for ours, theirs in zip(moved, usual, strict=True):
        assert_mean(ours, theirs.mean(), 3 * mcse(theirs))
        assert ours.std() == pytest.approx(theirs.std(), rel=0.08)


@pytest.mark.slow
@pytest.mark.parametrize("world", list(DEFAULTS)[:4])
def test_the_slope_is_unbiased_and_covered(world):
    """`benchmarks/bias.py` does this with 500 data sets."""
    _, bias, *coverage, unconverged = judge(DEFAULTS[world], 60)
    assert abs(bias) < 0.1 + 3 / 60**0.5
    for found, level in zip(coverage, (0.68, 0.95), strict=True):
        assert abs(found - level) < 3 * np.sqrt(level * (1 - level) / 60)
    assert not unconverged


@pytest.mark.slow
@pytest.mark.parametrize("outliers", ["mixture", "student"])
def test_simulation_based_calibration(outliers):
    """The simulator and the likelihood are written apart, so uniform ranks check each against the other."""
    x, y, limits = sample(25, 0, limits=0.4)
    priors = {"slope": dist.Normal(2, 0.5), "intercept": dist.Normal(1, 0.5), "scatter": dist.LogNormal(-0.7, 0.3)}
    priors |= {"x_mean": dist.Normal(0, 0.3), "x_sd": dist.LogNormal(0, 0.2)}
    errors = {"yerr": (0.2, 0.9), "xerr": 0.5, "xycorr": 0.6, "limits": limits}
    model = sw.line(x, y, **errors, scatter=True, outliers=outliers, priors=priors)
    calibration = sw.calibrate(model, "metropolis", trials=120, draws=2000, seed=1)
    assert calibration.kind == "simulation-based calibration"
    assert calibration.passed, calibration
    assert list(calibration.coverage) == ["slope", "intercept", "scatter"]


def test_calibration_fails_resampling():
    x, y, _ = sample(200, 1)
    calibration = sw.calibrate(sw.line(x, y, 0.3, xerr=0.5, scatter=True), "resample", trials=50, draws=400, seed=1)
    assert calibration.coverage["slope"][0.95] < 0.1


def test_limits_alone_need_proper_priors():
    model = sw.linear([1.0, 1, 1], [3.0, 2, 4], 1.0, limits=[True] * 3, bounds={"coef": (0, 10)})
    (grid,), mass = grid_posterior(
        lambda c: sum(stats.norm.logcdf(y - c) for y in (3, 2, 4)), np.arange(0.005, 10, 0.01)
    )
    assert_mean(sw.fit(model, seed=1).chains("coef[0]"), mass @ grid)


def test_new_data_of_one_shape_compile_nothing(compilations):
    def run(seed):
        x, y, limits = sample(33, seed, limits=0.3)
        return sw.fit(sw.line(x, y, 0.3, xerr=0.5, limits=limits, scatter=True), "metropolis", seed=1)["slope"]

    first = run(0)
    compilations.clear()
    run(1)
    np.testing.assert_array_equal(run(0), first)
    assert not compilations


def test_every_seed_finds_two_lines_among_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 60)
    y = np.concatenate([x[:20], 10 - x[20:40], rng.uniform(0, 10, 20)]) + rng.normal(0, 0.05, 60)
    model = sw.line(x, y, 0.05, outliers=True)
    shares = [np.mean(sw.fit(model, seed=seed)["slope"] > 0) for seed in range(20)]
    assert 0.01 < np.mean(shares) < 0.99
    assert np.ptp(shares) < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("priors", [{}, {"x_sd": dist.HalfNormal(3.0)}], ids=["default", "half-normal"])
def test_a_slope_that_errors_in_x_hide_keeps_its_moments(priors):
    x, y, _ = sample(20, 0, xerr=1.5)
    model = sw.line(x, y, 0.3, xerr=1.5, scatter=True, priors=priors)
    widths = [sw.fit(model, seed=seed)["slope"].std() for seed in range(3)]
    assert max(widths) < 1.3 * min(widths) < 20


@pytest.mark.slow
def test_a_limit_that_says_nothing_changes_nothing():
    def fitted(threshold):
        x, y, yerr = (np.append(HOGG[name], extra) for name, extra in (("x", 150), ("y", threshold), ("yerr", 20)))
        return sw.fit(sw.line(x, y, yerr, limits=np.arange(21) == 20, outliers=True, scatter=True), seed=1)

    near, far = fitted(1e5), fitted(1e12)
    np.testing.assert_allclose(far.outlier_probability, near.outlier_probability, atol=0.01)
    np.testing.assert_allclose(list(far.best.values()), list(near.best.values()), rtol=1e-5)


@pytest.mark.parametrize(
    "options", [{"outliers": True}, {"x_model": "york", "xerr": np.append(9999, [0.1] * 29)}], ids=["mixture", "york"]
)
def test_one_wild_x_does_not_bend_the_line(options):
    x = np.linspace(0, 10, 30)
    y = np.random.default_rng(0).normal(2 * x + 1, 0.5)
    fit = sw.fit(sw.line(np.append(-9999, x[1:]), y, 0.5, **options), seed=1)
    assert fit.converged
    assert fit["slope"].mean() == pytest.approx(np.polyfit(x[1:], y[1:], 1)[0], abs=0.01)


def test_a_few_minutes_of_julian_dates():
    x, y, _ = sample(30, 0, xerr=0.1)
    fits = [
        sw.fit(sw.line(at + 1e-3 * x, y, 0.3, xerr=1e-4, scatter=True), "metropolis", seed=1) for at in (0, 2459000)
    ]
    assert fits[1].converged
    assert_mean(fits[1].chains("slope"), fits[0]["slope"].mean(), 3 * mcse(fits[0].chains("slope")))


def test_equal_y_are_not_taken_for_outliers():
    x = np.linspace(0, 10, 30)
    fit = sw.fit(sw.line(x, np.round(np.random.default_rng(0).normal(2 * x + 1, 0.7) / 5), outliers=True), seed=1)
    assert fit.converged
    assert fit.outlier_probability.max() < 0.5

"""Of modes that differ by a sign, a phase or an exchange of components, one is reported, and the result says so."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats

import slopewise as sw

X = np.linspace(0, 10, 30)
SLOW = pytest.mark.slow


def assert_is_one_mode(fit, tolerance=0.25):
    """The posterior is then near the Gaussian at the best fit, which must be the same representative."""
    assert fit.is_posterior, fit.caveats
    assert all("fit identically" in " ".join(str(each).split()) for each in (fit, fit.best))
    sds = np.sqrt(fit.best.cov.diagonal())
    means, actual_sds = np.transpose([fit.estimate(name) for name in fit.names])
    np.testing.assert_array_less(abs(means - [fit.best[name] for name in fit.names]) / sds, 2 * tolerance)
    np.testing.assert_allclose(actual_sds, sds, rtol=tolerance)


def evaluate_bump(x, height, width):
    return height * jnp.exp(-(((x - 5) / width) ** 2))


@pytest.mark.parametrize("method", ["auto", pytest.param("nuts", marks=SLOW), pytest.param("weighted", marks=SLOW)])
@pytest.mark.parametrize(("start", "bounds"), [(0.5, (None, None)), (0.5, (-3, 3)), (-0.5, (-3, 3)), (0.5, (-2, 9))])
def test_sign(method, start, bounds):
    y = np.random.default_rng(0).normal(evaluate_bump(X, 2, 1), 0.1)
    fit = sw.fit(
        sw.curve(evaluate_bump, X, y, 0.1, start={"height": 1, "width": start}, bounds={"width": bounds}),
        method,
        seed=1,
    )
    assert_is_one_mode(fit)
    assert (fit["width"] * start > 0).all()


def test_representatives_keep_the_mass_of_their_images():
    """With no information, |width| has twice the density where both signs are within the bounds."""
    bounds = {"height": (0, 1), "width": (-1, 3)}
    fit = sw.fit(sw.curve(evaluate_bump, X, 0 * X, 1e3, start={"height": 0.5, "width": 0.5}, bounds=bounds), seed=1)
    assert fit.is_posterior
    assert fit["width"].min() >= 0
    assert np.mean(fit["width"] < 1) == pytest.approx(0.5, abs=0.03)


def evaluate_two_peaks(x, height_1, centre_1, width_1, height_2, centre_2, width_2):
    first = height_1 * jnp.exp(-(((x - centre_1) / width_1) ** 2) / 2)
    return first + height_2 * jnp.exp(-(((x - centre_2) / width_2) ** 2) / 2)


@pytest.mark.parametrize("origin", [-100, 2459000])
@pytest.mark.parametrize("is_bounded", [True, pytest.param(False, marks=SLOW)])
def test_exchangeable_peaks_keep_the_order_of_the_start(origin, is_bounded):
    x = np.linspace(0, 200, 120)
    y = np.random.default_rng(3).normal(evaluate_two_peaks(x, 10, 60, 9, 6, 140, 12), 0.4)
    start = {
        "height_1": 7,
        "centre_1": origin + 145,
        "width_1": 10,
        "height_2": 9,
        "centre_2": origin + 55,
        "width_2": 10,
    }
    limits = {"height": (0, 50), "centre": (origin, origin + 200), "width": (1, 50)}
    bounds = {name: limits[name[:-2]] for name in start} if is_bounded else None
    fit = sw.fit(sw.curve(evaluate_two_peaks, origin + x, y, 0.4, start=start, bounds=bounds), seed=1)
    assert_is_one_mode(fit)
    assert fit["centre_1"].mean() - origin == pytest.approx(140, abs=1)


@SLOW
def test_three_peaks_in_vectors():
    def evaluate(x, height, centre, width):
        return (height * jnp.exp(-(((x[:, None] - centre) / width) ** 2) / 2)).sum(axis=1)

    x = np.linspace(0, 100, 120)
    y = np.random.default_rng(0).normal(evaluate(x, np.array([5, 9, 7]), np.array([20, 50, 80]), 4), 0.3)
    start = {"height": [6, 6, 6], "centre": [25, 45, 75], "width": [5, 5, 5]}
    bounds = {"height": (0, 30), "centre": (0, 100), "width": (1, 20)}
    fit = sw.fit(sw.curve(evaluate, x, y, 0.3, start=start, bounds=bounds), seed=1)
    assert_is_one_mode(fit)
    assert fit["centre"].mean(axis=0) == pytest.approx([20, 50, 80], abs=0.5)


@SLOW
def test_exchange_that_also_changes_a_fraction():
    def evaluate(x, fraction, fast, slow):
        return fraction * jnp.exp(-x / fast) + (1 - fraction) * jnp.exp(-x / slow)

    y, bounds = (
        np.random.default_rng(0).normal(evaluate(X, 0.6, 0.7, 6), 0.003),
        dict.fromkeys(["fast", "slow"], (0.1, 30)),
    )
    start = {"fraction": 0.5, "fast": 1, "slow": 4}
    fit = sw.fit(sw.curve(evaluate, X, y, 0.003, start=start, bounds=bounds | {"fraction": (0, 1)}), seed=1)
    assert_is_one_mode(fit)
    assert fit["fast"].max() < fit["slow"].min()


def simulate_sinusoid(origin):
    rng = np.random.default_rng(2)
    t = np.sort(rng.uniform(0, 400, 40))
    return origin + t, rng.normal(10 * np.sin(2 * np.pi * (t - 200.3) / 3.5247), 2)


@pytest.mark.slow
@pytest.mark.parametrize("origin", [0, 2459000])
@pytest.mark.parametrize("half_range", [np.inf, pytest.param(50, marks=SLOW)])
def test_epoch_at_any_origin(origin, half_range):
    def evaluate(t, height, period, epoch):
        return height * jnp.sin(2 * np.pi * (t - epoch) / period)

    start, bounds = (
        {"height": 10, "period": 3.524, "epoch": origin + 200.3},
        origin + 200 + np.array([-1, 1]) * half_range,
    )
    fit = sw.fit(
        sw.curve(evaluate, *simulate_sinusoid(origin), 2, start=start, bounds={"epoch": tuple(bounds)}), seed=1
    )
    assert_is_one_mode(fit)
    assert fit["epoch"].mean() - origin == pytest.approx(200.3, abs=0.1)


def evaluate_sinusoid(t, height, frequency, phase):
    return height * jnp.sin(2 * np.pi * frequency * t + phase)


@pytest.mark.slow
@pytest.mark.parametrize("phase_bounds", [(None, None), (-np.pi, np.pi), (-20, 20)])
def test_phase_at_a_distant_origin_leaves_the_other_parameters_unchanged(phase_bounds):
    start, bounds = {"height": 10, "frequency": 0.2837, "phase": 0}, {"frequency": (0.2, 0.4), "phase": phase_bounds}
    near, far = (
        sw.fit(sw.curve(evaluate_sinusoid, *simulate_sinusoid(origin), 2, start=start, bounds=bounds), seed=1)
        for origin in (-200, 2459000)
    )
    assert far.is_posterior
    assert np.ptp(far["phase"]) <= 2 * np.pi
    for name in ("height", "frequency"):
        assert far[name].mean() == pytest.approx(near[name].mean(), abs=0.08 * near[name].std())
        assert far[name].std() == pytest.approx(near[name].std(), rel=0.05)


@pytest.mark.slow
def test_aliases_of_even_sampling_are_weighed_only_within_bounds():
    t, start = np.arange(40.0), {"height": 1, "frequency": 0.11, "phase": 0.5}
    y = np.random.default_rng(0).normal(np.sin(2 * np.pi * 0.11 * t + 0.5), 0.2)
    assert_is_one_mode(sw.fit(sw.curve(evaluate_sinusoid, t, y, 0.2, start=start), seed=1))
    fit = sw.fit(sw.curve(evaluate_sinusoid, t, y, 0.2, start=start, bounds={"frequency": (0, 1.5)}), seed=1)
    assert fit.is_posterior
    assert np.histogram(fit["frequency"], [0, 0.5, 1, 1.5])[0] / fit.draws == pytest.approx(1 / 3, abs=0.03)


def test_labels_of_a_numpyro_mixture_are_ordered_and_an_unobserved_site_is_not_folded():
    y = np.random.default_rng(0).normal(np.repeat([-3, 4], 15))

    def model():
        means = numpyro.sample("means", dist.Normal(0, 10).expand([2]))
        numpyro.sample("unobserved", dist.Normal())
        numpyro.sample("y", dist.MixtureSameFamily(dist.Categorical(np.full(2, 0.5)), dist.Normal(means)), obs=y)

    fit = sw.fit(sw.from_numpyro(model), seed=1)
    assert fit.is_posterior
    assert "fit identically" in " ".join(str(fit).split())
    assert np.sort(fit["means"].mean(axis=0)) == pytest.approx([y[:15].mean(), y[15:].mean()], abs=0.03)
    assert stats.kstest(fit["unobserved"][::10], "norm").pvalue > 0.001


def evaluate_phased_sine(x, height, phase):
    return height * jnp.sin(x + phase)


def test_sign_and_period_together_keep_the_mass_of_their_images():
    """The bounds hold three half periods, so every curve has three images, on either side of the best phase."""
    bounds = {"height": (-5, 5), "phase": (0, 3 * np.pi)}
    fit = sw.fit(
        sw.curve(evaluate_phased_sine, X, -2 * np.sin(X), 0.5, start={"height": 2, "phase": 3}, bounds=bounds), seed=1
    )
    assert fit.is_posterior
    assert np.mean(fit["phase"] < np.pi) == pytest.approx(0.5, abs=0.03)


@SLOW
@pytest.mark.parametrize("unit", [1e-4, 1e4])
def test_sign_is_found_in_any_units_with_a_fitted_scatter(unit):
    y = unit * np.random.default_rng(0).normal(0.3 * np.sin(X + 1), 0.4)
    fit = sw.fit(sw.curve(evaluate_phased_sine, X, y, start={"height": unit, "phase": 1}), seed=1)
    assert fit.is_posterior
    assert fit["height"].min() >= 0

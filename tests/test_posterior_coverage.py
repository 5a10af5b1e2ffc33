"""A nonlinear posterior's whole mass is sampled, or `is_posterior` is false with the cause."""

import curve_problems
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import slopewise as sw
from slopewise.inference.exploration import posterior
from slopewise.inference.exploration.refinement import LocalGaussians, take_newton_step
from slopewise.inference.exploration.scan import LEVELS, QuantileTable, generate_scan_points, select_starts

TIMES, WEAK_DECAY = np.array([0.5, 1, 2, 3, 5, 8]), np.array([8.4, 6.5, 5.3, 3.1, 0.7, 0.9])
HEIGHT_PRIOR = {"height": dist.Normal(0, 20)}


def evaluate_decay(t, height, lifetime):
    return height * jnp.exp(-t / lifetime)


def build_decay(yerr=1.3, **options):
    return sw.curve(evaluate_decay, TIMES, WEAK_DECAY, yerr, start={"height": 5, "lifetime": 2}, **options)


def integrate_height(shapes, y, yerr, prior_sd):
    """The log marginal likelihood of each row of `shapes`, up to a constant, under a Normal(0, prior_sd) height."""
    precision = np.vecdot(shapes, shapes) / yerr**2 + prior_sd**-2
    return ((shapes @ y / yerr**2) ** 2 / precision - np.log(precision)) / 2


def assert_cdf_matches(fit, name, edges, log_density):
    assert fit.is_posterior, fit.caveats
    log_masses = log_density((edges[1:] + edges[:-1]) / 2) + np.log(np.diff(edges))
    expected = np.exp(log_masses - np.logaddexp.reduce(log_masses)).cumsum()
    actual = np.searchsorted(np.sort(fit[name]), edges[1:]) / fit.draws
    assert abs(actual - expected).max() < 2.2 / fit.diagnostics.least_ess**0.5


@pytest.mark.parametrize("upper", [1e3, 1e6, 1e8, 1e30])
def test_plateau_is_weighed_against_the_peak(upper):
    fit = sw.fit(build_decay(bounds={"lifetime": (0, upper)}, priors=HEIGHT_PRIOR), seed=1)
    edges = np.geomspace(1e-3, upper, 40_000)
    assert_cdf_matches(
        fit, "lifetime", edges, lambda each: integrate_height(np.exp(-TIMES / each[:, None]), WEAK_DECAY, 1.3, 20)
    )


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nuts", "weighted"])
def test_other_samplers_reach_a_plateau_or_report_it(method):
    fit = sw.fit(build_decay(bounds={"lifetime": (0, 1e8)}, priors=HEIGHT_PRIOR), method, draws=2000, seed=1)
    if fit.is_posterior:
        assert np.median(fit["lifetime"]) == pytest.approx(4.8e7, rel=0.2)
    else:
        assert not fit.converged
        assert fit.caveats


@pytest.mark.parametrize(("yerr", "is_improper"), [(1.3, True), (0.8, True), (0.1, False)])
def test_improper_posterior_is_not_the_posterior(yerr, is_improper, tmp_path):
    fit = sw.fit(build_decay(yerr, bounds={"lifetime": (0, None)}, priors=HEIGHT_PRIOR), draws=2000, seed=1)
    assert fit.is_posterior == fit.converged == (not is_improper)
    assert ("improper" in str(fit) and "lifetime" in fit.caveats[0]) == is_improper
    fit.save(tmp_path / "fit.nc")
    assert sw.load(tmp_path / "fit.nc").caveats == sw.load(tmp_path / "fit.nc", evaluate_decay).caveats == fit.caveats


@pytest.mark.slow
def test_improper_ridge_of_two_parameters_is_found():
    x = np.linspace(0.5, 4, 8)
    y = np.random.default_rng(0).normal(10 * x / (6 + x), 0.1)
    model = sw.curve(lambda x, top, half: top * x / (half + x), x, y, 0.1, start={"top": 8, "half": 4})
    assert "improper" in sw.fit(model, draws=1000, seed=1).caveats[0]


@pytest.mark.slow
def test_improper_direction_of_a_large_model_is_found():
    y = np.random.default_rng(0).poisson(3, 12)

    def model():
        rates = numpyro.sample("rates", dist.Gamma(3, 1).expand([12]))
        scale = numpyro.sample("scale", dist.ImproperUniform(dist.constraints.positive, (), ()))
        numpyro.sample("y", dist.Poisson(rates), obs=y)
        numpyro.sample("z", dist.Normal(jnp.exp(-1 / scale), 0.08), obs=0.4)

    fit = sw.fit(sw.from_numpyro(model), draws=1000, seed=1)
    assert not fit.is_posterior
    assert "extreme values of scale" in fit.caveats[0]


@pytest.mark.slow
@pytest.mark.parametrize(("other_centre", "other_height"), [(12.7, 21), (30.6, 20.1), (99.9, 20)])
def test_narrow_modes_have_their_masses(other_centre, other_height):
    def evaluate_line(x, height, centre):
        return height * jnp.exp(-(((x - centre) / 0.05) ** 2) / 2)

    def compute_shapes(centres):
        return np.exp(-(((x - np.asarray(centres)[:, None]) / 0.05) ** 2) / 2)

    x = np.linspace(0, 100, 1001)
    y = [20, other_height] @ compute_shapes([30, other_centre])
    start, bounds = {"height": 15, "centre": 30}, {"centre": (0, 100)}
    model = sw.curve(evaluate_line, x, y, 1.0, start=start, bounds=bounds, priors=HEIGHT_PRIOR)
    edges = np.union1d(*(each + np.linspace(-0.1, 0.1, 401) for each in (30, other_centre)))
    assert_cdf_matches(
        sw.fit(model, draws=4000, seed=1),
        "centre",
        edges,
        lambda each: integrate_height(compute_shapes(each), y, 1, 20),
    )
    assert other_height == 20 or sw.best_fit(model)["centre"] == pytest.approx(other_centre, abs=1e-3)


def sample_periodic_counts(t, counts):
    period = numpyro.sample("period", dist.Uniform(1, 20))
    numpyro.sample("counts", dist.Poisson(5 * jnp.exp(0.6 * jnp.sin(2 * jnp.pi * t / period))), obs=counts)


@pytest.mark.slow
@pytest.mark.parametrize(("period", "amplitude"), [(3.3, 0.6), (1.07, 0.6), (7.0, 0.3)])
def test_period_under_a_poisson_likelihood(period, amplitude):
    rng = np.random.default_rng(1)
    t = np.sort(rng.uniform(0, 500, 40))
    counts = rng.poisson(5 * np.exp(amplitude * np.sin(2 * np.pi * t / period)))

    def compute_log_likelihood(periods):
        return stats.poisson.logpmf(counts, 5 * np.exp(0.6 * np.sin(2 * np.pi * t / periods[:, None]))).sum(axis=1)

    fit, edges = sw.fit(sw.from_numpyro(sample_periodic_counts, t, counts), seed=1), 1 / np.linspace(1, 0.05, 100_000)
    assert_cdf_matches(fit, "period", edges, compute_log_likelihood)
    assert fit.best["period"] == pytest.approx(edges[compute_log_likelihood(edges).argmax()], rel=1e-4)


@pytest.mark.slow
def test_range_too_fine_to_scan_is_reported():
    rng = np.random.default_rng(1)
    t = np.sort(rng.uniform(0, 5e7, 40))
    fit = sw.fit(sw.from_numpyro(sample_periodic_counts, t, rng.poisson(5 * np.exp(0.6 * np.sin(t)))), seed=1)
    assert not fit.is_posterior
    assert "NOT THE POSTERIOR" in str(fit)


def build_curved_ridge():
    """The form of NIST's Bennett5, and the sd of b3 by quadrature over b2 and b3."""
    x, yerr = np.linspace(7.4, 12.3, 40), 1e-3
    y = np.random.default_rng(0).normal(-2523.5 * (46.737 + x) ** (-1 / 0.93218), yerr)
    start = {"b1": -1500, "b2": 45, "b3": 0.85}
    model = sw.curve(lambda x, b1, b2, b3: b1 * (b2 + x) ** (-1 / b3), x, y, yerr, start=start)
    b3 = np.linspace(0.8, 1.05, 500)
    # The data fix the logarithmic slope, (b2 + x) × b3, so the grid follows that ridge.
    b2 = (56.587 * 0.93218 + np.linspace(-0.05, 0.05, 301)) / b3[:, None] - 9.85
    shapes = (b2[..., None] + x) ** (-1 / b3[:, None, None])
    residuals = y - shapes * (shapes @ y / np.vecdot(shapes, shapes))[..., None]
    log_density = -np.vecdot(residuals, residuals) / (2 * yerr**2) - np.log(np.linalg.norm(shapes, axis=-1))
    weights = np.exp(log_density - log_density.max()).sum(axis=1) / b3
    return model, np.sqrt(np.cov(b3, aweights=weights, ddof=0))


@pytest.mark.slow
def test_curved_ridge_is_sampled():
    model, expected = build_curved_ridge()
    fit = sw.fit(model, seed=1)
    assert fit.is_posterior
    assert fit["b3"].std() == pytest.approx(expected, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("max_dimension", [posterior.MAX_DIMENSION, 0], ids=["importance sampling", "Stein"])
def test_weighted_refits_are_right_on_a_ridge_or_fail(max_dimension, monkeypatch):
    monkeypatch.setattr(posterior, "MAX_DIMENSION", max_dimension)
    model, expected = build_curved_ridge()
    for seed in range(3):
        fit = sw.fit(model, "weighted", draws=3000, seed=seed)
        assert not fit.is_posterior or fit["b3"].std() == pytest.approx(expected, rel=0.2)
    assert sw.fit(build_decay(0.1), "weighted", seed=1).is_posterior


@pytest.mark.slow
def test_discontinuous_step_is_sampled():
    x = np.linspace(0, 10, 30)
    y = np.random.default_rng(0).normal(x > 6.1, 0.5)
    start, bounds = {"height": 1, "edge": 3}, {"edge": (0, 10)}
    model = sw.curve(
        lambda x, height, edge: height * (x > edge), x, y, 0.5, start=start, bounds=bounds, priors=HEIGHT_PRIOR
    )
    edges = np.linspace(0, 10, 2901)
    assert_cdf_matches(
        sw.fit(model, seed=1), "edge", edges, lambda each: integrate_height(1.0 * (x > each[:, None]), y, 0.5, 20)
    )
    with pytest.raises(ValueError, match="derivative with respect to edge is zero"):
        sw.best_fit(model)


def check_random_problem(seed):
    problem = curve_problems.generate_problem(seed)
    fit = sw.fit(problem.build_model(), seed=seed)
    assert fit.is_posterior, fit.caveats
    assert curve_problems.measure_errors(fit, curve_problems.integrate_posterior(problem))[1] < 0.25


@pytest.mark.slow
@settings(max_examples=8)
@given(st.integers(0, 10**6))
def test_random_decays_against_quadrature(index):
    check_random_problem(18 * index + 12)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [*range(36), 284])
def test_random_curves_against_quadrature(seed):
    check_random_problem(seed)


def test_k_hat_threshold_depends_on_the_draw_count():
    model = build_decay(bounds={"lifetime": (0.2, 20)}, priors=HEIGHT_PRIOR)
    small, large = (sw.fit(model, "weighted", draws=count, seed=1)._result.findings for count in (600, 10_000))
    assert small.max_k_hat == pytest.approx(1 - 1 / np.log10(600), abs=0.015)
    assert large.max_k_hat == 0.7
    assert [each._replace(k_hat=0.68, ess=450).is_sound for each in (small, large)] == [False, True]


def test_scan_and_refinement_run_under_vmap():
    table = QuantileTable.from_components([[-10 + 20 * LEVELS]] * 2)

    def find_mode(centre, shift):
        def log_density(points):
            narrow = 10 - jnp.square((points - centre) / jnp.array([0.1, 0.3])).sum(axis=1) / 2
            return jnp.logaddexp(narrow, -jnp.square(points / 5).sum(axis=1) / 2)

        points, is_varied = generate_scan_points(table, jnp.zeros(2), shift, 8192)
        starts = points[select_starts(points, is_varied, log_density(points), 8)]
        state = LocalGaussians(starts, log_density(starts), jnp.tile(0.01 * jnp.eye(2), (len(starts), 1, 1)))
        state = jax.lax.fori_loop(
            0, 15, lambda _, state: take_newton_step(log_density, state, jnp.full(2, 5))[0], state
        )
        best = state.select(state.log_densities.argmax())
        return best.points, jnp.linalg.norm(best.roots, axis=1)

    rng = np.random.default_rng(0)
    centres = rng.uniform(-9, 9, (20, 2))
    with jax.enable_x64():
        points, sds = jax.jit(jax.vmap(find_mode))(centres, rng.random((20, 2)))
    np.testing.assert_allclose(points, centres, atol=1e-3)
    np.testing.assert_allclose(sds, np.tile([0.1, 0.3], (20, 1)), rtol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"bounds": {"period": (0.5, 1000)}}, {"bounds": {"period": (0, 1000)}}])
def test_broad_mode_does_not_hide_a_narrow_one(options):
    def evaluate(t, height, period):
        return height * jnp.sin(2 * np.pi * t / period)

    for seed in range(3):
        rng = np.random.default_rng(seed)
        t = np.sort(rng.uniform(0, 1000, 100))
        y = rng.normal(2 * np.sin(2 * np.pi * t / 300) + 3 * np.sin(2 * np.pi * t / 0.7), 1)
        model = sw.curve(evaluate, t, y, 1.0, start={"height": 2, "period": 300}, priors=HEIGHT_PRIOR, **options)
        fit = sw.fit(model, draws=2000, seed=1)
        assert fit.is_posterior
        assert fit["period"].mean() == pytest.approx(0.7, abs=1e-3)


def test_wide_prior_is_not_truncated_for_a_function_with_a_loop():
    def evaluate(t, lifetime):
        return jax.lax.while_loop(
            lambda s: s[0] < 1, lambda s: (s[0] + 1, s[1] * jnp.exp(-t / lifetime)), (0, 8 + 0 * t)
        )[1]

    def compute_log_density(lifetimes):
        residuals = (8 * np.exp(-TIMES / lifetimes[:, None]) - WEAK_DECAY) / 5
        return stats.lognorm.logpdf(lifetimes, 5, scale=1000) - np.vecdot(residuals, residuals) / 2

    model = sw.curve(
        evaluate, TIMES, WEAK_DECAY, 5.0, start={"lifetime": 2}, priors={"lifetime": dist.LogNormal(np.log(1000), 5)}
    )
    assert_cdf_matches(sw.fit(model, seed=1), "lifetime", np.geomspace(1e-8, 1e15, 20_000), compute_log_density)

import math

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import reference
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.experimental.ode import odeint
from numpyro.infer import MCMC, NUTS
from scipy import stats
from scipy.integrate import cumulative_trapezoid, quad
from scipy.optimize import curve_fit, least_squares, minimize

import slopewise as sw
from slopewise.inference.nonlinear.weighted import _smoothed
from slopewise.model_code import model_code

RNG = np.random.default_rng(0)
X = np.linspace(0, 10, 30)
Y = RNG.normal(3 * np.exp(-X / 2) + 1, 0.1)
START = {"a": 1, "tau": 1, "c": 0}
FEW_X, FEW_Y, FEW_ERROR = np.array([0.5, 1, 2, 3, 5, 8]), np.array([8.9, 6.1, 5.6, 1.9, 2.6, -0.4]), 1.3
FEW_BOUNDS = {"a": (0, 40), "tau": (0.2, 20)}


def decay(x, a, tau, c=0.0):
    return a * jnp.exp(-x / tau) + c


def in_numpy(x, a, tau, c=0.0):
    return a * np.exp(-x / tau) + c


def wave(x, amplitude, period):
    return amplitude * jnp.sin(2 * jnp.pi * x / period)


def few(**options):
    return sw.curve(decay, FEW_X, FEW_Y, FEW_ERROR, start={"a": 5, "tau": 2}, bounds=FEW_BOUNDS, **options)


def assert_follows(fit, axes, log_density):
    """Each marginal's distribution function, against quadrature on a grid."""
    assert fit.is_posterior, fit.caveats
    grids = np.meshgrid(*axes.values(), indexing="ij", sparse=True)
    density = np.exp((heights := log_density(*grids)) - heights.max())
    for k, (name, axis) in enumerate(axes.items()):
        marginal = np.moveaxis(density, k, 0)
        for other in reversed([each for key, each in axes.items() if key != name]):
            marginal = np.trapezoid(marginal, other)
        expected = cumulative_trapezoid(marginal, axis, initial=0)
        gap = abs(np.searchsorted(np.sort(fit[name]), axis) / fit.draws - expected / expected[-1]).max()
        assert gap < 2.2 / fit.diagnostics.ess_bulk[fit.names.index(name)] ** 0.5, name


def gaussian(y, mean, sd):
    return stats.norm.logpdf(y, mean, sd).sum(axis=-1)


@pytest.mark.slow
@pytest.mark.parametrize("name", reference.CURVES)
def test_certified_values_from_both_starts(shared, name):
    starts, certified = shared.nist_curve(name)
    for start in starts:
        model = sw.curve(
            lambda x, b: reference.CURVES[name](jnp, x, b),
            certified.design,
            certified.y,
            certified.residual_sd,
            start={"b": start},
        )
        best = sw.best_fit(model)
        np.testing.assert_allclose(best["b"], certified.coefficients, rtol=1e-9)
        np.testing.assert_allclose(np.sqrt(best.cov.diagonal()), certified.errors, rtol=1e-8)
        assert best.chi2 == pytest.approx(best.dof)


@pytest.mark.slow
def test_omega_m_from_jla(shared):
    z, mu, cov = shared.jla()
    nodes, weights = np.polynomial.legendre.leggauss(16)

    def modulus(z, omega_m, offset):
        rates = jnp.sqrt(omega_m * (1 + z[:, None] * (nodes + 1) / 2) ** 3 + 1 - omega_m)
        return 5 * jnp.log10((1 + z) * z * (weights / rates).sum(axis=1) / 2) + offset

    model = sw.curve(modulus, z, mu, cov=cov, start={"omega_m": 0.5, "offset": 40}, bounds={"omega_m": (0, 1)})
    best = sw.best_fit(model)
    assert (best["omega_m"], best.cov[0, 0] ** 0.5) == pytest.approx((0.295, 0.034), abs=0.002)
    axes = {"omega_m": np.linspace(0.1, 0.55, 90), "offset": best["offset"] + np.linspace(-0.14, 0.14, 90)}
    distances = [
        [quad(lambda t, m=m: (m * (1 + t) ** 3 + 1 - m) ** -0.5, 0, each)[0] for each in z] for m in axes["omega_m"]
    ]
    shapes = 5 * np.log10((1 + z) * np.array(distances))
    for method in ("nuts", "weighted"):
        fit = sw.fit(model, method, seed=1)
        assert_follows(
            fit, axes, lambda _, offset: stats.multivariate_normal(mu, cov).logpdf(shapes[:, None] + offset[..., None])
        )


@settings(max_examples=15)
@given(seed=st.integers(0, 1000), unit=st.sampled_from([1e-20, 1, 1e30]), least=st.sampled_from([-np.inf, 1.0]))
def test_refits_are_scipys(seed, unit, least):
    ys = np.random.default_rng(seed).normal(Y, 0.1, (5, len(Y)))
    start, bounds = {"a": unit, "tau": 1, "c": 2 * unit}, {"c": (least * unit, None), "tau": (0, None)}
    found = sw.refit(sw.curve(decay, X, Y * unit, 0.1 * unit, start=start, bounds=bounds), ys * unit)
    for k, y in enumerate(ys):
        box, tight = ([-np.inf, 0, least], np.inf), dict.fromkeys(["xtol", "ftol", "gtol"], 1e-15)
        expected = least_squares(lambda p, y=y: in_numpy(X, *p) - y, [3, 2, 1.1], "3-point", box, **tight).x
        assert [found["a"][k] / unit, found["tau"][k], found["c"][k] / unit] == pytest.approx(expected, rel=1e-6)


@pytest.mark.slow
def test_resampling_is_a_loop_over_curve_fit():
    ys = RNG.normal(FEW_Y, FEW_ERROR, (1500, 6))
    loop = np.transpose([curve_fit(in_numpy, FEW_X, y, [10, 2.5], bounds=([0, 0.2], [40, 20]))[0] for y in ys])
    fit = sw.fit(few(), "resample", seed=1)
    assert min(stats.ks_2samp(fit[name], draws).pvalue for name, draws in zip(fit.names, loop, strict=True)) > 0.01
    assert "not known to be linear" in fit.caveats[0]


@pytest.mark.slow
def test_few_noisy_points_against_quadrature():
    comparison = sw.compare(few(), seed=1)
    assert comparison.verdicts == {"resample": "differs", "weighted": "agrees"}
    assert "does not test that search" in comparison.causes["weighted"]
    axes = {"a": np.linspace(0, 40, 800), "tau": np.linspace(0.2, 20, 800)}
    default = sw.fit(few(), seed=1)
    for fit in (*map(comparison.fits.get, ("weighted", "nuts")), default):
        assert_follows(
            fit,
            axes,
            lambda a, tau: gaussian(FEW_Y, in_numpy(FEW_X, a[..., None], tau[..., None]), FEW_ERROR),
        )
    weighted = comparison.fits["weighted"]
    assert weighted.k_hat < 0.7
    assert weighted.summary().ess_bulk.max() <= weighted.ess < weighted.draws
    assert default.method == sw.fit(few(), draws=400).method == "metropolis"


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nuts", "weighted"])
@pytest.mark.parametrize("scatter", [0.0, 1.5])
def test_scatter_and_priors_against_quadrature(method, scatter):
    x, priors = np.linspace(0, 8, 14), {"a": dist.Normal(9, 2), "tau": dist.LogNormal(1, 0.5)}
    y = np.random.default_rng(1).normal(in_numpy(x, 10, 3), np.hypot(scatter, 0.7))
    model = sw.curve(decay, x, y, 1.0, start={"a": 5, "tau": 2}, priors=priors, scatter=True)

    def log_density(a, tau, scatter):
        likelihood = gaussian(y, in_numpy(x, a[..., None], tau[..., None]), np.hypot(1, scatter[..., None]))
        return likelihood + stats.norm.logpdf(a, 9, 2) + stats.lognorm.logpdf(tau, 0.5, scale=np.e)

    axes = {"a": np.linspace(3, 16, 90), "tau": np.linspace(0.5, 10, 130), "scatter": np.linspace(0, 5, 120)}
    assert_follows(sw.fit(model, method, seed=1), axes, log_density)


@pytest.mark.slow
@pytest.mark.parametrize("start", [0.6, 2.7])
@pytest.mark.parametrize("seed", [0, 1, 2])
def test_an_ambiguous_period_has_every_peak_in_its_weight(start, seed):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.choice(30, 9, replace=False)) + rng.normal(0, 0.02, 9)
    y, bounds = rng.normal(np.sin(2 * np.pi * x / 2.7), 0.45), {"amplitude": (0, 3), "period": (0.5, 5)}
    model = sw.curve(wave, x, y, 0.45, start={"amplitude": 1, "period": start}, bounds=bounds)

    def log_density(amplitude, period):
        return gaussian(y, amplitude[..., None] * np.sin(2 * np.pi * x / period[..., None]), 0.45)

    axes = {"amplitude": np.linspace(0, 3, 100), "period": 1 / np.linspace(2, 0.2, 9000)}
    comparison = sw.compare(model, seed=1)
    assert comparison.verdicts["resample"] != "agrees"
    trusted = [fit for fit in comparison.fits.values() if fit.is_posterior]
    assert trusted
    for fit in trusted:
        assert_follows(fit, axes, log_density)
        assert "separate peaks" in str(fit)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_a_period_among_a_thousand_basins(seed):
    rng = np.random.default_rng(seed)
    t = np.sort(rng.uniform(0, 1000, 40))
    y, start = rng.normal(1.5 * np.sin(2 * np.pi * t / 3.3 + 1), 0.5), {"a": 1, "period": 5, "phase": 0}
    bounds = {"a": (0, 5), "period": (1, 100), "phase": (-np.pi, np.pi)}
    model = sw.curve(
        lambda t, a, period, phase: a * jnp.sin(2 * jnp.pi * t / period + phase), t, y, 0.5, start=start, bounds=bounds
    )
    fit = sw.fit(model, seed=1)
    assert fit.is_posterior
    assert [fit["period"].mean(), fit.best["period"]] == pytest.approx([3.3, 3.3], abs=0.003)


@pytest.mark.slow
def test_copies_of_a_phase_do_not_crowd_out_an_alias():
    rng = np.random.default_rng(0)
    t = 1000 + np.arange(15) + rng.normal(0, 0.003, 15)
    y = rng.normal(np.sin(2 * np.pi * 0.295 * t), 0.3)
    start, bounds = {"a": 1, "f": 0.3, "phase": 0.5}, {"f": (0.05, 0.95)}
    model = sw.curve(
        lambda t, a, f, phase: a * jnp.sin(2 * jnp.pi * f * t + phase), t, y, 0.3, start=start, bounds=bounds
    )
    for method in ("nuts", "weighted"):
        assert 0.2 < np.mean(sw.fit(model, method, seed=1)["f"] > 0.5) < 0.8


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nuts", "weighted"])
def test_a_peak_that_a_prior_makes(method):
    prior = dist.MixtureSameFamily(
        dist.Categorical(np.array([0.5, 0.5])), dist.Normal(np.array([0.0, 3]), np.array([0.001, 80]))
    )
    fit = sw.fit(sw.curve(lambda x, a: a * x, [1.0], [3.0], 1.0, start={"a": 3}, priors={"a": prior}), method, seed=1)
    masses = stats.norm.pdf(3, [0, 3], np.hypot(1, [0.001, 80]))
    assert np.mean(abs(fit["a"]) < 0.01) == pytest.approx(masses[0] / masses.sum(), abs=0.04)


def test_a_bound_on_one_parameter_lets_no_other_run_away():
    t = np.arange(1.0, 9)
    model = sw.curve(
        lambda t, k, c: 5 * jnp.exp(-k * t) + c,
        t,
        5 * np.exp(-2.5 * t) + 0.01,
        0.5,
        start={"k": 2, "c": 0.1},
        bounds={"c": (0, None)},
    )
    fit = sw.fit(model, "resample", draws=2000, seed=1)
    assert fit.failures > 100
    assert fit["k"].max() < 20


def by_ode(x, a, tau):
    return odeint(lambda y, _, tau: -y / tau, a, x, tau)


def by_loop(x, a, tau):
    return (
        a
        * jax.lax.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, s[1] * jnp.exp(-x / tau / 2)), (0, 1 + 0 * x))[1]
    )


@pytest.mark.slow
@pytest.mark.parametrize("f", [by_ode, by_loop])
def test_functions_with_only_one_mode_of_derivative(f):
    model, plain = (sw.curve(each, X, Y - 1, 0.1, start={"a": 2, "tau": 1}) for each in (f, decay))
    assert dict(sw.best_fit(model)) == pytest.approx(dict(sw.best_fit(plain)), rel=1e-5)
    fit = sw.fit(model, draws=1200, seed=1)
    assert fit.estimate("tau") == pytest.approx(sw.fit(plain, seed=1).estimate("tau"), rel=0.1)
    assert "tau" in str(fit)


def test_a_changed_derivative_rule_is_seen():
    def error_with(factor):
        square = jax.custom_jvp(lambda a: a**2)
        square.defjvp(lambda a, change: (a[0] ** 2, factor * a[0] * change[0]))
        return sw.best_fit(sw.curve(lambda x, a: square(a) * x, X, X, 0.1, start={"a": 1})).cov[0, 0] ** 0.5

    assert 2 * error_with(4) == pytest.approx(error_with(2))


@pytest.mark.slow
def test_failures_are_counted_and_never_drawn():
    model = sw.curve(lambda x, a: jnp.exp(a) + 0 * x, [0, 1, 2, 3], [0.5] * 4, 1.0, start={"a": 0})
    fit = sw.fit(model, "resample", draws=4000, seed=1)
    # A refit has an optimum just when the mean of its y, N(0.5, 0.5), is above zero.
    assert fit.failures / (fit.failures + fit.draws) == pytest.approx(stats.norm.cdf(-1), abs=0.02)
    assert stats.kstest(np.exp(fit["a"]), stats.truncnorm(-1, np.inf, 0.5, 0.5).cdf).pvalue > 0.01
    assert f"{fit.failures:,} resamples" in fit.caveats[0]
    with pytest.raises(ValueError, match="No optimum was reached for ys in row 1"):
        sw.refit(model, [[1.0] * 4, [-1.0] * 4])
    # Its posterior is improper, and nothing says otherwise.
    assert not any(sw.fit(model, method, draws=1000, seed=1).is_posterior for method in ("nuts", "weighted"))


def test_weights_are_judged_the_right_way_round():
    log_weights = np.log(stats.pareto(1.1).rvs(20_000, random_state=0))
    assert _smoothed(log_weights)[1] == pytest.approx(1 / 1.1, abs=0.15)
    assert _smoothed(-log_weights)[1] < 0


@pytest.mark.slow
def test_the_error_of_weighted_draws_allows_for_their_repeats():
    summaries = [sw.fit(few(), "weighted", draws=2000, seed=seed).summary().loc["a"] for seed in range(40)]
    means, errors = np.transpose([(each["mean"], each.mcse_mean) for each in summaries])
    assert means.std(ddof=1) / errors.mean() == pytest.approx(1, abs=0.35)
    assert not sw.fit(few(), "weighted", draws=300).is_posterior


def straight(x, slope, intercept):
    return slope * x + intercept


COV = 300 * 0.5 ** abs(np.subtract.outer(np.arange(16), np.arange(16)))
AS_A_LINE = {
    "plain": {},
    "prior": {"priors": {"slope": dist.Normal(2, 0.1)}},
    "bound": {"bounds": {"intercept": (40, None)}},
    "scatter": {"scatter": True},
    "no errors": {"yerr": None},
    "cov": {"yerr": None, "cov": COV, "scatter": True},
    "asymmetric": {"yerr": (20, 35)},
    "limits": {"limits": np.arange(16) % 5 == 0, "scatter": True},
}


@pytest.mark.slow
@pytest.mark.parametrize("options", AS_A_LINE.values(), ids=AS_A_LINE)
def test_a_straight_curve_is_the_line(hogg, options):
    x, y, yerr = hogg
    options = {"yerr": yerr} | options
    line, curve = sw.line(x, y, **options), sw.curve(straight, x, y, start={"slope": 1, "intercept": 50}, **options)
    best, expected = sw.best_fit(curve), sw.best_fit(line)
    assert [*best.values(), best.chi2, best.dof] == pytest.approx(
        [*expected.values(), expected.chi2, expected.dof], rel=1e-5
    )
    assert curve.log_likelihood(**expected) == pytest.approx(line.log_likelihood(**expected))
    np.testing.assert_allclose(curve.simulate(1, **expected), line.simulate(1, **expected))
    methods = [
        "auto",
        "bootstrap",
        *["resample"] * (options["yerr"] is not None or "cov" in options),
        *["pairs"] * (not options.get("scatter")),
    ]
    for method in methods:
        draws = 1000 if line.effects and method in ("bootstrap", "pairs") else 4000
        fits = {"line": sw.fit(line, method, draws=draws, seed=1), "curve": sw.fit(curve, method, draws=draws, seed=2)}
        assert sw.compare(fits).verdicts["curve"] != "differs", method
        assert fits["curve"].is_posterior == fits["line"].is_posterior


@pytest.mark.slow
@pytest.mark.parametrize("outliers", ["mixture", "student"])
def test_outliers_do_not_pull_a_curve(outliers):
    y = Y + np.isin(np.arange(30), [2, 20]) * [[3], [300]][outliers == "student"]
    fit = sw.fit(sw.curve(decay, X, y, 0.1, start=START, outliers=outliers), seed=1)
    clean = sw.fit(sw.curve(decay, np.delete(X, [2, 20]), np.delete(Y, [2, 20]), 0.1, start=START), seed=1)
    assert fit.is_posterior
    for name in START:
        assert fit[name].mean() == pytest.approx(clean[name].mean(), abs=clean[name].std())
    if outliers == "mixture":
        assert np.flatnonzero(fit.outlier_probability > 0.5).tolist() == [2, 20]


def test_the_optimum_with_scatter():
    y = RNG.normal(Y, 0.3)
    expected = minimize(lambda p: -gaussian(y, in_numpy(X, *p[:3]), np.hypot(0.1, p[3])), [3, 2, 1, 0.3], tol=1e-12).x
    assert list(sw.best_fit(sw.curve(decay, X, y, 0.1, start=START, scatter=True)).values()) == pytest.approx(
        expected, rel=1e-5
    )
    model = sw.curve(decay, X, Y, 0.2, start=START, scatter=True)
    assert sw.best_fit(model)["scatter"] == 0
    assert sw.refit(model, [y])["scatter"] ** 2 + 0.2**2 == pytest.approx(expected[3] ** 2 + 0.1**2, rel=1e-5)


@pytest.mark.slow
def test_a_far_origin():
    model = sw.curve(straight, 1.7e9 + X, Y, 0.1, start={"slope": 0, "intercept": 0}, bounds={"slope": (-5, 5)})
    expected = sw.best_fit(sw.line(1.7e9 + X, Y, 0.1))
    for method in ("nuts", "resample"):
        fit = sw.fit(model, method, seed=1)
        assert fit.is_posterior
        assert fit.estimate("slope") == pytest.approx((expected["slope"], expected.cov[0, 0] ** 0.5), rel=0.04)


@pytest.mark.slow
def test_new_data_compile_nothing_and_a_changed_global_is_seen(compilations):
    settings = {"gain": np.ones(30)}

    def scaled(x, a, tau):
        return settings["gain"] * decay(x, a, tau)

    def fitted(shift):
        model = sw.curve(scaled, X + shift, Y - 1, 0.1 + shift, start={"a": 1, "tau": 1})
        return model, [sw.fit(model, method, draws=1000) for method in ("resample", "weighted", "nuts")]

    model, _ = fitted(0.0)
    before = sw.best_fit(model)["a"]
    settings["gain"] *= 2
    assert sw.best_fit(model)["a"] == before
    assert sw.best_fit(fitted(0.0)[0])["a"] == pytest.approx(before / 2)
    compilations.clear()
    fitted(0.01)
    assert not compilations


@pytest.mark.slow
def test_it_is_a_numpyro_model_and_takes_a_table():
    table = {"t [s]": X, "v": np.where(np.arange(30) == 4, np.nan, Y)}
    model = sw.curve(decay, "t", "v", 0.1, start=START, priors=dict.fromkeys(START, dist.LogNormal()), data=table)
    fit = sw.fit(model, seed=1)
    mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=500, progress_bar=False)
    mcmc.run(jax.random.key(0))
    assert float(mcmc.get_samples()["tau"].mean()) == pytest.approx(fit["tau"].mean(), abs=0.05)
    np.testing.assert_allclose(fit.predict([[1.0, 20.0]])[:, 0, 1], in_numpy(20, fit["a"], fit["tau"], fit["c"]))
    assert (fit.left_out, fit.plot().axes[1].get_xlabel()) == (1, "t [s]")
    assert fit.to_arviz(log_likelihood=True, posterior_predictive=True)["log_likelihood"]["y"].shape == (4, 2500, 29)
    assert sw.plot_likelihood(model).get_xlabel() == "a"
    namespace = {"sw": sw, "dist": dist}
    exec(model_code(model, "again").replace("f = ...", "f = decay"), namespace | {"decay": decay}, namespace)
    assert dict(sw.best_fit(namespace["again"])) == pytest.approx(dict(fit.best))


@pytest.mark.slow
def test_calibration_tells_the_weights_from_plain_refits():
    priors = {"a": dist.Uniform(5, 15), "tau": dist.LogNormal(1, 0.6)}
    model = sw.curve(decay, FEW_X, FEW_Y, 2.0, start={"a": 8, "tau": 2}, priors=priors)
    assert not sw.calibrate(model, "resample", trials=1000, seed=1).passed
    # One seed gives every method the same data, so right methods rank each truth alike.
    nuts, weighted = (sw.calibrate(model, method, trials=50, draws=4000, seed=1) for method in ("nuts", "weighted"))
    for name in priors:
        np.testing.assert_allclose(weighted.ranks[name], nuts.ranks[name], atol=0.06)


def test_saving_and_reports(tmp_path):
    comparison = sw.compare(few(), draws=2000, seed=1)
    comparison.save(report := tmp_path / "report.html")
    assert "sw.curve(f, x, y" in report.read_text(encoding="utf-8")
    for fit in comparison.fits.values():
        fit.save(path := tmp_path / "fit.nc")
        bare, whole = sw.load(path), sw.load(path, decay)
        assert str(whole) == str(fit)
        assert bare.summary().equals(fit.summary())
        assert (str(bare), bare.k_hat) == (str(fit), fit.k_hat)
        np.testing.assert_array_equal(bare.model.data["y"], FEW_Y)
        np.testing.assert_array_equal(whole.predict(3.0), fit.predict(3.0))
    assert b"exp(" not in path.read_bytes()
    for needs_code in (lambda: bare.predict(1), bare.plot, lambda: sw.fit(bare.model)):
        with pytest.raises(ValueError, match=r"sw.load\(path, function\)"):
            needs_code()
    with pytest.raises(ValueError, match="not the function"):
        sw.load(path, lambda x, a, tau: a * jnp.exp(-x * tau))
    sw.compare({"bare": bare, "weighted": comparison.fits["weighted"]}).save(report)
    bare.save(path)
    assert str(sw.load(path, decay)) == str(fit)


with_nan_derivative = jax.custom_jvp(lambda a: a)
with_nan_derivative.defjvps(lambda tangent, *_: jnp.nan * tangent)


def assigning(x, a):
    x[0] = a
    return x


@pytest.mark.parametrize(
    ("f", "options", "message"),
    [
        (lambda x, a: np.exp(a * x), {}, "jnp.exp for np.exp"),
        (lambda x, a: math.exp(a) * x, {}, "jnp.exp for np.exp or math.exp"),
        (lambda x, a: stats.norm.pdf(x, a), {}, "jax.scipy"),
        (lambda x, a: np.array([a * each for each in x]), {}, "written in JAX"),
        (lambda x, a: x if a > 0 else -x, {}, "jnp.where"),
        (assigning, {}, r"\.at\[i\]"),
        (lambda x, b: b * x, {}, r"f\(x, a=...\)"),
        (lambda x, a: a * x[:3], {}, "shape"),
        (lambda x, a: a / x, {}, "f is NaN or infinite in row 0"),
        (lambda x, a: with_nan_derivative(a) * x, {}, "derivative of f"),
        (lambda x, nu: nu * x, {"start": {"nu": 1}, "outliers": "student"}, "adds a parameter 'nu'"),
        (lambda x, outlier_sd: outlier_sd * x, {"start": {"outlier_sd": 1}, "outliers": True}, "'outlier_sd'"),
        (lambda x, a: a * x, {"bounds": {"a": (2, 3)}}, "outside its range"),
        (lambda x, a: a * x, {"xerr": 0.1}, "does not take xerr"),
        (lambda x, a: a * x, {"start": [1]}, "start must be a dict"),
        (lambda x, scatter: x, {"start": {"scatter": 1}}, "can't be named"),
        (lambda x, a, b: a * b * x, {"start": {"a": 1, "b": 2}}, "improper.*can't fix a, b"),
        (None, {}, "must be a function"),
    ],
)
def test_refusals(f, options, message):
    with pytest.raises(ValueError, match=message):
        sw.fit(sw.curve(f, X, Y, 0.1, **{"start": {"a": 1}} | options))

"""A user's function: singular derivatives, changes after the fit, and dependence on all of x."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy.optimize import curve_fit

import slopewise as sw

X = np.linspace(0, 10, 30)
# For each: the function of (array module, x, a, b), the true (a, b), and the start.
SINGULAR = {
    "zero to a power": (lambda xp, x, a, b: 1 / (1 + (x / a) ** b), (2, 0.8), (1.5, 1)),
    "overflow": (lambda xp, x, a, b: 1 / (1 + xp.exp((x**4 - a) / b)), (10, 6), (8, 9)),
    "root of zero": (lambda xp, x, a, b: xp.sqrt(a * x) + b, (2, 1), (1, 0)),
    "unused branch": (lambda xp, x, a, b: xp.where(x > 1, a * xp.log(b * (x - 1)), 0), (2, 3), (1, 1)),
    "division by zero": (lambda xp, x, a, b: a * xp.exp(-b / x), (2, 3), (1, 1)),
}


@pytest.mark.slow
@pytest.mark.parametrize(("function", "truth", "start"), SINGULAR.values(), ids=SINGULAR)
def test_optimum_where_the_chain_rule_gives_nan(function, truth, start):
    with np.errstate(all="ignore"):
        y = np.random.default_rng(1).normal(function(np, X, *truth), 0.005)
        expected, cov = curve_fit(
            lambda x, a, b: function(np, x, a, b), X, y, start, 0.005 + 0 * X, absolute_sigma=True
        )
    best = sw.best_fit(
        sw.curve(lambda x, a, b: function(jnp, x, a, b), X, y, 0.005, start=dict(zip("ab", start, strict=True)))
    )
    assert [best["a"], best["b"]] == pytest.approx(expected, rel=1e-5)
    assert best.cov == pytest.approx(cov, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["zero to a power", "unused branch"])
def test_nuts_where_the_chain_rule_gives_nan(name):
    function, truth, start = SINGULAR[name]
    with np.errstate(all="ignore"):
        y = np.random.default_rng(1).normal(function(np, X, *truth), 0.005)

    def model():
        a, b = (numpyro.sample(key, dist.Uniform(0.1, 20)) for key in "ab")
        numpyro.sample("y", dist.Normal(function(jnp, jnp.asarray(X), a, b), 0.005), obs=y)

    curve = sw.curve(lambda x, a, b: function(jnp, x, a, b), X, y, 0.005, start=dict(zip("ab", start, strict=True)))
    best = sw.best_fit(curve)
    for each in (curve, sw.from_numpyro(model)):
        fit = sw.fit(each, "nuts", draws=4000, seed=1)
        assert fit.is_posterior
        assert fit["b"].mean() == pytest.approx(best["b"], abs=0.15 * best.cov[1, 1] ** 0.5)


@pytest.mark.parametrize("scale", [1, 1e-7, 1e9])
def test_stationary_start(scale):
    y = np.random.default_rng(9).normal(np.exp(-((0.14 * X) ** 2)), 0.02)
    (expected,), _ = curve_fit(lambda x, a: np.exp(-((a * x) ** 2)), X, y, [0.1])
    best = sw.best_fit(sw.curve(lambda x, a: jnp.exp(-((a * x) ** 2)), X * scale, y, 0.02, start={"a": 0}))
    assert abs(best["a"]) * scale == pytest.approx(expected, rel=1e-5)


def fit_line(function):
    return sw.fit(sw.curve(function, X, 2 * X + 1, 0.1, start={"a": 1, "b": 1}), draws=1000, seed=1)


def test_prediction_ignores_later_changes_to_a_closure():
    state = {"pivot": 0.0}
    fit = fit_line(lambda x, a, b: a * (x - state["pivot"]) + b)
    state["pivot"] = 5.0
    x = np.linspace(-5, 50, 77)
    np.testing.assert_allclose(fit.predict(x), np.outer(fit["a"], x) + fit["b"][:, None])


def test_function_of_concrete_x_predicts_until_its_closure_changes():
    state = {"pivot": 0.0}
    fit = fit_line(lambda x, a, b: a * (np.asarray(x) - state["pivot"]) + b)
    assert fit.predict(20.0).mean() == pytest.approx(41, abs=0.05)
    state["pivot"] = 5.0
    with pytest.raises(ValueError, match="has changed since the fit"):
        fit.predict(20.0)


@pytest.mark.parametrize("summarize", [jnp.mean, jnp.median, jnp.max, lambda x: x[3] / x.std()])
def test_summaries_of_x_keep_their_fitted_values(summarize):
    fit = fit_line(lambda x, a, b: a * (x - summarize(x)) + b)
    assert fit.predict([10.0, 20.0]).mean(axis=0) == pytest.approx([21, 41], abs=0.05)


def test_function_that_couples_rows_predicts_and_plots_only_at_the_fitted_x():
    fit = fit_line(lambda x, a, b: a * jnp.cumsum(jnp.ones_like(x)) + b + 0 * jnp.cumsum(x))
    assert fit.predict(X).mean(axis=0) == pytest.approx(2 * X + 1, abs=0.02)
    with pytest.raises(ValueError, match="depends on the others"):
        fit.predict([0.1, 0.2])
    np.testing.assert_array_equal(fit.plot().axes[0].lines[0].get_xdata(), X)


def test_summary_of_x_inside_a_loop_is_not_recomputed():
    fit = fit_line(lambda x, a, b: jax.lax.fori_loop(0, 1, lambda _, total: total + a * x / x.max(), b + 0 * x))
    assert fit.predict([1.0, 3.0]).mean(axis=0) == pytest.approx([3, 7], abs=0.02)


def test_different_derivative_rules_do_not_share_a_program():
    def compute_error(factor):
        root = jax.custom_jvp(jnp.sqrt)
        root.defjvps(lambda tangent, result, _: factor * tangent / (2 * result))
        model = sw.curve(lambda x, a: root(a * x), X + 1, np.sqrt(3 * (X + 1)), 0.1, start={"a": 3})
        return sw.best_fit(model).cov[0, 0] ** 0.5

    expected = 0.1 / np.sqrt((X + 1).sum() / 12)
    assert [compute_error(2.0), compute_error(1.0)] == pytest.approx([expected / 2, expected])


def test_coarse_float32_constant_is_refused_and_a_harmless_one_is_not():
    epoch, gains, start = jnp.array(2460000.123), jnp.linspace(1, 2, 30), {"a": 1, "b": 0}
    with pytest.raises(ValueError, match="float32"):
        sw.curve(lambda t, a, b: a * (t - epoch) + b, 2460000 + X, X, 0.05, start=start)
    with pytest.raises(ValueError, match="float32"):
        sw.curve(lambda t, a, b: a * (t - epoch) + b, 2460000 + X, X, 0.05, start={"a": 0, "b": 0})
    with pytest.raises(ValueError, match="float32"):
        sw.curve(lambda t, a, b: a * jnp.sin(t - epoch + b), 2460000 + X, 1e3 * np.sin(X), 5, start={"a": 1, "b": 1})
    model = sw.curve(lambda x, a, b: a * gains + b, X, 3 * np.linspace(1, 2, 30), 0.05, start=start)
    assert sw.best_fit(model)["a"] == pytest.approx(3)


def test_float32_x_is_refused_for_a_fast_oscillation():
    t = np.sort(np.random.default_rng(0).uniform(0, 1000, 30))
    with pytest.raises(ValueError, match="float32"):
        sw.curve(lambda t, a: a * jnp.sin(2000 * t), t.astype(np.float32), np.sin(2000 * t), 0.002, start={"a": 0.01})

"""A refit of a curve is the global optimum of its row, or is counted as failed."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import slopewise as sw

X = np.linspace(0, 40, 120)


def evaluate_peak(x, height, centre, width):
    return height * jnp.exp(-(((x - centre) / width) ** 2) / 2)


@pytest.mark.slow
@pytest.mark.parametrize("bounds", [None, {"height": (-30, 30), "centre": (2, 38), "width": (0.5, 4)}])
def test_refit_follows_a_peak_that_moves(bounds):
    centres = np.linspace(4, 36, 60)
    rows = np.random.default_rng(4).normal(evaluate_peak(X, 10, centres[:, None], 1.2), 0.5)
    model = sw.curve(evaluate_peak, X, rows[20], 0.5, start={"height": 8, "centre": 14, "width": 1}, bounds=bounds)
    assert sw.refit(model, rows)["centre"] == pytest.approx(centres, abs=0.3)


@pytest.mark.slow
def test_resampled_optima_are_global_among_rivals():
    def evaluate(x, centre):
        return evaluate_peak(x, 1, centre, 1.0)

    y, grid = np.exp(-((X - 10) ** 2) / 2) + 0.9 * np.exp(-((X - 30) ** 2) / 2), np.linspace(0, 40, 2001)
    model = sw.curve(evaluate, X, y, 0.3, start={"centre": 10}, bounds={"centre": (0, 40)})
    ys, shapes = np.random.default_rng(0).normal(y, 0.3, (3000, len(X))), np.exp(-((X - grid[:, None]) ** 2) / 2)
    expected = grid[(ys @ shapes.T - np.vecdot(shapes, shapes) / 2).argmax(axis=1)]
    assert np.mean(abs(sw.refit(model, ys)["centre"] - expected) > 0.02) < 0.002
    assert stats.ks_2samp(sw.fit(model, "resample", draws=3000, seed=1)["centre"], expected).pvalue > 0.001


def build_weak_decay():
    def evaluate(t, height, lifetime):
        return height * jnp.exp(-t / lifetime)

    return sw.curve(evaluate, [0.5, 1, 2, 3, 5], [3, 2.1, 2.6, 0.4, 1], 1.3, start={"height": 3, "lifetime": 2})


@pytest.mark.parametrize("method", ["resample", "bootstrap"])
def test_divergent_refits_are_counted_as_failures(method):
    fit = sw.fit(build_weak_decay(), method, draws=2000, seed=1)
    assert (abs(fit["lifetime"]) > 1e4).sum() <= 5
    assert fit.failures > 0


def test_one_failed_row_does_not_cost_the_others():
    model = sw.curve(lambda x, a: jnp.exp(a) + 0 * x, [0, 1, 2, 3], [0.5] * 4, 1.0, start={"a": 0})
    ys = np.repeat([[1.0], [-1.0], [np.nan], [2.0]], 4, axis=1)
    np.testing.assert_allclose(sw.refit(model, ys, on_failure="nan")["a"], [0, np.nan, np.nan, np.log(2)], atol=1e-7)
    line = sw.line([0, 1, 2, 3], [0, 1, 2, 3], 1.0)
    np.testing.assert_allclose(sw.refit(line, ys, on_failure="nan")["intercept"], [1, -1, np.nan, 2])
    assert np.isnan(sw.refit(line, ys[2], on_failure="nan")["slope"])
    with pytest.raises(ValueError, match="on_failure='nan'"):
        sw.refit(model, ys)
    with pytest.raises(ValueError, match="on_failure"):
        sw.refit(model, ys, on_failure="skip")


@pytest.mark.slow
@pytest.mark.parametrize("seed", [12, 13])
def test_best_fit_is_never_worse_than_the_start(seed):
    """Empty bins have no error, so the likelihood grows without limit as the scatter and the curve vanish there."""
    x, start = np.linspace(0, 10, 50), {"height": 10, "centre": 5, "width": 1}
    counts = np.random.default_rng(seed).poisson(evaluate_peak(x, 12, 5, 1.2))
    model, best = sw.curve(evaluate_peak, x, counts, np.sqrt(counts), start=start, scatter=True), None
    try:
        best = sw.best_fit(model)
    except ValueError as error:
        message = str(error)
    assert model.log_likelihood(**best) > model.log_likelihood(**start, scatter=0.3) if best else "scatter" in message


@pytest.mark.slow
def test_two_peaks_that_both_move_are_refitted_with_the_same_labels():
    def evaluate(x, a1, m1, s1, a2, m2, s2, level):
        return evaluate_peak(x, a1, m1, s1) + evaluate_peak(x, a2, m2, s2) + level

    rng, start = np.random.default_rng(0), {"a1": 8, "m1": 20, "s1": 1, "a2": 5, "m2": 33, "s2": 1, "level": 0}
    model = sw.curve(evaluate, X, rng.normal(evaluate(X, 10, 20, 1, 4, 33, 1, 1), 0.3), 0.3, start=start)
    rows = np.vstack([rng.normal(evaluate(X, 10, 6, 1, 4, 12, 1, 1), 0.3, (8, len(X))), np.zeros(len(X))])
    found = sw.refit(model, rows, on_failure="nan")
    actual = np.transpose([found[name] for name in ("m1", "s1", "m2", "s2")])
    np.testing.assert_allclose(actual[:-1], np.tile([6, 1, 12, 1], (8, 1)), atol=0.2)
    assert np.isnan(actual[-1]).all()

"""Data are padded so that another number of points compiles nothing, and that changes no result."""

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import slopewise as sw
from slopewise.inference import legs
from slopewise.inference.solvers import least_squares
from slopewise.models import padding
from slopewise.models.fast_log import log
from slopewise.models.numerics import compiled


def table(n):
    rng = np.random.default_rng(n)
    x, yerr = rng.uniform(2, 8, n), rng.uniform(0.3, 0.7, n)
    return x, rng.normal(x + 0.3, np.hypot(yerr, 1)), yerr


X, Y, YERR = table(37)
OPTIONS = {
    "line": {},
    "scatter": {"scatter": True},
    "all": {"scatter": True, "nonneg": True, "priors": {"slope": dist.Normal(1.0, 0.1)}},
    "xerr": {"scatter": True, "xerr": 0.2},
    "limits": {"scatter": True, "limits": np.arange(37) > 33},
    "outliers": {"outliers": True},
}


def without_padding(monkeypatch):
    for module in (padding, least_squares):
        monkeypatch.setattr(module, "capacity", lambda points, least=0: points)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "method"),
    [
        *((kind, method) for kind in ("line", "scatter", "all") for method in ("resample", "bootstrap", "pairs")),
        ("scatter", "hmc"),
        ("xerr", "resample"),
        ("xerr", "metropolis"),
        ("xerr", "pairs"),
        ("limits", "bootstrap"),
    ],
)
def test_padding_changes_no_draw(kind, method, monkeypatch):
    model = sw.line(X, Y, YERR, **OPTIONS[kind])
    assert model.padded.points > 37
    padded = sw.fit(model, method, draws=1000, seed=1)
    without_padding(monkeypatch)
    assert model.padded.points == 37
    plain = sw.fit(model, method, draws=1000, seed=1)
    # A climb stops within its tolerance of a peak, wherever rounding has led it.
    tolerance = 1e-9 if model.effects is None else 1e-5
    for name in padded.names:
        np.testing.assert_allclose(padded[name], plain[name], rtol=0, atol=tolerance * plain[name].std())


@pytest.mark.slow
@pytest.mark.parametrize("kind", OPTIONS)
def test_padding_changes_neither_the_density_that_nuts_samples_nor_its_gradient(kind):
    model = sw.line(X, Y, YERR, **OPTIONS[kind])
    at = np.full(len(model.names), 0.3) + 2 * (np.array(model.names) == "outlier_sd")
    evaluate = compiled(lambda model, values: jax.value_and_grad(model.log_posterior)(values))
    np.testing.assert_allclose(np.hstack(evaluate(model.padded, at)), np.hstack(evaluate(model, at)), rtol=1e-11)


def test_the_padded_likelihood_is_scipys():
    expected = stats.norm.logpdf(Y, X + 0.5, np.hypot(YERR, 2)).sum()
    found = sw.line(X, Y, YERR, scatter=True).log_likelihood(slope=1, intercept=0.5, scatter=2)
    assert found == pytest.approx(expected, rel=1e-13)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "method"),
    [("scatter", "auto"), ("all", "auto"), ("line", "resample"), ("scatter", "nuts"), ("xerr", "auto")],
)
def test_a_hundred_sizes_take_at_most_five_compilations(kind, method, compilations):
    for n in np.random.default_rng(0).choice(np.arange(20, 501), 100, replace=False):
        x, y, yerr = table(n)
        fit = sw.fit(sw.line(x, y, yerr, **OPTIONS[kind]), method, draws=2000, seed=1)
        assert abs(fit["slope"].mean() - 1) < 4 * n**-0.5
        assert f"{n} points" in str(fit)
    assert len(compilations) <= 5


@given(st.integers(1, 10**7))
def test_padding_wastes_little(points):
    assert points <= padding.capacity(points) <= max(16, points * (2 if points <= 512 else 1.25))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["nuts", "hmc"])
def test_where_a_chains_legs_end_changes_no_draw(models, method, monkeypatch):
    expected = sw.fit(models["scatter"], method, draws=2000, seed=1)
    monkeypatch.setattr(legs, "LEG_SECONDS", 1e-3)
    assert (sw.fit(models["scatter"], method, draws=2000, seed=1)["slope"] == expected["slope"]).all()


def test_the_fast_logarithm_is_numpys():
    rng = np.random.default_rng(0)
    x = np.concatenate(
        [10 ** rng.uniform(-307, 308, 50_000), 1 + rng.normal(0, 1e-8, 100), rng.uniform(0.5, 2, 50_000)]
    )
    np.testing.assert_allclose(compiled(log)(x), np.log(x), rtol=6e-16)
    np.testing.assert_equal(compiled(log)(np.array([0, 1, np.inf, -1, np.nan])), [-np.inf, 0, np.inf, np.nan, np.nan])


def test_options_that_xla_does_not_know_are_dropped():
    assert compiled(lambda x: x + 1, {"xla_no_such_option": 1})(1.0) == 2

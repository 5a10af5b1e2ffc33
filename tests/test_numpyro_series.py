"""Where data are also a predictor, new data sets are whole series, or are refused."""

from functools import partial
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from scipy import stats

import slopewise as sw

RNG = np.random.default_rng(0)
Y = RNG.normal(size=13).cumsum()
X = RNG.normal(size=13)
COUNTS = RNG.poisson(5, 13)


def sample_phi():
    return numpyro.sample("phi", dist.ImproperUniform(dist.constraints.real, (), ()))


def sample_regression(x, y):
    numpyro.sample("y", dist.Normal(sample_phi() * x), obs=y)


def sample_series(y):
    phi = sample_phi()

    def advance(previous, value):
        return numpyro.sample("y", dist.Normal(phi * previous), obs=value), None

    scan(advance, y[0], y[1:])


def sample_series_from_data(y):
    phi = sample_phi()

    def advance(previous, value):
        numpyro.sample("y", dist.Normal(phi * previous), obs=value)
        return value, None

    scan(advance, y[0], y[1:])


def sample_centred():
    sample_regression(X - Y.mean(), Y)


def sample_table(table, column):
    sample_regression(np.asarray(table[column])[:-1] ** 2, np.asarray(table["y"])[1:])


def simulate_series(phi, count):
    series = np.full((count, len(Y)), Y[0])
    for step, noise in enumerate(np.random.default_rng(1).normal(size=(len(Y) - 1, count))):
        series[:, step + 1] = phi * series[:, step] + noise
    return series


def estimate_phi(series):
    """The least-squares estimate and its sd, for each row."""
    information = (series[..., :-1] ** 2).sum(axis=-1)
    return (series[..., 1:] * series[..., :-1]).sum(axis=-1) / information, information**-0.5


REUSED = {
    "lag": (lambda y: sample_regression(y[:-1], y[1:]), Y),
    "lag of a JAX array": (lambda y: sample_regression(y[:-1], y[1:]), jnp.asarray(Y)),
    "lag of a list": (lambda y: sample_regression(np.array(y[:-1]), np.array(y[1:])), Y.tolist()),
    "separate arguments": (sample_regression, Y[:-1], Y[1:]),
    "design matrix": (lambda x, y: sample_regression(x.sum(axis=1), y), np.c_[X[2:], Y[:-2]], Y[2:]),
    "differences": (lambda y: sample_regression(y[:-1] ** 2, np.diff(y)), Y),
    "threshold": (lambda y: sample_regression(y[:-1] > 0, y[1:]), Y),
    "counts": (lambda y: sample_regression(np.log1p(y[:-1]), np.log1p(y[1:])), COUNTS),
    "mean": (lambda y: sample_regression(X + y.mean(), y), Y),
    "median": (lambda y: sample_regression(X + np.median(y), y), Y),
    "maximum": (lambda y: sample_regression(X * y.max(), y), Y),
    "first value": (lambda y: sample_regression(X + y[0], y), Y),
    "sd from y": (lambda y: numpyro.sample("y", dist.Normal(sample_phi(), 1 + abs(y)), obs=y), Y),
    "global": (sample_centred,),
    "global in a callee": (handlers.scope(lambda: sample_centred(), "part"),),
    "partial": (partial(lambda y: sample_regression(X + y.std(), y), Y),),
    "attribute": (lambda data: sample_regression(X + data.y.std(), data.y), SimpleNamespace(y=Y)),
    "pandas": (sample_table, pd.DataFrame({"x": X, "y": Y}), "y"),
    "polars": (sample_table, pl.DataFrame({"x": X, "y": Y}), "y"),
    "scan that carries the data": (sample_series_from_data, Y),
}
INDEPENDENT = {
    "arguments": (sample_regression, X, Y),
    "placeholder y": (sample_regression, np.arange(13.0), np.arange(13.0) + 1),
    "transformed y": (lambda x, y: sample_regression(x - x.mean(), np.exp(y)), X, Y),
    "matrix": (lambda table: sample_regression(table[:, 0], table[:, 1]), np.c_[X, Y]),
    "pandas": (sample_table, pd.DataFrame({"x": X, "y": Y}), "x"),
    "selected rows": (lambda x, y: sample_regression(x[x > -1], y[x > -1]), X, Y),
    "mask": (lambda mask: sample_regression(X * mask, np.where(mask, Y, 0)), X > 0),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REUSED)
def test_reused_data_are_not_simulated(name):
    with pytest.raises(ValueError, match="old data would stay"):
        sw.from_numpyro(*REUSED[name]).simulate(**{"part/phi" if "callee" in name else "phi": 1.0})


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_data_are_simulated(name):
    model = sw.from_numpyro(*INDEPENDENT[name])
    assert model.simulate(1, phi=np.zeros(500)).std() == pytest.approx(1, abs=0.05)


@pytest.mark.slow
def test_lagged_regression_has_a_posterior_but_no_new_data_sets():
    model = sw.from_numpyro(*REUSED["lag"])
    for call in (sw.calibrate, partial(sw.fit, method="bootstrap"), partial(sw.refit, ys=X[None, 1:])):
        with pytest.raises(ValueError, match="data of the site 'y' also enter the distribution of 'y'"):
            call(model)
    fit = sw.fit(model, "resample", seed=1)
    assert stats.kstest(fit["phi"], stats.norm(*estimate_phi(Y)).cdf).pvalue > 0.001
    assert fit.predict(seed=1)["y"].shape == (10_000, 12)
    assert set(sw.compare(model, ["exact", "resample"], seed=1).fits) >= {"resample"}


@pytest.mark.slow
def test_scan_simulates_and_refits_whole_series():
    model, (best, sd) = sw.from_numpyro(sample_series, Y), estimate_phi(Y)
    series = simulate_series(best, 20_000)
    assert stats.ks_2samp(model.simulate(1, phi=np.full(5000, best))[:, -1], series[:, -1]).pvalue > 0.001
    np.testing.assert_allclose(sw.refit(model, series[:9, 1:])["phi"], estimate_phi(series[:9])[0], atol=1e-7)
    assert stats.ks_2samp(sw.fit(model, "bootstrap", seed=1)["phi"], estimate_phi(series)[0]).pvalue > 0.001
    assert stats.kstest(sw.fit(model, "resample", seed=1)["phi"], stats.norm(best, sd).cdf).pvalue > 0.001


@pytest.mark.slow
def test_scan_is_calibrated_on_whole_series():
    best, sd = estimate_phi(simulate_series(1.0, 20_000))
    ranks = sw.calibrate(sw.from_numpyro(sample_series, Y), "resample", truth={"phi": 1}, trials=300, seed=1).ranks[
        "phi"
    ]
    # With the lagged values held fixed, the ranks would be uniform, with a mean of 0.5.
    assert ranks.mean() == pytest.approx(stats.norm.cdf(1, best, sd).mean(), abs=3 * ranks.std() / 300**0.5)

"""float32 and float16 in data and in priors."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pytest
from astropy import units
from astropy.table import Table
from scipy import stats

import slopewise as sw

EPOCH = 2460000.123
DAYS = np.linspace(0, 20, 40)
FLUX = np.random.default_rng(0).normal(2 * DAYS, 0.05)
CONTAINERS = {
    "numpy": lambda values: values.astype(np.float32),
    "big-endian": lambda values: values.astype(">f4"),
    "jax": jnp.array,
    "list": lambda values: list(values.astype(np.float32)),
    "pandas": lambda values: pd.Series(values, dtype="float32"),
    "nullable": lambda values: pd.Series(values, dtype="Float32"),
    "arrow": lambda values: pd.Series(values.astype(np.float32), dtype="float32[pyarrow]"),
    "polars": lambda values: pl.Series(values, dtype=pl.Float32),
    "quantity": lambda values: values.astype(np.float32) * units.d,
}


@pytest.mark.parametrize("scatter", [False, True])
@pytest.mark.parametrize("container", CONTAINERS)
def test_only_coarse_float32_is_refused(container, scatter):
    narrow = CONTAINERS[container]
    with pytest.raises(ValueError, match=r"x is float32.*steps of 0\.25"):
        sw.line(narrow(EPOCH + DAYS), FLUX, 0.05, scatter=scatter)
    with pytest.raises(ValueError, match="y is float32"):
        sw.line(DAYS, narrow(EPOCH + FLUX), 0.05, scatter=scatter)
    np.testing.assert_allclose(sw.line(narrow(DAYS), narrow(FLUX), 0.05, scatter=scatter).y, FLUX, rtol=1e-7)


def test_harmless_rounding_is_accepted():
    noisy = np.random.default_rng(1).normal(2 * DAYS, 5)
    dates = np.float32(EPOCH + DAYS)
    for model in (sw.line(dates, noisy, 5), sw.line(dates, noisy), sw.line(dates, noisy, 0.01, scatter=True)):
        assert sw.best_fit(model)["slope"] == pytest.approx(np.polyfit(DAYS, noisy, 1)[0], abs=0.01)
    sw.line(dates, FLUX, 0.05, xerr=2.0)
    sw.line(np.float32(2460000 + np.arange(40)), FLUX, 1e-3)  # whole days are exact
    sw.line(np.float32(DAYS), np.float32(2 * DAYS + 1))
    sw.linear(np.float32(np.c_[DAYS, np.full(40, 0.1)]), np.float16(FLUX), 0.5)


def sinusoid(t, amplitude):
    return amplitude * jnp.sin(2 * (t - EPOCH))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sw.line(DAYS, np.float16(FLUX + 1000), 0.05), "y is float16"),
        (lambda: sw.line(np.float32(EPOCH + DAYS), FLUX), "x is float32"),
        (lambda: sw.line(np.float32(EPOCH + DAYS / 20), FLUX, 100), "standard deviation"),
        (lambda: sw.line({"a": FLUX**2, "t": np.float32(EPOCH + DAYS)}, FLUX, 0.05), r"x\['t'\] is float32"),
        (lambda: sw.polynomial(np.float32(EPOCH + DAYS), FLUX, 0.05, degree=2), "x is float32"),
        (lambda: sw.refit(sw.line(DAYS, EPOCH + FLUX, 0.05), np.float32([EPOCH + FLUX])), "ys is float32"),
        (lambda: sw.log10(np.float32(EPOCH + FLUX), 0.05), "values is float32"),
        (
            lambda: sw.curve(sinusoid, np.float32(EPOCH + 50 * DAYS), np.sin(100 * DAYS), 0.05, start={"amplitude": 1}),
            "x is float32",
        ),
    ],
)
def test_coarse_argument_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("name", ["table.fits", "table.parquet"])
def test_float32_column_of_a_file(name, tmp_path, command):
    Table({"t": np.float32(EPOCH + DAYS), "d": np.float32(DAYS), "y": np.float32(FLUX)}).write(path := tmp_path / name)
    with pytest.raises(ValueError, match="x is float32"):
        sw.line("t", "y", 0.05, data=path)
    assert "'t' is float32" in command(f"fit {path} --x t --y y --yerr 0.05 --pivot median", 2).err
    command(f"fit {path} --x d --y y --yerr 0.05 --pivot median")


def fit_with_joint_prior(prior):
    return sw.polynomial(DAYS, FLUX, 0.05, degree=1, priors={"coef": prior})


def test_coarse_prior_location_is_refused():
    mean, cov = np.array([EPOCH, 2.0]), np.diag([1e-4, 1])
    with pytest.raises(ValueError, match=r"mean of the prior for coef to float32.*enable_x64"):
        fit_with_joint_prior(dist.MultivariateNormal(mean, cov))
    with jax.enable_x64():
        prior = dist.MultivariateNormal(mean, cov)
    assert fit_with_joint_prior(prior).priors.all[0].gaussian == (EPOCH, 0.01)
    fit_with_joint_prior(dist.MultivariateNormal(mean, np.diag([100, 1e-20])))
    for prior in (dist.Normal(jnp.array(EPOCH), 0.01), dist.Uniform(jnp.array(EPOCH), EPOCH + 1)):
        with pytest.raises(ValueError, match="prior for intercept is float32"):
            sw.line(DAYS, FLUX, 0.05, priors={"intercept": prior})


@pytest.mark.parametrize("argument", ["covariance_matrix", "precision_matrix", "scale_tril"])
def test_ill_conditioned_joint_prior_is_factored_in_float64(argument):
    cov = np.array([[1, 1 - 3e-7], [1 - 3e-7, 1]])
    matrix = {"covariance_matrix": cov, "precision_matrix": np.linalg.inv(cov), "scale_tril": np.linalg.cholesky(cov)}
    best = sw.best_fit(fit_with_joint_prior(dist.MultivariateNormal(np.zeros(2), **{argument: matrix[argument]})))
    design = np.c_[np.ones(40), DAYS] / 0.05
    expected = np.linalg.solve(design.T @ design + np.linalg.inv(cov), design.T @ FLUX / 0.05)
    assert np.diff(best["coef"]) == pytest.approx(np.diff(expected), rel=1e-6)


def test_ill_conditioned_float32_covariance_is_refused():
    with pytest.raises(ValueError, match="ill-conditioned for float32"):
        fit_with_joint_prior(dist.MultivariateNormal(jnp.zeros(2), jnp.array([[1, 1 - 3e-7], [1 - 3e-7, 1]])))


@pytest.mark.parametrize(
    ("prior", "expected"),
    [
        (lambda: dist.LogUniform(1e40, 1e45, validate_args=False), stats.loguniform(1e40, 1e45)),
        (lambda: dist.LogUniform(EPOCH, EPOCH + 0.01, validate_args=False), stats.loguniform(EPOCH, EPOCH + 0.01)),
        (lambda: dist.Pareto(1e-50, 2.0, validate_args=False), stats.pareto(2, scale=1e-50)),
        (lambda: dist.Pareto(EPOCH, 1e7), stats.pareto(1e7, scale=EPOCH)),
    ],
)
@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_prior_that_numpyro_rounds_is_rebuilt(prior, expected):
    actual = sw.line(DAYS, FLUX, 0.05, priors={"intercept": prior()}).priors.all[1]
    values = expected.ppf([0.01, 0.5, 0.99])
    np.testing.assert_allclose(actual.log_density(values), expected.logpdf(values), rtol=1e-6)
    assert actual.bounds == pytest.approx(expected.support(), rel=1e-15, abs=0)

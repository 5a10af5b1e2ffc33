"""Astropy quantities in any argument are converted to the fitted units, or refused by name."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from astropy import units as u
from astropy.table import QTable

import slopewise as sw
from slopewise.model_code import model_code

X = np.arange(1.0, 7)
Z = np.array([3.0, 1, 4, 1, 5, 9])
Y = np.array([2100.0, 2900, 4200, 4800, 6300, 6900])
PLANE = QTable({"t": X * u.s, "m": Z * u.kg})


def make_line(**options):
    return sw.line(X * u.s, Y * u.m, 300 * u.m, scatter=True, **options)


def assert_same_model(actual, expected):
    assert model_code(actual, "m") == model_code(expected, "m")


@pytest.mark.parametrize(
    ("name", "make_prior"),
    [
        ("intercept", lambda km: dist.Normal(1 * km, 0.5 * km)),
        ("intercept", lambda km: dist.Uniform(0, 2 * km)),
        ("intercept", lambda km: dist.StudentT(3, 1 * km, 0.5 * km)),
        ("intercept", lambda km: dist.TruncatedNormal(1 * km, 0.5 * km, low=0.25 * km, high=2 * km)),
        ("scatter", lambda km: dist.HalfCauchy(0.5 * km)),
        ("scatter", lambda km: dist.LogUniform(0.25 * km, 2 * km)),
        ("scatter", lambda km: dist.Pareto(0.25 * km, 2.0)),
        ("scatter", lambda km: dist.Gamma(2.0, 2 / km)),
    ],
)
def test_prior_is_converted(name, make_prior):
    assert_same_model(make_line(priors={name: make_prior(u.km)}), make_line(priors={name: make_prior(1000.0)}))


def test_bounds_are_converted():
    model = make_line(bounds={"slope": (3.6 * u.km / u.h, None), "scatter": [0.1, 2] * u.km})
    np.testing.assert_allclose(model.ranges, [[1, np.inf], [-np.inf, np.inf], [100, 2000]])


def test_each_element_of_a_vector_has_its_own_unit():
    bounds = {"slope": ([1 * u.km / u.s, None], [2 * u.km / u.s, 1 * u.m / u.g])}
    model = sw.line(PLANE, Y * u.m, 300, bounds=bounds, priors={"m": dist.Normal(0, 2 * u.m / u.g)})
    np.testing.assert_allclose(model.ranges[:2], [[1000, 2000], [-np.inf, 1000]])
    assert model.priors.coefficients[1].gaussian == pytest.approx((0, 2000))
    actual = model.log_likelihood(slope=[1 * u.km / u.s, 1 * u.mm / u.g], intercept=1 * u.km)
    assert actual == pytest.approx(model.log_likelihood(slope=[1000, 1], intercept=1000))
    fit = sw.fit(sw.line(PLANE, Y * u.m, 300), seed=1)
    np.testing.assert_allclose(fit.predict([[1 * u.min, 500 * u.g]]), fit.predict([[60, 0.5]]))
    batch = sw.linear(np.c_[X, Z], Y * u.m, 300, priors={"coef": dist.Normal([1, 2] * u.km, 1 * u.cm)})
    np.testing.assert_allclose([prior.gaussian for prior in batch.priors.all], [(1000, 0.01), (2000, 0.01)])


def test_parameter_values_are_converted():
    model = make_line()
    plain = {"slope": 1000, "intercept": np.array([500, 1000]), "scatter": 250}
    dimensional = {"slope": 60 * u.km / u.min, "intercept": [0.5 * u.km, 1000 * u.m], "scatter": 0.25 * u.km}
    np.testing.assert_allclose(model.pointwise_log_likelihood(**dimensional), model.pointwise_log_likelihood(**plain))
    np.testing.assert_allclose(model.simulate(1, **dimensional), model.simulate(1, **plain))
    calibration = sw.calibrate(sw.line(X * u.s, Y * u.m, 300), truth={"slope": 1 * u.km / u.s}, trials=50, seed=1)
    assert calibration.truth["slope"] == pytest.approx(1000)


def test_refit_predict_and_plot_limits_are_converted():
    model = sw.line(X * u.s, Y * u.m, 300)
    np.testing.assert_allclose(sw.refit(model, [Y * u.m, Y / 1000 * u.km])["slope"], np.polyfit(X, Y, 1)[0])
    fit = sw.fit(model, seed=1)
    np.testing.assert_allclose(fit.predict([1 * u.min, 2 * u.s]), fit.predict([60, 2]))
    axes = sw.plot_likelihood(model, "intercept", limits={"intercept": (0.5 * u.km, 2 * u.km)})
    np.testing.assert_allclose(axes.lines[0].get_xdata()[[0, -1]], [500, 2000])


def test_lists_of_quantities_are_converted():
    y = [2100 * u.m, *(Y[1:] / 1000 * u.km)]
    model = sw.line(list(X * u.s), y, [0.25 * u.km] * 5 + [250 * u.m])
    np.testing.assert_allclose([model.y, model.data.noise.sd], [Y, np.full(6, 250)])
    assert model.units["slope"] == "m / s"
    assert sw.line("x", "y", 1, data={"x": X, "y": [*y[:5], None]}).y.tolist() == Y[:5].tolist()
    cov = list(np.eye(6) * 0.0625 * u.km**2)
    np.testing.assert_allclose(sw.line(X, Y * u.m, cov=cov).data.noise.sd, 250)
    np.testing.assert_allclose(sw.log10(y, 0.25 * u.km).values, sw.log10(Y, 250).values)


def test_errors_of_a_plane_are_converted():
    actual = sw.line(PLANE, Y, 300, xerr=[250 * u.ms, 500 * u.g], xycorr=25 * u.percent)
    assert_same_model(actual, sw.line(PLANE, Y, 300, xerr=[0.25, 0.5], xycorr=0.25))


def test_temperature_difference_converts_but_offset_does_not():
    model = sw.line(X, Z * u.deg_C, 0.5, scatter=True, priors={"scatter": dist.HalfNormal(500 * u.mK)})
    assert model.priors.scatter.gaussian == pytest.approx((0, 0.5))
    with pytest.raises(ValueError, match="intercept is in 'K'"):
        model.log_likelihood(slope=0, intercept=300 * u.K, scatter=1)


def scale(x, a):
    return a * x


def numpyro_mean(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("a", dist.Normal()), 1), obs=y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make_line(priors={"slope": dist.Normal(1 * u.m, 1 * u.m)}), "loc of the prior for slope is in 'm'"),
        (lambda: make_line(priors={"scatter": dist.LogNormal(1 * u.m, 1)}), "LogNormal prior for scatter has units"),
        (lambda: make_line(bounds={"scatter": (0, 1 * u.s)}), r"bounds\['scatter'\] is in 's'"),
        (lambda: sw.line(X, Y, 1, bounds={"intercept": (0, 1 * u.km)}), "no unit to convert"),
        (lambda: sw.line(X, Y, 1 * u.km), "yerr is in 'km', and y has no unit"),
        (lambda: sw.line(X, Y, 1, xerr=(1 * u.s, 2 * u.s)), "xerr is in 's', and x has no unit"),
        (lambda: sw.line({"t": X, "m": Z}, Y, 1, xerr={"t": 1 * u.s, "m": 0}), "xerr is in 's', and x has no unit"),
        (lambda: sw.line(X, Y, cov=np.eye(6) * u.km**2), "cov is in 'km2'"),
        (lambda: sw.line(X, Y, 1, xerr=1, xycorr=0.1 * u.m), "xycorr is in 'm'"),
        (lambda: sw.line(PLANE, Y, 1, xerr=np.ones((6, 2)) * u.s), "xerr is in 's'.*'kg'"),
        (lambda: sw.line(X, Y * u.m, cov=list(np.tile(np.eye(2), (6, 1, 1)) * u.m**2)), "plain numbers"),
        (lambda: sw.line(X, [1 * u.s, *(Y[1:] * u.m)], 1), "y mixes the units 's', 'm'"),
        (lambda: sw.log10(Y, 1 * u.km), "errors is in 'km'"),
        (lambda: sw.refit(sw.line(X, Y, 1), Y * u.km), "ys is in 'km'"),
        (lambda: sw.curve(scale, X * u.s, Y * u.m, 1, start={"a": 1 * u.km / u.s}), r"start\['a'\] is in 'km / s'"),
        (lambda: sw.from_numpyro(numpyro_mean, jnp.ones(3)).log_likelihood(a=1 * u.m), "a has units"),
        (
            lambda: sw.linear(
                np.c_[X, Z], Y * u.m, 1, priors={"coef": dist.MultivariateNormal([1, 2] * u.km, np.eye(2) * u.km**2)}
            ),
            "MultivariateNormal prior for coef has units",
        ),
    ],
)
def test_unconvertible_quantity_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()

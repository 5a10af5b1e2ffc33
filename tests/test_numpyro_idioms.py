"""`sw.from_numpyro` accepts, refuses and evaluates a model as NumPyro's own MCMC does."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro import handlers
from numpyro.contrib.control_flow import cond, scan
from numpyro.infer.reparam import LocScaleReparam, TransformReparam
from numpyro.infer.util import initialize_model
from scipy import sparse, stats

import slopewise as sw

X = np.linspace(-1, 1, 6)
Y = np.random.default_rng(0).normal(1 + 2 * X, 0.5)


def sample_normal(name):
    return numpyro.sample(name, dist.Normal(0, 2))


def sample_line(x=X, y=Y, sd=0.5):
    numpyro.sample("y", dist.Normal(sample_normal("a") * x + sample_normal("b"), sd), obs=y)


def sample_hierarchy():
    scale = jnp.exp(sample_normal("log_scale"))
    with numpyro.plate("rows", 6):
        effect = numpyro.sample("effect", dist.Normal(1, scale))
        shifted = dist.TransformedDistribution(dist.Normal(), dist.transforms.AffineTransform(effect, scale))
        numpyro.sample("y", dist.Normal(numpyro.sample("shifted", shifted)), obs=Y)


def sample_with_params():
    offset = numpyro.param("offset", lambda key: jax.random.normal(key, ()) * 0 + 1)
    noise = jax.random.normal(numpyro.prng_key(), (6,))
    sd = numpyro.param("sd", 0.7, constraint=dist.constraints.positive)
    numpyro.sample("y", dist.Normal(sample_normal("a") + offset + noise, sd), obs=Y)


def sample_nested_plates():
    with numpyro.plate("columns", 3, dim=-1):
        mean = sample_normal("a")
        with numpyro.plate("rows", 2, dim=-2):
            numpyro.sample("y", dist.Normal(mean), obs=Y.reshape(2, 3))


def sample_series(y=Y):
    phi = sample_normal("phi")

    def advance(previous, value):
        return numpyro.sample("y", dist.Normal(phi * previous), obs=value), None

    scan(advance, 0.0, y, length=6)


def sample_branches(is_fixed):
    a = sample_normal("a")

    def build_branch(sd):
        return lambda mean: numpyro.sample("y", dist.Normal(mean, sd), obs=Y[0])

    def build_prior(sd):
        return lambda mean: numpyro.sample("b", dist.Normal(mean, sd))

    if is_fixed:
        cond(jnp.asarray(True), build_branch(1.0), build_branch(2.0), a)
    else:
        numpyro.sample("y", dist.Normal(cond(a > 0, build_prior(1.0), build_prior(2.0), a)), obs=Y)


def sample_markov_chain():
    mean, transitions = sample_normal("a"), jnp.array([[0.8, 0.2], [0.3, 0.7]])

    def advance(state, value):
        state = numpyro.sample("state", dist.Categorical(transitions[state]), infer={"enumerate": "parallel"})
        numpyro.sample("y", dist.Normal(mean * state), obs=value)
        return state, None

    scan(advance, 0, Y)


def sample_mixture():
    mean = sample_normal("a")
    with numpyro.plate("rows", 6):
        numpyro.sample("y", dist.Normal(mean * numpyro.sample("group", dist.Bernoulli(0.3))), obs=Y)


def sample_with_hidden_site():
    with handlers.block(), handlers.seed(rng_seed=3):
        offset = sample_normal("hidden")
    sample_line(X + offset)


def sample_with_sample_shape():
    numpyro.sample("y", dist.Normal(numpyro.sample("a", dist.Normal(), sample_shape=(6,))), obs=Y)


ACCEPTED = {
    "condition": (handlers.condition(lambda: sample_line(y=None), {"y": Y, "b": 1.0}), 7),
    "substitute": (handlers.substitute(sample_line, {"b": 1.0}), 6),
    "do": (handlers.do(sample_line, {"b": 1.0}), 6),
    "reparam": (handlers.reparam(sample_hierarchy, {"effect": LocScaleReparam(0), "shifted": TransformReparam()}), 6),
    "learned centring": (handlers.reparam(sample_hierarchy, {"effect": LocScaleReparam()}), 6),
    "scope": (handlers.scope(sample_line, "part"), 6),
    "mask": (lambda: numpyro.sample("y", dist.Normal(sample_normal("a")).mask(X > 0), obs=Y), 6),
    "scale": (handlers.scale(sample_line, 0.3), 6),
    "seed": (handlers.seed(sample_line, 1), 6),
    "block": (sample_with_hidden_site, 6),
    "param and prng_key": (sample_with_params, 6),
    "plates": (sample_nested_plates, 6),
    "sample_shape": (sample_with_sample_shape, 6),
    "scan": (sample_series, 6),
    "conditioned scan": (handlers.condition(lambda: sample_series(None), {"y": jnp.asarray(Y)}), 6),
    "scaled scan": (handlers.scale(sample_series, 2.0), 6),
    "fixed cond": (lambda: sample_branches(True), 1),
    "cond": (lambda: sample_branches(False), 6),
    "enumeration": (sample_mixture, 6),
    "enumeration in scan": (sample_markov_chain, 6),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ACCEPTED)
def test_log_density_equals_numpyros(name):
    function, point_count = ACCEPTED[name]
    model = sw.from_numpyro(function)
    assert isinstance(model, sw.Model)
    assert model.points == point_count
    with jax.enable_x64(), warnings.catch_warnings(action="ignore"):
        expected = initialize_model(jax.random.key(0), function, validate_grad=False)
        values = expected.param_info.z
        assert set(values) == set(model.judged.places)
        row = np.concatenate([np.ravel(values[site]) for site in model.judged.places])
        assert float(jax.jit(model.log_posterior)(row)) == pytest.approx(-float(expected.param_info.potential_energy))


def sample_discrete(density, **infer):
    numpyro.sample("y", dist.Normal(sample_normal("a") + numpyro.sample("k", density, infer=infer)), obs=Y[:2])


def sample_column_in_plate():
    mean = sample_normal("a")
    with numpyro.plate("rows", 6):
        numpyro.sample("y", dist.Normal(mean), obs=Y[:, None])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda: sample_line(y=Y[:, None]), r"shape \(6, 1\).*shape \(6,\).*6 times"),
        (lambda: sample_line(x=X[:, None]), "6 times"),
        (lambda: sample_line(sd=np.ones((6, 1))), "6 times"),
        (lambda: sample_line(y=1.0), "6 times"),
        (lambda: sample_line(y=Y[:5]), "shape"),
        (sample_column_in_plate, "6 times"),
        (lambda: numpyro.sample("y", dist.Normal(sample_normal("a") * X).to_event(1), obs=Y[:, None]), "6 times"),
        (lambda: numpyro.sample("y", dist.Normal(sample_normal("a")).mask(X[:, None] > 0), obs=Y), "6 times"),
        (lambda: sample_discrete(dist.Bernoulli(0.5)), "Missing a plate"),
        (lambda: sample_discrete(dist.Bernoulli(0.5), enumerate="sequential"), "'parallel'"),
        (lambda: sample_line(X + numpyro.sample("fixed", dist.Delta(1.0))), "Delta"),
        (lambda: sample_line(numpyro.sample("c", dist.Normal(0, jnp.array(-1.0)))), "sd of the site 'c'"),
        (lambda: sample_line(sd=X), "sd of the site 'y'|invalid scale"),
        (lambda: sample_line(sd=jnp.asarray(X) * 0), "sd of the site 'y'|invalid scale"),
    ],
)
def test_invalid_models_are_refused(function, message):
    with pytest.raises(ValueError, match=message):
        sw.from_numpyro(function)


@pytest.mark.slow
def test_obs_mask_imputes_only_the_missing_values():
    def sample_incomplete():
        mean = sample_normal("a")
        with numpyro.plate("rows", 6):
            numpyro.sample("y", dist.Normal(mean), obs=np.where(X < 0.9, Y, np.nan), obs_mask=X < 0.9)

    fit, variance = sw.fit(sw.from_numpyro(sample_incomplete), seed=1), 1 / (5 + 1 / 4)
    assert fit.is_posterior
    assert (fit["a"].mean(), fit["a"].var()) == pytest.approx((Y[:5].sum() * variance, variance), abs=0.02)
    assert fit["y"][:, 5].var() == pytest.approx(1 + variance, rel=0.06)
    assert (fit["y"][:, :5] == Y[:5]).all()


@pytest.mark.slow
def test_hidden_markov_model_matches_the_forward_algorithm():
    grid, transitions = np.linspace(-8, 8, 1601), np.array([[0.8, 0.2], [0.3, 0.7]])
    forward = stats.norm.pdf(grid, 0, 2)[:, None] * [1, 0]
    for value in Y:
        forward = forward @ transitions * stats.norm.pdf(value, grid[:, None] * [0, 1])
    fit = sw.fit(sw.from_numpyro(sample_markov_chain), seed=1)
    assert fit.is_posterior
    expected = np.average(grid, weights=forward.sum(axis=1))
    assert fit["a"].mean() == pytest.approx(expected, abs=4 * fit.summary().mcse_mean["a"])
    assert fit.predict(seed=1)["y"].shape == (10_000, 6)


@pytest.mark.slow
def test_factor_is_exported_as_log_likelihood():
    model = sw.from_numpyro(lambda: numpyro.factor("terms", dist.Normal(sample_normal("a")).log_prob(Y)))
    fit = sw.fit(model, draws=400, seed=1)
    terms = fit.to_arviz(log_likelihood=True)["log_likelihood"]["terms"].values
    np.testing.assert_allclose(terms.reshape(400, 6), stats.norm.logpdf(Y, fit["a"][:, None]))
    with pytest.raises(ValueError, match="no observed site"):
        model.log_likelihood(a=1.0)
    with pytest.raises(ValueError, match="no observed site"):
        fit.to_arviz(posterior_predictive=True)


def test_predictions_use_the_function_that_was_fitted():
    powers = [1, 2]

    def sample_polynomial(x, y=None):
        mean = numpyro.deterministic("mean", jnp.tile(sample_normal("a") * (x ** powers[0] - x ** powers[1]), 4))
        numpyro.sample("y", dist.Normal(mean[: len(x)], 0.5), obs=y)

    fit = sw.fit(sw.from_numpyro(sample_polynomial, X, Y), draws=100, seed=1)
    expected = fit["a"][:, None] * np.tile(X - X**2, 4)
    np.testing.assert_allclose(fit.predict(X)["mean"], expected)
    powers.reverse()
    np.testing.assert_allclose(fit.predict()["mean"], expected)
    np.testing.assert_allclose(fit["mean"], expected)
    np.testing.assert_allclose(fit.model.log_likelihood(a=1.0), stats.norm.logpdf(Y, X - X**2, 0.5).sum())
    with pytest.raises(ValueError, match="no longer the function that was fitted"):
        fit.predict(X)


def test_mixed_units_are_refused():
    from astropy import units

    with pytest.raises(ValueError, match="y is in 'km' and sd is in 'm'"):
        sw.from_numpyro(sample_line, y=Y * units.km, sd=500 * units.m)
    with pytest.raises(ValueError, match="sd is in '%'"):
        sw.from_numpyro(sample_line, sd=50 * units.percent)
    fit = sw.fit(sw.from_numpyro(lambda x: sample_line(x.value), X * units.s), draws=100, seed=1)
    with pytest.raises(ValueError, match=r"fitted args\[0\] is in 's' and args\[0\] is in 'min'"):
        fit.predict(X * units.min)


def test_series_with_different_indexes_are_refused():
    def sample_columns(x, y):
        sample_line(x.to_numpy(), y.to_numpy())

    x, y = pd.Series(X), pd.Series(Y)
    with pytest.raises(ValueError, match=r"args\[0\] and y have different pandas indexes"):
        sw.from_numpyro(sample_columns, x, y=y[::-1])
    assert sw.from_numpyro(sample_columns, x[::-1], y=y[::-1]).y.tolist() == Y[::-1].tolist()


def test_other_kinds_of_argument_pass_through():
    others = jax.random.key(0), sparse.eye_array(3, dtype=np.float32), pd.Series(list("ab"), dtype="category"), {}
    assert sw.from_numpyro(lambda *_: sample_line(), *others, np.float32(1), np.ones((0, 2), np.float32)).points == 6


def test_coarse_float32_is_refused():
    with pytest.raises(ValueError, match="x is float32"):
        sw.from_numpyro(sample_line, x=jnp.asarray(2_460_000.1 + X))
    with pytest.raises(ValueError, match=r"y is float32.*the errors"):
        sw.from_numpyro(sample_line, y=np.float32(1000 * Y), sd=1e-5)
    model = sw.from_numpyro(sample_line, jnp.asarray(X), jnp.asarray(Y), jnp.full(6, 0.1))
    np.testing.assert_allclose(model.y, Y, rtol=1e-6)


def test_closure_arrays_are_shared_with_float32_code():
    used_before, used_after = X + 1e-9, Y + 1e-9
    jax.jit(lambda a: a * used_before)(1.0)
    model = sw.from_numpyro(lambda: sample_line(used_before, used_after))
    expected = stats.norm.logpdf(used_after, used_before, 0.5).sum()
    assert model.log_likelihood(a=1.0, b=0.0) == pytest.approx(expected, rel=1e-12)
    assert (jnp.ones(6) * used_after).dtype == np.float32


@pytest.mark.slow
@pytest.mark.parametrize("count", [-1.0, 0.5])
def test_observations_outside_the_support_are_refused(count):
    with pytest.raises(ValueError, match="posterior is zero"):
        sw.fit(sw.from_numpyro(lambda: numpyro.sample("y", dist.Poisson(jnp.exp(sample_normal("a"))), obs=count)))

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density
from oracles import assert_moments
from scipy import stats

import slopewise as sw


def test_log_likelihood_broadcasts(models, stars):
    x, y, yerr = stars
    slope, scatter = np.linspace(0.5, 1.5, 70)[:, None], np.linspace(0, 2, 60)
    found = models["scatter"].log_likelihood(slope=slope, intercept=3, scatter=scatter)
    expected = stats.norm.logpdf(y, slope[..., None] * x + 3, np.hypot(yerr, scatter[:, None])).sum(axis=-1)
    assert found == pytest.approx(expected, rel=1e-13)
    assert isinstance(models["line"].log_likelihood(slope=2, intercept=30), float)
    assert models["scatter"].log_likelihood(slope=1, intercept=3, scatter=-1) == -np.inf


def test_the_numpyro_density_is_likelihood_times_prior(hogg):
    x, y, yerr = hogg
    model = sw.line(x, y, yerr, nonneg=True, scatter=True, priors={"slope": dist.Laplace(2.0, 1.0)})
    with jax.enable_x64():
        found, trace = log_density(model, (), {}, {"slope": 2.5, "intercept": 1.0, "scatter": 9.0})
        assert not any(trace[name]["fn"].support(-1.0) for name in model.names)
    expected = stats.norm.logpdf(y, 2.5 * x + 1, np.hypot(yerr, 9)).sum() + stats.laplace.logpdf(2.5, 2, 1)
    assert float(found) == pytest.approx(expected, rel=1e-13)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "mean", "sd"),
    [("line", 34.04773, 18.24617), ("nonneg", 12.595, 9.966), ("scatter", 2.98546, 0.64707)],
)
def test_runs_in_numpyros_own_mcmc(models, name, mean, sd):
    mcmc = MCMC(NUTS(models[name]), num_warmup=500, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    samples = mcmc.get_samples()
    assert set(samples) == set(models[name].names)
    assert_moments(np.asarray(samples["intercept"], float), mean, sd)


def test_simulate(models, stars):
    x, _, yerr = stars
    model, truth = models["scatter"], {"slope": 1, "intercept": 3, "scatter": 1.5}
    ys = model.simulate(seed=1, **truth | {"slope": np.ones(400)})
    assert ys.shape == (400, 50)
    assert_moments(((ys - x - 3) / np.hypot(yerr, 1.5)).ravel(), 0, 1)
    assert (model.simulate(2, **truth) == model.simulate(2, **truth)).all()
    assert (model.simulate(**truth) != model.simulate(**truth)).all()


def test_parameters_are_checked(models):
    with pytest.raises(ValueError, match="parameters are slope, intercept; got slop, intercept"):
        models["line"].log_likelihood(slop=1, intercept=0)
    with pytest.raises(ValueError, match="scatter of zero or more"):
        models["scatter"].simulate(slope=1, intercept=0, scatter=-1)

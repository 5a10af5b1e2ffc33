"""The exact method finds a narrow mode of the scatter's prior, however little of the prior's mass it holds."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from oracles import log_evidence
from scipy import stats

import slopewise as sw

CENTRE, BACKGROUND_SD = 1.37, 1e4


class SpikeWithoutSampler(dist.Distribution):
    support = dist.constraints.positive

    def log_prob(self, value):
        spike, background = dist.Normal(CENTRE, 5e-4), dist.Normal(0, BACKGROUND_SD)
        return jnp.logaddexp(np.log(1e-5) + spike.log_prob(value), background.log_prob(value))


def build_mixture(weight, width):
    weights = dist.Categorical(np.array([weight, 1]) / (1 + weight))
    return dist.MixtureSameFamily(weights, dist.Normal(np.array([CENTRE, 0]), np.array([width, BACKGROUND_SD])))


@pytest.mark.parametrize(
    ("prior", "weight", "width"),
    [
        (build_mixture(1e-4, 1e-5), 1e-4, 1e-5),
        (build_mixture(1e-5, 1e-8), 1e-5, 1e-8),
        (build_mixture(1e-6, 1e-3), 1e-6, 1e-3),
        (SpikeWithoutSampler(), 1e-5, 5e-4),
    ],
)
def test_a_light_narrow_mode_has_its_posterior_mass(stars, prior, weight, width):
    grid = np.linspace(0.3, 4, 1000)
    likelihood = np.exp([log_evidence(*stars, value) - log_evidence(*stars, CENTRE) for value in grid])
    background = np.trapezoid(likelihood * stats.norm.pdf(grid, 0, BACKGROUND_SD), grid)
    expected = (weight + 10 * width * stats.norm.pdf(CENTRE, 0, BACKGROUND_SD)) / (weight + background)
    draws = sw.fit(sw.line(*stars, scatter=True, priors={"scatter": prior}), "exact", draws=40_000, seed=1)["scatter"]
    error = np.sqrt(expected * (1 - expected) / len(draws))
    assert np.mean(abs(draws - CENTRE) < 5 * width) == pytest.approx(expected, abs=4.5 * error)

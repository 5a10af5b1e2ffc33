from itertools import product

import numpy as np
import numpyro.distributions as dist
import oracles
import pytest
from oracles import LEVELS, assert_follows, assert_moments
from scipy import stats

import slopewise as sw


def test_bootstrap_has_the_sampling_distribution(models, stars):
    x, y, yerr = stars
    fit, total = sw.fit(models["scatter"], "bootstrap", draws=40_000, seed=1), np.hypot(0.5, 1.247271)
    assert_moments(fit["slope"], 0.967004, oracles.closed_form(x, y, total + 0 * yerr)[1][0, 0] ** 0.5)
    assert_follows(fit["scatter"], np.sqrt(total**2 * stats.chi2.ppf(LEVELS, 48) / 50 - 0.25))
    assert str(fit).startswith("NOT THE POSTERIOR")


def test_bootstrap_centres_on_the_constrained_optimum(models):
    intercept = sw.fit(models["nonneg"], "bootstrap", draws=100_000, seed=1)["intercept"]
    assert (intercept == 0).mean() == pytest.approx(0.5, abs=4.5 * 0.5 / 100_000**0.5)


@pytest.mark.parametrize("origin", [0.1, 2_460_000.1])
def test_pairs_matches_every_resample_listed(origin):
    x, y, yerr = origin + np.array([0, 0, 1, 3]), np.array([1.0, 2.0, 2.5, 7.0]), np.array([0.3, 1, 2, 0.5])
    picks = [list(pick) for pick in product(range(4), repeat=4) if np.ptp(x[list(pick)])]
    slopes = np.array([oracles.closed_form(x[pick], y[pick], yerr[pick])[0][0] for pick in picks])
    fit = sw.fit(sw.line(x, y, yerr), "pairs", draws=40_000, seed=1)
    assert np.abs(fit["slope"][:, None] - slopes).min(axis=1).max() < 1e-8
    assert_moments(fit["slope"], slopes.mean(), slopes.std())
    assert fit.failures / (fit.draws + fit.failures) == pytest.approx(1 - len(picks) / 256, abs=0.006)
    assert f"{fit.failures:,} resamples had all one x" in " ".join(str(fit).split())
    assert not fit.is_posterior


def test_a_gaussian_prior_lets_every_resample_be_fitted():
    model = sw.line([0, 0, 1e20, 3e20], [1, 2, 2.5, 7], 1, priors={"slope": dist.Normal(0, 1e-20)})
    assert sw.fit(model, "pairs", draws=2000, seed=1).failures == 0


def test_pairs_with_scatter_matches_a_loop(models, stars):
    x, y, _ = stars
    picks = np.random.default_rng(0).integers(50, size=(4000, 50))
    loop = [np.sqrt(oracles.closed_form(x[pick], y[pick], np.ones(50))[2] / 50 - 0.25) for pick in picks]
    assert stats.ks_2samp(sw.fit(models["scatter"], "pairs", seed=1)["scatter"], loop).pvalue > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("method", ["bootstrap", "pairs"])
def test_neither_needs_error_bars(hogg, method):
    fit = sw.fit(sw.line(*hogg[:2], nonneg=True), method, draws=1001, seed=1)
    assert fit["slope"].shape == (1001,)
    assert fit["intercept"].min() == 0
    assert 0.1 < fit["slope"].std() < 0.4

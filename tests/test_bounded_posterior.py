"""Posteriors cut by bounds, against rejection sampling in few dimensions and by calibration in many."""

from dataclasses import replace

import numpy as np
import numpyro.distributions as dist
import pytest
from oracles import LEVELS, assert_follows, assert_like, assert_moments, generalised, rejection
from scipy import stats

import slopewise as sw
from slopewise.inference import engines

LOWER, UPPER = np.array([1.2, -0.3, -np.inf, 0, -np.inf]), np.array([1.6, np.inf, 2, np.inf, np.inf])


def half_empty(p, points, width=None):
    """Random templates or, with a width, overlapping bumps. Every other one is absent from y."""
    rng = np.random.default_rng(p)
    offsets = np.subtract.outer(np.linspace(0, p, points), range(p))
    design = np.exp(-((offsets / width) ** 2) / 2) if width else rng.random((points, p))
    return design, rng.normal(design @ (np.arange(p) % 2), 0.3), 0.3


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "hmc", "nuts"])
@pytest.mark.parametrize("p", [3, 5])
def test_matches_rejection(mixture, method, p):
    design, y, yerr = mixture
    fit = sw.fit(sw.linear(design[:, :p], y, yerr, bounds={"coef": (LOWER[:p], UPPER[:p])}), method, seed=1)
    assert fit.is_posterior
    mean, cov, _ = generalised(design[:, :p], y, np.diag(yerr**2))
    assert_like(fit["coef"], rejection(mean, cov, LOWER[:p], UPPER[:p]))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "hmc", "nuts"])
def test_matches_rejection_with_scatter(mixture, method):
    design, y, _ = (each[:14] for each in mixture)
    fit = sw.fit(sw.linear(design, y, bounds={"coef": (LOWER, UPPER)}), method, seed=1)
    # With no error bars and no bounds, the variance is inverse gamma.
    rng, (mean, cov, chi2) = np.random.default_rng(0), generalised(design, y, np.eye(14))
    scatter = np.sqrt(chi2 / rng.chisquare(14 - 5 - 1, 2_000_000))[:, None]
    coef = mean + scatter * rng.multivariate_normal(np.zeros(5), cov, len(scatter))
    inside = ((coef >= LOWER) & (coef <= UPPER)).all(axis=1)
    for draws, standard in zip([*fit["coef"].T, fit["scatter"]], np.hstack([coef, scatter])[inside].T, strict=True):
        assert_follows(draws, np.quantile(standard, LEVELS))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "hmc"])
def test_50_coefficients_with_half_far_beyond_their_bounds(method):
    centres = np.where(np.arange(50) % 2, -np.geomspace(3, 3000, 50), 2)
    fit = sw.fit(sw.linear(np.eye(50), centres, 1, nonneg=True), method, seed=1)
    for draws, centre in zip(fit["coef"].T, centres, strict=True):
        assert_follows(draws, stats.truncnorm.ppf(LEVELS, -centre, np.inf, centre))


@pytest.mark.slow
def test_exact_draws_are_independent_where_rejection_accepts_nothing():
    design, y, yerr = half_empty(50, 200)
    assert not len(rejection(*generalised(design, y, yerr**2 * np.eye(200))[:2], 0, np.inf, 100_000))
    comparison = sw.compare(sw.linear(design, y, yerr, nonneg=True), ["exact", "hmc", "resample"], seed=1)
    assert comparison.verdicts == {"exact": "agrees", "hmc": "agrees", "resample": "differs"}
    assert comparison.fits["exact"].summary().ess_bulk.min() > 8000


@pytest.mark.slow
@pytest.mark.parametrize(("method", "scatter"), [("exact", False), ("hmc", False), ("hmc", True)])
def test_simulation_based_calibration_in_many_dimensions(method, scatter):
    p = 20 if scatter else 50
    priors = (
        {"coef": dist.HalfNormal(0.1)} | {"scatter": dist.HalfNormal(1)} if scatter else {"coef": dist.HalfNormal(0.1)}
    )
    model = sw.linear(*half_empty(p, 80), scatter=scatter, priors=priors)
    calibration = sw.calibrate(model, method, trials=100, draws=1000, seed=1)
    assert calibration.passed
    assert calibration.coverage["coef"][0.68].mean() == pytest.approx(0.68, abs=4 * np.sqrt(0.68 * 0.32 / (100 * p)))


@pytest.mark.slow
@pytest.mark.parametrize("points", [8, 300])
def test_real_templates(shared, points):
    model = sw.linear(*shared.spectrum(points), nonneg=True)
    fits = {"auto": sw.fit(model, seed=1), "hmc": sw.fit(model, "hmc", draws=30_000, seed=2)}
    assert sw.compare(fits).verdicts == {"hmc": "agrees"}


@pytest.mark.slow
def test_past_the_reach_of_exact_draws_auto_converges():
    design, y, yerr = half_empty(200, 400, width=1.2)
    model = sw.linear(design, y, yerr, nonneg=True)
    with pytest.raises(ValueError, match="accepts too few"):
        sw.fit(model, "exact")
    fit = sw.fit(model, seed=1)
    assert (fit.method, fit.converged) == ("hmc", True)
    # By parts, each coefficient times the slope of −log density along it has a mean of one.
    virial = fit["coef"] * ((fit["coef"] @ design.T - y) @ design) / yerr**2
    assert_moments(virial.mean(axis=1), 1, virial.mean(axis=1).std())


@pytest.mark.slow
def test_ranges_alone_make_the_scatter_proper(mixture):
    model = sw.linear(mixture[0][:4, :3], mixture[1][:4], 0.1, scatter=True, bounds={"coef": (-1, 1)})
    assert sw.compare(model, "hmc", reference="exact", draws=40_000, seed=1).verdicts == {"hmc": "agrees"}


def test_where_nuts_fails_within_bounds_hmc_takes_over(monkeypatch):
    def diverging(*arguments):
        result = engines.hmc(*arguments)
        return replace(result, convergence=result.convergence._replace(divergences=7))

    monkeypatch.setitem(engines._CHAINS, "nuts", diverging)
    model = sw.linear(np.eye(5), np.zeros(5), 1, priors={"coef": dist.Exponential(1.0)})
    fit = sw.fit(model, seed=1)
    assert (fit.method, fit.converged) == ("hmc", True)
    assert_follows(fit["coef"][:, 0], stats.truncnorm.ppf(LEVELS, 1, np.inf, -1))
    comparison = sw.compare(model, seed=1)
    assert (comparison.reference, comparison.verdicts) == ("hmc", {"resample": "differs"})
    assert "NUTS did not converge" in str(comparison)
    assert sw.compare(model, reference="nuts", seed=1).verdicts == {"resample": "inconclusive"}

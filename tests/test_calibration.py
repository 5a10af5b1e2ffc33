import itertools
from dataclasses import replace

import numpy as np
import numpyro.distributions as dist
import pytest
from oracles import assert_follows, scatter_posterior
from scipy import stats

import slopewise as sw
from slopewise.inference import engines
from slopewise.inference.convergence import Convergence
from slopewise.inference.exact import exact

PROPER = {"slope": dist.Normal(2, 0.3), "intercept": dist.Normal(10, 30), "scatter": dist.LogNormal(3.0, 1.0)}


@pytest.mark.slow
@pytest.mark.parametrize(("method", "trials"), [("exact", 1000), ("nuts", 300)])
def test_the_posterior_passes(models, method, trials):
    calibration = sw.calibrate(models["scatter"], method, trials=trials, seed=1)
    assert (calibration.kind, calibration.passed, calibration.unconverged) == ("coverage at the truth", True, 0)
    assert calibration.truth == dict(sw.best_fit(models["scatter"]))
    assert calibration.errors["slope"][0.68] == pytest.approx(np.sqrt(0.68 * 0.32 / trials), rel=0.1)


def test_resampling_fails_with_scatter(models):
    calibration = sw.calibrate(models["scatter"], "resample", seed=1)
    # Its interval is a normal of the measurement error's width, about an estimate with the total's.
    for level in (0.68, 0.95):
        expected = 2 * stats.norm.cdf(stats.norm.ppf(0.5 + level / 2) * 0.5 / np.hypot(0.5, 1.247271)) - 1
        assert calibration.coverage["slope"][level] == pytest.approx(expected, abs=4 * 0.016)
    assert calibration.coverage["slope"][0.68] < 1 / 3
    assert not calibration.passed
    assert "resample: FAILED" in str(calibration)


@pytest.mark.slow
@pytest.mark.parametrize("nonneg", [False, True])
def test_simulation_based_calibration(hogg, nonneg):
    model = sw.line(*hogg, scatter=True, nonneg=nonneg, priors=PROPER)
    calibration = sw.calibrate(model, trials=4000, seed=1)
    assert (calibration.kind, calibration.method, calibration.truth) == ("simulation-based calibration", "exact", None)
    assert calibration.passed
    assert not sw.calibrate(model, "resample", trials=200, seed=1).passed


def test_ranks_catch_a_shift_that_coverage_misses(hogg, monkeypatch):
    def shifted(*arguments):
        results = exact(*arguments)
        for result in results:
            result.values[0] += 0.25 * result.values[0].std()
        return results

    monkeypatch.setattr(engines, "exact", shifted)
    model = sw.line(*hogg, priors={"slope": dist.Uniform(0, 5), "intercept": dist.Normal(0, 50)})
    assert "not uniform for the slope." in " ".join(str(sw.calibrate(model, seed=1)).split())


def test_a_given_truth(models):
    calibration = sw.calibrate(models["line"], "resample", trials=333, truth={"slope": -7}, seed=1)
    assert calibration.truth == {"slope": -7, "intercept": pytest.approx(34.04773)}
    assert calibration.passed
    assert len(np.unique(calibration.ranks["slope"])) > 250
    again = sw.calibrate(models["line"], "resample", trials=333, truth={"slope": -7}, seed=1)
    assert again.coverage == calibration.coverage


def test_each_data_set_in_a_batch_gets_its_own_posterior(models, stars):
    x, y, yerr = stars
    ys = np.array([y, x + (y - x) / 10, 1000 * y])
    for each, result, unit in zip(
        ys, exact(list(map(models["scatter"].with_y, ys)), 100_000, [1, 2, 3]), (1, 0.1, 1000), strict=True
    ):
        expected = scatter_posterior(x, each, yerr, np.linspace(0, 5, 1500) * unit)
        assert_follows(result.values[2].ravel(), expected["scatter"])
        assert_follows(result.values[0].ravel(), expected["slope"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "exat"}, "Did you mean 'exact'"),
        ({"trials": 3}, "trials must"),
        ({"truth": {"slop": 1}}, "Did you mean 'slope'"),
        ({"truth": {"scatter": -1}}, "from 0 to inf"),
        ({"truth": [1, 2, 3]}, "must be a dict"),
    ],
)
def test_bad_requests(models, options, message):
    with pytest.raises(ValueError, match=message):
        sw.calibrate(models["scatter"], **options)


def test_a_truth_on_a_bound_judges_no_method(models):
    for method in ("exact", "resample"):
        calibration = sw.calibrate(models["nonneg"], method, trials=50, seed=1)
        assert (calibration.verdict, calibration.passed) == ("inconclusive", False)
        assert "exactly on a bound for intercept" in str(calibration)


@pytest.mark.parametrize(("count", "verdict"), [(4, "passed"), (5, "inconclusive"), (200, "inconclusive")])
def test_unconverged_trials_prevent_a_pass(models, monkeypatch, count, verdict):
    """The draws are right, so only their diagnostics can decide the verdict."""
    indices, unconverged = itertools.count(), Convergence(np.full(2, 1.2), np.full(2, 50), np.full(2, 50), 0)

    def mark_unconverged(*arguments):
        return [replace(each, convergence=unconverged) if next(indices) < count else each for each in exact(*arguments)]

    monkeypatch.setattr(engines, "exact", mark_unconverged)
    calibration = sw.calibrate(models["line"], trials=200, seed=1)
    assert (calibration.verdict, calibration.unconverged) == (verdict, count)
    assert ("Raise draws" in " ".join(str(calibration).split())) == (not calibration.passed)

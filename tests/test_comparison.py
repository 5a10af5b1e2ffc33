import numpy as np
import pytest

import slopewise as sw
from slopewise.inference.agreement import Sample, agreement


@pytest.mark.parametrize(
    ("name", "verdict", "cause"),
    [
        ("line", "agrees", "posterior draws"),
        ("nonneg", "differs", "bound"),
        ("scatter", "differs", "too narrow"),
        ("both", "differs", "scatter"),
    ],
)
def test_verdicts(models, name, verdict, cause):
    comparison = sw.compare(models[name], seed=1)
    assert comparison.verdicts == {"resample": verdict, "exact": "agrees"}
    assert cause in comparison.causes["resample"]
    assert f"resample against nuts: {verdict.upper()}" in str(comparison)


def test_the_table_holds_the_worked_values(models):
    def row(name, parameter, statistic):
        table = sw.compare(models[name], "resample", seed=1).table
        return table.set_index(["parameter", "statistic"]).loc[parameter, statistic]

    for found, expected in [
        (row("scatter", "slope", "sd"), 0.04251 / 0.12023),
        (row("nonneg", "intercept", "mean"), (4.687 - 12.595) / 9.966),
        (row("nonneg", "intercept", "mass on a bound"), 0.6279),
        (row("line", "slope, intercept", "correlation"), 0),
    ]:
        assert 0 < found.mcse < 0.02
        assert found.difference == pytest.approx(expected, abs=4 * found.mcse)


def test_methods_get_independent_streams(models):
    draws = [fit["slope"] for fit in sw.compare(models["line"], seed=1).fits.values()]
    assert np.corrcoef(draws) == pytest.approx(np.eye(3), abs=0.045)


@pytest.mark.parametrize(("draws", "cause"), [(100, "not converged"), (600, "too few draws")])
def test_too_little_to_go_on_is_inconclusive(models, draws, cause):
    comparison = sw.compare(models["line"], "exact", draws=draws, seed=1)
    assert comparison.verdicts == {"exact": "inconclusive"}
    assert cause in comparison.causes["exact"]


@pytest.mark.parametrize("unit", [1e-21, 1e37])
def test_verdicts_hold_at_extreme_scales(stars, unit):
    x, y, yerr = stars
    model = sw.line(2_460_000 + 10 * x, y * unit, yerr * unit, scatter=True)
    assert sw.compare(model, seed=1).verdicts == {"resample": "differs", "exact": "agrees"}


def test_a_posterior_with_no_variance_is_judged_by_quantiles(hogg):
    comparison = sw.compare(sw.line(*(column[:5] for column in hogg), scatter=True), seed=1)
    assert comparison.verdicts == {"resample": "differs", "exact": "agrees"}
    assert not {"mean", "sd"} & set(comparison.table.statistic)
    assert "Marked *" in str(comparison)


def test_refits_that_never_leave_the_corner(hogg):
    x, y, yerr = hogg
    comparison = sw.compare(sw.line(x, -y, yerr, nonneg=True), seed=1)
    assert comparison.verdicts == {"resample": "differs", "exact": "agrees"}
    assert "100%" in str(comparison)


def test_a_method_that_does_not_apply_is_skipped_with_the_reason(hogg):
    comparison = sw.compare(sw.line(*hogg[:2]), seed=1)
    assert comparison.verdicts == {"exact": "agrees"}
    assert "no error bars" in comparison.skipped["resample"]


def gaussian(rng, correlation=-0.9, shift=0.0, width=1.0):
    a, b = rng.standard_normal((2, 4, 2500))
    values = np.array([a * width + shift, correlation * a + np.sqrt(1 - correlation**2) * b])
    return Sample(values, np.zeros(values.shape, bool), converged=True)


@pytest.mark.parametrize("fault", [{"shift": 0.1}, {"width": 1.1}, {"width": 0.9}, {"correlation": 0.9}])
def test_material_faults_differ(fault):
    rng = np.random.default_rng(0)
    assert {agreement(gaussian(rng, **fault), gaussian(rng)).verdict for _ in range(30)} == {"differs"}


def test_a_thicker_ridge_differs():
    rng = np.random.default_rng(0)
    assert agreement(gaussian(rng, -1 + 2e-10), gaussian(rng, -1 + 1e-10)).verdict == "differs"


@pytest.mark.slow
def test_right_samplers_agree_and_their_errors_are_honest(models):
    comparisons = [sw.compare(models["nonneg"], "exact", seed=seed) for seed in range(100)]
    verdicts = [comparison.verdicts["exact"] for comparison in comparisons]
    assert verdicts.count("differs") <= 3  # a rate of 1% gives more once in 55 tries
    assert verdicts.count("agrees") >= 95
    tables = [comparison.table.query("statistic != 'mass on a bound'") for comparison in comparisons]
    scores = np.array([(t.difference - (t.statistic == "sd")) / t.mcse for t in tables])
    assert scores.std(axis=0) == pytest.approx(1, abs=0.3)

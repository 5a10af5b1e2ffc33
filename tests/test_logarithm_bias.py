"""Fits to `sw.log10` of Gaussian errors are unbiased at a signal-to-noise ratio of 5, with 5,000 points."""

import json

import numpy as np
import pandas as pd
import pytest

import slopewise as sw

POINT_COUNT, TRIAL_COUNT = 5000, 16
# In sds of one fit: four standard errors of the mean of the trials.
TOLERANCE = 4 / TRIAL_COUNT**0.5
ERRORS = {
    "constant ratio": lambda true, relation, rng: true / 5,
    "constant error": lambda true, relation, rng: np.full(len(true), 2.0),
    "ratio rising with x": lambda true, relation, rng: relation / (2 + 3 * np.log10(relation)),
    "random ratio": lambda true, relation, rng: relation / rng.uniform(5, 20, len(true)),
}


def simulate_power_law(seed, errors, scatter=0.0):
    """log10 y = 1 + x. Returns x, the measured y and its error."""
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 1, POINT_COUNT)
    true = 10 ** rng.normal(1 + x, scatter)
    error = ERRORS[errors](true, 10 ** (1 + x), rng)
    return x, rng.normal(true, error), error


def get_z_scores(best):
    """Of a slope and an intercept whose true values are 1."""
    return (np.array([best["slope"], best["intercept"]]) - 1) / np.sqrt(best.cov.diagonal()[:2])


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("scatter", [0.0, 0.1])
@pytest.mark.parametrize("errors", ERRORS)
def test_logarithm_of_y_is_unbiased(errors, scatter, symmetric):
    z_scores, reduced_chi2 = [], []
    for seed in range(TRIAL_COUNT):
        x, y, error = simulate_power_law(seed, errors, scatter)
        logarithm = sw.log10(y, error, near_zero="drop", symmetric=symmetric)
        best = sw.best_fit(sw.line(x, logarithm.values, np.hypot(logarithm.errors[0], scatter)))
        z_scores.append(get_z_scores(best))
        reduced_chi2.append(best.chi2 / best.dof)
    assert abs(np.mean(z_scores, axis=0)).max() < TOLERANCE
    assert np.mean(reduced_chi2) == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("errors", ["constant ratio", "constant error"])
def test_logarithm_of_x_is_unbiased(errors):
    z_scores = []
    for seed in range(TRIAL_COUNT):
        rng = np.random.default_rng(seed)
        true_x = 10 ** rng.normal(1.4, 0.2, POINT_COUNT)
        error = ERRORS[errors](true_x, true_x, rng)
        logarithm = sw.log10(rng.normal(true_x, error), error, near_zero="drop")
        y = rng.normal(np.log10(true_x) - 0.4, 0.1)
        z_scores.append(get_z_scores(sw.best_fit(sw.line(logarithm.values - 1.4, y, 0.1, xerr=logarithm.errors))))
    assert abs(np.mean(z_scores, axis=0)).max() < TOLERANCE


def test_command_line_is_unbiased(command, tmp_path):
    x, y, yerr = simulate_power_law(0, "constant ratio")
    pd.DataFrame({"x": x, "y": y, "yerr": yerr}).to_csv(path := tmp_path / "table.csv", index=False)
    parameters = json.loads(command(f"fit {path} --log-y --near-zero drop --json --seed 1").out)["parameters"]
    assert all(abs(parameter["mean"] - 1) < 3 * parameter["sd"] for parameter in parameters.values())


@pytest.mark.parametrize("noise", [0, 1])
def test_one_faint_point_keeps_its_error(noise):
    values = np.append(np.random.default_rng(0).normal(10, noise, 1000), [4, 0.01])
    errors = sw.log10(values, 1.0, symmetric=True).errors[0] * np.log(10)
    np.testing.assert_allclose(errors[:-2], 0.1, rtol=0.1)
    assert errors[-2] >= 1 / 4
    assert errors[-1] >= 100


def test_exact_values_and_limits_are_not_shifted():
    logarithm = sw.log10([10, 100, 1000, 50], [0, 20, 1e-12, 10], limits=[0, 1, 0, 0])
    assert logarithm.values[:3].tolist() == [1, 2, 3]
    assert logarithm.values[3] == pytest.approx(np.log10(50) - 1.5 * 0.2**2 / np.log(10), abs=0.005)

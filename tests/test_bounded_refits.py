"""Bounded refits of many coefficients, against SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracles import bvls
from scipy.optimize import nnls

import slopewise as sw
from slopewise.inference.solvers import admm, box, homotopy


def assert_optimal(design, ys, found, lower=0.0, upper=np.inf, unique=True):
    assert ((lower <= found) & (found <= upper)).all()
    lengths = np.linalg.norm(design, axis=0)
    for y, ours in zip(ys, found, strict=True):
        size = np.linalg.norm(y)
        if np.all(lower == 0) and np.all(upper == np.inf):
            theirs = nnls(design / lengths, y / size, maxiter=10**5)[0] * size / lengths
        else:
            theirs = bvls(design, y, lower, upper)
        assert np.linalg.norm(design @ ours - y) <= np.linalg.norm(design @ theirs - y) + 1e-10 * size
        if unique:
            assert abs((ours - theirs) * lengths).max() < 1e-8 * size


@given(st.integers(0, 2**32), st.sampled_from([5, 12]), st.sampled_from([0, 1, 30]), st.sampled_from([1, 40]))
def test_any_mixture_of_bounds(seed, p, collinearity, count):
    rng = np.random.default_rng(seed)
    units = 10.0 ** rng.integers(-20, 20, p)
    design = (rng.normal(size=(30, p)) + collinearity * rng.normal(size=(30, 1))) * units
    lower = np.where(rng.random(p) < 0.7, rng.normal(size=p), -np.inf)
    upper = np.where(rng.random(p) < 0.5, np.maximum(lower, -1) + rng.exponential(size=p), np.inf)
    lower, upper = lower / units, upper / units
    ys = rng.normal(design @ (rng.normal(size=p) / units), 3, (count, 30))
    found = sw.refit(sw.linear(design, ys[0], 1, bounds={"coef": (lower, upper)}), ys)["coef"]
    assert_optimal(design, ys[-5:], found[-5:], lower, upper)


@given(st.integers(0, 2**32), st.sampled_from([3, 12]), st.integers(-16, -3))
def test_nearly_duplicate_columns(seed, p, power):
    rng = np.random.default_rng(seed)
    design = rng.random((30, p))
    design[:, 1::3] = design[:, ::3] + 10.0**power * rng.normal(size=(30, p // 3))
    ys = rng.normal(design @ rng.exponential(size=p), 0.5, (40, 30))
    assert_optimal(design, ys, sw.refit(sw.linear(design, ys[0], 0.5, nonneg=True), ys)["coef"], unique=False)


@given(st.integers(0, 2**32), st.integers(-12, -3))
def test_nearly_duplicate_columns_among_very_uneven_errors(seed, power):
    rng = np.random.default_rng(seed)
    design, yerr = rng.random((30, 12)), 10 ** rng.uniform(-8, 0, 30)
    design[:, 1] = design[:, 0] * (1 + 10.0**power * rng.normal(size=30))
    ys = rng.normal(design @ (rng.random(12) * (rng.random(12) < 0.5)), yerr, (20, 30))
    found = sw.refit(sw.linear(design, ys[0], yerr, nonneg=True), ys)["coef"]
    theirs = np.array([nnls(design / yerr[:, None], y / yerr, maxiter=10**5)[0] for y in ys])
    ours, theirs = (np.square((each @ design.T - ys) / yerr).sum(axis=1) for each in (found, theirs))
    assert (ours < theirs + 1e-5).all()


@given(st.integers(0, 2**32), st.integers(1, 11), st.sampled_from([0, 1e-6, 1]))
def test_more_templates_than_points(seed, points, noise):
    rng = np.random.default_rng(seed)
    design = rng.random((points, 12))
    ys = rng.normal(design @ (rng.random(12) < 0.3) + 1e-3, noise, (10, points))
    assert_optimal(design, ys, sw.refit(sw.linear(design, ys[0], 0.1, nonneg=True), ys)["coef"], unique=False)


@pytest.mark.parametrize("points", [8, 30, 1000])
@pytest.mark.parametrize("signal_to_noise", [2, 1e6])
def test_real_templates_near_1e_minus_21(shared, points, signal_to_noise):
    design, y, error = shared.spectrum(points, signal_to_noise)
    design, ys = design / design.mean() * 1e-21, np.random.default_rng(1).normal(y, error, (200, points))
    found = sw.refit(sw.linear(design, y, error, nonneg=True), ys)["coef"]
    assert_optimal(design, ys, found, unique=points > 12)


@pytest.mark.parametrize("width", [0.4, 1.2, 4])
def test_200_overlapping_bumps(width):
    rng = np.random.default_rng(0)
    design = np.exp(-((np.subtract.outer(np.linspace(0, 200, 400), range(200)) / width) ** 2) / 2)
    ys = rng.normal(design @ (rng.random(200) < 0.4), 0.1, (40, 400))
    found = sw.refit(sw.linear(design, ys[0], 0.1, nonneg=True), ys)["coef"]
    assert_optimal(design, ys[::4], found[::4], unique=width < 2)


def test_a_bound_on_a_very_ill_conditioned_fit(shared):
    design, y, coefficients, errors, sd = shared.nist("Filip")
    model = sw.linear(design, y, sd, bounds={"coef[10]": (coefficients[10] + errors[10], None)})
    assert sw.best_fit(model).chi2 == pytest.approx(71 + 1, abs=1e-4)
    ys = np.random.default_rng(0).normal(y, sd, (100, 82))
    free = sw.refit(sw.linear(design, y, sd), ys)["coef"][:, 10]
    assert sw.refit(model, ys)["coef"][:, 10] == pytest.approx(np.maximum(free, coefficients[10] + errors[10]), 1e-5)


def test_a_faulty_pass_is_caught_and_solved_again_or_reported(mixture, monkeypatch):
    design, y, _ = mixture
    model, ys = sw.linear(design, y, 1, nonneg=True), np.random.default_rng(0).normal(y, 1, (50, 40))
    monkeypatch.setattr(admm.Admm, "approach", lambda self, targets: np.ones_like(targets))
    monkeypatch.setattr(homotopy.Homotopy, "follow", lambda self, t: (np.ones_like(t), np.ones(len(t))))
    assert_optimal(design, ys, sw.refit(model, ys)["coef"])
    monkeypatch.setattr(box, "descend", lambda roots, targets, *_: (np.ones_like(targets), np.zeros_like(targets)))
    assert_optimal(design, ys, sw.refit(model, ys)["coef"])
    monkeypatch.setattr(box.BoxProblems, "_solve_again", lambda self, k, target: (np.ones(5), np.zeros(5)))
    with pytest.raises(ValueError, match="could not be solved"):
        sw.refit(model, ys)


def test_the_fast_passes_finish_nearly_every_refit(shared, mixture, monkeypatch):
    slow, solve = [], box.BoxProblems.solve
    monkeypatch.setattr(box.BoxProblems, "solve", lambda self, t, *start: slow.append(len(t)) or solve(self, t, *start))
    for data in (mixture, shared.spectrum(30)):
        sw.fit(sw.linear(*data, bounds={"coef": (0, None), "coef[0]": (0, 1)}), "resample", draws=2000, seed=1)
    assert sum(slow) < 10


def test_an_optimum_on_a_bound_has_no_error_bars_and_keeps_its_degree_of_freedom(mixture):
    design, y, yerr = mixture
    best = sw.best_fit(sw.linear(design, y, yerr, bounds={"coef[1]": (2, 3)}))
    assert best["coef"][1] == 2
    assert np.isnan(best.cov).all()
    assert "±" not in str(best)
    assert best.dof == 40 - 4

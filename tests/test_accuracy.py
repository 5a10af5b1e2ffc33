"""Certified and published values for models beyond the line."""

import accuracy
import numpy as np
import numpyro.distributions as dist
import pytest
import reference
from oracles import assert_moments

import slopewise as sw


@pytest.mark.parametrize("name", reference.NIST)
@pytest.mark.parametrize("as_polynomial", [False, True])
def test_nist(shared, name, as_polynomial):
    for ours, best_peer in accuracy.compare(name, as_polynomial):
        assert ours >= max(best_peer - 1, 6)


def test_a_polynomial_is_not_limited_by_the_rounding_of_its_powers(shared):
    assert min(ours for ours, _ in accuracy.compare("Filip")) > 12


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "resample", "nuts", "hmc"])
def test_filip_by_every_method(shared, method):
    design, y, coefficients, errors, sd = shared.nist("Filip")
    fit = sw.fit(sw.polynomial(design[:, 1], y, sd, degree=10), method, seed=1)
    for k in (0, 5, 10):
        assert_moments(fit["coef"][:, k], coefficients[k], errors[k])
    # The draws must also keep to a ridge a billion times thinner than those errors.
    chi2 = np.square((fit.predict(design[:, 1]) - y) / sd).sum(axis=1)
    assert_moments(chi2, 71 + 11, np.sqrt(2 * 11))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "nuts", "hmc"])
def test_eight_schools(posteriordb, method):
    data = posteriordb("eight_schools")
    priors = {"mu": dist.Normal(0, 5), "scatter": dist.HalfCauchy(5)}
    fit = sw.fit(
        sw.linear(np.ones((8, 1)), data["y"], data["sigma"], names=["mu"], scatter=True, priors=priors), method, seed=1
    )
    assert fit.converged
    assert_moments(fit["mu"], 4.41, 3.31, slack=0.03)
    assert_moments(fit["scatter"], 3.60, 3.20, slack=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "nuts", "hmc"])
def test_sblri(posteriordb, method):
    data = posteriordb("sblri")
    priors = {"coef": dist.Normal(0, 10), "scatter": dist.HalfNormal(10)}
    fit = sw.fit(sw.linear(data["X"], data["y"], priors=priors), method, seed=1)
    assert fit.converged
    assert_moments(fit["coef"][:, 0], 0.99947, 0.00097, slack=0.03)
    assert_moments(fit["scatter"], 0.9626, 0.0712, slack=0.03)


def test_hoggs_quadratic(hogg):
    best = sw.best_fit(sw.polynomial(*hogg, degree=2))
    assert (abs(best["coef"] - [73, 1.60, 0.0023]) <= [0.5, 0.005, 0.00005]).all()
    assert (abs(np.diag(best.cov) ** 0.5 - [39, 0.58, 0.0020]) <= [0.5, 0.005, 0.00005]).all()


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"nonneg": True}, {"nonneg": True, "scatter": True}], ids=str)
@pytest.mark.parametrize("y_unit", [1e-20, 1e20])
def test_units_change_nothing_else(mixture, options, y_unit):
    design, y, yerr = mixture
    units = np.array([1e20, 1e-20, 1, 1e-20, 1e20])
    plain, scaled = (sw.linear(design * a, y * b, 0.5 * yerr * b, **options) for a, b in ((1, 1), (units, y_unit)))
    assert sw.best_fit(scaled)["coef"] * units / y_unit == pytest.approx(sw.best_fit(plain)["coef"], rel=1e-9)
    for method in ("resample", "exact", "hmc"):
        expected, found = (sw.fit(model, method, draws=4000, seed=1)["coef"] for model in (plain, scaled))
        for k in (0, 2):
            assert_moments(found[:, k] * units[k] / y_unit, expected[:, k].mean(), expected[:, k].std(), slack=0.08)


def test_one_very_precise_point_costs_the_others_no_digits(mixture):
    design, y, yerr = mixture
    model = sw.linear(design, y, np.append(yerr[:-1], 1e-13))
    # In the limit, that point is a constraint.
    weighted = design[:-1] / yerr[:-1, None]
    system = np.block([[weighted.T @ weighted, design[-1:].T], [design[-1:], 0]])
    expected = np.linalg.solve(system, np.append(weighted.T @ (y / yerr)[:-1], y[-1]))[:-1]
    assert sw.refit(model, y)["coef"] == pytest.approx(expected, rel=1e-9)
    assert sw.best_fit(model).cov == pytest.approx(np.linalg.inv(system)[:-1, :-1], rel=1e-7)

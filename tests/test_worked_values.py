"""Values computed independently of this project, by closed form and quadrature, or published."""

import numpy as np
import numpyro.distributions as dist
import pytest
from oracles import assert_moments

import slopewise as sw

POSTERIOR = pytest.mark.parametrize("method", ["exact", "nuts"])


def test_straight_line_optimum(models):
    best = sw.best_fit(models["line"])
    sds = np.sqrt(np.diag(best.cov))
    assert [best["slope"], sds[0]] == pytest.approx([2.239921, 0.107780], abs=1e-6)
    assert [best["intercept"], sds[1]] == pytest.approx([34.04773, 18.24617], abs=1e-5)
    assert best.cov[0, 1] / sds.prod() == pytest.approx(-0.96083, abs=1e-5)
    assert (best.chi2, best.dof) == (pytest.approx(18.6808, abs=1e-4), 14)


@pytest.mark.parametrize("method", ["exact", "nuts", "resample"])
def test_straight_line_posterior(models, method):
    fit = sw.fit(models["line"], method, seed=1)
    assert fit.is_posterior
    assert_moments(fit["slope"], 2.239921, 0.107780)
    assert_moments(fit["intercept"], 34.04773, 18.24617)
    assert np.corrcoef(fit["slope"], fit["intercept"])[0, 1] == pytest.approx(-0.96083, abs=0.005)


def test_nonnegative_optima(models, hogg):
    x, y, yerr = hogg
    assert dict(sw.best_fit(models["nonneg"])) == {"slope": pytest.approx(2.206138, abs=1e-6), "intercept": 0}
    falling = sw.best_fit(sw.line(x, 900 - y, yerr, nonneg=True))
    assert dict(falling) == {"slope": 0, "intercept": pytest.approx(501.6099, abs=1e-4)}


@POSTERIOR
def test_nonnegative_posterior(models, method):
    fit = sw.fit(models["nonneg"], method, seed=1)
    assert_moments(fit["slope"], 2.13465, 0.06397)
    assert_moments(fit["intercept"], 12.5950, 9.9660)
    assert fit["intercept"].min() > 0


def test_nonnegative_resampling(models):
    intercept = sw.fit(models["nonneg"], "resample", draws=1_000_000, seed=1)["intercept"]
    assert (intercept == 0).mean() == pytest.approx(0.6279, abs=4 * 0.0005)
    assert intercept.mean() == pytest.approx(4.687, abs=4 * intercept.std() / 1000)


def test_scatter_optimum(models):
    expected = {"slope": 0.967004, "intercept": 2.985464, "scatter": 1.247271}
    assert dict(sw.best_fit(models["scatter"])) == pytest.approx(expected, abs=1e-6)


@POSTERIOR
def test_scatter_posterior(models, method):
    fit = sw.fit(models["scatter"], method, seed=1)
    assert_moments(fit["slope"], 0.96700, 0.12023)
    assert_moments(fit["intercept"], 2.98546, 0.64707)
    assert_moments(fit["scatter"], 1.31327, 0.15889)


def test_scatter_resampling(models):
    assert_moments(sw.fit(models["scatter"], "resample", seed=1)["slope"], 0.96700, 0.04251)


# posteriordb's moments are those of 10,000 draws, so they carry an error of 0.01 sd.
@POSTERIOR
def test_kidiq(posteriordb, method):
    data = posteriordb("kidiq")
    model = sw.line(data["mom_iq"], data["kid_score"], priors={"scatter": dist.HalfCauchy(2.5)})
    fit = sw.fit(model, method, seed=1)
    assert fit.converged
    assert_moments(fit["intercept"], 25.92, 5.97, slack=0.03)
    assert_moments(fit["slope"], 0.6086, 0.0590, slack=0.03)
    assert_moments(fit["scatter"], 18.276, 0.624, slack=0.03)


@POSTERIOR
def test_kilpisjarvi(posteriordb, method):
    data = posteriordb("kilpisjarvi_mod")
    priors = {
        "intercept": dist.Normal(data["pmualpha"], data["psalpha"]),
        "slope": dist.Normal(data["pmubeta"], data["psbeta"]),
    }
    fit = sw.fit(sw.line(data["x"], data["y"], priors=priors), method, seed=1)
    assert fit.converged
    assert_moments(fit["intercept"], -60.7, 30.0, slack=0.03)
    assert_moments(fit["slope"], 0.01758, 0.00752, slack=0.03)
    assert_moments(fit["scatter"], 1.132, 0.108, slack=0.03)

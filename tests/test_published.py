"""Published fits with errors in x and limits."""

import numpy as np
import published
import pytest

import slopewise as sw


@pytest.fixture(scope="module")
def relations(shared):
    return published.models()


def test_pearson_york(shared):
    best = sw.best_fit(sw.line(**shared.pearson_york(), x_model="york"))
    found = [best["slope"], best["intercept"], *np.diag(best.cov) ** 0.5, best.chi2 / best.dof]
    np.testing.assert_allclose(found, [-0.480533407, 5.479910224, 0.057985009, 0.294970735, 1.483294149], rtol=2e-8)


def test_york_with_correlated_errors():
    table = sw.datasets.hogg2010().query("id >= 5")
    best = sw.best_fit(sw.line(table.x, table.y, table.yerr, xerr=table.xerr, xycorr=table.xycorr, x_model="york"))
    assert (round(best["slope"], 5), round(best["intercept"], 3)) == (2.20053, 35.947)


def test_tully_fisher(relations):
    fit = sw.fit(relations["Tully-Fisher"], seed=1)
    assert fit.best["slope"] == pytest.approx(3.846, abs=5e-4)
    assert fit.estimate("slope") == pytest.approx((3.85, 0.09), abs=0.01)


def test_planck_clusters(relations):
    fit = sw.fit(relations["Planck clusters"], seed=1)
    assert (fit["slope"].mean(), fit["scatter"].mean()) == pytest.approx((0.70, 0.27), abs=0.015)


@pytest.mark.slow
def test_mcconnell_and_ma(relations):
    fit = sw.fit(relations["McConnell & Ma"], seed=1)
    assert fit.model.points == 72
    for name, (value, error) in {"intercept": (8.31, 0.06), "slope": (5.67, 0.33), "scatter": (0.40, 0.04)}.items():
        assert fit[name].mean() == pytest.approx(value, abs=error / 2)
        assert fit[name].std() == pytest.approx(error, rel=0.2)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "limits"), [("Black holes", 49), ("X-ray binaries", 107)])
def test_sets_with_upper_limits_converge(relations, name, limits):
    assert f"{limits} of them limits" in str(relations[name])
    assert sw.fit(relations[name], seed=1).is_posterior

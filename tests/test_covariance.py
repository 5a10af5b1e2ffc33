"""Correlated errors, against dense algebra."""

import tracemalloc

import jax
import numpy as np
import pytest
from astropy import units
from numpyro.infer.util import log_density
from oracles import assert_follows, assert_moments, bvls, generalised, quantiles_of
from scipy import stats

import slopewise as sw


@pytest.fixture(scope="module")
def correlated(mixture):
    design, y, yerr = mixture
    return design, y, np.outer(yerr, yerr) * 0.7 ** abs(np.subtract.outer(range(40), range(40)))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["exact", "nuts", "hmc", "resample", "bootstrap"])
def test_jla(shared, method):
    z, mu, cov = shared.jla()
    y = mu - 5 * np.log10(z)
    fit = sw.fit(sw.polynomial(z, y, cov=cov, degree=2), method, seed=1)
    mean, variance, chi2 = generalised(z[:, None] ** [0, 1, 2], y, cov)
    assert [*fit.best["coef"], fit.best.chi2] == pytest.approx([*mean, chi2], rel=1e-9)
    assert fit.best.cov == pytest.approx(variance, rel=1e-9)
    for whitened in np.linalg.solve(np.linalg.cholesky(variance), (fit["coef"] - mean).T):
        assert_moments(whitened, 0, 1)


@pytest.mark.parametrize("method", ["exact", "nuts", "hmc"])
def test_scatter_follows_quadrature(correlated, method):
    design, y, cov = correlated

    def log_evidence(scatter):
        total = cov + scatter**2 * np.eye(40)
        _, variance, chi2 = generalised(design, y, total)
        return (np.linalg.slogdet(variance)[1] - np.linalg.slogdet(total)[1] - chi2) / 2

    grid = np.linspace(0, 1.2, 600)
    expected = quantiles_of(grid, np.array(list(map(log_evidence, grid))))
    assert_follows(sw.fit(sw.linear(design, y, cov=cov, scatter=True), method, seed=1)["scatter"], expected)


def test_bounded_refits(correlated):
    design, y, cov = correlated
    root, ys = np.linalg.cholesky(cov), np.random.default_rng(0).multivariate_normal(y, cov, 50)
    expected = [bvls(np.linalg.solve(root, design), np.linalg.solve(root, each), 0, np.inf) for each in ys]
    assert sw.refit(sw.linear(design, y, cov=cov, nonneg=True), ys)["coef"] == pytest.approx(np.array(expected))


@pytest.mark.parametrize("scatter", [{}, {"scatter": 0.3}], ids=str)
def test_likelihoods_and_simulations(correlated, scatter):
    design, y, cov = correlated
    model, truth = sw.linear(design, y, cov=cov, scatter=bool(scatter)), {"coef": np.ones(5), **scatter}
    mean, total = design.sum(axis=1), cov + scatter.get("scatter", 0) ** 2 * np.eye(40)
    whole = stats.multivariate_normal(mean, total).logpdf(y)
    assert model.log_likelihood(**truth) == pytest.approx(whole)
    with jax.enable_x64():
        assert log_density(model, (), {}, truth)[0] == pytest.approx(whole)
    rests = [np.arange(40) != k for k in range(40)]
    without = [stats.multivariate_normal(mean[k], total[np.ix_(k, k)]).logpdf(y[k]) for k in rests]
    assert model.pointwise_log_likelihood(**truth) == pytest.approx(whole - np.array(without))
    ys = model.simulate(1, **truth | {"coef": np.ones((2000, 5))})
    assert_moments(np.linalg.solve(np.linalg.cholesky(total), (ys - mean).T).ravel(), 0, 1)


def test_loo_matches_refitting_without_each_point(shared):
    import arviz_stats

    z, mu, cov = shared.jla()
    design, y = z[:, None] ** [0, 1, 2], mu - 5 * np.log10(z)

    def log_evidence(k):
        _, variance, chi2 = generalised(design[k], y[k], cov[np.ix_(k, k)])
        return (np.linalg.slogdet(variance)[1] - np.linalg.slogdet(2 * np.pi * cov[np.ix_(k, k)])[1] - chi2) / 2

    expected = sum(log_evidence(np.ones(31, bool)) - log_evidence(np.arange(31) != k) for k in range(31))
    tree = sw.fit(sw.linear(design, y, cov=cov), draws=40_000, seed=1).to_arviz(log_likelihood=True)
    assert arviz_stats.loo(tree).elpd == pytest.approx(expected, abs=0.15)


@pytest.mark.parametrize("hole", ["y", "cov"])
def test_a_missing_row_takes_its_row_and_column(correlated, hole):
    design, y, cov = (each.copy() for each in correlated)
    kept = np.arange(40) != 4
    mean, _, _ = generalised(design[kept], y[kept], cov[np.ix_(kept, kept)])
    if hole == "y":
        y[4] = np.nan
    else:
        cov[4] = cov[:, 4] = np.nan
    assert sw.best_fit(sw.linear(design, y, cov=cov))["coef"] == pytest.approx(mean)


def test_errors_of_very_different_sizes_with_scatter(correlated):
    design, y, cov = correlated
    sizes = np.random.default_rng(0).permutation(np.geomspace(1e-7, 1e7, 40))
    model = sw.linear(design, y, cov=cov * np.outer(sizes, sizes), scatter=True)
    z = (y - design.sum(axis=1)) / sizes
    expected = stats.multivariate_normal(cov=cov).logpdf(z) - np.log(sizes).sum()
    assert model.log_likelihood(coef=np.ones(5), scatter=0) == pytest.approx(expected, rel=1e-6)


def test_rounding_units_and_a_diagonal_are_taken_in_stride(mixture, correlated):
    design, y, cov = correlated
    expected = sw.best_fit(sw.linear(design, y, cov=cov)).chi2
    rounded = np.triu(cov) + np.tril(cov, -1).astype(np.float32)
    assert sw.best_fit(sw.linear(design, y, cov=rounded)).chi2 == pytest.approx(expected, rel=1e-5)
    assert sw.best_fit(sw.linear(design, y * units.m, cov=cov * 1e4 * units.cm**2)).chi2 == pytest.approx(expected)
    diagonal = sw.fit(sw.linear(design, y, cov=np.diag(np.diag(cov))), "pairs", draws=10, seed=1)
    assert diagonal["coef"] == pytest.approx(sw.fit(sw.linear(*mixture), "pairs", draws=10, seed=1)["coef"])


@pytest.mark.parametrize(
    ("cov", "message"),
    [
        ([[1, 2], [2, 1]], "not positive definite: rows 0 and 1.*correlation of 2"),
        ([[1, 1], [1, 1]], "not positive definite"),
        ([[1, 0], [0, -1]], "not positive definite.*negative in row 1"),
        ([[1, 0], [0, 0]], "not positive definite|exactly on"),
        ([[1, 0.1], [0.1, 0]], "not positive definite"),
        ([[1, 0.5], [0, 1]], r"not symmetric: cov\[0, 1\] is 0.5"),
        ([[1e-30, 0], [1e-31, 1e-30]], "not symmetric"),
        ([[1, np.nan], [np.nan, 1]], "missing or infinite"),
        ([[1, 0], [0, np.inf]], "infinite in row 1"),
        (np.eye(3), r"must have shape \(2, 2\).*got shape \(3, 3\)"),
        ([1, 1], "Give error bars as yerr"),
    ],
)
def test_a_bad_covariance_is_refused_with_the_reason(cov, message):
    with pytest.raises(ValueError, match=message):
        sw.linear([[1], [2]], [1, 2], cov=cov)


def test_what_has_no_meaning_is_refused(correlated):
    design, y, cov = correlated
    with pytest.raises(ValueError, match="yerr or cov, not both"):
        sw.linear(design, y, 1, cov=cov)
    with pytest.raises(ValueError, match="as cov="):
        sw.linear(design, y, cov)
    with pytest.raises(ValueError, match="some combination of the rows up to 5"):
        sw.linear(design, y, cov=design @ design.T)
    with pytest.raises(ValueError, match=r"pairs.*no meaning"):
        sw.fit(sw.linear(design, y, cov=cov), "pairs")


def test_independent_errors_need_memory_in_proportion_to_the_design():
    rng = np.random.default_rng(0)
    design = rng.random((100_000, 5))
    tracemalloc.start()
    fit = sw.fit(sw.linear(design, rng.normal(design[:, 0], 2), rng.uniform(1, 2, 100_000), scatter=True), draws=100)
    fit.model.pointwise_log_likelihood(**fit.best)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 20 * design.nbytes

"""Collinear columns: refused while the posterior is improper, and fitted once it is not."""

import numpy as np
import numpyro.distributions as dist
import pytest
from oracles import LEVELS, assert_follows, assert_moments, generalised

import slopewise as sw

POSTERIOR = pytest.mark.parametrize("method", ["auto", "hmc"])


def with_copy(mixture, column, **options):
    design, y, yerr = mixture
    return sw.linear(np.column_stack([design, column]), y, yerr, names=list("abcdez"), **options)


@pytest.mark.parametrize(
    ("weights", "options", "message"),
    [
        ([0, 1e20, 0, 0, 0], {}, r"collinear.* fix coef\[b\] and coef\[z\], "),
        ([1, 0, 0, -2, 0], {}, r"fix coef\[a\], coef\[d\] and coef\[z\], .*improper.*dist.Normal"),
        ([0] * 5, {}, r"zero at every point.* fix coef\[z\], "),
        ([0] * 5, {"nonneg": True}, r"fix coef\[z\], "),
        ([0, -1, 0, 0, 0], {"nonneg": True}, r"coef\[b\] and coef\[z\].*bounds do not stop"),
        ([0, 1, 0, 0, 0], {"bounds": {"z": (0, None)}}, r"coef\[b\] and coef\[z\].*bounds do not stop"),
        ([0, 1, 0, 0, 0], {"bounds": {"z": (0, None), "b": (None, 0)}}, "bounds do not stop"),
        ([0, 1, 0, 0, 0], {"priors": {"a": dist.Normal()}}, r"coef\[b\] and coef\[z\]"),
    ],
)
def test_an_improper_posterior_is_refused_naming_the_columns(mixture, weights, options, message):
    with pytest.raises(ValueError, match=message):
        with_copy(mixture, mixture[0] @ weights, **options)


def test_other_relations_say_it_in_their_own_terms(mixture):
    design, y, yerr = mixture
    with pytest.raises(ValueError, match=r"slope\[1\] and intercept"):
        sw.line(np.column_stack([design[:, 0], np.full(40, 7.0)]), y, yerr)
    with pytest.raises(ValueError, match=r"only 3 different x.*lower the degree"):
        sw.polynomial(np.arange(40) % 3, y, yerr, degree=3)
    with pytest.raises(ValueError, match="needs at least 5, and there are 4"):
        sw.linear(design[:4], y[:4], 1)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "hmc", "nuts"])
@pytest.mark.parametrize(
    ("options", "quantiles"),
    [
        ({"priors": {"z": dist.Normal(1, 2)}}, 1 + 2 * np.asarray(dist.Normal().icdf(LEVELS))),
        ({"priors": {"z": dist.Laplace(1, 2)}}, 1 + 2 * np.asarray(dist.Laplace().icdf(LEVELS))),
        ({"bounds": {"z": (-3, 5)}}, -3 + 8 * LEVELS),
    ],
    ids=["normal", "laplace", "bounds"],
)
def test_a_duplicate_keeps_its_prior_and_the_data_fix_the_sum(mixture, method, options, quantiles):
    design, y, yerr = mixture
    fit = sw.fit(with_copy(mixture, design[:, 1], **options), method, draws=20_000, seed=1)
    mean, cov, _ = generalised(design, y, np.diag(yerr**2))
    assert fit.converged
    assert_follows(fit["z"], quantiles)
    assert_moments(fit["b"] + fit["z"], mean[1], cov[1, 1] ** 0.5)


@POSTERIOR
@pytest.mark.parametrize("copies", [2, 5])
@pytest.mark.parametrize("total", [1e2, 1e7])
def test_non_negative_duplicates_share_their_sum_evenly(method, copies, total):
    fit = sw.fit(sw.linear(np.ones((4, copies)), np.full(4, total), 2, nonneg=True), method, seed=1)
    sums = fit["coef"].sum(axis=1)
    assert fit.converged
    assert_moments(sums, total + (copies - 1) / total, 1)
    assert_follows(fit["coef"][:, 0] / sums, 1 - (1 - LEVELS) ** (1 / (copies - 1)))


@POSTERIOR
def test_a_line_through_one_x_with_bounds(method):
    fit = sw.fit(sw.line([2, 2, 2, 2], [1, 2, 3, 2], 1, bounds={"slope": (0, 1)}), method, seed=1)
    assert_follows(fit["slope"], LEVELS)
    assert_moments(2 * fit["slope"] + fit["intercept"], 2, 0.5)
    assert np.isnan(fit.best.cov).all()
    assert "collinear" in str(fit.best)
    assert (fit.best.chi2, fit.best.dof) == pytest.approx((2, 3))


@pytest.mark.parametrize("bounds", [{"coef[3]": (-1, 1)}, {"coef[0]": (0, None), "coef[3]": (0, None)}], ids=str)
def test_a_duplicate_beside_columns_that_nearly_cancel(bounds):
    x = np.linspace(60_000, 60_010, 30)
    y = np.random.default_rng(0).normal(0.2 * (x - 60_005) ** 2)
    fit = sw.fit(sw.linear(x[:, None] ** [0, 1, 2, 0], y, 1, bounds=bounds), seed=1)
    mean, cov, chi2 = generalised((x[:, None] - 60_005) ** [0, 1, 2], y, np.eye(30))
    # Two non-negative shares of the constant weight it by its own size, which is in proportion to the curvature.
    shift = (len(bounds) - 1) * cov[2, 2] / mean[2]
    assert_moments(fit["coef"][:, 2], mean[2] + shift, cov[2, 2] ** 0.5, slack=0.01)
    assert fit.best.chi2 == pytest.approx(chi2, abs=1e-3)


def test_a_wide_prior_on_a_duplicate_keeps_its_width():
    model = sw.linear(
        np.ones((4, 3)), np.zeros(4), 1, priors={"coef[0]": dist.Normal(0, 1e9)}, bounds={"coef[1]": (0, 1)}
    )
    assert_moments(sw.fit(model, seed=1)["coef"][:, 0], 0, 1e9)


def test_a_perfect_fit_outside_the_bounds_leaves_the_scatter_proper(mixture):
    design = mixture[0][:, [0, 0, 1, 2]]
    assert sw.best_fit(sw.linear(design, -design.sum(axis=1), nonneg=True))["scatter"] > 1
    with pytest.raises(ValueError, match="exactly on"):
        sw.linear(design, design.sum(axis=1), nonneg=True)


@pytest.mark.parametrize(
    "options", [{"nonneg": True}, {"priors": {"coef": dist.Normal(0, 10)}}], ids=["bounds", "prior"]
)
def test_pairs_with_more_columns_than_points(mixture, options):
    fit = sw.fit(sw.linear(*(each[:4] for each in mixture), **options), "pairs", draws=100, seed=1)
    assert fit.failures == 0
    assert fit["coef"].std() > 0

"""Planes, polynomials and any design, with their names, bounds and priors."""

import arviz_stats
import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from astropy.table import Table
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import log_density
from oracles import LEVELS, assert_follows, assert_like, assert_moments, generalised, quantiles_of, rejection
from scipy import optimize, stats
from scipy.interpolate import CubicSpline

import slopewise as sw

NAMES = ["disc", "bulge", "halo", "bar", "sky"]


@pytest.fixture(scope="module")
def named(mixture):
    return sw.linear(*mixture, names=NAMES)


@pytest.mark.parametrize("method", ["exact", "nuts", "hmc", "resample", "bootstrap"])
def test_every_method_gives_the_closed_form(mixture, named, method):
    design, y, yerr = mixture
    mean, cov, _ = generalised(design, y, np.diag(yerr**2))
    draws = sw.fit(named, method, seed=1)["coef"]
    assert draws.shape == (10_000, 5)
    for whitened in np.linalg.solve(np.linalg.cholesky(cov), (draws - mean).T):
        assert_moments(whitened, 0, 1)


def test_a_vector_answers_to_each_of_its_names(named):
    fit = sw.fit(named, seed=1)
    for result in (fit, fit.best):
        assert np.all(result["halo"] == result["coef"][..., 2])
        assert np.all(result["halo"] == result["coef[halo]"])
        assert np.all(result["halo"] == result["coef[2]"])
        assert list(dict(result)) == ["coef"]
        with pytest.raises(ValueError, match="Did you mean 'halo'"):
            result["hallo"]
    assert list(fit.summary().index) == list(arviz_stats.summary(fit.idata).index) == [f"coef[{n}]" for n in NAMES]
    assert (fit.idata["posterior"]["coef"].sel(coef_dim_0="halo").values.ravel() == fit["halo"]).all()
    assert fit.estimate("coef")[1] == pytest.approx(fit["coef"].std(axis=0, ddof=1))
    assert named.log_likelihood(**fit).shape == (10_000,)
    assert named.simulate(**fit.best).shape == (40,)


def test_a_plane_is_a_linear_model_with_a_constant(mixture):
    x, y, yerr = mixture
    table = pd.DataFrame(x[:, :2], columns=["mass", "age"])
    fit = sw.fit(sw.line(table, y, yerr), seed=1)
    mean, cov, chi2 = generalised(np.column_stack([x[:, :2], np.ones(40)]), y, np.diag(yerr**2))
    assert fit.names == ("slope[mass]", "slope[age]", "intercept")
    assert [*fit.best["slope"], fit.best["intercept"], fit.best.chi2] == pytest.approx([*mean, chi2])
    assert fit.best.cov == pytest.approx(cov)
    expected = fit["slope"] @ x[:, :2].T + fit["intercept"][:, None]
    assert fit.predict(x[:, :2]) == pytest.approx(expected)
    assert fit.predict(table[["age", "mass"]]) == pytest.approx(expected)
    assert fit.predict([1, 2]).shape == (10_000,)
    with pytest.raises(ValueError, match=r"shape \(..., 2\)"):
        fit.predict([1, 2, 3])


def test_labels_are_matched_and_never_ignored(mixture):
    x, y, yerr = mixture
    table, swapped = pd.DataFrame(x[:, :2], columns=["a", "b"]), pd.Series({"b": 20.0, "a": 0.5})
    model = sw.linear(table, y, yerr, bounds={"coef": (None, swapped)})
    fit = sw.fit(model, draws=4, seed=1)
    assert fit.bounds == {"coef[a]": (-np.inf, 0.5), "coef[b]": (-np.inf, 20)}
    assert model.log_likelihood(coef=swapped) == model.log_likelihood(coef=[0.5, 20])
    for found in (fit.predict(swapped), fit.predict(dict(swapped))[:, 0]):
        assert found == pytest.approx(fit["coef"] @ [0.5, 20])
    renamed = sw.fit(sw.linear(Table.from_pandas(table), y, yerr, names=["A", "B"]), draws=4, seed=1)
    assert renamed.predict(table[["b", "a"]]) == pytest.approx(renamed["coef"] @ x[:, :2].T)
    for call, message in [
        (lambda: fit.predict(swapped.rename({"a": "A"})), "no entry for 'a'"),
        (lambda: sw.linear(table, y, yerr, names=["b", "a"]), "another column"),
        (lambda: sw.linear(table, y, yerr, bounds={"coef": [(0, 1), (2, 3)]}), "could be a pair for each"),
        (lambda: sw.linear(table.assign(c=pd.Categorical(y > 2)), y, yerr), r"design\['c'\] holds categories"),
        (lambda: sw.linear(table.assign(c="EU"), y, yerr), r"design\['c'\] is not a number"),
        (lambda: sw.linear(table.assign(c=np.nan), y, yerr), r"design\['c'\] is missing in every row"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.parametrize("degree", [0, 1, 4])
def test_polynomials_have_the_lowest_power_first(hogg, degree):
    x, y, yerr = hogg
    fit = sw.fit(sw.polynomial(x, y, yerr, degree=degree), draws=4, seed=1)
    assert fit.best["coef"] == pytest.approx(np.polynomial.polynomial.polyfit(x, y, degree, w=1 / yerr))
    grid = np.arange(6.0).reshape(2, 3)
    assert fit.predict(grid) == pytest.approx(np.polynomial.polynomial.polyval(grid, fit["coef"].T))


def test_a_row_with_any_missing_value_is_left_out(mixture):
    design, y, yerr = mixture
    holed = pd.DataFrame(design, dtype="Float64")
    holed.iloc[3, 2] = pd.NA
    best = sw.best_fit(sw.linear(holed, y, yerr))
    assert best["coef"] == pytest.approx(sw.best_fit(sw.linear(*(np.delete(v, 3, axis=0) for v in mixture)))["coef"])
    assert best.model.left_out == 1


def test_an_elements_entry_overrides_its_vectors(mixture):
    bounds = {"halo": (None, 2), "coef": ([0, -0.5, 0, None, 0.4], 9)}
    priors = {"bar": dist.Uniform(-1, 20), "coef": dist.Normal(np.arange(5.0), 2)}
    fit = sw.fit(sw.linear(*mixture, names=NAMES, bounds=bounds, priors=priors), seed=1)
    lower, upper = np.array([(0, 9), (-0.5, 9), (-np.inf, 2), (-1, 9), (0.4, 9)]).T
    assert list(fit.bounds.values()) == list(zip(lower, upper, strict=True))
    design, y, yerr = mixture
    rows, means = np.vstack([design, np.eye(5)[[0, 1, 2, 4]]]), np.append(y, [0, 1, 2, 4])
    mean, cov, _ = generalised(rows, means, np.diag(np.append(yerr, [2] * 4) ** 2))
    assert_like(fit["coef"], rejection(mean, cov, lower, upper))


@pytest.mark.parametrize("method", ["exact", "resample", "nuts"])
def test_a_multivariate_normal_prior(mixture, method):
    design, y, yerr = mixture
    centre, prior_cov = np.ones(5), 0.04 * 0.8 ** abs(np.subtract.outer(range(5), range(5)))
    model = sw.linear(*mixture, priors={"coef": dist.MultivariateNormal(centre, prior_cov)})
    cov = np.linalg.inv(design.T / yerr**2 @ design + np.linalg.inv(prior_cov))
    mean = cov @ (design.T @ (y / yerr**2) + np.linalg.solve(prior_cov, centre))
    for whitened in np.linalg.solve(np.linalg.cholesky(cov), (sw.fit(model, method, seed=1)["coef"] - mean).T):
        assert_moments(whitened, 0, 1)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "hmc"])
def test_priors_of_other_shapes(mixture, method):
    design, y, yerr = mixture
    priors = {"coef": dist.Laplace(0.5, np.array([0.3, 0.4, 0.5, 0.6, 0.7])).to_event(1), "bar": dist.Exponential(5.0)}
    fit = sw.fit(sw.linear(*mixture, names=NAMES, priors=priors), method, seed=1)
    assert fit.converged
    draws = rejection(*generalised(design, y, np.diag(yerr**2))[:2], [-np.inf] * 3 + [0, -np.inf], np.inf)
    log_prior = -abs(draws - 0.5) @ [1 / 0.3, 1 / 0.4, 1 / 0.5, 0, 1 / 0.7] - 5 * draws[:, 3]
    assert_like(fit["coef"], draws[np.random.default_rng(0).exponential(size=len(draws)) > log_prior.max() - log_prior])


def test_a_prior_that_is_infinite_at_its_bound():
    fit = sw.fit(sw.linear(np.eye(5), np.zeros(5), 1, priors={"coef": dist.Gamma(0.15, 1e-9)}), seed=1)
    assert fit.converged
    assert_follows(fit["coef"][:, 0], np.sqrt(2 * stats.gamma.ppf(LEVELS, 0.15 / 2)))


@pytest.mark.slow
def test_the_numpyro_model(mixture):
    design, y, yerr = mixture
    bounds = {"disc": (0.5, 1.3), "bulge": (-0.4, None), "halo": (None, 2)}
    model = sw.linear(*mixture, names=NAMES, bounds=bounds, priors={"sky": dist.Normal(0, 100)})
    with jax.enable_x64():
        found, _ = log_density(model, (), {}, {"coef": np.full(5, 0.75)})
    assert found == pytest.approx(
        stats.norm.logpdf(y, design.sum(1) * 0.75, yerr).sum() + stats.norm.logpdf(0.75, 0, 100)
    )
    mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=4000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    mean, cov, _ = generalised(design, y, np.diag(yerr**2))
    standard = rejection(mean, cov, [0.5, -0.4, -np.inf, -np.inf, -np.inf], [1.3, np.inf, 2, np.inf, np.inf])
    assert_like(np.asarray(mcmc.get_samples()["coef"], float), standard)


@pytest.mark.parametrize("lower", [-np.inf, 0])
@pytest.mark.parametrize("errors", ["unequal", "none", "one exact"])
def test_refits_with_scatter_are_the_maximum_likelihood(mixture, lower, errors):
    design, y, yerr = mixture
    yerr = {"unequal": yerr**2, "none": 0 * yerr, "one exact": np.append(0, yerr[1:] ** 2)}[errors]
    ys = np.random.default_rng(0).normal(y, 0.3, (40, 40))
    found = sw.refit(sw.linear(design, y, yerr, scatter=True, bounds={"coef": (lower, None)}), ys)

    def profile(scatter, y):
        sd = np.hypot(yerr, scatter)
        coef = optimize.lsq_linear(design / sd[:, None], y / sd, (lower, np.inf), "bvls", tol=1e-15).x
        return ((((y - design @ coef) / sd) ** 2 - 1) / sd**2).sum(), coef

    for k in range(0, 40, 8):
        scatter = optimize.brentq(lambda s, y: profile(s, y)[0], 0.1, 3, args=(ys[k],), xtol=1e-15)
        assert [*found["coef"][k], found["scatter"][k]] == pytest.approx([*profile(scatter, ys[k])[1], scatter], 1e-8)


@pytest.mark.parametrize("errors", [(1, 1), (1, 1.1), (0.5, 2)])
def test_many_points_with_scatter_follow_quadrature(errors):
    rng = np.random.default_rng(0)
    design, yerr = rng.random((50_000, 5)), rng.uniform(*errors, 50_000)
    y, grid = rng.normal(design.sum(axis=1), np.hypot(yerr, 0.5)), np.linspace(0.42, 0.58, 120)

    def log_evidence(scatter):
        sd = np.hypot(yerr, scatter)
        _, (chi2,), _, values = np.linalg.lstsq(design / sd[:, None], y / sd)
        return -chi2 / 2 - np.log(sd).sum() - np.log(values).sum()

    fine = np.linspace(0.42, 0.58, 5000)
    expected = quantiles_of(fine, CubicSpline(grid, list(map(log_evidence, grid)))(fine))
    assert_follows(sw.fit(sw.linear(design, y, yerr, scatter=True), draws=200_000, seed=1)["scatter"], expected)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"nonneg": True, "scatter": True}], ids=str)
def test_pairs_matches_a_loop(mixture, options):
    design, y, yerr = mixture
    picks = np.random.default_rng(0).integers(40, size=(300, 40))
    loop = np.array([sw.best_fit(sw.linear(design[k], y[k], yerr[k] / 2, **options))["coef"] for k in picks])
    draws = sw.fit(sw.linear(design, y, yerr / 2, **options), "pairs", draws=2000, seed=1)["coef"]
    assert min(stats.ks_2samp(a, b).pvalue for a, b in zip(draws.T, loop.T, strict=True)) > 1e-3


def test_pairs_counts_resamples_that_lose_a_column(mixture):
    design, y, yerr = mixture
    fit = sw.fit(sw.linear(np.column_stack([design, np.eye(40)[0]]), y, yerr), "pairs", draws=2000, seed=1)
    assert fit.failures / (2000 + fit.failures) == pytest.approx((39 / 40) ** 40, abs=0.04)


@pytest.mark.parametrize(("kind", "nonneg"), [("marginal", False), ("profile", False), ("profile", True)])
def test_likelihood_curves(mixture, kind, nonneg):
    design, y, yerr = mixture
    x, curve = (
        sw.plot_likelihood(sw.linear(*mixture, names=NAMES, nonneg=nonneg), "halo", kind=kind).lines[0].get_data()
    )
    others, bounds = np.delete(design, 2, axis=1) / yerr[:, None], (0 if nonneg else -np.inf, np.inf)
    costs = np.array([optimize.lsq_linear(others, (y - v * design[:, 2]) / yerr, bounds, "bvls").cost for v in x])
    assert curve == pytest.approx(np.exp(costs.min() - costs))


def test_new_data_of_the_same_shape_compile_nothing(compilations):
    def everything(seed):
        rng = np.random.default_rng(seed)
        design = rng.normal(seed, 1, (40, 5))
        model = sw.linear(design, rng.normal(design[:, seed], 2), 1, nonneg=True, priors={"coef": dist.Normal(seed, 9)})
        return [str(sw.fit(model, method, draws=2000 + seed)) for method in ("exact", "resample", "nuts", "hmc")]

    everything(0)
    compilations.clear()
    everything(1), everything(3)
    assert not compilations


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": ["a", "b"]}, "names has 2 entries, and there are 5 columns"),
        ({"names": "abcde"}, "must be a list"),
        ({"names": list("abcda")}, "'a' came twice"),
        ({"names": [*"abcd", "scatter"]}, "can't be named 'scatter'"),
        ({"names": NAMES, "bounds": {"disk": (0, 1)}}, "Did you mean 'disc'"),
        ({"names": NAMES, "bounds": {"disc": (0, 1), "coef[0]": (0, 2)}}, r"two entries for coef\[disc\]"),
        ({"bounds": (0, None)}, "must be a dict"),
        ({"bounds": {"coef": 0}}, r"must be \(lower, upper\)"),
        ({"bounds": {"coef": ([0, 0], None)}}, "a list of 5"),
        ({"bounds": {"coef": (np.nan, 1)}}, "None for an open end"),
        ({"bounds": {"coef": (1, 1)}}, "lower end below its upper end.*narrow Normal"),
        ({"bounds": {"coef": (None, -1)}, "nonneg": True}, "allows no value"),
        ({"bounds": {"scatter": (0, 1)}}, "Add scatter=True"),
        ({"nonneg": [True] * 5}, "with bounds="),
        ({"priors": {"coef": dist.Normal(np.zeros(3))}}, "of one number, or of 5"),
        ({"priors": {"coef": dist.Dirichlet(np.ones(5))}}, "only joint prior"),
        ({"priors": {"coef": dist.MultivariateNormal(0, np.eye(5)), "coef[1]": dist.Normal()}}, "beside the joint"),
    ],
)
def test_bad_options_name_their_cause(mixture, options, message):
    with pytest.raises(ValueError, match=message):
        sw.linear(*mixture, **options)


def ones(*shape):
    return np.broadcast_to(1.0, shape)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda a, y, e: sw.linear(a.T, y, e), "Is design transposed"),
        (lambda a, y, e: sw.linear(a[:, :0], y, e), r"got shape \(40, 0\)"),
        (lambda a, y, e: sw.linear(np.where(a == a[7, 1], np.inf, a), y, e), "design is infinite in row 7"),
        (lambda a, y, e: sw.linear(a * [1, 1, 1e-90, 1, 1], y, e), "Column 2.*other units"),
        (lambda a, y, e: sw.linear(ones(40, 10**8), y, e), "limit is 500"),
        (lambda a, y, e: sw.linear(ones(10**7, 400), y, e), "limit is 100,000,000 values"),
        (lambda a, y, e: sw.linear(ones(10**5, 1), ones(10**5), cov=ones(10**5, 10**5)), "limit is 10,000"),
        (lambda a, y, e: sw.fit(sw.linear(a, y, e), draws=10**8), "Use fewer draws"),
        (lambda a, y, e: sw.polynomial(a[:, 0], y, e, degree=-1), "degree must be a whole number from 0"),
        (lambda a, y, e: sw.polynomial(1e30 * a[:, 0], y, e, degree=11), "x to the power 11.*other units"),
        (lambda a, y, e: sw.line(a[:, 0], y, e, names=["x"]), "names is for the columns of a plane"),
        (lambda a, y, e: sw.linear(a, y, e).log_likelihood(coef=[1, 2]), r"shape \(..., 5\)"),
        (lambda a, y, e: sw.plot_likelihood(sw.linear(a, y, e, nonneg=True), kind="marginal"), "this model has 3"),
    ],
)
def test_bad_data_name_their_cause(mixture, call, message):
    with pytest.raises(ValueError, match=message):
        call(*mixture)

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from numpyro.contrib.control_flow import scan
from numpyro.distributions import constraints
from scipy import stats

import slopewise as sw
from slopewise.inference.nonlinear.refitter import is_gaussian

RNG = np.random.default_rng(0)
X = np.linspace(-2, 2, 12)
Y = RNG.normal(1 + 2 * X, 0.5)
EFFECTS, ERRORS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def flat(name, support=constraints.real):
    return numpyro.sample(name, dist.ImproperUniform(support, (), ()))


def by_hand(x, y, yerr, nonneg=False, scatter=False):
    support = constraints.positive if nonneg else constraints.real
    mean = flat("slope", support) * x + flat("intercept", support)
    sd = jnp.sqrt(yerr**2 + flat("scatter", constraints.positive) ** 2) if scatter else yerr
    with numpyro.plate("points", len(x)):
        numpyro.sample("y", dist.Normal(mean, sd), obs=y)


def assert_moments(fit, name, mean, sd):
    assert fit.is_posterior, fit.caveats
    error = 4.5 / fit.diagnostics.least_ess**0.5
    np.testing.assert_array_less(abs(fit[name].mean(axis=0) - mean) / sd, error)
    np.testing.assert_allclose(fit[name].std(axis=0), sd, rtol=1.5 * error)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["line", "nonneg", "scatter"])
def test_the_three_core_models_by_hand(models, name):
    line = models[name]
    model = sw.from_numpyro(by_hand, line.x, line.y, line.data.noise.sd, **{name: True} if name != "line" else {})
    assert dict(sw.best_fit(model)) == pytest.approx(dict(sw.best_fit(line)), rel=1e-7)
    assert sw.best_fit(model).dof == sw.best_fit(line).dof
    fits = {method: sw.fit(model, method, draws=40_000, seed=1) for method in ("auto", "nuts", "weighted")}
    comparison = sw.compare(fits | {"line": sw.fit(line, draws=40_000, seed=1)}, reference="line")
    assert set(comparison.verdicts.values()) == {"agrees"}, comparison
    resampled = sw.fit(model, "resample", seed=1)
    assert resampled.is_posterior == (name == "line") == (fits["auto"].method == "exact")
    if name == "nonneg":
        assert np.mean(resampled["intercept"] == 0) == pytest.approx(0.6279, abs=0.02)


def schools(y, sd, tau=None, is_centred=True):
    mu = numpyro.sample("mu", dist.Normal(0, 5))
    tau = numpyro.sample("tau", dist.HalfCauchy(5)) if tau is None else tau
    with numpyro.plate("schools", len(y)):
        if is_centred:
            theta = numpyro.sample("theta", dist.Normal(mu, tau))
        else:
            theta = numpyro.deterministic("theta", mu + tau * numpyro.sample("raw", dist.Normal()))
        numpyro.sample("y", dist.Normal(theta, sd), obs=y)


@pytest.mark.slow
@pytest.mark.parametrize("is_centred", [True, False])
def test_known_variances_make_resampling_exact(is_centred):
    prior = 25 + 36 * np.eye(8)
    cov = np.linalg.inv(np.linalg.inv(prior) + np.diag(ERRORS**-2))
    model = sw.from_numpyro(schools, EFFECTS, ERRORS, tau=6.0, is_centred=is_centred)
    for method in ("resample", "exact", "nuts"):
        assert_moments(
            fit := sw.fit(model, method, seed=1), "theta", cov @ (EFFECTS / ERRORS**2), np.sqrt(cov.diagonal())
        )
        assert ("exact posterior draws" in " ".join(str(fit).split())) == (method == "resample")
    assert sw.calibrate(model, "resample", trials=200, seed=1).passed


@pytest.mark.slow
def test_eight_schools():
    fit = sw.fit(sw.from_numpyro(schools, EFFECTS, ERRORS, is_centred=False), seed=1)
    assert_moments(fit, "mu", 4.41, 3.31)
    assert fit["tau"].mean() == pytest.approx(3.6, abs=0.2)
    funnel = sw.from_numpyro(schools, EFFECTS, ERRORS)
    with pytest.raises(ValueError, match="No best fit"):
        sw.fit(funnel, "resample")
    fit = sw.fit(funnel, draws=2000, seed=1)
    assert not fit.converged or fit["tau"].mean() == pytest.approx(3.6, abs=0.5)


def with_mean(mean, prior=lambda: dist.Normal(0, 1), sd=lambda a: 0.5):
    def model():
        a = numpyro.sample("a", prior().expand([2]).to_event(1))
        numpyro.sample("y", dist.Normal(mean(a), sd(a)), obs=Y)

    return sw.from_numpyro(model)


@pytest.mark.parametrize(
    ("mean", "is_linear"),
    [
        (lambda a: a[0] + a[1] * np.sin(X), True),
        (lambda a: np.vander(X, 2) @ a / 3, True),
        (lambda a: a[(X > 0).astype(int)], True),
        (lambda a: jnp.where(X > 0, a[0], jnp.cumsum(a).sum()), True),
        (lambda a: jnp.zeros(12).at[:2].add(a).at[5].set(a[0]), True),
        (lambda a: a[0] * a[1] * X, False),
        (lambda a: X / (1e9 + a[0]), False),
        # Each of these is linear wherever it is likely to be tried, or has a derivative that is.
        (lambda a: jnp.minimum(a[0], 1e6) * X, False),
        (lambda a: a[0] * X + (a[1] > 50), False),
        (lambda a: a[0] * X + a[1].astype(int), False),
        (lambda a: jnp.asarray(X)[a[0].astype(int)] + a[1], False),
    ],
)
def test_linearity_is_proved_from_the_structure(mean, is_linear):
    assert is_gaussian(with_mean(mean)) == is_linear


@pytest.mark.slow
def test_what_else_keeps_refits_from_being_the_posterior():
    def line(a):
        return a[0] + a[1] * X

    assert "Laplace prior" in sw.fit(with_mean(line, lambda: dist.Laplace(0, 1)), "resample").caveats[0]
    assert "itself fitted" in sw.fit(with_mean(line, sd=lambda a: jnp.exp(a[0] / 9)), "resample").caveats[0]
    assert sw.fit(with_mean(line, lambda: dist.TruncatedNormal(0, 1, low=-9)), "resample").is_posterior


@pytest.mark.slow
def test_multivariate_sites_matrices_masks_and_scopes(tmp_path):
    noise, prior = np.array([[1, 0.6], [0.6, 2]]), np.array([[2, -1], [-1, 1.5]])
    design, y = RNG.normal(size=(9, 3)), RNG.normal(size=(9, 2))
    y[4] = np.nan

    def model(data, y):
        with numpyro.handlers.scope(prefix="part"), numpyro.plate("rows", 3):
            w = numpyro.sample("w", dist.MultivariateNormal(jnp.ones(2), prior))
        numpyro.deterministic("large", jnp.tile(w.sum(), 50))
        with numpyro.plate("points", 9), numpyro.handlers.mask(mask=np.arange(9) != 4):
            numpyro.sample("y", dist.MultivariateNormal(data["design"] @ w, noise), obs=y)

    rows, inverse = np.delete(design, 4, 0), np.linalg.inv
    cov = inverse(np.kron(rows.T @ rows, inverse(noise)) + np.kron(np.eye(3), inverse(prior)))
    mean = cov @ (rows.T @ np.delete(y, 4, 0) @ inverse(noise) + inverse(prior).sum(axis=0)).ravel()
    own = sw.from_numpyro(model, {"design": design}, y=y)
    np.testing.assert_allclose(sw.best_fit(own)["part/w"].ravel(), mean)
    np.testing.assert_allclose(sw.best_fit(own).cov, cov, atol=1e-12)
    for method in ("nuts", "resample"):
        fit = sw.fit(own, method, seed=1)
        assert_moments(fit, "part/w", mean.reshape(3, 2), np.sqrt(cov.diagonal()).reshape(3, 2))
    np.testing.assert_allclose(fit["large"][:, 7], fit["part/w"].sum(axis=(1, 2)))
    tree = fit.to_arviz(log_likelihood=True, posterior_predictive=True)
    assert [tree[group]["y"].shape for group in ("log_likelihood", "posterior_predictive")] == [
        (4, 2500, 9),
        (4, 2500, 9, 2),
    ]
    assert sw.compare({"fit": fit, "tree": tree}).names == fit.names
    fit.save(path := tmp_path / "fit.nc")
    for loaded in (sw.load(path), sw.load(path, model)):
        assert all((loaded[name] == fit[name]).all() for name in ("part/w", "large"))
    np.testing.assert_array_equal(sw.load(path).model.data["args"][0]["design"], design)


def counts(y=None, n=6):
    rate = numpyro.sample("rate", dist.Gamma(2, 0.5))
    with numpyro.plate("bins", n):
        numpyro.sample("counts", dist.Poisson(rate), obs=y)


@pytest.mark.slow
def test_poisson_has_nuts_and_no_resampling(tmp_path):
    model, exact = sw.from_numpyro(counts, np.array([3, 0, 5, 2, 4, 1])), stats.gamma(17, scale=1 / 6.5)
    for method in ("resample", "weighted", "bootstrap"):
        with pytest.raises(ValueError, match="'counts' is Poisson"):
            sw.fit(model, method)
    with pytest.raises(ValueError, match="'counts' is Poisson"):
        sw.compare(model)
    fit = sw.fit(model, seed=1)
    assert_moments(fit, "rate", exact.mean(), exact.std())
    assert fit.best["rate"] == pytest.approx(16 / 6.5)
    assert model.log_likelihood(rate=[2.0]) == pytest.approx([stats.poisson.logpmf(model.y, 2).sum()])
    new = fit.predict(n=2, seed=1)["counts"]
    assert new.shape == (10_000, 2)
    assert new.var() == pytest.approx(exact.mean() + exact.var(), rel=0.05)
    theirs = fit.idata.copy(deep=True)
    theirs["posterior"]["rate"].values[:] = exact.rvs((4, 2500), random_state=1)
    comparison = sw.compare({"nuts": fit, "theirs": theirs})
    assert comparison.verdicts["theirs"] != "differs"
    comparison.save(report := tmp_path / "report.html")
    assert "Poisson" in report.read_text(encoding="utf-8")
    assert sw.calibrate(model, trials=60, seed=1).passed


@pytest.mark.slow
def test_yes_or_no_observations_can_be_plotted():
    model = sw.from_numpyro(lambda: numpyro.sample("y", dist.Bernoulli(logits=flat("a") + 0 * X), obs=Y > 1))
    assert sw.fit(model, draws=400, seed=1).plot().axes[0].lines[0].get_ydata().tolist() == (Y > 1).tolist()


def test_a_discrete_site_is_named_and_summed_over():
    def model(y):
        share = numpyro.sample("share", dist.Beta(2, 2))
        with numpyro.plate("points", len(y)):
            group = numpyro.sample("group", dist.Bernoulli(share))
            numpyro.sample("y", dist.Normal(3.0 * group, 1), obs=y)

    own, grid = sw.from_numpyro(model, Y), np.linspace(0, 1, 2000)
    with pytest.raises(ValueError, match="'group' is discrete"):
        sw.fit(own, "resample")
    density = (
        grid
        * (1 - grid)
        * (grid[:, None] * stats.norm.pdf(Y, 3) + (1 - grid[:, None]) * stats.norm.pdf(Y)).prod(axis=1)
    )
    mean = np.average(grid, weights=density)
    assert_moments(sw.fit(own, seed=1), "share", mean, np.average((grid - mean) ** 2, weights=density) ** 0.5)
    with pytest.raises(ValueError, match="discrete site 'k'"):
        sw.from_numpyro(
            lambda: numpyro.sample("y", dist.Normal(flat("a") + numpyro.sample("k", dist.Poisson(3))), obs=1.0)
        )


@pytest.mark.slow
def test_constrained_supports_have_their_jacobians():
    def model():
        shares = numpyro.sample("shares", dist.Dirichlet(np.ones(3)))
        numpyro.sample("counts", dist.Multinomial(10, shares), obs=np.array([5, 3, 2]))
        numpyro.sample("below", dist.Uniform(0, numpyro.sample("top", dist.Uniform(1, 2))))
        numpyro.sample("root", dist.LKJCholesky(2, 2.0))

    fit, exact = sw.fit(sw.from_numpyro(model), seed=1), stats.dirichlet([6, 4, 3])
    assert_moments(fit, "shares", exact.mean(), exact.var() ** 0.5)
    assert_moments(fit, "below", 0.75, (7 / 9 - 0.75**2) ** 0.5)
    assert_moments(fit, "root[1, 0]", 0, 0.2**0.5)
    assert "root[0, 0]" in str(fit)


@pytest.mark.slow
def test_a_scan_and_a_long_vector():
    def walk(y):
        def step(level, value):
            level = numpyro.sample("level", dist.Normal(level, 1.0))
            numpyro.sample("y", dist.Normal(level, 0.5), obs=value)
            return level, None

        scan(step, 0.0, y)

    def summed(y):
        steps = numpyro.sample("steps", dist.Normal(0, 1).expand([len(y)]))
        numpyro.sample("y", dist.Normal(numpyro.deterministic("level", jnp.cumsum(steps)), 0.5), obs=y)

    def independent(y):
        numpyro.sample("y", dist.Normal(numpyro.sample("mean", dist.Normal(np.zeros(300), 1)), 1), obs=y)

    cov = np.linalg.inv(np.linalg.inv(np.minimum.outer(*[np.arange(1, 13)] * 2)) + 4 * np.eye(12))
    for model, method in ((walk, "nuts"), (walk, "resample"), (summed, "resample")):
        draws = sw.fit(sw.from_numpyro(model, Y), method, seed=1)["level"]
        np.testing.assert_allclose(
            [draws.mean(axis=0), draws.std(axis=0)], [4 * cov @ Y, cov.diagonal() ** 0.5], atol=0.025
        )
    y = RNG.normal(size=300)
    for method in ("nuts", "resample"):
        assert_moments(sw.fit(sw.from_numpyro(independent, y), method, draws=4000, seed=1), "mean", y / 2, 0.5**0.5)


@pytest.mark.slow
def test_both_signs_of_a_root_are_found():
    def model():
        numpyro.sample("y", dist.Normal(numpyro.sample("a", dist.Normal(1, 2)) ** 2, 0.1), obs=4.0)

    expected = 1 / (1 + np.exp(-1.0))
    for method in ("nuts", "weighted"):
        fit = sw.fit(sw.from_numpyro(model), method, seed=1)
        assert fit.is_posterior
        assert np.mean(fit["a"] > 0) == pytest.approx(expected, abs=0.03)


@pytest.mark.slow
def test_arguments_are_copied_and_new_ones_compile_nothing(compilations):
    y = Y.copy()
    model = sw.from_numpyro(by_hand, X, y, np.full(12, 0.5), scatter=True)
    expected = [sw.fit(model, method, seed=1)["slope"] for method in ("nuts", "resample")][-1]
    y += X
    compilations.clear()
    assert (sw.fit(model, "resample", seed=1)["slope"] == expected).all()
    other = sw.from_numpyro(by_hand, X, y, np.full(12, 0.6), scatter=True)
    assert sw.fit(other, seed=1)["slope"].mean() == pytest.approx(expected.mean() + 1, abs=0.05)
    assert not compilations


def test_plots_and_arguments_that_cannot_be_saved(tmp_path):
    def model(table):
        by_hand(table.x.to_numpy(), table.y.to_numpy(), 0.5)

    own = sw.from_numpyro(model, pd.DataFrame({"x": X, "y": Y}))
    fit = sw.fit(own, seed=1)
    np.testing.assert_array_equal(fit.plot(x=X).axes[0].lines[0].get_xydata(), np.c_[X, Y])
    assert "ImproperUniform" in own._repr_html_()
    fit.save(path := tmp_path / "fit.nc")
    with pytest.raises(ValueError, match="give the model"):
        sw.load(path, model)
    assert str(sw.load(path, own)) == str(fit)


def test_an_observation_that_depends_on_a_parameter():
    model = sw.from_numpyro(lambda: numpyro.sample("miss", dist.Normal(0, 0.5), obs=Y - flat("a") * X))
    assert_moments(sw.fit(model, seed=1), "a", X @ Y / (X @ X), 0.5 / (X @ X) ** 0.5)
    with pytest.raises(ValueError, match=r"'miss'.*depends on a parameter"):
        sw.fit(model, "resample")


def test_a_dict_keeps_its_order_and_a_deterministic_nan_costs_no_draw():
    def model(columns):
        b = numpyro.sample("b", dist.Normal(np.zeros(2), 100))
        numpyro.deterministic("root", jnp.sqrt(b[1] - Y.mean()))
        numpyro.sample("y", dist.Normal(np.column_stack(list(columns.values())) @ b, 0.5), obs=Y)

    fit = sw.fit(sw.from_numpyro(model, {"x": X, "one": 1 + 0 * X}), "resample", seed=1)
    assert fit["b"].mean(axis=0) == pytest.approx(np.polyfit(X, Y, 1), abs=0.007)
    assert np.isnan(fit["root"]).mean() == pytest.approx(0.5, abs=0.03)
    assert "root" in str(fit)


def subsampled():
    with numpyro.plate("points", 12, subsample_size=3) as rows:
        numpyro.sample("y", dist.Normal(flat("a")), obs=jnp.asarray(Y)[rows])


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: numpyro.sample("y", dist.Normal(np.exp(flat("a"))), obs=1.0), "written in JAX"),
        (lambda: numpyro.sample("y", dist.Normal(), obs=1.0), "it has 0"),
        (lambda: numpyro.sample("y", dist.Normal(flat("a")), obs=np.array([1, np.nan])), "'y' has NaN"),
        (lambda: numpyro.factor("pull", -(flat("a") ** 2)), "'pull' is a factor"),
        (lambda: numpyro.sample("y", dist.Normal(flat("a") + flat("b")), obs=Y), "can't fix a, b"),
        (subsampled, "subsample"),
        (3, "must be a NumPyro model"),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ValueError, match=message):
        sw.fit(sw.from_numpyro(model), "resample")

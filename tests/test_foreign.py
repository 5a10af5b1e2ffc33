"""Other libraries' draws in a comparison, and ours in ArviZ."""

import arviz_base
import arviz_plots
import arviz_stats
import emcee
import jax
import numpy as np
import pytest
from numpyro.infer import MCMC, NUTS
from oracles import assert_moments, closed_form
from scipy import stats

import slopewise as sw


def run_emcee(hogg, inflation, steps):
    x, y, yerr = hogg
    sampler = emcee.EnsembleSampler(
        24, 2, lambda p: -(((y - p[:, :1] * x - p[:, 1:]) / (yerr * inflation)) ** 2).sum(axis=1) / 2, vectorize=True
    )
    sampler.random_state = np.random.RandomState(0).get_state()
    sampler.run_mcmc(np.random.default_rng(0).normal([2.2, 34], [0.01, 1], (24, 2)), steps)
    tree = arviz_base.from_emcee(sampler, var_names=["slope", "intercept"])
    return tree.sel(draw=slice(steps // 20, None, 10))


@pytest.mark.parametrize(
    ("inflation", "steps", "verdict"), [(1, 9000, "agrees"), (1.2, 9000, "differs"), (1, 200, "inconclusive")]
)
def test_emcee(models, hogg, inflation, steps, verdict):
    fits = {"emcee": run_emcee(hogg, inflation, steps), "ours": sw.fit(models["line"], seed=1)}
    assert sw.compare(fits, reference="ours").verdicts == {"emcee": verdict}


@pytest.mark.slow
def test_numpyro(models, tmp_path):
    mcmc = MCMC(NUTS(models["scatter"], dense_mass=True), num_warmup=1000, num_samples=12_000, progress_bar=False)
    mcmc.run(jax.random.key(0))
    fits = {method: sw.fit(models["scatter"], method, seed=1) for method in ("exact", "resample")}
    comparison = sw.compare({"NumPyro": arviz_base.from_numpyro(mcmc), **fits})
    assert comparison.verdicts == {"exact": "agrees", "resample": "differs"}
    comparison.save(tmp_path / "report.html")
    assert "your DataTree" in (tmp_path / "report.html").read_text(encoding="utf-8")


def tree(**variables):
    return arviz_base.from_dict({"posterior": variables})


def test_arrays_are_compared_by_element_and_the_rest_is_named():
    a, b = np.random.default_rng(0).normal(size=(2, 4, 2500, 8))
    b[..., 7] += 0.3
    comparison = sw.compare({"a": tree(coef=a, sigma=a[..., 0]), "b": tree(coef=b)})
    assert comparison.verdicts == {"b": "differs"}
    assert set(comparison.table.query("differs").parameter) == {"coef[7]"}
    assert "not every fit has them: sigma" in str(comparison)
    assert comparison.plot("forest").axes[0].get_xlabel() == "coef[7]"


def test_divergences_make_it_inconclusive(models):
    fit = sw.fit(models["line"], "nuts", seed=1)
    theirs = fit.to_arviz()
    theirs["sample_stats"]["diverging"][0, :5] = True
    assert "5 steps diverged" in sw.compare({"ours": fit, "theirs": theirs}).causes["theirs"]


def test_bad_comparisons(models):
    fit, draws = sw.fit(models["line"]), np.ones((2, 10))
    for fits, options, message in [
        ({"a": fit}, {}, "two or more"),
        ({"a": fit, "b": fit}, {"reference": "c"}, "Unknown reference"),
        ({"a": fit, "b": fit}, {"seed": 1}, "apply to a model"),
        ({"a": fit, "b": draws}, {}, "'b' must be a slopewise fit"),
        ({"a": fit, "b": tree(m=draws)}, {}, "share no parameter.*'b' has m"),
        ({"a": fit, "b": tree(slope=draws * np.nan)}, {}, "NaN or infinite draws of slope"),
    ]:
        with pytest.raises(ValueError, match=message):
            sw.compare(fits, **options)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_loo_matches_leaving_each_point_out(models, hogg):
    x, y, yerr = hogg
    expected = 0
    for k in range(16):
        mean, cov, _ = closed_form(*(np.delete(column, k) for column in hogg))
        row = np.array([x[k], 1])
        expected += stats.norm.logpdf(y[k], row @ mean, np.sqrt(row @ cov @ row + yerr[k] ** 2))
    idata = sw.fit(models["line"], draws=40_000, seed=1).to_arviz(log_likelihood=True)
    assert arviz_stats.loo(idata).elpd == pytest.approx(expected, abs=0.15)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_prefers_the_model_with_scatter(stars):
    trees = {
        str(flag): sw.fit(sw.line(*stars, scatter=flag), seed=1).to_arviz(log_likelihood=True) for flag in (False, True)
    }
    assert arviz_stats.compare(trees).index[0] == "True"


def test_posterior_predictive(models, stars):
    fit = sw.fit(models["scatter"], draws=2000, seed=1)
    idata = fit.to_arviz(posterior_predictive=True)
    noise = idata["posterior_predictive"]["y"].values.reshape(2000, 50) - fit.predict(stars[0])
    assert_moments((noise / np.hypot(0.5, fit["scatter"])[:, None]).ravel(), 0, 1)
    assert arviz_plots.plot_ppc_dist(idata, backend="matplotlib").viz["figure"].item().axes
    assert "posterior_predictive" not in fit.idata.children


def test_our_datatrees_keep_their_bounds(comparisons):
    trees = {name: fit.idata for name, fit in comparisons["nonneg"].fits.items()}
    assert sw.compare(trees).table.equals(comparisons["nonneg"].table)


def test_a_fixed_value_is_no_stuck_chain():
    a, b = np.random.default_rng(0).normal(size=(2, 4, 2500))
    assert sw.compare({"a": tree(m=a, k=0 * a), "b": tree(m=b, k=0 * b)}).verdicts == {"b": "agrees"}

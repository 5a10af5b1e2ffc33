import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracles import assert_follows, scatter_posterior
from scipy.optimize import nnls

import slopewise as sw
from slopewise import fitting_many
from slopewise.inference import batches, engines


def table(n, seed=0, scatter=1.0):
    rng = np.random.default_rng([n, seed])
    x, yerr = rng.uniform(2, 8, n), rng.uniform(0.3, 0.7, n)
    return x, rng.normal(x + 0.3, np.hypot(yerr, scatter)), yerr


def spectrum(n, seed=0):
    rng = np.random.default_rng([n, seed])
    design = np.exp(-((np.subtract.outer(np.linspace(0, 8, n), range(8)) / 1.5) ** 2))
    yerr = rng.uniform(0.1, 0.3, n)
    return design, rng.normal(design @ (np.arange(8) % 3), yerr), yerr


def assert_same(fit, other):
    for name in fit.names:
        np.testing.assert_allclose(fit[name], other[name], rtol=0, atol=1e-7 * (other[name].std() or 1))


def uneven(n, seed):
    x, y, yerr = table(n, seed)
    return sw.line(x, y, yerr * np.where(np.arange(n) < seed % 2, 1e-6, 1), scatter=True)


MAKERS = {
    "line": lambda n, k: sw.line(*table(n, k)),
    "scatter": lambda n, k: sw.line(*table(n, k, k % 3), scatter=True),
    "no errors": lambda n, k: sw.line(*table(n, k)[:2]),
    "uneven": uneven,
    "nonneg": lambda n, k: sw.line(*table(n, k), nonneg=True),
    "both": lambda n, k: sw.line(*table(n, k), nonneg=True, scatter=True),
    "priors": lambda n, k: sw.line(
        *table(n, k), scatter=True, priors={"slope": dist.Normal(k, 1.0), "scatter": dist.HalfNormal(1.0 + k % 2)}
    ),
    "bounds": lambda n, k: sw.line(*table(n, k), bounds={"slope": (k % 2, 3)}),
    "cubic": lambda n, k: sw.polynomial(*table(n, k), degree=3, scatter=True),
    "spectra": lambda n, k: sw.linear(*spectrum(n, k), nonneg=True),
    "free spectra": lambda n, k: sw.linear(*spectrum(n, k)),
    "cov": lambda n, k: sw.line(*table(n, k)[:2], cov=np.eye(n) + 0.3, scatter=True),
}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "resample"])
@pytest.mark.parametrize("kind", MAKERS)
def test_each_is_the_fit_that_its_own_seed_gives_and_none_needs_a_retry(kind, method, monkeypatch):
    models = [MAKERS[kind](n, k) for k, n in enumerate([24, 25, 31, 26, 60, 27])]
    if (kind, method) == ("no errors", "resample"):
        assert all("no error bars" in error for error in sw.fit_many(models, method).table.error)
        return
    failed, together = [], engines.run_together

    def watched(*arguments):
        failed.append(True)
        found = together(*arguments)
        failed[-1:] = []
        return found

    monkeypatch.setattr(engines, "run_together", watched)
    fits = sw.fit_many(models, method, draws=200, seed=1)
    assert not failed
    for model, fit, seed in zip(models, fits, fits.table.seed, strict=True):
        assert fit.model is model
        assert_same(fit, sw.fit(model, method, draws=200, seed=seed))


def test_data_sets_of_any_size_and_scale_follow_quadrature():
    cases = [(n, unit) for n in (8, 9, 40, 150) for unit in (1e-20, 1e9)]
    tables = [(x, y * unit, yerr * unit) for (n, unit) in cases for x, y, yerr in [table(n)]]
    fits = sw.fit_many([sw.line(*each, scatter=True) for each in tables], draws=50_000, seed=1)
    for (n, unit), fit in zip(cases, fits, strict=True):
        expected = scatter_posterior(*table(n), np.linspace(0, 12, 4000))
        assert_follows(fit["scatter"] / unit, expected["scatter"])
        assert_follows(fit["slope"] / unit, expected["slope"])


def test_spectra_follow_a_loop_over_scipy():
    spectra = [spectrum(n, k) for k, n in enumerate([30, 31, 32, 31])]
    fits, rng = (
        sw.fit_many([sw.linear(*each, nonneg=True) for each in spectra], "resample", seed=1),
        np.random.default_rng(0),
    )
    for (design, y, yerr), fit in zip(spectra, fits, strict=True):
        theirs = np.array([nnls(design / yerr[:, None], row / yerr)[0] for row in rng.normal(y, yerr, (4000, len(y)))])
        assert (abs(fit["coef"].mean(axis=0) - theirs.mean(axis=0)) < 0.16 * theirs.std(axis=0) + 1e-3).all()
        assert (fit["coef"] == 0).mean(axis=0) == pytest.approx((theirs == 0).mean(axis=0), abs=0.08)
        assert not fit.is_posterior


@settings(max_examples=15)
@given(st.lists(st.integers(5, 70), min_size=1, max_size=25), st.integers(1, 9), st.integers(1, 12))
def test_the_division_of_the_work_changes_nothing(sizes, most, waiting):
    models = [sw.line(*table(n, k), scatter=k % 4 > 0) for k, n in enumerate(sizes)]
    whole = sw.fit_many(models, draws=50, seed=3)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batches, "MAX_BATCH", most)
        patch.setattr(batches, "MAX_WAITING", waiting)
        divided = sw.fit_many(iter(models), draws=50, seed=3)
    assert divided.table.points.tolist() == sizes
    for fit, other in zip(whole, divided, strict=True):
        assert_same(fit, other)


def test_copies_get_independent_draws_and_no_seed_gets_a_fresh_one(models):
    first, second = sw.fit_many([models["scatter"]] * 2, draws=10_000, seed=1)
    assert abs(np.corrcoef(first["slope"], second["slope"])[0, 1]) < 0.04
    fits = sw.fit_many([models["line"]])
    assert fits.seed != sw.fit_many([models["line"]]).seed
    pd.testing.assert_frame_equal(sw.fit_many([models["line"]], seed=fits.seed).table, fits.table)


@pytest.mark.slow
def test_the_table_is_that_of_the_draws_for_mixed_kinds():
    x, y, yerr = table(30)
    models = {
        ("a", 1): sw.line(x, np.where(np.arange(30) < 2, np.nan, y), yerr, scatter=True),
        ("a", 2): sw.line(x[:4], y[:4], yerr[:4], scatter=True),
        ("b", 1): sw.curve(
            lambda x, slope, power: slope * jnp.power(x, power), x, y, 1.0, start={"slope": 1, "power": 1}
        ),
        ("b", 2): sw.line(x, y, yerr, xerr=0.1, scatter=True),
    }
    fits = sw.fit_many(models, seed=1)
    found = fits.table
    assert found.index.tolist() == list(models)
    assert found.method.tolist() == ["exact", "exact", "metropolis", "metropolis"]
    assert (found.points.tolist(), found.left_out.tolist()) == ([28, 4, 30, 30], [2, 0, 0, 0])
    assert found.is_posterior.all()
    assert ("a", 2) in fits
    for key in models:
        assert found.loc[key, "slope_16%"] == pytest.approx(np.percentile(fits[key]["slope"], 16))
    assert found.loc[("b", 1), "power_sd"] == pytest.approx(fits["b", 1]["power"].std(ddof=1))
    assert np.isnan(found.loc[("a", 1), "power_mean"])
    assert np.isnan(found.loc[("a", 2), "slope_mean"])
    assert np.isinf(found.loc[("a", 2), "slope_sd"])
    assert "no variance" in str(fits)


def test_a_bad_data_set_costs_only_its_row():
    x, y, _ = table(30)
    good = [sw.line(*table(30, k), scatter=True) for k in range(8)]
    entries = [
        *good[:3],
        partial(sw.line, x[:1], y[:1], 1.0),
        None,
        good[0].with_y(y * np.nan),
        lambda: 1 / 0,
        *good[3:],
    ]
    fits = sw.fit_many(entries, seed=1)
    assert list(fits.errors) == [3, 4, 5, 6]
    assert [fit is None for fit in fits] == [k in fits.errors for k in range(12)]
    assert "Too few points" in fits.table.error[3]
    assert "model must be made by" in fits.table.error[4]
    assert "ZeroDivisionError" in fits.table.error[6]
    assert fits.table.slope_mean.isna().tolist() == (~fits.table.is_posterior).tolist()
    assert str(fits).startswith("4 of 12 FAILED")
    for k in (0, 2, 7, 11):
        assert_same(fits[k], sw.fit(entries[k], draws=1000, seed=fits[k].seed))


def test_lambdas_that_all_see_a_loops_last_data_are_refused():
    tables, rng = [table(20), table(21)], np.random.default_rng(0)
    with pytest.raises(ValueError, match="last data set"):
        sw.fit_many([lambda: sw.line(*each) for each in tables])  # noqa: B023
    fits = sw.fit_many({k: lambda each=each: sw.line(*each) for k, each in enumerate(tables)})
    assert {key: fit.model.points for key, fit in fits.items()} == {0: 20, 1: 21}
    assert dict(fits)[1] is fits[1]
    assert sw.fit(fits[1].model, seed=float(fits[1].seed)).seed == fits[1].seed
    assert not sw.fit_many([lambda: sw.line(range(9), rng.normal(size=9), 1) for _ in tables]).errors


def test_a_generator_that_raises_says_how_to_go_on():
    with pytest.raises(ValueError, match="Too few points") as caught:
        sw.fit_many(sw.line(*table(n)) for n in (9, 1, 9))
    assert "entry 1" in caught.value.__notes__[0]


def test_only_the_table_is_kept_past_the_limit_and_memory_stays_bounded(monkeypatch):
    def peak(count):
        tracemalloc.start()
        fits = sw.fit_many((sw.line(*table(30, k)) for k in range(count)), draws=20_000, seed=1)
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return fits, found

    monkeypatch.setattr(fitting_many, "MAX_KEPT_VALUES", 10**6)
    fits, most = peak(2000)
    assert most < 2000 * 40_000 * 8 / 3
    assert not fits.has_draws
    with pytest.raises(ValueError, match="Only the table was kept"):
        fits[0]
    again = sw.fit(sw.line(*table(30, 1999)), draws=20_000, seed=fits.table.seed[1999])
    assert again["slope"].mean() == pytest.approx(fits.table.slope_mean[1999], rel=1e-12)
    assert sw.fit_many([again.model] * 60, draws=20_000, keep_draws=True).has_draws
    assert not sw.fit_many([again.model], keep_draws=np.False_).has_draws


def test_a_covariance_counts_toward_the_limits(monkeypatch):
    monkeypatch.setattr(fitting_many, "MAX_KEPT_VALUES", 10**6)
    model = sw.line(*table(400)[:2], cov=np.eye(400) + 0.3)
    assert not sw.fit_many([model] * 4).has_draws
    assert max(map(len, batches.batches("auto", (batches.Task(k, model, k) for k in range(50)), 1000))) < 5


def test_no_entry_is_made_while_a_chain_runs(models, monkeypatch):
    running, seen, run = [], [], engines.run
    monkeypatch.setattr(batches, "HELD_FOR_EACH_WORKER", 2)
    monkeypatch.setattr(engines, "run", lambda *each: (running.append(1), run(*each), running.pop())[1])

    def entries():
        for _ in range(6 * batches.WORKERS):
            seen.append(len(running))
            yield models["scatter"]

    assert not sw.fit_many(entries(), "nuts", draws=100).errors
    assert seen == [0] * 6 * batches.WORKERS


def test_no_models_and_keys_that_mean_something_in_html(models):
    assert (len(sw.fit_many([])), len(sw.fit_many({}).table)) == (0, 0)
    assert "0 data sets" in str(sw.fit_many([]))
    page = sw.fit_many({"<b>": models["line"], "<i>": None})._repr_html_()
    assert "&lt;b&gt;" in page
    assert "<i>" not in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": 3}, "a list, a dict or a generator"),
        ({"models": pd.DataFrame({"x": [1]})}, "got DataFrame"),
        ({"models": pd.DataFrame({"x": [1]}).groupby("x")}, "not a table's groups"),
        ({"method": "exat"}, "Did you mean 'exact'"),
        ({"draws": 0}, "draws must"),
        ({"keep_draws": "no"}, "keep_draws must"),
        ({"client": "tcp://localhost"}, "distributed.Client"),
    ],
)
def test_bad_requests(models, options, message):
    with pytest.raises(ValueError, match=message):
        sw.fit_many(**{"models": [models["line"]]} | options)


@pytest.mark.parametrize("kind", [list, iter])
def test_progress_shows_in_a_terminal(models, watched_stderr, kind):
    stderr = watched_stderr(True)
    sw.fit_many(kind([models["line"]] * 300))
    assert ("to go" if kind is list else "done") in stderr.getvalue()


@pytest.mark.slow
def test_fits_from_several_threads_are_those_from_one():
    x, y, yerr = table(40)
    cov = np.diag(yerr**2) + 0.1
    models = [sw.line(*table(40, k), scatter=True) for k in range(6)]

    def by_own_solve(x, a, b):
        return jnp.linalg.solve(jnp.eye(len(x)) * b, a * x) + b

    jobs = [
        *(partial(sw.fit, models[0], method) for method in ("exact", "nuts", "hmc", "resample", "pairs")),
        lambda **options: sw.fit_many(models, **options)[4],
        lambda **options: sw.fit(sw.line(x, y, yerr, xerr=0.2, scatter=True), **options),
        lambda **options: sw.fit(sw.line(x, y, cov=cov, nonneg=True), **options),
        lambda **options: sw.fit(sw.curve(by_own_solve, x, y, 1.0, start={"a": 1, "b": 1}), "resample", **options),
    ] * 2
    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(lambda job: job(draws=1000, seed=1), jobs))
    for job, fit in zip(jobs, together, strict=True):
        assert_same(fit, job(draws=1000, seed=1))

import arviz_plots
import arviz_stats
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import slopewise as sw
from slopewise import text

METHODS = pytest.mark.parametrize("method", ["exact", "resample", "nuts"])


@METHODS
def test_arviz_takes_idata_as_it_is(models, method):
    fit = sw.fit(models["scatter"], method, draws=2000, seed=1)
    assert {"posterior", "sample_stats", "observed_data"} <= set(fit.idata.children)
    theirs, ours = arviz_stats.summary(fit.idata, round_to="none"), fit.summary()
    for column in ("mean", "ess_bulk", "r_hat", "mcse_mean"):
        assert theirs[column].to_numpy(float) == pytest.approx(ours[column].to_numpy())
    for plot in (arviz_plots.plot_dist, arviz_plots.plot_trace, arviz_plots.plot_pair):
        assert plot(fit.idata, backend="matplotlib").viz["figure"].item().axes


@METHODS
@pytest.mark.parametrize("draws", [1, 7, 1001, 40_002])
def test_any_number_of_draws(models, method, draws):
    fit = sw.fit(models["nonneg"], method, draws=draws, seed=1)
    assert (fit["slope"].shape, fit["slope"].dtype) == ((draws,), np.float64)
    assert list(fit.summary().index) == ["slope", "intercept"]
    assert str(fit).startswith("NOT CONVERGED") == (method == "nuts" and draws < 400)


@METHODS
def test_seeds(models, method):
    first, second = (sw.fit(models["line"], method) for _ in range(2))
    assert abs(np.corrcoef(first["slope"], second["slope"])[0, 1]) < 0.07
    assert (sw.fit(models["line"], method, seed=first.seed)["slope"] == first["slope"]).all()


def test_auto_is_always_the_posterior(models):
    for model in models.values():
        fit = sw.fit(model, draws=100)
        assert (fit.method, fit.is_posterior, fit.converged) == ("exact", True, True)


@pytest.mark.parametrize(("name", "cause"), [("nonneg", "bound"), ("scatter", "intrinsic scatter")])
def test_what_is_not_the_posterior_says_so_first(models, name, cause):
    fit = sw.fit(models[name], "resample", seed=1)
    opening = " ".join(str(fit).split("\n\n")[0].split())
    assert not fit.is_posterior
    assert opening.startswith("NOT THE POSTERIOR")
    assert cause in opening
    assert not fit.idata["posterior"].attrs["is_posterior"]


def test_a_distant_bound_leaves_resampling_exact(hogg):
    x, y, yerr = hogg
    assert sw.fit(sw.line(x, y + 500, yerr, nonneg=True), "resample", seed=1).is_posterior


def test_printing(models):
    printed = str(sw.fit(models["line"], draws=10**6, seed=1))
    for part in ("2.24 ± 0.11", "34 ± 18", "18.7 for 14 degrees of freedom (p = 0.18)"):
        assert part in printed
    assert "scatter=True" not in printed


def test_rejected_errors_are_named_and_not_rescaled():
    table = sw.datasets.hogg2010()
    fit = sw.fit(sw.line(table.x, table.y, table.yerr), draws=400_000, seed=1)
    assert "scatter=True" in str(fit)
    assert (round(fit["slope"].std(), 2), round(fit["intercept"].std())) == (0.08, 14)


@pytest.mark.parametrize(("n", "has_mean", "has_sd"), [(4, False, False), (5, True, False), (6, True, True)])
def test_moments_that_do_not_exist_are_not_quoted(hogg, n, has_mean, has_sd):
    fit = sw.fit(sw.line(*(column[:n] for column in hogg), scatter=True), seed=1)
    summary = fit.summary()
    assert (np.isfinite(summary["mean"]) == has_mean).all()
    assert (np.isfinite(summary["sd"]) == has_sd).all()
    assert np.isfinite(summary["16%"]).all()
    assert ("no variance" in str(fit)) != has_sd


def test_diagnostics_do_not_depend_on_units(hogg, common_random_numbers):
    x, y, yerr = hogg
    plain, tiny = (sw.fit(sw.line(x, y * unit, yerr * unit), seed=1).summary() for unit in (1, 1e-21))
    assert (tiny["mcse_mean"] * 1e21).to_numpy() == pytest.approx(plain["mcse_mean"].to_numpy())
    assert tiny["ess_bulk"].to_numpy() == pytest.approx(plain["ess_bulk"].to_numpy())


def test_changing_returned_draws_leaves_the_fit_whole(models):
    fit = sw.fit(models["line"], seed=1)
    before = fit["slope"].tolist()
    fit["slope"].sort()
    fit.idata["posterior"]["slope"].values[:] = 0
    assert fit["slope"].tolist() == before


@pytest.mark.parametrize(
    ("value", "error", "expected"),
    [
        (2.239921, 0.10778, "2.24 ± 0.11"),
        (-0.001, 0.0996, "0.00 ± 0.10"),
        (4321.0, 987.0, "4320 ± 990"),
        (2.24e37, 1.08e36, "(2.24 ± 0.11)e37"),
        (2.24e-21, 1.08e-22, "(2.24 ± 0.11)e-21"),
        (2460000.12347, 0.0012, "2460000.1235 ± 0.0012"),
    ],
)
def test_rounding(value, error, expected):
    assert text.plus_minus(value, error) == expected


@given(st.floats(-1e6, 1e6), st.floats(-40, 40))
def test_rounding_loses_under_a_tenth_of_the_error(sds, power):
    error = 10**power
    assert abs(float(text.number(sds * error, error)) - sds * error) <= 0.051 * error


@pytest.mark.parametrize("method", ["exact", "resample"])
@pytest.mark.parametrize("changed", range(3), ids=["x", "y", "yerr"])
def test_one_seed_gives_independent_draws_for_different_data(hogg, method, changed):
    other = [column + (index == changed) for index, column in enumerate(hogg)]
    first, again, second = (sw.fit(sw.line(*data), method, seed=1)["slope"] for data in (hogg, map(list, hogg), other))
    assert (first == again).all()
    assert abs(np.corrcoef(first, second)[0, 1]) < 4 / len(first) ** 0.5

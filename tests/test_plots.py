from io import BytesIO

import matplotlib.pyplot as plt
import numpy as np
import oracles
import pytest
from astropy import units
from matplotlib.contour import ContourSet
from matplotlib.patches import StepPatch
from matplotlib.path import Path
from matplotlib.text import Text
from scipy import optimize, stats

import slopewise as sw


def texts(figure):
    figure.savefig(BytesIO(), dpi=30)
    return [each.get_text() for each in figure.findobj(Text) if each.get_visible()]


def test_predict(models, hogg):
    mean, cov, _ = oracles.closed_form(*hogg)
    row = np.array([300, 1])
    draws = sw.fit(models["line"], seed=1).predict([[0, 300]])
    assert draws.shape == (10_000, 1, 2)
    oracles.assert_moments(draws[:, 0, 1], row @ mean, np.sqrt(row @ cov @ row))
    fit = sw.fit(models["scatter"], seed=1)
    oracles.assert_moments((fit.predict(5, scatter=True, seed=1) - fit.predict(5)) / fit["scatter"], 0, 1)
    first, second = (fit.predict(5, scatter=True) - fit.predict(5) for _ in range(2))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.06
    with pytest.raises(ValueError, match="fitted x had no"):
        fit.predict(5 * units.km)
    with pytest.raises(ValueError, match="no scatter"):
        sw.fit(models["line"]).predict(5, scatter=True)
    with pytest.raises(ValueError, match="limit"):
        fit.predict(np.zeros(10**6))


def test_the_fit_shows_its_equation_band_and_residuals(models, hogg):
    x, y, _ = hogg
    figure = sw.fit(models["line"], draws=200_000, seed=1).plot()
    assert "y = (2.24 ± 0.11) x + (34 ± 18)" in texts(figure)
    mean, cov, _ = oracles.closed_form(*hogg)
    top, bottom = figure.axes
    at, edge = top.collections[0].get_paths()[0].vertices.T
    rows = np.column_stack([at, np.ones_like(at)])
    assert abs(edge - rows @ mean) / np.sqrt((rows @ cov * rows).sum(axis=1)) == pytest.approx(1.96, abs=0.03)
    assert bottom.containers[0][0].get_ydata().astype(float) == pytest.approx(y - mean[0] * x - mean[1], abs=0.2)


def test_bands_are_named_for_what_they_are(models):
    ax = plt.subplot()
    assert sw.fit(models["scatter"], seed=1).plot(ax=ax) is ax
    assert {"95% credible band", "95% predictive band, with scatter"} <= set(texts(ax.figure))
    assert "95% of draws (not the posterior)" in texts(sw.fit(models["scatter"], "resample").plot())


@pytest.mark.slow
def test_mass_on_a_bound_is_a_labelled_spike_and_no_part_of_the_density(comparisons):
    comparison = comparisons["nonneg"]
    ax = comparison.plot("corner", "intercept", ax=plt.subplot())
    share = (comparison.fits["resample"]["intercept"] == 0).mean()
    assert f"{share:.0%} at 0" in texts(ax.figure)
    steps = [patch.get_data() for patch in ax.findobj(StepPatch)]
    assert [step.values @ np.diff(step.edges) for step in steps] == pytest.approx([1, 1 - share, 1], abs=0.005)
    assert min(step.edges[0] for step in steps) >= 0


def test_contours_enclose_what_they_claim(comparisons):
    comparison = comparisons["line"]
    ax = comparison.plot("corner", ["slope", "intercept"], ax=plt.subplot())
    draws = np.column_stack([comparison.fits["exact"][name] for name in ("slope", "intercept")])
    closed_form = [Path(line.get_xydata()) for line in ax.lines]
    for paths in [*(contours.get_paths() for contours in ax.findobj(ContourSet)), closed_form]:
        assert [path.contains_points(draws).mean() for path in paths] == pytest.approx([0.95, 0.68], abs=0.025)


def test_the_closed_form_is_drawn_only_where_there_is_one(comparisons):
    assert ["closed form" in texts(each.plot()) for each in comparisons.values()] == [True, False, False]


def test_a_method_keeps_its_colour(models, comparisons):
    renamed = sw.compare({"a": sw.fit(models["line"], "resample"), "b": sw.fit(models["line"])})
    colour = comparisons["line"].plot("forest").axes[0].lines[1].get_color()
    assert renamed.plot("ecdf").axes[0].lines[0].get_color() == colour
    assert renamed.fits["a"].plot().axes[0].lines[0].get_color() == colour


def test_the_ecdf_band_holds_right_samplers_and_not_wrong_ones(models, comparisons):
    def escapes(comparison):
        ax = comparison.plot("ecdf", "slope", ax=plt.figure(1, clear=True).subplots())
        band = ax.collections[0].get_paths()[0]
        return [not band.contains_points(line.get_xydata()[1:-1]).all() for line in ax.lines[1:]]

    assert escapes(comparisons["scatter"])[0]
    trials = [sw.compare(models["line"], "resample", reference="exact", draws=4000, seed=seed) for seed in range(100)]
    assert 1 <= sum(escapes(each)[0] for each in trials) <= 12


@pytest.mark.parametrize("kind", ["corner", "forest", "ecdf"])
def test_names_stay_text(awkward, kind):
    assert {*awkward.fits, "<i>$m^$"} <= set(texts(awkward.plot(kind)))


@pytest.mark.slow
@pytest.mark.parametrize("case", ["corner", "few points", "Julian dates"])
def test_degenerate_draws_can_be_plotted(hogg, case):
    x, y, yerr = hogg
    model = {
        "corner": sw.line(x, -y, yerr, nonneg=True),
        "few points": sw.line(x[:4], y[:4], yerr[:4], scatter=True),
        "Julian dates": sw.line(x + 2_460_000, y * 1e37, yerr * 1e37),
    }[case]
    comparison = sw.compare(model, ["resample", "pairs"], reference="exact", seed=1)
    for kind in ("corner", "forest", "ecdf"):
        assert "slope" in texts(comparison.plot(kind))
    assert "residual" in texts(comparison.fits["exact"].plot())


def test_calibration_plot(models):
    calibration = sw.calibrate(models["line"], trials=200, seed=1)
    ax = calibration.plot(ax=plt.subplot())
    assert np.interp(0.68, *ax.lines[0].get_data()) == pytest.approx(calibration.coverage["slope"][0.68], abs=0.011)
    assert "exact: passed (coverage at the truth)" in texts(calibration.plot())


def curve(model, name, kind):
    return sw.plot_likelihood(model, name, kind=kind).lines[0].get_data()


def relative(log_values):
    return np.exp(log_values - np.max(log_values))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("kind", ["slice", "profile", "marginal"])
def test_the_map_is_the_right_way_round(models, kind, order):
    names = ["slope", "intercept"][::order]
    ax = sw.plot_likelihood(models["scatter"], names, kind=kind)
    assert [ax.get_xlabel(), ax.get_ylabel()] == names
    outline = ax.findobj(ContourSet)[0].get_paths()[1].vertices
    assert np.corrcoef(outline.T)[0, 1] < -0.9
    assert (outline.max(axis=0) + outline.min(axis=0)) / 2 == pytest.approx([0.967, 2.985][::order], abs=0.01)


def test_slice_and_profile_of_the_straight_line(models, hogg):
    x, _, yerr = hogg
    for kind, sd in (("slice", np.sum((x / yerr) ** 2) ** -0.5), ("profile", 0.107780), ("marginal", 0.107780)):
        slope, found = curve(models["line"], "slope", kind)
        assert found == pytest.approx(relative(stats.norm.logpdf(slope, 2.239921, sd)), abs=1e-4)


def test_marginals_with_scatter(models, stars):
    scatter, found = curve(models["scatter"], "scatter", "marginal")
    assert found == pytest.approx(relative([oracles.log_evidence(*stars, s) for s in scatter]), abs=1e-8)
    # The default range cuts off enough of each tail to move the 1% and 99% quantiles.
    ax = sw.plot_likelihood(models["scatter"], "slope", kind="marginal", limits={"slope": (0.3, 1.6)})
    slope, found = ax.lines[0].get_data()
    expected = oracles.scatter_posterior(*stars, np.linspace(0.5, 3, 500))["slope"]
    assert oracles.quantiles_of(slope, np.log(found)) == pytest.approx(expected, abs=1e-3)


def test_bounds_and_scatter_together(models, hogg):
    x, y, yerr = hogg[0], hogg[1] - 40, hogg[2]
    slope, found = curve(models["both"], "slope", "profile")

    def profile(m):
        def cost(p):
            return -stats.norm.logpdf(y, m * x + p[0], np.hypot(yerr, p[1])).sum()

        return -optimize.minimize(cost, [10, 20], bounds=[(0, None)] * 2, tol=1e-12).fun

    assert np.log(found[::32] / found[0]) == pytest.approx(
        [profile(m) - profile(slope[0]) for m in slope[::32]], abs=3e-3
    )
    scatter, found = curve(models["both"], "scatter", "marginal")
    grid = np.linspace(0, 400, 4000)
    masses = [
        np.trapezoid(np.exp(oracles.nonneg_marginal(x, y, np.hypot(yerr, s), "intercept", grid))) for s in scatter
    ]
    assert found == pytest.approx(relative(np.log(masses)), abs=0.01)


def test_bad_plot_requests(models, comparisons):
    for call, message in [
        (lambda: sw.plot_likelihood(models["line"], "scatter"), "Unknown parameter"),
        (lambda: sw.plot_likelihood(models["scatter"], models["scatter"].names), "one parameter or two"),
        (lambda: sw.plot_likelihood(models["line"], kind="profil"), "Did you mean 'profile'"),
        (lambda: sw.plot_likelihood(models["line"], limits={"slope": (3, 1)}), "low, high"),
        (lambda: comparisons["line"].plot("forrest"), "Did you mean 'forest'"),
        (lambda: comparisons["line"].plot("forest", ax=plt.subplot()), "one parameter"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def test_limits_away_from_the_peak_do_not_make_a_new_one(models):
    slope, found = sw.plot_likelihood(models["line"], "slope", limits={"slope": (2.5, 3)}).lines[0].get_data()
    assert found == pytest.approx(np.exp(-(((slope - 2.239921) / 0.107780) ** 2) / 2), rel=1e-3)


def test_a_forest_of_tiny_values_fills_its_axes(hogg):
    x, y, yerr = hogg
    comparison = sw.compare(sw.line(x, y * 1e-21, yerr * 1e-21), "resample", reference="exact", seed=1)
    assert comparison.plot("forest").axes[0].get_xlim() == pytest.approx([2e-21, 2.48e-21], rel=0.01, abs=0)


def test_two_fits_share_one_legend(models):
    ax = sw.fit(models["line"], seed=1).plot(ax=plt.subplot())
    sw.fit(models["nonneg"], seed=1).plot(ax=ax)
    assert sum(label.startswith("y = ") for label in texts(ax.figure)) == 2


def test_one_fit_has_a_corner_plot(models):
    fit = sw.fit(models["scatter"], draws=500, seed=1)
    assert [ax.get_xlabel() for ax in fit.plot("corner").axes[-3:]] == list(fit.names)
    with pytest.raises(ValueError, match="corner"):
        fit.plot("forest")

"""Comparisons, tables and figures stay right and readable with many parameters."""

import numpy as np
import numpyro.distributions as dist
import pytest

import slopewise as sw
from slopewise import reproduction
from slopewise.inference.agreement import Sample, agreement


@pytest.fixture(scope="module")
def wide():
    """200 coefficients, of which three are near their bound: t150 most, then t7, then t60."""
    y = np.full(200, 10.0)
    y[[150, 7, 60]] = -1, 0, 1
    model = sw.linear(np.eye(200), y, 1, nonneg=True, names=[f"t{k}" for k in range(200)])
    return sw.compare(model, "resample", reference="exact", seed=1)


def test_what_differs_most_comes_first(wide):
    worst = ("coef[t150]", "coef[t7]", "coef[t60]")
    assert wide.ranking[:3] == tuple(wide.table.parameter.unique()[:3]) == worst
    assert wide.causes["resample"].startswith("3 of the 200 parameters differ. The coef[t150]")
    assert [ax.get_xlabel() for ax in wide.plot("forest").axes[:3]] == list(worst)
    assert [label.get_text() for label in wide.plot("shifts").axes[0].texts] == list(worst)
    assert wide.plot("ecdf", ["t7", "coef[3]"]).axes[1].get_xlabel() == "coef[t3]"


def test_printed_results_fit_on_a_screen(wide):
    for result in (wide, *wide.fits.values(), wide.fits["exact"].best):
        assert len(str(result).splitlines()) < 45
        assert "of the 200 parameters" in str(result)
    assert len(wide.fits["exact"].summary()) == 200
    assert "coef[t0] to coef[t199]" in wide.model._repr_html_()
    with pytest.raises(ValueError, match="shows up to 15"):
        wide.plot("corner", "coef")


def test_saved_reports_hold_every_parameter(wide, tmp_path):
    for name in ("report.html", "table.md"):
        wide.save(tmp_path / name)
        saved = (tmp_path / name).read_text(encoding="utf-8").replace("\\", "")
        assert min(range(200), key=lambda k: saved.index(f"coef[t{k}]")) == 150


def fifty(rng, correlation=0.0):
    values = rng.standard_normal((50, 4, 500))
    values[31] = correlation * values[12] + np.sqrt(1 - correlation**2) * values[31]
    values[::2] = abs(values[::2]) if not correlation else values[::2]
    return Sample(values, np.zeros(values.shape, bool), converged=True)


@pytest.mark.slow
def test_fifty_parameters_raise_no_more_alarms():
    rng = np.random.default_rng(0)
    verdicts = [agreement(fifty(rng), fifty(rng)).verdict for _ in range(100)]
    assert verdicts.count("differs") <= 3  # a rate of 1% gives more once in 55 tries


def test_one_wrong_correlation_among_1225_is_found():
    rng = np.random.default_rng(0)
    found = agreement(fifty(rng, 0.3), fifty(rng, 1e-9))
    assert [d.parameters for d in found.differences if d.differs] == [(12, 31)]


@pytest.mark.parametrize("names", [list("abcde"), [1, 2, 3, 4, 5]])
def test_another_librarys_positions_match_our_names(mixture, names):
    ours = sw.fit(sw.linear(*mixture, names=names, nonneg=True), "resample", draws=40_000, seed=1)
    theirs = sw.fit(sw.linear(*mixture, nonneg=True), "resample", draws=40_000, seed=2).idata
    comparison = sw.compare({"ours": ours, "theirs": theirs})
    assert (comparison.names, comparison.verdicts) == (ours.names, {"theirs": "agrees"})
    assert comparison._samples["theirs"].spikes(ours.names[1])[0] > 0.1


def test_calibration_takes_a_vector_and_leads_with_the_worst(mixture):
    model = sw.linear(*mixture, names=list("abcde"), priors={"d": dist.Normal(3, 0.1)})
    calibration = sw.calibrate(model, truth={"d": 0, "coef": 1}, trials=100, seed=1)
    assert calibration.truth["coef"].tolist() == [1, 1, 1, 0, 1]
    assert calibration.coverage["d"][0.95] == calibration.coverage["coef"][0.95][3] == 0
    assert calibration.ranks["coef"].shape == (100, 5)
    assert not calibration.passed
    assert len(calibration.plot().axes) == 4


@pytest.mark.parametrize("kind", ["plane", "polynomial", "correlated"])
def test_every_relation_plots_and_writes_its_own_code(mixture, kind):
    design, y, yerr = mixture
    model = {
        "plane": lambda: sw.line(design[:, :2], y, yerr, names=["it's", "$a^$"], bounds={"it's": (None, 0.5)}),
        "polynomial": lambda: sw.polynomial(design[:, 0], y, yerr, degree=2, priors={"coef": dist.HalfNormal(9)}),
        "correlated": lambda: sw.linear(
            design, y, cov=np.diag(yerr**2) + 0.1, priors={"coef": dist.MultivariateNormal(0, np.eye(5) + 1)}
        ),
    }[kind]()
    comparison, namespace = sw.compare(model, "resample", reference="exact", draws=500, seed=1), {}
    exec(reproduction.code(comparison), namespace)
    assert namespace["comparison"].table.value.tolist() == pytest.approx(
        comparison.table.value.tolist(), abs=1e-5, nan_ok=True
    )

    fit = comparison.fits["exact"]
    residuals = y - fit.predict(model.x).mean(axis=0)
    for figure in (fit.plot(), fit.plot(x=np.arange(40)[::-1])):
        assert figure.axes[1].containers[0][0].get_ydata().astype(float) == pytest.approx(residuals)

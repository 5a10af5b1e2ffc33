import inspect
import json
import subprocess
import sys
from pathlib import Path

import arviz_stats
import h5py
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from astropy import units
from numpyro.distributions import constraints, transforms

import slopewise as sw
from slopewise.description import describe
from slopewise.model_code import model_code
from slopewise.prior_text import distribution, source

STORED = Path(__file__).parent / "stored"
RNG = np.random.default_rng(0)
X, Z = RNG.uniform(1, 9, (2, 24))
Y = np.where(np.arange(24) == 3, np.nan, RNG.normal(2 * X + Z, 1))
PLANE = pd.DataFrame({"a/b": X, "σ": Z})
COV = 0.7 ** abs(np.subtract.outer(np.arange(24), np.arange(24)))
WEIGHTS = dist.Categorical(np.array([0.3, 0.7]))
LIMITS = ["upper", "lower", *[""] * 22]

CASES = {
    "units": (lambda: sw.line(X * units.d, Y * units.s, 1, scatter=True), "auto"),
    "nuts": (lambda: sw.line(X, Y, priors={"slope": dist.StudentT(3, 2, 1)}, bounds={"scatter": (0.1, 9)}), "auto"),
    "refits": (lambda: sw.polynomial(X, Y, cov=COV, degree=2, nonneg=True, names=["a", "b", "c"]), "resample"),
    "joint": (
        lambda: sw.linear(PLANE, Y, 1, priors={"coef": dist.MultivariateNormal(np.ones(2), COV[:2, :2])}),
        "exact",
    ),
    "effects": (
        lambda: sw.line(X, Y, (0.5, 1), xerr=0.2, xycorr=0.3, limits=LIMITS, outliers=True, scatter=True),
        "resample",
    ),
    "plane": (lambda: sw.line(PLANE, Y, 1, xerr=np.tile(COV[:2, :2] / 9, (24, 1, 1)), components=2), "resample"),
    "exact column": (lambda: sw.line(PLANE, Y, 1, xerr=[0.2, 0], scatter=True), "resample"),
    "york": (lambda: sw.line(X, Y, 3, xerr=0.2, x_model="york"), "auto"),
    "no errors": (lambda: sw.line(X, Y, outliers="student"), "auto"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("make", "method"), CASES.values(), ids=CASES)
def test_a_loaded_fit_is_the_fit(make, method, tmp_path):
    fit = sw.fit(make(), method, draws=2001, seed=2**70)
    fit.save(path := tmp_path / "fit.nc")
    loaded = sw.load(path)
    assert str(loaded) == str(fit)
    assert np.isfinite(loaded.best.chi2)
    assert describe(loaded.model) == describe(fit.model)
    pd.testing.assert_frame_equal(loaded.summary(), fit.summary())
    assert loaded.idata.equals(fit.idata)
    for ours, theirs in zip(jax.tree.leaves(loaded.model), jax.tree.leaves(fit.model), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12)
    np.testing.assert_array_equal(loaded.predict(fit.model.x), fit.predict(fit.model.x))
    assert loaded.plot().axes[0].get_ylabel() == fit.plot().axes[0].get_ylabel()
    assert sw.compare({"saved": fit, "loaded": loaded}).verdicts["loaded"] != "differs"
    loaded.save(path)
    assert str(sw.load(path)) == str(fit)


def test_arviz_opens_it(models, tmp_path):
    fit = sw.fit(models["nonneg"], "resample", seed=1)
    fit.save(path := tmp_path / "fit.nc")
    with xr.open_datatree(path) as tree:
        assert arviz_stats.summary(tree, round_to="none").loc["slope", "mean"] == pytest.approx(fit["slope"].mean())
        assert tree["posterior"].attrs["seed"] == "1"
        assert sw.compare({"ours": fit, "file": tree}).table.query("differs").empty
    fit.idata.to_netcdf(plain := tmp_path / "plain.nc")
    with pytest.raises(ValueError, match=r"not written by Fit\.save"):
        sw.load(plain)


def test_format_version_1_still_opens():
    fit = sw.load(STORED / "version-1.nc")
    assert str(fit.model) == (
        "Straight line with intrinsic scatter, errors in x and asymmetric errors, 15 points "
        "(1 of them a limit; 1 left out for missing values)"
    )
    assert (fit.method, fit.seed, fit.draws, fit.model.units["slope"]) == ("metropolis", 7, 200, "Jy / km")
    assert fit.model.priors.scatter.density.scale == 50
    with h5py.File(STORED / "version-1.nc") as file:
        np.testing.assert_array_equal(fit["slope"], file["posterior/slope"][...].ravel())
    assert fit.predict(200 * units.km).mean() == pytest.approx(482, abs=15)
    assert fit.plot().axes[0].get_ylabel() == "flux [Jy]"


@pytest.mark.parametrize(
    ("name", "log_likelihood", "prior_width"),
    [("plane", -71.86555002843961, 25.3), ("student", -6.508030507958045, 16.8)],
)
def test_format_version_1_keeps_its_population_and_default_priors(name, log_likelihood, prior_width, tmp_path):
    """The expected values are those that 0.4.0 gave before it saved each file."""
    original = sw.load(STORED / f"version-1-{name}.nc")
    original.save(tmp_path / "again.nc")
    for fit in (original, sw.load(tmp_path / "again.nc")):
        with h5py.File(STORED / f"version-1-{name}.nc") as file:
            assert set(fit.keys()) == {key for key in file["posterior"] if file["posterior"][key].ndim > 1}
            for key, draws in dict(fit).items():
                np.testing.assert_array_equal(draws.ravel(), file["posterior"][key][...].ravel())
        assert fit.model.log_likelihood(**fit)[0] == pytest.approx(log_likelihood, rel=1e-12)
        assert f"and any scatter, within about {prior_width} of" in describe(fit.model).words
    assert describe(fit.model) == describe(original.model)


def test_format_version_2_still_opens():
    fit = sw.load(STORED / "version-2.nc")
    assert fit.names[-3:] == ("x_mean[mass]", "x_sd[mass]", "x_slope[mass, group]")
    assert fit.model.ranges[fit.names.index("scatter")].tolist() == [0, 3]
    with h5py.File(STORED / "version-2.nc") as file:
        assert file["slopewise"].attrs["format_version"] == 2
        np.testing.assert_array_equal(fit["x_slope"].ravel(), file["posterior/x_slope"][...].ravel())
        np.testing.assert_array_equal(fit.diagnostics.r_hat, file["slopewise/r_hat"][...])


def test_format_version_1_of_users_functions_still_opens():
    def counts(y):
        numpyro.sample("y", dist.Poisson(numpyro.sample("rate", dist.Gamma(2, 0.5))), obs=y)

    curve = sw.load(STORED / "version-1-curve.nc", lambda x, a, tau: a * jax.numpy.exp(-x / tau))
    assert (curve.method, curve.model.ranges.tolist()) == ("weighted", [[0, 40], [0.2, 20]])
    assert curve.predict(0.0).tolist() == sw.load(STORED / "version-1-curve.nc")["a"].tolist()
    own = sw.load(STORED / "version-1-numpyro.nc", counts)
    assert own.model.y.tolist() == [3, 0, 5]
    with h5py.File(STORED / "version-1-numpyro.nc") as file:
        np.testing.assert_array_equal(own["rate"], file["posterior/rate"][...].ravel())


def scalar_distributions():
    for name, kind in vars(dist).items():
        if inspect.isclass(kind) and issubclass(kind, dist.Distribution):
            required = [p.name for p in inspect.signature(kind).parameters.values() if p.default is p.empty]
            try:
                density = kind(*(0.75 + k for k in range(len(required))))
                sw.line([1, 2, 3], [1, 2, 4], 1, priors={"slope": density})
                density.log_prob(0.9)
            except Exception:
                continue
            yield pytest.param(density, id=name)


@pytest.mark.slow
@pytest.mark.parametrize(
    "density",
    [
        *scalar_distributions(),
        dist.TruncatedNormal(1, 2, low=0),
        dist.TruncatedCauchy(1, 2, low=0, high=4),
        dist.FoldedDistribution(dist.StudentT(3.0)),
        dist.TransformedDistribution(dist.Beta(2, 3), dist.transforms.AffineTransform(0.5, 2.0)),
        dist.MixtureSameFamily(dist.Categorical(np.array([0.3, 0.7])), dist.Normal(np.array([0.0, 2.0]), 1.0)),
        dist.MixtureGeneral(dist.Categorical(np.array([0.3, 0.7])), [dist.Normal(0, 1), dist.Cauchy(2, 1)]),
        dist.MixtureGeneral(WEIGHTS, [dist.Uniform(0, 1.2), dist.Uniform(0.7, 3)], support=constraints.interval(0, 3)),
        dist.MixtureGeneral(WEIGHTS, [dist.HalfNormal(1), dist.Normal(2, 1)], support=constraints.real),
        dist.MixtureGeneral(WEIGHTS, [dist.Uniform(0, 1), dist.Exponential(2)], support=constraints.positive),
        dist.MixtureSameFamily(dist.Categorical(logits=np.array([0.0, 1.0])), dist.Gamma(np.array([2.0, 9.0]), 3.0)),
        dist.TransformedDistribution(dist.Beta(2, 3), transforms.AffineTransform(0.5, 2, constraints.unit_interval)),
        dist.TransformedDistribution(dist.Uniform(-1, 1), transforms.ExpTransform(constraints.interval(-1, 1))),
        dist.TransformedDistribution(dist.Gamma(2, 1), transforms.ExpTransform().inv),
        dist.TransformedDistribution(
            dist.Normal(),
            transforms.ComposeTransform([transforms.SigmoidTransform(), transforms.PowerTransform(2.0)]),
        ),
        dist.TransformedDistribution(dist.Gamma(2, 1), [transforms.PowerTransform(0.5)]),
        dist.TruncatedDistribution(dist.Logistic(1, 2), high=4),
        dist.LeftTruncatedGamma(dist.Gamma(2, 1), low=0.5),
        dist.Normal(1, 2).mask(np.True_),
        dist.ImproperUniform(constraints.greater_than(0.5), (), ()),
    ],
    ids=lambda density: type(density).__name__,
)
def test_numpyros_priors_survive_as_text(density):
    def prior_of(density):
        return sw.line([1, 2, 3], [1, 2, 4], 1, priors={"slope": density}).priors.all[0]

    before = prior_of(density)
    reproduced = run_model_code(sw.line([1, 2, 3], [1, 2, 4], 1, priors={"slope": density})).priors.all[0]
    for after in (prior_of(distribution(source(before.density or density), prefixed=True)), reproduced):
        assert after.bounds == pytest.approx(before.bounds, rel=1e-6)
        inside = np.clip([0.8, 0.9, 1.5], *before.bounds)
        np.testing.assert_allclose(after.log_density(inside), before.log_density(inside), rtol=1e-6)


def run_model_code(model):
    namespace = {"sw": sw, "np": np, "dist": dist}
    with jax.enable_x64(False):
        exec(model_code(model, "model"), namespace)
    return namespace["model"]


def test_reproduction_code_keeps_float64_parameters():
    with jax.enable_x64():
        prior = dist.MultivariateNormal(np.array([2460000.123, 3.5]), np.diag([1e-6, 1.0]))
        model = sw.polynomial([0, 1, 2], [2460000.1, 2460003.6, 2460007.1], 0.1, degree=1, priors={"coef": prior})
    assert run_model_code(model).priors.sites[0].joint.mean[0] == 2460000.123


def test_a_loaded_mixture_prior_has_its_support(tmp_path):
    support = constraints.interval(0, 4)
    prior = dist.MixtureGeneral(WEIGHTS, [dist.Uniform(0, 1), dist.Uniform(0.5, 4)], support=support)
    sw.fit(sw.line(X, Y, 1, priors={"slope": prior}), "resample", seed=1).save(path := tmp_path / "fit.nc")
    assert sw.load(path).model.ranges[0].tolist() == [0, 4]


def test_a_prior_that_its_text_does_not_rebuild_is_asked_for_again(tmp_path):
    prior = dist.LogNormal(0.0, 1.0)
    prior.base_dist = dist.Normal(0.7, 0.1)
    sw.fit(sw.line(X, Y, 1, priors={"slope": prior}), "resample", seed=1).save(path := tmp_path / "fit.nc")
    with pytest.raises(ValueError, match=r"give it again: priors=\{'slope'"):
        sw.load(path)


class Normal(dist.Laplace):
    """Someone's own class, under a name that NumPyro uses too."""


def test_a_prior_of_ones_own_is_asked_for_again(hogg, tmp_path):
    sw.fit(sw.line(*hogg, priors={"slope": Normal(2, 1)}), "resample").save(path := tmp_path / "fit.nc")
    with pytest.raises(ValueError, match=r"give it again: priors=\{'slope'"):
        sw.load(path)
    assert type(sw.load(path, priors={"slope": Normal(2, 1)}).model.priors.all[0].density) is Normal


def test_damaged_changed_and_newer_files(models, tmp_path):
    sw.fit(models["line"]).save(path := tmp_path / "fit.nc")
    (cut := tmp_path / "cut.nc").write_bytes(path.read_bytes()[:20_000])
    for bad, cause in ((cut, "damaged"), (tmp_path / "absent.nc", "No such file"), (Path(__file__), "not a NetCDF")):
        with pytest.raises(ValueError, match=cause):
            sw.load(bad)
    path.write_bytes((STORED / "version-1.nc").read_bytes())  # it has no checksum to refuse the edit first
    with h5py.File(path, "r+") as file:
        model = json.loads(file["slopewise"].attrs["model"])
        file["slopewise"].attrs["model"] = json.dumps(
            model | {"priors": {"slope": f"open({str(tmp_path / 'ran')!r}, 'w')"}}
        )
    with pytest.raises(ValueError, match="not one of NumPyro's"):
        sw.load(path)
    assert not (tmp_path / "ran").exists()
    with h5py.File(path, "r+") as file:
        file["slopewise"].attrs["format_version"] = 99
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        sw.load(path)


def test_damage_at_any_offset_is_refused(models, tmp_path):
    sw.fit(models["line"], draws=400, seed=1).save(path := tmp_path / "fit.nc")
    content = path.read_bytes()
    for offset in [*range(0, len(content), 499), len(content) - 70, len(content) - 1]:
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :])
        with pytest.raises(ValueError, match="checksum"):
            sw.load(path)
    path.write_bytes(content)
    with h5py.File(path, "r+") as file:
        file["posterior/slope"][0, 0] += 1
    with pytest.raises(ValueError, match="checksum"):
        sw.load(path)


FULL_DISK = """
import resource, signal, sys, slopewise as sw
fit = sw.fit(sw.line([1, 2, 3], [1, 2, 4], 1))
signal.signal(signal.SIGXFSZ, getattr(signal, sys.argv[2]))
resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
fit.save(sys.argv[1])
"""


@pytest.mark.parametrize("handling", ["SIG_IGN", "SIG_DFL"], ids=["fails", "is killed"])
def test_a_write_that_stops_halfway_leaves_the_earlier_file(tmp_path, handling):
    (path := tmp_path / "fit.nc").write_bytes(b"earlier")
    done = subprocess.run([sys.executable, "-B", "-c", FULL_DISK, path, handling], capture_output=True, cwd=tmp_path)
    assert done.returncode < 0 if handling == "SIG_DFL" else b"File too large" in done.stderr
    assert path.read_bytes() == b"earlier"


def test_links_and_permissions_are_kept_and_inputs_are_safe(tmp_path):
    (table := tmp_path / "t.tex").write_text("x y\n1 2\n2 3\n3 5\n")
    model = sw.line("x", "y", 1, data=table)
    fits = {method: sw.fit(model, method) for method in ("exact", "resample")}
    with pytest.raises(ValueError, match="is an input"):
        sw.compare(fits).save(table)
    (real := tmp_path / "real.nc").touch(0o600)
    (link := tmp_path / "link.nc").symlink_to(real)
    fits["exact"].save(link)
    assert link.is_symlink()
    assert real.stat().st_mode & 0o777 == 0o600
    assert str(tmp_path).encode() not in real.read_bytes()
    assert sorted(each.name for each in tmp_path.iterdir()) == ["link.nc", "real.nc", "t.tex"]

"""Every kind of model, on fresh random data whose first parameter is known."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

# The slope, the first coefficient or the curve's height.
TRUTH = 2.0
LINEAR = ("exact", "nuts", "hmc", "resample", "bootstrap", "pairs")
WITH_EFFECTS = ("metropolis", "nuts", "resample", "bootstrap", "pairs")
NONLINEAR = ("nuts", "weighted", "resample", "bootstrap", "pairs")


class Case(NamedTuple):
    """`columns` makes the data, `model` takes slopewise and those, and `flags` say the same on the command line."""

    columns: Callable
    model: Callable
    methods: tuple[str, ...]
    flags: str | None
    most_points: float = np.inf


def line(n, scatter=0.0, intercept=1.0):
    rng = np.random.default_rng()
    x, yerr = rng.normal(size=n), rng.uniform(0.3, 0.7, n)
    return {"x": x, "y": rng.normal(TRUTH * x + intercept, np.hypot(yerr, scatter)), "yerr": yerr}


def errors_in_x(n):
    data, xerr = line(n, 0.7), np.random.default_rng().uniform(0.2, 0.4, n)
    return data | {"x": np.random.default_rng().normal(data["x"], xerr), "xerr": xerr}


def asymmetric(n):
    data, rng = line(n), np.random.default_rng()
    minus, plus = data["yerr"], 2 * data["yerr"]
    errors = abs(rng.normal(size=n)) * np.where(rng.random(n) < 2 / 3, plus, -minus)
    return {"x": data["x"], "y": rng.normal(TRUTH * data["x"] + 1, 0.7) - errors, "y_minus": minus, "y_plus": plus}


def limits(n):
    data = line(n, 0.7)
    return data | {"y": np.maximum(data["y"], -1), "limit": 1 * (data["y"] < -1)}


def outliers(n):
    data, rng = line(n), np.random.default_rng()
    return data | {"y": np.where(np.arange(n) % 10 == 0, rng.normal(1, 5, n), data["y"])}


def templates(n):
    rng = np.random.default_rng()
    design, yerr = rng.random((n, 12)), rng.uniform(0.05, 0.15, n)
    y = rng.normal(design @ np.tile([TRUTH, 0], 6), yerr)
    return {f"t{k}": column for k, column in enumerate(design.T)} | {"y": y, "yerr": yerr}


def design_of(data):
    return np.column_stack([data[f"t{k}"] for k in range(12)])


def covariance(n):
    return 0.25 * 0.6 ** abs(np.subtract.outer(range(n), range(n)))


def correlated(n):
    x = np.random.default_rng().normal(size=n)
    return {"x": x, "y": TRUTH * x + 1 + np.linalg.cholesky(covariance(n)) @ np.random.default_rng().normal(size=n)}


def cubic(n):
    data = line(n)
    return data | {"y": data["y"] + TRUTH - 1 + 0.3 * data["x"] ** 3}


def decay(xp, x, b):
    return b[0] * xp.exp(-x / b[1]) + b[2]


def decaying(n):
    x = np.linspace(0, 10, n)
    return {"x": x, "y": np.random.default_rng().normal(decay(np, x, [TRUTH, 2, 1]), 0.05), "yerr": np.full(n, 0.05)}


def curve(sw, data):
    import jax.numpy as jnp

    return sw.curve(lambda x, b: decay(jnp, x, b), **data, start={"b": [1.0, 1.0, 0.0]})


def numpyro_model(x, y, yerr):
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist

    b = [numpyro.sample(name, dist.TruncatedNormal(1, 5, low=0)) for name in ("height", "time", "floor")]
    numpyro.sample("y", dist.Normal(decay(jnp, x, b), yerr), obs=y)


CASES = {
    "Line": Case(line, lambda sw, d: sw.line(**d), LINEAR, ""),
    "Non-negative": Case(lambda n: line(n, intercept=0), lambda sw, d: sw.line(**d, nonneg=True), LINEAR, "--nonneg"),
    "Scatter": Case(lambda n: line(n, 1.0), lambda sw, d: sw.line(**d, scatter=True), LINEAR, "--scatter"),
    "Cubic": Case(cubic, lambda sw, d: sw.polynomial(**d, degree=3), LINEAR, "--degree 3"),
    "12 templates": Case(
        templates,
        lambda sw, d: sw.linear(design_of(d), d["y"], d["yerr"], nonneg=True),
        LINEAR,
        f"--design {','.join(f't{k}' for k in range(12))} --yerr yerr --nonneg",
    ),
    "Dense `cov`": Case(
        correlated, lambda sw, d: sw.line(**d, cov=covariance(len(d["y"]))), LINEAR[:-1], "--cov cov.npy", 10_000
    ),
    "Errors in x": Case(errors_in_x, lambda sw, d: sw.line(**d, scatter=True), WITH_EFFECTS, "--scatter"),
    "Asymmetric": Case(
        asymmetric,
        lambda sw, d: sw.line(d["x"], d["y"], (d["y_minus"], d["y_plus"]), scatter=True),
        WITH_EFFECTS,
        "--scatter",
    ),
    "Limits": Case(
        limits,
        lambda sw, d: sw.line(d["x"], d["y"], d["yerr"], limits=d["limit"], scatter=True),
        WITH_EFFECTS,
        "--limits limit --scatter",
    ),
    "Outliers": Case(outliers, lambda sw, d: sw.line(**d, outliers=True), WITH_EFFECTS, "--outliers"),
    "Curve": Case(decaying, curve, NONLINEAR, None),
    "NumPyro": Case(decaying, lambda sw, d: sw.from_numpyro(numpyro_model, **d), NONLINEAR[:-1], None),
}


def check(name, method, data, centre, sd):
    """Of the first parameter. Resampling a line aims at least squares, flattened once more by any errors in x."""
    expected, n = TRUTH, len(data["y"])
    if method == "resample" and CASES[name].methods is WITH_EFFECTS:
        rows = data.get("limit", np.zeros(n)) == 0
        weights = 1 / data.get("yerr", np.ones(n))[rows]
        expected = np.polyfit(data["x"][rows], data["y"][rows], 1, w=weights)[0]
        expected /= 1 + np.mean(data.get("xerr", 0) ** 2) / data["x"].var()
    assert abs(centre - expected) < 6 * max(sd, n**-0.5), f"{name} by {method} gave {centre} ± {sd}, not {expected}"

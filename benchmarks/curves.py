"""Curves: refits beside SciPy and optimistix, and weighted refits beside nutpie."""

import jax
import jax.numpy as jnp
import numpy as np
import nutpie
import optimistix
import pymc as pm
import reference
from cases import decay
from scipy.optimize import curve_fit
from timing import ours, race, report

import slopewise as sw


def curve(form, x, y, yerr, start):
    return sw.curve(lambda x, b: form(jnp, x, b), x, y, yerr, start={"b": start})


def best_of(form, x, y, start):
    return curve_fit(lambda x, *b: form(np, x, b), x, y, start)[0]


def scipy_loop(form, x, y, yerr, start, draws):
    """Each refit starts from the best fit, as ours do."""

    def run(seed):
        best, ys = best_of(form, x, y, start), np.random.default_rng(seed).normal(y, yerr, (draws, len(y)))
        return np.transpose([best_of(form, x, each, best) for each in ys])

    return run


def by_optimistix(form, x, y, yerr, start, draws):
    @jax.jit
    @jax.vmap
    def refit(y, best):
        solver = optimistix.LevenbergMarquardt(rtol=1e-6, atol=1e-6)
        return optimistix.least_squares(lambda b, _: (form(jnp, x, b) - y) / yerr, solver, best, throw=False).value

    def run(seed):
        best, ys = best_of(form, x, y, start), np.random.default_rng(seed).normal(y, yerr, (draws, len(y)))
        with jax.enable_x64():
            return np.vstack([refit(part, np.tile(best, (len(part), 1))) for part in np.split(ys, draws // 250)]).T

    return run


def by_nutpie(form, x, y, yerr, start, draws):
    with pm.Model() as model:
        b = pm.Flat("b", shape=len(start), initval=best_of(form, x, y, start))
        pm.Normal("y", form(pm.math, x, b), yerr, observed=y)
    compiled = nutpie.compile_pymc_model(model, jitter_rvs=set())

    def run(seed):
        trace = nutpie.sample(compiled, draws=draws // 4, chains=4, cores=2, seed=seed, progress_bar=False)
        return trace.posterior["b"].to_numpy().reshape(draws, -1).T

    return run


def run_all(repeats):
    x, draws = np.linspace(0, 10, 100), 10_000
    small = decay, x, np.random.default_rng().normal(decay(np, x, [3, 2, 1]), 0.1), 0.1, [1.0, 1.0, 0.0]
    cases = {"3 parameters, 100 points": (small, 15)}
    if reference.FOLDER.is_dir():
        starts, gauss = reference.nist_curve("Gauss1")
        cases["Gauss1"] = (reference.CURVES["Gauss1"], gauss.design, gauss.y, gauss.residual_sd, starts[0]), 3
    for name, (case, target) in cases.items():
        contenders = [ours(curve, case, "resample", draws), scipy_loop(*case, draws), by_optimistix(*case, draws)]
        own, loop, library = race(contenders, min(repeats, 3))
        report(f"`resample`, {name}", "`curve_fit` loop", own, loop, target)
        report(f"`resample`, {name}", "optimistix under `vmap`", own, library, None)
    methods = {"auto": 2, "weighted": 2, "nuts": None}
    *results, theirs = race([*(ours(curve, small, each, draws) for each in methods), by_nutpie(*small, draws)], repeats)
    for (method, target), own in zip(methods.items(), results, strict=True):
        report(f"`{method}`, 3 parameters, 100 points", "nutpie", own, theirs, target, effective=True)

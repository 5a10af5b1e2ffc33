"""The straight line, with bounds and with scatter."""

from functools import partial

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import nutpie
import pymc as pm
from numpyro.infer import MCMC, NUTS
from scipy.optimize import nnls
from timing import ours, race, report, seconds_of

import slopewise as sw

DRAWS, CHAIN_DRAWS = 100_000, 10_000


def simulated(n, scatter=0.0, intercept=3.0):
    rng = np.random.default_rng()
    x, yerr = rng.uniform(2, 8, n), rng.uniform(0.3, 0.7, n)
    return x, rng.normal(x + intercept, np.hypot(yerr, scatter)), yerr


def numpy_refits(design, y, yerr, draws):
    def run(seed):
        inverse = np.linalg.pinv(design / yerr[:, None])
        noise = np.random.default_rng(seed).standard_normal((draws, len(y)))
        return (noise @ inverse.T + inverse @ (y / yerr)).T

    return run


def nnls_loop(x, y, yerr):
    def run(seed):
        design = np.column_stack([x / yerr, 1 / yerr])
        targets = y / yerr + np.random.default_rng(seed).standard_normal((DRAWS, len(x)))
        return np.array([nnls(design, target)[0] for target in targets]).T

    return run


def nutpie_compiled(x, y, yerr, draws=CHAIN_DRAWS):
    with pm.Model() as model:
        mean = pm.Flat("slope") * x + pm.Flat("intercept")
        pm.Normal("y", mean, pm.math.sqrt(yerr**2 + pm.HalfFlat("scatter") ** 2), observed=y)
    compiled = nutpie.compile_pymc_model(model)

    def run(seed):
        trace = nutpie.sample(compiled, draws=draws // 4, chains=4, seed=seed, progress_bar=False)
        return [trace.posterior[name].values.ravel() for name in ("slope", "intercept", "scatter")]

    return run


def stock_numpyro(x, y, yerr):
    def model():
        slope = numpyro.sample("slope", dist.ImproperUniform(dist.constraints.real, (), ()))
        intercept = numpyro.sample("intercept", dist.ImproperUniform(dist.constraints.real, (), ()))
        scatter = numpyro.sample("scatter", dist.ImproperUniform(dist.constraints.positive, (), ()))
        numpyro.sample("y", dist.Normal(slope * x + intercept, (yerr**2 + scatter**2) ** 0.5), obs=y)

    # One long chain with no progress bar is the fastest way to run it: each further chain compiles again.
    mcmc = MCMC(NUTS(model), num_warmup=1000, num_samples=CHAIN_DRAWS, progress_bar=False)

    def run(seed):
        mcmc.run(jax.random.key(seed))
        return [np.asarray(mcmc.get_samples()[name], float) for name in ("slope", "intercept", "scatter")]

    return run


def calibration(model, seed):
    coverage = sw.calibrate(model, "exact", seed=seed).coverage
    assert abs(coverage["slope"][0.68] - 0.68) < 0.07


def run_all(repeats):
    for n, exact_target in ((16, 4), (1000, 100)):
        data = simulated(n)
        peer, resample, exact = race(
            [
                numpy_refits(np.vander(data[0], 2), *data[1:], DRAWS),
                ours(sw.line, data, "resample", DRAWS),
                ours(sw.line, data, "exact", DRAWS),
            ],
            repeats,
        )
        report(f"Line, `resample`, n = {n:,}", "NumPy", resample, peer, 2)
        report(f"Line, `exact`, n = {n:,}", "NumPy", exact, peer, exact_target)

    for n, target in ((16, 20), (1000, None)):
        data = simulated(n, intercept=0.0)
        peer, resample = race([nnls_loop(*data), ours(sw.line, data, "resample", DRAWS, nonneg=True)], repeats)
        report(f"Non-negative, `resample`, n = {n:,}", "`nnls` loop", resample, peer, target)

    table = sw.datasets.mass_luminosity()
    stars = table.mass.to_numpy(), table.luminosity.to_numpy(), table.luminosity_err.unique().item()
    for data, targets in ((stars, (100, 4, 30)), (simulated(3000, scatter=1.0), (None, 4, None))):
        contenders = [
            ours(sw.line, data, "exact", DRAWS, scatter=True),
            ours(sw.line, data, "nuts", CHAIN_DRAWS, scatter=True),
        ]
        exact, nuts, pie, stock = race([*contenders, nutpie_compiled(*data), stock_numpyro(*data)], repeats)
        size = f"n = {len(data[0]):,}"
        report(f"Scatter, `exact`, {size}", "nutpie", exact, pie, targets[0], effective=True)
        report(f"Scatter, `nuts`, {size}", "nutpie", nuts, pie, targets[1], effective=True)
        report(f"Scatter, `nuts`, {size}", "NumPyro `MCMC`", nuts, stock, targets[2], effective=True)

    model = sw.line(*stars, scatter=True)
    own, stock = (seconds_of(run, repeats) for run in (partial(calibration, model), stock_numpyro(*stars)))
    report(
        "`calibrate`, 1,000 trials of `exact`, n = 50", "Two runs of NumPyro `MCMC`", (*own, 1), (0, 2 * stock[1], 1), 1
    )

"""Errors in x with scatter. Every contender samples the same integrated likelihood, under the same priors."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import nutpie
import pymc as pm
from numpyro.infer import MCMC, NUTS
from timing import ours, race, report

import slopewise as sw

DRAWS = 10_000
NAMES = ("slope", "intercept", "scatter", "x_mean", "x_sd")


def simulated(n):
    rng = np.random.default_rng()
    true, xerr, yerr = rng.normal(size=n), rng.uniform(0.3, 0.7, n), rng.uniform(0.2, 0.4, n)
    return rng.normal(true, xerr), rng.normal(2 * true + 1, np.hypot(yerr, 0.7)), yerr, xerr


def log_likelihood(log, x, y, yerr, xerr, slope, intercept, scatter, x_mean, x_sd):
    """Of x, and of y given x, with one logarithm for each point."""
    x_variance = x_sd**2 + xerr**2
    share = x_sd**2 / x_variance
    y_variance = yerr**2 + scatter**2 + slope**2 * share * xerr**2
    gap = y - intercept - slope * (x_mean + share * (x - x_mean))
    return -((x - x_mean) ** 2 / x_variance + gap**2 / y_variance + log(x_variance * y_variance)).sum() / 2


def get_sd_prior(x, y, yerr, xerr):
    """The shape and the scale of the default inverse gamma for x_sd."""
    prior = sw.line(x, y, yerr, xerr=xerr).priors.all[-1].density
    return float(prior.concentration), float(prior.rate)


def nutpie_compiled(x, y, yerr, xerr, draws=DRAWS):
    with pm.Model() as model:
        x_sd = pm.InverseGamma("x_sd", *get_sd_prior(x, y, yerr, xerr))
        population = pm.Normal("x_mean", np.median(x), 2 * x.std()), x_sd
        line = pm.Flat("slope"), pm.Flat("intercept"), pm.HalfFlat("scatter")
        pm.Potential("y", log_likelihood(pm.math.log, x, y, yerr, xerr, *line, *population))
    compiled = nutpie.compile_pymc_model(model)

    def run(seed):
        trace = nutpie.sample(compiled, draws=draws // 4, chains=4, seed=seed, progress_bar=False)
        return [trace.posterior[name].values.ravel() for name in NAMES]

    return run


def stock_numpyro(x, y, yerr, xerr):
    sd_prior = get_sd_prior(x, y, yerr, xerr)

    def model():
        ranges = dist.constraints.real, dist.constraints.real, dist.constraints.positive
        priors = [dist.ImproperUniform(each, (), ()) for each in ranges]
        priors += [dist.Normal(np.median(x), 2 * x.std()), dist.InverseGamma(*sd_prior)]
        numpyro.factor("y", log_likelihood(jnp.log, x, y, yerr, xerr, *map(numpyro.sample, NAMES, priors, strict=True)))

    mcmc = MCMC(NUTS(model), num_warmup=1000, num_samples=DRAWS, progress_bar=False)

    def run(seed):
        mcmc.run(jax.random.key(seed))
        return [np.asarray(mcmc.get_samples()[name], float) for name in NAMES]

    return run


def run_all(repeats):
    for n in (200, 10_000):
        *data, xerr = simulated(n)
        contenders = [ours(sw.line, data, method, DRAWS, xerr=xerr, scatter=True) for method in ("auto", "nuts")]
        contenders += [nutpie_compiled(*data, xerr), *[stock_numpyro(*data, xerr)] * (n == 200)]
        auto, nuts, pie, *stock = race(contenders, repeats if n == 200 else min(repeats, 3))
        report(f"Errors in x, `auto`, n = {n:,}", "nutpie", auto, pie, 2, effective=True)
        for each in stock:
            report(f"Errors in x, `auto`, n = {n:,}", "NumPyro `MCMC`", auto, each, 20, effective=True)
        report(f"Errors in x, `nuts`, n = {n:,}", "nutpie", nuts, pie, 4, effective=True)

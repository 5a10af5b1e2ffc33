"""Many coefficients, and a dense covariance."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import nutpie
import pymc as pm
import reference
from numpyro.infer import MCMC, NUTS
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize_scalar, nnls
from timing import ours, race, report

import slopewise as sw

CHAIN_DRAWS = 10_000


def mixture(points, p, width=None):
    """Random positive templates or, with a width, overlapping bumps. Every other one is absent from y."""
    rng = np.random.default_rng([points, p])
    offsets = np.subtract.outer(np.linspace(0, p, points), range(p))
    design = np.exp(-((offsets / width) ** 2) / 2) if width else rng.random((points, p))
    yerr = rng.uniform(0.5, 1.5, points)
    return design, rng.normal(design @ (rng.uniform(1, 3, p) * (np.arange(p) % 2)), yerr), yerr


def nnls_loop(design, y, yerr, draws, shared_qr):
    def run(seed):
        matrix = design / np.reshape(yerr, (-1, 1))
        targets = y / yerr + np.random.default_rng(seed).standard_normal((draws, len(y)))
        if shared_qr:
            basis, matrix = np.linalg.qr(matrix)
            targets = targets @ basis
        return np.array([nnls(matrix, target, maxiter=10_000)[0] for target in targets]).T

    return run


def profile_loop(design, y, yerr, draws):
    """A search for the scatter around `nnls`. It finds one peak, to 1e-5."""

    def solve(scatter, target):
        sd = np.hypot(yerr, scatter)
        coef, distance = nnls(design / sd[:, None], target / sd)
        return distance**2 / 2 + np.log(sd).sum(), coef

    def refit(target):
        found = minimize_scalar(lambda scatter: solve(scatter, target)[0], bounds=(0, 10), method="bounded")
        return [*solve(found.x, target)[1], found.x]

    return lambda seed: np.transpose(
        [refit(each) for each in np.random.default_rng(seed).normal(y, yerr, (draws, len(y)))]
    )


def nutpie_compiled(design, y, yerr, draws=CHAIN_DRAWS):
    with pm.Model() as model:
        pm.Normal("y", design @ pm.HalfFlat("coef", shape=design.shape[1]), yerr, observed=y)
    compiled = nutpie.compile_pymc_model(model)

    def run(seed):
        trace = nutpie.sample(compiled, draws=draws // 4, chains=4, seed=seed, progress_bar=False)
        return trace.posterior["coef"].values.reshape(draws, -1).T

    return run


def stock_numpyro(design, y, yerr):
    def model():
        coef = numpyro.sample("coef", dist.ImproperUniform(dist.constraints.positive, (), design.shape[1:]))
        numpyro.sample("y", dist.Normal(design @ coef, yerr), obs=y)

    mcmc = MCMC(NUTS(model), num_warmup=1000, num_samples=CHAIN_DRAWS, progress_bar=False)

    def run(seed):
        mcmc.run(jax.random.key(seed))
        return np.asarray(mcmc.get_samples()["coef"], float).T

    return run


def numpy_refits(design, y, cov, draws):
    """The noise stays whitened, which saves multiplying it by the Cholesky factor and dividing again."""

    def run(seed):
        whitened = solve_triangular(cholesky(cov, lower=True), np.column_stack([design, y]), lower=True)
        inverse, rng = np.linalg.pinv(whitened[:, :-1]), np.random.default_rng(seed)
        blocks = [rng.standard_normal((1000, len(y))) @ inverse.T for _ in range(draws // 1000)]
        return (np.vstack(blocks) + inverse @ whitened[:, -1]).T

    return run


def refits(label, data, draws, repeats, targets):
    """`targets` has an entry for each peer to run: whether it shares a QR, and the ratio to reach."""
    contenders = [
        ours(sw.linear, data, "resample", draws, nonneg=True),
        *(nnls_loop(*data, draws, qr) for qr in targets),
    ]
    design = data[0]
    if len(design) < design.shape[1]:  # the coefficients are then not unique, but the fitted values are
        contenders = [lambda seed, run=run: design @ run(seed) for run in contenders]
    own, *peers = race(contenders, repeats)
    for (qr, target), peer in zip(targets.items(), peers, strict=True):
        report(
            f"Non-negative `resample`, {label}, {draws:,} draws", "`nnls` loop" + " after QR" * qr, own, peer, target
        )


def run_all(repeats):
    few = min(repeats, 3)
    for p, draws, target in ((10, 10_000, 2), (50, 4000, 10), (200, 1000, 10)):
        refits(f"n = 1,000, p = {p}", mixture(1000, p), draws, few, {False: target, True: target})
    if reference.FOLDER.is_dir():
        for points in (30, 1000):
            refits(f"12 real templates, n = {points:,}", reference.spectrum(points), 10_000, repeats, {True: 2})
    refits("ill-conditioned, n = 1,000, p = 50", mixture(1000, 50, width=1.5), 10_000, few, {True: None})
    refits("n = 20, p = 50", mixture(20, 50), 4000, few, {True: None})

    for p in (10, 50):
        data = mixture(200, p)
        own, peer = race(
            [ours(sw.linear, data, "resample", 2000, nonneg=True, scatter=True), profile_loop(*data, 2000)], few
        )
        report(f"The same with scatter, n = 200, p = {p}, 2,000 draws", "Loop of searches", own, peer, None)

    data = mixture(1000, 50)
    contenders = [ours(sw.linear, data, method, CHAIN_DRAWS, nonneg=True) for method in ("auto", "hmc", "nuts")]
    *own, pie, stock = race([*contenders, nutpie_compiled(*data), stock_numpyro(*data)], few)
    for method, result, target in zip(("auto", "hmc", "nuts"), own, (10, None, None), strict=True):
        work = f"Non-negative posterior, `{method}`, n = 1,000, p = 50"
        report(work, "nutpie", result, pie, target, effective=True)
        if target:
            report(work, "NumPyro `MCMC`", result, stock, target, effective=True)

    design, y, yerr = mixture(2000, 20)
    cov = np.outer(yerr, yerr) * 0.8 ** abs(np.subtract.outer(range(2000), range(2000)))
    peer, exact = race(
        [numpy_refits(design, y, cov, 100_000), ours(sw.linear, (design, y), "exact", 100_000, cov=cov)], few
    )
    report("Dense `cov`, `exact`, n = 2,000, p = 20, 100,000 draws", "NumPy", exact, peer, 10)

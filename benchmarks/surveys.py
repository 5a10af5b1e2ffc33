"""Small fits in bulk: one after another, and by `fit_many`."""

import time

import emcee
import jax
import numpy as np
import reference
from designs import mixture, nnls_loop
from scipy.optimize import curve_fit
from timing import ours, race, report

import slopewise as sw

FITS = 10_000
# A peer's loop takes the same time for each data set, so it is timed on this many of them.
SAMPLE = 300
WALKERS, BURN_IN = (32, 64, 128, 256), 150


def simulated(n, scatter=0.0):
    rng = np.random.default_rng()
    x, yerr = rng.uniform(2, 8, n), rng.uniform(0.3, 0.7, n)
    return x, rng.normal(x + 3, np.hypot(yerr, scatter)), yerr


def timed(work, *arguments):
    start = time.perf_counter()
    answer = work(*arguments)
    return time.perf_counter() - start, answer


def one_fit(repeats):
    x, y, yerr = data = simulated(50)

    def peer(seed):
        best, cov = curve_fit(lambda x, slope, intercept: slope * x + intercept, x, y, sigma=yerr, absolute_sigma=True)
        return np.random.default_rng(seed).multivariate_normal(best, cov, 1000).T

    # Each takes a fraction of a millisecond, so they take turns, and the machine's moods fall on both.
    rounds = [race([peer, ours(sw.line, data, "auto", 1000)], repeats) for _ in range(3)]
    theirs, own = np.median(rounds, axis=0)
    report("A line, 1,000 draws, n = 50", "`curve_fit` and `multivariate_normal`", own, theirs, 1)


def sizes():
    """The first pass counts the compilations, and the others are warm."""
    compiled, rng = [], np.random.default_rng()
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.append(event) if event.endswith("backend_compile_duration") else None
    )
    varied = [simulated(n, 1.0) for n in rng.choice(np.arange(20, 501), 100, replace=False)]
    alike = [simulated(260, 1.0) for _ in range(100)]
    for label, method, options in (
        ("Scatter, `auto`", "auto", {"scatter": True}),
        ("Non-negative with scatter, `auto`", "auto", {"scatter": True, "nonneg": True}),
        ("Line, `resample`", "resample", {}),
        ("Scatter, `nuts`", "nuts", {"scatter": True}),
        ("Errors in x, `auto`", "auto", {"scatter": True, "xerr": 0.1}),
    ):

        def loop(tables, method=method, options=options):
            for data in tables:
                fit = sw.fit(sw.line(*data, **options), method, draws=2000)
                assert abs(fit["slope"].mean() - 1) < 4 * len(data[0]) ** -0.5

        jax.clear_caches()
        compiled.clear()
        first, _ = timed(loop, varied)
        count = f"{len(compiled)} compilations{' **missed**' * (len(compiled) > 5)}"
        own, theirs = np.median([[timed(loop, each)[0] for each in (varied, alike)] for _ in range(3)], axis=0)
        report(f"{label}, 100 different n: {count}", "The same at n = 260", (first, own, 1), (0, theirs, 1), 0.5)


def by_emcee(x, y, yerr, walkers):
    """From a least-squares fit, until there are about 1,000 effective draws."""

    def log_posterior(rows):
        slope, intercept, scatter = rows.T[..., None]
        variance = yerr**2 + scatter**2
        terms = (y - slope * x - intercept) ** 2 / variance + np.log(variance)
        return np.where(rows[:, 2] > 0, -terms.sum(axis=1) / 2, -np.inf)

    best, cov = np.polyfit(x, y, 1, cov=True)
    rng, sampler = np.random.default_rng(), emcee.EnsembleSampler(walkers, 3, log_posterior, vectorize=True)
    starts = np.column_stack([rng.multivariate_normal(best, cov, walkers), rng.normal(1, 0.05, walkers)])
    sampler.run_mcmc(starts, BURN_IN + 35_000 // walkers)
    return sampler.get_chain(discard=BURN_IN)


def many(make, tables, method, draws, repeats):
    """The time includes making the models and the table."""
    runs = [
        timed(lambda: sw.fit_many((make(*each) for each in tables), method, draws=draws).table) for _ in range(repeats)
    ]
    assert not runs[-1][1].error.any()
    return runs[0][0], np.median([seconds for seconds, _ in runs]), runs[-1][1]


def scatter_fits(repeats):
    tables = [simulated(n, 1.0) for n in np.random.default_rng().integers(20, 201, FITS)]
    *seconds, table = many(lambda *data: sw.line(*data, scatter=True), tables, "auto", 1000, repeats)
    peers = {}
    for walkers in WALKERS:
        runs = [timed(by_emcee, *data, walkers) for data in tables[: SAMPLE // 10]]
        for (_, chain), row in zip(runs, table.itertuples(), strict=False):
            assert abs(chain[..., 0].mean() - row.slope_mean) < 0.3 * row.slope_sd
        # Such short chains would understate their own autocorrelation, so their means' spread gives it.
        chains = [(chain - chain.mean(axis=(0, 1))) / chain.std(axis=(0, 1)) for _, chain in runs]
        effective = walkers / np.mean([chain.mean(axis=0).var(axis=0, ddof=1) for chain in chains], axis=0).max()
        peers[walkers] = (0, FITS * np.mean([each for each, _ in runs]), FITS * effective)
    best = max(peers, key=lambda walkers: peers[walkers][2] / peers[walkers][1])
    work = "`fit_many`: 10,000 scatter fits, n from 20 to 200, 1,000 draws"
    for walkers in dict.fromkeys([WALKERS[0], best]):
        peer = f"emcee, {walkers} walkers{' (its best)' * (walkers == best)}"
        report(work, peer, (*seconds, FITS * 1000), peers[walkers], 300, effective=True)


def spectra(points, repeats):
    design, flux, error = reference.spectrum(points) if reference.FOLDER.is_dir() else mixture(points, 12, width=1.5)
    rng = np.random.default_rng()
    tables = [(design, rng.normal(flux, yerr), yerr) for yerr in error * rng.uniform(0.5, 1.5, (FITS, points))]
    *seconds, table = many(lambda *data: sw.linear(*data, nonneg=True), tables, "resample", 100, repeats)
    loops = [
        timed(lambda: [nnls_loop(*data, 100, True)(k) for k, data in enumerate(tables[:SAMPLE])]) for _ in range(3)
    ]
    theirs, own = np.mean(loops[0][1], axis=2), table.filter(like="_mean").to_numpy()[:SAMPLE]
    assert (abs((own - theirs).mean(axis=0)) <= 5 * (own - theirs).std(axis=0) / SAMPLE**0.5).all()
    peer = (0, np.median([each for each, _ in loops]) * FITS / SAMPLE, 1)
    work = f"`fit_many`: 10,000 spectra of {points:,} points, 12 templates, 100 refits"
    report(work, "`nnls` loop after QR", (*seconds, 1), peer, 2)


def run_all(repeats):
    one_fit(repeats)
    sizes()
    scatter_fits(min(repeats, 3))
    for points in (30, 200, 1000):
        spectra(points, min(repeats, 3))

"""Whole processes, from the start of Python to the last line printed. The two sides take turns."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

# One short chain and no progress bar: the quickest that a plain script can be.
NUMPYRO = """
import json, sys
import jax, numpy as np, numpyro, numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

def model(x, y, yerr):
    flat, positive = (dist.ImproperUniform(c, (), ()) for c in (dist.constraints.real, dist.constraints.positive))
    mean = numpyro.sample("slope", flat) * x + numpyro.sample("intercept", flat)
    numpyro.sample("y", dist.Normal(mean, (yerr**2 + numpyro.sample("scatter", positive) ** 2) ** 0.5), obs=y)

mcmc = MCMC(NUTS(model), num_warmup=500, num_samples=2000, progress_bar=False)
mcmc.run(jax.random.key(0), *np.loadtxt(sys.argv[1], delimiter=",", skiprows=1).T)
slopes = np.asarray(mcmc.get_samples()["slope"])
"""
WITH_ARVIZ = "import arviz as az\nprint(az.summary(az.from_numpyro(mcmc, log_likelihood=False)))\n"
NUTPIE = """
import json, sys
import numpy as np, nutpie, pymc as pm

x, y, yerr = np.loadtxt(sys.argv[1], delimiter=",", skiprows=1).T
with pm.Model() as model:
    mean = pm.Flat("slope") * x + pm.Flat("intercept")
    pm.Normal("y", mean, pm.math.sqrt(yerr**2 + pm.HalfFlat("scatter") ** 2), observed=y)
trace = nutpie.sample(nutpie.compile_pymc_model(model), draws=1000, chains=2, progress_bar=False)
slopes = trace.posterior["slope"].values
"""
OURS = """
import json, sys
import numpy as np, slopewise as sw

model = sw.line(*np.loadtxt(sys.argv[1], delimiter=",", skiprows=1).T, scatter=True)
print(result := sw.{}(model))
slopes = {}["slope"]
"""
SLOPE = 'print(json.dumps({"parameters": {"slope": {"mean": float(slopes.mean()), "sd": float(slopes.std())}}}))'
READERS = (
    "import sys, slopewise as sw; print(sw.read_table(sys.argv[1]).y.sum())",
    "import sys, pandas as pd; print(pd.read_csv(sys.argv[1]).y.sum())",
)


def race(commands, repeats, cache=None):
    """For each command: its first run's seconds, the median of later ones, and what it printed.

    With no `cache`, JAX's is empty for every run. PyTensor and Numba keep theirs, which favours the peer.
    """
    runs = [[] for _ in commands]
    for _ in range(repeats + 1):
        for command, found in zip(commands, runs, strict=True):
            with TemporaryDirectory() as empty:
                start, environment = time.perf_counter(), os.environ | {"XDG_CACHE_HOME": cache or empty}
                if command[0] != "-m":
                    environment = None
                printed = subprocess.run([sys.executable, *command], capture_output=True, check=True, env=environment)
                found.append((time.perf_counter() - start, printed.stdout.decode()))
    return [(found[0][0], np.median([seconds for seconds, _ in found[1:]]), found[-1][1]) for found in runs]


def posteriors(commands, repeats, cache=None):
    """The same, once their slopes are seen to agree."""
    results = race(commands, repeats, cache)
    first, *others = (json.loads(printed[printed.index("{") :])["parameters"]["slope"] for *_, printed in results)
    assert all(abs(each["mean"] - first["mean"]) < 0.25 * first["sd"] for each in others)
    return results


def row(work, peer, ours, theirs, target):
    ratio = theirs[1] / ours[1]
    goal = f"{target:.2g}×{' **missed**' * bool(ratio < target)}"
    print(f"| {work} | {ours[1]:.2f} s | {peer} | {theirs[1]:.2f} s | {ratio:.1f}× | {goal} | {ours[0]:.1f} s |")


def write(path, n, digits=None, is_catalogue=False):
    rng = np.random.default_rng()
    x, yerr = rng.uniform(0, 10, n), rng.uniform(0.3, 0.7, n)
    table = pd.DataFrame({"x": x, "y": rng.normal(x + 3, np.hypot(1.5, yerr)), "yerr": yerr})
    if is_catalogue:
        table.insert(0, "name", [f"NGC {k}" for k in range(n)])
        table.loc[::100, "y"] = np.nan
    table.to_csv(path, index=False, float_format=digits and f"%.{digits}g")


def interrupted(path, cache, wait, *flags):
    """The seconds from Ctrl-C to the end of a long fit's process."""
    command = [sys.executable, "-m", "slopewise", "fit", path, "--scatter", "--draws", "1e6", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=os.environ | {"XDG_CACHE_HOME": cache}) as child:
        child.stderr.readline()
        time.sleep(wait)
        child.send_signal(signal.SIGINT)
        start = time.perf_counter()
        assert child.wait() == 130
    return time.perf_counter() - start


def run_all(repeats):
    with TemporaryDirectory() as folder:
        write(path := Path(folder, "table.csv"), 50)
        scripts = (
            OURS.format("fit", "result"),
            NUMPYRO,
            NUTPIE,
            OURS.format("compare", "result.fits['nuts']"),
            NUMPYRO + WITH_ARVIZ,
        )
        fit, compare = (["-m", "slopewise", name, path, "--scatter", "--json"] for name in ("fit", "compare"))
        own, stock, pie, three, summarised, command, comparing = posteriors(
            [*(["-c", script + SLOPE, path] for script in scripts), fit, compare], min(repeats, 5)
        )
        for work, ours in {"A scatter posterior, n = 50": own, "The same by `slopewise fit`": command}.items():
            row(work, "A NumPyro script", ours, stock, 3)
            row(work, "A PyMC and nutpie script", ours, pie, 3)
        for work, ours in {"A three-way comparison": three, "The same by `slopewise compare`": comparing}.items():
            row(work, "NumPyro and `az.summary`", ours, summarised, 1)
        for kind, options in {"4 digits": (4,), "17 digits": (), "6 digits, names and gaps": (6, True)}.items():
            write(path, 1_000_000, *options)
            results = race([["-c", reader, path] for reader in READERS], repeats, folder)
            np.testing.assert_allclose(*(float(result[2]) for result in results), rtol=1e-12)
            row(f"`read_table`, a million rows of {kind}", "`pandas.read_csv`", *results, 1 / 1.5)
        write(path, 20_000)
        jobs = (1.0, "--outliers"), (4.0, "--method", "nuts"), (2.0, "--method", "resample")
        slowest = max(interrupted(path, folder, *job) for job in jobs)
        print(f"| Ctrl-C, the slowest of three jobs | {slowest:.2f} s | | | | 2 s | |")
        ((first, later, _),) = race([["-m", "slopewise", "--help"]], repeats, folder)
        print(f"| `slopewise --help` | {later:.2f} s | | | | 0.3 s | {first:.1f} s |")

"""Several devices, a cluster, and Ctrl-C."""

import os
import signal
import subprocess
import sys
import threading
import time
from functools import partial
from types import ModuleType

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import slopewise as sw

pytestmark = pytest.mark.slow

ON_DEVICES = """
import sys
import jax, numpy as np, slopewise as sw
from slopewise.models import devices
from slopewise.models.threads import in_parallel

used, sharded = set(), devices._sharded
def watched(function, chosen):
    used.add((function.__name__, len(chosen)))
    return sharded(function, chosen)
devices._sharded = watched

rng = np.random.default_rng(0)
def table(n):
    x, yerr = rng.uniform(2, 8, n), rng.uniform(0.3, 0.7, n)
    return x, rng.normal(x, np.hypot(yerr, 1)), yerr

data = table(40)
fits = {
    "resample": sw.fit(sw.line(*data, nonneg=True), "resample", draws=30_000, seed=1),
    "exact": sw.fit(sw.line(*data, nonneg=True), draws=40_000, seed=1),
    "nuts": sw.fit(sw.line(*data, scatter=True), "nuts", draws=2000, seed=1),
    "metropolis": sw.fit(sw.line(*data, scatter=True, xerr=0.2), draws=2000, seed=1),
}
found = {name: fit["slope"] for name, fit in fits.items()}
found["refit"] = sw.refit(sw.line(*data), rng.normal(data[1], 1, (3000, 40)))["slope"]
many = sw.fit_many([sw.line(*table(n), scatter=True) for n in rng.integers(33, 45, 100)], seed=1)
found["many"] = np.array([fit["slope"] for fit in many])
np.savez(sys.argv[1], **found)
with jax.default_device(jax.devices()[-1]):
    assert in_parallel(lambda _: devices.devices(), range(4)) == [jax.devices()[-1:]] * 4
print(sorted(name for name, count in used if count == len(jax.devices())))
"""


def test_results_are_the_same_on_one_device_and_on_three(tmp_path):
    printed = {}
    for count in (1, 3):
        environment = os.environ | {"JAX_NUM_CPU_DEVICES": str(count), "JAX_PLATFORMS": "cpu"}
        arguments = [sys.executable, "-c", ON_DEVICES, tmp_path / f"{count}.npz"]
        printed[count] = subprocess.run(
            arguments, env=environment, check=True, stdout=subprocess.PIPE, text=True
        ).stdout
    assert printed[1].strip() == "[]"
    for name in ("_perturb_and_refit", "propose", "_leg", "_evaluate", "_refit", "_compiled_sums"):
        assert repr(name) in printed[3]
    with np.load(tmp_path / "1.npz") as one, np.load(tmp_path / "3.npz") as three:
        for name, expected in one.items():
            np.testing.assert_allclose(three[name], expected, rtol=0, atol=1e-7 * expected.std(), err_msg=name)


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": "127.0.0.1:0", "host": "127.0.0.1"}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


def table(n):
    rng = np.random.default_rng(n)
    x, yerr = rng.uniform(2, 8, n), rng.uniform(0.3, 0.7, n)
    return x, rng.normal(x + 3, np.hypot(yerr, 1)), yerr


def test_a_worker_is_killed_part_way_and_no_fit_is_lost(client):
    models = [sw.line(*table(20 + k % 150), scatter=True) for k in range(6000)]
    workers, killed = client.run(os.getpid), []

    def entries():
        for k, model in enumerate(models):
            # By now some batches are back, and the busiest worker holds others.
            if k > 4000 and not killed:
                held = client.processing()
                if held[busiest := max(held, key=lambda address: len(held[address]))]:
                    os.kill(workers[busiest], signal.SIGKILL)
                    killed.append(workers[busiest])
            yield model

    fits = sw.fit_many(entries(), seed=1, client=client)
    assert killed
    assert not fits.errors
    local = sw.fit_many(models, seed=1)
    pd.testing.assert_frame_equal(fits.table, local.table, rtol=1e-8)
    assert fits[-1].model is models[-1]
    np.testing.assert_allclose(fits[-1]["slope"], local[-1]["slope"], rtol=1e-8)


def test_a_users_functions_travel_or_their_rows_say_why_not(client, monkeypatch):
    monkeypatch.setitem(sys.modules, "only_here", module := ModuleType("only_here"))
    exec("def f(x, slope): return slope * x", vars(module))
    x, y, yerr = table(30)
    lock, power = threading.Lock(), 1

    def own(x, y):
        slope = numpyro.sample("slope", dist.Normal(0, 10))
        numpyro.sample("y", dist.Normal(slope * x + 3, 1.0), obs=y)

    curve = partial(sw.curve, x=x, y=y, yerr=yerr, start={"slope": 1})
    models = [
        curve(lambda x, slope: jnp.log1p(jnp.exp(slope * x))),
        sw.from_numpyro(own, x, y),
        curve(lambda x, slope: (slope * x) ** power),
        curve(lambda x, slope: slope * x + lock.locked()),
        sw.line(x, y, yerr, priors={"slope": dist.Normal(1, 1)}),
        curve(module.f),
    ]
    power = 2
    models[1].simulate(slope=1)
    fits, local = (sw.fit_many(models, "resample", seed=1, client=each) for each in (client, None))
    assert list(fits.errors) == [2, 3, 5], fits.errors
    assert "only_here" in fits.errors[5]
    assert "may have changed" in fits.errors[2]
    assert "can't be sent" in fits.errors[3]
    for k in (0, 1, 4):
        np.testing.assert_allclose(fits[k]["slope"], local[k]["slope"], rtol=1e-8)


LONG_JOB = """
import os, time
import numpy as np, slopewise as sw

def line(n, **options):
    x = np.linspace(0, 1, n)
    return sw.line(x, np.random.default_rng(0).normal(x), 0.5, **options)

job = lambda size: {}
job(1)
try:
    print("started", flush=True)
    job(20_000)
except KeyboardInterrupt:
    print("stopped", flush=True)
    time.sleep(2)
    before = time.process_time()
    time.sleep(1)
    print(time.process_time() - before, abs(sw.fit(line(1000), draws=100_000)["slope"].mean() - 1))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a POSIX signal")
@pytest.mark.parametrize(
    "job",
    [
        "sw.fit(line(20_000, scatter=True), 'nuts', draws=100 * size)",
        "sw.fit(line(20_000, scatter=True), 'resample', draws=100 * size)",
        "sw.fit_many([line(20_000, scatter=True)] * 3, 'nuts', draws=100 * size)",
        "sw.calibrate(line(2000, scatter=True), trials=50 * size)",
    ],
)
def test_ctrl_c_stops_the_work_and_leaves_the_process_fit_for_more(job):
    """Each job would take many minutes. How soon it stops is timed in benchmarks/."""
    with subprocess.Popen([sys.executable, "-c", LONG_JOB.format(job)], stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "started\n"
            time.sleep(1.5)
            child.send_signal(signal.SIGINT)
            stopped, busy, miss = child.communicate(timeout=60)[0].split()
        finally:
            child.kill()
    assert stopped == "stopped"
    assert float(busy) < 0.3
    assert float(miss) < 0.4

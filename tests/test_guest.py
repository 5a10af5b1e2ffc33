"""slopewise changes no global state, compiles once, and holds on to nothing."""

import gc
import subprocess
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
import threadpoolctl

import slopewise as sw

FRESH_PROCESS = """
import sys, warnings
import jax, numpy as np, numpyro

def state():
    return dict(jax.config.values), list(warnings.filters), np.geterr(), np.random.get_state()[1].tolist()

before = state()
import slopewise as sw
model = sw.line([1, 2, 3, 4], [1.1, 1.9, 3.2, 3.9], 0.1)
print(sw.fit(model))
assert not {"arviz_base", "arviz_stats", "astropy", "matplotlib", "pandas"} & set(sys.modules)
import matplotlib
style = dict(dict.items(matplotlib.rcParams))
sw.compare(model).fits["nuts"].idata
assert state() == before
assert dict(dict.items(matplotlib.rcParams)) == style
assert jax.numpy.ones(1).dtype == "float32"
"""


def test_no_global_state_changes_and_heavy_imports_wait():
    subprocess.run([sys.executable, "-c", FRESH_PROCESS], check=True)


def test_users_jax_settings_do_not_matter(models):
    expected = sw.fit(models["scatter"], "resample", draws=10, seed=1)["slope"]
    with jax.enable_x64(), jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        assert (sw.fit(models["scatter"], "resample", draws=10, seed=1)["slope"] == expected).all()


@pytest.mark.slow
@pytest.mark.parametrize("nonneg", [False, True])
@pytest.mark.parametrize("scatter", [False, True])
def test_new_data_of_the_same_shape_compile_nothing(compilations, nonneg, scatter):
    def everything(seed):
        rng = np.random.default_rng(seed)
        x, yerr = rng.normal(seed**3, 1, 16), rng.uniform(1, 1 + seed, 16)
        priors = {"slope": dist.Normal(seed, 10.0 + seed)}
        model = sw.line(x, rng.normal(x - seed, 2 * yerr), yerr, nonneg=nonneg, scatter=scatter, priors=priors)
        return [str(sw.fit(model, method, draws=2000 + seed)) for method in ("exact", "resample", "nuts")]

    everything(0)
    assert compilations
    compilations.clear()
    everything(1), everything(5)
    assert not compilations


@pytest.mark.slow
def test_a_thousand_fits_do_not_grow_in_memory(stars):
    x, y, yerr = stars

    def held_after(fits):
        for k in range(fits):
            sw.fit(sw.line(x, y + k, yerr, scatter=k % 4 == 0), ("exact", "resample")[k % 2], draws=500)
        gc.collect()
        return tracemalloc.get_traced_memory()[0], len(jax.live_arrays())

    held_after(4)
    tracemalloc.start()
    before, after = held_after(40), held_after(1000)
    tracemalloc.stop()
    assert after[0] - before[0] < 200_000
    assert after[1] <= before[1]


def test_float32_use_of_the_same_arrays_does_not_lower_precision(hogg):
    x, y, yerr = hogg
    model = sw.line(x, y + 1e-3, yerr)
    expected = model.log_likelihood(slope=2, intercept=30)
    users_function = jax.jit(lambda scale: scale * model.data.y)
    assert users_function(1.0).dtype == "float32"
    assert model.log_likelihood(slope=2, intercept=30) == expected


def test_blas_gets_its_threads_back_after_fits_that_overlap(mixture):
    model = sw.linear(*mixture, nonneg=True)
    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas")
    before = libraries.info()
    with ThreadPoolExecutor(4) as pool:
        draws = list(pool.map(lambda _: sw.fit(model, "resample", seed=1)["coef"], range(8)))
    assert libraries.info() == before
    assert all((each == draws[0]).all() for each in draws)


def test_a_model_is_freed_as_soon_as_it_is_dropped(mixture):
    gc.disable()
    try:
        reference = weakref.ref(sw.linear(*mixture))
        assert reference() is None
    finally:
        gc.enable()


ROOM = """
import numpy as np, slopewise as sw
from slopewise.models import room

def maps_after(n):
    x = np.arange(n)
    fit = sw.fit(sw.curve(lambda x, a: a**2 * x, x, 4 * x, 0.1, start={"a": 1}), "resample", draws=3000)
    assert abs(fit["a"].mean() - 2) < 0.01
    return open("/proc/self/maps").read().count("\\n")

first, second = maps_after(10), maps_after(11)
room.MOST_MAPS, room.INTERVAL = second + (second - first), 0
assert max(map(maps_after, range(12, 18))) < second + 3 * (second - first)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the limit is Linux's")
def test_compiled_programs_are_dropped_before_they_crash_the_process():
    subprocess.run([sys.executable, "-c", ROOM], check=True)

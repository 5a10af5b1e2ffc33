import io
import os
import shlex
import sys
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pytest
import reference
from hypothesis import settings

import slopewise as sw
from slopewise import progress
from slopewise.cli import main
from slopewise.inference import engines
from slopewise.models.room import make_room

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


def pytest_configure():
    """Compilation is most of the suite's time, so workers, subprocesses and later runs share JAX's persistent cache."""
    defaults = {
        "jax_compilation_cache_dir": str(Path(__file__).parents[1] / ".jax_cache"),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    for name, value in defaults.items():
        if name.upper() not in os.environ:
            os.environ[name.upper()] = str(value)
            jax.config.update(name, value)


@pytest.fixture(scope="session")
def hogg():
    """x, y and yerr of points 5-20."""
    return tuple(sw.datasets.hogg2010().query("id >= 5")[["x", "y", "yerr"]].to_numpy(float).T)


@pytest.fixture(scope="session")
def stars():
    return tuple(sw.datasets.mass_luminosity().to_numpy().T)


@pytest.fixture(scope="session")
def models(hogg, stars):
    x, y, yerr = hogg
    return {
        "line": sw.line(x, y, yerr),
        "nonneg": sw.line(x, y - 40, yerr, nonneg=True),
        "scatter": sw.line(*stars, scatter=True),
        "both": sw.line(x, y - 40, yerr, nonneg=True, scatter=True),
    }


@pytest.fixture(scope="session")
def comparisons(models):
    return {name: sw.compare(models[name], seed=1) for name in ("line", "nonneg", "scatter")}


@pytest.fixture(scope="session")
def awkward(models):
    """A comparison whose names all mean something in HTML, Markdown, LaTeX or matplotlib."""
    fits = {"<b>bold</b>": "exact", r"$\nosuch$ 5% & a_b": "resample", "_x|y [*]": "pairs"}
    trees = {name: sw.fit(models["line"], method, seed=1).idata for name, method in fits.items()}
    for tree in trees.values():
        tree["posterior"] = tree["posterior"].to_dataset().rename(slope="<i>$m^$")
    return sw.compare(trees)


@pytest.fixture(autouse=True)
def no_windows():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(autouse=True)
def room_to_compile():
    """Between tests, and early, so that it never happens within one that counts compilations."""
    make_room(35_000)


@pytest.fixture(scope="session")
def shared():
    if not reference.FOLDER.is_dir():
        pytest.skip("the reference data are not beside this checkout")
    return reference


@pytest.fixture
def common_random_numbers(monkeypatch):
    """One seed gives every data set the same variates, so that transformed data must give transformed draws."""
    monkeypatch.setattr(engines, "mix_seed", lambda seed, arrays: seed)


@pytest.fixture
def posteriordb(shared):
    return shared.posteriordb


@pytest.fixture
def compilations():
    """A list that gains an entry whenever XLA compiles."""
    seen = []

    def listen(event, duration, **_):
        if event.endswith("backend_compile_duration"):
            seen.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture(scope="session")
def mixture():
    """A design of 5 correlated columns, y and yerr. Two of the true coefficients are zero."""
    rng = np.random.default_rng(0)
    design, yerr = rng.random((40, 5)), rng.uniform(0.2, 0.6, 40)
    return design, rng.normal(design @ [1, 0, 2, 0, 0.5], yerr), yerr


@pytest.fixture
def command(capsys):
    def run(line, status=0):
        try:
            found = main(shlex.split(line))
        except SystemExit as exit:
            found = exit.code
        printed = capsys.readouterr()
        assert found == status, printed.err
        return printed

    return run


@pytest.fixture
def watched_stderr(monkeypatch):
    """Replaces standard error with a terminal or a log, on which any progress shows at once."""

    def replace(is_terminal):
        stderr = io.StringIO()
        stderr.isatty = lambda: is_terminal
        monkeypatch.setattr(sys, "stderr", stderr)
        monkeypatch.setattr(progress, "DELAY", 0)
        return stderr

    return replace

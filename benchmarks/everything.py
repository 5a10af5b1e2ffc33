"""Every model by every method, and every other job, at three sizes. Each cell is a process of its own."""

import json
import os
import shlex
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Timer

import cases
import numpy as np
from cases import CASES

SIZES, DRAWS, LIMIT = (20, 1000, 100_000), 1000, 20
_UNBOUNDED = {"closed form": ("exact",), "NumPy": ("resample", "bootstrap"), "`lstsq` loop": ("pairs",)}
_CHAINS = ("exact", "nuts", "hmc", "metropolis", "weighted")
_BOUNDED = {"nutpie": _CHAINS, "`nnls` after QR": ("resample", "bootstrap"), "`nnls` loop": ("pairs",)}
PEERS = {
    "Line": _UNBOUNDED,
    "Cubic": _UNBOUNDED,
    "Non-negative": _BOUNDED,
    "12 templates": _BOUNDED,
    "Dense `cov`": {"NumPy": ("exact", "resample", "bootstrap")},
    "Scatter": {"nutpie": _CHAINS},
    "Errors in x": {"nutpie": _CHAINS},
    "Curve": {"nutpie": _CHAINS, "`curve_fit` loop": ("resample", "bootstrap")},
}
JOBS = ("compare", "calibrate", "plot", "report", "save and load", "read_table")
COMMANDS = {
    "`fit --plot`": "fit t.csv --scatter --plot t.png",
    "`fit -o`": "fit t.csv --scatter -o t.nc",
    "`compare`": "compare t.csv --scatter",
    "`compare -o report.html`": "compare t.csv --scatter -o t.html",
}


def write_table(data, path="t.csv"):
    np.savetxt(path, np.column_stack(list(data.values())), "%.10g", ",", header=",".join(data), comments="")


def effective(draws, is_chain):
    from arviz_stats.base import array_stats

    return float(array_stats.ess(np.reshape(draws, (len(draws), 4, -1))).min()) if is_chain else DRAWS


def fitting(name, method, data):
    """This and the next two give the work, and a check of its answer that may count its effective draws."""
    import slopewise as sw

    def check(fit):
        cases.check(name, method, data, *fit.estimate(fit.names[0]))
        return effective([fit[each] for each in fit.names], fit.is_chain) if fit.converged else None

    assert sw.fit
    return lambda: sw.fit(CASES[name].model(sw, data), method, draws=DRAWS), check


def by_peer(name, kind, data):
    if kind == "pandas":
        import pandas as pd

        write_table(data)
        return lambda: pd.read_csv("t.csv"), lambda table: np.testing.assert_allclose(table.y, data["y"], 1e-9) or DRAWS
    from rivals import rival

    def check(draws):
        cases.check(name, kind, data, np.mean(draws[0]), np.std(draws[0]))
        return effective(draws, kind == "nutpie")

    run = rival(name, kind, data, DRAWS)
    return lambda: run(1), check


def other_job(name, job, data):
    import matplotlib.pyplot as plt

    import slopewise as sw

    model = CASES[name].model(sw, data)
    given = sw.compare(model, draws=DRAWS) if job == "report" else sw.fit(model, draws=DRAWS)
    write_table(data)
    work, is_right = {
        "compare": (lambda: sw.compare(model, draws=DRAWS), lambda found: found.verdicts["exact"] != "differs"),
        "calibrate": (lambda: sw.calibrate(model, trials=100), lambda found: found.coverage["slope"][0.95] > 0.85),
        "plot": (lambda: given.plot().savefig("t.png"), lambda _: plt.imread("t.png").std() > 0),
        "report": (lambda: given.save("t.html"), lambda _: Path("t.html").read_text().count("image/png") >= 4),
        "save and load": (
            lambda: given.save("t.nc") or sw.load("t.nc"),
            lambda fit: (fit["slope"] == given["slope"]).all(),
        ),
        "read_table": (lambda: sw.read_table("t.csv"), lambda table: np.allclose(table.y, data["y"])),
    }[job]

    def check(answer):
        assert is_right(answer), job
        return DRAWS

    return work, check


def cell(side, name, what, n):
    """Prints each call's seconds and effective draws as it goes, so that a time limit loses only the last."""
    seconds, prepare = [], {"fit": fitting, "peer": by_peer, "job": other_job}[side]
    while len(seconds) < 2 or (sum(seconds[1:]) < 0.3 and len(seconds) < 8):
        if side != "peer" or not seconds:  # a peer's program may be compiled for its data
            work, check = prepare(name, what, CASES[name].columns(int(n)))
        start = time.perf_counter()
        answer = work()
        seconds.append(time.perf_counter() - start)
        print(json.dumps([seconds[-1], check(answer)]), flush=True)


def process(arguments, folder):
    """Its seconds, its peak memory in MB, and what it printed. The seconds are None if it was stopped."""
    environment, start = os.environ | {"XDG_CACHE_HOME": folder, "MPLBACKEND": "agg"}, time.perf_counter()
    with Path(folder, "out").open("w+") as out, Path(folder, "err").open("w+") as err:
        child = subprocess.Popen([sys.executable, *arguments], cwd=folder, env=environment, stdout=out, stderr=err)
        (timer := Timer(LIMIT, child.kill)).start()
        _, status, usage = os.wait4(child.pid, 0)
        timer.cancel()
    if os.WIFEXITED(status) and os.WEXITSTATUS(status):
        print(f"FAILED: {arguments}\n{Path(folder, 'err').read_text()[-600:]}", file=sys.stderr)
        raise ChildProcessError
    seconds = None if status else time.perf_counter() - start
    return seconds, usage.ru_maxrss / 2**10, Path(folder, "out").read_text()


@cache
def measured(side, name, what, n):
    """The first call's seconds, the median of later ones, effective draws a second, and the peak memory."""
    with TemporaryDirectory() as folder:
        _, memory, printed = process([__file__, side, name, what, str(n)], folder)
    calls = [json.loads(line) for line in printed.splitlines() if line.startswith("[")]
    rates = [(size or 0) / seconds for seconds, size in calls[1:] or calls]
    later = np.median([seconds for seconds, _ in calls[1:]]) if calls[1:] else None
    return calls[0][0] if calls else None, later, np.median(rates) if rates else None, memory


def shown(seconds):
    if seconds is None:
        return "–"
    return f"{float(f'{seconds * 1e3:.2g}'):g} ms" if seconds < 0.1 else f"{float(f'{seconds:.2g}'):g} s"


def row(label, name, peer, gaps, measure):
    cells = []
    for n in SIZES:
        try:
            first, later, rate, memory = measure(n) if n <= CASES[name].most_points else (0, 0, 0, 0)
            text = (
                f"{shown(first)}, {shown(later)}, {memory:,.0f} MB"
                if first
                else "past the limit"
                if first == 0
                else f"over {LIMIT} s"
            )
            text += ", unconverged" * bool(first and rate == 0)
            if peer and rate and (theirs := measured("peer", name, peer, n)[2]):
                gaps.append((rate / theirs, f"{label}, n = {n:,}"))
                text += f", **{float(f'{rate / theirs:.2g}'):,g}×**"
        except ChildProcessError:
            text = "**failed**"
        cells.append(text)
    print(f"| {label} | {' | '.join(cells)} | {peer or ''} |", flush=True)


def command(name, line, n):
    with TemporaryDirectory() as folder:
        write_table(data := CASES[name].columns(n), Path(folder, "t.csv"))
        if "cov.npy" in line:
            np.save(Path(folder, "cov.npy"), cases.covariance(n))
        arguments = ["-m", "slopewise", *shlex.split(line), "--json", "--draws", str(DRAWS)]
        first, memory, printed = process(arguments, folder)
        if first is None:
            return None, None, None, memory
        found = next(iter(json.loads(printed)["parameters"].values()))
        cases.check(name, "auto", data, found["mean"], found["sd"])
        return first, process(arguments, folder)[0], None, memory


def run_all(_):
    gaps, sizes = [], " | ".join(f"n = {n:,}" for n in SIZES)
    print(f"| From Python | {sizes} | Peer |\n" + "|---" * 5 + "|")
    for name, case in CASES.items():
        for method in case.methods:
            peer = next((kind for kind, methods in PEERS.get(name, {}).items() if method in methods), None)
            row(f"{name}, `{method}`", name, peer, gaps, lambda n, own=("fit", name, method): measured(*own, n))
    for job in JOBS:
        peer = "pandas" if job == "read_table" else None
        row(f"Scatter: {job}", "Scatter", peer, gaps, lambda n, job=job: measured("job", "Scatter", job, n))
    print(f"\n| From the command line | {sizes} | |\n" + "|---" * 5 + "|")
    lines = {name: (name, f"fit t.csv {case.flags}") for name, case in CASES.items() if case.flags is not None}
    for label, own in (lines | {f"Scatter: {label}": ("Scatter", line) for label, line in COMMANDS.items()}).items():
        row(label, own[0], None, gaps, lambda n, own=own: command(*own, n))
    print(
        "\nUnder twice the peer, worst first: "
        + "; ".join(f"{label} ({ratio:.2g}×)" for ratio, label in sorted(gaps) if ratio < 2)
    )


if __name__ == "__main__":
    cell(*sys.argv[1:])

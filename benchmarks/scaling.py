"""Time and peak memory at the usual size and at ten times that, each in a process of its own."""

import resource
import subprocess
import sys
import time

import numpy as np

# The method, options, points, coefficients and draws of the smaller job, and what the larger has ten times of.
JOBS = {
    "`exact`": ("exact", {}, 100_000, 20, 10_000, "points"),
    "`exact`, non-negative": ("exact", {"nonneg": True}, 100_000, 20, 10_000, "points"),
    "`exact`, scatter": ("exact", {"scatter": True}, 100_000, 20, 10_000, "points"),
    "`resample`, non-negative": ("resample", {"nonneg": True}, 100_000, 20, 1000, "points"),
    "`exact`, line": ("exact", {}, 50, 2, 1_000_000, "draws"),
    "`exact`, non-negative line with scatter": ("exact", {"nonneg": True, "scatter": True}, 50, 2, 1_000_000, "draws"),
    "`resample`, non-negative line": ("resample", {"nonneg": True}, 50, 2, 1_000_000, "draws"),
}


def measure(job, factor):
    import slopewise as sw

    method, options, points, p, draws, grows = JOBS[job]
    points, draws = (points * factor, draws) if grows == "points" else (points, draws * factor)
    rng = np.random.default_rng(0)
    design, yerr = rng.random((points, p)), rng.uniform(0.5, 1.5, points)
    y = rng.normal(design @ (np.arange(p) % 2), np.hypot(yerr, options.get("scatter", 0)))
    start = time.perf_counter()
    str(sw.fit(sw.linear(design, y, yerr, **options), method, draws=draws))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    print(f"| {job} | {points:,} | {p} | {draws:,} | {time.perf_counter() - start:.1f} s | {peak:,.0f} MB |")


def run_all(_):
    print("| Work | Points | p | Draws | Time | Peak memory |\n" + "|---" * 6 + "|", flush=True)
    for job in JOBS:
        for factor in ("1", "10"):
            subprocess.run([sys.executable, __file__, job, factor], check=True)


if __name__ == "__main__":
    measure(sys.argv[1], int(sys.argv[2]))

"""The default method on random curve problems, against quadrature: python benchmarks/sweep.py [--count 540]."""

import argparse
import sys

import pandas as pd
from curve_problems import generate_problem, integrate_posterior, measure_errors

import slopewise as sw

MAX_ERROR = 0.25


def run_problem(seed, method):
    problem = generate_problem(seed)
    fit = sw.fit(problem.build_model(), method, seed=seed)
    error, unexplained_error = measure_errors(fit, integrate_posterior(problem))
    row = {
        "seed": seed,
        "Curve": problem.family,
        "Parameters": len(problem.names),
        "Data": "strong" if problem.is_strong else "weak",
        "Bounds": "wide" if problem.is_wide else "tight",
        "method": fit.method,
        "is_posterior": fit.is_posterior,
        "is_wrong": fit.is_posterior and unexplained_error > MAX_ERROR,
        "is_explained": fit.is_posterior and unexplained_error <= MAX_ERROR < error,
        "error": round(error, 3),
        "seconds": round(fit.seconds, 2),
    }
    print(*row.values(), *fit.caveats, sep="\t", file=sys.stderr, flush=True)
    return row


def summarize(rows):
    return {
        "Problems": len(rows),
        "`is_posterior`": rows.is_posterior.sum(),
        "Wrong": rows.is_wrong.sum(),
        "Monte Carlo": rows.is_explained.sum(),
        "Median error": f"{rows.error[rows.is_posterior].median():.3f}",
        "Median seconds": f"{rows.seconds.median():.2f}",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=540)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--method", default="auto")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.count)
    rows = pd.DataFrame(run_problem(seed, options.method) for seed in seeds)
    groups = {
        f"{column}: {value}": group
        for column in ("Curve", "Parameters", "Data", "Bounds")
        for value, group in rows.groupby(column, sort=False)
    }
    print(pd.DataFrame({key: summarize(group) for key, group in (groups | {"All": rows}).items()}).T.to_markdown())
    return int(rows.is_wrong.any() or rows.is_posterior.mean() < 0.95)


if __name__ == "__main__":
    sys.exit(main())

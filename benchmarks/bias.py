"""The bias of the slope and the coverage of its intervals, on data simulated with NumPy alone."""

import argparse

import numpy as np
from scipy import stats

import slopewise as sw

SLOPE, POINTS = 2.0, 200
TRUTH = {"slope": SLOPE, "intercept": 1.0, "scatter": 0.5, "x_mean": 0.0, "x_sd": 1.0}


def sample(n, seed, xerr=0.5, yerr=0.3, scatter=0.5, xycorr=0.0, limits=0.0, outliers=0.0, true_x="standard_normal"):
    """x, y and upper limits about y = 2 x + 1, with true x of unit spread. Each threshold is drawn apart from its y."""
    rng = np.random.default_rng(seed)
    x, (u, v) = getattr(rng, true_x)(n), rng.multivariate_normal([0, 0], [[1, xycorr], [xycorr, 1]], n).T
    y = np.where(rng.random(n) < outliers, rng.normal(0, 8, n), rng.normal(SLOPE * x + 1, scatter)) + yerr * v
    threshold = rng.normal(1 + stats.norm.ppf(limits) * np.sqrt(4.25 + scatter**2 + yerr**2), 0.5, n)
    return x + xerr * u, np.maximum(y, threshold), y < threshold


def model_of(seed, world, **options):
    x, y, limits = sample(POINTS, seed, **world)
    errors = {"xerr": 0.5, "yerr": 0.3} | {key: world[key] for key in ("xerr", "yerr", "xycorr") if key in world}
    return sw.line(x, y, **errors, limits=limits, outliers="outliers" in world, **{"scatter": True} | options)


DEFAULTS = {
    "x errors half the spread of x": {},
    "The same, correlated by 0.8": {"xycorr": 0.8},
    "30% upper limits": {"xerr": 0.0, "limits": 0.3},
    "10% outliers": {"xerr": 0.0, "outliers": 0.1},
    "All four together": {"xycorr": 0.8, "limits": 0.3, "outliers": 0.1},
    "x errors, and exponential true x": {"true_x": "standard_exponential"},
}
X_MODELS = {
    "x errors 0.5, no scatter": {"scatter": 0.0},
    "x errors 0.1, scatter 0.5": {"xerr": 0.1},
    "x errors 0.5, scatter 0.5": {},
    "x errors 0.1, scatter 2": {"xerr": 0.1, "scatter": 2.0},
    "x errors 0.5, scatter 2": {"scatter": 2.0},
}


def judge(world, sets, **options):
    """The mean slope, its bias in posterior sds, the two coverages, and how many fits did not converge."""
    fits = (sw.fit(model_of(seed, world, **options), draws=4000, seed=seed) for seed in range(sets))
    found = [(*fit.estimate("slope"), np.mean(fit["slope"] < SLOPE), not fit.converged) for fit in fits]
    mean, sd, rank, unconverged = np.transpose(found)
    coverage = [np.mean(abs(rank - 0.5) < level / 2) for level in (0.68, 0.95)]
    return mean.mean(), (mean.mean() - SLOPE) / sd.mean(), *coverage, unconverged.sum()


def measure_coverage(row_count, sets):
    """For each parameter in TRUTH, the shares of 68% and 95% intervals that contain it, with few points."""
    ranks = []
    for seed in range(sets):
        x, y, _ = sample(row_count, seed)
        fit = sw.fit(sw.line(x, y, 0.3, xerr=0.5, scatter=True), "metropolis", draws=2000, seed=seed)
        ranks.append([np.mean(fit[name] < value) for name, value in TRUTH.items()])
    return np.transpose([np.mean(abs(np.subtract(ranks, 0.5)) < level / 2, axis=0) for level in (0.68, 0.95)])


def print_defaults(sets):
    print(
        "| Data | Mean slope | Bias, in sds | In 68% interval | In 95% interval | Not converged |\n" + "|---" * 6 + "|"
    )
    for name, world in DEFAULTS.items():
        print("| {} | {:.3f} | {:+.2f} | {:.1%} | {:.1%} | {:.0f} |".format(name, *judge(world, sets)), flush=True)


def print_x_models(sets):
    print("| Data | `population` | `york` | `orthogonal` |\n" + "|---" * 4 + "|")
    for name, world in X_MODELS.items():
        kinds = ("population", "york", "orthogonal")
        found = [judge(world, sets // 5, x_model=kind, scatter=world.get("scatter") != 0) for kind in kinds]
        print(f"| {name} | {' | '.join('{:.2f} ({:+.1f})'.format(*each) for each in found)} |", flush=True)


def print_few_points(sets):
    print(f"| Points | {' | '.join(f'`{name}`' for name in TRUTH)} |\n" + "|---" * (len(TRUTH) + 1) + "|")
    for row_count in (6, 12, 30):
        cells = ("{:.0%}, {:.0%}".format(*shares) for shares in measure_coverage(row_count, sets))
        print(f"| {row_count} | {' | '.join(cells)} |", flush=True)


def main():
    tables = {"defaults": print_defaults, "x-models": print_x_models, "few-points": print_few_points}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=500)
    parser.add_argument("--tables", nargs="+", choices=tables, default=list(tables))
    arguments = parser.parse_args()
    for name in arguments.tables:
        tables[name](arguments.sets)
        print()


if __name__ == "__main__":
    main()

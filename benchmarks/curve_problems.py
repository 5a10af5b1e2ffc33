"""Random curve problems of 1 to 3 parameters, and their posteriors by quadrature in NumPy and SciPy alone.

Every curve is height × shape(x, first, second), where `second` may instead be an additive offset. The height is
integrated in closed form, and the others on a grid that is refined until its quantiles settle.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from scipy import stats
from scipy.special import log_ndtr

import slopewise as sw

LEVELS = np.array([0.05, 0.16, 0.5, 0.84, 0.95])


class Family(NamedTuple):
    names: tuple[str, str]
    point_count: int
    shape: Callable


FAMILIES = {
    "decay": Family(("lifetime", "offset"), 12, lambda xp, x, lifetime, _: xp.exp(-x / lifetime)),
    "saturation": Family(("half", "power"), 12, lambda xp, x, half, power: 1 / (1 + (half / x) ** power)),
    "power law": Family(("index", "offset"), 12, lambda xp, x, index, _: x**index),
    "line": Family(("centre", "width"), 100, lambda xp, x, centre, width: xp.exp(-(((x - centre) / width) ** 2) / 2)),
    "period": Family(("period", "phase"), 40, lambda xp, x, period, phase: xp.sin(2 * np.pi * x / period + phase)),
    "step": Family(("edge", "width"), 40, lambda xp, x, edge, width: 1 / (1 + xp.exp((edge - x) / width))),
}


class Problem(NamedTuple):
    """`truth`, `start` and `bounds` have the height, then the family's two parameters. `names` are those fitted."""

    family: str
    is_strong: bool
    is_wide: bool
    x: np.ndarray
    y: np.ndarray
    yerr: float
    names: tuple[str, ...]
    truth: dict[str, float]
    start: dict[str, float]
    bounds: dict[str, tuple[float, float]]

    def build_model(self):
        family = FAMILIES[self.family]
        # As arrays, the fixed values are arguments of the compiled program, so the problems share it.
        fixed = {name: np.full(len(self.x), value) for name, value in self.truth.items() if name not in self.names}

        def evaluate(x, **parameters):
            values = fixed | parameters
            return evaluate_curve(jnp, family, x, *(values[name] for name in self.truth))

        start, bounds = ({name: each[name] for name in self.names} for each in (self.start, self.bounds))
        return sw.curve(evaluate, self.x, self.y, self.yerr, start=start, bounds=bounds)


def evaluate_curve(xp, family, x, height, first, second):
    return height * family.shape(xp, x, first, second) + (second if family.names[1] == "offset" else 0)


def generate_problem(seed):
    rng, name = np.random.default_rng(seed), list(FAMILIES)[seed % len(FAMILIES)]
    family, parameter_count = FAMILIES[name], 1 + seed // len(FAMILIES) % 3
    is_strong, is_wide = map(bool, rng.integers(2, size=2))

    def draw_log_uniform(low, high):
        return float(np.exp(rng.uniform(np.log(low), np.log(high))))

    span, amplitude = draw_log_uniform(1e-6, 1e6), draw_log_uniform(1e-12, 1e12)
    origin = span * rng.choice([0, 0, 10, 6000]) * (name in ("line", "period", "step"))
    factor = draw_log_uniform(1e2, 1e6) if is_wide else draw_log_uniform(2, 6)
    unit = np.linspace(0, 1, family.point_count) if name == "line" else np.sort(rng.random(family.point_count))
    x, margin = origin + span * unit, span * (rng.uniform(0, 1) if is_wide else 0)
    position, position_bounds = origin + span * rng.uniform(0.1, 0.9), (origin - margin, origin + span + margin)
    second, second_bounds = 0.3 * amplitude, (-factor * amplitude, factor * amplitude)
    match name:
        case "decay" | "saturation":
            x, first = x + 0.02 * span, span * draw_log_uniform(0.1, 0.8)
            first_bounds = (0 if is_wide else first / factor, first * factor)
            if name == "saturation":
                second, second_bounds = rng.uniform(0.8, 2.5), (0.1, 20) if is_wide else (0.5, 3)
        case "power law":
            x, first = draw_log_uniform(1e-3, 1e3) * 30**unit, rng.uniform(0.4, 2) * rng.choice([-1, 1])
            first_bounds = (-10, 10) if is_wide else (first - 1, first + 1)
        case "line" | "step":
            first, first_bounds, second = position, position_bounds, span * draw_log_uniform(0.006, 0.08)
            second_bounds = (span / 1000, span * 3) if is_wide else (second / 3, second * 3)
        case "period":
            first, second, second_bounds = span * draw_log_uniform(0.004, 0.3), rng.uniform(-3, 3), (-np.pi, np.pi)
            first_bounds = (span / 400, span * 2) if is_wide else (first / 1.3, first * 1.4)
            # With a fixed phase, a distant origin only multiplies the number of modes.
            x = x - origin * (parameter_count < 3)
    shape = family.shape(np, x, first, second)
    height = amplitude / abs(shape).max()
    signal_to_noise = draw_log_uniform(15, 100) if is_strong else draw_log_uniform(2, 8)
    yerr = height * np.linalg.norm(shape) / signal_to_noise
    y = rng.normal(evaluate_curve(np, family, x, height, first, second), yerr)
    names = ("height", *family.names)
    truth = dict(zip(names, (height, first, second), strict=True))
    height_bounds = (0 if name == "period" or rng.random() < 0.5 else -factor * height, factor * height)
    bounds = dict(zip(names, (height_bounds, first_bounds, second_bounds), strict=True))
    start = {key: float(np.clip(value * draw_log_uniform(0.5, 2), *bounds[key])) for key, value in truth.items()}
    if name in ("line", "period", "step"):
        start[names[1]] = rng.uniform(*first_bounds)
    fitted = (names[1:2], names[:2], names)[parameter_count - 1]
    return Problem(name, is_strong, is_wide, x, y, yerr, fitted, truth, start, bounds)


def integrate_posterior(problem):
    """For each fitted parameter, increasing values and the posterior's distribution function at them."""
    names = FAMILIES[problem.family].names
    is_separable = names[1] in ("offset", "phase") or len(problem.names) < 3
    counts = (1500, 300) if is_separable else (500, 120)
    edges = [_make_first_edges(problem, name, count) for name, count in zip(names, counts, strict=True)]
    previous = None
    for _ in range(7):
        masses, mean, sd = _integrate_height(problem, edges)
        cdfs = {
            name: (each, np.append(0, masses.sum(axis=1 - axis).cumsum()))
            for axis, (name, each) in enumerate(zip(names, edges, strict=True))
            if name in problem.names
        }
        quantiles = np.array([np.interp(LEVELS, cdf, values) for values, cdf in cdfs.values()])
        if previous is not None and (abs(quantiles - previous) < 0.01 * (quantiles[:, [3]] - quantiles[:, [1]])).all():
            break
        previous = quantiles
        for axis, name in enumerate(names):
            if name in problem.names and name != "phase":
                shares = np.maximum.reduce([np.roll(masses.sum(axis=1 - axis), shift) for shift in (-1, 0, 1)]) ** 0.7
                levels = np.append(0, shares.cumsum()) / shares.sum()
                edges[axis] = np.union1d(
                    edges[axis], np.interp(np.linspace(0, 1, counts[axis] // 2), levels, edges[axis])
                )
    if "height" in problem.names:
        rng, count = np.random.default_rng(0), 100_000
        cells = np.searchsorted(masses.cumsum(), (np.arange(count) + 0.5) / count)
        mean, sd, (lower, upper) = mean.ravel()[cells], sd.ravel()[cells], problem.bounds["height"]
        uniforms = (rng.permutation(count) + 0.5) / count
        heights = stats.truncnorm.ppf(uniforms, (lower - mean) / sd, (upper - mean) / sd, mean, sd)
        cdfs["height"] = np.sort(np.clip(heights, lower, upper)), np.linspace(0, 1, count)
    return cdfs


def _make_first_edges(problem, name, count):
    """Even on several scales, and dense about the truth."""
    truth, (lower, upper) = problem.truth[name], problem.bounds[name]
    if name not in problem.names:
        return np.array([truth, truth])
    if name == "phase":
        return np.linspace(lower, upper, 401)
    unit = 1e-3 * min(abs(truth), upper - lower)
    near = truth + unit * np.sinh(
        np.linspace(*np.arcsinh([(lower - truth) / unit, (upper - truth) / unit]), count // 3)
    )
    grids = [near, np.linspace(lower, upper, count // 2)]
    if lower >= 0:
        grids.append(np.geomspace(lower or truth / 1000, upper, count // 3))
    if name == "period":
        grids.append(1 / np.linspace(1 / upper, 1 / lower, int(25 * np.ptp(problem.x) * (1 / lower - 1 / upper))))
    return np.unique(np.clip(np.concatenate(grids), lower, upper))


@np.errstate(all="ignore")
def _integrate_height(problem, edges):
    """The share of the mass in each cell, and the mean and sd of the height there before its bounds."""
    family, x, y = FAMILIES[problem.family], problem.x, problem.y / problem.yerr
    first, second = ((each[1:] + each[:-1]) / 2 for each in edges)
    # These are Σ shape², Σ shape × (y − offset) and Σ (y − offset)², in units of the error.
    if family.names[1] == "offset":
        shape, offset = family.shape(np, x, first[:, None], None) / problem.yerr, second / problem.yerr
        squares, products = np.vecdot(shape, shape)[:, None], (shape @ y)[:, None] - shape.sum(axis=1)[:, None] * offset
        total = np.square(y - offset[:, None]).sum(axis=1)
    elif family.names[1] == "phase":
        sine, cosine = (family.shape(np, x, first[:, None], phase) / problem.yerr for phase in (0, np.pi / 2))
        c, s, total = np.cos(second), np.sin(second), y @ y
        terms = (sine, sine, c * c), (sine, cosine, 2 * c * s), (cosine, cosine, s * s)
        squares = sum(np.outer(np.vecdot(a, b), weight) for a, b, weight in terms)
        products = np.outer(sine @ y, c) + np.outer(cosine @ y, s)
    else:
        shapes = (family.shape(np, x, first[:, None], each) / problem.yerr for each in second)
        (squares, products), total = np.transpose([(np.vecdot(g, g), g @ y) for g in shapes], (1, 2, 0)), y @ y
    if "height" in problem.names:
        lower, upper = problem.bounds["height"]
        # Where the shape vanishes, the height is uniform. This floor changes the likelihood by under 1e-8.
        squares = np.maximum(squares, 1e-8 / (upper - lower) ** 2)
        mean, sd = np.broadcast_arrays(products / squares, squares**-0.5)
        ends = (lower - mean) / sd, (upper - mean) / sd
        low, high = (log_ndtr(each) for each in np.where(ends[0] > 0, [-ends[1], -ends[0]], ends))
        log_masses = (mean * products - total) / 2 + np.log(sd) + high + np.log(-np.expm1(low - high))
    else:
        height, mean, sd = problem.truth["height"], None, None
        log_masses = height * products - (height**2 * squares + total) / 2
    widths = [np.diff(each) if np.ptp(each) else np.ones(1) for each in edges]
    log_masses = np.nan_to_num(log_masses + np.log(np.outer(*widths)), nan=-np.inf, neginf=-np.inf)
    masses = np.exp(log_masses - log_masses.max())
    return masses / masses.sum(), mean, sd


def measure_errors(fit, cdfs):
    """The worst error of a 5%, 50% or 95% quantile in true 68% half-widths, and the worst that is unexplained.

    Monte Carlo error explains one if the true probability below the quantile is within 4 standard errors.
    """
    worst, worst_unexplained, levels = 0.0, 0.0, LEVELS[::2]
    for name, (values, cdf) in cdfs.items():
        expected, actual = np.interp(LEVELS, cdf, values), np.quantile(fit[name], levels)
        errors = abs(actual - expected[::2]) / ((expected[3] - expected[1]) / 2)
        standard_errors = np.sqrt(levels * (1 - levels) / fit.diagnostics.least_ess)
        is_explained = abs(np.interp(actual, values, cdf) - levels) < 4 * standard_errors
        worst, worst_unexplained = max(worst, errors.max()), max(worst_unexplained, (errors * ~is_explained).max())
    return worst, worst_unexplained

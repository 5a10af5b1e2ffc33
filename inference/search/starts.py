"""Where to look for peaks: least squares on all the points, and on subsets that may be free of outliers."""

from dataclasses import replace

import numpy as np

from slopewise.inference.conditional import Conditional
from slopewise.inference.coordinates import JointFrame
from slopewise.inference.search.chart import Chart
from slopewise.inference.search.rough import RoughFits
from slopewise.inference.search.scatter_scaling import ScatterScaling
from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.inference.solvers.stacked import own_triangles, solve_stack
from slopewise.inference.stand_in import stand_in
from slopewise.models import AnyModel, Data, IndependentNoise, Model, Nonlinear
from slopewise.models.numerics import Floats
from slopewise.models.seeds import stream

FEW_STARTS, MANY_STARTS = 4, 32
SUBSETS_PER_START = 16


def climbers(model: AnyModel) -> int:
    """How many starts the model needs, which is more if it may have several peaks."""
    if isinstance(model, Nonlinear):
        return MANY_STARTS
    effects = model.effects
    assert effects is not None
    is_rugged = effects.outliers or effects.components > 1 or effects.x_model in ("york", "orthogonal")
    return MANY_STARTS if is_rugged or model.priors.not_conjugate else FEW_STARTS


def chart_and_starts(model: Model, rng: np.random.Generator) -> tuple[Chart, Floats]:
    """Coordinates, and points (starts, parameters) in them."""
    effects = model.effects
    assert effects is not None
    count = climbers(model)
    problem = _guide(model)
    coefficients, excess = _rough_fits(problem, effects.units[-1], count, rng)

    guide = int(effects.outliers is not None)
    sd = np.hypot(problem.sd, excess[guide] * problem.is_data)
    misses = abs(problem.y - coefficients[guide] @ problem.columns) / sd
    weights = 1 / (sd * np.maximum(guide * problem.is_data * misses / 3, 1) ** 2)
    optima = solve_stack(problem, own_triangles(problem, weights[None]))
    frame = JointFrame.of(Conditional(*optima), problem)
    _visit_priors(model, coefficients[count // 2 :], frame.unit[0][:, None] * frame.spread[0], rng)

    others = _other_starts(model, excess, rng)
    values = np.column_stack([coefficients, *(others[site.name] for site in model.priors.others)])
    typical = values[guide].copy()
    for name in ("x_mean", "x_sd") if effects.components > 1 else ():
        place = model.layout.places[name]
        typical[place] = np.tile(typical[place].reshape(effects.components, -1).mean(axis=0), effects.components)
    typical, scaling = _inside(model, typical), None
    if model.priors.scatter is not None and not effects.has_fixed_reach:
        scaling = ScatterScaling.from_model(model, problem, frame, typical)
    chart = Chart.of(model, frame, typical, scaling)
    return chart, chart.points_of(values)


def tightest(model: Model, share: float) -> float:
    """About the scatter of the tightest fit to this share of the detections."""
    assert model.effects is not None
    fits = RoughFits(_guide(model), model.effects.units[-1], SUBSETS_PER_START * MANY_STARTS, stream(0, "tightest"))
    return float(fits.trimmed(share, 4).sds.min())


def _guide(model: Model) -> LeastSquares:
    """Least squares on the detections or, if there are none, on the limits."""
    data, rows = model.data, model.effects is not None and model.effects.is_detected
    rows = np.flatnonzero(rows if np.any(rows) else np.ones(model.points))
    data = Data(data.design[rows], data.y[rows], IndependentNoise(data.noise.sd[rows]))
    return stand_in(Model(data, replace(model.stated_priors, nuisance=()), model.kept, model.nonneg)).problem


def _rough_fits(problem: LeastSquares, spread: float, count: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Coefficients (count, p), and a scatter for each. The first fits all the points, and the second is robust."""
    fits = RoughFits(problem, spread, SUBSETS_PER_START * count, rng)
    shares = (0.5, 0.25, 0.12) if count > FEW_STARTS else (0.5,)
    found = [fits.whole(), *(fits.trimmed(share, max(count // 5, 1)) for share in shares), fits.elemental()]
    coefficients, sds = (np.concatenate(each) for each in zip(*found, strict=True))
    chosen = np.arange(count) % len(sds)
    floor = max(0.3 * float(np.median(problem.sd[: problem.points])), 1e-9 * spread)
    return coefficients[chosen], np.maximum(sds[chosen] + spread * (problem.points <= fits.p), floor)


def _visit_priors(model: Model, coefficients: Floats, spread: Floats, rng: np.random.Generator) -> None:
    """Move each row along the ridge to a draw of one prior that is not Gaussian, which may have peaks of its own."""
    shaped = [k for k, prior in enumerate(model.priors.coefficients) if not prior.is_conjugate]
    for row, k in zip(
        coefficients, rng.permutation(np.resize(shaped, len(coefficients))) if shaped else (), strict=False
    ):
        if len(landmarks := model.priors.coefficients[k].landmarks()):
            row += spread @ spread[k] * (rng.choice(landmarks) - row[k]) / (spread[k] @ spread[k])


def _other_starts(model: Model, excess: Floats, rng: np.random.Generator) -> dict[str, Floats]:
    """Values (starts, ...) for every parameter that the model may have beside its coefficients."""
    effects, count = model.effects, len(excess)
    assert effects is not None
    ones = np.ones(count)
    detected = np.append(model.data.y[effects.is_detected], effects.centres[-1])
    is_varied = np.arange(count) % 3 == 2
    return {
        "scatter": excess,
        **_build_population_starts(model, count, rng),
        "outlier_fraction": 0.15 * ones,
        "outlier_mean": np.where(is_varied, rng.choice(detected, count), effects.centres[-1]),
        "outlier_sd": np.where(is_varied, 0.4, 1.5) * effects.units[-1],
        "nu": 4 * ones,
    }


def _build_population_starts(model: Model, count: int, rng: np.random.Generator) -> dict[str, Floats]:
    effects = model.effects
    if effects is None or (population := effects.population) is None:
        return {}
    design, components, width = model.data.design, effects.components, len(population.columns)
    trends, mask = population.compute_trends(design, population.slope_estimates), population.get_mask(len(design)) > 0
    means, rows = np.empty((count, components, width)), rng.random((count, components))
    for index, (column, trend) in enumerate(zip(population.columns, trends, strict=True)):
        x = (design[:, column] - trend)[mask[:, column]]
        means[..., index] = x[(rows * len(x)).astype(int)]
        means[: count // 4 if components > 1 else count, :, index] = np.quantile(
            x, (np.arange(components) + 0.5) / components
        )
    sds = population.spreads / components * rng.lognormal(0, 0.5 * (components > 1), (count, components, 1))
    return {
        "x_mean": means.reshape(count, -1),
        "x_sd": sds.reshape(count, -1),
        "x_corr": np.zeros((count, components * width * (width - 1) // 2)),
        "x_weight": np.full((count, components), 3.0),
        "x_slope": np.tile(population.slope_estimates, (count, 1)),
    }


def _inside(model: Model, values: Floats) -> Floats:
    """The values, with any that lie outside their ranges moved in."""
    lower, upper = model.box
    moved = np.clip(values, lower, upper)
    inset = np.minimum(abs(moved - values) + 1e-3 * abs(moved), (upper - lower) / 2)
    return moved + inset * ((moved == lower).astype(int) - (moved == upper))

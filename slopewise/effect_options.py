"""The options `x_model`, `components` and `outliers`, and which measurement options combine."""

from dataclasses import replace
from typing import Any, cast, get_args

import numpy as np
from scipy.linalg import block_diag

from slopewise.arguments import check_count
from slopewise.inference.solvers.stacked import triangles
from slopewise.measurements import Measurements
from slopewise.models.effects import Effects, Errors
from slopewise.models.effects.effects import Outliers, XModel
from slopewise.models.effects.relation_prior import REACH
from slopewise.models.numerics import Array, Floats
from slopewise.naming import check_choice
from slopewise.population_design import build_population, check_independent_errors

MAX_COMPONENTS = 6
MAX_SKEWED_PREDICTORS = 3
MAX_CORRELATED_POINTS = 2000
MAX_VALUES = 30_000_000

_TIED = "the points' errors are tied together, and the sum over {} does not factor into one for each point"
_YORK = "York's method is least squares for Gaussian errors, with no model of the true x"
# Each pair that does not combine, and why.
CLASHES = {
    ("x_model='york'", "asymmetric errors"): _YORK,
    ("x_model='york'", "limits"): _YORK,
    ("x_model='york'", "outliers='mixture'"): _YORK,
    ("x_model='york'", "outliers='student'"): _YORK,
    ("x_model='york'", "components"): _YORK,
    ("x_model='york'", "cov"): "York's method is for independent points",
    ("x_model='york'", "a point with no yerr"): "its likelihood is then infinite at zero scatter",
    ("x_model='orthogonal'", "limits"): "an orthogonal fit treats x and y alike, and a limit is in y alone",
    ("x_model='orthogonal'", "outliers='mixture'"): "a density along the line can't be weighed against one across y",
    ("x_model='orthogonal'", "components"): "an orthogonal fit has no population of x",
    ("x_model='orthogonal'", "cov"): "an orthogonal fit is for independent points",
    ("cov", "outliers='mixture'"): _TIED.format("which are outliers"),
    ("cov", "outliers='student'"): _TIED.format("how far out each lies"),
    ("cov", "components"): _TIED.format("components"),
    ("cov", "asymmetric errors"): _TIED.format("the errors' halves"),
}


def effects_of(table: Measurements, design: Floats, x_model: Any, components: Any, outliers: Any) -> Effects | None:
    """None if the model is an ordinary one after all, as it is when every xerr is zero and all halves are equal."""
    check_choice("x_model", x_model, (*get_args(XModel.__value__), "joint"))
    components = check_count("components", components, MAX_COMPONENTS)
    if isinstance(outliers, bool | np.bool_):
        outliers = "mixture" if outliers else None
    if outliers is not None:
        check_choice("kind of outliers", outliers, get_args(Outliers.__value__))
    errors = table.errors
    if not (errors and errors.predictors) and (x_model != "population" or components > 1):
        option = f"components={components}" if x_model == "population" else f"x_model={x_model!r}"
        raise ValueError(f"{option} is a model of errors in x, so it needs xerr.")
    if errors and not errors.sd[:-1].any() and x_model != "orthogonal":
        errors = Errors.of(errors.minus[-1:], errors.plus[-1:], None) if errors.skewed else None
    if errors is None and table.sides is None and outliers is None:
        return None
    is_joint, x_model = x_model == "joint", "population" if x_model == "joint" else x_model
    errors = errors or Errors.of(table.noise.sd[None], table.noise.sd[None], None)
    if not errors.predictors:
        x_model, components = None, 1

    _check_combination(table, errors, x_model, components, outliers)
    if not len(design):
        return None
    is_detected = np.ones(len(design), bool) if table.sides is None else table.sides == 0
    rows, x = _select_scale_rows(is_detected), design[:, : errors.predictors]
    samples = [*zip(x.T, errors.sd[:-1], strict=True), (table.y[rows], errors.sd[-1, rows])]
    population = None
    if x_model == "population":
        if not is_joint:
            check_independent_errors(x, errors)
        population = build_population(x, errors, include_exact=is_joint)
        trends, mask = population.compute_trends(design, population.slope_estimates), population.get_mask(len(x)) > 0
        for column, trend in zip(population.columns, trends, strict=True):
            samples[column] = (x[:, column] - trend)[mask[:, column]], errors.sd[column, mask[:, column]]
            if components > 1:
                _check_ties(x[mask[:, column] & (errors.sd[column] == 0), column])
    effects = Effects(
        errors=errors,
        sides=table.sides,
        cov=table.cov,
        centres=np.array([np.median(values) for values, _ in samples]),
        units=np.array([_spread(*sample) for sample in samples]),
        pivot=np.clip(0, design.min(axis=0), design.max(axis=0)),
        reach=None,
        population=population,
        has_fixed_reach=False,
        x_model=cast(XModel, x_model),
        components=components,
        outliers=outliers,
        most_limits=0 if table.cov is None else int((~is_detected).sum()),
    )
    _check_size(effects, len(design))
    if outliers == "mixture" or x_model == "orthogonal":
        return add_fixed_reach(effects, design)
    return _add_slope_reach(effects) if x_model else effects


def _select_scale_rows(is_detected: Array) -> Array:
    """A limit can lie anywhere beyond its point, so it sets no scale if there are detections to do so."""
    return is_detected if is_detected.sum() > 2 else slice(None)


def _add_slope_reach(effects: Effects) -> Effects:
    """A prior on each slope times its typical error in x, which vanishes as those errors do."""
    errors = [np.median(sd[sd > 0]) if sd.any() else 0.0 for sd in effects.errors.sd[:-1]]
    return replace(effects, reach=np.diag([*errors, 0.0, 0.0, 1.0]) / (REACH * effects.units[-1]))


def add_fixed_reach(effects: Effects, design: Floats) -> Effects:
    """A prior on the rms distance of the relation from the median y, and on the scatter.

    A row far from the rest is scaled down, since the relation may rightly be far from any y out there.
    """
    design = design[_select_scale_rows(effects.is_detected)]
    remoteness = np.ones(len(design))
    for column in design.T:
        distances = abs(column - np.median(column))
        if distances.any():
            remoteness = np.maximum(remoteness, distances / (4 * np.median(distances[distances > 0])))
    weights = len(design) ** -0.5 / remoteness[None]
    (root,) = triangles([design.T, np.full_like(weights, effects.centres[-1])], weights)
    return replace(effects, reach=block_diag(root, [1.0]) / (REACH * effects.units[-1]), has_fixed_reach=True)


def _spread(values: Floats, errors: Floats) -> float:
    """About the median. It counts the errors too, so that it is not zero where the values are all alike."""
    return float(np.hypot(np.sqrt(np.mean((values - np.median(values)) ** 2)), np.median(errors) / 3)) or 1.0


def _check_combination(table: Measurements, errors: Errors, x_model: Any, components: int, outliers: Any) -> None:
    has = {
        f"x_model={x_model!r}": True,
        f"outliers={outliers!r}": True,
        "asymmetric errors": bool(errors.skewed),
        "limits": table.sides is not None,
        "components": components > 1,
        "cov": table.cov is not None,
        "a point with no yerr": not errors.sd[-1].all(),
    }
    for (one, other), reason in CLASHES.items():
        if has.get(one) and has.get(other):
            remedy = "Use the default x_model." if one.startswith("x_model") else "Leave out one, or give yerr for cov."
            raise ValueError(f"{one} does not combine with {other}: {reason}. {remedy}")
    skewed = sum(row < errors.predictors for row in errors.skewed)
    if skewed > MAX_SKEWED_PREDICTORS or (len(errors.skewed) > 3 and errors.correlation is not None):
        raise ValueError(
            f"Asymmetric errors take up to {MAX_SKEWED_PREDICTORS} predictors, counting y as one where the errors are "
            "correlated. Give the least lopsided the mean of their halves."
        )


def _check_ties(exact_values: Floats) -> None:
    tied, counts = np.unique(exact_values, return_counts=True)
    if counts.max(initial=0) > 2:
        raise ValueError(
            f"components does not combine with repeated exact x: a component would shrink onto the {counts.max()} "
            f"values of {tied[counts.argmax()]:g}. Give those a small xerr, or use one component."
        )


def _check_size(effects: Effects, n: int) -> None:
    if effects.cov is not None and n > MAX_CORRELATED_POINTS:
        raise ValueError(
            f"With errors in x or limits, cov can have up to {MAX_CORRELATED_POINTS:,} rows; it has {n:,}. Bin them."
        )
    if n > (most := MAX_VALUES // (effects.cost * (1 + effects.errors.predictors))) and effects.cov is None:
        raise ValueError(
            f"With these measurement options the limit is {most:,} points, and there are {n:,}. Thin the data."
        )

"""The structure of the population of x, derived from the design and its errors."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from slopewise.models.effects import Errors
from slopewise.models.effects.population import PopulationDesign, invert_design
from slopewise.models.numerics import Array, Floats

# A standardised regressor with a smaller rms, given the earlier ones, is collinear with them.
COLLINEARITY_TOLERANCE = 1e-6
REWEIGHTING_STEPS = 4
# A column is computed from others if its residual from them is below this fraction of its error.
DERIVED_RESIDUAL = 0.02
# Errors below this fraction of a column's spread do not attenuate its slope measurably.
NEGLIGIBLE_ERROR = 1e-3
MIN_DEGREES_OF_FREEDOM = 3


def build_population(x: Floats, errors: Errors, *, include_exact: bool) -> PopulationDesign:
    """`x` has shape (n, k)."""
    has_error = errors.sd[:-1] > 0
    columns = [j for j in range(x.shape[1]) if has_error[j].any()]
    is_modelled = np.array([~_find_fixed_entries(x[:, j], has_error[j], x.shape[1] > 1) for j in columns])
    include_exact &= len(columns) < x.shape[1] or not is_modelled.all()
    if include_exact:
        columns, is_modelled = list(range(x.shape[1])), np.ones(has_error.shape, bool)
    exact_columns = [j for j in range(x.shape[1]) if j not in columns]
    origins = np.array([x[rows].mean(axis=0) for rows in is_modelled])

    regressors: list[tuple[int, int]] = []
    estimates: list[float] = []
    scales: list[float] = []
    moments = []
    for index, (column, rows) in enumerate(zip(columns, is_modelled, strict=True)):
        centred, sd = x[rows] - origins[index], errors.sd[column, rows]
        chosen = _select_independent(centred, exact_columns)
        inverse = invert_design(centred[:, chosen])
        slopes = inverse @ centred[:, column]
        residuals = centred[:, column] - centred[:, chosen] @ slopes
        moments.append(_estimate_moments(residuals / np.sqrt(1 - len(chosen) / len(sd)), sd))
        regressors += [(index, exact) for exact in chosen]
        estimates += list(slopes)
        scales += list(np.hypot(moments[-1][0], residuals.std()) * np.sqrt(len(sd)) * np.linalg.norm(inverse, axis=1))
    spreads, typical_errors = np.transpose(moments)
    return PopulationDesign(
        is_modelled=None if is_modelled.all() else is_modelled,
        origins=origins,
        slope_estimates=np.array(estimates),
        slope_scales=np.array(scales),
        spreads=spreads,
        typical_errors=typical_errors,
        columns=tuple(columns),
        regressors=tuple(regressors),
        is_correlated=bool((is_modelled.sum(axis=0) > 1).any()),
        includes_exact=include_exact,
    )


def _find_fixed_entries(values: Floats, has_error: Array, is_plane: bool) -> Array:
    """The exact entries that no continuous population could give: repeated values, and the zeros of an interaction."""
    exact_values = values[~has_error]
    is_discrete = 2 * len(np.unique(exact_values)) <= len(exact_values)
    return ~has_error & (is_discrete | (is_plane & (values == 0)))


def _select_independent(centred: Floats, candidates: Sequence[int]) -> list[int]:
    """The candidate columns that are linearly independent, leaving at least one residual degree of freedom."""
    chosen: list[int] = []
    for column in candidates:
        if np.ptp(centred[:, column]) and len(chosen) + 2 < len(centred):
            block = centred[:, [*chosen, column]]
            if np.linalg.matrix_rank(block / np.linalg.norm(block, axis=0), COLLINEARITY_TOLERANCE) > len(chosen):
                chosen.append(column)
    return chosen


def _estimate_moments(residuals: Floats, sd: Floats) -> tuple[float, float]:
    """The rms of the residuals and of their errors, each row weighted by its information on the variance."""
    spread, error = np.hypot(residuals.std(), np.median(sd)) or 1.0, 0.0
    for _ in range(REWEIGHTING_STEPS):
        weights = 1 / (1 + (sd / spread) ** 2) ** 2
        error = np.sqrt(np.average(sd**2, weights=weights))
        deviations = residuals - np.average(residuals, weights=weights)
        spread = np.hypot(np.sqrt(np.average(deviations**2, weights=weights)), error / 3) or 1.0
    return float(spread), float(error)


def check_independent_errors(x: Floats, errors: Errors) -> None:
    """Refuse an uncertain column that is a product of others, since it shares their errors and has none of its own."""
    sd = errors.sd[:-1]
    for column in reversed(range(x.shape[1])):
        rows = sd[column] > NEGLIGIBLE_ERROR * x[:, column].std()
        if not rows.any():
            continue
        centred = x[rows] - x[rows].mean(axis=0)
        others = [j for j in range(x.shape[1]) if j != column]
        for first, second in combinations_with_replacement(others, 2):
            if not sd[[first, second]][:, rows].any():
                continue
            product = centred[:, first] * centred[:, second]
            terms = np.column_stack([centred[:, first], centred[:, second], product - product.mean()])
            residuals = centred[:, column] - terms @ (invert_design(terms) @ centred[:, column])
            is_testable = len(terms) > terms.shape[1] + MIN_DEGREES_OF_FREEDOM and np.ptp(centred[:, column]) > 0
            if is_testable and (abs(residuals) < DERIVED_RESIDUAL * sd[column, rows]).all():
                sources = f"column {first}" if first == second else f"columns {first} and {second}"
                raise ValueError(
                    f"Column {column} of x is computed from {sources}, as an interaction or a power is, so its xerr "
                    "is not an independent error. For a slope in each group, give the columns x * group and "
                    "x * (1 - group), each with an xerr of zero outside its group. Otherwise set xerr to zero."
                )

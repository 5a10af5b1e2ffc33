"""Logarithms of measurements, with their errors."""

from typing import Any, NamedTuple

import numpy as np

from slopewise.arguments import refuse, rows
from slopewise.columns import column
from slopewise.error_bars import halves_of
from slopewise.limits import in_words, sides_of
from slopewise.models.numerics import Array, Floats
from slopewise.named_table import NamedTable
from slopewise.naming import check_choice
from slopewise.precision import check_spacing
from slopewise.quantities import check_error_unit, stack_quantities
from slopewise.row_labels import check_row_labels

# Below this, the bias correction is under the resolution of float64.
MIN_RELATIVE_ERROR = 1e-9
# The bias correction is an asymptotic series in 1 / (signal-to-noise ratio). Below this ratio it is held constant.
MIN_SERIES_RATIO = 2.0
# A ratio is an outlier if it is this many sds from the median, and also this fraction of the median.
OUTLIER_SDS, MIN_OUTLIER_FRACTION = 4.0, 0.1


class Logarithm(NamedTuple):
    """Each has an entry for every row. `errors` is (minus, plus), or None if there were none.

    `limits` holds "upper", "lower" and "". `near_zero` marks the rows that were dropped or made limits.
    """

    values: Floats
    errors: tuple[Floats, Floats] | None
    limits: Array
    near_zero: Array


def log10(
    values: Any,
    errors: Any = None,
    *,
    limits: Any = None,
    near_zero: str = "refuse",
    symmetric: bool = False,
    data: Any = None,
) -> Logarithm:
    """The logarithm of each value, with its errors.

    For Gaussian errors the logarithms are corrected so that a fit to them is unbiased. Asymmetric errors become the
    distances to the logarithms of the error bar's ends.

    Args:
        errors: As for `yerr`: one number, a column, or (minus, plus).
        limits: As for `line`. They are handed on, with any new ones.
        near_zero: What becomes of a value at or below zero, or within its error of zero. "refuse" raises an error,
            "drop" makes it NaN, and "limit" makes it an upper limit at its own error bar, where the test was set.
        symmetric: Propagate asymmetric errors and limits to first order, as error / (value ln 10). Only values at or
            below zero are then near it.
        data: A table, whose columns the other arguments may name.
    """
    check_choice("choice for near_zero", near_zero, ("refuse", "drop", "limit"))
    name = repr(values) if isinstance(values, str) else "values"
    table = None if data is None else NamedTable(data)
    columns = {"values": values, "errors": errors, "limits": limits}
    if table is not None:
        columns = table.get_raw_columns(columns)
    check_row_labels(columns, columns["values"])
    values, sides = (
        table.measured(values) if table and isinstance(values, str) else (stack_quantities(name, values), None)
    )
    check_error_unit("errors", errors, name, values)
    if table is not None:
        errors, limits = table.resolved(errors), table.limits(limits, sides)
    return logarithm(name, values, errors, limits, near_zero, symmetric)


def logarithm(name: str, given: Any, errors: Any, limits: Any, near_zero: str, symmetric: bool) -> Logarithm:
    """`name` is what to call the values in a message."""
    values = column(name, given)
    halves = list(halves_of(f"The error of {name}", 0.0 if errors is None else errors, given, len(values)).values())
    sides = np.zeros(len(values)) if limits is None else sides_of(limits)
    if any(len(each) != len(values) for each in (*halves, sides)):
        raise ValueError(f"The lengths differ: {name} has {len(values):,} values. Give an error or a limit for each.")
    # A limit's error is only the half that reaches past it.
    minus, plus = np.where(sides > 0, 0, halves[0]), np.where(sides < 0, 0, halves[-1])
    refuse(((minus < 0) | (plus < 0)) & ~np.isnan(values), f"The error of {name} is negative", "It is a distance.")
    check_spacing(name, given, values, (minus + plus) / 2)
    is_gaussian = np.allclose(halves[0], halves[-1], rtol=1e-6, atol=0, equal_nan=True)

    is_near = (values <= 0) | ((values <= minus) & (not symmetric))
    if near_zero == "refuse" and is_near.any():
        _refuse_near(name, values, is_near)
    if near_zero == "limit":
        refuse(
            is_near & ~((minus > 0) & (sides == 0)),
            f"{name} is near zero, and is no detection with an error bar to set a limit at,",
            "Use near_zero='drop', or leave those rows out.",
        )
        values, plus = np.where(is_near, minus, values), np.where(is_near, minus, plus)
        minus, sides = np.where(is_near, 0, minus), np.where(is_near, 1, sides)
    else:
        values = np.where(is_near, np.nan, values)
    with np.errstate(invalid="ignore"):  # an infinite value is refused by the model, with its row
        minus, plus = minus / values, plus / values
        is_corrected = is_gaussian & (sides == 0) & (plus > MIN_RELATIVE_ERROR) & np.isfinite(plus)
        logarithms, relative_errors = np.log10(values), plus[is_corrected]
        minus, plus = (minus, plus) if symmetric else (-np.log1p(-minus), np.log1p(plus))
    if is_corrected.any():
        shift, sd = _correct_bias(relative_errors)
        logarithms[is_corrected] += shift / np.log(10)
        minus[is_corrected] = plus[is_corrected] = sd
    minus, plus = np.where(sides > 0, plus, minus) / np.log(10), np.where(sides < 0, minus, plus) / np.log(10)
    return Logarithm(logarithms, None if errors is None else (minus, plus), in_words(sides), is_near)


def _correct_bias(relative_errors: Floats) -> tuple[Floats, Floats]:
    """The shift and the sd of ln v, for v ~ Normal(μ, e), that make a weighted fit unbiased. r is e / v.

    ln v is low by r² / 2 on average. A weight of 1 / r² favours upward fluctuations, which by Stein's lemma raises a
    fit by 2 r². The measured signal-to-noise ratios have unit variance about the true ones, so the James-Stein
    estimator shrinks them toward their mean by a factor B, and leaves a bias of (2 B − 1/2) r². With one true ratio B
    is near 0, and the weights are free of noise. With a wide range of ratios B is near 1.

    At the next order the variance is r² (1 + k r²), with k = 5/2 at B = 0 and 7/2 at B = 1, so 3 is used. The r⁴ term
    of the shift is then 3/4 at B = 0 and 1/4 − 2 k at B = 1, and is interpolated.
    """
    ratios, shrinkage = _shrink_ratios(1 / relative_errors)
    variance = np.maximum(ratios, MIN_SERIES_RATIO) ** -2.0
    shift = (0.5 - 2 * shrinkage) * variance + (0.75 - 6.5 * shrinkage) * variance**2
    return shift, np.sqrt(1 + 3 * variance) / ratios


def _shrink_ratios(ratios: Floats) -> tuple[Floats, Floats]:
    """The James-Stein estimates and each one's factor B. An outlying ratio is not shrunk, so it keeps its error."""
    median = np.median(ratios)
    distances = abs(ratios - median)
    robust_sd = 1.4826 * np.median(distances)
    is_pooled = (ratios > 1) & (distances <= max(OUTLIER_SDS * robust_sd, MIN_OUTLIER_FRACTION * median))
    pooled = ratios[is_pooled]
    if (degrees_of_freedom := len(pooled) - 3) <= 0:
        return ratios, np.ones_like(ratios)
    factor = 1 - degrees_of_freedom / max(len(pooled) * pooled.var(), degrees_of_freedom)
    shrinkage = np.where(is_pooled, factor, 1)
    return shrinkage * ratios + (1 - shrinkage) * pooled.mean(), shrinkage


def _refuse_near(name: str, values: Floats, is_near: Array) -> None:
    faults = {"at or below zero": values <= 0, "within its error of zero": is_near & (values > 0)}
    found = ", and ".join(f"{fault} in {rows(flags)}" for fault, flags in faults.items() if flags.any())
    first_order = " symmetric=True accepts any value above zero." * bool((values[is_near] > 0).any())
    raise ValueError(
        f"{name} is {found}, so its logarithm or error bar has no lower end. near_zero='limit' makes such a y an upper "
        f"limit. near_zero='drop' leaves the rows out, which biases a fit if they are the faint ones.{first_order}"
    )

"""Checks that rounding to float32 or float16 has not changed the data by enough to move a fit."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from slopewise.columns import table_columns
from slopewise.models.numerics import Array, Floats

# Rounding to a spacing s adds a variance of s² / 12. At half an error bar that is 2% of the variance.
MAX_SPACING_PER_ERROR = 0.5
MAX_SPACING_PER_SD = 0.1
# A fitted scatter below this fraction of the sd of y is zero for any purpose, so rounding may account for it.
NEGLIGIBLE_SCATTER = 1e-5
# Rounding leaves this many trailing bits zero by chance once in 65,536 times.
EXACT_BITS = 16


class RoundedColumn(NamedTuple):
    """`values` are float64, and `dtype` is the narrower type that the user stored them in, if any."""

    name: str
    values: Floats
    dtype: np.dtype[Any] | None


def get_narrow_dtype(values: Any) -> np.dtype[Any] | None:
    """float32 or float16, if an array, a column or a list has that type. Otherwise None."""
    if isinstance(values, list | tuple):
        return get_narrow_dtype(values[0]) if values else None
    dtype = getattr(values, "dtype", None)
    dtype = getattr(dtype, "numpy_dtype", dtype)  # pandas' nullable and Arrow types
    if dtype is not None and not isinstance(dtype, np.dtype):
        dtype = np.asarray(values[:0]).dtype  # polars
    return dtype.newbyteorder("=") if dtype is not None and dtype.kind == "f" and dtype.itemsize < 8 else None


def get_spacing(values: Floats, dtype: np.dtype[Any] | None) -> Floats:
    """The gap between adjacent numbers of `dtype` at each value. Zero for values such as 1, 2, 3, which are exact."""
    if dtype is None:
        return np.zeros_like(values)
    narrow = np.where(np.isfinite(values), abs(values), 0).astype(dtype)
    bits = int(np.bitwise_or.reduce(narrow.view(f"u{dtype.itemsize}"), axis=None))
    trailing_zeros = (bits & -bits).bit_length() - 1
    if not bits or (trailing_zeros and trailing_zeros * len(np.unique(narrow)) >= EXACT_BITS):
        return np.zeros_like(values)
    return np.spacing(narrow).astype(np.float64)


def split_predictors(name: str, given: Any, x: Floats) -> list[RoundedColumn]:
    """Each column of `x`, shape (n,) or (n, k), with the type that it had in the user's argument `given`."""
    if columns := table_columns(given):
        return [
            RoundedColumn(f"{name}[{key!r}]", values, get_narrow_dtype(columns[key]))
            for key, values in zip(columns, x.T, strict=True)
        ]
    dtype = get_narrow_dtype(given)
    return [RoundedColumn(name, values, dtype) for values in (x.T if x.ndim == 2 else [x])]


def check_precision(
    xs: Sequence[RoundedColumn],
    y: RoundedColumn,
    yerr: Floats,
    xerr: Sequence[Array] = (),
    *,
    scatter: bool,
    relation: Callable[[Floats], Floats] | None = None,
) -> None:
    """Refuses a column whose rounding is not small beside its own sd and beside the noise in y.

    Args:
        yerr: Each point's standard deviation. `xerr` has one such array for each of `xs`, or none.
        relation: A nonlinear mean function of x, shape (n, k). Without it, dy/dx is taken as sd(y) / sd(x).
    """
    if y.dtype is None and all(column.dtype is None for column in xs):
        return
    table = np.column_stack([*(column.values for column in xs), y.values, yerr, *xerr])
    table = table[np.isfinite(table).all(axis=1)]
    if not len(table):
        return
    count, sds = len(xs), table.std(axis=0)
    slopes = np.divide(sds[count], sds[: count + 1], out=np.zeros(count + 1), where=sds[: count + 1] > 0)
    slopes[count] = 1
    variance = table[:, count + 1] ** 2 + table[:, count + 2 :] ** 2 @ slopes[: len(xerr)] ** 2
    for index, column in enumerate([*xs, y]):
        spacing = get_spacing(table[:, index], column.dtype)
        if not spacing.any():
            continue
        if 0 < MAX_SPACING_PER_SD * sds[index] < np.median(spacing) and (index < count or scatter):
            _refuse_rounding(column.name, column.dtype, spacing, f"its standard deviation of {sds[index]:.3g}")
        shift = spacing * slopes[index]
        if relation is not None and index < count:
            # The start may have any amplitude, so the curve is scaled to the data.
            mean = np.nan_to_num(relation(table[:, :count]))
            moved = np.nan_to_num(relation(table[:, :count] + np.outer(spacing, np.arange(count) == index)))
            shift = (moved - mean) * sds[count] / mean.std() if mean.std() > 0 else shift
        noise = np.maximum(variance, (NEGLIGIBLE_SCATTER * sds[count]) ** 2) if scatter else variance
        if _is_coarse(shift, noise) and not (
            scatter and not _is_coarse(shift, np.maximum(noise, _get_residual_variance(table[:, : count + 1])))
        ):
            _refuse_rounding(column.name, column.dtype, spacing, "the errors")


def check_spacing(name: str, given: Any, values: Floats, errors: Floats) -> None:
    """Refuses `values` if the type of the user's argument `given` is too coarse for their `errors`."""
    if (dtype := get_narrow_dtype(given)) is not None and _is_coarse(spacing := get_spacing(values, dtype), errors**2):
        _refuse_rounding(name, dtype, spacing, "the errors")


def _is_coarse(spacing: Floats, variance: Floats) -> bool:
    """Whether rounding adds over 2% to χ². Points with no variance are ignored."""
    spacing, variance = np.broadcast_arrays(spacing, variance)
    ratios = spacing[variance > 0] ** 2 / variance[variance > 0]
    return bool(ratios.size and ratios.mean() > MAX_SPACING_PER_ERROR**2)


def _get_residual_variance(table: Floats) -> float:
    """Of the last column, about its least-squares plane in the others."""
    centred = table - table.mean(axis=0)
    design = centred[:, :-1] / np.where((sds := centred[:, :-1].std(axis=0)) > 0, sds, 1)
    return float(np.var(centred[:, -1] - design @ np.linalg.lstsq(design, centred[:, -1])[0]))


def _refuse_rounding(name: str, dtype: object, spacing: Floats, reference: str) -> NoReturn:
    raise ValueError(
        f"{name} is {dtype}, which rounds it in steps of {spacing.max():.3g}: too coarse for {reference}. Create it "
        "as float64, for example with np.array instead of jnp.array, or subtract an offset before it is rounded. If "
        "the rounded values are the true ones, give .astype(np.float64)."
    )

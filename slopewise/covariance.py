"""A covariance matrix, checked and factored."""

from math import prod
from typing import Any, NoReturn

import numpy as np
from scipy.linalg.lapack import dpotrf

from slopewise.arguments import LARGEST, numbers, refuse, shape_of
from slopewise.models import CorrelatedNoise
from slopewise.models.numerics import Array, Floats

MAX_POINTS = 10_000
# As a difference between two correlations. Single precision, or six printed digits, stay within it.
ASYMMETRY = 1e-5
# A point whose variance the earlier ones explain to within this share has none of its own.
SINGULAR = 1e-13
BLOCK = 256


def square(values: Any, n: int) -> Floats:
    if (shape := shape_of(values)) != (n, n):
        hint = " Reshape it." if prod(shape) in (n**2, n**2 + 1) else " Give error bars as yerr." * (len(shape) < 2)
        if len(shape) == 2 and shape[0] == shape[1] < min(n, 10):
            hint = f" For each point's own covariance of x and y, give shape {(n, *shape)}."
        raise ValueError(f"cov must have shape {(n, n)}, a row and a column for each point; got shape {shape}.{hint}")
    if n > MAX_POINTS:
        raise ValueError(
            f"cov has {n:,} rows, and the limit is {MAX_POINTS:,}. Bin the data, or give independent errors as yerr."
        )
    return numbers("cov", values)


def errors_of(cov: Floats) -> Floats:
    """Each point's own error bar, which is NaN for a missing row."""
    refuse(cov.diagonal() < 0, "cov is not positive definite: its diagonal is negative", "A variance is a square.")
    return np.sqrt(cov.diagonal())


def correlated_noise(cov: Floats, kept: Array, scatter: bool) -> CorrelatedNoise | None:
    """The noise of the rows that are kept, or None if their errors are independent after all."""
    rows = np.flatnonzero(kept)
    cov = cov if kept.all() else cov[np.ix_(rows, rows)]
    if np.count_nonzero(cov[:1, 1:]) == 0 and np.count_nonzero(cov) == np.count_nonzero(cov.diagonal()):
        return None
    if (zero := np.flatnonzero(cov.diagonal() < LARGEST**-2)).size:
        _refuse_indefinite(f"row {rows[zero[0]]} (counting from 0) has no variance")
    _check_entries(cov, rows)
    # The transpose is in LAPACK's order, and its upper factor is the lower factor of the original.
    factor, failed_at = dpotrf(cov.T, clean=True)
    thin = np.flatnonzero(factor.diagonal() ** 2 < SINGULAR * cov.diagonal())
    if failed_at or thin.size:
        k = failed_at - 1 if failed_at else thin[0]
        correlations = cov[k, :k] / np.sqrt(cov[k, k] * cov.diagonal()[:k])
        j = abs(correlations).argmax()
        if abs(correlations[j]) > 1 - SINGULAR:
            _refuse_indefinite(
                f"rows {rows[j]} and {rows[k]} (counting from 0) have a correlation of {correlations[j]:.6g}"
            )
        _refuse_indefinite(f"some combination of the rows up to {rows[k]} (counting from 0) has no positive variance")
    return CorrelatedNoise.of(cov, factor.T, scatter)


def _check_entries(cov: Floats, rows: Array) -> None:
    """A block at a time, so that reading the transpose stays in the processor's cache."""
    unit = cov.diagonal() ** -0.5
    for i in range(0, len(cov), BLOCK):
        for j in range(0, i + 1, BLOCK):
            down, across = slice(i, i + BLOCK), slice(j, j + BLOCK)
            with np.errstate(all="ignore"):
                is_fine = abs(cov[down, across] - cov[across, down].T) * unit[across] <= ASYMMETRY / unit[down, None]
            if not is_fine.all():
                a, b = np.argwhere(~is_fine)[0] + (i, j)
                found = f"cov[{rows[a]}, {rows[b]}] is {cov[a, b]:g} and cov[{rows[b]}, {rows[a]}] is {cov[b, a]:g}"
                if np.isfinite([cov[a, b], cov[b, a]]).all():
                    raise ValueError(f"cov is not symmetric: {found}. Give the whole matrix, with both triangles.")
                raise ValueError(f"cov is missing or infinite: {found}. Only a NaN on its diagonal leaves a row out.")


def _refuse_indefinite(cause: str) -> NoReturn:
    raise ValueError(
        f"cov is not positive definite: {cause}. If it holds only the systematic errors, add the statistical ones: "
        "cov + np.diag(yerr**2)."
    )

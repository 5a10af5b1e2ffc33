"""Columns of measurements, checked and with their incomplete rows left out."""

from typing import Any, NamedTuple

import numpy as np

from slopewise import covariance
from slopewise.arguments import LARGEST, check_magnitude, refuse
from slopewise.error_bars import ErrorBars
from slopewise.limits import sides_of
from slopewise.models import IndependentNoise
from slopewise.models.effects import Errors
from slopewise.models.noise import Noise
from slopewise.models.numerics import Array, Floats

# Errors whose correlation matrix has an eigenvalue below this are as good as one error.
SINGULAR = 1e-9
# Past this many rows, a quick look at all the columns together would save no time, and take memory.
FEW_ROWS = 10_000


class Measurements(NamedTuple):
    """Finite float64 values for each point. `kept` marks which of the user's rows they are.

    `errors` is None where `noise` says all there is to say, and `sides` where no point is a limit.
    """

    x: Floats
    y: Floats
    noise: Noise
    kept: Array
    errors: Errors | None
    sides: Floats | None
    cov: Floats | None


def measurements(x_name: str, x: Floats, y: Floats, bars: ErrorBars, limits: Any, *, scatter: bool) -> Measurements:
    if limits is None and _is_ordinary(x, y, bars):
        return Measurements(x, y, IndependentNoise(bars.in_y["yerr"]), np.ones(len(y), bool), None, None, None)
    sides = None if limits is None else sides_of(limits)
    columns = {x_name: x, "y": y} | bars.in_y | bars.in_x | bars.with_y
    given = columns if sides is None else columns | {"limits": sides}
    if len(set(map(len, given.values()))) > 1:
        lengths = ", ".join(f"{name} has {len(values):,}" for name, values in given.items())
        hint = f" Is {x_name} transposed? It needs a row for each point." if x.shape[1:] == y.shape else ""
        raise ValueError(f"The lengths differ: {lengths}. Give one value for each point.{hint}")
    if sides is not None:
        columns |= _at_limits(bars, sides, ~np.isnan(y) & ~_in_any_column(np.isnan(x)), scatter)
    for name in bars.with_y:
        # An error of zero is correlated with nothing, so there a missing correlation costs no row.
        has_error = _has_error(bars, columns)
        columns[name] = np.where(has_error[:, :-1] & has_error[:, -1:], columns[name], 0)

    kept = ~np.any([_in_any_column(np.isnan(values)) for values in columns.values()], axis=0)
    for name, values in columns.items():
        if len(values) and np.isnan(values).all():
            raise ValueError(f"Too few points: {name} is missing in every row.")
        refuse(kept & _in_any_column(np.isinf(values)), f"{name} is infinite", "Set it to NaN to leave a row out.")
    _check_errors(bars, columns, kept, scatter)
    correlation = _correlation(bars, columns, kept)
    columns = {name: values if kept.all() else values[kept] for name, values in columns.items()}
    for name in (x_name, "y", *bars.in_y, *bars.in_x):
        check_magnitude(name, columns[name])

    in_y, in_x = ([columns[name] for name in names] for names in (bars.in_y, bars.in_x))
    errors = None
    if in_x or not np.array_equal(in_y[0], in_y[-1]):
        minus, plus = (np.vstack([*(half.T for half in in_x[end:][:1]), in_y[end]]) for end in (0, -1))
        errors = Errors.of(minus, plus, correlation)
    noise: Noise = IndependentNoise(in_y[0] if errors is None else errors.sd[-1])
    sides = sides[kept] if sides is not None and sides[kept].any() else None
    cov = None
    if bars.cov is not None:
        is_hard = np.zeros(len(noise.sd), bool) if sides is None else (sides != 0) & (noise.sd == 0)
        has_error = kept.copy()
        has_error[kept] = ~is_hard
        if correlated := covariance.correlated_noise(bars.cov, has_error, scatter):
            noise, cov = (noise, np.zeros((len(is_hard),) * 2)) if is_hard.any() else (correlated, correlated.cov)
            if is_hard.any():
                cov[np.ix_(~is_hard, ~is_hard)] = correlated.cov
    return Measurements(columns[x_name], columns["y"], noise, kept, errors, sides, cov)


def _is_ordinary(x: Floats, y: Floats, bars: ErrorBars) -> bool:
    """Whether there are only errors in y, and nothing to refuse or leave out. Finding out what takes far longer."""
    if bars.in_x or (sd := bars.in_y.get("yerr")) is None or not 0 < len(x) == len(y) == len(sd) <= FEW_ROWS:
        return False
    sizes = abs(np.concatenate([x.T.reshape(-1, len(y)), y[None], sd[None]])).max(axis=1)
    return all(1 / LARGEST <= size <= LARGEST for size in (*sizes.tolist(), sd[sd.argmin()]))


def _at_limits(bars: ErrorBars, sides: Floats, is_present: Array, scatter: bool) -> dict[str, Floats]:
    """A limit's noise is the half that reaches past it. Where that is missing it has none, and its row stays."""
    halves = list(bars.in_y.values())
    noise = np.where(sides > 0, halves[-1], halves[0])
    is_hard = (sides != 0) & (np.isnan(noise) | (noise == 0))
    if not scatter:
        refuse(
            is_hard & is_present,
            f"A limit has no {'variance in cov' if 'cov' in bars.in_y else 'yerr'}",
            "Give it the noise of its measurement, or use scatter=True, which makes it a hard limit.",
        )
    return {name: np.where(sides == 0, half, np.where(is_hard, 0, noise)) for name, half in bars.in_y.items()}


def _check_errors(bars: ErrorBars, columns: dict[str, Floats], kept: Array, scatter: bool) -> None:
    for name in (*bars.in_y, *bars.in_x):
        errors = columns[name].reshape(len(kept), -1) if len(kept) else np.empty((0, 1))
        remedy = "An error is a standard deviation; NaN leaves a row out."
        if name.endswith("[0]"):
            remedy = "Give both halves as positive distances from the value: 5 +2/−0.5 is (0.5, 2)."
        refuse(kept[:, None] & (errors < 0), f"{name} is negative", remedy)
        is_tiny = kept[:, None] & (errors > 0) & (errors < 1 / LARGEST)
        refuse(is_tiny, f"{name} gives an error below {1 / LARGEST:g}", "Use other units.")
    if not scatter:
        refuse(
            kept & np.all([columns[name] == 0 for name in bars.in_y], axis=0),
            "cov is not positive definite: its diagonal is zero" if "cov" in bars.in_y else "yerr is zero",
            "With no scatter, such a point would have infinite weight. Give it an error, or use scatter=True.",
        )


def _has_error(bars: ErrorBars, columns: dict[str, Floats]) -> Array:
    """For each predictor and then y, shape (n, k + 1)."""
    return np.column_stack([np.any([columns[name] > 0 for name in names], axis=0) for names in (bars.in_x, bars.in_y)])


def _correlation(bars: ErrorBars, columns: dict[str, Floats], kept: Array) -> Floats | None:
    """Shape (k + 1, k + 1, kept rows), or None if all are zero. An error of zero is correlated with nothing."""
    if not bars.with_y and bars.among_x is None:
        return None
    is_live = _has_error(bars, columns) & kept[:, None]
    found = np.zeros((*is_live.shape, is_live.shape[1]))
    if bars.among_x is not None:
        found[:, :-1, :-1] = bars.among_x
    for name in bars.with_y:
        refuse(kept[:, None] & (abs(columns[name]) >= 1), f"{name} is not between −1 and 1", "It is a correlation.")
        found[:, :-1, -1] = found[:, -1, :-1] = columns[name]
    is_diagonal = np.eye(is_live.shape[1], dtype=bool)
    found = np.where(is_live[:, :, None] & is_live[:, None] & ~is_diagonal, found, is_diagonal)
    refuse(
        np.linalg.eigvalsh(found)[:, 0] < SINGULAR,
        "The covariance of a point's errors is not positive definite",
        "Its correlations are too strong to hold together.",
    )
    return np.ascontiguousarray(found[kept].T) if found[:, ~is_diagonal].any() else None


def _in_any_column(flags: Array) -> Array:
    return flags.any(axis=1) if flags.ndim > 1 else flags

"""The options `yerr`, `xerr`, `xycorr` and `cov`, in any of their shapes, turned into columns."""

from math import prod
from typing import Any, NamedTuple

import numpy as np

from slopewise import covariance
from slopewise.arguments import numbers, refuse, shape_of
from slopewise.columns import column, table_columns
from slopewise.models.layout import has_units, in_order_of
from slopewise.models.numerics import Floats
from slopewise.provenance import Label, linear_unit
from slopewise.quantities import convert_units
from slopewise.tables.units import FRACTION

MAX_UNCERTAIN_PREDICTORS = 8


class ErrorBars(NamedTuple):
    """Each dict is keyed by what to call a column in a message. Two entries are the minus and plus halves.

    `in_y` holds columns (n,), and `in_x` and `with_y` (n, k). `among_x` (n, k, k) and `with_y` are correlations.
    """

    in_y: dict[str, Floats]
    in_x: dict[str, Floats]
    with_y: dict[str, Floats]
    among_x: Floats | None = None
    cov: Floats | None = None


def error_bars(x: Any, y: Any, shape: tuple[int, ...], yerr: Any, cov: Any, xerr: Any, xycorr: Any) -> ErrorBars:
    """`x` and `y` are as the user gave them, for their units. `shape` is that of x, with y's length."""
    n, k = shape[0], prod(shape[1:])
    for name, value in (("yerr", yerr), ("xerr", xerr), ("xycorr", xycorr)):
        if isinstance(value, bool):
            raise ValueError(f"{name} must be numbers; got {value}. Options go by name, as in scatter=True.")
    if len(shape_of(cov)) == 3:
        if any(each is not None for each in (yerr, xerr, xycorr)):
            raise ValueError("A cov for each point holds all of its errors. Leave out yerr, xerr and xycorr.")
        _check_predictors(k)
        sd, correlation = _for_each_point("cov", cov, (n, k + 1, k + 1))
        in_x, with_y = {"cov's x": sd[:, :k]}, {"cov's correlation": correlation[:, :k, k]}
        return ErrorBars({"cov": sd[:, k]}, in_x, with_y, correlation[:, :k, :k])
    if yerr is not None and cov is not None:
        raise ValueError("Give yerr or cov, not both. If they are separate errors, add them: cov + np.diag(yerr**2).")
    if cov is None:
        in_y = halves_of("yerr", 0.0 if yerr is None else yerr, y, n)
    else:
        cov = covariance.square(in_units_of(y, cov, "cov", 2), n)
        in_y = {"cov": covariance.errors_of(cov)}
    if xycorr is not None and cov is not None:
        raise ValueError("xycorr and cov do not combine: the y errors of a cov are already shared between points.")
    if xycorr is not None and (xerr is None or yerr is None):
        raise ValueError("xycorr is the correlation of the errors in x and y, so it needs both xerr and yerr.")
    if xerr is None:
        return ErrorBars(in_y, {}, {}, cov=cov)
    if k > MAX_UNCERTAIN_PREDICTORS and not numbers("xerr", xerr).any():
        return ErrorBars(in_y, {}, {}, cov=cov)
    _check_predictors(k)
    among_x = None
    if len(shape) == 1 or (k == 1 and len(shape_of(xerr)) < 2):
        in_x = {name: values[:, None] for name, values in halves_of("xerr", xerr, _columns_of(x)[0], n).items()}
    elif len(shape_of(xerr)) == 3 and not isinstance(xerr, tuple) and (n == 2 or shape_of(xerr) != (2, n, k)):
        sd, among_x = _for_each_point("xerr", xerr, (n, k, k))
        in_x = {"xerr": sd}
    else:
        in_x = _for_several(xerr, x, n, k)
    return ErrorBars(
        in_y, in_x, {} if xycorr is None else {"xycorr": _rows_of("xycorr", xycorr, None, n, k)}, among_x, cov
    )


def _check_predictors(k: int) -> None:
    if k > MAX_UNCERTAIN_PREDICTORS:
        raise ValueError(
            f"Errors in x take up to {MAX_UNCERTAIN_PREDICTORS} predictors, exact ones too, and x has {k}."
        )


def halves_of(name: str, errors: Any, like: Any, n: int) -> dict[str, Floats]:
    """Of two points, a pair of numbers has one for each."""
    shape = shape_of(errors)
    is_tuple = isinstance(errors, tuple) and len(errors) == 2 and (n != 2 or any(map(shape_of, errors)))
    if is_tuple or (n != 2 and shape in ((2, n), (2, 1))):
        halves = {f"{name}[{k}]": half[0] if shape == (2, 1) else half for k, half in enumerate(_pair(errors))}
    elif len(shape) == 2 and shape[0] == n and shape[1] in (2, n):
        hints = ["a covariance matrix as cov="] * (shape[1] == n and name == "yerr")
        hints += [f"asymmetric errors as {name}=(minus, plus)"] * (shape[1] == 2 or not hints)
        raise ValueError(f"{name} has shape {shape}. Give {', or '.join(hints)}.")
    else:
        halves = {name: errors}
    halves = {key: in_units_of(like, half, key, 1) for key, half in halves.items()}
    return {
        key: column(key, half) if shape_of(half) else np.full(n, numbers(key, half)) for key, half in halves.items()
    }


def _pair(errors: Any) -> Any:
    return (errors.iloc[0], errors.iloc[1]) if hasattr(errors, "iloc") else errors


def _for_several(errors: Any, x: Any, n: int, k: int) -> dict[str, Floats]:
    is_pair = isinstance(errors, tuple) and len(errors) == 2
    if is_pair and k == 2 and all(shape_of(half) in ((), (n,)) and not table_columns(half) for half in errors):
        raise ValueError(
            "This xerr could be (minus, plus), or an error for each of the two predictors. For the second, give a list "
            "of two numbers or np.column_stack(xerr). For the first, give each half the shape (n, 2)."
        )
    if is_pair or (len(shape_of(errors)) == 3 and len(errors) == 2):
        return {f"xerr[{j}]": _rows_of(f"xerr[{j}]", half, x, n, k) for j, half in enumerate(errors)}
    return {"xerr": _rows_of("xerr", errors, x, n, k)}


def _rows_of(name: str, values: Any, x: Any, n: int, k: int) -> Floats:
    """Shape (n, k), from that, or a number for each predictor, or one for all. Tables pair up by their headings if they
    share any, and otherwise by position."""
    headings, like = tuple(table_columns(x)), _columns_of(x)

    def convert(reference: Any, column: Any) -> Any:
        if reference is not None:
            return in_units_of(reference, column, name, 1)
        return column if Label.of(name, column).unit == FRACTION else convert_units(name, column, "")

    if own := table_columns(values):
        keys = headings if set(headings) == set(own) else tuple(own)
        if any(key in headings and headings.index(key) != j for j, key in enumerate(keys)):
            raise ValueError(f"{name} has the columns {list(own)}, and x has {list(headings)}. Put them in one order.")
        parts = [numbers(name, convert(like[j % len(like)], own[key])) for j, key in enumerate(keys)]
        if len({len(part) for part in parts if part.ndim}) > 1:
            raise ValueError(f"The columns of {name} differ in length. Give one value for each point.")
        found = np.stack(np.broadcast_arrays(*parts), axis=-1)
    elif headings and has_units(values):
        units = [Label.of(name, each).unit for each in like]
        found = numbers(name, convert_units(name, values, units, is_difference=True))
    else:
        found = numbers(name, convert(x, in_order_of(headings, values, name)))
    if k == 1 and found.ndim == 1 and len(found) > 1:
        found = found[:, None]
    if found.shape not in ((), (k,)) and found.shape[1:] != (k,):
        raise ValueError(
            f"{name} must have shape {(n, k)}, or {(k,)} for one value for each predictor; got shape {found.shape}. "
            "Give zeros for a predictor that is exact."
        )
    return found if found.ndim == 2 else np.full((n, k), found)


def _columns_of(x: Any) -> list[Any]:
    return list(table_columns(x).values()) or [x]


def _for_each_point(name: str, values: Any, shape: tuple[int, int, int]) -> tuple[Floats, Floats]:
    """The sds and the correlations of a stack of covariance matrices."""
    if shape_of(values) != shape:
        order = "each predictor and then y" if name == "cov" else "each predictor"
        raise ValueError(
            f"A covariance for each point, as {name}, must have shape {shape}, with a row and a column for {order}; "
            f"got shape {shape_of(values)}."
        )
    if has_units(values):
        raise ValueError(f"Give {name} as plain numbers, in the units of x and y.")
    cov = numbers(name, values)
    variances = cov.diagonal(axis1=1, axis2=2)
    refuse(variances < 0, f"{name} has a negative variance", "A variance is a square.")
    refuse(np.isinf(cov), f"{name} is infinite", "Set it to NaN to leave a row out.")
    sd = np.sqrt(variances)
    scale = sd[:, :, None] * sd[:, None]
    refuse((scale == 0) & (abs(cov) > 0), f"{name} has a covariance where there is no variance", "Set it to zero.")
    correlation = np.divide(cov, scale, out=np.zeros_like(cov), where=scale > 0)
    refuse(abs(correlation - correlation.mT) > covariance.ASYMMETRY, f"{name} is not symmetric", "Give both triangles.")
    sd[np.isnan(correlation).any(axis=(1, 2))] = np.nan
    return sd, np.nan_to_num(correlation + correlation.mT) / 2


def in_units_of(like: Any, errors: Any, name: str, power: int) -> Any:
    """Astropy quantities lose their units as arrays, so errors in other units are converted first."""
    if isinstance(errors, list | tuple) and has_units(errors):
        return [numbers(name, in_units_of(like, entry, name, power)) for entry in errors]
    noted = [_noted_unit(each) for each in (like, errors)]
    stated = [Label.of("", each).unit or note for each, note in zip((like, errors), noted, strict=True)]
    if any(noted) and all(stated) and stated[0] != stated[1]:
        raise ValueError(
            f"{name} was read in '{stated[1]}', and its values in '{stated[0]}'. To have it converted, name both "
            "columns and give the table as data=. If you have converted it, give it as .to_numpy()."
        )
    if stated[1] in ("%", FRACTION) and stated[0] != stated[1]:
        raise ValueError(
            f"{name} is in '%', and its values are not. Give it in their unit: for a relative error of 5%, that is "
            "0.05 times the value."
        )
    unit, error_unit = (linear_unit(getattr(each, "unit", None)) for each in (like, errors))
    if not (hasattr(unit, "to") and hasattr(error_unit, "to")) or (power == 1 and unit == error_unit):
        return errors
    wanted = str(unit)
    try:
        wanted = unit**power if power > 1 else unit
        factor = error_unit.to(wanted)
    except ValueError:
        raise ValueError(
            f"{name} is in '{error_unit}', which can't be converted to '{wanted}'. Give both one unit."
        ) from None
    return errors if factor == 1 else numbers(name, errors) * factor


def _noted_unit(values: Any) -> str:
    """What `read_table` noted for a pandas column. It outlives arithmetic, so it may be out of date."""
    units = getattr(values, "attrs", {}).get("units")
    return units.get(values.name, "") if isinstance(units, dict) and values.ndim == 1 else ""

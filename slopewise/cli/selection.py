"""The model that the flags describe."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from slopewise import modelling, text
from slopewise.cli.variables import ERROR_NAMES, Chooser, Variable, about_pivot
from slopewise.covariance import errors_of, square
from slopewise.models.numerics import Array
from slopewise.named_table import NamedTable
from slopewise.precision import check_precision
from slopewise.prior_text import distribution
from slopewise.provenance import Provenance
from slopewise.relation import Relation
from slopewise.tables import lookup
from slopewise.tables.matrix import read_covariance
from slopewise.tables.reading import table_and_text
from slopewise.tables.row_filter import rows_where

EXCLUSIVE = [("x", "design"), ("degree", "design"), ("yerr", "y_interval"), ("xerr", "x_interval")]


def model_of(flags: Namespace) -> tuple[Relation, dict[str, list[str]]]:
    """The model, and the columns that it took for each role."""
    frame, _ = frame_of(flags)
    kept, notes = chosen_rows(frame, flags.where or [])
    set_aside(frame, kept)
    selection = Selection(flags, frame, notes, int((~kept).sum()))
    return replace(selection.model(), provenance=selection.provenance), selection.taken


def frame_of(flags: Namespace, keeps_text: bool = False) -> tuple[pd.DataFrame, dict[str, Any]]:
    """The flags are checked first, since reading may take a while."""
    _check_combination(flags)
    _stated(flags)
    found = table_and_text(flags.table, flags.missing, flags.sheet, flags.skip, flags.header, flags.decimal, keeps_text)
    _take_plain_headers(flags, NamedTable(found[0]))
    return found


class Selection:
    """The columns that the flags choose. `taken` has the names for each role."""

    def __init__(self, flags: Namespace, frame: pd.DataFrame, notes: list[str], excluded: int) -> None:
        chooser = Chooser(table := NamedTable(frame), len(frame), bool(flags.cov))
        self._measured = _choose_variables(flags, chooser)
        xs, y, self._cov = _transform_variables(flags, chooser, *self._measured)
        x: Any = xs[0].values if len(xs) == 1 and not flags.design else {each.name: each.values for each in xs}
        if isinstance(x, dict) and len(x) < len(xs):
            raise ValueError("A predictor is named twice. Give each once.")
        self._columns = {"y": y.values, "yerr": _errors([y]), "xerr": _errors(xs), "limits": y.limits}
        self._columns["design" if flags.design else "x"] = x
        self._make: Callable[..., Relation]
        if flags.design:
            self._make = modelling.linear
        elif flags.degree is not None:
            self._make = partial(modelling.polynomial, degree=flags.degree)
        else:
            xycorr = [chooser.column("xycorr", part) for part in chooser.parts(flags.xycorr)]
            self._columns["xycorr"] = np.column_stack(xycorr) if xycorr else None
            self._make = partial(modelling.line, x_model=flags.x_model, components=flags.components)
        self._options, self._points, self.taken = _stated(flags), len(frame), chooser.taken
        took = "; ".join(f"{role} = {', '.join(names)}" for role, names in chooser.taken.items())
        notes = [f"Columns: {took}.", *table.notes, *notes, *chooser.notes]
        labels = tuple(each.label for each in xs)
        self.provenance = Provenance(labels, y.label, table.file, tuple(notes), excluded + chooser.dropped)

    def model(self, rows: Array = None) -> Relation:
        """Of all the rows, or of these."""
        self._check_precision(slice(None) if rows is None else rows)
        if rows is None:
            return self._make(**self._columns, cov=self._cov, **self._options)
        if (cov := self._cov) is not None:
            if len(cov) != self._points:
                raise ValueError(
                    f"cov has {len(cov):,} rows, and must have one for each of the table's {self._points:,}."
                )
            cov = cov[rows] if cov.ndim == 3 else cov[np.ix_(rows, rows)]
        return self._make(**_taken(self._columns, rows), cov=cov, **self._options)

    def _check_precision(self, rows: Any) -> None:
        """Of the columns as they were stored, since a pivot or a logarithm hides their rounding."""
        xs, y = self._measured
        if any(each.dtype is not None for each in (*xs, y)):
            columns, xerr = [x.take_column(rows) for x in xs], [x.get_sd(rows) for x in xs]
            scatter = self._options["scatter"] or not y.halves
            check_precision(columns, y.take_column(rows), y.get_sd(rows), xerr, scatter=scatter)


def _taken(columns: Any, rows: Array) -> Any:
    if isinstance(columns, dict):
        return {name: _taken(each, rows) for name, each in columns.items()}
    if isinstance(columns, tuple):
        return tuple(each[rows] for each in columns)
    return None if columns is None else columns[rows]


def _check_combination(flags: Namespace) -> None:
    for pair in EXCLUSIVE:
        if all(getattr(flags, name) is not None for name in pair):
            raise ValueError("Give --{} or --{}, not both.".format(*pair).replace("_", "-"))
    if (flags.design or flags.degree is not None) and (
        flags.xycorr or flags.x_model != "population" or flags.components != 1
    ):
        raise ValueError("--xycorr, --x-model and --components are for errors in x, which only lines and planes take.")
    if (flags.symmetric or flags.near_zero != "refuse") and not (flags.log_x or flags.log_y):
        raise ValueError("--symmetric and --near-zero are for logarithms. Add --log-x or --log-y.")
    if flags.cov and flags.log_y and not flags.symmetric:
        raise ValueError(
            "A covariance has no asymmetric form. With --log-y, add --symmetric to carry it to first order."
        )


def _stated(flags: Namespace) -> dict[str, Any]:
    bounds = {}
    for name, ends in _entries("bounds", flags.bounds, "slope=0:10"):
        try:
            lower, upper = (float(end) if end.strip() else None for end in ends.replace(",", ":").split(":"))
        except ValueError:
            raise ValueError(f"--bounds must be NAME=LOW:HIGH, with an open end left empty; got {ends!r}.") from None
        bounds[name] = lower, upper
    priors = {name: distribution(code) for name, code in _entries("prior", flags.prior, "slope=Normal(0, 1)")}
    names = flags.names and [name.strip() for name in flags.names.split(",")]
    switches = {name: getattr(flags, name) for name in ("nonneg", "scatter", "outliers")}
    return {"bounds": bounds or None, "priors": priors or None, "names": names, **switches}


def _entries(flag: str, given: list[str], example: str) -> Iterator[tuple[str, str]]:
    seen = set()
    for entry in given:
        name, equals, value = (part.strip() for part in entry.partition("="))
        if not equals or name in seen:
            raise ValueError(f"Give --{flag} once for each parameter, like {example!r}; got {entry!r}.")
        seen.add(name)
        yield name, value


def chosen_rows(frame: pd.DataFrame, conditions: list[str]) -> tuple[Array, list[str]]:
    """Which rows meet the conditions, and a note of that."""
    if not conditions:
        return np.ones(len(frame), bool), []
    kept, shown = np.all([rows_where(frame, each) for each in conditions], axis=0), text.listed(conditions)
    if not kept.any():
        raise ValueError(f"None of the {len(frame):,} rows has {shown}.")
    return kept, [f"{kept.sum():,} of {len(frame):,} rows have {shown}, and the rest were set aside."]


def set_aside(frame: pd.DataFrame, kept: Array) -> None:
    """Empties the other rows where they stand, so that rows keep their numbers and a covariance still lines up."""
    if kept.all():
        return
    attrs, frame.attrs = frame.attrs, {}  # pandas would copy them for every column
    for k, (_, column) in enumerate(list(frame.items())):
        frame.isetitem(k, (column.astype(float) if column.dtype == bool else column).where(kept))  # type: ignore[arg-type]
    frame.attrs = attrs


def _take_plain_headers(flags: Namespace, table: NamedTable) -> None:
    """Fills in the flags. Errors are taken only where no column was named."""
    is_plain = not (flags.x or flags.y or flags.design)
    for axis in ("y",) if flags.design else ("x", "y"):
        if not (getattr(flags, axis) or lookup.matching(axis, table.names)):
            raise ValueError(
                " ".join([f"Say which column is {axis}, with --{axis}.", lookup.listing(table.names), *table.notes])
            )
        setattr(flags, axis, getattr(flags, axis) or axis)

    def take(role: str, spellings: list[str]) -> None:
        found = [table.names[k] for spelling in spellings for k in lookup.matching(spelling, table.names)]
        if len(found) > 1:
            raise ValueError(f"{role} could be {text.listed(list(map(repr, found)))}. Say which, with --{role}.")
        halves = [f"{role[0]}_{half}" for half in ("minus", "plus")]
        has_halves = role != "xycorr" and set(halves) <= set(table.names)
        setattr(flags, role, found[0] if found else ":".join(halves) if has_halves else None)

    if is_plain and not (flags.yerr or flags.y_interval or flags.cov):
        take("yerr", [pattern.format("y") for pattern in ERROR_NAMES])
    if is_plain and not (flags.xerr or flags.x_interval) and flags.degree is None:
        take("xerr", [pattern.format("x") for pattern in ERROR_NAMES])
    if is_plain and not flags.xycorr and all(each not in (None, "none") for each in (flags.xerr, flags.yerr)):
        take("xycorr", ["xycorr"])


def _get_predictor_names(flags: Namespace, chooser: Chooser) -> list[str]:
    return chooser.parts(flags.design or flags.x) or ["none"]


def _split_by_predictor(flags: Namespace, chooser: Chooser, flag: str) -> list[Any]:
    given, count = getattr(flags, flag), len(_get_predictor_names(flags, chooser))
    parts: list[Any] = [given] if count == 1 else [*chooser.parts(given)] or [None]
    if len(parts) != count and (len(parts) > 1 or (parts[0] and flag != "pivot" and not chooser.is_constant(parts[0]))):
        raise ValueError(
            f"--{flag.replace('_', '-')} needs an entry for each of the {count} predictors; got {given!r}."
        )
    return parts * (count // len(parts))


def _choose_variables(flags: Namespace, chooser: Chooser) -> tuple[list[Variable], Variable]:
    names = _get_predictor_names(flags, chooser)
    chooser.variable_names = [*names, flags.y]
    errors, intervals = (_split_by_predictor(flags, chooser, flag) for flag in ("xerr", "x_interval"))
    return list(map(chooser.predictor, names, errors, intervals, strict=True)), chooser.response(flags)


def _transform_variables(
    flags: Namespace, chooser: Chooser, xs: list[Variable], y: Variable
) -> tuple[list[Variable], Variable, Any]:
    """The variables after any logarithms and pivots, and the covariance of that y."""
    names, xs = _get_predictor_names(flags, chooser), list(xs)
    cov: Any = flags.cov and read_covariance(flags.cov)
    if np.ndim(cov) == 3 and (flags.log_x or flags.log_y):
        raise ValueError(
            "A covariance for each point does not pass through a logarithm. Give --xerr, --yerr and --xycorr."
        )
    units = [x.label.unit for x in xs]
    for k, x in enumerate(xs):
        if flags.log_x and not chooser.is_constant(names[k]):
            near_zero = "refuse" if flags.near_zero == "refuse" else "drop"
            xs[k] = chooser.in_logarithm(_where_complete(x, [*xs, y]), near_zero, flags.symmetric)
    if flags.log_y:
        y = _where_complete(y, xs)
        if cov is None:
            y = chooser.in_logarithm(y, flags.near_zero, flags.symmetric)
        else:
            sd = errors_of(cov := square(cov, len(y.values)))
            logged = chooser.in_logarithm(y._replace(halves=(sd,)), flags.near_zero, flags.symmetric)
            gains = logged.halves[0] / np.where(sd > 0, sd, 1)
            # Any --yerr is kept, for the model to refuse beside --cov.
            y, cov = logged._replace(halves=y.halves), cov * np.outer(gains, gains)
    for k, pivot in enumerate(_split_by_predictor(flags, chooser, "pivot")):
        if pivot and not chooser.is_constant(names[k]):
            xs[k] = about_pivot(_where_complete(xs[k], [*xs, y]), pivot, flags.log_x, units[k])
    return xs, y, cov


def _where_complete(variable: Variable, others: list[Variable]) -> Variable:
    """A row that is left out anyway is no reason to refuse, and is counted once."""
    is_missing = np.any([np.isnan(other.values) for other in others], axis=0)
    return variable._replace(values=np.where(is_missing, np.nan, variable.values))


def _errors(variables: list[Variable]) -> Any:
    if not (count := max(len(each.halves) for each in variables)):
        return None
    halves = [each.halves or (np.zeros(len(each.values)),) for each in variables]
    ends = [np.column_stack([each[end] for each in halves]) for end in (0, -1)[:count]]
    ends = [end[:, 0] if len(variables) == 1 else end for end in ends]
    return tuple(ends) if count == 2 else ends[0]

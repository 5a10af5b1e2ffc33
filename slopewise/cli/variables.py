"""The columns that the flags choose, with their errors, logarithms and pivots."""

import re
from argparse import Namespace
from typing import Any, NamedTuple

import numpy as np

from slopewise.arguments import LARGEST, numbers, refuse, rows
from slopewise.error_bars import halves_of, in_units_of
from slopewise.logarithm import logarithm
from slopewise.models.numerics import Floats
from slopewise.named_table import NamedTable
from slopewise.precision import RoundedColumn, get_narrow_dtype
from slopewise.provenance import Label
from slopewise.tables import cells, lookup

# Headers that plainly hold the error of a column, in any letter case, and with or without spaces and underscores.
ERROR_NAMES = ("{}_err", "{}_error", "err_{}", "e_{}", "sigma_{}")
_ERROR_HEADING = re.compile(r"(?i)err|sig|unc|std|σ|±|minus|plus|^(?:e|s|sd|se|d[xy])(?:$|[\W_])|_(?:e|sd|se)$")
# What catalogues write for a missing value.
SENTINELS = (-99, -99.9, -99.99, -999, -999.9, -999.99, -9999, -99999, 99.99, 99.999)


class Variable(NamedTuple):
    """`halves` holds no error, one, or (minus, plus). `name` is the column's, and `label` says what is fitted.

    `dtype` is float32 or float16 if the table stores the values so.
    """

    name: str
    label: Label
    values: Floats
    halves: tuple[Floats, ...] = ()
    limits: Any = None
    dtype: Any = None

    def take_column(self, rows: Any) -> RoundedColumn:
        return RoundedColumn(f"Column {self.name!r}", self.values[rows], self.dtype)

    def get_sd(self, rows: Any) -> Floats:
        """The mean of the halves, or zero if there is no error."""
        return np.mean([half[rows] for half in self.halves or (np.zeros_like(self.values),)], axis=0)


class Chooser:
    """Takes columns from a table, and keeps a record of what it took and did."""

    def __init__(self, table: NamedTable, points: int, has_cov: bool) -> None:
        self.table, self.points, self.has_cov = table, points, has_cov
        self.taken: dict[str, list[str]] = {}
        self.notes: list[str] = []
        self.dropped = 0
        self.variable_names: list[str] = []  # x and y, as the flags spell them

    def parts(self, text: str | None, separators: str = ",") -> list[str]:
        """A flag's entries. A column's own name may hold the separator."""
        if text is None or lookup.matching(text, self.table.names):
            return [text] * (text is not None)  # type: ignore[list-item]
        if text.lower() == "none":
            return []
        return [part.strip() for part in text.replace(separators[-1], separators[0]).split(separators[0])]

    def is_constant(self, text: str) -> bool:
        """A whole number is a column's, unless it is zero."""
        is_number = cells.plain(cells.of([text])) is not None and not lookup.matching(text, self.table.names)
        return is_number and not (text.isdecimal() and int(text))

    def name(self, role: str, text: str) -> str:
        """Records that this column plays the role."""
        self.taken.setdefault(role, []).append(self.table.names[self.table.position(text)])
        return text

    def column(self, role: str, text: str) -> Any:
        if not self.is_constant(text):
            return self.table.numbers(self.name(role, text))
        self.taken.setdefault(role, []).append(text)
        return np.full(self.points, float(text))

    def predictor(self, text: str, error: str | None, interval: str | None) -> Variable:
        if self.is_constant(text):
            return Variable("constant", Label("constant"), self.column("x", text))
        return self._with_errors("x", text, self.column("x", text), error, interval)

    def response(self, flags: Namespace) -> Variable:
        values, sides = self.table.measured(self.name("y", flags.y))
        limits = self.table.limits(flags.limits and self.name("limits", flags.limits), sides)
        return self._with_errors("y", flags.y, values, flags.yerr, flags.y_interval)._replace(limits=limits)

    def _with_errors(self, axis: str, text: str, given: Any, error: str | None, interval: str | None) -> Variable:
        label, values, role = (
            self.table.label(text),
            numbers(axis, given),
            f"{axis}{'_interval' if interval else 'err'}",
        )
        parts = self.parts(interval or error, ":,")
        if len(parts) > 2 or (interval and len(parts) != 2):
            expected = "LOW:HIGH" if interval else "one column or constant, or MINUS:PLUS"
            raise ValueError(f"--{role.replace('_', '-')} must be {expected}; got {interval or error!r}.")
        if error and re.fullmatch(r"0,\d+", error):
            raise ValueError(f"Write --{role} {error} with a decimal point.")
        for part in () if interval else parts:
            self._check_column_number(role, part)
        columns = [self.column(role, part) for part in parts]
        if interval:
            low, high = (numbers(role, in_units_of(given, end, role, 1)) for end in columns)
            refuse((low > values) | (high < values), f"{label.name!r} lies outside its interval", "Give LOW:HIGH.")
            halves = [values - low, high - values]
        else:
            halves = [halves_of(role, each, given, self.points)[role] for each in columns]
        if not parts and not (axis == "y" and self.has_cov):
            spellings = [pattern.format(label.name) for pattern in (*ERROR_NAMES, "d{}", "{}_minus")]
            unused = [repr(self.table.names[k]) for each in spellings for k in lookup.matching(each, self.table.names)]
            self.notes += [f"Column {name} was not used. If it is an error, --{role} takes it." for name in unused[:1]]
        for sentinel in filter(values.__contains__, SENTINELS):
            self.notes.append(
                f"{label.name!r} is {sentinel} in {rows(values == sentinel)}, and was fitted so. If that marks a "
                f"missing value, give --missing={sentinel}."
            )
        return Variable(label.name, label, values, tuple(halves), dtype=get_narrow_dtype(given))

    def _check_column_number(self, role: str, text: str) -> None:
        """A whole number as an error could be meant as a constant, so the context must show that it is a column."""
        names = self.table.names
        if not text.isdecimal() or self.is_constant(text) or lookup.matching(text, names):
            return
        remedy = f"For a constant error, write --{role} {text}.0."
        if int(text) > len(names):
            raise ValueError(f"--{role} {text} means column {text}, and the table has {len(names)}. {remedy}")
        name = names[int(text) - 1]
        is_variable = any(
            lookup.matching(each, names) == [int(text) - 1] or each == text for each in self.variable_names
        )
        if is_variable or not (any(map(str.isdecimal, self.variable_names)) or _ERROR_HEADING.search(name)):
            raise ValueError(
                f"--{role} {text} could be a constant, or column {text}, which is {name!r}. {remedy} For the column, "
                f"write --{role} {name!r}."
            )

    def in_logarithm(self, variable: Variable, near_zero: str, symmetric: bool) -> Variable:
        name, errors = repr(variable.name), (variable.halves * 2)[:2] or None
        found = logarithm(name, variable.values, errors, variable.limits, near_zero, symmetric)
        if count := int(found.near_zero.sum()):
            fate = "Made upper limits at their error bars" if near_zero == "limit" else "Left out"
            fault = f"{name} is not above zero{' by more than its error' * bool(errors and not symmetric)}"
            self.notes.append(f"{fate}: {count:,} where {fault}, in {rows(found.near_zero)}.")
            self.dropped += count * (near_zero == "drop")
        unit = variable.label.unit
        label = Label(f"log10({variable.name}{f' / {_bracketed(unit)}' * bool(unit)})")
        return Variable(variable.name, label, found.values, found.errors or (), found.limits)


def about_pivot(variable: Variable, pivot: str, is_log: bool, unit: str) -> Variable:
    """A pivot is in the table's own `unit`, even for a logarithm. A median is rounded, so that it can be quoted."""
    # A value that is too large is refused by the model that it falls in.
    if pivot.lower() == "median" and len(usable := variable.values[abs(variable.values) <= LARGEST]):
        middle, spread = np.median(usable), usable.std() or 1.0
        value = float(f"{10**middle:.3g}") if is_log else round(float(middle), 1 - int(np.floor(np.log10(spread))))
    elif cells.plain(cells.of([pivot])) is None or not (0 if is_log else -np.inf) < (value := float(pivot)) < np.inf:
        raise ValueError(f"--pivot must be a number{' above zero' * is_log}, or median; got {pivot!r}.")
    if is_log:
        label = Label(f"log10({variable.name} / {_bracketed(f'{value:.15g} {unit}'.strip())})")
        return variable._replace(label=label, values=variable.values - np.log10(value))
    label = Label(f"{variable.name} {'+' if value < 0 else '-'} {abs(value):.15g}", unit)
    return variable._replace(label=label, values=variable.values - value)


def _bracketed(text: str) -> str:
    return f"({text})" if " " in text else text

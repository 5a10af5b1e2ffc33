"""The option `data`: a table whose columns the other arguments name."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np

from slopewise.arguments import numbers, refuse, rows
from slopewise.columns import column
from slopewise.limits import in_words, sides_of
from slopewise.models.numerics import Floats
from slopewise.precision import get_narrow_dtype
from slopewise.provenance import Label
from slopewise.quantities import stack_quantities
from slopewise.tables import lookup, units
from slopewise.tables.summary_rows import check_no_summary_rows


class NamedTable:
    def __init__(self, data: Any) -> None:
        if isinstance(data, str | os.PathLike):
            from slopewise.tables.reading import read_table

            data = read_table(data)
        if not (columns := lookup.named_columns(data)):
            raise ValueError(
                f"data must be a DataFrame, an astropy Table, a dict of columns or a path; got {type(data).__name__}."
            )
        self.names, self._columns = (
            [name for name, _ in columns],
            [stack_quantities(name, values) for name, values in columns],
        )
        attrs = getattr(data, "attrs", {})
        attrs = attrs if "file" in attrs and isinstance(attrs.get("notes"), list) else {}  # only read_table's own
        if not attrs:
            check_no_summary_rows(self._columns)
        self.file, self.notes, self._units = (
            attrs.get("file", ""),
            tuple(attrs.get("notes", ())),
            attrs.get("units", {}),
        )

    def position(self, wanted: str) -> int:
        return lookup.position(wanted, self.names, self.notes)

    def label(self, wanted: str) -> Label:
        """A unit may be the column's own, or the table's for it, or in brackets after its name."""
        k = self.position(wanted)
        own = Label.of(self.names[k], self._columns[k])
        if not own.unit and own.name in self._units:
            return Label(own.name, self._units[own.name])
        return own if own.unit else Label(*units.split_heading(own.name))

    def raw(self, wanted: str) -> Any:
        return self._columns[self.position(wanted)]

    def get_raw_columns(self, arguments: dict[str, Any]) -> dict[str, Any]:
        """The arguments, with the table's own columns in place of any names. A list as `limits` holds flags."""
        return {
            key: value if key == "limits" and not isinstance(value, str) else _map_names(self.raw, value)
            for key, value in arguments.items()
        }

    def numbers(self, wanted: str) -> Any:
        """For any argument but y, which alone can hold limits."""
        values, sides = self.measured(wanted)
        if sides is not None:
            refuse(
                sides != 0,
                f"Column {self.names[self.position(wanted)]!r} is a limit",
                "Only y can hold limits. Leave those rows out, or make that column y.",
            )
        return values

    def measured(self, wanted: str) -> tuple[Any, Floats | None]:
        """The values, with their unit if they have one, and the sides of any limits among them."""
        k = self.position(wanted)
        name, values, sides = f"Column {self.names[k]!r}", self._columns[k], None
        if str(getattr(values, "dtype", "")) == "category":
            raise ValueError(f"{name} holds categories. Make a column for each with pd.get_dummies, or give numbers.")
        if np.ndim(values) == 1 and np.asarray(values).dtype.kind in "OSUT":
            values, sides = _from_text(name, values)
        # CDS catalogues flag a column's limits in another, with < and >.
        if sides is None and (flags := f"l_{self.names[k]}") in self.names:
            signs = np.char.strip(np.ma.filled(np.ma.asarray(self.raw(flags)).astype(str), ""), " =")
            sides = 1.0 * (signs == "<") - (signs == ">")
        # The narrow type is kept, so that a model can check its precision.
        values = column(name, values).astype(get_narrow_dtype(values) or np.float64, copy=False)
        unit = self.label(wanted).unit
        if unit:
            values = values << (getattr(self._columns[k], "unit", None) or units.unit_of(unit))
        return values, None if sides is None or not sides.any() else sides * ~np.isnan(numbers(name, values))

    def resolved(self, argument: Any) -> Any:
        """With columns in place of any names, alone or in a pair or a list."""
        return _map_names(self.numbers, argument)

    def limits(self, argument: Any, in_cells: Floats | None) -> Any:
        """The option `limits`, joined with those that y's own cells mark."""
        argument = self.raw(argument) if isinstance(argument, str) else argument
        if argument is None:
            return None if in_cells is None else in_words(in_cells)
        sides = sides_of(argument)
        if in_cells is not None and len(sides) == len(in_cells):
            refuse(sides * in_cells < 0, "limits contradicts the sign before y", "Mend one of them.")
            sides = np.sign(sides + in_cells)
        return in_words(sides)


def _map_names(function: Callable[[str], Any], argument: Any) -> Any:
    if isinstance(argument, str):
        return function(argument)
    if isinstance(argument, tuple | list) and any(isinstance(each, str | list) for each in argument):
        return type(argument)(_map_names(function, each) for each in argument)
    return argument


def _from_text(name: str, values: Any) -> tuple[Floats, Floats | None]:
    from slopewise.tables import cells

    text = cells.of(values)
    found, sides, is_bad = cells.read(text)
    if is_bad.any():
        cell = text[int(is_bad.argmax())].as_py()
        remedy = "Write it as a plain number."
        if not any(map(str.isdigit, cell)):
            remedy = f"Mend it or, if it marks a missing value, read the table with missing={cell!r}."
        if "%" in cell:
            remedy = (
                "Write it as a plain number. An error must be in the unit of its value, and not a percentage of it."
            )
        if "," in cell and cells.is_numeric(cell):
            remedy = "If its comma marks decimals, read the table with decimal=','. For thousands, decimal='.'."
        raise ValueError(f"{name} is not a number in {rows(is_bad)}: got {cell[:60]!r}. {remedy}")
    return found, sides if sides.any() else None

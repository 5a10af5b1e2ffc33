"""The arguments that hold a model's data, with columns in place of any names."""

import os
from typing import Any, NamedTuple

import numpy as np

from slopewise.columns import table_columns
from slopewise.named_table import NamedTable
from slopewise.provenance import Label, Provenance
from slopewise.quantities import check_error_unit, stack_quantities
from slopewise.row_labels import check_row_labels


class Given(NamedTuple):
    x: Any
    y: Any
    yerr: Any
    cov: Any
    limits: Any
    xerr: Any = None
    xycorr: Any = None
    provenance: Provenance = Provenance()

    def within(self, data: Any) -> Given:
        """`data` is a table, or None."""
        table = data if data is None or isinstance(data, NamedTable) else NamedTable(data)
        columns = {name: getattr(self, name) for name in ("y", "x", "yerr", "xerr", "xycorr", "limits")}
        if table is not None:
            columns = table.get_raw_columns(columns)
        check_row_labels(columns, columns["y"], self.cov)
        given = self._replace(x=_stack_predictors(self.x), y=stack_quantities("y", self.y))
        if isinstance(self.cov, str | os.PathLike):
            from slopewise.tables.matrix import read_covariance

            given = given._replace(cov=read_covariance(self.cov))
        given = given._label_arrays() if table is None else given._named_in(table)
        check_error_unit("yerr", self.yerr, "y", given.y)
        check_error_unit("cov", self.cov, "y", given.y)
        if self.xerr is not None:
            check_error_unit("xerr", self.xerr, "x", list(table_columns(given.x).values()) or given.x)
        return given

    def _label_arrays(self) -> Given:
        for name, value in self._asdict().items():
            if isinstance(value, str) and name in ("x", "y", "limits"):
                raise ValueError(f"{name} is the text {value!r}. If that names a column, give its table as data=.")
        return self._replace(provenance=Provenance(_labels_of(self.x), Label.of("y", self.y)))

    def _named_in(self, table: NamedTable) -> Given:
        y, sides = table.measured(self.y) if isinstance(self.y, str) else (self.y, None)
        y_label = table.label(self.y) if isinstance(self.y, str) else Label.of("y", y)
        xerr, xycorr = table.resolved(self.xerr), table.resolved(self.xycorr)
        if isinstance(self.x, str):
            x, labels = table.numbers(self.x), (table.label(self.x),)
        elif _is_names(self.x):
            labels = tuple(map(table.label, self.x))  # type: ignore[assignment]
            x = {label.name: table.numbers(name) for label, name in zip(labels, self.x, strict=True)}
            if len(x) < len(labels):
                raise ValueError(f"A column is named twice in {list(self.x)}. Give each once.")
            xerr, xycorr = (by_predictor(each, list(x)) for each in (xerr, xycorr))
        else:
            x, labels = self.x, _labels_of(self.x)  # type: ignore[assignment]
        provenance = Provenance(labels, y_label, table.file, table.notes)
        return Given(
            x, y, table.resolved(self.yerr), self.cov, table.limits(self.limits, sides), xerr, xycorr, provenance
        )


def by_predictor(errors: Any, predictors: list[str]) -> Any:
    """A list with a column or a number for each predictor becomes a table, and a pair of lists a pair of tables."""
    if isinstance(errors, tuple):
        return tuple(by_predictor(half, predictors) for half in errors)
    if not (isinstance(errors, list) and any(isinstance(each, np.ndarray) for each in errors)):
        return errors
    if len(errors) != len(predictors):
        raise ValueError(
            f"There are {len(predictors)} predictors, and errors or correlations for {len(errors)}. Give one for each, "
            "with 0.0 for a predictor that is exact."
        )
    return dict(zip(predictors, errors, strict=True))


def _stack_predictors(x: Any) -> Any:
    if isinstance(x, dict):
        return {key: stack_quantities(f"x[{key!r}]", column) for key, column in x.items()}
    return stack_quantities("x", x)


def _is_names(x: Any) -> bool:
    is_listing = isinstance(x, list | tuple) or type(x).__name__ == "Index"
    return is_listing and len(x) > 0 and all(isinstance(each, str) for each in x)


def _labels_of(x: Any) -> tuple[Label, ...]:
    return tuple(Label.of(name, values) for name, values in (table_columns(x) or {"x": x}).items())

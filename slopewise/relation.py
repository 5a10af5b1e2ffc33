"""The kinds of linear relation: how each makes its design from x, and what it is called."""

from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from typing import Any, ClassVar

import jax
import numpy as np

from slopewise import text
from slopewise.arguments import numbers
from slopewise.columns import table_columns
from slopewise.models import Model
from slopewise.models.layout import has_units, in_order_of
from slopewise.models.numerics import Array, Floats
from slopewise.provenance import Label, Provenance
from slopewise.quantities import convert_units, is_scale_parameter
from slopewise.templates import render


@dataclass(frozen=True, eq=False, repr=False)
class Relation(Model):
    """A model that knows what the user gave as `x`, and shows its assumptions in Jupyter.

    `maker` is the function that makes it, and `x_name` that function's first argument. `headings` are
    the names of that argument's columns, if it was a table.
    """

    headings: tuple[str, ...] = field(default=(), metadata={"static": True})
    provenance: Provenance = field(default_factory=Provenance)

    noun: ClassVar[str]
    maker: ClassVar[str]
    x_name: ClassVar[str] = "x"
    in_words: ClassVar[str]
    formula: ClassVar[str]
    cure: ClassVar[str] = "Drop a column"

    @property
    def x(self) -> Floats:
        """At the fitted rows: shape (n,), or (n, k) where there are several predictors."""
        raise NotImplementedError

    def design_at(self, x: Floats) -> Floats:
        """The design, shape (m, p), for m values or rows like those of `self.x`."""
        raise NotImplementedError

    def values_at(self, x: Floats, coefficients: Floats) -> Floats:
        """The relation there for each column of coefficients (p, draws), shape (draws, m)."""
        return coefficients.T @ self.design_at(x).T

    @property
    def title(self) -> str:
        raise NotImplementedError

    @property
    def left_out(self) -> int:
        return super().left_out - self.provenance.excluded

    @cached_property
    def units(self) -> dict[str, str]:
        """The unit of each of `names` that has one."""
        return self.provenance.units(self.layout, self._powers())

    def _powers(self) -> list[tuple[int, int]]:
        return get_linear_powers(self.x, self.data.design.shape[1])

    def label(self, name: str) -> str:
        """A parameter's name, with its unit."""
        return str(Label(name, self.units.get(name, "")))

    def convert_parameter(self, key: str, values: Any, subject: str) -> Any:
        """The values of a scalar, a vector or one element, in the fitted units. `subject` names them in an error."""
        if not has_units(values):
            return values
        names = np.atleast_1d(np.array(self.names)[self.layout.lookup[key]])
        units = [self.units.get(name, "") for name in names]
        return convert_units(subject, values, units, is_difference=is_scale_parameter(names[0]))

    def _stack_parameters(self, parameters: dict[str, Any]) -> tuple[Floats, tuple[int, ...]]:
        known = parameters.keys() & self.layout.places.keys()
        return self.layout.rows(parameters | {key: self.convert_parameter(key, parameters[key], key) for key in known})

    def in_fitted_units(self, x: Any) -> Any:
        """New values of x, or a table of them, without their units."""
        known = {label.name: label.unit for label in self.provenance.x}
        if self.x.ndim == 2 and any(map(has_units, table_columns(x).values())):
            return {key: convert_units("x", each, known.get(key, "")) for key, each in table_columns(x).items()}
        return convert_units("x", x, list(known.values()))

    def in_column_order(self, x: Any) -> Any:
        """New rows, whose labels may be the fitted table's headings or the coefficients' names."""
        if self.x.ndim == 1:
            return x
        labels = next(iter(self.layout.labels.values())) or ()
        if not hasattr(x, "iloc") and (columns := table_columns(x)):
            import pandas as pd

            x = pd.DataFrame({key: np.atleast_1d(numbers(f"x[{key!r}]", each)) for key, each in columns.items()})
        by_heading = self.headings and set(self.headings) <= set(map(str, getattr(x, "axes", [()])[-1]))
        return in_order_of(self.headings if by_heading else labels, x, "x")

    def why_degenerate(self, names: list[str]) -> str:
        if len(names) == 1:
            return "A column is zero at every point"
        if len(names) > self.points:
            return f"With only {self.points} points, the columns are collinear"
        return "Some columns are collinear, to within rounding"

    def __repr__(self) -> str:
        kind = f"non-negative {self.title.removeprefix('straight ')}" if self.nonneg else self.title
        parts = text.listed(["intrinsic scatter"] * (self.stated_priors.scatter is not None) + self._effects_in_words())
        points = f"{self.points:,} {'correlated ' * self.is_correlated}point{'s' * (self.points != 1)}"
        limits = 0 if self.effects is None else np.count_nonzero(~self.effects.is_detected)
        notes = [f"{limits:,} of them limits" if limits > 1 else "1 of them a limit"] * bool(limits)
        notes += [f"{self.left_out:,} left out for missing values"] * bool(self.left_out)
        aside = f" ({'; '.join(notes)})" * bool(notes)
        return f"{kind[0].upper()}{kind[1:]}{f' with {parts}' * bool(parts)}, {points}{aside}"

    @property
    def heading(self) -> list[str]:
        """What was fitted, in a line or two."""
        return list(filter(None, [str(self), self.provenance.subject]))

    def _effects_in_words(self) -> list[str]:
        if (effects := self.effects) is None:
            return []
        how = {"york": " (York)", "orthogonal": " (orthogonal)"}.get(effects.x_model or "", "")
        how += f" ({effects.components} components)" * (effects.components > 1)
        words = [f"errors in x{how}"] * bool(effects.x_model) + ["asymmetric errors"] * bool(effects.errors.skewed)
        return words + {None: [], "mixture": ["outliers"], "student": ["heavy tails"]}[effects.outliers]

    def _repr_html_(self) -> str:
        from slopewise.description import describe

        return render("model.html", description=describe(self))


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Line(Relation):
    noun, maker, in_words, formula = "line", "line", "a straight line in x", "slope × x + intercept"
    cure = "Give other x"

    @property
    def x(self) -> Floats:
        return self.data.design[:, 0]

    def design_at(self, x: Floats) -> Floats:
        return with_constant(x)

    @property
    def title(self) -> str:
        return "straight line"

    def why_degenerate(self, names: list[str]) -> str:
        return f"All x are equal ({self.x[0]:g}), to within rounding"


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Plane(Relation):
    noun, maker, in_words, formula = "plane", "line", "a plane in x", "slope · x + intercept"

    @property
    def x(self) -> Floats:
        return self.data.design[:, :-1]

    def design_at(self, x: Floats) -> Floats:
        return with_constant(x)

    @property
    def title(self) -> str:
        return f"plane in {self.x.shape[1]} predictor{'s' * (self.x.shape[1] > 1)}"


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Polynomial(Relation):
    abscissae: Array = None

    noun, maker, in_words, formula = "polynomial", "polynomial", "a polynomial in x", "Σ coef[k] × xᵏ"
    cure = "Subtract a central value from x, lower the degree"

    @property
    def x(self) -> Floats:
        return self.abscissae

    @property
    def degree(self) -> int:
        return self.data.design.shape[1] - 1

    def design_at(self, x: Floats) -> Floats:
        return powers(x, self.degree)

    def _powers(self) -> list[tuple[int, int]]:
        return get_polynomial_powers(self.degree)

    def design_rounding(self) -> Floats | None:
        """Each power is the last times x, and Dekker's product gives that step's error exactly."""
        if self.is_correlated:
            return None
        design, rounding = self.data.design, np.zeros_like(self.data.design)
        x_high, x_low = _halves(self.x)
        for k in range(1, self.degree):
            high, low = _halves(design[:, k])
            error = (high * x_high - design[:, k + 1]) + high * x_low + low * x_high + low * x_low
            rounding[:, k + 1] = error + rounding[:, k] * self.x
        return rounding

    @property
    def title(self) -> str:
        return f"polynomial of degree {self.degree}"

    def why_degenerate(self, names: list[str]) -> str:
        if (count := len(np.unique(self.x))) <= self.degree:
            return f"With only {count} different x, the columns of powers are collinear"
        return "The columns of powers of x are collinear, to within rounding"


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Linear(Relation):
    noun, maker, in_words, formula = "linear model", "linear", "a weighted sum of the design's columns", "design · coef"
    x_name = "design"

    @property
    def x(self) -> Floats:
        return self.data.design

    def design_at(self, x: Floats) -> Floats:
        return x

    @property
    def title(self) -> str:
        return f"linear model of {self.x.shape[1]} coefficient{'s' * (self.x.shape[1] > 1)}"


def get_linear_powers(x: Floats, coefficient_count: int) -> list[tuple[int, int]]:
    """For each coefficient of a linear design, which predictor it multiplies, and to what power."""
    return [(k, int(k < prod(x.shape[1:]))) for k in range(coefficient_count)]


def get_polynomial_powers(degree: int) -> list[tuple[int, int]]:
    return [(0, power) for power in range(degree + 1)]


# Designs are stored a column after another, which is how the engines read them.


def with_constant(x: Floats) -> Floats:
    design = np.ones((len(x), prod(x.shape[1:]) + 1), order="F")
    design[:, :-1] = x if x.ndim == 2 else x[:, None]
    return design


def powers(x: Floats, degree: int) -> Floats:
    with np.errstate(over="ignore"):
        return np.vstack([np.ones(len(x)), np.cumprod(np.tile(x, (degree, 1)), axis=0)]).T


def _halves(values: Floats) -> tuple[Floats, Floats]:
    """The leading 26 bits, and the rest."""
    scaled = values * (2**27 + 1)
    high = scaled - (scaled - values)
    return high, values - high

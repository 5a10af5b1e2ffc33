"""The fit of a line, a linear model or a curve."""

from functools import cached_property
from math import prod
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from slopewise.arguments import check_size, numbers, rows
from slopewise.arviz_export import to_datatree
from slopewise.inference.engines import REFITTING, drawn
from slopewise.inference.propriety import tail_index
from slopewise.models import Nonlinear
from slopewise.models.numerics import Floats
from slopewise.models.seeds import resolve_seed, stream
from slopewise.relation import Relation
from slopewise.result import Fit

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from slopewise.plots.style import MakeFigure

MAX_AVERAGED_DRAWS, MAX_AVERAGED_VALUES = 4000, 2**23


class NoOutliersError(AttributeError, ValueError):
    """Both a missing attribute, as `hasattr` expects, and bad input."""


class RelationFit(Fit[Relation]):
    def to_arviz(self, *, log_likelihood: bool = False, posterior_predictive: bool = False) -> xr.DataTree:
        return to_datatree(self, log_likelihood, posterior_predictive)

    @property
    def outlier_probability(self) -> Floats:
        """With `outliers="mixture"`, each of your rows' chance of being an outlier. NaN for a row that was left out."""
        if "outlier_fraction" not in self.names:
            raise NoOutliersError(
                "outlier_probability needs a model with outliers='mixture', and a method other than 'resample'."
            )
        found = np.full(len(self.model.kept), np.nan)
        found[self.model.kept] = self._outlier_probability
        return found

    @cached_property
    def _outlier_probability(self) -> Floats:
        draws = self._result.values.reshape(len(self.names), -1).T
        draws = draws[:: -(-len(draws) // MAX_AVERAGED_DRAWS)]
        size = max(MAX_AVERAGED_VALUES // self.model.points, 1)
        parts = (self.model.integrated.outlier_probability(draws[k : k + size]) for k in range(0, len(draws), size))
        return np.sum([part.sum(axis=0) for part in parts], axis=0) / len(draws)

    def predict(self, x: ArrayLike, *, scatter: bool = False, seed: int | None = None) -> Floats:
        """The relation at `x` for each draw, shape (draws, *x.shape).

        For a plane or a linear model, `x` holds rows like those that were fitted, and its last axis is summed over.
        With `scatter=True`, new true values at `x`: that plus the intrinsic scatter, with no measurement error.
        Each call draws that scatter afresh, unless it is given a `seed`.
        """
        row, points = self.model.x.shape[1:], numbers("x", self.model.in_column_order(self.model.in_fitted_units(x)))
        if row == (1,) and points.shape[-1:] != row:
            points = points[..., None]
        if points.shape[points.ndim - len(row) :] != row:
            raise ValueError(f"x must have shape (..., {row[0]}), like the rows that were fitted; got {points.shape}.")
        shape = points.shape[: points.ndim - len(row)]
        if scatter and "scatter" not in self.names:
            raise ValueError("This model has no scatter to predict with. Make it with scatter=True.")
        check_size(self.draws, prod(shape))
        values = self.model.values_at(points.reshape(prod(shape), *row), self._coefficients)
        if scatter:
            values += self._departures(resolve_seed(seed), values.shape[1])
        return values.reshape(self.draws, *shape)

    def _departures(self, seed: int, count: int) -> Floats:
        """Of true values from the relation, shape (draws, count)."""
        rng, shape = stream(seed, "predict"), (self.draws, count)
        is_student = any(site.name == "nu" for site in drawn(self.method, self.model).priors.nuisance)
        unit = rng.standard_t(self["nu"][:, None], shape) if is_student else rng.standard_normal(shape)
        return self["scatter"][:, None] * unit

    @property
    def _coefficients(self) -> Floats:
        """Shape (p, draws)."""
        return self._flat[: len(self.model.priors.coefficients)]

    def _plot_data(self, ax: Axes | None, x: ArrayLike | None) -> Figure | Axes:
        """The data, the relation and its bands, above the residuals. With `ax`, only the upper panel, drawn there.

        A plane or a linear model is drawn against its fitted values, or against any `x` with a value for each row.
        """
        from slopewise.plots.relation import plot_relation

        return plot_relation(self, ax, along=x)

    def _figure(self, make: MakeFigure) -> Figure | Axes:
        from slopewise.plots.relation import plot_relation

        return plot_relation(self, None, make)

    def _tail_index(self, name: str) -> float:
        return self._tail_indices.get(name, np.inf)

    @cached_property
    def _tail_indices(self) -> dict[str, float]:
        index = np.inf if self.method in REFITTING else tail_index(self.model.plain)
        return {
            prior.name: index for prior in self.model.plain.priors.all if prior.name == "scatter" or not prior.is_proper
        }

    def _goodness_of_fit(self) -> list[str]:
        """With measurement effects the optimum takes a search, which is made only where its χ² is a test."""
        effects = self.model.effects
        if "outlier_fraction" in self.names:
            likely = self.outlier_probability > 0.5
            return [
                f"More likely outliers than not: {rows(likely)}." if likely.any() else "No point is likely an outlier."
            ]
        if isinstance(self.model, Nonlinear) and effects is None:
            return super()._goodness_of_fit()
        if effects is None or not (effects.outliers or effects.sides is not None or "scatter" in self.names):
            return [self.best.goodness_of_fit]
        return []

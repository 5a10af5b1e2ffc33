"""The fit of a user's own NumPyro model."""

from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from slopewise.arguments import check_size
from slopewise.arviz_export import predictive_seed, with_draws
from slopewise.models.numerics import Array, Floats
from slopewise.models.program import Call
from slopewise.models.seeds import resolve_seed
from slopewise.own_arguments import check_arguments, owned
from slopewise.own_model import OwnModel
from slopewise.result import Fit
from slopewise.tracing import tracing

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from slopewise.plots.style import MakeFigure

# A large deterministic site goes into `idata` if its draws are no more values than this.
MAX_EXPORTED = 10_000_000


class OwnFit(Fit[OwnModel]):
    """A deterministic site that is not among `names` is worked out when it is asked for."""

    def __getitem__(self, name: str) -> Floats:
        return self._derived(name)[: self.draws] if name in self._unlisted else super().__getitem__(name)

    def __contains__(self, name: object) -> bool:
        return name in self._unlisted or super().__contains__(name)

    def predict(self, *args: Any, seed: int | None = None, **kwargs: Any) -> dict[str, Array]:
        """Draws of every site but the latent ones, when the model is given these arguments, or by default its own."""
        call = None
        if args or kwargs:
            check_arguments(call := Call(self.model.parts.call.function, args, kwargs), self.model.parts.call)
            call = Call(call.function, *owned((args, kwargs)))
        check_size(self.draws, self.model.points)
        with tracing("The model"):
            found = self.model.predictions(call, self._rows[: self.draws], resolve_seed(seed))
        return {name: np.array(values) for name, values in found.items()}

    def _plot_data(self, ax: Axes | None, x: ArrayLike | None) -> Figure | Axes:
        """Each observed site beside what the model predicts for it, against position or any `x`."""
        from slopewise.plots.observed import plot_observed

        return plot_observed(self, ax, None, x)

    def to_arviz(self, *, log_likelihood: bool = False, posterior_predictive: bool = False) -> xr.DataTree:
        model, values = self.model, self._result.values
        draws = self.layout.split(values.copy())
        groups: dict[str, Any] = {"observed_data": {name: each.copy() for name, each in model.observed.items()}}
        if log_likelihood or posterior_predictive:
            check_size(self.draws, model.points)
        if log_likelihood:
            groups["log_likelihood"] = model.compute_log_terms(draws, "observed", "factor")
            if not groups["log_likelihood"]:
                raise ValueError("log_likelihood=True needs an observed site or a factor, and this model has neither.")
        if posterior_predictive:
            groups["posterior_predictive"] = model.draw_observed(draws, predictive_seed(self))
        for name, shape in self._unlisted.items():
            if values[0].size * prod(shape) <= MAX_EXPORTED:
                draws[name] = self._derived(name).reshape(*values.shape[1:], *shape)
        return with_draws(self, draws, groups, {}, {})

    @property
    def _rows(self) -> Floats:
        """The latent values, a row for each draw."""
        return self._result.values.reshape(len(self.names), -1)[: len(self.model.judged.names)].T

    @property
    def _unlisted(self) -> dict[str, tuple[int, ...]]:
        outline = self.model.parts.outline
        derived = {} if outline.shapes("discrete") else outline.shapes("deterministic")
        return {name: shape for name, shape in derived.items() if name not in self.layout.places}

    def _derived(self, name: str) -> Floats:
        check_size(self.draws, prod(self._unlisted[name]), f"values of {name}")
        return np.array(self.model.derived(self._rows, name))

    def _figure(self, make: MakeFigure) -> Figure | Axes | None:
        from slopewise.plots.observed import plot_observed

        return plot_observed(self, None, make, None) if self.model.points else None

"""`sw.from_numpyro`: a user's own NumPyro model."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any

import jax
import numpy as np

from slopewise.models import Program
from slopewise.models.program import Call
from slopewise.models.program.least_squares import get_row_shapes
from slopewise.models.program.outline import Outline
from slopewise.models.program.site_functions import call_traced
from slopewise.models.program.sites import split
from slopewise.own_arguments import check_arguments, check_observed_precision, owned
from slopewise.provenance import Provenance
from slopewise.templates import render
from slopewise.tracing import tracing

MAX_PARAMETERS = 20_000


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class OwnModel(Program):
    noun, provenance = "model", Provenance()

    @property
    def heading(self) -> list[str]:
        return [str(self)]

    @property
    def units(self) -> dict[str, str]:
        return {}

    def label(self, name: str) -> str:
        return name

    def __repr__(self) -> str:
        name, count = getattr(self.parts.call.function, "__name__", ""), len(self.judged.names)
        sizes = f"{count:,} parameter{'s' * (count > 1)}, {self.points:,} observation{'s' * (self.points != 1)}"
        return f"NumPyro model{f' {name}' * name.isidentifier()}, {sizes}"

    def _repr_html_(self) -> str:
        from slopewise.description import describe

        return render("model.html", description=describe(self))


def from_numpyro(model_fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> OwnModel:
    """A NumPyro model, with the arguments that you would give to `MCMC.run`. They are copied."""
    if not callable(model_fn):
        raise ValueError(f"model_fn must be a NumPyro model, which is a function; got {type(model_fn).__name__}.")
    check_arguments(given := Call(model_fn, args, kwargs))
    with tracing("The model"):
        outline = Outline.of(call := Call(model_fn, *owned((args, kwargs))))
        count = sum(map(prod, outline.shapes("latent").values()))
        if not 0 < count <= MAX_PARAMETERS:
            raise ValueError(
                f"The model must have from 1 to {MAX_PARAMETERS:,} continuous latent values; it has {count:,}."
            )
        model = OwnModel.of(call, outline)
    if not np.isfinite(model.y).all():
        _check_observed(model)
    _check_sds(model, given)
    return model


def _check_sds(model: OwnModel, given: Call) -> None:
    """Least squares never evaluates the density, so NumPyro's own validation would not see a bad sd."""
    if (residuals := model.residuals) is None or not residuals.has_fixed_sd:
        return
    log_sd = call_traced(residuals.function, model.start, residuals.targets)[1]
    for name, values in split(log_sd, get_row_shapes(model.parts.outline)).items():
        if not np.isfinite(values).all():
            raise ValueError(
                f"The sd of the site {name!r} must be positive and finite, and a covariance positive definite."
            )
        if name in model.observed:
            check_observed_precision(given, model.observed[name], np.exp(values))


def _check_observed(model: OwnModel) -> None:
    """A value that is masked out may be NaN."""
    if model.parts.outline.shapes("discrete"):
        return
    if not np.isfinite(model.log_likelihood(**model.layout.split(model.report(model.parts.starts[:8]).T))).any():
        name = next(key for key, values in model.observed.items() if not np.isfinite(values).all())
        raise ValueError(f"The observed site {name!r} has NaN or infinite values. Leave those rows out.")

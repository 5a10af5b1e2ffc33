"""The ways to fit a model."""

from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from slopewise.arguments import check_count, check_magnitude, check_size, numbers, refuse
from slopewise.bare_fit import Absent
from slopewise.inference import best_fit as optimiser
from slopewise.inference import engines
from slopewise.inference import refit as refitter
from slopewise.inference.draws import Draws
from slopewise.models import AnyModel
from slopewise.models.numerics import Floats
from slopewise.models.seeds import resolve_seed
from slopewise.naming import check_choice
from slopewise.optimum import BestFit
from slopewise.own_fit import OwnFit
from slopewise.own_model import OwnModel
from slopewise.precision import check_spacing
from slopewise.progress import progress
from slopewise.quantities import convert_units
from slopewise.relation import Relation
from slopewise.relation_fit import RelationFit
from slopewise.result import Fit, Run

Model = Relation | OwnModel

MAX_DRAWS = 100_000_000


def fit(model: Model, method: str = "auto", *, draws: int = 10_000, seed: int | None = None) -> Fit[Any]:
    """Draw the model's parameters.

    Args:
        model: Made by `line`, `linear`, `polynomial`, `curve` or `from_numpyro`.
        method: "auto" gives the posterior, by "exact" where that applies and otherwise by a Markov chain:
            "metropolis", "nuts" or "hmc".
            "resample" refits noisy copies of the data, which is not always the posterior. "bootstrap"
            refits data simulated from the best fit, and "pairs" refits rows drawn with replacement.
            "weighted" corrects a nonlinear model's refits toward the posterior.
        draws: How many, in total over all chains.
        seed: Repeats a fit. Without one, fresh entropy is used and recorded in `Fit.seed`.
    """
    check_model(model)
    check_choice("method", method, ["auto", *engines.METHODS])
    return timed_fit(model, method, check_count("draws", draws, MAX_DRAWS), resolve_seed(seed))


def timed_fit(model: Model, method: str, draws: int, seed: int, thinning: int = 1) -> Fit[Any]:
    """`fit`, for arguments that are already checked. `thinning` applies to NUTS."""
    check_size(draws, len(model.names), "parameters")
    start = perf_counter()
    with progress("fitting" if method == "auto" else method):
        method, result = engines.run(method, model, draws, seed, thinning)
    return fit_of(model, Run(method, draws, seed, perf_counter() - start, thinning), result)


def fit_of(model: AnyModel, run: Run, result: Draws) -> Fit[Any]:
    return (OwnFit if isinstance(model, OwnModel) else RelationFit)(model, run, result)  # type: ignore[arg-type]


def best_fit(model: Model) -> BestFit:
    """The maximum of the likelihood, times any Gaussian priors on the coefficients, within the bounds."""
    check_model(model)
    return BestFit(model, optimiser.best_fit(model))


def refit(model: Model, ys: ArrayLike, *, on_failure: str = "raise") -> dict[str, Floats]:
    """The best fit for each row of `ys`, in place of the model's y.

    `ys` has shape (..., n), and each result has shape (...), or (..., p) for a vector. If the model left out
    rows with missing values, n may count them or not.

    Args:
        on_failure: For a row that has no optimum, or a missing value: "raise" an error, or give "nan" for that row.
    """
    check_model(model)
    check_choice("choice for on_failure", on_failure, ("raise", "nan"))
    values = numbers("ys", convert_units("ys", ys, model.provenance.y.unit))
    kept = model.kept if isinstance(model, Relation) else np.ones(model.points, bool)
    if values.shape[-1:] not in {(model.points,), kept.shape}:
        raise ValueError(f"ys must have shape (m, {model.points}), a row for each refit; got shape {values.shape}.")
    shape = values.shape[:-1]
    values = values.reshape(-1, values.shape[-1])
    if values.shape[1] != model.points:
        values = values[:, kept]
    remedy = "Leave those refits out, or use on_failure='nan'."
    is_finite = np.isfinite(values).all(axis=1)
    if on_failure == "raise":
        refuse(~is_finite, "ys is missing or infinite", remedy)
    values, optima = values[is_finite], np.full((len(values), len(model.names)), np.nan)
    check_magnitude("ys", values.ravel())
    if isinstance(model, Relation):
        check_spacing("ys", ys, values, model.data.noise.sd)
    with progress("refitting"):
        optima[is_finite] = refitter.refit(model, values)
    if on_failure == "raise":
        refuse(np.isnan(optima[:, : len(model.judged.names)]).any(axis=1), "No optimum was reached for ys", remedy)
    return {key: each.copy() for key, each in model.layout.split(optima.T.reshape(len(model.names), *shape)).items()}


def check_model(model: object) -> None:
    if isinstance(model, Absent):
        raise model.error()
    if not isinstance(model, Model):
        makers = "sw.line, sw.linear, sw.polynomial, sw.curve or sw.from_numpyro"
        raise ValueError(f"model must be made by {makers}; got {type(model).__name__}.")

"""The way to ask for a calibration."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from slopewise.arguments import check_count, check_size, numbers
from slopewise.calibration import Calibration
from slopewise.fitting import Model, best_fit, check_model
from slopewise.inference.calibration import run_trials
from slopewise.inference.engines import METHODS
from slopewise.models.layout import in_order_of
from slopewise.models.numerics import Floats
from slopewise.models.seeds import resolve_seed, stream
from slopewise.naming import by_place, check_choice
from slopewise.own_model import OwnModel
from slopewise.progress import progress
from slopewise.quantities import convert_units
from slopewise.relation import Relation

MIN_TRIALS, MAX_TRIALS = 50, 1_000_000
MIN_DRAWS, MAX_DRAWS = 400, 1_000_000


def calibrate(
    model: Model,
    method: str = "auto",
    *,
    trials: int = 1000,
    truth: Mapping[str, ArrayLike] | None = None,
    draws: int = 1000,
    seed: int | None = None,
) -> Calibration:
    """Simulate data sets at the model's x and errors, fit each, and count how often intervals hold the truth.

    Args:
        model: Its y is used only to find the default truth.
        method: Any method of `fit`.
        trials: How many data sets.
        truth: Parameters to simulate from; any that are left out take their best-fit values. Without it, a model
            whose priors are all proper draws each trial's truth from them, and any other uses its best fit.
        draws: For each trial.
        seed: Repeats the result. One seed gives every method the same data sets.
    """
    check_model(model)
    for name in model.parts.outline.shapes("factor", "discrete") if isinstance(model, OwnModel) else ():
        raise ValueError(f"calibrate can't simulate data from this model: the site {name!r} is a factor, or discrete.")
    check_choice("method", method, ["auto", *METHODS])
    trials, draws = (
        check_count("trials", trials, MAX_TRIALS, MIN_TRIALS),
        check_count("draws", draws, MAX_DRAWS, MIN_DRAWS),
    )
    check_size(max(draws, trials), len(model.names), "parameters")
    seed = resolve_seed(seed)
    if truth is None and model.is_proper.all():
        fixed, truths = None, model.draw_priors(stream(seed, "truths"), trials)
    else:
        fixed = _truth(model, {} if truth is None else truth)
        truths = np.tile(fixed, (trials, 1))
    with progress(f"calibrating {method}"):
        ran, found = run_trials(model, method, truths, draws, seed)
    return Calibration(model, ran, fixed, seed, draws, found)


def _truth(model: Model, given: Mapping[str, ArrayLike]) -> Floats:
    truth, is_given = np.zeros(len(model.names)), np.zeros(len(model.names), bool)
    for key, place, stated in by_place("truth", given, model.layout, "1.0"):
        name = f"truth[{key!r}]"
        if isinstance(model, Relation):
            stated = model.convert_parameter(key, stated, name)
        stated = convert_units(name, stated, "")
        value = numbers(name, in_order_of(model.layout.labels.get(key) or (), stated, name))
        value = value.ravel() if value.shape == model.layout.shapes.get(key) else value
        if value.shape not in ((), truth[place].shape):
            expected = f"one finite number{f', or {truth[place].size}' * isinstance(place, slice)}"
            raise ValueError(f"truth[{key!r}] must be {expected}; got shape {value.shape}.")
        truth[place], is_given[place] = value, True
    if not is_given.all():
        truth = np.where(is_given, truth, best_fit(model)._optimum.values)
    for name, (lower, upper), number in zip(model.names, model.ranges, truth, strict=True):
        if not (np.isfinite(number) and lower <= number <= upper):
            raise ValueError(f"truth[{name!r}] must be one finite number from {lower:g} to {upper:g}; got {number}.")
    has_no_scatter = "scatter" in model.names and truth[model.layout.places["scatter"]] == 0
    if has_no_scatter and isinstance(model, Relation) and not model.data.noise.sd.all():
        raise ValueError("With points that have no error bar, truth['scatter'] must be above zero.")
    return truth

"""Notes on the default priors that affect a printed result.

Each default is tightened by reweighting the draws: its density is squared (power-scaling), or
its bound is moved inward. Tightening gives bounded weights, which loosening would not.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import softmax

from slopewise import text
from slopewise.description import describe_relation_prior
from slopewise.models.effects import Effects
from slopewise.models.effects.relation_prior import compute_log_relation_prior
from slopewise.models.numerics import Array, Floats
from slopewise.proper import has_default_least_scatter
from slopewise.recipe import get_default_prior_names
from slopewise.relation import Relation

# A result is affected if an end of an interval moves by this share of its half-width, or the sd by this share.
MAX_SHIFT = 0.15
# Fewer draws do not fix the ends of the 95% interval that well.
MIN_DRAWS = 1000
MAX_DRAWS = 20_000
MAX_NAMES = 4
INTERVALS = np.array([[0.16, 0.84], [0.025, 0.975]])


def describe_prior_sensitivity(model: Relation, effects: Effects, values: Floats) -> Iterator[str]:
    """`values` are posterior draws, shape (names, draws)."""
    if values.shape[1] < MIN_DRAWS:
        return
    values = values[:, :: -(-values.shape[1] // MAX_DRAWS)]
    draws, order = model.layout.split(values), np.argsort(values)

    def list_affected(*log_weights: Floats) -> str:
        is_affected = np.any([_find_affected(values, order, each) for each in log_weights], axis=0)
        return text.listed(np.array(model.names)[is_affected].tolist(), MAX_NAMES) if is_affected.any() else ""

    if effects.reach is not None:
        log_prior = compute_log_relation_prior(effects, values[: model.data.width].T, draws.get("scatter", 0.0))
        if names := list_affected(log_prior):
            yield (
                f"A default prior affects {names}. {describe_relation_prior(model, effects)} To replace it, give "
                "every coefficient and any scatter a proper prior."
            )
    tightened = {name: _tighten_prior(model, name, values) for name in sorted(get_default_prior_names(model))}
    if influential := [name for name, log_weights in tightened.items() if list_affected(log_weights)]:
        names = list_affected(*(tightened[name] for name in influential))
        yield f"Default priors ({', '.join(influential)}) affect {names}. Set your own with priors= or bounds=."
    if (scatter := model.priors.scatter) is not None and (least := scatter.bounds[0]) > 0:
        is_near = draws["scatter"] < 2 * least
        if is_near.mean() > INTERVALS.min() and has_default_least_scatter(model):
            yield (
                f"A default lower bound of {least:.3g} affects the scatter, because some points have no yerr. "
                "Give yerr, or your own bound."
            )


def _tighten_prior(model: Relation, name: str, values: Floats) -> Floats:
    """The log weight of each draw."""
    site = next(site for site in model.priors.nuisance if site.name == name)
    rows = np.atleast_2d(values[model.layout.places[name]])
    log_weights = np.sum([prior.log_density(row) for prior, row in zip(site.elements, rows, strict=True)], axis=0)
    lower, upper = site.elements[0].bounds
    if name == "outlier_fraction":
        log_weights -= np.maximum(rows[0] / upper - 0.8, 0) * 10
    if name == "outlier_sd":
        log_weights -= np.maximum(1.5 - rows[0] / lower, 0) * 4
    return log_weights


def _find_affected(values: Floats, order: Array, log_weights: Floats) -> Array:
    """Which parameters' printed statistics change under these weights. `order` sorts each row of `values`."""
    ordered = np.take_along_axis(values, order, axis=1)
    before, after = (_summarise(ordered, softmax(each)[order]) for each in (0 * log_weights, log_weights))
    half_widths = np.diff(before[:, :-1].reshape(-1, *INTERVALS.shape)) / 2
    scales = np.column_stack([half_widths.repeat(2, axis=2).reshape(len(values), -1), before[:, -1]])
    return (abs(after - before) > MAX_SHIFT * scales).any(axis=1)


def _summarise(ordered: Floats, weights: Floats) -> Floats:
    """For each row, the ends of the INTERVALS and then the sd."""
    cumulative = weights.cumsum(axis=1) - weights / 2
    ends = [np.interp(INTERVALS.ravel(), levels, row) for levels, row in zip(cumulative, ordered, strict=True)]
    deviations = ordered - np.vecdot(weights, ordered)[:, None]
    return np.column_stack([ends, np.sqrt(np.vecdot(weights, deviations**2))])

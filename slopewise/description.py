"""A model's assumptions, in words."""

import re
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from slopewise.inference.nonlinear.refitter import is_gaussian, obstacle
from slopewise.models import Prior, VectorPrior
from slopewise.models.effects import Effects
from slopewise.own_model import OwnModel
from slopewise.prior_text import source
from slopewise.relation import Relation

# Up to this many neighbours with one prior are listed one by one.
LISTED = 3


class Description(NamedTuple):
    title: str
    words: str
    formula: str
    has_errors: bool
    is_correlated: bool
    has_scatter: bool
    priors: list[list[str]]
    is_gaussian: bool


def describe(model: Relation | OwnModel) -> Description:
    if isinstance(model, OwnModel):
        return _of_own(model)
    has_errors, has_scatter = bool(model.data.noise.sd.any()), model.priors.scatter is not None
    errors = "a Gaussian error of known covariance" if model.is_correlated else "its own known Gaussian error"
    noise = [errors] * has_errors + ["a Gaussian intrinsic scatter, which is fitted"] * has_scatter
    exact = "x" if model.x_name == "x" else f"the {model.x_name}"
    words = f"Each y departs from {model.in_words} by {' and by '.join(noise)}."
    words += f" The points are {'correlated' if model.is_correlated else 'independent'}, and {exact} is exact."
    if model.effects is not None:
        words = " ".join(_with_effects(model, model.effects))
    if model.nonneg:
        words += " No coefficient may be negative."
    rows = [["parameter", "prior", "range"]]
    for site in (*model.priors.sites, *model.priors.others):
        described = [([_density(site, prior), _range(prior)], prior.name) for prior in site.elements]
        for cells, alike in groupby(described, itemgetter(0)):
            names = [name for _, name in alike]
            rows += [[name, *cells] for name in (names if len(names) <= LISTED else [f"{names[0]} to {names[-1]}"])]
    return Description(
        str(model), words, model.formula, has_errors, model.is_correlated, has_scatter, rows, model.effects is None
    )


def _of_own(model: OwnModel) -> Description:
    words = "Its Normal and MultivariateNormal sites can be perturbed and refitted."
    if reason := obstacle(model):
        words = f"It can't be resampled: {reason}."
    elif is_gaussian(model):
        words = "Its structure is linear and Gaussian, so resampling it is exact."
    rows = [["site", "role", "distribution", "shape"]]
    rows += [
        [name, site.role, site.kind, " × ".join(map(str, site.shape))]
        for name, site in model.parts.outline.sites.items()
    ]
    return Description(str(model), words, "", False, False, False, rows, False)


def _with_effects(model: Relation, effects: Effects) -> Iterator[str]:
    errors, has_scatter = effects.errors, model.priors.scatter is not None
    yield f"Each true y is {model.formula}{', plus a Gaussian intrinsic scatter' * has_scatter}."
    if errors.sd.any():
        shape = "split normal" if errors.skewed else "Gaussian"
        ties = ", correlated between points" if model.is_correlated else ", correlated within each point"
        ties *= model.is_correlated or errors.correlation is not None
        measured = "x and y have" if errors.predictors else f"{model.x_name} is exact, and y has"
        yield f"The measured {measured} known {shape} errors{ties}."
    if effects.x_model is not None:
        population = "a Gaussian" if effects.components == 1 else f"a mixture of {effects.components} Gaussians"
        yield {
            "population": f"The true x are drawn from {population}, which is fitted, and are integrated out.",
            "york": "Each true x takes the value that fits best, as in York's method.",
            "orthogonal": f"The true points are spread evenly along the {model.noun}, and are integrated out.",
        }[effects.x_model]
    if effects.population is not None and len(effects.population.columns) < errors.predictors:
        yield "The exact predictors have no population: its mean is linear in them."
    if effects.sides is not None:
        yield "At a limit, the measured y is known only to lie beyond the given value."
    if effects.outliers == "mixture":
        yield "A share of the points are outliers, whose true y come from one broad Gaussian, whatever their x."
    if effects.outliers == "student":
        yield "Each y's departure from its prediction is widened at random, into Student's t of nu degrees of freedom."
    if effects.reach is not None:
        yield describe_relation_prior(model, effects)


def describe_relation_prior(model: Relation, effects: Effects) -> str:
    assert effects.reach is not None
    width = 1 / effects.reach[-1, -1]
    if effects.has_fixed_reach:
        return f"A weak prior keeps the {model.noun}, and any scatter, within about {width:.3g} of the median y."
    widening = ", or 10 times the scatter if that is larger" * (model.priors.scatter is not None)
    return f"A weak prior keeps slope × xerr within about {width:.3g}{widening}."


def signature(site: Prior | VectorPrior) -> list[tuple[str, tuple[float, float]]]:
    """Equal for equal priors."""
    return [(source(prior.density), prior.bounds) for prior in site.elements]


def _density(site: Prior | VectorPrior, prior: Prior) -> str:
    if isinstance(site, VectorPrior) and site.joint is not None:
        return "jointly MultivariateNormal"
    words = "flat" if prior.density is None else source(prior.density).replace("dist.", "")
    # Defaults that follow the data have all 17 digits.
    return re.sub(r"\d+\.\d{9,}(e[-+]\d+)?", lambda number: f"{float(number[0]):.7g}", words)


def _range(prior: Prior) -> str:
    lower, upper = prior.bounds
    if prior.upper is None:
        return "any" if prior.lower is None else f"≥ {lower:g}"
    return f"≤ {upper:g}" if prior.lower is None else f"{lower:g} to {upper:g}"

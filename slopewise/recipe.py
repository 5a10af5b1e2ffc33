"""The arguments that make a model again, for a report's code and for a saved fit."""

from typing import Any, NamedTuple

import numpy as np
import numpyro.distributions as dist

from slopewise.curves import Curve
from slopewise.description import signature
from slopewise.limits import in_words
from slopewise.models import Prior, VectorPrior
from slopewise.models.layout import is_positional
from slopewise.models.numerics import Array
from slopewise.models.support import support
from slopewise.nuisance_priors import nuisance_priors
from slopewise.prior_text import format_verified, source
from slopewise.relation import Polynomial, Relation


class Recipe(NamedTuple):
    """`sw.{maker}(**data, **options, bounds=bounds, priors=priors)`, with each prior as its text.

    The data are the fitted rows, and a pair of halves is a tuple.
    """

    maker: str
    data: dict[str, Array]
    options: dict[str, Any]
    bounds: dict[str, tuple[float | None, float | None]]
    priors: dict[str, str]


def recipe_of(model: Relation, *, defaults: bool) -> Recipe:
    """With `defaults`, the priors that slopewise chose are spelled out too, so that later ones can't change them."""
    recipe, stated = Recipe(model.maker, _data(model), _options(model), {}, {}), model.stated_priors
    nuisance_names, default_names = {site.name for site in stated.nuisance}, get_default_prior_names(model)
    for site in (*stated.sites, *stated.others):
        is_nuisance = site.name in nuisance_names
        if is_nuisance and (site.name == "x_weight" or (not defaults and site.name in default_names)):
            continue
        recipe.bounds.update(_entries(site, list(map(_bounds, site.elements))))
        if isinstance(site, VectorPrior) and site.joint is not None:
            mean, root = map(source, site.joint)
            recipe.priors[site.name] = f"dist.MultivariateNormal({mean}, scale_tril={root})"
        else:
            recipe.priors.update(_entries(site, [_density(prior, is_nuisance) for prior in site.elements]))
    return recipe


def get_default_prior_names(model: Relation) -> set[str]:
    """The nuisance parameters whose priors are the defaults for these data."""
    defaults = nuisance_priors(model.effects, model.layout.labels.get("slope"))
    sites = model.stated_priors.nuisance
    return {site.name for site in sites if signature(site) == signature(defaults[site.name].site(site.name))}


def _options(model: Relation) -> dict[str, Any]:
    """Those that are not at their defaults."""
    found: dict[str, Any] = {}
    if (effects := model.effects) is not None:
        found["x_model"] = effects.x_model != "population" and effects.x_model
        if effects.population is not None and effects.population.includes_exact:
            found["x_model"] = "joint"
        found |= {"components": effects.components > 1 and effects.components, "outliers": effects.outliers}
    labels = model.stated_priors.sites[0].labels
    found |= {"nonneg": model.nonneg, "scatter": model.priors.scatter is not None}
    found["names"] = labels and not is_positional(labels) and list(labels)
    if isinstance(model, Curve):
        found["start"] = {name: value.tolist() for name, value in model.own_layout.split(model.start).items()}
    found = {key: value for key, value in found.items() if value}
    return {"degree": model.degree} | found if isinstance(model, Polynomial) else found


def _data(model: Relation) -> dict[str, Array]:
    found: dict[str, Array] = {model.x_name: model.x, "y": model.data.y}
    if model.cov is not None:
        found["cov"] = model.cov
    elif model.data.noise.sd.any():
        found["yerr"] = model.data.noise.sd
    if (effects := model.effects) is None:
        return found
    errors, k = effects.errors, effects.errors.predictors
    if k in errors.skewed:
        found["yerr"] = errors.minus[k], errors.plus[k]
    if k:
        minus, plus = (each[:k].T.reshape(model.x.shape) for each in (errors.minus, errors.plus))
        among_x = errors.correlation_matrices[:, :k, :k]
        found["xerr"] = plus if np.array_equal(minus, plus) else (minus, plus)
        if (among_x != np.eye(k)).any():
            found["xerr"] = among_x * plus[:, None] * plus[..., None]
        if (with_y := errors.correlation_matrices[:, :k, k]).any():
            found["xycorr"] = with_y.reshape(model.x.shape)
    if effects.sides is not None:
        found["limits"] = in_words(effects.sides)
    return found


def _entries(site: Prior | VectorPrior, values: list[Any]) -> dict[str, Any]:
    """One entry for a whole vector whose elements are alike. None is the default."""
    keys = [site.name] if len(set(values)) == 1 else [prior.name for prior in site.elements]
    return {key: value for key, value in zip(keys, values, strict=False) if value}


def _density(prior: Prior, is_nuisance: bool) -> str | None:
    """A nuisance parameter's default is not flat, so a flat prior must be stated."""
    if prior.density is None:
        return source(dist.Uniform(*prior.bounds)) if is_nuisance else None
    return format_verified(prior.density)


def _bounds(prior: Prior) -> tuple[float | None, ...] | None:
    lower, upper = (-np.inf, np.inf) if prior.density is None else support(prior.density)
    if prior.bounds == (max(lower, 0) if prior.name == "scatter" else lower, upper):
        return None
    return tuple(end if np.isfinite(end) else None for end in prior.bounds)

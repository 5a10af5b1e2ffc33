"""Refusing a model whose posterior is improper, with the cause and the remedy."""

from dataclasses import replace
from math import isclose

import numpy as np

from slopewise import text
from slopewise.inference import propriety
from slopewise.inference.degeneracy import Columns, Degeneracy
from slopewise.inference.search.starts import tightest
from slopewise.models import Nonlinear
from slopewise.models.blas import serial_blas
from slopewise.models.numerics import Array
from slopewise.models.priors import GaussianRows
from slopewise.relation import Relation

# As a share of the residuals of the tightest fit that the outliers allow.
LEAST_SCATTER = 0.02


def proper[R: Relation](model: R) -> R:
    """The model, ready for the engines."""
    return (_proper if model.is_slight else serial_blas(_proper))(model)


def _proper[R: Relation](model: R) -> R:
    _check_ranges(model)
    if model.effects is not None and model.priors.scatter is None:
        _check_one_sided(model)
    tethers = _check_detections(model)
    if tethers is not None:
        model = replace(model, stated_priors=replace(model.stated_priors, tethers=tethers))
    return _with_least_scatter(model)


def check_curve(model: Relation) -> None:
    """Only by counting. Whether a curve's posterior is proper can't be told in general."""
    _check_ranges(model)
    plain, left_out = model.plain, _left_out(model)
    if plain.points < (needed := max(sum(not prior.is_proper for prior in model.priors.coefficients), 1)):
        raise ValueError(
            f"Too few points: this curve needs at least {needed} that are not limits, and there are "
            f"{plain.points}{left_out}. Each proper prior spares one."
        )
    if model.priors.scatter is not None:
        _check_scatter(plain, left_out, False)


def _left_out(model: Relation) -> str:
    return f", after {model.left_out:,} with missing values were left out" if model.left_out else ""


def _check_ranges(model: Relation) -> None:
    for prior in model.priors.all:
        lower, upper = prior.bounds
        if not lower < upper:
            raise ValueError(
                f"With its bounds, the prior for {prior.name} allows no value: it ends at {upper:g}, "
                f"and the {prior.name} must be above {lower:g}."
            )


def _with_least_scatter[R: Relation](model: R) -> R:
    """Where the rest may be outliers, any few points with no error bar that line up have unbounded likelihood."""
    effects, scatter = model.effects, model.stated_priors.scatter
    if effects is None or effects.outliers is None or scatter is None or scatter.bounds[0] > 0:
        return model
    precise = np.count_nonzero(model.plain.data.noise.sd == 0)
    if not precise or model.plain.points <= len(model.priors.coefficients):
        return model
    least = _compute_least_scatter(model)
    if least < 1e-12 * abs(model.plain.data.y).max():
        if precise > len(model.priors.coefficients):
            raise ValueError(_collapse(model, "Most of the points"))
        return model
    bounded = scatter.within(min(least, scatter.bounds[1] / 2), np.inf)
    return replace(model, stated_priors=replace(model.stated_priors, scatter=bounded))


def _compute_least_scatter(model: Relation) -> float:
    most = next((prior.bounds[1] for prior in model.priors.all if prior.name == "outlier_fraction"), 0.5)
    return LEAST_SCATTER * tightest(model, max(1 - most, 0.1))


def has_default_least_scatter(model: Relation) -> bool:
    """Whether the scatter's lower bound is the one that `proper` sets."""
    effects, scatter = model.effects, model.priors.scatter
    if isinstance(model, Nonlinear) or effects is None or effects.outliers is None or scatter is None:
        return False
    return not model.plain.data.noise.sd.all() and isclose(
        scatter.bounds[0], _compute_least_scatter(model), rel_tol=0.01
    )


def _check_detections(whole: Relation) -> GaussianRows | None:
    """A limit bounds the relation on one side only, so the detections and the priors must fix it. Gives any tethers."""
    model = whole.plain
    priors, n = model.priors, model.points
    if whole.points and not n and all(prior.is_proper for prior in priors.all):
        return Degeneracy(whole, Columns([whole.data.design.T])).tethers()
    left_out = _left_out(whole)
    left_out += f", not counting {whole.points - n:,} that are limits" * (whole.points > n)
    is_open = [not prior.is_proper and prior.lower is None and prior.upper is None for prior in priors.coefficients]
    if n < (needed := max(sum(is_open), 1)):
        remedy = " Give the coefficients proper priors, bounds, or nonneg=True." * (n > 0)
        remedy = remedy or " With limits alone, every parameter needs a proper prior." * (whole.points > 0)
        raise ValueError(f"Too few points: this model needs at least {needed}, and there are {n}{left_out}.{remedy}")
    columns = Columns([model.data.design.T])
    degeneracy = None if columns.is_independent else Degeneracy(model, columns)
    if degeneracy and (runaway := degeneracy.runaway).any():
        raise ValueError(_degenerate(model, runaway))
    if priors.scatter is not None:
        _check_scatter(model, left_out, whole.effects is None or not whole.effects.errors.sd[:-1].any())
    return degeneracy.tethers() if degeneracy else None


def _check_one_sided(model: Relation) -> None:
    if propriety.errors_contradict(model):
        raise ValueError(
            f"With no scatter, a one-sided error says which side of its point the {model.noun} is on, and no "
            f"{model.noun} is on the right side of all of these. Use scatter=True."
        )


def _degenerate(model: Relation, runaway: Array) -> str:
    names = [model.names[k] for k in np.flatnonzero(runaway)]
    bounded = " Their bounds do not stop that." * bool(np.isfinite(model.priors.bounds[:, runaway]).any())
    return (
        f"{model.why_degenerate(names)}, so the data can't fix {text.listed(names)}, and under flat priors the "
        f"posterior is improper.{bounded} {model.cure}, or give bounds on both sides or a proper prior: "
        f"priors={{{names[0]!r}: dist.Normal(0, scale)}}."
    )


def _check_scatter(model: Relation, left_out: str, is_x_exact: bool) -> None:
    n = model.points
    if (index := propriety.tail_index(model)) <= 0:
        remedy = "A proper prior mends it:"
        if model.priors.all[-1].is_proper:
            remedy = "The scatter's prior has too heavy a tail. Give the coefficients proper priors, or use"
        raise ValueError(
            f"Too few points: fitting the scatter needs at least {int(n - index) + 1}, and there are {n}{left_out}, "
            f"so the posterior is improper. {remedy} priors={{'scatter': dist.HalfNormal(scale)}}."
        )
    if is_x_exact and propriety.scatter_collapses(model):
        raise ValueError(_collapse(model, "The points"))


def _collapse(model: Relation, subject: str) -> str:
    return (
        f"{subject} with no error bar lie exactly on a {model.noun}, so the scatter would be zero and the "
        "posterior improper. Give yerr, or a prior that excludes zero: "
        "priors={'scatter': dist.Uniform(least, most)}."
    )

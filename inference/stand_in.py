"""A stand-in with flat and Gaussian priors, which tells NUTS where to look. It never affects the target."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist

from slopewise.inference.conditional import conditionals
from slopewise.inference.peaks import Peak, separate_peaks
from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.inference.solvers.refitter import refitter_for
from slopewise.models import Model, Prior
from slopewise.models.numerics import Floats


class StandIn(NamedTuple):
    """`peaks` are what no Gaussian can stand in for."""

    problem: LeastSquares
    peaks: list[Peak]


def stand_in(model: Model) -> StandIn:
    """The model as least squares, with a Gaussian of like effect in place of each other proper prior."""
    priors = model.priors
    simpler = [_with_width_of_range(prior) for prior in priors.coefficients]

    def problem() -> LeastSquares:
        return LeastSquares.of(model.data, priors.with_coefficients(simpler))

    others = [k for k, prior in enumerate(priors.coefficients) if not prior.is_conjugate]
    if others:
        scatter = np.zeros(1)
        if priors.scatter is not None:
            scatter = refitter_for(LeastSquares.of(model.data, priors)).own_optimum()[0][-1:]
        rest = conditionals(problem(), scatter)
        (spread,) = rest.spread
        mean = rest.optimum[0] - spread @ (spread.T @ rest.pull[0])
    peaks = []
    for k in others:
        sd = float(np.linalg.norm(spread[k]))
        edges, mass = _tilted(priors.coefficients[k], mean[k], sd)
        simpler[k] = _with_like_effect(priors.coefficients[k], mean[k], sd, edges, mass)
        peaks += separate_peaks(k, edges, mass)
        # The new Gaussian is one more measurement, of coefficient k alone (Potter's square-root update).
        centre, width = simpler[k].gaussian or (0.0, np.inf)
        total, column = np.hypot(sd, width), spread @ spread[k]
        mean = mean + column * (centre - mean[k]) / total**2
        spread = spread - np.outer(column, spread[k]) / (total * (total + width))
    return StandIn(problem(), peaks)


def _with_width_of_range(prior: Prior) -> Prior:
    """A uniform prior limits a coefficient as the scatter grows, and the stand-in must too."""
    if prior.density is not None or not prior.is_proper:
        return prior
    lower, upper = prior.bounds
    return _gaussian(prior, (lower + upper) / 2, upper - lower)


def _tilted(prior: Prior, mean: float, sd: float) -> tuple[Floats, Floats]:
    """The prior times N(mean, sd), as the edges of cells and the mass in each."""
    landmarks = np.append(prior.landmarks(), [end for end in prior.bounds if np.isfinite(end)])
    span = np.unique(np.clip(np.append(landmarks, mean + sd * np.linspace(-10, 10, 81)), *prior.bounds))
    for _ in range(4):
        edges = np.interp(np.linspace(0, len(span) - 1, 1025), np.arange(len(span)), span)
        x = (edges[1:] + edges[:-1]) / 2
        with np.errstate(divide="ignore", invalid="ignore"):
            log_mass: Floats = prior.log_density(x) - ((x - mean) / sd) ** 2 / 2 + np.log(np.diff(edges))
        mass = np.nan_to_num(np.exp(log_mass - np.nanmax(log_mass)))
        occupied = np.flatnonzero(mass > 1e-9)
        span = edges[max(occupied[0] - 1, 0) : occupied[-1] + 3]
    return edges, mass


def _with_like_effect(prior: Prior, mean: float, sd: float, edges: Floats, mass: Floats) -> Prior:
    """The Gaussian that moves and narrows N(mean, sd) as this prior does: one step of expectation propagation."""
    x = (edges[1:] + edges[:-1]) / 2
    centre = np.average(x, weights=mass)
    precision = max(1 / np.average((x - centre) ** 2, weights=mass) - sd**-2, 0.01 * sd**-2)
    return _gaussian(prior, centre + (centre - mean) / (sd**2 * precision), precision**-0.5)


def _gaussian(prior: Prior, mean: float, sd: float) -> Prior:
    return replace(prior, density=dist.Normal(mean, sd, validate_args=False))

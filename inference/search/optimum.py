"""The best fit of a model that is no problem of least squares, for its own data or for others."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from slopewise.inference.draws import Findings
from slopewise.inference.nonlinear.charting import charted
from slopewise.inference.search.chart import Chart
from slopewise.inference.search.climb import Summits
from slopewise.inference.search.landscape import Landscape, Variants
from slopewise.inference.search.starts import chart_and_starts
from slopewise.models import AnyModel, Model, Nonlinear, Program
from slopewise.models.devices import map_rows
from slopewise.models.numerics import Array, Floats, compiled
from slopewise.models.seeds import stream

# The barrier that keeps a climber off the bounds is lowered in these stages, each climbed to its tolerance.
STAGES = ((0.03, 1e-4), (1e-5, 1e-8), (1e-11, 1e-15))
# Across a kink, or where the likelihood is itself a quadrature, the gradient never quite vanishes.
ARRIVED = 1e-2
# A parameter is on its bound if the barrier was all that held it off: the last stage then shrinks its gap.
TOUCHING, SHRINKAGE = 1e-3, 0.3
STEP = 1e-3


class Optimum(NamedTuple):
    """`cov` is the inverse Hessian, with NaN wherever that is no error bar: at a bound, or on a flat ridge."""

    values: Floats
    on_bound: Array
    cov: Floats
    chi2: float
    dof: int
    p_value: float
    is_reached: bool = True
    findings: Findings = Findings()


class Summit:
    """The highest of the peaks that many starts lead to."""

    def __init__(self, model: AnyModel) -> None:
        rng = stream(0, "best fit")
        chart, starts = charted(model, rng)[:2] if isinstance(model, Nonlinear) else chart_and_starts(model, rng)
        self.landscape = Landscape.of(model if isinstance(model, Program) else _maximised(model), chart)
        self._bounds = model.box
        found = self.landscape.climb(starts, np.eye(starts.shape[1]), *STAGES[0])
        self._start = _chosen(found, [found.heights.argmax()])
        found, values = self._finish(_chosen(found, found.heights >= found.heights.max() - 1), STAGES[1:])
        best = found.heights.argmax()
        self.point, self.is_reached = chart.sorted(found.points[[best]])[0], bool(found.remaining[best] < ARRIVED)
        self.values: Floats = values[best]

    def refit(self, variants: Variants) -> Floats:
        """The peak that each data set leads to from this one, or NaN where none was reached."""
        starts = _chosen(self._start, np.zeros(len(jax.tree.leaves(variants)[0]), int))
        found, values = self._finish(starts, STAGES, variants)
        return np.where((found.remaining < ARRIVED)[:, None], values, np.nan)

    @cached_property
    def is_held(self) -> Array:
        return (self.values == self._bounds).any(axis=0)

    def cov(self) -> Floats:
        """The inverse Hessian over the parameters that are not on a bound. NaN if that is not a peak's."""
        steps = np.eye(len(self.point))[~self.is_held]
        for _ in range(2):  # the first pass finds how long the steps should be
            curvatures, turn = np.linalg.eigh(np.nan_to_num(self.landscape.curvature(self.point, STEP * steps, 0.0)))
            if not (self.is_reached and (curvatures > 0).all()):
                return np.full((len(self.point),) * 2, np.nan)
            steps = STEP * (turn / np.sqrt(curvatures)).T @ steps
        spread = _jacobian(self.landscape.chart, self.point) @ steps.T
        return np.where(self.is_held | self.is_held[:, None], np.nan, spread @ spread.T)

    def _finish(
        self, found: Summits, stages: tuple[tuple[float, float], ...], variants: Variants = None
    ) -> tuple[Summits, Floats]:
        """Also the parameters at each summit."""
        chart, (lower, upper) = self.landscape.chart, self._bounds
        for barrier, tolerance in stages:
            earlier, found = found, self.landscape.climb(found.points, found.covs, barrier, tolerance, variants)
        before, values = (map_rows(_reported, (chart,), each.points, 64) for each in (earlier, found))
        near = TOUCHING * np.minimum(np.where(chart.size, chart.size, chart.unit), upper - lower)
        touches = [abs(values - end) <= np.minimum(near, SHRINKAGE * abs(before - end)) for end in (lower, upper)]
        return found, np.select(touches, [lower, upper], values)


def _chosen(found: Summits, rows: Array) -> Summits:
    return Summits(*(each[rows] for each in found))


def _maximised(model: Model) -> Model:
    """The likelihood, times Gaussian priors on the coefficients and the priors that keep a mixture from collapsing."""
    priors, effects = model.stated_priors, model.effects
    is_single = effects is not None and effects.components == 1
    priors = replace(
        priors.with_coefficients([prior if prior.is_conjugate else prior.flat() for prior in priors.coefficients]),
        scatter=priors.scatter and priors.scatter.flat(),
        nuisance=tuple(site.flat() if site.name.startswith("x_") and is_single else site for site in priors.nuisance),
    )
    return replace(model, stated_priors=priors, effects=effects and replace(effects, reach=None))


@compiled
def _reported(chart: Chart, points: Array) -> Array:
    return jax.vmap(chart.reported)(points)


@compiled
def _jacobian(chart: Chart, point: Array) -> Array:
    return jax.jacfwd(chart.reported)(jnp.asarray(point))

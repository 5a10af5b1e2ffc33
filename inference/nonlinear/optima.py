"""The different optima of least squares that the user's start, and many others, lead to."""

from typing import NamedTuple

import numpy as np

from slopewise.inference.exploration.symmetry_detection import compare_predictions
from slopewise.inference.nonlinear.anchor import Anchor
from slopewise.inference.nonlinear.descent import polished
from slopewise.inference.nonlinear.starts import RIVAL, TIE, explore
from slopewise.models import CurveModel, Nonlinear
from slopewise.models.numerics import Array, Floats

MAX_OPTIMA = 96
# An optimum that costs this much more than the best holds none of the posterior.
HOPELESS = 40.0
SAME = 0.05  # squared sds
# Equivalent optima far from the origin of x differ in cost by this much, through rounding.
EQUIVALENT_COST = 1e-4


class Optima(NamedTuple):
    """Different optima, best first. `has_copies` says that others, which fit identically, were passed over.

    `is_crowded` says that there are more rivals than are listed, or than the search could find. `is_simple` says that
    the user's start led to the best, and other starts to few others. `start_cost` is where the user's start ended.
    """

    points: Floats
    costs: Floats
    has_copies: bool = False
    is_crowded: bool = False
    is_simple: bool = True
    start_cost: float = np.inf

    def complete_points(self, start: Floats) -> Floats:
        """`points`, with the `start` of each parameter that least squares does not have."""
        completed = np.tile(start, (len(self.points), 1))
        completed[:, : self.points.shape[1]] = self.points
        return completed

    @property
    def rivals(self) -> int:
        return int((self.costs[1:] < self.costs[:1] + RIVAL).sum())


@np.errstate(over="ignore", invalid="ignore")  # a descent may end where a derivative underflows
def find_local_optima(model: Nonlinear) -> Optima:
    """There are none if no start leads to one."""
    residuals = model.residuals
    assert residuals is not None
    start = model.start[: residuals.box.shape[1]]
    if residuals.is_linear and not residuals.is_bounded:
        for _ in range(2):  # the second step mends the rounding of the first
            anchor = Anchor(residuals, start)
            start = (
                start - anchor.spread @ ((anchor.jacobian @ anchor.spread).T @ anchor.z) * ~anchor.undetermined.any()
            )
        return Optima(start[None], np.zeros(1))
    point, cost, is_reached = polished(residuals, start)
    if residuals.is_linear and is_reached:
        return Optima(point[None], np.array([cost]))
    found = explore(model, point if is_reached else start, (point, cost, is_reached))
    optima = select_optima(model, found.points, found.costs, found.are_reached)
    is_simple = is_reached and not found.is_multimodal and cost < optima.costs[0] + EQUIVALENT_COST
    return optima._replace(is_crowded=optima.is_crowded or found.is_unfinished, is_simple=is_simple, start_cost=cost)


def select_optima(model: Nonlinear, points: Floats, costs: Floats, are_reached: Array) -> Optima:
    """From the ends of descents, the first of which is already at full precision, as the best then is."""
    assert model.residuals is not None
    # A slow descent may yet end below all the others.
    for k in np.argsort(costs)[:2]:
        if k and not are_reached[k] and np.isfinite(costs[k]):
            points[k], costs[k], are_reached[k] = polished(model.residuals, points[k])
    points, costs = points[are_reached], costs[are_reached]
    if not len(points):
        return Optima(points, costs)
    optima = _distinct(model, points, costs, HOPELESS, MAX_OPTIMA)
    point, _, is_reached = polished(model.residuals, optima.points[0], is_near=True)
    optima.points[0] = point if is_reached else optima.points[0]
    return optima


def _distinct(model: Nonlinear, points: Floats, costs: Floats, within: float, most: int) -> Optima:
    """The best few that are not one optimum, among those that cost no more than `within` above the least.

    Of equivalent optima, the one nearest the start in sds is kept. They have equal costs, and either differ only where
    the prior is improper, or give the same curve between the fitted x.
    """
    assert model.residuals is not None
    start, is_proper = model.start[: points.shape[1]], model.is_proper[: points.shape[1]]
    chosen, has_copies, is_left = list[int](), False, costs < costs.min(initial=np.inf) + within
    while is_left.any() and len(chosen) < most:
        lowest = np.flatnonzero(is_left)[costs[is_left].argmin()]
        is_tied = is_left & (costs <= costs[lowest] + max(EQUIVALENT_COST, TIE * abs(costs[lowest]) / 100))
        with np.errstate(over="ignore", invalid="ignore"):
            anchor = Anchor(model.residuals, points[lowest])
            k = int(np.flatnonzero(is_tied)[abs((points[is_tied] - start) * anchor.lengths).sum(axis=1).argmin()])
            if anchor.compute_distances(points[k], points[lowest]) >= SAME:
                anchor = Anchor(model.residuals, points[k])
            gaps, is_same = points - points[k], anchor.compute_distances(points, points[k]) < SAME
            is_copy = is_tied & (abs(gaps) * anchor.lengths < 1)[:, is_proper].all(axis=1) & ~is_proper.all()
        if isinstance(model, CurveModel) and (is_open := is_tied & ~is_same & ~is_copy).any():
            is_copy[is_open] = compare_predictions(model, points[k], points[is_open], between_rows=True)
        has_copies |= bool((is_copy & ~is_same).any() and costs[lowest] < costs.min() + RIVAL)
        is_left &= ~(is_same | is_copy)
        chosen.append(k)
    return Optima(
        points[chosen], costs[chosen], has_copies, bool((costs[is_left] < costs.min(initial=np.inf) + RIVAL).any())
    )

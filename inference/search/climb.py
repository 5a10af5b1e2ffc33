"""BFGS on many functions, or from many starts, in step. Each round is one batch of all that are still climbing."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from slopewise.inference.solvers.triangular import times
from slopewise.models.numerics import Array, Floats

# Given points (m, d) and which climbers they belong to: the heights (m,) and the gradients (m, d).
type Terrain = Callable[[Floats, Array], tuple[Floats, Floats]]

BASE_ROUNDS, ROUNDS_PER_DIMENSION = 250, 5
SUFFICIENT = 1e-4
SHORTEST = 1e-12


class Summits(NamedTuple):
    """`covs` estimate the inverse Hessians. `remaining` is about twice the height that is left to gain."""

    points: Floats
    heights: Floats
    covs: Floats
    remaining: Floats


def climb(terrain: Terrain, starts: Floats, covs: Floats, tolerance: float, radius: float) -> Summits:
    """No step is longer than `radius`, so that no climber leaps from a steep slope onto a far plateau."""
    (m, d), points = starts.shape, starts.copy()
    covs, lengths, remaining = np.broadcast_to(covs, (m, d, d)).copy(), np.ones(m), np.full(m, np.inf)
    heights, gradients = (each.copy() for each in terrain(points, np.arange(m)))
    is_lost = ~(np.isfinite(heights) & np.isfinite(gradients).all(axis=1))
    heights[is_lost], going = -np.inf, np.flatnonzero(~is_lost)
    with np.errstate(all="ignore"):  # a step that overflows is rejected
        for _ in range(BASE_ROUNDS + ROUNDS_PER_DIMENSION * d):
            steps = times(covs[going], gradients[going])
            remaining[going] = abs(np.vecdot(steps, gradients[going]))
            is_going = (remaining[going] > tolerance) & (lengths[going] > SHORTEST)
            going, steps = going[is_going], steps[is_going]
            if not len(going):
                break
            steps *= (lengths[going] * np.minimum(radius / abs(steps).max(axis=1), 1))[:, None]
            height, gradient = terrain(points[going] + steps, going)
            promised, gain = np.vecdot(steps, gradients[going]), height - heights[going]
            # Near the top a gain is lost in rounding, and only the gradient can still tell.
            rounding = 1e-13 * (abs(height) + 100) * (abs(np.vecdot(steps, gradient)) < promised)
            is_up = (gain >= SUFFICIENT * promised - rounding) & np.isfinite(height + gradient.sum(axis=1))
            shorter = np.clip(np.nan_to_num(promised / (2 * (promised - gain))), 0.1, 0.5)
            lengths[going] = np.where(is_up, 1, lengths[going] * shorter)
            moved = going[is_up]
            covs[moved] = _updated(covs[moved], steps[is_up], gradients[moved] - gradient[is_up])
            points[moved], heights[moved], gradients[moved] = (
                points[moved] + steps[is_up],
                height[is_up],
                gradient[is_up],
            )
    return Summits(points, heights, covs, remaining)


def _updated(covs: Floats, steps: Floats, changes: Floats) -> Floats:
    """Where the ground curves the wrong way, the next step along it is made longer instead."""
    curvature, bent = np.vecdot(steps, changes)[:, None, None], times(covs, changes)
    outer, cross = steps[:, :, None] * steps[:, None], steps[:, :, None] * bent[:, None]
    secant = covs + ((1 + np.vecdot(changes, bent)[:, None, None] / curvature) * outer - cross - cross.mT) / curvature
    return np.where((curvature > 0) & np.isfinite(secant).all(axis=(1, 2), keepdims=True), secant, covs + outer)

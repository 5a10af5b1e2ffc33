"""Levenberg-Marquardt on a model's own data: from many starts roughly, or from one to full precision."""

import numpy as np

from slopewise.inference.nonlinear.anchor import Anchor
from slopewise.inference.nonlinear.marquardt import Block, Settings, Solutions, solve
from slopewise.models.numerics import Floats
from slopewise.models.residuals import Residuals
from slopewise.models.threads import in_parallel

# Rounds, the second for one start of up to three parameters.
SHORT, LONG = 60, 6000


def polished(
    residuals: Residuals, start: Floats, weights: Floats | None = None, is_near: bool = False
) -> tuple[Floats, float, bool]:
    """The optimum that one start leads to, to full precision: its point, its cost, and whether it was reached.

    Far from it, steps that are only scaled keep a parameter from leaping to where it has no effect.
    """
    point, stages = start, [False] * (not is_near) + [True] * 4
    rounds = LONG * 9 // max(len(start), 3) ** 2 + SHORT
    for is_whitened in stages:
        anchor = Anchor(residuals, point, weights)
        settings = (
            Settings(anchor.basis, rounds, 1e-22)
            if is_whitened
            else Settings(np.diag(1 / anchor.lengths), rounds, 1e-6)
        )
        found = descend(residuals, settings, anchor.point[None], weights)
        point = found.parameters[0]
        if is_whitened and (found.is_reached[0] or not np.isfinite(found.cost[0])):
            break
    return point, float(found.cost[0]), bool(found.is_reached[0])


def descend(residuals: Residuals, settings: Settings, starts: Floats, weights: Floats | None = None) -> Solutions:
    rows = len(residuals.targets)
    block = Block.of(rows, starts.shape[1])
    step = min(block.size, 8 * block.chunk)  # so that every thread has some

    def run(first: int) -> Solutions:
        part = starts[first : first + step]
        variants = [
            None if each is None else np.broadcast_to(each, (len(part), rows)) for each in (residuals.targets, weights)
        ]
        return solve(residuals, settings, part, tuple(variants), block)

    return Solutions(*map(np.concatenate, zip(*in_parallel(run, range(0, len(starts), step)), strict=True)))

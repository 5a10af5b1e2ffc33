"""Dispersed starts, tried until they stop finding new optima."""

from typing import NamedTuple

import numpy as np

from slopewise.inference.nonlinear.anchor import Anchor
from slopewise.inference.nonlinear.descent import SHORT, descend
from slopewise.inference.nonlinear.marquardt import Settings
from slopewise.models import Nonlinear
from slopewise.models.numerics import Array, Floats
from slopewise.models.seeds import stream

# Each number of starts is tried while the earlier ones keep finding new optima, within a budget of starts times
# values in the Jacobian. The budget is larger while those optima could matter.
STARTS, LEAST_STARTS = (64, 1024), 8
USUAL_BUDGET, CONTESTED_BUDGET = 4_000_000, 40_000_000
# The share of starts whose optimum no other reached is about the chance that one more finds a new one (Good 1953).
EXHAUSTED = 0.01
# An optimum that costs less than this above the best is a rival. Costs within the second number are equal.
RIVAL, TIE = 5.0, 1e-6


class Explored(NamedTuple):
    """Where each start ended, the user's first. `is_unfinished` says that rivals were still turning up."""

    points: Floats
    costs: Floats
    are_reached: Array
    is_unfinished: bool
    is_multimodal: bool


def explore(model: Nonlinear, middle: Floats, own: tuple[Floats, float, bool]) -> Explored:
    """`own` is where the user's start ended. The search has a seed of its own, so one model has one best fit."""
    assert model.residuals is not None
    centre, rng = Anchor(model.residuals, middle), stream(0, "optima")
    settings, found = Settings(np.diag(1 / centre.lengths), SHORT, 1e-9), [tuple(np.array([each]) for each in own)]
    budget, spent = CONTESTED_BUDGET, 0
    for count in STARTS:
        count = min(count, max(budget // centre.jacobian.size - spent, LEAST_STARTS * (not spent)))
        if count < LEAST_STARTS:
            break
        ends, spent = descend(model.residuals, settings, _dispersed(model, centre, rng, count)), spent + count
        found.append((ends.parameters, ends.cost, ends.is_reached))
        points, costs, are_reached = map(np.concatenate, zip(*found, strict=True))
        # The user's start is no lucky draw, so it counts twice.
        kinds, lone = _tally(np.append(costs[are_reached], [own[1]] * own[2]))
        is_contested = bool((lone < 2 * RIVAL).any())
        is_exhausted = len(lone) <= EXHAUSTED * are_reached.sum() and not is_contested
        if (0 < kinds < 3) if spent <= STARTS[0] else is_exhausted:
            break
        budget = CONTESTED_BUDGET if is_contested else USUAL_BUDGET
    return Explored(points, costs, are_reached, kinds > 2 and bool((lone < RIVAL).any()), kinds > 2)


def _tally(costs: Floats) -> tuple[int, Floats]:
    """How many different costs there are, and by how much each that came only once exceeds the least."""
    ordered = np.sort(costs)
    tolerances = 10 * TIE * np.maximum(abs(np.append(ordered, 0)) / 1000, 1)
    is_new = np.diff(ordered, prepend=-np.inf, append=np.inf) > tolerances
    return int(is_new[1:].sum()), (ordered - ordered[:1])[is_new[:-1] & is_new[1:]]


def _dispersed(model: Nonlinear, centre: Anchor, rng: np.random.Generator, count: int) -> Floats:
    """Each parameter stays at the centre, moves by 3 to 300 sds, or is drawn anew: from its prior if that is proper,
    and otherwise within a factor of a few of its start."""
    (lower, upper), d = centre.residuals.box, len(centre.point)
    start, sd = model.start[:d], np.hypot.reduce(centre.spread, axis=1)
    # A start of zero that the descent never left gives no scale, so many orders of magnitude are tried.
    unknown = 10 ** (rng.standard_normal((count, d)) * rng.choice([1, 6], (count, d)))
    scaled = np.where(start, start, np.where(centre.point, centre.point, unknown))
    scaled *= rng.lognormal(0, 1, (count, d)) * rng.choice([1] * 7 + [-1], (count, d))
    drawn = model.prior_starts(rng, count)[:, :d]
    # The basins of a period crowd toward its low end, so a wide positive range is also tried evenly in 1 / x and log x.
    is_wide = (lower >= 0) & (upper < np.inf) & (lower < upper / 3)
    ends, shares = np.where(is_wide, [np.where(lower > 0, lower, upper / 300), upper], 1), rng.random((count, d))
    others = 1 / (shares / ends[0] + (1 - shares) / ends[1]), ends[0] * (ends[1] / ends[0]) ** shares
    drawn = np.choose(rng.integers(3, size=(count, d)) * is_wide, [drawn, *others])
    drawn = np.where(model.is_proper[:d] & np.isfinite(drawn), drawn, scaled)
    near = centre.point + np.minimum(sd, 1e3 / centre.lengths) * 10 ** rng.uniform(
        0.5, 2.5, (count, 1)
    ) * rng.standard_normal((count, d))
    boldness, luck = rng.choice([0.3, 0.7, 1.0], (count, 1)), rng.random((2, count, d))
    starts = np.where(luck[0] < boldness, np.where(luck[1] < 0.3 + 0.7 * boldness**2, drawn, near), centre.point)
    return np.where(
        (lower < starts) & (starts < upper), starts, np.where((lower < drawn) & (drawn < upper), drawn, start)
    )

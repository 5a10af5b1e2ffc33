"""Independence Metropolis: draws from a proposal that is fitted to the posterior, each kept or not by its weight.

No proposal depends on the last, so they are all evaluated in bulk and with no gradient. They reach every peak
that the proposal covers, so the chains weigh those peaks against each other.
"""

from functools import partial
from math import ceil
from typing import Protocol

import jax
import numpy as np

from slopewise.inference.chains import Plan, Record, converge
from slopewise.inference.draws import Draws
from slopewise.inference.search.landscape import MAX_BATCH
from slopewise.inference.search.survey import Survey
from slopewise.models.numerics import Array, Floats
from slopewise.models.threads import in_parallel

# The chains start at about posterior draws, and need only forget which.
WARMUP = 50
MAX_STRIDE = 30
BLOCK = 16 * MAX_BATCH


class Drawable(Protocol):
    def draw(self, rng: np.random.Generator, count: int) -> Floats: ...


class ProposalSource(Protocol):
    """A proposal, its effective share of its draws, and a draw near the posterior for each chain to start from."""

    @property
    def proposal(self) -> Drawable: ...
    @property
    def efficiency(self) -> float: ...
    @property
    def starts(self) -> Floats: ...
    def weigh(self, points: Floats, /) -> tuple[Floats, Floats]: ...


def metropolis(found: Survey, rng: np.random.Generator, draws: int, thinning: int = 1) -> Draws:
    """Rare draws from a mixture's tails dominate its variance, so those need to be closer to independent."""
    return found.flag_missed_mass(run_metropolis(found, rng, draws, thinning, 1.5 if found.has_tails else 0.6))


def run_metropolis(
    source: ProposalSource, rng: np.random.Generator, draws: int, thinning: int, effective_steps: float
) -> Draws:
    """Each draw that is kept takes `effective_steps` over the proposal's efficiency, times `thinning`."""
    stride = thinning * ceil(min(effective_steps / source.efficiency, MAX_STRIDE))
    return converge(partial(_chains, source), source.starts, rng, draws, [stride, 3 * stride], [])


def _chains(found: ProposalSource, plan: Plan, starts: Floats, keys: Array) -> Record:
    chains = in_parallel(partial(_chain, found, plan), list(zip(starts, keys, strict=True)))
    return jax.tree.map(lambda *parts: np.stack(parts), *chains)


def _chain(found: ProposalSource, plan: Plan, start: tuple[Floats, Array]) -> Record:
    rng, warmup = np.random.Generator(np.random.SFC64(start[1])), WARMUP * plan.stride
    steps, kept, moves = warmup + plan.length * plan.stride, [], []
    log_weight, current = -np.inf, np.empty(len(start[0]))
    for done in range(0, steps, BLOCK):
        points = found.proposal.draw(rng, min(BLOCK, steps - done))
        if not done:
            points[0] = start[0]
        log_weights, values = found.weigh(points)
        is_accepted = _accepted(log_weight, log_weights, rng)
        latest = np.maximum.accumulate(np.where(is_accepted, np.arange(len(points)), -1))
        values, log_weight = np.vstack([values, current])[latest], np.append(log_weights, log_weight)[latest[-1]]
        current = values[-1]
        kept.append(values[(-done - 1) % plan.stride :: plan.stride].copy())
        moves.append(is_accepted)
    rate = np.concatenate(moves)[warmup:].reshape(plan.length, -1).mean(axis=1)
    return np.vstack(kept)[WARMUP:], {"acceptance_rate": rate, "diverging": np.zeros(plan.length, bool)}


def _accepted(current: float, log_weights: Floats, rng: np.random.Generator) -> Array:
    found = []
    for log_weight, slack in zip(
        log_weights.tolist(), rng.standard_exponential(len(log_weights)).tolist(), strict=True
    ):
        found.append(log_weight + slack > current)
        if found[-1]:
            current = log_weight
    return np.array(found)

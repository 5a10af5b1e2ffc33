"""A proposal close to the posterior: Gaussians at its peaks, reshaped by rounds of importance sampling.

Every round's draws are kept, and weighed against the mixture of all the rounds (Cornuet et al. 2012,
arXiv:0907.1254).
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from slopewise.inference.draws import CHAINS, Draws
from slopewise.inference.search.landscape import MAX_BATCH, Landscape
from slopewise.inference.search.mixture_tails import cover_tails
from slopewise.inference.search.modes import find_modes
from slopewise.inference.search.proposal import Proposal
from slopewise.inference.search.starts import FEW_STARTS, chart_and_starts, climbers
from slopewise.models import Model
from slopewise.models.numerics import Floats

# A proposal needs no more work at this efficiency, if the posterior is nowhere seen to be this many times denser.
GOOD_ENOUGH, MOST_THIN = 0.85, 3.0
# A posterior is near enough a Gaussian if the first round has this efficiency.
FAIR = 0.6
MAX_ROUNDS = 10
# In more dimensions than this, a round has too few draws to fit a covariance better than the curvature does.
MAX_ADAPTED = 40
# Components are added while each number in them has this many effective draws to go by.
MAX_COMPONENTS, DRAWS_PER_NUMBER = 12, 3
MAX_FITTED_DRAWS = 4000
# The peaks keep this share of the proposal, evenly, so that a light one is never forgotten.
ANCHORED = 0.08
# A chain sticks wherever the proposal is too thin, so this share of it is fitted to a flattened posterior.
FLATTENED = 0.25
# Draws are not the posterior if the proposal does not reach this share of it.
MAX_MISSED_MASS = 0.02
MIN_JUMP_EFFICIENCY = 0.1


class Survey(NamedTuple):
    """`efficiency` is the proposal's effective share of its draws, and `starts` are near posterior draws.

    `root` is that of the covariance within a typical peak. `is_one_gaussian` says that one peak was found, that its
    Gaussian was already a fair proposal, and that the model is not of a kind that hides others. `has_tails` says
    that the proposal has components for an outlier mixture's tails, and `missed_mass` is what those do not reach.
    """

    landscape: Landscape
    proposal: Proposal
    efficiency: float
    starts: Floats
    root: Floats
    is_one_gaussian: bool
    has_tails: bool = False
    missed_mass: float = 0.0

    @property
    def is_incomplete(self) -> bool:
        return self.missed_mass >= MAX_MISSED_MASS

    @property
    def needs_metropolis(self) -> bool:
        """Whether NUTS, which tries one jump by this proposal at each step, can do no better than Metropolis."""
        return self.is_incomplete or (self.has_tails and self.efficiency < MIN_JUMP_EFFICIENCY)

    def flag_missed_mass(self, draws: Draws) -> Draws:
        """Chains that all miss a region pass every test of mixing, so it counts as a missed peak."""
        if draws.convergence is None or not self.is_incomplete:
            return draws
        return replace(draws, convergence=draws.convergence._replace(missed_peaks=1))

    def weigh(self, points: Floats) -> tuple[Floats, Floats]:
        """Each point's log importance weight, and its parameters."""
        heights, values = _heights(self.landscape, points)
        return heights - self.proposal.log_density(points), values


def survey(model: Model, rng: np.random.Generator) -> Survey:
    chart, starts = chart_and_starts(model, rng)
    landscape, d = Landscape.of(model, chart), starts.shape[1]
    core = modes = find_modes(landscape, starts)
    anchors = Proposal.of(np.ones(len(modes.shares)), modes.centres, 1.5 * modes.roots)
    size = MAX_BATCH * min(max(d * 2 // 3, 2), 8)
    proposals: list[Proposal] = []
    points, heights, log_total, efficiencies = np.empty((0, d)), np.empty(0), np.empty(0), [0.0, 0.0]
    while True:
        proposal = core.blended(anchors, ANCHORED)
        fresh = proposal.draw(rng, size)
        log_earlier = np.logaddexp.reduce([each.log_density(fresh) for each in proposals]) if proposals else -np.inf
        proposals.append(proposal)
        points, heights = np.vstack([points, fresh]), np.append(heights, _heights(landscape, fresh)[0])
        log_latest = proposal.log_density(points)
        log_total = np.logaddexp(np.append(log_total, np.broadcast_to(log_earlier, size)), log_latest)
        weights = _normalised(heights - log_total)
        # The proposal's efficiency is 1 / E[posterior / proposal], and every round's draws help to find that mean.
        ratios = np.exp(np.minimum(log_total - log_latest, 300)) * weights * len(points) / len(proposals)
        efficiencies.append(1 / (weights @ ratios))
        is_stalled = max(efficiencies[-2:]) < 1.03 * max(efficiencies[:-2]) and efficiencies[-1] > 0.1
        is_good = efficiencies[-1] > GOOD_ENOUGH and ratios.max() < MOST_THIN
        if is_good or is_stalled or len(proposals) == MAX_ROUNDS or d > MAX_ADAPTED:
            break
        flattened = _normalised(max(1 - 1.6 / d**0.5, 0.3) * heights - log_total)
        with np.errstate(divide="ignore"):
            core = adapted(core, points, np.log(weights + FLATTENED * (flattened - weights)), rng)
    starts = points[rng.choice(len(points), CHAINS, p=weights)]
    is_one_gaussian = len(modes.shares) == 1 and efficiencies[2] > FAIR and climbers(model) == FEW_STARTS
    root = _typical_root(core, modes)
    result = Survey(landscape, proposal, efficiencies[-1], starts, root, is_one_gaussian)
    is_mixture = model.effects is not None and model.effects.outliers == "mixture"
    if is_mixture and (coverage := cover_tails(model, chart, partial(_heights, landscape), proposal, modes, rng)):
        return result._replace(has_tails=True, **coverage._asdict())
    return result


def _heights(landscape: Landscape, points: Floats) -> tuple[Floats, Floats]:
    """Of the K! copies of the posterior that differ in their components' labels, only the sorted one counts."""
    heights, values = landscape.evaluate(points)
    return np.where((landscape.chart.sorted(points) == points).all(axis=1), heights, -np.inf), values


def _normalised(log_weights: Floats) -> Floats:
    weights = np.exp(log_weights - log_weights.max())
    return weights / weights.sum()


def adapted(core: Proposal, points: Floats, log_weights: Floats, rng: np.random.Generator) -> Proposal:
    """If a few draws hold all the weight, the weights are flattened, which moves the proposal only part of the way."""
    d = points.shape[1]
    for power in 0.7 ** np.arange(60):
        weights = _normalised(power * log_weights)
        if (effective := 1 / (weights @ weights)) > 10 * d:
            break
    # Light draws are thinned at random, and those that stay are made heavier.
    floor = 1 / MAX_FITTED_DRAWS
    stays = rng.random(len(weights)) * floor < weights
    components = int(
        np.clip(effective / (DRAWS_PER_NUMBER * d * (d + 3) / 2), 1, min(MAX_COMPONENTS, len(core.shares) + 3))
    )
    return core.fitted(points[stays], effective * np.maximum(weights[stays], floor), components)


def _typical_root(core: Proposal, modes: Proposal) -> Floats:
    """With one peak, of the whole proposal. With more, the distances between components are left out."""
    offsets = (core.centres - core.shares @ core.centres) * (len(modes.shares) == 1)
    factors = np.sqrt(core.shares)[:, None, None] * np.concatenate([core.roots, offsets[..., None]], axis=2)
    return np.linalg.qr(np.hstack(list(factors)).T).R.T

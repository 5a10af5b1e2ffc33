"""A proposal that covers the whole posterior, by incremental mixture importance sampling (Raftery & Bao 2010).

It starts as the prior, the scan's distribution, and a local Gaussian at each mode. Each round adds Gaussians at the
draws with the largest weights, and so extends along ridges and into tails.
"""

from typing import NamedTuple

import numpy as np

from slopewise.inference.exploration.modes import ModeSearch
from slopewise.inference.exploration.refinement import LocalGaussians, compute_distances, update_widths
from slopewise.inference.exploration.scan import QuantileTable
from slopewise.inference.exploration.target import Target
from slopewise.inference.search.proposal import Proposal
from slopewise.models.numerics import Array, Floats

ROUND_SIZE, MIN_ROUND_SIZE, ROUND_BUDGET, MAX_ROUND_COUNT = 4096, 1024, 2e7, 10
# Adaptation stops at this effective share of the draws, if no weight is more than the second number times the mean.
GOOD_EFFICIENCY, MAX_WEIGHT_RATIO = 0.45, 12.0
# A draw with this many times the mean weight is a candidate for a new component.
HEAVY_RATIO = 3.0
NEW_COMPONENT_COUNT, NEW_START_COUNT, MAX_COMPONENT_COUNT = 48, 6, 1024
# Each table keeps at least this share of the proposal.
MIN_TABLE_SHARE = 0.03
WIDENING, CHUNK_VALUES = 1.1, 2**17


class MixtureProposal(NamedTuple):
    """A draw has the coordinates of the search space, and then a uniform for each of `linear_count` parameters.

    `shares` has an entry for each of `tables`, and a last one for `gaussians`.
    """

    tables: tuple[QuantileTable, ...]
    gaussians: Proposal
    shares: Floats
    linear_count: int

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        points, sources = self.gaussians.draw(rng, count), rng.choice(len(self.shares), count, p=self.shares)
        for k, table in enumerate(self.tables):
            points[sources == k] = table.transform_uniforms(rng.random(points[sources == k].shape))
        return np.hstack([points, rng.random((count, self.linear_count))])

    def compute_log_terms(self, points: Floats) -> Floats:
        """The log of each share times its density, shape (len(shares), m)."""
        size = max(CHUNK_VALUES // self.gaussians.centres.size, 16)
        parts = [self.gaussians.log_density(points[first : first + size]) for first in range(0, len(points), size)]
        normalised = np.concatenate(parts) - points.shape[1] * np.log(2 * np.pi) / 2
        return np.log(self.shares)[:, None] + [*(table.log_density(points) for table in self.tables), normalised]


class WeightedSample(NamedTuple):
    """`draws` from a `MixtureProposal`, their `parameters`, and `weights` that sum to 1."""

    draws: Floats
    parameters: Floats
    weights: Floats

    @property
    def ess(self) -> float:
        return float(1 / (self.weights @ self.weights))

    @property
    def efficiency(self) -> float:
        return self.ess / len(self.weights)


def compute_log_weights(target: Target, proposal: MixtureProposal, draws: Floats) -> tuple[Floats, Floats, Floats]:
    """The log importance weights of `draws`, their parameters, and the log terms of the proposal."""
    points, uniforms = np.split(draws, [len(target.space.indices)], axis=1)
    found, log_terms = target.evaluate_representatives(points, uniforms), proposal.compute_log_terms(points)
    return found.log_weight - np.logaddexp.reduce(log_terms), found.parameters, log_terms


def adapt_proposal(search: ModeSearch, rng: np.random.Generator) -> tuple[MixtureProposal, WeightedSample] | None:
    """The proposal, and its last round of draws. None if no draw has a finite weight."""
    dimension, tables = len(search.space.indices), (search.tables[0], search.tables[-1])
    size = int(np.clip(ROUND_BUDGET / max(search.model.points, 1), MIN_ROUND_SIZE, ROUND_SIZE))
    components, shares = search.modes, np.array([MIN_TABLE_SHARE, MIN_TABLE_SHARE, 1 - 2 * MIN_TABLE_SHARE])
    for round_index in range(MAX_ROUND_COUNT):
        proposal = MixtureProposal(tables, _fit_shares(components), shares, search.evaluator.linear_count)
        draws = proposal.draw(rng, size * (1 + min(round_index // 2, 3)))
        log_weights, parameters, log_terms = compute_log_weights(search.target, proposal, draws)
        if not np.isfinite(log_weights).any():
            return None
        weights = np.exp(log_weights - log_weights.max())
        sample, ratios = WeightedSample(draws, parameters, weights / weights.sum()), weights / weights.mean()
        # Draws beyond a bound lower the efficiency, but do not show that the proposal misses anything.
        needed = GOOD_EFFICIENCY * np.mean(weights > 0) * 0.8**round_index
        is_good = sample.efficiency > needed and ratios.max() < MAX_WEIGHT_RATIO * 1.3**round_index
        if is_good or round_index == MAX_ROUND_COUNT - 1 or len(components.points) >= MAX_COMPONENT_COUNT:
            break
        heaviest = np.argsort(-ratios)[: np.count_nonzero(ratios > HEAVY_RATIO)]
        added = _build_components(search.target, components, draws[heaviest[: 4 * NEW_COMPONENT_COUNT], :dimension])
        components = components.concatenate(added).concatenate(search.add_modes(added.points[:NEW_START_COUNT]))
        search.exclude_equivalents()
        is_valid = np.isfinite(search.target.evaluate_representatives(components.points).log_weight)
        components = components.select(is_valid) if is_valid.any() else components
        # One step of expectation-maximisation, with truncated weights so that a single draw does not decide it.
        claimed = np.exp(log_terms - np.logaddexp.reduce(log_terms)) @ np.minimum(ratios, HEAVY_RATIO)
        shares = np.maximum(claimed / claimed.sum(), [MIN_TABLE_SHARE, MIN_TABLE_SHARE, 0.3])
        shares /= shares.sum()
    return proposal, sample


def _build_components(target: Target, components: LocalGaussians, points: Floats) -> LocalGaussians:
    """Local Gaussians at `points`, which are in order of priority, leaving out any within one sd of an earlier one."""
    if not len(points):
        return components.select(slice(0))
    nearest = compute_distances(components, points).argmin(axis=0)
    added = LocalGaussians(points, target.log_density(points), components.roots[nearest])
    added = added.select(np.isfinite(added.log_densities))
    for _ in range(4 * bool(len(added.points))):
        added = update_widths(target.log_density, added, target.space.max_widths)
    added = added.select(np.isfinite(added.log_masses))
    is_near, is_kept = compute_distances(added, added.points) < 1, np.ones(len(added.points), bool)
    for row in range(len(is_kept)):
        is_kept[row + 1 :] &= ~(is_kept[row] & is_near[row, row + 1 :])
    return added.select(np.flatnonzero(is_kept)[:NEW_COMPONENT_COUNT])


def _fit_shares(components: LocalGaussians) -> Proposal:
    """Shares for which the mixture equals the target at each centre, by the Richardson-Lucy iteration."""
    components = components._replace(roots=WIDENING * components.roots)
    log_masses: Array = components.log_masses
    # Entry (k, i) is component k's density at centre i, over the target's, if k has its whole Laplace mass.
    log_kernel = components.log_densities[:, None] - components.log_densities
    kernel = np.exp(np.minimum(log_kernel - compute_distances(components, components.points) / 2, 100))
    fractions = np.ones(len(log_masses))
    for _ in range(8):
        fractions /= fractions @ kernel
    masses = np.exp(log_masses - log_masses.max())
    shares = fractions * masses
    # A component that its neighbours cover keeps a share, since it was added where the weights were large.
    return Proposal.of(0.8 * shares / shares.sum() + 0.2 * masses / masses.sum() + 1e-300, *components[::2])

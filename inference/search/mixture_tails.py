"""Extending a proposal to the tails and minor modes of an outlier mixture, and estimating what it still misses."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from slopewise.inference.search.chart import Chart
from slopewise.inference.search.inlier_subsets import InlierSubsets, Terms
from slopewise.inference.search.proposal import Proposal
from slopewise.models import Model
from slopewise.models.numerics import Array, Floats

# From points in the chart to their log posterior densities and their parameters.
type Evaluator = Callable[[Floats], tuple[Floats, Floats]]

MAX_TERMS = 256
MIN_TERM_MASS = 1e-8
DRAWS_PER_DIMENSION = 16
TERM_INFLATION = 1.15
PILOT_DRAWS, PROBE_DRAWS = 4096, 1024
# The proposal is too thin where the posterior exceeds it by this ratio, and no chain mixes where it does by the next.
THIN_RATIO, UNREACHABLE_RATIO = 3.0, 300.0
# A deficit below this would not appear in any practical number of draws.
MIN_DEFICIT = 1e-6
MIN_TAIL_SHARE, MAX_TAIL_SHARE = 0.15, 0.9
# The lightest terms are dropped until they make up this share of the tail proposal.
DROPPED_SHARE = 0.01


class Coverage(NamedTuple):
    """`efficiency` is the proposal's effective share of its draws, and `missed_mass` the share of the posterior that
    it does not reach."""

    proposal: Proposal
    efficiency: float
    missed_mass: float


def cover_tails(
    model: Model, chart: Chart, evaluate: Evaluator, proposal: Proposal, modes: Proposal, rng: np.random.Generator
) -> Coverage | None:
    """Add a component for each subset of inliers where `proposal` is too thin. None if it is nowhere too thin."""
    mode_values = evaluate(modes.centres)[1]
    subsets = InlierSubsets(model, mode_values[:, : model.data.width], rng)
    if (terms := subsets.find_terms()) is None:
        return None
    core_points = proposal.draw(rng, PILOT_DRAWS)

    def draw_points(indices: Array, count: int) -> Floats:
        """Shape (m, count, d). A population of x is as it is under `proposal`."""
        values = subsets.draw_values(Terms(*(field[indices] for field in terms)), count, mode_values[0])
        points = chart.points_of(values.reshape(-1, values.shape[2])).reshape(values.shape)
        population = [index for index, name in enumerate(model.names) if name.startswith("x_")]
        points[..., population] = rng.choice(core_points[:, population], points.shape[:2])
        return points

    selected = _select_terms(terms, rng)
    samples = draw_points(selected, DRAWS_PER_DIMENSION * len(model.names))
    tails = _fit_components(samples, softmax(terms.log_masses[selected] / 2), core_points, model.data.width)
    points = np.vstack([core_points, tails.draw(rng, PILOT_DRAWS)])
    log_posterior, log_core = evaluate(points)[0], proposal.log_density(points)
    log_weights = log_posterior - np.logaddexp(log_core, tails.log_density(points)) + np.log(2)
    weights, log_evidence = softmax(log_weights), logsumexp(log_weights) - np.log(len(points))

    is_thin = log_posterior - log_evidence - log_core > np.log(THIN_RATIO)
    if (deficit := weights @ is_thin) < MIN_DEFICIT:
        return None
    tails = _allocate_shares(tails, points[is_thin], weights[is_thin])
    proposal = proposal.blended(tails, min(MIN_TAIL_SHARE + deficit, MAX_TAIL_SHARE))
    ratios = np.exp(np.minimum(log_posterior - log_evidence - proposal.log_density(points), 300))
    # The pilot has only the selected terms, so the rest are tested by draws from all the terms.
    probes = draw_points(rng.choice(len(terms.cells), PROBE_DRAWS, p=softmax(terms.log_masses)), 1)[:, 0]
    is_unreachable = evaluate(probes)[0] - log_evidence - proposal.log_density(probes) > np.log(UNREACHABLE_RATIO)
    missed_mass = max(weights @ (ratios > UNREACHABLE_RATIO), is_unreachable.mean())
    return Coverage(proposal, 1 / (weights @ ratios), missed_mass)


def _select_terms(terms: Terms, rng: np.random.Generator) -> Array:
    """The indices of at most MAX_TERMS, by priority sampling. Heavy and wide terms go first."""
    (indices,) = np.nonzero(terms.log_masses > terms.log_masses.max() + np.log(MIN_TERM_MASS))
    log_priorities = terms.log_masses[indices] + np.linalg.slogdet(terms.roots[indices])[1] / 2
    return indices[np.argsort(-log_priorities - rng.standard_exponential(len(indices)))[:MAX_TERMS]]


def _fit_components(samples: Floats, shares: Floats, core_points: Floats, coefficient_count: int) -> Proposal:
    """A Gaussian for each term's `samples` (m, count, d)."""
    term_count, count, dimension = samples.shape
    centres = samples.mean(axis=1)
    # The floor keeps a component from collapsing where one draw of the background has all the weight.
    widths = np.subtract(*np.quantile(core_points, [0.84, 0.16], axis=0)) / 2
    floor = np.diag(np.where(np.arange(dimension) < coefficient_count, 1e-9, 0.3) * widths)
    rows = np.hstack([(samples - centres[:, None]) / np.sqrt(count), np.tile(floor, (term_count, 1, 1))])
    return Proposal.of(shares, centres, TERM_INFLATION * np.linalg.qr(rows, mode="r").mT)


def _allocate_shares(tails: Proposal, points: Floats, weights: Floats) -> Proposal:
    """Shares that follow each component's part of the weight at these points, without the lightest components."""
    components = (Proposal(*(field[[index]] for field in tails)) for index in range(len(tails.shares)))
    responsibilities = softmax([component.log_density(points) for component in components], axis=0)
    log_deficits = np.log(responsibilities @ weights + 1e-300)
    # The square root gives light terms more than their mass, so that a chain visits them often and briefly.
    shares = (softmax(log_deficits) + softmax(log_deficits / 2) + tails.shares) / 3
    order = np.argsort(shares)
    kept = order[np.cumsum(shares[order]) > DROPPED_SHARE]
    return Proposal.of(shares[kept], tails.centres[kept], tails.roots[kept])

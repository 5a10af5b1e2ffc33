"""The exploration of a whole posterior: its modes, a proposal that covers them, and what could not be covered."""

from typing import NamedTuple

import numpy as np

from slopewise.inference.draws import CHAINS, Findings
from slopewise.inference.exploration.conditional import find_linear_indices
from slopewise.inference.exploration.importance import (
    MixtureProposal,
    WeightedSample,
    adapt_proposal,
    compute_log_weights,
)
from slopewise.inference.exploration.modes import ModeSearch, ModeSummary
from slopewise.inference.exploration.space import FAR_EXCURSION, Extent
from slopewise.inference.exploration.symmetries import Symmetries
from slopewise.inference.exploration.symmetry_detection import MIN_BARRIER
from slopewise.inference.exploration.target import Target
from slopewise.inference.exploration.verification import MIN_REFERENCE_ESS
from slopewise.inference.nonlinear.anchor import Anchor
from slopewise.inference.nonlinear.optima import Optima
from slopewise.models import Nonlinear
from slopewise.models.numerics import Array, Floats
from slopewise.models.seeds import stream

# With more parameters to sample than this, importance sampling seldom covers a posterior.
MAX_DIMENSION = 10
# Up to this many, a posterior that importance sampling can't cover is not trusted to any other method either.
EXHAUSTIVE_DIMENSION = 3
# The posterior is improper if more than this share of it lies beyond FAR_EXCURSION.
IMPROPER_SHARE = 1e-3
PRIOR_START_COUNT = 8
# A mode is counted if it holds this share of the mass, and the log density falls by MIN_BARRIER around it.
COUNTED_SHARE = 0.01


class Exploration(NamedTuple):
    """`starts` are draws of `proposal` that follow the posterior."""

    target: Target
    modes: ModeSummary
    proposal: MixtureProposal
    sample: WeightedSample
    starts: Floats
    findings: Findings

    @property
    def efficiency(self) -> float:
        return self.sample.efficiency

    @property
    def is_exhaustive(self) -> bool:
        return len(self.target.space.indices) <= EXHAUSTIVE_DIMENSION

    @np.errstate(all="ignore")
    def weigh(self, draws: Floats) -> tuple[Floats, Floats]:
        """Each draw's log importance weight, and its parameters.

        The far end of an open range gets no weight: a single draw there would set the mean by the range's own size.
        """
        log_weights, parameters, _ = compute_log_weights(self.target, self.proposal, draws)
        is_far = self.target.evaluator.extent.measure_excursions(parameters).sum(axis=1) > FAR_EXCURSION
        return np.where(is_far & (not self.findings.improper), -np.inf, log_weights), parameters


def measure_extent(model: Nonlinear, optima: Optima) -> Extent:
    """The magnitudes are those of the best least-squares optimum or, without one, of the start."""
    reference, sd = model.start.copy(), np.zeros(len(model.start))
    if len(optima.points):
        assert model.residuals is not None
        anchor = Anchor(model.residuals, optima.points[0])
        reference[: len(anchor.point)], sd[: len(anchor.point)] = anchor.point, 1 / anchor.lengths
    if model.is_proper.any():
        low, high = np.quantile(model.prior_starts(np.random.default_rng(0), 32), [0.16, 0.84], axis=0)
        sd = np.where(sd > 0, np.fmin(sd, high - low), np.nan_to_num(high - low) / 100)
    return Extent.from_model(model, reference, sd)


@np.errstate(all="ignore")  # far points overflow, and are given no weight
def search_modes(model: Nonlinear, optima: Optima, rng: np.random.Generator) -> ModeSearch | None:
    """None if there are too many parameters, or the posterior is undefined wherever it is evaluated."""
    if (search := _start_search(model, optima, rng)) is not None:
        search.run()
    return search if search is not None and len(search.modes.points) else None


@np.errstate(all="ignore")
def detect_symmetries(model: Nonlinear, optima: Optima) -> Symmetries:
    """With no scan. A model that is too large to search has none."""
    search = _start_search(model, optima, stream(0, "symmetries"))
    return Symmetries(model.box, model.box) if search is None else search.space.symmetries


def _start_search(model: Nonlinear, optima: Optima, rng: np.random.Generator) -> ModeSearch | None:
    linear_indices = find_linear_indices(model)
    if len(model.start) - len(linear_indices) > MAX_DIMENSION:
        return None
    starts = np.vstack([optima.complete_points(model.start), model.start])
    if not len(optima.points):
        drawn = model.prior_starts(rng, PRIOR_START_COUNT)
        starts = np.vstack([starts, np.where(np.isfinite(drawn), drawn, model.start)])
    return ModeSearch(model, linear_indices, measure_extent(model, optima), starts, rng)


@np.errstate(all="ignore")
def explore_posterior(model: Nonlinear, optima: Optima, rng: np.random.Generator) -> Exploration | None:
    """`optima` are those of least squares, if there are any. None as for `search_modes`."""
    if (search := search_modes(model, optima, rng)) is None or (adapted := adapt_proposal(search, rng)) is None:
        return None
    proposal, sample = adapted
    is_covered = len(search.space.indices) > EXHAUSTIVE_DIMENSION or sample.ess >= MIN_REFERENCE_ESS
    is_affected = search.space.symmetries.find_affected(search.space.centre)
    findings = Findings(
        peaks=_count_modes(search),
        has_copies=bool(is_affected.any()),
        equivalent=get_names(model, is_affected),
        improper=get_names(model, _find_improper(search.evaluator.extent, sample)),
        is_crowded=not (search.is_complete and is_covered),
    )
    starts = sample.draws[rng.choice(len(sample.draws), CHAINS, p=sample.weights)]
    return Exploration(search.target, search.summarize(), proposal, sample, starts, findings)


def get_names(model: Nonlinear, is_selected: Array) -> tuple[str, ...]:
    return tuple(model.working_names[index] for index in np.flatnonzero(is_selected))


def _find_improper(extent: Extent, sample: WeightedSample) -> Array:
    """Which parameters take the mass that lies at the end of the searched range."""
    excursions = np.nan_to_num(extent.measure_excursions(sample.parameters))
    weights = sample.weights * (excursions.sum(axis=1) > FAR_EXCURSION)
    if weights.sum() < IMPROPER_SHARE:
        return np.zeros(excursions.shape[1], bool)
    return (mean := weights @ excursions) > mean.max() / 4


def _count_modes(search: ModeSearch) -> int:
    """Those that hold much of the mass, and that a fall in the density separates from every heavier one."""
    modes, log_masses = search.modes, search.modes.log_masses
    heavy = modes.select(log_masses > np.logaddexp.reduce(log_masses) + np.log(COUNTED_SHARE))
    later, earlier = np.tril_indices(len(heavy.points), -1)
    if not len(later):
        return 1
    fractions = np.array([0.13, 0.31, 0.5, 0.69, 0.87])[:, None, None]
    between = heavy.points[later] + fractions * (heavy.points[earlier] - heavy.points[later])
    lowest = search.target.log_density(between.reshape(-1, between.shape[-1])).reshape(len(fractions), -1).min(axis=0)
    is_connected = lowest > np.minimum(heavy.log_densities[later], heavy.log_densities[earlier]) - MIN_BARRIER
    return len(heavy.points) - len(np.unique(later[is_connected]))

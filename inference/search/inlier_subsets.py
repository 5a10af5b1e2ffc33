"""An outlier mixture's posterior as a sum over which points are inliers.

Given the inliers and the scatter, the coefficients are Gaussian. A term with few inliers is far wider than the main
mode or far from it, so neither an optimiser nor a proposal adapted at that mode finds it. The terms here are
approximate: they ignore limits and asymmetry, and take each prior on a coefficient for a Gaussian. They only shape a
proposal, whose draws are weighted by the model's own density.
"""

from itertools import combinations
from math import comb
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import logsumexp, ndtr

from slopewise.inference.search.rough import select_smallest
from slopewise.models import Model, Prior
from slopewise.models.effects.relation_prior import REACH
from slopewise.models.numerics import Array, Floats

# Every subset is enumerated up to this many detections.
MAX_ENUMERATED_POINTS = 9
# The limit on terms × points, in each batch of QR factorisations.
MAX_BATCH_VALUES = 2**18
BACKGROUND_DRAWS = 512
SCATTER_CELLS = 10
# A point joins a consensus set if it lies within this many sds of the set's fit.
CONSENSUS_SDS, CONSENSUS_STEPS = 3.0, 2
# Where the main mode exceeds the term with no inliers by this log ratio, terms with few inliers have no mass.
DECISIVE_LOG_RATIO = 60.0
BACKGROUND = ("outlier_fraction", "outlier_mean", "outlier_sd")


class Terms(NamedTuple):
    """For m terms: `inliers` (m, n), the index of each one's scatter cell, its log mass, and the `means` (m, p) and
    covariance `roots` (m, p, p) of its coefficients."""

    inliers: Array
    cells: Array
    log_masses: Floats
    means: Floats
    roots: Floats


class InlierSubsets:
    """`mode_coefficients` (modes, p) are those of the known modes, the heaviest first."""

    def __init__(self, model: Model, mode_coefficients: Floats, rng: np.random.Generator) -> None:
        effects = model.effects
        assert effects is not None
        self._model, self._modes, self._rng = model, mode_coefficients, rng
        rows, errors = effects.is_detected, effects.errors
        self._design, self._y = model.data.design[rows], model.data.y[rows]
        noise = np.linalg.norm(errors.sd.T[rows] * np.append(mode_coefficients[0, : errors.predictors], 1), axis=1)
        self._scatter_edges, self._log_cell_masses = _divide_scatter_prior(model, noise)
        self._sd = np.hypot(noise, (self._scatter_edges[1:, None] + self._scatter_edges[:-1, None]) / 2)
        self._prior_mean, self._prior_root = _approximate_coefficient_prior(model)

        sites = {prior.name: prior for prior in model.priors.all}
        defaults = 0.25, effects.centres[-1], effects.units[-1]
        self._backgrounds = np.column_stack(
            [_draw_prior(sites[name], default, rng) for name, default in zip(BACKGROUND, defaults, strict=True)]
        )
        fraction, mean, sd = self._backgrounds.T
        sd = np.hypot(sd, errors.sd[-1, rows, None])
        self._log_outlier = np.log(fraction / sd) - ((self._y[:, None] - mean) / sd) ** 2 / 2
        self._log_inlier = np.log1p(-fraction)

    def find_terms(self) -> Terms | None:
        """The distinct terms that the search visits, or None if only the known modes can matter."""
        point_count, cell_count = len(self._y), len(self._sd)
        cells = np.tile(np.arange(cell_count), len(self._modes))
        known = self._evaluate(self._find_consensus(np.repeat(self._modes, cell_count, axis=0), cells), cells)
        empty = self._evaluate(np.zeros((cell_count, point_count), bool), np.arange(cell_count))
        if known.log_masses.max() > empty.log_masses.max() + DECISIVE_LOG_RATIO:
            return None
        subsets = self._list_subsets()
        cells = np.tile(np.arange(cell_count), len(subsets))
        batches = [known, empty, self._evaluate(np.repeat(subsets, cell_count, axis=0), cells)]
        for _ in range(CONSENSUS_STEPS if point_count > MAX_ENUMERATED_POINTS else 0):
            latest = batches[-1]
            batches.append(self._evaluate(self._find_consensus(latest.means, latest.cells), latest.cells))
        terms = Terms(*map(np.concatenate, zip(*batches, strict=True)))
        indices = _find_distinct(terms.inliers, terms.cells)
        return Terms(*(field[indices] for field in terms))

    def draw_values(self, terms: Terms, count: int, others: Floats) -> Floats:
        """Parameters (m, count, d) from each term. Those of a population of x come from `others`, shape (d,)."""
        rng, names, (term_count, width) = self._rng, self._model.names, terms.means.shape
        values = np.tile(others, (term_count, count, 1))
        values[..., :width] = terms.means[:, None] + rng.standard_normal((term_count, count, width)) @ terms.roots.mT
        if self._model.priors.scatter is not None:
            lower, upper = (self._scatter_edges[terms.cells + end, None] for end in (0, 1))
            values[..., width] = rng.uniform(lower, upper, (term_count, count))
        log_weights = self._weigh_backgrounds(terms.inliers)
        cumulative = np.cumsum(np.exp(log_weights - logsumexp(log_weights, axis=1, keepdims=True)), axis=1)
        indices = np.array([np.searchsorted(row[:-1], rng.random(count)) for row in cumulative])
        values[..., [names.index(name) for name in BACKGROUND]] = self._backgrounds[indices]
        return values

    def _list_subsets(self) -> Array:
        """Every subset of a few points. Otherwise those of up to p points, at random if there are too many."""
        point_count, width = self._design.shape
        sizes = range(1, 1 + (point_count if point_count <= MAX_ENUMERATED_POINTS else min(width, point_count)))
        limit = max(MAX_BATCH_VALUES // (len(self._sd) * (point_count + width) * max(width - 1, 1)), 8)
        subsets = [np.zeros((1, point_count), bool)]
        for size in sizes:
            if comb(point_count, size) > limit:
                subsets.append(select_smallest(self._rng.random((limit, point_count)), size))
            else:
                members = np.array(list(combinations(range(point_count), size)))
                subsets.append((members[..., None] == np.arange(point_count)).any(axis=1))
        return np.vstack(subsets)

    def _find_consensus(self, coefficients: Floats, cells: Array) -> Array:
        return abs(self._y - coefficients @ self._design.T) < CONSENSUS_SDS * self._sd[cells]

    def _weigh_backgrounds(self, inliers: Array) -> Floats:
        """The log-likelihood (m, draws) of the assignments and the outliers, at each draw of the background."""
        return (1.0 - inliers) @ self._log_outlier + inliers.sum(axis=1, keepdims=True) * self._log_inlier

    def _evaluate(self, inliers: Array, cells: Array) -> Terms:
        """Each distinct term, by QR in coordinates where the coefficients' prior is a unit normal."""
        indices, width = _find_distinct(inliers, cells), len(self._prior_mean)
        inliers, cells = inliers[indices], cells[indices]
        system = np.column_stack([self._design @ self._prior_root, self._y - self._design @ self._prior_mean])
        prior_rows = np.broadcast_to(np.diag([*np.ones(width), 0]), (len(cells), width + 1, width + 1))
        triangles = np.linalg.qr(np.hstack([(inliers / self._sd[cells])[..., None] * system, prior_rows]), mode="r")
        roots = self._prior_root @ np.linalg.inv(triangles[:, :-1, :-1])
        means = self._prior_mean + (roots @ triangles[:, :-1, -1:])[..., 0]
        diagonals = abs(triangles.diagonal(axis1=1, axis2=2))
        log_masses = self._log_cell_masses[cells] + logsumexp(self._weigh_backgrounds(inliers), axis=1)
        log_masses -= (inliers * np.log(self._sd)[cells]).sum(axis=1) + np.log(diagonals[:, :-1]).sum(axis=1)
        lower, upper = (self._model.priors.bounds[:, None] - means) / np.linalg.norm(roots, axis=2)
        log_masses += np.log(ndtr(upper) - ndtr(lower) + 1e-300).sum(axis=1) - diagonals[:, -1] ** 2 / 2
        return Terms(inliers, cells, log_masses, means, roots)


def _find_distinct(inliers: Array, cells: Array) -> Array:
    return np.unique(np.column_stack([np.packbits(inliers, axis=1), cells]), axis=0, return_index=True)[1]


def _draw_prior(prior: Prior, default: float, rng: np.random.Generator) -> Floats:
    """`default` stands in for a prior that has no sampler."""
    if prior.density is None:
        return prior.draw(rng, BACKGROUND_DRAWS)
    values = prior.landmarks()
    return rng.choice(values if len(values) else [np.clip(default, *prior.bounds)], BACKGROUND_DRAWS)


def _divide_scatter_prior(model: Model, noise: Floats) -> tuple[Floats, Floats]:
    """The edges of cells that widen geometrically, and each cell's log prior mass. With no scatter, one at zero."""
    prior, effects = model.priors.scatter, model.effects
    assert effects is not None
    if prior is None:
        return np.zeros(2), np.zeros(1)
    lower, upper = prior.bounds
    if len(landmarks := prior.landmarks()):
        lower, upper = max(lower, 2 * landmarks[0] - np.median(landmarks)), min(upper, 2 * landmarks[-1])
    if effects.reach is not None or not np.isfinite(upper):
        upper = min(upper, lower + 3 * REACH * effects.units[-1])
    first = np.clip(noise.min(initial=np.inf) / 2 + lower, 1e-6 * (upper - lower), (upper - lower) / 30)
    edges = lower + np.append(0, np.geomspace(first, upper - lower, SCATTER_CELLS))
    middles = (edges[1:] + edges[:-1]) / 2
    log_reach = 0 if effects.reach is None else -((middles * effects.reach[-1, -1]) ** 2) / 2
    return edges, prior.log_density(middles) + np.log(np.diff(edges)) + log_reach


def _approximate_coefficient_prior(model: Model) -> tuple[Floats, Floats]:
    """The mean and a covariance root of a Gaussian about as wide as all the priors on the coefficients."""
    priors, effects = model.priors, model.effects
    assert effects is not None
    rows = [
        np.column_stack([gaussian.design, gaussian.mean]) / gaussian.sd[:, None]
        for gaussian in (priors.gaussian_rows, priors.tethers)
        if gaussian is not None
    ]
    if effects.reach is not None:
        rows.append(effects.reach[:-1, :-1])
    for unit_row, prior in zip(np.eye(len(priors.coefficients)), priors.coefficients, strict=True):
        if prior.is_proper and prior.gaussian is None:
            landmarks = prior.landmarks()
            lower, upper = np.quantile(landmarks, [0.05, 0.95]) if len(landmarks) > 1 else prior.bounds
            if np.isfinite(upper - lower):
                rows.append(np.append(unit_row, (lower + upper) / 2)[None] / ((upper - lower) / 3))
    # Far wider than the rest, for a prior that has neither a sampler nor bounds.
    rows.append(np.column_stack([model.data.design, model.data.y]) / (1e3 * REACH * effects.units[-1]))
    triangle, width = np.linalg.qr(np.vstack(rows), mode="r"), len(priors.coefficients)
    root = solve_triangular(triangle[:width, :width], np.eye(width))
    return root @ triangle[:width, -1], root

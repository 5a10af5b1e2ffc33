"""Tests for posterior mass that a sampler's draws never reached, which its own diagnostics can't show."""

import numpy as np

from slopewise.inference.exploration.importance import WeightedSample
from slopewise.inference.exploration.space import FAR_EXCURSION, Extent, make_sinh_grid
from slopewise.inference.exploration.target import Evaluator
from slopewise.inference.search.landscape import Landscape
from slopewise.models import Nonlinear
from slopewise.models.numerics import Array, Floats

QUANTILE_LEVELS = np.array([0.025, 0.16, 0.5, 0.84, 0.975])
# Probabilities differ if they do so by more than this plus the second number of Monte Carlo standard errors.
PROBABILITY_TOLERANCE, ERROR_COUNT = 0.003, 4.5
MIN_REFERENCE_ESS = 100
# Without a usable error, mass counts as missed only if it is most of the posterior.
DOMINANT_SHARE = 0.5
PROBE_NODE_COUNT, MAX_PROBED_COUNT = 256, 128
STEIN_DRAW_COUNT, STEIN_TOLERANCE = 2000, 0.3


def find_discrepancies(parameters: Floats, ess: float, reference: WeightedSample) -> Array:
    """Which columns of the draws `parameters` (m, d), of effective size `ess`, disagree with importance sampling."""
    values, weights = reference.parameters[reference.weights > 0], reference.weights[reference.weights > 0]
    is_outside = (values < parameters.min(axis=0)) | (values > parameters.max(axis=0))
    outside_share = weights @ is_outside
    is_discrepant = outside_share > max(DOMINANT_SHARE, 10 / ess)
    if reference.ess < MIN_REFERENCE_ESS:
        return is_discrepant
    is_discrepant |= outside_share - 3 * np.sqrt(weights**2 @ is_outside) > PROBABILITY_TOLERANCE + 10 / ess
    for level, quantiles in zip(QUANTILE_LEVELS, np.quantile(parameters, QUANTILE_LEVELS, axis=0), strict=True):
        is_below = values < quantiles
        share = weights @ is_below
        variance = weights**2 @ (is_below - share) ** 2 + level * (1 - level) * (1 / ess + 1 / reference.ess)
        is_discrepant |= abs(share - level) > PROBABILITY_TOLERANCE + ERROR_COUNT * np.sqrt(variance)
    return is_discrepant


def find_stein_violations(landscape: Landscape, parameters: Floats) -> Array:
    """Which parameters violate Stein's identity, E[z ∂log p/∂z] = −1, where z are the whitened unconstrained draws."""
    points = landscape.chart.points_of(parameters[:: -(-len(parameters) // STEIN_DRAW_COUNT)], 1e-300)
    offsets, gradients = points - points.mean(axis=0), landscape.slopes(points)[1]
    root = np.linalg.qr(offsets, mode="r") / np.sqrt(len(points))
    terms = np.nan_to_num(offsets @ np.linalg.pinv(root) * (gradients @ root.T))
    errors = terms.std(axis=0) / np.sqrt(len(terms))
    return ~(abs(terms.mean(axis=0) + 1) < STEIN_TOLERANCE + np.minimum(ERROR_COUNT * errors, STEIN_TOLERANCE))


@np.errstate(all="ignore")
def probe_axes(model: Nonlinear, parameters: Floats) -> tuple[Array, Array]:
    """Integrate along each axis through one draw, out to its bounds, for a model too large to explore.

    Returns which parameters have most of that mass beyond the draws (m, d), and which at the end of an open range.
    """
    point, sd = parameters[len(parameters) // 2], parameters.std(axis=0)
    extent = Extent.from_model(model, point, sd)
    evaluator, (is_missed, is_improper) = Evaluator.from_model(model, (), extent), np.zeros((2, len(point)), bool)
    # A Gaussian prior rules out a plateau, so other parameters come first.
    for index in np.argsort(model.is_proper & ~model.is_shaped, kind="stable")[:MAX_PROBED_COUNT]:
        lower, upper = bounds = extent.box[:, index]
        nodes = make_sinh_grid(point[index], 1e-2 * sd[index] or 1.0, bounds, PROBE_NODE_COUNT)
        if np.isfinite(model.box[:, index]).all():
            nodes = np.sort(np.append(nodes, np.linspace(lower, upper, 4 * PROBE_NODE_COUNT)))
        rows = np.tile(point, (len(nodes) - 1, 1))
        rows[:, index] = (nodes[1:] + nodes[:-1]) / 2
        log_masses = evaluator.compute_log_posterior(rows) + np.log(np.diff(nodes))
        shares = np.exp(log_masses - np.logaddexp.reduce(log_masses))
        is_beyond = abs(rows[:, index] - point[index]) > np.ptp(parameters[:, index])
        is_missed[index] = shares @ is_beyond > DOMINANT_SHARE
        is_improper[index] = shares @ (extent.measure_excursions(rows)[:, index] > FAR_EXCURSION) > DOMINANT_SHARE
    return is_missed & ~is_improper, is_improper

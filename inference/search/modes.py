"""The peaks of a posterior, each as a Gaussian with its share of the mass."""

import numpy as np

from slopewise.inference.search.climb import Summits
from slopewise.inference.search.landscape import Landscape
from slopewise.inference.search.proposal import Proposal
from slopewise.models.numerics import Floats

MAX_MODES = 8
# A peak's mass is known only roughly, so it is dropped only when it seems this many times, in the log, too light.
NEGLIGIBLE = 16.0
# Summits within this many sds are one.
SAME = 0.7
# The distances, in supposed sds, at which each axis of a peak is tried.
PROBES = 4.0 ** np.arange(-3, 6)


def find_modes(landscape: Landscape, starts: Floats) -> Proposal:
    summits = landscape.climb(starts, np.eye(starts.shape[1]), 1.0, 1e-4)
    if not np.isfinite(summits.heights).any():
        raise ValueError("The posterior is zero wherever it was tried. Check the priors and bounds against the data.")
    return modes_among(landscape, summits, MAX_MODES)


def modes_among(landscape: Landscape, summits: Summits, most: int) -> Proposal:
    """The heaviest first."""
    centres: list[Floats] = []
    roots: list[Floats] = []
    log_masses: list[float] = []
    for k in np.argsort(-summits.heights):
        point, root = landscape.chart.sorted(summits.points[[k]])[0], _root(summits.covs[k])
        is_known = any(
            np.linalg.norm(np.linalg.solve(r, point - c)) < SAME for c, r in zip(centres, roots, strict=True)
        )
        rough = summits.heights[k] + np.linalg.slogdet(root)[1]
        if is_known or not rough > max(log_masses, default=-np.inf) - 2 * NEGLIGIBLE or len(centres) == 2 * most:
            continue
        if not np.array_equal(point, summits.points[k]):
            root = np.eye(len(point))  # the estimate is for other labels
        centres.append(point)
        roots.append(_shape(landscape, point, summits.heights[k], root))
        log_masses.append(summits.heights[k] + np.linalg.slogdet(roots[-1])[1])
    gaps = max(log_masses) - np.array(log_masses)
    kept = np.argsort(gaps)[: min(np.count_nonzero(gaps < NEGLIGIBLE), most)]
    return Proposal.of(np.exp(-gaps[kept]), np.array(centres)[kept], np.array(roots)[kept])


def _root(cov: Floats) -> Floats:
    variances, axes = np.linalg.eigh(cov)
    return axes * np.sqrt(np.maximum(abs(variances), 1e-14 * variances.max()))


def _shape(landscape: Landscape, point: Floats, height: float, root: Floats) -> Floats:
    """A root of the peak's covariance. The curvature gives its axes, but misjudges a flat top or a sharp corner.

    So each axis is stretched to where the height has really fallen by 1/2, on average over its two sides.
    """
    curvatures, turn = np.linalg.eigh(np.nan_to_num(landscape.curvature(point, 0.1 * root.T)) / 0.01)
    axes = (root @ turn / np.sqrt(np.clip(abs(curvatures), 1e-4, 1e12))).T
    steps = np.multiply.outer(np.outer([-1, 1], PROBES), axes)
    heights, _ = landscape.evaluate(point + steps.reshape(-1, len(point)))
    falls = np.log(np.clip(height - heights, 1e-9, 1e9)).reshape(2, len(PROBES), -1)
    falls = np.maximum.accumulate(falls, axis=1)
    reaches = [[np.interp(np.log(0.5), fall, np.log(PROBES)) for fall in side.T] for side in falls]
    return axes.T * np.exp(reaches).mean(axis=0)

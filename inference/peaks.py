"""Separate peaks that a prior gives a coefficient. Chains that all miss one pass every test of mixing."""

from typing import NamedTuple

import numpy as np

from slopewise.models.numerics import Floats

# A valley whose density is this many times below that on both sides separates two peaks.
DEPTH = 30
MIN_SHARE = 0.01
# Shares are foreseen only roughly, so a peak is missed when it gets this many times too few draws.
SHORTFALL = 5


class Peak(NamedTuple):
    """About `share` of the posterior has this coefficient between `low` and `high`."""

    coefficient: int
    low: float
    high: float
    share: float

    def is_missed(self, values: Floats) -> bool:
        draws = values[self.coefficient]
        return bool(((self.low < draws) & (draws < self.high)).mean() < self.share / SHORTFALL)


def separate_peaks(coefficient: int, edges: Floats, mass: Floats) -> list[Peak]:
    """From the mass between each pair of edges. None if there is only one."""
    from scipy.signal import find_peaks

    depth = -np.log(np.maximum(mass, 1e-300) / np.maximum(np.diff(edges), 1e-300))
    cuts, _ = find_peaks(np.where(mass > 1e-300, depth, depth.max()), prominence=np.log(DEPTH))
    ends, shares = [-np.inf, *edges[cuts], np.inf], np.add.reduceat(mass, [0, *cuts]) / mass.sum()
    peaks = [Peak(coefficient, ends[k], ends[k + 1], share) for k, share in enumerate(shares) if share > MIN_SHARE]
    return peaks if len(peaks) > 1 else []

"""The peaks of a curve's or a NumPyro model's posterior, each as a Gaussian."""

from typing import NamedTuple

import numpy as np

from slopewise.inference.exploration.modes import ModeSummary
from slopewise.inference.nonlinear.charting import build_chart
from slopewise.inference.nonlinear.optima import Optima
from slopewise.inference.search.climb import Summits
from slopewise.inference.search.landscape import Landscape
from slopewise.inference.search.modes import modes_among
from slopewise.inference.search.proposal import Proposal
from slopewise.models import Nonlinear, Program
from slopewise.models.numerics import Floats

MAX_PEAKS = 32
# With more parameters, a search would cost more than the chains, and a peak says little of where the mass is.
MAX_SEARCHED = 100
ARRIVED, LEVEL = 1e-2, 0.1
# A share of the mass that counts: for a peak to be spoken of, or for those left out to be missed.
WEIGHTY = 0.01


class Peaks(NamedTuple):
    """`modes` is None if there is no peak to find, as in a funnel. `is_crowded` says that weighty ones are left out."""

    landscape: Landscape
    starts: Floats
    modes: Proposal | None
    is_crowded: bool = False

    @property
    def weighty(self) -> int:
        return 1 if self.modes is None else int((self.modes.shares > WEIGHTY).sum())


def find_peaks(model: Nonlinear, optima: Optima, explored: ModeSummary | None, rng: np.random.Generator) -> Peaks:
    chart, starts, _ = build_chart(model, optima, explored, rng)
    landscape = Landscape.of(model, chart)
    starts = starts[np.isfinite(landscape.evaluate(starts)[0])]
    if not len(starts):
        raise ValueError("The posterior is zero or NaN wherever it was tried. Check the priors against the data.")
    if starts.shape[1] > MAX_SEARCHED:
        return Peaks(landscape, starts, None)
    summits = landscape.climb(starts, np.eye(starts.shape[1]), 1.0, 1e-4)
    if not (has_arrived := summits.remaining < ARRIVED).any():
        return Peaks(landscape, starts, None)
    modes = modes_among(landscape, Summits(*(each[has_arrived] for each in summits)), 2 * MAX_PEAKS)
    if isinstance(model, Program) and model.is_hierarchical:
        # A climber stalls in the neck of a funnel, where the ground still rises.
        gradients = landscape.slopes(modes.centres)[1]
        if not (is_level := np.square(gradients[:, None] @ modes.roots).sum(axis=(1, 2)) < LEVEL).any():
            return Peaks(landscape, starts, None)
        modes = Proposal.of(*(each[is_level] for each in modes[:3]))
    kept = Proposal.of(*(each[:MAX_PEAKS] for each in modes[:3]))
    return Peaks(landscape, starts, kept, bool(modes.shares[MAX_PEAKS:].sum() > WEIGHTY))

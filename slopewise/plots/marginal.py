"""One parameter's distribution under several methods."""

from collections.abc import Mapping
from operator import itemgetter

import numpy as np
from matplotlib.axes import Axes

from slopewise import text
from slopewise.plots.style import label_of, looks, nudged, tidy
from slopewise.samples import Samples

BINS = 40


def span(samples: Mapping[str, Samples], name: str) -> tuple[float, float]:
    """A range that shows every set of draws."""
    ends = np.array([each.extent(name) for each in samples.values()])
    low, high = float(ends.min()), float(ends.max())
    return (low, high) if low < high else padded(low, high)


def padded(low: float, high: float) -> tuple[float, float]:
    margin = 0.06 * (high - low or abs(low) or 1.0)
    return low - margin, high + margin


def plot_marginal(ax: Axes, samples: Mapping[str, Samples], name: str) -> None:
    """Histograms, with any mass that sits exactly on a bound drawn as a labelled spike."""
    low, high = span(samples, name)
    spikes = []
    for each, look in zip(samples.values(), looks(samples).values(), strict=True):
        draws, (start, end) = each[name], each.extent(name)
        # Bins are shared, but a much narrower distribution gets finer ones. None reaches across a bound.
        bins = int(min(max(BINS, 15 * (high - low) / ((end - start) or high - low)), 25 * BINS))
        edges = np.unique(np.clip(np.linspace(low, high, bins + 1), *each.bounds[name]))
        counts, _ = np.histogram(draws[~np.isin(draws, each.bounds[name])], edges)
        ax.stairs(counts / (len(draws) * np.diff(edges)), edges, **look.line)
        spikes += [(share, bound, look) for bound, share in each.spikes(name).items() if low <= bound <= high]
    for k, (share, bound, look) in enumerate(sorted(spikes, key=itemgetter(0), reverse=True)):
        # A spike's height is its share of the panel's. Several on one bound stand side by side.
        side, place = 1 if bound < (low + high) / 2 else -1, ax.get_xaxis_transform()
        beside = nudged(ax, place, (-3 * side * k, 0))
        ax.plot([bound] * 2, [0, share], transform=beside, color=look.colour, linewidth=3, solid_capstyle="butt")
        label, align = f"{text.percent(share)} at {bound:g}", "left" if side > 0 else "right"
        where = nudged(ax, place, (5 * side, -12 * k))
        ax.text(bound, 0.99, label, transform=where, color=look.colour, ha=align, va="top")
    ax.set(xlim=padded(low, high), ylim=(0, (1.05 + 0.13 * len(spikes)) * ax.get_ylim()[1]))
    tidy(ax, label_of(samples, name))

"""One parameter's intervals, a row for each method."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from slopewise.plots.marginal import padded
from slopewise.plots.style import BAND_COLOUR, LITERAL, label_of, looks, tidy
from slopewise.samples import QUANTILES, Samples


def plot_forest(ax: Axes, samples: Mapping[str, Samples], name: str) -> None:
    """The first set of draws is the reference, and its 68% interval is shaded."""
    quantiles = np.array([np.quantile(each[name], list(QUANTILES.values())) for each in samples.values()])
    for row, look in enumerate(looks(samples).values()):
        lowest, low, median, high, highest = quantiles[row]
        if row == 0:
            ax.axvspan(low, high, color=BAND_COLOUR, linewidth=0)
        ax.hlines([row] * 2, [lowest, low], [highest, high], look.colour, linewidths=[1.3, 4])
        ax.plot(median, row, "o", color=look.colour, markerfacecolor="white", markersize=5)
    ax.set_yticks(range(len(samples)), list(samples), **LITERAL)
    ax.set_ylim(len(samples) - 0.4, -0.6)
    ax.set_xlim(padded(quantiles.min(), quantiles.max()))
    ax.locator_params(axis="x", nbins=4)
    tidy(ax, label_of(samples, name), "")

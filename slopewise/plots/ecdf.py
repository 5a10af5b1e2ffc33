"""Each method's distribution function, less the reference's."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes

from slopewise.plots.marginal import span
from slopewise.plots.style import BAND_COLOUR, label_of, looks, tidy
from slopewise.samples import Samples

# A Brownian bridge stays within this many of its own sds, from 0.5% to 99.5% of the way, 95% of the time.
BAND_SDS = 3.2


def plot_ecdf(ax: Axes, samples: Mapping[str, Samples], name: str) -> None:
    """The first set of draws is the reference. The band allows for the noisiest of the others."""
    low, high = span(samples, name)
    x = np.linspace(low - 0.03 * (high - low), high, 500)
    standard, *others = (
        np.searchsorted(np.sort(each[name]), x, side="right") / each.draws for each in samples.values()
    )
    sizes = [
        np.fmin(each.diagnostics.ess_bulk[each.names.index(name)], each.draws)
        if each.is_chain or each.method == "weighted"
        else each.draws
        for each in samples.values()
    ]
    share = np.clip(standard, 0.005, 0.995)
    reach = BAND_SDS * np.sqrt(share * (1 - share) * (1 / sizes[0] + 1 / min(sizes[1:])))
    ax.fill_between(x, -reach, reach, color=BAND_COLOUR, linewidth=0)
    reference_look, *other_looks = looks(samples).values()
    ax.axhline(0, **reference_look.line)
    for ecdf, look in zip(others, other_looks, strict=True):
        ax.plot(x, ecdf - standard, **look.line)
    ax.locator_params(nbins=4)
    tidy(ax, label_of(samples, name), "ECDF difference")

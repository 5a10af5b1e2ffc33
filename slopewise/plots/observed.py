"""A NumPyro model's observations, beside what its draws predict for them."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from slopewise.arguments import numbers
from slopewise.arviz_export import predictive_seed
from slopewise.plots.points import CROWDED
from slopewise.plots.style import DATA_COLOUR, METHOD_LOOKS, MakeFigure, legend, new_figure, tidy
from slopewise.samples import QUANTILES

if TYPE_CHECKING:
    from slopewise.own_fit import OwnFit

MAX_PANELS, MAX_DRAWS, MAX_VALUES, MAX_SHOWN = 4, 2000, 20_000_000, 2000


def plot_observed(fit: OwnFit, ax: Axes | None, make: MakeFigure | None, along: ArrayLike | None) -> Figure | Axes:
    """A panel for each of the first few observed sites or, with `ax` or `along`, for the first alone."""
    model, colour = fit.model, METHOD_LOOKS[fit.method].colour
    if not model.points:
        raise ValueError("This model has no observed site to plot.")
    rows = fit._rows[:: -(-fit.draws // min(MAX_DRAWS, max(MAX_VALUES // model.points, 20)))]
    made = model.draw_observed(model.judged.split(rows.T), predictive_seed(fit))
    names = list(made)[: MAX_PANELS if ax is None and along is None else 1]
    owner = ax or new_figure((6.4, 1.2 + 2.6 * len(names)), make)
    panels = [owner] if isinstance(owner, Axes) else list(owner.subplots(len(names), squeeze=False).flat)
    for panel, name in zip(panels, names, strict=True):
        y = model.observed[name].ravel().astype(float)
        x = np.arange(len(y)) if along is None else numbers("x", along).ravel()
        if x.shape != y.shape:
            raise ValueError(f"x must have a value for each of the {len(y):,} values of {name!r}; got {len(x):,}.")
        shown = slice(None, None, -(-len(y) // MAX_SHOWN))
        lowest, low, _, high, highest = np.quantile(
            made[name].reshape(len(rows), -1).astype(float)[:, shown], list(QUANTILES.values()), 0
        )
        width = float(np.clip(200 / len(low), 0.5, 6))
        source = "predicted" if fit.is_posterior else "predicted by these draws (not the posterior)"
        entries = {
            f"95% {source}": panel.vlines(x[shown], lowest, highest, colour, linewidth=width, alpha=0.2),
            "68%": panel.vlines(x[shown], low, high, colour, linewidth=width, alpha=0.4),
            "observed": panel.plot(
                x[shown], y[shown], "o", color=DATA_COLOUR, markersize=3 if len(y) <= CROWDED else 1
            )[0],
        }
        if along is None:
            panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        tidy(panel, "position" if along is None else str(getattr(along, "name", None) or "x"), name)
    legend(owner, entries, fontsize="small", **({"loc": "outside upper center", "ncols": 3} if ax is None else {}))
    return owner

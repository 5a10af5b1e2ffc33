"""Several comparisons in one figure: a row each, with the data and every parameter."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from slopewise.comparison import Comparison
from slopewise.plots.marginal import plot_marginal
from slopewise.plots.points import Points, plot_points
from slopewise.plots.style import legend, looks, new_figure, tidy


def plot_overview(comparisons: Sequence[Comparison]) -> Figure:
    figure = new_figure((12, 2.9 * len(comparisons)), Figure)
    for row, comparison in zip(figure.subfigures(len(comparisons), squeeze=False).flat, comparisons, strict=True):
        fits = dict(reversed(comparison.fits.items()))
        reference = fits[comparison.reference]
        verdicts = ", ".join(f"{name} {verdict}" for name, verdict in comparison.verdicts.items())
        row.suptitle(f"{reference.model}. Against NUTS: {verdicts}", x=0.01, ha="left", fontweight="bold")
        left, *panels = row.subplots(1, 1 + len(comparison.names))
        x = reference.model.x
        plot_points(left, Points.of(reference.model, x))
        left.plot(np.sort(x), reference.predict(np.sort(x)).mean(axis=0), color="0.5")
        tidy(left, "x", "y")
        for ax, name in zip(panels, comparison.names, strict=True):
            plot_marginal(ax, fits, name)
        legend(panels[-1], looks(fits), loc="upper right")
    return figure

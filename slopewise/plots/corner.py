"""Every parameter and every pair, with the methods overlaid."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from slopewise.models import Nonlinear
from slopewise.naming import check_choice
from slopewise.optimum import BestFit
from slopewise.plots.joint import ENCLOSED, plot_joint
from slopewise.plots.marginal import plot_marginal
from slopewise.plots.style import CLOSED_FORM, SHOWN_BY_DEFAULT, Look, MakeFigure, legend, looks, new_figure
from slopewise.relation_fit import RelationFit
from slopewise.result import Fit
from slopewise.samples import Samples


def plot_fit_by_kind(fit: Fit[Any], kind: str) -> Figure:
    """`fit.plot("corner")`, for the first few parameters."""
    check_choice("kind of plot for one fit", kind, ("corner",))
    return plot_corner({fit.method: fit}, fit.names[:SHOWN_BY_DEFAULT], None)


def plot_corner(samples: Mapping[str, Samples], names: Sequence[str], make: MakeFigure | None) -> Figure:
    n = len(names)
    side = max(2.5 * n, 5.5) if n <= 3 else 1.9 * n
    figure = new_figure((side, side if n > 1 else 3.5), make)
    grid = figure.add_gridspec(n, n)
    for row in range(n):
        for column in range(row + 1):
            ax = figure.add_subplot(grid[row, column])
            entries = plot_panel(ax, samples, [names[column], names[row]][: 1 + (row > column)])
            for axis, is_outer in ((ax.xaxis, row == n - 1), (ax.yaxis, column == 0)):
                if len(axis.get_ticklocs()):
                    axis.set_major_locator(MaxNLocator(4 if n <= 3 else 3))
                if not is_outer:
                    axis.set_tick_params(label1On=False)
                    axis.label.set_visible(False)
                    axis.offsetText.set_visible(False)
    legend(figure, entries, loc="upper right")
    return figure


def plot_panel(ax: Axes, samples: Mapping[str, Samples], names: Sequence[str]) -> dict[str, Look]:
    """A marginal for one name, or contours for two. Returns the entries of its legend."""
    if len(names) == 1:
        plot_marginal(ax, samples, names[0])
    else:
        plot_joint(ax, samples, (names[0], names[1]))
    gaussian = _closed_form(samples)
    if gaussian is None:
        return looks(samples)
    rows = [gaussian.names.index(name) for name in names]
    mean, cov = np.array([gaussian[name] for name in names]), gaussian.cov[np.ix_(rows, rows)]
    sd = np.sqrt(np.diag(cov))
    if len(names) == 1:
        z = np.linspace(-3.5, 3.5, 200)
        ax.plot(mean + sd * z, np.exp(-(z**2) / 2) / (sd * np.sqrt(2 * np.pi)), **CLOSED_FORM.line)
    else:
        angle, turn = np.linspace(0, 2 * np.pi, 200), np.arccos(np.clip(cov[0, 1] / sd.prod(), -1, 1))
        for radius in np.sqrt(-2 * np.log(1 - ENCLOSED)):
            ax.plot(*(mean[:, None] + radius * sd[:, None] * np.cos([angle, angle - turn])), **CLOSED_FORM.line)
    return looks(samples) | {"closed form": CLOSED_FORM}


def _closed_form(samples: Mapping[str, Samples]) -> BestFit | None:
    """The optimum and its covariance, where our fits share one model whose posterior is just that Gaussian."""
    fits = [each for each in samples.values() if isinstance(each, RelationFit)]
    if not fits or fits[0].model.effects is not None or isinstance(fits[0].model, Nonlinear):
        return None
    if any(fit.model is not fits[0].model for fit in fits):
        return None
    priors = fits[0].model.priors.all
    return fits[0].best if all(p.is_conjugate and p.lower is None and p.upper is None for p in priors) else None

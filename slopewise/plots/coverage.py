"""The figure of a calibration."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy.stats import binom

from slopewise.plots.style import BAND_COLOUR, METHOD_LOOKS, legend, new_figure, tidy

if TYPE_CHECKING:
    from slopewise.calibration import Calibration

BINS = 20
MARKS = (("solid", "o"), ("dashed", "s"), ("dotted", "^"))


def plot_calibration(calibration: Calibration, ax: Axes | None) -> Figure | Axes:
    """Grey is where a calibrated method falls 95% of the time, at each level or in each bin."""
    colour = METHOD_LOOKS[calibration.method].colour
    if ax is not None:
        _coverage(ax, calibration, colour)
        return ax
    figure = new_figure((8, 4.2))
    names = calibration._order(len(MARKS))[: len(MARKS)]
    grid = figure.add_gridspec(len(names), 2)
    _coverage(figure.add_subplot(grid[:, 0]), calibration, colour)
    for k, name in enumerate(names):
        panel = figure.add_subplot(grid[k, 1])
        panel.axhspan(*binom.interval(0.95, calibration.trials, 1 / BINS), color=BAND_COLOUR, linewidth=0)
        panel.stairs(*np.histogram(calibration.ranks[name], BINS, (0, 1)), color=colour, linewidth=1.5)
        panel.set_ylim(bottom=0)
        tidy(panel, "share of draws below the truth" * (k == len(names) - 1), name)
    figure.suptitle(f"{calibration.method}: {calibration.verdict} ({calibration.kind})")
    return figure


def _coverage(ax: Axes, calibration: Calibration, colour: str) -> None:
    levels = np.linspace(0, 0.995, 200)
    low, high = np.array(binom.interval(0.95, calibration.trials, levels)) / calibration.trials
    entries: dict[str, Artist] = {"honest": ax.fill_between(levels, low, high, color=BAND_COLOUR, linewidth=0)}
    curves = dict(zip(calibration.coverage, calibration._found.coverage(levels), strict=True))
    names = calibration._order(len(MARKS))
    for name in names[len(MARKS) :]:
        (others,) = ax.plot(levels, curves[name], color=colour, linewidth=0.5, alpha=0.25)
        entries[f"the {len(names) - len(MARKS)} others"] = others
    for name, (dashes, marker) in zip(names, MARKS, strict=False):
        shares, curve = calibration.coverage[name], curves[name]
        (entries[name],) = ax.plot(levels, curve, color=colour, linestyle=dashes, marker=marker, markevery=[])
        errors = list(calibration.errors[name].values())
        ax.errorbar(list(shares), list(shares.values()), errors, fmt=marker, color=colour, markersize=4)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    tidy(ax, "level of the central interval", "share that hold the truth")
    legend(ax, entries, loc="upper left")

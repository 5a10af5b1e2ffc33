"""Every parameter at a glance: how far its centre has moved, and how its width has changed."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from slopewise.inference.agreement import Kind
from slopewise.plots.style import BAND_COLOUR, LITERAL, legend, looks, tidy

if TYPE_CHECKING:
    from slopewise.comparison import Comparison

LABELLED = 6
MARKERS = "os^Dv"


def plot_shifts(ax: Axes, comparison: Comparison, names: Sequence[str]) -> None:
    """The parameters that differ most are labelled, where there is room."""
    colours = looks({name: comparison._samples[name] for name in (comparison.reference, *comparison.verdicts)})
    entries: dict[str, Artist] = {}
    farthest: dict[str, tuple[float, float]] = {}
    for k, (method, found) in enumerate(comparison._agreements.items()):
        sizes = {(comparison.names[d.parameters[0]], d.kind): d.size for d in found.differences}
        points = {name: (sizes[name, Kind.SHIFT], 1 + sizes[name, Kind.WIDTH]) for name in names}
        style: dict[str, Any] = {"color": colours[method].colour, "markersize": 4, "alpha": 0.7, "markeredgewidth": 0}
        (entries[method],) = ax.plot(*np.transpose(list(points.values())), MARKERS[k % len(MARKERS)], **style)
        for name, point in points.items():
            farthest[name] = max(farthest.get(name, point), point, key=lambda xy: np.hypot(xy[0], xy[1] - 1))
    ax.axvline(0, color=BAND_COLOUR, zorder=0)
    ax.axhline(1, color=BAND_COLOUR, zorder=0)
    ax.update_datalim([(-0.2, 0.8), (0.2, 1.2)])
    ax.margins(0.12)

    differing = set(comparison.table.query("differs")["parameter"])
    room, taken = np.array([np.ptp(ax.get_xlim()) / 6, np.ptp(ax.get_ylim()) / 20]), np.empty((0, 2))
    for name in comparison.ranking:
        is_wanted = name in farthest and name in differing and len(taken) < LABELLED
        if is_wanted and not (abs(taken - farthest[name]) < room).all(axis=1).any():
            ax.annotate(name, farthest[name], (3, 3), textcoords="offset points", fontsize="small", **LITERAL)
            taken = np.vstack([taken, farthest[name]])
    tidy(ax, f"shift from {comparison.reference}, in its widths", f"width over that of {comparison.reference}")
    legend(ax, entries, handlelength=1)

"""Measurements: error bars or ellipses, arrows for limits, and shading for outliers."""

from typing import Any, NamedTuple, Self

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.path import Path

from slopewise.models import Model
from slopewise.models.numerics import Array, Floats
from slopewise.plots.style import DATA_COLOUR

CROWDED, MAX_ERROR_BARS = 200, 1000
OUTLIER_SHADES = LinearSegmentedColormap.from_list("outliers", [DATA_COLOUR, "#B98A8A", "#E4002B"])
# From the point, down.
ARROW = Path([(-0.25, 0), (0.25, 0), (0, 0), (0, -1), (-0.22, -0.68), (0, -1), (0.22, -0.68)], [1, 2, 1, 2, 1, 2, 2])


class Points(NamedTuple):
    """Errors are (minus, plus), each of shape (n,). `correlation` is that of the two, and `sides` marks the limits."""

    x: Floats
    y: Floats
    yerr: Floats
    xerr: Floats | None = None
    correlation: Array = 0.0
    sides: Floats | None = None
    outlier_probability: Floats | None = None

    @classmethod
    def of(cls, model: Model, x: Floats, gains: Floats | None = None) -> Self:
        """`gains` says how far a point moves along the axis for a change in each uncertain predictor."""
        if (effects := model.effects) is None:
            return cls(x, model.data.y, np.broadcast_to(model.data.noise.sd, (2, len(x))))
        errors = effects.errors
        halves = np.array([errors.minus, errors.plus])
        found = cls(x, model.data.y, halves[:, -1], sides=effects.sides)
        if gains is None or not errors.predictors:
            return found
        loadings = np.where(gains[:, None] < 0, halves[::-1, :-1], halves[:, :-1]) * gains[:, None]
        correlation = errors.correlation_matrices
        xerr = np.sqrt(np.einsum("hin,nij,hjn->hn", loadings, correlation[:, :-1, :-1], loadings))
        shared = np.einsum("hin,ni->n", loadings, correlation[:, :-1, -1]) / np.maximum(xerr.sum(axis=0), 1e-300)
        return found._replace(xerr=xerr, correlation=np.clip(shared, -1, 1))

    def outlines(self) -> Floats:
        """Each error's contour at one sd, about the origin: shape (n, corners, 2). Unequal halves make it lopsided."""
        assert self.xerr is not None
        angle, turn = np.linspace(0, 2 * np.pi, 41), np.arccos(self.correlation)[:, None]
        steps = ((np.cos(angle + 0 * turn), self.xerr), (np.cos(angle - turn), self.yerr))
        return np.stack([u * np.where(u < 0, minus[:, None], plus[:, None]) for u, (minus, plus) in steps], axis=-1)


def plot_points(ax: Axes, points: Points, shear: float = 0.0) -> dict[str, Artist]:
    """`shear` is the slope of any line that was taken from y. Returns the entries for a legend."""
    x, y, n = points.x, points.y, len(points.x)
    sides = np.zeros(n) if points.sides is None else points.sides
    seen, (size, width, alpha) = sides == 0, (3, 0.8, 1.0) if n <= CROWDED else (1.3, 0.5, 0.3)
    style: dict[str, Any] = {
        "color": DATA_COLOUR,
        "alpha": alpha,
        "zorder": 2 * (n <= CROWDED),
        "rasterized": n > MAX_ERROR_BARS,
    }
    if n > MAX_ERROR_BARS:
        ax.plot(x[seen], y[seen], ".", markersize=1.5, **style)
    elif points.xerr is None:
        ax.errorbar(x[seen], y[seen], points.yerr[:, seen], fmt="o", markersize=size, elinewidth=width, **style)
    else:
        outlines = points.outlines() @ [[1, -shear], [0, 1]] + np.column_stack([x, y])[:, None]
        faint = float(np.clip(15 / n, 0.15, 0.6))
        ax.add_collection(
            PolyCollection(list(outlines[seen]), fc="none", lw=width, ec=DATA_COLOUR, alpha=faint, zorder=0)
        )
        ax.plot(x[seen], y[seen], "o", markersize=size, **style)

    entries: dict[str, Artist] = {}
    for label, side in (("upper limit", 1), ("lower limit", -1)):
        if (chosen := sides == side).any():
            arrow = Path(np.asarray(ARROW.vertices) * side, ARROW.codes)
            look: dict[str, Any] = style | {
                "markersize": 12 + 2 * size,
                "markeredgewidth": width,
                "alpha": max(alpha, 0.7),
            }
            (entries[label],) = ax.plot(x[chosen], y[chosen], linestyle="none", marker=arrow, fillstyle="none", **look)
    if (chance := points.outlier_probability) is not None:
        order = np.argsort(chance)
        sizes = size**2 * (1 + 3 * chance[order])
        ax.scatter(x[order], y[order], sizes, chance[order], cmap=OUTLIER_SHADES, vmin=0, vmax=1, lw=0, zorder=3)
    return entries


def outlier_scale(ax: Axes) -> None:
    scale = ScalarMappable(Normalize(0, 1), OUTLIER_SHADES)
    ax.figure.colorbar(scale, ax.inset_axes((1.02, 0.1, 0.025, 0.8)), label="probability of being an outlier")

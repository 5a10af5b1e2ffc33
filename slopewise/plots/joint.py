"""Two parameters' joint distribution under several methods."""

from collections import Counter
from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from scipy.ndimage import gaussian_filter

from slopewise.inference.statistics import core
from slopewise.models.numerics import Floats
from slopewise.plots.marginal import padded, span
from slopewise.plots.style import Look, label_of, looks, nudged, tidy
from slopewise.samples import Samples

ENCLOSED = np.array([0.95, 0.68])
CELLS = 160
MIN_DRAWS = 100


def plot_joint(ax: Axes, samples: Mapping[str, Samples], names: tuple[str, str]) -> None:
    """Contours around the draws within the bounds, and a thick bar along a bound for the draws on it."""
    bars: Counter[tuple[str, float]] = Counter()
    for each, look in zip(samples.values(), looks(samples).values(), strict=True):
        pair, bounds = np.array([each[name] for name in names]), np.array([each.bounds[name] for name in names])
        inside = ((bounds[:, :1] < pair) & (pair < bounds[:, 1:])).all(axis=0)
        if inside.sum() >= MIN_DRAWS and np.ptp(pair[:, inside], axis=1).all():
            _contours(ax, pair[:, inside], bounds, look)
        for k, name in enumerate(names):
            for bound, share in each.spikes(name).items():
                if share > 0.005:
                    bar = np.quantile(pair[:, pair[k] == bound], [0.025, 0.975], axis=1)
                    beside = nudged(ax, ax.transData, -3 * bars[name, bound] * np.eye(2)[k])
                    ax.plot(*bar.T, transform=beside, color=look.colour, linewidth=3, marker="s", markersize=2)
                    bars[name, bound] += 1
    ax.set(xlim=padded(*span(samples, names[0])), ylim=padded(*span(samples, names[1])))
    tidy(ax, *(label_of(samples, name) for name in names))


def _contours(ax: Axes, pair: Floats, bounds: Floats, look: Look) -> None:
    """A smoothed histogram on a grid that is sheared along the ridge, so that smoothing does not fatten it."""
    x, y = pair
    bulk = pair[:, core(pair)(pair)]
    centred = bulk - bulk.mean(axis=1, keepdims=True)
    shear = (centred[0] * centred[1]).sum() / (centred[0] ** 2).sum()
    sheared = np.array([x, y - shear * (x - bulk[0].mean())])
    widths = np.diff(np.quantile(sheared, [0.16, 0.84], axis=1), axis=0)[0] / 2
    if not widths.all():
        return
    low, high = np.quantile(sheared, [0.004, 0.996], axis=1) + np.outer([-1, 1], widths)
    counts, *edges = np.histogram2d(sheared[0], sheared[1], CELLS, np.column_stack([low, high]))
    across, up = np.meshgrid(*((edge[1:] + edge[:-1]) / 2 for edge in edges), indexing="ij")
    up += shear * (across - bulk[0].mean())
    allowed = (bounds[0, 0] < across) & (across < bounds[0, 1]) & (bounds[1, 0] < up) & (up < bounds[1, 1])
    # Dividing by the smoothed allowed region keeps the density from sagging toward a bound.
    kernel = len(x) ** (-1 / 6) * widths * CELLS / (high - low)
    density = gaussian_filter(counts, kernel) / np.maximum(gaussian_filter(allowed.astype(float), kernel), 1e-3)
    order = np.argsort(-density, axis=None)
    reached = np.searchsorted(counts.ravel()[order].cumsum(), np.minimum(ENCLOSED * len(x), counts.sum()))
    levels = np.unique(density.ravel()[order][reached])
    if allowed.any():
        ax.contour(
            across,
            up,
            np.ma.array(density, mask=~allowed),
            levels,
            colors=look.colour,
            linestyles=[look.dashes],
            linewidths=1.5,
        )

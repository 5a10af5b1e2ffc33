"""Curves and maps of a likelihood, relative to its peak."""

from collections.abc import Mapping

from matplotlib.axes import Axes

from slopewise.models.numerics import Floats
from slopewise.plots.joint import ENCLOSED
from slopewise.plots.style import OTHERS, legend, new_figure, tidy

# These are no methods, so they take none of the methods' colours.
LOOKS = dict(zip(("profile", "marginal", "slice"), OTHERS, strict=False))


def plot_curves(ax: Axes | None, axes: Mapping[str, Floats], curves: Mapping[str, Floats]) -> Axes:
    ax = ax or new_figure((5.5, 3.6)).subplots()
    ((name, x),) = axes.items()
    for kind, curve in curves.items():
        ax.plot(x, curve, label=kind, **LOOKS[kind].line)
    ax.set(xlim=(x[0], x[-1]), ylim=(0, 1.05))
    tidy(ax, name, "likelihood / its peak")
    legend(ax, {kind: LOOKS[kind] for kind in curves})
    return ax


def plot_maps(
    ax: Axes | None, axes: Mapping[str, Floats], maps: Mapping[str, Floats], best: Mapping[str, float]
) -> Axes:
    """Contours at the heights that would enclose 68% and 95% of a Gaussian. One map alone is also shaded."""
    ax = ax or new_figure((5.5, 4.4)).subplots()
    for kind, relative in maps.items():
        look = LOOKS[kind]
        if len(maps) == 1:
            shading = ax.pcolormesh(*axes.values(), relative, cmap="Greys", vmin=0, vmax=1.4, rasterized=True)
            ax.figure.colorbar(shading, ax=ax, label="likelihood / its peak").ax.set_ylim(0, 1)
        ax.contour(*axes.values(), relative, 1 - ENCLOSED, colors=look.colour, linestyles=[look.dashes], linewidths=1.5)
    (peak,) = ax.plot(*(best[name] for name in axes), "k+", markersize=8, scalex=False, scaley=False)
    tidy(ax, *axes)
    legend(ax, {**{kind: LOOKS[kind] for kind in maps}, "best fit": peak})
    return ax

"""The figures of a comparison."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from slopewise.naming import check_choice, choices, scalar_names
from slopewise.plots.corner import plot_corner, plot_panel
from slopewise.plots.ecdf import plot_ecdf
from slopewise.plots.forest import plot_forest
from slopewise.plots.shifts import plot_shifts
from slopewise.plots.style import SHOWN_BY_DEFAULT as SHOWN_BY_DEFAULT
from slopewise.plots.style import MakeFigure, legend, looks, new_figure

if TYPE_CHECKING:
    from slopewise.comparison import Comparison

MAX_CORNER, MAX_PANELS = 15, 60
COLUMNS = 3


def plot_comparison(
    comparison: Comparison,
    kind: str,
    parameters: str | Sequence[str] | None,
    ax: Axes | None,
    make: MakeFigure | None = None,
) -> Figure | Axes:
    check_choice("kind of plot", kind, ("corner", "forest", "ecdf", "shifts"))
    if kind == "shifts":
        panel = ax or new_figure((6.4, 4.4), make).subplots()
        plot_shifts(panel, comparison, comparison.names if parameters is None else _chosen(comparison, parameters))
        return ax or panel.figure  # type: ignore[return-value]
    names = _most_different(comparison) if parameters is None else _chosen(comparison, parameters)
    if len(names) > (most := MAX_CORNER if kind == "corner" else MAX_PANELS):
        raise ValueError(
            f"A {kind} plot shows up to {most} parameters; got {len(names)}. kind='shifts' shows them all."
        )
    samples = {name: comparison._samples[name] for name in (comparison.reference, *comparison.verdicts)}
    if ax is not None and len(names) > 1 + (kind == "corner"):
        raise ValueError(f"One Axes holds one parameter{' or two' * (kind == 'corner')}. Say which, with parameters=.")
    if kind == "corner":
        if ax is None:
            return plot_corner(samples, names, make)
        legend(ax, plot_panel(ax, samples, names))
        return ax

    draw = plot_forest if kind == "forest" else plot_ecdf
    if ax is not None:
        draw(ax, samples, names[0])
        if kind == "ecdf":
            legend(ax, looks(samples))
        return ax
    rows, columns = -(-len(names) // COLUMNS), min(len(names), COLUMNS)
    figure = new_figure((1.2 + 2.5 * columns, rows * (0.8 + 0.35 * len(samples) if kind == "forest" else 2.9)), make)
    for k, name in enumerate(names):
        panel = figure.add_subplot(rows, columns, k + 1)
        draw(panel, samples, name)
        if k % columns:
            panel.set_ylabel("")
            panel.tick_params(labelleft=kind == "ecdf")
    if kind == "ecdf":
        legend(figure, looks(samples), loc="outside upper center", ncols=min(len(samples), 5))
    return figure


def _most_different(comparison: Comparison) -> Sequence[str]:
    return comparison.names if len(comparison.names) <= SHOWN_BY_DEFAULT else comparison.ranking[:SHOWN_BY_DEFAULT]


def _chosen(comparison: Comparison, parameters: str | Sequence[str]) -> list[str]:
    """Those that were compared can be named, and so can a vector of them or a label."""
    layout, names = comparison._samples[comparison.reference].layout, []
    for key in [parameters] if isinstance(parameters, str) else list(parameters) or [""]:
        known = comparison.model.layout if comparison.model and key in comparison.model.layout.lookup else layout
        names += scalar_names(key, known)
    return choices("parameter", names, comparison.names)

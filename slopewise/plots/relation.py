"""The data, the fitted relation with its bands, and the residuals."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from slopewise import text
from slopewise.arguments import numbers
from slopewise.curve_prediction import UndefinedPredictionError
from slopewise.models import Nonlinear
from slopewise.models.numerics import Array, Floats
from slopewise.plots.points import Points, outlier_scale, plot_points
from slopewise.plots.style import METHOD_LOOKS, MakeFigure, legend, new_figure, tidy
from slopewise.provenance import Label
from slopewise.relation import Line

if TYPE_CHECKING:
    from slopewise.relation_fit import RelationFit

MAX_BAND_POINTS, MAX_BAND_VALUES = 2000, 20_000_000
MEDIAN_DRAWS, CURVE_POINTS = 1000, 500
FAR = 10
BAND = (0.025, 0.975)


class View(NamedTuple):
    """Where each point goes along the axis, and the rows of x at the places where the relation is drawn."""

    label: str
    x: Floats
    grid: Floats
    rows: Floats


def plot_relation(
    fit: RelationFit, ax: Axes | None, make: MakeFigure | None = None, along: ArrayLike | None = None
) -> Figure | Axes:
    data, centre, y_label = fit.model.data, fit._coefficients.mean(axis=1), fit.model.provenance.y
    if any(fit._tail_index(name) <= 2 for name in fit.names):
        is_plain = fit.model.effects is None and not isinstance(fit.model, Nonlinear)
        centre = fit.best._optimum.values[: len(centre)] if is_plain else np.median(fit._coefficients, axis=1)
    fitted = _central(fit, fit.model.x, centre)
    view = _view(fit, fitted, along)
    line = _central(fit, view.rows, centre)
    bands = {"95% credible band" if fit.is_posterior else "95% of draws (not the posterior)": _band(fit, view, False)}
    if "scatter" in fit.names:
        bands["95% predictive band, with scatter"] = _band(fit, view, True)

    # Along a line's own x, a point moves as x does. Along the fitted values, it moves as the relation does.
    gains, shear = (np.ones(1), centre[0]) if fit.model.x.ndim == 1 else (centre[:-1], 1.0)
    points = Points.of(fit.model, view.x, gains if along is None else None)
    if "outlier_fraction" in fit.names:
        points = points._replace(outlier_probability=fit._outlier_probability)
    is_far = _is_far(data.y, fitted) & (fit.model.effects is not None)

    def draw(panel: Axes, is_residual: bool) -> dict[str, Artist]:
        colour, subtracted = METHOD_LOOKS[fit.method].colour, line * is_residual
        entries: dict[str, Artist] = {equation(fit): panel.plot(view.grid, line - subtracted, color=colour)[0]}
        for (label, (low, high)), alpha in zip(bands.items(), (0.3, 0.12), strict=False):
            entries[label] = panel.fill_between(
                view.grid, low - subtracted, high - subtracted, color=colour, alpha=alpha, linewidth=0
            )
        heights = np.where(is_far, np.nan, data.y - fitted * is_residual)
        entries |= plot_points(panel, points._replace(y=heights), shear * is_residual)
        if is_far.any():
            edge, along_x = (data.y > fitted)[is_far], panel.get_xaxis_transform()
            label = f"{is_far.sum():,} far beyond the axes"
            (entries[label],) = panel.plot(view.x[is_far], edge, "rx", transform=along_x, clip_on=False)
        if fit.model.x.ndim == 1 and along is None and not isinstance(fit.model, Nonlinear):
            panel.set_xlim(view.grid[0], view.grid[-1])
        tidy(panel, view.label, str(y_label._replace(name="residual")) if is_residual else str(y_label))
        return entries

    figure = None
    if ax is None:
        figure = new_figure((6.4, 5.2), make)
        ax, below = figure.subplots(2, sharex=True, height_ratios=[3, 1])
        draw(below, True)
    assert ax is not None
    entries = draw(ax, False)
    ax.set_ylim(top=ax.get_ylim()[1] + 0.15 * np.ptp(ax.get_ylim()))
    legend(ax, entries, loc="upper left" if line[-1] >= line[0] else "upper right", fontsize="small")
    if points.outlier_probability is not None:
        outlier_scale(ax)
    if figure is None:
        return ax
    ax.set_xlabel("")
    return figure


def _central(fit: RelationFit, x: Floats, centre: Floats) -> Floats:
    """The curve of the mean parameters may be like none of the draws, so a curve takes their median."""
    if not isinstance(fit.model, Nonlinear):
        return fit.model.values_at(x, centre[:, None])[0]
    step = -(-fit.draws // min(MEDIAN_DRAWS, max(MAX_BAND_VALUES // len(x), 1)))
    return np.median(fit.model.values_at(x, fit._coefficients[:, ::step]), axis=0)


def _is_far(y: Floats, fitted: Floats) -> Array:
    """A gross outlier, or a limit that says nothing, which would squeeze everything else into a line."""
    return abs(y - fitted) > FAR * (np.ptp(fitted) + np.quantile(abs(y - fitted), 0.75))


def equation(fit: RelationFit) -> str:
    """Such as y = (2.24 ± 0.11) x + (34 ± 18). Any other relation is only named."""

    def term(value: float, error: float) -> str:
        digits = text.plus_minus(value, error).replace("-", "−")
        return digits if digits.startswith("(") else f"({digits})"

    line = fit.model.title
    if isinstance(fit.model, Line):
        intercept, error = fit.estimate("intercept")
        line = f"y = {term(*fit.estimate('slope'))} x {'−' if intercept < 0 else '+'} {term(abs(intercept), error)}"
    return f"{line}\nscatter = {text.plus_minus(*fit.estimate('scatter'))}" if "scatter" in fit.names else line


def _view(fit: RelationFit, fitted: Floats, along: ArrayLike | None) -> View:
    model = fit.model
    if along is None and model.x.ndim == 1 and isinstance(model, Nonlinear):
        # It may have no value beyond the data, and needs most detail where they are densest.
        shares = np.linspace(0, 1, CURVE_POINTS)
        grid = np.union1d(model.x.min() + np.ptp(model.x) * shares, np.quantile(model.x, shares))
        try:
            model.values_at(grid, fit._coefficients[:, :2])
        except UndefinedPredictionError:
            return View(str(model.provenance.x[0]), model.x, model.x, model.x)
        return View(str(model.provenance.x[0]), model.x, grid, grid)
    if along is None and model.x.ndim == 1:
        margin = 0.04 * (np.ptp(model.x) or abs(model.x[0]) or 1.0)
        if model.effects is not None and model.effects.errors.predictors:
            margin += np.median(model.effects.errors.sd[0])
        grid = np.linspace(model.x.min() - margin, model.x.max() + margin, 60 if isinstance(model, Line) else 240)
        return View(str(model.provenance.x[0]), model.x, grid, grid)
    x = fitted if along is None else numbers("x", along)
    if x.shape == model.kept.shape:
        x = x[model.kept]
    if x.shape != fitted.shape or not np.isfinite(x).all():
        raise ValueError(f"x must have a finite value for each of the {model.points:,} points; got shape {x.shape}.")
    rows = np.argsort(x)[np.unique(np.linspace(0, len(x) - 1, MAX_BAND_POINTS).round().astype(int))]
    label = model.provenance.y._replace(name=f"fitted {model.provenance.y.name}")
    if along is not None:
        label = Label.of(str(getattr(along, "name", None) or "x"), along)
    return View(str(label), x, x[rows], model.x[rows])


def _band(fit: RelationFit, view: View, scatter: bool) -> Floats:
    draws = MAX_BAND_VALUES // len(view.grid)
    coefficients = fit._coefficients[:, :draws]
    # Every place takes the same noise, so the band's edges are smooth.
    noise = fit._departures(fit.seed, 1)[:draws, 0] if scatter else 0.0
    return np.quantile(fit.model.values_at(view.rows, coefficients).T + noise, BAND, axis=1)

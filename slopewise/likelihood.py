"""A model's likelihood, over one or two of its parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from slopewise.arguments import numbers
from slopewise.fitting import best_fit, check_model, fit
from slopewise.inference.likelihood import reduced
from slopewise.models import Nonlinear
from slopewise.models.numerics import Floats
from slopewise.naming import by_place, check_choice, choices, scalar_names
from slopewise.proper import proper
from slopewise.relation import Relation
from slopewise.result import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

KINDS = ("slice", "profile", "marginal")
POINTS = {1: 256, 2: 128}


def plot_likelihood(
    model: Relation,
    parameters: str | Sequence[str] | None = None,
    *,
    kind: str | Sequence[str] | None = None,
    limits: Mapping[str, tuple[float, float]] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the likelihood of one parameter, or a map of two with the first across.

    Args:
        model: Of its priors, only the ranges count.
        parameters: One name, or two. By default the first two.
        kind: What becomes of the other parameters. A "slice" holds them at the best fit, a "profile" maximises
            over them, and a "marginal" integrates over them. A list overlays several. The default is a profile
            or, for a curve or with errors in x, asymmetric errors, limits or outliers, a slice.
        limits: The range to show, for either parameter. By default it covers the posterior.
        ax: Where to draw.
    """
    from slopewise.plots.likelihood import plot_curves, plot_maps

    check_model(model)
    if not isinstance(model, Relation):
        raise ValueError("plot_likelihood does not take a model from sw.from_numpyro. Use its log_likelihood.")
    is_linear = model.effects is None and not isinstance(model, Nonlinear)
    if kind is None:
        kind = "profile" if is_linear else "slice"
    names, kinds = (
        scalar_names(model.names[:2] if parameters is None else parameters, model.layout),
        choices("kind", kind, KINDS),
    )
    if len(names) > 2:
        raise ValueError(f"plot_likelihood shows one parameter or two; got {len(names)}.")
    if not is_linear and kinds != ["slice"]:
        raise ValueError(
            "For a curve, or with errors in x, asymmetric errors, limits or outliers, plot_likelihood draws only "
            "kind='slice'. The posterior's draws show the marginals."
        )
    flat = _with_flat_priors(model) if is_linear else model
    optimum, posterior = best_fit(flat), fit(flat, seed=0)
    best = {name: optimum[name] for name in flat.names}
    if best.get("scatter") == 0 and not flat.plain.data.noise.sd.all():
        raise ValueError(
            "A point with no error bar makes this likelihood infinite at zero scatter. Plot the posterior."
        )

    def surface(kind: str, axes: dict[str, Floats]) -> Floats:
        grid = dict(zip(names, np.meshgrid(*axes.values()), strict=True))
        if kind != "slice":
            return reduced(flat.independent, grid, kind == "marginal")
        return flat.log_likelihood(**flat.layout.split(np.array(np.broadcast_arrays(*(best | grid).values()))))

    usual = {name: np.linspace(*_usual_range(posterior, name, best[name]), POINTS[len(names)]) for name in names}
    axes = usual | _chosen_axes(posterior, names, {} if limits is None else limits)
    surfaces = {}
    for each in kinds:
        shown = surface(each, axes)
        # The chosen limits may leave the peak out of view.
        peak = max(np.nanmax(shown), np.nanmax(surface(each, usual))) if limits else np.nanmax(shown)
        surfaces[each] = np.exp(shown - peak)
    axes, best = ({model.label(name): each[name] for name in names} for each in (axes, best))
    return plot_curves(ax, axes, surfaces) if len(names) == 1 else plot_maps(ax, axes, surfaces, best)


def _with_flat_priors(model: Relation) -> Relation:
    try:
        return proper(replace(model, stated_priors=model.stated_priors.flat()))
    except ValueError:
        raise ValueError(
            "These data are too few to fix every parameter without the priors, which the likelihood leaves out. "
            "Plot the posterior instead."
        ) from None


def _usual_range(posterior: Fit[Relation], name: str, best: float) -> tuple[float, float]:
    (low, high), (lower, upper) = posterior.extent(name), posterior.bounds[name]
    margin = 0.08 * (high - low)
    return max(min(low, best) - margin, lower), min(max(high, best) + margin, upper)


def _chosen_axes(
    posterior: Fit[Relation], names: list[str], limits: Mapping[str, tuple[float, float]]
) -> dict[str, Floats]:
    axes = {}
    for key, _, given in by_place("limits", limits, posterior.layout, "(low, high)"):
        name = scalar_names(key, posterior.layout)[0]
        check_choice("parameter in limits", name, names)
        subject = f"limits[{name!r}]"
        ends = np.clip(
            numbers(subject, posterior.model.convert_parameter(name, given, subject)), *posterior.bounds[name]
        )
        if ends.shape != (2,) or not (np.isfinite(ends).all() and ends[0] < ends[1]):
            raise ValueError(f"limits[{name!r}] must be (low, high), within the parameter's range; got {given}.")
        axes[name] = np.linspace(ends[0], ends[1], POINTS[len(names)])
    return axes

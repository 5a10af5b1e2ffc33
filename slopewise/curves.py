"""`sw.curve`: a user's own function of x, with error bars."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from slopewise.arguments import numbers, refuse
from slopewise.columns import MAX_COEFFICIENTS, predictors, table_columns
from slopewise.curve_prediction import UndefinedPredictionError, predict_curve
from slopewise.effect_options import effects_of
from slopewise.function_precision import check_function_precision
from slopewise.given import Given
from slopewise.modelling import (
    Bounds,
    Densities,
    Errors,
    check_exact_x,
    check_rounding,
    fits_scatter,
    parts_of,
    table_of,
)
from slopewise.models.curve import CurveData, CurveModel
from slopewise.models.effects import Effects
from slopewise.models.layout import Layout
from slopewise.models.numerics import Array, Floats, compiled
from slopewise.models.program.reachable_arrays import view_arrays
from slopewise.models.traced import Hidden, Traced
from slopewise.nuisance_priors import nuisance_priors
from slopewise.proper import check_curve
from slopewise.quantities import convert_units
from slopewise.relation import Relation
from slopewise.tracing import tracing

# These name something else in a model, a call or an ArviZ group.
RESERVED = ("scatter", "y", "seed", "self", "chain", "draw", "row", "outlier_fraction")


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Curve(Relation, CurveModel):
    data: CurveData
    abscissae: Array = None
    function: Hidden[Callable[..., Any]] = field(kw_only=True)
    # f with x as an argument, or None if it can be traced only at concrete x.
    recorded: Hidden[Traced | None] = field(kw_only=True)

    noun, maker, in_words, formula = "curve", "curve", "your function of x", "f(x)"

    @property
    def x(self) -> Floats:
        return self.abscissae

    @property
    def title(self) -> str:
        name = getattr(self.function.value, "__name__", "<lambda>")
        return "curve" if name == "<lambda>" else f"curve {name}"

    @property
    def own_layout(self) -> Layout:
        """The function's parameters."""
        return Layout({site.name: site.labels for site in self.stated_priors.sites})

    @property
    def x_range(self) -> tuple[float, float] | None:
        return (self.x.min(), self.x.max()) if self.x.ndim == 1 else None

    def values_at(self, x: Floats, coefficients: Floats) -> Floats:
        return predict_curve(self.data, self.x, self.recorded.value, self._trace_at, x, coefficients.T)

    def evaluate_between_rows(self, coefficients: Floats) -> Floats:
        x = self.x if self.data.rows is None else self.x[self.data.rows]
        spacing = np.ptp(x, axis=0) / len(x)
        try:
            between = x + 0.382 * np.where(x + spacing <= x.max(axis=0), spacing, 0)
            return replace(self, data=replace(self.data, rows=None)).values_at(between, coefficients.T)
        except UndefinedPredictionError:
            return self.data.means(coefficients)

    def _trace_at(self, x: Floats) -> CurveData:
        return _data(self.function.value, self.own_layout, x, np.zeros(len(x)), self.data.noise)

    def _powers(self) -> list[tuple[int, int]]:
        return []


def curve(
    f: Callable[..., Any],
    x: ArrayLike,
    y: ArrayLike,
    yerr: Errors | None = None,
    *,
    start: Mapping[str, ArrayLike],
    cov: ArrayLike | PathLike[str] | None = None,
    nonneg: bool = False,
    scatter: bool = False,
    bounds: Bounds | None = None,
    priors: Densities | None = None,
    limits: ArrayLike | None = None,
    outliers: bool | str | None = None,
    xerr: None = None,
    data: Any = None,
) -> Curve:
    """The model y = f(x, **parameters).

    Args:
        f: Written with `jax.numpy`. It takes all the x at once, and each parameter by name.
        x: Shape (n,), or (n, k).
        start: A first guess of each parameter: a number, or a list for a vector.

    The other arguments are those of `line`.
    """
    given = Given(x, y, yerr, cov, limits).within(data)
    check_exact_x("curve", xerr, given.cov)
    scatter = fits_scatter(nonneg, scatter, yerr, cov)
    layout, guess = _start(f, start)
    table = table_of("x", predictors("x", given.x), given, scatter)
    effects = effects_of(table, np.ones((len(table.y), 1)), "population", 1, outliers)
    _check_outlier_names(layout, effects)
    # The weak prior that holds a line near its points has no general form.
    effects, get_units = effects and replace(effects, reach=None), partial(given.provenance.units, powers=[])
    parts = parts_of(table.x, table, effects, layout.labels, scatter, priors, bounds, get_units)
    parts["data"] = _data(f, layout, table.x, table.y, parts["data"].noise)
    model = Curve(
        **parts,
        nonneg=bool(nonneg),
        headings=tuple(table_columns(given.x)),
        provenance=given.provenance,
        abscissae=table.x,
        function=Hidden(f),
        recorded=Hidden(_record(f, layout, table.x)),
    )
    check_rounding(
        "x", given, table, scatter, lambda x: model._trace_at(x.reshape(table.x.shape)).means(guess[None])[0]
    )
    check_curve(model)
    return replace(model, guess=_guess(model, guess))


def _start(f: Any, start: Any) -> tuple[Layout, Floats]:
    if not callable(f):
        raise ValueError(f"f must be a function, f(x, **parameters); got {type(f).__name__}.")
    if not isinstance(start, Mapping) or not start or not all(isinstance(name, str) for name in start):
        raise ValueError(
            f"start must be a dict with a first guess for each parameter, such as {{'a': 1}}; got {start!r}."
        )
    values = {
        name: numbers(f"start[{name!r}]", convert_units(f"start[{name!r}]", value, "")) for name, value in start.items()
    }
    for name, value in values.items():
        if name in RESERVED:
            raise ValueError(
                f"A parameter can't be named {name!r}. Rename it{', or use scatter=True' * (name == 'scatter')}."
            )
        if value.ndim > 1 or not value.size or not np.isfinite(value).all():
            raise ValueError(f"start[{name!r}] must be a finite number, or a list of them; got {start[name]!r}.")
    try:
        inspect.signature(f).bind(None, **values)
    except TypeError as error:
        raise ValueError(f"f is called as f(x, {', '.join(f'{name}=...' for name in values)}), but: {error}.") from None
    guess = np.hstack(list(values.values()))
    if len(guess) > MAX_COEFFICIENTS:
        raise ValueError(f"start has {len(guess):,} values, and the limit is {MAX_COEFFICIENTS}.")
    return Layout.of_shapes({name: value.shape for name, value in values.items()}), guess


def _check_outlier_names(layout: Layout, effects: Effects | None) -> None:
    for name in set(nuisance_priors(effects, None)) & set(layout.labels):
        assert effects is not None
        raise ValueError(f"outliers={effects.outliers!r} adds a parameter {name!r}, which f has too. Rename that of f.")


def _data(f: Callable[..., Any], layout: Layout, x: Floats, y: Floats, noise: Any) -> CurveData:
    source = partial(_mean, f, layout, x)
    with tracing("f"):
        traced = Traced.of(source, np.zeros(len(layout.names)))
    return CurveData(np.empty((len(x), 0)), y, noise, traced, Hidden(source), len(layout.names))


def _record(f: Callable[..., Any], layout: Layout, x: Floats) -> Traced | None:
    try:
        return Traced.of(partial(_evaluate, f, layout), np.zeros(len(layout.names)), x)
    except Exception:  # f has been traced at concrete x already, so whatever it raises here is about x being abstract
        return None


def _mean(f: Callable[..., Any], layout: Layout, x: Floats, parameters: Array) -> Array:
    with jax.ensure_compile_time_eval():
        points = jnp.array(x)
    return _evaluate(f, layout, parameters, points)


def _evaluate(f: Callable[..., Any], layout: Layout, parameters: Array, x: Array) -> Array:
    values = jnp.asarray(view_arrays(f)(x, **layout.split(parameters)))
    if values.shape not in ((), (len(x),)) or jnp.iscomplexobj(values):
        raise ValueError(
            f"f must give a real number for each of the {len(x):,} x that it is given; got {values.dtype} of shape "
            f"{values.shape}."
        )
    return jnp.broadcast_to(values.astype(parameters.dtype), len(x))


def _guess(model: Curve, own: Floats) -> Floats:
    """The user's start, checked, and then one for the scatter and the outliers' parameters."""
    for name, value, (lower, upper) in zip(model.names, own, model.ranges, strict=False):
        if not lower <= value <= upper:
            raise ValueError(f"The start of {name}, {value:g}, is outside its range, {lower:g} to {upper:g}.")
    try:
        mean, is_smooth = _at_start(model.data.function, own)
    except (ValueError, NotImplementedError) as error:
        raise ValueError(f"JAX can't differentiate f: {str(error).splitlines()[0]}") from error
    is_bad = np.zeros(len(model.kept), bool)
    is_bad[model.kept] = ~np.isfinite(mean)
    refuse(is_bad, "At start, f is NaN or infinite", "Give another start, or leave those rows out.")
    is_bad[model.kept] = ~is_smooth
    refuse(is_bad, "At start, the derivative of f is NaN or infinite", "Check any custom derivative, or change start.")
    check_function_precision(model.data, own)
    misses, effects = abs(model.y - mean), model.effects
    usual = {"scatter": np.sqrt(np.mean(misses**2)) or 1.0, "outlier_fraction": 0.15, "nu": 4.0}
    if effects is not None:
        usual |= {"outlier_mean": effects.centres[-1], "outlier_sd": 1.5 * effects.units[-1]}
    values, (lower, upper) = np.array([usual[name] for name in model.names[len(own) :]]), model.box[:, len(own) :]
    inset = np.minimum(0.1 * (upper - lower), 0.1 * abs(values))
    return np.append(own, np.clip(values, lower + inset, upper - inset))


@compiled
def _at_start(function: Traced, parameters: Array) -> tuple[Array, Array]:
    if function.code.is_reverse_only:
        return function(parameters), jnp.array(True)
    mean, slopes = jax.jvp(function, (parameters,), (jnp.ones_like(parameters),))
    return mean, jnp.isfinite(slopes)

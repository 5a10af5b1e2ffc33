"""Coordinates with no units and no bounds."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from slopewise.inference.coordinates import JointFrame
from slopewise.inference.scatter_axis import OPEN, confine
from slopewise.inference.search.attenuation import Attenuation
from slopewise.inference.search.scatter_scaling import ScatterScaling
from slopewise.models import Model
from slopewise.models.numerics import Array, Floats

# These are mapped by asinh, which is logarithmic in the tail.
SCALES = ("scatter", "x_sd", "x_weight", "outlier_sd", "nu")
PER_COMPONENT = ("x_mean", "x_sd", "x_corr", "x_weight")


class Chart(NamedTuple):
    """A point is spread into steps, confined about `centre`, and where `size` is not zero, put through sinh.

    `spread` is a matrix, or its diagonal. `components` (K, m) has the places of each component's parameters:
    its first mean first, and its weight last.
    """

    spread: Array
    centre: Array
    unit: Array
    lower: Array
    upper: Array
    size: Array
    components: Array | None
    attenuation: Attenuation | None
    scaling: ScatterScaling | None = None

    @classmethod
    def of(cls, model: Model, frame: JointFrame, typical: Floats, scaling: ScatterScaling | None = None) -> Self:
        """For a linear model with measurement effects. `frame` is for the coefficients, and `typical` for all."""
        assert model.effects is not None
        effects, places, p = model.effects, model.layout.places, len(frame.centre[0])
        size, unit, centre = np.zeros(len(typical)), np.ones(len(typical)), typical.copy()
        centre[:p], unit[:p] = frame.centre[0], frame.unit[0]
        for name in set(SCALES) & set(places):
            size[places[name]] = typical[places[name]]
        spreads = {"outlier_mean": effects.units[-1:]}
        if effects.population is not None:
            spreads |= {"x_mean": effects.population.spreads, "x_slope": effects.population.slope_scales}
        for name, spread in spreads.items():
            if name in places:
                unit[places[name]] = np.resize(spread, np.shape(unit[places[name]]))
        lower, upper = angles(model.box, size)
        centre = angles(centre, size)
        n = model.points + 3
        spread = np.eye(len(unit)) * 2 / np.sqrt(n)
        # These may pile up against a bound, and would have a long thin tail if it were softened over more than their
        # width there.
        for name, softness in (
            ("scatter", 0.15 * n**-0.25),
            ("outlier_fraction", 0.1 * n**-0.5),
            ("nu", 0.1 * n**-0.5),
        ):
            if name in places:
                unit[places[name]] = softness
                spread[places[name]] /= softness
        spread[:p, :p] = frame.spread[0]
        components = None
        if effects.components > 1:
            index = np.arange(len(unit))
            components = np.hstack(
                [index[places[name]].reshape(effects.components, -1) for name in PER_COMPONENT if name in places]
            )
        lower, upper = np.maximum(lower, centre - OPEN * unit), np.minimum(upper, centre + OPEN * unit)
        attenuation = Attenuation.of(model) if effects.x_model == "population" else None
        return cls(spread, centre, unit, lower, upper, size, components, attenuation, scaling)

    @property
    def scale(self) -> Array:
        """How far a step goes, away from the bounds."""
        return self.unit / (1 + (self.unit / (self.upper - self.lower)) ** 2) ** 0.5

    @property
    def log_volume(self) -> float:
        """The constant that `parameters` leaves out of the log Jacobian."""
        spread = np.log(self.spread).sum() if self.spread.ndim == 1 else np.linalg.slogdet(self.spread)[1]
        return float(spread + np.log(self.unit * np.where(self.size, self.size, 1)).sum())

    def parameters(self, v: Array) -> tuple[Array, Array]:
        """The parameters at v, and the log Jacobian up to a constant."""
        steps = self.spread * v if self.spread.ndim == 1 else self.spread @ v
        values, log_slopes = self._placed(steps, slice(None))
        if self.attenuation is not None:
            own = slice(self.attenuation.slopes.shape[1])
        elif self.scaling is not None:
            own = slice(len(self.scaling.axes))
        else:
            return values, log_slopes.sum()
        steps, log_scaling = (steps[own], 0.0) if self.scaling is None else self.scaling.scale_steps(steps[own], values)
        log_gain: Array = 0.0
        if self.attenuation is not None:
            shifts, log_gain = self.attenuation.shifts(self.centre[own] + self.scale[own] * steps, values)
            steps += shifts / self.scale[own]
        coefficients, log_own = self._placed(steps, own)
        log_jacobian = log_slopes[own.stop :].sum() + log_own.sum() + log_gain + log_scaling
        return jnp.append(coefficients, values[own.stop :]), log_jacobian

    def _placed(self, steps: Array, place: slice) -> tuple[Array, Array]:
        size, unit = self.size[place], self.unit[place]
        angle, log_slopes = confine(steps, self.centre[place], unit, self.lower[place], self.upper[place])
        bent = jnp.where(size > 0, angle, 0)
        return jnp.where(size > 0, size * jnp.sinh(bent), angle), log_slopes + jnp.log(jnp.cosh(bent) / unit)

    def reported(self, v: Array) -> Array:
        return self.relabelled(self.parameters(v)[0])

    def relabelled(self, values: Array) -> Array:
        """The parameters as users see them: components in order of their means, with weights that add up to one."""
        if self.components is None:
            return values
        values, weights = values[self.sorting(values)], self.components[:, -1]
        return values.at[weights].set(values[weights] / values[weights].sum())

    def sorting(self, v: Array) -> Array:
        """The permutation that puts the components in order. They share one map, so it changes no density."""
        index = jnp.arange(len(v))
        if self.components is None:
            return index
        return index.at[self.components].set(self.components[jnp.argsort(v[self.components[:, 0]])])

    def sorted(self, points: Floats) -> Floats:
        """`sorting`, applied to rows in NumPy."""
        points = points.copy()
        if self.components is not None:
            parts = points[:, self.components]
            points[:, self.components] = np.take_along_axis(parts, parts[..., :1].argsort(axis=1), axis=1)
        return points

    def points_of(self, values: Floats, inset: Array = 0.02) -> Floats:
        """The points of these rows of values, each at least `inset` steps inside its bounds. Any shear is left out."""
        scale = self.scale
        angle = np.clip(angles(values, self.size), self.lower + inset * scale, self.upper - inset * scale)
        above, below = (np.maximum(room / scale, inset) for room in (angle - self.lower, self.upper - angle))
        steps = (angle - self.centre) / scale + np.log(np.expm1(-above) / np.expm1(-below))
        if self.scaling is not None:
            own = slice(len(self.scaling.axes))
            steps[:, own] = self.scaling.scale_steps(steps[:, own], values, power=-1)[0]
        return steps / self.spread if self.spread.ndim == 1 else np.linalg.solve(self.spread, steps.T).T


def angles(values: Floats, size: Floats) -> Floats:
    return np.where(size > 0, np.arcsinh(values / np.where(size, size, 1)), values)

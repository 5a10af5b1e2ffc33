"""The coordinates of the search, and the distributions that it scans."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np

from slopewise.inference.exploration.scan import LEVELS, QuantileTable
from slopewise.inference.exploration.symmetries import Symmetries
from slopewise.inference.nonlinear.anchor import Anchor
from slopewise.models import CurveModel, Nonlinear
from slopewise.models.numerics import Array, Floats

# An open range is searched out to this multiple of the parameter's magnitude. Much farther, sums of terms that large
# would lose the data to rounding.
RANGE_FACTOR = 1e14
# An adaptive ODE solver may not terminate at extreme values, so a function with a `while` loop gets less.
LOOP_RANGE_FACTOR = 1e3
# Mass beyond this fraction of the log of that range shows that the posterior is improper.
FAR_EXCURSION = 0.75
# A proper prior is searched at least to this multiple of the distance of its farthest draw.
PRIOR_RANGE_FACTOR = 100
MAX_BOUND = 1e150
# A coordinate is linear within this many sds of the centre, and logarithmic beyond.
LINEAR_SD_COUNT = 30
# Where no bound limits a period from below, the scan reaches this many cycles for each data point: with an open range,
# and with one that ends at zero.
CYCLES_PER_POINT = (2, 20)
PRIOR_DRAW_COUNT = 2048
MIN_SHEAR_CORRELATION = 0.5


@dataclass(frozen=True, eq=False)
class Extent:
    """The finite range that is searched. `reference` (d,) fits the data, and `sd` is zero if unknown."""

    model_box: Floats
    is_improper: Array
    reference: Floats
    sd: Floats
    factor: float
    prior_ranges: Floats

    @classmethod
    def from_model(cls, model: Nonlinear, reference: Floats, sd: Floats) -> Self:
        factor = LOOP_RANGE_FACTOR if "while" in model.code.primitives else RANGE_FACTOR
        prior_ranges = np.zeros(len(sd))
        if (model.is_proper & np.isinf(model.box).any(axis=0)).any():
            draws = model.prior_starts(np.random.default_rng(0), PRIOR_DRAW_COUNT)
            prior_ranges = model.is_proper * np.nan_to_num(abs(draws - reference).max(axis=0))
        return cls(model.box, ~model.is_proper, reference, sd, factor, prior_ranges)

    @cached_property
    def magnitudes(self) -> Floats:
        magnitudes = np.maximum(abs(self.reference), self.sd)
        return np.where(magnitudes > 0, magnitudes, 1)

    @cached_property
    def box(self) -> Floats:
        distances = np.maximum(self.factor * self.magnitudes, PRIOR_RANGE_FACTOR * self.prior_ranges)
        limits = self.reference + np.array([[-1], [1]]) * distances
        return np.clip(np.where(np.isfinite(self.model_box), self.model_box, limits), -MAX_BOUND, MAX_BOUND)

    def measure_excursions(self, parameters: Floats) -> Floats:
        """For each improper parameter, the log distance from `reference`, as a fraction of the log of `factor`."""
        return self.is_improper * np.log1p(abs(parameters - self.reference) / self.magnitudes) / np.log(self.factor)

    def compute_log_taper(self, parameters: Floats) -> Floats:
        """It limits the volume of the improper parameters together, rather than of each, to about `factor`."""
        return -np.log(self.factor) * np.maximum(self.measure_excursions(parameters).sum(axis=-1) - 1, 0)


@dataclass(frozen=True, eq=False)
class SearchSpace:
    """The parameter at each of `indices` is `origin` + `unit` × sinh(coordinate). The others stay at `centre`.

    For a periodic parameter, that value is instead a fraction of its period from `centre`, and the parameter follows
    the others by `shear`. A phase at a distant origin of x is then independent of the frequency.
    """

    indices: Array
    centre: Floats
    origin: Floats
    unit: Floats
    bounds: Floats
    shear: Floats
    symmetries: Symmetries

    @classmethod
    def from_mode(
        cls, model: Nonlinear, indices: Array, centre: Floats, sd: Floats, extent: Extent, symmetries: Symmetries
    ) -> Self:
        """`centre` and `sd`, both of shape (d,), describe the highest mode."""
        bounds = np.clip(extent.box, *symmetries.cell)
        (lower, upper), sd = bounds, np.fmax(sd, 1e-14 * abs(centre) + 1e-300)
        is_scale = (lower >= 0) & (upper > 10 * lower)
        origin = np.where(is_scale, 0, centre)
        least = np.maximum(lower, np.minimum(np.maximum(centre, sd), upper) * extent.factor**-0.3)
        unit = np.where(is_scale, least, np.minimum(LINEAR_SD_COUNT * sd, upper - lower))
        periodic = [each.phase_index for each in symmetries.periodicities]
        origin[periodic], unit[periodic], bounds[:, periodic] = 0, 1, [[-0.5], [0.5]]
        shear = _measure_shear(model, centre, periodic, np.setdiff1d(indices, periodic))
        bounds = np.arcsinh((bounds - origin) / unit)
        return cls(indices, centre, origin[indices], unit[indices], bounds[:, indices], shear, symmetries)

    @property
    def max_widths(self) -> Floats:
        """Of a local Gaussian, in each coordinate."""
        return np.minimum(np.ptp(self.bounds, axis=0) / 3, 2.0)

    def to_parameters(self, points: Floats) -> tuple[Floats, Floats]:
        """Parameters (m, d), and the log Jacobian."""
        parameters, log_jacobian = self._transform(points)
        # sinh can round past a bound.
        parameters = np.where(self._is_periodic, parameters, np.clip(parameters, *self.symmetries.box))
        for periodicity in self.symmetries.periodicities:
            parameters = periodicity.wrap(parameters, periodicity.compute_window(parameters)[1])
        return parameters, log_jacobian

    def compute_sd(self, point: Floats, root: Floats) -> Floats:
        """Of the sampled parameters, to first order, for a Gaussian in the coordinates."""
        forward, backward = (self._transform(point + step * root.T)[0] for step in (0.01, -0.01))
        return np.linalg.norm(forward - backward, axis=0)[self.indices] / 0.02

    def build_root(self, sd: Floats) -> Floats:
        """A diagonal root in the coordinates, for the parameters' `sd` at the centre. It is kept narrow."""
        offsets = np.where(self._is_periodic, 0, self.centre)[self.indices] - self.origin
        return np.diag(np.clip(sd[self.indices] / np.hypot(self.unit, offsets), 1e-12, 1 / LINEAR_SD_COUNT))

    def _transform(self, points: Floats) -> tuple[Floats, Floats]:
        parameters = np.tile(self.centre, (len(points), 1))
        parameters[:, self.indices] = self.origin + self.unit * np.sinh(points)
        log_jacobian = np.log(self.unit * np.cosh(points)).sum(axis=1)
        for periodicity in self.symmetries.periodicities:
            index, width = periodicity.phase_index, periodicity.compute_window(parameters)[1]
            parameters[:, index] = self._predict_phase(parameters, index) + width * parameters[:, index]
            log_jacobian += np.log(width)
        return parameters, log_jacobian

    @cached_property
    def _is_periodic(self) -> Array:
        return np.isin(np.arange(len(self.centre)), [each.phase_index for each in self.symmetries.periodicities])

    def to_points(self, parameters: Floats) -> Floats:
        values = parameters.copy()
        for periodicity in self.symmetries.periodicities:
            index, width = periodicity.phase_index, periodicity.compute_window(parameters)[1]
            values[:, index] = ((parameters[:, index] - self._predict_phase(parameters, index)) / width + 0.5) % 1 - 0.5
        return self._to_coordinates(values[:, self.indices])

    def reflect(self, points: Floats) -> Floats:
        """Mirror points in the bounds, so that a mode on a bound is an ordinary maximum. Periodic coordinates wrap."""
        (lower, upper), width = self.bounds, np.ptp(self.bounds, axis=0)
        mirrored = upper - abs((points - lower) % (2 * width) - width)
        moved = np.where(self._is_periodic[self.indices], lower + (points - lower) % width, mirrored)
        return np.where((lower <= points) & (points <= upper), points, np.clip(moved, lower, upper))

    def build_tables(self, model: Nonlinear, rng: np.random.Generator) -> tuple[QuantileTable, ...]:
        """The prior; that mixed with other scales; and those mixed with the centre's surroundings and the tails."""
        prior_draws = model.prior_starts(rng, PRIOR_DRAW_COUNT) if model.is_proper.any() else None
        (centre,) = self.to_points(self.centre[None])
        tables: tuple[list[list[Floats]], ...] = [], [], []
        for j, index in enumerate(self.indices):
            components = [
                np.sort(self._to_coordinates(values, j)) for values in self._list_scales(model, j, index, prior_draws)
            ]
            near = make_sinh_grid(centre[j], 1e-3, self.bounds[:, j], len(LEVELS))
            whole = self.bounds[0, j] + np.ptp(self.bounds[:, j]) * LEVELS
            components = [each for each in components if each[-1] > each[0]] or [whole]
            for table, parts in zip(tables, (components[:1], components, [*components, near, whole]), strict=True):
                table.append(parts)
        return tuple(map(QuantileTable.from_components, tables))

    def _list_scales(self, model: Nonlinear, j: int, index: int, prior_draws: Floats | None) -> Sequence[Floats]:
        """Quantiles of plausible distributions of one parameter, the prior first."""
        lower, upper = self.origin[j] + self.unit[j] * np.sinh(self.bounds[:, j])
        if self._is_periodic[index]:
            return [np.linspace(lower, upper, len(LEVELS))]
        scales, is_bounded = list[Floats](), bool(np.isfinite(model.box[:, index]).all())
        if is_bounded:
            scales.append(np.linspace(lower, upper, len(LEVELS)))
        if prior_draws is not None and model.is_proper[index] and (model.is_shaped[index] or not is_bounded):
            draws = prior_draws[np.isfinite(prior_draws[:, index]), index]
            scales = [np.quantile(draws, LEVELS), *scales] if len(draws) else scales
        # A position may lie anywhere among the data.
        if (span := model.x_range if isinstance(model, CurveModel) else None) is not None:
            low, high = max(span[0], lower), min(span[1], upper)
            if low <= self.centre[index] <= high and high - low < (upper - lower) / 3:
                scales.append(np.linspace(low, high, len(LEVELS)))
        size = float(abs(self.centre[index]) or self.unit[j])
        # The shortest period that is scanned where no bound limits it.
        cycle_count = CYCLES_PER_POINT[is_bounded] * model.points
        shortest = float(np.ptp(span) / cycle_count) if span is not None and model.code.may_oscillate else 0
        if not is_bounded:
            if model.code.may_oscillate and model.is_proper[index] and lower >= 0 and len(scales) and scales[0][0] > 0:
                scales.append(_make_reciprocal_grid(scales[0][0], scales[0][-1]))
            elif shortest and self.centre[index] > 0:
                # The parameter may be a period or a frequency.
                scales += [_make_reciprocal_grid(shortest, shortest * cycle_count)] * (size > shortest / 2)
                scales += [LEVELS / shortest] * (size < 2 / shortest)
            scales.append(np.copysign(np.geomspace(size / 30, size * 30, len(LEVELS)), self.centre[index]))
        elif lower >= 0 and upper > 3 * lower:
            low = min(min(size, upper) / 2, shortest) if shortest else min(size, upper) / 30
            low = max(lower, low) if model.box[0, index] <= 0 else lower
            scales += [np.geomspace(low, upper, len(LEVELS)), _make_reciprocal_grid(low, upper)]
        elif upper - lower > 1000 * size:
            scales.append(make_sinh_grid(0, size, np.array([lower, upper]), len(LEVELS)))
        return scales

    def _to_coordinates(self, values: Floats, j: int | slice = slice(None)) -> Floats:
        return np.clip(np.arcsinh((values - self.origin[j]) / self.unit[j]), *self.bounds[:, j])

    def _predict_phase(self, parameters: Floats, index: int) -> Floats:
        (linear, reciprocal), offsets = self.shear[:, index], parameters - self.centre
        columns = np.flatnonzero(reciprocal)
        ratios = self.centre[columns] / parameters[:, columns]
        return self.centre[index] + offsets @ linear + offsets[:, columns] * ratios @ reciprocal[columns]


def make_sinh_grid(origin: float, unit: float, bounds: Floats, count: int) -> Floats:
    """Nodes that span `bounds`, evenly within `unit` of `origin` and evenly in the log of the distance beyond."""
    first, last = np.arcsinh((bounds - origin) / unit)
    return np.clip(origin + unit * np.sinh(np.linspace(first, last, count)), *bounds)


def _make_reciprocal_grid(lower: float, upper: float) -> Floats:
    """The modes of a period are evenly spaced in its reciprocal."""
    return 1 / np.linspace(1 / upper, 1 / lower, len(LEVELS))


def _measure_shear(model: Nonlinear, centre: Floats, periodic: Sequence[int], others: Array) -> Floats:
    """The derivative of each best phase with respect to each other parameter, shape (2, d, d).

    It is in the first matrix where the phase is linear in that parameter, as in a frequency, and in the second where it
    is linear in the reciprocal, as for a period.
    """
    shear, residuals = np.zeros((2, len(centre), len(centre))), model.residuals
    if not periodic or residuals is None or model.code.is_reverse_only:
        return shear
    count = residuals.box.shape[1]

    def regress(point: Floats, index: int, other: int) -> tuple[float, float]:
        """The slope, and the squared correlation of the two derivatives."""
        phase, column = Anchor(residuals, point[:count]).jacobian[:, [index, other]].T
        return -(phase @ column) / (phase @ phase), (phase @ column) ** 2 / (phase @ phase) / (column @ column)

    for index, other in product(periodic, others[others < count]):
        slope, correlation = regress(centre, index, other)
        if correlation > MIN_SHEAR_CORRELATION:
            scaled_slope, _ = regress(np.where(np.arange(len(centre)) == other, centre / 2, centre), index, other)
            shear[int(scaled_slope / slope > 3), index, other] = slope
    return shear

"""Finding a model's `Symmetries`, by testing candidate transformations at points of its posterior."""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations

import numpy as np

from slopewise.inference.exploration.symmetries import Involution, Periodicity, Symmetries, is_within
from slopewise.models import CurveModel, Nonlinear
from slopewise.models.jaxpr import iterate_equations, iterate_literals
from slopewise.models.numerics import Array, Floats

type Transformation = Callable[[Floats], Floats]

ANGULAR_PERIODS, CYCLE_PERIODS = (np.pi, 2 * np.pi, 180.0, 360.0), (1.0, 2.0)
# A period may be a parameter, or the reciprocal of a frequency or of an angular frequency: (factor, power).
PARAMETRIC_PERIODS = ((0.5, 1), (1.0, 1), (2 * np.pi, 1), (0.5, -1), (1.0, -1), (np.pi, -1), (2 * np.pi, -1))
# Up to this many parameters, every exchange is tried. Beyond it, components must be evenly spaced in the parameters.
MAX_EXHAUSTIVE_COUNT, MAX_COMPONENT_SIZE = 8, 5
TEST_POINT_COUNT, MAX_SIGNATURE_VALUES = 24, 2**21
# Relative to the variation of the signature between the test points, which counts up to the second number of sds.
TOLERANCE, MAX_VARIATION = 1e-4, 10.0
# Equivalent modes are separate if the log posterior falls by this much between them.
MIN_BARRIER = 2.0
MIN_KEY_SEPARATION = 5.0  # sds
# Modes predict the same data if they differ by less than this many sds in all.
MAX_PREDICTION_DISTANCE = 1e-3


class SymmetryDetector:
    """`samples` (m, d) are approximate draws from one mode, the first at its centre."""

    def __init__(self, model: Nonlinear, log_posterior: Transformation, samples: Floats) -> None:
        self.model, self.log_posterior, self.centre, self.sd = model, log_posterior, samples[0], samples.std(axis=0)
        self.points = samples[1 : TEST_POINT_COUNT + 1]
        self._prior_weight = 0.0
        self.signatures = self._compute_signatures(self.points)
        variation = min(np.ptp(self.signatures, axis=0).max(), MAX_VARIATION)
        self.tolerance = TOLERANCE * variation
        # A parameter with no effect on the data would pass every test.
        probes = np.where(np.eye(len(self.centre), dtype=bool), self.points[1], self.points[0])
        self.is_active = self._measure_changes(probes) > 10 * self.tolerance
        self._prior_weight = variation
        self.signatures = self._compute_signatures(self.points)

    def detect(self, linear_indices: Sequence[int]) -> Symmetries:
        """The representatives are those on the side of `model.start`."""
        box = self.model.box
        symmetries = Symmetries(box, box, tuple(self._find_periodicities(linear_indices)))
        reflections, exchanges = (
            list(self._select_involutions(candidates, symmetries))
            for candidates in (self._list_reflections(symmetries.periodicities), self._list_exchanges())
        )
        symmetries = symmetries._replace(involutions=tuple(self._orient_reflections(reflections, symmetries)))
        oriented = self._orient_exchanges(exchanges, symmetries.fold(self.centre[None])[0])
        symmetries = symmetries._replace(involutions=(*symmetries.involutions, *oriented))
        (centre,) = symmetries.fold(self.centre[None])
        centred = (each._replace(centre=centre[each.phase_index]) for each in symmetries.periodicities)
        return symmetries._replace(periodicities=tuple(centred))

    def _compute_signatures(self, parameters: Floats) -> Floats:
        """Equal rows mark equivalent parameters: a curve's values and its log prior, or else the log posterior."""
        model = self.model
        if not isinstance(model, CurveModel):
            return self.log_posterior(parameters)[:, None]
        coefficients, rows = parameters[:, : model.data.width], model.priors.gaussian_rows
        log_prior = -np.square((coefficients @ rows.design.T - rows.mean) / rows.sd).sum(axis=1) / 2
        for index in np.flatnonzero(model.is_shaped):
            log_prior += model.priors.all[index].log_density(parameters[:, index])
        errors = _estimate_errors(model, self.centre)
        return np.column_stack([model.data.means(coefficients) / errors, self._prior_weight * log_prior])

    def _measure_changes(self, images: Floats, rows: Array = 0) -> Floats:
        """The largest change of each image's signature from that of its test point, whose index is in `rows`."""
        size, rows = max(MAX_SIGNATURE_VALUES // self.signatures.shape[1], 1), np.broadcast_to(rows, len(images))
        parts = (slice(first, first + size) for first in range(0, len(images), size))
        changes = (abs(self._compute_signatures(images[part]) - self.signatures[rows[part]]) for part in parts)
        return np.concatenate([np.empty(0), *(each.max(axis=1) for each in changes)])

    def _find_invariant(self, candidates: Sequence[Transformation], needs_box: bool) -> Iterator[int]:
        """The indices of the `candidates` that preserve the signature at every test point with an admissible image."""
        images = np.array([each(self.points) for each in candidates]).reshape(-1, *self.points.shape)
        is_admissible = is_within(images, self.model.box) | (not needs_box)
        indices = np.flatnonzero(is_admissible.sum(axis=1) > 1)
        first_rows = is_admissible[indices].argmax(axis=1)
        for index in indices[self._measure_changes(images[indices, first_rows], first_rows) <= self.tolerance]:
            # A curve has values beyond its bounds too. Those expose an invariance that holds only at a degenerate mode.
            changes = self._measure_changes(images[index], np.arange(len(self.points)))
            is_tested = is_admissible[index] | (np.isfinite(changes) & isinstance(self.model, CurveModel))
            if (changes[is_tested] <= self.tolerance).all():
                yield index

    def _find_periodicities(self, linear_indices: Sequence[int]) -> Iterator[Periodicity]:
        if not self.model.code.may_oscillate:
            return
        literals = [*iterate_literals(list(iterate_equations(self.model.code.jaxpr))), *self.model.data_arrays]
        scalars = {abs(float(each)) for each in literals if np.ndim(each) == 0 and 0 < abs(each) < np.inf}
        constants = {*ANGULAR_PERIODS}
        # Only a curve can be evaluated between its x, which tells a phase in cycles from a frequency with aliases.
        if isinstance(self.model, CurveModel):
            constants |= {factor * each**power for each in scalars for factor, power in PARAMETRIC_PERIODS}
            constants |= {*CYCLE_PERIODS}
        indices = [index for index in np.flatnonzero(self.is_active).tolist() if index not in linear_indices]
        periodic: list[Periodicity] = []
        for index in indices:
            forms = [(each, index, 0) for each in sorted(constants)]
            sources = set(indices) - {index, *(each.phase_index for each in periodic)}
            forms += [(factor, source, power) for source in sorted(sources) for factor, power in PARAMETRIC_PERIODS]
            bounds, start = (self.model.box[0, index], self.model.box[1, index]), self.model.start[index]
            candidates = [Periodicity(index, *form, start, bounds) for form in forms]
            candidates = [each for each in candidates if 0 < 0.9 * each.compute_period(self.centre) < np.ptp(bounds)]
            candidates.sort(key=lambda each: each.compute_period(self.centre))
            # A NumPyro model has no density outside its bounds, so it is shifted toward the wider side.
            sign = 1 if bounds[1] - self.centre[index] >= self.centre[index] - bounds[0] else -1
            for k in self._find_invariant([_make_shift(each, sign) for each in candidates], needs_box=False):
                fraction = _make_shift(candidates[k], 0.382 * sign)(self.points[:1])
                is_source = any(each.source == index and each.power for each in periodic)
                if self._measure_changes(fraction)[0] > 100 * self.tolerance and not is_source:
                    if self._holds_between_rows(_make_shift(candidates[k], sign)):
                        periodic.append(candidates[k])
                    break
        yield from periodic

    def _holds_between_rows(self, shift: Transformation) -> bool:
        """An alias of evenly spaced x predicts other values between them, so it is a different solution."""
        model = self.model
        if not isinstance(model, CurveModel):
            return True
        return bool(compare_predictions(model, self.points[0], shift(self.points[:1]), between_rows=True)[0])

    def _list_reflections(self, periodicities: Sequence[Periodicity]) -> Iterator[Involution]:
        count, (lower, upper) = len(self.centre), self.model.box
        indices = np.flatnonzero(self.is_active & ((lower < 0) & (upper > 0))).tolist()
        indices = sorted({*indices, *(each.phase_index for each in periodicities)})
        for size in (1, 2, 3)[: 2 + (count <= 12)]:
            for negated in combinations(indices, size):
                signs = np.where(np.isin(np.arange(count), negated), -1.0, 1.0)
                yield from (Involution(np.arange(count), signs, half_shift) for half_shift in (None, *periodicities))

    def _list_exchanges(self) -> Iterator[Involution]:
        count, indices = len(self.centre), np.flatnonzero(self.is_active).tolist()
        pairings = _list_pairings(indices) if len(indices) <= MAX_EXHAUSTIVE_COUNT else _list_strided_pairings(indices)
        for pairs in sorted(filter(None, pairings), key=len):
            permutation, (first, second) = np.arange(count), np.transpose(pairs)
            permutation[first], permutation[second] = second, first
            yield Involution(permutation, np.ones(count))

    def _select_involutions(self, involutions: Iterator[Involution], symmetries: Symmetries) -> Iterator[Involution]:
        candidates = list(involutions)
        maps = [lambda rows, each=each: symmetries.wrap(each.apply(rows)) for each in candidates]
        for index in self._find_invariant(maps, needs_box=True):
            # Equal densities alone would also match two groups with equal data, or a prior with no data.
            if isinstance(self.model, CurveModel) or has_barrier(
                self.log_posterior, self.centre, maps[index](self.centre[None])[0]
            ):
                yield candidates[index]

    def _orient_reflections(self, reflections: Sequence[Involution], symmetries: Symmetries) -> Iterator[Involution]:
        """Each fixes the sign of one parameter. Products of earlier reflections negate a fixed one, and are skipped."""
        pivots, periodic = list[int](), [each.phase_index for each in symmetries.periodicities]
        for reflection in reflections:
            if (free := np.setdiff1d(reflection.indices, periodic)).size and not np.isin(pivots, free).any():
                pivots.append(pivot := free[np.argmax(abs(self.centre[free]) / self.sd[free])])
                sign = -1 if self.model.start[pivot] < 0 else 1
                yield reflection._replace(normal=sign * np.eye(len(self.centre))[pivot])

    def _orient_exchanges(self, exchanges: Sequence[Involution], centre: Floats) -> Iterator[Involution]:
        """Components are ordered by the parameter that separates them best, as `start` orders it."""
        groups: list[list[Involution]] = []
        for exchange in exchanges:
            # An exchange of two pairs of components is a product of smaller ones.
            if not any(np.isin(each.indices, exchange.indices).all() for group in groups for each in group):
                related = (group for group in groups if any(np.isin(e.indices, exchange.indices).any() for e in group))
                group = next((each for each in related if len(each[0].indices) == len(exchange.indices)), None)
                if group is None:
                    groups.append(group := [])
                group.append(exchange)
        start, box, identity = self.model.start, self.model.box, np.eye(len(centre))
        for group in groups:
            # Pairwise exchanges do not count the images of three components whose bounds differ.
            if len(group) > 1 and any((box[:, each.permutation] != box).any() for each in group):
                continue
            first = np.array([np.flatnonzero(each.permutation > np.arange(len(start))) for each in group])
            second = np.array([each.permutation[indices] for each, indices in zip(group, first, strict=True)])
            separations = abs(centre[first] - centre[second])
            separations /= np.hypot(self.sd[first], self.sd[second])
            # A parameter that separates them well and whose starts differ keeps the user's own labels.
            separations = separations.min(axis=0)
            is_preferred = (start[first] != start[second]).all(axis=0) & (separations > MIN_KEY_SEPARATION)
            key = np.argmax(separations * is_preferred if is_preferred.any() else separations)
            for exchange, i, j in zip(group, first[:, key], second[:, key], strict=True):
                yield exchange._replace(normal=(identity[j] - identity[i]) * (-1 if start[j] < start[i] else 1))


def has_barrier(log_posterior: Transformation, first: Floats, second: Floats) -> bool:
    values = log_posterior(first + np.array([0, 0.19, 0.5, 0.73])[:, None] * (second - first))
    return bool(values[1:].min() < values[0] - MIN_BARRIER)


def compare_predictions(model: CurveModel, reference: Floats, others: Floats, between_rows: bool) -> Array:
    """Which rows of `others` give the same curve as `reference`, at the fitted x or `between_rows` of it."""
    coefficients = np.vstack([reference, others])[:, : model.data.width]
    values = model.evaluate_between_rows(coefficients) if between_rows else model.data.means(coefficients)
    distances = np.linalg.norm((values[1:] - values[0]) / _estimate_errors(model, reference), axis=1)
    return distances < MAX_PREDICTION_DISTANCE


def _estimate_errors(model: CurveModel, parameters: Floats) -> Floats:
    scatter = parameters[model.data.width] if model.priors.scatter is not None else 0.0
    return np.maximum(np.hypot(model.data.noise.sd, scatter), 1e-12 * abs(model.y).max() + 1e-300)


def _make_shift(periodicity: Periodicity, period_count: float) -> Transformation:
    def shift(parameters: Floats) -> Floats:
        shifted = parameters.copy()
        shifted[:, periodicity.phase_index] += period_count * periodicity.compute_period(parameters)
        return shifted

    return shift


def _list_pairings(indices: Sequence[int]) -> Iterator[tuple[tuple[int, int], ...]]:
    """Every set of disjoint pairs."""
    if not indices:
        yield ()
        return
    first, *rest = indices
    yield from _list_pairings(rest)
    for other in rest:
        yield from (((first, other), *pairs) for pairs in _list_pairings([each for each in rest if each != other]))


def _list_strided_pairings(indices: Sequence[int]) -> Iterator[tuple[tuple[int, int], ...]]:
    """Pairs (i + k × stride, j + k × stride): components listed in turn, or the elements of vectors of one length."""
    for i, j in combinations(indices, 2):
        yield ((i, j),)
        for stride in (1, *range(j - i + 1, len(indices) // 2 + 1)):
            for size in range(2, min(j - i if stride == 1 else MAX_COMPONENT_SIZE, MAX_COMPONENT_SIZE) + 1):
                pairs = tuple((i + k * stride, j + k * stride) for k in range(size))
                if set(np.ravel(pairs)) <= set(indices):
                    yield pairs

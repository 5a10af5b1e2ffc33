"""The search for every mode and plateau of a posterior: scans of the whole range, each followed by local refinement."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from slopewise.inference.exploration.refinement import LocalGaussians, compute_distances, take_newton_step
from slopewise.inference.exploration.scan import QuantileTable, generate_scan_points, measure_resolution, select_starts
from slopewise.inference.exploration.space import Extent, SearchSpace
from slopewise.inference.exploration.symmetries import Symmetries, is_within
from slopewise.inference.exploration.symmetry_detection import SymmetryDetector, compare_predictions, has_barrier
from slopewise.inference.exploration.target import Evaluator, Target
from slopewise.inference.nonlinear.anchor import Anchor
from slopewise.inference.nonlinear.descent import SHORT, descend
from slopewise.inference.nonlinear.marquardt import Settings
from slopewise.models import CurveModel, Nonlinear
from slopewise.models.numerics import Array, Floats

FIRST_SCAN_SIZE, MIN_SCAN_SIZE, MAX_SCAN_SIZE, MAX_SCAN_COUNT = 4096, 512, 2**17, 10
# Limits on the scanned points, and on those times the data points: in the first scan, and in all.
MAX_SCANNED_COUNT, FIRST_SCAN_BUDGET, TOTAL_BUDGET = 2**20, 2e7, 4e8
# Scans continue until a mode as narrow as those found would be hit this often. Below the second value they have failed.
TARGET_HIT_COUNT, MIN_HIT_COUNT = 24, 4
# The assumed probability that the coordinates other than the narrowest are near enough for a hit.
OTHER_COORDINATES_RATE = 0.1
# They also continue while one finds more than this share of the mass, and have failed if the last found the second.
CONVERGED_SHARE, FAILED_SHARE = 0.01, 0.05
MAX_STEP_COUNT, MAX_MODE_COUNT, MAX_MASKING_COUNT = 40, 768, 64
# A mode is dropped if its log mass and its log density are both this far below the highest.
NEGLIGIBLE_LOG_RATIO = 20.0
# Points within this many sds are one mode. Equivalent modes are at least the second number apart.
DUPLICATE_DISTANCE, EQUIVALENT_DISTANCE = 1.0, 8.0
# A mode whose peak density is this many times that of the prior is too narrow to be sampled from the prior.
NARROW_RATIO = 100.0
MAX_CENTRE_EXCURSION, SAMPLE_COUNT = 0.25, 64


class ModeSummary(NamedTuple):
    """`parameters` (m, d) are those of the modes, the heaviest first, less any far out in an improper range."""

    parameters: Floats
    symmetries: Symmetries
    has_equivalents: bool


class ModeSearch:
    """After `run`, `modes` holds the local maxima of `target`, the heaviest first.

    `is_complete` is false if the scans ended while they were too coarse, or were still finding mass.
    """

    def __init__(
        self,
        model: Nonlinear,
        linear_indices: tuple[int, ...],
        extent: Extent,
        starts: Floats,
        rng: np.random.Generator,
    ) -> None:
        """`starts` (m, d) are refined first."""
        self.model, self.rng, self.linear_indices, self.is_complete = model, rng, linear_indices, True
        self.evaluator, self.scanned_count = Evaluator.from_model(model, linear_indices, extent), 0
        indices, symmetries = np.setdiff1d(np.arange(starts.shape[1]), linear_indices), Symmetries(model.box, model.box)
        sd = np.minimum(np.where(extent.sd > 0, extent.sd, extent.magnitudes / 1e4), np.ptp(model.box, axis=0) / 100)
        space = SearchSpace.from_mode(model, indices, extent.reference, sd, extent, symmetries)
        self.target = Target(self.evaluator, space)
        self._typical_root = space.build_root(sd)
        self.modes = LocalGaussians(np.empty((0, len(indices))), np.empty(0), np.empty((0, *self._typical_root.shape)))
        self._centre_log_posterior, self._sd = -np.inf, sd
        self.add_modes(space.to_points(starts))
        self._recentre()
        self.tables = self.space.build_tables(model, rng)

    @property
    def space(self) -> SearchSpace:
        return self.target.space

    @property
    def parameters(self) -> Floats:
        """At each mode, shape (m, d)."""
        return self.target.evaluate(self.modes.points).parameters

    def summarize(self) -> ModeSummary:
        parameters, symmetries = self.parameters, self.space.symmetries
        is_near = self.evaluator.extent.measure_excursions(parameters).sum(axis=1) < MAX_CENTRE_EXCURSION
        near = parameters[is_near] if is_near.any() else self.space.centre[None]
        return ModeSummary(near, symmetries, bool(symmetries.find_affected(self.space.centre).any()))

    def run(self) -> None:
        dimension, point_count = len(self.space.indices), max(self.model.points, 1)
        size = int(np.clip(FIRST_SCAN_BUDGET / point_count, MIN_SCAN_SIZE, FIRST_SCAN_SIZE * min(dimension, 4)))
        max_count = min(TOTAL_BUDGET / point_count, MAX_SCANNED_COUNT)
        for _ in range(MAX_SCAN_COUNT):
            new_share, hit_rate = self._scan(size)
            self.scanned_count += size
            has_moved = self._recentre() | self.exclude_equivalents(rebuild=True)
            if has_moved:
                self.tables = self.space.build_tables(self.model, self.rng)
            missing_count = TARGET_HIT_COUNT / hit_rate - self.scanned_count
            if (
                not has_moved and new_share < CONVERGED_SHARE and missing_count <= 0
            ) or self.scanned_count >= max_count:
                break
            size = int(np.clip(missing_count, size, min(8 * size, MAX_SCAN_SIZE, max(max_count / 4, size))))
        is_coarse = self.scanned_count * hit_rate < MIN_HIT_COUNT and self.model.is_proper[self.space.indices].any()
        self.is_complete = not is_coarse and new_share < FAILED_SHARE

    def add_modes(self, points: Floats) -> LocalGaussians:
        """Refine `points`, and merge the results into `modes`. Returns those that are new."""
        roots = np.broadcast_to(self._typical_root, (len(points), *self._typical_root.shape))
        refined = self._refine(LocalGaussians(points, self.target.log_density(points), roots))
        if self.space.symmetries.involutions and len(refined.points):
            parameters = self.target.evaluate(refined.points).parameters
            folded = self.space.symmetries.fold(parameters)
            is_moved = (folded != parameters).any(axis=1)
            points = self.space.to_points(folded[is_moved])
            images = LocalGaussians(points, self.target.log_density(points), refined.roots[is_moved])
            refined = refined.select(~is_moved).concatenate(self._refine(images))
        merged = self.modes.concatenate(refined)
        if not len(merged.points):
            return merged
        log_masses, densities = merged.log_masses, self.target.evaluate(merged.points).log_posterior
        is_kept = (log_masses > log_masses.max() - NEGLIGIBLE_LOG_RATIO) | (densities > densities.max() - 5)
        rows = _find_distinct(merged, np.flatnonzero(is_kept))
        rows = rows[np.argsort(-log_masses[rows], kind="stable")]
        new_rows, self.modes = rows[rows >= len(self.modes.points)], merged.select(rows[:MAX_MODE_COUNT])
        return merged.select(new_rows)

    def exclude_equivalents(self, rebuild: bool = False) -> bool:
        """Confine the search to exclude separate modes that give the centre's own curve. Returns whether any did.

        Under improper priors, aliases that agree only at the fitted x count too, since there may be infinitely many.
        """
        model, space = self.model, self.space
        if not isinstance(model, CurveModel) or len(self.modes.points) < 2 or self._centre_log_posterior == -np.inf:
            return False
        parameters, _, _ = found = self.target.evaluate(self.modes.points)
        separations = np.zeros_like(parameters)
        separations[:, space.indices] = (abs(parameters - space.centre) / self._sd)[:, space.indices]
        separations[:, [each.phase_index for each in space.symmetries.periodicities]] = 0
        is_tied = abs(found.log_posterior - self._centre_log_posterior) < 1
        if not len(rows := np.flatnonzero(is_tied & (separations.max(axis=1) > EQUIVALENT_DISTANCE))):
            return False
        is_equal, is_alias = _compare_optima(model, space.centre, parameters[rows])
        separations[np.ix_(rows[is_alias], model.is_proper)] = 0
        rows = rows[is_equal]
        cell = space.symmetries.cell.copy()
        for row in rows[np.argsort(separations[rows].max(axis=1))]:
            index, other = separations[row].argmax(), parameters[row]
            is_separate = separations[row, index] > EQUIVALENT_DISTANCE and is_within(other, cell)
            if is_separate and has_barrier(self.evaluator.compute_log_profile, space.centre, other):
                cell[int(other[index] > space.centre[index]), index] = (other[index] + space.centre[index]) / 2
        if (cell == space.symmetries.cell).all():
            return False
        self.modes, symmetries = self.modes.select(is_within(parameters, cell)), space.symmetries._replace(cell=cell)
        if rebuild:
            self._change_space(space.centre, symmetries)
        else:
            self.target = Target(self.evaluator, replace(space, symmetries=symmetries))
        return True

    def _scan(self, size: int) -> tuple[float, float]:
        """The share of the mass in new narrow modes, and the probability that one scan point hits a typical mode."""
        (centre,), dimension = self.space.to_points(self.space.centre[None]), len(self.space.indices)
        points, is_varied = generate_scan_points(self.tables[-1], centre, self.rng.random(dimension), size)
        _, log_posterior, log_density = self.target.evaluate(points)
        is_unexplained = ~_is_explained(self.modes.select(slice(MAX_MASKING_COUNT)), points, log_density)
        # The density finds wide plateaus, and the posterior's own value finds the flanks of narrow modes.
        bin_count = int(np.clip(size // (128 * dimension**1.5), 4, 128))
        rankings = (np.where(is_unexplained, each, -np.inf) for each in (log_density, log_posterior))
        rows = np.unique([select_starts(points, is_varied, each, bin_count) for each in rankings])
        new = self.add_modes(points[rows[is_unexplained[rows]]])
        if not len(self.modes.points):
            return 0.0, 1.0
        log_total = np.logaddexp.reduce(self.modes.log_masses)
        is_narrow = new.log_densities - self.tables[0].log_density(new.points) > log_total + np.log(NARROW_RATIO)
        new_share = float(np.exp(new.log_masses[is_narrow] - log_total).sum())
        on_axes = (log_posterior[is_varied[:, j] & (is_varied.sum(axis=1) == 1)] for j in range(dimension))
        backgrounds = np.array([np.median(np.maximum(values, -1e300)) for values in on_axes])
        fraction = self._estimate_basin_fraction(backgrounds, self.tables[1])
        if self.model.code.may_oscillate:
            spacings = (
                measure_resolution(self.target.log_density, self.tables[1], centre, j) for j in range(dimension)
            )
            fraction = min(fraction, 2 * min(spacings))
        # Half of each coordinate's scan follows that table.
        return new_share, fraction / 2 * (1 if dimension == 1 else OTHER_COORDINATES_RATE)

    def _estimate_basin_fraction(self, backgrounds: Floats, table: QuantileTable) -> float:
        """The probability of a typical basin in its narrowest coordinate.

        A basin extends to half the mode's height above the background: sd × √(that height) to each side.
        """
        heights = self.target.evaluate(self.modes.points).log_posterior
        rows = np.argsort(-heights)[:32]
        points, _, roots = self.modes.select(rows)
        sd = np.linalg.norm(roots, axis=2)
        half_widths = sd * np.sqrt(np.maximum(heights[rows, None] - backgrounds, 2))
        fractions = table.compute_cdf(points + half_widths) - table.compute_cdf(points - half_widths)
        # A mode outside the table says nothing of the resolution.
        narrowest = np.where(fractions > 0, fractions, 1).min(axis=1)
        return float(min(narrowest[rows.argmin()], np.median(narrowest)))

    def _refine(self, state: LocalGaussians) -> LocalGaussians:
        """Points leave the batch when they converge, merge with a higher one, or fall too far behind."""
        state = state.select(np.isfinite(state.log_densities))
        finished, highest = state.select(slice(0)), self.modes.log_densities.max(initial=-np.inf)
        for step in range(MAX_STEP_COUNT):
            if not len(state.points):
                break
            previous = state.log_densities
            state, has_converged = take_newton_step(self.target.log_density, state, self.space.max_widths)
            state = state._replace(points=self.space.reflect(state.points))
            highest = max(highest, state.log_densities.max())
            finished = finished.concatenate(state.select(has_converged))
            is_active = ~has_converged
            if step >= 3:
                projected = state.log_densities + 20 * (state.log_densities - previous)
                is_active &= projected > highest - 3 * NEGLIGIBLE_LOG_RATIO
                known = self.modes.select(slice(MAX_MASKING_COUNT)).concatenate(
                    finished.select(slice(MAX_MASKING_COUNT))
                )
                is_active &= ~_is_explained(known, state.points, state.log_densities, slack=1.0)
            state = state.select(is_active)
        found = finished.concatenate(state)
        return found.select(np.isfinite(found.log_masses))

    def _recentre(self) -> bool:
        """Move the centre to the highest mode if that is a new one, and find the symmetries there."""
        if not len(self.modes.points):
            return False
        parameters, log_posterior, _ = self.target.evaluate(self.modes.points)
        excursions = self.evaluator.extent.measure_excursions(parameters).sum(axis=1)
        log_posterior = np.where(excursions < MAX_CENTRE_EXCURSION, log_posterior, -np.inf)
        if not log_posterior.max() > self._centre_log_posterior + 1:
            return False
        # Of tied modes, the one nearest the reference is used.
        distances = (abs(parameters - self.space.centre) / self.evaluator.extent.magnitudes).sum(axis=1)
        best = np.argmin(np.where(log_posterior > log_posterior.max() - 0.1, distances, np.inf))
        self._centre_log_posterior = log_posterior[best]
        detector = SymmetryDetector(self.model, self.evaluator.compute_log_posterior, self._sample_mode(best))
        symmetries = detector.detect(self.linear_indices)
        # The shear and the units are measured again once the mode has the labels of the new space.
        for _ in range(1 + bool(symmetries.involutions) + bool(symmetries.periodicities)):
            samples = self._sample_mode(best)
            self._sd = samples.std(axis=0)
            self._sd[self.space.indices] = self.space.compute_sd(self.modes.points[best], self.modes.roots[best])
            self._change_space(symmetries.wrap(samples[:1])[0], symmetries)
            if not len(self.modes.points):
                break
            best = compute_distances(self.modes, self.space.to_points(symmetries.fold(samples[:1])))[:, 0].argmin()
        return True

    def _sample_mode(self, row: np.integer) -> Floats:
        """The mode's own parameters, and then draws from its Gaussian."""
        normals = self.rng.standard_normal((SAMPLE_COUNT, len(self.space.indices)))
        uniforms = self.rng.random((SAMPLE_COUNT, self.evaluator.linear_count))
        normals[0], uniforms[0] = 0, 0.5
        return self.target.evaluate(self.modes.points[row] + normals @ self.modes.roots[row].T, uniforms).parameters

    def _change_space(self, centre: Floats, symmetries: Symmetries) -> None:
        """Carry the modes over. Their widths are measured again."""
        extent, parameters = self.evaluator.extent, symmetries.fold(np.vstack([centre, self.parameters]))
        space = SearchSpace.from_mode(self.model, self.space.indices, centre, self._sd, extent, symmetries)
        self.target, self.modes = Target(self.evaluator, space), self.modes.select(slice(0))
        self._typical_root = space.build_root(self._sd)
        self.add_modes(space.to_points(parameters))


def _compare_optima(model: CurveModel, centre: Floats, others: Floats) -> tuple[Array, Array]:
    """Which of `others` give the curve of `centre` at the fitted x, and which differ from it between those.

    The modes are first refined by least squares, since the teeth of a comb of aliases agree to a fraction of an sd.
    """
    if model.code.is_reverse_only:
        return np.zeros(len(others), bool), np.zeros(len(others), bool)
    starts = np.vstack([centre, others])[:, : model.residuals.box.shape[1]]
    anchor = Anchor(model.residuals, starts[0])
    found = descend(model.residuals, Settings(anchor.basis, SHORT, 1e-14), starts)
    at_rows, between_rows = (
        compare_predictions(model, found.parameters[0], found.parameters[1:], each) for each in (False, True)
    )
    # A descent that left its mode may have reached the centre's own optimum.
    has_stayed = anchor.compute_distances(found.parameters[1:], found.parameters[0]) > 1
    return at_rows & has_stayed & found.is_reached[1:] & found.is_reached[0], ~between_rows


def _is_explained(modes: LocalGaussians, points: Floats, log_densities: Floats, slack: float = 3.0) -> Array:
    """Which points lie on the flank of a mode: below it, and no farther from it than their decrease implies."""
    is_explained = np.zeros(len(points), bool)
    for row in range(len(modes.points)):
        decrease = modes.log_densities[row] - log_densities
        limit = 2 * slack * np.minimum(decrease, 8) + 1
        is_explained |= (decrease > -0.05) & (compute_distances(modes.select([row]), points)[0] < limit)
    return is_explained


def _find_distinct(modes: LocalGaussians, rows: Array) -> Array:
    """Those of `rows` that are not within DUPLICATE_DISTANCE of an earlier one, unless they are clearly higher."""
    modes = modes.select(rows)
    is_near = compute_distances(modes, modes.points) < DUPLICATE_DISTANCE**2
    is_near &= modes.log_densities < modes.log_densities[:, None] + 0.5
    is_distinct = np.ones(len(rows), bool)
    for row in range(len(rows)):
        if is_distinct[row]:
            is_distinct[row + 1 :] &= ~is_near[row, row + 1 :]
    return rows[is_distinct]

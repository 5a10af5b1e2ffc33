"""Refits of a curve or a NumPyro model, by Levenberg-Marquardt from the best fit and from any better start."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from slopewise.inference.draws import Draws, Findings
from slopewise.inference.exploration.modes import FIRST_SCAN_SIZE
from slopewise.inference.exploration.posterior import detect_symmetries
from slopewise.inference.exploration.symmetries import Symmetries
from slopewise.inference.gather import NoOptimumError, gather
from slopewise.inference.nonlinear.anchor import Anchor
from slopewise.inference.nonlinear.descent import polished
from slopewise.inference.nonlinear.global_optima import POOR_SD_COUNT, find_optima
from slopewise.inference.nonlinear.marquardt import FLAT, Block, Settings, Solutions, solve
from slopewise.inference.nonlinear.restarts import RIVAL_COST, RestartLibrary
from slopewise.inference.resample import NothingToPerturbError
from slopewise.models import Nonlinear, Program
from slopewise.models.numerics import Array, Floats, compiled, filled, on_device
from slopewise.models.residuals import Residuals
from slopewise.models.seeds import stream

ROUNDS = 400
# Of a refit's decrement. The first leaves a draw within 0.001 sd of its optimum.
FOR_DRAWS, FOR_USERS = 1e-6, 1e-16
# A refit is solved again from a start that costs less than this above it, and is over the second number of sds away.
RESTART_MARGIN, RESTART_DISTANCE = 2.0, 2.0
# Data are unlike the model's own if their optimum or their residuals differ by this many sds.
UNUSUAL_SD_COUNT = 7.0
MAX_WEIGHTED_RESTART_COUNT = 4
MAX_PARAMETERS, MAX_LINEAR_PARAMETERS, MAX_JACOBIAN = 100, 2000, 50_000_000


def obstacle(model: Nonlinear) -> str:
    """Why the model can't be fitted by least squares, or nothing."""
    if (residuals := model.residuals) is None:
        assert isinstance(model, Program)
        return model.parts.obstacle
    if model.code.is_reverse_only:
        return "it has a custom VJP, as odeint does, and refits need derivatives in forward mode"
    count = residuals.box.shape[1]
    if count > (most := MAX_LINEAR_PARAMETERS if is_gaussian(model, priors=False) else MAX_PARAMETERS):
        return f"it has {count:,} parameters, and the limit for refitting such a model is {most:,}"
    if count * len(residuals.targets) > MAX_JACOBIAN:
        return f"its parameters times its points are over the limit of {MAX_JACOBIAN:,}"
    return ""


def is_gaussian(model: Nonlinear, priors: bool = True) -> bool:
    """Whether its structure proves that the posterior is Gaussian or, without `priors`, that a refit is linear."""
    residuals = model.residuals
    if residuals is None or not residuals.is_linear or residuals.is_bounded:
        return False
    return not priors or (model.effects is None and not model.ignored_priors and obstacle(model) == "")


class Refitter:
    def __init__(self, model: Nonlinear) -> None:
        if reason := obstacle(model):
            raise NothingToPerturbError(f"This model can't be refitted: {reason}. Use method='nuts'.")
        assert model.residuals is not None
        self.model, self.residuals = model.plain, model.residuals
        self.optima, self._symmetries, self._scanned_count = find_optima(self.model)
        if not len(self.optima.points):
            raise NoOptimumError(_describe_failure(self.model, self.residuals))
        self.anchor = Anchor(self.residuals, self.optima.points[0])
        self.findings = Findings(1 + self.optima.rivals, self.optima.has_copies)
        self._block = Block.of(len(self.residuals.targets), len(self.anchor.point))
        self.block, self._on_device = self._block.size, on_device(self.residuals)

    def check_determined(self) -> None:
        if (flags := self.anchor.undetermined).any():
            raise NoOptimumError(undetermined(self.model, flags))

    def refit(self, targets: Floats, weights: Floats | None = None) -> Floats:
        """The working parameters for each row of `targets`, a resample of the model's own. NaN for a failure."""
        if weights is None and is_gaussian(self.model, priors=False):
            return self._refit_linear(targets)
        return _select_reached(self._refit_resamples(targets, weights, FOR_DRAWS), self._symmetries)

    def refit_other_data(self, ys: Floats) -> Floats:
        """The same for rows of y that may be unlike the model's own, and to a tighter tolerance."""
        targets, anchor = self.model.targets_for(ys), self.anchor
        if is_gaussian(self.model, priors=False):
            return self._refit_linear(targets)
        found = self._refit_resamples(targets, None, FOR_USERS)
        if self.residuals.is_linear:
            return _select_reached(found, self._symmetries)
        shifts, row_count, own_chi2 = self._compute_shifts(targets), len(anchor.z), anchor.z @ anchor.z
        expected_chi2, chi2_sd = max(row_count, own_chi2), np.sqrt(2 * row_count)
        is_unusual = ~(anchor.compute_distances(found.parameters) < UNUSUAL_SD_COUNT**2 + 2 * len(anchor.point))
        is_unusual |= ~found.is_reached | (np.vecdot(shifts, shifts) > 2 * expected_chi2 + UNUSUAL_SD_COUNT * chi2_sd)
        if not len(rows := np.flatnonzero(is_unusual)):
            return _select_reached(found, self._symmetries)
        self._restart(found, rows, self._library.find_starts(shifts[rows])[0], (targets, None), FOR_USERS)
        # An unusual row that still has no optimum, or fits worse than the errors allow, gets a search of its own.
        max_cost = self.optima.costs[0] + (expected_chi2 - own_chi2 + POOR_SD_COUNT * chi2_sd) / 2
        for row in np.flatnonzero(is_unusual & ~(found.is_reached & (found.cost < max_cost))):
            if len(starts := find_optima(self.model.with_y(ys[row])).optima.points[:1]):
                self._restart(found, np.array([row]), starts, (targets, None), FOR_USERS)
        return _select_reached(found, self._detected_symmetries)

    def moved(self, at: Floats, z: Floats) -> Floats:
        """The targets, moved by rows of z in the sds that the parameters `at` give."""
        return _moved(self._on_device, at, z)

    def draws(self, count: int, seed: int, method: str, refits: Callable[[np.random.Generator], Floats]) -> Draws:
        self.check_determined()
        found = gather(
            self.model, lambda index: refits(stream(seed, method, index)), self.block, count, self.model.report
        )
        return replace(found, findings=self.findings)

    @cached_property
    def _library(self) -> RestartLibrary:
        count = max(self._scanned_count, FIRST_SCAN_SIZE)
        return RestartLibrary.from_scan(self.model, self.optima, self.anchor, self._symmetries, count)

    @cached_property
    def _detected_symmetries(self) -> Symmetries:
        """Those of the scan or, where there was none, detected now."""
        return self._symmetries if self._scanned_count else detect_symmetries(self.model, self.optima)

    @cached_property
    def _rivals(self) -> RestartLibrary:
        return self._library.select_rivals(self.anchor, len(self.optima.points))

    def _refit_linear(self, targets: Floats) -> Floats:
        anchor = self.anchor
        z = _whitened(self._on_device, anchor.point, targets)
        return anchor.point - z @ (anchor.jacobian @ anchor.spread) @ anchor.spread.T

    def _refit_resamples(self, targets: Floats, weights: Floats | None, tolerance: float) -> Solutions:
        """From the best fit, and again wherever noise favours another optimum of the model's own data."""
        variants, rows = (targets, weights), np.arange(len(targets))
        found = self._solve(
            np.broadcast_to(self.anchor.point, (len(rows), len(self.anchor.point))), variants, tolerance
        )
        rivals = self.optima.points[1:][self.optima.costs[1:] < self.optima.costs[0] + RIVAL_COST]
        if weights is not None:
            for rival in rivals[:MAX_WEIGHTED_RESTART_COUNT]:
                self._restart(found, rows, np.tile(rival, (len(rows), 1)), variants, tolerance)
        elif (self._scanned_count or len(rivals)) and len(self._rivals.points):
            starts, costs = self._rivals.find_starts(self._compute_shifts(targets))
            is_promising = costs + self.anchor.log_sd.sum() < found.cost + RESTART_MARGIN
            is_promising &= ~(self.anchor.compute_distances(starts, found.parameters) < RESTART_DISTANCE**2)
            self._restart(found, rows[is_promising], starts[is_promising], variants, tolerance)
        return found

    def _compute_shifts(self, targets: Floats) -> Floats:
        """The change in the residuals at the best fit."""
        return (
            _whitened(self._on_device, self.anchor.point, filled(targets, self.block))[: len(targets)] - self.anchor.z
        )

    def _restart(self, found: Solutions, rows: Array, starts: Floats, variants: Any, tolerance: float) -> None:
        """Solve `rows` again, and keep the lower cost in `found`. If that one diverged, the row has no optimum."""
        if not len(rows):
            return
        again = self._solve(starts, jax.tree.map(itemgetter(rows), variants), tolerance)
        margin = np.where(again.is_reached, np.where(found.is_reached[rows], -1e-6, 1e-3), -1e-3)
        is_better = again.cost < np.nan_to_num(found.cost[rows], nan=np.inf) + margin
        for own, values in zip(found, again, strict=True):
            own[rows[is_better]] = values[is_better]

    def _solve(self, starts: Floats, variants: Any, tolerance: float) -> Solutions:
        """A descent toward an optimum at infinity ends where the residuals no longer depend on some direction."""
        settings = Settings(self.anchor.basis, ROUNDS, tolerance)
        found = solve(self._on_device, settings, starts, variants, self._block)
        is_far = found.is_reached & ~(self.anchor.compute_distances(found.parameters) < UNUSUAL_SD_COUNT**4)
        if len(rows := np.flatnonzero(is_far & ~(found.parameters[:, None] == self.residuals.box).any(axis=(1, 2)))):
            curvatures = np.linalg.eigvalsh(found.metric[rows])
            found.is_reached[rows] = curvatures[:, 0] > 100 * FLAT * curvatures[:, -1]
        return found


def _select_reached(found: Solutions, symmetries: Symmetries) -> Floats:
    return symmetries.fold(np.where(found.is_reached[:, None], found.parameters, np.nan))


def _describe_failure(model: Nonlinear, residuals: Residuals) -> str:
    """It names the parameters that ran away from the start, or that have no effect where the descent ended."""
    start = model.start[: residuals.box.shape[1]]
    end = polished(residuals, start)[0]
    is_flat, causes = ~np.nan_to_num(Anchor(residuals, end).jacobian).any(axis=0), []
    is_runaway = (start != 0) & ((abs(end) > 1e4 * abs(start)) | (abs(end) < 1e-4 * abs(start)))
    causes += [f"{model.working_names[k]} runs off to {end[k]:.3g}" for k in np.flatnonzero(is_runaway)[:4]]
    causes += [
        f"the derivative with respect to {model.working_names[k]} is zero at {end[k]:.6g}"
        for k in np.flatnonzero(is_flat & ~is_runaway)[:4]
    ]
    cause = ", and ".join(causes) or f"the descent in {', '.join(model.working_names[:8])} does not converge"
    return (
        f"No best fit was reached, from the start or from others: {cause}. The likelihood may have no maximum, as when "
        "a hierarchical model's spread goes to zero, or no derivative, as at a step. Give bounds or priors, or smooth "
        "the step. The default method of sw.fit needs no best fit."
    )


def undetermined(model: Nonlinear, flags: Array) -> str:
    names = [model.working_names[k] for k in np.flatnonzero(flags)]
    return (
        f"The data can't fix {', '.join(names[:8])}: at the best fit, some change there leaves the model as it is."
        " Take out a parameter, or give a Normal prior."
    )


@compiled
def _moved(residuals: Residuals, at: Array, z: Array) -> Array:
    return residuals.targets + jax.vmap(residuals.colour, (None, 0))(at, z)


@compiled
def _whitened(residuals: Residuals, at: Array, targets: Array) -> Array:
    return jax.vmap(residuals.function, (None, 0))(at, targets)[0]

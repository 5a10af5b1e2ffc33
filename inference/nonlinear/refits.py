"""The engines that refit a curve or a NumPyro model."""

import numpy as np

from slopewise.inference.draws import Draws
from slopewise.inference.nonlinear.refitter import Refitter
from slopewise.inference.resample import NothingToPerturbError
from slopewise.models import CurveModel, Nonlinear, Program
from slopewise.models.numerics import Floats
from slopewise.models.seeds import stream
from slopewise.models.threads import in_parallel


def resample(model: Nonlinear, draws: int, seed: int) -> Draws:
    """A curve's y are moved by their errors alone, and a NumPyro model's by their sds at the best fit."""
    plain, errors = model.plain, None
    if isinstance(plain, CurveModel) and not plain.data.noise.sd.any():
        raise NothingToPerturbError("Resampling needs yerr or cov to perturb y by. Use method='bootstrap'.")
    if model.effects is not None and model.effects.errors.skewed:
        errors = model.effects.errors.take(model.effects.is_detected)
    refitter = Refitter(plain)
    at, shape = refitter.anchor.optimum.copy(), (refitter.block, len(refitter.residuals.targets))
    if isinstance(plain, CurveModel):
        at[plain.data.width :] = 0

    def refits(rng: np.random.Generator) -> Floats:
        targets = refitter.moved(at, rng.standard_normal(shape))
        if errors is not None:
            targets = np.hstack([plain.y + errors.draw(rng, len(targets))[0], targets[:, plain.points :]])
        return refitter.refit(targets)

    return refitter.draws(draws, seed, "resample", refits)


def bootstrap(model: Nonlinear, draws: int, seed: int) -> Draws:
    refitter = Refitter(model)
    at, z = refitter.anchor.optimum, refitter.anchor.z_at_optimum

    def refits(rng: np.random.Generator) -> Floats:
        return refitter.refit(refitter.moved(at, z + rng.standard_normal((refitter.block, len(z)))))

    return refitter.draws(draws, seed, "bootstrap", refits)


def pairs(model: Nonlinear, draws: int, seed: int) -> Draws:
    """A row that is drawn twice has twice the weight."""
    refitter, n = Refitter(model), model.points
    targets = np.tile(refitter.residuals.targets, (refitter.block, 1))

    def refits(rng: np.random.Generator) -> Floats:
        weights = np.ones_like(targets)
        weights[:, :n] = rng.multinomial(n, np.full(n, 1 / n), len(targets))
        is_enough = np.count_nonzero(weights, axis=1) >= len(refitter.anchor.point)
        return np.where(is_enough[:, None], refitter.refit(targets, weights), np.nan)

    return refitter.draws(draws, seed, "pairs", refits)


def exact(model: Nonlinear, draws: int, seed: int) -> Draws:
    """For a model that `is_gaussian`."""
    refitter = Refitter(model)
    refitter.check_determined()
    anchor = refitter.anchor
    normals = stream(seed, "exact").standard_normal((draws, len(anchor.point)))
    return Draws.independent(model, np.ascontiguousarray(model.report(anchor.point + normals @ anchor.spread.T).T))


def refit(model: Nonlinear, ys: Floats) -> Floats:
    refitter = Refitter(model.prepare_for_new_data("refit") if isinstance(model, Program) else model)
    refitter.check_determined()

    def block(first: int) -> Floats:
        return refitter.refit_other_data(ys[first : first + refitter.block])

    found = np.vstack(
        [np.empty((0, len(refitter.anchor.point))), *in_parallel(block, range(0, len(ys), refitter.block))]
    )
    return model.report(found) if len(found) else np.empty((0, len(model.names)))

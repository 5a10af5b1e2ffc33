"""Resampling as people do it with errors in x or asymmetric errors: move each point, and run least squares."""

from dataclasses import replace

import jax
import numpy as np

from slopewise.inference.draws import Draws
from slopewise.inference.gather import gather
from slopewise.inference.resample import NothingToPerturbError, resample
from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.inference.solvers.refitter import refitter_for
from slopewise.inference.solvers.stacked import refit_stack
from slopewise.inference.solvers.unrolled import Solver, Unrolled
from slopewise.models import Model
from slopewise.models.numerics import Array, Floats, chunk_rows, compiled
from slopewise.models.seeds import stream


def resample_by_hand(model: Model, draws: int, seed: int) -> Draws:
    """The refits are those of `model.plain`. Each value moves to where its errors say that the true one may be."""
    effects, plain = model.effects, model.plain
    assert effects is not None
    if not plain.points:
        raise NothingToPerturbError("Resampling leaves out the limits, and this model has nothing else.")
    errors, noise = effects.errors.take(effects.is_detected), plain.data.noise
    k, n = errors.predictors, plain.points
    if not (k or errors.skewed) or not errors.sd.any():
        return resample([plain.independent], draws, [seed])[0]
    problem = LeastSquares.of(plain.data.independent, plain.priors)
    refitter, size = refitter_for(problem), chunk_rows(n * max(len(problem.columns) // 4, 1))

    def chunk(index: int) -> Floats:
        rng = stream(seed, "resample", index)
        shifts, ys = errors.draw(rng, size), np.tile(problem.y, (size, 1))
        ys[:, :n] += rng.standard_normal((size, n)) * problem.sd[:n] if plain.is_correlated else shifts[-1]
        ys[:, n : problem.stated] += rng.standard_normal((size, problem.stated - n)) * problem.sd[n : problem.stated]
        if not k:
            return refitter.refit(ys)
        columns = np.tile(problem.columns, (size, 1, 1))
        columns[:, :k, :n] += noise.decorrelate(shifts[:-1]).swapaxes(0, 1)
        if isinstance(refitter, Unrolled):
            return _refit(refitter.solver.problem, problem.pad(columns), problem.pad(ys))
        return refit_stack(problem, columns, ys, np.ones_like(ys))

    return gather(plain, chunk, size, draws)


@compiled
def _refit(problem: LeastSquares, columns: Array, ys: Array) -> Array:
    return jax.vmap(lambda columns, y: Solver(replace(problem, columns=columns, y=y)).optimum(y))(columns, ys)

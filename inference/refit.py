"""The optimum for each of many y. Resampling and the best fit are both this code."""

import numpy as np

from slopewise.inference.nonlinear import refits
from slopewise.inference.search.optimum import Summit
from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.inference.solvers.refitter import refitter_for
from slopewise.models import AnyModel, Model, Nonlinear
from slopewise.models.blas import serial_blas
from slopewise.models.effects import Effects
from slopewise.models.effects.simulation import Replicas
from slopewise.models.numerics import Floats, chunk_rows
from slopewise.models.threads import in_one_thread, in_parallel


@serial_blas
def refit(model: AnyModel, ys: Floats) -> Floats:
    """The optimum for each row of `ys` (m, n), shape (m, parameters)."""
    with in_one_thread(model.factorises):
        if isinstance(model, Model) and model.effects is not None:
            return _with_effects(model, model.effects, ys)
        if isinstance(model, Nonlinear):
            return refits.refit(model, ys)
    problem = LeastSquares.of(model.data.independent, model.priors)
    return refitter_for(problem).refit(problem.completed(model.data.noise.decorrelate(ys)))


def _with_effects(model: Model, effects: Effects, ys: Floats) -> Floats:
    """Another y may have other outliers, and then needs a search of its own. NaN where no peak was reached."""
    empty = np.empty((0, len(model.names)))
    if effects.outliers is not None:
        summits = in_parallel(lambda y: Summit(model.with_y(y)), list(ys))
        return np.vstack([empty, *(np.where(each.is_reached, each.values, np.nan) for each in summits)])
    summit, size = Summit(model), chunk_rows(model.points)
    x = model.data.design[:, : effects.errors.predictors]

    def chunk(start: int) -> Floats:
        y = ys[start : start + size]
        sides = None if effects.sides is None else np.broadcast_to(effects.sides, y.shape)
        return summit.refit(Replicas(np.broadcast_to(x, (len(y), *x.shape)), y, sides))

    return np.vstack([empty, *in_parallel(chunk, range(0, len(ys), size))])

"""The parametric bootstrap: refits of data simulated from the best fit."""

from functools import partial

import numpy as np

from slopewise.inference.draws import Draws
from slopewise.inference.gather import gather
from slopewise.inference.resample import Job, perturbed_refits
from slopewise.inference.search.optimum import Summit
from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.inference.solvers.refitter import refitter_for
from slopewise.models import Model
from slopewise.models.numerics import Floats, chunk_rows
from slopewise.models.seeds import stream


def bootstrap(model: Model, draws: int, seed: int) -> Draws:
    """The simulated data include the fitted scatter. A Gaussian prior is a row of data, and is simulated too."""
    if model.effects is not None:
        return _with_effects(model, draws, seed)
    problem = LeastSquares.of(model.data, model.priors)
    values, factors, _ = refitter_for(problem).own_optimum()
    fitted = values[: len(problem.lower)] @ problem.columns
    job = Job(problem, fitted, 1 / factors.weights, partial(stream, seed, "bootstrap"))
    return Draws.independent(model, *perturbed_refits([job], draws))


def _with_effects(model: Model, draws: int, seed: int) -> Draws:
    """New x, y and limits for each refit. Priors stay as they are."""
    summit, size = Summit(model), chunk_rows(model.points)

    def chunk(index: int) -> Floats:
        truths = np.tile(summit.values, (size, 1))
        return summit.refit(model.integrated.replicate(truths, stream(seed, "bootstrap", index)))

    return gather(model, chunk, size, draws)

"""The pairs bootstrap: refits of rows drawn with replacement."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from slopewise.inference.degeneracy import RANK_TOLERANCE
from slopewise.inference.draws import Draws
from slopewise.inference.gather import gather
from slopewise.inference.search.landscape import Picks
from slopewise.inference.search.optimum import Summit
from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.inference.solvers.stacked import refit_stack, triangles
from slopewise.inference.solvers.triangular import orthogonalise
from slopewise.inference.solvers.unrolled import Solver
from slopewise.models import CurveModel, Model
from slopewise.models.numerics import Array, Floats, chunk_rows, compiled_as_loops, on_device
from slopewise.models.seeds import stream


def pairs(model: Model, draws: int, seed: int) -> Draws:
    """A resample that leaves a coefficient undetermined is counted, and replaced. Priors stay as they are."""
    if isinstance(model, CurveModel):
        summit = Summit(model)
        return _gathered(model, lambda picks: summit.refit(Picks(picks)), chunk_rows(model.points), draws, seed)
    problem = LeastSquares.of(model.data, model.priors)
    flat = ~problem.columns[:, problem.points :].any(axis=1)  # held by no Gaussian prior, and by no tether
    size = chunk_rows(model.points * max(len(flat) // 8, 1))
    if model.effects is not None:
        refit = partial(_refit_effects, Summit(model), model.effects.is_detected, problem)
    else:
        refit = (
            partial(_refit_padded, problem, on_device(problem.padded()))
            if problem.is_small
            else partial(_refit_counts, problem)
        )
    return _gathered(model, partial(refit, flat), size, draws, seed)


def _gathered(model: Model, refit: Callable[[Array], Floats], size: int, draws: int, seed: int) -> Draws:
    def chunk(index: int) -> Floats:
        picks = stream(seed, "pairs", index).integers(model.points, size=(size, model.points), dtype=np.int32)
        return refit(picks)

    return gather(model, chunk, size, draws)


def _refit_padded(problem: LeastSquares, padded: LeastSquares, flat: Array, picks: Array) -> Floats:
    """The picks are filled up with a row of the padding."""
    return _refit_picks(padded, flat, problem.pad(picks, problem.points))


@compiled_as_loops
def _refit_picks(problem: LeastSquares, flat: Array, picks: Array) -> Array:
    """The optimum for each row of `picks`, or NaN where the coefficients marked `flat` are not determined."""

    def one(pick: Array) -> Array:
        rows = jnp.concatenate([pick, jnp.arange(problem.points, len(problem.y))])
        picked = replace(problem, columns=problem.columns[:, rows], y=problem.y[rows], sd=problem.sd[rows])
        # Weights would only blur the question, so each column has unit length here, and each prior unit weight.
        data = picked.columns[:, : problem.points]
        lengths = jnp.sqrt((data**2).sum(axis=1, keepdims=True))
        _, root = orthogonalise(list(jnp.hstack([data / jnp.where(lengths, lengths, 1), jnp.diag(~flat)])))
        determined = (jnp.diag(root) > RANK_TOLERANCE).all()
        return jnp.where(determined, Solver(picked).optimum(picked.y), jnp.nan)

    return jax.vmap(one)(picks)


def _refit_counts(problem: LeastSquares, flat: Array, picks: Array) -> Floats:
    """The same for many coefficients, where a row that is picked twice counts twice."""
    counts = _counts(problem, picks)
    refits, determined = np.full((len(picks), problem.parameters), np.nan), _is_determined(problem, flat, counts)
    if determined.any():
        refits[determined] = refit_stack(problem, problem.columns, problem.y, counts[determined])
    return refits


def _refit_effects(summit: Summit, is_detected: Array, problem: LeastSquares, flat: Array, picks: Array) -> Floats:
    """The same with measurement effects, where only detections can determine a coefficient."""
    counts = _counts(problem, picks)
    counts[:, : problem.points] *= is_detected
    return np.where(_is_determined(problem, flat, counts)[:, None], summit.refit(Picks(picks)), np.nan)


def _counts(problem: LeastSquares, picks: Array) -> Array:
    return np.array([np.bincount(pick, minlength=len(problem.y)) for pick in picks]) + ~problem.is_data


def _is_determined(problem: LeastSquares, flat: Array, counts: Array) -> Array:
    if not flat.any():
        return np.ones(len(counts), bool)
    root = triangles([problem.columns[flat]], np.sqrt(counts * problem.is_data))
    return (root.diagonal(axis1=1, axis2=2) > 10 * RANK_TOLERANCE * np.hypot.reduce(root, axis=1)).all(axis=1)

"""Independent draws from the posterior: the scatter from its marginal, then the coefficients given it.

With bounds, that marginal would need the Gaussian's mass within them. The mass of the tilted envelope is
used in its place, and a rejected proposal takes its scatter with it, which restores the posterior.
"""

from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.linalg.lapack import dtrtri, dtrtrs

from slopewise.inference import cut_normal, tilting
from slopewise.inference.conditional import Conditional, Conditionals
from slopewise.inference.draws import Draws
from slopewise.inference.marginal import Marginal, Slices
from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.inference.solvers.stacked import own_triangles
from slopewise.inference.tabulation import BATCH, MAX_NODES, tabulate
from slopewise.inference.tilting import Envelope
from slopewise.models import Model, Priors
from slopewise.models.devices import across_devices
from slopewise.models.numerics import Array, Floats, filled, on_device
from slopewise.models.seeds import stream
from slopewise.models.threads import in_parallel

CHUNK = 2**15
MAX_BY_ROWS = 12
# Proposals are made in batches of the first size or, for few draws, the second.
PROPOSALS, FEW_PROPOSALS = 2**13, 2**11
MIN_ACCEPTANCE = 1e-3


class NotExactError(ValueError):
    """This model's posterior can't be drawn from directly, though a Markov chain may sample it."""


class NoScatter[S: Slices](NamedTuple):
    """Stands for the marginal in a model without scatter: one slice, and no parameter."""

    slices: S

    def draw(self, uniforms: Floats) -> tuple[Floats, Array]:
        return np.empty((0, uniforms.shape[2])), np.zeros((1, 1), int)


def exact(models: Sequence[Model], draws: int, seeds: Sequence[int], least: float = MIN_ACCEPTANCE) -> list[Draws]:
    """The posterior of each model, all factored together. They differ only in their data and their Gaussian priors.

    With bounds, it gives up when less than the share `least` of its proposals are accepted.
    """
    priors = models[0].priors
    for prior in priors.not_conjugate:
        raise NotExactError(
            f"method='exact' needs flat or Gaussian priors on the coefficients, and {prior.name} has a "
            f"{type(prior.density).__name__} prior. Use the default method, which then runs NUTS."
        )
    problems = [LeastSquares.of(model.data, model.priors) for model in models]
    if priors.scatter is None and not priors.is_bounded:
        found = [_gaussian(problem, draws, seed) for problem, seed in zip(problems, seeds, strict=True)]
    else:
        found = _by_slices(problems, priors, draws, seeds, least)
    return list(map(Draws.independent, models, found, strict=True))


def _by_slices(
    problems: list[LeastSquares], priors: Priors, draws: int, seeds: Sequence[int], least: float
) -> list[Floats]:
    conditionals, count = Conditionals(problems), len(problems)

    def slices_at(which: Array, scatters: Floats) -> Any:
        slices = conditionals.at(which, scatters)
        return tilting.envelopes(slices, *priors.bounds) if priors.is_bounded else slices

    if priors.scatter is None:
        slices = slices_at(np.arange(count), np.zeros((count, 1)))
        marginals = (NoScatter(jax.tree.map(itemgetter([k]), slices)) for k in range(count))
        return [_bounded(problems[0], least, each, draws, seed) for each, seed in zip(marginals, seeds, strict=True)]
    found: dict[int, Floats] = {}
    for positions, marginal in tabulate(problems, priors.scatter, slices_at):
        own = [seeds[k] for k in positions]
        if priors.is_bounded:
            made = [
                _bounded(problems[0], least, each, draws, seed) for each, seed in zip(marginal.each(), own, strict=True)
            ]
        else:
            made = list(_unbounded(marginal, draws, own))
        found.update(zip(positions.tolist(), made, strict=True))
    return [found[k] for k in range(count)]


def _gaussian(problem: LeastSquares, draws: int, seed: int) -> Floats:
    """A refit is a linear map of the noise, and only p combinations of the noise reach it."""
    (triangle,) = own_triangles(problem, 1 / problem.sd[None])
    root = triangle[:-1, :-1]
    spread, optimum = dtrtri(root)[0], dtrtrs(root, triangle[:-1, -1:])[0]
    values = np.empty((len(root), draws))

    def fill(start: int) -> None:
        chunk = values[:, start : start + CHUNK]
        np.add(spread @ stream(seed, "exact", start // CHUNK).standard_normal(chunk.shape), optimum, out=chunk)

    in_parallel(fill, range(0, draws, CHUNK))
    return values


def _unbounded(marginal: Marginal[Conditional], draws: int, seeds: list[int]) -> Floats:
    """The same, with each draw at a scatter of its own. Shape (seeds, parameters, draws)."""
    optimum, spread = marginal.slices.optimum, marginal.slices.spread
    p = optimum.shape[1]
    values = np.empty((len(seeds), p + 1, draws))

    def fill(start: int) -> None:
        chunk = values[..., start : start + CHUNK]
        uniforms, normals = np.empty((len(seeds), 2, chunk.shape[2])), np.empty((len(seeds), p, chunk.shape[2]))
        for k, seed in enumerate(seeds):
            rng = stream(seed, "exact", start // CHUNK)
            rng.random(out=uniforms[k])
            rng.standard_normal(out=normals[k])
        chunk[:, p], which = marginal.draw(uniforms)
        colour = _colour_by_rows if p <= MAX_BY_ROWS else _colour_by_slices
        colour(normals.swapaxes(0, 1), optimum, spread, which)
        chunk[:, :p] = normals

    in_parallel(fill, range(0, draws, CHUNK))
    return values


def _colour_by_rows(normals: Floats, optimum: Floats, spread: Floats, which: Array) -> None:
    """Turn each z along the first axis into `optimum[which] + spread[which] @ z`, a row at a time."""
    for k, row in enumerate(normals):
        row *= spread[:, k, k].take(which)
        for j in range(k + 1, len(normals)):
            row += spread[:, k, j].take(which) * normals[j]
        row += optimum[:, k].take(which)


def _colour_by_slices(normals: Floats, optimum: Floats, spread: Floats, which: Array) -> None:
    """The same, by one matrix product for each slice."""
    for own, indices in zip(normals.swapaxes(0, 1), which, strict=True):
        for index in np.unique(indices):
            columns = np.flatnonzero(indices == index)
            own[:, columns] = spread[index] @ own[:, columns] + optimum[index, :, None]


def _bounded(
    problem: LeastSquares, least: float, marginal: Marginal[Envelope] | NoScatter[Envelope], draws: int, seed: int
) -> Floats:
    # One length of table, however many nodes these data needed, so that new data compile nothing.
    length = 1
    if isinstance(marginal, Marginal):
        length = MAX_NODES if problem.is_small else max(2 ** len(marginal.nodes).bit_length(), 8 * BATCH)
    table = on_device(jax.tree.map(lambda leaf: filled(leaf, length), marginal.slices.proposal))

    size = FEW_PROPOSALS if draws < 0.75 * FEW_PROPOSALS else PROPOSALS
    chunks: list[Floats] = []
    begun: dict[int, tuple[Floats, Floats]] = {}

    def variates(index: int) -> tuple[Array, Floats]:
        rng = stream(seed, "exact", index)
        scatter, (which,) = marginal.draw(rng.random((1, 2, size)))
        begun[index] = scatter, rng.standard_exponential(size)
        return which, rng.random((len(problem.lower), size))

    def accepted(index: int, proposed: tuple[Floats, Floats]) -> Floats:
        (proposals, log_accept), (scatter, slack) = proposed, begun.pop(index)
        if log_accept.max() > cut_normal.SLACK or np.isnan(log_accept).any():
            raise NotExactError("method='exact' found no envelope for this posterior. Use the default method.")
        inside = np.clip(proposals, problem.lower[:, None], problem.upper[:, None])
        return np.vstack([inside, scatter]).compress(slack > -log_accept, axis=1)

    while (found := sum(chunk.shape[1] for chunk in chunks)) < draws:
        if found < least * size * len(chunks):
            raise NotExactError("method='exact' accepts too few draws within these bounds. Use the default method.")
        indices = range(len(chunks), -(-draws * len(chunks) // found) if chunks else 1)
        chunks += across_devices(tilting.propose, (table,), indices, variates, accepted)
    return np.concatenate(chunks, axis=1)[:, :draws].copy()

"""Resampling: add noise of the stated size to y, refit, and repeat."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slopewise.inference.draws import Draws
from slopewise.inference.normals import FEW_VALUES, normals, random_bits, standard_normal
from slopewise.inference.solvers.bulk import Bulk
from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.inference.solvers.shared import Shared, factorise
from slopewise.inference.solvers.unrolled import Solver, Unrolled
from slopewise.models import Model
from slopewise.models.devices import across_devices
from slopewise.models.numerics import Array, Floats, chunk_rows, compiled_as_loops, on_device, power_of_two
from slopewise.models.seeds import stream
from slopewise.models.threads import in_parallel

# One call works through this much noise, a cache-sized chunk at a time.
BATCH_VALUES = 2**18
# Many coefficients are solved for in bulk: this many coefficients at a time.
BULK_COEFFICIENTS = 2**15


class NothingToPerturbError(ValueError):
    """The model has no stated errors."""


class Job(NamedTuple):
    """A problem, a normal distribution for each of its rows, and a generator for each batch of refits."""

    problem: LeastSquares
    centre: Floats
    sd: Floats
    streams: Callable[[int], np.random.Generator]

    @property
    def stated_sd(self) -> Floats:
        """Tethers stay where they are."""
        return self.sd * (np.arange(len(self.sd)) < self.problem.stated)


def resample(models: Sequence[Model], draws: int, seeds: Sequence[int]) -> list[Draws]:
    """Refit `draws` noisy copies of each y. A Gaussian prior is a row of data, and is perturbed too.

    The models differ only in their data and their Gaussian priors.
    """
    if not all(model.data.noise.sd.any() for model in models):
        raise NothingToPerturbError(
            "Resampling perturbs y by yerr, and this model has no error bars. "
            "Give yerr, or use the default method, which fits the noise."
        )
    problems = [LeastSquares.of(model.data, model.priors) for model in models]
    jobs = [
        Job(problem, problem.y, problem.sd, partial(stream, seed, "resample"))
        for problem, seed in zip(problems, seeds, strict=True)
    ]
    return list(map(Draws.independent, models, perturbed_refits(jobs, draws), strict=True))


def perturbed_refits(jobs: Sequence[Job], draws: int) -> Sequence[Floats]:
    """For each job, so many refits (parameters, draws) of independent y."""
    first = jobs[0].problem
    if not first.is_small:
        return list(_projected(jobs, draws)) if first.scatter is None else [_in_bulk(job, draws) for job in jobs]

    def is_slight(job: Job) -> bool:
        """Whether NumPy would be done before compiled code had started."""
        return first.scatter is None and not first.is_bounded and draws * len(job.sd) < FEW_VALUES

    return [_projected([job], draws)[0] if is_slight(job) else _fused(job, draws) for job in jobs]


def _fused(job: Job, draws: int) -> Floats:
    """One compiled loop makes the noise and refits it."""
    problem, size = job.problem, chunk_rows(job.problem.points)
    most, chunks = max(BATCH_VALUES // (size * power_of_two(problem.points)), 1), -(-draws // size)
    noise = on_device((problem.pad(job.centre), problem.pad(job.stated_sd)))
    refits = np.empty((problem.parameters, chunks, size))

    def bits_for(start: int) -> tuple[Array, int]:
        used = min(most, chunks - start)
        bits = problem.pad(random_bits(job.streams(start), (used, size, len(problem.y))))
        if used < most:
            bits = np.concatenate([bits, np.zeros((most - used, *bits.shape[1:]), np.int32)])
        return bits, used

    def keep(start: int, found: Floats) -> None:
        refits[:, start : start + most] = found[:, : chunks - start]

    across_devices(_perturb_and_refit, (Unrolled(problem).solver, *noise), range(0, chunks, most), bits_for, keep)
    # A few draws would otherwise keep a whole chunk alive.
    return np.array(refits.reshape(len(refits), -1)[:, :draws], copy=draws < 8 * size or None)


def _projected(jobs: Sequence[Job], draws: int) -> Floats:
    """Each noisy y is reduced to its p targets as it is made, and those of every job are solved together."""
    first, factors = jobs[0].problem, [factorise(job.problem) for job in jobs]
    p, roots = first.parameters, np.array([each.root for each in factors])
    centres = np.array([each.basis @ (job.centre * each.weights) for job, each in zip(jobs, factors, strict=True)])
    gains = [(each.basis * (job.stated_sd * each.weights)).T for job, each in zip(jobs, factors, strict=True)]
    box = Bulk(roots, first.lower, first.upper, centres) if first.is_bounded else None
    size, refits = BULK_COEFFICIENTS // p, np.empty((len(jobs), p, draws))

    def fill(start: int) -> None:
        count = min(size, draws - start)
        moves = [
            np.vstack([z @ gain for z in normals(job.streams(start), count, len(gain))])
            for job, gain in zip(jobs, gains, strict=True)
        ]
        targets = centres[:, None] + moves
        if box is None:
            refits[..., start : start + size] = np.linalg.solve(roots, targets.mT)
        else:
            refits[..., start : start + size] = box.solve(targets.reshape(-1, p)).reshape(targets.shape).mT

    in_parallel(fill, range(0, draws, size))
    return refits


def _in_bulk(job: Job, draws: int) -> Floats:
    """With scatter, each refit needs the whole of its y."""
    refitter, rows = Shared(job.problem), len(job.centre)
    size = max(min(BULK_COEFFICIENTS // job.problem.parameters, BATCH_VALUES // rows), 8)

    def refits(start: int) -> Floats:
        z = np.vstack(list(normals(job.streams(start), min(size, draws - start), rows)))
        return refitter.refit(job.centre + job.stated_sd * z).T

    return np.hstack(in_parallel(refits, range(0, draws, size)))


@compiled_as_loops
def _perturb_and_refit(solver: Solver, centre: Array, sd: Array, part: tuple[Array, Array]) -> Array:
    """Refits (parameters, chunks, size), from bits (chunks, size, rows) and how many of those chunks to use."""
    bits, used = part

    def chunk(k: Array, refits: Array) -> Array:
        optima = jax.vmap(solver.optimum, out_axes=1)(centre + sd * standard_normal(bits[k]))
        return lax.dynamic_update_index_in_dim(refits, optima, k, axis=1)

    return lax.fori_loop(0, used, chunk, jnp.zeros((solver.problem.parameters, *bits.shape[:2])))

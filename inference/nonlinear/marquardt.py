"""Levenberg-Marquardt within a box, for many problems at once (Moré 1978, with Nielsen's rule for the damping).

It minimises ½ Σ z² + Σ log sd. Steps are taken in the columns of a `basis`, which conditions the normal equations.
They are solved by elimination, which fuses under `vmap`, where a library would call LAPACK for each problem.
"""

from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slopewise.models.numerics import Array, Floats, compiled

# A decrement is twice what a full step would gain, or the square of its length in sds.
ARRIVED = 1e-4
FIRST_DAMPING, MOST_DAMPING = 1e-3, 1e12
# An sd may have no slope at its bound, and could not leave it again, so it only ever goes this share of the way.
APPROACH = 0.999
# With less curvature than this along a column of the basis, the model has stopped depending on it.
FLAT = 1e-14
MAX_UNROLLED = 10
CHUNK_VALUES, MAX_CHUNK, BLOCK_CHUNKS = 2**15, 32, 32
# Most problems need few rounds. The rest are then gathered, so that they hold up no others.
FIRST_ROUNDS = 12


class Terms(Protocol):
    @property
    def box(self) -> Array: ...
    @property
    def is_bounded(self) -> bool: ...
    def __call__(self, parameters: Array, variant: Any) -> tuple[Array, Array]: ...


class Settings(NamedTuple):
    """A bounded parameter's row of `basis` has only its diagonal entry, which is positive.

    The search stops at a decrement below `tolerance` times the mean z², plus `floor`.
    """

    basis: Array
    rounds: Array
    tolerance: Array
    floor: Array = 0.0


class Block(NamedTuple):
    """The problems of one call: so many `chunks`, each of a size that stays in the processor's cache."""

    chunks: int
    chunk: int

    @classmethod
    def of(cls, rows: int, parameters: int) -> Block:
        fitting = CHUNK_VALUES / (rows * (parameters + 1))
        chunk = int(2 ** np.floor(np.log2(np.clip(fitting, 1, MAX_CHUNK))))
        return cls(int(np.clip(fitting * BLOCK_CHUNKS, 1, BLOCK_CHUNKS)), chunk)

    @property
    def size(self) -> int:
        return self.chunks * self.chunk

    def filled(self, rows: Array) -> Array:
        """Shape (chunks, chunk, ...). The last chunk in use is filled up with copies, and the rest are never read."""
        if len(rows) < self.size:
            used, padded = -(-len(rows) // self.chunk) * self.chunk, np.empty((self.size, *rows.shape[1:]))
            padded[: len(rows)], padded[len(rows) : used] = rows, rows[-1]
            rows = padded
        return rows.reshape(self.chunks, self.chunk, *rows.shape[1:])


class Solutions(NamedTuple):
    """`metric` is the Gauss-Newton Hessian, in the basis. `is_done` says that more rounds would change nothing."""

    parameters: Array
    cost: Array
    metric: Array
    is_reached: Array
    is_done: Array


class _Point(NamedTuple):
    """`newton` is the undamped step, which takes the `pinned` parameters to a bound: −1 the lower, 1 the upper."""

    parameters: Array
    cost: Array
    gradient: Array
    metric: Array
    room: Array
    newton: Array
    pinned: Array
    decrement: Array
    misfit: Array


def solve(terms: Terms, settings: Settings, starts: Floats, variants: Any, block: Block) -> Solutions:
    """One problem for each of `starts` (m, d), and of `variants` along their first axis. They fill at most a block."""

    def run(starts: Floats, variants: Any, rounds: int) -> Solutions:
        count = len(starts)
        starts, variants = jax.tree.map(block.filled, (starts, variants))
        found = _solve(
            terms, settings._replace(rounds=np.int64(rounds)), starts, variants, np.int64(-(-count // block.chunk))
        )
        return Solutions(*(each.reshape(-1, *each.shape[2:])[:count].copy() for each in found))

    is_staged = len(starts) > block.chunk
    found = run(starts, variants, FIRST_ROUNDS if is_staged else settings.rounds)
    if is_staged and len(slow := np.flatnonzero(~found.is_done)):
        later = run(found.parameters[slow], jax.tree.map(itemgetter(slow), variants), settings.rounds)
        for own, values in zip(found, later, strict=True):
            own[slow] = values
    return found


@compiled
def _solve(terms: Terms, settings: Settings, starts: Array, variants: Any, chunks: Array) -> Solutions:
    """The first few `chunks` of a block. One compiled shape then serves any number of problems."""

    def fill(k: Array, found: Solutions) -> Solutions:
        part = jax.vmap(partial(_descend, terms, settings))(*jax.tree.map(itemgetter(k), (starts, variants)))
        return jax.tree.map(lambda whole, each: whole.at[k].set(each), found, part)

    costs, flags = starts[..., 0], jnp.zeros(starts.shape[:2], bool)
    return lax.fori_loop(
        0, chunks, fill, Solutions(starts, costs, starts[..., None] * starts[..., None, :], flags, flags)
    )


def _descend(terms: Terms, settings: Settings, start: Array, variant: Any) -> Solutions:
    basis = settings.basis

    def moved(point: _Point, step: Array) -> Array:
        parameters = point.parameters + (basis * step).sum(axis=1)
        return jnp.clip(parameters, *terms.box) if terms.is_bounded else parameters

    def is_close(point: _Point) -> Array:
        return point.decrement < settings.tolerance * point.misfit + settings.floor

    def is_going(state: tuple[Any, ...]) -> Array:
        count, point, _, damping, _ = state
        return (count == 0) | (~is_close(point) & (damping < MOST_DAMPING) & jnp.isfinite(point.cost))

    def advance(state: tuple[Any, ...]) -> tuple[Any, ...]:
        """The first round takes no step, and so evaluates the start. The model is then compiled only once."""
        count, point, scale, damping, growth = state
        step, _ = _step(point.metric + jnp.diag(damping * scale), point.gradient, point.room, terms.is_bounded)
        trial = _evaluate(terms, basis, moved(point, jnp.where(count > 0, step, 0)), variant)
        promised = -(step * (point.gradient + (point.metric * step).sum(axis=1) / 2)).sum()
        gain = point.cost - trial.cost
        # Near the bottom a gain is lost in rounding, and only the decrement can still tell.
        is_finer = (point.decrement < ARRIVED * point.misfit) & (trial.decrement < point.decrement / 2)
        is_taken = ((gain > 0) | is_finer) & jnp.isfinite(trial.cost + trial.decrement)
        eased = jnp.where(is_finer | (count == 0), 1 / 3, jnp.maximum(1 / 3, 1 - (2 * gain / promised - 1) ** 3))
        point = jax.tree.map(partial(jnp.where, is_taken), trial, point)
        damping = jnp.where(is_taken, damping * jnp.minimum(eased, 2), jnp.maximum(damping, 1e-14) * growth)
        return (
            count + 1,
            point,
            jnp.maximum(scale, jnp.diag(point.metric)),
            damping,
            jnp.where(is_taken, 4.0, 2 * growth),
        )

    zeros, endless = jnp.zeros_like(start), jnp.array(jnp.inf)
    blank = _Point(start, endless, zeros, jnp.diag(zeros), jnp.stack([zeros] * 2), zeros, zeros, endless, zeros[0])
    state = (jnp.array(0), blank, zeros, jnp.array(3 * FIRST_DAMPING), jnp.array(4.0))
    state = lax.while_loop(lambda state: is_going(state) & (state[0] <= settings.rounds), advance, state)
    point = state[1]
    is_reached = is_close(point) | (
        point.decrement < ARRIVED * jnp.where(is_going(state), 0, jnp.maximum(point.misfit, 1))
    )
    last = moved(point, point.newton * (abs(point.newton).max() < 1))  # it goes unchecked, so it must be short
    if terms.is_bounded:
        last = jnp.select([point.pinned < 0, point.pinned > 0], list(terms.box), last)
    is_flat = ((jnp.diag(point.metric) < FLAT) & (point.pinned == 0)).any()
    parameters = jnp.where(is_reached, last, point.parameters)
    return Solutions(parameters, point.cost, point.metric, is_reached & ~is_flat, ~is_going(state))


def _evaluate(terms: Terms, basis: Array, parameters: Array, variant: Any) -> _Point:
    (z, log_sd), (of_z, of_sd) = differentiated(terms, basis, parameters, variant)
    gradient, metric = (of_z * z).sum(axis=1), _gram(of_z)
    room = (terms.box - parameters) / abs(jnp.diag(basis))
    if log_sd.size:
        gradient, metric = gradient + of_sd.sum(axis=1), metric + _gram(of_sd)
        room *= jnp.where(of_sd.any(axis=1), APPROACH, 1)
    newton, pinned = _step(metric, gradient, room, terms.is_bounded)
    # A parameter that others push onto a bound, against its own gradient, is not yet at rest.
    strain = jnp.where(pinned * gradient > 0, gradient**2 / jnp.diag(metric), 0).sum()
    squares, decrement = (z**2).sum(), abs((gradient * newton).sum()) + strain
    return _Point(
        parameters, squares / 2 + log_sd.sum(), gradient, metric, room, newton, pinned, decrement, squares / z.size
    )


def differentiated(terms: Terms, basis: Array, parameters: Array, variant: Any) -> Any:
    """(z, log sd), and their derivatives with a row for each column of the basis."""

    def along(direction: Array) -> Any:
        return jax.jvp(lambda each: terms(each, variant), (parameters,), (direction,))

    return jax.vmap(along, out_axes=(None, 0))(basis.T)


def _gram(rows: Array) -> Array:
    return (rows[:, None] * rows).sum(axis=-1) if len(rows) <= 4 else rows @ rows.T


def _step(metric: Array, gradient: Array, room: Array, is_bounded: bool) -> tuple[Array, Array]:
    """The least of the quadratic, with whatever would leave the box pinned to its wall."""
    metric = metric + jnp.diag(1e-15 * jnp.diag(metric) + 1e-300)
    if not is_bounded:
        return _eliminate(metric, -gradient), jnp.zeros_like(gradient)

    def pin(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        step, pinned = state
        pinned = jnp.select([step < room[0], step > room[1]], [-1.0, 1.0], pinned)
        is_free, fixed = pinned == 0, jnp.select([pinned < 0, pinned > 0], list(room), 0)
        reduced = jnp.where(is_free & is_free[:, None], metric, jnp.eye(len(step)))
        return _eliminate(reduced, jnp.where(is_free, -gradient - (metric * fixed).sum(axis=1), fixed)), pinned

    step, pinned = lax.fori_loop(0, 3, pin, (-gradient / jnp.diag(metric) * 1e-6, jnp.zeros_like(gradient)))
    return jnp.clip(step, *room), pinned


def _eliminate(matrix: Array, vector: Array) -> Array:
    """Gauss-Jordan, which needs no pivoting for a positive definite matrix."""
    index = jnp.arange(len(vector))

    def sweep(k: Array, table: Array) -> Array:
        row = table[k] / table[k, k]
        return jnp.where(index[:, None] == k, row, table - table[:, k, None] * row)

    table = jnp.column_stack([matrix, vector])
    return lax.fori_loop(0, len(vector), sweep, table, unroll=len(vector) <= MAX_UNROLLED)[:, -1]

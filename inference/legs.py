"""Compiled chains, run a leg at a time.

Ctrl-C can't reach into compiled code, so each leg lasts a fraction of a second. Between legs a chain's whole state is
one vector, its memory. Where the legs end changes no draw, and one program serves any number of draws.
"""

from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from slopewise.inference.chains import Plan, Record
from slopewise.models.devices import across_devices, map_rows
from slopewise.models.numerics import Array, Floats, chunk_rows
from slopewise.models.threads import watcher
from slopewise.models.traced import is_key

WARMUP = 300
LEG_SECONDS = 0.4
FIRST_STEPS, MAX_STEPS, MAX_RECORDED_VALUES = 8, 4096, 2**20
# A memory has room for this many values for each parameter, and this many more.
EACH, SPARE = 12, 40


class Leg(NamedTuple):
    """A chain has `done` so many steps, and now takes `steps` more."""

    attempt: int
    done: int
    steps: int


def journey(kernel: Callable[..., Any], target: Any, plan: Plan, starts: Floats, keys: Array) -> Record:
    """The steps that the plan keeps, after the warm-up. `kernel(target, leg, memory)` is compiled, and calls `walk`.

    A draw counts as divergent if any step on the way to it was.
    """
    total, kept, diverged = WARMUP + plan.length * plan.stride, [], []

    def percents() -> Iterator[int]:
        memories = list(np.hstack([keys, starts, np.zeros((len(starts), (EACH - 1) * starts.shape[1] + SPARE))]))
        done, steps = 0, FIRST_STEPS
        while done < total:
            leg, began = Leg(plan.attempt, done, min(steps, total - done, _room(memories[0]))), perf_counter()
            found: list[tuple[Array, Record]] = across_devices(kernel, (target, leg), memories)
            memories, records = [memory for memory, _ in found], [each for _, each in found]
            index = np.arange(done, done + leg.steps) - WARMUP
            rows = np.flatnonzero((index >= 0) & ((index + 1) % plan.stride == 0))
            kept.append(jax.tree.map(partial(_rows_of_each, rows), *records))
            diverged.append(np.array([stats["diverging"][: leg.steps] for _, stats in records]))
            yield from range(100 * done // total, 100 * (done + leg.steps) // total)
            done, steps = done + leg.steps, max(int(leg.steps * LEG_SECONDS / (perf_counter() - began)), 1)

    for _ in watcher.get()(percents(), 100):
        pass
    values, stats = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *kept)
    on_the_way = np.hstack(diverged)[:, WARMUP:].reshape(len(starts), plan.length, plan.stride)
    return values, stats | {"diverging": on_the_way.any(axis=2)}


def placed(place: Callable[..., Any], coordinates: Any, positions: Any, stats: dict[str, Array]) -> Record:
    """A journey's record in the model's parameters. `place(coordinates, rows)` is compiled, and gives those and the
    log Jacobians. `positions` is a pytree, whose last leaf has the parameters along its last axis."""
    rows, shape = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), positions), stats["lp"].shape
    values, log_jacobians = map_rows(place, (coordinates,), rows, chunk_rows(jax.tree.leaves(rows)[-1].shape[1]))
    return values.reshape(*shape, -1), stats | {"lp": stats["lp"] - log_jacobians.reshape(shape)}


def start_of(memory: Array) -> tuple[Array, Array]:
    """The start and the key, which only the first leg's memory holds."""
    key = jax.random.wrap_key_data(memory[:2].astype(jnp.uint32), impl="threefry2x32")
    return memory[2 : 2 + _parameters(memory)], key


def walk[State](
    leg: Leg, memory: Array, step: Callable[[State], State], record: Callable[[State], Record], first: State
) -> tuple[Array, Record]:
    """The next memory, and a record of each step. The first leg goes from `first`. For use in compiled code."""

    def advance(i: Array, carry: tuple[State, Record]) -> tuple[State, Record]:
        state, store = step(carry[0]), partial(lax.dynamic_update_index_in_dim, index=i, axis=0)
        return state, jax.tree.map(store, carry[1], record(state))

    flat, unravel = ravel_pytree(_plain(first))
    state = jax.tree.map(_like, first, unravel(jnp.where(leg.done == 0, flat, memory[: len(flat)])))
    records = jax.tree.map(lambda leaf: jnp.zeros((_room(memory), *leaf.shape), leaf.dtype), record(state))
    state, records = lax.fori_loop(0, leg.steps, advance, (state, records))
    return jnp.append(ravel_pytree(_plain(state))[0], memory[len(flat) :]), records


def _parameters(memory: Array) -> int:
    return (len(memory) - 2 - SPARE) // EACH


def _room(memory: Array) -> int:
    return min(MAX_STEPS, MAX_RECORDED_VALUES // _parameters(memory))


def _rows_of_each(rows: Array, *chains: Array) -> Array:
    return np.array([each[rows] for each in chains])


def _plain[State](state: State) -> State:
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if is_key(leaf) else leaf, state)


def _like(original: Array, leaf: Array) -> Array:
    return jax.random.wrap_key_data(leaf, impl="threefry2x32") if is_key(original) else leaf

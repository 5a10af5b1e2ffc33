"""Exact Hamiltonian Monte Carlo, reflected off the bounds (Pakman & Paninski 2014, arXiv:1208.4118).

In a Gaussian a particle moves on an ellipse, so the time to each bound has a closed form. There is no step size.

Bounds that leave only a sliver of the Gaussian would take thousands of bounces. So each step first draws a noisy
measurement of each coefficient, somewhat coarser than its posterior. Given those, the target is again a cut
Gaussian, but one about the size of the sliver. Forgetting them leaves the posterior, as in any Gibbs sampler.

With scatter, or with priors that are not Gaussian, that Gaussian is only near the target. The move is then
accepted or rejected on the NumPyro model's own density, and the scatter takes Metropolis steps between moves.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from slopewise.inference.chains import Record, converge
from slopewise.inference.conditional import conditionals
from slopewise.inference.draws import CHAINS, Draws
from slopewise.inference.interior import interior, stiffened
from slopewise.inference.legs import Leg, journey, start_of, walk
from slopewise.inference.scatter_axis import ScatterAxis, knot_position, survey
from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.inference.stand_in import stand_in
from slopewise.models import Model
from slopewise.models.numerics import Array, compiled, on_device
from slopewise.models.seeds import stream

STRIDES = (1, 3, 10)
# The noisy measurements' precision, as a share of the barriers'. More means fewer bounces but shorter moves.
FIRMNESS = 0.25
# A path is dropped after this many bounces for each coefficient. Its reverse would be too, so balance holds.
MAX_BOUNCES = 1000
WIDE_SHARE, WIDER = 0.3, 3.0
SCATTER_STEPS = (2.4, 0.8, 2.4, 0.25)


class Well(NamedTuple):
    """At one scatter, the log density falls from `optimum` by `pull·δ + |root @ δ|² / 2`.

    The measurements have sd `1 / stiffness`. Given them, the covariance is `cov = spread @ spreadᵀ`.
    """

    optimum: Array
    pull: Array
    root: Array
    stiffness: Array
    spread: Array
    cov: Array

    def log_density(self, x: Array) -> Array:
        offset = x - self.optimum
        return -self.pull @ offset - jnp.square(self.root @ offset).sum() / 2


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Target:
    """`wells` has a leading axis over the knots of `axis`. With no `model`, the one well is the posterior itself."""

    wells: Well
    lower: Array
    upper: Array
    axis: ScatterAxis | None
    model: Model | None
    is_approximate: bool = field(metadata={"static": True})


class State(NamedTuple):
    """`v` is the scatter's coordinate, with shape (1,), or (0,) if there is none."""

    x: Array
    v: Array
    key: Array
    acceptance: Array
    bounces: Array


def hmc(model: Model, draws: int, seed: int, thinning: int = 1) -> Draws:
    priors = model.priors
    guide, peaks = stand_in(model)
    problem = guide if priors.not_conjugate else LeastSquares.of(model.data, priors)
    knots, axis, scatters = survey(guide, priors.scatter)
    slices = conditionals(problem, knots)
    offset, stiffness = interior(slices, problem.lower, problem.upper)
    spread = np.linalg.inv(stiffened(slices.root, stiffness * FIRMNESS**0.5))
    wells = Well(slices.optimum, slices.pull, slices.root, stiffness * FIRMNESS**0.5, spread, spread @ spread.mT)
    is_exact = axis is None and not priors.not_conjugate
    target = Target(
        wells, problem.lower, problem.upper, axis, None if is_exact else model.padded, bool(priors.not_conjugate)
    )
    rng, middle = stream(seed, "hmc"), len(knots) // 2
    centre, moves = (
        (slices.optimum + offset)[middle],
        rng.uniform(-2, 2, (CHAINS, len(priors.coefficients))) @ spread[middle].T,
    )
    room = priors.bounds - slices.optimum[middle]
    # Chains start apart, each at most halfway to any bound.
    crowding = np.maximum(moves / (room[1] - offset[middle]), moves / (room[0] - offset[middle])).max(
        axis=1, keepdims=True
    )
    starts = np.hstack([centre + moves / np.maximum(2 * crowding, 1), scatters])
    thinning *= 3 if target.is_approximate else 1  # its moves are shorter, and more are rejected
    strides = [stride * thinning for stride in STRIDES]
    return converge(partial(journey, _leg, on_device(target)), starts, rng, draws, strides, peaks)


@compiled
def _leg(target: Target, leg: Leg, memory: Array) -> tuple[Array, Record]:
    def record(state: State) -> Record:
        stats = {"acceptance_rate": state.acceptance, "n_steps": state.bounces, "diverging": jnp.array(False)}
        return _parameters(target, state.x, state.v)[0], stats

    start, key = start_of(memory)
    x, v = jnp.split(start, [len(target.lower)])
    return walk(leg, memory, partial(_step, target), record, State(x, v, key, jnp.array(1.0), jnp.array(0)))


def _parameters(target: Target, x: Array, v: Array) -> tuple[Array, Array]:
    """The model's parameters, and the log Jacobian of the scatter's coordinate."""
    if target.axis is None:
        return x, 0.0
    scatter, log_slope = target.axis.at(v[0])
    return jnp.append(x, scatter), log_slope


def _step(target: Target, state: State) -> State:
    def log_density(x: Array, v: Array) -> Array:
        assert target.model is not None
        values, log_jacobian = _parameters(target, x, v)
        return target.model.log_posterior(values) + log_jacobian

    key, for_normals, for_uniforms = jax.random.split(state.key, 3)
    x, v, p = state.x, state.v, len(state.x)
    noise, kick, jumps = jnp.split(jax.random.normal(for_normals, (2 * p + len(SCATTER_STEPS),)), [p, 2 * p])
    duration, mood, chance, *chances = jax.random.uniform(for_uniforms, (3 + len(SCATTER_STEPS),))
    knot = 0 if target.axis is None else jnp.rint(knot_position(v[0])).astype(int)
    well = jax.tree.map(lambda leaf: leaf[knot], target.wells)

    # Where the well may have the wrong shape, moves are shorter. Some take a wider well, or a chain would stick
    # in any tail that the well underrates.
    width = jnp.where(mood < WIDE_SHARE, WIDER, 1.0) if target.is_approximate else 1.0
    turn = duration**2 / width if target.is_approximate else 0.8 + 0.4 * duration
    offset = x - well.optimum
    centre = well.spread @ ((well.stiffness * (well.stiffness * offset + width * noise) - well.pull) @ well.spread)
    room = target.lower - well.optimum, target.upper - well.optimum
    offset, bounces = _travel(well.cov, centre, *room, offset, well.spread @ (width * kick), turn)
    proposed = jnp.clip(well.optimum + offset, target.lower, target.upper)
    acceptance = jnp.where(bounces < MAX_BOUNCES * p, 1.0, 0.0)
    if target.model is None:
        return State(jnp.where(chance < acceptance, proposed, x), v, key, acceptance, bounces)

    before, after = log_density(x, v), log_density(proposed, v)
    gain = after - before - (well.log_density(proposed) - well.log_density(x)) / width**2
    acceptance *= jnp.nan_to_num(jnp.exp(jnp.minimum(gain, 0)))
    x, height = jnp.where(chance < acceptance, proposed, x), jnp.where(chance < acceptance, after, before)
    if target.axis is not None:
        for jump, chance in zip(jumps * np.array(SCATTER_STEPS), chances, strict=True):
            there = log_density(x, v + jump)
            moves = jnp.log(chance) < there - height
            v, height = jnp.where(moves, v + jump, v), jnp.where(moves, there, height)
    return State(x, v, key, acceptance, bounces)


def _travel(
    cov: Array, centre: Array, lower: Array, upper: Array, x: Array, velocity: Array, turn: Array
) -> tuple[Array, Array]:
    """Follow `centre + (x − centre) cos t + velocity sin t`, bouncing off the bounds, and count the bounces.

    Times are held as τ = tan(t / 2), so that no step needs trigonometry. `turn` is the whole journey's.
    """

    def time_to(gap: Array, speed: Array, beyond: Array) -> Array:
        """The first positive root of gap + 2 speed τ − (2 beyond − gap) τ², in the form that does not cancel."""
        fall = 2 * beyond - gap
        radical = jnp.sqrt(speed**2 + gap * fall)
        time = jnp.where(speed < 0, gap, speed + radical) / jnp.where(speed < 0, radical - speed, fall)
        return jnp.where((time >= 0) & (gap < jnp.inf), time, jnp.inf)

    def bounce(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        x, velocity, left, count = state
        arm = x - centre
        down, up = time_to(x - lower, velocity, arm), time_to(upper - x, -velocity, -arm)
        k = jnp.minimum(down, up).argmin()
        time = jnp.minimum(jnp.minimum(down[k], up[k]), left)
        sin = 2 * time / (1 + time**2)
        x = jnp.clip(x + sin * (velocity - time * arm), lower, upper)
        velocity -= sin * (arm + time * velocity)
        velocity -= 2 * velocity[k] / cov[k, k] * cov[k]
        return x, velocity, (left - time) / (1 + left * time), count + 1

    start = x, velocity, turn, jnp.array(-1)
    x, _, _, count = lax.while_loop(lambda state: (state[2] > 0) & (state[3] < MAX_BOUNCES * len(x)), bounce, start)
    return x, count

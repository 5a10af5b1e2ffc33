"""Independent draws from a Gaussian cut to a box, by minimax tilting (Botev 2017, arXiv:1603.04166).

Coefficients are proposed one at a time, last first, each from a cut normal given the others. Each of those
normals is shifted (tilted) so that the largest ratio of target to proposal is as small as it can be.
Accepting in proportion to that ratio gives the target.

At the saddle point each proposal's mean is the point itself. So the saddle maximises a concave function of
the point alone: the log target plus each proposal's surprise at its own mean, which acts as a barrier.

Points are offsets from the constrained optimum, in units of each coefficient's conditional sd.
"""

from functools import partial, reduce
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from slopewise.inference import cut_normal
from slopewise.inference.conditional import Conditional
from slopewise.inference.solvers.triangular import dot, solve_upper, upper_factor
from slopewise.inference.tabulation import BATCH
from slopewise.models.devices import map_rows
from slopewise.models.numerics import FEW, Array, compiled

MAX_STEPS = 200


class Box(NamedTuple):
    """The target: exp(−pull·x − |root @ x|² / 2) on [lower, upper]. `root` has a unit diagonal."""

    root: Array
    pull: Array
    lower: Array
    upper: Array

    def log_density(self, x: Array) -> Array:
        z = (self.root * x).sum(axis=1)
        return -dot(self.pull, x) - dot(z, z) / 2


class Proposal(NamedTuple):
    """Coordinate k is drawn from a cut normal about `centre[k] − root[k] @ later coordinates`.

    Coefficient j is `origin[j] + x[place[j]] / unit[j]`. `log_ratio` is the most by which the box's log density
    exceeds the proposal's.
    """

    box: Box
    centre: Array
    log_ratio: Array
    origin: Array
    place: Array
    unit: Array


class Envelope(NamedTuple):
    """A tilted proposal for a `Conditional`, scaled to lie above it everywhere. The other fields are as there."""

    optimum: Array
    root: Array
    log_mass: Array
    proposal: Proposal


class _Iterate(NamedTuple):
    x: Array
    centre: Array
    value: Array
    newton: Array
    gain: Array


def envelopes(conditionals: Conditional, lower: Array, upper: Array) -> Envelope:
    count = len(conditionals.root)
    return map_rows(_envelopes, (lower, upper), conditionals, 1 if count == 1 else BATCH)


@compiled
def _envelopes(lower: Array, upper: Array, conditionals: Conditional) -> Envelope:
    one = partial(_envelope, lower=lower, upper=upper)
    return jax.vmap(one)(conditionals) if len(lower) <= FEW else lax.map(one, conditionals)


@compiled
def propose(proposals: Proposal, variates: tuple[Array, Array]) -> tuple[Array, Array]:
    """Draws (p, m), and the log probability of accepting each.

    The variates are which proposal makes each draw, or one index for all, and then uniforms (p, m).
    """
    which, uniforms = variates
    p, box = len(uniforms), proposals.box

    def step(done: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        x, log_accept = state
        k = p - 1 - done
        row, pull, lower, upper, centre = (leaf[which, k] for leaf in (*box, proposals.centre))
        shift = (row.T * x).sum(axis=0) if len(which) > 1 or p <= FEW else row[0] @ x
        value, surprise = cut_normal.propose(centre - shift, lower, upper, uniforms[k])
        return x.at[k].set(value), log_accept + surprise - pull * value - (value + shift) ** 2 / 2

    start = jnp.zeros_like(uniforms), jnp.zeros_like(uniforms[0]) - proposals.log_ratio[which] - p * cut_normal.SLACK
    x, log_accept = (
        reduce(lambda state, k: step(k, state), range(p), start) if p <= FEW else lax.fori_loop(0, p, step, start)
    )
    offsets = jnp.take_along_axis(x, proposals.place[which].T, axis=0) / proposals.unit[which].T
    return proposals.origin[which].T + offsets, log_accept


def _envelope(conditional: Conditional, lower: Array, upper: Array) -> Envelope:
    optimum, pull, root, log_mass = conditional
    lower, upper = lower - optimum, upper - optimum
    order = _tightest_last(conditional, lower, upper)
    ordered_root = upper_factor(root[:, order])
    unit, place = jnp.diag(ordered_root), jnp.argsort(order)
    box = Box(ordered_root / unit, pull[order] / unit, lower[order] * unit, upper[order] * unit)
    saddle = _saddle(box)
    centre = saddle.centre + (jnp.triu(box.root, 1) * saddle.x).sum(axis=1)
    proposal = Proposal(box, centre, saddle.value, optimum, place, unit[place])
    return Envelope(optimum, root, log_mass + saddle.value, proposal)


def _tightest_last(conditional: Conditional, lower: Array, upper: Array) -> Array:
    """An order that proposes first the coefficient whose own bounds narrow it most.

    A tilt can shift a proposal but not narrow it, so in the other order few would be accepted.
    """
    spread = solve_upper(conditional.root, jnp.eye(len(lower)))
    sd = jnp.sqrt((spread**2).sum(axis=1))
    centre = -(spread * (spread.T * conditional.pull).sum(axis=1)).sum(axis=1)
    return jnp.argsort(-cut_normal.moments(centre / sd, lower / sd, upper / sd).variance)


def _saddle(box: Box) -> _Iterate:
    """Newton's method from just inside the optimum, halving any step that does not gain."""

    def search(state: tuple[_Iterate, Array, Array]) -> tuple[_Iterate, Array, Array]:
        best, fraction, count = state
        room = jnp.where(best.newton > 0, box.upper - best.x, best.x - box.lower) / abs(best.newton)
        trial = _iterate(box, best.x + fraction * jnp.minimum(1, 0.9 * room.min()) * best.newton)
        # The last steps gain less than the value's rounding error, but still shrink the gradient.
        gained = (trial.value > best.value) | ((best.gain < 1e-6) & (trial.gain < best.gain))
        best = jax.tree.map(lambda new, old: jnp.where(gained, new, old), trial, best)
        return best, jnp.where(gained, 1.0, fraction / 2), count + 1

    def unsettled(state: tuple[_Iterate, Array, Array]) -> Array:
        best, fraction, count = state
        return (best.gain > 1e-14) & (fraction > 1e-6) & (count < MAX_STEPS)

    inset = 1 / (abs(box.pull) + jnp.sqrt((box.root**2).sum(axis=0)) + 2 / (box.upper - box.lower))
    start = jnp.clip(0.0, box.lower + inset, box.upper - inset)
    unvisited = _Iterate(start, start, jnp.array(-jnp.inf), jnp.zeros_like(start), jnp.array(jnp.inf))
    return lax.while_loop(unsettled, search, (unvisited, 1.0, 0))[0]


def _iterate(box: Box, x: Array) -> _Iterate:
    centre, moments = cut_normal.centre_for_mean(x, box.lower, box.upper)
    z = (box.root * x).sum(axis=1)
    gradient = moments.push - box.pull - (box.root * z[:, None]).sum(axis=0)
    # The Hessian is −(rootᵀ root + barrier²). Factoring the stack avoids squaring the condition number.
    barrier = jnp.sqrt(moments.squeeze / moments.variance)
    root = upper_factor(jnp.vstack([box.root, jnp.diag(barrier)]))
    newton = solve_upper(root, solve_upper(root.T[::-1, ::-1], gradient[::-1])[::-1])
    return _Iterate(x, centre, box.log_density(x) + moments.surprise.sum(), newton, dot(newton, gradient))

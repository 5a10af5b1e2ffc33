"""The chance that many correlated normals all lie below their limits.

Each is drawn within its limit given the earlier ones (Genz 1992), from a proposal tilted as in Botev 2017
(arXiv:1603.04166). The draws come from fixed quasi-random points, so the result is a smooth function.
"""

from functools import cache

import jax.numpy as jnp
from jax import lax
from jax.scipy.special import ndtri

from slopewise.models.effects.normal_tail import hazard, log_cdf
from slopewise.models.numerics import Array, Floats

MAX_NEWTON_STEPS = 40
FEW_LIMITS = 4
# Below this many sds the distribution function underflows, and the tail is taken for an exponential.
FAR = -12.0


def log_orthant(limits: Array, root: Array, points: int) -> Array:
    """log P(root @ z < limits) for unit normals z, a lower-triangular root (d, d), and a power of two of points."""
    limits, root = limits / jnp.diag(root), root / jnp.diag(root)[:, None]
    tilts = _tilts(*lax.stop_gradient((limits, root)))

    def draw(carry: tuple[Array, Array], row: tuple[Array, ...]) -> tuple[tuple[Array, Array], None]:
        (room, log_weight), (k, column, tilt, uniform) = carry, row
        z = tilt + _below(room[k] - tilt, uniform)
        return (room - column[:, None] * z, log_weight + log_cdf(room[k] - tilt) + tilt * (tilt / 2 - z)), None

    start = jnp.tile(limits[:, None], points), jnp.zeros(points)
    rows = jnp.arange(len(root) - 1), root.T[:-1], tilts[:-1], _uniforms(len(root), points)[:-1].astype(root.dtype)
    (room, log_weight), _ = lax.scan(draw, start, rows, unroll=len(root) <= FEW_LIMITS)
    log_weight += log_cdf(room[-1])
    highest = lax.stop_gradient(log_weight.max())
    return highest + jnp.log(jnp.exp(log_weight - highest).mean())


def _below(limit: Array, uniform: Array) -> Array:
    near = jnp.maximum(limit, FAR)
    z = ndtri(uniform * jnp.exp(log_cdf(near)))
    return jnp.where(limit < FAR, limit + (z - near) * FAR / jnp.minimum(limit, FAR), z)


def _tilts(limits: Array, root: Array) -> Array:
    """Botev's saddle point. In terms of each tilted limit t, it solves t + (I − root rootᵀ) hazard(t) = limits."""
    identity = jnp.eye(len(root))
    coupling = identity - root @ root.T

    def newton(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        t, _, count = state
        rate = hazard(t)
        bend = jnp.where(t < -100, 1 - t**-2, rate * (t + rate))
        step = _solve(identity - coupling * bend, limits - t - coupling @ rate)
        return t + step, (abs(step) > 1e-5 * (1 + abs(t))).any(), count + 1

    t, _, _ = lax.while_loop(lambda state: state[1] & (state[2] < MAX_NEWTON_STEPS), newton, (limits, True, 0))
    return jnp.nan_to_num(hazard(t) @ (identity - root))


def _solve(matrix: Array, vector: Array) -> Array:
    """A small system comes with many others, and is written out. It is a scaled definite one, so needs no pivots."""
    if len(vector) > FEW_LIMITS:
        return jnp.linalg.solve(matrix, vector)
    rows = [[*row, value] for row, value in zip(matrix, vector, strict=True)]
    for k in range(len(rows)):
        pivot = [each / rows[k][k] for each in rows[k]]
        rows = [[each - row[k] * other for each, other in zip(row, pivot, strict=True)] for row in rows]
        rows[k] = pivot
    return jnp.stack([row[-1] for row in rows])


@cache
def _uniforms(dimensions: int, points: int) -> Floats:
    from scipy.stats import qmc

    return qmc.Sobol(dimensions, bits=points.bit_length() - 1, rng=0).random(points).T + 0.5 / points

"""The likelihood where a covariance ties the y together.

Given the measured x, the y are still jointly Gaussian. Errors in x add to the diagonal by amounts that depend on the
slope, so each evaluation needs a factorisation of its own.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular

from slopewise.models.data import Data
from slopewise.models.effects.effects import Effects
from slopewise.models.effects.normal_tail import LOG_ROOT_TAU
from slopewise.models.effects.orthant import log_orthant
from slopewise.models.effects.parameters import Parameters
from slopewise.models.effects.pointwise import UNBOUNDED, Setting
from slopewise.models.numerics import Array

ORTHANT_POINTS = 256


class Whitened(NamedTuple):
    """With the detections first. `z` holds their standardised residuals, and zero for the limits."""

    sides: Array
    gap: Array
    root: Array
    z: Array
    log_density_of_x: Array


def whiten(data: Data, effects: Effects, parameters: Parameters) -> Whitened:
    assert effects.cov is not None
    setting = Setting.of(data, effects, parameters)
    gap, variance, log_density = (
        jnp.broadcast_to(each, (1, 1, len(data.y))).ravel() for each in setting.predict([*effects.errors.sd[:-1], 0.0])
    )
    sides, cov = jnp.zeros_like(gap), jnp.diag(variance) + effects.cov
    if effects.sides is not None:
        order = jnp.argsort(abs(effects.sides), stable=True)
        sides, gap, cov = effects.sides[order], gap[order], cov[order][:, order]
    root = jnp.linalg.cholesky(cov)
    return Whitened(sides, gap, root, solve_triangular(root, gap, lower=True) * (sides == 0), log_density)


def log_likelihood(data: Data, effects: Effects, parameters: Parameters) -> Array:
    """The density of the detections, times the chance, given those, that all the limits hold."""
    sides, gap, root, z, log_density_of_x = whiten(data, effects, parameters)
    total = (log_density_of_x - z**2 / 2 - (sides == 0) * (jnp.log(jnp.diag(root)) + LOG_ROOT_TAU)).sum()
    if not effects.most_limits:
        return total
    last = slice(-effects.most_limits, None)
    sides, room, root = sides[last], gap[last] - root[last] @ z, root[last, last]
    # Any detection among these last rows becomes a limit that is sure to hold.
    root = jnp.outer(sides, sides) * root + jnp.diag(sides == 0)
    return total + log_orthant(jnp.where(sides == 0, UNBOUNDED, sides * room), root, ORTHANT_POINTS)


def given_the_rest(data: Data, effects: Effects, parameters: Parameters) -> Array:
    """Each point's log-likelihood given all the others, where none is a limit."""
    _, _, root, z, log_density_of_x = whiten(data, effects, parameters)
    inverse = solve_triangular(root, jnp.eye(len(z)), lower=True)
    precision = jnp.square(inverse).sum(axis=0)
    return log_density_of_x - ((z @ inverse) ** 2 / precision - jnp.log(precision)) / 2 - LOG_ROOT_TAU

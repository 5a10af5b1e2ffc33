"""A first-order pass over many targets that share one matrix: ADMM (Boyd et al. 2011).

An iteration is one matrix product for the whole batch. A well-conditioned problem reaches full precision in
about thirty.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.linalg import solve_triangular

from slopewise.models.numerics import Array, Floats, compiled, on_device

RELAXATION = 1.6
ROUND, MAX_ROUNDS = 4, 40
# No coefficient's variance may be inflated by the others beyond this factor. Past it, ADMM is slow.
MAX_INFLATION = 20
BATCH = 256
SETTLED = 1e-14


class Admm(NamedTuple):
    """The x-step is `target @ gain + v @ blend`: the optimum with each coefficient also drawn toward v."""

    gain: Array
    blend: Array
    lower: Array
    upper: Array

    @classmethod
    def of(cls, root: Floats, lower: Floats, upper: Floats) -> Self | None:
        """None if the problem is too ill-conditioned. `root` has columns of about unit length."""
        variances = np.square(solve_triangular(root, np.eye(len(root)))).sum(axis=1)
        if not variances.max() < MAX_INFLATION:
            return None
        # Each coefficient's penalty is its marginal precision, which one dominant direction does not sway.
        inverse = np.linalg.inv(root.T @ root + np.diag(1 / variances))
        return on_device(cls(root @ inverse, inverse / variances[:, None], lower, upper))

    def approach(self, targets: Floats) -> Floats:
        """Points within the bounds, shape (m, p)."""
        batches = np.resize(targets, (-(-len(targets) // BATCH), BATCH, targets.shape[1]))
        return np.vstack([_iterate(self, batch) for batch in batches])[: len(targets)]


@compiled
def _iterate(admm: Admm, targets: Array) -> Array:
    drive = targets @ admm.gain
    enough = SETTLED * abs(drive).sum(axis=1)

    def inside(state: Array) -> Array:
        return jnp.clip(state, admm.lower, admm.upper)

    def step(_: int, state: Array) -> Array:
        return state + RELAXATION * (drive + (2 * inside(state) - state) @ admm.blend - inside(state))

    def one_round(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        state, _, count = carry
        before = lax.fori_loop(0, ROUND - 1, step, state, unroll=True)
        state = step(0, before)
        return state, (abs(state - before) > enough[:, None]).any(), count + 1

    return inside(lax.while_loop(lambda carry: carry[1] & (carry[2] < MAX_ROUNDS), one_round, (drive, True, 0))[0])

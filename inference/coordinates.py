"""Coordinates in which a linear model's posterior is close to a unit normal, whatever the units or bounds.

The map is one to one and its Jacobian enters the density, so it sets how fast NUTS is, never what it samples.

The scatter comes first. A frame then centres, scales and softly confines the coefficients. It depends on the
scatter, which straightens the funnel that few points give.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from slopewise.inference.conditional import Conditional, conditionals
from slopewise.inference.draws import CHAINS
from slopewise.inference.interior import interior, stiffened
from slopewise.inference.scatter_axis import KNOTS, OPEN, ScatterAxis, confine, knot_position, survey
from slopewise.inference.sequential_frame import Limits, SequentialFrame, ridge_limits
from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.models import Prior
from slopewise.models.numerics import Array, Floats


class JointFrame(NamedTuple):
    """For many coefficients: one matrix product, and then each is confined by itself.

    Its bound is softened over `unit`, its sd given all the others, which is too little to bend a thin ridge.
    `spread` is triangular, and gives offsets from `centre` in those units.
    """

    centre: Array
    unit: Array
    spread: Array

    @classmethod
    def of(cls, slices: Conditional, problem: LeastSquares) -> Self:
        offset, stiffness = interior(slices, problem.lower, problem.upper)
        root = stiffened(slices.root, stiffness)
        unit: Array = 1 / np.hypot.reduce(root, axis=1)
        return cls(slices.optimum + offset, unit, np.linalg.inv(root * unit[:, None]))

    def coefficients(self, v: Array, limits: Limits | None) -> tuple[Array, Array]:
        """The coefficients at v, and the log Jacobian up to a constant."""
        steps, log_volume = self.spread @ v, jnp.log(jnp.diag(self.spread)).sum()
        if limits is None:
            return self.centre + self.unit * steps, log_volume + jnp.log(self.unit).sum()
        values, log_slopes = confine(steps, self.centre, self.unit, limits.lower, limits.upper)
        return values, log_volume + log_slopes.sum()


class Coordinates(NamedTuple):
    """`frames` has a leading axis over KNOTS, or of length one with no scatter."""

    frames: SequentialFrame | JointFrame
    limits: Limits | None
    scatter: ScatterAxis | None

    def parameters(self, v: Array) -> tuple[Array, Array]:
        """The parameters at v, and the log Jacobian up to a constant."""
        if self.scatter is None:
            return jax.tree.map(lambda leaf: leaf[0], self.frames).coefficients(v, self.limits)
        position = knot_position(v[-1])
        k = jnp.minimum(position.astype(int), len(KNOTS) - 2)
        frame = jax.tree.map(lambda leaf: leaf[k] + (position - k) * (leaf[k + 1] - leaf[k]), self.frames)
        coefficients, log_jacobian = frame.coefficients(v[:-1], self.limits)
        scatter, log_slope = self.scatter.at(v[-1])
        return jnp.append(coefficients, scatter), log_jacobian + log_slope


def chart(problem: LeastSquares, prior: Prior | None, rng: np.random.Generator) -> tuple[Coordinates, Floats]:
    """Coordinates for this problem, and dispersed starting points (CHAINS, parameters) in them."""
    scatters, axis, starts = survey(problem, prior)
    slices = conditionals(problem, scatters)
    limits = None
    if problem.is_bounded:
        middle = len(slices.root) // 2
        root = slices.root[middle]
        sd = np.linalg.norm(np.linalg.inv(root), axis=1)
        far = np.abs(slices.optimum[middle]) + OPEN * sd
        limits = ridge_limits(root, sd, np.maximum(problem.lower, -far), np.minimum(problem.upper, far))
    frames = SequentialFrame.of(slices, limits) if problem.is_small else JointFrame.of(slices, problem)
    return Coordinates(frames, limits, axis), np.hstack([rng.uniform(-2, 2, (CHAINS, len(problem.lower))), starts])

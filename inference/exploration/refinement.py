"""Newton's method from many starts, with derivatives from a stencil that adapts to the local width of the density.

The stencil spans about one sd, so it measures the width that a proposal needs, also on a plateau, at a bound or across
a step, where the exact Hessian is zero or undefined. These functions run in NumPy and under `jit` and `vmap`.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from slopewise.models.numerics import Array, namespace

# From points (m, d) to their log densities (m,), which are −∞ where undefined.
type LogDensity = Callable[[Array], Array]

STEP_LENGTHS = np.array([1 / 16, 1 / 4, 1, 4])
# Limits on the factor by which an axis of the stencil changes in one step.
MIN_FACTOR, MAX_FACTOR = 1 / 30, 6.0
# The decrease in log density that is assumed at a stencil point with no value.
UNDEFINED_DECREASE = 100.0
GAIN_TOLERANCE, FACTOR_TOLERANCE = 0.01, 1.5


class LocalGaussians(NamedTuple):
    """`points` (m, d), their `log_densities`, and `roots` (m, d, d), whose columns are each about one sd long."""

    points: Array
    log_densities: Array
    roots: Array

    def select(self, rows: Array) -> LocalGaussians:
        return LocalGaussians(*(each[rows] for each in self))

    def concatenate(self, other: LocalGaussians) -> LocalGaussians:
        return LocalGaussians(*map(np.concatenate, zip(self, other, strict=True)))

    @property
    def log_masses(self) -> Array:
        """By Laplace's approximation."""
        xp = namespace(self.points)
        return self.log_densities + xp.linalg.slogdet(self.roots)[1] + self.points.shape[1] * np.log(2 * np.pi) / 2


def compute_distances(gaussians: LocalGaussians, points: Array) -> Array:
    """Squared Mahalanobis distances, shape (gaussians, points)."""
    whitened = namespace(points).linalg.inv(gaussians.roots) @ (points.T - gaussians.points[..., None])
    return (whitened**2).sum(axis=1)


def take_newton_step(log_density: LogDensity, state: LocalGaussians, max_widths: Array) -> tuple[LocalGaussians, Array]:
    """Move each point to its best candidate, and update its root. Also returns which points have converged."""
    xp, (count, dimension) = namespace(state.points), state.points.shape
    stencil, values, gradient, curvature = _differentiate(log_density, state)
    roots, eigenvalues, axes, is_settled = _update_roots(state.roots, curvature, max_widths)
    newton = xp.matvec(state.roots @ axes, xp.vecmat(gradient, axes) / xp.maximum(eigenvalues, 1e-4))
    newton /= xp.maximum(abs(newton / max_widths).max(axis=1, keepdims=True), 1)
    trials = state.points[:, None] + STEP_LENGTHS[:, None] * newton[:, None]
    trial_values = log_density(trials.reshape(-1, dimension)).reshape(count, -1)
    candidates = xp.concatenate([state.points[:, None], stencil, trials], axis=1)
    # A candidate must gain more than rounding error, so that a point on a plateau stays where it is.
    values = xp.concatenate([state.log_densities[:, None], values, trial_values], axis=1)
    best = xp.arange(count), xp.argmax(values + 1e-6 * (np.arange(values.shape[1]) == 0), axis=1)
    has_converged = is_settled & (values[best] - state.log_densities < GAIN_TOLERANCE)
    return LocalGaussians(candidates[best], values[best], roots), has_converged


def update_widths(log_density: LogDensity, state: LocalGaussians, max_widths: Array) -> LocalGaussians:
    """Update the roots without moving the points. On a slope, the width is also limited by the gradient."""
    _, _, gradient, curvature = _differentiate(log_density, state)
    metric = curvature + gradient[:, :, None] * gradient[:, None] / 9
    return state._replace(roots=_update_roots(state.roots, metric, max_widths)[0])


def _differentiate(log_density: LogDensity, state: LocalGaussians) -> tuple[Array, Array, Array, Array]:
    """The stencil's points and values, then the gradient and minus the Hessian in the basis of `roots`."""
    xp, (count, dimension) = namespace(state.points), state.points.shape
    identity, (first, second) = np.eye(dimension), np.triu_indices(dimension, 1)
    offsets = np.vstack([identity, (identity[first] + identity[second]) / np.sqrt(2)])
    stencil = state.points[:, None] + np.vstack([offsets, -offsets]) @ state.roots.mT
    values = log_density(stencil.reshape(-1, dimension)).reshape(count, -1)
    changes = xp.where(xp.isfinite(values), values - state.log_densities[:, None], -UNDEFINED_DECREASE)
    forward, backward = xp.split(xp.clip(changes, -1e100, 1e100), 2, axis=1)
    directional = -(forward + backward)
    diagonal = directional[:, :dimension]
    mixed = directional[:, dimension:] - (diagonal[:, first] + diagonal[:, second]) / 2
    upper = (identity[first].T * mixed[:, None]) @ identity[second]
    return stencil, values, (forward - backward)[:, :dimension] / 2, diagonal[:, None] * identity + upper + upper.mT


def _update_roots(roots: Array, curvature: Array, max_widths: Array) -> tuple[Array, Array, Array, Array]:
    """The new roots, the absolute eigenvalues and the eigenvectors of `curvature`, and which roots barely changed."""
    xp = namespace(roots)
    eigenvalues, axes = xp.linalg.eigh(curvature)
    eigenvalues, rotated = abs(eigenvalues), roots @ axes
    factors = xp.clip(eigenvalues, MAX_FACTOR**-2, MIN_FACTOR**-2) ** -0.5
    # Where the density is far from quadratic, the full correction overshoots and the width oscillates.
    factors = xp.minimum(factors**0.75, 1 / xp.maximum(abs(rotated / max_widths[:, None]).max(axis=1), 1e-300))
    is_settled = (abs(xp.log(factors)) < np.log(FACTOR_TOLERANCE) / 2).all(axis=1)
    return rotated * factors[:, None], eigenvalues, axes, is_settled

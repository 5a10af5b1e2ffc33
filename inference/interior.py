"""A Gaussian of about the place and shape of a Gaussian cut to a box.

Each bound is replaced by a logarithmic barrier. For a coefficient pressed against its bound, the peak is then at
its mean, and the curvature is one over its variance. It only guides the chains, so it need not be precise.
"""

from typing import NamedTuple

import numpy as np

from slopewise.inference.conditional import Conditional
from slopewise.inference.solvers.triangular import solve_stacked, times, upper_stacked
from slopewise.models.numerics import Floats

MAX_STEPS = 100


class Interior(NamedTuple):
    """For each slice: the peak's offset from the optimum, and the square root of each barrier's curvature."""

    offset: Floats
    stiffness: Floats


def interior(slices: Conditional, lower: Floats, upper: Floats) -> Interior:
    """By Newton's method, from just inside the optimum."""
    lower, upper = lower - slices.optimum, upper - slices.optimum
    inset = 1 / (abs(slices.pull) + np.hypot.reduce(slices.root, axis=1) + 4 / (upper - lower))
    offset = np.clip(0.0, lower + inset, upper - inset)
    going = np.arange(len(offset))
    for _ in range(MAX_STEPS):
        x, root = offset[going], slices.root[going]
        below, above = x - lower[going], upper[going] - x
        gradient = 1 / below - 1 / above - slices.pull[going] - times(root.mT, times(root, x))
        stiff = stiffened(root, np.hypot(1 / below, 1 / above))
        whitened = solve_stacked(stiff.mT[:, ::-1, ::-1], gradient[:, ::-1])[:, ::-1]
        step = solve_stacked(stiff, whitened)
        crowding = np.maximum(-step / below, step / above).max(axis=1, keepdims=True)
        offset[going] += step / np.maximum(crowding / 0.7, 1)
        going = going[np.square(whitened).sum(axis=1) > 0.1]
        if not len(going):
            break
    return Interior(offset, np.hypot(1 / (offset - lower), 1 / (upper - offset)))


def stiffened(roots: Floats, stiffness: Floats) -> Floats:
    """A root of rootᵀ root + diag(stiffness²) for each, with a positive diagonal."""
    return upper_stacked(np.concatenate([roots, stiffness[..., None] * np.eye(roots.shape[1])], axis=1))

"""Least squares within a box by the active-set method (Lawson & Hanson 1974), for a batch of targets at once.

Each target moves from face to face of the box, and χ² never rises. A face is solved by QR, so nearly
duplicate columns cost no accuracy, and targets that share a matrix and a face share that factorisation.
"""

import numpy as np

from slopewise.inference.solvers.triangular import solve_stacked, times
from slopewise.models.numerics import Array, Floats

ROUNDING = 4 * np.finfo(float).eps
# The gathered columns of one batch hold at most this many values.
BATCH_VALUES = 2**21


def descend(roots: Floats, targets: Floats, lower: Floats, upper: Floats, start: Floats) -> tuple[Floats, Floats]:
    """The x (m, p) that minimise |root @ x − target|, and what is left of each target.

    `roots` has shape (m, p, p), or (1, p, p) if they share one, and columns of about unit length. The bounds have
    shape (m, p), and `start` lies within them. A target that does not settle is left where it had got to.
    """
    m, p = targets.shape
    if m > (size := max(BATCH_VALUES // p**2, 1)):
        parts = [
            descend(*(each[k : k + size] if len(each) > 1 else each for each in (roots, targets, lower, upper, start)))
            for k in range(0, m, size)
        ]
        return np.vstack([x for x, _ in parts]), np.vstack([left for _, left in parts])

    found, found_left = start.copy(), np.empty((m, p))
    x, pending, is_shared = start, np.arange(m), len(roots) == 1
    free, tried, least = (lower < x) & (x < upper), np.zeros((m, p), bool), np.full(m, np.inf)
    for _ in range(30 * p):
        optimum, left = _on_face(roots, free, targets - times(roots, x * ~free))
        x, blocked = _advance(x, np.where(free, optimum, x), lower, upper)
        free &= ~blocked
        arrived = ~blocked.any(axis=1)

        # Rounding can draw a coefficient off its bound for nothing, so each is tried once until χ² really falls.
        distance, noise = _length(left), ROUNDING * (_length(targets) + _length(x))
        gained = arrived & (distance < least - noise)
        tried &= ~gained[:, None]
        least = np.where(gained, distance, least)
        push = times(roots.mT, left)
        inward = np.where(x == lower, push, -push) * ~(free | tried)
        best, rows = inward.argmax(axis=1), np.arange(len(x))
        improvable = (inward[rows, best] > ROUNDING * distance) & (distance > noise)
        entering = arrived & improvable
        free[rows[entering], best[entering]] = tried[rows[entering], best[entering]] = True

        found[pending], found_left[pending] = x, left
        going = improvable | ~arrived
        if not going.any():
            break
        pending, x, free, tried, least, targets, lower, upper = (
            each[going] for each in (pending, x, free, tried, least, targets, lower, upper)
        )
        roots = roots if is_shared else roots[going]
    return found, found_left


def _advance(x: Floats, goal: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Array]:
    """Move toward the goal until a bound is in the way. Also says which are."""
    stop = np.clip(goal, lower, upper)
    outside = stop != goal
    room = np.divide(stop - x, goal - x, out=np.ones_like(x), where=outside)
    fraction = room.min(axis=1, keepdims=True)
    blocked = outside & (room == fraction)
    return np.where(blocked | (fraction == 1), stop, np.clip(x + fraction * (goal - x), lower, upper)), blocked


def _on_face(roots: Floats, free: Array, targets: Floats) -> tuple[Floats, Floats]:
    """The optimum of the free coefficients alone, and the part of each target that they can't reach."""
    if len(roots) == 1:
        keys = np.packbits(free, axis=1)
        _, first, which = np.unique(keys.view(f"V{keys.shape[1]}").ravel(), return_index=True, return_inverse=True)
    else:
        first = which = np.arange(len(free))
    counts = free[first].sum(axis=1)
    width = max(counts.max(), 1)
    # Smaller faces are filled up with held columns, which come last and are then dropped.
    order, used = np.argsort(~free[first], axis=1, kind="stable")[:, :width], np.arange(width) < counts[:, None]
    basis, triangle = np.linalg.qr(roots.mT[first[:, None] % len(roots), order].mT)
    basis = (basis * used[:, None]).take(which, axis=0)
    triangle = np.where(used[..., None], triangle, np.eye(width)).take(which, axis=0)

    parts = np.zeros((len(targets), width))
    # The second pass leaves the rest orthogonal to the face, even where it is tiny beside the target.
    for _ in range(2):
        more = np.einsum("mik,mi->mk", basis, targets)
        parts, targets = parts + more, targets - np.einsum("mik,mk->mi", basis, more)
    optimum = np.zeros_like(targets)
    np.put_along_axis(optimum, order[which], solve_stacked(triangle, parts), axis=1)
    return optimum, targets


def _length(vectors: Floats) -> Floats:
    return np.sqrt(np.einsum("mi,mi->m", vectors, vectors))

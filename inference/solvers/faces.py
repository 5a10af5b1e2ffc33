"""Least squares within a box, by trying each of its faces.

There are at most 3^p faces, so this suits a few coefficients. It has no iterations and no branches, so it
runs under `vmap`, and in NumPy on problems that lie along a last axis.
"""

from functools import reduce
from itertools import product
from typing import NamedTuple

import jax
import numpy as np

from slopewise.inference.solvers.triangular import back_substitute, dot, orthogonalise
from slopewise.models.numerics import Array, namespace
from slopewise.models.scalar_prior import Side


class Face(NamedTuple):
    """The optimum with some coefficients held at their bounds. `pull` is the gradient of χ²/2."""

    coefficients: list[Array]
    misfit: list[Array]
    pull: list[Array]
    violation: Array


def solve_in_box(
    root: Array, target: list[Array], lower: Array, upper: Array, sides: tuple[tuple[Side, ...], ...]
) -> Face:
    """Minimise |root @ x − target| over lower <= x <= upper. `sides` lists where each x may rest.

    The face is chosen by the optimality conditions, not by the lowest χ². Two values of χ² that differ
    by rounding would fix the optimum to only half its digits.
    """
    xp = namespace(root)

    def better(a: Face, b: Face) -> Face:
        return jax.tree.map(lambda x, y: xp.where(b.violation < a.violation, y, x), a, b)

    best = reduce(better, (_face(root, target, lower, upper, face) for face in product(*sides)))
    inside = [xp.clip(x, lower[k], upper[k]) for k, x in enumerate(best.coefficients)]
    return best._replace(coefficients=inside)


def _face(root: Array, target: list[Array], lower: Array, upper: Array, face: tuple[Side, ...]) -> Face:
    p, xp = len(face), namespace(root)
    held = {k: lower[k] if side == "lower" else upper[k] for k, side in enumerate(face) if side != "free"}
    free = [k for k in range(p) if k not in held]
    # With the free columns first, the later directions of the basis are those that the fit can't reach.
    order, unreached = [*free, *held], range(len(free), p)
    basis, ordered = orthogonalise([root[:, k] for k in order]) if held else (list(np.eye(p)), root)
    rest = [target[i] - sum(root[i, k] * value for k, value in held.items()) for i in range(p)]
    parts = [sum(direction[i] * rest[i] for i in range(p)) for direction in basis] if held else rest

    values = held | dict(zip(free, back_substitute(ordered, parts[: len(free)]), strict=True))
    misfit = [-sum(basis[m][i] * parts[m] for m in unreached) for i in range(p)]
    pull = [-sum(ordered[m, order.index(k)] * parts[m] for m in unreached) for k in range(p)]

    def violation(k: int) -> Array:
        """By how many sds a free coefficient is outside the box, or a held one is drawn into it."""
        if k in free:
            return xp.maximum(lower[k] - values[k], values[k] - upper[k]) * _length(root[:, k])
        inward = -1 if face[k] == "lower" else 1
        return pull[k] * (inward / _length(ordered[len(free) :, order.index(k)]))

    return Face([values[k] for k in range(p)], misfit, pull, reduce(xp.maximum, map(violation, range(p))))


def _length(column: Array) -> Array:
    return namespace(column).sqrt(dot(column, column))

"""QR factors and triangular solves.

For a few columns the loops unroll into plain arithmetic, which fuses under `vmap`. LAPACK would be called
once for each draw, and each call costs more than a whole refit.
"""

from functools import cache

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from scipy.linalg.lapack import dgeqrf

from slopewise.models.numerics import FEW, Array, Floats, namespace

# NumPy's own QR takes longer to start than to finish a matrix of this many values.
TINY = 4096


def dot(a: Array, b: Array) -> Array:
    return (a * b).sum(axis=0)


def orthogonalise(columns: list[Array]) -> tuple[list[Array], Array]:
    """The columns of Q, and R (p, p), by Gram-Schmidt. Any later axes of the columns run over problems.

    A second pass leaves Q orthogonal to rounding, however nearly parallel the columns are. The result
    does not depend on the columns' units, nor on the order of rows of very different weight.
    """
    p, xp = len(columns), namespace(columns[0])
    basis: list[Array] = []
    root: list[list[Array]] = [[xp.zeros_like(columns[0][0])] * p for _ in range(p)]
    for k, column in enumerate(columns):
        for _ in range(2):
            for j, direction in enumerate(basis):
                overlap = dot(direction, column)
                root[j][k] = root[j][k] + overlap
                column = column - overlap * direction
        root[k][k] = xp.sqrt(dot(column, column))
        basis.append(column * (1 / root[k][k]))
    return basis, xp.array(root)


def back_substitute(root: Array, target: list[Array]) -> list[Array]:
    """Solve `root @ x = target` for an upper-triangular `root`."""
    solution: list[Array] = []
    for k in reversed(range(len(target))):
        known = sum(root[k, j] * value for j, value in enumerate(solution, k + 1))
        solution.insert(0, (target[k] - known) / root[k, k])
    return solution


def upper_factor(matrix: Array) -> Array:
    """R, with a positive diagonal, for any number of columns."""
    if matrix.shape[1] <= FEW:
        return orthogonalise(list(matrix.T))[1]
    root = jnp.linalg.qr(matrix, mode="r")
    return root * jnp.sign(jnp.diag(root))[:, None]


def solve_upper(root: Array, target: Array) -> Array:
    """`back_substitute`, for any number of columns."""
    return jnp.stack(back_substitute(root, list(target))) if len(root) <= FEW else solve_triangular(root, target)


def upper_stacked(matrices: Floats) -> Floats:
    """`upper_factor` in NumPy, for matrices (..., rows, p). With fewer rows than columns, R has only as many."""
    rows, p = matrices.shape[-2:]
    if 0 < matrices.size == rows * p <= TINY:
        packed = dgeqrf(matrices.reshape(rows, p))[0][:p]
        signs = np.copysign(_upper_ones(len(packed), p), packed.diagonal()[:, None])
        return (packed * signs).reshape(*matrices.shape[:-2], -1, p)
    root: Array = np.linalg.qr(matrices, mode="r")
    return root * np.where(root.diagonal(axis1=-2, axis2=-1) < 0, -1, 1)[..., None]


@cache
def _upper_ones(rows: int, columns: int) -> Floats:
    return np.triu(np.ones((rows, columns)))


def solve_stacked(roots: Floats, targets: Floats) -> Floats:
    """`back_substitute` in NumPy, for `roots` (m, p, p) and `targets` (m, p)."""
    x = np.zeros_like(targets)
    for k in reversed(range(targets.shape[1])):
        x[:, k] = (targets[:, k] - np.einsum("mj,mj->m", roots[:, k, k:], x[:, k:])) / roots[:, k, k]
    return x


def invert_stacked(roots: Floats) -> Floats:
    """The inverse of each of `roots` (m, p, p)."""
    if (p := roots.shape[1]) > FEW:
        return np.asarray(np.linalg.inv(roots))
    columns = back_substitute(np.moveaxis(roots, 0, -1), list(np.eye(p)[..., None]))
    return np.moveaxis(np.array(columns), -1, 0)


def times(matrices: Floats, vectors: Floats) -> Floats:
    """Each matrix, or the one that all share, times its vector."""
    return vectors @ matrices[0].T if len(matrices) == 1 else np.einsum("mij,mj->mi", matrices, vectors)

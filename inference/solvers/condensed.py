"""Fewer rows that stand for many at every scatter.

Rows of one error keep one weight, so their own R factor can replace them. Rows whose errors all differ are first
shared between the two nearest of some closely spaced levels, which interpolates their weights to about 1e-6.
"""

from dataclasses import replace

import numpy as np

from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.inference.solvers.stacked import triangles

# In the log of the variance. The error of interpolating goes as its square.
SPACING = 2e-3
WORTHWHILE = 4


def condense(problem: LeastSquares) -> LeastSquares:
    """A problem with the same likelihood."""
    n, width = problem.points, len(problem.sides) + 1
    sd, levels = problem.sd[:n], np.unique(problem.sd[:n])
    if len(levels) * width * WORTHWHILE > n and levels[0] > 0:
        below = np.unique(np.floor(np.log(levels) * 2 / SPACING))
        levels = np.exp(np.union1d(below, below + 1) * SPACING / 2)
    if len(levels) * width * WORTHWHILE > n:
        return problem

    order = np.argsort(sd)
    position = np.interp(sd[order], levels, np.arange(len(levels)))
    blocks, counts = [], []
    for k in range(len(levels)):
        near = slice(position.searchsorted(k - 1, "right"), position.searchsorted(k + 1))
        share, rows = 1 - abs(position[near] - k), order[near]
        blocks.append(triangles([problem.columns[:, rows], problem.y[None, rows]], np.sqrt(share)[None])[0].T)
        counts.append(share.sum() / width)
    *columns, y = np.hstack([*blocks, np.vstack([problem.columns[:, n:], problem.y[n:]])])
    points = len(levels) * width
    return replace(
        problem,
        columns=np.array(columns),
        y=y,
        sd=np.append(np.repeat(levels, width), problem.sd[n:]),
        points=points,
        stated=problem.stated - n + points,
        counts=np.append(np.repeat(counts, width), np.ones(len(problem.y) - n)),
    )

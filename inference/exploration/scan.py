"""A quasi-random scan of the search space, and the choice of starts from it.

Apart from the construction of a table, these functions run in NumPy, and unchanged under `jit` and `vmap`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np

from slopewise.models.numerics import Array, Floats, namespace

KNOT_COUNT = 513
LEVELS = np.linspace(0, 1, KNOT_COUNT)
ANCHOR_COUNT, SPACINGS = 48, 3.0 ** -np.arange(5, 16)


class QuantileTable(NamedTuple):
    """Independent coordinates, each with equal probability between consecutive `knots`, shape (d, KNOT_COUNT)."""

    knots: Array

    @classmethod
    def from_components(cls, components: Sequence[Sequence[Floats]]) -> Self:
        """Each coordinate is an equal mixture of components, each given by its sorted quantiles at LEVELS."""
        knots = []
        for quantiles in components:
            values = np.unique(quantiles)
            cdf = np.mean([np.interp(values, each, LEVELS) for each in quantiles], axis=0)
            knots.append(np.interp(np.linspace(cdf[0], cdf[-1], KNOT_COUNT), cdf, values))
        return cls(np.array(knots))

    def transform_uniforms(self, uniforms: Array) -> Array:
        """Points (m, d) from `uniforms` of the same shape."""
        xp = namespace(uniforms)
        return xp.stack([xp.interp(uniforms[:, j], LEVELS, knots) for j, knots in enumerate(self.knots)], axis=1)

    def compute_cdf(self, points: Array) -> Array:
        xp = namespace(points)
        return xp.stack([xp.interp(points[:, j], knots, LEVELS) for j, knots in enumerate(self.knots)], axis=1)

    def log_density(self, points: Array) -> Array:
        xp, total = namespace(points), 0.0
        for j, knots in enumerate(self.knots):
            cell = xp.clip(xp.searchsorted(knots, points[:, j]), 1, KNOT_COUNT - 1)
            width = xp.maximum(knots[cell] - knots[cell - 1], 1e-300)
            is_inside = (knots[0] <= points[:, j]) & (points[:, j] <= knots[-1])
            total += xp.where(is_inside, -xp.log(width * (KNOT_COUNT - 1)), -np.inf)
        return total


def generate_scan_points(table: QuantileTable, centre: Array, shift: Array, count: int) -> tuple[Array, Array]:
    """`count` points, and which of their coordinates differ from `centre`. Both have shape (count, d).

    Half vary every coordinate, a quarter vary two and a quarter vary one. They follow Roberts' additive recurrence,
    displaced by the uniform `shift` (d,), which covers each coordinate more evenly than random points do.
    """
    xp, dimension, index = namespace(shift), len(shift), np.arange(count)[:, None]
    ratio = 2.0
    for _ in range(30):
        ratio = (1 + ratio) ** (1 / (dimension + 1))
    points = table.transform_uniforms((shift + index * ratio ** -np.arange(1.0, dimension + 1)) % 1)
    axis, other_axis = (np.arange(dimension) == index // step % dimension for step in (4, 4 * dimension))
    is_varied = (index % 2 == 0) | axis | (other_axis & (index % 4 == 1))
    return xp.where(is_varied, points, centre), is_varied


def measure_resolution(log_density: Callable[[Array], Array], table: QuantileTable, centre: Array, axis: int) -> Array:
    """The spacing, in the probability of `table`, at which the density is smooth along `axis` through `centre`.

    It is measured across the range, so an oscillation sets it even where no mode has been found.
    """
    xp, anchors = namespace(centre), (np.arange(ANCHOR_COUNT) + 0.5) / ANCHOR_COUNT
    levels = anchors + np.multiply.outer([-1, 0, 1], SPACINGS)[..., None]
    values = xp.interp(levels.ravel(), LEVELS, table.knots[axis])
    before, at, after = log_density(xp.where(np.arange(len(centre)) == axis, values[:, None], centre)).reshape(
        levels.shape
    )
    is_rough = abs(before - 2 * at + after) > xp.maximum(abs(after - before) / 2, 0.05 + 1e-6 * abs(at))
    return xp.quantile(xp.where(is_rough, SPACINGS[:, None], 1).min(axis=0), 0.2)


def select_starts(points: Array, is_varied: Array, scores: Array, bin_count: int) -> Array:
    """The index of the highest of `scores` (count,) in each of `bin_count` quantile bins of each coordinate.

    The starts thus trace a profile along every coordinate, out to its bounds. Shape (d × bin_count,).
    """
    xp, indices = namespace(points), []
    for j, is_candidate in enumerate(is_varied.T):
        rows = np.flatnonzero(is_candidate)
        rows = xp.asarray(rows[: len(rows) // bin_count * bin_count])
        bins = rows[xp.argsort(points[rows, j])].reshape(bin_count, -1)
        indices.append(bins[np.arange(bin_count), xp.argmax(scores[bins], axis=1)])
    return xp.concatenate(indices)

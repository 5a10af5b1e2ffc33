"""Better starts for refits that may have ended at a local optimum.

The model is evaluated once on a scan of its parameters. For other data, the cost at every scan point, minimised over
the linear parameters, is then a matrix product.
"""

from typing import NamedTuple, Self

import jax
import numpy as np

from slopewise.inference.exploration.conditional import find_linear_indices, linearize_residuals
from slopewise.inference.exploration.posterior import measure_extent
from slopewise.inference.exploration.scan import generate_scan_points
from slopewise.inference.exploration.space import SearchSpace
from slopewise.inference.exploration.symmetries import Symmetries
from slopewise.inference.nonlinear.anchor import Anchor
from slopewise.inference.nonlinear.optima import Optima
from slopewise.models import Nonlinear
from slopewise.models.devices import map_rows
from slopewise.models.numerics import Array, Floats, chunk_rows, compiled
from slopewise.models.residuals import Residuals
from slopewise.models.seeds import stream

MIN_POINT_COUNT, MAX_STORED_VALUES, CHUNK_VALUES = 64, 20_000_000, 2**18
# Noise of the size of the errors overturns a difference in cost of this much with probability 3e-7.
RIVAL_COST, MAX_RIVAL_COUNT = 50.0, 512


class RestartLibrary(NamedTuple):
    """At each of `points` (m, d): the residuals `z` (m, rows), and their derivatives `columns` (m, k, rows).

    The k parameters at `linear_indices` may change by `offset_bounds` (2, m, k).
    """

    points: Floats
    z: Floats
    columns: Floats
    linear_indices: Array
    offset_bounds: Floats

    @classmethod
    @np.errstate(all="ignore")
    def from_scan(cls, model: Nonlinear, optima: Optima, anchor: Anchor, symmetries: Symmetries, count: int) -> Self:
        """The model's own `optima` come first. Parameters that change an sd keep their best values."""
        residuals, rng = anchor.residuals, stream(0, "restarts")
        linear_indices, row_count = np.array(find_linear_indices(model), int), len(residuals.targets)
        is_scanned = ~anchor.jacobian[row_count:].any(axis=0) | anchor.jacobian[row_count:].any(axis=0).all()
        is_scanned[linear_indices] = False
        points = optima.points
        if len(indices := np.flatnonzero(is_scanned)):
            extent, sd = measure_extent(model, optima), np.linalg.norm(anchor.spread, axis=1)
            space = SearchSpace.from_mode(model, indices, anchor.point, sd, extent, symmetries)
            count = min(count, max(MAX_STORED_VALUES // (row_count * (len(linear_indices) + 1)), MIN_POINT_COUNT))
            table, (centre,) = space.build_tables(model, rng)[1], space.to_points(anchor.point[None])
            scanned, _ = generate_scan_points(table, centre, rng.random(len(indices)), count)
            points = np.vstack([points, space.to_parameters(scanned)[0]])
        size = 1 if model.factorises else chunk_rows(row_count)
        z, columns = map_rows(_linearize_rows, (residuals, linear_indices), points, size)
        is_valid = np.isfinite(np.vecdot(z, z) + np.vecdot(columns, columns).sum(axis=1))
        offset_bounds = residuals.box[:, None, linear_indices] - points[:, linear_indices]
        return cls(points, z, columns, linear_indices, offset_bounds).select(is_valid)

    def select(self, rows: Array) -> Self:
        parts = self.points[rows], self.z[rows], self.columns[rows]
        return type(self)(*parts, self.linear_indices, self.offset_bounds[:, rows])

    def select_rivals(self, anchor: Anchor, optimum_count: int) -> Self:
        """Those outside the best optimum's own basin that noise could make the best."""
        costs, offsets = self._profile(np.zeros((1, self.z.shape[1])))
        distances = anchor.compute_distances(self._apply_offsets(self.points, offsets[..., 0]))
        excess = costs[:, 0] - anchor.z @ anchor.z / 2
        rows = np.flatnonzero((excess < RIVAL_COST) & (distances > 8 * excess + 9) | (excess < 1) & (distances > 4))
        scanned = rows[rows >= optimum_count]
        return self.select(np.append(rows[rows < optimum_count], scanned[:: len(scanned) // MAX_RIVAL_COUNT + 1]))

    def find_starts(self, shifts: Floats) -> tuple[Floats, Floats]:
        """For each row of `shifts`, a change in the residuals: the best point, and its ½ Σ z²."""
        starts, least = np.tile(self.points[0], (len(shifts), 1)), np.full(len(shifts), np.inf)
        size, rows = max(CHUNK_VALUES // len(shifts), 1), np.arange(len(shifts))
        for first in range(0, len(self.points), size):
            part = self.select(slice(first, first + size))
            costs, offsets = part._profile(shifts)
            is_better = costs[best := costs.argmin(axis=0), rows] < least
            starts[is_better] = part._apply_offsets(part.points[best], offsets[best, :, rows])[is_better]
            least = np.minimum(least, costs[best, rows])
        return starts, least

    @np.errstate(all="ignore")
    def _profile(self, shifts: Floats) -> tuple[Floats, Floats]:
        """The costs (m, shifts), and the changes (m, k, shifts) in the linear parameters, clipped to their bounds."""
        (count, linear_count, row_count), gram = self.columns.shape, self.columns @ self.columns.mT
        gradients = (self.columns.reshape(-1, row_count) @ shifts.T).reshape(count, linear_count, len(shifts))
        gradients += np.matvec(self.columns, self.z)[..., None]
        regularized = gram + np.eye(linear_count) * (1e-12 * gram + 1e-300)
        offsets = np.clip(-np.linalg.inv(regularized) @ gradients, *self.offset_bounds[..., None])
        costs = self.z @ shifts.T + (offsets * (gradients + gram @ offsets / 2)).sum(axis=1)
        costs += np.vecdot(self.z, self.z)[:, None] / 2 + np.vecdot(shifts, shifts) / 2
        return np.where(costs > -1e-6, costs, np.inf), offsets

    def _apply_offsets(self, points: Floats, offsets: Floats) -> Floats:
        moved = points.copy()
        moved[:, self.linear_indices] += offsets
        return moved


@compiled
def _linearize_rows(residuals: Residuals, linear_indices: Array, points: Array) -> tuple[Array, Array]:
    return jax.vmap(lambda point: linearize_residuals(residuals, linear_indices, point))(points)

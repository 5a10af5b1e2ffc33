"""Optima for many targets that share one matrix, by following each from the known optimum of a nearby target.

As the target slides along a straight line, the optimum moves in straight lines too, and turns only where a
coefficient meets or leaves a bound. Each turn is one sweep of the Gram matrix, kept as a rank-one
correction to the tableau that all share. That squares a face's condition number, so an answer is only a candidate.
"""

import numpy as np

from slopewise.inference.solvers.triangular import times
from slopewise.models.numerics import Array, Floats

# Beyond this variance inflation, a face's Gram matrix keeps too few digits for one correction to mend.
MAX_INFLATION = 1e8
BATCH_VALUES = 2**16
MAX_CORRECTION_VALUES = 2**22


class Homotopy:
    """For each of `roots` (k, p, p), whose columns have about unit length, `x` is the optimum for `target`."""

    def __init__(self, roots: Floats, lower: Floats, upper: Floats, target: Floats, x: Floats) -> None:
        self.roots, self.lower, self.upper, self.target, self.x = roots, lower, upper, target, x
        self.free = free = (lower < x) & (x < upper)
        across, down, p = free[:, None], free[..., None], x.shape[1]
        # Each held column gives way to a unit one in rows of its own, so that all faces have one shape.
        basis, triangle = np.linalg.qr(np.concatenate([roots * across, np.eye(p) * ~across], axis=1))
        inverse = np.linalg.inv(triangle) @ basis[:, :p].mT * down
        mixing = inverse @ roots
        rest = roots - roots @ mixing
        # A change of target moves the free coefficients, and the push that holds each of the others.
        self.response = np.where(across, inverse.mT, rest)
        self.tableau = np.select(
            [down & across, down, across], [-inverse @ inverse.mT, mixing, mixing.mT], rest.mT @ rest
        )
        self.state = np.where(free, x, times(roots.mT, target - times(roots, x)))

    def follow(self, targets: Floats) -> tuple[Floats, Array]:
        """A point within the bounds for each target (k × m, p), and the greatest variance inflation on its face.

        Each root takes an equal run of the targets.
        """
        k, p = self.x.shape
        size, runs = max(min(BATCH_VALUES // p, MAX_CORRECTION_VALUES // p**2), 1), targets.reshape(k, -1, p)
        step = max(size // runs.shape[1], 1)
        with np.errstate(all="ignore"):  # a singular face ends its own path, and is not trusted
            parts = [
                self._follow(np.arange(k)[first : first + step], runs[first : first + step, start : start + size])
                for first in range(0, k, step)
                for start in range(0, runs.shape[1], size)
            ]
        return np.vstack([x for x, _ in parts]), np.concatenate([inflation for _, inflation in parts])

    def _follow(self, chosen: Array, targets: Floats) -> tuple[Floats, Array]:
        """For the chosen roots, each with its targets (chosen, run, p)."""
        which, p = chosen.repeat(targets.shape[1]), targets.shape[2]
        m, lower, upper = len(which), self.lower[which], self.upper[which]
        x, free, diagonal = self.x[which], self.free[which], self.tableau.diagonal(axis1=1, axis2=2)[which]
        # The state is a free coefficient's value or a held one's push, and may range from `least` to `most`.
        state, least, most = (each[which] for each in (self.state, *_range(self.free, self.x, self.lower, self.upper)))
        change = ((targets - self.target[chosen, None]) @ self.response[chosen]).reshape(m, p)
        remaining, ends, pending = np.ones(m), np.full((m, p), np.nan), np.arange(m)
        # The sweeps of the paths that are still going, with their pivots' reciprocals, and then of every path.
        sweeps, pivots, history = np.zeros((0, m, p)), np.ones((0, m)), []
        for _ in range(4 * p):
            room = (np.where(change > 0, most, least) - state) / change
            room[change == 0] = np.inf
            j = room.argmin(axis=1)
            step = np.clip(room[np.arange(len(j)), j], 0, remaining)
            state += step[:, None] * change
            going = step < remaining
            if not going.all():
                ends[pending[~going]] = state[~going]
                if not going.any():
                    break
                pending, j, step, remaining, state, change, least, most = (
                    each[going] for each in (pending, j, step, remaining, state, change, least, most)
                )
                sweeps, pivots = sweeps.compress(going, axis=1), pivots.compress(going, axis=1)
            remaining -= step

            here, there = (np.arange(len(j)), j), (pending, j)
            leaving, pivot, rate = free[there], diagonal[there], change[here]
            shares = sweeps[:, here[0], j] * pivots
            column = self.tableau[which[pending], j] - np.einsum("sm,smp->mp", shares, sweeps)
            column[here] = pivot + np.where(leaving, 1, -1)
            sweeps, pivots = np.concatenate([sweeps, column[None]]), np.vstack([pivots, 1 / pivot])
            history.append((pending, column, pivot))
            change -= column * (rate / pivot)[:, None]
            diagonal[pending] -= np.square(column) / pivot[:, None]
            change[here], diagonal[there] = rate / abs(pivot), -1 / pivot

            x[there] = value = np.where(leaving, np.where(rate > 0, upper[there], lower[there]), x[there])
            free[there], state[here] = ~leaving, np.where(leaving, 0, value)
            least[here], most[here] = _range(~leaving, value, lower[there], upper[there])

        # One step of iterative refinement, through the final tableau.
        x = np.where(free, ends, x)
        roots = self.roots[chosen]
        push = ((targets - x.reshape(targets.shape) @ roots.mT) @ roots).reshape(m, p) * free
        shared = (push.reshape(targets.shape) @ self.tableau[chosen]).reshape(m, p)
        for rows, column, pivot in history:
            shared[rows] -= (np.einsum("mp,mp->m", column, push[rows]) / pivot)[:, None] * column
        x -= free * (shared - 2 * ~self.free[which] * push)
        inflation = np.maximum(-diagonal.min(axis=1), 1)
        trusted = np.isfinite(x).all(axis=1) & (inflation < MAX_INFLATION)
        return np.clip(np.where(np.isfinite(x), x, self.x[which]), lower, upper), np.where(trusted, inflation, 1e100)


def _range(free: Array, x: Floats, lower: Floats, upper: Floats) -> tuple[Floats, Floats]:
    """A free coefficient stays within its bounds, and a held one's push stays toward its bound."""
    at_lower = x == lower
    return np.where(free, lower, np.where(at_lower, -np.inf, 0)), np.where(free, upper, np.where(at_lower, 0, np.inf))

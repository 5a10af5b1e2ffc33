"""The scatter's one-dimensional posterior, as a table to draw from.

In the coordinate u, which is log(scatter) when the range is (0, ∞), both its tails are exponential. Between nodes
the log density is linear, so draws are continuous.
"""

from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple, Protocol

import jax
import numpy as np

from slopewise.models import Prior
from slopewise.models.numerics import Array, Floats

GUIDES = 2048


class Slices(Protocol):
    """The coefficients' posteriors at several scatters, as a pytree of arrays."""

    @property
    def log_mass(self) -> Floats: ...
    @property
    def optimum(self) -> Floats: ...
    @property
    def root(self) -> Floats: ...


class Marginal[S: Slices](NamedTuple):
    """Those of m problems, whose `slices` come one problem after another.

    `u` and `log_density` (m, nodes + 2) have one more entry at each end: the far end of each tail.
    """

    prior: Prior
    u: Floats
    log_density: Floats
    slices: S

    @property
    def nodes(self) -> Floats:
        """The scatter of each slice."""
        return scatter_at(self.prior, self.u[:, 1:-1].ravel())[0]

    def each(self) -> Iterator[Marginal[S]]:
        count = self.u.shape[1] - 2
        for k in range(len(self.u)):
            own = jax.tree.map(itemgetter(slice(k * count, (k + 1) * count)), self.slices)
            yield Marginal(self.prior, self.u[[k]], self.log_density[[k]], own)

    def invert(self, probabilities: Floats) -> tuple[Floats, Floats]:
        """The scatter at these cumulative probabilities (m, size), and its fractional index into `slices`."""
        rise, masses = np.diff(self.log_density), cell_masses(self.u, self.log_density)
        ends, (m, cells) = masses.cumsum(axis=1), masses.shape
        masses, ends = masses / ends[:, -1:], ends / ends[:, -1:]
        cell, row = _cells(ends, probabilities), np.arange(m)[:, None]
        rise[rise == 0] = 1e-100
        share = np.clip((probabilities - (ends - masses).take(cell)) / masses.take(cell), 0, 1 - 1e-16)
        fraction = np.log1p(share * np.expm1(rise).take(cell)) / rise.take(cell)
        scatter, _ = scatter_at(self.prior, self.u[:, :-1].take(cell) + fraction * np.diff(self.u).take(cell))
        return scatter, np.clip(cell - (row * cells + 1) + fraction, 0, cells - 2) + row * (cells - 1)

    def draw(self, uniforms: Floats) -> tuple[Floats, Array]:
        """From uniforms (m, 2, size): scatters, and for each a slice to one side, the nearer the likelier."""
        scatter, position = self.invert(uniforms[:, 0])
        return scatter, (position + uniforms[:, 1] * (1 - 1e-9)).astype(int)


def _cells(ends: Floats, probabilities: Floats) -> Array:
    """The flat index of the first of each row's `ends` that is past each probability.

    A search takes longer than all the rest of a draw, so a guide table (Chen & Asau 1974) settles most at once.
    """
    (m, cells), row = ends.shape, np.arange(len(ends))[:, None]
    counts = np.diff(np.ceil(ends * GUIDES).astype(int), prepend=0)
    found = np.arange(m * cells).repeat(counts.ravel()).take((probabilities * GUIDES).astype(int) + row * GUIDES)
    rows, columns = late = np.nonzero(ends.take(found) <= probabilities)
    searched = np.searchsorted((ends + row).ravel(), probabilities[rows, columns] + rows, side="right")
    found[late] = np.minimum(searched, (rows + 1) * cells - 1)
    return found


def scatter_at(prior: Prior, u: Floats) -> tuple[Floats, Floats]:
    """The scatter at u, and the log of its derivative."""
    lower, upper = prior.bounds
    squeeze = 0.0 if upper == np.inf else np.logaddexp(0, u - np.log(upper - lower))
    return np.minimum(lower + np.exp(u - squeeze), upper), u - 2 * squeeze


def cell_masses(u: Floats, log_density: Floats) -> Floats:
    fall = -1e-100 - abs(np.diff(log_density))
    return np.diff(u) * np.exp(np.maximum(either_end(log_density), -600)) * (np.expm1(fall) / fall)


def either_end(at_nodes: Array) -> Array:
    return np.maximum(at_nodes[..., 1:], at_nodes[..., :-1])

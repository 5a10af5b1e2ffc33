"""The data of a linear relation."""

from dataclasses import dataclass, replace
from functools import cached_property

import jax

from slopewise.models.noise import Noise
from slopewise.models.numerics import FEW, Array, Floats


@dataclass(frozen=True, eq=False)
class Data:
    """`y` (n,) measures `design` (n, p) times the coefficients. A line's design has rows (x, 1)."""

    design: Array
    y: Array
    noise: Noise

    @property
    def width(self) -> int:
        """How many coefficients the mean takes."""
        return self.design.shape[1]

    def mean(self, coefficients: Array) -> Array:
        """The relation at each point, shape (n,)."""
        if len(coefficients) > FEW:
            return self.design @ coefficients
        # Unlike a matrix product, these terms fuse with the likelihood into one loop.
        return sum(column * value for column, value in zip(self.design.T, coefficients, strict=True))

    def means(self, coefficients: Floats) -> Floats:
        """The same in NumPy for rows of coefficients, shape (m, n)."""
        return coefficients @ self.design.T

    def gaps(self, coefficients: Array, pivot: Array) -> Array:
        """y less the mean. The row `pivot` is taken from the design, so that a far origin costs gradients no digits."""
        shifted = replace(self, design=(self.design.T - pivot[:, None]).T)
        return self.y - (pivot * coefficients).sum() - shifted.mean(coefficients)

    def take(self, rows: Array, noise: Noise) -> Data:
        """The design keeps its columns in one piece."""
        return Data(self.design.T[:, rows].copy().T, self.y[rows], noise)

    @cached_property
    def independent(self) -> Data:
        """Data with independent errors and, up to a constant, the same likelihood."""
        noise = self.noise
        return Data(noise.decorrelate(self.design.T).T, noise.decorrelate(self.y), noise.independent)


# Compiled code gets the design a column after another, as it is stored, so that loops over the points read in order.
jax.tree_util.register_pytree_node(
    Data,
    lambda data: ((getattr(data.design, "T", data.design), data.y, data.noise), None),
    lambda _, parts: Data(getattr(parts[0], "T", parts[0]), *parts[1:]),
)

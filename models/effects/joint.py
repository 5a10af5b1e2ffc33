"""A few jointly Gaussian variables at each point. Their algebra is written out, so that it fuses into one loop."""

from collections.abc import Hashable, Sequence
from functools import partial
from typing import NamedTuple, Self

import jax.numpy as jnp

from slopewise.models.effects.normal_tail import log_cdf, log_cdf_2d
from slopewise.models.effects.orthant import log_orthant
from slopewise.models.numerics import Array

ORTHANT_POINTS = 64


class Variable(NamedTuple):
    """A sum of unit normals, each times its loading, and a value that lies `gap` above the sum's mean.

    Those under the keys 0, 1, … are the point's standardised errors, which may be correlated. The rest are not.
    """

    gap: Array
    loadings: dict[Hashable, Array]

    def covariance(self, other: Self, correlation: Array | None) -> Array:
        return sum(
            ours * theirs if i == j else ours * theirs * correlation[i, j]  # type: ignore[index]
            for i, ours in self.loadings.items()
            for j, theirs in other.loadings.items()
            if i == j or (correlation is not None and isinstance(i, int) and isinstance(j, int))
        )


class Joint(NamedTuple):
    """`cov` is the lower triangle, a row at a time."""

    gaps: list[Array]
    cov: list[list[Array]]

    @classmethod
    def of(cls, variables: Sequence[Variable], correlation: Array | None) -> Self:
        cov = [[row.covariance(each, correlation) for each in variables[: i + 1]] for i, row in enumerate(variables)]
        return cls([each.gap for each in variables], cov)

    @property
    def first(self) -> tuple[Array, Array]:
        """The first variable's gap and variance."""
        return self.gaps[0], self.cov[0][0]

    def given_first(self, is_known: Array = 1) -> Joint:
        """The others, given that the first has its value at the points where it `is_known`."""
        gap, variance = self.first
        column = [row[0] for row in self.cov[1:]]
        gains = [each * is_known * (1 / variance) for each in column]
        return Joint(
            [each - gain * gap for each, gain in zip(self.gaps[1:], gains, strict=True)],
            [
                [each - gain * column[j] for j, each in enumerate(row[1:])]
                for row, gain in zip(self.cov[1:], gains, strict=True)
            ],
        )

    def log_below(self) -> Array:
        """The log of the chance that every variable lies below its value."""
        if not self.gaps:
            return 0.0
        sds = [jnp.sqrt(row[-1]) for row in self.cov]
        limits = [gap / sd for gap, sd in zip(self.gaps, sds, strict=True)]
        if len(limits) == 1:
            return log_cdf(*limits)
        if len(limits) == 2:
            return log_cdf_2d(*jnp.broadcast_arrays(*limits, self.cov[1][0] / (sds[0] * sds[1])))
        joint, columns = self, []
        while joint.gaps:
            sd = jnp.sqrt(joint.first[1])
            columns += [0.0] * (len(limits) - len(joint.gaps)) + [row[0] / sd for row in joint.cov]
            joint = joint.given_first()
        root = jnp.stack(jnp.broadcast_arrays(*columns), axis=-1)
        each_point = jnp.vectorize(partial(log_orthant, points=ORTHANT_POINTS), signature="(d),(d,d)->()")
        return each_point(
            jnp.stack(jnp.broadcast_arrays(*self.gaps), axis=-1), root.reshape(*root.shape[:-1], -1, len(limits)).mT
        )

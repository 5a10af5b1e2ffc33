"""A mixture that is cheap to draw from, and can be fitted to weighted draws of a posterior."""

from math import lgamma
from typing import NamedTuple, Self

import numpy as np

from slopewise.models.numerics import Array, Floats, namespace

# This share of each component is a Student's t, so that no tail of the posterior is heavier than the proposal's.
TAIL_SHARE, TAIL_DEGREES, TAIL_WIDTH = 0.15, 3, 1.3
EM_STEPS = 6


class Proposal(NamedTuple):
    """Gaussians with heavy tails: `shares` (C,), `centres` (C, d), and roots (C, d, d) of their covariances.

    `place` and `log_density` work in NumPy and in compiled code.
    """

    shares: Array
    centres: Array
    roots: Array
    inverses: Array
    log_volumes: Array

    @classmethod
    def of(cls, weights: Floats, centres: Floats, roots: Floats) -> Self:
        return cls(weights / weights.sum(), centres, roots, np.linalg.inv(roots), np.linalg.slogdet(roots)[1])

    def blended(self, other: Self, share: float) -> Self:
        """The mixture that takes this share of its draws from the other."""
        parts = zip(
            self._replace(shares=self.shares * (1 - share)), other._replace(shares=other.shares * share), strict=True
        )
        return type(self)(*map(np.concatenate, parts))

    def draw(self, rng: np.random.Generator, count: int) -> Floats:
        return self.place(rng.random((2, count)), rng.standard_normal((count, self.centres.shape[1] + TAIL_DEGREES)))

    def place(self, uniforms: Array, normals: Array) -> Array:
        """Draws (m, d), from uniforms (2, m) and normals (m, d + TAIL_DEGREES)."""
        xp, spare = namespace(normals), normals[:, -TAIL_DEGREES:]
        component = xp.searchsorted(xp.cumsum(self.shares), uniforms[0] * xp.cumsum(self.shares)[-1])
        stretch = xp.where(uniforms[1] < TAIL_SHARE, TAIL_WIDTH / xp.sqrt((spare**2).mean(axis=1)), 1)
        steps = (self.roots[component] * normals[:, None, :-TAIL_DEGREES]).sum(axis=-1)
        return self.centres[component] + stretch[:, None] * steps

    def log_density(self, points: Array) -> Array:
        xp, d, nu = namespace(points), points.shape[1], TAIL_DEGREES
        squares = self._squares(points)
        log_constant = lgamma((nu + d) / 2) - lgamma(nu / 2) - d / 2 * np.log(nu / 2 * TAIL_WIDTH**2)
        tail = log_constant - (nu + d) / 2 * xp.log(1 + squares / (nu * TAIL_WIDTH**2)) - self.log_volumes[:, None]
        core = -squares / 2 - self.log_volumes[:, None]
        top = xp.maximum(tail, core).max(axis=0)
        return top + xp.log(self.shares @ (TAIL_SHARE * xp.exp(tail - top) + (1 - TAIL_SHARE) * xp.exp(core - top)))

    def _squares(self, points: Array) -> Array:
        whitened = self.inverses @ (points.T - self.centres[..., None])
        return (whitened**2).sum(axis=1)

    def fitted(self, points: Floats, weights: Floats, components: int) -> Self:
        """By expectation-maximisation, with more components if there are under so many. `weights` count draws."""
        found = self
        for step in range(EM_STEPS + max(components - len(self.shares), 0)):
            log_terms = (np.log(found.shares) - found.log_volumes)[:, None] - found._squares(points) / 2
            members = np.exp(log_terms - log_terms.max(axis=0))
            members *= weights / members.sum(axis=0)
            if step and len(members) < components:
                found, members = found._split(points, members)
            found = found._refitted(points, members)
        return found

    def _split(self, points: Floats, members: Floats) -> tuple[Self, Floats]:
        """The heaviest component as two, which part its members across the direction in which they are most skewed."""
        k = members.sum(axis=1).argmax()
        z = (points - self.centres[k]) @ self.inverses[k].T
        is_ahead = z @ ((members[k] * np.vecdot(z, z)) @ z) > 0
        members = np.vstack([members, members[k] * is_ahead])
        members[k] *= ~is_ahead
        return type(self)(*(np.concatenate([each, each[[k]]]) for each in self)), members

    def _refitted(self, points: Floats, members: Floats) -> Self:
        """Each component keeps its old shape with the weight of a few draws, so that none can collapse."""
        counts, inertia = members.sum(axis=1), points.shape[1] + 2
        centres = (members @ points + self.centres) / (counts[:, None] + 1)
        whitened = self.inverses @ (points.T - centres[..., None])
        scatter = (whitened * members[:, None]) @ whitened.mT + inertia * np.eye(points.shape[1])
        return self.of(
            counts + 0.5, centres, self.roots @ np.linalg.cholesky(scatter / (counts + inertia)[:, None, None])
        )

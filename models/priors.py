"""The priors of a whole model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.linalg import block_diag, solve_triangular

from slopewise.models.layout import Layout
from slopewise.models.numerics import Array, Floats
from slopewise.models.scalar_prior import Prior, Side
from slopewise.models.vector_prior import Joint, VectorPrior

MAX_ROUNDS = 1000


class GaussianRows(NamedTuple):
    """Gaussian priors as independent measurements: `design @ coefficients` is `mean` ± `sd`."""

    design: Floats
    mean: Floats
    sd: Floats


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Priors:
    """`sites` cover the columns of the design in order, a scalar or a vector at a time.

    `tethers` are no part of the model. Where only bounds or the shape of a prior fix some coefficients, they are
    Gaussians far too wide to matter, which keep every factorisation from being singular. `nuisance` has the parameters
    of the population of x and of the outliers.
    """

    sites: tuple[Prior | VectorPrior, ...]
    scatter: Prior | None = None
    tethers: GaussianRows | None = None
    nuisance: tuple[Prior | VectorPrior, ...] = ()

    @property
    def others(self) -> tuple[Prior | VectorPrior, ...]:
        """The sites that come after the coefficients."""
        return self.nuisance if self.scatter is None else (self.scatter, *self.nuisance)

    def sample_coefficients(self) -> Array:
        return jnp.hstack([site.sample() for site in self.sites])

    @cached_property
    def nonnegative(self) -> Self:
        """The same priors, with every coefficient cut off below zero."""
        return replace(self, sites=tuple(site.nonnegative() for site in self.sites))

    def with_coefficients(self, coefficients: Sequence[Prior]) -> Self:
        remaining = iter(coefficients)
        sites = (site.with_elements([next(remaining) for _ in site.labels or [site.name]]) for site in self.sites)
        return replace(self, sites=tuple(sites))

    def flat(self) -> Priors:
        """Flat priors over the same ranges."""
        return Priors(tuple(site.flat() for site in self.sites), self.scatter and self.scatter.flat())

    @cached_property
    def layout(self) -> Layout:
        return Layout({site.name: site.labels for site in (*self.sites, *self.others)})

    @cached_property
    def coefficients(self) -> tuple[Prior, ...]:
        """A prior for each column of the design."""
        return tuple(prior for site in self.sites for prior in site.elements)

    @cached_property
    def all(self) -> tuple[Prior, ...]:
        return (*self.coefficients, *(prior for site in self.others for prior in site.elements))

    @cached_property
    def not_conjugate(self) -> tuple[Prior, ...]:
        """The coefficients' priors whose shape least squares can't express."""
        return tuple(prior for prior in self.coefficients if not prior.is_conjugate)

    @cached_property
    def ranges(self) -> Floats:
        """Every parameter's bounds, shape (parameters, 2)."""
        return np.array([prior.bounds for prior in self.all])

    @cached_property
    def bounds(self) -> Floats:
        """The coefficients' lower and upper bounds, shape (2, p)."""
        return self.ranges[: len(self.coefficients)].T.copy()

    @cached_property
    def is_bounded(self) -> bool:
        """Whether any coefficient has a bound."""
        return bool(np.isfinite(self.bounds).any())

    @cached_property
    def sides(self) -> tuple[tuple[Side, ...], ...]:
        """Where each coefficient's optimum may rest."""
        return tuple(prior.sides for prior in self.coefficients)

    @cached_property
    def gaussian_rows(self) -> GaussianRows:
        p = len(self.coefficients)
        blocks, means, sds = [], np.zeros(p), np.zeros(p)
        for columns, prior in self._parts():
            if isinstance(prior, Joint):
                blocks.append(solve_triangular(prior.root, np.eye(len(prior.mean)), lower=True))
                means[columns], sds[columns] = blocks[-1] @ prior.mean, 1.0
            else:
                blocks.append(np.ones((1, 1)))
                means[columns], sds[columns] = prior.gaussian or (0.0, 0.0)
        used = sds > 0
        return GaussianRows(block_diag(*blocks)[used] if used.any() else np.empty((0, p)), means[used], sds[used])

    def draw(self, rng: np.random.Generator, size: int) -> Floats:
        """Independent draws (size, parameters) from proper priors, within their ranges."""
        columns = [
            _draw_joint(prior, self.bounds[:, place], rng, size) if isinstance(prior, Joint) else prior.draw(rng, size)
            for place, prior in self._parts()
        ]
        return np.column_stack(columns + [prior.draw(rng, size) for prior in self.all[len(self.coefficients) :]])

    def _parts(self) -> Iterator[tuple[slice, Prior | Joint]]:
        """The coefficients' priors that are independent of each other, each with its columns."""
        start = 0
        for site in self.sites:
            parts = [site.joint] if isinstance(site, VectorPrior) and site.joint is not None else site.elements
            for part in parts:
                end = start + (len(part.mean) if isinstance(part, Joint) else 1)
                yield slice(start, end), part
                start = end


def _draw_joint(joint: Joint, bounds: Floats, rng: np.random.Generator, size: int) -> Floats:
    values = np.empty((0, len(joint.mean)))
    for _ in range(MAX_ROUNDS):
        more = joint.mean + rng.standard_normal((size, len(joint.mean))) @ joint.root.T
        values = np.vstack([values, more[((bounds[0] <= more) & (more <= bounds[1])).all(axis=1)]])
        if len(values) >= size:
            return values[:size]
    raise ValueError("The MultivariateNormal prior has too little mass within the bounds to draw from.")

"""The prior of a vector of coefficients, packed so that hundreds of them make one NumPyro site."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple, Self

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist

from slopewise.models.box import Box
from slopewise.models.layout import element_name
from slopewise.models.numerics import Array, namespace
from slopewise.models.scalar_prior import Prior


class Family(NamedTuple):
    """Densities of one class, with their parameters stacked, and the elements that they apply to."""

    members: Array
    densities: dist.Distribution


class Joint(NamedTuple):
    """A multivariate normal. `root` is its covariance's lower Cholesky factor."""

    mean: Array
    root: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class VectorPrior:
    """Each element has its own range, and either its own density or a part in one `joint` density."""

    name: str = field(metadata={"static": True})
    labels: tuple[str, ...] = field(metadata={"static": True})
    lower: Array = None
    upper: Array = None
    families: tuple[Family, ...] = ()
    joint: Joint | None = None

    def with_elements(self, elements: Sequence[Prior]) -> Self:
        """The same vector with these priors, of which a `joint` density takes only the ranges."""
        members: dict[object, list[int]] = {}
        for k, prior in enumerate(elements):
            if prior.density is not None and self.joint is None:
                leaves, structure = jax.tree.flatten(prior.density)
                members.setdefault((structure, *map(np.shape, leaves)), []).append(k)
        families = tuple(
            Family(np.array(ks), jax.tree.map(lambda *leaves: np.stack(leaves), *(elements[k].density for k in ks)))
            for ks in members.values()
        )
        lower, upper = np.transpose([prior.bounds for prior in elements])
        return replace(self, lower=lower, upper=upper, families=families)

    @cached_property
    def elements(self) -> tuple[Prior, ...]:
        """Each element's own prior. Under a `joint` density, that is its marginal."""
        densities = {
            k: jax.tree.map(itemgetter(row), family.densities)
            for family in self.families
            for row, k in enumerate(family.members.tolist())
        }
        if self.joint is not None:
            marginals = zip(self.joint.mean, np.linalg.norm(self.joint.root, axis=1), strict=True)
            densities = {k: dist.Normal(*each, validate_args=False) for k, each in enumerate(marginals)}
        return tuple(
            Prior(element_name(self.name, label), densities.get(k)).within(self.lower[k], self.upper[k])
            for k, label in enumerate(self.labels)
        )

    def sample(self) -> Array:
        """The NumPyro sample site. The densities are a factor, so that any can be cut to any range."""
        flat = dist.ImproperUniform(Box(self.lower, self.upper), (), (len(self.labels),))
        value = numpyro.sample(self.name, flat)
        log_prob = jax.vmap(lambda density, element: density.log_prob(element))
        terms = [log_prob(densities, value[members]).sum() for members, densities in self.families]
        if self.joint is not None:
            terms.append(dist.MultivariateNormal(self.joint.mean, scale_tril=self.joint.root).log_prob(value))
        if terms:
            numpyro.factor(f"{self.name}_prior", sum(terms))
        return value

    def flat(self) -> Self:
        return replace(self, families=(), joint=None)

    def nonnegative(self) -> Self:
        """The same prior, cut off below zero."""
        return replace(self, lower=namespace(self.lower).maximum(self.lower, 0))

"""Measurement noise. Each kind can be turned into independent errors, which is all that the engines need."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import scipy.linalg
from numpyro.distributions import constraints

from slopewise.models.numerics import Array, Floats, namespace

# Below this share of the largest eigenvalue, a symmetric eigensolver leaves the least with under 8 digits.
WIDE_SPECTRUM = 1e-8


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class IndependentNoise:
    """Gaussian errors, independent from point to point. `sd` has shape (n,)."""

    sd: Array

    def around(self, mean: Array, scatter: Array = 0.0) -> dist.Distribution:
        """The distribution of the measurements, when true values spread about `mean` by `scatter`."""
        return dist.Normal(mean, jnp.sqrt(self.sd**2 + scatter**2), validate_args=False)

    def total(self, terms: Array) -> Array:
        """The sum of a term for each point."""
        return terms.sum()

    @property
    def independent(self) -> Self:
        return self

    @property
    def log_stretch(self) -> float:
        return 0.0

    def decorrelate(self, values: Array) -> Array:
        return values

    def correlate(self, values: Array) -> Array:
        return values

    def given_the_rest(self, residuals: Array, sd: Array) -> tuple[Array, Array]:
        return residuals, sd


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class CorrelatedNoise:
    """Gaussian errors of covariance `cov` (n, n), which are `basis` times `independent` ones.

    The basis is the Cholesky factor or, where there is scatter, the eigenvectors. Scatter is the same in every
    direction, so it stays independent under that rotation, and one factorisation serves every value of it.
    """

    cov: Array
    basis: Array
    independent: IndependentNoise
    is_rotation: bool = field(metadata={"static": True})

    @classmethod
    def of(cls, cov: Floats, cholesky: Floats, scatter: bool) -> Self:
        if not scatter:
            return cls(cov, cholesky, IndependentNoise(np.ones(len(cov))), False)
        variances, vectors = np.linalg.eigh(cov)
        if variances[0] > WIDE_SPECTRUM * variances[-1]:
            return cls(cov, vectors, IndependentNoise(np.sqrt(variances)), True)
        # With its largest rows first, the factor gives up even its least singular values accurately.
        order = np.argsort(-cov.diagonal())
        vectors, sd, _ = scipy.linalg.svd(cholesky[order], lapack_driver="gesvd")
        return cls(cov, vectors[np.argsort(order)], IndependentNoise(sd), True)

    def around(self, mean: Array, scatter: Array = 0.0) -> dist.Distribution:
        """The distribution of the measurements, when true values spread about `mean` by `scatter`."""
        return _Correlated(mean, self, scatter)

    @cached_property
    def sd(self) -> Array:
        """Each point's own error bar."""
        return self.cov.diagonal() ** 0.5

    @property
    def log_stretch(self) -> Array:
        """The log determinant of the basis."""
        return 0.0 if self.is_rotation else namespace(self.basis).log(self.basis.diagonal()).sum()

    def decorrelate(self, values: Array) -> Array:
        """Values (..., n) at the points, as the combinations whose errors are `independent`."""
        if self.is_rotation:
            return values @ self.basis
        linalg = scipy.linalg if namespace(values) is np else jax.scipy.linalg
        columns = values.reshape(-1, values.shape[-1]).T
        return linalg.solve_triangular(self.basis, columns, lower=True, check_finite=False).T.reshape(values.shape)

    def correlate(self, values: Array) -> Array:
        """The inverse of `decorrelate`."""
        return values @ self.basis.T

    def given_the_rest(self, residuals: Floats, sd: Floats) -> tuple[Floats, Floats]:
        """Each point's residual from what all the others predict, and its sd.

        The arguments (..., n) are those of the independent combinations.
        """
        precision = sd**-2 @ np.square(self._inverse)
        return (residuals / sd**2) @ self._inverse / precision, precision**-0.5

    @cached_property
    def _inverse(self) -> Floats:
        return self.basis.T if self.is_rotation else self.decorrelate(np.eye(len(self.basis))).T


type Noise = IndependentNoise | CorrelatedNoise


def root_of(cov: Floats) -> Floats:
    """The Cholesky factor, where a point with no error at all has a row of zeros."""
    is_exact = cov.diagonal() == 0
    return np.linalg.cholesky(cov + np.diag(is_exact)) * ~is_exact


class _Correlated(dist.Distribution):  # type: ignore[misc]
    """A multivariate normal that uses the factors it is given, where NumPyro's would factor for each scatter."""

    support = constraints.real_vector
    pytree_data_fields = ("loc", "noise", "scatter")

    def __init__(self, loc: Array, noise: CorrelatedNoise, scatter: Array) -> None:
        self.loc, self.noise, self.scatter = loc, noise, scatter
        super().__init__(event_shape=jnp.shape(loc), validate_args=False)

    def log_prob(self, value: Array) -> Array:
        combinations = self.noise.decorrelate(value - self.loc)
        terms = self.noise.independent.around(0.0, self.scatter).log_prob(combinations)
        return terms.sum(axis=-1) - self.noise.log_stretch

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.loc + self.noise.correlate(
            self.noise.independent.around(0.0, self.scatter).sample(key, sample_shape)
        )

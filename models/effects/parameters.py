"""Everything that a relation with measurement effects can have to fit."""

from typing import NamedTuple

import numpy as np

from slopewise.models.numerics import Array, namespace

# Outside these ranges there is no likelihood.
RANGES = {
    "scatter": (0.0, np.inf),
    "x_sd": (0.0, np.inf),
    "x_corr": (-1.0, 1.0),
    "x_weight": (0.0, np.inf),
    "outlier_fraction": (0.0, 1.0),
    "outlier_sd": (0.0, np.inf),
    "nu": (1.0, np.inf),
}


class Population(NamedTuple):
    """Gaussians for the true x: `shares` (..., K), `means` (..., K, k), and Cholesky `roots` (..., K, k, k)."""

    shares: Array
    means: Array
    roots: Array


class Parameters(NamedTuple):
    """None where the model has no such part. A vector's elements lie along its last axis, a component at a time."""

    coefficients: Array
    scatter: Array = 0.0
    x_mean: Array = None
    x_sd: Array = None
    x_corr: Array = None
    x_weight: Array = None
    x_slope: Array = None
    outlier_fraction: Array = None
    outlier_mean: Array = None
    outlier_sd: Array = None
    nu: Array = None

    @property
    def population(self) -> Population:
        """`x_corr` holds partial correlations, so any values within ±1 make a valid covariance."""
        xp, lead = namespace(self.coefficients), self.coefficients.shape[:-1]
        weights = xp.ones((*lead, 1)) if self.x_weight is None else self.x_weight
        means, sds = (xp.reshape(each, (*weights.shape, -1)) for each in (self.x_mean, self.x_sd))
        partials = iter(() if self.x_corr is None else xp.moveaxis(self.x_corr.reshape(*weights.shape, -1), -1, 0))
        entries, k = [], means.shape[-1]
        for i in range(k):
            left = sds[..., i]
            for _ in range(i):
                partial = next(partials, 0.0)
                entries.append(left * partial)
                left = left * xp.sqrt((1 - partial) * (1 + partial))
            entries += [left, *[0 * left] * (k - 1 - i)]
        roots = xp.stack(entries, axis=-1).reshape(*weights.shape, k, k)
        return Population(weights / weights.sum(axis=-1, keepdims=True), means, roots)

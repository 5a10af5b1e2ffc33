"""Which entries of x are draws from the population, and how its mean depends on the exact predictors.

    true x[i] ~ Normal(x_mean[i] + Σ x_slope[i, e] × (x[e] − origin[i, e]), x_sd[i]),   e over the exact predictors

Exact predictors are conditioned on, so the likelihood has no density for them.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import jax
import numpy as np

from slopewise.models.numerics import Array, Floats


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class PopulationDesign:
    """The population has u of the k predictors.

    Attributes:
        is_modelled: Shape (u, n). False for an entry that the design fixes, such as a zero of x × group. None if
            every entry is modelled.
        origins: Shape (u, k). Each predictor's mean over the modelled rows of each of the u.
        slope_estimates, slope_scales: For each of `regressors`, its least-squares value and the scale of its prior.
        spreads, typical_errors: Shape (u,). The rms of the measured x about that regression, and of its errors.
        columns: The indices of the u predictors in the design.
        regressors: For each element of `x_slope`, an index into `columns` and the column of an exact predictor.
        is_correlated: Whether there is an `x_corr`.
        includes_exact: Whether exact predictors are modelled too, as `x_model="joint"` asks.
    """

    is_modelled: Array | None
    origins: Array
    slope_estimates: Array
    slope_scales: Array
    spreads: Array
    typical_errors: Array
    columns: tuple[int, ...] = field(metadata={"static": True})
    regressors: tuple[tuple[int, int], ...] = field(metadata={"static": True})
    is_correlated: bool = field(metadata={"static": True})
    includes_exact: bool = field(metadata={"static": True})

    def compute_trends(self, design: Array, x_slope: Array) -> list[Array]:
        """For each of `columns`, the term that the exact predictors add to its mean: shape (..., n), or 0."""
        trends: list[Array] = [0.0] * len(self.columns)
        for element, (index, exact) in enumerate(self.regressors):
            trends[index] += x_slope[..., element, None] * (design.T[exact] - self.origins[index, exact])
        return trends

    def get_mask(self, row_count: int) -> Floats:
        """Shape (n, k): 1 for an entry of x that is a draw from the population, and otherwise 0."""
        mask = np.zeros((row_count, self.origins.shape[1]))
        mask[:, self.columns] = 1 if self.is_modelled is None else self.is_modelled.T
        return mask

    def take(self, rows: Array) -> Self:
        return self if self.is_modelled is None else replace(self, is_modelled=self.is_modelled[:, rows])


def invert_design(design: Floats) -> Floats:
    """The pseudoinverse, whatever the columns' units."""
    norms = np.linalg.norm(design, axis=0)
    norms[norms == 0] = 1
    return np.linalg.pinv(design / norms) / norms[:, None]

"""The log posterior with its conditionally linear parameters integrated out.

Given the other parameters, those that enter the residuals linearly have a Gaussian posterior, truncated by the bounds.
They are drawn from it one at a time (Geweke, Hajivassiliou and Keane), and the result is weighted by the model's own
density. The weight is exact whatever the rounding of that Gaussian, and its mean is the marginal posterior.
"""

from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtr, ndtri

from slopewise.models import Nonlinear
from slopewise.models.degree import Degree
from slopewise.models.numerics import Array, compiled_as_loops
from slopewise.models.residuals import Residuals

MAX_LINEAR_COUNT, MAX_UNROLLED_COUNT = 24, 3
# An interval that is this many sds from the mean, or narrower than the second value, is drawn from an exponential.
TAIL_DISTANCE, MIN_WIDTH = 5.0, 1e-3


class Evaluation(NamedTuple):
    """`log_weight` is `log_posterior` minus the log density of the linear parameters' draw."""

    parameters: Array
    log_posterior: Array
    log_weight: Array


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class ConditionalSampler:
    """`residuals` is None if there are no `linear_indices`."""

    model: Nonlinear
    residuals: Residuals | None
    linear_indices: tuple[int, ...] = field(metadata={"static": True})

    def evaluate(self, box: Array, parameters: Array, uniforms: Array) -> Evaluation:
        """Replace the linear entries of `parameters` (d,) by a draw within the finite `box` (2, d).

        Where `uniforms` are NaN the entries are kept, and only `log_posterior` has a meaning.
        """
        log_density = 0.0
        if self.linear_indices:
            parameters, log_density = self._draw_linear(box, parameters, uniforms)
        log_posterior = self.model.log_posterior(parameters)
        return Evaluation(parameters, log_posterior, log_posterior - log_density)

    def _draw_linear(self, box: Array, parameters: Array, uniforms: Array) -> tuple[Array, Array]:
        assert self.residuals is not None
        indices, count = np.array(self.linear_indices), len(self.linear_indices)
        z, columns = linearize_residuals(self.residuals, indices, parameters)
        lower, upper = box[:, indices] - parameters[indices]
        # A Gaussian as wide as the box keeps the factor regular where a column vanishes.
        regularization = jnp.vstack([jnp.diag(1 / (upper - lower)), (lower + upper) / (2 * (upper - lower))])
        factor = _factorize_qr(jnp.hstack([jnp.vstack([columns, -z]), regularization]))

        def draw_next(offsets: Array, k: Array) -> tuple[Array, Array]:
            mean, sd = (factor[k, -1] - (factor[k, :-1] * offsets).sum()) / factor[k, k], 1 / factor[k, k]
            offset, log_density = _draw_truncated_normal(mean, sd, lower[k], upper[k], uniforms[k])
            return offsets.at[k].set(offset), log_density

        offsets, log_densities = lax.scan(draw_next, jnp.zeros(count), jnp.arange(count), reverse=True)
        drawn = jnp.clip(parameters[indices] + offsets, *box[:, indices])
        drawn = jnp.where(jnp.isnan(uniforms), parameters[indices], drawn)
        return parameters.at[indices].set(drawn), log_densities.sum()


@compiled_as_loops
def evaluate_batches(sampler: ConditionalSampler, box: Array, batches: tuple[Array, Array], count: Array) -> Evaluation:
    """The first `count` of `batches` of parameters and uniforms, so that one compiled shape serves few rows or many."""

    def evaluate_batch(index: Array, results: Evaluation) -> Evaluation:
        batch = jax.vmap(partial(sampler.evaluate, box))(*(each[index] for each in batches))
        return jax.tree.map(lambda whole, part: whole.at[index].set(part), results, batch)

    zeros = jnp.zeros(batches[0].shape[:2])
    return lax.fori_loop(0, count, evaluate_batch, Evaluation(batches[0], zeros, zeros))


def find_linear_indices(model: Nonlinear) -> tuple[int, ...]:
    """Parameters in which the residuals are proved jointly affine, and whose priors are flat or Gaussian.

    Bounded ones come last, so that they are drawn first. At least one parameter is left to be sampled.
    """
    residuals, count = model.residuals, model.box.shape[1]
    if residuals is None or model.effects is not None or model.code.is_reverse_only or count > 2 * MAX_LINEAR_COUNT:
        return ()
    is_linear = np.zeros(count, bool)
    for index in np.flatnonzero(~model.is_shaped):
        is_linear[index] = True
        of_z, of_sd = residuals.function.degrees(is_linear)
        is_linear[index] = of_z <= Degree.AFFINE and of_sd == Degree.CONSTANT
    indices = sorted(np.flatnonzero(is_linear).tolist(), key=lambda index: np.isfinite(model.box[:, index]).any())
    return tuple(indices[: min(count - 1, MAX_LINEAR_COUNT)])


def linearize_residuals(residuals: Residuals, indices: Array, parameters: Array) -> tuple[Array, Array]:
    """z, shape (rows,), and its derivatives with respect to the parameters at `indices`, shape (len(indices), rows)."""
    z, differentiate = jax.linearize(lambda values: residuals(values, (residuals.targets, None))[0], parameters)
    return z, jax.vmap(differentiate)(jnp.eye(len(parameters))[indices])


def _factorize_qr(columns: Array) -> Array:
    """The first rows of R, shape (k, k + 1), for `columns` (k + 1, rows), by modified Gram-Schmidt, which fuses."""
    count = len(columns) - 1

    def eliminate(columns: Array, k: Array) -> tuple[Array, Array]:
        products = (columns * columns[k]).sum(axis=1) * (jnp.arange(count + 1) >= k)
        return columns - (products / products[k])[:, None] * columns[k], products / jnp.sqrt(products[k])

    return lax.scan(eliminate, columns, jnp.arange(count), unroll=count <= MAX_UNROLLED_COUNT)[1]


def _draw_truncated_normal(mean: Array, sd: Array, lower: Array, upper: Array, uniform: Array) -> tuple[Array, Array]:
    """The quantile at `uniform`, and the log density there."""
    low, high = (lower - mean) / sd, (upper - mean) / sd
    below, total = ndtr(jnp.stack([low, high]))
    z = ndtri(below + uniform * (total - below))
    by_normal = mean + sd * z, -(z**2) / 2 - jnp.log(sd * np.sqrt(2 * np.pi) * (total - below))

    distance, width = jnp.maximum(jnp.maximum(low, -high), 1e-9), upper - lower
    rate = distance / sd
    mass = -jnp.expm1(-rate * width)
    offset = -jnp.log1p(-uniform * mass) / rate
    by_exponential = jnp.where(high < 0, upper - offset, lower + offset), jnp.log(rate / mass) - rate * offset
    is_exponential = (distance > TAIL_DISTANCE) | (width < MIN_WIDTH * sd)
    value, log_density = (jnp.where(is_exponential, *pair) for pair in zip(by_exponential, by_normal, strict=True))
    return value, log_density

"""The density that the search explores: the marginal posterior in a `SearchSpace`."""

from dataclasses import dataclass
from typing import Self

import jax
import numpy as np

from slopewise.inference.exploration.conditional import ConditionalSampler, Evaluation, evaluate_batches
from slopewise.inference.exploration.space import Extent, SearchSpace
from slopewise.inference.exploration.symmetries import is_within
from slopewise.inference.nonlinear.marquardt import Block
from slopewise.models import Nonlinear
from slopewise.models.numerics import Floats, on_device
from slopewise.models.threads import in_parallel

MAX_BATCH_SIZE, BATCHES_PER_CALL = 64, 32


@dataclass(frozen=True, eq=False)
class Evaluator:
    """Compiled evaluation of one model within its `extent`. Undefined densities are −∞."""

    sampler: ConditionalSampler
    extent: Extent
    block: Block

    @classmethod
    def from_model(cls, model: Nonlinear, linear_indices: tuple[int, ...], extent: Extent) -> Self:
        residuals = model.residuals if linear_indices else None
        block = Block(BATCHES_PER_CALL, min(model.chunk, MAX_BATCH_SIZE))
        return cls(on_device(ConditionalSampler(model, residuals, linear_indices)), extent, block)

    @property
    def linear_count(self) -> int:
        return len(self.sampler.linear_indices)

    def evaluate(self, parameters: Floats, uniforms: Floats | None = None) -> Evaluation:
        """Without `uniforms`, each linear parameter takes its conditional median."""
        uniforms = np.full((len(parameters), self.linear_count), 0.5) if uniforms is None else uniforms
        block = self.block

        def evaluate_block(first: int) -> Evaluation:
            rows = parameters[first : first + block.size], uniforms[first : first + block.size]
            batches, count = jax.tree.map(block.filled, rows), len(rows[0])
            result = evaluate_batches(self.sampler, self.extent.box, batches, np.int64(-(-count // block.chunk)))
            return Evaluation(*(each.reshape(-1, *each.shape[2:])[:count] for each in result))

        if not len(parameters):
            return Evaluation(parameters, np.empty(0), np.empty(0))
        parts = in_parallel(evaluate_block, range(0, len(parameters), block.size))
        found = Evaluation(*map(np.concatenate, zip(*parts, strict=True)))
        is_inside = is_within(found.parameters, self.extent.box)
        values = found.log_posterior, found.log_weight + self.extent.compute_log_taper(found.parameters)
        return Evaluation(
            found.parameters, *(np.where(is_inside & np.isfinite(each), each, -np.inf) for each in values)
        )

    def compute_log_posterior(self, parameters: Floats) -> Floats:
        return self.evaluate(parameters, np.full((len(parameters), self.linear_count), np.nan)).log_posterior

    def compute_log_profile(self, parameters: Floats) -> Floats:
        """The log posterior with the linear parameters at their conditional medians."""
        return self.evaluate(parameters).log_posterior


@dataclass(frozen=True, eq=False)
class Target:
    evaluator: Evaluator
    space: SearchSpace

    def evaluate(self, points: Floats, uniforms: Floats | None = None) -> Evaluation:
        """Points beyond the bounds are reflected, and equivalent points are not excluded."""
        parameters, log_jacobian = self.space.to_parameters(self.space.reflect(points))
        found = self.evaluator.evaluate(parameters, uniforms)
        return found._replace(log_weight=np.nan_to_num(found.log_weight + log_jacobian, nan=-np.inf, neginf=-np.inf))

    def log_density(self, points: Floats) -> Floats:
        return self.evaluate(points).log_weight

    def evaluate_representatives(self, points: Floats, uniforms: Floats | None = None) -> Evaluation:
        """The density that is sampled: zero beyond the bounds, and at every point but a representative."""
        found = self.evaluate(points, uniforms)
        log_weight = found.log_weight + self.space.symmetries.compute_log_multiplicity(found.parameters)
        is_valid = is_within(points, self.space.bounds) & np.isfinite(log_weight)
        return found._replace(log_weight=np.where(is_valid, log_weight, -np.inf))

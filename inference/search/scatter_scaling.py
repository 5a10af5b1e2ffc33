"""A non-centred parametrisation of the coefficients, which removes the funnel between them and the scatter.

With few points the scatter has a power-law tail, and the coefficients' conditional sd grows in proportion to it.
"""

from typing import NamedTuple, Self

import numpy as np

from slopewise.inference.coordinates import JointFrame
from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.models import Model
from slopewise.models.numerics import Array, Floats, namespace

# With more residual degrees of freedom than this, the scatter varies too little to make a funnel.
MAX_DEGREES_OF_FREEDOM = 20


class ScatterScaling(NamedTuple):
    """Along each column of `axes` (p, p), the priors give `prior_shares` of the precision, which does not scale.

    `selector` (d,) picks the scatter from the parameters, in units of the typical total error. `noise_share` is the
    measurement errors' share of that total variance.
    """

    axes: Array
    inverse_axes: Array
    prior_shares: Array
    selector: Array
    noise_share: Array

    @classmethod
    def from_model(cls, model: Model, problem: LeastSquares, frame: JointFrame, typical: Floats) -> Self:
        assert model.effects is not None
        errors, coefficient_count = model.effects.errors, len(problem.columns)
        prior_rows = (problem.columns / np.where(problem.is_data, np.inf, problem.sd)).T[problem.points :]
        whitened = prior_rows @ (frame.unit[0][:, None] * frame.spread[0])
        shares, rotation = np.linalg.eigh(whitened.T @ whitened)
        is_boxed = np.isfinite(model.priors.bounds).all(axis=0).any()
        if is_boxed or problem.points - coefficient_count > MAX_DEGREES_OF_FREEDOM:
            shares[:] = 1
        noise = np.hypot.reduce(np.median(errors.sd, axis=1) * np.append(typical[: errors.predictors], 1))
        total = np.hypot(noise, typical[coefficient_count])
        axes, selector = frame.spread[0] @ rotation, np.eye(len(typical))[coefficient_count] / total
        # A floor keeps the gain above zero where no point has an error bar.
        return cls(axes, np.linalg.inv(axes), np.clip(shares, 0, 1), selector, max((noise / total) ** 2, 1e-4))

    def scale_steps(self, steps: Array, values: Array, power: int = 1) -> tuple[Array, Array]:
        """The coefficients' steps (..., p) at the scatter in `values`, and the log Jacobian. Power −1 inverts it."""
        xp = namespace(steps)
        variance = self.noise_share + (self.selector * values).sum(axis=-1, keepdims=True) ** 2
        log_gains = -power * xp.log((1 - self.prior_shares) / variance + self.prior_shares) / 2
        excess = xp.expm1(log_gains) * (self.inverse_axes * steps[..., None, :]).sum(axis=-1)
        return steps + (self.axes * excess[..., None, :]).sum(axis=-1), log_gains.sum(axis=-1)

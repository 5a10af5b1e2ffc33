"""A coordinate for the scatter in which its posterior is close to a unit normal, and knots along it."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from slopewise.inference.draws import CHAINS
from slopewise.inference.solvers.least_squares import LeastSquares
from slopewise.inference.tabulation import BATCH, marginal_of
from slopewise.models import Prior
from slopewise.models.numerics import Array, Floats, namespace

# The scatter's coordinate at which the coefficients' posterior is tabulated.
KNOTS = np.linspace(-16, 16, BATCH)
# An open end stands this many sds away: an infinity would turn gradients to NaN.
OPEN = 1e30


class ScatterAxis(NamedTuple):
    """The other fields are in asinh(scatter / unit), which is linear near zero and logarithmic in the tail."""

    unit: Array
    centre: Array
    sd: Array
    lower: Array
    upper: Array

    def at(self, v: Array) -> tuple[Array, Array]:
        """The scatter, and the log of its derivative up to a constant."""
        xp = namespace(v)
        angle, log_jacobian = confine(v, self.centre, self.sd, self.lower, self.upper)
        return self.unit * xp.sinh(angle), log_jacobian + xp.log(xp.cosh(angle))


class Survey(NamedTuple):
    """The scatter at each knot, and where on the axis each chain starts, shape (CHAINS, 1).

    With no scatter there is one knot at zero, no axis, and starts of shape (CHAINS, 0).
    """

    scatters: Floats
    axis: ScatterAxis | None
    starts: Floats


def survey(problem: LeastSquares, prior: Prior | None) -> Survey:
    """`problem` is a stand-in: the tabulated mass takes no account of how narrow a range is."""
    if prior is None:
        return Survey(np.zeros(1), None, np.empty((CHAINS, 0)))
    # Chains start far apart in the scatter, so that R-hat notices a second peak.
    (quantiles,), _ = marginal_of(problem, prior).invert(
        np.array([[0.5, 0.16, 0.84, *np.linspace(0.01, 0.99, CHAINS)]])
    )
    unit = max(quantiles[0], quantiles[2] / 10)
    centre, low, high, *dispersed = np.arcsinh(quantiles / unit)
    lower, upper = np.minimum(np.arcsinh(np.divide(prior.bounds, unit)), OPEN)
    axis = ScatterAxis(unit, centre, (high - low) / 2, lower, upper)
    return Survey(axis.at(KNOTS)[0], axis, (np.array(dispersed)[:, None] - centre) / axis.sd)


def knot_position(v: Array) -> Array:
    """The fractional index into KNOTS."""
    return (jnp.clip(v, KNOTS[0], KNOTS[-1]) - KNOTS[0]) / (KNOTS[1] - KNOTS[0])


def confine(v: Array, mean: Array, sd: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    """Map the real line onto (lower, upper) so that N(mean, sd), cut to it, has about unit width in v.

    Returns the value and the log of its derivative. Far from the ends this is `mean + sd × v`.
    """
    xp = namespace(v)
    nearest = xp.clip(mean, lower, upper)
    scale = sd / xp.sqrt(1 + ((mean - nearest) / sd) ** 2 + (sd / (upper - lower)) ** 2)
    below, above = (lower - nearest) / scale - v, v - (upper - nearest) / scale
    # A softplus is a hinge plus this rounding of its corner. Kept apart, they leave a value near an end its digits.
    lift, drop = xp.log1p(xp.exp(-abs(below))), xp.log1p(xp.exp(-abs(above)))
    value = xp.clip(xp.clip(nearest + scale * v, lower, upper) + scale * (lift - drop), lower, upper)
    beyond = xp.maximum(below, 0) + xp.maximum(above, 0)
    return value, xp.log(scale * -xp.expm1((lower - upper) / scale)) - beyond - lift - drop

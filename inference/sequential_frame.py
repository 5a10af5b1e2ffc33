"""NUTS's frame for a few coefficients.

They come one at a time, each centred and scaled given those before it, and softly confined to the range that
they leave.

Strongly correlated coefficients (x far from zero) lie on a thin ridge, which their bounds cut off at both
ends. There the first coordinate is the `lead`, the combination that the data fix. The bounds then become
plain limits on the position along the ridge, in place of a cliff that the sampler would hit.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from slopewise.inference.conditional import Conditional
from slopewise.inference.scatter_axis import confine
from slopewise.models.numerics import Array, Floats


class Limits(NamedTuple):
    """The coefficients' bounds. The first coordinate is `lead @ coefficients`, with `lead[0] == 1`."""

    lead: Array
    lower: Array
    upper: Array


class SequentialFrame(NamedTuple):
    """At one scatter, about `optimum`, coordinate k has mean `shift[k] + regression[k] @ earlier` and sd `sd[k]`."""

    optimum: Array
    shift: Array
    regression: Array
    sd: Array

    @classmethod
    def of(cls, slices: Conditional, limits: Limits | None) -> Self:
        p = slices.optimum.shape[1]
        lead = np.eye(p)[0] if limits is None else limits.lead
        to_coefficients = np.vstack([2 * np.eye(p)[0] - lead, np.eye(p)[1:]])
        # A lower-triangular root of the precision gives each coordinate in terms of the earlier ones.
        root = np.linalg.qr((slices.root @ to_coefficients)[..., ::-1]).R[:, ::-1, ::-1]
        diagonal = np.diagonal(root, axis1=1, axis2=2)
        pull = slices.pull @ to_coefficients
        # The lead moves by whichever of its coefficients resists least.
        resistances = slices.pull[:, lead != 0] / lead[lead != 0]
        pull[:, 0] = np.clip(0, resistances.min(axis=1), resistances.max(axis=1))
        return cls(slices.optimum, -pull / diagonal**2, -root / diagonal[..., None], 1 / abs(diagonal))

    def coefficients(self, v: Array, limits: Limits | None) -> tuple[Array, Array]:
        """The coefficients at v, and the log Jacobian up to a constant."""
        offsets: list[Array] = []
        log_jacobian: Array = 0.0
        for k in range(len(v)):
            mean = self.shift[k] + sum(self.regression[k, j] * offset for j, offset in enumerate(offsets))
            if limits is None:
                offset, log_slope = mean + self.sd[k] * v[k], jnp.log(self.sd[k])
            else:
                offset, log_slope = confine(v[k], mean, self.sd[k], *_room(limits, self.optimum, offsets))
            offsets.append(offset)
            log_jacobian += log_slope
        if limits is None:
            return self.optimum + jnp.stack(offsets), log_jacobian
        offsets[0] -= sum(limits.lead[k] * offsets[k] for k in range(1, len(v)))
        return jnp.clip(self.optimum + jnp.stack(offsets), limits.lower, limits.upper), log_jacobian


def ridge_limits(root: Floats, sd: Floats, lower: Floats, upper: Floats) -> Limits:
    is_ridge = root[0, 0] * sd[0] > 2**0.5  # for two coefficients, a correlation above 0.71
    return Limits(root[0] / root[0, 0] if is_ridge else np.eye(len(root))[0], lower, upper)


def _room(limits: Limits, optimum: Array, earlier: list[Array]) -> tuple[Array, Array]:
    """The range of the next coordinate from which those still to come can stay within their bounds."""
    k, lead = len(earlier), limits.lead
    lower, upper = limits.lower - optimum, limits.upper - optimum
    least, most = jnp.minimum(lead * lower, lead * upper), jnp.maximum(lead * lower, lead * upper)
    if k == 0:
        return least.sum(), most.sum()
    owed = earlier[0] - sum(lead[j] * earlier[j] for j in range(1, k))
    ends = [(owed - terms[0] - terms[k + 1 :].sum()) / jnp.where(lead[k], lead[k], 1) for terms in (least, most)]
    return (
        jnp.where(lead[k], jnp.maximum(lower[k], jnp.minimum(*ends)), lower[k]),
        jnp.where(lead[k], jnp.minimum(upper[k], jnp.maximum(*ends)), upper[k]),
    )

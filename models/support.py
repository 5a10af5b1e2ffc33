"""What a NumPyro distribution says of itself: its range, and its arguments."""

import inspect

import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import constraints

from slopewise.models.numerics import float64


def support(density: dist.Distribution) -> tuple[float, float]:
    """The ends of a scalar distribution's range, or NaN if it can't be told."""
    if type(density) is dist.TransformedDistribution:
        # Its own support is only the last transform's codomain, such as all real numbers.
        ends = np.array(support(density.base_dist))
        with float64(), np.errstate(all="ignore"):
            for transform in density.transforms:
                ends = np.sort(transform(ends))
        return float(ends[0]), float(ends[1])
    constraint = getattr(density.support, "base_constraint", density.support)
    if isinstance(constraint, type(constraints.real)):
        return -np.inf, np.inf
    if not (hasattr(constraint, "lower_bound") or hasattr(constraint, "upper_bound")):
        return np.nan, np.nan
    lower, upper = getattr(constraint, "lower_bound", -np.inf), getattr(constraint, "upper_bound", np.inf)
    return float(lower), float(upper)


def argument_names(density: dist.Distribution) -> list[str]:
    """What its class is called with. NumPyro's own distributions keep each under the same name."""
    parameters = inspect.signature(type(density).__init__).parameters
    named = [name for name, each in parameters.items() if each.kind == each.POSITIONAL_OR_KEYWORD]
    return [name for name in named if name not in ("self", "validate_args")]

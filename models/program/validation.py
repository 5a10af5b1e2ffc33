"""The models that NumPyro's MCMC refuses, and those that it would fit to broadcast observations."""

from math import prod

import numpy as np
import numpyro.distributions as dist
from numpyro.util import _validate_model

from slopewise.models.program.sites import Trace, kind, role


def check_trace(trace: Trace) -> None:
    for name, site in trace.items():
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise ValueError(f"The plate {name!r} takes a subsample. Leave out its subsample_size.")
        if role(site) in ("latent", "discrete") and kind(site) == dist.Delta.__name__:
            raise ValueError(f"The site {name!r} has a Delta distribution. Use numpyro.deterministic for it.")
        if role(site) == "discrete" and not site["fn"].has_enumerate_support:
            raise ValueError(
                f"NUTS can't sum over the discrete site {name!r}: NumPyro does not enumerate its {kind(site)} "
                "distribution. Sum over it in the model yourself."
            )
        if role(site) == "discrete" and (strategy := site["infer"].get("enumerate")) not in (None, "parallel"):
            raise ValueError(f"The discrete site {name!r} has enumerate={strategy!r}. NUTS needs 'parallel'.")
    if any(role(site) == "discrete" for site in trace.values()):
        # Enumeration takes the dimensions to the left of the plates, so every batch dimension must have a plate.
        _validate_model(dict(trace), plate_warning="error")


def check_broadcasting(name: str, observed_shape: tuple[int, ...], density_shape: tuple[int, ...]) -> None:
    """Each observed value must enter the likelihood once."""
    shapes = f"The observed site {name!r} has obs of shape {observed_shape} and a distribution of shape {density_shape}"
    try:
        term_count = prod(np.broadcast_shapes(observed_shape, density_shape))
    except ValueError:
        raise ValueError(f"{shapes}, which do not match.") from None
    if term_count > prod(observed_shape):
        raise ValueError(
            f"{shapes}, so broadcasting would count each value {term_count // prod(observed_shape):,} times. Give both "
            "one shape: flatten a column with .ravel(), or use np.broadcast_to on obs if the repeats are intended."
        )

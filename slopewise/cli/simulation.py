"""Made-up measurements of a line."""

from argparse import Namespace

import numpy as np
import pandas as pd

from slopewise.arguments import LARGEST, check_count
from slopewise.columns import MAX_POINTS
from slopewise.models.seeds import resolve_seed, stream


def simulated(flags: Namespace) -> tuple[pd.DataFrame, int]:
    """The observed x and y and any errors that they have, and the seed."""
    n, seed, (low, high) = check_count("-n", flags.n, MAX_POINTS), resolve_seed(flags.seed), flags.x_range
    for name in ("slope", "intercept", "scatter", "yerr", "xerr"):
        least = -LARGEST if name in ("slope", "intercept") else 0
        if not least <= (value := getattr(flags, name)) <= LARGEST:
            raise ValueError(f"--{name} must be from {least:g} to {LARGEST:g}; got {value:g}.")
    if not -LARGEST <= low < high <= LARGEST:
        raise ValueError(f"--x-range must be a finite number and then a larger one; got {low:g} {high:g}.")
    rng = stream(seed, "simulate")
    x = np.sort(rng.uniform(low, high, n))
    y = rng.normal(flags.slope * x + flags.intercept, np.hypot(flags.scatter, flags.yerr))
    errors = {name: float(error) for name in ("yerr", "xerr") if (error := getattr(flags, name))}
    return pd.DataFrame({"x": rng.normal(x, flags.xerr), "y": y, **errors}), seed

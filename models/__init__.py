"""What is assumed: data, mean, noise and priors, as NumPyro models."""

import warnings

from slopewise.models.curve import CurveModel
from slopewise.models.data import Data
from slopewise.models.intrinsic_scatter import intrinsic_scatter
from slopewise.models.model import Model
from slopewise.models.noise import CorrelatedNoise, IndependentNoise
from slopewise.models.nonnegative_line import nonnegative_line
from slopewise.models.priors import Priors
from slopewise.models.program import Program
from slopewise.models.scalar_prior import Prior
from slopewise.models.scaling_relation import scaling_relation
from slopewise.models.straight_line import straight_line
from slopewise.models.vector_prior import VectorPrior

# Importing scipy.sparse adds a global warning filter. scipy.stats and scipy.optimize import it later, possibly in a
# worker thread, where the filters can't be restored safely.
with warnings.catch_warnings():
    import scipy.sparse  # noqa: F401

type AnyModel = Model | Program
# These need not be linear in their parameters.
Nonlinear = CurveModel | Program

__all__ = [
    "AnyModel",
    "CorrelatedNoise",
    "CurveModel",
    "Data",
    "IndependentNoise",
    "Model",
    "Nonlinear",
    "Prior",
    "Priors",
    "Program",
    "VectorPrior",
    "intrinsic_scatter",
    "nonnegative_line",
    "scaling_relation",
    "straight_line",
]

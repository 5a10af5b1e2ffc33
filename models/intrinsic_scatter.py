"""The line with intrinsic scatter: the true values themselves spread about the line.

    true ~ Normal(slope × x + intercept, scatter)
    y    ~ Normal(true, yerr)

Integrating out the true values adds the two variances, and leaves three parameters in place of n + 3.
Resampling perturbs y by `yerr` alone, so it misses the scatter and its error bars are too small.
"""

import numpyro

from slopewise.models.data import Data
from slopewise.models.priors import Priors


def intrinsic_scatter(data: Data, priors: Priors) -> None:
    assert priors.scatter is not None
    coefficients = priors.sample_coefficients()
    scatter = priors.scatter.sample()
    numpyro.sample("y", data.noise.around(data.mean(coefficients), scatter), obs=data.y)

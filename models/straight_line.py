"""The straight line: y = slope × x + intercept, measured with known Gaussian errors.

With flat priors the posterior is Gaussian, and refits of noisy copies of y have just that distribution.
A plane, a polynomial or a mixture of templates is this same model, with other columns in its design.
"""

import numpyro

from slopewise.models.data import Data
from slopewise.models.priors import Priors


def straight_line(data: Data, priors: Priors) -> None:
    coefficients = priors.sample_coefficients()
    numpyro.sample("y", data.noise.around(data.mean(coefficients)), obs=data.y)

"""A relation between real measurements: with errors in x, asymmetric errors, limits and outliers.

    true x   ~ the population: a Gaussian, or a mixture of them, given any exact predictors
    true y   ~ Normal(slope × true x + intercept, scatter), or for an outlier Normal(outlier_mean, outlier_sd)
    measured = true − an error, whose two halves may differ
    a limit  : the measured y is known only to lie beyond the value that is given

The true values are integrated out in `effects/`. Least squares takes the measured x for the true ones, and so
flattens the slope. Resampling adds more noise to x, and flattens it again.
"""

import numpyro

from slopewise.models.data import Data
from slopewise.models.effects import Effects, Parameters
from slopewise.models.effects.likelihood import log_likelihood
from slopewise.models.effects.relation_prior import compute_log_relation_prior
from slopewise.models.priors import Priors


def scaling_relation(data: Data, priors: Priors, effects: Effects) -> None:
    parameters = Parameters(priors.sample_coefficients(), **{site.name: site.sample() for site in priors.others})
    numpyro.factor("y", log_likelihood(data, effects, parameters))
    if effects.reach is not None:
        numpyro.factor("reach", compute_log_relation_prior(effects, parameters.coefficients, parameters.scatter))

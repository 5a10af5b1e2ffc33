"""The slope's posterior under an outlier mixture, by enumerating inliers. It shares nothing with the package."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import stats
from scipy.special import logsumexp, softmax


class GaussianMixture(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    sds: np.ndarray

    def compute_cdf(self, values):
        return stats.norm.cdf(np.asarray(values)[:, None], self.means, self.sds) @ self.weights

    def compute_sd(self):
        return np.sqrt(self.weights @ (self.sds**2 + self.means**2) - (self.weights @ self.means) ** 2)


def enumerate_slope_posterior(x, y, yerr, *, scatter=False, prior=None, max_inliers=None):
    """`prior` is the coefficients' mean and covariance, and distributions of the outliers' mean and sd.

    By default it is that of docs/measurements.md, for x with no remote value.
    """
    design, count = np.column_stack([x, np.ones(len(x))]), len(x)
    spread, nodes = np.hypot(np.sqrt(np.mean((y - np.median(y)) ** 2)), yerr / 3), (np.arange(80) + 0.5) / 80
    default = [0, np.median(y)], np.linalg.inv(design.T @ design / count) * (10 * spread) ** 2
    mean, cov, mean_prior, sd_prior = prior or (
        *default,
        stats.norm(np.median(y), 2 * spread),
        stats.lognorm(1, 0, 2 * spread),
    )
    floor = 0 if prior else sd_prior.cdf(spread / 5)
    centres, sds = np.meshgrid(mean_prior.ppf(nodes), sd_prior.ppf(floor + (1 - floor) * nodes[::2]))
    log_background = stats.norm.logpdf(y[:, None], centres.ravel(), np.hypot(sds.ravel(), yerr))
    scatters = np.geomspace(yerr / 100, 50 * spread, 40) if scatter else np.zeros(1)
    log_scatter_prior = np.log(scatters) - (scatters / (10 * spread)) ** 2 / 2 if scatter else 0

    terms, variances, precision = [], yerr**2 + scatters**2, np.linalg.inv(cov)
    for size in range(1 + (max_inliers or count)):
        log_assignment = np.log(np.mean((nodes / 2) ** (count - size) * (1 - nodes / 2) ** size))
        for subset in map(list, combinations(range(count), size)):
            rows, residuals = design[subset], y[subset] - design[subset] @ mean
            posterior_cov = np.linalg.inv(precision + rows.T @ rows / variances[:, None, None])
            shifts = posterior_cov @ (rows.T @ residuals) / variances[:, None]
            chi2 = ((residuals - shifts @ rows.T) ** 2).sum(axis=1) / variances + np.vecdot(shifts @ precision, shifts)
            log_mass = (np.linalg.slogdet(posterior_cov)[1] - chi2 - size * np.log(2 * np.pi * variances)) / 2
            log_mass += log_scatter_prior + log_assignment + logsumexp(np.delete(log_background, subset, 0).sum(axis=0))
            terms.append([log_mass, mean[0] + shifts[:, 0], np.sqrt(posterior_cov[:, 0, 0])])
    log_masses, means, sds = np.hstack(terms)
    return GaussianMixture(softmax(log_masses), means, sds)

"""The likelihood of one point by plain quadrature over its true values. It shares nothing with the package."""

from itertools import product

import numpy as np
from scipy import stats


def error_grid(minus, plus, correlation, nodes=48):
    """Errors (m, dimensions) and their probabilities, from Gauss-Legendre nodes on each half of each."""
    u, weights = np.polynomial.legendre.leggauss(nodes)
    u, weights = np.concatenate([-4.5 * (u + 1), 4.5 * (u + 1)]), np.tile(weights, 2)
    index = np.array(list(product(range(len(u)), repeat=len(minus))))
    sd = np.where(u[index] < 0, minus, plus)
    volume = np.where(np.add(minus, plus) > 0, sd, 1).prod(axis=1)
    mass = stats.multivariate_normal(cov=correlation).pdf(u[index]) * weights[index].prod(axis=1) * volume
    return u[index] * sd, mass / mass.sum()


def likelihood(x, y, grid, density_of_x, slope, intercept, scatter, side=0):
    """With a `side` of 1 or −1, y is an upper or a lower limit."""
    errors, mass = grid
    true_x = x + errors[:, :-1]
    relation = stats.norm(true_x @ np.atleast_1d(slope) + intercept, scatter)
    of_y = {0: relation.pdf, 1: relation.cdf, -1: relation.sf}[side](y + errors[:, -1])
    return mass @ (density_of_x(true_x) * of_y)


def population(weights, means, covs):
    return lambda x: sum(
        w * stats.multivariate_normal(m, c).pdf(x) for w, m, c in zip(weights, means, covs, strict=True)
    )

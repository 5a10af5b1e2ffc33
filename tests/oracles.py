"""Answers by dense algebra, quadrature and SciPy, and one check of draws against them. Nothing from slopewise."""

import numpy as np
from arviz_stats.base import array_stats
from scipy import optimize, stats
from scipy.integrate import cumulative_trapezoid
from scipy.special import log_ndtr, logsumexp

LEVELS = np.array([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99])


def assert_follows(draws, quantiles):
    """The share of draws below each true quantile is right to 4.5 Monte Carlo errors."""
    for level, quantile in zip(LEVELS, quantiles, strict=True):
        below = draws < quantile
        ess = min(array_stats.ess(below.reshape(4, -1).astype(float), method="mean"), len(draws))
        assert ess > len(draws) / 20
        assert abs(below.mean() - level) < 4.5 * np.sqrt(level * (1 - level) / ess), (level, below.mean())


def assert_moments(draws, mean, sd, slack=0.0):
    """To 4.5 Monte Carlo errors, plus `slack` sds where the reference has an error of its own."""
    z = ((draws - mean) / sd).reshape(4, -1)
    assert abs(z.mean()) < 4.5 * array_stats.mcse(z) + slack
    # For antithetic chains, ArviZ's error of an sd is half of what repeated runs show. That of the squares holds.
    assert abs(z.std() - 1) < 4.5 * array_stats.mcse(z**2) / 2 + slack


def quantiles_of(grid, log_density):
    cdf = cumulative_trapezoid(np.exp(log_density - log_density.max()), grid, initial=0)
    return np.interp(LEVELS * cdf[-1], cdf, grid)


def closed_form(x, y, sd):
    """The mean and covariance of (slope, intercept), and χ²."""
    w = np.broadcast_to(sd**-2.0, x.shape)
    xbar, ybar = np.average(x, weights=w), np.average(y, weights=w)
    sxx = (w * (x - xbar) ** 2).sum()
    slope = (w * (x - xbar) * (y - ybar)).sum() / sxx
    cov = np.array([[1, -xbar], [-xbar, xbar**2 + sxx / w.sum()]]) / sxx
    return np.array([slope, ybar - slope * xbar]), cov, (w * (y - ybar - slope * (x - xbar)) ** 2).sum()


def log_evidence(x, y, yerr, scatter):
    """The likelihood integrated over slope and intercept, up to a constant."""
    sd = np.hypot(yerr, scatter) * np.ones_like(x)
    _, cov, chi2 = closed_form(x, y, sd)
    return -chi2 / 2 - np.log(sd).sum() + np.log(cov[0, 0] / (sd**-2).sum()) / 2


def scatter_posterior(x, y, yerr, grid, log_prior=lambda s: 0.0):
    """Quantiles of the scatter, and of the slope, which is a mixture of normals."""
    log_density = np.array([log_evidence(x, y, yerr, s) for s in grid]) + log_prior(grid)
    weights = np.exp(log_density - log_density.max()) * np.gradient(grid)
    fits = [closed_form(x, y, np.hypot(yerr, s)) for s in grid]
    means, sds = np.array([(mean[0], cov[0, 0] ** 0.5) for mean, cov, _ in fits]).T

    def excess(slope, level):
        return np.average(stats.norm.cdf(slope, means, sds), weights=weights) - level

    reach = (means - 9 * sds).min(), (means + 9 * sds).max()
    slopes = [optimize.brentq(excess, *reach, args=(level,), xtol=sds.min() * 1e-6, maxiter=500) for level in LEVELS]
    return {"scatter": quantiles_of(grid, log_density), "slope": slopes}


def nonneg_marginal(x, y, sd, name, grid):
    """The log likelihood at each value of one coefficient, integrated over the other from zero up."""
    own, other = (x, np.ones_like(x)) if name == "slope" else (np.ones_like(x), x)
    rest, other = (y - grid[:, None] * own) / sd, other / sd
    norm = np.linalg.norm(other)
    along = rest @ other / norm
    chi2 = ((rest - along[:, None] * other / norm) ** 2).sum(axis=1)
    return -chi2 / 2 + log_ndtr(along) - np.log(norm) - np.log(sd).sum()


def nonneg_scatter_posterior(x, y, yerr, name, grid, scatters):
    table = np.array([nonneg_marginal(x, y, np.hypot(yerr, s), name, grid) for s in scatters])
    return {
        name: quantiles_of(grid, logsumexp(table, axis=0, b=np.gradient(scatters)[:, None])),
        "scatter": quantiles_of(scatters, logsumexp(table, axis=1, b=np.gradient(grid))),
    }


def bounded_fit(x, y, sd, lower, upper):
    design = np.column_stack([x, np.ones_like(x)]) / sd[:, None]
    return optimize.lsq_linear(design, y / sd, (lower, upper), method="bvls", tol=1e-15).x


def maximum_likelihood(x, y, yerr, lower=-np.inf):
    """Slope, intercept and scatter: the highest of the roots of the profile's derivative, and zero."""

    def profile(scatter):
        sd = np.hypot(yerr, scatter)
        slope, intercept = bounded_fit(x, y, sd, lower, np.inf)
        z = (y - slope * x - intercept) / sd
        return -(z**2).sum() / 2 - np.log(sd).sum(), ((z**2 - 1) / sd**2).sum(), [slope, intercept, scatter]

    grid = np.append(0, np.geomspace(yerr.min() / 10, 10 * np.abs(y).max(), 100))
    scores = np.array([profile(s)[1] for s in grid])
    peaks = [
        optimize.brentq(lambda s: profile(s)[1], grid[k], grid[k + 1], xtol=1e-15 * grid[k + 1])
        for k in np.flatnonzero((scores[:-1] > 0) & (scores[1:] <= 0))
    ]
    return np.array(max(map(profile, [0.0, *peaks]), key=lambda found: found[0])[2])


def generalised(design, y, cov):
    """The mean and covariance of the coefficients, and χ², by dense algebra."""
    weighted = np.linalg.solve(cov, design)
    variance = np.linalg.inv(design.T @ weighted)
    mean = variance @ weighted.T @ y
    return mean, variance, (y - design @ mean) @ np.linalg.solve(cov, y - design @ mean)


def rejection(mean, cov, lower, upper, size=2_000_000):
    draws = np.random.default_rng(0).multivariate_normal(mean, cov, size)
    return draws[((lower <= draws) & (draws <= upper)).all(axis=1)]


def assert_like(draws, standard):
    """Each column's mean and sd are those of the standard draws, within both Monte Carlo errors."""
    assert len(standard) > 2000
    for ours, theirs in zip(draws.T, standard.T, strict=True):
        assert_moments(ours, theirs.mean(), theirs.std(), slack=4 / np.sqrt(len(theirs)))


def bvls(design, y, lower, upper):
    """SciPy's bounded least squares, on columns and a y of unit length."""
    lengths, size = np.linalg.norm(design, axis=0), np.linalg.norm(y)
    bounds = lower * lengths / size, upper * lengths / size
    return optimize.lsq_linear(design / lengths, y / size, bounds, "bvls", 1e-15, max_iter=10**4).x * size / lengths

"""Statistics of draws (chains, draws), each with its Monte Carlo error.

To first order each is the mean of some function of the draws, its influence. ArviZ's error of that mean
allows for the autocorrelation of a chain.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from slopewise.inference.convergence import mcse
from slopewise.models.numerics import Array, Floats

# The squared thickness below which a ridge is an exact relation, as that between two weights that add up to one.
ROUNDING = 1e-22


class Estimate(NamedTuple):
    value: float
    error: float


def mean(x: Array) -> Estimate:
    return Estimate(float(x.mean()), mcse(x.astype(float)))


def sd(x: Floats) -> Estimate:
    value = float(x.std())
    return Estimate(value, value * mcse(_standardised(x) ** 2) / 2)


def quantile(x: Floats, probability: float) -> Estimate:
    value, influence = _quantile(x, probability)
    return Estimate(value, mcse(influence))


def median(x: Floats) -> Estimate:
    return quantile(x, 0.5)


def quartile_width(x: Floats) -> Estimate:
    """The interquartile range over 1.349: the sd of a normal, but finite for any tails."""
    (low, low_influence), (high, high_influence) = _quantile(x, 0.25), _quantile(x, 0.75)
    return Estimate((high - low) / 1.349, mcse(high_influence - low_influence) / 1.349)


def fisher_z(x: Floats, y: Floats, inside: Array) -> Estimate:
    """atanh of the correlation among the draws that are `inside`. NaN if either does not vary.

    On this scale -0.999 and -0.9999 are far apart, as they should be: one ridge is three times as thick.
    """
    if inside.sum() < 3 or not (np.ptp(x[inside]) and np.ptp(y[inside])):
        return Estimate(np.nan, np.nan)
    a, b = ((v - v[inside].mean()) / v[inside].std() * inside for v in (x, y))
    along, across = (a + b) ** 2 + ROUNDING, (a - b) ** 2 + ROUNDING
    influence = along / along.mean() - across / across.mean()
    return Estimate(float(np.log(along.mean() / across.mean()) / 2), mcse(influence) / 2)


def rough_fisher_z(values: Floats) -> Floats:
    """`fisher_z` for every pair of (parameters, chains, draws) at once, with far tails clipped and no errors."""
    flat = values.reshape(len(values), -1)
    tamed = np.array([_standardised(np.clip(x, *np.quantile(x, [0.001, 0.999]))) for x in flat])
    return np.arctanh(np.clip(tamed @ tamed.T / flat.shape[1], -1 + 1e-15, 1 - 1e-15))


def core(pair: Floats) -> Callable[[Floats], Array]:
    """A test for the ellipse that holds 90% of these draws (2, ...). Within it, all moments exist."""
    inside = np.ones(pair[0].shape, bool)
    for _ in range(4):
        distance = _mahalanobis(pair[:, inside])
        radius = np.quantile(distance(pair), 0.9)
        inside = distance(pair) <= radius
    return lambda xy: distance(xy) <= radius


def _mahalanobis(points: Floats) -> Callable[[Floats], Floats]:
    centre, scale = points.mean(axis=1), points.std(axis=1)

    def axes(xy: Floats) -> tuple[Floats, Floats]:
        a, b = ((xy[k] - centre[k]) / (scale[k] or 1.0) for k in range(2))
        return a + b, a - b

    widths = [axis.std() or 1.0 for axis in axes(points)]
    return lambda xy: np.hypot(*(axis / width for axis, width in zip(axes(xy), widths, strict=True)))


def kurtosis(x: Floats) -> float:
    return float(np.mean(np.square(_standardised(x) ** 2)))


def _standardised(x: Floats) -> Floats:
    return (x - x.mean()) / (x.std() or 1.0)


def _quantile(x: Floats, probability: float) -> tuple[float, Floats]:
    """A quantile moves by the share of draws that cross it, over the density there."""
    window = min(probability / 3, (1 - probability) / 3, 0.04)
    below, value, above = np.quantile(x, probability + window * np.array([-1, 0, 1]))
    return float(value), (x > value) * (above - below) / (2 * window)

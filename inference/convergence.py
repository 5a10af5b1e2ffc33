"""Whether Markov chains have converged, by the tests of Vehtari et al. 2021 (arXiv:1903.08008)."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from slopewise.models.numerics import Floats

MAX_R_HAT = 1.01
MIN_ESS = 400
MIN_CHAIN_LENGTH = 4


class Convergence(NamedTuple):
    """R-hat and the effective sample sizes have one value for each parameter, NaN if chains are too short."""

    r_hat: Floats
    ess_bulk: Floats
    ess_tail: Floats
    divergences: int
    missed_peaks: int = 0

    @property
    def mixed(self) -> bool:
        return bool((self.r_hat < MAX_R_HAT).all())

    @property
    def least_ess(self) -> float:
        return float(np.min([self.ess_bulk, self.ess_tail]))

    @property
    def converged(self) -> bool:
        return self.mixed and self.least_ess >= MIN_ESS and not (self.divergences or self.missed_peaks)


def diagnose(values: Floats, divergences: int = 0) -> Convergence:
    """Judge draws of shape (parameters, chains, draws)."""
    if values.shape[2] < 2 * MIN_CHAIN_LENGTH:
        unknown = np.full(len(values), np.nan)
        return Convergence(unknown, unknown, unknown, divergences)
    # A lone chain is judged by its halves.
    chains = values if values.shape[1] > 1 else values[..., values.shape[2] % 2 :].reshape(len(values), 2, -1)
    stats, length = arviz(), chains.shape[2] // 2
    halves = np.concatenate([chains[..., :length], chains[..., -length:]], axis=1)
    folded = abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
    scores, folded_scores = (np.array(list(map(_normal_scores, each))) for each in (halves, folded))
    with np.errstate(invalid="ignore", divide="ignore"):  # a chain that never moved has no variance
        r_hat = np.fmax(stats.rhat(scores, method="identity"), stats.rhat(folded_scores, method="identity"))
        bulk, tail = stats.ess(scores, method="identity"), stats.ess(chains, method="tail", prob=0.05)
    return Convergence(r_hat, bulk, tail, divergences)


def _normal_scores(draws: Floats) -> Floats:
    """ArviZ's rank normalisation. Its own sorts three times over and stably, which is half the time of a small fit."""
    _, places, counts = np.unique(draws, return_inverse=True, return_counts=True)
    ranks = np.cumsum(counts) - (counts - 1) / 2
    return ndtri((ranks - 3 / 8) / (draws.size + 1 / 4))[places].reshape(draws.shape)


def mcse(values: Floats) -> float:
    """ArviZ's Monte Carlo error of the mean of draws (chains, draws), in any units."""
    if values.shape[1] < MIN_CHAIN_LENGTH:
        return np.nan
    # ArviZ takes draws that span under 1e-15 for a constant, and so for independent.
    unit = np.ptp(values)
    if unit == 0:
        return 0.0
    return float(unit * arviz().mcse((values - values.min()) / unit))


def arviz() -> Any:
    """ArviZ's statistics on plain arrays. Importing them takes a second, so it waits until now."""
    from arviz_stats.base import array_stats

    return array_stats

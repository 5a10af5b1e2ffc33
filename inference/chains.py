"""Running Markov chains until they converge, whatever their kind."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from slopewise.inference.convergence import MIN_ESS, diagnose
from slopewise.inference.draws import CHAINS, Draws
from slopewise.inference.peaks import Peak
from slopewise.models.numerics import Array, Floats

type Record = tuple[Array, dict[str, Array]]

MAX_DRAWS = 10_000_000


class Plan(NamedTuple):
    """Each chain keeps `length` draws, `stride` steps apart. `attempt` counts the runs that did not converge."""

    attempt: int
    stride: int
    length: int


def converge(
    chains: Callable[[Plan, Floats, Array], Record],
    starts: Floats,
    rng: np.random.Generator,
    draws: int,
    strides: Sequence[int],
    peaks: Sequence[Peak],
    most_steps: float = np.inf,
) -> Draws:
    """Run a chain from each start, and if they have not converged, run them again.

    `chains` takes the starts and a key for each, and gives values (CHAINS, length, parameters) and their statistics.
    The next of the `strides` is taken only when the chains moved too slowly. It would not cure divergences.
    A run that took over `most_steps` leapfrog steps for each of its own is not worth a longer one.
    """
    if draws > MAX_DRAWS:
        raise ValueError(f"draws must be at most {MAX_DRAWS:,} for NUTS and the other chains; got {draws:,}.")
    slow_runs = 0
    for attempt in range(len(strides)):
        values, stats = chains(Plan(attempt, strides[slow_runs], -(-draws // CHAINS)), starts, chain_keys(rng))
        values = np.ascontiguousarray(values.transpose(2, 0, 1))
        convergence = diagnose(values, int(stats["diverging"].sum()))
        convergence = convergence._replace(missed_peaks=sum(peak.is_missed(values) for peak in peaks))
        if convergence.converged or draws < MIN_ESS or np.mean(stats.get("n_steps", 0)) > most_steps:
            break
        slow_runs += not convergence._replace(divergences=0).converged
    return Draws(values, stats, convergence)


def chain_keys(rng: np.random.Generator) -> Array:
    return rng.integers(2**32, size=(CHAINS, 2), dtype=np.uint32)

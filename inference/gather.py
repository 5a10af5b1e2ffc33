"""Collecting refits of which some may fail."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from slopewise.inference.draws import Draws
from slopewise.inference.resample import NothingToPerturbError
from slopewise.models import AnyModel
from slopewise.models.numerics import Floats
from slopewise.models.threads import in_parallel

# A model is given up on when fewer than one resample in this many can be fitted.
MAX_TRIES = 1000


class NoOptimumError(NothingToPerturbError):
    """The data, or nearly all their resamples, have no one best fit."""


def gather(
    model: AnyModel,
    chunk: Callable[[int], Floats],
    size: int,
    draws: int,
    report: Callable[[Floats], Floats] = np.asarray,
) -> Draws:
    """`chunk(index)` gives `size` refits, with NaN for a failure. Those are counted, and replaced.

    `report` turns those that are kept into values of the model's names.
    """
    chunks: list[Floats] = []
    fitted = np.empty(0, int)
    while (missing := draws - len(fitted)) > 0:
        if len(chunks) * size > MAX_TRIES * (len(fitted) + 1):
            raise NoOptimumError(
                "Almost no resample of these rows can be fitted: it has no optimum, or too few different rows to fix "
                "every coefficient. Use another method."
            )
        chunks += in_parallel(chunk, range(len(chunks), len(chunks) - (-missing // size)))
        refits = np.concatenate(chunks)
        fitted = np.flatnonzero(np.isfinite(refits).all(axis=1))[:draws]
    result = Draws.independent(model, np.ascontiguousarray(report(refits[fitted]).T))
    return replace(result, failures=int(fitted[-1]) + 1 - draws)

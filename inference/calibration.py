"""Fit many simulated data sets, and see where the truth falls among each fit's draws."""

from contextlib import closing
from operator import itemgetter
from typing import NamedTuple

import jax
import numpy as np

from slopewise.inference.batches import Outcome, Task, batches, each_batch, outcomes
from slopewise.inference.gather import NoOptimumError
from slopewise.models import AnyModel, Model, Program
from slopewise.models.blas import serial_blas
from slopewise.models.numerics import Array, Floats
from slopewise.models.seeds import stream
from slopewise.models.threads import watcher


class Trials(NamedTuple):
    """The shares of draws `below` the truth and `at_most` the truth, each (trials, parameters).

    They differ only where draws and truth both sit on a bound.
    """

    below: Floats
    at_most: Floats
    converged: Array

    def coverage(self, levels: Array) -> Floats:
        """The share of central intervals that hold the truth, ends included. Shape (parameters, levels)."""
        tails = (1 - np.asarray(levels)) / 2
        return np.transpose([((self.at_most > tail) & (self.below <= 1 - tail)).mean(axis=0) for tail in tails])


@serial_blas
def run_trials(model: AnyModel, method: str, truths: Floats, draws: int, seed: int) -> tuple[str, Trials]:
    """One trial for each row of `truths`. Data and draws are held for one batch at a time.

    The coefficients and the scatter are judged. A population's or the outliers' parameters are not.
    """
    if isinstance(model, Program):
        model.check_data_replaceable("calibrate")
    # Seeds belong to trials, not batches, so one seed gives every method the same data sets.
    seeds, judged = stream(seed, "calibrate").integers(2**63, size=(len(truths), 2)), len(model.judged.names)
    if isinstance(model, Model) and model.effects is None and method != "pairs":
        model = model.independent

    def task(k: int) -> Task:
        return Task(k, _simulated(model, truths[k], int(seeds[k, 0])), int(seeds[k, 1]))

    def work(batch: list[Task]) -> list[tuple[str, Trials]]:
        found = zip(outcomes(method, batch, draws), batch, strict=True)
        return [_judge(method, outcome, truths[each.position, :judged]) for outcome, each in found]

    below, at_most = np.empty((2, len(truths), judged))
    methods, trials = [], Trials(below, at_most, np.empty(len(truths), bool))
    with closing(each_batch(method, work, batches(method, map(task, range(len(truths))), draws))) as results:
        for each, (ran, trial) in watcher.get()(results, len(truths)):
            methods.append(ran)
            for column, value in zip(trials, trial, strict=True):
                column[each.position] = value
    return max(sorted(set(methods)), key=methods.count), trials


def _simulated(model: AnyModel, truth: Floats, seed: int) -> AnyModel:
    if model.effects is None:
        return model.with_y(model.simulate(seed, **model.layout.split(truth)))
    assert isinstance(model, Model)
    replicas = model.integrated.replicate(truth[None], stream(seed, "simulate"))
    return model.with_replica(jax.tree.map(itemgetter(0), replicas))


def _judge(method: str, outcome: Outcome, truth: Floats) -> tuple[str, Trials]:
    """Data that have no optimum have no interval to hold the truth."""
    if isinstance(outcome, NoOptimumError):
        return method, Trials(0 * truth, 0 * truth, False)
    if isinstance(outcome, Exception):
        raise outcome
    method, result = outcome
    values = result.values[: len(truth)].reshape(len(truth), -1)
    below, at_most = (values < truth[:, None]).mean(axis=1), (values <= truth[:, None]).mean(axis=1)
    return method, Trials(below, at_most, result.has_converged)

"""Timing contenders side by side. Each is a function of a seed, and returns draws of shape (parameters, draws).

The median of the repeats counts. An answer is checked against the first contender's before its time is reported.
"""

import time

import numpy as np
from arviz_stats.base import array_stats

import slopewise as sw


def ours(make, data, method, draws, **options):
    """The time includes building the model and taking the draws out."""

    def run(seed):
        fit = sw.fit(make(*data, **options), method, draws=draws, seed=seed)
        assert fit.converged
        return [fit[name] for name in fit.names]

    return run


def seconds_of(run, repeats, keep=lambda answer: None):
    """The first call's seconds, and the median of later ones. `keep` is given the first few answers."""
    time.sleep(0.5)  # OpenBLAS's threads spin on after a product, and would slow whoever came next
    seconds = []
    while len(seconds) <= repeats or sum(seconds[1:]) < 0.5:
        start = time.perf_counter()
        answer = run(len(seconds))
        seconds.append(time.perf_counter() - start)
        if len(seconds) <= repeats:
            keep(np.asarray(answer))
    return seconds[0], np.median(seconds[1:])


def race(contenders, repeats):
    """For each contender: the first call's seconds, the median of later ones, and effective draws."""
    results, standard = [], None
    for run in contenders:
        answers = []
        seconds = seconds_of(run, repeats, answers.append)
        standard = answers[0] if standard is None else standard
        for draws in answers:
            # A coefficient that is nearly always on its bound has too few other draws to judge.
            judged = (standard != 0).mean(axis=1) > 0.3
            found, expected, slack = draws[judged], standard[judged], max(1, (10_000 / draws.shape[1]) ** 0.5)
            np.testing.assert_allclose(found.std(axis=1), expected.std(axis=1), rtol=0.1 * slack)
            assert (abs(found.mean(axis=1) - expected.mean(axis=1)) < 0.15 * slack * found.std(axis=1)).all()
        sizes = [array_stats.ess(draws.reshape(len(draws), 4, -1)).min() for draws in answers]
        results.append((*seconds, np.median(sizes)))
    return results


def report(work, peer, own, theirs, target, effective=False):
    def shown(result):
        _, seconds, size = result
        return (f"{seconds * 1e3:.3g} ms" if seconds < 1 else f"{seconds:,.1f} s") + (
            f", {size / seconds:,.0f}/s" if effective else ""
        )

    ratio = theirs[1] / own[1] * (own[2] / theirs[2] if effective else 1)
    goal = f"{target}×{' **missed**' * bool(ratio < target)}" if target else ""
    print(
        f"| {work} | {shown(own)} | {peer} | {shown(theirs)} | {ratio:,.1f}× | {goal} | {own[0]:.1f} s |",
        flush=True,
    )

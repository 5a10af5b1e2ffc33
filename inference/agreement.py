"""Whether two sets of draws come from one distribution, allowing for their Monte Carlo errors."""

from collections.abc import Callable, Iterator
from enum import StrEnum
from functools import partial
from math import comb
from typing import Literal, NamedTuple

import numpy as np
from scipy.special import ndtri

from slopewise.inference import statistics
from slopewise.inference.convergence import MIN_ESS
from slopewise.inference.statistics import Estimate
from slopewise.models.numerics import Array, Floats

type Verdict = Literal["agrees", "differs", "inconclusive"]


class Kind(StrEnum):
    SHIFT = "shift"
    WIDTH = "width"
    TAIL = "tail"
    BOUND = "bound"
    CORRELATION = "correlation"


class Rule(NamedTuple):
    """`false_alarms` is shared among all the tests of one kind, so more parameters raise no more alarms.

    A difference below `negligible` never counts. Agreement must rule out one as large as `material`.
    """

    false_alarms: float
    negligible: float
    material: float = np.inf


RULES = {
    Kind.SHIFT: Rule(5e-4, 0.02, 0.1),
    Kind.WIDTH: Rule(2e-3, 0.02, 0.1),
    Kind.TAIL: Rule(2e-4, 0.05),
    Kind.BOUND: Rule(1e-4, 0.005),
    Kind.CORRELATION: Rule(2e-4, 0.02),
}
RULED_OUT_AT = 1.645  # Monte Carlo errors: a one-sided 95% limit
# Past these kurtoses of the reference, an sd and then a mean are too noisy, if they exist at all.
HEAVY, VERY_HEAVY = 5.0, 15.0
# Every pair of 10 parameters.
MAX_PAIRS = 45
QUARTILE_WIDTH = "quartile width"
TAILS = {f"{p:.0%} quantile": partial(statistics.quantile, probability=p) for p in (0.05, 0.95)}
MEASURES: dict[str, Callable[[Floats], Estimate]] = {
    "mean": statistics.mean,
    "median": statistics.median,
    "sd": statistics.sd,
    QUARTILE_WIDTH: statistics.quartile_width,
    **TAILS,
}


class Sample(NamedTuple):
    """Draws (parameters, chains, draws), and which of them lie exactly on a bound."""

    values: Floats
    on_bound: Array
    converged: bool


class Difference(NamedTuple):
    """One statistic in the two samples. `size` and `error` are those of (value − reference) / unit.

    The unit is the reference's width for a shift, a width or a tail, and otherwise one.
    A correlation is held as its atanh.
    """

    kind: Kind
    statistic: str
    parameters: tuple[int, ...]
    value: float
    reference: float
    size: float
    error: float
    differs: bool = False

    @property
    def is_ruled_out(self) -> bool:
        """Whether a material difference is excluded."""
        # Heavy tails make any width noisy, even with as many draws as settle everything else.
        material = RULES[self.kind].material * (1.5 if self.statistic == QUARTILE_WIDTH else 1)
        return material == np.inf or abs(self.size) + RULED_OUT_AT * self.error < material


class Agreement(NamedTuple):
    verdict: Verdict
    differences: list[Difference]


def agreement(sample: Sample, reference: Sample) -> Agreement:
    differences = list(_differences(sample, reference))
    if not (sample.converged and reference.converged) or min(sample.values[0].size, reference.values[0].size) < MIN_ESS:
        return Agreement("inconclusive", differences)
    tests = {kind: sum(d.kind == kind for d in differences) for kind in Kind}
    tests[Kind.CORRELATION] = comb(len(reference.values), 2)
    differences = [d._replace(differs=_is_significant(d, tests[d.kind])) for d in differences]
    if any(d.differs for d in differences):
        return Agreement("differs", differences)
    return Agreement("agrees" if all(d.is_ruled_out for d in differences) else "inconclusive", differences)


def _is_significant(difference: Difference, tests: int) -> bool:
    rule = RULES[difference.kind]
    limit = -ndtri(rule.false_alarms / (2 * tests)) * difference.error
    return bool(abs(difference.size) > max(limit, rule.negligible))


def _differences(sample: Sample, reference: Sample) -> Iterator[Difference]:
    kurtoses = [statistics.kurtosis(x) for x in reference.values]
    for k, kurtosis in enumerate(kurtoses):
        x, y = sample.values[k], reference.values[k]
        centre = "median" if kurtosis > VERY_HEAVY else "mean"
        width = QUARTILE_WIDTH if kurtosis > HEAVY else "sd"
        unit = MEASURES[width](y).value or float(y.std() or x.std() or 1.0)
        for kind, name in [(Kind.SHIFT, centre), (Kind.WIDTH, width), *((Kind.TAIL, tail) for tail in TAILS)]:
            yield _difference(kind, name, (k,), MEASURES[name](x), MEASURES[name](y), unit)
        ours, theirs = (statistics.mean(each.on_bound[k]) for each in (sample, reference))
        yield _difference(Kind.BOUND, "mass on a bound", (k,), ours, theirs)
    for pair in _suspect_pairs(sample.values, reference.values):
        pairs = [each.values[list(pair)] for each in (sample, reference)]
        heavy = max(kurtoses[k] for k in pair) > HEAVY
        inside = statistics.core(pairs[1]) if heavy else lambda xy: np.ones(xy[0].shape, bool)
        ours, theirs = (statistics.fisher_z(xy[0], xy[1], inside(xy)) for xy in pairs)
        yield _difference(Kind.CORRELATION, "correlation", pair, ours, theirs)


def _suspect_pairs(ours: Floats, theirs: Floats) -> list[tuple[int, int]]:
    """Every pair or, of many, those whose correlations differ most. False alarms are still shared among all."""
    first, second = np.triu_indices(len(ours), 1)
    chosen = np.arange(len(first))
    if len(first) > MAX_PAIRS:
        gaps = abs(statistics.rough_fisher_z(ours) - statistics.rough_fisher_z(theirs))[first, second]
        chosen = np.sort(np.argsort(-gaps)[:MAX_PAIRS])
    return list(zip(first[chosen].tolist(), second[chosen].tolist(), strict=True))


def _difference(
    kind: Kind, name: str, parameters: tuple[int, ...], ours: Estimate, theirs: Estimate, unit: float = 1.0
) -> Difference:
    size = (ours.value - theirs.value) / unit
    # A width is its own unit, so the reference's error enters in proportion to the ratio.
    error = float(np.hypot(ours.error, theirs.error * (1 + size * (kind == Kind.WIDTH)))) / unit
    return Difference(kind, name, parameters, ours.value, theirs.value, size, error)

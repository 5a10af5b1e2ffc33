"""The cause of a verdict, in words."""

from collections.abc import Iterable

import numpy as np

from slopewise import text
from slopewise.inference.agreement import QUARTILE_WIDTH, Agreement, Difference, Kind
from slopewise.models import Model, Nonlinear
from slopewise.models.numerics import FEW
from slopewise.result import Fit
from slopewise.samples import Samples


def explain(found: Agreement, names: tuple[str, ...], ours: tuple[str, Samples], theirs: tuple[str, Samples]) -> str:
    for label, samples in (theirs, ours):
        if not samples.converged:
            fault = "chains have not converged" if samples.is_chain else "draws can't be trusted"
            return " ".join([f"The {label} {fault}.", *samples.caveats])
    fit, reference = ours[1], theirs[1]
    if found.verdict == "inconclusive":
        return "There are too few draws to rule out a difference that matters. Use more draws."
    if found.verdict == "agrees":
        sentences = ["Centres, widths, tails and correlations match."]
        if fit.caveats:
            sentences += ["It is not the posterior by construction, but no difference shows here.", *fit.caveats]
        elif fit.method == "resample":
            sentences.append("With a linear model, known errors and no active bound, refits are posterior draws.")
        elif _shares_search(fit) and _shares_search(reference):
            sentences.append("Both rely on the same search for modes, so their agreement does not test that search.")
        return " ".join(sentences)
    significant = [d for d in found.differences if d.differs]
    count = len({k for d in significant for k in d.parameters})
    extent = [f"{count} of the {len(names)} parameters differ."] * (len(names) > FEW + 1 and count > 1)
    worst = max(significant, key=_importance)
    causes = list(dict.fromkeys(fit.caveats + reference.caveats)) or [_other_cause(fit, reference)]
    return " ".join([*extent, _symptom(worst, names), *causes])


def _shares_search(samples: Samples) -> bool:
    """Whether the draws started from slopewise's own search, as all do that are not of a plain linear model."""
    if not isinstance(samples, Fit) or samples.method not in ("metropolis", "nuts", "weighted"):
        return False
    return not isinstance(samples.model, Model) or isinstance(samples.model, Nonlinear) or bool(samples.model.effects)


def ranking(agreements: Iterable[Agreement], count: int) -> list[int]:
    """The positions of the parameters, by the gravest difference that each has in any of these, then the next."""
    findings: list[list[tuple[bool, bool, float]]] = [[] for _ in range(count)]
    for d in (d for found in agreements for d in found.differences if np.isfinite(d.size)):
        for k in d.parameters:
            findings[k].append(_importance(d))
    return sorted(range(count), key=lambda k: sorted(findings[k], reverse=True), reverse=True)


def _importance(d: Difference) -> tuple[bool, bool, float]:
    """People quote a centre and a width, so those come before the other statistics."""
    return d.differs, d.kind in (Kind.SHIFT, Kind.WIDTH), _gravity(d)


def _other_cause(fit: Samples, reference: Samples) -> str:
    if isinstance(fit, Fit) and isinstance(reference, Fit) and fit.model is reference.model:
        return "Both should be the posterior. Chance does this less than once in 100 runs, so try another seed."
    return "Check that the two have the same data, likelihood and priors, and that any warm-up was left out."


def _gravity(d: Difference) -> float:
    """A width three times too small is as grave as one three times too large."""
    if d.kind == Kind.WIDTH and d.size < 0:
        return 1 / (1 + d.size) - 1 if d.size > -1 else np.inf
    return abs(d.size)


def _symptom(d: Difference, names: tuple[str, ...]) -> str:
    subject = " and ".join(names[k] for k in d.parameters)
    measure = " between its quartiles" if d.statistic == QUARTILE_WIDTH else ""
    match d.kind:
        case Kind.WIDTH if d.value == 0:
            return f"The {subject} has no spread{measure}."
        case Kind.WIDTH:
            return f"The {subject} is {1 + _gravity(d):,.2f} times too {'wide' if d.size > 0 else 'narrow'}{measure}."
        case Kind.SHIFT | Kind.TAIL:
            return f"The {subject}'s {d.statistic} is {abs(d.size):,.2f} sd too {'high' if d.size > 0 else 'low'}."
        case Kind.BOUND:
            return f"The {subject} is on a bound in {text.percent(d.value)} of draws, not {text.percent(d.reference)}."
        case Kind.CORRELATION:
            value, reference = np.tanh([d.value, d.reference])
            (ours, theirs), power = text.rounded([value, reference], abs(value - reference))
            return f"The correlation of {subject} is {ours}{power}, not {theirs}{power}."

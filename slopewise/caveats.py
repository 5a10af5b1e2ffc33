"""Why a set of draws is not the posterior, in words."""

import numpy as np

from slopewise import text
from slopewise.inference.convergence import MAX_R_HAT, MIN_ESS, Convergence
from slopewise.inference.draws import Draws, Findings, on_bound
from slopewise.inference.engines import REFITTING, drawn
from slopewise.models import AnyModel, Model, Nonlinear, Program
from slopewise.models.effects import Effects
from slopewise.models.numerics import Array
from slopewise.relation import Line

NAMED = 3
MISSED_PEAKS = "The posterior has separate peaks, and the draws may have missed one. Fit each within narrower bounds."
WHAT_IT_SHOWS = {
    "bootstrap": "The bootstrap shows how the best fit would vary if it were the truth: a sampling distribution.",
    "pairs": "Drawing rows with replacement shows how the best fit varies with the sample: a sampling distribution, "
    "set by the residuals and not by the size of the stated errors.",
}


def refitting_faults(method: str, model: AnyModel, draws: Draws) -> list[str]:
    """Refits are posterior draws just when this is empty."""
    faults = [WHAT_IT_SHOWS[method]] if method in WHAT_IT_SHOWS else []
    if draws.failures:
        cause = "had all one x" if isinstance(model, Line) else "left a coefficient undetermined"
        cause = "had no clear optimum" if model.effects is not None or isinstance(model, Nonlinear) else cause
        faults.append(f"{draws.failures:,} resamples {cause} and could not be fitted, so others replaced them.")
    if isinstance(model, Nonlinear):
        faults += _nonlinear(method, model, draws.findings)
    if isinstance(model, Model) and method == "resample":
        faults += [] if model.effects is None else _by_hand(model, model.effects)
        if model.priors.scatter is not None:
            faults.append(
                "Resampling perturbs y by the measurement errors alone, so the spread of its refits leaves out "
                "the intrinsic scatter."
            )
    if draws.stats["on_bound"].any():
        count = len(model.priors.coefficients) if isinstance(model, Model) else None
        faults += _spikes(model, on_bound(drawn(method, model), draws.values)[:count])
    if isinstance(model, Model) and model.priors.tethers is not None:
        faults.append("Some columns are collinear, so a refit may be only one of many that fit equally well.")
    kinds: dict[str, list[str]] = {}
    for name, kind in model.ignored_priors.items():
        kinds.setdefault(kind, []).append(name)
    return faults + [
        f"Refits use only the range of the {kind} prior on the {text.listed(names, NAMED)}, not its shape."
        for kind, names in kinds.items()
    ]


def _nonlinear(method: str, model: Nonlinear, findings: Findings) -> list[str]:
    faults, residuals = [], model.residuals
    assert residuals is not None
    if method == "resample" and isinstance(model, Program) and not residuals.has_fixed_sd:
        faults.append(
            "An sd in this model is itself fitted. Resampling adds noise of the best fit's size to data that have "
            "it already, so refits find that sd too large, and none allows for its uncertainty."
        )
    elif method == "resample" and not model.has_linear_mean:
        faults.append(
            "The model is not known to be linear in its parameters, so refits only approximate the posterior: well "
            "where it is nearly linear across the errors, and badly otherwise."
        )
    if findings.peaks > 1:
        faults.append(
            f"There are {findings.peaks} optima that fit about as well, and refits weigh them by how often each is "
            "the best, not by its posterior mass."
        )
    return faults


def describe_coverage_faults(findings: Findings) -> list[str]:
    """Why the draws may not represent all of the posterior's mass."""
    if findings.improper:
        names = text.listed(list(findings.improper), 3 * NAMED)
        example = ", ".join(f"{name!r}: (lower, upper)" for name in findings.improper[: 3 * NAMED])
        return [
            f"The posterior is improper: the likelihood does not vanish at extreme values of {names}, so the flat "
            "prior gives those infinite mass. These draws describe only the region near the best fit. Give bounds on "
            f"both sides or a proper prior, as in bounds={{{example}}}."
        ]
    faults = [MISSED_PEAKS] * findings.is_crowded
    if findings.missed:
        faults.append(
            f"The posterior of {text.listed(list(findings.missed), NAMED)} has mass that these draws do not represent, "
            "such as a plateau, a curved ridge or another mode."
        )
    return faults


def describe_equivalents(findings: Findings) -> list[str]:
    """A note that equivalent modes were reported as one, if they were."""
    names = f" of {text.listed(list(findings.equivalent), 2 * NAMED)}" if findings.equivalent else ""
    return [
        f"Other values{names} fit identically, as exchanged components, a sign or a phase may. Of these equivalent "
        "modes, only the one nearest the start is reported."
    ] * findings.has_copies


def weighting_faults(findings: Findings) -> list[str]:
    """The weights are usable just when this is empty."""
    if findings.k_hat is None or findings.ess is None:
        return []
    fault = (
        f"The weights are too uneven: Pareto k is {findings.k_hat:.2f}, and should be below {findings.max_k_hat:.2g}."
    )
    return [fault] * (not findings.k_hat < findings.max_k_hat) + _too_few(findings.ess)


def engine_notes(method: str, model: object, draws: Draws, is_posterior: bool) -> list[str]:
    """What is worth knowing of a nonlinear model's draws, short of a fault."""
    notes, findings = [], draws.findings
    if findings.k_hat is not None:
        unsolved = f" {draws.failures:,} refits had no solution, and so no weight." * bool(draws.failures)
        notes.append(f"Weights: Pareto k {findings.k_hat:.2f}, effective sample size {findings.ess:,.0f}.{unsolved}")
    if method == "resample" and is_posterior and not (isinstance(model, Model) and not isinstance(model, Nonlinear)):
        notes.append("The model's structure is linear and Gaussian, so these refits are exact posterior draws.")
    if findings.peaks > 1 and method not in REFITTING:
        notes.append(f"The posterior has {findings.peaks} separate peaks, so a mean and sd say little. Plot the draws.")
    return notes + describe_equivalents(findings)


def _by_hand(model: Model, effects: Effects) -> list[str]:
    faults, errors = [], effects.errors
    if errors.predictors:
        faults.append(
            "Resampling adds noise to x and y and refits by least squares, which takes x for exact. The errors "
            "that x already has flatten that slope, and the added ones flatten it again."
        )
        spread, noise = model.data.design[:, 0].var(), np.mean(errors.sd[0] ** 2)
        if isinstance(model, Line) and errors.correlation is None and 0.005 * spread < noise < spread:
            once, twice = noise / spread, 2 * noise / (spread + noise)
            faults.append(f"With these errors, expect it to lose about {once:.0%} and then {twice:.0%} in all.")
    if errors.skewed:
        faults.append(
            "Refits weigh each point by the mean of its error's two halves, so they are pulled toward the longer half "
            "whichever side the relation is on."
        )
    if effects.sides is not None:
        faults.append(
            f"Refits leave out the limits ({np.count_nonzero(effects.sides):,} of the points), which are not a random "
            "sample: the detections that remain lie to one side of the relation."
        )
    if effects.outliers is not None:
        faults.append("Refits have no model of outliers, so every point pulls with its full weight.")
    return faults


def _spikes(model: AnyModel, held: Array) -> list[str]:
    shares = held.mean(axis=(1, 2))
    worst = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    if len(worst) <= NAMED:
        return [
            f"In {text.percent(shares[k])} of refits the {model.names[k]} is pushed onto its bound, "
            "where the posterior has no such spike."
            for k in sorted(worst)
        ]
    named = text.listed([f"{model.names[k]} in {text.percent(shares[k])}" for k in worst[:NAMED]])
    return [
        f"Refits push {len(worst)} coefficients onto their bounds, where the posterior has no such spikes: "
        f"{held.sum(axis=0).mean():.1f} on average, and {named} of refits."
    ]


def convergence_faults(convergence: Convergence) -> list[str]:
    """The chains have converged just when this is empty."""
    if np.isnan(convergence.r_hat).any():
        return ["The chains are too short to judge, or did not move."]
    faults = []
    if convergence.divergences:
        faults.append(f"{convergence.divergences:,} steps diverged, so part of the posterior may be missed.")
    if convergence.missed_peaks:
        faults.append(MISSED_PEAKS)
    if not convergence.mixed:
        faults.append(f"The chains disagree: R-hat is {convergence.r_hat.max():.3f}, and should be below {MAX_R_HAT}.")
    return faults + _too_few(convergence.least_ess)


def _too_few(ess: float) -> list[str]:
    return [] if ess >= MIN_ESS else [f"The effective sample size is {ess:.0f}, and should be at least {MIN_ESS}."]

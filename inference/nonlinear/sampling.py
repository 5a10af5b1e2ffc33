"""Posterior draws of a curve or a NumPyro model: the choice of sampler, and the checks that its draws must pass."""

from dataclasses import replace

import numpy as np

from slopewise.inference.convergence import MIN_ESS, Convergence, diagnose
from slopewise.inference.draws import Draws, Findings
from slopewise.inference.exact import NotExactError
from slopewise.inference.exploration.posterior import MAX_DIMENSION, explore_posterior, get_names
from slopewise.inference.exploration.verification import (
    MIN_REFERENCE_ESS,
    find_discrepancies,
    find_stein_violations,
    probe_axes,
)
from slopewise.inference.metropolis import run_metropolis
from slopewise.inference.nonlinear.charting import find_leading_optima
from slopewise.inference.nonlinear.hopping import run_nuts
from slopewise.inference.nonlinear.peaks import Peaks, find_peaks
from slopewise.inference.nonlinear.weighted import check_weighted_support, draw_weighted_refits
from slopewise.inference.nuts import STRIDES
from slopewise.models import Nonlinear
from slopewise.models.numerics import Floats
from slopewise.models.seeds import stream

# Beyond a few dimensions, Metropolis goes before NUTS only above the first efficiency, and after it above the second.
PREFERRED_EFFICIENCY, MIN_EFFICIENCY = 0.3, 0.02
# A short Metropolis chain is thinned more, so that it has this many effective proposals.
MIN_EFFECTIVE_STEP_COUNT = 4000


def sample_posterior(method: str, model: Nonlinear, draws: int, seed: int, thinning: int) -> tuple[str, Draws]:
    """By "metropolis", "nuts" or "weighted". Also returns which of the first two "auto" came to."""
    if method == "weighted":
        check_weighted_support(model)
    sampler = _Sampler(model, draws, seed, thinning)
    engines = {"metropolis": sampler.run_metropolis, "nuts": sampler.run_nuts, "weighted": sampler.run_weighted}
    failures: list[tuple[str, Draws]] = []
    for name in sampler.rank_methods() if method == "auto" else [method]:
        result = engines[name]()
        # No sampler can make up for a search that failed.
        if result.has_converged or draws < MIN_ESS or not sampler.findings.is_sound:
            return name, result
        failures.append((name, result))
    return failures[0]


class _Sampler:
    """Each step has its own stream, so a seed gives the same draws whether a method was asked for or come to."""

    def __init__(self, model: Nonlinear, draws: int, seed: int, thinning: int) -> None:
        self.model, self.draws, self.seed, self.thinning = model, draws, seed, thinning
        self.optima = find_leading_optima(model)
        self.exploration = explore_posterior(model, self.optima, stream(seed, "exploration"))
        self.findings = Findings(has_copies=self.optima.has_copies, is_crowded=self.optima.is_crowded)
        if self.exploration is not None:
            self.findings = self.exploration.findings

    def rank_methods(self) -> list[str]:
        """NUTS stays near the best fit of an improper posterior, where the proposal would not."""
        if (exploration := self.exploration) is None or self.findings.improper:
            return ["nuts"]
        if exploration.is_exhaustive or exploration.efficiency > PREFERRED_EFFICIENCY:
            return ["metropolis", "nuts"]
        return ["nuts", "metropolis"] if exploration.efficiency > MIN_EFFICIENCY else ["nuts"]

    def run_metropolis(self) -> Draws:
        if self.exploration is None:
            raise NotExactError(
                f"method='metropolis' takes up to {MAX_DIMENSION} parameters that are not linear, and needs a "
                "posterior that is defined near the start. Use method='nuts'."
            )
        effective_steps = np.clip(MIN_EFFECTIVE_STEP_COUNT / self.draws, 0.7, 5)
        rng = stream(self.seed, "metropolis")
        result = run_metropolis(self.exploration, rng, self.draws, self.thinning, effective_steps)
        return self._report_chains(replace(result, findings=self.findings))

    def run_nuts(self) -> Draws:
        rng = stream(self.seed, "nuts")
        strides = [stride * self.thinning for stride in STRIDES[: 1 if self.findings.improper else None]]
        result = run_nuts(self._find_peaks(rng), self._fold, rng, self.draws, strides)
        assert result.convergence is not None
        parameters = result.values.reshape(len(result.values), -1).T
        findings = self._verify(parameters, result.convergence.least_ess, result.findings)
        return self._report_chains(replace(result, findings=findings))

    def run_weighted(self) -> Draws:
        peaks = self._find_peaks(rng := stream(self.seed, "weighted"))
        parameters, own, failures = draw_weighted_refits(self.model, peaks, rng, self.draws)
        assert own.ess is not None
        folded = self._fold(parameters)
        findings = self._verify(folded, own.ess, own)
        # Unlike a chain, weights show nothing of a ridge that their proposal leaves, so another test must.
        if findings.is_sound and (self.exploration is None or self.exploration.sample.ess < MIN_REFERENCE_ESS):
            findings = findings._replace(
                missed=get_names(self.model, find_stein_violations(peaks.landscape, parameters))
            )
        result = Draws.independent(self.model, np.ascontiguousarray(self.model.report(folded).T))
        return replace(result, failures=failures, findings=findings)

    def _find_peaks(self, rng: np.random.Generator) -> Peaks:
        return find_peaks(self.model, self.optima, self.exploration and self.exploration.modes, rng)

    def _fold(self, parameters: Floats) -> Floats:
        return parameters if self.exploration is None else self.exploration.modes.symmetries.fold(parameters)

    def _verify(self, parameters: Floats, ess: float, own: Findings) -> Findings:
        """The search's findings, the sampler's `own`, and any mass that `parameters` (m, d) miss."""
        findings = self.findings._replace(
            peaks=own.peaks,
            k_hat=own.k_hat,
            ess=own.ess,
            max_k_hat=own.max_k_hat,
            is_crowded=own.is_crowded or self.findings.is_crowded,
        )
        if findings.improper or not ess > 1:
            return findings
        if self.exploration is not None:
            is_missed = find_discrepancies(parameters, ess, self.exploration.sample)
            return findings._replace(missed=get_names(self.model, is_missed))
        missed, improper = (get_names(self.model, each) for each in probe_axes(self.model, parameters))
        return findings._replace(missed=missed, improper=improper)

    def _report_chains(self, result: Draws) -> Draws:
        """From the working parameters to the values of the model's names."""
        parameters = result.values.reshape(len(result.values), -1).T
        if (reported := self.model.report(parameters)) is parameters:
            return result
        assert result.convergence is not None
        values = np.ascontiguousarray(reported.T).reshape(-1, *result.values.shape[1:])
        return replace(result, values=values, convergence=_diagnose_derived(values, result.convergence))


def _diagnose_derived(values: Floats, working: Convergence) -> Convergence:
    """A value that can't be judged, such as the 1 on a correlation matrix's diagonal, takes the worst of the rest."""
    own = diagnose(np.nan_to_num(values), working.divergences)
    worst = working.r_hat.max(), working.ess_bulk.min(), working.ess_tail.min()
    is_varied = np.ptp(values, axis=(1, 2)) > 1e-12 * abs(values).max(axis=(1, 2))
    mended = [np.where(is_varied & np.isfinite(each), each, other) for each, other in zip(own[:3], worst, strict=True)]
    return working._replace(r_hat=mended[0], ess_bulk=mended[1], ess_tail=mended[2])

"""Whether a method's intervals hold the truth as often as they claim."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import jax
import numpy as np

from slopewise import excerpt, text
from slopewise.display import Card, Displayed, Finding
from slopewise.inference.calibration import Trials
from slopewise.inference.draws import on_bound
from slopewise.inference.engines import REFITTING
from slopewise.models import AnyModel
from slopewise.models.layout import Layout
from slopewise.models.numerics import Array, Floats
from slopewise.naming import place_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


NAMED = 3
LEVELS = (0.68, 0.95)
FALSE_ALARMS = 0.005
# Over a proper prior, a posterior's coverage is exact. At one truth it is only close, so this much is allowed.
SLACK_AT_A_TRUTH = {0.68: 0.03, 0.95: 0.015}
# Unconverged trials move a coverage by at most their share. This is 1.4 binomial errors of 68% in 1,000 trials.
MAX_UNCONVERGED_SHARE = 0.02


class ByParameter[T](dict[str, T]):
    """An entry for each of a layout's names. It also answers to a label, and to a vector with arrays."""

    def __init__(self, layout: Layout, entries: Iterable[T]) -> None:
        super().__init__(zip(layout.names, entries, strict=True))
        self._layout = layout

    def __missing__(self, key: str) -> T:
        found = self._layout.names[place_of(key, self._layout)]
        if isinstance(found, str):
            return self[found]
        return jax.tree.map(lambda *each: np.stack(each, axis=-1), *(self[name] for name in found))


class Calibration(Displayed):
    """How a method did on simulated data.

    Attributes:
        kind: "simulation-based calibration" (truths drawn from the priors) or "coverage at the truth".
        truth: That one truth, or None.
        coverage: `coverage[parameter][0.68]` is the share of central 68% intervals that hold the truth; also 0.95.
        errors: The binomial error of each.
        ranks: For each parameter and trial, the share of draws below the truth.
        verdict: "passed", "failed", or "inconclusive" if the truth is on a bound or over 2% of the trials did not
            converge.
        passed: Whether the verdict is "passed".
        unconverged: How many trials' fits failed, or did not pass their diagnostics. They count in the coverage.
    """

    def __init__(
        self, model: AnyModel, method: str, truth: Floats | None, seed: int, draws: int, trials: Trials
    ) -> None:
        self.model, self.method, self.seed, self.draws, self._truth = model, method, seed, draws, truth
        self.truth: dict[str, Array] | None = None
        if truth is not None:
            self.truth = {key: each if each.ndim else float(each) for key, each in model.layout.split(truth).items()}
        self.kind = "simulation-based calibration" if truth is None else "coverage at the truth"
        self.trials, self.unconverged = len(trials.below), int((~trials.converged).sum())
        judged = model.judged
        self.ranks: dict[str, Floats] = ByParameter(judged, (trials.below + trials.at_most).T / 2)
        shares = trials.coverage(LEVELS)
        self.coverage, self.errors = (
            ByParameter(judged, (dict(zip(LEVELS, row, strict=True)) for row in table.tolist()))
            for table in (shares, np.sqrt(shares * (1 - shares) / self.trials))
        )
        misses = (abs(shares - LEVELS) / np.sqrt(np.multiply(LEVELS, np.subtract(1, LEVELS)))).max(axis=1)
        self._worst_first = [model.names[k] for k in np.argsort(-misses, kind="stable")]
        self._faults = self._coverage_faults() + (self._rank_faults() if truth is None else [])
        self._found = trials
        self._on_bound = (
            []
            if truth is None
            else [model.names[k] for k in np.flatnonzero(on_bound(model, truth[: len(judged.names)]))]
        )
        self._is_unreliable = self.unconverged > MAX_UNCONVERGED_SHARE * self.trials
        if self._on_bound or (self._is_unreliable and not self._faults):
            self.verdict = "inconclusive"
        else:
            self.verdict = "failed" if self._faults else "passed"
        self.passed = self.verdict == "passed"

    def _limits(self, level: float) -> tuple[float, float]:
        """The least and most coverage that pass."""
        from scipy.stats import binom

        chance = FALSE_ALARMS / (2 * len(LEVELS) * len(self.coverage))
        # An interval's ends are draws, which puts its level out by up to one draw each.
        slack = 2 / self.draws + (0.0 if self.truth is None else SLACK_AT_A_TRUTH[level])
        least, most = binom.ppf(chance, self.trials, level - slack), binom.isf(chance, self.trials, level + slack)
        return float(least / self.trials), float(most / self.trials)

    def _coverage_faults(self) -> list[str]:
        faults, limits = [], {level: self._limits(level) for level in LEVELS}
        for name in self._order(NAMED):
            for level, share in self.coverage[name].items():
                least, most = limits[level]
                if not least <= share <= most:
                    faults.append(f"The {name}'s {level:.0%} intervals hold the truth {share:.0%} of the time.")
                    break
        return faults[:NAMED] + [f"{len(faults) - NAMED} more fail too."] * (len(faults) > NAMED)

    def _order(self, few: int) -> list[str]:
        """The names in their own order or, if there are more than `few`, worst first."""
        return self._worst_first if len(self.coverage) > few else list(self.coverage)

    def _cause(self) -> str:
        if self._on_bound:
            return (
                f"The truth is exactly on a bound for {text.listed(self._on_bound)}. No posterior's central interval "
                "can hold that, and refits that pile up there easily do. Give a truth off the bound, or proper priors."
            )
        if self._is_unreliable and not self._faults:
            return (
                f"{self.unconverged / self.trials:.1%} of the trials did not converge, and a pass allows "
                f"{MAX_UNCONVERGED_SHARE:.0%}. Raise draws above {self.draws:,}, or give firmer priors."
            )
        ranges = " and ".join("{:.0%} to {:.0%}".format(*self._limits(level)) for level in LEVELS)
        return " ".join(self._faults) or f"Coverage is within {ranges}, which is all that this many trials can show."

    def _rank_faults(self) -> list[str]:
        from scipy.stats import kstest, kstwo

        # Ranks among finitely many draws are discrete, which adds up to one step to the distance.
        limit = kstwo.isf(FALSE_ALARMS / len(self.ranks), self.trials) + 1 / self.draws
        uneven = [name for name, ranks in self.ranks.items() if kstest(ranks, "uniform").statistic > limit]
        return [f"The ranks of the truth are not uniform for the {text.listed(uneven)}."] if uneven else []

    def plot(self, ax: Axes | None = None) -> Figure | Axes:
        """Coverage against the interval's level, beside the ranks. With `ax`, only the coverage, drawn there."""
        from slopewise.plots.coverage import plot_calibration

        return plot_calibration(self, ax)

    def _card(self) -> Card:
        rows = [["", *(f"in {level:.0%} interval" for level in LEVELS)]]
        for name in (shown := self._order(excerpt.MAX_ROWS)[: excerpt.MAX_ROWS]):
            rows.append([name, *(f"{self.coverage[name][k]:.1%} ± {self.errors[name][k]:.1%}" for k in LEVELS)])
        notes = excerpt.omission(shown, list(self.coverage), "the worst {}", "coverage has them all.")
        notes += [f"In {self.unconverged:,} trials the chains did not converge, or the fit failed."] * bool(
            self.unconverged
        )
        if self._truth is None:
            how = "Simulation-based calibration, with each truth drawn from the priors"
        else:
            values = [f"{name} = {value:.4g}" for name, value in zip(self.model.names, self._truth, strict=True)]
            how = f"Coverage at the truth {text.listed(values)}"
            if self.verdict == "failed" and self.method not in REFITTING:
                notes.append(
                    "At one truth, even the exact posterior can miss: near a bound, with few points, or against a "
                    "prior. With a proper prior on every parameter, a right method must pass."
                )
        finding = Finding(self.method, self.verdict, self._cause())
        return Card(
            [str(self.model), how, f"{self.trials:,} trials (seed={self.seed})"], rows, notes, findings=[finding]
        )

"""A fit, as users see it."""

from contextlib import suppress
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from slopewise import excerpt, text
from slopewise.caveats import describe_coverage_faults, engine_notes, refitting_faults
from slopewise.display import Card, Displayed
from slopewise.inference.best_fit import best_fit
from slopewise.inference.convergence import mcse
from slopewise.inference.draws import CHAINS, Draws
from slopewise.inference.engines import REFITTING, drawn
from slopewise.inference.nonlinear.refitter import obstacle
from slopewise.inference.resample import NothingToPerturbError
from slopewise.models import Nonlinear
from slopewise.optimum import BestFit
from slopewise.prior_sensitivity import describe_prior_sensitivity
from slopewise.relation import Relation
from slopewise.samples import Samples

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from slopewise.plots.style import MakeFigure


DESCRIPTIONS = {
    "exact": "independent posterior draws",
    "nuts": "draws by NUTS",
    "hmc": "draws by exact HMC",
    "metropolis": "draws by Metropolis",
    "weighted": "refits, resampled by their importance weights",
    "resample": "refits of noisy data",
    "bootstrap": "refits of data simulated from the best fit",
    "pairs": "refits of rows drawn with replacement",
}


class Run(NamedTuple):
    """How a fit was made. A chain keeps one step in `thinning`."""

    method: str
    draws: int
    seed: int
    seconds: float
    thinning: int


class Fit[M: Any](Samples, Displayed):
    """Draws of a model's parameters. `fit["slope"]` is a NumPy array of shape (draws,), and a vector's has (draws, p).

    Attributes:
        model: The model that was fitted.
        method: The engine that ran, never "auto".
        seed: The seed that repeats this fit, whether or not one was given.
        seconds: How long it took, with any compiling.
        left_out: How many rows were left out for a missing value.
        failures: How many resamples could not be fitted, and were replaced by others or given no weight.
        k_hat, ess: For weighted refits, the Pareto k̂ of the weights and their effective sample size. Otherwise None.
    """

    def __init__(self, model: M, run: Run, result: Draws) -> None:
        fitted = drawn(run.method, model)
        bounds = {
            name: (lower, upper) for name, (lower, upper) in zip(fitted.names, fitted.ranges.tolist(), strict=True)
        }
        super().__init__(fitted.layout, result, run.draws, bounds)
        self.model, self._run = model, run
        self.method, self.seed, self.seconds = run.method, run.seed, run.seconds
        self.left_out, self.failures = model.left_out, result.failures
        self.k_hat, self.ess = result.findings.k_hat, result.findings.ess

    @cached_property
    def caveats(self) -> list[str]:
        """Why these draws are not the posterior, a sentence for each cause. Empty if they are."""
        return refitting_faults(self.method, self.model, self._result) if self.method in REFITTING else super().caveats

    @cached_property
    def best(self) -> BestFit:
        """The model's optimum and its goodness of fit."""
        return BestFit(self.model, best_fit(self.model))

    @cached_property
    def idata(self) -> xr.DataTree:
        """An ArviZ DataTree: posterior, sample_stats, observed_data and constant_data."""
        return self.to_arviz()

    def to_arviz(self, *, log_likelihood: bool = False, posterior_predictive: bool = False) -> xr.DataTree:
        """A new DataTree like `idata`, with either of the groups that hold a value for each draw and point."""
        raise NotImplementedError

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        """What the model gives for new input, for each draw."""
        raise NotImplementedError

    def plot(self, ax: Axes | Literal["corner"] | None = None, *, x: ArrayLike | None = None) -> Figure | Axes:
        """The data, and what the draws make of them. With `ax`, only the main panel, drawn there.

        `x` has a value for each row, to draw against. `plot("corner")` shows the first six parameters instead.
        """
        if not isinstance(ax, str):
            return self._plot_data(ax, x)
        from slopewise.plots.corner import plot_fit_by_kind

        return plot_fit_by_kind(self, ax)

    def _plot_data(self, ax: Axes | None, x: ArrayLike | None) -> Figure | Axes:
        raise NotImplementedError

    def _figure(self, make: MakeFigure) -> Figure | Axes | None:
        """That plot for a report, if there is one."""
        return None

    def save(self, path: str | PathLike[str]) -> None:
        """Write ArviZ NetCDF (.nc), with all that `sw.load` needs. If that fails, any earlier file stays whole."""
        from slopewise.storage import save

        save(self, Path(path).expanduser())

    def label(self, name: str) -> str:
        return self.model.label(name)

    def summary(self) -> pd.DataFrame:
        """A row for each parameter: mean, sd, quantiles and ArviZ's diagnostics.

        Where the posterior has no variance the sd is infinite, and where it has no mean that is NaN.
        """
        import pandas as pd

        table = pd.DataFrame(map(self._describe, self.names), pd.Index(self.names, name="parameter"))
        table["mcse_mean"] = np.where(np.isfinite(table["sd"]), list(map(mcse, self._result.values)), np.nan)
        found = self.diagnostics
        return table.assign(ess_bulk=found.ess_bulk, ess_tail=found.ess_tail, r_hat=found.r_hat)

    def _card(self) -> Card:
        has_variance = all(self._tail_index(name) > 2 for name in self.names)
        table = [["", "mean ± sd" if has_variance else "median", "68% interval", "95% interval"]]
        for name in (shown := excerpt.first_and_last(self.names)):
            found, (centre, scale) = self._describe(name), self.estimate(name)
            intervals = [text.interval(found[a], found[b], scale) for a, b in (("16%", "84%"), ("2.5%", "97.5%"))]
            first = text.plus_minus(centre, scale) if has_variance else text.number(found["50%"], scale)
            table.append([self.label(name), first, *intervals])

        notes = [*excerpt.omission(shown, self.names, "{}", "summary() has them all."), *self._goodness_of_fit()]
        if not has_variance:
            notes.append("With so few points the posterior has no variance, so quote the intervals.")
        if self.is_chain:
            found_by_chains = self.diagnostics
            divergences = f", {found_by_chains.divergences:,} divergences" * (self.method == "nuts")
            notes.append(
                f"{CHAINS} chains: R-hat {found_by_chains.r_hat.max():.3f}, effective sample size "
                f"{found_by_chains.least_ess:,.0f}{divergences}."
            )
        if isinstance(self.model, Relation) and self.model.effects is not None and self.is_chain:
            notes += describe_prior_sensitivity(self.model, self.model.effects, self._flat)
        notes += engine_notes(self.method, self.model, self._result, self.is_posterior)
        how = f"{self.draws:,} {DESCRIPTIONS[self.method]} (method={self.method!r}, seed={self.seed})"
        return Card([*self.model.heading, how], table, [*self.model.provenance.notes, *notes], warning=self._warning())

    def _goodness_of_fit(self) -> list[str]:
        """Of a nonlinear model. Its posterior may be sound where there is no best fit."""
        with suppress(NothingToPerturbError):
            return [] if obstacle(self.model) else [self.best.goodness_of_fit]
        return []

    def _warning(self) -> str:
        findings = self._result.findings
        if findings.improper or findings.is_crowded:
            return " ".join(["NOT THE POSTERIOR.", *describe_coverage_faults(findings)])
        if self.is_chain and not self.converged:
            remedy = "More draws, or firmer priors, may help."
            if isinstance(self.model, Nonlinear) and (self.diagnostics.divergences or findings.missed):
                remedy += " So may method='metropolis', or less correlated parameters, as with a pivot for x."
            return " ".join(["NOT CONVERGED.", *self.caveats, remedy])
        if self.caveats:
            return " ".join(["NOT THE POSTERIOR.", *self.caveats, "The default method gives the posterior."])
        return ""

"""Named draws, ours or anyone's: what comparisons and plots work on."""

from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from slopewise.caveats import convergence_faults, describe_coverage_faults, weighting_faults
from slopewise.inference.agreement import Sample
from slopewise.inference.convergence import Convergence, diagnose
from slopewise.inference.draws import Draws
from slopewise.models.layout import Layout, select
from slopewise.models.numerics import Array, Floats
from slopewise.naming import place_of

QUANTILES = {"2.5%": 0.025, "16%": 0.16, "50%": 0.5, "84%": 0.84, "97.5%": 0.975}
STATISTICS = ("mean", "sd", *QUANTILES)


def described(draws: Floats, orders: Array) -> Floats:
    """The STATISTICS of draws along the last axis, whose moments exist only below these orders."""
    ordered, count = np.sort(draws), draws.shape[-1]
    places = np.array(list(QUANTILES.values())) * (count - 1)
    below, above = (ordered[..., round_off(places).astype(int)] for round_off in (np.floor, np.ceil))
    mean = ordered.mean(axis=-1)
    ordered -= mean[..., None]
    sd = np.sqrt(np.vecdot(ordered, ordered) / (count - 1)) if count > 1 else mean * np.nan
    moments = np.stack([np.where(orders > 1, mean, np.nan), np.where(orders > 2, sd, np.inf)], axis=-1)
    return np.concatenate([moments, below + (above - below) * (places % 1)], axis=-1)


def centre_and_scale(statistics: Iterable[float]) -> tuple[float, float]:
    """The mean and sd or, if there is no variance, the median and half the 68% interval."""
    mean, sd, _, low, median, high, _ = statistics
    return (median, (high - low) / 2) if np.isinf(sd) else (mean, sd)


class Samples:
    """Named draws. `samples["slope"]` is a NumPy array of shape (draws,), or (draws, p) for a vector."""

    method = "imported"

    def __init__(self, layout: Layout, result: Draws, draws: int, bounds: Mapping[str, tuple[float, float]]) -> None:
        self.layout, self.names, self.draws, self._result = layout, layout.names, draws, result
        self.bounds = {name: bounds.get(name, (-np.inf, np.inf)) for name in self.names}
        self._summaries: dict[str, dict[str, float]] = {}

    def __getitem__(self, name: str) -> Floats:
        # A copy, so that sorting or scaling it in place leaves the fit as it was.
        return self.layout.shaped(name, select(self._flat, place_of(name, self.layout)).copy(order="K"))

    def __contains__(self, name: object) -> bool:
        return name in self.layout.lookup

    def keys(self) -> tuple[str, ...]:
        """The parameters' names, so that `dict(fit)` and `model.log_likelihood(**fit)` work."""
        return tuple(self.layout.places)

    def chains(self, name: str) -> Floats:
        """A read-only view of shape (chains, draws in each), and then (p,) for a vector."""
        view = select(self._result.values, place_of(name, self.layout)).view()
        view.flags.writeable = False
        return view

    @property
    def is_chain(self) -> bool:
        """Whether the draws come from Markov chains, and are not known to be independent."""
        return self._result.convergence is not None

    @cached_property
    def diagnostics(self) -> Convergence:
        """R-hat and effective sample sizes for each parameter, and the number of divergences."""
        found, most = self._result.convergence or diagnose(self._result.values), self._result.findings.ess or np.inf
        return found._replace(ess_bulk=np.minimum(found.ess_bulk, most), ess_tail=np.minimum(found.ess_tail, most))

    @property
    def converged(self) -> bool:
        """Whether any chains and any weights pass every test, and nothing shows that mass was missed."""
        return self._result.has_converged

    @cached_property
    def caveats(self) -> list[str]:
        """Why these draws are not the posterior, a sentence for each cause. Empty if they are."""
        findings = self._result.findings
        faults = convergence_faults(self.diagnostics) if self.is_chain else weighting_faults(findings)
        return list(dict.fromkeys(describe_coverage_faults(findings) + faults))

    @property
    def is_posterior(self) -> bool:
        return self.converged and not self.caveats

    def label(self, name: str) -> str:
        """A parameter's name, with any unit."""
        return name

    @property
    def _flat(self) -> Floats:
        """Shape (names, draws)."""
        return self._result.values.reshape(len(self.names), -1)[:, : self.draws]

    def _tail_index(self, name: str) -> float:
        return np.inf

    def _describe(self, name: str) -> dict[str, float]:
        """The moments and quantiles. Tables, notes and plots all ask, so they are worked out once."""
        if name not in self._summaries:
            found = described(self[name], np.array(self._tail_index(name)))
            self._summaries[name] = dict(zip(STATISTICS, found, strict=True))
        return self._summaries[name]

    def estimate(self, name: str) -> tuple[Array, Array]:
        """The mean and sd or, if there is no variance, the median and half the 68% interval. Arrays for a vector."""
        place = place_of(name, self.layout)
        if isinstance(place, slice):
            centres, scales = np.transpose([self.estimate(element) for element in self.names[place]])
            return centres, scales
        return centre_and_scale(self._describe(self.names[place]).values())

    def extent(self, name: str) -> tuple[float, float]:
        """A range to plot: nearly all the draws, but not the far end of a heavy tail."""
        least, low, median, high, most = np.quantile(self[name], [0.001, 0.05, 0.5, 0.95, 0.999])
        return float(max(least, median - 3 * (median - low))), float(min(most, median + 3 * (high - median)))

    def spikes(self, name: str) -> dict[float, float]:
        """The share of draws on each bound that holds any."""
        return {bound: share for bound in self.bounds[name] if (share := float(np.mean(self[name] == bound)))}

    def _sample(self, names: tuple[str, ...]) -> Sample:
        values = np.array([self.chains(name) for name in names])
        on_bound = np.array([np.isin(self.chains(name), self.bounds[name]) for name in names])
        return Sample(values, on_bound, self.converged)

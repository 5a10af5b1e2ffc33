"""A comparison, as users see it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from slopewise import excerpt, foreign, report, text
from slopewise.display import Card, Displayed, Finding
from slopewise.explanation import explain, ranking
from slopewise.inference.agreement import QUARTILE_WIDTH, Difference, Kind, Verdict, agreement
from slopewise.models.numerics import Floats
from slopewise.result import Fit
from slopewise.samples import Samples

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Every pair of parameters is screened, so the work grows as the square of their number.
MAX_PARAMETERS = 1000
# Of more parameters than this, tables lead with the ones that differ most, and the printed one stops there.
IN_OWN_ORDER = 10


class Comparison(Displayed):
    """Each fit against the reference.

    Attributes:
        verdicts: "agrees", "differs" or "inconclusive", for each fit but the reference.
        causes: A sentence or two on each verdict.
        fits: Every fit or DataTree by name, the reference too.
        names: The parameters that they all share, and that are compared.
        skipped: The default methods that do not apply to this model, each with the reason.
        seed: The seed that repeats `compare(model)`. None where the fits were given.
    """

    def __init__(
        self,
        fits: Mapping[str, Any],
        reference: str,
        seed: int | None = None,
        skipped: Mapping[str, str] | None = None,
        remarks: Sequence[str] = (),
    ) -> None:
        self.fits, self.reference, self.seed, self.skipped = dict(fits), reference, seed, dict(skipped or {})
        self._remarks = list(remarks)
        ours = [fit for fit in (fits[reference], *fits.values()) if isinstance(fit, Fit)]
        self.model = ours[0].model if ours else None
        available = {
            name: {each: foreign.Parameter(fit.chains(each), fit.bounds[each]) for each in fit.names}
            if isinstance(fit, Fit)
            else foreign.parameters(name, fit, ours[0].layout if ours else None)
            for name, fit in fits.items()
        }
        self.names = _shared(available, reference)
        self._not_compared = list(dict.fromkeys(p for each in available.values() for p in each if p not in self.names))
        bounds = ours[0].bounds if ours else {}
        self._samples: dict[str, Samples] = {
            name: fit
            if isinstance(fit, Fit)
            else foreign.imported(name, fit, {p: available[name][p] for p in self.names}, bounds)
            for name, fit in fits.items()
        }
        standard = self._samples[reference]._sample(self.names)
        self._agreements = {
            name: agreement(samples._sample(self.names), standard)
            for name, samples in self._samples.items()
            if name != reference
        }
        self.verdicts: dict[str, Verdict] = {name: found.verdict for name, found in self._agreements.items()}
        self.causes: dict[str, str] = {
            name: explain(found, self.names, (name, self._samples[name]), (reference, self._samples[reference]))
            for name, found in self._agreements.items()
        }

    @cached_property
    def ranking(self) -> tuple[str, ...]:
        """The names, from the parameter that differs most to the one that differs least."""
        return tuple(self.names[k] for k in ranking(self._agreements.values(), len(self.names)))

    @property
    def _order(self) -> tuple[str, ...]:
        return self.names if len(self.names) <= IN_OWN_ORDER else self.ranking

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each method, parameter and statistic.

        `value` and `reference` are the statistic in the two fits. `difference` is their ratio for a width,
        their difference in reference widths for a centre or a quantile, and otherwise their plain
        difference. `mcse` is its Monte Carlo error.
        """
        import pandas as pd

        rank = [self._order.index(name) for name in self.names]
        rows = [
            (name, ", ".join(self.names[k] for k in d.parameters), d.statistic, *_as_shown(d), d.differs)
            for name, found in self._agreements.items()
            for d in sorted(found.differences, key=lambda d: (len(d.parameters), min(rank[k] for k in d.parameters)))
        ]
        columns = ["method", "parameter", "statistic", "value", "reference", "difference", "mcse", "differs"]
        return pd.DataFrame(rows, columns=columns)

    def plot(
        self, kind: str = "corner", parameters: str | Sequence[str] | None = None, *, ax: Axes | None = None
    ) -> Figure | Axes:
        """Overlay the fits: as a "corner" plot, a "forest" of intervals, or differences of "ecdf"s.

        "shifts" has a point for every parameter: its shift from the reference, against its ratio of widths.
        With `ax`, draw a single panel there: one parameter, or for "corner" one or two.
        """
        from slopewise.plots.comparing import plot_comparison

        return plot_comparison(self, kind, parameters, ax)

    def save(self, path: str | PathLike[str]) -> None:
        """Write a self-contained report (.html), or the table (.md or .tex)."""
        report.save(self, Path(path).expanduser())

    def _card(self, whole: bool = False) -> Card:
        shown = self._order if whole else self._order[:IN_OWN_ORDER]
        rows = [["method", "parameter", "estimate", "shift (sds)", "width ratio", "on a bound"]]
        for name in (self.reference, *self.verdicts):
            samples = self._samples[name]
            for parameter in shown:
                k = self.names.index(parameter)
                differences = self._agreements[name].differences if name != self.reference else []
                by_kind = {d.kind: _cell(d) for d in differences if d.parameters == (k,)}
                share = sum(samples.spikes(parameter).values())
                cells = [by_kind.get(Kind.SHIFT, ""), by_kind.get(Kind.WIDTH, ""), text.percent(share)]
                estimate = text.plus_minus(*samples.estimate(parameter))
                rows.append([name * (parameter == shown[0]), samples.label(parameter), estimate, *cells])

        notes = excerpt.omission(shown, self.names, "the {} that differ most,", "The table has them all.")
        notes += [f"{name} was not run. {reason}" for name, reason in self.skipped.items()]
        notes += self._remarks
        if self._not_compared:
            notes.append(
                f"Not compared, because they are fixed or not every fit has them: {text.listed(self._not_compared)}."
            )
        if any(d.statistic == QUARTILE_WIDTH for found in self._agreements.values() for d in found.differences):
            notes.append(
                "Marked *: the tails are heavy, so the width is the interquartile range over 1.349 and not the sd, "
                "or the shift is that of the median."
            )
        if any(samples._tail_index(p) <= 2 for samples in self._samples.values() for p in self.names):
            notes.append("Where a posterior has no variance, its estimate is the median ± half the 68% interval.")
        if self.seed is None or self.model is None:
            heading = [f"{len(self.fits)} sets of draws, with {self.reference} as the reference"]
        else:
            heading = [
                *self.model.heading,
                f"{self._samples[self.reference].draws:,} draws by each method (seed={self.seed})",
            ]
            notes = [*self.model.provenance.notes, *notes]
        findings = [
            Finding(f"{name} against {self.reference}", verdict, self.causes[name])
            for name, verdict in self.verdicts.items()
        ]
        return Card(heading, rows, notes, findings=findings, labels=2)


def _shared(available: Mapping[str, Mapping[str, Any]], reference: str) -> tuple[str, ...]:
    names = tuple(name for name in available[reference] if all(name in each for each in available.values()))
    # A value that is fixed in every fit is no parameter, and would pass for chains that are stuck.
    names = tuple(name for name in names if not all(_is_constant(each[name].chains) for each in available.values()))
    if not names:
        held = "; ".join(f"{label!r} has {text.listed(list(each))}" for label, each in available.items())
        raise ValueError(f"These fits share no parameter that varies: {held}. Give the parameters the same names.")
    if len(names) > MAX_PARAMETERS:
        raise ValueError(
            f"These fits share {len(names):,} parameters, and the limit is {MAX_PARAMETERS}. Select some first."
        )
    return names


def _is_constant(draws: Floats) -> bool:
    return draws.size > 1 and bool((draws == draws.flat[0]).all())


def _cell(d: Difference) -> str:
    return text.plus_minus(*_as_shown(d)[2:]) + "*" * (d.statistic in ("median", QUARTILE_WIDTH))


def _as_shown(d: Difference) -> tuple[float, float, float, float]:
    """The value, reference, difference and error, with widths as ratios and correlations as themselves."""
    if d.kind == Kind.CORRELATION:
        value, reference = np.tanh([d.value, d.reference])
        return value, reference, value - reference, d.error * (1 - (value**2 + reference**2) / 2)
    return d.value, d.reference, d.size + (d.kind == Kind.WIDTH), d.error

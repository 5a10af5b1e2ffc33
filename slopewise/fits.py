"""Many fits, as users see them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from slopewise import excerpt, text
from slopewise.display import Card, Displayed
from slopewise.fitting import fit_of
from slopewise.inference.batches import Task, outcomes
from slopewise.inference.draws import Draws
from slopewise.models.numerics import Floats
from slopewise.result import Fit, Run
from slopewise.samples import STATISTICS, centre_and_scale, described

if TYPE_CHECKING:
    import pandas as pd

SHOWN_PARAMETERS, SHOWN_ERRORS = 4, 3


class Record(NamedTuple):
    """All that the table says of one data set. `statistics` has a row for each of `names`."""

    run: Run | None = None
    result: Draws | None = None
    names: tuple[str, ...] = ()
    statistics: Floats = np.empty((0, len(STATISTICS)))
    points: int | None = None
    left_out: int | None = None
    is_posterior: bool = False
    converged: bool = False
    caveats: str = ""
    error: str = ""

    @classmethod
    def of_error(cls, error: BaseException) -> Self:
        """A ValueError is bad input, and explains itself."""
        return cls(error=str(error) if isinstance(error, ValueError) and str(error) else repr(error))


def records_of(method: str, draws: int, keeps_draws: bool, batch: list[Task]) -> list[Record]:
    """Fit a batch, and summarise it where it was fitted."""
    start = perf_counter()
    found = outcomes(method, batch, draws)
    seconds = (perf_counter() - start) / len(batch)
    fits = {
        k: fit_of(task.model, Run(outcome[0], draws, task.seed, seconds, 1), outcome[1])
        for k, (task, outcome) in enumerate(zip(batch, found, strict=True))
        if not isinstance(outcome, Exception)
    }
    records = {k: Record.of_error(outcome) for k, outcome in enumerate(found) if isinstance(outcome, Exception)}
    if fits:
        orders = [[fit._tail_index(name) for name in fit.names] for fit in fits.values()]
        tables = described(np.array([fit._flat for fit in fits.values()]), np.array(orders))
        for (k, fit), table in zip(fits.items(), tables, strict=True):
            judgement = fit.is_posterior, fit.converged, " ".join(fit.caveats)
            result = fit._result if keeps_draws else None
            records[k] = Record(fit._run, result, fit.names, table, fit.model.points, fit.left_out, *judgement)
    return [records[k] for k in range(len(batch))]


class Fits(Displayed):
    """The fits in order, with None for any that failed. `fits[k]` takes a position or, if they had keys, a key.

    Attributes:
        table: A DataFrame with a row for each data set.
        errors: The message for each that failed, by position or key.
        has_draws: False if only the table was kept.
        seed: The seed that repeats them all. The table has the one with which `fit` repeats each.
    """

    def __init__(
        self, records: list[Record], fits: list[Fit[Any] | None] | None, keys: list[Any] | None, seed: int, draws: int
    ) -> None:
        self._records, self._fits, self.seed, self.draws, self.has_draws = records, fits, seed, draws, fits is not None
        self._keys: Sequence[Any] = range(len(records)) if keys is None else keys
        self.errors = {key: record.error for key, record in zip(self._keys, records, strict=True) if record.error}

    def __len__(self) -> int:
        return len(self._records)

    def __iter__(self) -> Iterator[Fit[Any] | None]:
        return iter(self.fits)

    def __contains__(self, key: object) -> bool:
        return key in self._positions

    def __getitem__(self, key: Any) -> Any:
        return self.fits[key if isinstance(self._keys, range) or isinstance(key, slice) else self._positions[key]]

    def keys(self) -> Sequence[Any]:
        """Or the positions, so that `dict(fits)` works."""
        return self._keys

    def items(self) -> Iterator[tuple[Any, Fit[Any] | None]]:
        return zip(self._keys, self.fits, strict=True)

    @property
    def fits(self) -> list[Fit[Any] | None]:
        if self._fits is None:
            raise ValueError(
                "Only the table was kept. sw.fit(model, method, draws=draws, seed=seed), with a row's own seed, gives "
                "its draws again. keep_draws=True keeps them all."
            )
        return self._fits

    @cached_property
    def _positions(self) -> dict[Any, int]:
        return {key: k for k, key in enumerate(self._keys)}

    @cached_property
    def table(self) -> pd.DataFrame:
        return self.summary()

    def summary(self) -> pd.DataFrame:
        """A new `table`: each parameter's mean, sd and quantiles, and then how the fit went."""
        import pandas as pd

        records, places = self._records, {name: k for k, name in enumerate(self._names)}
        values = np.full((len(records), len(places), len(STATISTICS)), np.nan)
        columns_of = {names: [places[name] for name in names] for names in {record.names for record in records}}
        for row, record in zip(values, records, strict=True):
            row[columns_of[record.names]] = record.statistics
        columns = [f"{name}_{statistic}" for name in places for statistic in STATISTICS]
        index = pd.Index(self._keys) if self._keys else None
        return pd.DataFrame(values.reshape(len(records), len(columns)), index, columns).assign(
            points=pd.array([record.points for record in records], "Int64"),
            left_out=pd.array([record.left_out for record in records], "Int64"),
            method=[record.run.method if record.run else "" for record in records],
            seed=pd.array([record.run and record.run.seed for record in records], "Int64"),
            **{name: [getattr(record, name) for record in records] for name in Record._fields[-4:]},
        )

    @property
    def _names(self) -> list[str]:
        distinct = dict.fromkeys(record.names for record in self._records)
        return list(dict.fromkeys(name for names in distinct for name in names))

    def _card(self, whole: bool = False) -> Card:
        records, names = self._records, self._names
        shown = names if whole or len(names) <= SHOWN_PARAMETERS + 1 else names[:SHOWN_PARAMETERS]
        count = len(records) if whole or len(records) <= excerpt.MAX_ROWS else 10
        rows = [["", "points", *shown, ""]]
        for key, record in zip(self._keys[:count], records, strict=False):
            found = dict(zip(record.names, record.statistics, strict=True))
            cells = [text.plus_minus(*centre_and_scale(found[name])) if name in found else "" for name in shown]
            flag = "FAILED" if record.error else "" if record.is_posterior else "*"
            rows.append([str(key), "" if record.error else f"{record.points:,}", *cells, flag])

        methods = Counter(record.run.method for record in records if record.run)
        how = text.listed([f"{times:,} by {method}" for method, times in methods.most_common()]) or "none fitted"
        heading = f"{len(records):,} data set{'s' * (len(records) != 1)}: {how}, {self.draws:,} draws each"
        notes = excerpt.omission(shown, names, "{}", "The table has them all.")
        notes += [f"Showing {count} of the {len(records):,} rows. The table has them all."] * (count < len(records))
        if any(np.isinf(record.statistics).any() for record in records[:count]):
            notes.append("Where a posterior has no variance, its estimate is the median ± half the 68% interval.")
        notes += ["Only the table was kept, and not the draws."] * (not (self.has_draws or whole))
        notes += [
            f"{key} failed. {error}" for key, error in list(self.errors.items())[: None if whole else SHOWN_ERRORS]
        ]
        return Card([f"{heading} (seed={self.seed})"], rows, notes, self._warning())

    def _warning(self) -> str:
        doubtful = [record for record in self._records if record.run and not record.is_posterior]
        parts = [f"{len(self.errors):,} of {len(self):,} FAILED."] * bool(self.errors)
        if doubtful:
            parts.append(f"{len(doubtful):,} marked * NOT THE POSTERIOR. For the first: {doubtful[0].caveats}")
        return " ".join(parts)

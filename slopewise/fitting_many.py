"""`sw.fit_many`: a survey of fits."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import closing
from functools import partial
from operator import is_
from types import FunctionType
from typing import Any

import numpy as np

from slopewise.arguments import check_count, check_size
from slopewise.fits import Fits, Record, records_of
from slopewise.fitting import MAX_DRAWS, Model, check_model, fit_of
from slopewise.inference.batches import Task, batches, each_batch, size_of
from slopewise.inference.engines import METHODS
from slopewise.models.blas import serial_blas
from slopewise.models.seeds import resolve_seed, seed_at
from slopewise.models.threads import watcher
from slopewise.naming import check_choice
from slopewise.progress import progress
from slopewise.result import Fit

type Entry = Model | Callable[[], Model]

# Past this many values in their draws and data, fits are dropped as soon as they are summarised.
MAX_KEPT_VALUES = 250_000_000  # 2 GB


@serial_blas
def fit_many(
    models: Iterable[Entry] | Mapping[Any, Entry],
    method: str = "auto",
    *,
    draws: int = 1000,
    seed: int | None = None,
    keep_draws: bool | None = None,
    client: Any = None,
) -> Fits:
    """Fit each model, in batches. One that fails is reported in its row, and costs none of the others.

    Args:
        models: A list, a dict or a generator. They may differ in size and kind. An entry may instead be a function
            that makes its model, such as `partial(sw.line, x, y, yerr)`, so that bad data too cost only their row.
        method: Any method of `fit`.
        draws: For each model.
        seed: Repeats the result, however the work is divided. Each model gets an independent stream.
        keep_draws: False keeps only the table. By default that happens past 2 GB.
        client: A `distributed.Client`, whose workers then fit the batches.
    """
    if isinstance(models, str | bytes) or hasattr(models, "columns") or not isinstance(models, Iterable):
        raise ValueError(f"models must be a list, a dict or a generator of models; got {type(models).__name__}.")
    if hasattr(models, "ngroups"):
        raise ValueError(
            "models must be models, not a table's groups. Use {key: partial(sw.line, ...) for key, rows in groups}."
        )
    check_choice("method", method, ["auto", *METHODS])
    if keep_draws not in (None, True, False):
        raise ValueError(f"keep_draws must be True, False or None; got {keep_draws!r}.")
    draws, seed = check_count("draws", draws, MAX_DRAWS), resolve_seed(seed)
    keys, keep_draws = None, None if keep_draws is None else bool(keep_draws)
    if hasattr(models, "items"):
        keys, models = [key for key, _ in models.items()], [entry for _, entry in models.items()]
    total = len(models) if isinstance(models, Sized) else None

    if isinstance(models, list | tuple) and len(models) > 1:
        _check_not_bound_late(*models[:2])

    records: dict[int, Record] = {}
    fits: dict[int, Fit[Any]] | None = None if keep_draws is False else {}
    work = partial(records_of, method, draws, keep_draws is not False)
    found = batches(method, _tasks(models, draws, seed, records), draws)
    if client is None:
        results = each_batch(method, work, found)
    else:
        from slopewise.cluster import on_cluster

        results = on_cluster(client, work, found)
    held = 0
    with progress("fitting"), closing(results):
        for task, record in watcher.get()(results, total):
            records[task.position] = record._replace(result=None)
            if fits is not None and record.run is not None and record.result is not None:
                fits[task.position] = fit_of(task.model, record.run, record.result)
                held += record.result.values.size + size_of(task.model)
                if keep_draws is None and max(held, (total or 0) * draws) > MAX_KEPT_VALUES:
                    fits = None
    ordered = None if fits is None else [fits.get(k) for k in range(len(records))]
    return Fits([records[k] for k in range(len(records))], ordered, keys, seed, draws)


def _check_not_bound_late(first: Any, second: Any) -> None:
    """Functions that a loop made all see its last values, unless they bound their own."""
    if first is second or not (isinstance(first, FunctionType) and isinstance(second, FunctionType)):
        return
    if first.__code__ is not second.__code__ or first.__defaults__ or first.__kwdefaults__:
        return
    if not all(map(is_, first.__closure__ or (), second.__closure__ or (), strict=True)):
        return
    try:
        is_same = np.array_equal(first().y, second().y)
    except Exception:  # its row will say why
        return
    if is_same:
        raise ValueError(
            "These functions all make the model of the last data set, because a lambda looks up a loop's variables "
            "only when it is called. Use functools.partial(sw.line, x, y, yerr) for each."
        )


def _tasks(entries: Iterable[Any], draws: int, seed: int, records: dict[int, Record]) -> Iterator[Task]:
    """An entry that gives no model goes straight into the records."""
    position = -1
    try:
        for position, entry in enumerate(entries):
            try:
                model = entry() if callable(entry) and not isinstance(entry, Model) else entry
                check_model(model)
                check_size(draws, len(model.names), "parameters")
            except Exception as error:
                records[position] = Record.of_error(error)
            else:
                yield Task(position, model, seed_at(seed, position))
    except ValueError as error:
        error.add_note(
            f"That ended the generator at entry {position + 1}. To have it reported in its row, yield a function "
            "that makes the model, such as functools.partial(sw.line, x, y, yerr)."
        )
        raise

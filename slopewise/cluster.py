"""Batches of fits on Dask's distributed scheduler."""

import pickle
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import partial
from typing import Any

from slopewise.fits import Record
from slopewise.inference.batches import Task
from slopewise.models.threads import submitted

# So many batches are sent ahead for each of the cluster's threads.
AHEAD = 4


def on_cluster(
    client: Any, work: Callable[[list[Task]], list[Record]], batches: Iterator[list[Task]]
) -> Generator[tuple[Task, Record]]:
    """Each task carries its own data, so the scheduler can run it again if a worker dies."""
    if not hasattr(client, "get_executor"):
        raise ValueError(
            f"client must be a distributed.Client; got {type(client).__name__}. Install it with the extra: "
            "pip install 'slopewise[dask]'."
        )
    from distributed import KilledWorker

    unsent: list[tuple[Task, Record]] = []
    sent: list[list[Task]] = []

    def parcels() -> Iterator[bytes]:
        for batch in batches:
            for part, parcel in _packed(batch):
                if isinstance(parcel, bytes):
                    sent.append(part)
                    yield parcel
                else:
                    unsent.append((part[0], Record.of_error(parcel)))

    ahead = AHEAD * max(sum(client.nthreads().values()), 4)
    with closing(submitted(client.get_executor(pure=False), partial(_unpacked, work), parcels(), ahead)) as futures:
        for _, future in futures:
            batch = sent.pop(0)
            try:
                records = future.result()
            except KilledWorker:
                records = Record(error="Several workers died while they held its batch. They may need more memory.")
            records = [records] * len(batch) if isinstance(records, Record) else records
            yield from zip(batch, records, strict=True)
    yield from unsent


def _packed(batch: list[Task]) -> list[tuple[list[Task], bytes | Exception]]:
    """As bytes, the scheduler need not load JAX to pass a batch on."""
    import cloudpickle

    try:
        return [(batch, cloudpickle.dumps(batch))]
    except Exception as error:
        if len(batch) == 1:
            return [(batch, ValueError(f"This model can't be sent to a worker: {error}"))]
    return [each for task in batch for each in _packed([task])]


def _unpacked(work: Callable[[list[Task]], list[Record]], parcel: bytes) -> list[Record] | Record:
    try:
        batch = pickle.loads(parcel)
    except Exception as error:  # as when the worker lacks the module of a user's function
        return Record(error=f"This model can't be made again on the worker. {Record.of_error(error).error}")
    return work(batch)

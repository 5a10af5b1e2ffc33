"""Many models, fitted a batch at a time in bounded memory. A result depends on its own model and seed alone."""

from collections.abc import Callable, Generator, Hashable, Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from typing import NamedTuple

from slopewise.inference import engines
from slopewise.inference.draws import CHAINS, Draws
from slopewise.models import AnyModel, Model
from slopewise.models.threads import WORKERS, in_threads

MAX_BATCH, MAX_BATCH_VALUES = 128, 2**22
# About how many matrices a data set holds while its scatter is tabulated.
TABLE = 256
# Models wait for others like them, until so many are waiting or their data have so many values.
MAX_WAITING, MAX_WAITING_VALUES = 2048, 2**24
HELD_FOR_EACH_WORKER = 32

# The method that ran and its draws, or why there are none.
type Outcome = tuple[str, Draws] | Exception


class Task(NamedTuple):
    position: int
    model: AnyModel
    seed: int


def size_of(model: AnyModel) -> int:
    """About how many values it holds."""
    is_correlated = isinstance(model, Model) and model.is_correlated
    return model.points * (len(model.names) + 2 * model.points * is_correlated)


def batches(method: str, tasks: Iterable[Task], draws: int) -> Iterator[list[Task]]:
    """Every task once, beside those that can share its work and have about as many points."""
    waiting: dict[Hashable, list[Task]] = {}
    count = values = 0
    for task in tasks:
        if (kin := engines.kin(method, task.model)) is None:
            yield [task]
            continue
        n, p, size = task.model.points, len(task.model.names), size_of(task.model)
        batch = waiting.setdefault(key := (kin, (n * n).bit_length()), [])
        batch.append(task)
        count, values = count + 1, values + size
        if len(batch) >= min(MAX_BATCH, MAX_BATCH_VALUES // (p * p * (draws + TABLE) + 4 * size)):
            count, values = count - len(batch), values - sum(size_of(each.model) for each in batch)
            yield waiting.pop(key)
        elif count >= MAX_WAITING or values >= MAX_WAITING_VALUES:
            yield from waiting.values()
            waiting, count, values = {}, 0, 0
    yield from waiting.values()


def outcomes(method: str, batch: list[Task], draws: int) -> list[Outcome]:
    """If a batch fails, its halves are tried, so one bad data set costs none of the others."""
    try:
        if len(batch) == 1:
            return [engines.run(method, batch[0].model, draws, batch[0].seed)]
        models = [task.model for task in batch if isinstance(task.model, Model)]
        return [*engines.run_together(method, models, draws, [task.seed for task in batch])]
    except Exception as error:
        if len(batch) == 1:
            return [error]
    return outcomes(method, batch[: len(batch) // 2], draws) + outcomes(method, batch[len(batch) // 2 :], draws)


def each_batch[T](
    method: str, work: Callable[[list[Task]], list[T]], found: Iterator[list[Task]]
) -> Generator[tuple[Task, T]]:
    """Each task with its result.

    Reading `found` may run the user's own NumPyro code, whose sites would enter any model that a thread was tracing.
    So batches that may run their models are held back, and nothing is read while they are fitted.
    """
    held: list[list[Task]] = []

    def others() -> Iterator[list[Task]]:
        values = 0
        for batch in found:
            if not engines.may_run_model(method, batch[0].model):
                yield batch
                continue
            held.append(batch)
            values += sum(size_of(task.model) for task in batch)
            if len(held) >= HELD_FOR_EACH_WORKER * WORKERS or values >= MAX_WAITING_VALUES:
                return

    while True:
        yield from _in_threads(work, others())
        if not held:
            return
        yield from _in_threads(work, iter(held))
        held.clear()


def _in_threads[T](work: Callable[[list[Task]], list[T]], found: Iterator[list[Task]]) -> Iterator[tuple[Task, T]]:
    """A very few batches go in turn, and share the threads among their own chains or refits."""

    def paired(batch: list[Task]) -> list[tuple[Task, T]]:
        return list(zip(batch, work(batch), strict=True))

    few = max(WORKERS // CHAINS, 1)
    if len(first := list(islice(found, few + 1))) <= few:
        yield from chain.from_iterable(map(paired, first))
        return
    # A finished batch holds its draws until it is read, so batches of many models get a shorter queue.
    with closing(in_threads(paired, chain(first, found), 4 if len(first[0]) == 1 else 2)) as results:
        yield from chain.from_iterable(results)

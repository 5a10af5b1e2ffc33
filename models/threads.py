"""Work shared among threads, which run side by side because NumPy and compiled code release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from contextvars import ContextVar
from functools import cache, partial
from threading import Event, RLock
from typing import Any

import jax

WORKERS = os.process_cpu_count() or 1

# Whoever wants to follow the work sets this. It passes on the results as they come, and is told how many.
watcher: ContextVar[Callable[[Iterable[Any], int | None], Iterable[Any]]] = ContextVar(
    "watcher", default=lambda results, total: results
)
# NumPyro keeps its handlers on one stack for the whole process, so only one thread at a time may run a model.
handlers_lock = RLock()
_factorising = RLock()
_in_worker = ContextVar("in_worker", default=False)
_is_alone = ContextVar("is_alone", default=False)
_abandoned: ContextVar[Event | None] = ContextVar("abandoned", default=None)


class Abandoned(BaseException):
    """Nobody waits for this work any longer. Like KeyboardInterrupt, it is no error to be caught."""


def checkpoint() -> None:
    """Ctrl-C reaches only the main thread, so its workers look here between their steps."""
    if (flag := _abandoned.get()) is not None and flag.is_set():
        raise Abandoned


def in_parallel[Item, T](function: Callable[[Item], T], items: Sequence[Item]) -> list[T]:
    """`map`, in order."""
    if len(items) == 1:
        return [function(items[0])]
    with closing(in_threads(function, items)) as results:
        return list(watcher.get()(results, len(items)))


def in_threads[Item, T](function: Callable[[Item], T], items: Iterable[Item], ahead: int = 4) -> Generator[T]:
    """The same, as they come, with up to `ahead` results held for each worker.

    Within a worker it runs in place: waiting there for other workers could never end.
    """
    if _in_worker.get() or is_alone():
        for item in items:
            checkpoint()
            yield function(item)
        return
    work = partial(_work, flag := Event(), jax.default_device.value, function)
    try:
        with closing(submitted(_threads(os.getpid()), work, items, ahead * WORKERS)) as futures:
            yield from (future.result() for _, future in futures)
    finally:
        flag.set()


def submitted[Item, T](
    executor: Executor, function: Callable[[Item], T], items: Iterable[Item], ahead: int
) -> Generator[tuple[Item, Future[T]]]:
    """Each item with its future. Only `ahead` are held at once, and closing this cancels those."""
    pending: deque[tuple[Item, Future[T]]] = deque()
    try:
        for item in items:
            pending.append((item, executor.submit(function, item)))
            if len(pending) > ahead:
                yield pending[0]
                pending.popleft()
        while pending:
            yield pending[0]
            pending.popleft()
    finally:
        for _, future in pending:
            future.cancel()


@contextmanager
def in_one_thread(is_needed: bool = True) -> Iterator[None]:
    """JAX's batched factorisations wait on its own threads, and two at a time can wait for ever."""
    if not is_needed:
        yield
        return
    token = _is_alone.set(True)
    try:
        with _factorising:
            yield
    finally:
        _is_alone.reset(token)


def is_alone() -> bool:
    """Whether this is within `in_one_thread`."""
    return _is_alone.get()


def _work[Item, T](flag: Event, device: Any, function: Callable[[Item], T], item: Item) -> T:
    _abandoned.set(flag)
    with jax.default_device(device):  # JAX keeps that setting for each thread
        return function(item)


@cache
def _threads(process: int) -> ThreadPoolExecutor:
    """Starting threads takes as long as a small fit, so they are kept. A forked process needs its own."""
    return ThreadPoolExecutor(WORKERS, "slopewise", initializer=_in_worker.set, initargs=(True,))

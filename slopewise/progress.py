"""A progress bar for long work: in a terminal and in Jupyter, but never in a log."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from slopewise.models.threads import watcher

DELAY = 1.5  # seconds: shorter work shows nothing


@contextmanager
def progress(label: str) -> Iterator[None]:
    """Follow any parallel work within this block."""

    def bar(results: Iterable[Any], total: int | None) -> Iterable[Any]:
        if not _is_watched():
            return results
        from tqdm import tqdm

        layout = "{l_bar}{bar}| {elapsed}, {remaining} to go" if total else "{desc}: {n:,} done, {elapsed}"
        return tqdm(results, label, total, leave=False, delay=DELAY, bar_format=layout)

    token = watcher.set(bar)
    try:
        yield
    finally:
        watcher.reset(token)


def _is_watched() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") or bool(sys.stderr and sys.stderr.isatty())

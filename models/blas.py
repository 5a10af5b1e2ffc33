"""Keeping BLAS to one thread while slopewise's own threads work.

NumPy and SciPy each bring a BLAS whose threads spin for a tenth of a second after every call. They fight each
other and ours for the processors, which can make a small factorisation a hundred times slower.
"""

from collections.abc import Callable
from functools import cache, wraps
from threading import Lock

from threadpoolctl import ThreadpoolController

# BLAS starts no threads for a line of so few points and draws, and setting the limit would take longer than the fit.
FEW_POINTS, FEW_DRAWS = 1000, 20_000

_owner = Lock()


def serial_blas[**P, T](function: Callable[P, T]) -> Callable[P, T]:
    """The limit holds for the whole process, and threadpoolctl lets only the thread that set it put it back.

    So the first caller does both, and any that overlap with it leave the setting alone.
    """

    @wraps(function)
    def run(*args: P.args, **kwargs: P.kwargs) -> T:
        if not _owner.acquire(blocking=False):
            return function(*args, **kwargs)
        try:
            with _libraries().limit(limits=1):
                return function(*args, **kwargs)
        finally:
            _owner.release()

    return run


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")

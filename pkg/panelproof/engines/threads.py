"""How many threads NumPy's and SciPy's products get.

Products of small or of long, thin matrices gain less from BLAS's threads than their spinning costs. NumPy and SciPy
each bring their own, which fight each other and R for the cores.
"""

import contextlib
import os
import threading
from collections.abc import Iterator
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (its BLAS must be loaded to be found)
from threadpoolctl import ThreadpoolController

_MUCH_WORK = 5e9  # multiplications


@cache
def _blas() -> Any:
    """Finding the libraries takes milliseconds, so it is done once."""
    return ThreadpoolController().select(user_api="blas")


class _Limit:
    """The setting is the whole process's, so it stays until the last of the fits that overlap has ended."""

    def __init__(self) -> None:
        self._holders, self._restore = 0, contextlib.ExitStack()
        self.renew_lock()

    def renew_lock(self) -> None:
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def held(self, change: int) -> Iterator[None]:
        self._count(change)
        try:
            yield
        finally:
            self._count(-change)

    def _count(self, change: int) -> None:
        with self._lock:
            self._holders += change
            if self._holders == 1 and change > 0:
                self._restore.enter_context(_blas().limit(limits=1))
            elif self._holders == 0:
                self._restore.close()


_limit = _Limit()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limit.renew_lock)


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    with _limit.held(1):
        yield


def blas_threads_for(multiplications: float) -> Any:
    """Within `one_blas_thread`, a context that gives the threads back to work that can use them."""
    return _limit.held(-1) if multiplications > _MUCH_WORK else contextlib.nullcontext()

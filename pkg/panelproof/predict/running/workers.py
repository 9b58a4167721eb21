"""Doing independent pieces of work in this process, in several others, or on a Dask cluster."""

import os
import signal
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor
from functools import cached_property, lru_cache
from typing import Any

import cloudpickle
from joblib import Parallel, delayed

from panelproof.thread_pools import one_thread

# Processes start once a run has taken the first of these, and seems to need the second still.
SECONDS_SPENT, SECONDS_LEFT = 1.0, 3.0
CRASH = "Its process ended abruptly, perhaps for lack of memory."

Finish = Callable[[Any, Any], None]


class Workers:
    """Computes `function(shared, item)` for items. Whatever cannot be pickled is computed in this process."""

    def __init__(self, function: Callable[[Any, Any], Any], shared: Any, n_jobs: int, client: Any) -> None:
        self.function, self.shared, self.n_jobs, self.client = function, shared, n_jobs, client
        self._uses_processes = False

    def run(
        self,
        items: Iterable[Any],
        finish: Finish,
        is_long: Callable[[Any], bool],
        is_wanted: Callable[[Any], bool] = lambda item: True,
    ) -> None:
        """Call `finish(item, result)` as each ends. The result is None where the item crashed its process.

        Args:
            is_long: Whether an item is known to repay starting processes.
            is_wanted: Asked shortly before an item's turn, so that a deadline can drop it.
        """
        waiting, started, done = deque(items), time.monotonic(), 0
        with one_thread():
            while waiting and self.client is None and not self._uses_processes:
                spent = time.monotonic() - started
                is_slow = spent > SECONDS_SPENT and spent * len(waiting) > SECONDS_LEFT * done
                if self.n_jobs > 1 and len(waiting) > 1 and (is_slow or is_long(waiting[0])):
                    self._uses_processes = True
                elif is_wanted(item := waiting.popleft()):
                    finish(item, self.function(self.shared, item))
                    done += 1
        sent: dict[int, Any] = {}
        returned: list[Any] = []

        def parcels() -> Iterator[tuple[int, bytes]]:
            while waiting:
                if is_wanted(item := waiting.popleft()):
                    try:
                        parcel = cloudpickle.dumps(item)
                    except Exception:
                        returned.append(item)
                    else:
                        sent[len(waiting)] = item
                        yield len(waiting), parcel

        def receive(key: int, result: Any) -> None:
            if isinstance(result, _Unreadable):
                returned.append(sent.pop(key))
            else:
                finish(sent.pop(key), result)

        while waiting:
            if self.client is not None:
                self._on_cluster(parcels(), receive)
            elif not self._in_processes(parcels(), receive):
                # A crash ends all the work under way, so each piece runs again alone to find the cause.
                for key, item in list(sent.items()):
                    if not self._in_processes([(key, cloudpickle.dumps(item))], receive):
                        receive(key, None)
        with one_thread():
            for item in returned:
                finish(item, self.function(self.shared, item))

    @cached_property
    def _pickled(self) -> bytes:
        return cloudpickle.dumps(self.shared)

    def _in_processes(self, parcels: Iterable[tuple[int, bytes]], receive: Finish) -> bool:
        """False if a process crashed. loky does not import the user's script, so that needs no guard."""
        parallel = Parallel(
            self.n_jobs,
            "loky",
            return_as="generator_unordered",
            pre_dispatch="n_jobs",
            batch_size=1,
            initializer=_end_with_parent,
            initargs=(os.getpid(),),
        )
        results = parallel(delayed(_compute_keyed)(self.function, self._pickled, *each) for each in parcels)
        try:
            for key, result in results:
                receive(key, result)
        except BrokenExecutor:
            return False
        finally:
            # This stops the processes after an error here, and joblib warns that it cancelled their work.
            with warnings.catch_warnings(action="ignore"):
                results.close()
        return True

    @cached_property
    def _on_scheduler(self) -> Any:
        # A task, unlike scattered data, can be computed again once the worker that held it is gone.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.submit(cloudpickle.loads, self._pickled, pure=False)

    def _on_cluster(self, parcels: Iterable[tuple[int, bytes]], receive: Finish) -> None:
        from distributed import KilledWorker, as_completed

        keys = {
            self.client.submit(_compute, self.function, self._on_scheduler, parcel, pure=False): key
            for key, parcel in parcels
        }
        try:
            for future in as_completed(list(keys), loop=self.client.loop):
                try:
                    result = future.result()
                except KilledWorker:
                    result = None
                receive(keys.pop(future), result)
        finally:
            self.client.cancel(list(keys))


class _Unreadable:
    """The answer of a process that could not rebuild its item."""


def _compute(function: Callable[[Any, Any], Any], shared: Any, parcel: bytes) -> Any:
    try:
        item = cloudpickle.loads(parcel)
    except Exception:
        return _Unreadable()
    # Sums split over threads round otherwise, so all work runs on one, wherever it runs.
    with one_thread():
        return function(shared, item)


_unpickle_once = lru_cache(1)(cloudpickle.loads)


def _compute_keyed(function: Callable[[Any, Any], Any], shared: bytes, key: int, parcel: bytes) -> Any:
    return key, _compute(function, _unpickle_once(shared), parcel)


def _end_with_parent(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()

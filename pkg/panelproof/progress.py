"""Showing the progress of long work."""

import contextlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from tqdm import tqdm

LONG_WAIT = 10.0  # seconds
_QUICKER = 'The quicker choice is to fit with engine="python" and verify=False, which skips R and its check.'


@dataclass
class _Wait:
    """For R, over all the trips that one call makes."""

    spent: float = 0.0
    is_announced: bool = False

    def announce(self, news: str) -> None:
        if not self.is_announced and not _is_quiet():
            self.is_announced = True
            tqdm.write(f"{news} {_QUICKER}", file=sys.stderr)


_wait: ContextVar[_Wait | None] = ContextVar("wait", default=None)


def _is_quiet() -> bool:
    return bool(os.environ.get("PANELPROOF_QUIET"))


def progress_bar(description: str, total: int | None, unit: str = "it") -> Any:
    """A tqdm bar that appears only once the work has taken two seconds. PANELPROOF_QUIET=1 hides it."""
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        delay=2,
        leave=False,
        # A log file gets a line now and then, not ten a second.
        mininterval=0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 10,
        disable=_is_quiet(),
    )


@contextlib.contextmanager
def showing_time(description: str) -> Iterator[None]:
    """For work that reports no steps of its own, as R's does not: a clock, once it has run for a while."""
    done = threading.Event()

    def tick() -> None:
        if not done.wait(1):
            with progress_bar(description, None) as bar:
                bar.bar_format = "{desc}: {elapsed}"
                while not done.wait(0.5):
                    bar.update()

    clock = threading.Thread(target=tick, daemon=True)
    clock.start()
    try:
        with one_wait():
            yield
    finally:
        done.set()
        clock.join()


@contextlib.contextmanager
def one_wait() -> Iterator[_Wait]:
    """The trips to R within it count together, and are announced once at most."""
    wait = _wait.get() or _Wait()
    token = _wait.set(wait)
    try:
        yield wait
    finally:
        _wait.reset(token)


def expect_r_to_take(seconds: float) -> None:
    """Say so now, if that is long."""
    if seconds > LONG_WAIT:
        with one_wait() as wait:
            wait.announce(f"R will take roughly {_in_words(seconds)}.")


@contextlib.contextmanager
def waiting_for_r(since: float) -> Iterator[None]:
    """Speak up when a wait that nobody foresaw gets long. R got its work at `since`, by `time.monotonic`."""
    with one_wait() as wait:
        # Even where the time is up, an answer that is ready gets a moment to arrive.
        left = max(LONG_WAIT - wait.spent - (time.monotonic() - since), LONG_WAIT / 100)
        alarm = threading.Timer(left, wait.announce, [f"R has taken over {LONG_WAIT:g} seconds so far."])
        alarm.start()
        try:
            yield
        finally:
            alarm.cancel()
            alarm.join()
            wait.spent += time.monotonic() - since


def _in_words(seconds: float) -> str:
    """To one significant digit, which is all that an estimate has."""
    for unit, size in (("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * size:
            return f"{float(f'{seconds / size:.1g}'):,.0f} {unit}"
    return f"{round(seconds, -1):.0f} seconds"

"""Showing the progress of long work."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm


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
        disable=bool(os.environ.get("PANELPROOF_QUIET")),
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
        yield
    finally:
        done.set()
        clock.join()

"""Calls into the R worker: one at a time, from any thread, and from either side of a fork."""

import atexit
import contextlib
import itertools
import json
import os
import selectors
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, cast

import numpy as np

from panelproof import errors
from panelproof.engines.r import worker
from panelproof.engines.r.location import Launch, scratch_root
from panelproof.engines.r.platforms import WITHOUT_R
from panelproof.engines.r.provision import add_suggested, ensure_r
from panelproof.engines.r.requirements import R_CODE, minimum_versions
from panelproof.errors import RError, RUnavailableError
from panelproof.extras import install_line
from panelproof.progress import waiting_for_r

_MOST_HELD = 3
_tokens = itertools.count(1)
_meanwhile: ContextVar[Callable[[], None] | None] = ContextVar("meanwhile", default=None)


class Held:
    """An argument that the worker keeps, as an R environment, so that later calls need not send it again."""

    def __init__(self, content: Callable[[], dict[str, Any]]) -> None:
        self.token, self.content = next(_tokens), content


class _Worker:
    def __init__(self, launch: Launch) -> None:
        self.launch = launch
        self.scratch = Path(tempfile.mkdtemp(prefix="panelproof-r-", dir=scratch_root()))
        self.answered = 0
        self.held: dict[int, weakref.ref[Held]] = {}  # least recently used first
        # -I keeps the user's PYTHONPATH from the private Python. Their own R's rpy2 may be found through it.
        isolation = "-I" if launch.private else "-P"
        # Closing it is the worker's business: a forked child only drops its copy.
        self.log = tempfile.TemporaryFile()  # noqa: SIM115
        self.process: Any = subprocess.Popen(
            [launch.python, isolation, worker.__file__, R_CODE, self.scratch, json.dumps(minimum_versions())],
            env=launch.environment | {"TMPDIR": str(self.scratch)},
            cwd=self.scratch,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log,
            bufsize=0,
            start_new_session=True,
        )
        if os.name == "posix":
            self._readable = selectors.PollSelector()
            self._readable.register(cast(Any, self.process.stdout), selectors.EVENT_READ)
        if sys.platform == "linux":
            import fcntl

            with contextlib.suppress(OSError):
                fcntl.fcntl(cast(Any, self.process.stdin), fcntl.F_SETPIPE_SZ, 1 << 20)

    def request(self, function: str, arguments: dict[str, Any]) -> dict[str, Any]:
        alive = [token for token, held in self.held.items() if held() is not None][-_MOST_HELD:]
        released = [token for token in self.held if token not in alive]
        self.held = {token: self.held[token] for token in alive}
        buffers: list[np.ndarray] = []
        message = (self.answered, function, self._encode(arguments, buffers), released)
        worker.write_message(self.process.stdin, message)
        for buffer in buffers:
            worker.write_all(self.process.stdin, buffer.view(np.uint8))
        sent = time.monotonic()
        if task := _meanwhile.get():
            task()
        with waiting_for_r(sent):
            # Polars makes a blocked read resume after Ctrl-C, so Python would never get to raise it.
            while os.name == "posix" and not self._readable.select(0.2):
                pass
            number, reply = worker.read_message(self.process.stdout)
        if number != self.answered:
            raise RError("R answered another request than the one asked. It restarts on the next call.")
        self.answered += 1
        return _decode(reply)

    def _encode(self, value: Any, buffers: list[np.ndarray]) -> Any:
        if isinstance(value, Held):
            known = self.held.pop(value.token, None)
            self.held[value.token] = weakref.ref(value)
            return ("held", value.token, None if known else self._encode(value.content(), buffers))
        if isinstance(value, dict):
            return {name: self._encode(item, buffers) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._encode(item, buffers) for item in value]
        if isinstance(value, np.ndarray):
            code = "B" if value.dtype == np.uint8 else {"f": "d", "i": "i", "b": "?"}[value.dtype.kind]
            if value.dtype == np.int64 and max(value.max(initial=0), -value.min(initial=0)) >= 2**31:
                raise OverflowError("R's integers have 32 bits")
            buffers.append(value.astype("i" if code == "?" else code, copy=False).ravel(order="F"))
            return ("array", code, value.size, value.shape)
        return value.item() if isinstance(value, np.generic) else value

    def stop(self) -> None:
        """R ignores SIGINT in long fits, so it is always killed."""
        if self.process.returncode is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.process.pid, signal.SIGKILL) if hasattr(os, "killpg") else self.process.kill()
            self.process.wait()
        self.let_go()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def let_go(self) -> None:
        for stream in (self.process.stdin, self.process.stdout, self.log):
            stream.close()

    def explain_death(self) -> RError:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(0.5)
        self.log.seek(max(0, self.log.seek(0, os.SEEK_END) - 800))
        printed = self.log.read().decode(errors="replace").strip()
        last_words = f"\nIts last output: {printed}" if printed else ""
        status = self.process.returncode
        if status is not None and status < 0:
            hint = ", as happens when memory runs out" if status == -9 else ""
            ending = f"was killed by {signal.Signals(-status).name}{hint}"
        elif "R_getVar" in printed:
            return RUnavailableError(
                f"The R at {self.launch.r_home} is older than this rpy2 needs. Run: {install_line('own-r')}"
            )
        elif self.answered:
            ending = f"ended with status {status}"
        else:
            return RUnavailableError(
                f"The R at {self.launch.r_home} did not start. Run `panelproof doctor`. {WITHOUT_R}{last_words}"
            )
        return RError(f"The R worker {ending}. It restarts on the next call.{last_words}")


def _decode(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _decode(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if isinstance(value, tuple):
        _, code, shape, data = value
        flat = np.frombuffer(data, "i" if code == "?" else code)
        return (flat > 0 if code == "?" else flat.copy()).reshape(shape, order="F")
    return value


_lock = threading.RLock()
_worker: _Worker | None = None


def call(function: str, arguments: dict[str, Any], translate: Callable[[str], str] = str) -> Any:
    """Call a function of r/ and return its value.

    Numbers come back as arrays, even of one; text as lists of strings; named lists as dicts.
    R's errors and warnings are raised here, after `translate` has put the user's names into them.
    """
    with _lock:
        running = start()
        try:
            reply = running.request(function, arguments)
        except BaseException as failure:
            # Whatever went wrong, a reply may still be on its way, and the next caller must not get it.
            died = running.explain_death() if isinstance(failure, EOFError | BrokenPipeError) else None
            stop()
            if died:
                raise died from None
            raise
        if running.launch.private and add_suggested(reply["missing_package"] or ()):
            return call(function, arguments, translate)
    for message in dict.fromkeys(reply["warnings"]):
        errors.warn(f"R warns: {translate(message)}")
    if reply["missing_package"]:
        raise _missing_package(reply["missing_package"][0], running.launch)
    if reply["error"]:
        kind, message = reply["error"]
        raise getattr(errors, kind)(translate(message))
    return reply["value"]


def _missing_package(name: str, launch: Launch) -> RUnavailableError:
    minimum = minimum_versions().get(name)
    remedy = (
        "Run `panelproof setup --force` to install this R again."
        if launch.private
        else f'In that R, run install.packages("{name}"), or unset PANELPROOF_R_HOME to use panelproof\'s own R.'
    )
    wanted = name + (f" {minimum} or later" if minimum else "")
    return RUnavailableError(f"The R at {launch.r_home} lacks the package {wanted}. {remedy} {WITHOUT_R}")


def start() -> _Worker:
    """The worker, started now if there is none. This does not wait for R to be up."""
    global _worker
    with _lock:
        if _worker is not None and _worker.process.poll() is not None and _worker.answered:
            stop()
        if _worker is None:
            _worker = _Worker(ensure_r())
        return _worker


def stop() -> None:
    global _worker
    running, _worker = _worker, None
    if running is not None:
        running.stop()


@contextlib.contextmanager
def while_waiting(task: Callable[[], None]) -> Iterator[None]:
    """Run `task` each time that this thread would otherwise sit idle waiting for R."""
    token = _meanwhile.set(task)
    try:
        yield
    finally:
        _meanwhile.reset(token)


def _forget_parents_worker() -> None:
    global _worker, _lock
    if _worker is not None:
        _worker.let_go()
        _worker.process.returncode = 0  # not this process's child, so nothing to wait for
    _worker, _lock = None, threading.RLock()


atexit.register(stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_worker)

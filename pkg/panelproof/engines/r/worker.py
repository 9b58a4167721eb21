"""The process that embeds R, and the only user of rpy2.

It runs under another Python than its parent, so it imports only the standard library and rpy2, and
the two exchange only builtin types and raw bytes. A message is its length, then a pickle. In a request,
("array", code, length, shape) stands for a buffer that follows the pickle.
"""

import io
import json
import os
import pickle
import queue
import shutil
import signal
import struct
import sys
import threading
from pathlib import Path
from typing import Any

LENGTH = struct.Struct("<Q")


def write_all(stream: io.RawIOBase, data: Any) -> None:
    view = memoryview(data)
    while view:
        view = view[stream.write(view) or 0 :]


def read_exactly(stream: io.RawIOBase, view: memoryview) -> memoryview:
    rest = view
    while rest:
        if not (count := stream.readinto(rest)):
            raise EOFError
        rest = rest[count:]
    return view


def write_message(stream: io.RawIOBase, message: Any) -> None:
    payload = pickle.dumps(message, protocol=4)
    write_all(stream, LENGTH.pack(len(payload)))
    write_all(stream, payload)


def read_message(stream: io.RawIOBase) -> Any:
    (size,) = LENGTH.unpack(read_exactly(stream, memoryview(bytearray(LENGTH.size))))
    return pickle.loads(read_exactly(stream, memoryview(bytearray(size))))


def source_files(code: Path) -> list[Path]:
    """The R files that define functions. The others are programs."""
    paths = sorted(code.rglob("*.R"))
    return [path for path in paths if path.relative_to(code).parts[0] not in ("scripts", "replication")]


class _Session:
    def __init__(self, requests: io.RawIOBase, code: Path, minimum_versions: dict[str, str]) -> None:
        from rpy2 import rinterface
        from rpy2.rinterface_lib import embedded

        embedded.set_initoptions(("rpy2", "--quiet", "--vanilla"))  # type: ignore[arg-type, unused-ignore]
        rinterface.initr(interactive=False)
        self.r, self.requests = rinterface, requests
        self.held: dict[int, Any] = {}
        # The functions see the attached base packages, but never the global environment.
        base = rinterface.baseenv
        self.functions = base["new.env"](parent=base["parent.env"](rinterface.globalenv))
        for path in source_files(code):
            base["sys.source"](str(path), envir=self.functions)
        self.functions["minimum_versions"] = self.to_r(minimum_versions)

    def to_r(self, value: Any) -> Any:
        r = self.r
        if value is None:
            return r.NULL
        if isinstance(value, dict):
            named = self.to_r(list(value.values()))
            if value:
                named.do_slot_assign("names", r.StrSexpVector(list(value)))
            return named
        if isinstance(value, list):
            return r.ListSexpVector([self.to_r(item) for item in value])
        if isinstance(value, tuple):
            return self._array(*value[1:]) if value[0] == "array" else self._held(*value[1:])
        vectors = {
            bool: r.BoolSexpVector,
            int: r.IntSexpVector,
            float: r.FloatSexpVector,
            str: r.StrSexpVector,
        }
        return vectors[type(value)]([value])

    def _held(self, token: int, content: Any) -> Any:
        if content is not None:
            self.held[token] = self.r.baseenv["list2env"](self.to_r(content), parent=self.r.emptyenv)
        return self.held[token]

    def _array(self, code: str, length: int, shape: tuple[int, ...]) -> Any:
        r = self.r
        if code == "B":
            vector = r.ByteSexpVector(read_exactly(self.requests, memoryview(bytearray(length))))
        else:
            # Straight into R's own memory, with no copy.
            vector = r.baseenv["vector"]({"d": "double", "i": "integer", "?": "logical"}[code], float(length))
            if length:
                read_exactly(self.requests, vector.memoryview().cast("B"))
        if len(shape) > 1:
            vector.do_slot_assign("dim", r.IntSexpVector(shape))
        return vector

    def from_r(self, value: Any) -> Any:
        types = self.r.RTYPES
        if value.typeof == types.NILSXP:
            return None
        if value.typeof == types.STRSXP:
            return [str(item) for item in value]
        attributes = set(value.list_attrs())
        if value.typeof == types.VECSXP:
            items = [self.from_r(item) for item in value]
            return dict(zip(value.do_slot("names"), items, strict=True)) if "names" in attributes else items
        code = {types.REALSXP: "d", types.INTSXP: "i", types.LGLSXP: "?"}[value.typeof]
        shape = tuple(value.do_slot("dim")) if "dim" in attributes else (len(value),)
        # A flat copy, since a matrix's own view is laid out differently by different builds of rpy2.
        flat = self.r.baseenv["as.vector"](value) if "dim" in attributes else value
        return ("array", code, shape, bytes(flat.memoryview()) if len(value) else b"")


def _listen(requests: io.RawIOBase, inbox: queue.SimpleQueue[Any], consumed: threading.Semaphore) -> None:
    """Always waiting on the pipe, so that the parent's death is seen even while R is busy."""
    try:
        while True:
            inbox.put(read_message(requests))
            consumed.acquire()
    finally:
        _leave()


def _leave() -> None:
    shutil.rmtree(sys.argv[2], ignore_errors=True)
    if hasattr(os, "killpg"):
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


def _serve() -> None:
    requests, replies = io.FileIO(os.dup(0), "r"), io.FileIO(os.dup(1), "w")
    # Whatever R prints or asks must not touch the two pipes.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    consumed = threading.Semaphore(0)
    threading.Thread(target=_listen, args=(requests, inbox, consumed), daemon=True).start()
    session = _Session(requests, Path(sys.argv[1]), json.loads(sys.argv[3]))
    try:
        while True:
            number, function, arguments, released = inbox.get()
            for token in released:
                session.held.pop(token, None)
            arguments = session.to_r(arguments)
            consumed.release()
            write_message(
                replies, (number, session.from_r(session.functions["guarded_call"](function, arguments)))
            )
            del arguments
    except (EOFError, BrokenPipeError):
        _leave()


if __name__ == "__main__":
    _serve()

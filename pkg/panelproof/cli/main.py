"""The entry point: runs a command, and turns its reply into text or JSON and an exit status."""

import json
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple

from panelproof.cli.arguments import build_parser
from panelproof.errors import DisagreementWarning, PanelproofError, PanelproofWarning

ERROR, FAILED_CHECK, INTERRUPTED = 1, 3, 130


class Reply(NamedTuple):
    text: str
    data: dict[str, Any]  # what --json prints
    status: int = 0


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    warned: dict[str, type[Warning]] = {}

    def show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
        if str(message) not in warned:
            warned[str(message)] = category
            print(f"warning: {message}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", PanelproofWarning)
        warnings.showwarning = show
        try:
            if arguments.engine == "r":
                _start_r_early()
            module, function = arguments.handler.split(":")
            reply = vars(import_module(f"panelproof.cli.{module}"))[function](arguments)
        except KeyboardInterrupt:
            print("Stopped.", file=sys.stderr)
            return INTERRUPTED
        except (PanelproofError, OSError) as error:
            print(f"error: {error}", file=sys.stderr)
            reply = Reply("", {"error": str(error)}, ERROR)
    shown = _as_json(reply.data | {"warnings": list(warned)}) if arguments.json else reply.text
    try:
        # A console that lacks a character, such as the ² of R², should not lose the results.
        encoding = sys.stdout.encoding or "utf-8"
        if shown:
            print(shown.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return FAILED_CHECK if DisagreementWarning in warned.values() else reply.status


def _start_r_early() -> None:
    """R boots while Python imports pandas and reads the file."""
    from panelproof.engines.r import client
    from panelproof.engines.r.location import PrivateR, own_r

    if own_r() or PrivateR.locate().is_ready():
        client.start()


def _as_json(data: dict[str, Any]) -> str:
    # It imports pandas, which --help should not wait for.
    from panelproof.records import plain

    return json.dumps(plain(data), indent=2)

"""Making sure that an R is there, and adding source packages to the private one."""

import json
import queue
import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from panelproof.engines.r.location import Launch, PrivateR, own_r, scratch_root
from panelproof.engines.r.platforms import WITHOUT_R
from panelproof.engines.r.requirements import R_CODE, requirements, tested_versions
from panelproof.errors import OptionError, RUnavailableError
from panelproof.progress import progress_bar

_NEEDS_COMPILERS = 10  # an exit status of add_package.R


def ensure_r() -> Launch:
    """The user's own R if they chose one, or else the private R, installed now if need be."""
    if launch := own_r():
        return launch
    private = PrivateR.locate()
    launch = private.launch()  # which refuses a platform that has no R
    if not private.is_ready():
        packages = ", ".join(requirement.name for requirement in requirements("Imports"))
        _say(
            f"Installing R {tested_versions()['R']} with rpy2, {packages} from conda-forge into {private.folder}. "
            "This is done once."
        )
        _run_installer(private, private.is_ready)
        _say("R is ready.")
    return launch


def add_suggested(names: Sequence[str]) -> bool:
    """Add to the private R those of DESCRIPTION's Suggests that it lacks. False if there were none."""
    if not names:
        return False
    private, suggested = PrivateR.locate(), [requirement.name for requirement in requirements("Suggests")]
    absent = [name for name in names if name in suggested and not private.addition_marker(name).exists()]
    if absent:
        _say(f"Adding {', '.join(absent)} to R, from conda-forge. This is done once.")
        _run_installer(
            private, lambda: all(private.addition_marker(name).exists() for name in absent), *absent
        )
    return bool(absent)


def add_r_package(name: str, repositories: Sequence[str]) -> None:
    """Build a source package, and those that it needs, into the private R."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9.]*", name):
        raise OptionError(f"{name!r} is not the name of an R package: those have letters, digits and dots.")
    if own_r():
        raise OptionError(f'PANELPROOF_R_HOME selects your own R. There, run install.packages("{name}").')
    urls = [
        url if "://" in url else f"file:///{Path(url).absolute().as_posix().lstrip('/')}"
        for url in repositories
    ]
    launch, private = ensure_r(), PrivateR.locate()

    def run(step: str) -> int:
        with tempfile.TemporaryDirectory(dir=scratch_root()) as scratch:
            command: list[Any] = [
                launch.rscript,
                "--vanilla",
                R_CODE / "scripts" / "add_package.R",
                step,
                name,
                *urls,
            ]
            # R's report goes to standard error, which keeps standard output for the result.
            with subprocess.Popen(
                command,
                env=launch.environment | {"TMPDIR": scratch},
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
            ) as process:
                for line in process.stdout or ():
                    print(_without_credentials(line), end="", file=sys.stderr, flush=True)
            return process.returncode

    plan = run("plan")
    has_compilers = private.addition_marker("compilers").exists
    if plan == _NEEDS_COMPILERS and not has_compilers():
        _say(f"{name} has compiled code. Installing compilers from conda-forge into {private.folder}.")
        _run_installer(private, has_compilers, "compilers")
    if plan not in (0, _NEEDS_COMPILERS) or run("install"):
        sources = ", ".join(map(_without_credentials, repositories))
        raise RUnavailableError(
            f"The R package {name} was not installed from {sources}. R's reason is above."
        )


def _without_credentials(text: str) -> str:
    """A mirror's URL can hold a user and password, a conda token after /t/, or a key in its query."""
    text = re.sub(r"://\S*@", "://***@", text)
    text = re.sub(r"(://\S*?/t/)[^/\s]+", r"\1***", text)
    return re.sub(r"(://[^\s?]*\?)[^\s'\")]+", r"\1***", text)


def _say(message: str) -> None:
    print(f"panelproof: {message}", file=sys.stderr, flush=True)


def _run_installer(private: PrivateR, succeeded: Callable[[], bool], *options: str) -> None:
    command = [
        sys.executable,
        "-P",
        "-m",
        "panelproof.engines.r.installer",
        private.home,
        private.cache,
        *options,
    ]
    lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    cause = "the installer was stopped"
    with (
        subprocess.Popen(command, text=True, start_new_session=True, **pipes) as process,  # type: ignore[arg-type]
        progress_bar("Installing", None, " packages") as bar,
    ):

        def relay() -> None:
            for line in process.stdout or ():
                lines.put(line)
            lines.put(None)

        threading.Thread(target=relay, daemon=True).start()
        try:
            while (line := _next_line(lines)) is not None:
                event = json.loads(line) if line.startswith("{") else {"error": line.strip() or cause}
                cause = event.get("error", cause)
                if "waiting" in event:
                    _say("Another process is installing it; waiting for that.")
                if "total" in event:
                    _say(f"Downloading {event['new']} packages, {event['megabytes']} MB at most.")
                    bar.total = event["total"]
                bar.update(len(list(private.folder.glob("env/conda-meta/*.json"))) - bar.n)
        finally:
            process.kill()
    # The marker decides, since the installer can crash on exit after a good install.
    if not succeeded():
        cause = _without_credentials(cause)
        raise RUnavailableError(
            f"R could not be installed: {cause.rstrip('.')}\nRun `panelproof setup` to try again. {WITHOUT_R}"
        )


def _next_line(lines: queue.SimpleQueue[str | None]) -> str | None:
    """The installer's next line; an empty one now and then while it is silent; None at its end."""
    try:
        return lines.get(timeout=0.25)
    except queue.Empty:
        return ""

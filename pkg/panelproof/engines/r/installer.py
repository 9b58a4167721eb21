"""The process that installs the private R. It reports to its parent in lines of JSON.

It is a process of its own because rattler needs an event loop, which a notebook already runs,
and because rattler can crash an interpreter that shuts down after using it.
"""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import threading
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from panelproof.engines.r.location import PrivateR
from panelproof.engines.r.platforms import without_compilers
from panelproof.engines.r.requirements import conda_spec, requirements
from panelproof.saving import write_text

_SECONDS_TO_ANSWER = 8


def _tell(**event: Any) -> None:
    print(json.dumps(event), flush=True)


def _check_reachable(url: str) -> None:
    """rattler retries for minutes, which someone offline should not sit through."""
    if not url.startswith("http"):
        return
    try:
        # Any answer will do, so the credentials stay behind. urllib would take them for part of the host.
        address = urllib.parse.urlsplit(url)
        request = urllib.request.Request(
            f"{address.scheme}://{address.netloc.rpartition('@')[2]}/", method="HEAD"
        )
        urllib.request.urlopen(request, timeout=_SECONDS_TO_ANSWER).close()
    except urllib.error.HTTPError:
        pass
    except OSError as error:
        cause = getattr(error, "reason", error)
        # rattler has its own certificates, so it may get through where Python cannot.
        if "CERTIFICATE" not in str(cause):
            raise ConnectionError(
                f"the package channel cannot be reached ({cause}). Is this machine offline?"
            ) from None


async def _install(private: PrivateR, additions: Collection[str]) -> None:
    """Install R with these additions, and keep the earlier ones."""
    import rattler

    name = os.environ.get("PANELPROOF_CONDA_CHANNEL", "conda-forge")
    _check_reachable(rattler.Channel(name).base_url)
    prefix = private.prefix()
    installed = [rattler.PrefixRecord.from_path(path) for path in prefix.glob("conda-meta/*.json")]

    def is_wanted(addition: str) -> bool:
        return addition in additions or private.addition_marker(addition).exists()

    suggested = [conda_spec(each.name) for each in requirements("Suggests") if is_wanted(each.name)]
    records = await rattler.solve(
        [name],
        specs := [*private.plan.conda, *suggested],
        gateway=rattler.Gateway(cache_dir=private.cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
        pinned_packages=installed,
    )
    if not is_wanted("compilers"):
        needed = without_compilers(specs, {record.name.normalized: record.depends for record in records})
        records = [record for record in records if record.name.normalized in needed]
    known = {record.name.normalized for record in installed}
    new = [record for record in records if record.name.normalized not in known]
    _tell(new=len(new), total=len(records), megabytes=round(sum(record.size or 0 for record in new) / 1e6))
    await rattler.install(
        records, prefix, cache_dir=private.cache / "packages", execute_link_scripts=False, show_progress=False
    )


def _run_its_python(private: PrivateR, arguments: Sequence[str], failure: str) -> None:
    launch = private.launch()
    done = subprocess.run(
        [launch.python, "-I", *arguments],
        env=launch.environment | {"TMPDIR": str(private.prefix())},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"{failure}: {done.stderr[-1500:]}")


def _try_out(private: PrivateR, packages: Sequence[str]) -> None:
    code = (
        "import sys, rpy2.rinterface as r; r.initr(); [r.baseenv['loadNamespace'](p) for p in sys.argv[1:]]"
    )
    _run_its_python(private, ["-c", code, *packages], "the new R does not start")


def _provide(private: PrivateR, additions: Sequence[str]) -> None:
    private.folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(private.folder / "lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        _tell(waiting=True)
        lock.acquire()
    if not private.is_ready():
        # Whatever an interrupted run left may be half written. Its downloads are kept.
        shutil.rmtree(private.folder / "env", ignore_errors=True)
        asyncio.run(_install(private, ()))
        if wheels := private.plan.pypi:
            pip = ["-m", "pip", "install", "--no-deps", "--only-binary=:all:", *wheels]
            _run_its_python(private, pip, "rpy2 could not be had from PyPI")
        _try_out(private, [requirement.name for requirement in requirements("Imports")])
        write_text(private.ready_marker, str(private.prefix()))
    if absent := [name for name in additions if not private.addition_marker(name).exists()]:
        asyncio.run(_install(private, absent))
        _try_out(private, [name for name in absent if name != "compilers"])
        for name in absent:
            write_text(private.addition_marker(name), "")


def _exit_with_parent(pipe: int) -> None:
    os.read(pipe, 1)
    os._exit(1)


if __name__ == "__main__":
    # On Windows, loading a library hangs while a thread waits on the standard input itself.
    from_parent = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_exit_with_parent, args=(from_parent,), daemon=True).start()
    try:
        _provide(PrivateR(Path(sys.argv[1]), Path(sys.argv[2])), sys.argv[3:])
    except Exception as failure:
        _tell(error=str(failure))
    os._exit(0)

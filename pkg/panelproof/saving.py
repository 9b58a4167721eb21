"""Writing files so that nothing is lost: not to a kill, a full disk, or a second run over edited files."""

import hashlib
import json
import os
import platform
import re
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from panelproof.errors import OptionError, PanelproofError, warn

_MACHINE = hashlib.sha256(platform.node().encode()).hexdigest()[:8]
_SCRATCH = re.compile(r"\.(?:(?P<machine>[0-9a-f]{8})-(?P<pid>\d{1,9})-)?[0-9a-f]{32}\.partial.*")
_ABANDONED_AFTER_SECONDS = 24 * 3600


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path with the same suffix, and move it onto `path` if the block succeeds."""
    target = Path(path)
    scratch = target.with_name(f".{_MACHINE}-{os.getpid()}-{uuid.uuid4().hex}.partial{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _sweep(target.parent)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except OSError as error:
        raise PanelproofError(
            f"Could not write {target}: {error.strerror or error}. Free some space or choose another place."
        ) from error


def _sweep(folder: Path) -> None:
    """Remove what killed saves left. Only its age shows that another machine's writer is gone."""
    for path in folder.glob(".*.partial*"):
        if writer := _SCRATCH.fullmatch(path.name):
            has_ended = writer["machine"] == _MACHINE and not psutil.pid_exists(int(writer["pid"]))
            # Another save may have swept it first, or it may be another user's.
            with suppress(OSError):
                if has_ended or time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    path.unlink()


def write_bytes(path: str | os.PathLike[str], content: bytes) -> Path:
    with replacing(path) as scratch:
        scratch.write_bytes(content)
    return Path(path)


def write_text(path: str | os.PathLike[str], text: str) -> Path:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
    return Path(path)


class OwnFiles:
    """The files that one job keeps in a folder. Each is replaced only if it is byte for byte what we wrote.

    Args:
        folder: Where they are. Names are relative to it, with forward slashes.
        job: Names the hidden ledger of digests, so that several jobs can share a folder.
        inherited: Files that are known to be this job's, but may have no digest, as release 0.1.0 kept none.
            They may have been edited, so they are copied to a subfolder before they are replaced.
    """

    def __init__(self, folder: str | os.PathLike[str], job: str, inherited: Collection[str] = ()) -> None:
        self.folder = Path(folder)
        self._ledger = self.folder / f".panelproof-{job}.json"
        self._digests = self._read_ledger()
        self._inherited = [
            name for name in inherited if name not in self._digests and self._digest_on_disk(name)
        ]

    def check(self, names: Iterable[str]) -> None:
        """Refuse, before any long work, if writing these would lose someone's file."""
        for name in names:
            if (self.folder / name).exists() and not self._is_unedited(name) and name not in self._inherited:
                cause = "has been edited since it was" if name in self._digests else "exists, and was not"
                raise OptionError(
                    f"{self.folder / name} {cause} written by panelproof, so nothing was saved. "
                    "Rename it, remove it, or choose another folder."
                )

    def write(self, files: Mapping[str, bytes]) -> None:
        """Write these in order, and then remove the job's earlier files that nobody has edited."""
        new = {name: [hashlib.sha256(content).hexdigest()] for name, content in files.items()}
        changed = [name for name in files if [self._digest_on_disk(name)] != new[name]]
        self.check(changed)
        self._copy_inherited([name for name in self._inherited if name in changed or name not in files])
        # Both the old content and the new count as ours meanwhile, so that a killed run can be run again.
        self._record(self._digests | {name: self._digests.get(name, []) + new[name] for name in new})
        for name, content in files.items():
            write_bytes(self.folder / name, content)
        for name in self._digests.keys() - new.keys():
            if self._is_unedited(name):
                (self.folder / name).unlink()
        self._record(new)

    def _copy_inherited(self, names: list[str]) -> None:
        copies = self.folder / f"earlier-{uuid.uuid4().hex[:8]}"
        for name in names:
            write_bytes(copies / name, (self.folder / name).read_bytes())
            self._digests[name] = [self._digest_on_disk(name)]
        self._inherited = []
        if names:
            warn(f"The earlier files in {self.folder} may have been edited, so they are kept in {copies}.")

    def _digest_on_disk(self, name: str) -> str:
        """Empty where the name is no file inside the folder."""
        path = self.folder / name
        if Path(name).anchor or ".." in Path(name).parts or not path.is_file():
            return ""
        return hashlib.sha256(path.read_bytes()).hexdigest()

    def _is_unedited(self, name: str) -> bool:
        return self._digest_on_disk(name) in filter(None, self._digests.get(name, []))

    def _read_ledger(self) -> dict[str, list[str]]:
        """A ledger that is absent or damaged vouches for nothing."""
        try:
            return {name: list(digests) for name, digests in json.loads(self._ledger.read_bytes()).items()}
        except (OSError, ValueError, TypeError, AttributeError):
            return {}

    def _record(self, digests: dict[str, list[str]]) -> None:
        write_text(self._ledger, json.dumps(digests, indent=1))
        self._digests = digests

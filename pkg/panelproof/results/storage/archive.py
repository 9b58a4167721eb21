"""A result on disk: a zip file of result.json and NumPy arrays. Nothing is pickled."""

import json
import os
import re
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from panelproof import __version__
from panelproof.errors import DataError, LimitError, PanelproofError
from panelproof.results.storage.records import UnknownPartError, is_record
from panelproof.results.storage.tree import TOO_DEEP, Reader, Writer
from panelproof.saving import replacing

FORMAT, VERSION, MANIFEST = "panelproof result", 1, "result.json"
MAX_BYTES, MAX_JSON_BYTES = 16 * 10**9, 500 * 10**6
_ARRAY = re.compile(r"arrays/\d+\.npy")
_ARRAY_HEADER_BYTES = 1024


def save(result: Any, path: str | os.PathLike[str]) -> Path:
    place = Path(path).expanduser()
    if place.exists() and not _is_ours(place):
        raise PanelproofError(f"{place} exists and is not a saved result. Choose another name, or remove it.")
    writer = Writer()
    about = {"format": FORMAT, "version": VERSION, "written_by": f"panelproof {__version__}"}
    manifest = json.dumps(about | {"result": writer.write(result)}, allow_nan=False)
    _check_size(len(manifest), sum(array.nbytes + _ARRAY_HEADER_BYTES for array in writer.arrays))
    with (
        replacing(place) as scratch,
        zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.writestr(MANIFEST, manifest)
        for number, array in enumerate(writer.arrays):
            with archive.open(f"arrays/{number}.npy", "w", force_zip64=True) as file:
                np.save(file, array, allow_pickle=False)
    return place


def read(path: Path) -> Any:
    with explaining_damage(path), zipfile.ZipFile(path) as archive:
        manifest = _manifest(archive, path)
        if manifest["version"] > VERSION:
            raise DataError(
                f"{path} is in version {manifest['version']} of the format, and this panelproof reads "
                f"version {VERSION}. Upgrade panelproof."
            )
        # Each is read once, so that the limit on their sum holds.
        unread = {member.filename: member for member in archive.infolist()}

        def array_numbered(number: int) -> np.ndarray:
            with archive.open(unread.pop(f"arrays/{number}.npy")) as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
                # The checksum is compared only at the end of a member.
                if file.read(1):
                    raise ValueError(f"array {number} is longer than it says")
            return array

        result = Reader(array_numbered).read(manifest["result"])
        if not is_record(type(result)):
            raise ValueError("it holds no result")
        return result


@contextmanager
def explaining_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except PanelproofError:
        raise
    except UnknownPartError as error:
        raise DataError(
            f"{path} holds {error}, which this panelproof does not know. "
            "If a newer release wrote the file, upgrade panelproof."
        ) from None
    except RecursionError:
        raise LimitError(TOO_DEEP) from None
    except Exception as error:  # Damage can surface as any error of zipfile, NumPy or pandas.
        raise DataError(
            f"{path} is damaged ({type(error).__name__}: {error}). Restore it, or save the result again."
        ) from error


def _manifest(archive: zipfile.ZipFile, path: Path) -> dict[str, Any]:
    if MANIFEST in archive.namelist():
        size = archive.getinfo(MANIFEST).file_size
        _check_size(size, sum(member.file_size for member in archive.infolist()) - size)
        with archive.open(MANIFEST) as file:
            manifest = json.loads(file.read(size))
        if isinstance(manifest, dict) and manifest.get("format") == FORMAT:
            return manifest
    raise DataError(f"{path} is not a saved result. Give a file that .save() wrote.")


def _check_size(json_bytes: int, array_bytes: int) -> None:
    if json_bytes > MAX_JSON_BYTES or json_bytes + array_bytes > MAX_BYTES:
        raise LimitError(
            f"A saved result may unpack to {MAX_BYTES / 1e9:g} GB, of which {MAX_JSON_BYTES / 1e6:g} MB is JSON. "
            f"This one has {array_bytes / 1e9:.1f} GB of arrays and {json_bytes / 1e6:.0f} MB of JSON."
        )


def _is_ours(path: Path) -> bool:
    """A zip file to which someone has added files is theirs."""
    try:
        with explaining_damage(path), zipfile.ZipFile(path) as archive:
            _manifest(archive, path)
            return all(name == MANIFEST or _ARRAY.fullmatch(name) for name in archive.namelist())
    except PanelproofError:
        return False

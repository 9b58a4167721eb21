"""A board on disk: `board.json`, which names a Parquet file for each table. Nothing is pickled."""

import json
import os
import re
import uuid
from pathlib import Path
from typing import Any

import pandas as pd

from panelproof.data.pandas_versions import TEXT
from panelproof.errors import DataError, PanelproofError
from panelproof.predict.board.results import Results
from panelproof.records import plain
from panelproof.saving import OwnFiles

FORMAT, VERSION, MANIFEST = "panelproof-board", 1, "board.json"
_TABLES = ("scores", "errors", "fits", "splits", "models", "profiles", "groups")
_OUR_FILE = re.compile(r"[a-z]+-[0-9a-f]{12}\.parquet")


def save(board: Results, folder: str | os.PathLike[str]) -> Path:
    """New tables get new names, and the manifest moves over to them in one step."""
    place = Path(folder).expanduser()
    if place.is_file():
        raise PanelproofError(f"{place} is a file, and a board is saved as a folder. Choose another name.")
    try:
        earlier = [MANIFEST, *_manifest(place)["tables"].values()]
    except DataError:
        earlier = []
    tables = {**{name: getattr(board, name) for name in _TABLES}, **board.refits}
    stamp = uuid.uuid4().hex[:12]
    files = {name: f"{name}-{stamp}.parquet" for name in tables}
    manifest = {"format": FORMAT, "version": VERSION, "about": plain(board.about), "tables": files}
    contents = {files[name]: _storable(table).to_parquet() for name, table in tables.items()}
    contents[MANIFEST] = json.dumps(manifest, indent=2, ensure_ascii=False).encode()
    OwnFiles(place, "board", earlier).write(contents)
    return place


def _storable(table: pd.DataFrame) -> pd.DataFrame:
    """A Parquet column has one type, so labels that mix numbers and text become text."""

    def is_mixed(values: Any) -> bool:
        return values.dtype == object and pd.api.types.infer_dtype(values) in ("mixed", "mixed-integer")

    table = table.astype({name: TEXT for name, values in table.items() if is_mixed(values)})
    return table.set_axis(table.index.astype(TEXT)) if is_mixed(table.index) else table


def _manifest(place: Path) -> dict[str, Any]:
    path = place / MANIFEST
    try:
        manifest = json.loads(path.read_text(encoding="utf-8-sig"))
    except (FileNotFoundError, NotADirectoryError):
        raise DataError(f"{place} has no {MANIFEST}. Give the folder that board.save() wrote.") from None
    except (OSError, ValueError) as error:
        raise DataError(f"{path} cannot be read as a saved board: {error}") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise DataError(f"{path} is not a saved board. Choose another folder.")
    if manifest.get("version") != VERSION:
        raise DataError(
            f"{path} has format version {manifest.get('version')}, and this panelproof reads version "
            f"{VERSION}. Upgrade panelproof."
        )
    files = manifest.get("tables")
    is_whole = isinstance(files, dict) and set(files) >= set(_TABLES) and "about" in manifest
    if not is_whole or not all(_OUR_FILE.fullmatch(str(name)) for name in manifest["tables"].values()):
        raise DataError(f"{path} is damaged: it does not list the board's tables.")
    return manifest


def read(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """The fields of the board that is saved there."""
    place = Path(folder).expanduser()
    place = place.parent if place.name == MANIFEST else place
    manifest, tables = _manifest(place), {}
    for name, file in manifest["tables"].items():
        try:
            tables[name] = pd.read_parquet(place / file)
        except (OSError, ValueError):
            raise DataError(
                f"{place / file} is missing or damaged. Restore it, or save the board again."
            ) from None
    return {**{name: tables.pop(name) for name in _TABLES}, "about": manifest["about"], "refits": tables}

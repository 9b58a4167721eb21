"""Opening whatever a `save` wrote."""

import os
import zipfile
from pathlib import Path
from typing import Any

from panelproof.errors import DataError
from panelproof.results.storage import archive, pickles


def load(folder: str | os.PathLike[str]) -> Any:
    """Open a saved result, board or network, or a fit that release 0.1.0 pickled.

    Args:
        folder: The file that `save` wrote or, for a board, its folder or its `board.json`.
    """
    # Boards and networks are imported only when met, so that opening a fit does not wait for scikit-learn.
    path = Path(folder).expanduser()
    if path.is_dir() or path.name == "board.json":
        from panelproof.predict.board import board, storage

        return board.Board(**storage.read(path))
    try:
        with path.open("rb") as file:
            opening = file.read(16)
    except OSError as error:
        raise DataError(
            f"Could not read {path}: {error.strerror}. Give the path that .save() wrote."
        ) from None
    if opening.startswith(pickles.OPENINGS):
        return pickles.read(path)
    if not opening.startswith(b"PK"):
        raise DataError(f"{path} is not a saved result, board or network. Give the path that .save() wrote.")
    with archive.explaining_damage(path), zipfile.ZipFile(path) as zipped:
        is_network = "network.json" in zipped.namelist()
    if is_network:
        from panelproof.predict import deep

        return deep.load(path)
    return archive.read(path)

"""Finished work on disk, so that a run that was killed goes on where it stopped."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import cloudpickle
import joblib
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import sklearn

from panelproof import __version__
from panelproof.errors import OptionError
from panelproof.saving import replacing

_KEY = b"panelproof"


def digest(*parts: Any) -> str:
    """A hash of all that a result depends on, so that other work neither finds it nor overwrites it."""
    parts = (*parts, __version__, sklearn.__version__)
    try:
        return joblib.hash(parts)
    except Exception:
        # They hold a lambda or a local class, which only cloudpickle can spell out.
        return hashlib.sha256(cloudpickle.dumps(parts)).hexdigest()[:32]


class Checkpoint:
    """A folder with a Parquet file for each name: a JSON record, and columns of numbers."""

    def __init__(self, folder: str | os.PathLike[str], option: str) -> None:
        self.folder = Path(folder).expanduser().absolute()
        if self.folder.is_file():
            raise OptionError(f"{option}= takes a folder, and {folder} is a file.")

    def names(self, prefix: str) -> list[str]:
        return [path.stem for path in self.folder.glob(f"{prefix}*.parquet")]

    def read(self, name: str) -> tuple[Any, dict[str, np.ndarray]] | None:
        """None where the file is absent or damaged, so that the work is done again."""
        try:
            table = pq.read_table(self.folder / f"{name}.parquet")
            record = json.loads(table.schema.metadata[_KEY])
        except (OSError, ValueError, KeyError, TypeError):
            return None
        return record, {column: table[column].to_numpy() for column in table.column_names}

    def write(self, name: str, record: Any, columns: Mapping[str, np.ndarray]) -> None:
        with replacing(self.folder / f"{name}.parquet") as scratch:
            pq.write_table(pa.table(columns, metadata={_KEY: json.dumps(record)}), scratch)

"""SDMX-CSV that joins codes and labels, as "GRC: Greece" under the header "REF_AREA: Reference area"."""

import re
from dataclasses import replace
from typing import Any

import pandas as pd

from panelproof.data.missing import as_list
from panelproof.data.pandas_versions import TEXT
from panelproof.data.reading.columns import as_text
from panelproof.data.reading.layouts import recognise
from panelproof.data.reading.options import Options
from panelproof.data.reading.table import Table, find_name

_JOINED = re.compile(r"^([^\s:]+): ?(.*)$", re.DOTALL)


def split_labels(table: Table, options: Options) -> Options:
    """In such a file, give the labels columns of their own. Give the options under the new names."""
    header = list(table.frame.columns)
    joined = {name: match for name in header if (match := _JOINED.match(name))}
    codes = [_code(name) for name in header]
    if not joined or len(set(codes)) < len(codes) or (layout := recognise(codes)) is None:
        return options
    # Whoever names a key by its whole header reads the file as the plain table that it is.
    if layout.publisher != "SDMX" or any(
        key and find_name(key, joined) for key in (options.unit, options.time)
    ):
        return options
    columns = {}
    for code, (name, cells) in zip(codes, table.frame.items(), strict=True):
        if name in joined and code not in layout.values:
            columns[code], columns[f"{code}_LABEL"] = _split(cells)
        else:
            columns[code] = cells
    table.frame = pd.DataFrame(columns)
    by_label = {match[2]: f"{match[1]}_LABEL" for match in joined.values() if match[2] not in codes}
    where = {}
    for key, wanted in options.where.items():
        if key in by_label:
            where[by_label[key]] = wanted
        else:
            where[_code(key)] = (
                _code(wanted) if isinstance(wanted, str) else list(map(_code, as_list(wanted)))
            )
    return replace(options, where=where)


def _code(written: Any) -> Any:
    return _JOINED.sub(r"\1", written) if isinstance(written, str) else written


def _split(cells: pd.Series) -> list[pd.Series]:
    places, found = pd.factorize(as_text(cells))
    distinct = pd.Series(found, dtype=TEXT)
    parts = distinct.str.extract(_JOINED)
    return [
        pd.Series(part.array.take(places, allow_fill=True), index=cells.index)
        for part in (parts[0].fillna(distinct), parts[1])
    ]

"""A file's cells under their column names, before any of them is interpreted."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from panelproof.data.pandas_versions import TEXT
from panelproof.data.reading.layouts import recognise
from panelproof.data.reading.options import Options
from panelproof.errors import DataError, counted, did_you_mean, listing

HEAD_ROWS = 200  # how far down the column names are looked for
_ASCII_PADDING = " \t\r\n\0"
PADDING = _ASCII_PADDING + "\xa0\ufeff\u200b\u202f\u3000"
_FOOTNOTE = re.compile(
    r"(data )?(sources?|notes?|from database|quelle|fuente|last updated?)\s*:|©", re.IGNORECASE
)
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|insgesamt):?", re.IGNORECASE)


@dataclass
class Table:
    frame: pd.DataFrame  # indexed by the row's number in the file, for messages
    labels: dict[str, str] = field(default_factory=dict)
    value_labels: dict[str, dict[Any, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    # Commas between the fields leave the point for decimals, unless a cell shows otherwise.
    comma_separated: bool = False
    partial: bool = False  # the rows of series that were not asked for are left out


def tidy_name(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return unicodedata.normalize("NFC", str(cell)).replace("\xa0", " ").strip(PADDING)


def find_name(name: str, columns: Iterable[str]) -> str | None:
    """The column of that name or, failing that, the only one that has it in another letter case."""
    columns, name = list(columns), tidy_name(name)
    if name in columns:
        return name
    alike = [column for column in columns if column.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def require_name(name: str, columns: Iterable[str], option: str) -> str:
    columns = list(columns)
    if (found := find_name(name, columns)) is None:
        raise DataError(
            f"Column {name!r}, given in {option}=, is not in the file. {did_you_mean(name, columns)}"
        )
    return found


def named_header(rows: Sequence[Sequence[str]], options: Options) -> int | None:
    """The first row that holds a publisher's column names, or those of the unit and the time."""
    keys = {tidy_name(name).casefold() for name in (options.unit, options.time) if name}
    for position, row in enumerate(rows):
        if options.header_row not in (None, position + 1):
            continue
        if recognise(row) or (len(keys) == 2 and keys <= {cell.casefold() for cell in row}):
            return position
    return None


def find_header(rows: Sequence[Sequence[str]], options: Options) -> int:
    """The position of the row of column names, which may have titles above it."""
    filled = [sum(map(bool, row)) for row in rows]
    if not any(filled):
        raise DataError("The file is empty. Export or download it again.")
    if options.header_row is not None:
        if options.header_row > len(rows) or not filled[options.header_row - 1]:
            raise DataError(f"header_row={options.header_row} is an empty row, not the column names.")
        return options.header_row - 1
    if (named := named_header(rows, options)) is not None:
        return named
    full = [position for position, count in enumerate(filled) if count >= 0.7 * max(filled)]
    with_unit = (position for position in full if options.unit and find_name(options.unit, rows[position]))
    return next(with_unit, full[0])


def name_columns(frame: pd.DataFrame, header: Sequence[str], options: Options) -> pd.DataFrame:
    """Put the names on the columns. Those without a name are numbered, or dropped if they are empty."""
    header = [*header, *[""] * frame.shape[1]][: frame.shape[1]]
    kept = [place for place, name in enumerate(header) if name or frame.iloc[:, place].notna().any()]
    if options.columns:
        unwanted = {name for name in header if header.count(name) > 1} - {options.unit, options.time}
        kept = [place for place in kept if header[place] not in unwanted - set(options.columns)]
    names = [header[place] or f"column_{place + 1}" for place in kept]
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(
            f"More than one column is named {listing(twice)}. "
            "Rename them in the file, or choose the others with columns=."
        )
    return frame.iloc[:, kept].set_axis(names, axis="columns")


def is_footnote(cells: Sequence[str]) -> bool:
    """Whether a row with these filled cells is a remark, not data."""
    return len(cells) <= 1 or bool(_FOOTNOTE.match(cells[0]))


def trim_rows(table: Table, header_row: int) -> Table:
    """Without empty rows, repeats of the header, and the totals and remarks below the data."""
    frame = table.frame
    if header_row > 1:
        table.notes.insert(0, f"Skipped {counted(header_row - 1, 'row')} above the column names.")
    keep = frame.notna().any(axis="columns").to_numpy(copy=True)
    if frame.shape[1] > 1:
        first, second = frame.columns[:2]
        keep &= ~(frame[first].isin([first]) & frame[second].isin([second])).to_numpy()
    footer: list[str] = []
    for position in np.flatnonzero(keep)[::-1][:HEAD_ROWS] if frame.shape[1] > 1 else ():
        filled = frame.iloc[position].dropna()
        cells = [str(cell) for cell in filled]
        totals = [name for name, cell in filled.items() if _TOTAL.fullmatch(str(cell))]
        # "Total" is also an ordinary category, but then it stands in other rows too.
        is_total = any(frame[name].isin([filled[name]]).sum() == 1 for name in totals)
        if not (is_footnote(cells) or is_total):
            break
        keep[position] = False
        footer.insert(0, cells[0][:60])
    table.frame = frame if keep.all() else frame[keep]
    table.notes += footer_note(footer)
    return table


def footer_note(lines: Sequence[str]) -> list[str]:
    return [f"Skipped {counted(len(lines), 'row')} below the data: {listing(lines, 3)}."] if lines else []


def tidy_text(values: pd.Series) -> pd.Series:
    """Text without padding, with accents and spaces in one form, and with empty cells missing."""
    text = pa.array(values, pa.large_string())
    is_ascii = pc.all(pc.string_is_ascii(text), min_count=0).as_py()
    size = pc.sum(pc.binary_length(text))
    text = pc.ascii_trim(text, _ASCII_PADDING) if is_ascii else pc.utf8_trim(text, PADDING)
    lengths = pc.binary_length(text)
    if is_ascii and values.dtype == TEXT and pc.sum(lengths) == size and pc.min(lengths).as_py() != 0:
        return values
    if pc.any(empty := pc.equal(lengths, 0)).as_py():
        text = pc.if_else(empty, None, text)
    tidy = pd.Series(pd.array(text, dtype=TEXT), index=values.index, name=values.name)
    if is_ascii:
        return tidy
    forms = {cell: tidy_name(cell) for cell in tidy.dropna().unique()}
    return tidy if all(cell == form for cell, form in forms.items()) else tidy.map(forms).astype(TEXT)

"""Excel and OpenDocument sheets as tables."""

import datetime
import io
import re
import zipfile
from typing import IO, Any

import pandas as pd
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from panelproof.data.pandas_versions import TEXT
from panelproof.data.reading import table as tables
from panelproof.data.reading.options import Options
from panelproof.data.reading.sources import Source
from panelproof.data.reading.table import Table
from panelproof.errors import DataError, did_you_mean, listing

_BYTES_A_CELL = 40
_FILLED_CELL = re.compile(rb'c r="([A-Z]+)(\d+)"[^>/]*>')


def read_spreadsheet(source: Source, options: Options) -> Table:
    stream = io.BytesIO(source.stream.read())
    if zipfile.is_zipfile(stream):
        _check_size(stream, source.name, options)
    stream.seek(0)
    with CalamineWorkbook.from_filelike(stream) as book:
        rows = book.get_sheet_by_name(
            _choose_sheet(book, source.name, options), load_merged_cells=False
        ).to_python(skip_empty_area=False)
    head = _head(rows, options)
    at = tables.find_header(head, options)
    body = rows[at + 1 :]
    cells = zip(*body, strict=True) if body else [()] * len(head[at])
    frame = pd.DataFrame({place: _column(held) for place, held in enumerate(cells)})
    frame.index += at + 2
    return tables.trim_rows(Table(tables.name_columns(frame, head[at], options)), at + 1)


def _head(rows: list[list[Any]], options: Options) -> list[list[str]]:
    most = tables.HEAD_ROWS + (options.header_row or 0)
    return [[tables.tidy_name(cell) for cell in row] for row in rows[:most]]


def _column(cells: tuple[Any, ...]) -> pd.Series:
    """Numbers and dates stay as they are stored: only text can be misread."""
    tidy = [(tables.tidy_name(cell) or None) if isinstance(cell, str) else cell for cell in cells]
    kinds = set(map(type, tidy)) - {type(None)}
    if kinds and kinds <= {datetime.date, datetime.datetime}:
        return pd.Series(pd.to_datetime(tidy).as_unit("us"))
    if kinds <= {float, int}:
        return pd.Series(tidy, dtype=float)
    return pd.Series(tidy, dtype=TEXT if kinds == {str} else object)


def _choose_sheet(book: CalamineWorkbook, name: str, options: Options) -> str:
    names, wanted = book.sheet_names, options.sheet
    if wanted is not None:
        if found := tables.find_name(str(wanted), names):
            return found
        if str(wanted).isdigit() and 1 <= int(wanted) <= len(names):
            return names[int(wanted) - 1]
        raise DataError(
            f"{name} has no sheet {wanted!r}; numbers count from 1. {did_you_mean(wanted, names)}"
        )
    visible = [sheet.name for sheet in book.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    if len(visible) == 1:
        return visible[0]
    most = tables.HEAD_ROWS + (options.header_row or 0)
    heads = {
        sheet: _head(
            book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(
                skip_empty_area=False, nrows=most
            ),
            options,
        )
        for sheet in visible
    }
    filled = [sheet for sheet, head in heads.items() if any(map(any, head))]
    fitting = [sheet for sheet in filled if tables.named_header(heads[sheet], options) is not None]
    if len(candidates := fitting or filled or names[:1]) > 1:
        raise DataError(f"{name} has the sheets {listing(candidates)}. Choose one with sheet=.")
    return candidates[0]


def _check_size(stream: IO[bytes], name: str, options: Options) -> None:
    """A workbook is a zip, and each sheet is held in full out to its farthest cell."""
    with zipfile.ZipFile(stream) as archive:
        options.check_size(name, sum(info.file_size for info in archive.infolist()))
        for part in archive.namelist():
            if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", part):
                continue
            height, width, tail = 0, 0, b""
            with archive.open(part) as xml:
                while block := xml.read(1 << 22):
                    if found := _FILLED_CELL.findall(tail + block):
                        height = max(height, int(found[-1][1]))
                        width = max(width, *map(_column_number, {letters for letters, _ in found}))
                    tail = block[-200:]
            options.check_size(
                f"{name}, with cells out to row {height:,} and column {width:,},",
                height * width * _BYTES_A_CELL,
            )


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))

"""Excel and OpenDocument sheets as tables."""

import datetime
import io
import zipfile
from typing import Any

import pandas as pd
from python_calamine import CalamineWorkbook, SheetVisibleEnum

from panelproof.data.pandas_versions import TEXT
from panelproof.data.reading import table as tables
from panelproof.data.reading.extents import sheet_extents
from panelproof.data.reading.options import Options
from panelproof.data.reading.sources import Source
from panelproof.data.reading.table import Table
from panelproof.errors import DataError, LimitError, did_you_mean, listing

_BYTES_A_CELL = 64  # in calamine, and then in rows, columns and a frame
_MOST_CELLS = 100_000_000  # calamine's own limit


def read_spreadsheet(source: Source, options: Options) -> Table:
    stream = io.BytesIO(source.stream.read())
    if zipfile.is_zipfile(stream):
        with zipfile.ZipFile(stream) as archive:
            options.check_size(source.name, sum(info.file_size for info in archive.infolist()))
            for height, width in sheet_extents(archive):
                _check_extent(source.name, height, width, options)
    stream.seek(0)
    with CalamineWorkbook.from_filelike(stream) as book:
        rows = _cells(book, _choose_sheet(book, source.name, options), options)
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
    heads = {sheet: _head(_cells(book, sheet, options, most), options) for sheet in visible}
    filled = [sheet for sheet, head in heads.items() if any(map(any, head))]
    fitting = [sheet for sheet in filled if tables.named_header(heads[sheet], options) is not None]
    if len(candidates := fitting or filled or names[:1]) > 1:
        raise DataError(f"{name} has the sheets {listing(candidates)}. Choose one with sheet=.")
    return candidates[0]


def _cells(
    book: CalamineWorkbook, sheet: str, options: Options, n_rows: int | None = None
) -> list[list[Any]]:
    loaded = book.get_sheet_by_name(sheet, load_merged_cells=False)
    # An xls file is no zip, and is measured only now. Its format stops at 17 million cells.
    if loaded.end:
        _check_extent(f"The sheet {sheet!r}", loaded.end[0] + 1, loaded.end[1] + 1, options)
    return loaded.to_python(skip_empty_area=False, nrows=n_rows)


def _check_extent(name: str, height: int, width: int, options: Options) -> None:
    reach = f"{name}, with cells out to row {height:,} and column {width:,},"
    if height * width > _MOST_CELLS:
        raise LimitError(
            f"{reach} spans over {_MOST_CELLS:,} cells. Delete any stray cells, or save it as CSV."
        )
    options.check_size(reach, height * width * _BYTES_A_CELL)

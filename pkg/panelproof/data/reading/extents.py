"""How far a workbook's filled cells reach. calamine holds a sheet in full out to there, however little is in it."""

import re
import zipfile
from collections.abc import Iterator
from typing import IO

Extent = tuple[int, int]  # rows and columns

_XLSX_CELL = re.compile(rb'\sr="([A-Z]+)(\d+)"[^>/]*>')
_ODS_CELL = re.compile(rb"<table:(?:covered-)?table-cell")
_ODS_ROWS, _ODS_COLUMNS = (re.compile(rb'number-%b-repeated="(\d+)"' % way) for way in (b"rows", b"columns"))
# The numbers of xlsb's records for a row's start, and for cells with a value.
_XLSB_ROW, _XLSB_CELLS = 0, range(2, 12)


def sheet_extents(archive: zipfile.ZipFile) -> Iterator[Extent]:
    for part in archive.namelist():
        if re.fullmatch(r"xl/worksheets/[^/]+\.xml", part):
            with archive.open(part) as xml:
                yield _of_xlsx(xml)
        elif re.fullmatch(r"xl/worksheets/[^/]+\.bin", part):
            yield _of_xlsb(archive.read(part))
        elif part == "content.xml":
            yield from map(_of_ods, archive.read(part).split(b"<table:table ")[1:])


def _of_xlsx(xml: IO[bytes]) -> Extent:
    height, width, tail = 0, 0, b""
    while block := xml.read(1 << 22):
        if found := _XLSX_CELL.findall(tail + block):
            height = max(height, int(found[-1][1]))
            width = max(width, *map(_column_number, {letters for letters, _ in found}))
        tail = block[-200:]
    return height, width


def _column_number(letters: bytes) -> int:
    return sum((letter - 64) * 26**power for power, letter in enumerate(reversed(letters)))


def _of_xlsb(records: bytes) -> Extent:
    height = width = row = at = 0
    while at < len(records):
        kind, at = _short_number(records, at)
        size, at = _short_number(records, at)
        if kind == _XLSB_ROW:
            row = int.from_bytes(records[at : at + 4], "little")
        elif kind in _XLSB_CELLS:
            column = int.from_bytes(records[at : at + 4], "little")
            height, width = max(height, row + 1), max(width, column + 1)
        at += size
    return height, width


def _short_number(records: bytes, at: int) -> tuple[int, int]:
    """A number in up to four bytes of seven bits, and the place after it."""
    number = 0
    for shift in (0, 7, 14, 21):
        number, at = number | (records[at] & 127) << shift, at + 1
        if records[at - 1] < 128:
            break
    return number, at


def _of_ods(table: bytes) -> Extent:
    """Rows and cells say how often they repeat, and the last of each is often empty out to the sheet's edge."""
    height = width = n_rows = 0
    for row in re.split(rb"<table:table-row(?=[\s>/])", table)[1:]:
        repeats = _ODS_ROWS.search(row)
        n_rows += int(repeats[1]) if repeats else 1
        if (last := row.rfind(b"office:value-type=")) >= 0:
            filled = row[: row.index(b">", last)]
            n_cells = len(_ODS_CELL.findall(filled)) + sum(int(n) - 1 for n in _ODS_COLUMNS.findall(filled))
            height, width = n_rows, max(width, n_cells)
    return height, width

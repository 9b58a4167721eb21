"""CSV and TSV files as tables of text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from panelproof.data.pandas_versions import TEXT
from panelproof.data.reading import table as tables
from panelproof.data.reading.bulk import matching_lines, series_pattern
from panelproof.data.reading.options import Options
from panelproof.data.reading.sources import Source
from panelproof.data.reading.table import Table
from panelproof.errors import DataError, LimitError, counted

_SEPARATORS = "\t;|,"  # in a tie the comma loses, because it also stands inside numbers and names
_BLOCK = 1 << 19
_LONGEST_ROW = 1 << 24
_MOST_COLUMNS = 100_000
_MOST_RAGGED = 1000


def read_delimited(source: Source, options: Options, select: bool = True) -> Table:
    """With `select`, the rows of a World Bank file that hold no wanted series are never parsed."""
    text = io.TextIOWrapper(source.stream, encoding=options.encoding or "utf-8-sig")
    try:
        return _read(text, source, options, select)
    except UnicodeError as error:
        cause = getattr(error, "reason", error)
        raise DataError(
            f"{source.name} is not {options.encoding or 'UTF-8'} text ({cause}). Give its encoding, such as "
            "encoding='cp1252' for Excel's CSV on Western Windows or 'utf-16' for its Unicode text, "
            "or save it as CSV UTF-8."
        ) from None
    finally:
        text.detach()


def _read(text: io.TextIOWrapper, source: Source, options: Options, select: bool) -> Table:
    head = _read_head(text, source.name, tables.HEAD_ROWS + (options.header_row or 0))
    sep = options.sep or _find_separator(head, options)
    rows, ends = _split(head, sep)
    at = tables.find_header(rows, options)
    header, below = rows[at], head[ends[at] :]
    if len(header) > _MOST_COLUMNS:
        raise LimitError(f"{source.name} has over {_MOST_COLUMNS:,} columns. Check sep=, or export fewer.")
    width = _count_columns(header, rows[at + 1 :])
    pattern = series_pattern(header, sep, options) if select else None
    body, numbers = matching_lines(source, pattern, after=ends[at]) if pattern else (bytearray(), [])
    if not numbers:
        body += "".join(below).encode()
        with source.progress() as bar:
            while block := text.read(_BLOCK):
                body += block.encode()
                bar.update(len(block))
    if any(f'{sep} "' in line for line in head) and f"{sep} " in head[ends[at] - 1]:
        # After a space, the parser would take a quote for part of the text.
        body = bytearray(re.sub(rb'("[^"]*")| +(?=")', rb"\1", body))
    frame, footer = _parse(body, sep, width, len(header), numbers or range(at + 2, 2**62))
    table = Table(tables.name_columns(frame, header, options), notes=footer, comma_separated=sep == ",")
    table.partial = bool(numbers)
    return tables.trim_rows(table, at + 1)


def _read_head(text: io.TextIOWrapper, name: str, most: int) -> list[str]:
    head: list[str] = []
    while len(head) < most and (line := text.readline(_LONGEST_ROW)):
        if len(line) == _LONGEST_ROW:
            raise LimitError(f"{name} has a line of over {_LONGEST_ROW:,} characters, so it is not a table.")
        head.append(line if head else line.removeprefix("\ufeff"))
    start = "".join(head[:3])[:200]
    if start.count("\0") > len(start) / 4:
        raise UnicodeError("it is full of NUL bytes, as UTF-16 is")
    if re.match(r"(?i)\s*(<!doctype|<html|<\?xml|\[\s*\{|\{\s*\")", start):
        raise DataError(f"{name} holds HTML, XML or JSON, not a table. Download it again, as CSV.")
    return head


def _split(lines: Sequence[str], sep: str) -> tuple[list[list[str]], list[int]]:
    """The cells of each row, and the number of lines up to its end."""
    reader = csv.reader(lines, delimiter=sep, skipinitialspace=True)
    rows, ends = [], []
    try:
        for row in reader:
            rows.append(
                [cell.strip(tables.PADDING) if cell.isascii() else tables.tidy_name(cell) for cell in row]
            )
            ends.append(reader.line_num)
    except csv.Error:
        pass  # A cell too long for the csv module: the wrong separator, or data that the parser will judge.
    return rows, ends


def _find_separator(head: Sequence[str], options: Options) -> str:
    if head and (stated := re.fullmatch(r'"?sep=([ -~\t])"?\n', head[0])):
        return stated[1]
    present = [sep for sep in _SEPARATORS if any(sep in line for line in head)]
    if len(present) < 2:
        return present[0] if present else ","
    split = {sep: _split(head, sep)[0] for sep in present}

    def fit(sep: str) -> tuple[bool, int]:
        widths = Counter(len(row) for row in split[sep] if len(row) > 1)
        return tables.named_header(split[sep], options) is not None, max(widths.values(), default=0)

    return max(present, key=fit)


def _count_columns(header: Sequence[str], rows: Sequence[Sequence[str]]) -> int:
    """The header's width or, where they differ only by a separator at the end of the line, the rows'."""
    named = max(place for place, name in enumerate(header, 1) if name)
    widths = Counter(
        len(row) for row in rows if len(row) >= named and any(row) and not any(row[len(header) :])
    )
    return widths.most_common(1)[0][0] if widths else len(header)


def _parse(
    body: bytearray, sep: str, width: int, named: int, numbers: Sequence[int]
) -> tuple[pd.DataFrame, list[str]]:
    """The rows, under their `numbers` in the file, and a note of any footer."""
    ragged: dict[int, list[str]] = {}

    def set_aside(row: Any) -> str:
        ragged[row.number - 1] = (_split(row.text.splitlines(keepends=True), sep)[0] or [[row.text]])[0]
        return "skip" if len(ragged) <= _MOST_RAGGED else "error"

    # A quote that is never closed swallows this last, empty row.
    body += f"\n{sep * (width - 1)}\n".encode()
    names = [str(place) for place in range(width)]
    try:
        cells = pyarrow.csv.read_csv(
            pa.py_buffer(body),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=_LONGEST_ROW),
            pyarrow.csv.ParseOptions(
                delimiter=sep,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.large_string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise DataError("A quotation mark is opened and never closed. Close or remove it.") from None
        place = next(iter(ragged))
        raise _misfit(numbers[place], ragged[place], named) from None
    places = np.delete(np.arange(cells.num_rows + len(ragged)), list(ragged))
    last = cells.num_rows + len(ragged) - 1
    if last in ragged or any(column[-1].as_py() for column in cells.columns):
        number = numbers[min(last, len(numbers) - 1)]
        raise DataError(f"Row {number} opens a quotation mark that is never closed. Close or remove it.")
    frame = cells.to_pandas(types_mapper=lambda _: TEXT).set_axis(places)
    del cells
    if not body.isascii() or any(pad in body for pad in b' "\0') or (sep != "\t" and b"\t" in body):
        for name in names:
            if (tidy := tables.tidy_text(held := frame[name])) is not held:
                frame[name] = tidy
    frame = frame.iloc[: np.flatnonzero(frame.notna().any(axis="columns")).max(initial=-1) + 1]
    frame, footer = _place_ragged(frame, ragged, named, numbers)
    found = frame.index.to_numpy()
    in_file = found + numbers.start if isinstance(numbers, range) else np.take(numbers, found, mode="clip")
    return frame.set_axis(in_file), tables.footer_note(footer)


def _place_ragged(
    frame: pd.DataFrame, ragged: dict[int, list[str]], named: int, numbers: Sequence[int]
) -> tuple[pd.DataFrame, list[str]]:
    """Rows of another width are empty, a footer, or whole but for separators at their end."""
    width, footer, whole = frame.shape[1], [], {}
    upwards = (at for at in frame.index[::-1] if not tables.is_footnote(frame.loc[at].dropna().tolist()))
    last_data = next(upwards, -1) if ragged else -1
    for place, row in ragged.items():
        filled = [cell for cell in row if cell]
        has_numbers = any(re.fullmatch(r"[-+]?[\d.,]+", cell) for cell in filled)
        if not filled:
            continue
        if len(row) >= min(named, width) and not any(row[min(named, width) :]):
            whole[place] = [cell or None for cell in (row + [""] * width)[:width]]
        elif place > last_data >= 0 and (
            tables.is_footnote(filled) or (len(row) < named and not has_numbers)
        ):
            footer.append(filled[0][:60])
        else:
            raise _misfit(numbers[min(place, len(numbers) - 1)], row, named)
    if whole:
        mended = pd.DataFrame(list(whole.values()), index=list(whole), columns=frame.columns, dtype=TEXT)
        frame = pd.concat([frame, mended]).sort_index()
    return frame, footer


def _misfit(number: int, row: Sequence[str], named: int) -> DataError:
    remedy = (
        "Put quotes around cells that hold the separator, or check sep= and header_row=."
        if len(row) > named
        else "Complete or remove the row. If it is the last, the download may have been cut short."
    )
    start = ", ".join(row)[:60]
    return DataError(
        f"Row {number} ({start!r}) has {counted(len(row), 'cell')}, but the header has {named}. {remedy}"
    )

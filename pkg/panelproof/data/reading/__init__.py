"""Files to panels."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from panelproof.data.keys import RepeatedKeysError
from panelproof.data.missing import MissingCodes
from panelproof.data.pandas_versions import with_usual_text
from panelproof.data.panel import Panel
from panelproof.data.reading import sources
from panelproof.data.reading.assembly import assemble_own, assemble_published
from panelproof.data.reading.delimited import read_delimited
from panelproof.data.reading.layouts import recognise
from panelproof.data.reading.options import Options, named_series, names
from panelproof.data.reading.owid import settle_entities
from panelproof.data.reading.rows import NoSuchRowsError
from panelproof.data.reading.sdmx import split_labels
from panelproof.data.reading.series import UnknownSeriesError
from panelproof.data.reading.statistical import read_parquet, read_rds, read_stata_or_spss
from panelproof.data.reading.table import Table
from panelproof.data.timegrid import Step
from panelproof.errors import DataError, OptionError, PanelproofError, listing

_OTHER_FORMATS = (
    ".json",
    ".xml",
    ".html",
    ".pdf",
    ".docx",
    ".rdata",
    ".rda",
    ".sas7bdat",
    ".feather",
    ".pkl",
    ".7z",
    ".tar",
)


def read_panel(
    path: str | os.PathLike[str],
    unit: str | None = None,
    time: str | None = None,
    *,
    where: Mapping[str, Any] | None = None,
    series: str | Sequence[str] | Mapping[str, str] | None = None,
    columns: str | Sequence[str] | None = None,
    step: Step = None,
    wide: bool | str | None = None,
    missing: MissingCodes = None,
    text: str | Sequence[str] | None = None,
    codes: bool | str | Sequence[str] = False,
    keep_nonresponse: bool = False,
    keep_aggregates: bool = False,
    flags: bool = False,
    encoding: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    date_format: str | None = None,
    header_row: int | None = None,
    sheet: str | int | None = None,
    member: str | None = None,
    max_mb: float = 4000,
) -> Panel:
    """Read a CSV, TSV, Excel, Parquet, Stata, SPSS or RDS file as a panel, also from a zip or gzip.

    World Bank, OECD, Eurostat and Our World in Data downloads need only the path. `panel.notes` says what
    was skipped, dropped or made missing.

    Args:
        path: The file.
        unit: The column that names the unit.
        time: The column of times or, for a wide file, the name to give it.
        where: Keep the rows with this value, or any of these values, in each column: `{"SEX": "F"}`.
        series: The series to keep from a publisher's file: their codes, or `{"new_name": "CODE"}`.
        columns: The columns to keep, besides the unit and the time.
        step: The distance that counts as one lag, as in `Panel`.
        wide: The form of a wide file's column names, such as "r{wave}{name}". By default `bmi_w5`,
            `gdp_2001` and `2001` are recognised where there is no time column. False never reshapes.
        missing: Codes that stand for a missing value: a list for every column, or `{"column": [codes]}`.
        text: Columns to keep as text, whatever they hold.
        codes: Labelled columns to keep as numbers, not as categories. True for all of them.
        keep_nonresponse: Keep the values with labels such as "Don't know" and "Refusal".
        keep_aggregates: Keep the World, the EU, income groups and other sums of countries.
        flags: Add a column of the publisher's flags for each series.
        encoding: That of a text file, by default UTF-8; or of a Stata, SPSS or RDS file that misstates it.
        sep: The separator, where it is not a comma, semicolon, tab or bar.
        decimal: "." or ",", where the file's own numbers do not settle it.
        date_format: That of the time column, such as "%d/%m/%Y", or "excel" for serial numbers.
        header_row: The row of column names, counted from 1.
        sheet: A workbook's sheet, by name or counted from 1.
        member: The file to read in a zip that holds several.
        max_mb: The largest size, once unpacked, that is read.
    """
    if not isinstance(path, str | os.PathLike):
        raise OptionError(
            f"Expected the path of a file, not {type(path).__name__}. For a data frame, use pp.Panel."
        )
    options = Options(
        unit=unit,
        time=time,
        where={} if where is None else where,
        series=named_series(series),
        columns=names(columns),
        wide=wide,
        missing=missing,
        text=names(text),
        codes=codes if isinstance(codes, bool) else names(codes),
        keep_nonresponse=keep_nonresponse,
        keep_aggregates=keep_aggregates,
        flags=flags,
        encoding=encoding,
        sep="\t" if sep in ("tab", r"\t") else sep,
        decimal=decimal,
        date_format=date_format,
        header_row=header_row,
        sheet=sheet,
        member=member,
        max_mb=max_mb,
    )
    file = Path(path).expanduser()
    table, metadata = _load(file, options, select=True)
    try:
        return _assemble(table, metadata, options, step)
    except (UnknownSeriesError, NoSuchRowsError):
        if not table.partial:
            raise
    # Only the whole file can show which series was meant.
    return _assemble(*_load(file, options, select=False), options, step)


def _load(path: Path, options: Options, select: bool) -> tuple[Table, bytes | None]:
    try:
        with sources.open_source(path, options) as source:
            reader = _binary_reader(source)
            table = reader(source, options) if reader else read_delimited(source, options, select)
            return table, source.country_metadata
    except (PanelproofError, MemoryError, ImportError):
        raise
    except Exception as error:  # each library has errors of its own for a damaged file
        if isinstance(error, PermissionError):
            remedy = "Check that it may be read, and is not open in another program."
        elif isinstance(error, UnicodeError) or "encoding" in str(error):
            remedy = "Give its encoding=, such as 'cp1252'."
        else:
            remedy = "It may be damaged, locked by a password, or not in the format that its name says."
        raise DataError(
            f"Cannot read {path.name}: {str(error).rstrip('.') or type(error).__name__}. {remedy}"
        ) from error


def _binary_reader(source: sources.Source) -> Callable[[sources.Source, Options], Table] | None:
    if source.suffix in sources.SPREADSHEET:
        from panelproof.data.reading.spreadsheets import read_spreadsheet

        return read_spreadsheet
    if source.suffix in (*sources.SPSS, ".dta"):
        return read_stata_or_spss
    if source.suffix in sources.PARQUET:
        return read_parquet
    if source.suffix in _OTHER_FORMATS:
        raise DataError(
            f"{source.name} is in another format. Save it as one of {listing(sources.READABLE, 20)}."
        )
    return read_rds if source.suffix == ".rds" else None


def _assemble(table: Table, metadata: bytes | None, options: Options, step: Step) -> Panel:
    if table.frame.empty:
        raise DataError(f"The file has the columns {listing(table.frame.columns)}, but no rows of data.")
    if options.wide is None:
        options = split_labels(table, options)
    if options.wide is None and (layout := recognise(list(table.frame.columns))):
        unit, time = assemble_published(table, layout, metadata, options)
    else:
        unit, time = assemble_own(table, options if options.wide else settle_entities(table, options))
    frame = with_usual_text(table.frame.reset_index(drop=True))
    try:
        return Panel(
            frame,
            unit,
            time,
            step=step,
            labels={name: label for name, label in table.labels.items() if name in frame.columns},
            value_labels={name: held for name, held in table.value_labels.items() if name in frame.columns},
            notes=table.notes,
        )
    except RepeatedKeysError as error:
        hint = f" For example: where={error.example}." if error.example else ""
        raise DataError(f"{error}{hint}") from None

"""Stata, SPSS, R and Parquet files, which store their types and labels."""

import io
import re
import warnings
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from panelproof.data.frames import as_numbers, from_arrow, kind_of
from panelproof.data.missing import blanked_note
from panelproof.data.pandas_versions import TEXT
from panelproof.data.reading.options import Options
from panelproof.data.reading.sources import SPSS, Source
from panelproof.data.reading.table import Table, name_columns, tidy_name, tidy_text
from panelproof.errors import DataError

# Stata counts these periods from 1960.
_MONTHS_IN_STATA_PERIOD = {"m": 1, "q": 3, "h": 6}
# SPSS counts seconds from this day. pyreadstat converts its dates, but not those shown as periods.
_SPSS_EPOCH = np.datetime64("1582-10-14", "s")
_SPSS_PERIODS = ("QYR", "MOYR", "WKYR")
_BYTES_A_TEXT = 400  # rdata holds each as two Python objects


def read_parquet(source: Source, options: Options) -> Table:
    import pyarrow.parquet

    file = pyarrow.parquet.ParquetFile(source.stream)
    about = file.metadata
    stored = sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups))
    options.check_size(source.name, max(stored, about.num_rows * about.num_columns * 8))
    frame = from_arrow(file.read())
    frame = frame.reset_index([name for name in frame.index.names if name and name not in frame.columns])
    return _table(frame, options)


def read_stata_or_spss(source: Source, options: Options) -> Table:
    import pyreadstat

    is_spss = source.suffix in SPSS
    read: Any = pyreadstat.read_sav if is_spss else pyreadstat.read_dta
    content = source.stream.read()
    about = read(io.BytesIO(content), metadataonly=True, encoding=options.encoding)[1]
    row_size = sum(max(8, width) for width in about.variable_storage_width.values())
    options.check_size(source.name, (about.number_rows or 0) * row_size)
    # Stata's .a to .z arrive as missing. SPSS's codes are ordinary numbers, and are counted here.
    frame, about = read(
        io.BytesIO(content), user_missing=is_spss, dates_as_pandas_datetime=True, encoding=options.encoding
    )
    for name, form in about.original_variable_types.items():
        if period := re.match(r"%-?t([mqh])", form or ""):
            months = frame[name].astype(float) * _MONTHS_IN_STATA_PERIOD[period[1]] - 120
            frame[name] = months.to_numpy().astype("datetime64[M]").astype("datetime64[s]")
    for name, kind in about.readstat_variable_types.items():
        if kind == "float" and _may_be_rounded_ids(frame[name]):
            frame[name] = frame[name].astype(np.float32)
    ranges = {name: [(one["lo"], one["hi"]) for one in held] for name, held in about.missing_ranges.items()}
    labels = {name: label for name, label in about.column_names_to_labels.items() if label}
    table = _table(frame, options, labels, about.variable_value_labels, ranges)
    forms = {tidy_name(name): form or "" for name, form in about.original_variable_types.items()}
    for name in table.frame.columns:
        if forms.get(name, "").startswith(_SPSS_PERIODS) and kind_of(table.frame[name]) == "number":
            table.frame[name] = _SPSS_EPOCH + as_numbers(table.frame[name]).astype("timedelta64[s]")
            table.value_labels.pop(name, None)
    return table


def _may_be_rounded_ids(values: pd.Series) -> bool:
    """pyreadstat widens Stata's floats, after which nothing would show that long ids in them were rounded."""
    return values.dtype.kind == "f" and values.abs().max() >= 2**24 and not (values % 1).any()


def _expanding_within_limit(source: Source, options: Options) -> dict[bytes, Any]:
    """R saves 1:n as three numbers, and as.character() of it as little more. These count what that becomes."""
    from rdata.parser import DEFAULT_ALTREP_MAP

    size: float = source.size

    def count(more: float) -> None:
        nonlocal size
        size += more
        options.check_size(source.name, size)

    def sequence(kind: bytes, state: Any) -> tuple[Any, np.ndarray]:
        length, start, step = state.value
        count(8 * length)
        # rdata gives only the type, since it loses the last two values of a falling sequence.
        about, first = DEFAULT_ALTREP_MAP[kind](replace(state, value=[1, start, 1]))
        return about, first + np.arange(0, int(length * step), int(step), dtype=first.dtype)

    def text(state: Any) -> tuple[Any, Any]:
        count(_BYTES_A_TEXT * len(state.value[0].value))
        return DEFAULT_ALTREP_MAP[b"deferred_string"](state)

    sequences = {kind: partial(sequence, kind) for kind in (b"compact_intseq", b"compact_realseq")}
    return {**DEFAULT_ALTREP_MAP, **sequences, b"deferred_string": text}


def read_rds(source: Source, options: Options) -> Table:
    import rdata

    parsed = rdata.parser.parse_data(
        source.stream.read(),
        extension=".rds",
        altrep_constructor_dict=_expanding_within_limit(source, options),
    ).object

    def convert(node: Any) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about classes that _r_column handles
            return rdata.conversion.convert(
                node, constructor_dict={}, default_encoding=options.encoding or "utf-8"
            )

    def attributes(node: Any) -> dict[str, Any]:
        found, link = {}, node.attributes
        while link is not None and link.tag is not None:
            name = str(convert(link.tag))
            # The others include data.table's pointers, which cannot be converted.
            if name in (
                "names",
                "class",
                "levels",
                "label",
                "labels",
                "na_values",
                "na_range",
                "tzone",
                "dim",
            ):
                found[name] = convert(link.value[0])
            link = link.value[1]
        return found

    about = attributes(parsed)
    if "data.frame" not in about.get("class", ()):
        raise DataError(
            f"{source.name} does not hold a data frame. In R, save one with saveRDS(as.data.frame(x))."
        )
    columns, labels, value_labels, ranges = [], {}, {}, {}
    for name, node in zip(map(str, about["names"]), parsed.value, strict=True):
        held, node.attributes = attributes(node), None
        values = convert(node)
        if not isinstance(values, np.ndarray) or np.prod(held.get("dim", [0])[1:]) > 1:
            raise DataError(f"Column {name!r} is a list or a matrix. Drop or unnest it in R, and save again.")
        columns.append(_r_column(values, held).rename(name))
        if "label" in held:
            labels[name] = str(held["label"][0])
        if hasattr(codes := held.get("labels", ()), "coords"):
            value_labels[name] = dict(
                zip(codes.values.tolist(), codes[codes.dims[0]].values.tolist(), strict=True)
            )
        ranges[name] = [(code, code) for code in np.asarray(held.get("na_values", [])).tolist()]
        ranges[name] += [tuple(held["na_range"])] if "na_range" in held else []
    return _table(pd.concat(columns, axis="columns"), options, labels, value_labels, ranges)


def _r_column(values: np.ndarray, about: Mapping[str, Any]) -> pd.Series:
    classes = list(about.get("class", ()))
    if "factor" in classes:
        codes = np.ma.filled(values, 0) - 1
        levels = pd.Series(about["levels"], dtype=TEXT)
        kind = pd.CategoricalDtype(levels.dropna(), ordered="ordered" in classes)
        return pd.Series(levels.reindex(codes).to_numpy(), dtype=kind)
    if "integer64" in classes:
        whole = np.asarray(values, dtype=np.float64).view(np.int64)
        absent = whole == np.iinfo(np.int64).min
        return pd.Series(pd.arrays.IntegerArray(whole, absent) if absent.any() else whole)
    if values.dtype.kind in "UO":
        return pd.Series(values, dtype=TEXT)
    if np.ma.is_masked(values):
        values = np.ma.filled(values.astype(float), np.nan)
    # R's NA is a signalling NaN, on which NumPy's arithmetic warns.
    plain = np.where(np.isnan(values), np.nan, values) if values.dtype.kind == "f" else np.asarray(values)
    column = pd.Series(plain, dtype=np.int64 if plain.dtype.kind == "i" else None)
    if "Date" in classes:
        return pd.to_datetime(column, unit="D")
    if "POSIXct" in classes:
        zone = str(about.get("tzone", [""])[0]) or "UTC"
        return pd.to_datetime(column, unit="s", utc=True).dt.tz_convert(zone)
    return column


def _table(
    frame: pd.DataFrame,
    options: Options,
    labels: Mapping[str, str] | None = None,
    value_labels: Mapping[str, Mapping[Any, str]] | None = None,
    missing_ranges: Mapping[str, list[tuple[Any, Any]]] | None = None,
) -> Table:
    frame = name_columns(frame, [tidy_name(name) for name in frame.columns], options)
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    counts: dict[str, int] = {}
    for name, values in frame.items():
        if values.dtype == object and kind_of(values) == "number":
            values = values.astype(float)
        elif values.dtype == object and pd.api.types.infer_dtype(values) == "date":
            values = pd.to_datetime(values)
        elif pd.api.types.infer_dtype(values) == "string":
            values = tidy_text(values)
        for low, high in (missing_ranges or {}).get(name, ()):
            if (declared := values.between(low, high)).any():
                values, counts[name] = values.mask(declared), counts.get(name, 0) + int(declared.sum())
        frame[name] = values
    tidy_labels = {
        name: {
            int(code) if isinstance(code, float) and code.is_integer() else code: tidy_name(label)
            for code, label in held.items()
            # Labels of Stata's .a to .z have letters for codes.
            if pd.notna(code) and isinstance(code, str) == (kind_of(frame[name]) != "number")
        }
        for name, held in (value_labels or {}).items()
        if name in frame.columns
    }
    notes = blanked_note(counts, "that the file declares missing")
    return Table(frame, dict(labels or {}), {name: held for name, held in tidy_labels.items() if held}, notes)

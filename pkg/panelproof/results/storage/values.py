"""The types of Python, NumPy and pandas that a result may hold, each as a tag and simpler parts."""

import datetime as dt
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.extensions import ExtensionArray, ExtensionDtype

from panelproof.data.pandas_versions import text_dtype
from panelproof.results.families import FAMILIES, Family, Link


class Form(NamedTuple):
    kind: Any
    parts: Callable[[Any], Any]
    join: Callable[..., Any]


def _values(holder: pd.Series | pd.Index) -> Any:
    return holder.to_numpy() if isinstance(holder.dtype, np.dtype) else holder.array


def _series(values: Any, index: pd.Index | None = None, name: Any = None) -> pd.Series:
    # Without the dtype, pandas would turn objects into text or times.
    return pd.Series(values, index=index, name=name, dtype=values.dtype, copy=False)


def _frame(index: pd.Index, names: pd.Index, *columns: Any) -> pd.DataFrame:
    if not columns:
        return pd.DataFrame(index=index, columns=names)
    return pd.DataFrame(dict(enumerate(map(_series, columns)))).set_axis(index).set_axis(names, axis=1)


def _is_matrix(frame: pd.DataFrame) -> bool:
    return set(frame.dtypes) == {np.dtype(float)}


def _frame_parts(frame: pd.DataFrame) -> list[Any]:
    # A covariance or a posterior has thousands of columns, which are quicker as one array.
    columns = [frame.to_numpy()] if _is_matrix(frame) else [_values(column) for _, column in frame.items()]
    return [frame.index, frame.columns, *columns]


def _join_frame(index: pd.Index, names: pd.Index, *columns: Any) -> pd.DataFrame:
    if columns and columns[0].ndim == 2:
        return pd.DataFrame(columns[0], index=index, columns=names, copy=False)
    return _frame(index, names, *columns)


def _coded(array: ExtensionArray) -> list[Any]:
    codes, distinct = array.factorize()
    return [array.dtype, codes, *distinct]


def _decoded(dtype: ExtensionDtype, codes: np.ndarray, *distinct: Any) -> Any:
    return pd.array(list(distinct), dtype=dtype).take(codes, allow_fill=True)


def _objects(shape: tuple[int, ...], *items: Any) -> np.ndarray:
    return np.fromiter(items, dtype=object, count=len(items)).reshape(shape)


def _zone_parts(zone: dt.tzinfo) -> list[Any]:
    offset = None if isinstance(zone, ZoneInfo) else zone.utcoffset(None)
    if offset is not None:
        return [offset]
    # dateutil spells a zone as its file, and the others by its name.
    name = re.sub(r"^tzfile\('(?:.*zoneinfo/)?(.*)'\)$", r"\1", str(zone))
    return [ZoneInfo(name).key]


def _timestamp(utc: np.datetime64, zone: dt.tzinfo | None) -> pd.Timestamp:
    return pd.Timestamp(utc) if zone is None else pd.Timestamp(utc, tz="UTC").tz_convert(zone)


def _link(name: str) -> Link:
    return {link.name: link for family in FAMILIES.values() for link in family.links}[name]


# Files hold these tags and parts, so none may change. The first form that fits is used: subclasses come first.
FORMS = {
    "family": Form(Family, lambda family: [family.name], FAMILIES.__getitem__),
    "link": Form(Link, lambda link: [link.name], _link),
    "tuple": Form(tuple, list, lambda *items: items),
    "list": Form(list, list, lambda *items: list(items)),
    "dict": Form(
        Mapping,
        lambda mapping: [list(mapping), list(mapping.values())],
        lambda keys, values: dict(zip(keys, values, strict=True)),
    ),
    "set": Form(set, list, lambda *items: set(items)),
    "frozenset": Form(frozenset, list, lambda *items: frozenset(items)),
    "range": Form(range, lambda span: [span.start, span.stop, span.step], range),
    "slice": Form(slice, lambda span: [span.start, span.stop, span.step], slice),
    "datetime64": Form(
        np.datetime64 | np.timedelta64,
        lambda time: [time.dtype.str, int(time.astype(np.int64))],
        lambda dtype, count: np.int64(count).astype(dtype),
    ),
    "number": Form(
        np.number | np.bool_,
        lambda number: [number.dtype.name, number.item()],
        lambda dtype, number: np.dtype(dtype).type(number),
    ),
    "numpy text": Form(np.str_, lambda text: [str(text)], np.str_),
    "float": Form(float, lambda number: [repr(number)], float),
    "decimal": Form(Decimal, lambda number: [str(number)], Decimal),
    "bytes": Form(bytes, lambda content: [content.hex()], bytes.fromhex),
    "NA": Form(type(pd.NA), lambda _: [], lambda: pd.NA),
    "NaT": Form(type(pd.NaT), lambda _: [], lambda: pd.NaT),
    "timestamp": Form(pd.Timestamp, lambda time: [time.to_datetime64(), time.tz], _timestamp),
    "datetime": Form(dt.datetime, lambda time: [pd.Timestamp(time)], pd.Timestamp.to_pydatetime),
    "date": Form(dt.date, lambda day: [day.isoformat()], dt.date.fromisoformat),
    "time": Form(dt.time, lambda time: [time.isoformat()], dt.time.fromisoformat),
    "duration": Form(pd.Timedelta, lambda span: [span.to_timedelta64()], pd.Timedelta),
    "timedelta": Form(dt.timedelta, lambda span: [span.days, span.seconds, span.microseconds], dt.timedelta),
    "zone": Form(
        dt.tzinfo, _zone_parts, lambda zone: ZoneInfo(zone) if isinstance(zone, str) else dt.timezone(zone)
    ),
    "period": Form(
        pd.Period,
        lambda period: [period.ordinal, period.freqstr],
        lambda ordinal, freq: pd.Period(ordinal=ordinal, freq=freq),
    ),
    "interval": Form(pd.Interval, lambda span: [span.left, span.right, span.closed], pd.Interval),
    "objects": Form(np.ndarray, lambda array: [array.shape, *array.flat], _objects),
    "categorical": Form(
        pd.Categorical,
        lambda array: [array.codes, array.categories, array.ordered],
        pd.Categorical.from_codes,
    ),
    "coded": Form(ExtensionArray, _coded, _decoded),
    "zoned dtype": Form(pd.DatetimeTZDtype, lambda dtype: [dtype.unit, dtype.tz], pd.DatetimeTZDtype),
    "text dtype": Form(
        pd.StringDtype, lambda dtype: [dtype.storage.removesuffix("_numpy"), dtype.na_value], text_dtype
    ),
    "arrow dtype": Form(
        pd.ArrowDtype,
        lambda dtype: [pa.schema([("", dtype.pyarrow_dtype)]).serialize().to_pybytes()],
        lambda schema: pd.ArrowDtype(pa.ipc.read_schema(pa.py_buffer(schema)).types[0]),
    ),
    "dtype": Form(ExtensionDtype, lambda dtype: [str(dtype)], pd.api.types.pandas_dtype),
    "range index": Form(
        pd.RangeIndex,
        lambda index: [range(index.start, index.stop, index.step), index.name],
        pd.RangeIndex.from_range,
    ),
    "multi-index": Form(
        pd.MultiIndex,
        lambda index: [index.get_level_values(level) for level in range(index.nlevels)],
        lambda *levels: pd.MultiIndex.from_arrays(levels),
    ),
    "index": Form(
        pd.Index,
        lambda index: [_values(index), index.name],
        lambda values, name: pd.Index(values, dtype=values.dtype, name=name, tupleize_cols=False),
    ),
    "series": Form(pd.Series, lambda series: [_values(series), series.index, series.name], _series),
    "frame": Form(pd.DataFrame, _frame_parts, _join_frame),
}

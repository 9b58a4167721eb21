"""Any data frame to pandas, once, at the door; and its columns by name."""

import decimal
import numbers
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from panelproof.data.arrow import from_arrow
from panelproof.data.pandas_versions import apart
from panelproof.errors import DataError, did_you_mean


def to_pandas(data: Any) -> pd.DataFrame:
    """A pandas frame with text column names, which later changes to `data` do not reach."""
    frame = apart(data) if isinstance(data, pd.DataFrame) else _from_other_library(data)
    for place, dtype in enumerate(frame.dtypes):
        if _needs_conversion(dtype):
            frame.isetitem(place, _converted(frame.iloc[:, place]))
    if not all(isinstance(name, str) for name in frame.columns):
        frame.columns = pd.Index([str(name) for name in frame.columns])
    return frame


def _from_other_library(data: Any) -> pd.DataFrame:
    import narwhals

    try:
        wrapped = narwhals.from_native(data)
    except TypeError:
        raise DataError(
            f"Expected a pandas, Polars or Arrow data frame, not {type(data).__name__}. "
            "To read a file, use pp.read_panel."
        ) from None
    eager = wrapped.collect() if isinstance(wrapped, narwhals.LazyFrame) else wrapped
    # Arrow has no integers of 128 bits.
    widest = [name for name, dtype in eager.schema.items() if dtype in (narwhals.Int128, narwhals.UInt128)]
    if widest:
        eager = eager.with_columns(narwhals.col(widest).cast(narwhals.Decimal(38, 0)))
    return from_arrow(eager.to_arrow())


def _needs_conversion(dtype: Any) -> bool:
    """Floats in which NaN does not count as missing, and Arrow's encodings, which pandas only stores."""
    if isinstance(dtype, pd.ArrowDtype):
        return dtype.kind == "f" or dtype.name.startswith(("dictionary", "run_end_encoded", "string_view"))
    return isinstance(dtype, pd.Float32Dtype | pd.Float64Dtype)


def _converted(values: pd.Series) -> pd.Series:
    import pyarrow as pa

    return from_arrow(pa.table({"held": values.array}))["held"].set_axis(values.index).rename(values.name)


def column(frame: pd.DataFrame, name: str) -> pd.Series:
    """The column, or index level, of that name."""
    if not isinstance(name, str):
        raise DataError(f"Expected the name of a column, not {type(name).__name__}.")
    if name in frame.columns:
        found = frame[name]
    elif name in frame.index.names:
        found = pd.Series(frame.index.get_level_values(name), index=frame.index, name=name)
    else:
        raise DataError(f"Column {name!r} is not in the data. {did_you_mean(name, frame.columns)}")
    if isinstance(found, pd.DataFrame):
        raise DataError(f"{found.shape[1]} columns are named {name!r}. Rename or drop all but one.")
    return _converted(found) if _needs_conversion(found.dtype) else found


def kind_of(values: pd.Series) -> str:
    """'number', 'logical', 'date' or 'category': what the values are, whatever dtype holds them."""
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return "category"
    if types.is_bool_dtype(dtype):
        return "logical"
    if types.is_complex_dtype(dtype):
        raise DataError(f"Column {values.name!r} holds complex numbers. Take their real part or modulus.")
    if types.is_numeric_dtype(dtype):
        return "number"
    if dtype.kind in "mM" or isinstance(dtype, pd.PeriodDtype):
        return "date"
    if not types.is_object_dtype(dtype):
        return "category"
    held = set(map(type, values.dropna()))
    if held and held <= {bool, np.bool_}:
        return "logical"
    if all(issubclass(held_type, numbers.Real | decimal.Decimal) for held_type in held):
        return "number"
    return "date" if types.infer_dtype(values) in ("date", "datetime", "period", "timedelta") else "category"


def as_numbers(values: pd.Series) -> np.ndarray:
    """A number or logical column as float64, with NaN for missing. It may be a read-only view."""
    if values.dtype == np.float64:
        return values.to_numpy()
    return values.to_numpy(dtype=np.float64, na_value=np.nan)


def refuse_numbers_as_text(name: str, labels: pd.Index) -> None:
    """Stop a numeric column with stray text, or one read as text, from silently becoming a factor."""
    text = pd.Series(labels.astype(str)).str.strip()
    numeric = text.str.fullmatch(r"[-+−]?[$€£]?(\d[\d,. ']*|\.\d+)([eE][-+]?\d+)?%?").to_numpy(dtype=bool)
    if 2 * numeric.sum() <= len(text):
        return
    cause = (
        f"holds numbers stored as text, such as {text.iloc[0]!r}"
        if numeric.all()
        else f"is mostly numbers, but holds the text {text[~numeric].iloc[0]!r}"
    )
    raise DataError(
        f"Column {name!r} {cause}. Convert it to numbers, with such cells as missing, "
        f"or wrap it in factor() if its values are categories."
    )

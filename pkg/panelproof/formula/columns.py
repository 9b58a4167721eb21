"""Columns of the data as a formula sees them: numbers, or codes in a factor's order."""

import numpy as np
import pandas as pd

from panelproof.data.coding import Coded, encode, factor_order, reorder
from panelproof.data.frames import as_numbers, column, kind_of
from panelproof.errors import FormulaError
from panelproof.formula.model import spell_level
from panelproof.formula.syntax import Binary, Call, Literal, Name, spell


def date_number(text: str, dates: pd.Series) -> float:
    """A written date on the scale that `numbers_of` gives a column of dates."""
    try:
        written = pd.Series([text])
        is_period = isinstance(dates.dtype, pd.PeriodDtype)
        date = written.astype(dates.dtype) if is_period else pd.to_datetime(written, format="ISO8601")
    except (ValueError, TypeError):
        raise FormulaError(f'{spell(Literal(text))} is not a date. Write it as "2001-12-31".') from None
    return float(numbers_of(date)[0])


def numbers_of(values: pd.Series) -> np.ndarray:
    """A column as float64. Dates and durations count days, as in R; a Period counts periods."""
    if kind_of(values) != "date":
        return np.ascontiguousarray(as_numbers(values))
    found = pd.Index(values.tolist()) if not isinstance(values.dtype, np.dtype | pd.PeriodDtype) else values
    found = pd.Index(found).infer_objects()
    if isinstance(found, pd.PeriodIndex):
        return np.where(found.isna(), np.nan, found.asi8)
    if not isinstance(found, pd.TimedeltaIndex):
        found = pd.DatetimeIndex(found).tz_localize(None) - pd.Timestamp(0)
    return (found / pd.Timedelta(days=1)).to_numpy()


def encode_combinations(frame: pd.DataFrame, names: tuple[str, ...]) -> Coded:
    """The combinations that occur, named and ordered as by R's interaction()."""
    parts = [in_factor_order(encode(column(frame, name)), column(frame, name)) for name in names]
    stacked = np.column_stack([part.codes for part in reversed(parts)])
    complete = (stacked >= 0).all(axis=1)
    found, ranks = np.unique(stacked[complete], axis=0, return_inverse=True)
    codes = np.full(len(frame), -1, dtype=np.int32)
    codes[complete] = ranks
    labels = [
        ".".join(spell_level(p.labels[at]) for p, at in zip(parts, row[::-1], strict=True)) for row in found
    ]
    return Coded(codes, pd.Index(labels))


def event_condition(name: str, levels: pd.Index) -> Call:
    """I(name == its last level), which R takes for the event."""
    event = Literal(float(levels[-1]) if pd.api.types.is_numeric_dtype(levels) else str(levels[-1]))
    return Call("I", (Binary("==", Name(name), event),))


def in_factor_order(coded: Coded, values: pd.Series) -> Coded:
    """A categorical's own order, or for text R's: alphabetical, lower case first."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return reorder(coded, np.argsort(values.cat.categories.get_indexer(coded.labels)))
    return reorder(coded, factor_order(coded.labels)) if kind_of(values) == "category" else coded

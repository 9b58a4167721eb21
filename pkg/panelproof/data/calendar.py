"""Time values, however they are spelt, as numbers or dates."""

import datetime
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from panelproof.data.frames import as_numbers, kind_of
from panelproof.data.yearparts import YearParts, parts_of_numbers, parts_of_text
from panelproof.errors import DataError

_YEAR = r"(?P<year>\d{4})"
_PARTS_OF_YEAR = (
    (rf"{_YEAR}[-_ ./:]?q(?P<part>[1-4])", 3),
    (rf"q(?P<part>[1-4])[-_ ./]?{_YEAR}", 3),
    (rf"{_YEAR}[-_ ./]?[sh](?P<part>[12])", 6),
    (rf"{_YEAR}[-_ ]?m(?P<part>0?[1-9]|1[0-2])", 1),
)
_OFFSET = (
    r"^(?P<wall>.*\d:\d\d(?:\.\d+)?) ?(?P<zone>Z|UTC|(?P<sign>[-+])(?P<hours>\d\d):?(?P<minutes>\d\d)?)$"
)
_NAMED_MONTHS = (
    *("%b %Y", "%B %Y", "%b-%Y", "%Y %b", "%Y-%b", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d%b%Y"),
    *("%b %d, %Y", "%B %d, %Y"),
)


Times: TypeAlias = np.ndarray | pd.DatetimeIndex


def read_times(values: pd.Index, counts: str = "") -> Times | None:
    """Distinct time values as floats or as local dates; None for labels with no order of their own.

    `counts` says what the number after the year counts, in text such as 2001-2.
    """
    if isinstance(values, pd.PeriodIndex):
        return values.to_timestamp()
    kind = kind_of(pd.Series(values))
    if kind in ("number", "logical"):
        return as_numbers(pd.Series(values))
    if isinstance(values, pd.TimedeltaIndex):
        return (values / pd.Timedelta(days=1)).to_numpy()
    if values.dtype.kind == "M":
        return _as_dates(values).tz_localize(None)
    if kind == "date":
        return pd.DatetimeIndex([pd.Timestamp(value).tz_localize(None) for value in values])
    text = _as_text(values)
    readers: tuple[Callable[[pd.Series], Times | None], ...]
    readers = (
        _plain_numbers,
        _spans_of_years,
        _parts_of_year,
        lambda text: _bare_parts(text, counts),
        _dates,
        _numbered_waves,
    )
    return next((found for reader in readers if (found := reader(text)) is not None), None)


def year_parts(values: pd.Index) -> YearParts | None:
    """The years and parts of times such as 20012 and 2001-2."""
    if values.dtype.kind in "mM" or isinstance(values, pd.PeriodIndex):
        return None
    numbers = (
        as_numbers(pd.Series(values)) if values.dtype.kind in "biuf" else _plain_numbers(_as_text(values))
    )
    if numbers is not None:
        return parts_of_numbers(numbers) if np.isfinite(numbers).all() else None
    text = _as_text(values)
    return parts_of_text(text) if _spans_of_years(text) is None else None


def zone_of(values: pd.Index) -> datetime.tzinfo | None:
    return _as_dates(values).tz if values.dtype.kind == "M" else None


def utc_offsets(values: pd.Index) -> np.ndarray:
    """The seconds by which each time is ahead of UTC; NaN where it does not say."""
    if zone_of(values):
        dates = _as_dates(values)
        return (dates.tz_localize(None) - dates.tz_convert(None)).total_seconds().to_numpy()
    if values.dtype.kind != "O" or not _as_text(values).str.contains(":").any():
        return np.full(len(values), np.nan)
    found = _as_text(values).str.extract(_OFFSET)
    seconds = found[["hours", "minutes"]].astype(float).fillna(0) @ np.array([3600, 60])
    return seconds.mask(found["sign"] == "-", -seconds).mask(found["zone"].isna()).to_numpy()


def names_a_day(value: Any) -> bool:
    """Whether a time is a date or a moment, and not a whole week, month, quarter or year."""
    if isinstance(value, datetime.date | np.datetime64):
        return True
    text = "" if isinstance(value, pd.Period) else str(value).strip()
    return len(re.findall(r"\d+|[a-zA-Z]{3,}", text)) >= 3 or bool(re.fullmatch(r"\d{8}", text))


def may_run_backwards(values: pd.Index, numbers: np.ndarray) -> bool:
    """t-4 to t-1, and FY98 to FY01: times whose numbers may not give their order."""
    if len(numbers) < 2 or numbers.max() > 99:
        return False
    text = _as_text(values)
    are_years = text.str.fullmatch(r"(?i)(fy|ay|sy|cy|')\W?\d\d").all() or {0, 99} <= set(numbers)
    turn_a_century = are_years and np.diff(np.sort(numbers)).max() > 50
    return bool(turn_a_century or text.str.fullmatch(r"(?i)t ?[-−] ?\d+").all())


def read_dates(text: pd.Series) -> pd.DatetimeIndex | None:
    """Distinct texts as dates, if each gives a day, a month and a year, and no time zone."""
    whole_date = r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/. ]?\w+[-/. ]?\d{4}|\w+ \d\d?, \d{4})([ T][\d:.]+)?"
    is_date = len(text) and text.str.fullmatch(whole_date).all() and not text.str.fullmatch(r"\d+.\d+").any()
    return _dates(text) if is_date else None


def are_dotted_months(text: pd.Series) -> bool:
    """02.2001, 2001.02, and 2001.1 beside 2001.10, which would pass for numbers."""
    if text.str.fullmatch(r"(0[1-9]|1[0-2])\.\d{4}|\d{4}\.(0[1-9]|1[0-2])").all():
        return True
    return bool(text.str.fullmatch(r"\d{4}\.([1-9]|1[0-2])").all() and text.str.endswith(".10").any())


def packed_dates(numbers: np.ndarray, counts: str = "") -> pd.DatetimeIndex | None:
    """20014 and 2001.4, 200112 and 2001.12, 200152, 2001365 and 20011231 as dates.

    As numbers, each new year would open a gap.
    """
    if parts := parts_of_numbers(numbers):
        return parts.dates(counts)
    for digits, form in ((3, "%Y%j"), (4, "%Y%m%d")):
        years = numbers // 10**digits
        if (numbers == np.round(numbers)).all() and years.min() >= 1800 and years.max() <= 2200:
            return _in_format(pd.Series(numbers.astype(np.int64)).astype(str), form)
    return None


def _as_text(values: pd.Index) -> pd.Series:
    return pd.Series(values.map(str)).str.strip()


def _as_dates(values: pd.Index) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(values if isinstance(values, pd.DatetimeIndex) else values.tolist())


def _plain_numbers(text: pd.Series) -> np.ndarray | None:
    numbers = pd.to_numeric(text, errors="coerce")
    return None if numbers.isna().any() or are_dotted_months(text) else numbers.to_numpy(dtype=float)


def _spans_of_years(text: pd.Series) -> np.ndarray | None:
    """1990-1994 and the school year 2001/02, by their first year."""
    parts = text.str.extract(r"^(\d{4}) ?[-–/] ?(\d{2}|\d{4})$").astype(float)
    if parts.isna().any(axis=None):
        return None
    lengths = (parts[1] - parts[0]) % 100
    return parts[0].to_numpy() if len(text) > 1 and lengths.nunique() == 1 else None


def _parts_of_year(text: pd.Series) -> pd.DatetimeIndex | None:
    for pattern, months in _PARTS_OF_YEAR:
        parts = text.str.extract(f"^{pattern}$", flags=re.IGNORECASE).astype(float)
        if parts.notna().all(axis=None):
            since_1970 = (parts["year"] - 1970) * 12 + (parts["part"] - 1) * months
            return pd.DatetimeIndex(since_1970.to_numpy(dtype=np.int64).astype("datetime64[M]"))
    return None


def _bare_parts(text: pd.Series, counts: str) -> Times | None:
    parts = parts_of_text(text)
    if parts is None:
        return None
    if (dates := parts.dates(counts)) is not None:
        return dates
    # Weeks that the calendar lacks, such as week 0, still have an order.
    are_weeks = parts.style.endswith("week") and parts.parts.max() <= 53
    return parts.years * 100.0 + parts.parts if are_weeks else None


def _dates(text: pd.Series) -> pd.DatetimeIndex | None:
    if text.str.fullmatch(r"\d{1,2}[-./]\d{1,2}[-./]\d{4}( 0?0:00(:00)?)?").all():
        text = text.str.replace(r" .*", "", regex=True)
        slashed = text.str.replace(r"[-.]", "/", regex=True)
        day_first, month_first = _in_format(slashed, "%d/%m/%Y"), _in_format(slashed, "%m/%d/%Y")
        if day_first is None or month_first is None:
            return month_first if day_first is None else day_first
        if (day_first != month_first).any():
            raise DataError(
                f"The date {text[day_first != month_first].iloc[0]!r} could have the day or the month first. "
                "Write dates as 2001-12-31, give read_panel a date_format= such as '%d/%m/%Y', "
                "or convert the column with pandas.to_datetime."
            )
        return day_first
    text = text.str.extract(_OFFSET)["wall"].fillna(text)
    formats = ("ISO8601", *_NAMED_MONTHS)
    return next((dates for form in formats if (dates := _in_format(text, form)) is not None), None)


def _in_format(text: pd.Series, form: str) -> pd.DatetimeIndex | None:
    dates = pd.DatetimeIndex(pd.to_datetime(text, format=form, errors="coerce", utc=True))
    return None if dates.hasnans else dates.tz_localize(None)


def _numbered_waves(text: pd.Series) -> np.ndarray | None:
    parts = text.str.extract(r"^(\D+)(\d+)$")
    if parts.isna().any(axis=None) or parts[0].str.lower().str.strip().nunique() > 1:
        return None
    return parts[1].to_numpy(dtype=float)

"""What the spacing of a panel's times shows: its calendar, or that one lag could mean two things."""

import math
from fractions import Fraction

import numpy as np
import pandas as pd

DAY = 86400
MONDAY_TO_FRIDAY = "1111100"
_WORKING_WEEKS = (MONDAY_TO_FRIDAY, "1111110", "1111001", "1111101", "1111011", "1110011")
_LONGEST_HOLIDAY = 7  # working days, as for the lunar new year
_FEWEST_TIMES = 6  # fewer can look evenly spaced by chance


def common_step(readings: np.ndarray) -> float:
    """The longest step that divides every distance between two of these sorted times."""
    gaps = np.unique(np.diff(readings))
    if len(gaps) == 0:
        return 1.0
    if (gaps == np.round(gaps)).all():
        return float(math.gcd(*map(int, gaps)))
    # Fractional years come rounded, as 2001.083 for February.
    for parts in (*range(2, 13), 24, 52, 100, 365, 1000):
        ticks = (readings - readings[0]) * parts
        if np.abs(ticks - np.round(ticks)).max() < 0.01 and gaps[0] * parts > 0.5:
            return float(Fraction(math.gcd(*map(int, np.round(ticks))), parts))
    return float(gaps[0])


def seconds_of(times: pd.DatetimeIndex) -> np.ndarray:
    return times.to_numpy().astype("datetime64[s]").astype(np.int64)


def midnight_shift(times: pd.DatetimeIndex) -> int:
    """Seconds to add where summer time moves a daily reading to either side of midnight."""
    of_day = seconds_of(times) % DAY
    straddles = np.ptp(of_day) > DAY / 2 and np.ptp((of_day + 3600) % DAY) <= 3600
    # Two readings an hour apart are hours, not days.
    return 3600 if straddles and np.diff(np.unique(seconds_of(times))).min() > DAY / 2 else 0


def month_end_shift(times: pd.DatetimeIndex) -> int:
    """Seconds to add where periods end near a month's end, on either side, as 52/53-week years do."""
    days = np.unique(seconds_of(times) // DAY)
    early, late = times.day <= 10, times.day >= 20
    if not (early.any() and late.any() and (early | late).all()) or np.diff(days).min() < 25:
        return 0
    as_dated, moved = (
        np.unique((days - back).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64))
        for back in (0, 10)
    )
    is_better = len(moved) > len(as_dated) or _span(moved) < _span(as_dated)
    return -10 * DAY if len(moved) == len(days) and is_better else 0


def _span(readings: np.ndarray) -> float:
    return np.ptp(readings) / common_step(readings)


def clock_of(times: pd.DatetimeIndex) -> str:
    """What these distinct dates count: "second", "day", "week" or "month"."""
    if not times.normalize().is_unique:
        return "second"
    days = np.unique(seconds_of(times) // DAY)
    gaps = np.diff(days)
    if times.to_period("M").is_unique and not _count_weeks(times, gaps):
        return "month"
    weeks = np.diff((days + 3) // 7)
    # A holiday moves a weekly date by a day or two.
    is_weekly = len(days) >= _FEWEST_TIMES and np.median(gaps) == 7 and weeks.min() == 1 and (gaps % 7).any()
    return "week" if is_weekly and (weeks == np.round(gaps / 7)).all() else "day"


def _count_weeks(times: pd.DatetimeIndex, gaps: np.ndarray) -> bool:
    """Whether dates in different months are so many weeks apart, and not, say, each month's last Friday."""
    if len(gaps) < 2 or (gaps % 7).any() or gaps.min() >= 360:
        return False
    if (times.is_month_start | times.is_month_end).all():
        return False
    keep_to_the_month = gaps.min() >= 28 and np.ptp(times.day) <= 14
    return not keep_to_the_month or math.gcd(*gaps) == gaps.min()


def working_week(days: np.ndarray) -> str:
    """NumPy's mask of the weekdays that occur, if the others are a weekend. Otherwise empty."""
    weekdays = (days + 3) % 7
    mask = "".join("1" if weekday in weekdays else "0" for weekday in range(7))
    if mask not in _WORKING_WEEKS or np.median(np.diff(days)) > 1:
        return ""
    first, last = days[[0, -1]].astype("datetime64[D]")
    working = np.busday_count(first, last + 1, weekmask=mask)
    # Could the weekends be empty by chance, were they missed as often as the other days are?
    chance = ((working - len(days) + 1) / (working + 2)) ** (np.ptp(days) + 1 - working)
    return mask if chance < (0.01 if mask == MONDAY_TO_FRIDAY else 0.001) else ""


def holidays(days: np.ndarray, mask: str) -> tuple[int, ...]:
    """The working days without a row that are public holidays, or short closures that come year after year."""
    every = np.arange(days[0], days[-1] + 1)
    working = every[np.is_busday(every.astype("datetime64[D]"), weekmask=mask)]
    closed = np.setdiff1d(working, days)
    _, closure, lengths = np.unique(np.searchsorted(days, closed), return_inverse=True, return_counts=True)
    closed = closed[lengths[closure] <= _LONGEST_HOLIDAY]
    if len(closed) == 0:
        return ()
    is_public = _are_public_holidays(pd.DatetimeIndex(closed.astype("datetime64[D]")))
    others = closed[~is_public]
    recur = len(others) > 0 and np.ptp(others) >= 360 and len(closed) < 0.1 * len(working)
    return tuple((closed if recur else closed[is_public]).tolist())


def _are_public_holidays(dates: pd.DatetimeIndex) -> np.ndarray:
    from pandas.tseries.holiday import EasterMonday, GoodFriday, USFederalHolidayCalendar

    span = dates[0], dates[-1]
    movable = (
        USFederalHolidayCalendar()
        .holidays(*span)
        .append([GoodFriday.dates(*span), EasterMonday.dates(*span)])
    )
    month_and_day = dates.month * 100 + dates.day
    return dates.isin(movable) | (month_and_day >= 1224) | np.isin(month_and_day, (101, 102, 501))


def are_nearly_even(periods: np.ndarray) -> bool:
    """Half-months and four-week periods: many steps apart, and never so far as to leave room for another."""
    gaps = np.diff(periods)
    return len(periods) >= _FEWEST_TIMES and gaps.min() > 1 and gaps.max() <= 1.4 * gaps.min()


def usual_distance(periods: np.ndarray) -> float:
    """The steps from one time to the next, where nearly all are about that far apart. Otherwise 1."""
    if len(periods) < _FEWEST_TIMES:
        return 1.0
    gaps = np.diff(periods)
    return float(np.median(gaps)) if _share_alike(gaps, 0.25) >= 0.8 and (gaps == 1).mean() < 0.1 else 1.0


def regular_break(periods: np.ndarray) -> int | None:
    """Where like runs of times alternate with like breaks, the position of the time before the first break."""
    gaps = np.diff(periods)
    longer = gaps[gaps > gaps.min(initial=np.iinfo(gaps.dtype).max)]
    if len(longer) < 2:
        return None
    # Stray short gaps must not hide the long breaks, nor weekends the nights.
    for shortest in (0.8 * longer.max(), np.median(longer), longer.min()):
        breaks = np.flatnonzero(gaps >= max(shortest, longer.min()))
        runs = periods[np.append(breaks, -1)] - periods[np.append(0, breaks + 1)]
        if len(breaks) == 2:
            is_regular = gaps[breaks].min() > 2 and runs.min() > 0 and _share_alike(runs) == 1
        else:
            usual = np.median(runs[1:-1]) if len(breaks) > 2 else 0
            is_regular = usual > 0 and _share_alike(runs[1:-1]) >= 0.75 and runs[[0, -1]].max() <= 1.1 * usual
        if is_regular and _share_alike(gaps[breaks]) > 0.6:
            return int(breaks[0])
    return None


def _share_alike(lengths: np.ndarray, tolerance: float = 0.05) -> float:
    return float((np.abs(lengths - np.median(lengths)) <= tolerance * np.median(lengths)).mean())


def restart(numbers: np.ndarray) -> int | None:
    """In codes such as 9611, 9612, 9701, the position of the number after which the last digits start again."""
    are_years = numbers[0] >= 1000 and numbers[-1] <= 2200
    if are_years or len(numbers) < 2 or (numbers != np.round(numbers)).any():
        return None
    for base in (10, 100):
        cycles, parts = np.divmod(numbers, base)
        top = parts.max()
        turns = np.flatnonzero((np.diff(cycles) == 1) & (parts[:-1] >= top - 1) & (parts[1:] <= 1))
        is_counted = (np.diff(numbers) == 1).mean() >= 0.5
        if cycles[0] >= 1 and top <= 0.6 * base and is_counted and len(turns) == np.ptp(cycles) > 0:
            return int(turns[0])
    return None

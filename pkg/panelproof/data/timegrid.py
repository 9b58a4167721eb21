"""The evenly spaced clock on which lags, gaps and forecast horizons are counted."""

import contextlib
import datetime
import numbers
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from panelproof.data import spacing
from panelproof.data.calendar import (
    Times,
    may_run_backwards,
    names_a_day,
    packed_dates,
    read_times,
    utc_offsets,
    year_parts,
    zone_of,
)
from panelproof.data.spacing import DAY, common_step, seconds_of
from panelproof.errors import DataError, OptionError, check_choice, counted, listing

Step = str | float | datetime.timedelta | Sequence[Any] | None

_MONTHS_IN = {"year": 12, "quarter": 3, "month": 1}
_SECONDS_IN = {"hour": 3600, "minute": 60, "second": 1}
_NAMED_STEPS = (*_MONTHS_IN, "week", "day", "business day", *_SECONDS_IN)
_BEFORE_ANY_DATE = np.datetime64("0001-01-01")
# Keeps unit x period keys exact in a double, for any number of units that fits in memory.
MAX_PERIODS = 10**8


@dataclass(frozen=True)
class TimeGrid:
    """Period 0 is the panel's first time, and period p lies p steps after it.

    Saved fits hold grids, so a new field needs a default under which they read times as they did.
    """

    clock: str  # what is counted: "number", "label", "second", "day", "week", or one of _MONTHS_IN
    origin: float = 0.0
    step: float = 1.0
    waves: tuple[Any, ...] = ()  # where given, these readings are consecutive whatever their spacing
    # The panel's own times, where only all of them together show how one is read: 02/03/2001, 200102.
    spelt: tuple[Any, ...] = field(default=(), repr=False, compare=False)
    counts: str = ""  # what the 2 in the panel's own 2001-2 or 200102 counts
    zone: datetime.tzinfo | None = None
    local: bool = False  # whether times with an offset from UTC are counted by the clock on the wall
    shift: int = 0  # seconds that move each date into the day or month that it stands for
    workdays: str = ""  # NumPy's mask of the weekdays that count, where not all do
    holidays: tuple[int, ...] = field(default=(), repr=False)  # in days from 1970
    pace: float = 0.0  # the mean distance between waves that are nearly even, which later ones keep
    doubt: str = ""  # why the times do not show what one step is, and the remedy
    ordered: bool = True  # False where they do not even show their order

    def require_step(self, purpose: str) -> None:
        """Refuse whatever counts steps, where the step is only a guess."""
        if self.doubt:
            raise DataError(f"{purpose} needs the panel's time step, which is not clear. {self.doubt}")

    def position(self, value: Any) -> float:
        """Where one time value lies, in periods; fractional between two of them."""
        grid = self if names_a_day(value) else replace(self, shift=0)
        return float(grid._positions(pd.Index([value]))[0])

    def is_after(self, time: Any, limit: Any) -> bool:
        """Whether a time is dated after a limit that names a day or a moment. A day includes its hours."""
        if self.clock in ("label", "number") or not (names_a_day(time) and names_a_day(limit)):
            return False
        given = [pd.Index([value]) for value in (time, limit)]
        in_utc = not any(np.isnan(utc_offsets(value)[0]) for value in given)
        exact = replace(self, clock="second", shift=0, local=not in_utc, workdays="")
        moment, end = (exact._read(value)[0] for value in given)
        is_whole_day = self.clock != "second" and replace(exact, local=True)._read(given[1])[0] % DAY == 0
        return bool(moment >= end + DAY if is_whole_day else moment > end)

    def times_at(self, periods: np.ndarray) -> pd.Index | None:
        """A number or a date within each of these periods, also past the panel's end. None for waves."""
        if self.waves or self.doubt:
            return None
        if self.workdays:
            first = np.datetime64(int(self.origin), "D")
            return pd.DatetimeIndex(np.busday_offset(first, periods, "forward", busdaycal=self._open_days()))
        starts = self._starts(self.origin + self.step * np.asarray(periods))
        if self.clock == "second" and not self.local and (self.zone or self._has_offsets()):
            return starts.tz_localize("UTC").tz_convert(self.zone or "UTC")
        return starts + pd.Timedelta(days=27) if self.shift < 0 else starts

    def periods(self, values: pd.Index) -> np.ndarray:
        """The period of each distinct time value."""
        positions = self._positions(values)
        whole = np.round(positions)
        if (off := np.abs(positions - whole) > 0.01).any():
            raise DataError(
                f"The time {values[off][0]} falls between the panel's periods, which are {self} apart. "
                'Give another step=, or step="waves".'
            )
        if np.abs(whole).max(initial=0) > MAX_PERIODS:
            raise DataError(
                f"The times span over {MAX_PERIODS:,} steps of {self}. "
                'Give a longer step=, such as "day" or "year", or step="waves".'
            )
        return whole.astype(np.int64)

    def __str__(self) -> str:
        if self.waves:
            return "1 wave"
        if self.clock == "number":
            return f"{self.step:g}"
        if self.workdays:
            skipped = f", skipping {counted(len(self.holidays), 'holiday')}" if self.holidays else ""
            return f"1 business day{skipped}"
        for name, size in {"month": _MONTHS_IN, "second": _SECONDS_IN}.get(self.clock, {}).items():
            if self.step % size == 0:
                return counted(int(self.step // size), name)
        return counted(int(self.step), self.clock)

    def _positions(self, values: pd.Index) -> np.ndarray:
        if self.clock == "label":
            found = pd.Index(self.waves).get_indexer(values)
            if (found < 0).any():
                raise DataError(f"The time {values[found < 0][0]!r} is none of {listing(self.waves)}.")
            return found.astype(float)
        return self._on_grid(self._read(values))

    def _on_grid(self, readings: np.ndarray) -> np.ndarray:
        if self.workdays:
            days, calendar = _as_days([*readings, self.origin]), self._open_days()
            before = np.busday_count(_BEFORE_ANY_DATE, days, busdaycal=calendar)
            return (before - before[-1] - np.where(np.is_busday(days, busdaycal=calendar), 0, 0.5))[:-1]
        if not self.waves:
            return (readings - self.origin) / self.step
        known = np.array(self.waves)
        if self.pace:
            beyond = (readings - readings.clip(known[0], known[-1])) / self.pace
            return np.interp(readings, known, np.arange(len(known))) + np.round(beyond)
        # A time beyond the known waves is the next wave, however far off it lies.
        later, earlier = np.unique(readings[readings > known[-1]]), np.unique(readings[readings < known[0]])
        marks = np.concatenate([earlier, known, later])
        return np.interp(readings, marks, np.arange(len(marks)) - len(earlier))

    def calendar(self, values: pd.Index) -> pd.Index:
        """Time values as plain numbers, or as the dates on which their periods start."""
        return self._starts(self._read(values))

    def _starts(self, readings: np.ndarray) -> pd.Index:
        if self.clock == "number":
            return pd.Index(readings)
        ticks = readings.astype(np.int64)
        if self.clock in _MONTHS_IN:
            return pd.DatetimeIndex((ticks * _MONTHS_IN[self.clock] - 1970 * 12).astype("datetime64[M]"))
        seconds = {"second": ticks, "day": ticks * DAY, "week": (ticks * 7 - 3) * DAY}[self.clock]
        return pd.DatetimeIndex(seconds.astype("datetime64[s]"))

    def _open_days(self) -> np.busdaycalendar:
        return np.busdaycalendar(self.workdays, _as_days(self.holidays))

    def _has_offsets(self) -> bool:
        return bool(self.spelt) and not np.isnan(utc_offsets(pd.Index(self.spelt[:1], dtype=object))[0])

    def _read(self, values: pd.Index) -> np.ndarray:
        if self.spelt and not (self.clock != "number" and _are_years(values)):
            known = pd.Index(self.spelt, dtype=object)
            together = known.append(values.astype(object)).unique().infer_objects()
            with contextlib.suppress(DataError):  # they may be spelt in another way, and are then read alone
                return self._read_as(together, self.counts)[together.get_indexer(values)]
        counts_weeks = self.clock == "week" or (self.clock == "day" and self.step % 7 == 0)
        parts = year_parts(values) if counts_weeks else None
        return self._read_as(values, parts.counts("week") if parts else "")

    def _read_as(self, values: pd.Index, counts: str) -> np.ndarray:
        times = read_times(values, counts)
        if isinstance(times, np.ndarray) and self.clock != "number":
            if _are_years(values):  # set against dates, a bare year means the whole of that year
                times = pd.DatetimeIndex([pd.Timestamp(int(year), 12, 31, 23, 59, 59) for year in times])
            else:
                times = packed_dates(times, counts)
        if times is None or isinstance(times, np.ndarray) != (self.clock == "number"):
            expected = "numbers" if self.clock == "number" else "dates"
            raise DataError(
                f"The panel's times are {expected}, and {values[0]!r} is not one. Write it as they are."
            )
        if isinstance(times, np.ndarray):
            return times
        seconds = self._seconds(values, times) + self.shift
        if self.clock in _MONTHS_IN:
            months = seconds.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64) + 1970 * 12
            return (months // _MONTHS_IN[self.clock]).astype(float)
        # 1970-01-01 was a Thursday, and weeks start on Monday.
        ticks = {"second": seconds, "day": seconds // DAY, "week": (seconds // DAY + 3) // 7}
        return ticks[self.clock].astype(float)

    def _seconds(self, values: pd.Index, local_times: pd.DatetimeIndex) -> np.ndarray:
        """From 1970, on the panel's clock. A time that names no zone is in the panel's."""
        wall, offsets = seconds_of(local_times), utc_offsets(values)
        if self.zone:
            # Of an hour that summer time repeats, the first is meant.
            zoned = local_times.tz_localize(self.zone, np.ones(len(wall), dtype=bool), "shift_backward")
            utc = np.where(np.isnan(offsets), seconds_of(zoned.tz_convert(None)), wall - offsets)
            moments = pd.to_datetime(utc.astype(np.int64), unit="s", utc=True)
            return seconds_of(moments.tz_convert(self.zone if self.local else "UTC").tz_localize(None))
        if self.local or (self.clock != "second" and zone_of(values)):
            return wall
        order = np.argsort(wall, kind="stable")
        nearest = pd.Series(offsets[order], index=order).ffill().bfill().fillna(0).sort_index()
        return wall - nearest.to_numpy(dtype=np.int64)


def declared_order(times: pd.Series) -> list[Any] | None:
    """The categories of an ordered categorical."""
    return list(times.cat.categories) if getattr(times.dtype, "ordered", False) else None


def infer_grid(values: pd.Index, step: Step, name: str, order: Sequence[Any] | None = None) -> TimeGrid:
    """The grid for these distinct times. `order` is that of an ordered categorical."""
    if step is not None and not isinstance(step, str | numbers.Real | datetime.timedelta):
        waves = tuple(step) if isinstance(step, Iterable) else ()
        if not waves or len(set(waves)) < len(waves):
            raise OptionError(
                f"step={step!r} must be a number, a name such as 'year', or list each time once."
            )
        return TimeGrid("label", waves=waves)
    if isinstance(step, str):
        step = check_choice("step", step, ("waves", *_NAMED_STEPS))
    if order is None:
        return _grid_of(values, step, name)
    if _run_forwards(pd.Index(order), values):
        grid = _grid_of(values, step, name)
        if not grid.doubt:
            return grid
    if step not in (None, "waves", 1):
        raise OptionError(
            f"Column {name!r} has a declared order that is not that of numbers or dates, so step={step!r} "
            "has no meaning. Leave it out, or remove the order."
        )
    return TimeGrid("label", waves=tuple(label for label in order if step != "waves" or label in values))


def _run_forwards(order: pd.Index, seen: pd.Index) -> bool:
    """Whether the labels spell times in their declared order, and so can also show the distances."""
    for labels in (order, order[order.isin(seen)]):
        with contextlib.suppress(DataError):
            if (times := read_times(labels)) is not None:
                return bool((times[1:] > times[:-1]).all())
    return False


def _grid_of(values: pd.Index, step: Step, name: str) -> TimeGrid:
    parts = year_parts(values)
    counts = parts.counts(step) if parts else ""
    times = read_times(values, counts)
    if times is None:
        raise DataError(
            f"Column {name!r} holds {listing(_odd_ones_first(values), 4)}, which are not all years, dates, "
            "quarters or numbered waves. Correct them, give read_panel their date_format=, "
            "or give their order, as in step=['before', 'after']."
        )
    if isinstance(times, np.ndarray):
        if not np.isfinite(times).all():
            raise DataError(f"Column {name!r} holds an infinite time. Remove those rows.")
        if not isinstance(step, numbers.Real) and (dates := packed_dates(times, counts)) is not None:
            times = dates
    grid = _choose_clock(times, step)
    is_plain = values.dtype.kind in "mM" or (grid.clock == "number" and values.dtype.kind in "biuf")
    grid = replace(grid, spelt=() if is_plain else tuple(values), counts=counts, zone=zone_of(values))
    if grid.clock == "second":
        grid = _local_or_utc(grid, values)
    readings, first = np.unique(grid._read_as(values, counts), return_index=True)
    grid = replace(grid, origin=float(readings[0]))
    if step == "waves":
        return replace(grid, waves=tuple(readings.tolist()))
    if step is not None:
        return grid
    grid = _with_inferred_step(grid, readings)
    if parts and grid.clock != "number" and parts.end_early(counts):
        return _in_doubt(
            grid,
            f"In {name!r}, a year ends at {values[parts.parts.argmax()]}, which as a {counts.split()[-1]} "
            "is not its last.",
            counts.split()[-1],
        )
    return _checked(grid, values[first], readings, name)


def _with_inferred_step(grid: TimeGrid, readings: np.ndarray) -> TimeGrid:
    grid = replace(grid, step=common_step(readings))
    if grid.clock not in ("day", "second"):
        return grid
    ticks = readings.astype(np.int64)
    if grid.clock == "day" and (workdays := spacing.working_week(ticks)):
        return replace(grid, workdays=workdays, holidays=spacing.holidays(ticks, workdays))
    if spacing.are_nearly_even((ticks - ticks[0]) // int(grid.step)):
        return replace(grid, waves=tuple(readings.tolist()), pace=float(np.diff(readings).mean()))
    return grid


def _checked(grid: TimeGrid, times: pd.Index, readings: np.ndarray, name: str) -> TimeGrid:
    """The grid, in doubt if its step leaves periods regularly empty. The times are in order."""
    if grid.clock == "number" and may_run_backwards(times, readings):
        doubt = (
            f"The numbers in {name!r} put {times[0]} first and {times[-1]} last, which may not be their order. "
            "List the times in order as the panel's step=, or make the column an ordered categorical."
        )
        return replace(grid, doubt=doubt, ordered=False)
    periods = np.round(grid._on_grid(readings)).astype(np.int64)
    at = spacing.restart(readings) if grid.clock == "number" else None
    at = spacing.regular_break(periods) if at is None else at
    # Years and months are steps in their own right, however few are observed.
    too_fine = {"number": 20, "day": 5, "second": 5}.get(grid.clock, np.inf)
    if at is None and spacing.usual_distance(periods) >= too_fine:
        at = int(np.argmax(np.diff(periods) > 1))
    if at is None:
        return grid
    cause = (
        f"In steps of {grid}, {name!r} regularly has periods in which no unit is observed, "
        f"as between {times[at]} and {times[at + 1]}."
    )
    return _in_doubt(grid, cause.replace(" 00:00:00", ""), _as_option(grid))


def _in_doubt(grid: TimeGrid, cause: str, step: object) -> TimeGrid:
    remedy = (
        f"Give the panel step='waves' if its times follow one another, or step={step!r} if these are gaps."
    )
    return replace(grid, doubt=f"{cause} {remedy}")


def _as_option(grid: TimeGrid) -> object:
    """The step= that asks for this grid's step."""
    if grid.clock == "number":
        return int(grid.step) if grid.step.is_integer() else grid.step
    if grid.workdays:
        return "business day"
    if grid.clock == "second":
        named = [name for name, seconds in _SECONDS_IN.items() if seconds == grid.step]
        return named[0] if named else datetime.timedelta(seconds=grid.step)
    sizes = {"month": _MONTHS_IN, "day": {"week": 7, "day": 1}}.get(grid.clock, {grid.clock: 1})
    return next(name for name, size in sizes.items() if grid.step % size == 0)


def _odd_ones_first(values: pd.Index) -> pd.Index:
    """A stray 'n.d.' among a hundred years must be among the few values that a message shows."""
    shapes = pd.Series(values.map(str)).str.replace(r"\d", "0", regex=True)
    return values[np.argsort(shapes.map(shapes.value_counts()).to_numpy(), kind="stable")]


def _choose_clock(times: Times, step: Step) -> TimeGrid:
    if isinstance(step, numbers.Real):
        if not isinstance(times, np.ndarray) or not step > 0:
            raise OptionError(
                f"step={step!r} must be positive, and for dates one of {listing(_NAMED_STEPS, 9)}."
            )
        return TimeGrid("number", step=float(step))
    if isinstance(times, np.ndarray):
        if step not in (None, "waves", "year"):
            raise OptionError(f"step={step!r} needs dates, but the times are numbers. Give step a number.")
        return TimeGrid("number")
    if isinstance(step, datetime.timedelta) or step in _SECONDS_IN:
        seconds = step.total_seconds() if isinstance(step, datetime.timedelta) else _SECONDS_IN[str(step)]
        if seconds < 1 or seconds % 1:
            raise OptionError(f"step={step!r} must be a positive, whole number of seconds.")
        return TimeGrid("second", step=float(seconds))
    is_named = step not in (None, "waves")
    times, shift = times.unique(), spacing.midnight_shift(times)
    if not is_named or step in _MONTHS_IN:
        shift += spacing.month_end_shift(times + pd.Timedelta(seconds=shift))
    clock = str(step) if is_named else spacing.clock_of(times + pd.Timedelta(seconds=shift))
    if clock == "business day":
        days = np.unique((seconds_of(times) + shift) // DAY)
        workdays = spacing.working_week(days) or spacing.MONDAY_TO_FRIDAY
        return TimeGrid("day", local=True, shift=shift, workdays=workdays)
    if shift < 0 and clock not in _MONTHS_IN:
        shift = spacing.midnight_shift(times)
    return TimeGrid(clock, local=clock != "second", shift=shift)


def _local_or_utc(grid: TimeGrid, values: pd.Index) -> TimeGrid:
    """Over a change to summer time, hours run evenly in UTC, but shifts at 6, 14 and 22 by the local clock."""
    local = replace(grid, local=True)
    in_utc, on_wall = (np.unique(each._read_as(values, "")) for each in (grid, local))
    return local if len(on_wall) == len(in_utc) and common_step(on_wall) > common_step(in_utc) else grid


def _are_years(values: pd.Index) -> bool:
    return all(re.fullmatch(r"[1-9]\d{3}(\.0)?", str(value).strip()) for value in values)


def _as_days(days: Sequence[float]) -> np.ndarray:
    return np.array(days, dtype=np.int64).astype("datetime64[D]")

"""When each unit's treatment starts, from a column of 0 and 1 or from one of first treated times."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from panelproof.data.coding import encode
from panelproof.data.frames import column, kind_of
from panelproof.data.panel import Panel
from panelproof.errors import DataError, LimitError, counted, listing
from panelproof.estimators.did.records import MAX_GRID, MAX_PERIODS
from panelproof.formula.columns import numbers_of
from panelproof.formula.model import spell_level
from panelproof.results.cautions import Caution


def require_panel(data: object, estimator: str) -> Panel:
    if not isinstance(data, Panel):
        raise DataError(f"{estimator} follows units through time. Pass pp.Panel(data, unit=..., time=...).")
    data.keys.grid.require_step("Event time")
    return data


class Layout:
    """The place of each of a panel's rows in an array of periods by units."""

    def __init__(self, panel: Panel) -> None:
        self.keys = keys = panel.keys
        self.periods = keys.times.index.to_numpy()
        self.shape = (len(self.periods), len(keys.units))
        if self.shape[0] > MAX_PERIODS or self.shape[0] * self.shape[1] > MAX_GRID:
            raise LimitError(
                f"The panel has {self.shape[1]:,} units and {self.shape[0]:,} periods; the limits are "
                f"{MAX_PERIODS:,} periods and {MAX_GRID:,} for their product. Aggregate to longer periods."
            )
        if self.periods[-1] == len(self.periods) - 1 and self.periods[0] == 0:
            self._places = keys.periods * np.int64(self.shape[1])
        else:
            self._places = np.searchsorted(self.periods, keys.periods) * self.shape[1]
        self._places += keys.unit_codes

    def spread(self, values: np.ndarray, empty: float, used: np.ndarray | None = None) -> np.ndarray:
        """`values` has one for each row, or for each that is `used`."""
        wide = np.full(self.shape, empty, dtype=values.dtype)
        wide.ravel()[self._places if len(values) == len(self._places) else self._places[used]] = values
        return wide

    def name_units(self, chosen: np.ndarray) -> str:
        names = [spell_level(unit) for unit in self.keys.units[chosen][:5]]
        rest = int(np.count_nonzero(chosen)) - len(names)
        more = f" and {rest:,} more" if rest else ""
        return f"{counted(len(names) + rest, 'unit')} ({listing(names, 5)}{more})"

    def name_time(self, period: int) -> str:
        if period in self.keys.times.index:
            return spell_level(self.keys.times[period])
        times = self.keys.grid.times_at(np.array([period]))
        return f"period {period}" if times is None else spell_level(times[0])


class Timing(NamedTuple):
    onsets: np.ndarray  # of units, in periods; infinite for the never treated
    known: np.ndarray | None  # periods by units: whether the status is given; None if it always is
    cautions: tuple[Caution, ...]
    undated: np.ndarray | None = (
        None  # of units: whether a gap just before the first treated row hides the onset
    )


def from_indicator(layout: Layout, values: pd.Series) -> Timing:
    remedy = (
        "It must be 1 in a unit's treated periods and 0 in the others. For first treated times, use cohort=."
    )
    if kind_of(values) == "category":
        raise DataError(f"The treatment {values.name!r} is not numeric. {remedy}")
    numbers = numbers_of(values)
    is_on, is_off = numbers == 1, numbers == 0
    if len(others := numbers[~(is_on | is_off)]) and not np.isnan(others).all():
        raise DataError(f"The treatment {values.name!r} holds {np.nanmax(others):g}. {remedy}")
    status = layout.spread(is_on.view(np.int8) - is_off.view(np.int8), 0)
    onsets = np.full(layout.shape[1], np.inf)
    started, stopped, after_gap, was_off = np.zeros((4, layout.shape[1]), dtype=bool)
    for period, now in zip(layout.periods, status, strict=True):
        starting = (now > 0) & ~started
        onsets[starting] = period
        after_gap |= starting & ~was_off
        was_off = now < 0
        stopped |= started & was_off
        started |= starting
    if stopped.any():
        raise DataError(
            f"The treatment {values.name!r} switches off again in {layout.name_units(stopped)}. These methods "
            "need one that stays on. Drop those units, or give cohort= for the effect of having been treated."
        )
    return Timing(onsets, status != 0, (), after_gap & (status < 0).any(axis=0))


def from_cohorts(layout: Layout, values: pd.Series) -> Timing:
    coded = encode(values)
    codes = layout.spread(coded.codes, -1)
    of_units = codes.max(axis=0)
    if (varies := ((codes != of_units) & (codes >= 0)).any(axis=0)).any():
        raise DataError(
            f"The cohort {values.name!r} changes within {layout.name_units(varies)}. It must be a unit's first "
            "treated time in all its rows. For a column of 0 and 1, use treated=."
        )
    is_zero = np.array([spell_level(label) == "0" for label in coded.labels] + [False])
    onsets = np.array([_onset(layout, label, values.name) for label in coded.labels] + [np.inf])
    first, last = layout.periods[[0, -1]]
    cautions = []
    if is_zero.any() and not first <= onsets[is_zero][0] <= last:
        onsets[is_zero] = np.inf
    elif is_zero.any() and not (onsets[of_units] > last).any():
        remedy = "Leave the cohort empty for units that are never treated, or use treated=."
        if onsets[is_zero][0] == first:
            raise DataError(
                f"A cohort of 0 in {values.name!r} may mean never treated, or treated from the panel's first "
                f"time, which is 0. {remedy}"
            )
        message = f"A cohort of 0 was read as treated from time 0, which is in the panel. {remedy}"
        cautions.append(Caution(message, is_warned=True))
    return Timing(onsets[of_units], None, tuple(cautions))


def _onset(layout: Layout, label: object, name: object) -> float:
    """The first period that is not before this time."""
    spelt = spell_level(label)
    if spelt.casefold() in ("inf", "never"):
        return np.inf
    try:
        position = layout.keys.grid.position(label)
    except DataError as error:
        if spelt == "0":
            return np.inf
        raise DataError(
            f"The cohort {name!r} must hold times, and be empty if never treated. {error}"
        ) from None
    return float(np.ceil(position - 0.01))


def read_timing(layout: Layout, frame: pd.DataFrame, treated: str | None, cohort: str | None) -> Timing:
    if treated is not None:
        return from_indicator(layout, column(frame, treated))
    return from_cohorts(layout, column(frame, str(cohort)))

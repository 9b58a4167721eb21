"""The unit and the period of each row, checked to identify it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from panelproof.data.coding import Coded, encode
from panelproof.data.frames import column
from panelproof.data.timegrid import Step, TimeGrid, declared_order, infer_grid
from panelproof.errors import DataError, counted, listing


class RepeatedKeysError(DataError):
    """Some rows share a unit and a time."""

    example: dict[str, str] | None = None  # a filter that would tell them apart


@dataclass(frozen=True, eq=False)
class Keys:
    """Row i belongs to `units[unit_codes[i]]`, and lies `periods[i]` steps along `grid`."""

    unit_codes: np.ndarray
    units: pd.Index
    periods: np.ndarray
    grid: TimeGrid
    times: pd.Series  # the user's time value of each period that occurs, indexed by period

    @cached_property
    def order(self) -> np.ndarray:
        """Row positions by unit and then period: the same rows in the same order, however they came."""
        return np.argsort(self.cells(), kind="stable")

    def cells(self) -> np.ndarray:
        first, last = self.times.index[[0, -1]]
        return self.unit_codes * np.int64(last - first + 1) + (self.periods - first)


def build_keys(frame: pd.DataFrame, unit: str, time: str, step: Step | TimeGrid) -> Keys:
    if len(frame) == 0:
        raise DataError("The data have no rows.")
    time_values = column(frame, time)
    units, times = _encode_complete(column(frame, unit)), _encode_complete(time_values)
    order = declared_order(time_values)
    grid = step if isinstance(step, TimeGrid) else infer_grid(times.labels, step, time, order)
    periods = grid.periods(times.labels)
    by_period = pd.Series(times.labels, index=periods, name=time).sort_index()
    keys = Keys(
        units.codes, units.labels, periods[times.codes], grid, by_period[~by_period.index.duplicated()]
    )
    _refuse_repeats(frame, unit, time, keys.cells())
    return keys


def joint_units(frame: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Each row's combination of these columns as one label, such as FRA_DEU."""
    codes, labels = np.zeros(len(frame), dtype=np.int64), np.array([""], dtype=object)
    for at, name in enumerate(names if len(frame) else ()):
        part = _encode_complete(column(frame, name))
        # 7 and 7.0 are one label.
        spelt = np.array(
            [str(int(x) if isinstance(x, float) and x.is_integer() else x) for x in part.labels], object
        )
        codes, cells = pd.factorize(codes * len(spelt) + part.codes)
        labels = labels[cells // len(spelt)] + ("_" if at else "") + spelt[cells % len(spelt)]
    if (repeated := pd.Index(labels).duplicated()).any():
        raise DataError(
            f"Two units would both be labelled {labels[repeated][0]!r}. Replace the underscores in {listing(names)}."
        )
    return labels[codes]


def _encode_complete(values: pd.Series) -> Coded:
    coded = encode(values)
    if coded.codes.min() < 0:
        blank = np.flatnonzero(coded.codes < 0)
        raise DataError(
            f"Column {values.name!r} is empty in {counted(len(blank), 'row')}, first at index "
            f"{values.index[blank[0]]}. Every row needs a unit and a time: fill them in or drop those rows."
        )
    return coded


def _refuse_repeats(frame: pd.DataFrame, unit: str, time: str, cells: np.ndarray) -> None:
    if (cells[1:] > cells[:-1]).all():
        return
    ranked = np.sort(cells)
    repeated = ranked[1:][ranked[1:] == ranked[:-1]]
    if len(repeated) == 0:
        return
    clashing = np.flatnonzero(cells == repeated[0])
    start = (
        f"{unit} + {time} does not identify rows: {counted(len(repeated), 'repeat')}, first "
        f"({frame[unit].iloc[clashing[0]]}, {frame[time].iloc[clashing[0]]})."
    )
    if len(spellings := frame[time].iloc[clashing].unique()) > 1:
        raise RepeatedKeysError(
            f"{start} The times {listing(spellings, 2)} fall in one period; "
            "give a shorter step=, or aggregate to one row for each."
        )
    involved = np.flatnonzero(np.isin(cells, repeated[:2000]))
    others = frame.iloc[involved].drop(columns=[unit, time])
    names = _telling_columns(others, cells[involved])
    if not names:
        raise RepeatedKeysError(f"{start} They are exact copies; remove them, as with drop_duplicates().")
    if others[names[0]].dtype.kind == "f":
        raise RepeatedKeysError(
            f"{start} They differ only in values, such as {names[0]}; keep or aggregate to one row for each."
        )
    error = RepeatedKeysError(
        f"{start} They differ in {' and '.join(names)}; filter on {'it' if len(names) == 1 else 'them'}."
    )
    error.example = {name: str(others[name].dropna().iloc[0]) for name in names}
    raise error


def _telling_columns(others: pd.DataFrame, cells: np.ndarray) -> list[str]:
    """The few columns that tell rows with one key apart: labels first, then counts, then measurements."""
    coded = {
        str(name): pd.factorize(held.astype(str), use_na_sentinel=False)[0] for name, held in others.items()
    }
    kinds = {str(name): held.dtype.kind for name, held in others.items()}
    groups, names = pd.factorize(cells)[0], list[str]()
    while True:
        split = {name: pd.factorize(groups * len(groups) + codes)[0] for name, codes in coded.items()}
        ranks = {
            name: (
                kinds[name] == "f",
                kinds[name] in "iu" and coded[name].max() > 20,
                -parts.max(),
                coded[name].max(),
            )
            for name, parts in split.items()
            if parts.max() > groups.max()
        }
        best = min(ranks, key=ranks.__getitem__, default=None)
        if best is None or (names and any(ranks[best][:2])):
            return names
        groups, names = split[best], [*names, best]

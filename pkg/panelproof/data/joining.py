"""Two panels side by side, whatever codes they give their countries and however they write their times."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from panelproof.data.coding import has_long_ids, with_room_for_gaps
from panelproof.data.countries import mostly_countries, to_iso3
from panelproof.data.timegrid import Step, TimeGrid
from panelproof.errors import DataError, check_choice, counted, listing

if TYPE_CHECKING:
    from panelproof.data.panel import Panel

_PERIODS = {12: "Y", 3: "Q", 1: "M"}
_FREQUENCY_NAMES = {
    "Y": "years",
    "Q": "quarters",
    "M": "months",
    "W": "weeks",
    "D": "days",
    "s": "times of day",
}


@dataclass(frozen=True, eq=False, repr=False)
class JoinReport:
    """What a join matched. Units and times are spelt as in the panel that has them."""

    matched: int  # rows in both panels
    unmatched: pd.DataFrame  # side ("left" or "right"), unit and time of each row in only one panel
    left_only_units: tuple[object, ...]
    right_only_units: tuple[object, ...]
    left_only_times: tuple[object, ...]
    right_only_times: tuple[object, ...]

    def __repr__(self) -> str:
        sides = self.unmatched["side"].value_counts()
        lines = [
            f"Joined: {counted(self.matched, 'row')} matched, {sides.get('left', 0):,} only on the left, "
            f"{sides.get('right', 0):,} only on the right."
        ]
        for noun, side, alone in (
            ("unit", "left", self.left_only_units),
            ("unit", "right", self.right_only_units),
            ("time", "left", self.left_only_times),
            ("time", "right", self.right_only_times),
        ):
            if alone:
                lines.append(f"{counted(len(alone), noun)} only on the {side}: {listing(alone)}.")
        return "\n".join(lines)


def join(left: "Panel", right: "Panel", how: str, suffix: str) -> "Panel":
    how = check_choice("how", how, ("outer", "inner", "left"))
    if not isinstance(right, type(left)):
        raise DataError(f"Expected a Panel to join, not {type(right).__name__}. Wrap it in pp.Panel first.")
    (left_units, right_units), recoded = _common_units(left, right)
    left_times, right_times = _common_times(left, right)
    units, times = left_units.append(right_units).unique(), left_times.append(right_times).unique()
    left_cells = _cells(left, units.get_indexer(left_units), times.get_indexer(left_times), len(times))
    right_cells = _cells(right, units.get_indexer(right_units), times.get_indexer(right_times), len(times))
    partner = right_cells.get_indexer(left_cells)
    right_alone = np.flatnonzero(~right_cells.isin(left_cells))
    report = JoinReport(
        int((partner >= 0).sum()),
        _unmatched(_keys(left, np.flatnonzero(partner < 0), "left"), _keys(right, right_alone, "right")),
        tuple(left.keys.units[~left_units.isin(right_units)]),
        tuple(right.keys.units[~right_units.isin(left_units)]),
        tuple(left.keys.times[~left_times.isin(right_times)]),
        tuple(right.keys.times[~right_times.isin(left_times)]),
    )
    if not report.matched:
        raise DataError(f"The panels have no row in common. Check how they write units and times.\n{report}")

    left_rows = np.flatnonzero(partner >= 0) if how == "inner" else np.arange(len(left))
    added = right_alone if how == "outer" else right_alone[:0]
    cells = np.concatenate([left_cells[left_rows], right_cells[added]])
    frame = _rows(left.data, np.concatenate([left_rows, np.full(len(added), -1)]))
    others = _rows(
        right.data.drop(columns=[right.unit, right.time]), np.concatenate([partner[left_rows], added])
    )
    notes = [*left.notes, *right.notes, *str(report).splitlines()]
    if recoded and not left_units.equals(left.keys.units):
        original = _free(f"{left.unit}_original", suffix, {*frame, *others})
        frame[original] = frame[left.unit].groupby(cells // len(times)).transform("first")
        notes.append(f"Wrote {left.unit!r} as ISO 3166 codes, to match the two panels' countries.")
    frame[left.unit], frame[left.time] = units[cells // len(times)], times[cells % len(times)]
    if "country_name" in frame and "country_name" in others:
        names = frame["country_name"].fillna(others.pop("country_name"))
        frame["country_name"] = names.groupby(cells // len(times)).transform("first")
    renamed: dict[str, str] = {}
    for name in others.columns.intersection(frame.columns):
        renamed[name] = _free(name, suffix, {*frame, *others, *renamed.values()})
    if renamed:
        notes.append(
            f"Both panels have {listing(renamed)}; the right one's became {listing(renamed.values())}."
        )
    joined = type(left)(
        pd.concat([frame, others.rename(columns=renamed)], axis="columns"),
        left.unit,
        left.time,
        step=_joint_step(left, right, times, extended=len(added) > 0 and bool(report.right_only_times)),
        labels={renamed.get(name, name): text for name, text in right.labels.items() if name in others}
        | left.labels,
        value_labels={
            renamed.get(name, name): held for name, held in right.value_labels.items() if name in others
        }
        | left.value_labels,
        notes=notes,
    )
    joined.join_report = report
    return joined


def _common_units(left: "Panel", right: "Panel") -> tuple[list[pd.Index], bool]:
    """Each panel's units in one spelling, and whether that took country codes."""
    given = [left.keys.units, right.keys.units]
    if len({pd.api.types.is_numeric_dtype(units) for units in given}) > 1:
        # The id 7 is the text "7", but not "007".
        given = [pd.Index([str(one) for one in _exact(units)]) for units in given]
    elif given[0].dtype != given[1].dtype and any(map(has_long_ids, given)):
        given = [_exact(units) for units in given]  # two types of number would meet as floats
    shared = given[0].isin(given[1]).sum()
    if shared == min(map(len, given)) or not all(map(mostly_countries, given)):
        return given, False
    coded = [units.map(lambda one: to_iso3(one) or one) for units in given]
    if coded[0].isin(coded[1]).sum() <= shared:
        return given, False
    for units, codes in zip(given, coded, strict=True):
        if codes.has_duplicates:
            twice = codes[codes.duplicated()][0]
            raise DataError(
                f"{listing(units[codes == twice])} are one country, {twice}. Give it one name, then join."
            )
    return coded, True


def _exact(units: pd.Index) -> pd.Index:
    """With whole numbers as Python's integers, which have any length."""
    whole = [int(one) if isinstance(one, float) and one.is_integer() else one for one in units.tolist()]
    return pd.Index(whole, dtype=object)


def _common_times(left: "Panel", right: "Panel") -> list[pd.Index]:
    """Each panel's times in one spelling: their own where they agree, else years, quarters or months."""
    given = [pd.Index(panel.keys.times) for panel in (left, right)]
    grids = [panel.keys.grid for panel in (left, right)]
    if any(grid.clock == "label" for grid in grids):
        return given
    read = [grid.calendar(times) for grid, times in zip(grids, given, strict=True)]
    found = [_frequency(panel, times) for panel, times in zip((left, right), read, strict=True)]
    if len(known := set(filter(None, found))) > 1:
        named = [_FREQUENCY_NAMES[str(frequency)] for frequency in found]
        raise DataError(
            f"The left panel has {named[0]} and the right {named[1]}. Aggregate one of them, then join."
        )
    frequency = known.pop() if known else "D"
    common = [_at_frequency(times, frequency) for times in read]
    common = [
        times.astype(np.int64) if times.dtype.kind in "fi" and (times % 1 == 0).all() else times
        for times in common
    ]
    spelt, meant = given[0].append(given[1]), common[0].append(common[1])
    return (
        given
        if given[0].dtype == given[1].dtype and spelt.nunique() == meant.nunique() and _alike(given)
        else common
    )


def _alike(times: list[pd.Index]) -> bool:
    """Whether texts follow one pattern, so that they can stand in one column."""
    if not pd.api.types.is_string_dtype(times[0]):
        return True
    first, second = (set(held.str.replace(r"\d+", "0", regex=True)) for held in times)
    return bool(first & second)


def _at_frequency(times: pd.Index, frequency: str) -> pd.Index:
    if times.dtype.kind != "M" or frequency == "s":
        return times
    return times.year if frequency == "Y" else times.to_period(frequency)


def _frequency(panel: "Panel", times: pd.Index) -> str | None:
    """None for a single date, which fits any."""
    grid = panel.keys.grid
    if times.dtype.kind != "M":
        return "Y"
    if len(times) == 1:
        return None
    if grid.clock != "month":
        return {"year": "Y", "quarter": "Q", "week": "W", "day": "D", "second": "s"}[grid.clock]
    return next(code for months, code in _PERIODS.items() if grid.step % months == 0)


def _joint_step(left: "Panel", right: "Panel", times: pd.Index, extended: bool) -> Step | TimeGrid:
    """The left panel's step, unless times were added or are now written in another way."""
    grid = left.keys.grid
    if grid.clock == "label":
        longer = max(grid.waves, right.keys.grid.waves, key=len)
        return list(longer if set(grid.waves) <= set(longer) else grid.waves)
    if not extended and pd.Index(left.keys.times).isin(times).all():
        return grid
    if grid.waves:
        return "waves"
    return grid.clock if grid.clock in ("year", "quarter", "week") else None


def _cells(panel: "Panel", units: np.ndarray, times: np.ndarray, n_times: int) -> pd.Index:
    keys = panel.keys
    return pd.Index(
        units[keys.unit_codes].astype(np.int64) * n_times + times[keys.times.index.get_indexer(keys.periods)]
    )


def _keys(panel: "Panel", rows: np.ndarray, side: str) -> pd.DataFrame:
    held = panel.data.iloc[rows]
    return pd.DataFrame({"side": side, "unit": held[panel.unit].array, "time": held[panel.time].array})


def _unmatched(left: pd.DataFrame, right: pd.DataFrame) -> pd.DataFrame:
    if left["unit"].dtype != right["unit"].dtype:
        left, right = left.astype({"unit": object}), right.astype({"unit": object})
    return pd.concat([left, right], ignore_index=True)


def _rows(frame: pd.DataFrame, positions: np.ndarray) -> pd.DataFrame:
    """The rows at these positions, with -1 for an empty one."""
    frame = frame.reset_index(drop=True)
    if (positions < 0).any():
        for name, held in frame.items():
            if held.dtype == bool:
                frame[name] = held.astype(float)
            else:
                frame[name] = with_room_for_gaps(held)
    return frame.reindex(positions).reset_index(drop=True)


def _free(name: str, suffix: str, taken: set[str]) -> str:
    while name in taken:
        name += suffix or "_right"
    return name

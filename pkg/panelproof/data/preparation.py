"""Steps that make a survey panel ready for a model. Each gives a new panel, with a note of what it did."""

import re
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.data.coding import encode
from panelproof.data.frames import as_numbers, column, kind_of, refuse_numbers_as_text
from panelproof.data.missing import MissingCodes, as_list, blank, blank_codes, codes_for, is_among
from panelproof.data.pandas_versions import apart
from panelproof.errors import DataError, LimitError, OptionError, counted, did_you_mean, listing

if TYPE_CHECKING:
    from panelproof.data.panel import Panel

Names = str | Sequence[str] | None
MOST_DUMMIES = 500  # for one column; past this it holds ids or free text


def chosen_columns(panel: "Panel", names: Names) -> list[str]:
    """These columns or, given None, all but the unit and the time."""
    given = (
        panel.data.columns if names is None else [column(panel.data, name).name for name in as_list(names)]
    )
    return [name for name in dict.fromkeys(given) if name not in (panel.unit, panel.time)]


def static_columns(panel: "Panel") -> list[str]:
    units = panel.keys.unit_codes

    def is_static(held: pd.Series) -> bool:
        codes = pd.factorize(held.map(str, na_action="ignore") if held.dtype == object else held)[0]
        owners, codes = units[codes >= 0], codes[codes >= 0]
        last = np.zeros(panel.n_units, dtype=codes.dtype)
        last[owners] = codes
        return bool((last[owners] == codes).all())

    return [name for name in chosen_columns(panel, None) if is_static(column(panel.data, name))]


def declare_missing(panel: "Panel", codes: MissingCodes) -> "Panel":
    names = chosen_columns(panel, list(codes) if isinstance(codes, Mapping) else None)
    frame, notes = blank_codes(panel.data, {name: codes_for(codes, name) for name in names})
    return panel.with_data(frame, *notes)


def drop_sparse(panel: "Panel", max_missing: float, columns: Names) -> "Panel":
    sparse = _sparse(panel.data[chosen_columns(panel, columns)], max_missing)
    return panel.with_data(
        panel.data.drop(columns=sparse), *_dropped(sparse, f"over {100 * max_missing:g}% missing")
    )


def drop_incomplete(panel: "Panel", columns: Names, whole_units: bool) -> "Panel":
    keep = panel.data[chosen_columns(panel, columns)].notna().all(axis="columns").to_numpy()
    if whole_units:
        units = panel.keys.unit_codes
        keep = (np.bincount(units, keep) == panel.n_periods)[units]
    return _keep_rows(
        panel,
        keep,
        "of units that are not complete in every period" if whole_units else "with a missing value",
    )


def add_dummies(panel: "Panel", columns: Names) -> "Panel":
    names = chosen_columns(panel, columns)
    if columns is None:
        names = _categories(panel.data[names])
    made, labels, references, taken = {}, {}, [], set(panel.data.columns)
    for name, held in panel.data.items():
        if name not in names:
            made[name] = held
            continue
        if isinstance(held.dtype, pd.CategoricalDtype):
            held = held.cat.remove_unused_categories()
            codes, levels = held.cat.codes.to_numpy(), held.cat.categories
        else:
            codes, levels = encode(held)
        if len(levels) > MOST_DUMMIES + 1:
            raise LimitError(
                f"Column {name!r} has {len(levels):,} levels, for over {MOST_DUMMIES} dummies. Leave it out."
            )
        spelt = [f"{level:.15g}" if isinstance(level, float) else str(level) for level in levels]
        for code, level in enumerate(spelt[1:], 1):
            dummy = f"{name}_" + (re.sub(r"\W+", "_", level).strip("_") or str(code))
            while dummy in taken:
                dummy += f"_{code}"
            taken.add(dummy)
            made[dummy] = np.where(codes < 0, np.nan, codes == code)
            labels[dummy] = f"{panel.labels.get(name, name)}: {level}"
        references += [f"{name} = {level}" for level in spelt[:1]]
    notes = [f"Made dummies against {listing(references)}."] if references else []
    other = panel.with_data(pd.DataFrame(made, index=panel.data.index), *notes)
    other.labels |= labels
    return other


def trim(panel: "Panel", name: str, quantile: float, time: Any, units: Sequence[Any] | None) -> "Panel":
    if not 0 < quantile < 1:
        raise OptionError(f"quantile={quantile!r} must lie between 0 and 1, such as 0.99.")
    if kind_of(column(panel.data, name)) != "number":
        raise DataError(f"Column {name!r} does not hold numbers, so it cannot be trimmed.")
    values = as_numbers(panel.data[name])
    judged = ~np.isnan(values)
    if time is not None:
        judged &= _at(panel, as_list(time))
    if units is not None:
        judged &= panel.data[panel.unit].isin(as_list(units)).to_numpy()
    if not judged.any():
        raise DataError(f"Column {name!r} has no value at the time and for the units given.")
    limit = np.quantile(values[judged], quantile)
    above = judged & (values > limit)
    if time is not None:
        above = np.isin(panel.keys.unit_codes, panel.keys.unit_codes[above])
    whose = "all units, test units included" if units is None else "the units given"
    return _keep_rows(panel, ~above, f"for {name} above {limit:g}, its {quantile:g} quantile among {whose}")


def prepare_waves(
    panel: "Panel",
    target: str,
    inputs: Sequence[Any],
    at: Any,
    features: Names,
    max_missing: float,
    complete: bool,
) -> "Panel":
    names = [name for name in chosen_columns(panel, features) if name != target]
    if not panel.keys.grid.ordered:
        panel.keys.grid.require_step("prepare_waves")
    inputs, periods = as_list(inputs), panel.keys.periods
    is_input, is_target = _at(panel, inputs), _at(panel, [at])
    if not inputs or periods[is_input].max() >= periods[is_target].min():
        raise OptionError(f"inputs={inputs} must be waves before the target wave, {at}.")
    has_outcome = is_target & column(panel.data, target).notna().to_numpy()
    units = panel.keys.unit_codes
    n_waves = len(np.unique(periods[is_input])) + 1
    in_all = (np.bincount(units, is_input | has_outcome) == n_waves)[units]
    panel = _keep_rows(
        panel, in_all & (is_input | is_target), "of other waves, or of units not in all of these"
    )

    past = panel.filter(~_at(panel, [at]))
    asked = past.data[names].notna().groupby(past.keys.periods).any().all()
    unasked = list(asked.index[~asked])
    sparse = _sparse(past.data[list(asked.index[asked])], max_missing)
    names = [name for name in names if name not in unasked + sparse]
    frame, is_target = apart(panel.data[[panel.unit, panel.time, target, *names]]), _at(panel, [at])
    static = set(static_columns(past))
    for name in names:
        # Even a static column takes its value from the input waves: the target wave lends nothing.
        hidden = blank(frame[name].astype(float) if frame[name].dtype == bool else frame[name], is_target)
        frame[name] = (
            hidden.mask(is_target, hidden.groupby(panel.keys.unit_codes).transform("first"))
            if name in static
            else hidden
        )
    notes = [
        *_dropped(unasked, "not in every input wave"),
        *_dropped(sparse, f"over {100 * max_missing:g}% missing"),
    ]
    panel = panel.with_data(frame, *notes, f"Hid the features of the target wave, {at}.")
    if complete:
        gaps = frame[[target, *names]].isna().any(axis="columns").to_numpy() & ~is_target
        units = panel.keys.unit_codes
        panel = _keep_rows(panel, ~np.isin(units, units[gaps]), "of units with a missing input")
    panel = add_dummies(panel, _categories(frame[names]))
    return (
        panel.with_step("waves")
        if panel.keys.grid.clock != "label"
        else panel.with_step(list(panel.keys.times))
    )


def _categories(frame: pd.DataFrame) -> list[str]:
    """The columns of categories. Numbers with a stray text cell are refused, not counted among them."""
    names = [name for name in frame.columns if kind_of(frame[name]) == "category"]
    for name in names:
        levels = pd.Index(frame[name].dropna().unique())
        if not isinstance(levels, pd.CategoricalIndex) and not levels.astype(str).str.isdigit().all():
            refuse_numbers_as_text(name, levels)
    return names


def _at(panel: "Panel", times: Sequence[Any]) -> np.ndarray:
    """The rows at these times, each of which must occur."""
    rows = np.zeros(len(panel), dtype=bool)
    for time in times:
        if not (found := is_among(panel.data[panel.time], [time]).to_numpy()).any():
            raise DataError(f"No row has {panel.time} = {time}. {did_you_mean(time, panel.keys.times)}")
        rows |= found
    return rows


def _sparse(frame: pd.DataFrame, max_missing: float) -> list[str]:
    if not 0 <= max_missing <= 1:
        raise OptionError(f"max_missing={max_missing!r} must be a share from 0 to 1, such as 0.1.")
    return list(frame.columns[frame.isna().mean() > max_missing])


def _dropped(names: Sequence[str], reason: str) -> list[str]:
    return [f"Dropped {counted(len(names), 'column')} {reason}: {listing(names)}."] if names else []


def _keep_rows(panel: "Panel", keep: np.ndarray, reason: str) -> "Panel":
    if not keep.any():
        raise DataError(f"Dropping the rows {reason} leaves none. Choose fewer columns or waves.")
    return panel.with_data(panel.data[keep], f"Dropped {counted(int((~keep).sum()), 'row')} {reason}.")

"""Wide tables, with a column for each variable and wave, as long ones."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from panelproof.data.coding import EXACT, has_long_ids
from panelproof.data.frames import column, kind_of
from panelproof.errors import DataError, OptionError, counted, listing

# For each variable, its column in each wave.
Waves = dict[str, dict[int, str]]

# A bare number at the end, as in q1 and q2, is as often an item as a wave, so it is not among these.
_USUAL_FORMS = (
    r"(?P<name>.+?)[_. ]w(?:ave)?_?(?P<wave>\d+)",
    r"w(?:ave)?(?P<wave>\d+)[_.](?P<name>.+)",
    r"(?P<name>.*?)[_. ]?(?<!\d)(?P<wave>(?:1[6-9]|2[01])\d\d)",
)


def find_waves(names: Sequence[str], form: bool | str | None) -> Waves:
    """The columns whose names have this form or, given True or None, a usual one. None may find none."""
    for pattern in [_pattern(form)] if isinstance(form, str) else _USUAL_FORMS:
        waves: Waves = {}
        for match in filter(None, (re.fullmatch(pattern, name, re.IGNORECASE) for name in names)):
            held, wave = waves.setdefault(match["name"] or "value", {}), int(match["wave"])
            if held.setdefault(wave, match[0]) != match[0]:
                raise DataError(
                    f"Columns {held[wave]!r} and {match[0]!r} are the same wave. Rename or drop one."
                )
        if len({wave for held in waves.values() for wave in held}) > (form is None):
            return waves
    if form is None:
        return {}
    raise DataError(
        f"No column among {listing(names)} is named like {form if isinstance(form, str) else 'bmi_w5'!r}. "
        "Give the form of the names, as in '{name}_w{wave}' or 'r{wave}{name}'."
    )


def _pattern(form: str) -> str:
    if form.count("{name}") != 1 or form.count("{wave}") != 1:
        raise OptionError(
            f"The form {form!r} must hold {{name}} and {{wave}} once each, as in '{{name}}_w{{wave}}'."
        )
    return re.escape(form).replace(r"\{name\}", "(?P<name>.+?)").replace(r"\{wave\}", r"(?P<wave>\d+)")


def lengthen(frame: pd.DataFrame, unit: str, time: str, waves: Waves) -> tuple[pd.DataFrame, list[str]]:
    """A row for each unit and wave in which it has any value, and notes of what was done."""
    column(frame, unit)
    numbers = sorted({wave for held in waves.values() for wave in held})
    by_wave = {name for held in waves.values() for name in held.values()}
    static = frame[[name for name in frame.columns if name not in by_wave]]
    if time in static.columns or time in waves:
        raise DataError(f"There is already a column {time!r}. Give the waves another name with time=.")
    # Beside age_w5, a plain age is another variable; beside id_w5, the unit keeps its name.
    renamed = {name: f"{name}_static" for name in static.columns if name in waves and name != unit}
    stacked = {
        f"{name}_by_wave" if name == unit else name: _stack(frame, [held.get(wave) for wave in numbers])
        for name, held in waves.items()
    }
    seen = np.any([held.notna() for held in stacked.values()], axis=0)
    rows, places = np.nonzero(seen.reshape(len(numbers), len(frame)).T)
    long = static.rename(columns=renamed).iloc[rows].reset_index(drop=True)
    long.insert(list(long.columns).index(unit) + 1, time, np.array(numbers)[places])
    varying = pd.DataFrame(stacked).iloc[places * len(frame) + rows].reset_index(drop=True)

    notes = [
        f"Reshaped {counted(len(waves), 'variable')} over {counted(len(numbers), time)} from wide to long."
    ]
    if len(rows) < len(seen):
        notes.append(
            f"Left out {counted(len(seen) - len(rows), 'row')} in which a unit has no value in that {time}."
        )
    if partial := [name for name, held in waves.items() if len(held) < len(numbers)]:
        notes.append(f"Not in every {time}: {listing(partial)}.")
    if renamed:
        notes.append(f"Added _static to {listing(renamed)}, which also come by {time}.")
    return pd.concat([long, varying], axis="columns"), notes


def _stack(frame: pd.DataFrame, names: Sequence[str | None]) -> pd.Series:
    """One wave below the other, in a type that holds them all. None is a wave without this variable."""
    filled = {name: frame[name] for name in names if name is not None and frame[name].notna().any()}
    kinds = {kind_of(held).replace("logical", "number"): name for name, held in filled.items()}
    if len(kinds) > 1:
        (kind, name), (other_kind, other) = list(kinds.items())[:2]
        raise DataError(
            f"Column {name!r} holds a {kind} and {other!r} a {other_kind}, but they are one variable. "
            "Give them one type, or declare stray text with missing=."
        )
    if not filled:
        return pd.Series(np.nan, index=range(len(frame) * len(names)))
    parts = list(filled.values())
    if any(isinstance(part.dtype, pd.CategoricalDtype) for part in parts):
        levels = _merge_levels(pd.Categorical(part).categories for part in parts)
        ordered = all(getattr(part.dtype, "ordered", False) for part in parts)
        parts = [part.astype(object).astype(pd.CategoricalDtype(levels, ordered)) for part in parts]
    elif any(map(has_long_ids, parts)):
        # A gap, or a wave of short ids held as floats, would turn them all into floats.
        parts = [
            part.convert_dtypes() if has_long_ids(part) or part.abs().max() < EXACT else part
            for part in parts
        ]
    elif "number" in kinds and (len(filled) < len(names) or len({part.dtype for part in parts}) > 1):
        parts = [part.astype(float) if part.dtype == bool else part for part in parts]
    starts = [place * len(frame) for place, name in enumerate(names) if name in filled]
    placed = [
        part.set_axis(range(start, start + len(frame))) for part, start in zip(parts, starts, strict=True)
    ]
    return pd.concat(placed).reindex(range(len(frame) * len(names)))


def _merge_levels(orders: Iterable[pd.Index]) -> list[Any]:
    """All levels, each new one placed before the level that follows it in its own wave."""
    merged: list[Any] = []
    for levels in orders:
        place = len(merged)
        for level in reversed(levels.tolist()):
            if level in merged:
                place = merged.index(level)
            else:
                merged.insert(place, level)
    return merged

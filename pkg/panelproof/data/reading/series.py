"""A publisher's observations as one row for each country and time, and one column for each series."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from panelproof.data.missing import blank_codes, codes_for
from panelproof.data.pandas_versions import TEXT
from panelproof.data.reading.columns import as_text, is_text, refuse_look_alikes
from panelproof.data.reading.layouts import PERIOD, Layout
from panelproof.data.reading.numerals import Numerals, read_numbers
from panelproof.data.reading.options import Options
from panelproof.data.reading.table import Table
from panelproof.errors import DataError, counted, did_you_mean, listing

# The dimension that says what is measured, in order of preference.
_SUBJECTS = (r"(?i)(indicator|series) code|indicator(_id)?", r"(?i)var|indic(_\w+)?|na_item", r"(?i)measure")
_FREQUENCY = r"(?i)freq(uency|_id)?"
_UNINFORMATIVE = ("_T", "_Z")


class UnknownSeriesError(DataError):
    """A wanted series is not among the rows that were read."""


def unpack_eurostat(table: Table, layout: Layout) -> None:
    """Give each dimension in the first column a column of its own."""
    packed = as_text(table.frame[layout.packed])
    names = str(layout.packed).split("\\")[0].split(",")
    if len(odd := packed[packed.str.count(",") != len(names) - 1]):
        raise DataError(
            f"Row {odd.index[0]} starts with {odd.iloc[0]!r}, which does not give {listing(names)}."
        )
    parts = packed.str.split(",", expand=True).set_axis(names, axis="columns")
    table.frame = pd.concat([parts, table.frame.drop(columns=layout.packed)], axis="columns")


def spread(table: Table, layout: Layout, unit: str, time: str, options: Options) -> None:
    """Replace the table's rows by the panel's."""
    frame = table.frame
    _refuse_mixed_frequencies(frame, layout)
    for name in (layout.area, *layout.dimensions):
        refuse_look_alikes(as_text(frame[name]), "Spell them in one way.")
    row_series, names, labels = _name_series(frame, layout)
    chosen = _choose(names, options)
    width = len(layout.values) if layout.series_labels else 1
    if len(chosen) < len(names):
        wanted = np.isin(row_series, [place // width for place in chosen.values()])
        frame, row_series = frame[wanted], row_series[wanted]
    values, flags = _read_values(replace(table, frame=frame), layout, options)
    if layout.multiplier:
        _apply_multipliers(table, frame[layout.multiplier], row_series, values, names, labels)

    area_codes, areas = pd.factorize(as_text(frame[layout.area]), sort=True)
    if layout.time is None:
        kept = _times_of_one_frequency(layout, values)
        values = {name: values[name] for name in kept}
        time_codes, times = pd.factorize(pd.Index([layout.values[name] for name in kept]), sort=True)
        cells = [area_codes * len(times) + code for code in time_codes]
        rows = np.arange(len(areas) * len(times))
    else:
        time_codes, times = pd.factorize(as_text(frame[layout.time]).str.removesuffix(".0"), sort=True)
        if len(odd := times[~times.str.fullmatch(PERIOD, case=False)]):
            raise DataError(
                f"Column {layout.time!r} holds {odd[0]!r}. Write times as 2001, 2001-Q4 or 2001-12."
            )
        rows, places = np.unique(area_codes * len(times) + time_codes, return_inverse=True)
        cells = [places] * len(values)
    options.check_size(f"A table of {len(chosen):,} series (see series=)", 8 * len(rows) * len(chosen))

    # One slot past the chosen series takes the value columns that were not asked for.
    distinct = list(dict.fromkeys(chosen.values()))
    slots = np.full(len(names), len(distinct))
    slots[distinct] = np.arange(len(distinct))
    grid = np.full((len(distinct) + 1, len(rows)), np.nan)
    marks = np.full(grid.shape, None, dtype=object) if options.flags else None
    for place, (name, held) in enumerate(values.items()):
        series = row_series * width + place % width
        filled = ~np.isnan(held) & (slots[series] < len(distinct))
        at = (slots[series][filled], cells[place][filled])
        earlier = grid[at]
        grid[at] = held[filled]
        if (clash := (grid[at] != held[filled]) | (~np.isnan(earlier) & (earlier != held[filled]))).any():
            row = np.flatnonzero(filled)[clash.argmax()]
            area, when = divmod(rows[cells[place][row]], len(times))
            raise DataError(
                f"The series {names[series[row]]} has two different values for "
                f"({areas[area]}, {times[when]}), one in row {frame.index[row]}. "
                f"{_what_tells_apart(frame, layout, row, row_series)}"
            )
        if marks is not None and name in flags:
            flagged = flags[name].notna().to_numpy()
            marks[slots[series][flagged], cells[place][flagged]] = flags[name][flagged]

    keys = {unit: areas[rows // len(times)]}
    if layout.area_name:
        spelt = as_text(frame[layout.area_name]).groupby(area_codes).first()
        companion = "country_code" if "code" in layout.area_name.lower() else "country_name"
        keys[f"{companion}_2" if companion == unit else companion] = spelt.array.take(rows // len(times))
    keys[time] = (times.astype(np.int64) if times.str.fullmatch(r"\d{4}").all() else times)[rows % len(times)]
    if taken := [name for name in chosen if name in keys]:
        raise DataError(f"The series name {taken[0]!r} is that of a key. Give it another with series=.")
    columns = {name: grid[slots[place]] for name, place in chosen.items()}
    if marks is not None:
        columns |= {
            f"{name}_flag": pd.array(marks[slots[place]], dtype=TEXT) for name, place in chosen.items()
        }
    declared = {name: codes_for(options.missing, name, names[place]) for name, place in chosen.items()}
    table.frame, notes = blank_codes(pd.DataFrame(keys | columns), declared)
    table.labels = {name: labels[place] for name, place in chosen.items() if labels[place]}
    table.notes += [*notes, *_flag_note(flags, options.flags)]


def _refuse_mixed_frequencies(frame: pd.DataFrame, layout: Layout) -> None:
    for name in layout.dimensions:
        if re.fullmatch(_FREQUENCY, name) and len(found := frame[name].dropna().unique()) > 1:
            raise DataError(
                f"The file mixes the frequencies {listing(found)}, and a panel has one. "
                f"Choose it with where={{{name!r}: {found[0]!r}}}."
            )


def _name_series(frame: pd.DataFrame, layout: Layout) -> tuple[np.ndarray, list[str], list[str]]:
    """Each row's combination of dimensions, and the name and label of every series."""
    dimensions = {
        name: label for name, label in layout.dimensions.items() if not re.fullmatch(_FREQUENCY, name)
    }
    codes = pd.DataFrame({name: as_text(frame[name]).fillna("") for name in dimensions}, index=frame.index)
    groups = codes.groupby(list(codes)).ngroup().to_numpy() if dimensions else np.zeros(len(frame), dtype=int)
    first = np.unique(groups, return_index=True)[1]
    codes = codes.iloc[first]
    subject = next((name for form in _SUBJECTS for name in dimensions if re.fullmatch(form, name)), None)
    naming = [subject] if subject else []
    naming += [name for name in codes if name != subject and codes[name].nunique() > 1]
    spelt = {name: as_text(frame[label or name].iloc[first]).fillna("") for name, label in dimensions.items()}
    told = {
        name: spelt[name].mask(codes[name].isin(_UNINFORMATIVE) & (name not in naming), "") for name in spelt
    }
    name_parts = [codes[name].str.strip("_").tolist() for name in naming]
    label_parts = [held.tolist() for held in told.values()]
    names, labels = [], []
    for place in range(len(first)):
        for column in layout.series_labels or [""]:
            parts = [layout.values[column] if column else "", *(held[place] for held in name_parts)]
            name = re.sub(r"[^\w.]+", "_", "_".join(filter(None, parts))) or "value"
            names.append(name if name[0].isalpha() else f"x{name}")
            about = [layout.series_labels.get(column), *(held[place] for held in label_parts)]
            labels.append(", ".join(filter(None, about)))
    # Different codes can spell one name, as A_B with C and A with B_C do.
    taken = set(names)
    for name in [name for name, count in Counter(names).items() if count > 1]:
        free = (new for number in range(1, 2 * len(names) + 1) if (new := f"{name}_{number}") not in taken)
        names = [next(free) if other == name else other for other in names]
        taken.update(names)
    return groups, names, labels


def _choose(names: list[str], options: Options) -> dict[str, int]:
    """Each column to make, with the position of its series."""
    places = {name: place for place, name in enumerate(names)}
    chosen = {}
    for column, code in options.series.items():
        name = re.sub(r"[^\w.]+", "_", code)
        if (place := places.get(name, places.get(f"x{name}"))) is None:
            hint = (
                "Put the new name first: {'name': 'CODE'}." if column in places else did_you_mean(code, names)
            )
            raise UnknownSeriesError(f"The file has no series {code!r}. {hint}")
        chosen[names[place] if column == code else column] = place
    return chosen or places


def _read_values(
    table: Table, layout: Layout, options: Options
) -> tuple[dict[str, np.ndarray], dict[str, pd.Series]]:
    frame, flags = table.frame, {}
    cells = {name: frame[name] for name in layout.values}
    if layout.packed:
        for name, held in cells.items():
            if (
                is_text(held)
                and (flagged := as_text(held).str.contains(r"^[^a-zA-Z].*[ :][a-z@CNP]+$|\d[a-z]+$")).any()
            ):
                parts = as_text(held[flagged]).str.extract(r"^(.*?) ?([a-z@CNP]+)$")
                cells[name], flags[name] = held.mask(flagged, parts[0]), parts[1].reindex(held.index)
    elif layout.flags:
        first, *others = (as_text(frame[name]).fillna("") for name in layout.flags)
        joined = sum(others, first)
        # SDMX's status A is a normal value.
        flags = dict.fromkeys(cells, joined.mask(joined.isin(["", "A"])))
        if layout.time is None:  # a row's flag is that of the times that it fills
            flags = {name: flags[name].mask(held.isna()) for name, held in cells.items()}
    codes = [code for code in codes_for(options.missing) if isinstance(code, str)]
    numerals = {
        name: Numerals(held.mask(held.isin(codes)) if codes else held)
        for name, held in cells.items()
        if is_text(held)
    }
    # Eurostat's own tab-separated files always have a decimal point.
    values = read_numbers(numerals, options.decimal, table.comma_separated or bool(layout.packed))
    return {
        name: values[name] if name in values else held.to_numpy(dtype=float) for name, held in cells.items()
    }, flags


def _apply_multipliers(
    table: Table,
    cells: pd.Series,
    series: np.ndarray,
    values: dict[str, np.ndarray],
    names: list[str],
    labels: list[str],
) -> None:
    """A series in thousands throughout says so in its label; one in mixed powers is brought to units."""
    powers = pd.to_numeric(cells, errors="coerce").fillna(0).to_numpy()
    filled = np.any([~np.isnan(held) for held in values.values()], axis=0)
    ranges = pd.Series(powers[filled]).groupby(series[filled]).agg(["min", "max"])
    mixed = ranges.index[ranges["min"] != ranges["max"]]
    for place, power in ranges["min"].drop(mixed).items():
        if power:
            labels[place] = f"{labels[place]} (× {10**power:,.12g})".strip()
    if len(mixed):
        factors = 10.0 ** np.where(np.isin(series, mixed), powers, 0)
        values.update({column: held * factors for column, held in values.items()})
        table.notes.append(
            f"Multiplied {listing(names[place] for place in mixed)} out to units: {cells.name} varies."
        )


def _times_of_one_frequency(layout: Layout, values: dict[str, np.ndarray]) -> list[str]:
    """A file with years and quarters side by side leaves the other frequency's columns empty."""
    shapes = {name: re.sub(r"\d+", "0", time) for name, time in layout.values.items()}
    used = {shapes[name] for name, held in values.items() if not np.isnan(held).all()} or set(shapes.values())
    return [name for name in values if shapes[name] in used]


def _what_tells_apart(frame: pd.DataFrame, layout: Layout, row: int, series: np.ndarray) -> str:
    same = series == series[row]
    for name in filter(None, (layout.area, layout.time)):
        same &= (frame[name] == frame[name].iloc[row]).to_numpy()
    others = frame[same].drop(columns=list(layout.values))
    differing = [name for name in others if others[name].nunique(dropna=False) > 1]
    return (
        f"Its rows differ in {differing[0]}; filter on it with where=."
        if differing
        else "Remove one of the rows."
    )


def _flag_note(flags: dict[str, pd.Series], kept: bool) -> list[str]:
    counts = pd.concat(flags.values()).value_counts().sort_index() if flags else pd.Series()
    if counts.empty:
        return []
    each = ", ".join(f"{flag} {count:,}" for flag, count in counts.items())
    where = "They are in the columns that end in _flag." if kept else "flags=True keeps the flags as columns."
    return [f"The publisher flags {counted(int(counts.sum()), 'value')} ({each}). {where}"]

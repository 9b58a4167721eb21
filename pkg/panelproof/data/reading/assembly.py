"""A table's cells to a panel's columns: for a publisher's layout, and for a long or wide file."""

import re
from collections.abc import Mapping
from dataclasses import replace

from panelproof.data.missing import blank_codes, codes_for
from panelproof.data.reading.columns import as_text, is_text, type_columns
from panelproof.data.reading.labelled import apply_labels
from panelproof.data.reading.layouts import Layout
from panelproof.data.reading.options import Options
from panelproof.data.reading.rows import drop_aggregates, filter_rows, require_filled
from panelproof.data.reading.series import spread, unpack_eurostat
from panelproof.data.reading.table import Table, find_name, require_name
from panelproof.data.wide import Waves, find_waves, lengthen
from panelproof.errors import DataError, OptionError, listing

_UNKNOWN_WEEK = r"\d{4}-?[Ww]99"  # Eurostat's period for events whose week is not known


def assemble_published(
    table: Table, layout: Layout, metadata: bytes | None, options: Options
) -> tuple[str, str]:
    """Reshape `table` in place, and give the names of its unit and time."""
    if layout.packed:
        unpack_eurostat(table, layout)
    places = (layout.area, layout.area_name)
    layout = _with_unit(layout, options.unit and find_name(options.unit, table.frame.columns))
    unit = options.unit or "country"
    names = [*table.frame.columns, unit, options.time or "year", "period"]
    where = {require_name(key, dict.fromkeys(names), "where"): value for key, value in options.where.items()}
    where = {layout.area if key == unit else key: value for key, value in where.items()}
    later = {key: where.pop(key) for key in list(where) if key not in table.frame.columns}
    filter_rows(table, where)
    require_filled(table.frame, layout.area, layout.time)
    layout = _without_unknown_weeks(table, layout)
    if not options.keep_aggregates and layout.area in places:
        drop_aggregates(table, layout.area, layout.area_name, metadata, published=True)
    if layout.publisher == "World Bank":
        used = {*places, layout.time, *layout.values, *layout.dimensions, *layout.dimensions.values()}
        if added := [name for name in table.frame.columns if name not in used and not name.endswith(" Code")]:
            table.notes.append(f"Left out {listing(added)}, which the World Bank's layout does not have.")
    spread(table, layout, unit, options.time or "year", options)
    time = options.time or ("year" if table.frame["year"].dtype.kind == "i" else "period")
    table.frame = table.frame.rename(columns={options.time or "year": time})
    filter_rows(table, later)
    for name in options.missing if isinstance(options.missing, Mapping) else ():
        require_name(name, [*table.frame.columns, *options.series.values()], "missing")
    if options.columns:
        _select(
            table,
            [unit, time],
            [require_name(name, table.frame.columns, "columns") for name in options.columns],
        )
    return unit, time


def _without_unknown_weeks(table: Table, layout: Layout) -> Layout:
    if layout.time:
        _drop_unknown_weeks(table, layout.time)
        return layout
    unknown = [time for time in layout.values.values() if re.fullmatch(_UNKNOWN_WEEK, time)]
    _note_unknown_weeks(table, unknown)
    return replace(layout, values={name: time for name, time in layout.values.items() if time not in unknown})


def _drop_unknown_weeks(table: Table, time: str) -> None:
    times = table.frame[time]
    if is_text(times) and (
        unknown := [one for one in times.unique() if re.fullmatch(_UNKNOWN_WEEK, str(one))]
    ):
        table.frame = table.frame[~times.isin(unknown)]
        _note_unknown_weeks(table, unknown)


def _note_unknown_weeks(table: Table, unknown: list[str]) -> None:
    if unknown:
        table.notes.append(f"Set aside {listing(sorted(unknown))}: week 99 holds what has no known week.")


def _with_unit(layout: Layout, unit: str | None) -> Layout:
    """The layout, with the unit in the column that the caller chose."""
    if unit is None or unit == layout.area:
        return layout
    if unit == layout.area_name:
        return replace(layout, area=unit, area_name=layout.area)
    if unit not in layout.dimensions:
        raise OptionError(
            f"In this {layout.publisher} file the unit is {layout.area!r}, not {unit!r}. Leave out unit=."
        )
    others = {name: label for name, label in layout.dimensions.items() if name != unit}
    return replace(layout, area=unit, area_name=None, dimensions=others | {layout.area: layout.area_name})


def assemble_own(table: Table, options: Options) -> tuple[str, str]:
    """Type `table` and, if it is wide, lengthen it, in place. Give the names of its unit and time."""
    unit, time, waves = _find_keys(table, options)
    variables = {column: name for name, columns in waves.items() for column in columns.values()}

    def expand(names: list[str], option: str) -> list[str]:
        """The file's columns, where the name of a wide variable stands for all its waves."""
        found = [
            require_name(name, dict.fromkeys([*table.frame.columns, *waves, time]), option) for name in names
        ]
        return [column for column in table.frame.columns if column in found or variables.get(column) in found]

    keep_text = expand(options.text, "text")
    keep_codes = list(table.frame.columns) if options.codes is True else expand(options.codes or [], "codes")
    by_column = isinstance(options.missing, Mapping)
    given = options.missing if isinstance(options.missing, Mapping) else {}
    missing = {column: codes for name, codes in given.items() for column in expand([name], "missing")}
    chosen = expand(options.columns, "columns")
    later = {key: value for key, value in options.where.items() if waves and key in (time, *waves)}
    filter_rows(table, {key: value for key, value in options.where.items() if key not in later})
    if chosen:
        _select(table, [unit, time], chosen)
        waves = {
            name: kept
            for name, held in waves.items()
            if (kept := {w: c for w, c in held.items() if c in chosen})
        }

    if not waves:
        _drop_unknown_weeks(table, time)
    others = [name for name in table.frame.columns if name not in (unit, time)]
    declared = {name: codes_for(missing if by_column else options.missing, name) for name in others}
    # Once before the cells are typed, for "refused", and once after, for -9 written as "-9,0".
    _blank(table, {name: codes for name, codes in declared.items() if is_text(table.frame[name])})
    require_filled(table.frame, unit, None if waves else time)
    type_columns(table, unit, None if waves else time, keep_text, options)
    require_filled(table.frame, unit, None if waves else time)
    _blank(table, declared)
    groups = [[name] for name in (unit, *others) if name not in variables] + [
        [*held.values()] for held in waves.values()
    ]
    apply_labels(table, groups, keep_codes, options.keep_nonresponse, unit)
    if not options.keep_aggregates:
        drop_aggregates(table, unit)
    if waves:
        table.frame, notes = lengthen(table.frame, unit, time, waves)
        table.notes += notes
        for column, name in variables.items():
            _relabel(table, column, name)
        filter_rows(table, later)
    return unit, time


def _find_keys(table: Table, options: Options) -> tuple[str, str, Waves]:
    columns = list(table.frame.columns)
    if {"Country Code", "Region", "IncomeGroup"} <= set(columns) and options.time is None:
        raise DataError(
            "This is the World Bank's list of countries, which has no years. Read the API_ file beside it."
        )
    if options.series:
        raise OptionError(
            "series= is for World Bank, OECD and Eurostat layouts. For this file, use columns= or where=."
        )
    if options.unit is None:
        raise OptionError(
            "This file is in no publisher's layout, so give unit= and time=, which identify a row. "
            f"Its columns are {listing(columns, 12)}."
        )
    unit, time = options.unit, options.time
    _rename(table, require_name(unit, columns, "unit"), unit)
    has_time = time is not None and find_name(time, columns) is not None
    waves: Waves = {}
    if options.wide or (options.wide is None and not has_time):
        waves = find_waves([name for name in table.frame.columns if name != unit], options.wide or None)
        # Unasked, a file counts as wide only with one row for each unit: else the time's name is misspelt.
        if not options.wide and time and not as_text(table.frame[unit]).is_unique:
            waves = {}
    if waves:
        by_year = all(wave >= 1000 for held in waves.values() for wave in held)
        return unit, time or ("year" if by_year else "wave"), waves
    if time is None:
        raise OptionError(
            f"Give time=, the column of years, dates or waves: one of {listing(columns, 12)}. "
            "If each wave has a column, give the form of their names, as in wide='{name}_w{wave}'."
        )
    if time == unit:
        raise DataError(f"unit and time are both {unit!r}. They must be two columns.")
    _rename(table, require_name(time, table.frame.columns, "time"), time)
    return unit, time, {}


def _rename(table: Table, old: str, new: str) -> None:
    table.frame = table.frame.rename(columns={old: new})
    _relabel(table, old, new)


def _relabel(table: Table, old: str, new: str) -> None:
    if old in table.labels:
        table.labels[new] = table.labels.pop(old)
    if old in table.value_labels:
        table.value_labels[new] = table.value_labels.pop(old)


def _select(table: Table, keys: list[str], chosen: list[str]) -> None:
    table.frame = table.frame[[name for name in table.frame.columns if name in keys or name in chosen]]


def _blank(table: Table, codes: Mapping[str, list[object]]) -> None:
    table.frame, notes = blank_codes(table.frame, codes)
    table.notes += notes

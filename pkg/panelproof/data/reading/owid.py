"""Our World in Data's files, in which countries have a code, and most regions and groups have none."""

from collections.abc import Sequence
from dataclasses import replace

from panelproof.data.countries import is_aggregate, mostly_countries, to_iso3
from panelproof.data.reading.columns import as_text, is_text
from panelproof.data.reading.numerals import NO_VALUE
from panelproof.data.reading.options import Options
from panelproof.data.reading.rows import drop_units, filter_rows, note_unknown_units
from panelproof.data.reading.table import Table, find_name

# The columns of names, codes and times, and any other that tells the layout from a user's own.
_LAYOUTS = (
    ("Entity", "Code", "Year"),
    ("Entity", "Code", "Day"),
    ("country", "iso_code", "year", "population"),
)


def settle_entities(table: Table, options: Options) -> Options:
    """In such a file, keep the countries. Give the options under which the rest is a plain table."""
    if (keys := _find_keys(list(table.frame.columns))) is None:
        return options
    entity, code, time = keys
    unit = find_name(options.unit or entity, (entity, code))
    if unit is None or not is_text(table.frame[entity]):
        return options
    options = replace(options, unit=options.unit or entity, time=options.time or time)
    written = as_text(table.frame[code])
    codes = written.mask(written.isin(NO_VALUE)).groupby(table.frame[entity]).first().fillna("").to_dict()
    aggregates = {name for name, given in codes.items() if is_aggregate(name) or is_aggregate(given)}
    others = {
        name: to_iso3(given) or to_iso3(name) for name, given in codes.items() if name not in aggregates
    }
    # The entities may also be states, diseases or fuels, which have no codes either.
    if not mostly_countries(others.values()):
        return options

    if unit == code:
        stand_ins = {name: given or others.get(name) or name for name, given in codes.items()}
        table.frame = table.frame.assign(**{code: written.fillna(table.frame[entity].map(stand_ins))})
    chosen = {key: value for key, value in options.where.items() if find_name(key, (entity, code))}
    filter_rows(table, chosen)
    present = set(table.frame[entity].dropna().unique())
    # Regions that were chosen with no country beside them are what is wanted.
    if not options.keep_aggregates and any(map(others.get, present)):
        unknown = [name for name in present - aggregates if others[name] is None]
        drop_units(table, entity, present & aggregates, "aggregate")
        drop_units(table, entity, [name for name in unknown if not codes[name]], "other uncoded unit")
        note_unknown_units(table, [name for name in unknown if codes[name]])
    later = {key: value for key, value in options.where.items() if key not in chosen}
    return replace(options, where=later, keep_aggregates=True)


def _find_keys(columns: Sequence[str]) -> list[str] | None:
    for layout in _LAYOUTS:
        found = [name for wanted in layout if (name := find_name(wanted, columns))]
        if len(found) == len(layout):
            return found[:3]
    return None

"""The rows to keep: those that `where` names, without regional aggregates."""

import io
import re
from collections.abc import Collection, Mapping
from typing import Any

import pandas as pd

from panelproof.data.countries import is_aggregate, mostly_countries, to_iso3
from panelproof.data.missing import as_list, is_among
from panelproof.data.reading.table import Table, require_name, tidy_name
from panelproof.errors import DataError, counted, did_you_mean, listing


class NoSuchRowsError(DataError):
    """A value in `where` is not among the rows that were read."""


def filter_rows(table: Table, where: Mapping[str, Any]) -> None:
    frame = table.frame
    keep = pd.Series(True, index=frame.index)
    for key, given in where.items():
        name, wanted = require_name(key, frame.columns, "where"), as_list(given)
        labels = table.value_labels.get(name, {})
        matches = pd.Series(False, index=frame.index)
        # A range of years may run past the data, but a name that matches nothing is a slip.
        words = [[tidy_name(value)] for value in wanted if isinstance(value, str)]
        figures = [value for value in wanted if not isinstance(value, str)]
        for values in [*words, figures] if figures or not words else words:
            found = is_among(
                frame[name], values + [code for code, label in labels.items() if label in values]
            )
            if not found.any():
                held = labels.values() or map(tidy_name, frame[name].dropna().unique())
                shown = values[0] if values else values
                raise NoSuchRowsError(f"No row has {name} = {shown!r}. {did_you_mean(shown, held)}")
            matches |= found
        keep &= matches
    if where:
        if not keep.any():
            raise DataError(f"No row meets all of where={dict(where)} at once. Loosen one of them.")
        table.frame = frame[keep]
        table.notes.append(
            f"Kept the rows where {' and '.join(f'{key} is {value}' for key, value in where.items())}."
        )


def require_filled(frame: pd.DataFrame, *names: str | None) -> None:
    for name in filter(None, names):
        if len(empty := frame.index[frame[name].isna()]):
            start = ", ".join(tidy_name(cell) for cell in frame.loc[empty[0]].dropna())[:60]
            raise DataError(
                f"Column {name!r} is empty in {counted(len(empty), 'row')}, first in row {empty[0]} "
                f"({start!r}). Every row needs a unit and a time: fill them in, or remove the rows of "
                "headings, units and subtotals."
            )


def drop_aggregates(
    table: Table,
    unit: str,
    companion: str | None = None,
    metadata: bytes | None = None,
    published: bool = False,
) -> None:
    """Drop the World, the EU, income groups and the like. In a user's own file, only among countries."""
    frame = table.frame
    units = frame[list(filter(None, (unit, companion)))].drop_duplicates(unit)
    if units[unit].dtype.kind in "iuf" or (not published and len(units) > 1000):
        return
    ids, listed = units[unit].astype(str).tolist(), _listed_aggregates(metadata)
    if published and unit.lower() == "geo":
        listed |= _parent_regions(ids)
    found = [
        any(str(label) in listed or is_aggregate(str(label)) for label in row) for row in units.to_numpy()
    ]
    others = [label for label, aggregate in zip(ids, found, strict=True) if not aggregate]
    if not any(found) or not (published or mostly_countries(others)):
        return
    dropped = units[unit][found]
    if not others:
        raise DataError(
            f"The rows are all aggregates, such as {listing(dropped, 3)}. Give keep_aggregates=True."
        )
    drop_units(table, unit, dropped, "aggregate")
    kept = units[[not aggregate for aggregate in found]]
    if mostly_countries(others):
        note_unknown_units(table, [row[0] for row in kept.to_numpy() if not any(map(to_iso3, row))])


def drop_units(table: Table, unit: str, dropped: Collection[str], noun: str) -> None:
    if len(dropped):
        table.frame = table.frame[~table.frame[unit].isin(dropped)]
        table.notes.append(
            f"Dropped {counted(len(dropped), noun)} ({listing(sorted(dropped), 5)}); "
            "keep_aggregates=True keeps them."
        )


def note_unknown_units(table: Table, unknown: Collection[str]) -> None:
    """Any of them may be an aggregate that no list has."""
    if unknown:
        table.notes.append(
            f"Kept {counted(len(unknown), 'unit')} not known as a country or as an aggregate: "
            f"{listing(sorted(unknown))}."
        )


def _listed_aggregates(metadata: bytes | None) -> set[str]:
    """In the World Bank's list of countries, an aggregate has no region."""
    if metadata is None:
        return set()
    listed = pd.read_csv(io.BytesIO(metadata), dtype=str, keep_default_na=False, encoding_errors="replace")
    if not {"Country Code", "Region"} <= set(listed.columns):
        return set()
    return set(listed["Country Code"][listed["Region"] == ""])


def _parent_regions(codes: list[str]) -> set[str]:
    """In a table of NUTS regions, AT and AT1 are sums of AT11 and its neighbours."""
    regions = [
        code for code in codes if re.fullmatch(r"[A-Z]{2}[A-Z\d]{1,3}", code) and not is_aggregate(code)
    ]
    if len(regions) <= len(codes) / 2:
        return set()
    return {code[:length] for code in regions for length in range(2, len(code))}

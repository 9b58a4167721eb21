"""Codes, such as -9 or "refused", that stand for a missing value."""

import numbers
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any

import pandas as pd

from panelproof.data.coding import EXACT, with_room_for_gaps
from panelproof.data.frames import kind_of
from panelproof.data.pandas_versions import apart
from panelproof.errors import counted, listing

# Codes for every column, or the codes of each column by its name.
MissingCodes = Mapping[str, Any] | Iterable[Any] | str | float | None


def as_list(given: Any) -> list[Any]:
    """One value or several, as a list."""
    if given is None:
        return []
    return [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)


def codes_for(missing: MissingCodes, *names: str) -> list[Any]:
    """The codes declared for a column that goes by any of these names."""
    if isinstance(missing, Mapping):
        return [code for name in dict.fromkeys(names) for code in as_list(missing.get(name))]
    return as_list(missing)


def is_among(values: pd.Series, wanted: list[Any]) -> pd.Series:
    """Where the values are any of `wanted`. A number matches however it is written; text matches exactly."""
    kind, spelt = kind_of(values), [str(value).strip() for value in wanted]
    if kind == "number":
        found = [number for value in spelt if pd.notna(number := pd.to_numeric(value, errors="coerce"))]
        if values.dtype.kind != "f" and any(abs(number) >= EXACT for number in found):
            # Python's own numbers compare exactly, where NumPy's would meet as floats.
            exact = {Decimal(value) for value in spelt if pd.notna(pd.to_numeric(value, errors="coerce"))}
            return values.astype(object).map(exact.__contains__).astype(bool)
        return values.isin(found)
    if kind == "date" and values.dtype.kind == "M":
        return values.isin(pd.to_datetime(spelt, format="ISO8601", errors="coerce").dropna())
    if kind == "logical":
        truths = {"true": True, "1": True, "false": False, "0": False}
        return values.isin([truths[value.lower()] for value in spelt if value.lower() in truths])
    distinct = pd.Series(values.dropna().unique(), dtype=object)
    text = distinct.map(str)
    matches = text.isin(spelt)
    if truths_wanted := [str(value).lower() for value in wanted if isinstance(value, bool)]:
        matches |= text.map(str.lower).isin(truths_wanted)
    # A long id has matched by its digits. As a float, it would match its neighbours too.
    long_ids = [value for value in wanted if isinstance(value, numbers.Integral) and abs(int(value)) >= EXACT]
    if figures := [value for value in wanted if isinstance(value, numbers.Real) and value not in long_ids]:
        matches |= pd.to_numeric(text, errors="coerce").isin(figures)
    return values.isin(distinct[matches].tolist())


def blank(values: pd.Series, where: pd.Series) -> pd.Series:
    """With those cells missing, and with no trace of them among the categories."""
    values = with_room_for_gaps(values).mask(where)
    return values.cat.remove_unused_categories() if isinstance(values.dtype, pd.CategoricalDtype) else values


def blank_codes(
    frame: pd.DataFrame, codes: Mapping[str, list[Any]], reason: str = "declared missing"
) -> tuple[pd.DataFrame, list[str]]:
    """The frame with each column's codes made missing, and a note of how many there were."""
    frame, counts = apart(frame), {}
    for name, listed in codes.items():
        if listed and (found := is_among(frame[name], listed)).any():
            frame[name], counts[name] = blank(frame[name], found), int(found.sum())
    return frame, blanked_note(counts, reason)


def blanked_note(counts: Mapping[str, int], reason: str) -> list[str]:
    if not counts:
        return []
    return [f"Blanked {counted(sum(counts.values()), 'value')} {reason}, in {listing(counts)}."]

"""Each column of a table in the type that its cells spell."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from panelproof.data.calendar import are_dotted_months, read_dates
from panelproof.data.coding import EXACT, refuse_rounded_ids
from panelproof.data.countries import mostly_two_letter_codes
from panelproof.data.pandas_versions import TEXT
from panelproof.data.reading.numerals import NO_VALUE, Numerals, read_numbers
from panelproof.data.reading.options import Options
from panelproof.data.reading.table import Table, tidy_name
from panelproof.errors import DataError, OptionError, listing

_MOST_CATEGORIES = 100  # with more distinct values, a column is free text or ids


def is_text(values: pd.Series) -> bool:
    return isinstance(values.dtype, pd.StringDtype) or values.dtype == object


def as_text(values: pd.Series) -> pd.Series:
    if isinstance(values.dtype, pd.StringDtype):
        return values
    return values.astype(object).map(tidy_name, na_action="ignore").astype(TEXT)


def type_columns(
    table: Table, unit: str, time: str | None, keep_text: Collection[str], options: Options
) -> None:
    """Give every column of `table.frame` its type."""
    frame = table.frame
    typed, numeric, padded = dict(frame.items()), {}, []
    for name, cells in frame.items():
        if name in keep_text or name == unit:
            refuse_rounded_ids(name, pd.Index(cells))  # as text, they would pass for exact
        if name in keep_text:
            typed[name] = as_text(cells)
        elif name == unit:
            typed[name] = _identifiers(cells)
        elif name == time and options.date_format:
            typed[name] = _in_date_format(cells, options.date_format)
        elif not is_text(cells):
            typed[name] = _whole_if_possible(cells)
        elif name == time and are_dotted_months(as_text(cells.drop_duplicates())):
            typed[name] = as_text(cells)
        elif not (column := Numerals(cells)).mostly_numbers or (name == time and len(column.strays)):
            typed[name] = _truths_dates_or_text(as_text(cells), is_time=name == time)
        elif name != time and _are_codes(column):
            typed[name] = as_text(cells).mask(cells.isin(NO_VALUE))
            padded.append(name)
        else:
            numeric[name] = column
    for name, values in read_numbers(numeric, options.decimal, table.comma_separated).items():
        typed[name] = _exactly(values, numeric[name].text)
    if padded:
        table.notes.append(f"Kept {listing(padded)} as text, for leading zeros or for length.")
    if signed := [f"{name} ({column.sign})" for name, column in numeric.items() if column.sign]:
        table.notes.append(f"Read {listing(signed)} as numbers, without the sign.")
    table.frame = pd.DataFrame(typed, index=frame.index, copy=False)
    if time is not None and not options.date_format:
        _refuse_day_counts(table.frame[time])
    for name, held in table.frame.items():
        if is_text(held) and name not in keep_text and name != time:
            remedy = f"Spell them in one way or, if they do differ, give text=[{name!r}]."
            if name == unit and time is not None:
                refuse_look_alikes(held, remedy, table.frame[time])
            elif name != unit and held.iloc[:10_000].nunique() <= _MOST_CATEGORIES:
                refuse_look_alikes(held, remedy)


def refuse_look_alikes(text: pd.Series, remedy: str, times: pd.Series | None = None) -> None:
    """Stop "Male" and "male." from becoming two groups. Units seen at one time are taken to be two."""
    codes, found = pd.factorize(text)
    wide_forms = found if "".join(found.tolist()).isascii() else found.str.normalize("NFKC")
    folded = wide_forms.str.lower().str.rstrip(".").str.replace(r"\s+", " ", regex=True)
    if folded.is_unique:
        return
    groups = pd.factorize(folded)[0]
    if times is None or not pd.DataFrame({"group": groups[codes], "time": times}).duplicated().any():
        alike = found[groups == groups[folded.duplicated()][0]]
        raise DataError(f"Column {text.name!r} holds {listing(alike)}, which look like one value. {remedy}")


def _identifiers(cells: pd.Series) -> pd.Series:
    """Whole numbers where that changes no id, as it would 007; otherwise text."""
    if not is_text(cells):
        return _whole_if_possible(cells)
    codes, found = pd.factorize(as_text(cells))
    labels = _without_markers(pd.Series(found, dtype=TEXT), is_unit=True)
    if codes.min() >= 0 and labels.str.fullmatch(r"(0|-?[1-9]\d{0,18})(\.0)?").all():
        whole = pd.to_numeric(labels.str.removesuffix(".0"))
        labels = whole if whole.dtype == np.int64 else labels
    return pd.Series(labels.array.take(codes, allow_fill=codes.min() < 0), index=cells.index)


def _without_markers(text: pd.Series, is_unit: bool = False) -> pd.Series:
    marked = text.isin(NO_VALUE)
    if (is_na := text == "NA").any() and mostly_two_letter_codes(text[~marked].dropna().unique(), is_unit):
        marked &= ~is_na  # Namibia
    return text.mask(marked)


def _are_codes(column: Numerals) -> bool:
    """Digits that a number would not keep: postcodes such as 01067, and ids too long for an integer."""
    text = column.text
    if not column.is_plain or not text.iloc[:100].dropna().str.isdigit().all():
        return False
    suspects = text[text.str.startswith("0") | (np.abs(column.read(".")) >= 2.0**63)]
    if not suspects.str.fullmatch(r"\d{2,}").any():
        return False
    return bool(text.dropna().str.isdigit().all())


def _exactly(values: np.ndarray, text: pd.Series) -> pd.Series:
    if (np.abs(values) >= EXACT).any() and text[~np.isnan(values)].str.fullmatch(r"-?\d{1,19}").all():
        whole = pd.to_numeric(text, dtype_backend="numpy_nullable")
        if whole.dtype == "Int64":
            return whole if whole.hasnans else whole.astype(np.int64)
    return _whole_if_possible(pd.Series(values, index=text.index))


def _whole_if_possible(values: pd.Series) -> pd.Series:
    if values.dtype != np.float64 or (values.iloc[:100] % 1 != 0).any():
        return values
    held = values.to_numpy()
    return values.astype(np.int64) if ((held == np.round(held)) & (np.abs(held) < EXACT)).all() else values


def _truths_dates_or_text(text: pd.Series, is_time: bool) -> pd.Series:
    text = _without_markers(text)
    codes, found = pd.factorize(text)
    if len(found) <= 6 and set(found.str.lower()) <= {"true", "false"}:
        truths = text.str.lower() == "true"
        return truths if codes.min() >= 0 else truths.astype(float).mask(codes < 0)
    try:
        dates = read_dates(pd.Series(found))
    except DataError:
        if is_time:
            raise
        return text  # The day or the month could be first, so neither is chosen.
    return text if dates is None else pd.Series(dates.take(codes, fill_value=pd.NaT), index=text.index)


def _in_date_format(cells: pd.Series, form: str) -> pd.Series:
    if cells.dtype.kind == "M":
        return cells
    if form == "excel":
        days = pd.to_numeric(cells, errors="coerce")
        dates = pd.to_datetime(days.where(days.between(61, 110_000)), unit="D", origin="1899-12-30")
    else:
        try:
            dates = pd.to_datetime(as_text(cells), format=form, errors="coerce")
        except ValueError as error:
            raise OptionError(f"date_format={form!r} is not a format like '%d/%m/%Y': {error}") from None
    if len(unread := cells[dates.isna() & cells.notna()]):
        raise DataError(
            f"The time {unread.iloc[0]!r} in row {unread.index[0]} does not fit date_format={form!r}."
        )
    return dates


def _refuse_day_counts(times: pd.Series) -> None:
    if times.dtype.kind in "if" and times.between(22_010, 60_000).all():
        raise DataError(
            f"Column {times.name!r} holds numbers such as {times.iloc[0]}, which look like a spreadsheet's "
            f"serial dates. Give date_format='excel' if they are, or text=[{times.name!r}] if they are not."
        )

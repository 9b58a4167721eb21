"""Text to numbers, with the decimal mark that the file itself proves."""

import re
import unicodedata
from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from panelproof.data.pandas_versions import TEXT
from panelproof.errors import DataError, listing

# Missing in any column. "-" is not here, because statistical tables also use it for zero.
NO_VALUE = ("NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "<NA>", ".", "..")
_NO_NUMBER = pa.array([*NO_VALUE, "na", "n.a.", "N.A.", "null", "None", "...", "…", ":"], pa.large_string())
_EITHER_MARK = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
_SIGN = r"[$€£¥%]"


def _grammar(mark: str, other: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{other}]\d{{3}})+|(?:[ '’]\d{{3}})+|(?:[{other}]\d\d)+[{other}]\d{{3}})"
    return rf"^[-+]?(?:(?:(?:\d+|{grouped})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?|(?i:inf|infinity))$"


class Numerals:
    """One column, read with a decimal point and with a decimal comma."""

    def __init__(self, cells: pd.Series) -> None:
        self.cells, self.sign = cells, ""
        self._stored = None
        if cells.dtype == object:  # a sheet's column of numbers and text
            is_number = cells.map(lambda cell: type(cell) in (float, int))
            self._stored = cells.where(is_number).astype(float).to_numpy()
            cells = cells.mask(is_number).map(str, na_action="ignore").astype(TEXT)
        self._arrow = pa.array(cells, pa.large_string())
        if pc.any(absent := pc.is_in(self._arrow, _NO_NUMBER)).as_py():
            self._arrow = pc.if_else(absent, None, self._arrow)
        try:
            pc.cast(
                self._arrow[:50], pa.float64()
            )  # a failing cast is slow, so it fails on a few cells first
            self._plain = pc.cast(self._arrow, pa.float64()).to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            self._plain = None

    @cached_property
    def text(self) -> pd.Series:
        return pd.Series(pd.array(self._arrow, dtype=TEXT), index=self.cells.index)

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Each cell's place among the distinct ones, and their values under each mark; NaN if unreadable."""
        codes, found = pd.factorize(self.text)
        text = pd.Series(found, dtype=TEXT)
        if not pc.all(pc.string_is_ascii(pa.array(text)), min_count=0).as_py():
            text = text.map(_in_ascii).astype(TEXT)
        text = text.str.replace(r"^\((.+)\)$", r"-\1", regex=True).str.replace(
            r"^([^-]+)-$", r"-\1", regex=True
        )
        if (signed := text.str.contains(rf"^-?{_SIGN} ?[-\d]|\d ?{_SIGN}$")).sum() > len(text) / 2:
            self.sign = text[signed].str.extract(f"({_SIGN})")[0].mode()[0]
            # Beside 12%, a bare 0.12 is on another scale.
            bare = text.str.replace(rf" ?{re.escape(self.sign)} ?", "", regex=True)
            text = bare.where(signed | (text == "0"), "")
        readings = {}
        for mark, other in (".,", ",."):
            valid = text.where(text.str.contains(_grammar(mark, other)))
            digits = valid.str.replace(f"[{other} '’]", "", regex=True).str.replace(mark, ".")
            values = pc.cast(pa.array(digits, pa.large_string()), pa.float64()).to_numpy(zero_copy_only=False)
            readings[mark] = np.append(values, np.nan)
        return codes, readings

    def read(self, mark: str) -> np.ndarray:
        """NaN where a cell is missing, or is no number under this mark."""
        if mark == "." and self._plain is not None:
            values = self._plain
        else:
            codes, readings = self._distinct
            values = readings[mark][codes]
        return values if self._stored is None else np.where(np.isnan(self._stored), values, self._stored)

    @property
    def is_plain(self) -> bool:
        return self._plain is not None

    @cached_property
    def strays(self) -> pd.Series:
        """The cells that are no number under either mark."""
        if self.is_plain:
            return self.text.iloc[:0]
        return self.text[self.text.notna() & np.isnan(self.read(".")) & np.isnan(self.read(","))]

    @cached_property
    def mostly_numbers(self) -> bool:
        if self.strays.empty:
            return True
        values = np.fmax(self.read("."), self.read(","))
        values = values[~np.isnan(values)]
        return len(values) >= len(self.strays) or len(np.unique(values)) >= self.strays.nunique()

    @cached_property
    def proofs(self) -> dict[str, str]:
        """For each mark, a cell that can be read only with it."""
        if self.is_plain:
            dotted = self._arrow.filter(pc.match_substring(self._arrow, "."))
            for part in (dotted[:200], dotted):
                if len(clear := part.filter(pc.invert(pc.match_substring_regex(part, _EITHER_MARK)))):
                    return {".": clear[0].as_py()}
            return {}
        point, comma = np.isnan(self.read(".")), np.isnan(self.read(","))
        only = {".": comma & ~point, ",": point & ~comma}
        return {mark: self.text.iloc[where.argmax()] for mark, where in only.items() if where.any()}

    @property
    def ambiguous(self) -> pd.Series:
        return self.text[np.abs(self.read(".") - self.read(",")) > 0]


def _in_ascii(cell: str) -> str:
    # Compatibility forms also turn the footnote in 12¹ into a digit, so only widths and spaces are folded.
    folded = (
        unicodedata.normalize("NFKC", char) if char.isspace() or char > "\uff00" else char for char in cell
    )
    return "".join(folded).replace("−", "-").replace("–", "-")


def read_numbers(
    columns: Mapping[str, Numerals], decimal: str | None, comma_separated: bool
) -> dict[str, np.ndarray]:
    """Every column as floats. A stray text cell, or a number that could be read in two ways, is an error."""
    _refuse_strays(
        {
            name: column.strays
            for name, column in columns.items()
            if not column.is_plain and len(column.strays)
        }
    )
    if decimal is not None:
        return {
            name: _read_with(name, column, decimal, f"decimal={decimal!r}")
            for name, column in columns.items()
        }
    no_commas = not any("," in column.proofs for column in columns.values() if not column.is_plain)
    proven: set[str] | None = None
    values = {}
    for name, column in columns.items():
        if column.is_plain and comma_separated and no_commas:
            values[name] = column.read(".")
        elif column.proofs:
            mark, proof = next(iter(column.proofs.items()))
            values[name] = _read_with(name, column, mark, f"{proof!r} in the same column")
        else:
            proven = (
                {mark for other in columns.values() for mark in other.proofs} if proven is None else proven
            )
            if len(proven) != 1:
                _refuse_ambiguity(name, column.ambiguous)
            values[name] = column.read(max(proven, default="."))
    return values


def _read_with(name: str, column: Numerals, mark: str, witness: str) -> np.ndarray:
    values = column.read(mark)
    if len(unread := column.text[column.text.notna() & np.isnan(values)]) and not (
        column.is_plain and mark == "."
    ):
        raise DataError(
            f"Column {name!r} holds {unread.iloc[0]!r} in row {unread.index[0]}, which has another "
            f"decimal mark than {witness}. Write its numbers in one way, or keep it with text=[{name!r}]."
        )
    return values


def _refuse_ambiguity(name: str, cells: pd.Series) -> None:
    if len(cells):
        raise DataError(
            f"Column {name!r} holds {cells.iloc[0]!r} in row {cells.index[0]}, where the mark could stand "
            "before decimals or between thousands. Give the decimal mark: decimal='.' or decimal=','."
        )


def _refuse_strays(strays: Mapping[str, pd.Series]) -> None:
    if not strays:
        return
    (name, cells), *others = strays.items()
    found: Collection[str] = pd.concat(strays.values()).unique().tolist()
    also = f" So do {listing(name for name, _ in others)}." if others else ""
    raise DataError(
        f"Column {name!r} is mostly numbers, but holds text: {cells.iloc[0]!r} in row {cells.index[0]}."
        f"{also} Correct such cells, declare them with missing={list(found)[:6]}, or keep a column of "
        f"categories with text=[{name!r}]."
    )

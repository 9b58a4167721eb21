"""Times written as a year and a number, such as 20012 or 2001-2, which do not say what the number counts."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

_MONTHS_IN = {"half": 6, "quarter": 3, "month": 1}
_IN_A_YEAR = {"half": 2, "quarter": 4, "month": 12, "week": 52, "epi week": 52}
_YEAR = r"(?P<year>\d{4})"
_STYLES = (
    ("iso week", rf"{_YEAR}-W(?P<part>\d\d)"),
    ("week", rf"{_YEAR}[-_ ]?w(?P<part>\d\d?)"),
    ("packed", rf"{_YEAR}\.(?P<part>0[1-9]|1[0-2])"),
    ("padded", rf"{_YEAR}[-/](?P<part>0[1-9]|1[0-2])"),
    ("padded", rf"(?P<part>0[1-9]|1[0-2])[-/.]{_YEAR}"),
    ("plain", rf"{_YEAR}[-/.:_](?P<part>[1-9]|1[0-2])"),
    ("plain", rf"(?P<part>[1-9]|1[0-2])[-/.]{_YEAR}"),
    ("week", rf"{_YEAR}[-/_](?P<part>[0-4]?\d|5[0-3])"),
)


class YearParts(NamedTuple):
    years: np.ndarray
    parts: np.ndarray
    style: str  # "digit" (20012), "packed" (200102), "plain" (2001-2), "padded" (2001-02), or one of weeks

    def dates(self, counts: str = "") -> pd.DatetimeIndex | None:
        """The first day of each part, or a week's Monday. None if some year has no such part."""
        counts = counts or self._usual()
        if self.parts.min() < 1:
            return None
        if counts in _MONTHS_IN:
            months = (self.years - 1970) * 12 + (self.parts - 1) * _MONTHS_IN[counts]
            fits = self.parts.max() <= _IN_A_YEAR[counts]
            return pd.DatetimeIndex(months.astype("datetime64[M]")) if fits else None
        mondays = _first_monday(self.years, counts) + 7 * (self.parts - 1)
        fits = (mondays < _first_monday(self.years + 1, counts)).all()
        return pd.DatetimeIndex(mondays.astype("datetime64[D]")) if fits else None

    def counts(self, step: object = None) -> str:
        """What the numbers count, judged by the one at which the years turn, or by the user's step."""
        usual, top = self._usual(), self.parts.max()
        if usual == "week" or (step == "week" and self.style == "packed"):
            return self._week_calendar()
        if step == "month":
            return "month"
        if step == "quarter" and top <= 4 and (usual == "quarter" or {1, 2} <= set(self.parts)):
            return "quarter"
        if self.style == "padded" or top > 4 or not self._turns():
            return usual
        return "half" if top == 2 else "quarter"

    def end_early(self, counts: str) -> bool:
        """Whether a year turns before its last part, so that the numbers may count something else."""
        top = self.parts.max()
        if self.style == "iso week" or 2 not in self.parts or not self._turns():
            return False
        if counts in _MONTHS_IN:
            return bool(top < min(_IN_A_YEAR[counts], 7))
        # Some calendars give every year 52 weeks.
        return bool(top < 50 or self._skipped_weeks(counts))

    def _usual(self) -> str:
        top = self.parts.max()
        if self.style.endswith("week") or top > 12:
            return "week"
        is_quarter = self.style == "digit" or (self.style == "packed" and len(self.parts) > 1)
        return "quarter" if is_quarter and top <= 4 else "month"

    def _turns(self) -> bool:
        """Whether the highest part is followed, in the next year, by a first."""
        top = self.parts.max()
        return bool(top > 1 and np.isin(self.years[self.parts == top] + 1, self.years[self.parts == 1]).any())

    def _week_calendar(self) -> str:
        fitting = [counts for counts in ("week", "epi week") if self.dates(counts) is not None] or ["week"]
        return fitting[0] if self.style == "iso week" else min(fitting, key=self._skipped_weeks)

    def _skipped_weeks(self, counts: str) -> int:
        """The years that go from week 52 to week 1, though this calendar gives them a week 53."""
        years = np.setdiff1d(self.years[self.parts == 52], self.years[self.parts == 53])
        years = years[np.isin(years + 1, self.years[self.parts == 1])]
        return int((_first_monday(years + 1, counts) - _first_monday(years, counts) > 364).sum())


def parts_of_text(text: pd.Series) -> YearParts | None:
    for style, pattern in _STYLES:
        found = text.str.extract(f"^{pattern}$", flags=re.IGNORECASE)
        if found.notna().all(axis=None):
            years, parts = (found[name].astype(np.int64).to_numpy() for name in ("year", "part"))
            # Without a W, only a number past 12 shows weeks.
            if style != "week" or "w" in pattern or parts.max() > 12:
                return YearParts(years, parts, style)
    return None


def parts_of_numbers(numbers: np.ndarray) -> YearParts | None:
    """20014, 200112 and 200152, or the same with a point after the year."""
    if numbers.max() < 2201:
        numbers = _without_point(numbers)
    if (numbers != np.round(numbers)).any():
        return None
    for style, base, most in (("digit", 10, 4), ("packed", 100, 53)):
        if numbers.min() > 1800 * base and numbers.max() < 2201 * base:
            years, parts = np.divmod(numbers.astype(np.int64), base)
            return YearParts(years, parts, style) if parts.min() >= 1 and parts.max() <= most else None
    return None


def _without_point(numbers: np.ndarray) -> np.ndarray:
    """2001.4 as 20014 and 2001.12 as 200112. Fractions of a year, such as 2001.25, stay as they are."""
    hundredths = np.round(numbers * 100)
    parts = hundredths % 100
    # Stata stores 2001.01 in single precision.
    if np.abs(numbers * 100 - hundredths).max() > 0.02 or parts.min() < 1:
        return numbers
    if np.isin(parts, (10, 20, 30, 40)).all():
        return hundredths / 10
    are_weeks = parts.max() <= 53 and (np.diff(np.unique(hundredths)) == 1).any()
    return hundredths if parts.max() <= 12 or are_weeks else numbers


def _first_monday(years: np.ndarray, counts: str) -> np.ndarray:
    """Week 1 holds 4 January. ISO's weeks start on Monday, and epidemiological (MMWR) weeks on Sunday."""
    fourth = (years - 1970).astype("datetime64[Y]").astype("datetime64[D]").astype(np.int64) + 3
    # Day 0, 1 January 1970, was a Thursday.
    return fourth - (fourth + 3) % 7 if counts == "week" else fourth - (fourth + 4) % 7 + 1

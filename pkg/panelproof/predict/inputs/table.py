"""A panel's target and features as arrays, sorted by unit and then time."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Feature:
    """One predictor. A categorical one is held as codes into `levels`."""

    name: str
    levels: tuple[str, ...] | None = None
    known: bool = False  # its value at the target date may be seen from the origin
    delay: int = 0  # it reads nothing newer than this many periods before its own row
    logged: bool = False  # it is a logarithm already
    uses_target: bool = False


@dataclass(frozen=True, eq=False)
class Observations:
    """Row i is unit `unit[i]` in wave `wave[i]`. Waves number the periods in which any unit is seen."""

    unit: np.ndarray
    wave: np.ndarray
    y: np.ndarray  # NaN where missing
    x: np.ndarray  # rows x features, NaN where missing
    features: tuple[Feature, ...]
    periods: np.ndarray  # where each wave lies on the calendar, in time steps
    target: str

    def __len__(self) -> int:
        return len(self.unit)

    def take(self, keep: np.ndarray) -> "Observations":
        """The rows of a mask, copied, so that the others cannot be reached from the result."""
        return replace(self, unit=self.unit[keep], wave=self.wave[keep], y=self.y[keep], x=self.x[keep])

    def without_target(self) -> "Observations":
        return replace(self, y=np.full(len(self), np.nan))

    @cached_property
    def _cells(self) -> np.ndarray:
        return self.unit * np.int64(len(self.periods)) + self.wave

    @cached_property
    def starts(self) -> np.ndarray:
        """For each row, the position of its unit's first row."""
        is_first = np.diff(self.unit, prepend=-1) != 0
        return np.maximum.accumulate(np.where(is_first, np.arange(len(self)), 0))

    @property
    def is_last(self) -> np.ndarray:
        return np.diff(self.unit, append=-1) != 0

    def latest(self, unit: np.ndarray, wave: np.ndarray) -> np.ndarray:
        """The position of each unit's last row at or before `wave`, or -1."""
        if len(self) == 0:
            return np.full(np.broadcast(unit, wave).shape, -1)
        found = np.searchsorted(self._cells, unit * np.int64(len(self.periods)) + wave, side="right") - 1
        return np.where((found >= 0) & (self.unit[found] == unit), found, -1)

    @cached_property
    def carried(self) -> np.ndarray:
        """`x`, with each gap filled by the unit's last earlier value where there is one."""
        gappy = np.flatnonzero(np.isnan(self.x).any(axis=0))
        filled = self.x.copy() if len(gappy) else self.x
        for j in gappy:
            source = np.maximum.accumulate(np.where(np.isnan(self.x[:, j]), -1, np.arange(len(self))))
            filled[:, j] = np.where(source >= self.starts, self.x[source, j], np.nan)
        return filled

    def last_waves(self, waves: int, within: int) -> "Observations":
        """Each unit's last observed target and the `waves` before it.

        Units with no other observed target among the `within` waves before it are left out.
        """
        seen = self.take(~np.isnan(self.y))
        last = np.flatnonzero(seen.is_last)
        last = last[(last > seen.starts[last]) & (seen.wave[last] - seen.wave[last - 1] <= within)]
        final = np.full(self.unit.max() + 1, -1)
        final[seen.unit[last]] = seen.wave[last]
        back = final[self.unit] - self.wave
        return self.take((back >= 0) & (back <= waves))


def pick(values: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`values[positions]`, with NaN where a position is -1."""
    if len(values) == 0:
        return np.full(positions.shape + values.shape[1:], np.nan)
    found = values[positions].astype(float, copy=False)
    found[positions < 0] = np.nan
    return found

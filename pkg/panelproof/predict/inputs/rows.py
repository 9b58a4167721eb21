"""Rows to predict, each with what may be seen of it and nothing else."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from panelproof.predict.inputs.table import Feature, Observations, pick


class Histories(NamedTuple):
    """Each row's earlier waves, oldest first. The last step is the row's origin."""

    target: np.ndarray  # rows x waves; NaN where it is missing, or may not be seen
    features: np.ndarray  # rows x waves x features, as in `Rows.x`; NaN in a missed wave
    mask: np.ndarray  # rows x waves; true where the unit was observed in that wave
    ago: np.ndarray  # rows x waves; time steps from that wave to the row's own date


class Earlier(NamedTuple):
    """A summary of each row's visible earlier targets. NaN where there are none."""

    last: np.ndarray
    last_ago: np.ndarray  # time steps from that value to the row's own date
    first: np.ndarray
    first_ago: np.ndarray
    mean: np.ndarray


class Past(Protocol):
    def sequences(self, waves: int, with_features: bool) -> Histories: ...

    def earlier(self) -> Earlier: ...


@dataclass(frozen=True, eq=False)
class Rows:
    """What a model is given to predict from. It never holds the rows' own targets.

    Attributes:
        unit: Each row's unit, as an integer code.
        period: Each row's date, in time steps.
        horizon: Time steps from the row's origin to its date.
        x: Rows x features. A feature that may not be seen at the row's date has its value as of the
            origin. A gap holds the unit's last visible value, or NaN. Categories are codes into
            `features[j].levels`. `encoding.Encoder` turns it into standardised numbers.
        features: What the columns of `x` are.
    """

    unit: np.ndarray
    period: np.ndarray
    horizon: np.ndarray
    x: np.ndarray
    features: tuple[Feature, ...]
    past: Past = field(repr=False)

    def __len__(self) -> int:
        return len(self.unit)

    def sequences(self, waves: int, with_features: bool = True) -> Histories:
        """The `waves` waves up to each row's origin. Those beyond `history` are masked."""
        return self.past.sequences(waves, with_features)

    def earlier(self) -> Earlier:
        return self.past.earlier()

    def take(self, positions: np.ndarray) -> "Rows":
        return replace(
            self,
            unit=self.unit[positions],
            period=self.period[positions],
            horizon=self.horizon[positions],
            x=self.x[positions],
            past=self.past.take(positions)
            if isinstance(self.past, TablePast)
            else _Taken(self.past, positions),
        )


@dataclass(frozen=True, eq=False)
class TablePast:
    """The waves of `table` up to each row's origin, and at most `history` of them."""

    table: Observations
    unit: np.ndarray
    period: np.ndarray
    origin: np.ndarray
    history: int | None

    def take(self, positions: np.ndarray) -> "TablePast":
        return replace(
            self, unit=self.unit[positions], period=self.period[positions], origin=self.origin[positions]
        )

    def sequences(self, waves: int, with_features: bool) -> Histories:
        table, back = self.table, np.arange(waves)[::-1]
        wanted = self.origin[:, None] - back
        found = table.latest(self.unit[:, None], wanted)
        mask = (pick(table.wave, found) == wanted) & (back < (self.history or waves))
        found = np.where(mask, found, -1)
        features = pick(table.carried, found) if with_features else np.empty((*found.shape, 0))
        dates = table.periods[wanted.clip(min=0)] + wanted.clip(max=0)
        return Histories(pick(table.y, found), features, mask, self.period[:, None] - dates)

    @cached_property
    def _earlier(self) -> Earlier:
        seen = replace(self.table, x=self.table.x[:, :0]).take(~np.isnan(self.table.y))
        last = seen.latest(self.unit, self.origin)
        if len(seen) == 0:
            return Earlier(*np.full((5, len(last)), np.nan))
        first = seen.starts[last]
        if self.history:
            first = np.maximum(first, seen.latest(self.unit, self.origin - self.history) + 1)
        last = np.where(first <= last, last, -1)
        first = np.where(last < 0, -1, first)
        # Summed within each unit, so that not even rounding passes from one unit to the next.
        totals = pd.Series(seen.y).groupby(seen.unit).cumsum().to_numpy()
        total = pick(totals, last) - np.where(first > seen.starts[last], totals[first - 1], 0)
        dates = seen.periods[seen.wave]
        return Earlier(
            pick(seen.y, last),
            self.period - pick(dates, last),
            pick(seen.y, first),
            self.period - pick(dates, first),
            total / (last - first + 1),
        )

    def earlier(self) -> Earlier:
        return self._earlier


@dataclass(frozen=True, eq=False)
class _Taken:
    whole: Past
    positions: np.ndarray

    def sequences(self, waves: int, with_features: bool) -> Histories:
        return Histories(*(part[self.positions] for part in self.whole.sequences(waves, with_features)))

    def earlier(self) -> Earlier:
        return Earlier(*(part[self.positions] for part in self.whole.earlier()))


def pose(
    source: Observations,
    past: Observations,
    unit: np.ndarray,
    wave: np.ndarray,
    origin: np.ndarray | None,
    history: int | None,
) -> Rows:
    """Rows with features read from `source`, and earlier waves from `past`.

    With an `origin` wave for each row, only known features are read after it.
    """
    periods = source.periods
    period = periods[wave]
    x = pick(source.carried, source.latest(unit, wave))
    if origin is not None:
        for delay in {feature.delay for feature in source.features if not feature.known}:
            frozen = [j for j, f in enumerate(source.features) if not f.known and f.delay == delay]
            newest = np.searchsorted(periods, periods[origin] + delay, side="right") - 1
            x[:, frozen] = pick(source.carried, source.latest(unit, np.minimum(newest, wave)))[:, frozen]
    origin = wave - 1 if origin is None else origin
    horizon = np.where(origin < 0, 1, period - periods[origin])
    return Rows(unit, period, horizon, x, source.features, TablePast(past, unit, period, origin, history))

"""Which rows train and which are tested, in terms of unit codes and wave numbers."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

Kind = Literal["time", "unit", "random", "unit_time"]


@dataclass(frozen=True, eq=False)
class Fold:
    origin: int | None = None  # the last training wave
    first: int = 0  # the first training wave
    last: int | None = None  # the last test wave
    units: np.ndarray | None = None  # the codes of the held-out units
    rows: np.ndarray | None = None  # the positions of the held-out rows

    def masks(self, unit: np.ndarray, wave: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The training rows and the test rows."""
        train, test = wave >= self.first, np.ones(len(unit), dtype=bool)
        if self.origin is not None:
            train &= wave <= self.origin
            test &= wave > self.origin
        if self.last is not None:
            test &= wave <= self.last
        for held, among in ((self.units, unit), (self.rows, np.arange(len(unit)))):
            if held is not None:
                is_held = np.isin(among, held)
                train &= ~is_held
                test &= is_held
        return train, test


def deal(items: np.ndarray, folds: int | float, seed: int) -> list[np.ndarray]:
    """The items shuffled into that many groups or, for a share, one group of that share."""
    shuffled = np.random.default_rng(seed).permutation(items)
    if folds < 1:
        return [np.sort(shuffled[: min(max(round(folds * len(items)), 1), len(items) - 1)])]
    return [np.sort(part) for part in np.array_split(shuffled, int(folds))]


def inner_folds(
    kind: Kind, unit: np.ndarray, wave: np.ndarray, *, n: int, horizon: int, min_waves: int, seed: int
) -> list[Fold]:
    """Up to `n` folds of the outer kind within the training rows. None where they are too few."""
    # Another stream than the outer folds', so that the two shuffles are unrelated.
    seed += 1
    if kind == "random":
        return [Fold(rows=rows) for rows in deal(np.arange(len(unit)), n, seed)] if len(unit) >= n else []
    units, waves = np.unique(unit), np.unique(wave)
    groups = deal(units, min(n, len(units)), seed) if len(units) > 1 and kind != "time" else []
    if kind == "unit":
        return [Fold(units=group) for group in groups]
    horizon = max(min(horizon, len(waves) - min_waves), 1)
    ends = [end for end in range(len(waves) - 1, -1, -horizon) if end - horizon + 1 >= min_waves][:n][::-1]
    spans = [(int(waves[end - horizon]), int(waves[end])) for end in ends]
    if kind == "time" or not spans:
        return [Fold(origin, last=last) for origin, last in spans]
    return [
        Fold(spans[i % len(spans)][0], last=spans[i % len(spans)][1], units=group)
        for i, group in enumerate(groups)
    ]

"""What forecasters read from a unit's recent targets, on a scale where units of any size compare."""

from typing import NamedTuple

import numpy as np

WINDOW = 12
# More of them would be nearly collinear, which least squares cannot bear.
SUMMARIES = ("last change", "trend", "gap from usual level")


class Scale(NamedTuple):
    """The log of a value plus `offset` or, where that is None, the value itself."""

    offset: float | None = None
    least: float = -np.inf  # stands in for a later value that has no log

    def to(self, values: np.ndarray) -> np.ndarray:
        if self.offset is None:
            return values
        return np.log(np.where(values + self.offset <= 0, self.least, values) + self.offset)

    def back(self, values: np.ndarray) -> np.ndarray:
        return values if self.offset is None else np.exp(values.clip(max=300)) - self.offset

    def mean_factor(self, actual: np.ndarray, fitted: np.ndarray) -> float:
        """What to add to a fitted log so that `back` gives a mean. Rows count by their size."""
        if self.offset is None or len(actual) == 0:
            return 0.0
        errors = (actual - fitted).clip(-3, 3)
        return float(np.log1p(np.average(np.expm1(errors) - errors, weights=np.exp(fitted - fitted.max()))))


def scale_of(values: np.ndarray) -> Scale:
    """Logs, unless a value is negative. Zeros get an offset, in the values' own units."""
    seen = values[~np.isnan(values)]
    if len(seen) == 0 or seen.min() < 0 or seen.max() == 0:
        return Scale()
    return Scale(0.0 if seen.min() > 0 else float(np.median(seen[seen > 0])) / 10, float(seen.min()))


def carried(values: np.ndarray) -> np.ndarray:
    """Along the last axis, each gap takes the value before it."""
    source = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(values.shape[-1])), axis=-1)
    return np.take_along_axis(values, source, axis=-1)


def filled(values: np.ndarray) -> np.ndarray:
    """As `carried`, and a gap at the start takes the first value."""
    return carried(carried(values)[..., ::-1])[..., ::-1]


def smoothed(values: np.ndarray, memory: float) -> np.ndarray:
    """The mean along the last axis, in which each value weighs `memory` times the next. Gaps do not count."""
    weights = memory ** np.arange(values.shape[-1])[::-1] * ~np.isnan(values)
    return (np.nan_to_num(values) * weights).sum(axis=-1) / np.maximum(weights.sum(axis=-1), 1e-300)


def summarise(window: np.ndarray) -> np.ndarray:
    """The `SUMMARIES` of waves that run along the last axis, oldest first. They are 0 without a past."""
    levels = carried(window)
    changes, gaps = np.diff(levels, prepend=np.nan), levels[..., -1:] - window
    return np.stack([np.nan_to_num(changes[..., -1]), smoothed(changes, 0.9), smoothed(gaps, 0.85)], axis=-1)

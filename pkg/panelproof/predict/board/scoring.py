"""RMSE, MAE and R², with intervals from resampling whole units."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from panelproof.data.coding import encode

METRICS = ("rmse", "mae", "r2")
WITH_INTERVALS = [f"{metric}{end}" for metric in METRICS for end in ("", "_low", "_high")]


class Resampling(NamedTuple):
    level: float
    resamples: int
    seed: int

    def totals(self, sums: np.ndarray) -> np.ndarray:
        """The total of `sums` over its first axis, the units; then that of each resample of the units."""
        n, rng = len(sums), np.random.default_rng([self.seed, 2])
        flat, found = sums.reshape(n, -1), []
        block = max(2_000_000 // n, 1)
        for start in range(0, self.resamples if n > 1 else 0, block):
            draws = rng.integers(n, size=(min(block, self.resamples - start), n), dtype=np.int32)
            found.append(np.array([np.bincount(each, minlength=n) for each in draws], dtype=float) @ flat)
        return np.vstack([flat.sum(axis=0), *found]).reshape(-1, *sums.shape[1:])

    def interval(self, values: np.ndarray) -> np.ndarray:
        """From a statistic of `totals`: its estimate, low end and high end, along a new last axis."""
        tail = (1 - self.level) / 2
        ends = pd.DataFrame(values[1:].reshape(len(values) - 1, values[0].size)).quantile([tail, 1 - tail])
        return np.stack([values[0], *ends.to_numpy().reshape(2, *values.shape[1:])], axis=-1)


def sums_by(codes: np.ndarray, n: int, rows: pd.DataFrame) -> np.ndarray:
    """For each of `n` groups, the sums from which every metric follows."""
    error, actual = rows["error"].to_numpy(), rows["actual"].to_numpy()
    centred = actual - actual.mean()
    parts = (None, error**2, np.abs(error), centred, centred**2, error)
    return np.stack([np.bincount(codes, part, n) for part in parts], axis=-1)


def metrics_of(sums: np.ndarray) -> np.ndarray:
    """RMSE, MAE and R² along the last axis. R² is against the mean of the same rows."""
    n, squared, absolute, total, total_squared, _ = np.moveaxis(sums, -1, 0)
    with np.errstate(all="ignore"):
        spread = total_squared - total**2 / n
        r2 = np.where(spread > 1e-12 * total_squared, 1 - squared / spread, np.nan)
        return np.stack([np.sqrt(squared / n), absolute / n, r2], axis=-1)


def unit_sums(frames: Sequence[pd.DataFrame]) -> np.ndarray:
    """Units x frames x sums, so that one resample of the units serves every frame."""
    units = [frame["unit"] for frame in frames]
    if all(each.array.equals(units[0].array) for each in units[1:]):
        coded = encode(units[0])
        codes = [coded.codes] * len(frames)
    else:
        coded = encode(pd.concat(units))
        codes = np.split(coded.codes, np.cumsum([len(each) for each in units])[:-1])
    return np.stack([sums_by(c, len(coded.labels), frame) for c, frame in zip(codes, frames, strict=True)], 1)


def score(frames: Sequence[pd.DataFrame], resampling: Resampling, against: int | None = None) -> pd.DataFrame:
    """A row of metrics for each frame of errors or, with `against`, of its differences from that frame."""
    sums = unit_sums(frames)
    values = metrics_of(resampling.totals(sums))
    if against is not None:
        values = values - values[:, [against]]
    table = pd.DataFrame(resampling.interval(values).reshape(len(frames), -1), columns=WITH_INTERVALS)
    if against is None:
        totals = sums.sum(axis=0)
        table = table.assign(bias=totals[:, -1] / totals[:, 0], n=totals[:, 0].astype(int))
    return table


def score_each_unit(rows: pd.DataFrame) -> pd.DataFrame:
    """A unit cannot be resampled from itself, so these have no intervals."""
    codes, units = encode(rows["unit"])
    sums = sums_by(codes, len(units), rows)
    table = pd.DataFrame(metrics_of(sums), columns=list(METRICS))
    table.insert(0, "unit", units)
    return table.assign(bias=sums[:, -1] / sums[:, 0], n=sums[:, 0].astype(int))


def mean_of(values: np.ndarray, units: pd.Series, resampling: Resampling) -> np.ndarray:
    """The mean of `values`, and its interval."""
    codes = encode(units).codes
    totals = resampling.totals(np.stack([np.bincount(codes, values), np.bincount(codes)], axis=-1))
    return resampling.interval(totals[:, 0] / totals[:, 1])

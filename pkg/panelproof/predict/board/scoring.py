"""The metrics, with intervals from resampling whole units."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from panelproof.data.coding import encode
from panelproof.predict.board.auc import Ranking, auc_within
from panelproof.predict.inputs.targets import NUMBER, YES_NO, TargetKind

HIGHER_IS_BETTER = ("r2", "auc")
_RANGES = {"r2": (-np.inf, 1), "auc": (0, 1), "brier": (0, 1)}  # the others run from zero up


def metrics_for(kind: TargetKind) -> list[str]:
    """What the tables hold: the kind's own metrics, and then those that any prediction has."""
    return list(dict.fromkeys([*kind.metrics, *NUMBER.metrics]))


def with_intervals(metrics: Sequence[str]) -> list[str]:
    return [f"{metric}{end}" for metric in metrics for end in ("", "_low", "_high")]


class Resampling(NamedTuple):
    level: float
    resamples: int
    seed: int

    def weights(self, n: int) -> Iterator[np.ndarray]:
        """How often each of `n` units counts: once, and then as in each resample. They come in blocks."""
        yield np.ones((1, n))
        rng, block = np.random.default_rng([self.seed, 2]), max(2_000_000 // n, 1)
        for start in range(0, self.resamples if n > 1 else 0, block):
            draws = rng.integers(n, size=(min(block, self.resamples - start), n), dtype=np.int32)
            yield np.array([np.bincount(each, minlength=n) for each in draws], dtype=float)

    def totals(self, sums: np.ndarray) -> np.ndarray:
        """The total of `sums` over its first axis, the units; then that of each resample of the units."""
        flat = sums.reshape(len(sums), -1)
        _, *resampled = (block @ flat for block in self.weights(len(sums)))
        return np.vstack([flat.sum(axis=0), *resampled]).reshape(-1, *sums.shape[1:])

    def interval(self, values: np.ndarray, n: int) -> np.ndarray:
        """From a statistic of `totals` of `n` units: its estimate, low end and high end, along a new last axis."""
        tail = (1 - self.level) / 2
        ends = pd.DataFrame(values[1:].reshape(len(values) - 1, values[0].size)).quantile([tail, 1 - tail])
        # Percentiles are a z interval with the divisor n. This makes them a t interval with the divisor n - 1.
        df = max(n - 1, 1)
        widening = np.sqrt(n / df) * special.stdtrit(df, tail) / special.ndtri(tail)
        margins = ends.to_numpy().reshape(2, *values.shape[1:]) - values[0]
        return np.stack([values[0], *(values[0] + widening * margins)], axis=-1)


def _sums_by(codes: np.ndarray, n: int, rows: pd.DataFrame, kind: TargetKind) -> np.ndarray:
    """For each of `n` groups, the sums from which every metric but the AUC follows."""
    error, actual = rows["error"].to_numpy(), rows["actual"].to_numpy()
    centred = actual - actual.mean()
    parts = [None, error, error**2, np.abs(error), centred, centred**2]
    if kind is YES_NO:
        # As in scikit-learn, a miss that was certain costs 36 and not infinity.
        parts.append(-np.log(np.maximum(1 - np.abs(error), np.finfo(float).eps)))
    return np.stack([np.bincount(codes, part, n) for part in parts], axis=-1)


def _from_sums(sums: np.ndarray) -> dict[str, np.ndarray]:
    """R² is against the mean of the same rows."""
    n, error, squared, absolute, total, total_squared, *surprise = np.moveaxis(sums, -1, 0)
    with np.errstate(all="ignore"):
        spread = total_squared - total**2 / n
        r2 = np.where(spread > 1e-12 * total_squared, 1 - squared / spread, np.nan)
        found = {"rmse": np.sqrt(squared / n), "mae": absolute / n, "r2": r2, "bias": error / n, "n": n}
        return found | ({"brier": squared / n, "log_loss": surprise[0] / n} if surprise else {})


def _unit_codes(frames: Sequence[pd.DataFrame]) -> tuple[list[np.ndarray], int]:
    """Codes that the frames share, so that one resample of the units serves them all, and their number."""
    units = [frame["unit"] for frame in frames]
    if all(each.array.equals(units[0].array) for each in units[1:]):
        coded = encode(units[0])
        return [coded.codes] * len(frames), len(coded.labels)
    coded = encode(pd.concat(units))
    return np.split(coded.codes, np.cumsum([len(each) for each in units])[:-1]), len(coded.labels)


def score(
    frames: Sequence[pd.DataFrame], kind: TargetKind, resampling: Resampling, against: int | None = None
) -> pd.DataFrame:
    """A row of metrics for each frame of errors or, with `against`, of its differences from that frame."""
    codes, n = _unit_codes(frames)
    coded = list(zip(codes, frames, strict=True))
    found = _from_sums(resampling.totals(np.stack([_sums_by(c, n, rows, kind) for c, rows in coded], 1)))
    if kind is YES_NO:
        rankings = [
            Ranking(c, n, rows["actual"].to_numpy(), rows["predicted"].to_numpy()) for c, rows in coded
        ]
        found["auc"] = np.hstack(
            [[each.auc(block) for each in rankings] for block in resampling.weights(n)]
        ).T
    metrics = metrics_for(kind)
    values = np.stack([found[metric] for metric in metrics], axis=-1)
    if against is not None:
        values = values - values[:, [against]]
    intervals = resampling.interval(values, n)
    if against is None:
        lowest, highest = np.transpose([_RANGES.get(metric, (0, np.inf)) for metric in metrics])
        intervals = intervals.clip(lowest[:, None], highest[:, None])
    table = pd.DataFrame(intervals.reshape(len(frames), -1), columns=with_intervals(metrics))
    if against is None:
        table = table.assign(bias=found["bias"][0], n=found["n"][0].astype(int))
    return table


def score_each_unit(rows: pd.DataFrame, kind: TargetKind) -> pd.DataFrame:
    """A unit cannot be resampled from itself, so these have no intervals."""
    codes, units = encode(rows["unit"])
    found = _from_sums(_sums_by(codes, len(units), rows, kind))
    if kind is YES_NO:
        ranks = rows["predicted"].groupby(codes).rank().to_numpy()
        found["auc"] = auc_within(codes, len(units), rows["actual"].to_numpy(), ranks)
    table = pd.DataFrame({name: found[name] for name in (*metrics_for(kind), "bias", "n")})
    table.insert(0, "unit", units)
    return table.astype({"n": int})


def mean_of(values: np.ndarray, units: pd.Series, resampling: Resampling) -> np.ndarray:
    """The mean of `values`, which are 0 or 1, and its interval."""
    codes = encode(units).codes
    totals = resampling.totals(np.stack([np.bincount(codes, values), np.bincount(codes)], axis=-1))
    return resampling.interval(totals[:, 0] / totals[:, 1], codes.max() + 1).clip(0, 1)


def calibration(rows: pd.DataFrame, bins: int, resampling: Resampling) -> pd.DataFrame:
    """For bands of about equal size, the mean probability, and the share of events with its interval."""
    predicted, (codes, units) = rows["predicted"].to_numpy(), encode(rows["unit"])
    edges = np.percentile(predicted, 100 * np.linspace(0, 1, bins + 1))[1:-1]
    _, band = np.unique(np.searchsorted(edges, predicted), return_inverse=True)
    sizes = np.bincount(band)
    cells, shape = codes.astype(np.int64) * len(sizes) + band, (len(units), len(sizes))
    sums = [np.bincount(cells, part, shape[0] * shape[1]).reshape(shape) for part in (rows["actual"], None)]
    events, n = np.moveaxis(resampling.totals(np.stack(sums, axis=-1)), -1, 0)
    shares = resampling.interval(events / np.where(n > 0, n, np.nan), len(units)).clip(0, 1)
    table = pd.DataFrame(shares, columns=with_intervals(["observed"])).assign(n=sizes)
    table.insert(0, "predicted", np.bincount(band, predicted) / sizes)
    return table

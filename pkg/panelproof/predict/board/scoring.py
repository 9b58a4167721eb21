"""The metrics, with intervals from resampling whole units, stretched for the units that a sample may miss."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from panelproof.data.coding import encode
from panelproof.predict.board.auc import Ranking, auc_within
from panelproof.predict.board.unseen import share_missed, stretched, total_with_unseen
from panelproof.predict.inputs.targets import NUMBER, YES_NO, TargetKind

HIGHER_IS_BETTER = ("r2", "auc")
_RANGES = {"r2": (-np.inf, 1), "auc": (0, 1), "brier": (0, 1)}  # the others run from zero up
_ROWS, _LOSSES, _TOTAL_SQUARED = 0, (2, 3, 6), 5  # places among the sums of `_sums_by`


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
        ends = _resamples(values).quantile([tail, 1 - tail])
        # Percentiles are a z interval with the divisor n. This makes them a t interval with the divisor n - 1.
        df = max(n - 1, 1)
        widening = np.sqrt(n / df) * special.stdtrit(df, tail) / special.ndtri(tail)
        margins = ends.to_numpy().reshape(2, *values.shape[1:]) - values[0]
        return np.stack([values[0], *(values[0] + widening * margins)], axis=-1)

    def paired(self, gaps: np.ndarray, n: int) -> np.ndarray:
        """The `interval` of a difference, and no narrower than a t interval.

        Where one unit dominates a difference, the percentiles lean its way, and too often leave out zero.
        """
        df, spread = max(n - 1, 1), _resamples(gaps).std().to_numpy().reshape(gaps.shape[1:])
        margin = special.stdtrit(df, (1 + self.level) / 2) * np.sqrt(n / df) * spread
        return stretched(self.interval(gaps, n), gaps[0] - margin, gaps[0] + margin)


def _resamples(values: np.ndarray) -> pd.DataFrame:
    """As a table, whose summaries skip the resamples in which a statistic is undefined."""
    return pd.DataFrame(values[1:].reshape(len(values) - 1, values[0].size))


def _surprise(miss: np.ndarray) -> np.ndarray:
    """As in scikit-learn, a miss that was certain costs 36 and not infinity."""
    return -np.log(np.maximum(1 - miss, np.finfo(float).eps))


def _sums_by(codes: np.ndarray, n: int, rows: pd.DataFrame, kind: TargetKind) -> np.ndarray:
    """For each of `n` groups, the sums from which every metric but the AUC follows."""
    error, actual = rows["error"].to_numpy(), rows["actual"].to_numpy()
    centred = actual - actual.mean()
    parts = [None, error, error**2, np.abs(error), centred, centred**2]
    if kind is YES_NO:
        parts.append(_surprise(np.abs(error)))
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


def _losses_if_flipped(rows: pd.DataFrame) -> list[float]:
    """The `_LOSSES` of an average row of a yes/no target, had it come out the other way."""
    miss = 1 - np.abs(rows["error"].to_numpy())
    return [np.mean(miss**2), np.mean(miss), np.mean(_surprise(miss))]


def _unseen_cases(sums: np.ndarray, flipped: np.ndarray | None, level: float) -> np.ndarray:
    """From units by models by sums: the totals had the worst units been missed, and had the most outlying ones."""
    worse, wider = cases = np.stack([sums.sum(axis=0)] * 2)
    rows = sums[..., _ROWS].T
    for i, place in enumerate(_LOSSES[: 2 if flipped is None else 3]):
        one_more = None if flipped is None else flipped[:, i]
        worse[:, place] = total_with_unseen(sums[..., place].T, rows, level, one_more)
    # R² also rests on the spread of the target, which may have a long tail of its own.
    one_more = None if flipped is None else np.zeros(len(rows))
    wider[:, _TOTAL_SQUARED] = total_with_unseen(sums[..., _TOTAL_SQUARED].T, rows, level, one_more)
    return cases


def _mean_intervals(
    sums: np.ndarray, flipped: np.ndarray | None, resampling: Resampling, against: int | None
) -> dict[str, np.ndarray]:
    """For all that follows from sums, a row for each frame: the estimate, low end and high end."""
    n, resampled = len(sums), _from_sums(resampling.totals(sums))
    pairs = [[each] if against is None else [each, against] for each in range(sums.shape[1])]
    cases = [
        _unseen_cases(sums[:, pair], None if flipped is None else flipped[pair], resampling.level)
        for pair in pairs
    ]
    values = np.stack(list(resampled.values()), axis=-1)
    # Its axes are the case, the pair, the pair's member and the metric.
    unseen = np.stack(list(_from_sums(np.stack(cases, axis=1)).values()), axis=-1)
    own = resampling.interval(values, n)
    if against is None:
        intervals = stretched(own, *unseen[:, :, 0])
    else:
        gaps = resampling.paired(values - values[:, [against]], n)
        # A sample that understates both losses understates their difference, and its noise, by the same factor.
        # Scaling the ends never carries one across zero.
        perfect = np.isin(list(resampled), HIGHER_IS_BETTER)
        resampled_worst = np.abs(own - perfect[:, None]).max(axis=-1)[pairs].sum(axis=1)
        with np.errstate(all="ignore"):
            growth = np.maximum(np.abs(unseen[0] - perfect).sum(axis=1) / resampled_worst, 1)
            scaled = growth * gaps[..., 1], growth * gaps[..., 2]
        intervals = stretched(gaps, unseen[0, :, 0] - unseen[0, :, 1], *scaled)
    return dict(zip(resampled, intervals.swapaxes(0, 1), strict=True))


def _auc_intervals(
    rankings: Sequence[Ranking], n: int, resampling: Resampling, against: int | None
) -> np.ndarray:
    """An AUC rests on the units that hold the rarer outcome, however many others there are."""
    values = np.hstack([[each.auc(block) for each in rankings] for block in resampling.weights(n)]).T
    informative = min(each.informative_units for each in rankings)
    # Unseen units are taken to lie halfway to a bound, so that a perfect ranking allows for some at chance.
    cases = values[0] + share_missed(informative, resampling.level) * ([[0], [1]] - values[0]) / 2
    if informative < 2:
        values = values[:1]
    if against is None:
        return stretched(resampling.interval(values, informative), *cases)
    return stretched(
        resampling.paired(values - values[:, [against]], informative), *(cases - cases[:, [against]])
    )


def score(
    frames: Sequence[pd.DataFrame], kind: TargetKind, resampling: Resampling, against: int | None = None
) -> pd.DataFrame:
    """A row of metrics for each frame of errors or, with `against`, of its differences from that frame."""
    codes, n = _unit_codes(frames)
    coded = list(zip(codes, frames, strict=True))
    sums = np.stack([_sums_by(c, n, rows, kind) for c, rows in coded], 1)
    flipped = np.array([_losses_if_flipped(rows) for rows in frames]) if kind is YES_NO else None
    found = _mean_intervals(sums, flipped, resampling, against)
    if kind is YES_NO:
        rankings = [
            Ranking(c, n, rows["actual"].to_numpy(), rows["predicted"].to_numpy()) for c, rows in coded
        ]
        found["auc"] = _auc_intervals(rankings, n, resampling, against)
    metrics = metrics_for(kind)
    intervals = np.stack([found[metric] for metric in metrics], axis=1)
    lowest, highest = np.transpose([_RANGES.get(metric, (0, np.inf)) for metric in metrics])
    if against is not None:
        lowest, highest = lowest - highest, highest - lowest
    intervals = intervals.clip(lowest[:, None], highest[:, None])
    table = pd.DataFrame(intervals.reshape(len(frames), -1), columns=with_intervals(metrics))
    if against is None:
        table = table.assign(bias=found["bias"][:, 0], n=found["n"][:, 0].astype(int))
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


def _shares(events: np.ndarray, rows: np.ndarray, resampling: Resampling) -> np.ndarray:
    """From counts of units by groups, each group's share of events, with its low and high end."""
    resampled, n = np.moveaxis(resampling.totals(np.stack([events, rows], axis=-1)), -1, 0)
    intervals = resampling.interval(resampled / np.where(n > 0, n, np.nan), len(rows))

    def highest(counts: np.ndarray) -> np.ndarray:
        totals = [
            total_with_unseen(own[None], size[None], resampling.level, np.ones(1))
            for own, size in zip(counts.T, rows.T, strict=True)
        ]
        return np.concatenate(totals) / n[0]

    return stretched(intervals, highest(events), 1 - highest(rows - events)).clip(0, 1)


def mean_of(values: np.ndarray, units: pd.Series, resampling: Resampling) -> np.ndarray:
    """The mean of `values`, which are 0 or 1, and its interval."""
    codes = encode(units).codes
    return _shares(np.bincount(codes, values)[:, None], np.bincount(codes)[:, None], resampling)[0]


def calibration(rows: pd.DataFrame, bins: int, resampling: Resampling) -> pd.DataFrame:
    """For bands of about equal size, the mean probability, and the share of events with its interval."""
    predicted, (codes, units) = rows["predicted"].to_numpy(), encode(rows["unit"])
    edges = np.percentile(predicted, 100 * np.linspace(0, 1, bins + 1))[1:-1]
    _, band = np.unique(np.searchsorted(edges, predicted), return_inverse=True)
    sizes = np.bincount(band)
    cells, shape = codes.astype(np.int64) * len(sizes) + band, (len(units), len(sizes))
    events, n = (
        np.bincount(cells, part, shape[0] * shape[1]).reshape(shape) for part in (rows["actual"], None)
    )
    shares = _shares(events, n, resampling)
    table = pd.DataFrame(shares, columns=with_intervals(["observed"])).assign(n=sizes)
    table.insert(0, "predicted", np.bincount(band, predicted) / sizes)
    return table

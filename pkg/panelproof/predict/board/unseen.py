"""What a score would be if the sample of units had missed the worst ones.

A bootstrap knows only the units that it was given. Where a few large units carry the loss, most samples hold none
of them, and so give a low score with a narrow interval. Each interval is therefore stretched to hold this case.
"""

import numpy as np
from scipy import special

STEEPEST = 3.5  # the largest sigma of a tail: losses near zero would otherwise imply any slope at all
CHANCE = 1.5  # over r rows of equal normal errors, the squared slope of the tail is about this much over r


def share_missed(units: int, level: float) -> float:
    """The largest share of a population that so many units may all have missed: about 3.7 / units at 95%."""
    return 1 - ((1 - level) / 2) ** (1 / max(units, 1))


def total_with_unseen(
    losses: np.ndarray, rows: np.ndarray, level: float, one_more: np.ndarray | None = None
) -> np.ndarray:
    """Each model's total loss, had the missed share of units been in the sample.

    Args:
        losses: A row for each model, of each unit's total. The models meet the same unseen units.
        rows: The number of rows behind each total.
        level: That of the interval.
        one_more: If given, an unseen unit is like the worst seen, plus this loss of each model, and no tail is
            extrapolated. For a yes/no outcome, whose losses are bounded, it is the loss on one surprising row.
    """
    is_present = rows.any(axis=0)
    losses, rows = losses[:, is_present], rows[:, is_present]
    n, totals = losses.shape[1], losses.sum(axis=1)
    if n < 2 or not np.isfinite(totals).all():
        return totals
    # Each unit's loss at the average number of rows, so that a long unit does not pass for a bad one.
    levelled = losses + totals[:, None] * (1 / n - rows / rows.sum(axis=1, keepdims=True))
    pooled, missed = levelled.sum(axis=0), share_missed(n, level)
    # The models split the unseen loss as they split that of the worst units seen, of which one alone would be noisy.
    parts = levelled[:, _largest(pooled)].sum(axis=1).clip(0)
    worst = pooled.max() * parts / (parts.sum() or 1)
    if one_more is None:
        worst *= _mean_beyond(_tail_slope(losses.mean(axis=0), rows.mean(axis=0)), missed)
    else:
        worst += np.clip(rows.mean(axis=1) * one_more - worst, 0, one_more)
    return (1 - missed) * totals + missed * n * worst


def _largest(values: np.ndarray) -> np.ndarray:
    """The positions of the upper tail: half of a few values, and a shrinking share of many."""
    count = min(len(values) // 2, int(3 * np.sqrt(len(values)))) + 1
    return np.argpartition(values, -count)[-count:]


def _tail_slope(losses: np.ndarray, rows: np.ndarray) -> float:
    """The sigma of a lognormal through the largest losses per row, less what equal units show by chance."""
    means = losses / rows
    tail = np.sort(means[_largest(means)])[::-1]
    logs = np.log(tail[tail > 0])
    if len(logs) < 2:
        return 0.0
    normal = -special.ndtri((np.arange(len(logs)) + 0.625) / (len(rows) + 0.25))  # Blom's scores
    slope = (logs[:-1] - logs[-1]).sum() / (normal[:-1] - normal[-1]).sum()
    return float(np.sqrt(np.clip(slope**2 - np.mean(CHANCE / rows), 0, STEEPEST**2)))


def _mean_beyond(sigma: float, share: float) -> float:
    """The mean of a lognormal's top `share`, as a multiple of the least value in it."""
    z = -special.ndtri(share)
    return float(np.exp(sigma**2 / 2 - sigma * z) * special.ndtr(sigma - z) / share)


def stretched(intervals: np.ndarray, *cases: np.ndarray) -> np.ndarray:
    """Estimates with their low and high ends, along the last axis, moved out to hold each case. Blanks stay."""
    estimate, low, high = np.moveaxis(intervals, -1, 0)
    for case in cases:
        low, high = np.where(case < low, case, low), np.where(case > high, case, high)
    return np.stack([estimate, low, high], axis=-1)

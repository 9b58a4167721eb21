"""Pesaran's CD statistic. Units that are seen in the same periods are summed first, so no pair is visited."""

import numpy as np
from numba import njit

from panelproof.engines.python.sample import Groups
from panelproof.errors import LimitError

MAX_CELLS = 10**8
MAX_WORK = 5 * 10**9


def pesaran(residuals: np.ndarray, units: Groups, periods: Groups) -> tuple[float, float]:
    """The statistic of residuals with variance one, and its variance if the units are independent."""
    refusal = LimitError(
        f"Pesaran's CD takes {MAX_CELLS:,} units times periods, and {MAX_WORK:,} such cells times patterns of "
        "missing periods. Test a sample of the units."
    )
    if units.n * periods.n > MAX_CELLS:
        raise refusal
    wide = np.full((units.n, periods.n), np.nan)
    wide[units.codes, periods.codes] = residuals
    patterns, owners, sizes = np.unique(~np.isnan(wide), axis=0, return_inverse=True, return_counts=True)
    if len(patterns) * wide.size > MAX_WORK:
        raise refusal
    total, pairs, variance = _over_pairs(wide[np.argsort(owners)], patterns, np.r_[0, np.cumsum(sizes)])
    return (total / np.sqrt(pairs), variance / pairs) if pairs else (np.nan, np.nan)


@njit(cache=True)
def _standardised_sum(rows: np.ndarray, shared: np.ndarray) -> tuple[np.ndarray, int]:
    """Of the rows that vary over the shared periods, each centred and scaled to length one; and their number."""
    total, count = np.zeros(len(shared)), 0
    for row in rows:
        mean, squares = 0.0, 0.0
        for period in shared:
            mean += row[period] / len(shared)
        for period in shared:
            squares += (row[period] - mean) ** 2
        if squares > 1e-24:
            count += 1
            for at, period in enumerate(shared):
                total[at] += (row[period] - mean) / np.sqrt(squares)
    return total, count


@njit(cache=True)
def _over_pairs(wide: np.ndarray, patterns: np.ndarray, starts: np.ndarray) -> tuple[float, float, float]:
    total, pairs, variance = 0.0, 0.0, 0.0
    for p in range(len(patterns)):
        for q in range(p + 1):
            shared = np.flatnonzero(patterns[p] & patterns[q])
            if len(shared) < 2:
                continue
            first, n_first = _standardised_sum(wide[starts[p] : starts[p + 1]], shared)
            second, n_second = _standardised_sum(wide[starts[q] : starts[q + 1]], shared)
            correlations, count = (first * second).sum(), float(n_first * n_second)
            if p == q:
                correlations, count = (correlations - n_first) / 2, (count - n_first) / 2
            total += np.sqrt(len(shared)) * correlations
            pairs += count
            variance += count * len(shared) / (len(shared) - 1)
    return total, pairs, variance

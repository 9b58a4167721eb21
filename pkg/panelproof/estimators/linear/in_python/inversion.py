"""Bootstrap p-values under any null, and the interval of the nulls that are not rejected.

`statistics` yields blocks whose rows are n0, n1, d00, d01, d11 and weight; see `bootstrap`. It is read
twice at most, and only the draws that can change sides near an end of the interval are kept.
"""

from collections.abc import Iterable

import numpy as np
from numba import njit

from panelproof.estimators.linear.bootstrap_records import BISECTIONS, GRID, TIE

_DRAWS_IN_CACHE = 512


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _count(block: np.ndarray, points: np.ndarray) -> np.ndarray:
    """At each t, the weight of the draws that exceed it, and of those with a positive variance."""
    counts = np.zeros((2, len(points)))
    for start in range(0, block.shape[1], _DRAWS_IN_CACHE):
        stop = start + _DRAWS_IN_CACHE
        n0, n1, mass = block[0, start:stop], block[1, start:stop], block[5, start:stop]
        d00, d01, d11 = block[2, start:stop], block[3, start:stop], block[4, start:stop]
        for at, t in enumerate(points):
            rounding = TIE * (1 + abs(t)) ** 2
            threshold = (abs(t) + rounding) ** 2
            exceeding, valid = 0.0, 0.0
            for draw in range(len(n0)):
                estimate, variance = n0[draw] + t * n1[draw], d00[draw] + t * (2 * d01[draw] + t * d11[draw])
                weight = mass[draw] * (variance > rounding)
                valid += weight
                exceeding += weight * (estimate * estimate > threshold * variance)
            counts[0, at] += exceeding
            counts[1, at] += valid
    return counts


def p_values(statistics: Iterable[np.ndarray], points: np.ndarray) -> np.ndarray:
    exceeding, valid = np.sum([_count(block, points) for block in statistics], axis=0)
    return exceeding / np.maximum(valid, 1e-300)


def invert(
    statistics: Iterable[np.ndarray], observed: float, alpha: float
) -> tuple[float, np.ndarray, np.ndarray]:
    """The p-value at the observed t, the lowest and highest t with p above `alpha`, and the curve."""
    found = p_values(statistics, np.append(GRID, observed))
    accepted = np.flatnonzero((found[:-1] > alpha) | (GRID == 0))
    bounds = np.array([-np.inf, np.inf])
    cells = {
        side: GRID[[inside, inside + step]]
        for side, (inside, step) in enumerate([(accepted[0], -1), (accepted[-1], 1)])
        if 0 <= inside + step < len(GRID)
    }
    settled, undecided = np.zeros((2, 2, 1)), ([], [])  # type: ignore[var-annotated]
    for block in statistics:
        for side, cell in cells.items():
            kept = np.ascontiguousarray(block[:, _may_change(block, *cell)])
            settled[side] += _count(block, cell[:1]) - _count(kept, cell[:1])
            undecided[side].append(kept)
    for side, (inside, outside) in cells.items():
        kept = np.hstack(undecided[side])
        for _ in range(BISECTIONS):
            middle = (inside + outside) / 2
            exceeding, valid = (settled[side] + _count(kept, np.array([middle])))[:, 0]
            inside, outside = (middle, outside) if exceeding > alpha * valid else (inside, middle)
        bounds[side] = (inside + outside) / 2
    return float(found[-1]), bounds, np.column_stack([GRID, found[:-1]])


@njit(cache=True, nogil=True)
def _may_change(block: np.ndarray, first: float, last: float) -> np.ndarray:
    """The draws that may exceed t, or have a positive variance, in only part of the cell.

    A function stays within its largest second derivative times width² / 8 of its chord.
    """
    reach, slack = max(abs(first), abs(last)), (last - first) ** 2 / 8
    changes = np.empty(block.shape[1], dtype=np.bool_)
    for draw in range(block.shape[1]):
        n0, n1, d00, d01, d11 = block[0, draw], block[1, draw], block[2, draw], block[3, draw], block[4, draw]
        variances = d00 + first * (2 * d01 + first * d11), d00 + last * (2 * d01 + last * d11)
        excess = (
            (n0 + first * n1) ** 2 - first**2 * variances[0],
            (n0 + last * n1) ** 2 - last**2 * variances[1],
        )
        bend = 2 * abs(n1 * n1 - d00) + 12 * reach * (abs(d01) + reach * abs(d11))
        margin = bend * slack + 3 * TIE * (1 + reach) ** 3 * (abs(variances[0]) + abs(variances[1]))
        steady = min(excess) > margin or max(excess) < -margin
        changes[draw] = not (steady and min(variances) > 2 * abs(d11) * slack + TIE * (1 + reach) ** 2)
    return changes

"""The nulls that a test does not reject, for tests that have no formula for their interval."""

from collections.abc import Callable

import numpy as np

_SECTIONS = 8


def accepted_ranges(
    accepts: Callable[[np.ndarray], np.ndarray], grid: np.ndarray, accepted: np.ndarray, rounds: int
) -> np.ndarray:
    """Rows of low and high ends. A range that reaches an end of the rising `grid` is infinite there.

    `accepted` is the test's verdict on the grid. Each round makes every end eight times as exact.
    """
    changes = np.flatnonzero(accepted[:-1] != accepted[1:])
    left, right = grid[changes], grid[changes + 1]
    each = np.arange(len(changes))
    for _ in range(rounds if len(changes) else 0):
        points = np.linspace(left, right, _SECTIONS + 1, axis=1)
        is_as_left = accepts(points[:, 1:-1].ravel()).reshape(len(changes), -1) == accepted[changes, None]
        steps = np.cumprod(is_as_left, axis=1).sum(axis=1)
        left, right = points[each, steps], points[each, steps + 1]
    ends = list((left + right) / 2)
    if accepted[0]:
        ends.insert(0, -np.inf)
    if accepted[-1]:
        ends.append(np.inf)
    return np.reshape(ends, (-1, 2))

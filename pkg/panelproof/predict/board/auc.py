"""The area under the ROC curve, for any weights of the units."""

import numpy as np
from scipy import sparse

CELLS_AT_ONCE = 1_000_000


class Ranking:
    """One model's rows in order of their prediction, as counts by unit. They are sorted once for all weights."""

    def __init__(self, units: np.ndarray, n_units: int, actual: np.ndarray, predicted: np.ndarray) -> None:
        is_event = actual == 1
        values = np.unique(predicted[is_event])
        # Step 2i + 1 holds the rows that tie with the ith event's value, and the even steps those between.
        steps = np.searchsorted(values, predicted, "left") + np.searchsorted(values, predicted, "right")
        shape = (2 * len(values) + 1, n_units)
        events, others = (
            sparse.csr_array((np.ones(rows.sum()), (steps[rows], units[rows])), shape=shape)
            for rows in (is_event, ~is_event)
        )
        self._events, self._tied, self._between = events[1::2], others[1::2], others[:-1:2]
        self._totals = events.sum(axis=0), others.sum(axis=0)
        self.informative_units = min(int(np.count_nonzero(total)) for total in self._totals)

    def auc(self, weights: np.ndarray) -> np.ndarray:
        """For each row of `weights`, the chance that an event outranks a non-event. A tie counts half."""
        at_once, wins = max(CELLS_AT_ONCE // max(self._events.shape), 1), []
        for start in range(0, len(weights), at_once):
            part = np.ascontiguousarray(weights[start : start + at_once].T)
            tied = self._tied @ part
            below = np.cumsum(self._between @ part + tied, axis=0) - tied / 2
            wins.append(np.einsum("ij,ij->j", self._events @ part, below))
        pairs = (weights @ self._totals[0]) * (weights @ self._totals[1])
        return np.concatenate(wins) / np.where(pairs > 0, pairs, np.nan)


def auc_within(groups: np.ndarray, n_groups: int, actual: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Each group's own area, from the rows' mean ranks within their group (Mann and Whitney)."""
    events = np.bincount(groups, actual, n_groups)
    pairs = events * (np.bincount(groups, minlength=n_groups) - events)
    wins = np.bincount(groups, ranks * actual, n_groups) - events * (events + 1) / 2
    return wins / np.where(pairs > 0, pairs, np.nan)

"""Effects for one cohort in each period, and the sums over clusters that their errors need."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from panelproof.estimators.did.records import Rollout


@dataclass
class Cells:
    """One cohort's cells. Each array has a row for each period."""

    estimates: np.ndarray
    influence: np.ndarray  # of every unit; its sum of squares is the analytic variance
    exposure: np.ndarray  # the weight of each of the cohort's units, where it is in the cell
    control_leverage: np.ndarray  # one over the effective number of control clusters
    no_overlap: np.ndarray

    @classmethod
    def empty(cls, rollout: Rollout, cohort: int) -> "Cells":
        periods, size = len(rollout.periods), np.diff(rollout.bounds)[cohort]
        return cls(
            np.full(periods, np.nan),
            np.zeros(rollout.seen.shape),
            np.zeros((periods, size)),
            np.ones(periods),
            np.zeros(periods, dtype=bool),
        )


class Clusters:
    def __init__(self, rollout: Rollout) -> None:
        self.are_units = rollout.clusters is None
        if not self.are_units:
            units = np.arange(rollout.n_units)
            self._members = sparse.csr_array((np.ones(len(units)), (units, rollout.clusters)))

    def sums(self, values: np.ndarray, units: slice = slice(None)) -> np.ndarray:
        """Along the last axis, which has these units."""
        return values if self.are_units else values @ self._members[units]

    def leverage(self, weights: np.ndarray, units: slice) -> np.ndarray:
        """The sum of the clusters' squared shares of the weight, or 1 where there is none."""
        sums = self.sums(weights, units)
        squares, totals = np.einsum("...i,...i", sums, sums), sums.sum(axis=-1)
        return np.divide(squares, totals**2, out=np.ones(np.shape(totals)), where=totals > 0)


def controls_of(rollout: Rollout, cohort: int, time: int, control: str) -> slice:
    """The units that are unaffected at this time, and when the cohort starts."""
    if control == "never":
        return rollout.members(len(rollout.onsets))
    first = rollout.starts.searchsorted(max(time, rollout.starts[cohort]), side="right")
    return slice(rollout.bounds[first], rollout.n_units)


def standardised(rollout: Rollout) -> Iterator[np.ndarray]:
    for values in rollout.covariates:
        present = values if rollout.seen.all() else values[rollout.seen]
        yield (values - present.mean()) / (present.std() or 1)

"""Callaway and Sant'Anna's (2021) two-period comparisons, of the units that are seen in both periods."""

from collections.abc import Iterable

import numpy as np

from panelproof.estimators.did.in_python.adjustment import Adjustment
from panelproof.estimators.did.in_python.cells import Cells, Clusters, controls_of, standardised
from panelproof.estimators.did.records import Rollout


class Comparisons:
    def __init__(self, rollout: Rollout, clusters: Clusters, control: str, adjustment: str) -> None:
        self.rollout, self.clusters, self.control, self.adjustment = rollout, clusters, control, adjustment
        self.is_balanced = rollout.seen.all()
        self._leverages: dict[
            int, np.ndarray
        ] = {}  # by first control, which in a balanced panel fixes the rest
        self.covariates = list(standardised(rollout))
        self.are_fixed = self.is_balanced and all((values == values[0]).all() for values in self.covariates)

    def fill(self, cells: Cells, cohort: int, times: Iterable[int]) -> Cells:
        """Compare each of these times with the cohort's last unaffected one."""
        rollout, models = self.rollout, None
        base, treated, fitted_to = rollout.starts[cohort] - 1, rollout.members(cohort), None
        for time in times:
            sides = (treated, controls_of(rollout, cohort, time, self.control))
            weights = [self._weights(units, time, base) for units in sides]
            totals = [side.sum() for side in weights]
            if time == base or min(totals) == 0:
                continue
            changes = [rollout.outcome[time, units] - rollout.outcome[base, units] for units in sides]
            influence = [cells.influence[time, units] for units in sides]
            if self.covariates:
                earlier = 0 if self.are_fixed else min(time, base)
                inputs = (sides[1].start, earlier, 0 if self.is_balanced else time)
                if models is None or inputs != fitted_to:
                    designs = [self._design(units, earlier) for units in sides]
                    models, fitted_to = Adjustment(designs, weights, self.adjustment, models), inputs
                if not models.has_overlap:
                    cells.no_overlap[time] = True
                    continue
                cells.estimates[time] = models.effect(changes, influence)
            else:
                means = []
                for side, sign in enumerate((1, -1)):
                    means.append(weights[side] @ changes[side] / totals[side])
                    changes[side] -= means[side]
                    changes[side] *= sign / totals[side]
                    np.multiply(changes[side], weights[side], out=influence[side])
                cells.estimates[time] = means[0] - means[1]
            cells.exposure[time] = weights[0]
            if not self.is_balanced or sides[1].start not in self._leverages:
                self._leverages[sides[1].start] = self.clusters.leverage(weights[1], sides[1])
            cells.control_leverage[time] = self._leverages[sides[1].start]
        return cells

    def _weights(self, units: slice, time: int, base: int) -> np.ndarray:
        weights, seen = self.rollout.weights[units], self.rollout.seen
        return weights if self.is_balanced else weights * (seen[time, units] & seen[base, units])

    def _design(self, units: slice, time: int) -> np.ndarray:
        return np.stack([np.ones(units.stop - units.start), *(each[time, units] for each in self.covariates)])

"""From cells to the ATT and the effects by event time, cohort and calendar time, and their errors.

An effect is a mean over treated rows. Its sandwich variance misses the share of the noise that centring absorbs,
which is all of it for one treated cluster. `lost_covariance` puts that share back, at the size that the noise has
among all the clusters of each comparison. docs/did.md has the formulas.
"""

import numpy as np
from scipy.linalg.blas import daxpy

from panelproof.estimators.did.in_python.cells import Cells, Clusters
from panelproof.estimators.did.records import KINDS, DidRequest, Rollout


class Plan:
    """Which cells make each effect."""

    def __init__(self, rollout: Rollout, request: DidRequest) -> None:
        self.events = events = rollout.periods - rollout.onsets[:, None]
        times = np.arange(len(rollout.periods))
        self.is_cell = times != rollout.starts[:, None] - 1
        self.is_affected = times >= rollout.starts[:, None]
        first, last, binned = request.first_event, request.last_event, events
        if request.bin_ends:
            binned = events.clip(first if first < -1 - request.anticipation else -np.inf, last)
        shown = self.is_cell & (binned >= first) & (binned <= last)
        if request.balance is not None:
            shown &= (events[:, -1:] >= request.balance) & (events <= request.balance)
        places = np.broadcast_arrays(0, binned, rollout.onsets[:, None], rollout.periods)
        self.effects = np.full((len(KINDS), *events.shape), -1)  # of each kind, the one that a cell is in
        keys: list[tuple[int, int]] = []
        for kind, counts in enumerate((events >= 0, shown, events >= 0, events >= 0)):
            distinct, positions = np.unique(places[kind][counts], return_inverse=True)
            self.effects[kind][counts] = len(keys) + positions
            keys += [(kind, int(place)) for place in distinct]
        self.kinds, self.places = np.array(keys).T

    def members(self, cohort: int) -> np.ndarray:
        """Effects by periods: whether this cohort's cell is in the effect."""
        return (self.effects[:, cohort] == np.arange(len(self.kinds))[:, None, None]).any(axis=1)


class Aggregate:
    """Takes one cohort's cells at a time, so that the influence on every cell is never held at once."""

    def __init__(self, rollout: Rollout, plan: Plan, clusters: Clusters) -> None:
        self.rollout, self.plan, self.clusters, size = rollout, plan, clusters, len(plan.kinds)
        self.influence = np.zeros((size, rollout.n_units))
        self.cells = np.full(plan.events.shape, np.nan)
        self.no_overlap = np.zeros(plan.events.shape, dtype=bool)
        self._exposures: list[np.ndarray] = []
        self._mass, self._total, self._control_leverage, self._control_spread = np.zeros((4, size))
        self._treated_noise, self._control_noise = np.zeros((2, size, size))

    def add(self, cohort: int, cells: Cells) -> None:
        self.cells[cohort], self.no_overlap[cohort] = cells.estimates, cells.no_overlap
        self._exposures.append(cells.exposure)
        weights = self.plan.members(cohort) * cells.exposure.sum(axis=1)
        self._mass += weights.sum(axis=1)
        self._total += weights @ np.nan_to_num(cells.estimates)
        self._control_leverage += weights @ cells.control_leverage
        for time, effect in zip(*np.nonzero(weights.T), strict=True):
            daxpy(cells.influence[time], self.influence[effect], a=weights[effect, time])
        leverage = self.clusters.leverage(cells.exposure, self.rollout.members(cohort))
        noise = self._noise(cohort, cells, leverage)
        on_treated, on_controls = weights * np.sqrt(leverage), weights * cells.control_leverage
        self._treated_noise += on_treated @ noise @ on_treated.T
        from_controls = on_controls @ noise @ on_controls.T
        self._control_noise += from_controls
        self._control_spread += np.sqrt(np.diag(from_controls).clip(min=0))

    def _noise(self, cohort: int, cells: Cells, leverage: np.ndarray) -> np.ndarray:
        """The covariance over periods of one cluster's noise, pooled from the cohort and its controls."""
        units = self.rollout.members(cohort)
        own, whole = self.clusters.sums(cells.influence[:, units], units), self.clusters.sums(cells.influence)
        treated = own @ own.T
        if self.clusters.are_units:
            controls = whole @ whole.T - treated
        else:
            rest = whole - own
            controls = rest @ rest.T
        others = cells.control_leverage
        squares = treated / np.outer(leverage, leverage) + controls / np.outer(others, others)
        freedom = np.sqrt((1 / leverage + 1 / others - 2).clip(min=1))
        return squares / np.outer(freedom, freedom)

    def finish(self) -> None:
        self.exists = self._mass > 0
        self._mass[~self.exists] = 1
        self.coef = self._total / self._mass
        self.influence /= self._mass[:, None]
        self.control_clusters = self._mass / np.where(self.exists, self._control_leverage, 1)
        squares, cubes, fourths = self._powers_of_shares()
        self._treated_evidence = squares**2 / fourths
        self.treated_clusters, self._lost_share = 1 / squares, 2 * cubes / squares - squares

    def _powers_of_shares(self) -> np.ndarray:
        """Over the treated clusters, the sums of the powers 2, 3 and 4 of their shares in each effect."""
        powers, pooled = np.zeros((3, len(self.coef))), 0

        def count(effects: np.ndarray, shares: np.ndarray) -> None:
            squares = shares * shares
            powers[:, effects] += [
                np.einsum("ei,ei->e", a, b)
                for a, b in ((shares, shares), (squares, shares), (squares, squares))
            ]

        for cohort, exposure in enumerate(self._exposures):
            weights = self.plan.members(cohort) / self._mass[:, None]
            if self.clusters.are_units:
                count(weights.any(axis=1), weights[weights.any(axis=1)] @ exposure)
            else:
                pooled = pooled + weights @ self.clusters.sums(exposure, self.rollout.members(cohort))
        if not self.clusters.are_units:
            count(np.arange(len(self.coef)), np.asarray(pooled))
        return np.where(self.exists, powers, 1)

    def add_shares(self) -> None:
        """Count the uncertainty in each cohort's share of an effect."""
        for cohort, exposure in enumerate(self._exposures):
            gaps = np.nan_to_num(self.cells[cohort]) - self.coef[:, None]
            weights = self.plan.members(cohort) * gaps / self._mass[:, None]
            self.influence[:, self.rollout.members(cohort)] += weights @ exposure

    def errors(self) -> np.ndarray:
        sums = self.clusters.sums(self.influence)
        return np.sqrt(np.einsum("ei,ei->e", sums, sums))

    def sandwich(self) -> np.ndarray:
        sums = self.clusters.sums(self.influence)
        return sums @ sums.T

    def lost_covariance(self) -> np.ndarray:
        treated = np.sqrt(self._lost_share.clip(min=0)) / self._mass
        # Cohorts share their controls, so that part is added as if their noise were the same.
        apart = np.sqrt(np.diag(self._control_noise).clip(min=0))
        controls = self._control_spread / np.where(apart > 0, apart, 1) / self._mass
        return (
            np.outer(treated, treated) * self._treated_noise
            + np.outer(controls, controls) * self._control_noise
        )

    def degrees_of_freedom(self, equal_noise: bool) -> np.ndarray:
        """Satterthwaite's. Without `equal_noise`, only a side's own clusters count as evidence on its noise."""
        counts = np.array([self.treated_clusters, self.control_clusters]).clip(min=1)
        if equal_noise:
            uncertainty = (counts - 1).clip(min=1e-12) / counts**4
        else:
            # A variance weighs clusters by their squared shares, so unequal ones say less of it than of a mean.
            untreated = self.rollout.members(len(self.rollout.onsets))
            sizes = self.clusters.sums(self.rollout.weights[untreated], untreated)
            sizes = sizes / sizes.sum()
            evenness = (sizes @ sizes) ** 3 / (sizes**4).sum()
            evidence = np.array([self._treated_evidence, evenness * self.control_clusters])
            uncertainty = 1 / (counts**2 * (evidence - 1).clip(min=1e-12))
        df = (1 / counts).sum(axis=0) ** 2 / uncertainty.sum(axis=0)
        return np.minimum(df, counts.sum(axis=0) - 2).clip(1, self.rollout.n_clusters - 1)

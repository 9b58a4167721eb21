"""Least squares with unit and period effects, covariates, and dummies that depend on cohort and period.

Unit effects are swept out, and the rest is summed by cohort, so no dummy is ever a column over the rows.
"""

import numpy as np
from scipy import linalg, sparse

from panelproof.errors import EstimationError
from panelproof.estimators.did.in_python.cells import standardised
from panelproof.estimators.did.records import Rollout


class Within:
    """The covariates and the outcome, less each unit's mean over some of its rows."""

    def __init__(self, rollout: Rollout, rows: np.ndarray) -> None:
        self.rollout, self.n_rows = rollout, int(np.count_nonzero(rows))
        self.groups = [rollout.members(cohort) for cohort in range(len(rollout.onsets) + 1)]
        self.weights = rows * (rollout.weights / rollout.weights.mean())
        self.shares = rows / rows.sum(axis=0).clip(min=1)
        self.columns = [self.demeaned(values) for values in (*standardised(rollout), rollout.outcome)]
        self.moments = [self._moments(units) for units in self.groups]

    def demeaned(self, values: np.ndarray) -> np.ndarray:
        return values - np.einsum("ti,ti->i", values, self.shares)

    def _moments(self, units: slice) -> np.ndarray:
        """Cross-products of the period dummies and the columns."""
        weights, columns = self.weights[:, units], [values[:, units] for values in self.columns]
        periods = np.diag(weights.sum(axis=1)) - weights @ self.shares[:, units].T
        mixed = np.array([np.einsum("ti,ti->t", weights, values) for values in columns])
        own = np.array([[np.einsum("ti,ti,ti->", weights, a, b) for a in columns] for b in columns])
        return np.block([[periods, mixed.T], [mixed, own]])


class Regression:
    """Coefficients are those of the periods but the first, the dummies, and the covariates."""

    def __init__(self, within: Within, dummies: np.ndarray) -> None:
        """`dummies` is cohorts by periods: the number of the dummy that is on, or -1. Each must have rows."""
        self.within, periods = within, dummies.shape[1]
        self.dummies = np.arange(dummies.max() + 1) + periods - 1
        discrete, continuous = periods + dummies.max(), len(within.columns) - 1
        self._maps = [_loading(row, discrete, continuous) for row in (*dummies, np.full(periods, -1))]
        gram, right = np.zeros((discrete + continuous,) * 2), np.zeros(discrete + continuous)
        for loading, moments in zip(self._maps, within.moments, strict=True):
            used = np.unique(loading.indices)
            part = loading[:, used].toarray()
            gram[np.ix_(used, used)] += part.T @ moments[:-1, :-1] @ part
            right[used] += part.T @ moments[:-1, -1]
        self.bread, kept = _invert(gram, discrete, within.n_rows)
        self.collinear = tuple(at for at in range(continuous) if discrete + at not in kept)
        self.n_parameters = len(kept) + 1
        self.coef = self.bread @ right
        self.net_outcome = within.columns[-1].copy()
        for slope, values in zip(self.coef[discrete:], within.columns[:-1], strict=True):
            self.net_outcome -= slope * values
        self.residuals = np.empty_like(self.net_outcome)  # in the other rows too
        for loading, units in zip(self._maps, within.groups, strict=True):
            path = (loading @ self.coef)[:periods]
            np.subtract(self.net_outcome[:, units], path[:, None], out=self.residuals[:, units])
            self.residuals[:, units] += path @ within.shares[:, units]
        self._scores = np.empty((periods + continuous, self.residuals.shape[1]))
        weighted = np.multiply(within.weights, self.residuals, out=self._scores[:periods])
        for scores, values in zip(self._scores[periods:], within.columns[:-1], strict=True):
            scores[:] = np.einsum("ti,ti->i", weighted, values)

    def influence(self, contrasts: np.ndarray, out: np.ndarray) -> None:
        """Of each unit on linear combinations of the coefficients, given as their products with the bread."""
        for loading, units in zip(self._maps, self.within.groups, strict=True):
            np.matmul((loading @ contrasts.T).T, self._scores[:, units], out=out[:, units])

    def fixest_factor(self) -> float:
        """The usual correction of a clustered variance, in which unit effects do not count."""
        rows, clusters = self.within.n_rows, self.within.rollout.n_clusters
        return clusters / (clusters - 1) * (rows - 1) / max(rows - self.n_parameters, 1)


def _loading(dummies: np.ndarray, discrete: int, continuous: int) -> sparse.csr_array:
    """From the coefficients to one cohort's path over the periods, and to the covariates' slopes."""
    periods, on = len(dummies), np.flatnonzero(dummies >= 0)
    rows = np.concatenate([np.arange(1, periods + continuous), on])
    columns = np.concatenate(
        [np.arange(periods - 1), discrete + np.arange(continuous), periods - 1 + dummies[on]]
    )
    shape = (periods + continuous, discrete + continuous)
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)


def _invert(gram: np.ndarray, discrete: int, n_rows: int) -> tuple[np.ndarray, list[int]]:
    """The inverse, with zeros for collinear covariates, and the columns that are kept."""
    factor, failed = linalg.lapack.dpotrf(gram[:discrete, :discrete], lower=True)
    if failed or (np.diag(factor) ** 2 < 1e-10 * np.diag(gram)[:discrete]).any():
        raise EstimationError(
            "Too few units link the periods and cohorts for this method's regression to tell their effects "
            "apart. Use method='callaway_santanna', which makes the comparisons that exist."
        )
    explained = linalg.solve_triangular(factor, gram[:discrete, discrete:], lower=True)
    left, kept = gram[discrete:, discrete:] - explained.T @ explained, list(range(discrete))
    for at in range(len(left)):
        if left[at, at] > 1e-12 * n_rows:
            kept.append(discrete + at)
            left = left - np.outer(left[at], left[at]) / left[at, at]
    inverse = np.zeros_like(gram)
    inverse[np.ix_(kept, kept)] = np.linalg.inv(gram[np.ix_(kept, kept)])
    return inverse, kept

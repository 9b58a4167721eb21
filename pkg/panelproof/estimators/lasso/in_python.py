"""The lasso path of a generalised linear model, by coordinate descent (Friedman, Hastie and Tibshirani, 2010).

Each fit minimises minus the mean log-likelihood plus the penalty times the sum of the absolute coefficients,
on columns standardised within its own training rows.
"""

from collections.abc import Iterator

import numpy as np
from numba import njit

from panelproof.engines.python.design import fill_columns, plan_columns
from panelproof.errors import EstimationError, check_choice
from panelproof.estimators.common.in_python.problem import (
    describe_design,
    outcome_and_weights,
    standard_basis,
    usable_sample,
)
from panelproof.estimators.common.in_python.separation import weighted_gram
from panelproof.estimators.lasso.records import LASSO_FAMILIES, N_PENALTIES, LassoPath
from panelproof.formula.model import BoundModel
from panelproof.progress import progress_bar
from panelproof.results.families import Family, family_named


class _Lasso:
    """On the rows of positive weight. The first column is the intercept, which has no penalty."""

    def __init__(
        self,
        family: Family,
        columns: np.ndarray,
        outcome: np.ndarray,
        weights: np.ndarray,
        offset: np.ndarray,
    ) -> None:
        self.family, self.link = family, family.link()
        self.columns, self.outcome, self.offset = columns, outcome, offset
        self.weights = weights / weights.sum()
        moments = weighted_gram(columns, self.weights)
        variances = np.diag(moments) - moments[0] ** 2
        self.spread = np.sqrt(np.where(variances > 1e-12, variances, 0))
        mean = self.weights @ outcome
        if not family.bounds[0] < mean < family.bounds[1] - 1e-12:
            raise EstimationError(
                "Without one of the folds the outcome never varies. There are too few events."
            )
        self.coef = np.zeros(columns.shape[1])
        self._gram: np.ndarray | None = None
        self.coef[0] = self.link.apply(np.array([mean]))[0] - self.weights @ offset
        self._loss = self._move_to(self.coef)
        self._unit = self.weights @ (outcome - offset - self.coef[0]) ** 2 if family.is_normal else mean
        self.solve(np.append(0, np.full(len(self.coef) - 1, np.inf)))

    def _move_to(self, coef: np.ndarray) -> float:
        self.means, self._slopes = self.link.means_and_slopes(self.columns @ coef + self.offset)
        return -self.weights @ self.family.quasi_likelihood(self.outcome, self.means)

    def score(self) -> np.ndarray:
        return (self.weights * (self.outcome - self.means)) @ self.columns

    def solve(self, penalties: np.ndarray) -> None:
        """Proximal Newton steps. The curvature is kept for as long as it gives fast convergence."""
        finite, before = np.where(np.isinf(penalties), 0, penalties), np.inf
        for _ in range(300):
            if self._gram is None:
                self._gram = weighted_gram(self.columns, self.weights * self._slopes)
            step = _descend(self._gram, self.score(), self.coef, penalties, 1e-19 * self._unit) - self.coef
            if (gain := step @ self._gram @ step) < 1e-15 * self._unit:
                return
            ceiling = self._loss + finite @ np.abs(self.coef) + 1e-12 * (abs(self._loss) + self._unit)
            while (
                not (loss := self._move_to(self.coef + step)) + finite @ np.abs(self.coef + step) <= ceiling
            ):
                step, before = step / 2, 0
            self.coef, self._loss = self.coef + step, loss
            self._gram, before = self._gram if gain < 1e-3 * before else None, gain
        raise EstimationError("The lasso did not converge. Look for extreme values.")

    def path(self, penalties: np.ndarray) -> Iterator[np.ndarray]:
        for penalty in penalties:
            self.solve(np.append(0, np.where(self.spread[1:] > 0, penalty * self.spread[1:], np.inf)))
            yield self.coef


@njit(cache=True, nogil=True, error_model="numpy")
def _descend(
    gram: np.ndarray, score: np.ndarray, start: np.ndarray, penalties: np.ndarray, tolerance: float
) -> np.ndarray:
    """The minimum of the penalised quadratic, one coordinate at a time."""
    coef, score = start.copy(), score.copy()
    for _ in range(5000):
        largest = 0.0
        for j in range(len(coef)):
            partial = score[j] + gram[j, j] * coef[j]
            excess = abs(partial) - penalties[j]
            target = np.sign(partial) * excess / gram[j, j] if excess > 0 else 0.0
            change, coef[j] = target - coef[j], target
            if change != 0:
                for k in range(len(coef)):
                    score[k] -= gram[j, k] * change
                largest = max(largest, gram[j, j] * change * change)
        if largest < tolerance:
            break
    return coef


def _deviance(family: Family, outcome: np.ndarray, means: np.ndarray) -> np.ndarray:
    # As in cv.glmnet, one confident miss cannot decide the choice.
    return family.deviance(outcome, means.clip(1e-5, 1 - 1e-5) if family.has_trials else means)


def fit_lasso(model: BoundModel, family_name: str, folds: np.ndarray) -> LassoPath:
    """`folds` numbers each of the model's rows' fold from 0."""
    family = family_named(check_choice("family", family_name, LASSO_FAMILIES))
    sample = usable_sample(model, family.name, whole=False)
    (outcome, weights), offset, folds = outcome_and_weights(sample), sample.offset(), sample.select(folds)
    offset = np.zeros(sample.n) if offset is None else offset
    planned = plan_columns(sample, model.regressors)
    # With more columns than rows, all are collinear and the lasso is what chooses among them.
    is_wide = len(planned) >= sample.n
    kept = np.arange(len(planned)) if is_wide else standard_basis(sample, planned)[1]
    columns = fill_columns(sample, [planned[at] for at in kept])
    if not (varies := (np.ptp(columns, axis=0) > 0) | (kept == 0)).all():
        kept, columns = kept[varies], columns[:, varies]
    if len(kept) < 2:
        raise EstimationError("No regressor varies, so there is nothing to select.")
    centres, units = np.append(0, columns[:, 1:].mean(axis=0)), np.append(1, columns[:, 1:].std(axis=0))
    columns -= centres
    columns /= units

    n_folds = folds.max() + 1
    deviance = np.empty((N_PENALTIES, n_folds))
    with progress_bar("Lasso", n_folds + 1, "path") as bar, np.errstate(all="ignore"):
        full = _Lasso(family, columns, outcome, weights, offset)
        # Just above the smallest penalty that keeps every column out, so that rounding cannot let one in.
        largest = (1 + 1e-5) * np.abs(full.score()[1:] / full.spread[1:]).max()
        penalties = largest * np.logspace(0, -2 if is_wide else -4, N_PENALTIES)
        coef = np.array(list(full.path(penalties))) / units
        for fold in range(n_folds):
            bar.update()
            held = np.flatnonzero(folds == fold)
            lasso = _Lasso(family, columns, outcome, weights * (folds != fold), offset)
            for at, _ in enumerate(lasso.path(penalties)):
                deviance[at, fold] = np.average(
                    _deviance(family, outcome[held], lasso.means[held]), None, weights[held]
                )
    coef[:, 0] -= coef @ centres
    design = describe_design(sample, planned, kept.tolist())
    return LassoPath(design, penalties, coef, full.spread * units, deviance, np.bincount(folds, weights))

"""A regression or learner as a forecaster: a fit for each horizon, to the changes that `Changes` poses."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from panelproof.predict.inputs.changes import Changes, changes_of, holder
from panelproof.predict.inputs.rows import Rows
from panelproof.predict.inputs.task import Task
from panelproof.predict.models.base import Fitted, Model, Settings
from panelproof.predict.models.probabilities import CURVE_ROWS, as_probabilities, calibrated


class Flat(Model):
    """A model of one flat table of inputs. In a forecast, the target's own past is put into that table."""

    extrapolates = True
    poses_changes = True

    def fit_flat(self, task: Task) -> Fitted:
        raise NotImplementedError

    def fixed(self, settings: Settings) -> "Flat":
        return self

    def untuned(self) -> "Flat":
        """This model without what tuning has found, for a task of another form."""
        return self

    def gives_scores(self, settings: Settings) -> bool:
        """Whether `fit_flat` gives a yes/no target scores, which a curve must turn into probabilities."""
        return False

    def _fit_table(self, task: Task) -> Fitted:
        fitted = self.fit_flat(task)
        if task.yes_no and self.gives_scores(fitted.settings):
            refit, splits = self.fixed(fitted.settings).fit_flat, task.at_most(CURVE_ROWS).inner
            fitted = calibrated(task, fitted, refit, splits, by_horizon=False)
        return as_probabilities(task, fitted)

    def fit(self, task: Task) -> Fitted:
        changes = changes_of(task)
        if changes is None:
            return self._fit_table(task)
        tuned = self._fit_table(changes.at(changes.typical))
        settled = self.fixed(tuned.settings)

        # Fitted when first asked for, so that the test rows' horizons have no say in any fit.
        @cache
        def forecaster(ahead: int) -> Callable[[Rows], np.ndarray]:
            fitted = tuned if ahead == changes.typical else settled.fit(changes.at(ahead))
            return _forecaster(changes, ahead, fitted)

        @cache
        def from_features() -> Fitted:
            return self.untuned()._fit_table(task)

        def predict(rows: Rows) -> np.ndarray:
            steps = rows.earlier().last_ago
            horizons, predicted = np.where(np.isnan(steps), 0, changes.nearest(steps)), np.empty(len(rows))
            for ahead in np.unique(horizons).tolist():
                own = np.flatnonzero(horizons == ahead)
                # A unit with no target yet has no change to predict.
                predicted[own] = (forecaster(ahead) if ahead else from_features().predict)(rows.take(own))
            return predicted.clip(*task.limits)

        return as_probabilities(task, replace(tuned, predict=predict, explain=None))


def _forecaster(changes: Changes, ahead: int, fitted: Fitted) -> Callable[[Rows], np.ndarray]:
    posed, origins = changes.posed(ahead)
    held, scale = holder(posed.table.x, posed.features), changes.scale
    shift = 0.0
    if fitted.aim == "mean" and not changes.in_levels:
        every = np.arange(0, len(posed.y), len(posed.y) // 5000 + 1)
        size = origins[every]
        shift = scale.mean_factor(size + posed.y[every], size + fitted.predict(posed.rows.take(every)))

    def predict(rows: Rows) -> np.ndarray:
        inputs = changes.read(rows)
        predicted = fitted.predict(replace(inputs, x=held(inputs.x))).clip(posed.y.min(), posed.y.max())
        return (
            predicted if changes.in_levels else scale.back(scale.to(rows.earlier().last) + predicted + shift)
        )

    return predict

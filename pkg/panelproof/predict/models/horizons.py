"""A regression or learner as a forecaster: a fit for each horizon, to the changes that `Changes` poses."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from panelproof.predict.inputs.changes import Changes, changes_of
from panelproof.predict.inputs.rows import Rows
from panelproof.predict.inputs.task import Task
from panelproof.predict.models.base import Fitted, Model


class Flat(Model):
    """A model of one flat table of inputs. In a forecast, the target's own past is put into that table."""

    poses_changes = True

    def fit_flat(self, task: Task) -> Fitted:
        raise NotImplementedError

    def untuned(self) -> "Flat":
        """This model without what tuning has found, for a task of another form."""
        return self

    def fit(self, task: Task) -> Fitted:
        changes = changes_of(task)
        if changes is None:
            return self.fit_flat(task)
        tuned = self.fit_flat(changes.at(changes.typical))
        settled = self.fixed(tuned.settings)

        # Fitted when first asked for, so that the test rows' horizons have no say in any fit.
        @cache
        def forecaster(ahead: int) -> Callable[[Rows], np.ndarray]:
            fitted = tuned if ahead == changes.typical else settled.fit(changes.at(ahead))
            return _forecaster(changes, ahead, fitted)

        @cache
        def from_features() -> Fitted:
            return self.untuned().fit_flat(task)

        def predict(rows: Rows) -> np.ndarray:
            steps = rows.earlier().last_ago
            horizons, predicted = np.where(np.isnan(steps), 0, changes.nearest(steps)), np.empty(len(rows))
            for ahead in np.unique(horizons).tolist():
                own = np.flatnonzero(horizons == ahead)
                # A unit with no target yet has no change to predict.
                predicted[own] = (forecaster(ahead) if ahead else from_features().predict)(rows.take(own))
            return predicted.clip(*task.limits)

        return replace(tuned, predict=predict, explain=None)


def _forecaster(changes: Changes, ahead: int, fitted: Fitted) -> Callable[[Rows], np.ndarray]:
    posed, origins = changes.posed(ahead)
    x, scale = posed.table.x, changes.scale
    is_number = np.array([feature.levels is None for feature in posed.features])
    lowest, highest = (np.where(is_number, end.reduce(x), np.nan) for end in (np.fmin, np.fmax))
    shift = 0.0
    if fitted.aim == "mean" and not changes.in_levels:
        every = np.arange(0, len(posed.y), len(posed.y) // 5000 + 1)
        size = origins[every]
        shift = scale.mean_factor(size + posed.y[every], size + fitted.predict(posed.rows.take(every)))

    def predict(rows: Rows) -> np.ndarray:
        inputs = changes.read(rows)
        # Beyond what training showed, an input has no further effect, and a change is no larger.
        held = np.where(inputs.x < lowest, lowest, np.where(inputs.x > highest, highest, inputs.x))
        predicted = fitted.predict(replace(inputs, x=held)).clip(posed.y.min(), posed.y.max())
        return (
            predicted if changes.in_levels else scale.back(scale.to(rows.earlier().last) + predicted + shift)
        )

    return predict

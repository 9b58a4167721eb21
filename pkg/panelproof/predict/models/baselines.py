"""Rules of thumb that any model must beat."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from panelproof.errors import UnsupportedError
from panelproof.predict.inputs.rows import Rows
from panelproof.predict.inputs.task import Task
from panelproof.predict.models.base import Fitted, Model
from panelproof.predict.models.probabilities import calibrating


def need_earlier_target(task: Task) -> None:
    if not task.sees_earlier_target:
        raise UnsupportedError(
            "It needs each unit's earlier targets, and this split tests units that were never seen. "
            "With history=, their earlier waves are visible."
        )


def fallback_of(task: Task) -> Callable[[np.ndarray, Rows], np.ndarray]:
    """Fills in for rows with no earlier target: the unit's training mean, or else that of all units."""
    means = pd.Series(task.y).groupby(task.rows.unit).mean()
    overall = task.y[task.rows.period == task.rows.period.max()].mean() if task.forecasts else task.y.mean()

    def fill(predicted: np.ndarray, rows: Rows) -> np.ndarray:
        return np.where(np.isnan(predicted), means.reindex(rows.unit).fillna(overall).to_numpy(), predicted)

    return fill


class _Baseline(Model):
    form = "naive"
    aim: str

    def rule(self, task: Task, rows: Rows) -> np.ndarray:
        raise NotImplementedError

    @calibrating
    def fit(self, task: Task) -> Fitted:
        need_earlier_target(task)
        fill = fallback_of(task)
        return Fitted(lambda rows: fill(self.rule(task, rows), rows), aim=self.aim)


class Persistence(_Baseline):
    """The unit's last visible value."""

    aim = "last value"

    def rule(self, task: Task, rows: Rows) -> np.ndarray:
        return rows.earlier().last


class UnitMean(_Baseline):
    """The mean of the unit's visible values."""

    aim = "mean"

    def rule(self, task: Task, rows: Rows) -> np.ndarray:
        # Under a random split the later rows are visible too, and the fallback is their mean.
        return np.full(len(rows), np.nan) if task.kind == "random" else rows.earlier().mean


class Drift(_Baseline):
    """The line from the unit's first visible value through its last."""

    aim = "mean"

    def rule(self, task: Task, rows: Rows) -> np.ndarray:
        earlier = rows.earlier()
        slope = (earlier.last - earlier.first) / np.maximum(earlier.first_ago - earlier.last_ago, 1)
        line = earlier.last + slope * earlier.last_ago
        return np.maximum(line, 0) if task.count else line

"""A weighted mean of models, with the weights found on the inner validation rows."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from panelproof.errors import UnsupportedError
from panelproof.predict.inputs.rows import Rows
from panelproof.predict.inputs.task import Task
from panelproof.predict.models.base import Entry, Fitted, Model, Settings

STEPS = 20


@dataclass
class Ensemble(Model):
    """Its weights are twentieths, each given in turn to the member that most lowers the validation loss.

    Args:
        members: Models, as in `models=`, which `read_models` turns into entries by name. Those that cannot
            serve the split are left out.
    """

    members: Any = ("persistence", "unit_mean", "damped_trend", "ridge", "boosting")
    chosen: Settings | None = field(default=None, repr=False)
    form = "mixed"
    fits_slowly = True
    extrapolates = True

    def fixed(self, settings: Settings) -> Model:
        return Ensemble(self.members, settings)

    def fit(self, task: Task) -> Fitted:
        notes = []
        if self.chosen is not None:
            weights = self.chosen["weights"]
            fits = {name: _fit(self.members[name], task, self.chosen["settings"][name]) for name in weights}
        else:
            fits, validation = _try_members(self.members, task)
            weights = _weigh(task, validation) if task.inner else dict.fromkeys(fits, 1 / len(fits))
            if not task.inner:
                notes.append("The training data are too few to weigh on, so the weights are equal.")

        def predict(rows: Rows) -> np.ndarray:
            return np.sum([weight * fits[name].predict(rows) for name, weight in weights.items()], axis=0)

        aim = "probability" if task.yes_no else task.aim
        settings = {"weights": weights, "settings": {name: fits[name].settings for name in weights}}
        return Fitted(predict, settings, {"weights": list(fits)}, aim=aim, notes=notes)


def _fit(entry: Entry, task: Task, settings: Settings | None = None) -> Fitted:
    model = entry.model if settings is None else entry.model.fixed(settings)
    return model.fit(task.aiming(entry.aim or task.aim))


def _try_members(
    entries: dict[str, Entry], task: Task
) -> tuple[dict[str, Fitted], dict[str, list[np.ndarray]]]:
    fits, validation, reason = {}, {}, ""
    for name, entry in entries.items():
        try:
            fitted = _fit(entry, task)
            validation[name] = [
                _fit(entry, each.task, fitted.settings).predict(each.rows) for each in task.inner
            ]
            fits[name] = fitted
        except UnsupportedError as error:
            reason = f"{name}: {error}"
    if not fits:
        raise UnsupportedError(f"None of its members can serve. {reason}")
    return fits, validation


def _weigh(task: Task, validation: dict[str, list[np.ndarray]]) -> dict[str, float]:
    """Caruana's forward selection, which suits any loss and overfits less than free weights."""
    y = np.concatenate([each.y for each in task.inner])
    predicted = np.array([np.concatenate(parts) for parts in validation.values()])
    votes = np.zeros(len(predicted))
    for step in range(1, STEPS + 1):
        votes[np.nanargmin(task.loss(y, (votes @ predicted + predicted) / step))] += 1
    return {name: float(vote / STEPS) for name, vote in zip(validation, votes, strict=True) if vote}

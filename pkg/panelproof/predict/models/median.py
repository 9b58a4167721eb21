"""A median from a model that is fitted for the mean."""

from dataclasses import replace

import numpy as np

from panelproof.predict.inputs.rows import Rows
from panelproof.predict.inputs.task import Task
from panelproof.predict.models.base import Fitted


def as_aimed(task: Task, fitted: Fitted) -> Fitted:
    """If the task wants a median: a negative binomial's for counts, and else the mean plus the median residual."""
    if task.aim != "median":
        return fitted
    means = fitted.predict(task.rows)
    if not task.count:
        shift = np.median(task.y - means)
        return replace(fitted, predict=lambda rows: fitted.predict(rows) + shift, aim="median", explain=None)
    from scipy.stats import nbinom

    # The variance is mean + mean^2 / size.
    size = np.sum(means**2) / max(np.sum((task.y - means) ** 2 - means), 1e-6 * np.sum(means**2) + 1e-12)

    def predict(rows: Rows) -> np.ndarray:
        return nbinom.ppf(0.5, size, size / (size + np.maximum(fitted.predict(rows), 1e-6)))

    return replace(fitted, predict=predict, aim="median", explain=None)

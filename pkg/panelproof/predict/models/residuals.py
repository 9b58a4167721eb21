"""A model of levels as a forecaster: a share of each unit's last residual is carried on.

A unit's effect is its mean over all the training waves, which a persistent series has long left behind. With
the whole residual carried on, the forecast is the last value plus the change that the model predicts.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from panelproof.predict.inputs.changes import horizons_of
from panelproof.predict.inputs.rows import Rows
from panelproof.predict.inputs.task import Task
from panelproof.predict.models.base import Fitted
from panelproof.predict.models.probabilities import moved_at_most

CARRIES_RESIDUALS = (
    "saw each unit's past through its effect and, unless the history was limited, carried on as much of its "
    "last residual as had lasted that long in training"
)


def with_last_residual(task: Task, fitted: Fitted) -> Fitted:
    """With `history`, the last waves are inputs already, and the fit stays as it is."""
    if task.kind != "time" or task.history or not task.setup.own_past:
        return fitted
    unit, period = task.rows.unit, task.rows.period
    residuals = task.y - fitted.predict(task.rows)
    shares = _lasting_shares(residuals, unit, period, horizons_of(task))
    if not shares:
        return fitted
    last = pd.DataFrame({"residual": residuals, "period": period}).groupby(unit).last()
    steps = sorted(shares)

    def predict(rows: Rows) -> np.ndarray:
        residual, then = last.reindex(rows.unit).fillna(0).to_numpy().T
        share = np.interp(rows.period - then, steps, [shares[each] for each in steps])
        start = fitted.predict(rows)
        moved = start + share * residual
        return moved_at_most(moved, start, share) if task.yes_no else moved.clip(*task.limits)

    return replace(fitted, predict=predict, explain=None)


def _lasting_shares(
    residuals: np.ndarray, unit: np.ndarray, period: np.ndarray, lags: range
) -> dict[float, float]:
    """By distance in time steps, the slope of a later residual on an earlier one.

    Both are taken from the unit's mean up to the earlier. A mean of all its waves would bias the slope down.
    """
    by_unit = pd.Series(residuals).groupby(unit)
    usual = (by_unit.cumsum() / (by_unit.cumcount() + 1)).to_numpy()
    shares: dict[float, float] = {}
    for lag in lags:
        first = np.flatnonzero(unit[lag:] == unit[:-lag])
        now, later = residuals[first] - usual[first], residuals[first + lag] - usual[first]
        if now @ now > 0:
            distance = float(np.median(period[first + lag] - period[first]))
            shares.setdefault(distance, float(np.clip(now @ later / (now @ now), 0, 1)))
    return shares

"""Probabilities of a yes/no outcome, also from a model that only gives a score."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np
from scipy.special import expit

from panelproof.predict.inputs.rows import Rows
from panelproof.predict.inputs.targets import short_of_certain
from panelproof.predict.inputs.task import Holdout, Task
from panelproof.predict.models.base import Fitted
from panelproof.predict.models.paths import glm_path
from panelproof.results.families import BINOMIAL

CURVE_ROWS = 20_000
# In log odds for each standard deviation. A score that validates badly then says little, and keeps its order.
LEAST_SLOPE = 0.01

Curve = Callable[[np.ndarray, np.ndarray], np.ndarray]  # from scores and horizons


def logistic_curve(scores: np.ndarray, y: np.ndarray, horizons: np.ndarray) -> Curve:
    """Platt's scaling, with a level and a slope that follow the log of the horizon."""
    centre, spread = scores.mean(), scores.std()
    spread = spread if spread > 1e-9 * np.abs(scores).max() else np.inf
    logs = np.log(horizons)

    def inputs(scores: np.ndarray, horizons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return (scores - centre) / spread, np.log(horizons).clip(logs.min(), logs.max()) - logs.mean()

    # Platt's targets stop short of 0 and 1, so that scores that separate the rows give a finite slope.
    events = y.sum()
    targets = np.where(y == 1, (events + 1) / (events + 2), 1 / (len(y) - events + 2))
    score, distance = inputs(scores, horizons)
    x = np.column_stack([score, distance, score * distance])
    (line,) = glm_path(x, targets, BINOMIAL, [1 / len(y)], 0.0)
    slope, shift, fading = line.slopes

    def curve(scores: np.ndarray, horizons: np.ndarray) -> np.ndarray:
        score, distance = inputs(scores, horizons)
        steepness = np.maximum(slope + fading * distance, LEAST_SLOPE)
        return expit(line.intercept + shift * distance + steepness * score)

    return curve


def as_probabilities(task: Task, fitted: Fitted) -> Fitted:
    """For a yes/no target, the fit with its probabilities kept off 0 and 1. Else the fit as it is."""
    if not task.yes_no:
        return fitted
    return replace(
        fitted,
        predict=lambda rows: short_of_certain(fitted.predict(rows), len(task.y)),
        aim="probability",
        explain=None,
    )


def calibrated(
    task: Task,
    fitted: Fitted,
    refit: Callable[[Task], Fitted],
    splits: Iterable[Holdout],
    by_horizon: bool,
) -> Fitted:
    """The fit's scores as probabilities, by a curve fitted to the scores of rows that `refit` did not see."""

    def horizons(rows: Rows) -> np.ndarray:
        return rows.horizon if by_horizon else np.ones(len(rows))

    parts = [(refit(each.task).predict(each.rows), each.y, horizons(each.rows)) for each in splits]
    notes = list(fitted.notes)
    if not parts:
        rows, y = task.staged if by_horizon and len(task.staged.y) else (task.rows, task.y)
        parts = [(fitted.predict(rows), y, horizons(rows))]
        notes.append("The training data are too few to set any aside, so its probabilities may be too sure.")
    curve = logistic_curve(*map(np.concatenate, zip(*parts, strict=True)))
    return replace(fitted, predict=lambda rows: curve(fitted.predict(rows), horizons(rows)), notes=notes)


def calibrating(fit: Callable[[Any, Task], Fitted]) -> Callable[[Any, Task], Fitted]:
    """For the `fit` of a model of numbers: it takes a yes/no target as 0 and 1, and is then calibrated."""

    @wraps(fit)
    def with_probabilities(model: Any, task: Task) -> Fitted:
        if not task.yes_no:
            return fit(model, task)
        fitted = fit(model, task.as_number)
        settled, sample = model.fixed(fitted.settings), task.as_number.at_most(CURVE_ROWS)
        splits = sample.inner if model.is_slow else sample.backtests
        return as_probabilities(task, calibrated(task, fitted, settled.fit, splits, task.forecasts))

    return with_probabilities


def moved_at_most(moved: np.ndarray, start: np.ndarray, share: np.ndarray) -> np.ndarray:
    """A probability that a unit's residuals moved, held to that `share` of the way from `start` to 0 or 1.

    That is as far as they could take it if the unit's expected value never changed.
    """
    return np.clip(moved, (1 - share) * start, start + share * (1 - start))


def likely_outcomes(probabilities: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """The prediction interval of a yes/no outcome: one value where its chance reaches `level`, and else both."""
    is_yes = (probabilities >= level) & (probabilities > 0.5)
    is_no = (probabilities <= 1 - level) & (probabilities <= 0.5)
    return np.where(is_yes, 1.0, 0.0), np.where(is_no, 0.0, 1.0)

"""The three kinds of target: a number, a count and a yes/no outcome."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from panelproof.results.families import BINOMIAL, GAUSSIAN, POISSON, Family


@dataclass(frozen=True)
class TargetKind:
    """All that follows from the kind of a target.

    Attributes:
        name: As a saved board spells it.
        family: What a generalised linear model takes it for.
        loss: From (actual, predicted, training targets) to each row's loss, for tuning a mean.
        metrics: What a board shows. It ranks by the first.
        limits: From (training targets, their units) to the lowest and the highest outcome.
    """

    name: str
    family: Family
    loss: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
    metrics: tuple[str, ...]
    limits: Callable[[np.ndarray, np.ndarray], tuple[float, float]]


def _squared_error(y: np.ndarray, predicted: np.ndarray, _: np.ndarray) -> np.ndarray:
    return (y - predicted) ** 2


def _poisson_deviance(y: np.ndarray, predicted: np.ndarray, training: np.ndarray) -> np.ndarray:
    # One prediction of zero must not make the deviance infinite.
    mean = np.maximum(predicted, 1e-3 * training.mean() + 1e-12)
    return 2 * (y * np.log(np.where(y > 0, y, 1) / mean) - y + mean)


def _log_loss(y: np.ndarray, predicted: np.ndarray, training: np.ndarray) -> np.ndarray:
    chance = short_of_certain(predicted, len(training))
    return -np.log(np.where(y == 1, chance, 1 - chance))


def short_of_certain(probabilities: np.ndarray, n_rows: int) -> np.ndarray:
    """No nearer to 0 or 1 than so many training rows can show: half an event in one more row."""
    least = 0.5 / (n_rows + 1)
    return np.clip(probabilities, least, 1 - least)


def _limits_shown(y: np.ndarray, unit: np.ndarray) -> tuple[float, float]:
    """Not negative, a share, or a percentage at its top, if the training values are."""
    if np.nanmin(y) < 0:
        return -np.inf, np.inf
    if np.nanmax(y) <= 1:
        return 0.0, 1.0
    return _limits_of_amounts(y, unit)


def _limits_of_amounts(y: np.ndarray, unit: np.ndarray) -> tuple[float, float]:
    is_percentage = np.nanmax(y) <= 100 and len(np.unique(unit[y >= 99])) >= 3
    return 0.0, 100.0 if is_percentage else np.inf


NUMBER = TargetKind("number", GAUSSIAN, _squared_error, ("rmse", "mae", "r2"), _limits_shown)
COUNT = TargetKind("count", POISSON, _poisson_deviance, NUMBER.metrics, _limits_of_amounts)
YES_NO = TargetKind("yes/no", BINOMIAL, _log_loss, ("brier", "log_loss", "auc"), lambda y, unit: (0.0, 1.0))
TARGET_KINDS = {kind.name: kind for kind in (NUMBER, COUNT, YES_NO)}


def target_kind_of(y: np.ndarray, count: bool | None = None) -> TargetKind:
    """The kind that these values show. `count` is the user's word on whether they are counts."""
    seen = y[~np.isnan(y)]
    if count:
        return COUNT
    if np.isin(seen, (0, 1)).all():
        return YES_NO
    is_whole = (seen >= 0).all() and (seen == np.round(seen)).all()
    return COUNT if is_whole and count is None else NUMBER

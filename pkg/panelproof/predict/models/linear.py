"""Least squares, pooled or with unit and period effects, and the generalised linear model."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from panelproof.errors import UnsupportedError
from panelproof.predict.inputs.changes import changes_of
from panelproof.predict.inputs.design import Design, design_of, need_seen_units
from panelproof.predict.inputs.encoding import MAX_CELLS, MAX_COLUMNS
from panelproof.predict.inputs.rows import Rows
from panelproof.predict.inputs.task import Task
from panelproof.predict.models.base import Attribution, Fitted, Settings
from panelproof.predict.models.horizons import Flat
from panelproof.predict.models.median import as_aimed
from panelproof.predict.models.paths import Line, glm_path, least_squares
from panelproof.predict.models.probabilities import calibrating
from panelproof.predict.models.residuals import CARRIES_RESIDUALS, with_last_residual
from panelproof.results.families import IDENTITY


def linear_fit(task: Task, design: Design, line: Line, rounded: bool = True) -> Fitted:
    """The fit of a linear predictor on `design`, with its coefficients and, if it has no link, exact SHAP."""
    highest = np.inf if line.link is IDENTITY else task.highest(line.predict(design.training))

    def predict(rows: Rows) -> np.ndarray:
        predicted = line.predict(design.matrix(rows, rounded))
        return predicted.clip(0, highest) if task.count else predicted

    def explain(rows: Rows, background: Rows) -> Attribution:
        centre = design.matrix(background, rounded).mean(axis=0)
        values = (design.matrix(rows, rounded) - centre) * line.slopes
        return design.attribution(rows, values, float(line.predict(centre)), "exact linear SHAP")

    is_additive = line.link is IDENTITY and not task.count and len(line.slopes) > 0
    return Fitted(
        predict, coefficients=design.coefficients(line.slopes), explain=explain if is_additive else None
    )


def _with_unit_effects(
    task: Task, design: Design, y: np.ndarray, by_period: bool
) -> tuple[Callable[[Rows], np.ndarray], np.ndarray]:
    """Least squares with an effect for each unit, swept out so that any number of units fits."""
    need_seen_units(task, "It learns an effect for each unit")
    periods = np.unique(task.rows.period) if by_period else task.rows.period[:0]
    if len(periods) > MAX_COLUMNS or len(periods) * len(y) > MAX_CELLS:
        raise UnsupportedError(f"{len(periods):,} period effects are too many for these rows. Use fe_trend.")

    def period_of(rows: Rows) -> np.ndarray:
        """A period that was not trained on takes the effect of the last one before it."""
        return (np.searchsorted(periods, rows.period, side="right") - 1).clip(min=0)

    x = design.matrix(task.rows, rounded=False)
    width = x.shape[1]
    _, first, owner, sizes = np.unique(
        task.rows.unit, return_index=True, return_inverse=True, return_counts=True
    )
    within = np.zeros((len(y), width + len(periods)), order="F")
    within[:, :width] = x
    if by_period:
        within[np.arange(len(y)), width + period_of(task.rows)] = 1
    for values in within.T:
        values -= (np.add.reduceat(values, first) / sizes)[owner]
    slopes, steps = np.split(least_squares(within, y).slopes, [width])

    def shared(rows: Rows, x: np.ndarray) -> np.ndarray:
        return x @ slopes + (steps[period_of(rows)] if by_period else 0)

    effects = pd.Series(y - shared(task.rows, x)).groupby(task.rows.unit).mean()

    def predict(rows: Rows) -> np.ndarray:
        own = effects.reindex(rows.unit).fillna(effects.mean()).to_numpy()
        return shared(rows, design.matrix(rows, rounded=False)) + own

    return predict, slopes


@dataclass
class Ols(Flat):
    """Least squares on the features and a trend."""

    with_unit: bool = False
    form = "linear"

    def design(self, task: Task) -> Design:
        return design_of(task)

    def gives_scores(self, settings: Settings) -> bool:
        return True

    def regress(self, task: Task, y: np.ndarray, by_period: bool = False) -> Fitted:
        design = self.design(task)
        if not self.with_unit:
            line = least_squares(design.matrix(task.rows, rounded=False), y)
            return linear_fit(task, design, line, rounded=False)
        predict, slopes = _with_unit_effects(task, design, y, by_period)
        floor = 0 if task.count else -np.inf
        return Fitted(lambda rows: np.maximum(predict(rows), floor), coefficients=design.coefficients(slopes))

    def fit_flat(self, task: Task) -> Fitted:
        return as_aimed(task, self.regress(task, task.y))


@dataclass
class FeTrend(Ols):
    """Unit effects and one linear trend."""

    with_unit: bool = True
    poses_changes = False
    in_forecasts = CARRIES_RESIDUALS

    def design(self, task: Task) -> Design:
        return design_of(task) if task.setup.trend else Design(task, trend=True)

    @calibrating
    def fit(self, task: Task) -> Fitted:
        return with_last_residual(task, self.fit_flat(task))


@dataclass
class TwoWayFe(FeTrend):
    """Unit and period effects. The last period's effect is carried on."""

    def design(self, task: Task) -> Design:
        return Design(task, trend=False)

    def fit_flat(self, task: Task) -> Fitted:
        return as_aimed(task, self.regress(task, task.y, by_period=True))


class LogLinear(Ols):
    """The target's log on the logs of the positive features, turned back by `exp` alone. For yes/no, log odds."""

    def design(self, task: Task) -> Design:
        return design_of(task, logs="all")

    def fit(self, task: Task) -> Fitted:
        if task.yes_no:
            # A forecast has its positive features in logs already.
            return (Glm if changes_of(task) else _GlmOnLogs)(self.with_unit).fit(task)
        if task.y.min() <= 0:
            raise UnsupportedError(f"It takes the target's log, and the target reaches {task.y.min():g}.")
        if changes_of(task):
            # The changes of a positive target are posed in logs, as are the positive features.
            return replace(Ols(self.with_unit).fit(task.aiming("median")), aim="median")
        logged = self.regress(task, np.log(task.y))
        ceiling = np.log(task.highest(np.exp(logged.predict(task.rows))))
        return replace(
            logged,
            predict=lambda rows: np.exp(logged.predict(rows).clip(max=ceiling)),
            aim="median",
            explain=None,
        )


@dataclass
class Glm(Flat):
    """Poisson regression for counts, logistic for 0 and 1, and else least squares."""

    with_unit: bool = False
    form = "linear"
    logs: ClassVar[str] = "target"

    def gives_scores(self, settings: Settings) -> bool:
        # A unit that has had only one outcome gets an infinite effect, which is no probability to go by.
        return self.with_unit

    def fit_flat(self, task: Task) -> Fitted:
        family, design = task.target_kind.family, design_of(task, self.with_unit, self.logs)
        # A trace of ridge keeps the estimate finite under separation and among collinear dummies.
        (line,) = glm_path(design.training, task.y, family, [1e-8 * task.y.mean()], 0.0)
        return as_aimed(task, replace(linear_fit(task, design, line), settings={"family": family.name}))


class _GlmOnLogs(Glm):
    logs = "all"

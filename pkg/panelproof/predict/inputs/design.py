"""The flat matrix of inputs that regressions and scikit-learn learners are fitted on."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from panelproof.errors import UnsupportedError
from panelproof.predict.inputs.encoding import Encoder
from panelproof.predict.inputs.rows import Rows
from panelproof.predict.inputs.table import Feature
from panelproof.predict.inputs.task import Task
from panelproof.predict.models.base import Attribution

TREND, UNIT, TIMING = "(trend)", "(unit)", "(missed waves and horizon)"
MAX_UNITS = 2000
FEWEST_CHANGES, RARE_CHANGE = 50, 0.05


class Input(NamedTuple):
    feature: Feature
    source: str  # the user's feature that it comes from
    back: int = 0  # in waves; 1 is the origin


def need_seen_units(task: Task, what: str) -> None:
    if not task.sees_units:
        raise UnsupportedError(f"{what}, and this split tests units that were never trained on.")


class Design:
    """The features, the waves of `history`, a trend and perhaps the unit, encoded as training taught.

    Args:
        task: The training fold.
        with_unit: Add a dummy for each unit.
        logs: "target" takes logs of earlier targets, for a log link. "all" also takes logs of the
            features that are positive, as "target" does for a large count. In levels, a unit of twice the usual
            size would be predicted exponentially more.
        trend: Add the date as a number. By default, as the user asked.
    """

    def __init__(
        self, task: Task, with_unit: bool = False, logs: str = "", trend: bool | None = None
    ) -> None:
        self._history, self._static, self._target = task.history, task.static, task.table.target
        self._trend = task.setup.trend if trend is None else trend
        self._logs, self._count, self._rows = logs, task.count and logs != "all", task.rows
        self._logs_features = logs == "all" or (bool(logs) and task.large_count)
        self._units: tuple[str, ...] | None = None
        if with_unit:
            need_seen_units(task, "+unit learns an effect for each unit")
            if (n_units := len(np.unique(task.rows.unit))) > MAX_UNITS:
                raise UnsupportedError(
                    f"+unit takes up to {MAX_UNITS:,} units, and there are {n_units:,}. "
                    "Use twoway_fe, fe_trend or history=."
                )
            self._units = tuple(map(str, range(task.rows.unit.max() + 1)))
        self._lagged = ~task.static & _changes_often(task) if task.history else ~task.static
        self._floors: dict[int, float] = {}
        inputs, columns = zip(*self._read(task.rows), strict=True)
        self.inputs: tuple[Input, ...] = inputs
        for j, (each, values) in enumerate(zip(inputs, columns, strict=True)):
            if self._may_log(each) and (least := np.nanmin(values, initial=np.inf)) > 0:
                self._floors[j] = least
        self.encoder = Encoder([each.feature for each in inputs], self._stack(list(columns)))
        self.owners = np.array([column.feature for column in self.encoder.columns], dtype=int)

    def _may_log(self, each: Input) -> bool:
        is_plain_number = each.feature.levels is None and not each.feature.logged
        is_logged = self._count and each.source == self._target
        return (
            self._logs_features and is_plain_number and not is_logged and each.source not in (TREND, TIMING)
        )

    def _read(self, rows: Rows) -> Iterator[tuple[Input, np.ndarray]]:
        for j, feature in enumerate(rows.features):
            is_origin = bool(self._history) and not feature.known and not self._static[j]
            yield Input(feature, feature.name, int(is_origin)), rows.x[:, j]
        if self._history:
            yield from self._read_waves(rows, self._history)
        # It is always listed, so that there is one input at least. The encoder leaves out a constant.
        yield Input(Feature(TREND), TREND), rows.period * float(self._trend)
        if self._units:
            yield Input(Feature(UNIT, self._units), UNIT), rows.unit

    def _read_waves(self, rows: Rows, waves: int) -> Iterator[tuple[Input, np.ndarray]]:
        past, earlier = rows.sequences(waves), rows.earlier()
        scale = np.log1p if self._logs and self._count else np.asarray
        value = earlier.last
        for back in range(1, waves + 1):
            value = _else(past.target[:, -back], value)
            yield Input(Feature(f"{self._target}, {back} back"), self._target, back), scale(value)
        if waves > 1:
            yield Input(Feature(f"{self._target}, earlier mean"), self._target), scale(earlier.mean)
        for j, feature in enumerate(rows.features):
            value = rows.x[:, j]
            for back in range(2 - feature.known, waves + 1 if self._lagged[j] else 0):
                value = _else(past.features[:, -back, j], value)
                dated = Feature(f"{feature.name}, {back} back", feature.levels, logged=feature.logged)
                yield Input(dated, feature.name, back), value
        yield Input(Feature("(missed waves)"), TIMING), np.isnan(past.target).sum(axis=1)
        yield Input(Feature("(horizon)"), TIMING), rows.horizon

    def _stack(self, columns: list[np.ndarray]) -> np.ndarray:
        for j, floor in self._floors.items():
            columns[j] = np.log(np.where(columns[j] <= 0, floor, columns[j]))
        return np.array(columns, dtype=float).T

    def raw(self, rows: Rows) -> np.ndarray:
        return self._stack([values for _, values in self._read(rows)])

    def matrix(self, rows: Rows, rounded: bool = True) -> np.ndarray:
        return self.encoder.transform(self.raw(rows), rounded)

    @cached_property
    def training(self) -> np.ndarray:
        return self.matrix(self._rows)

    def coefficients(self, slopes: np.ndarray) -> dict[str, float]:
        """Each column's slope per standard deviation of the column, without the units' own effects."""
        effects = slopes * self.training.std(axis=0)
        return {
            column.name: float(effect)
            for column, effect in zip(self.encoder.columns, effects, strict=True)
            if self.inputs[column.feature].source != UNIT
        }

    def attribution(self, rows: Rows, values: np.ndarray, base: float, method: str) -> Attribution:
        """SHAP values of the matrix's columns, summed into the inputs that they come from."""
        keys = [(self.inputs[owner].source, self.inputs[owner].back) for owner in self.owners]
        groups = list(dict.fromkeys(keys))
        summed = values @ np.eye(len(groups))[[groups.index(key) for key in keys]]
        inputs = self.raw(rows)[:, [self.owners[keys.index(group)] for group in groups]]
        return Attribution(summed, inputs, [name for name, _ in groups], base, [b for _, b in groups], method)


def _changes_often(task: Task) -> np.ndarray:
    """For each feature, whether it changes often enough to tell its lags apart. A few rows would decide them."""
    follows = np.diff(task.table.unit) == 0
    changes = (np.abs(np.diff(task.table.carried, axis=0)) > 0)[follows].sum(axis=0)
    return changes >= min(FEWEST_CHANGES, RARE_CHANGE * follows.sum())


def design_of(task: Task, with_unit: bool = False, logs: str = "") -> Design:
    """The fold's design, built once for all the models and candidates that use it."""
    key = ("design", with_unit, logs if task.history or task.large_count or logs == "all" else "")
    if key not in task.cache:
        task.cache[key] = Design(task, with_unit, logs)
    return task.cache[key]


def _else(values: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), fallback, values)

"""One training fold, as a model sees it. This is the one place that decides what may be seen."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from panelproof.predict.inputs.rows import Rows, pose
from panelproof.predict.inputs.table import Feature, Observations
from panelproof.predict.inputs.targets import COUNT, NUMBER, TARGET_KINDS, YES_NO, TargetKind, target_kind_of
from panelproof.predict.splitting.folds import Fold, Kind, inner_folds

Aim = Literal["mean", "median"]
Budget = Literal["small", "default", "large"]

_INNER_FOLDS = {"small": 2, "default": 3, "large": 5}
_BACKTEST_SPAN = 12
SMALL_COUNT = 10  # a median


@dataclass(frozen=True)
class Setup:
    """The options of a comparison that bear on one fit."""

    kind: Kind
    history: int | None = None
    horizon: int | None = None
    seed: int = 0
    aim: Aim = "mean"
    count: bool | None = None
    budget: Budget = "default"
    trend: bool = True
    trim: float | None = None
    own_past: bool = True
    season: int = 0  # the time steps in a year, for monthly and quarterly data
    target_kind: str | None = None  # its name, where the task that this one is a part of has settled it


@dataclass(frozen=True)
class Resources:
    """What a model that spreads its own work may use. No result may depend on it."""

    n_jobs: int = 1
    client: Any = None  # a Dask client
    folder: Path | None = None  # this fit's own checkpoint folder, which may not exist yet


class Examples(NamedTuple):
    rows: Rows
    y: np.ndarray


class Holdout(NamedTuple):
    """Fit on `task`, predict `rows`, and score against `y`."""

    task: "Task"
    rows: Rows
    y: np.ndarray
    wave: np.ndarray


@dataclass(frozen=True, eq=False)
class Task:
    """The training data of one fold, and how it will be tested. It holds no test row."""

    table: Observations = field(repr=False)
    setup: Setup
    resources: Resources = Resources()
    cache: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)  # shared by the fold's models

    @property
    def kind(self) -> Kind:
        """The outer split's kind: "time", "unit", "random" or "unit_time"."""
        return self.setup.kind

    @property
    def history(self) -> int | None:
        """The number of earlier waves that the user allows, or None for no limit."""
        return self.setup.history

    @property
    def seed(self) -> int:
        return self.setup.seed

    @property
    def aim(self) -> Aim:
        return self.setup.aim

    @property
    def budget(self) -> Budget:
        """How much to spend on tuning. "small" is for quick runs and tests."""
        return self.setup.budget

    @property
    def features(self) -> tuple[Feature, ...]:
        return self.table.features

    @property
    def forecasts(self) -> bool:
        """Whether the test rows lie after all the training rows."""
        return self.kind in ("time", "unit_time")

    @property
    def sees_units(self) -> bool:
        """Whether the test rows come from the training units."""
        return self.kind in ("time", "random")

    @property
    def sees_earlier_target(self) -> bool:
        """Whether a row's earlier waves include the target. If not, they hold NaN in its place."""
        return self.sees_units or self.history is not None

    @property
    def target_kind(self) -> TargetKind:
        """A number, a count or a yes/no outcome: as the user says, or else as the training rows show."""
        return TARGET_KINDS[self._target_kind]

    @cached_property
    def _target_kind(self) -> str:
        """Only the name is kept, so that a task holds nothing but its own data."""
        if self.setup.target_kind:
            return self.setup.target_kind
        kind = target_kind_of(self.table.y, self.setup.count)
        # A median is refused for a yes/no target, so these are other values that happen to be 0 and 1 here.
        return NUMBER.name if kind is YES_NO and self.aim == "median" else kind.name

    @property
    def count(self) -> bool:
        return self.target_kind is COUNT

    @cached_property
    def large_count(self) -> bool:
        """Whether the target is an amount, such as output or deaths, that grows in proportion to a unit's size."""
        return self.count and bool(np.nanmedian(self.table.y) >= SMALL_COUNT)

    @property
    def yes_no(self) -> bool:
        return self.target_kind is YES_NO

    @cached_property
    def limits(self) -> tuple[float, float]:
        """The lowest and the highest value that the outcome can take."""
        return self.target_kind.limits(self.table.y, self.table.unit)

    @property
    def settled(self) -> Setup:
        """The setup for a part of these rows, whose own values must not change the target's kind."""
        return replace(self.setup, target_kind=self.target_kind.name)

    @cached_property
    def n_waves(self) -> int:
        return len(np.unique(self.table.wave))

    @property
    def horizon(self) -> int:
        """How many waves ahead tuning looks. The test rows have no say in it."""
        return self.setup.horizon or (min(max(self.n_waves // 5, 1), 5) if self.forecasts else 1)

    @cached_property
    def static(self) -> np.ndarray:
        """For each feature, whether it is constant within every training unit."""
        x, unit = self.table.carried, self.table.unit
        return ~(np.abs(np.diff(x, axis=0)) > 0)[unit[1:] == unit[:-1]].any(axis=0)

    @cached_property
    def ceiling(self) -> float:
        """Training targets above this are trimmed."""
        if self.setup.trim is None:
            return np.inf
        y = self.table.y[self.table.is_last] if self.history and not self.forecasts else self.table.y
        return float(np.nanquantile(y, self.setup.trim))

    @property
    def rows(self) -> Rows:
        """The training rows. Without `history`, their features are those of their own date."""
        return self._training.rows

    @property
    def y(self) -> np.ndarray:
        """The targets of `rows`, none of them missing."""
        return self._training.y

    @cached_property
    def _training(self) -> Examples:
        return self.staged if self.history else self._examples(np.flatnonzero(self.table.y <= self.ceiling))

    @cached_property
    def staged(self) -> Examples:
        """Training rows posed as the test rows will be. A model that reads sequences trains on these.

        Under a time split, each row is given an origin 1 to `horizon` waves back, with its features
        as of then. Otherwise they are `rows` and `y`.
        """
        table = self.table
        usable = table.y <= self.ceiling
        if not self.forecasts:
            if not self.history:
                return self._training
            positions = np.flatnonzero(usable & table.is_last)
            return self._examples(positions, table.wave[positions] - 1)
        # The horizons take turns, so that each is learned from as many rows.
        turn = table.wave + np.cumsum(table.is_last) - table.is_last
        origin = np.maximum(table.wave - 1 - turn % self.horizon, table.wave[table.starts])
        positions = np.flatnonzero(usable & (origin < table.wave))
        return self._examples(positions, origin[positions])

    def _examples(self, positions: np.ndarray, origin: np.ndarray | None = None) -> Examples:
        table = self.table
        past = table if self.sees_earlier_target else table.without_target()
        rows = pose(table, past, table.unit[positions], table.wave[positions], origin, self.history)
        return Examples(rows, table.y[positions])

    @cached_property
    def inner(self) -> tuple[Holdout, ...]:
        """Validation splits of the outer kind within the training data, for tuning and early stopping.

        Time splits come in order, so the last trains on the most. It is empty if the data are too few.
        """
        table = self.table.take(self.table.wave <= self.table.wave[~np.isnan(self.table.y)].max())
        folds = inner_folds(
            self.kind,
            table.unit,
            table.wave,
            n=_INNER_FOLDS[self.budget],
            horizon=self.horizon,
            min_waves=2,
            seed=self.seed,
        )
        setup = replace(self.settled, horizon=self.horizon)
        holdouts = (hold_out(table, fold, setup) for fold in folds)
        return tuple(each for each in holdouts if len(each.y) and len(each.task.y) > 1)

    @property
    def backtests(self) -> Iterator[Holdout]:
        """The splits that calibrate intervals. Errors share the luck of a period, so a forecast takes many origins."""
        if self.kind != "time":
            yield from self.inner
            return
        waves = np.unique(self.table.wave[~np.isnan(self.table.y)]).tolist()
        setup = replace(self.settled, horizon=self.horizon)
        first = max(len(waves) - 1 - _BACKTEST_SPAN * max(self.setup.season // 2, 1), len(waves) // 3, 1)
        origins = waves[first:-1]
        for origin in origins[::-1][:: max(len(origins) // (2 * _INNER_FOLDS[self.budget]), 1)]:
            each = hold_out(
                self.table, Fold(origin, last=origin + max(self.horizon, 5, self.setup.season)), setup
            )
            if len(each.y) and len(each.task.y) > 1:
                yield each

    def highest(self, fitted: np.ndarray) -> float:
        """The most that a prediction through `exp` may reach, given the fitted values of the training rows.

        Inputs that no training row combined would otherwise multiply without limit. A trend needs more room.
        """
        if self.forecasts and self.setup.trend:
            return 3 * max(fitted.max(), self.y.max())
        return 1.5 * fitted.max()

    def aiming(self, aim: Aim) -> "Task":
        if aim == self.aim:
            return self
        return self.cache.setdefault(aim, Task(self.table, replace(self.settled, aim=aim), self.resources))

    @cached_property
    def as_number(self) -> "Task":
        """This task with a yes/no target taken as the numbers 0 and 1."""
        return Task(self.table, replace(self.setup, target_kind=NUMBER.name), self.resources)

    def at_most(self, n_rows: int) -> "Task":
        """This task on a seeded sample of whole units, where it has over `n_rows` rows."""
        if len(self.y) <= n_rows:
            return self
        if ("sample", n_rows) not in self.cache:
            units = np.random.default_rng(self.seed).permutation(np.unique(self.table.unit))
            kept = units[: max(len(units) * n_rows // len(self.y), 10)]
            sample = self.table.take(np.isin(self.table.unit, kept))
            self.cache["sample", n_rows] = Task(sample, self.settled)
        return self.cache["sample", n_rows]

    def loss(self, y: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """The loss that tuning minimises, averaged over the last axis.

        It is absolute error for a median. For a mean it is squared error, Poisson deviance or log loss.
        """
        if self.aim == "median":
            return np.abs(y - predicted).mean(axis=-1)
        return self.target_kind.loss(y, predicted, self.y).mean(axis=-1)


def hold_out(table: Observations, fold: Fold, setup: Setup) -> Holdout:
    """Cut one fold out of `table`. With `history` and no origin, `table` must be of `last_waves`."""
    train, test = fold.masks(table.unit, table.wave)
    task = Task(table.take(train), setup)
    scored = test & ~np.isnan(table.y)
    origin = None
    if fold.rows is not None:
        source = past = task.table
    elif fold.origin is None:
        source = past = table.take(test)
        if setup.history:
            scored &= table.is_last
            origin = table.wave[scored] - 1
            past = source.take(~source.is_last)
    else:
        origin = np.full(scored.sum(), fold.origin)
        first = max(fold.first, fold.origin - setup.history + 1) if setup.history else fold.first
        source = table.take(np.isin(table.unit, table.unit[test]) & (table.wave >= first))
        past = source.take(source.wave <= fold.origin)
    if not task.sees_earlier_target:
        past = past.without_target()
    rows = pose(source, past, table.unit[scored], table.wave[scored], origin, setup.history)
    if fold.rows is not None:
        own = table.x[scored]
        rows = replace(rows, x=np.where(np.isnan(own), rows.x, own))
    return Holdout(task, rows, table.y[scored], table.wave[scored])

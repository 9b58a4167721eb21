"""A forecast posed as a regression: the target's change since the origin, on what was known then."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from panelproof.predict.inputs.rows import Rows, pose
from panelproof.predict.inputs.series import SUMMARIES, WINDOW, Scale, carried, scale_of, smoothed, summarise
from panelproof.predict.inputs.table import Feature, pick
from panelproof.predict.inputs.targets import NUMBER
from panelproof.predict.inputs.task import Task

MOST_HORIZONS = 24
SMALL_COUNT = 10


class Changes:
    """For each horizon, a plain task whose features are all known, so that any flat model can fit it.

    Small counts and 0/1 targets are mostly noise about a level, so their level is predicted instead.

    Attributes:
        distances: For each horizon that has enough training rows, in waves, its usual length in time steps.
    """

    def __init__(self, task: Task) -> None:
        self._task, table = task, task.table
        self.in_levels = is_small_count(task)
        self.scale = scale_of(table.y)
        self._spread = _spread(self.scale.to(table.y))
        self._feature_scales = [feature_scale(each, table.x[:, j]) for j, each in enumerate(table.features)]
        self._spreads = [_spread(each.to(table.x[:, j])) for j, each in enumerate(self._feature_scales)]
        self._posed: dict[int, tuple[Task, np.ndarray]] = {}
        self._seen = replace(table, x=table.x[:, :0]).take(~np.isnan(table.y))
        self.distances: dict[int, float] = {}
        # The longest horizons have too few origins to tell a unit's course from the luck of one period.
        for ahead in range(1, min(max(2 * (task.n_waves - 1) // 3, 1), MOST_HORIZONS) + 1):
            if len(waves := table.wave[self._positions(ahead)]) > 1:
                self.distances[ahead] = float(np.median(table.periods[waves] - table.periods[waves - ahead]))

    def _positions(self, ahead: int) -> np.ndarray:
        table = self._task.table
        origin = table.wave - ahead
        last = pick(self._seen.wave, self._seen.latest(table.unit, origin))
        return np.flatnonzero(
            (table.y <= self._task.ceiling) & (origin - last < (self._task.history or WINDOW))
        )

    def nearest(self, steps: np.ndarray) -> np.ndarray:
        """The horizon that serves a row so many time steps after its last target."""
        distances = np.array(list(self.distances.values()))
        return np.array(list(self.distances))[np.searchsorted((distances[1:] + distances[:-1]) / 2, steps)]

    @property
    def typical(self) -> int:
        """The horizon at which settings are tuned."""
        return min(self.distances, key=lambda ahead: abs(ahead - (self._task.horizon + 1) // 2))

    def at(self, ahead: int) -> Task:
        return self.posed(ahead)[0]

    def posed(self, ahead: int) -> tuple[Task, np.ndarray]:
        """The horizon's task, and the scaled target from which each of its rows changes."""
        if ahead not in self._posed:
            task, table, positions = self._task, self._task.table, self._positions(ahead)
            unit, wave, y = table.unit[positions], table.wave[positions], table.y[positions]
            rows = pose(table, table, unit, wave, wave - ahead, task.history)
            inputs, last = self.read(rows), self.scale.to(rows.earlier().last)
            if not self.in_levels:
                y = self.scale.to(y) - last
                # One unit's jump must not set the course of all.
                y = y.clip(*np.quantile(y, [0.005, 0.995]))
            posed = replace(table, unit=unit, wave=wave, y=y, x=inputs.x, features=inputs.features)
            kind = task.target_kind if self.in_levels else NUMBER
            setup = replace(task.setup, history=None, own_past=False, trend=False, trim=None)
            self._posed[ahead] = (
                Task(posed, replace(setup, horizon=task.horizon, target_kind=kind.name)),
                last,
            )
        return self._posed[ahead]

    def read(self, rows: Rows) -> Rows:
        """The rows with the inputs of the posed tasks in place of their features."""
        features, columns = zip(*self._of_target(rows), *self._of_features(rows), strict=True)
        # Rounded, so that a change that is the same in every row is not taken to vary.
        return replace(rows, x=np.column_stack(columns).round(12), features=features)

    def _of_target(self, rows: Rows) -> Iterator[tuple[Feature, np.ndarray]]:
        task, name, season = self._task, self._task.table.target, self._task.setup.season
        past, earlier = rows.sequences(max(WINDOW, season + 1), with_features=False), rows.earlier()
        if self.in_levels:
            scale = np.log1p if task.count else np.asarray
            recent = np.where(np.isnan(past.target).all(axis=1), earlier.last, smoothed(past.target, 0.6))
            for label, values in (("last", earlier.last), ("recent mean", recent), ("mean", earlier.mean)):
                yield Feature(f"{name}, {label}", known=True), scale(np.maximum(values, 0))
        else:
            window, last = self.scale.to(past.target), self.scale.to(earlier.last)
            spread = self._spread
            for label, values in zip(SUMMARIES, summarise(window).T, strict=True):
                yield Feature(f"{name}, {label}", known=True), values / spread
            if season:
                alike = carried(np.where(past.ago % season == 0, window, np.nan))[:, -1]
                yield Feature(f"{name}, gap from the same season", known=True), (last - alike) / spread
                yearly = last - window[:, -1 - season]
                yield Feature(f"{name}, change over the seasons", known=True), yearly / spread
        if season:
            yield Feature("(season)", tuple(map(str, range(season))), True), rows.period % season

    def _of_features(self, rows: Rows) -> Iterator[tuple[Feature, np.ndarray]]:
        past = rows.sequences(2).features
        for j, feature in enumerate(rows.features):
            scale, spread = self._feature_scales[j], self._spreads[j]
            now = scale.to(rows.x[:, j])
            yield replace(feature, known=True, delay=0), now if feature.levels else now / spread
            if len(feature.levels or ()) <= 2 and not self._task.static[j]:
                is_newer = feature.known or feature.delay > 0
                label = "change since the origin" if is_newer else "last change"
                before = scale.to(past[:, -1 if is_newer else -2, j])
                yield Feature(f"{feature.name}, {label}", known=True), (now - before) / spread


def is_small_count(task: Task) -> bool:
    """Whether the target is 0/1, or a count so small that its log would be mostly noise."""
    y = task.table.y[~np.isnan(task.table.y)]
    return bool((task.count and np.median(y) < SMALL_COUNT) or np.isin(y, (0, 1)).all())


def feature_scale(feature: Feature, values: np.ndarray) -> Scale:
    """Logs for a plain number that is always positive."""
    least = np.nanmin(values, initial=np.inf)
    return Scale(0.0, least) if feature.levels is None and not feature.logged and least > 0 else Scale()


def _spread(values: np.ndarray) -> float:
    seen = values[~np.isnan(values)]
    return float(seen.std()) if len(seen) and np.ptp(seen) > 0 else 1.0


def changes_of(task: Task) -> Changes | None:
    """The fold's posed tasks, built once for all its models. None where it is no forecast from a past."""
    if not (task.setup.own_past and task.forecasts and task.sees_earlier_target):
        return None
    if "changes" not in task.cache:
        task.cache["changes"] = Changes(task)
    return task.cache["changes"] if task.cache["changes"].distances else None

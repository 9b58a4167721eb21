"""A forecast posed as a regression: the target's change since the origin, on what was known then."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from panelproof.predict.inputs.rows import Rows, pose
from panelproof.predict.inputs.series import SUMMARIES, WINDOW, Scale, carried, scale_of, smoothed, summarise
from panelproof.predict.inputs.table import Feature, pick
from panelproof.predict.inputs.targets import NUMBER
from panelproof.predict.inputs.task import Examples, Task

MOST_HORIZONS = 24
ENOUGH_EXAMPLES, MOST_TURNS = 2000, 3
GOLDEN_RATIO = (5**0.5 - 1) / 2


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
        self.feature_scales = [feature_scale(each, table.x[:, j]) for j, each in enumerate(table.features)]
        self._spreads = [_spread(each.to(table.x[:, j])) for j, each in enumerate(self.feature_scales)]
        self._posed: dict[int, tuple[Task, np.ndarray]] = {}
        self._seen = replace(table, x=table.x[:, :0]).take(~np.isnan(table.y))
        self.distances: dict[int, float] = {}
        for ahead in horizons_of(task):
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

    def over(self, ahead: int) -> np.ndarray:
        """The scaled changes of the training rows over that horizon."""
        table, positions = self._task.table, self._positions(ahead)
        last = self._seen.y[self._seen.latest(table.unit[positions], table.wave[positions] - ahead)]
        changes = self.scale.to(table.y[positions]) - self.scale.to(last)
        # One unit's jump must not set the course of all.
        return changes.clip(*np.quantile(changes, [0.005, 0.995]))

    def mixed(self) -> Examples:
        """Training rows at all horizons together, for a model that is too slow to fit for each.

        The horizons take turns, evenly on a log scale. In a small panel, a row has several turns.
        """
        task, table = self._task, self._task.table
        positions = np.flatnonzero(table.y <= task.ceiling)
        positions = positions.repeat(np.clip(ENOUGH_EXAMPLES // len(positions), 1, MOST_TURNS))
        room = np.minimum(table.wave - table.wave[table.starts], max(self.distances))[positions]
        ahead = ((room + 1) ** (np.arange(len(positions)) * GOLDEN_RATIO % 1)).astype(int)
        positions, ahead = np.unique(np.stack([positions, ahead])[:, room > 0], axis=1)
        unit, wave = table.unit[positions], table.wave[positions]
        rows = pose(table, table, unit, wave, wave - ahead, task.history)
        usable = np.flatnonzero(~np.isnan(rows.earlier().last))
        return Examples(rows.take(usable), table.y[positions[usable]])

    def at(self, ahead: int) -> Task:
        return self.posed(ahead)[0]

    def posed(self, ahead: int) -> tuple[Task, np.ndarray]:
        """The horizon's task, and the scaled target from which each of its rows changes."""
        if ahead not in self._posed:
            task, table, positions = self._task, self._task.table, self._positions(ahead)
            unit, wave, y = table.unit[positions], table.wave[positions], table.y[positions]
            rows = pose(table, table, unit, wave, wave - ahead, task.history)
            inputs, last = self.read(rows), self.scale.to(rows.earlier().last)
            y = y if self.in_levels else self.over(ahead)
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
        _, past, seen, _ = rows.sequences(2)
        at_origin, missed = past[:, -1].copy(), np.flatnonzero(~seen[:, -1])
        if len(missed):
            # The target's change runs from the unit's last wave, so a known feature's does too.
            at_origin[missed] = carried(rows.take(missed).sequences(WINDOW).features.swapaxes(1, 2))[..., -1]
        for j, feature in enumerate(rows.features):
            scale, spread = self.feature_scales[j], self._spreads[j]
            now = scale.to(rows.x[:, j])
            yield replace(feature, known=True, delay=0), now if feature.levels else now / spread
            if len(feature.levels or ()) <= 2 and not self._task.static[j]:
                is_newer = feature.known or feature.delay > 0
                label = "change since the origin" if is_newer else "last change"
                before = scale.to(at_origin[:, j] if is_newer else past[:, -2, j])
                yield Feature(f"{feature.name}, {label}", known=True), (now - before) / spread


def horizons_of(task: Task) -> range:
    """In waves. Longer ones have too few origins to tell a unit's course from the luck of one period."""
    return range(1, min(max(2 * (task.n_waves - 1) // 3, 1), MOST_HORIZONS) + 1)


def holder(x: np.ndarray, features: Sequence[Feature]) -> Callable[[np.ndarray], np.ndarray]:
    """Holds each number within its range in `x`: beyond what training showed, an input has no further effect."""
    is_number = np.array([feature.levels is None for feature in features])
    lowest = np.where(is_number, np.nan_to_num(np.fmin.reduce(x), nan=-np.inf), -np.inf)
    highest = np.where(is_number, np.nan_to_num(np.fmax.reduce(x), nan=np.inf), np.inf)
    return lambda values: values.clip(lowest, highest)


def is_small_count(task: Task) -> bool:
    """Whether the target is 0/1, or a count so small that its log would be mostly noise."""
    y = task.table.y[~np.isnan(task.table.y)]
    return bool((task.count and not task.large_count) or np.isin(y, (0, 1)).all())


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

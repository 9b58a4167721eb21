"""Exponential smoothing with a damped trend that is partly pooled across units.

Each unit has a level and a trend. At each wave the trend moves towards the mean trend of all units, by
the damping, and both are then corrected by the error. The first corrections are those of a least-squares
line, so no starting values are needed. A forecast mixes the unit's trend with the mean trend, and damps it.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from panelproof.errors import UnsupportedError
from panelproof.predict.inputs.rows import Rows, TablePast
from panelproof.predict.inputs.task import Task
from panelproof.predict.models.base import Fitted, Model
from panelproof.predict.models.baselines import fallback_of, need_earlier_target
from panelproof.predict.models.probabilities import calibrating
from panelproof.predict.models.tuning import by_budget

SPACE = {
    "alpha": [0.2, 0.35, 0.5, 0.65, 0.8, 1.0],
    "beta": [0.02, 0.05, 0.1, 0.2, 0.4, 0.7],
    "damping": [0.0, 0.6, 0.8, 0.9, 0.95, 1.0],
    "pooling": [0.0, 0.25, 0.5, 0.75, 1.0],
}
ORIGINS, MOST_WAVES, BEST_SHARE = 12, 40, 0.02


class Series(NamedTuple):
    """Units x waves, oldest first."""

    values: np.ndarray
    dates: np.ndarray


class State(NamedTuple):
    """After one wave. Each array is settings x units."""

    level: np.ndarray
    trend: np.ndarray
    pooled: np.ndarray


def _smooth(series: Series, settings: np.ndarray, pooled: list[np.ndarray] | None = None) -> Iterator[State]:
    """The state after each wave, for each row of (alpha, beta, damping). `pooled` is from other units."""
    alpha, beta, damping = settings.T[:3, :, None]
    n = len(series.values)
    level, trend = np.full((len(settings), n), np.nan), np.zeros((len(settings), n))
    shared, (seen, waited, first) = np.zeros((len(settings), 1)), np.zeros((3, n))
    steps = np.diff(series.dates, axis=1, prepend=series.dates[:, :1])
    for wave, (values, step) in enumerate(zip(series.values.T, steps.T, strict=True)):
        is_seen = ~np.isnan(values)
        trend = shared + (trend - shared) * damping ** (step[:1] if np.ptp(step) == 0 else step)
        level = np.where(seen > 0, level + trend * step, values)
        seen, waited = seen + is_seen, waited + step
        first = np.where(is_seen & (seen == 1), values, first)
        error, k = np.where(is_seen, values - level, 0), np.maximum(seen, 1)
        level = level + np.maximum(alpha, (4 * k - 2) / (k * (k + 1))) * error
        trend = trend + np.maximum(alpha * beta, 6 / (k * (k + 1))) * error / np.maximum(waited, 1)
        trend = np.where(is_seen & (seen == 2), (values - first) / np.maximum(waited, 1), trend)
        waited = np.where(is_seen, 0, waited)
        if pooled is not None:
            shared = pooled[wave]
        elif (seen > 1).any():
            shared = trend[:, seen > 1].mean(axis=1, keepdims=True)
        trend = np.where(seen > 1, trend, shared)
        yield State(level, trend, shared)


def _forecast(state: State, damping: np.ndarray, pooling: np.ndarray, ahead: np.ndarray) -> np.ndarray:
    distinct, which = np.unique(ahead, return_inverse=True)
    # damping + damping^2 + ... + damping^ahead
    reach = np.where(damping < 1, damping * (1 - damping**distinct) / np.maximum(1 - damping, 1e-9), distinct)
    return state.level + (state.trend + pooling * (state.pooled - state.trend)) * reach[..., which]


def _scaled(series: Series, scale: str) -> Series:
    if scale == "level":
        return series
    return series._replace(values=np.log(np.where(series.values > 0, series.values, np.nan)))


def _unscaled(values: np.ndarray, scale: str, task: Task) -> np.ndarray:
    if scale == "log":
        return np.exp(values.clip(max=300))
    return np.maximum(values, 0) if task.count else values


def _training_series(task: Task, waves: int) -> Series:
    """Each training unit's last waves: up to the origin or, under a unit split, up to its own last."""
    table = task.table
    units, last = table.unit[table.is_last], table.wave[table.is_last]
    last = np.full(len(units), last.max()) if task.forecasts else last
    found = TablePast(table, units, table.periods[last], last, None).sequences(waves, False)
    return Series(found.target, -found.ago)


def _cut(series: Series, start: int | None, stop: int | None) -> Series:
    return Series(series.values[:, start:stop], series.dates[:, start:stop])


def _losses(task: Task, series: Series, scale: str, space: dict[str, list[float]]) -> list[np.ndarray]:
    """For each of the last origins, every candidate's loss over the waves that follow it."""
    smoothers = np.array(list(itertools.product(space["alpha"], space["beta"], space["damping"])))
    pooling, waves = np.array(space["pooling"])[:, None], series.values.shape[1]
    origins = range(max(waves - 1 - ORIGINS, min(2, waves - 2)), waves - 1) if task.forecasts else [waves - 2]
    scaled, losses = _scaled(series, scale), []
    if task.history:
        windows = (_cut(scaled, max(origin + 1 - task.history, 0), origin + 1) for origin in origins)
        states: Iterator[State] = (list(_smooth(window, smoothers))[-1] for window in windows)
    else:
        states = itertools.islice(_smooth(scaled, smoothers), origins[0], None)
    for origin, state in zip(origins, states, strict=False):
        future = _cut(series, origin + 1, origin + 1 + task.horizon)
        unit, step = np.nonzero((future.values <= task.ceiling) & ~np.isnan(state.level[0])[:, None])
        if len(unit):
            own = State(state.level[:, None, unit], state.trend[:, None, unit], state.pooled[:, None])
            ahead = future.dates[unit, step] - series.dates[unit, origin]
            predicted = _unscaled(_forecast(own, smoothers[:, 2, None, None], pooling, ahead), scale, task)
            losses.append(task.loss(future.values[unit, step], predicted).ravel())
    return losses


class DampedTrend(Model):
    """It uses the target's own past alone, and averages the best 2% of its candidates."""

    form = "naive"
    is_slow = True

    @calibrating
    def fit(self, task: Task) -> Fitted:
        if task.kind == "random":
            raise UnsupportedError("It forecasts from an origin, and a random split has none.")
        need_earlier_target(task)
        span = int(np.ptp(task.table.wave)) + 1
        if span < 2:
            raise UnsupportedError("It needs two waves to train on, and there is one.")
        series = _training_series(task, min(span, MOST_WAVES) if task.forecasts else (task.history or 0) + 1)
        space = {name: by_budget(task, values[1::2], values, values) for name, values in SPACE.items()}
        scales = ["log", "level"] if np.nanmin(task.table.y) > 0 else ["level"]
        best = self._tune(task, series, scales, space)
        # The mean trend is learned here, so that a forecast does not depend on the other test units.
        window = series if task.forecasts else _cut(series, None, -1)
        window = _cut(window, -(task.history or MOST_WAVES), None)
        waves, fill = window.values.shape[1], fallback_of(task)
        members = []
        for each in best:
            settings = np.array([[each[name] for name in SPACE]])
            pooled = [state.pooled for state in _smooth(_scaled(window, each["scale"]), settings)]
            members.append((each["scale"], settings, pooled))

        def predict(rows: Rows) -> np.ndarray:
            past = rows.sequences(waves, with_features=False)
            dates = past.ago[:, -1:] - past.ago
            # A unit's rows share one past, which is smoothed once.
            marks = np.hstack([np.nan_to_num(past.target, nan=np.inf), dates])
            is_new = np.append(True, (marks[1:] != marks[:-1]).any(axis=1))
            own, owner, total = Series(past.target[is_new], dates[is_new]), np.cumsum(is_new) - 1, 0.0
            for scale, settings, pooled in members:
                *_, last = _smooth(_scaled(own, scale), settings, pooled)
                state = State(last.level[0, owner], last.trend[0, owner], last.pooled[0])
                total += _unscaled(
                    _forecast(state, settings[0, 2], settings[0, 3], past.ago[:, -1]), scale, task
                )
            return fill(np.asarray(total) / len(members), rows)

        chosen = {name: value for name, value in best[0].items() if name != "loss"}
        return Fitted(predict, {**chosen, "averaged": len(best)}, {"scale": scales, **space}, best, task.aim)

    def _tune(
        self, task: Task, series: Series, scales: list[str], space: dict[str, list[float]]
    ) -> list[dict]:
        n, waves = series.values.shape
        most = max(6000 // min(waves - 1, ORIGINS) // task.horizon, 300)
        sample = np.sort(np.random.default_rng(task.seed).permutation(n)[:most])
        series = Series(series.values[sample], series.dates[sample])
        with np.errstate(over="ignore"):
            losses = np.hstack([_losses(task, series, scale, space) for scale in scales])
        if losses.size == 0:
            raise UnsupportedError("No training unit has a target in two of the recent waves.")
        # Each origin counts alike, though errors were larger when the target was.
        typical = np.median(losses, axis=1, keepdims=True)
        relative = (losses / np.where(typical > 0, typical, 1)).mean(axis=0)
        candidates = list(itertools.product(scales, *space.values()))
        order = np.argsort(relative.round(10), kind="stable")[: max(int(BEST_SHARE * len(relative)), 1)]
        return [
            dict(zip(("scale", *space, "loss"), (*candidates[i], relative[i]), strict=True)) for i in order
        ]

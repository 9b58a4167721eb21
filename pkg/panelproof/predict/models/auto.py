"""The default forecaster: a few pooled forecasts, blended by prior weights that rolling backtests adjust."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from panelproof.errors import UnsupportedError
from panelproof.predict.inputs.changes import MOST_HORIZONS, feature_scale, is_small_count
from panelproof.predict.inputs.encoding import Encoder
from panelproof.predict.inputs.rows import Rows
from panelproof.predict.inputs.series import WINDOW, Scale, scale_of
from panelproof.predict.inputs.table import pick
from panelproof.predict.inputs.task import Task
from panelproof.predict.models.base import Fitted, Model
from panelproof.predict.models.baselines import fallback_of, need_earlier_target
from panelproof.predict.models.pooled import Pooled, Recent
from panelproof.predict.models.probabilities import calibrating

PRIOR = {
    "logs": 0.4,
    "levels": 0.25,
    "theta": 0.15,
    "persistence": 0.1,
    "logs with features": 0.06,
    "levels with features": 0.04,
}
ORIGINS = 6
# A weight falls by this power of the member's backtest error, times the root of the number of origins.
SHARPNESS = 4
MOST_WAVES, MOST_CELLS, MOST_LEVELS = 60, 60_000, 60


class Covariates:
    """The features as inputs, less the panel's mean: their levels, and their changes.

    A known feature's change runs from the origin to the target's date. Another's is its last one.
    """

    def __init__(self, task: Task, cells: np.ndarray) -> None:
        table = task.table
        self._scales = [feature_scale(each, table.x[:, j]) for j, each in enumerate(table.features)]
        raw = self._scaled(pick(table.carried, cells))
        # A category with very many levels is a name, and no input.
        raw[..., [len(each.levels or ()) > MOST_LEVELS for each in table.features]] = np.nan
        self._encoder = Encoder(table.features, raw)
        owners = [table.features[column.feature] for column in self._encoder.columns]
        self._known = np.array([each.known or each.delay > 0 for each in owners], dtype=bool)
        self._exact = np.array([np.inf if each.known else each.delay for each in owners])
        self.values = self._encoder.transform(raw)
        self._means = self.values.mean(axis=0)
        self.training = cache(self._training)

    def _scaled(self, x: np.ndarray) -> np.ndarray:
        return np.stack([scale.to(x[..., j]) for j, scale in enumerate(self._scales)], axis=-1)

    def encode(self, x: np.ndarray) -> np.ndarray:
        return self._encoder.transform(self._scaled(x))

    def _training(self, ahead: int) -> tuple[np.ndarray, np.ndarray]:
        """The inputs of each unit and origin, and the size to which each input is held."""
        centred, waves = self.values - self._means, np.arange(self.values.shape[1])
        dates = (waves[:, None] + np.minimum(self._exact, ahead).astype(int)).clip(max=waves[-1])
        newer = np.take_along_axis(centred, dates[None], axis=1) - centred
        last = np.diff(centred, axis=1, prepend=centred[:, :1])
        inputs = np.concatenate([centred, np.where(self._known, newer, last)], axis=-1)
        # A jump in one unit's feature says little of what follows. One that is known ahead, such as a law, does.
        usual = np.quantile(np.abs(inputs), 0.95, axis=(0, 1))
        reach = np.where(np.tile(self._known, 2) | (usual < 1e-6), np.abs(inputs).max(axis=(0, 1)), usual)
        return inputs.clip(-reach, reach), reach

    def seen_from(self, origin: int, ahead: int) -> np.ndarray:
        """The values at a training date, as far as they may be seen from the origin."""
        dates = origin + np.minimum(self._exact, ahead).astype(int)
        return self.values[:, dates, np.arange(len(dates))]

    def at(
        self, origin: int, ahead: int, before: np.ndarray, now: np.ndarray, then: np.ndarray
    ) -> np.ndarray:
        """From encoded values before the origin, at it, and at the target's date."""
        means = self._means[: origin + 1]
        # The panel's own change to come is not known yet, so its usual change stands in.
        usual = (means[-1] - means[0]) / max(origin, 1) * np.minimum(self._exact, ahead)
        last = now - before - (means[-1] - means[max(origin - 1, 0)])
        _, reach = self.training(ahead)
        changes = np.where(self._known, then - now - usual, last)
        return np.hstack([now - means[-1], changes]).clip(-reach, reach)


class Members:
    """The forecasts that are blended, from any origin within the training waves."""

    def __init__(self, task: Task) -> None:
        table = task.table
        waves = np.unique(table.wave)
        waves = np.arange(max(waves[0], waves[-1] + 1 - MOST_WAVES), waves[-1] + 1)
        units = np.unique(table.unit[~np.isnan(table.y) & (table.wave >= waves[0])])
        if len(units) == 0:
            raise UnsupportedError(f"No training unit has a target in the last {MOST_WAVES} waves.")
        self.units, self.periods = units, table.periods[waves]
        cells = table.latest(units[:, None], waves)
        values = np.where(pick(table.wave, cells) == waves, pick(table.y, cells), np.nan)
        values[values > task.ceiling] = np.nan
        self.sample = np.sort(
            np.random.default_rng(task.seed).permutation(len(units))[: MOST_CELLS // len(waves)]
        )
        self.values = values[self.sample]
        self.window, self.limits = min(task.history or WINDOW, WINDOW), task.limits
        # Logs and robust fits both aim below the mean of a small count.
        self._robust = not is_small_count(task) or task.aim == "median"
        scales = {"logs": scale_of(table.y), "levels": Scale()}
        self.pools = {
            name: Pooled(values, self.periods, scale, task.setup.season, self.window, self.sample)
            for name, scale in scales.items()
            if name == "levels" or (self._robust and scale.offset is not None)
        }
        covariates = Covariates(task, cells[self.sample]) if table.features else None
        self.covariates = covariates if covariates and covariates.values.size else None
        self._slopes = cache(self._fit)

    def _fit(self, name: str, origin: int, ahead: int, with_features: bool) -> np.ndarray:
        features = self.covariates.training(ahead)[0] if self.covariates and with_features else None
        return self.pools[name].slopes(origin, ahead, features, self._robust)

    def forecasts(
        self,
        origin: int,
        ahead: int,
        recent: dict[str, Recent],
        shifts: dict[str, np.ndarray],
        features: np.ndarray | None,
    ) -> dict[str, np.ndarray]:
        """Each member's forecast. `shifts` turns a remainder into a value: the panel's course and the season."""
        found = {}
        # The longest horizons have too few origins to learn from, and take the slopes of a shorter one.
        learned = min(ahead, max(3 * origin // 4, 1), MOST_HORIZONS)
        for name, pool in self.pools.items():
            own = recent[name]
            start = own.last + shifts[name]
            along = start + pool.shared(origin, ahead)
            found[name] = pool.scale.back(along + own.inputs @ self._slopes(name, origin, learned, False))
            if features is not None:
                change = np.hstack([own.inputs, features]) @ self._slopes(name, origin, learned, True)
                found[f"{name} with features"] = pool.scale.back(along + change)
            found.setdefault("persistence", pool.scale.back(start))
        found["theta"] = start + pool.theta(own, origin, ahead)
        return {name: values.clip(*self.limits) for name, values in found.items()}

    def backtest(self, origin: int, ahead: int) -> dict[str, np.ndarray]:
        recent = {
            name: Recent(*(part[:, origin] for part in pool.recent)) for name, pool in self.pools.items()
        }
        shifts = {
            name: pool.course[origin]
            + pool.effects[self.sample, self.periods[origin + ahead] % pool.effects.shape[1]]
            for name, pool in self.pools.items()
        }
        features = None
        if self.covariates:
            values = self.covariates.values
            then = self.covariates.seen_from(origin, ahead)
            features = self.covariates.at(
                origin, ahead, values[:, max(origin - 1, 0)], values[:, origin], then
            )
        return self.forecasts(origin, ahead, recent, shifts, features)

    def predict(self, rows: Rows) -> dict[str, np.ndarray]:
        past = rows.sequences(self.window, with_features=False)
        dates, origin = rows.period[:, None] - past.ago, len(self.periods) - 1
        position = np.where(np.isin(rows.unit, self.units), np.searchsorted(self.units, rows.unit), -1)
        recent, shifts = {}, {}
        for name, pool in self.pools.items():
            season, course = pool.effects.shape[1], np.interp(dates, self.periods, pool.course)
            adjusted = pool.scale.to(past.target) - pool.effects[position[:, None], dates % season]
            recent[name] = pool.read(adjusted - course)
            shifts[name] = course[:, -1] + pool.effects[position, rows.period % season]
        step = np.median(np.diff(self.periods)) if origin else 1
        horizons = np.maximum(np.round(rows.horizon / step), 1).astype(int)
        encoded = []
        if self.covariates:
            earlier = rows.sequences(2).features
            now = np.where(np.isnan(earlier[:, 1]), rows.x, earlier[:, 1])
            before = np.where(np.isnan(earlier[:, 0]), now, earlier[:, 0])
            encoded = [self.covariates.encode(each) for each in (before, now, rows.x)]
        found: dict[str, np.ndarray] = {}
        for ahead in np.unique(horizons).tolist():
            own = horizons == ahead
            features = (
                self.covariates.at(origin, ahead, *(each[own] for each in encoded))
                if self.covariates
                else None
            )
            part = {name: Recent(*(each[own] for each in whole)) for name, whole in recent.items()}
            shift = {name: each[own] for name, each in shifts.items()}
            for name, values in self.forecasts(origin, ahead, part, shift, features).items():
                found.setdefault(name, np.empty(len(rows)))[own] = values
        return found


def _losses(task: Task, members: Members) -> tuple[dict[str, float], int]:
    """Each member's backtest error against the best one's, as a geometric mean, and the number of origins."""
    end, logs = len(members.periods) - 1, []
    horizons = np.unique(np.linspace(1, task.horizon, 3).round().astype(int)).tolist()
    power = 1 if task.aim == "median" else 2
    for origin in range(max(end - ORIGINS, 1), end):
        total: dict[str, float] = {}
        for ahead in (each for each in horizons if origin + each <= end):
            for name, values in members.backtest(origin, ahead).items():
                errors = np.abs(values - members.values[:, origin + ahead])
                total[name] = total.get(name, 0) + np.nansum(errors**power)
        if (worst := max(total.values())) > 0:
            logs.append(np.log(np.array(list(total.values())) / worst + 1e-12) / power)
    if not logs:
        return {}, 0
    mean = np.mean(logs, axis=0)
    return dict(zip(total, np.exp(mean - mean.min()).tolist(), strict=True)), len(logs)


@dataclass
class Auto(Model):
    """Pooled regressions of changes, in logs and in levels, a Theta forecast and persistence."""

    form = "mixed"
    remark = (
        "blends pooled robust regressions of each unit's change, in logs and in levels, with a Theta forecast and "
        "persistence, by prior weights that rolling backtests within the training periods adjust"
    )

    @calibrating
    def fit(self, task: Task) -> Fitted:
        if not task.forecasts:
            raise UnsupportedError("It forecasts from a date, and this split has none.")
        need_earlier_target(task)
        members, fill = Members(task), fallback_of(task)
        losses, origins = _losses(task, members)
        names = losses or members.predict(task.rows.take(np.arange(1)))
        weights = {
            name: PRIOR[name] * losses.get(name, 1) ** (-SHARPNESS * np.sqrt(origins)) for name in names
        }
        weights = {name: weight / sum(weights.values()) for name, weight in weights.items()}

        def predict(rows: Rows) -> np.ndarray:
            found = members.predict(rows)
            blend = np.sum([weight * found[name] for name, weight in weights.items()], axis=0)
            return fill(np.where(np.isnan(blend), rows.earlier().last, blend), rows)

        trials = [{"member": name, "loss": loss} for name, loss in losses.items()]
        return Fitted(predict, {"weights": weights}, {"weights": list(weights)}, trials, task.aim)

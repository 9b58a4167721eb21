"""A panel's changes on one scale, as the course that all units share and each unit's own remainder.

Arrays are units x waves, oldest first. An origin is a wave's position, and nothing after it is read.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view

from panelproof.predict.inputs.series import WINDOW, Scale, carried, smoothed, summarise

JUMP = 3  # times a unit's usual change
SHOCK, FEWEST_STEPS = 5, 4  # times the median deviation of the panel's mean changes, given so many
RIDGE, FEATURE_RIDGE, JUMP_RIDGE, PRIOR_ROWS = 0.1, 0.3, 1.0, 30
MEMORY, DRIFT_MEMORY, DAMPING = 0.9, 0.8, 0.99  # for each wave
USUAL_FADING, FADING_WAVES = 0.4, 6  # the prior for the share of a surprise that recurs, and its weight
HUBER = 1.5
TREND, RECENT_GAP, JUMP_GAP = 1, 4, 5  # positions among a unit's inputs


class Recent(NamedTuple):
    """What a forecast reads of some units at their origins."""

    last: np.ndarray  # the remainder's last value
    inputs: np.ndarray  # along a last axis
    noise: np.ndarray  # the usual size of the unit's changes


def seasons(values: np.ndarray, periods: np.ndarray, season: int) -> np.ndarray:
    """Each unit's effect in each season and, in a last row, the panel's. Both are shrunk by their noise."""
    effects = np.zeros((len(values) + 1, max(season, 1)))
    if not season or len(periods) <= season:
        return effects
    steps = np.where(np.diff(periods) == 1, np.diff(values), np.nan)
    by_season = pd.DataFrame(steps.T).groupby(periods[1:] % season)
    own, counts = (each.reindex(range(season)).T for each in (by_season.mean(), by_season.count()))
    own = own.sub(own.mean(axis=1), axis=0)
    shared = own.mean().fillna(0)
    yearly = pd.DataFrame(steps).mean().groupby(periods[1:] % season)
    noise = np.nan_to_num((yearly.var() / yearly.count()).mean())
    apart = steps - pd.DataFrame(steps).mean().to_numpy()
    scatter = pd.DataFrame(apart.T).groupby(periods[1:] % season).var().mean()
    deviations = (own - shared).fillna(0)
    luck = (scatter / counts.mean(axis=1)).fillna(np.inf)
    # Half of the evidence for a unit's own pattern is the panel's, since one unit shows few years.
    share = (1 - luck / (deviations**2).mean(axis=1)).fillna(0).clip(lower=0)
    effects[:-1] = deviations.mul((share + share.median()) / 2, axis=0)
    if (signal := float((shared**2).mean())) > 0:
        effects += shared.to_numpy() * max(1 - noise / signal, 0)
    levels = effects.cumsum(axis=1)
    return levels - levels.mean(axis=1, keepdims=True)


def _winsorised_mean(values: np.ndarray) -> float:
    seen = np.sort(values[~np.isnan(values)])
    if len(seen) == 0:
        return np.nan
    ends = np.interp(np.array([0.05, 0.95]) * (len(seen) - 1), np.arange(len(seen)), seen)
    return float(seen.clip(*ends).mean())


def _median(values: np.ndarray) -> float:
    """As `np.median`, whose checks cost more than the sort on a panel of the usual size."""
    ordered = np.sort(values)
    return (ordered[len(values) // 2] + ordered[(len(values) - 1) // 2]) / 2


class Pooled:
    """The training targets on one scale, without their seasons, split into the course and the remainders.

    Args:
        values: The training targets.
        periods: Each wave's date, in time steps.
        scale: Logs or levels.
        season: The time steps in a year, or 0.
        window: The number of waves that a forecast reads.
        sample: The units that the regressions learn from.
    """

    def __init__(
        self,
        values: np.ndarray,
        periods: np.ndarray,
        scale: Scale,
        season: int,
        window: int,
        sample: np.ndarray,
    ) -> None:
        self.scale, self.periods = scale, periods
        self.effects = seasons(scale.to(values), periods, season)
        adjusted = scale.to(values) - self.effects[:-1, periods % self.effects.shape[1]]
        self._steps = np.array([_winsorised_mean(wave) for wave in np.diff(adjusted).T])
        self.course = np.append(0, np.nancumsum(self._steps))
        self.remainder = adjusted[sample] - self.course
        sizes = np.abs(np.diff(self.remainder))
        sizes = sizes[sizes > 1e-9 * np.nanmax(np.abs(adjusted))]
        self.noise = float(np.median(sizes)) if len(sizes) else 1.0
        self.centre = float(np.nanmean(self.remainder))
        padded = np.pad(self.remainder, [(0, 0), (window - 1, 0)], constant_values=np.nan)
        self.recent = self.read(sliding_window_view(padded, window, axis=1))
        self.shared = cache(self._shared)

    def read(self, window: np.ndarray) -> Recent:
        """From the remainders of the last waves."""
        levels = carried(window)
        changes = np.diff(levels, prepend=np.nan)
        seen = (~np.isnan(changes)).sum(axis=-1)
        middle = np.take_along_axis(np.sort(np.abs(changes)), (seen[..., None] - 1).clip(min=0) // 2, -1)[
            ..., 0
        ]
        noise = (seen * np.nan_to_num(middle) + 3 * self.noise) / (seen + 3)
        # A jump is no trend, so what exceeds the unit's usual changes is an input apart.
        usual = changes.clip(-JUMP * noise[..., None], JUMP * noise[..., None])
        calm = np.where(np.isnan(window), np.nan, np.nancumsum(usual, axis=-1))
        last = levels[..., -1]
        others = [
            smoothed(usual, 0.6),
            smoothed(carried(calm)[..., -1:] - calm, 0.5),
            smoothed(carried(window - calm)[..., -1:] - (window - calm), 0.7),
            np.nan_to_num(last - self.centre),
        ]
        return Recent(last, np.concatenate([summarise(calm), np.stack(others, axis=-1)], axis=-1), noise)

    def _usual_steps(self, origin: int) -> np.ndarray:
        """The panel's mean changes, held to their usual range. A shock to all units is no trend either."""
        steps = self._steps[:origin][~np.isnan(self._steps[:origin])]
        if len(steps) < FEWEST_STEPS:
            return steps
        middle = _median(steps)
        reach = SHOCK * _median(np.abs(steps - middle))
        return steps.clip(middle - reach, middle + reach)

    def _shared(self, origin: int, ahead: int) -> float:
        """The panel's mean change: a drift shrunk by its t statistic, and a fading share of the last surprise."""
        steps = self._usual_steps(origin)
        if len(steps) == 0:
            return 0.0
        weights = DRIFT_MEMORY ** np.arange(len(steps))[::-1]
        mean = np.average(steps, weights=weights)
        size = weights.sum() ** 2 / (weights @ weights)
        error = np.average((steps - mean) ** 2, weights=weights) / (size - 1) if size > 1 else mean**2
        drift = mean**3 / (mean**2 + error) if mean else 0.0
        surprises = steps - mean
        spread = surprises @ surprises
        found = surprises[1:] @ surprises[:-1] / spread if spread > 0 else 0.0
        fading = np.clip(
            (len(steps) * found + FADING_WAVES * USUAL_FADING) / (len(steps) + FADING_WAVES), -0.5, 0.9
        )
        k = np.arange(1, ahead + 1)
        return float(np.sum(drift * DAMPING**k + (steps[-1] - drift) * fading**k))

    def slopes(self, origin: int, ahead: int, features: np.ndarray | None, robust: bool) -> np.ndarray:
        """The regression of the remainder's change over `ahead` waves, on all that had ended by the origin."""
        starts = origin + 1 - ahead
        x = self.recent.inputs[:, :starts]
        own = x.shape[-1]
        x = x if features is None else np.concatenate([x, features[:, :starts]], axis=-1)
        y = self.remainder[:, ahead : origin + 1] - self.recent.last[:, :starts]
        used = ~np.isnan(y)
        weights = np.broadcast_to(MEMORY ** np.arange(starts)[::-1], y.shape)[used]
        noise = self.recent.noise[:, :starts][used]
        penalty = np.where(np.arange(x.shape[-1]) < own, RIDGE, FEATURE_RIDGE)
        # Past jumps are few and mostly small, and their slope may be applied to a far larger one.
        penalty[JUMP_GAP] = JUMP_RIDGE
        slopes = huber_ridge(
            x[used] / noise[:, None], y[used] / noise, weights, penalty, HUBER if robust else np.inf
        )
        # A jump may stay or be undone, and is never taken to repeat.
        slopes[JUMP_GAP] = slopes[JUMP_GAP].clip(-1, 0)
        return slopes

    def theta(self, recent: Recent, origin: int, ahead: int) -> np.ndarray:
        """The change that a smoothed level and half of the unit's own trend give."""
        trend = recent.inputs[..., TREND] + smoothed(self._usual_steps(origin)[-WINDOW:], 0.9)
        return 0.5 * trend * ahead - self._reversion(origin) * recent.inputs[..., RECENT_GAP]

    def _reversion(self, origin: int) -> float:
        """How much of a gap from the smoothed level was undone in the next wave."""
        gaps, changes = (self.recent.inputs[:, :origin, RECENT_GAP], np.diff(self.remainder[:, : origin + 1]))
        noise = self.recent.noise[:, :origin]
        gaps, changes = gaps / noise, np.nan_to_num(changes / noise)
        return float(np.clip(-np.sum(gaps * changes) / (np.sum(gaps**2) + 1), 0, 1))


def huber_ridge(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray, penalty: np.ndarray, bend: float
) -> np.ndarray:
    """Slopes without an intercept. The penalty grows with the share of `y` that they leave unexplained."""
    slopes = np.zeros(x.shape[1])
    if len(y) == 0 or not y.any():
        return slopes
    spread = np.sqrt(weights @ x**2 / weights.sum())
    varies = spread > 1e-7
    x, penalty = x[:, varies] / spread[varies], np.diag(penalty[varies] + PRIOR_ROWS / len(y))
    sizes, squares, floor = np.abs(y), y**2, 1e-8 * np.eye(len(penalty))
    for _ in range(4):
        limit = bend * max(1.5 * _median(sizes), 0.1 * sizes.sum() / len(y), 1e-12)
        own = weights / np.maximum(sizes / limit, 1)
        unexplained = (own @ sizes**2) / (own @ squares)
        weighted = x.T * own
        found = np.linalg.solve(weighted @ x + own.sum() * (penalty * unexplained + floor), weighted @ y)
        sizes = np.abs(y - x @ found)
    slopes[varies] = found / spread[varies]
    return slopes

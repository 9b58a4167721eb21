"""`forecast`: any model of `compare`, fitted to all the data, for the periods that follow."""

from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from panelproof import __version__
from panelproof.data.frames import to_pandas
from panelproof.data.panel import Panel
from panelproof.errors import (
    DataError,
    LimitError,
    OptionError,
    UnsupportedError,
    check_choice,
    check_level,
    counted,
    warn,
    whole,
)
from panelproof.predict.board.conformal import conformal_bounds
from panelproof.predict.forecasting.future import extended, times_of
from panelproof.predict.forecasting.result import INNER_SHARE, Forecast
from panelproof.predict.inputs.cautions import note_gaps, warn_of_copied_waves
from panelproof.predict.inputs.rows import pose
from panelproof.predict.inputs.targets import YES_NO
from panelproof.predict.inputs.task import Holdout, Setup, Task
from panelproof.predict.inputs.variables import columns_in, names_in, read_table
from panelproof.predict.models.base import Model
from panelproof.predict.models.probabilities import likely_outcomes
from panelproof.predict.models.registry import read_models
from panelproof.predict.running.jobs import calibration_rows, conditions_of, predicted_rows
from panelproof.predict.running.planning import MAX_HISTORY, read_target_kind, season_of
from panelproof.preparing import Prepared, in_two_steps
from panelproof.records import plain

MAX_HORIZON, MAX_ROWS = 1000, 10_000_000


@in_two_steps
def forecast(
    panel: Panel,
    target: str,
    features: Sequence[str] = (),
    horizon: int = 5,
    model: Any = "auto",
    level: float = 0.9,
    *,
    known: Sequence[str] | str = (),
    future: Any = None,
    history: int | None = None,
    aim: str = "mean",
    count: bool | None = None,
    budget: str = "default",
    seed: int = 0,
) -> Prepared[Forecast]:
    """Forecast each unit's target for the periods after the last one in which any unit has it.

    Args:
        panel: The data.
        target: The column to forecast, or an expression such as "log(gdp)". A yes/no outcome gets probabilities.
        features: Columns or expressions. Those that are not known ahead enter as of the origin.
        horizon: The number of time steps to forecast.
        model: Any one model that `compare` takes.
        level: The share of outcomes that the intervals should cover.
        known: The features, or their columns, whose future values are given; or "all". The values are in
            `future`, or in rows of the panel whose target is blank.
        future: A frame of the unit, the time and such columns. Its columns count as known.
        history: Read only this many earlier waves.
        aim: "mean" or "median".
        count: Whether the target is a count. By default, it is if its values are 0, 1, 2 and so on.
        budget: The effort spent on tuning: "small", "default" or "large".
        seed: Seeds the model.
    """
    if not isinstance(panel, Panel):
        raise DataError(
            f"forecast needs a Panel, not {type(panel).__name__}. Wrap it: pp.Panel(data, unit=..., time=...)."
        )
    if count not in (None, True, False):
        raise OptionError(f"count={count!r} must be True, False or None.")
    horizon, level = whole("horizon", horizon, 1, MAX_HORIZON), check_level(level)
    if horizon * panel.n_units > MAX_ROWS:
        raise LimitError(f"That is {horizon * panel.n_units:,} forecasts, and the limit is {MAX_ROWS:,}.")
    (name, entry), *others = read_models(model).items()
    if others:
        raise OptionError("model= takes one model. To choose among several, race them with compare.")
    options: dict[str, Any] = {
        "history": None if history is None else whole("history", history, 1, MAX_HISTORY),
        "seed": whole("seed", seed, 0, 2**31 - 1),
        "aim": entry.aim or check_choice("aim", aim, ("mean", "median")),
        "budget": check_choice("budget", budget, ("small", "default", "large")),
        "count": None if count is None else bool(count),
    }
    keys, features = panel.keys, names_in("features", features)
    keys.grid.require_step("A forecast")
    future = future.data if isinstance(future, Panel) else future
    known = _known(panel, features, known, future)
    seen, notes = read_table(panel, target, features, known)
    has_target = ~np.isnan(seen.y)
    setup = Setup("time", season=season_of(panel), **options)
    kind = read_target_kind(seen, {name: entry}, setup)
    units, origin = np.unique(seen.unit[has_target]), int(seen.wave[has_target].max())
    periods = seen.periods[origin] + np.arange(1, horizon + 1)
    ahead = [feature.name for feature in seen.features if feature.known]
    needed = columns_in(ahead, panel.data.columns.drop([panel.unit, panel.time]))
    longer = extended(panel, units, periods, needed, future)
    table, _ = read_table(longer, target, features, known)
    # On the panel's own clock, and without the targets that the new rows repeat.
    clock = np.append(seen.periods[: origin + 1], periods)
    table = replace(table, y=np.where(table.wave > origin, np.nan, table.y), periods=clock)
    train, coming = table.take(table.wave <= origin), table.take(table.wave > origin)
    read = np.ones(train.x.shape, dtype=bool)
    notes += note_gaps(train, read) + warn_of_copied_waves(train, read, keys.times)
    if left_out := panel.n_units - len(units):
        notes.append(f"Left out: {counted(left_out, 'unit')} with no value of {target}.")
    if stale := len(units) - int(np.sum(has_target & (seen.wave == origin))):
        notes.append(
            f"For {counted(stale, 'unit')} with no target at the origin, the forecast starts further back."
        )

    def run() -> Forecast:
        task = Task(train, setup)
        rows = pose(table, train, coming.unit, coming.wave, np.full(len(coming), origin), task.history)
        with threadpool_limits(1):
            fitted, found = predicted_rows(entry.model, Holdout(task, rows, coming.y, coming.wave))
            test = pd.DataFrame({**found, **conditions_of(task, rows)})
            backtests = (
                pd.DataFrame() if kind is YES_NO else _backtests(entry.model.fixed(fitted.settings), task)
            )
        bands = np.full((2, 2, len(test)), np.nan)
        remarks = [*notes, *fitted.notes]
        if kind is YES_NO:
            bands[:] = likely_outcomes(found["predicted"], level)
        elif (len(backtests) + 1) * level <= len(backtests):
            bands[:] = [
                conformal_bounds(backtests, test, each, True) for each in (level, level * INNER_SHARE)
            ]
        else:
            remarks.append(
                f"The data are too few to backtest {100 * level:g}% intervals on, so there are none."
            )
            warn(remarks[-1])
        times = times_of(panel, periods).take(rows.horizon - 1)
        predictions = {"unit": longer.keys.units[rows.unit], "time": times, "predicted": found["predicted"]}
        observed = {
            "unit": keys.units[seen.unit[has_target]],
            "time": keys.times.array.take(seen.wave[has_target]),
            "period": seen.periods[seen.wave[has_target]] - seen.periods[origin],
            "actual": seen.y[has_target],
        }
        about = {
            "target": target,
            "target_kind": kind.name,
            "features": features,
            "known": ahead,
            "model": name,
            "remark": entry.model.remark,
            "horizon": horizon,
            "level": level,
            "backtests": len(backtests),
            "panel": repr(panel),
            "notes": remarks,
            "versions": {"panelproof": __version__, "scikit-learn": version("scikit-learn")},
        }
        outer, inner = (pd.DataFrame(band.T, columns=["low", "high"]) for band in bands)
        return Forecast(
            pd.DataFrame(predictions).join(outer),
            pd.DataFrame(observed),
            plain(fitted.settings),
            about,
            inner,
        )

    return run


def _known(panel: Panel, features: list[str], known: Any, future: Any) -> Any:
    if future is None or (isinstance(known, str) and known == "all"):
        return known
    given = [name for name in to_pandas(future).columns if name not in (panel.unit, panel.time)]
    if not (used := columns_in(features, given)):
        raise OptionError("No feature reads a column of future=. Name its columns in features= too.")
    return [*names_in("known", known), *used]


def _backtests(model: Model, task: Task) -> pd.DataFrame:
    try:
        return pd.DataFrame(calibration_rows(model, task))
    except UnsupportedError:
        return pd.DataFrame()

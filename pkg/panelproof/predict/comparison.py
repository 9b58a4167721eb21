"""`compare`: the same rows, the same information and the same metrics for every model."""

import os
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import joblib
import pandas as pd

from panelproof import __version__
from panelproof.data.frames import column
from panelproof.data.panel import Panel
from panelproof.errors import DataError, OptionError, check_choice, check_level, counted, whole
from panelproof.predict.board.assembly import assemble
from panelproof.predict.board.board import Board
from panelproof.predict.board.units import profiles_of
from panelproof.predict.inputs.cautions import note_gaps, warn_of_copied_waves
from panelproof.predict.inputs.task import Setup
from panelproof.predict.inputs.variables import names_in, read_table, warn_of_copies, with_own_lags
from panelproof.predict.models.registry import read_models
from panelproof.predict.running.checkpoint import Checkpoint
from panelproof.predict.running.jobs import Job, Plan
from panelproof.predict.running.planning import (
    cells_read,
    plan_arms,
    read_history,
    read_splits,
    read_target_kind,
    season_of,
)
from panelproof.predict.running.runner import Runner
from panelproof.predict.splitting.splits import Split
from panelproof.preparing import Prepared, in_two_steps

DEFAULT_MODELS = ("persistence", "damped_trend", "ols", "boosting")


@in_two_steps
def compare(
    panel: Panel,
    target: str,
    features: Sequence[str] = (),
    models: Any = DEFAULT_MODELS,
    *,
    split: Split | Sequence[Split],
    known: Sequence[str] | str = (),
    history: int | Sequence[int] | None = None,
    own_past: bool = True,
    aim: str = "mean",
    count: bool | None = None,
    trend: bool = True,
    trim: float | None = None,
    trim_test: bool = False,
    groups: Sequence[str] = (),
    budget: str = "default",
    level: float = 0.95,
    resamples: int = 1000,
    seed: int = 0,
    n_jobs: int = -1,
    checkpoint: str | os.PathLike[str] | None = None,
    client: Any = None,
) -> Prepared[Board]:
    """Tune, fit and score several models on the same splits of a panel, without leakage.

    Args:
        panel: The data.
        target: The column to predict, or an expression such as "log(gdp)". One that is 0 or 1, true or
            false, or has two levels, gets probabilities.
        features: Columns or expressions. They may be categorical, and may have gaps.
        models: Names such as "forest", with "+unit" for an effect for each unit, and "+median" or "+mean"
            for an aim of its own; scikit-learn estimators; either with a grid, as `(model, grid)`; or a
            mapping from names of your choice to any of these.
        split: A `TimeSplit`, `RollingSplit`, `UnitSplit`, `UnitTimeSplit` or `RandomSplit`, or a list.
        known: The features, or their columns, that are known at the target date; or "all". In a forecast,
            or with `history`, the others enter as of the origin.
        history: Predict from this many earlier waves of the target and features. Under a unit split it is
            each unit's last wave that is predicted. A list compares several lengths on the same rows.
        own_past: In a forecast, give regressions and learners the target's own past, and let them predict its
            change, with a fit for each horizon. With False, they predict its level from the features.
        aim: "mean", which RMSE rewards, or "median", which MAE rewards.
        count: Whether the target is a count. By default, it is if its training values are 0, 1, 2 and so on.
        trend: Give regressions and learners the date as a number, where they predict levels.
        trim: Leave out training rows whose target is above this training quantile, such as 0.99.
        trim_test: Leave out test rows above it too. That changes what is estimated, so the label says so.
        groups: Columns to save with the board, for `scores_by` after `load`.
        budget: The effort spent on tuning: "small" for a quick look, "default" or "large".
        level: The level of the scores' intervals.
        resamples: The number of resamples of the units behind those intervals.
        seed: Seeds the folds, the models and the resamples.
        n_jobs: The most processes to use, or -1 for one a core. It changes no number.
        checkpoint: A folder in which each finished fit is kept, so that the same call resumes after a kill.
        client: A Dask client to run the fits on.

    Returns:
        The `Board`. A model that fails, or cannot serve a split, has a row there that says why.
    """
    if not isinstance(panel, Panel):
        raise DataError(
            f"compare needs a Panel, not {type(panel).__name__}. Wrap it: pp.Panel(data, unit=..., time=...)."
        )
    if trim is not None and not (isinstance(trim, float) and 0.5 <= trim < 1):
        raise OptionError(f"trim={trim!r} must be a quantile from 0.5 to below 1, such as 0.99.")
    if trim_test and trim is None:
        raise OptionError("trim_test=True needs the quantile too, as in trim=0.99.")
    if count not in (None, True, False):
        raise OptionError(f"count={count!r} must be True, False or None.")
    if client is not None and not hasattr(client, "scheduler_info"):
        raise OptionError(f"client= takes a distributed.Client, not {type(client).__name__}.")
    options: dict[str, Any] = {
        "seed": whole("seed", seed, 0, 2**31 - 1),
        "aim": check_choice("aim", aim, ("mean", "median")),
        "budget": check_choice("budget", budget, ("small", "default", "large")),
        "count": None if count is None else bool(count),
        "trend": bool(trend),
        "trim": trim,
        "own_past": bool(own_past),
    }
    about = {"level": check_level(level), "resamples": whole("resamples", resamples, 100, 100_000), **options}
    n_jobs, entries = _processes(n_jobs), read_models(models)
    store = None if checkpoint is None else Checkpoint(checkpoint, "checkpoint")
    splits, histories, kept = read_splits(split), read_history(history), _groups(panel, groups)
    table, notes = read_table(panel, target, features, known)
    table = with_own_lags(panel, table)
    setup = Setup("time", season=season_of(panel), **options)
    target_kind = read_target_kind(table, entries, setup)
    arms, described = plan_arms(panel, table, splits, histories, setup, bool(trim_test))
    read = cells_read(table, arms)
    notes += note_gaps(table, read)
    if left_out := panel.n_units - min(int(arm.table.is_last.sum()) for arm in arms):
        notes.append(f"Left out: {counted(left_out, 'unit')} with no target just before the last wave.")
    notes += warn_of_copies(table) + warn_of_copied_waves(table, read, panel.keys.times)
    jobs = [
        Job(a, fold, name, entry.model, entry.aim or arm.setup.aim, arm.setup.seed)
        for a, arm in enumerate(arms)
        for fold in range(len(arm.folds))
        for name, entry in entries.items()
    ]
    grid = panel.keys.grid
    about |= {
        "target": target,
        "target_kind": target_kind.name,
        "features": [feature.name for feature in table.features],
        "known": [feature.name for feature in table.features if feature.known],
        "unit": panel.unit,
        "time": panel.time,
        "times": [str(label) for label in grid.waves] if grid.clock == "label" else None,
        "panel": repr(panel),
        "notes": notes,
        "is_widened": True,  # the scores' intervals, unlike those of release 0.1.0
        "is_stretched": True,  # for unseen units, which earlier boards' scores were not
        "on_changes": [name for name, entry in entries.items() if entry.model.poses_changes],
        "in_forecasts": {name: each.model.in_forecasts for name, each in entries.items()},
        "remarks": {name: entry.model.remark for name, entry in entries.items() if entry.model.remark},
        "versions": {
            "panelproof": __version__,
            **{name: version(name) for name in ("scikit-learn", "numpy")},
        },
    }

    def run() -> Board:
        runner = Runner(Plan(arms), n_jobs, client, store)
        board = assemble(panel, runner, jobs, runner.run(jobs, "Comparing models"), described, about)
        return replace(board, profiles=profiles_of(table, panel.keys.units), groups=kept)

    return run


def _processes(n_jobs: Any) -> int:
    if n_jobs is None:
        return 1
    if isinstance(n_jobs, int) and n_jobs < 0:
        return max(joblib.cpu_count() + 1 + n_jobs, 1)
    return whole("n_jobs", n_jobs, 1, 1024)


def _groups(panel: Panel, groups: Any) -> pd.DataFrame:
    names, keys = names_in("groups", groups), panel.keys
    rows = keys.order if names else keys.order[:0]
    columns = {name: column(panel.data, name).array.take(rows) for name in names}
    return pd.DataFrame(
        {**columns, "unit": keys.units[keys.unit_codes[rows]], "time": keys.times[keys.periods[rows]].array}
    )[["unit", "time", *(name for name in names if name not in ("unit", "time"))]]

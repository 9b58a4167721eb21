"""The units of work in a comparison. Each gives the same result in any process, in any order."""

import time
import warnings
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from panelproof.errors import EstimationError, PanelproofError, UnsupportedError, counted
from panelproof.predict.inputs.changes import changes_of
from panelproof.predict.inputs.rows import Rows
from panelproof.predict.inputs.series import WINDOW, smoothed
from panelproof.predict.inputs.table import Observations
from panelproof.predict.inputs.task import Aim, Holdout, Resources, Setup, Task, hold_out
from panelproof.predict.models.base import Fitted, Model
from panelproof.predict.splitting.folds import Fold
from panelproof.records import plain

OK, UNSUPPORTED, FAILED = "ok", "cannot serve", "failed"
REACH = 2  # in widths of the targets' range, on either side
HELD = (
    "Some predictions lay far beyond every training target, and were held within twice the width of the "
    "targets' range. Look for extreme values of the features."
)


class Arm(NamedTuple):
    """One split, at one length of history."""

    label: str
    table: Observations
    setup: Setup
    folds: list[Fold]
    trim_test: bool


@dataclass(frozen=True, eq=False)
class Plan:
    arms: list[Arm]
    recent: dict[tuple[int, int, int], Holdout] = field(default_factory=dict, repr=False)

    def holdout(self, job: "Job") -> Holdout:
        """The job's fold. Jobs come fold by fold, so only the last is kept, with all its preprocessing."""
        arm, key = self.arms[job.arm], (job.arm, job.fold, job.seed)
        holdout = self.recent.get(key)
        if holdout is None:
            self.recent.clear()
            holdout = hold_out(arm.table, arm.folds[job.fold], replace(arm.setup, seed=job.seed))
            if arm.trim_test:
                kept = np.flatnonzero(holdout.y <= holdout.task.ceiling)
                holdout = Holdout(holdout.task, holdout.rows.take(kept), holdout.y[kept], holdout.wave[kept])
            self.recent[key] = holdout
        return holdout._replace(task=holdout.task.aiming(job.aim))

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "recent": {}}


@dataclass(frozen=True, eq=False)
class Job:
    """Fit and predict the test rows; score one part of a grid; or predict the inner validation rows."""

    arm: int
    fold: int
    name: str
    model: Model
    aim: Aim
    seed: int
    action: Literal["fit", "search", "calibrate"] = "fit"
    part: tuple[int, int] = (0, 1)


class JobResult(NamedTuple):
    status: str
    record: dict[str, Any]  # as JSON holds it
    rows: dict[str, np.ndarray]
    fitted: Fitted | None = None  # kept only where a refit is dear


def failure(error: BaseException) -> JobResult:
    status = UNSUPPORTED if isinstance(error, UnsupportedError) else FAILED
    note = str(error) if isinstance(error, PanelproofError) else f"{type(error).__name__}: {error}"
    return JobResult(status, {"notes": [" ".join(note.split())[:500]]}, {})


def run(plan: Plan, job: Job, resources: Resources | None = None) -> JobResult:
    """Do the job. A model's error becomes its outcome, and its warnings become notes."""
    started = time.perf_counter()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            holdout = plan.holdout(job)
            if resources is not None:
                holdout = holdout._replace(task=replace(holdout.task, resources=resources))
            outcome = _ACTIONS[job.action](job, holdout) if len(holdout.y) else JobResult(OK, {}, {})
        except Exception as error:
            return failure(error)
    of_the_fit = (each for each in caught if issubclass(each.category, UserWarning | RuntimeWarning))
    warned = list(dict.fromkeys(" ".join(str(each.message).split())[:300] for each in of_the_fit))[:3]
    notes = [*outcome.record.get("notes", ()), *warned]
    return outcome._replace(
        record={**outcome.record, "notes": notes, "seconds": time.perf_counter() - started}
    )


def predicted_rows(model: Model, holdout: Holdout) -> tuple[Fitted, dict[str, np.ndarray]]:
    if len(holdout.task.y) == 0:
        needs = "two waves of a unit, the later with a target" if holdout.task.history else "a target"
        raise UnsupportedError(f"There is nothing to train on: the training data never hold {needs}.")
    fitted, rows = model.fit(holdout.task), holdout.rows
    predicted = np.asarray(fitted.predict(rows), dtype=float).ravel()
    if len(predicted) != len(rows):
        raise EstimationError(f"It gave {counted(len(predicted), 'prediction')} for {len(rows):,} rows.")
    if broken := int(np.sum(~(np.abs(predicted) < 1e150))):
        raise EstimationError(f"It gave no finite prediction for {counted(broken, 'row')}.")
    if holdout.task.yes_no:
        predicted = predicted.clip(0, 1)
    elif model.extrapolates and (model.in_forecasts or not changes_of(holdout.task)):
        held = _within_reach(predicted, holdout.task, rows)
        if not np.allclose(held, predicted, rtol=1e-9, atol=0):
            fitted, predicted = replace(fitted, notes=[*fitted.notes, HELD]), held
    columns = {"unit": rows.unit, "wave": holdout.wave, "horizon": rows.horizon, "actual": holdout.y}
    return fitted, {**columns, "predicted": predicted}


def _within_reach(predicted: np.ndarray, task: Task, rows: Rows) -> np.ndarray:
    """Held near the range of the training targets, which a row's own last target may widen."""
    last = rows.earlier().last
    lowest, highest = np.fmin(np.nanmin(task.table.y), last), np.fmax(np.nanmax(task.table.y), last)
    margin = REACH * (highest - lowest)
    return predicted.clip(lowest - margin, highest + margin)


def _fit(job: Job, holdout: Holdout) -> JobResult:
    fitted, rows = predicted_rows(job.model, holdout)
    kept = ("settings", "space", "trials", "aim", "notes", "coefficients", "ranking")
    record = {name: getattr(fitted, name) for name in kept}
    record |= {"count": holdout.task.count, "n_train": len(holdout.task.y), "n_test": len(holdout.y)}
    return JobResult(OK, plain(record), rows, fitted if job.model.spreads_itself else None)


def _search(job: Job, holdout: Holdout) -> JobResult:
    return JobResult(OK, plain({"losses": job.model.score(holdout.task, *job.part)}), {})  # type: ignore[attr-defined]


def conditions_of(task: Task, rows: Rows) -> dict[str, np.ndarray]:
    """What an interval depends on, beside the prediction: the unit's usual change, and the outcome's range."""
    changes = np.abs(np.diff(rows.sequences(WINDOW, with_features=False).target))
    lowest, highest = task.limits
    return {
        "volatility": np.where(np.isnan(changes).all(axis=1), np.nan, smoothed(changes, 0.85)),
        "lowest": np.full(len(rows), lowest),
        "highest": np.full(len(rows), highest),
    }


def calibration_rows(model: Model, task: Task) -> dict[str, np.ndarray]:
    """The model's predictions of rows that are set aside from its training data."""
    splits = task.inner if model.fits_slowly or model.is_slow else task.backtests
    parts = [predicted_rows(model, each)[1] | conditions_of(task, each.rows) for each in splits]
    if not parts:
        raise UnsupportedError("The training data are too few to set any aside for calibration.")
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _calibrate(job: Job, holdout: Holdout) -> JobResult:
    """The calibration rows, and after them the conditions of the test rows, which have no `actual`."""
    found, rows = calibration_rows(job.model, holdout.task), holdout.rows
    blank = np.full(len(rows), np.nan)
    test = {
        "unit": rows.unit,
        "wave": holdout.wave,
        "horizon": rows.horizon,
        "actual": blank,
        "predicted": blank,
    }
    test |= conditions_of(holdout.task, rows)
    return JobResult(OK, {}, {name: np.append(found[name], test[name]) for name in found})


_ACTIONS = {"fit": _fit, "search": _search, "calibrate": _calibrate}

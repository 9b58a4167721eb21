"""From the jobs' outcomes to a board."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from panelproof.data.pandas_versions import apart
from panelproof.data.panel import Panel
from panelproof.errors import DataError
from panelproof.predict.board import scoring
from panelproof.predict.board.board import Board
from panelproof.predict.board.live import Key, Live, errors_frame
from panelproof.predict.board.results import labelled, spell
from panelproof.predict.inputs.targets import TARGET_KINDS
from panelproof.predict.running.jobs import OK, Job, JobResult
from panelproof.predict.running.runner import Runner

_DEFAULTS: dict[str, Any] = {"aim": "", "count": False, "n_train": 0, "n_test": 0, "seconds": 0.0}
_AS_JSON: dict[str, Any] = {
    "settings": {},
    "space": {},
    "trials": [],
    "coefficients": {},
    "ranking": {},
    "notes": [],
}


def assemble(
    panel: Panel,
    runner: Runner,
    jobs: list[Job],
    outcomes: list[JobResult],
    splits: pd.DataFrame,
    about: Mapping[str, Any],
) -> Board:
    """A model is scored under a split only if it served every fold, so that all share the same rows."""
    keys: list[Key] = [(runner.plan.arms[job.arm].label, job.name, job.fold) for job in jobs]
    recipes = {job.name: job.model for job in jobs}
    found: dict[tuple[str, str], dict[Key, JobResult]] = {
        (s, m): {} for s in splits["split"] for m in recipes
    }
    for key, outcome in zip(keys, outcomes, strict=True):
        if outcome.rows or outcome.status != OK:
            found[key[:2]][key] = outcome
    for (label, _), folds in found.items():
        if not folds:
            raise DataError(f"Under the split ({label}), no test row has a target. Choose another split.")
    served = {pair: folds for pair, folds in found.items() if all(o.status == OK for o in folds.values())}
    parts = [(key, outcome.rows) for folds in served.values() for key, outcome in folds.items()]
    errors = errors_frame(panel.keys, parts)
    fits = [_fit_row(key, outcome) for folds in found.values() for key, outcome in folds.items()]
    kept = {key: outcome.fitted for key, outcome in zip(keys, outcomes, strict=True) if outcome.fitted}
    models = [(name, model.form, bool(model.with_unit)) for name, model in recipes.items()]
    return Board(
        scores=_scores(errors, found, splits, about),
        errors=errors,
        fits=pd.DataFrame(fits),
        splits=splits,
        models=pd.DataFrame(models, columns=["model", "form", "with_unit"]),
        profiles=pd.DataFrame(),
        groups=pd.DataFrame(),
        about=about,
        live=Live(runner, dict(zip(keys, jobs, strict=True)), kept, apart(panel.data), panel.keys),
    )


def _fit_row(key: Key, outcome: JobResult) -> dict[str, Any]:
    return {
        **dict(zip(("split", "model", "fold"), key, strict=True)),
        "status": outcome.status,
        **{name: outcome.record.get(name, default) for name, default in _DEFAULTS.items()},
        **{name: spell(outcome.record.get(name, default)) for name, default in _AS_JSON.items()},
    }


def _scores(
    errors: pd.DataFrame,
    found: Mapping[tuple[str, str], Mapping[Key, JobResult]],
    splits: pd.DataFrame,
    about: Mapping[str, Any],
) -> pd.DataFrame:
    kind = TARGET_KINDS[about["target_kind"]]
    resampling = scoring.Resampling(about["level"], about["resamples"], about["seed"])
    verdicts = []
    for pair, folds in found.items():
        faults = [outcome for outcome in folds.values() if outcome.status != OK]
        telling = faults[:1] or list(folds.values())
        notes = dict.fromkeys(note for outcome in telling for note in outcome.record["notes"])
        verdicts.append(
            (*pair, telling[0].record.get("aim", ""), telling[0].status, " ".join(list(notes)[:4]))
        )
    table = pd.DataFrame(verdicts, columns=["split", "model", "aim", "status", "note"])
    measured = [*scoring.with_intervals(scoring.metrics_for(kind)), "bias", "n"]
    scored, start = [], 0
    for label, rows in table[table["status"] == OK].groupby("split", sort=False):
        # Each model of a split has the same rows, and they lie in one run.
        size = sum(outcome.record["n_test"] for outcome in found[label, rows["model"].iloc[0]].values())
        frames = [errors.iloc[start + i * size : start + (i + 1) * size] for i in range(len(rows))]
        scored.append(scoring.score(frames, kind, resampling).set_axis(rows.index))
        start += size * len(rows)
    numbers = (pd.concat(scored) if scored else pd.DataFrame(columns=measured, dtype=float)).reindex(
        table.index
    )
    numbers["n"] = numbers["n"].fillna(0).astype(int)
    if splits["history"].notna().any():
        numbers["history"] = table["split"].map(splits.set_index("split")["history"]).astype(int)
    return labelled(numbers, split=table["split"], model=table["model"]).join(
        table[["aim", "status", "note"]]
    )

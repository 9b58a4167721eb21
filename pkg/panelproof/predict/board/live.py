"""The models and data behind a board, for what needs a refit."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from panelproof.data.keys import Keys
from panelproof.errors import EstimationError, UnsupportedError
from panelproof.predict.board.explaining import Sample
from panelproof.predict.inputs.task import Holdout
from panelproof.predict.models.base import Fitted
from panelproof.predict.running.jobs import OK, UNSUPPORTED, Job, JobResult
from panelproof.predict.running.runner import Runner
from panelproof.progress import progress_bar

Record = Mapping[str, Any]  # a row of `board.fits`
Key = tuple[str, str, int]  # split, model and fold
CONDITIONS = ["volatility", "lowest", "highest"]


def errors_frame(keys: Keys, parts: Sequence[tuple[Key, Mapping[str, np.ndarray]]]) -> pd.DataFrame:
    """The jobs' rows, under the user's own units and times."""
    names = ("unit", "wave", "horizon", "actual", "predicted")
    empty = np.empty(0, dtype=int)
    rows = {name: np.concatenate([empty, *(part[name] for _, part in parts)]) for name in names}
    labels = pd.DataFrame([key for key, _ in parts], columns=["split", "model", "fold"])
    frame = labels.take(np.repeat(np.arange(len(parts)), [len(part["unit"]) for _, part in parts]))
    return frame.reset_index(drop=True).assign(
        unit=keys.units[rows["unit"]],
        time=keys.times.array.take(rows["wave"]),
        horizon=rows["horizon"],
        actual=rows["actual"],
        predicted=rows["predicted"],
        error=rows["predicted"] - rows["actual"],
    )


@dataclass(frozen=True, eq=False)
class Live:
    runner: Runner
    jobs: dict[Key, Job]
    fitted: dict[Key, Fitted]
    data: pd.DataFrame
    keys: Keys

    def _again(self, fit: Record) -> Job:
        job = self.jobs[_key(fit)]
        return replace(job, model=job.model.fixed(fit["settings"]))

    def _run(self, jobs: list[Job], description: str) -> list[JobResult]:
        runner = self.runner
        if runner.client is not None and runner.client.status != "running":
            runner = replace(runner, client=None)
        outcomes = runner.run(jobs, description)
        for job, outcome in zip(jobs, outcomes, strict=True):
            if outcome.status != OK:
                error = UnsupportedError if outcome.status == UNSUPPORTED else EstimationError
                raise error(f"{job.name} could not be refitted. {outcome.record['notes'][0]}")
        return outcomes

    def calibration(self, fits: Sequence[Record]) -> pd.DataFrame:
        outcomes = self._run([replace(self._again(fit), action="calibrate") for fit in fits], "Calibrating")
        parts = [(_key(fit), outcome.rows) for fit, outcome in zip(fits, outcomes, strict=True)]
        kept = {name: np.concatenate([rows[name] for _, rows in parts]) for name in ("wave", *CONDITIONS)}
        return errors_frame(self.keys, parts).drop(columns=["unit", "time", "error"]).assign(**kept)

    def reseeded(self, fits: Sequence[Record], seeds: Sequence[int]) -> list[pd.DataFrame]:
        outcomes = iter(
            self._run([replace(self._again(f), seed=s) for s in seeds for f in fits], "Reseeding")
        )
        return [errors_frame(self.keys, [(_key(fit), next(outcomes).rows) for fit in fits]) for _ in seeds]

    def samples(self, fits: Sequence[Record], size: int) -> list[Sample]:
        """Each fold's fit, with its share of `size` test rows."""
        ends = np.cumsum([fit["n_test"] for fit in fits])
        chosen = np.sort(np.random.default_rng(self._again(fits[0]).seed).permutation(ends[-1])[:size])
        samples = []
        with progress_bar("Refitting", len(fits), "fold") as bar:
            for fit, end in zip(fits, ends, strict=True):
                start = end - fit["n_test"]
                own = chosen[(chosen >= start) & (chosen < end)] - start
                if len(own):
                    samples.append(self._sample(fit, own))
                bar.update()
        return samples

    def _sample(self, fit: Record, own: np.ndarray) -> Sample:
        job = self._again(fit)
        task, rows, y, wave = self.runner.plan.holdout(job)
        if _key(fit) not in self.fitted:
            # The first fit's warnings are on the board already.
            with warnings.catch_warnings(action="ignore"):
                self.fitted[_key(fit)] = job.model.fit(task)
        keys = pd.DataFrame(
            {"unit": self.keys.units[rows.unit[own]], "time": self.keys.times.array.take(wave[own])}
        )
        return Sample(self.fitted[_key(fit)], Holdout(task, rows.take(own), y[own], wave[own]), keys)


def _key(fit: Record) -> Key:
    return fit["split"], fit["model"], fit["fold"]

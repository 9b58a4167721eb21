"""A comparison's jobs: resumed from a checkpoint, spread over processes or a cluster, with progress shown."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from panelproof.errors import PanelproofError
from panelproof.predict.inputs.task import Resources
from panelproof.predict.models.tuning import Learner
from panelproof.predict.running.checkpoint import Checkpoint, digest
from panelproof.predict.running.jobs import FAILED, OK, Job, JobResult, Plan, failure, run
from panelproof.predict.running.workers import CRASH, Workers
from panelproof.progress import progress_bar

_PARTS = {"small": 0, "default": 8, "large": 32}


@dataclass(frozen=True, eq=False)
class Runner:
    plan: Plan
    n_jobs: int
    client: Any
    checkpoint: Checkpoint | None

    def run(self, jobs: Sequence[Job], description: str) -> list[JobResult]:
        """Each job's outcome. A slow grid search is first cut into parts, which spread and resume apart."""
        store, searches = self.checkpoint, {job: self._searches(job) for job in jobs}
        names = (
            self._names([*(part for parts in searches.values() for part in parts), *jobs]) if store else {}
        )
        saved = {job: found for job, name in names.items() if store and (found := store.read(name))}
        outcomes = {job: JobResult(status, record, rows) for job, ((status, record), rows) in saved.items()}
        left = [job for job in jobs if job not in outcomes]
        parts = [part for job in left for part in searches[job] if part not in outcomes]
        workers, originals = Workers(run, self.plan, self.n_jobs, self.client), dict[Job, Job]()
        with progress_bar(description, len(left) + len(parts), "job") as bar:

            def finish(job: Job, outcome: JobResult | None) -> None:
                job = originals.get(job, job)
                outcomes[job] = outcome = outcome or failure(PanelproofError(CRASH))
                # A failure may have been the machine's, so the next run tries again.
                if store and outcome.status != FAILED:
                    store.write(names[job], [outcome.status, outcome.record], outcome.rows)
                bar.set_postfix_str(job.name, refresh=False)
                bar.update()

            workers.run(parts, finish, _is_long)
            for job in left:
                if not job.model.spreads_itself:
                    originals[_informed(job, [outcomes[part] for part in searches[job]])] = job
            workers.run(originals, finish, _is_long)
            for job in left:
                if job.model.spreads_itself:
                    folder = store.folder / names[job] if store else None
                    finish(job, run(self.plan, job, Resources(self.n_jobs, self.client, folder)))
        self.plan.recent.clear()
        return [outcomes[job] for job in jobs]

    def _names(self, jobs: list[Job]) -> dict[Job, str]:
        """Each job's name in the checkpoint."""
        folds = []
        for _, table, setup, own, trim_test in self.plan.arms:
            about = repr((table.features, table.target, setup, trim_test))
            data = digest(table.unit, table.wave, table.y, table.x, table.periods, about)
            folds.append([digest(data, vars(fold)) for fold in own])
        return {
            job: f"{job.action}-"
            + digest(folds[job.arm][job.fold], job.name, digest(job.model), job.aim, job.seed, job.part)
            for job in jobs
        }

    def _searches(self, job: Job) -> list[Job]:
        model = job.model
        if (
            job.action != "fit"
            or not isinstance(model, Learner)
            or not model.is_slow
            or model.chosen is not None
        ):
            return []
        n = _PARTS[self.plan.arms[job.arm].setup.budget]
        return [replace(job, action="search", part=(part, n)) for part in range(n)]


def _is_long(job: Job) -> bool:
    return job.model.fits_slowly


def _informed(job: Job, parts: list[JobResult]) -> Job:
    """The fit, given its search's losses. If a part failed, the fit searches itself and meets the cause."""
    if not parts or any(part.status != OK for part in parts):
        return job
    losses = {int(at): loss for part in parts for at, loss in part.record.get("losses", {}).items()}
    ordered = [np.nan if loss is None else loss for _, loss in sorted(losses.items())]
    return replace(job, model=replace(job.model, losses=ordered))  # type: ignore[type-var]

"""Fitting many models in batches, each of which goes to R at once and is demeaned at once in Python."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from panelproof.errors import EstimationError, PanelproofError
from panelproof.estimators.common.checking import Once
from panelproof.estimators.linear.fit import LinearFit, Method
from panelproof.estimators.linear.fitting import fit_model
from panelproof.estimators.linear.in_python.fitting import PythonLinear
from panelproof.estimators.linear.in_python.sharing import SharedWork
from panelproof.estimators.linear.in_r import RLinear, fit_together
from panelproof.estimators.linear.records import CovarianceRequest
from panelproof.formula.model import BoundModel

# A batch's columns are in memory together. A cluster gets smaller ones, so that all its workers have some.
_BATCH, _BATCH_ON_CLUSTER = 50, 10


class Job(NamedTuple):
    name: str
    sample: str
    model: BoundModel
    method: Method
    request: CovarianceRequest


End = tuple[str, LinearFit | PanelproofError]


class _InBatch(Method):
    """The jobs' own method, with engines that have done the batch's common work."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        self.own = jobs[0].method
        super().__init__(self.own.estimator)
        self.shared = SharedWork([job.model for job in jobs] if self.estimator == "feols" else [])
        self.r_engines = {job.model: self.own.in_r(job.model) for job in jobs}
        self.trip = Once(
            lambda: fit_together(
                list(self.r_engines.values()), [self.first_request(job.request) for job in jobs]
            )
        )

    def in_r(self, model: BoundModel) -> RLinear:
        # If the trip fails as a whole, each fit makes its own, and meets the error for itself.
        self.trip.run()
        return self.r_engines.get(model) or self.own.in_r(model)

    def in_python(self, model: BoundModel) -> PythonLinear:
        return self.shared.engine(model) or self.own.in_python(model)

    def first_request(self, request: CovarianceRequest) -> CovarianceRequest:
        return self.own.first_request(request)

    def credit(self, engine: str, kind: str) -> str:
        return self.own.credit(engine, kind)

    def result(self, **fields: Any) -> LinearFit:
        return self.own.result(**fields)


def _batches(alike: Sequence[Sequence[Job]], size: int) -> list[Sequence[Job]]:
    return [jobs[start : start + size] for jobs in alike for start in range(0, len(jobs), size)]


def _fit_batch(jobs: Sequence[Job], engine: str, verify: bool) -> Iterator[End]:
    method = _InBatch(jobs)
    for job in jobs:
        try:
            yield job.name, fit_model(job.model, method, job.request, engine, verify, quiet=True)
        except PanelproofError as error:
            # A traceback would keep the batch's columns alive.
            yield job.name, type(error)(str(error))
        # Hundreds of working states would not fit in memory. A later question fits that one model again.
        job.model.cache.clear()


def fit_here(alike: Sequence[Sequence[Job]], engine: str, verify: bool) -> Iterator[End]:
    """`alike` has the jobs of each sample."""
    for jobs in _batches(alike, _BATCH):
        yield from _fit_batch(jobs, engine, verify)


def fit_on_cluster(alike: Sequence[Sequence[Job]], engine: str, verify: bool, client: Any) -> Iterator[End]:
    """Only the columns that the models use are sent, once for each batch, and none comes back."""
    from distributed import KilledWorker, as_completed

    sent = {}
    try:
        for jobs in _batches(alike, _BATCH_ON_CLUSTER):
            source = jobs[0].model.source
            names = {name for job in jobs for column in job.model.columns for name in column.sources}
            frame = source.frame.loc[:, source.frame.columns.isin({*names, source.unit, source.time})]
            parcel = _Parcel(_on_frame(jobs, pd.DataFrame()), frame.reset_index(drop=True))
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                sent[client.submit(parcel.fit, engine, verify, pure=False)] = jobs
        for future in as_completed(list(sent), loop=client.loop):
            try:
                ends = future.result()
            except KilledWorker:
                ends = [EstimationError("Its Dask worker died, perhaps for lack of memory.")] * len(
                    sent[future]
                )
            for job, end in zip(sent[future], ends, strict=True):
                yield job.name, replace(end, model=job.model) if isinstance(end, LinearFit) else end
    finally:
        client.cancel(list(sent))


def _on_frame(jobs: Sequence[Job], frame: pd.DataFrame) -> list[Job]:
    return [
        job._replace(model=replace(job.model, source=job.model.source._replace(frame=frame))) for job in jobs
    ]


class _Parcel:
    """A plain object, which Dask does not take apart as it would tuples."""

    def __init__(self, jobs: list[Job], frame: pd.DataFrame) -> None:
        self.jobs, self.frame = jobs, frame

    def fit(self, engine: str, verify: bool) -> list[Any]:
        no_model: Any = None
        ends = _fit_batch(_on_frame(self.jobs, self.frame), engine, verify)
        return [replace(end, model=no_model) if isinstance(end, LinearFit) else end for _, end in ends]

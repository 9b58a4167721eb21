"""From one call to one fit, or to several: the formula's expansions, on each sample of `split`."""

import itertools
import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from panelproof.engines.python.sample import Sample
from panelproof.errors import (
    DataError,
    DisagreementWarning,
    OptionError,
    PanelproofError,
    VerificationWarning,
    counted,
    warn,
)
from panelproof.estimators.common.checking import check_engine
from panelproof.estimators.common.prediction import group_labels
from panelproof.estimators.linear.batches import Job, fit_here, fit_on_cluster
from panelproof.estimators.linear.covariance_options import choose_covariance, unit_of
from panelproof.estimators.linear.fit import LinearFit, Method
from panelproof.estimators.linear.fitting import fit_model
from panelproof.estimators.linear.records import CovarianceRequest
from panelproof.formula.binding import check_parts, grouping_by, open_data
from panelproof.formula.model import BoundModel, RawColumn, spell_level
from panelproof.formula.samples import read_split
from panelproof.formula.spec import parse_formula
from panelproof.formula.stepwise import check_count, expand_formula, is_several
from panelproof.preparing import Prepared
from panelproof.progress import one_wait, progress_bar
from panelproof.results.several import SeveralFits


class Plan(NamedTuple):
    """What one plain formula asks for."""

    model: BoundModel
    method: Method
    request: CovarianceRequest
    finish: Callable[[Prepared[LinearFit]], Any] = operator.call  # from the fitting to what is reported


class Arguments(NamedTuple):
    """The arguments that mean the same to every estimator that takes several fits."""

    estimator: str
    formula: str
    data: Any
    covariance: dict[str, Any]  # vcov, ssc, df, lag and cluster
    subset: Any
    split: str | None
    fsplit: str | None
    client: Any
    engine: str
    verify: bool


def prepare_fits(call: Arguments, plan: Callable[..., Plan]) -> Prepared[Any]:
    """`plan` takes a plain formula's spec, the covariance request, and keywords to pass on to `bind`."""

    def plan_formula(text: str, **shared: Any) -> Plan:
        spec = replace(parse_formula(text), reader="fixest")
        check_parts(spec, call.estimator)
        request, clusters = choose_covariance(spec=spec, unit=unit_of(call.data), **call.covariance)
        return plan(spec, request, cluster=clusters, **shared)

    call = call._replace(engine=check_engine(call.engine, call.verify))
    if call.client is not None and not callable(getattr(call.client, "submit", None)):
        raise OptionError("client= takes a dask.distributed.Client.")
    if call.fsplit is not None:
        if call.split is not None:
            raise OptionError("Give split= or fsplit=, not both. fsplit= also fits all the rows.")
        call = call._replace(split=call.fsplit)
    if call.split is None and not is_several(call.formula):
        model, method, request, finish = plan_formula(call.formula, subset=call.subset)
        return partial(finish, partial(fit_model, model, method, request, call.engine, call.verify))
    formulas = expand_formula(call.formula)
    samples = {"": call.subset} if call.split is None or call.fsplit is not None else {}
    if call.split is not None:
        samples |= _split(call, len(formulas))
    opened = open_data(call.data)
    columns: dict[str, list[RawColumn]] = {sample: [] for sample in samples}
    errors: dict[str, str] = {}
    jobs, finishes = [], {}
    for formula in formulas:
        refusals: dict[str, PanelproofError] = {}
        for sample, subset in samples.items():
            name = f"{formula}; {sample}" if sample else formula
            try:
                model, method, request, finishes[name] = plan_formula(
                    formula, subset=subset, opened=opened, is_split=bool(sample)
                )
            except PanelproofError as error:
                refusals[name] = error
            else:
                model = _sharing_columns(
                    replace(model, sample_name=_in_words(sample, call.subset)), columns[sample]
                )
                jobs.append(Job(name, sample, model, method, request))
        # What no sample can fit is a mistake in the call.
        if len(refusals) == len(samples):
            raise next(iter(refusals.values()))
        errors |= {name: str(error) for name, error in refusals.items()}
    return partial(_fit_all, call, jobs, finishes, errors)


def _split(call: Arguments, n_formulas: int) -> dict[str, np.ndarray]:
    """Each sample's mask over all the rows, so that lags can reach outside it. It is missing outside the subset."""
    if not isinstance(call.split, str):
        raise OptionError("split= takes one column, a combination such as 'region^sex', or a condition.")
    split = read_split(call.split)
    model = grouping_by(split.by, call.data, call.subset)
    sample, (grouping,) = Sample(model), model.fixed_effects
    groups = sample.groups(grouping)
    labels = [spell_level(label) for label in group_labels(sample, grouping)]
    chosen = split.choose(labels)
    check_count(len(chosen) * n_formulas)
    codes = np.full(model.n_rows, -1)
    codes[sample.used] = groups.codes
    if unplaced := sum(count for reason, count in sample.dropped.items() if reason.startswith("missing")):
        warn(f"Left out of every fit: {counted(unplaced, 'row')} where {grouping.label} is missing.")
    if len(set(labels)) < len(labels):
        raise DataError(
            f"Two samples of split={call.split!r} are spelt alike. Make one column that names them."
        )
    inside = True if model.condition is None else sample.everywhere(model.condition) == 1
    return {
        f"{grouping.label} = {labels[at]}": np.where(inside, codes == at, np.float32("nan")) for at in chosen
    }


def _in_words(sample: str, subset: Any) -> str:
    return f"{sample}, where {subset}" if sample and isinstance(subset, str) else sample


def _sharing_columns(model: BoundModel, known: list[RawColumn]) -> BoundModel:
    """With one array for each column that earlier models have, which the engines then know to be the same."""

    def is_same(raw: RawColumn, other: RawColumn) -> bool:
        if (raw.name, raw.values.dtype) != (other.name, other.values.dtype):
            return False
        if raw.labels is not None:
            return raw.labels.equals(other.labels)
        # An option's array, unlike a column of the data, may differ from one formula to the next.
        return not raw.name.startswith(".") or np.array_equal(raw.values, other.values, equal_nan=True)

    def shared(raw: RawColumn) -> RawColumn:
        for other in known:
            if is_same(raw, other):
                return other
        known.append(raw)
        return raw

    return replace(model, columns=tuple(map(shared, model.columns)))


def _fit_all(
    call: Arguments, jobs: list[Job], finishes: dict[str, Any], errors: dict[str, str]
) -> SeveralFits:
    def likeness(job: Job) -> tuple[str, str, str]:
        return job.sample, repr(job.model.spec.fixed_effects), repr(job.model.spec.regressors)

    ordered = sorted(jobs, key=likeness)
    alike = [list(run) for _, run in itertools.groupby(ordered, lambda job: job.sample)]
    if call.client is None:
        ends = fit_here(alike, call.engine, call.verify)
    else:
        ends = fit_on_cluster(alike, call.engine, call.verify, call.client)
    found: dict[str, Any] = {}
    with one_wait(), progress_bar("Fitting", len(jobs), " fits") as bar:
        for name, end in ends:
            try:
                found[name] = finishes[name](partial(_announced, call, name, end))
            except PanelproofError as error:
                found[name] = error
            bar.update()
    fits = {job.name: found[job.name] for job in jobs if not isinstance(found[job.name], PanelproofError)}
    if not fits:
        first = found[jobs[0].name]
        raise type(first)(f"Every fit failed. The first is {jobs[0].name!r}. {first}")
    errors = errors | {job.name: str(found[job.name]) for job in jobs if job.name not in fits}
    if errors:
        (name, reason), total = next(iter(errors.items())), len(fits) + len(errors)
        warn(f"{len(errors):,} of {total:,} fits failed, as .errors lists. The first is {name!r}. {reason}")
    samples = {job.name: job.sample for job in jobs if job.sample and job.name in fits}
    return SeveralFits(call.formula, fits, errors, samples)


def _announced(call: Arguments, name: str, end: LinearFit | PanelproofError) -> LinearFit:
    """With the error or the warnings that it would have given alone."""
    if isinstance(end, PanelproofError):
        raise end
    # A cluster's workers keep their own warnings.
    if call.client is not None and call.verify and not end.verification.ok:
        kind = DisagreementWarning if end.verification.checks else VerificationWarning
        warn(f"The verification of {name!r}: {end.verification}", kind)
    end.give_warnings()
    return end

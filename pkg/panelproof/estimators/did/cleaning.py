"""The design that both engines get: only units and periods that allow a comparison, and a record of the rest."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from panelproof.engines.python.design import fill_columns, plan_columns
from panelproof.engines.python.kernels import centre
from panelproof.engines.python.rank import negligible_norms, orthonormalise
from panelproof.engines.python.sample import Sample
from panelproof.errors import DataError, EstimationError, LimitError, counted, listing
from panelproof.estimators.did.records import MAX_DUMMIES, DidRequest, Rollout
from panelproof.estimators.did.timing import Layout, Timing
from panelproof.formula.labels import Labeller
from panelproof.formula.model import BoundModel
from panelproof.results.cautions import Caution


class Design(NamedTuple):
    """The engines' input, and the words for it."""

    rollout: Rollout
    formula: str
    outcome: str
    outcome_label: str
    covariates: tuple[str, ...]
    collinear: tuple[str, ...]
    weights: str
    cluster: str
    time: str
    step: str
    units: pd.Index
    times: dict[int, str]  # the name of each period and onset
    dropped: dict[str, int]  # rows, by reason
    cautions: tuple[Caution, ...]


class _Rows:
    """The rows that are still in use, as periods by units."""

    def __init__(self, layout: Layout, sample: Sample) -> None:
        self.layout, self.dropped = layout, dict(sample.dropped)
        self.seen = layout.spread(sample.used, False)
        self.cautions: list[Caution] = []

    def drop(self, unwanted: np.ndarray, reason: str) -> None:
        if count := int(np.count_nonzero(self.seen & unwanted)):
            self.dropped[reason] = self.dropped.get(reason, 0) + count
            self.seen &= ~unwanted

    def drop_units(self, unwanted: np.ndarray, reason: str) -> None:
        if (unwanted := unwanted & self.seen.any(axis=0)).any():
            self.drop(unwanted, f"in units {reason}")
            self.cautions.append(
                Caution(f"Left out: {self.layout.name_units(unwanted)} {reason}.", is_warned=True)
            )

    def drop_periods(self, unwanted: np.ndarray) -> None:
        if (unwanted := unwanted & self.seen.any(axis=1)).any():
            self.drop(unwanted[:, None], "in periods with no control")
            names = [self.layout.name_time(period) for period in self.layout.periods[unwanted]]
            message = f"Left out: {counted(len(names), 'period')} ({listing(names)}) with no control unit."
            self.cautions.append(Caution(message, is_warned=True))


def clean(model: BoundModel, layout: Layout, timing: Timing, request: DidRequest) -> Design:
    sample = Sample(model)
    rows = _Rows(layout, sample)
    onsets = _settle_rows(rows, timing, request)
    in_use, present = rows.seen.any(axis=1), np.flatnonzero(rows.seen.any(axis=0))
    periods = layout.periods[in_use]
    cohorts = np.sort(pd.unique(onsets[present]))
    ranks = np.searchsorted(cohorts, onsets[present]).astype(np.int16)
    order, cohorts = present[np.argsort(ranks, kind="stable")], cohorts[:-1].astype(np.int64)
    seen = rows.seen[in_use].take(order, axis=1)

    def arrange(values: np.ndarray) -> np.ndarray:
        wide = layout.spread(values, 0, sample.used)
        wide = (wide if in_use.all() else wide[in_use]).take(order, axis=1)
        return wide if seen.all() else wide * seen

    def of_units(values: np.ndarray, problem: str) -> np.ndarray:
        wide = arrange(values)
        largest = wide.max(axis=0)
        if (varies := ((wide != largest) & seen).any(axis=0)).any():
            raise DataError(problem.replace("{units}", layout.name_units(_mask(order[varies], layout))))
        return largest

    weights, clusters, words = np.ones(len(order)), None, Labeller(model)
    if (row_weights := sample.weights()) is not None:
        weights = of_units(
            row_weights,
            "The weights change over time in {units}, so a change in them would pass for an effect. Give each "
            "unit one weight, such as its first: frame.groupby(unit)[weight].transform('first').",
        )
    if model.clusters:
        problem = "The cluster changes over time in {units}. Each unit must lie in one cluster."
        clusters = np.unique(of_units(sample.groups(model.clusters[0]).codes, problem), return_inverse=True)[
            1
        ]
        if clusters.max() == 0:
            raise EstimationError("There is only one cluster, and so no standard error. Use finer clusters.")
    keys = plan_columns(sample, model.regressors, absorbed_intercept=True)
    columns = fill_columns(sample, keys)
    kept = _independent(columns)
    covariates = np.empty((len(kept), *seen.shape))
    for target, position in zip(covariates, kept, strict=True):
        target[:] = arrange(columns[:, position])
    rollout = Rollout(
        periods=periods,
        onsets=cohorts,
        starts=np.searchsorted(periods, cohorts - request.anticipation),
        bounds=np.append(0, np.cumsum(np.bincount(ranks))),
        seen=seen,
        outcome=arrange(sample.values(model.response)),
        covariates=covariates,
        weights=weights,
        clusters=clusters,
    )
    if request.method == "sun_abraham" and len(cohorts) * len(periods) > MAX_DUMMIES:
        raise LimitError(
            f"Sun and Abraham's regression would have over {MAX_DUMMIES:,} dummies. Use method="
            "'callaway_santanna' with control='never', which estimates the same effects."
        )
    names = model.column_names(keys)
    return Design(
        rollout=rollout,
        formula=model.spec.text,
        outcome=model.variables[model.response].label,
        outcome_label=words.outcome(),
        covariates=tuple(names[at] for at in kept),
        collinear=tuple(name for at, name in enumerate(names) if at not in kept),
        weights=model.options["weights"] or "",
        cluster=model.clusters[0].label if model.clusters else str(model.source.unit),
        time=str(model.source.time),
        step=str(model.source.grid),
        units=layout.keys.units[order],
        times={int(period): layout.name_time(period) for period in np.union1d(periods, cohorts)},
        dropped=rows.dropped,
        cautions=(*timing.cautions, *rows.cautions),
    )


def _settle_rows(rows: _Rows, timing: Timing, request: DidRequest) -> np.ndarray:
    """Drop what allows no comparison. Returns the onsets, infinite where no row that is left can be affected."""
    periods, onsets = rows.layout.periods, timing.onsets
    if timing.known is not None:
        rows.drop(~timing.known, "missing the treatment")
    if timing.undated is not None:
        rows.drop_units(timing.undated, "whose treatment starts in or just after a gap (cohort= can date it)")
    unaffected = periods[:, None] < onsets - request.anticipation
    always = "that are treated from their first usable row"
    if request.anticipation:
        always = "that are treated, or may anticipate it, from their first usable row"
    rows.drop_units(~(rows.seen & unaffected).any(axis=0), always)
    rows.drop(rows.seen.sum(axis=0, dtype=np.int16) == 1, "in units with one row")
    _require_treated(rows, onsets)
    rows.drop_periods(~(rows.seen & unaffected).any(axis=1))
    _require_treated(rows, onsets)
    is_control = unaffected[rows.seen.any(axis=1)][-1]
    if (onsets[rows.seen.any(axis=0)] <= periods[-1]).all():
        message = "No unit is never treated, so the last cohort serves only as a control."
        rows.cautions.append(Caution(message))
    if request.control == "never":
        rows.drop_periods(~(rows.seen & is_control).any(axis=1))
        rows.drop_units(~(rows.seen & unaffected).any(axis=0), always)
    if request.method == "sun_abraham":
        in_use = np.flatnonzero(rows.seen.any(axis=1))
        bases = in_use[np.searchsorted(periods[in_use], onsets - request.anticipation) - 1]
        anchored = np.isin(onsets, pd.unique(onsets[rows.seen[bases, np.arange(len(onsets))]]))
        rows.drop_units(~anchored & ~is_control, "whose cohort has no row in its reference period")
    onsets = np.where(is_control, np.inf, onsets)
    _require_treated(rows, onsets)
    return onsets


def _require_treated(rows: _Rows, onsets: np.ndarray) -> None:
    if not (rows.seen & (rows.layout.periods[:, None] >= onsets)).any():
        raise EstimationError(
            "No treated row can be compared with a control. That needs units seen before and after their "
            "treatment starts, and others that are untreated at both times. treated= is 1 only in a unit's "
            f"treated periods, and cohort= is its first treated time. {' '.join(map(str, rows.cautions))}".strip()
        )


def _independent(columns: np.ndarray) -> list[int]:
    if not columns.shape[1]:
        return []
    centred = columns.copy(order="F")
    means, squares = centre(centred, None, True)
    return orthonormalise(centred, negligible_norms(means, squares, len(columns), True))[1].tolist()


def _mask(units: np.ndarray, layout: Layout) -> np.ndarray:
    return np.bincount(units, minlength=layout.shape[1]) > 0

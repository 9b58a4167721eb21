"""The four methods: where each gets its cells, and which effects are a regression's coefficients instead."""

from collections.abc import Callable
from functools import partial

import numpy as np

from panelproof.engines.python.versions import VERSIONS
from panelproof.estimators.did.in_python.aggregation import Aggregate, Plan
from panelproof.estimators.did.in_python.cells import Cells, Clusters, controls_of
from panelproof.estimators.did.in_python.comparisons import Comparisons
from panelproof.estimators.did.in_python.regression import Regression, Within
from panelproof.estimators.did.records import KINDS, DidEstimate, DidRequest, Rollout

_EVENT = KINDS.index("event")


def fit_did(rollout: Rollout, request: DidRequest) -> DidEstimate:
    plan, clusters, method = Plan(rollout, request), Clusters(rollout), request.method
    aggregate, times = Aggregate(rollout, plan, clusters), np.arange(len(rollout.periods))
    has_rows = np.logical_or.reduceat(rollout.seen, rollout.bounds[:-1], axis=1).T[:-1]
    regression = None
    fill: Callable[[Cells, int], object]
    if method == "callaway_santanna":
        fill = partial(Comparisons(rollout, clusters, request.control, request.adjustment).fill, times=times)
    elif method == "sun_abraham":
        dummies = _numbered(np.arange(has_rows.size).reshape(has_rows.shape), has_rows & plan.is_cell)
        regression = Regression(Within(rollout, rollout.seen), dummies)
        fill = partial(_interacted_cells, regression, dummies, clusters)
    else:
        unaffected = rollout.seen & (times[:, None] < rollout.by_unit(rollout.starts, len(times)))
        regression = Regression(Within(rollout, unaffected), np.full(has_rows.shape, -1))
        net = rollout._replace(outcome=regression.net_outcome, covariates=rollout.covariates[:0])
        fill = partial(
            _imputed_cells, regression, Comparisons(net, clusters, "not_yet", ""), request.analytic
        )
    for cohort in range(len(rollout.onsets)):
        fill(cells := Cells.empty(rollout, cohort), cohort)
        aggregate.add(cohort, cells)
    aggregate.finish()

    factors, collinear = np.ones(len(plan.kinds)), () if regression is None else regression.collinear
    if method == "callaway_santanna":
        aggregate.add_shares()
    errors = aggregate.errors()
    if method in ("imputation", "sun_abraham") and not request.analytic:
        aggregate.add_shares()
    if regression is not None and method == "sun_abraham":
        factors[:] = regression.fixest_factor()
    elif regression is not None and method == "imputation":
        _regress(aggregate, factors, regression.within, _EVENT, has_rows & ~plan.is_affected)
    elif method == "twfe":
        del regression, fill, cells  # each holds several arrays of the panel's size
        within = Within(rollout, rollout.seen)
        collinear = _regress(aggregate, factors, within, KINDS.index("ATT"), has_rows)
        for kind in range(1, len(KINDS)):
            _regress(aggregate, factors, within, kind, has_rows)
    vcov = aggregate.sandwich()
    if request.analytic:
        vcov *= np.sqrt(np.outer(factors, factors))
    else:
        vcov += aggregate.lost_covariance()
    kept = aggregate.exists
    return DidEstimate(
        kinds=plan.kinds[kept],
        places=plan.places[kept],
        coef=aggregate.coef[kept],
        vcov=vcov[np.ix_(kept, kept)],
        df=aggregate.degrees_of_freedom(request.equal_noise)[kept],
        analytic_errors=errors[kept],
        treated_clusters=aggregate.treated_clusters[kept],
        control_clusters=aggregate.control_clusters[kept],
        cells=aggregate.cells,
        no_overlap=aggregate.no_overlap,
        collinear=collinear,
        versions=VERSIONS,
    )


def _numbered(labels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    dummies = np.full(labels.shape, -1)
    dummies[counts] = np.unique(labels[counts], return_inverse=True)[1]
    return dummies


def _describe_sides(
    cells: Cells, rollout: Rollout, clusters: Clusters, cohort: int, times: np.ndarray, control: str
) -> None:
    units = rollout.members(cohort)
    for time in times:
        controls = controls_of(rollout, cohort, time, control)
        cells.exposure[time] = rollout.weights[units] * rollout.seen[time, units]
        weights = rollout.weights[controls] * rollout.seen[time, controls]
        cells.control_leverage[time] = clusters.leverage(weights, controls)


def _interacted_cells(
    regression: Regression, dummies: np.ndarray, clusters: Clusters, cells: Cells, cohort: int
) -> None:
    """Sun and Abraham (2021): a dummy for each cohort in each period."""
    times = np.flatnonzero(dummies[cohort] >= 0)
    positions = regression.dummies[dummies[cohort, times]]
    contrasts = np.zeros((len(cells.estimates), len(regression.coef)))
    contrasts[times], cells.estimates[times] = regression.bread[positions], regression.coef[positions]
    regression.influence(contrasts, cells.influence)
    _describe_sides(cells, regression.within.rollout, clusters, cohort, times, "never")


def _imputed_cells(
    regression: Regression, leads: Comparisons, analytic: bool, cells: Cells, cohort: int
) -> None:
    """Borusyak, Jaravel and Spiess (2024): the outcome less its prediction from the unaffected rows."""
    within, rollout = regression.within, regression.within.rollout
    units, start = rollout.members(cohort), rollout.starts[cohort]
    times = start + np.flatnonzero(rollout.seen[start:, units].any(axis=1))
    _describe_sides(cells, rollout, leads.clusters, cohort, times, "not_yet")
    shares = cells.exposure[times] / cells.exposure[times].sum(axis=1, keepdims=True)
    effects = regression.residuals[times, units]
    cells.estimates[times] = centres = np.einsum("ti,ti->t", shares, effects)
    if analytic:
        centres = np.average(effects, axis=1, weights=shares**2)
    periods = np.eye(len(cells.estimates))[times] - shares @ within.shares[:, units].T
    covariates = [np.einsum("ti,ti->t", shares, values[times, units]) for values in within.columns[:-1]]
    contrasts = np.zeros((len(cells.estimates), len(regression.coef)))
    contrasts[times] = -np.column_stack([periods[:, 1:], *covariates]) @ regression.bread
    regression.influence(contrasts, cells.influence)
    cells.influence[times, units] += shares * (effects - centres[:, None])
    # The leads' estimates come from a regression. These comparisons measure their noise.
    leads.fill(cells, cohort, range(start))


def _regress(
    aggregate: Aggregate, factors: np.ndarray, within: Within, kind: int, has_rows: np.ndarray
) -> tuple[int, ...]:
    """Replace the effects of one kind by the coefficients of their dummies. Returns the collinear covariates."""
    plan, size = aggregate.plan, len(aggregate.coef)
    effects = plan.effects[kind]
    # Cells that are in no effect get dummies too, or they would join the reference.
    labels = np.where(effects >= 0, effects, size + plan.events - plan.events.min())
    counts = has_rows & (plan.is_cell if kind == _EVENT else plan.is_affected)
    regression = Regression(within, _numbered(labels, counts))
    shown = np.unique(effects[counts & (effects >= 0)])
    positions, influence = regression.dummies[: len(shown)], np.empty((len(shown), within.rollout.n_units))
    regression.influence(regression.bread[positions], influence)
    aggregate.coef[shown], aggregate.influence[shown] = regression.coef[positions], influence
    factors[shown] = regression.fixest_factor()
    return regression.collinear

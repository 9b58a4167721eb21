"""The classic estimators in the Python engine."""

from typing import NamedTuple

import numpy as np

from panelproof.engines.python.design import fill_columns, plan_columns
from panelproof.engines.python.identification import cluster_leverages, effective_clusters, identified_by_one
from panelproof.engines.python.kernels import group_sums, subtract_by_group
from panelproof.engines.python.least_squares import Solution, least_squares, refuse_constant
from panelproof.engines.python.sample import Groups, Sample, combine, is_nested
from panelproof.engines.python.sandwich import Scores, plain_meat, sandwich
from panelproof.engines.python.versions import VERSIONS
from panelproof.errors import EstimationError
from panelproof.estimators.classic.records import Answer, Request
from panelproof.estimators.classic.variances import swamy_arora, unit_means
from panelproof.estimators.common.records import Design
from panelproof.estimators.linear.in_python import few_clusters
from panelproof.estimators.linear.records import Covariance
from panelproof.estimators.linear.specification import MANY_CLUSTERS
from panelproof.formula.model import BoundModel, ColumnKey


class _Regression(NamedTuple):
    """The pooled regression that an estimator amounts to."""

    keys: list[ColumnKey]
    columns: np.ndarray  # the regressors and then the outcome
    rows: np.ndarray | slice  # for each of its rows, one of the sample that has its unit and cluster
    variances: tuple[float, ...] = ()


def sample_units(sample: Sample) -> Groups:
    assert sample.model.unit_codes is not None
    return combine([sample.select(sample.model.unit_codes)])


def _levels(sample: Sample, absorbed_intercept: bool = False) -> tuple[list[ColumnKey], np.ndarray]:
    keys = plan_columns(sample, sample.model.regressors, absorbed_intercept=absorbed_intercept)
    return keys, fill_columns(sample, [*keys, ((sample.model.response, None),)])


def _differences(sample: Sample) -> _Regression:
    assert sample.model.periods is not None
    keys, levels = _levels(sample, absorbed_intercept=True)
    units, periods = sample_units(sample).codes, sample.select(sample.model.periods)
    order = np.lexsort((periods, units))
    follows = (np.diff(units[order]) == 0) & (np.diff(periods[order]) == 1)
    earlier = np.full(sample.n, -1)
    earlier[order[1:][follows]] = order[:-1][follows]
    sample.drop(earlier < 0, "with no previous period")
    later = np.flatnonzero(earlier >= 0)
    changes = np.asfortranarray(levels[later] - levels[earlier[later]])
    # What rounding leaves of a column that never changes is no regressor.
    changes[:, np.abs(changes).max(axis=0) <= 1e-12 * np.abs(levels).max(axis=0)] = 0
    return _Regression(keys, changes, slice(None))


def _whole_units(sample: Sample) -> Groups:
    units = sample_units(sample)
    if not all(is_nested(units, sample.groups(grouping)) for grouping in sample.model.clusters):
        raise EstimationError(
            "Each unit must lie in one cluster. Cluster by the unit, or by groups of units."
        )
    return units


def _means(sample: Sample) -> _Regression:
    (keys, levels), units = _levels(sample), _whole_units(sample)
    rows = np.empty(units.n, dtype=np.intp)
    rows[units.codes] = np.arange(sample.n)
    return _Regression(keys, unit_means(levels, units), rows)


def _partial_deviations(sample: Sample) -> _Regression:
    (keys, levels), units = _levels(sample), _whole_units(sample)
    refuse_constant(levels[:, -1])
    means = unit_means(levels, units)
    variances = swamy_arora(levels, means, units)
    subtract_by_group(levels, units.codes, means * variances.shares(units.sizes)[:, None])
    return _Regression(keys, levels, slice(None), tuple(variances))


_TRANSFORMS = {"first_difference": _differences, "between": _means, "random_effects": _partial_deviations}


def fit(model: BoundModel, request: Request) -> Answer:
    sample = Sample(model)
    regression = _TRANSFORMS[request.estimator](sample)
    keys, columns, rows = regression.keys, regression.columns, regression.rows
    refuse_constant(columns[:, -1])
    solution = least_squares(columns, [], None, () in keys)
    n, k = solution.basis.shape
    if not 0 < k < n:
        raise EstimationError(
            f"The transformed data have {n} rows and {k} regressors that vary. "
            "It takes at least one regressor, and more rows than regressors."
        )
    units = combine([sample_units(sample).codes[rows]])
    clusters = combine([sample.groups(model.clusters[0]).codes[rows]]) if model.clusters else units
    if model.clusters and clusters.n < 2:
        raise EstimationError("The sample has one cluster. Cluster by another column, or use vcov='iid'.")
    leverages, effective = cluster_leverages(solution.basis, clusters), np.full(k, float(MANY_CLUSTERS))
    # No cluster's share of an estimate passes its leverage, so a large panel needs no count.
    if leverages.max() > 1 / MANY_CLUSTERS:
        effective = np.minimum(effective, effective_clusters(solution.basis, solution.transform, clusters))
    vcov = request.vcov or ("CR1" if effective.min() >= MANY_CLUSTERS else "CR2")
    kept, contrasts = solution.kept.tolist(), request.contrasts
    collinear = [key for at, key in enumerate(keys) if at not in kept]
    return Answer(
        design=Design(sample.used, sample.dropped, [keys[at] for at in kept], collinear, VERSIONS),
        coef=solution.coef,
        vcov=vcov,
        covariance=_covariance(solution, clusters, leverages, vcov),
        natural_errors=np.linalg.norm(solution.transform, axis=1) * np.sqrt(solution.sums["total"] / n),
        effective_clusters=effective,
        n_rows=n,
        n_units=units.n,
        r2=1 - solution.sums["residual"] / solution.sums["total"],
        test_df=0.0 if contrasts is None else few_clusters.hotelling_df(solution, clusters, contrasts),
        variances=regression.variances,
    )


def breusch_pagan(model: BoundModel) -> tuple[float, float]:
    """Baltagi and Li's form for unequal units, and the mean of its signed root where there are no effects."""
    sample = Sample(model)
    (keys, levels), units = _levels(sample), sample_units(sample)
    pooled = least_squares(levels, [], None, () in keys)
    n, k = pooled.basis.shape
    scale = n / np.sqrt(2 * (units.sizes @ units.sizes - n))
    ratio = np.square(np.bincount(units.codes, pooled.residuals)).sum() / pooled.sums["residual"]
    expected = (n - np.square(group_sums(pooled.basis, units.codes, units.n)).sum()) / (n - k)
    return float(scale * (ratio - 1)) ** 2, float(scale * (expected - 1))


def _covariance(solution: Solution, clusters: Groups, leverages: np.ndarray, vcov: str) -> Covariance:
    n, k = solution.basis.shape
    if vcov == "CR2":
        return few_clusters.bias_reduced(solution, clusters)
    if vcov == "CR3":
        return few_clusters.jackknife(solution, clusters)
    if vcov == "iid":
        matrix = solution.transform @ solution.transform.T * solution.sums["residual"] / (n - k)
        return Covariance(matrix, np.full(k, float(n - k)), k)
    matrix = sandwich(solution.transform, plain_meat(Scores(solution.basis, solution.residuals), clusters))
    if vcov == "CR1":
        matrix *= clusters.n / (clusters.n - 1) * (n - 1) / (n - k)
    alone = tuple(
        sorted(identified_by_one(solution.basis, solution.transform, clusters, (), None, leverages))
    )
    return Covariance(matrix, np.full(k, clusters.n - 1.0), k, (clusters.n,), one_cluster=alone)

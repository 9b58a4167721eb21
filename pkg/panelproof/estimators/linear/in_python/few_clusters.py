"""CR2 and CR3, and the measures of how few the clusters are.

CR2 and its degrees of freedom follow Bell and McCaffrey, and Pustejovsky and Tipton; CR3 follows
MacKinnon, Nielsen and Webb.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from panelproof.engines.python.identification import cluster_leverages, effective_clusters, identified_by_one
from panelproof.engines.python.least_squares import Solution
from panelproof.engines.python.sample import Groups
from panelproof.estimators.linear.in_python.leverage import (
    Batch,
    Summary,
    adjust_by_cluster,
    crossing_effects,
    full_basis,
)
from panelproof.estimators.linear.records import ENOUGH_FOR_Z, Covariance, Influence


def _directions(solution: Solution, contrasts: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Each contrast's weights on the outcome are basis @ direction * length."""
    directions = (solution.transform if contrasts is None else contrasts @ solution.transform).T
    lengths = np.linalg.norm(directions, axis=0)
    return directions / lengths, lengths


def _adjusted_weights(
    solution: Solution,
    clusters: Groups,
    directions: np.ndarray,
    power: float,
    summarise: Callable[[Batch], Summary],
) -> Iterator[Summary]:
    basis = full_basis(solution, crossing_effects(solution, clusters))
    directions = np.ascontiguousarray(directions)

    def weights(_: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        rows = blocks.reshape(-1, blocks.shape[2])[:, : len(directions)]
        return (rows @ directions).reshape(*blocks.shape[:2], -1)

    return adjust_by_cluster(basis, clusters, weights, power, summarise)


def _scores(solution: Solution, batch: Batch) -> np.ndarray:
    return (solution.residuals[batch.rows][:, None, :] @ batch.adjusted)[:, 0]


def bias_reduced(solution: Solution, clusters: Groups) -> Covariance:
    directions, lengths = _directions(solution)
    k = len(lengths)
    # Of a matrix's two products with its own transpose, which have one norm, the smaller is formed.
    by_cluster = clusters.n < k + sum(effect.n for effect in crossing_effects(solution, clusters))

    def summarise(batch: Batch) -> tuple[np.ndarray, ...]:
        # Each variance estimate is a quadratic form whose matrix is diag(own) - projected projected'.
        scores, own = _scores(solution, batch), np.einsum("gij,gij->jg", batch.adjusted, batch.adjusted)
        projected = (batch.adjusted.transpose(0, 2, 1) @ batch.basis).transpose(1, 0, 2)
        shared = np.einsum("jgp,jgp->jg", projected, projected)
        sums = (
            scores.T @ scores,
            batch.lost,
            (own - shared).sum(axis=1),
            (own * (own - 2 * shared)).sum(axis=1),
        )
        return *sums, projected if by_cluster else projected.transpose(0, 2, 1) @ projected

    totals: list[Any] = [0.0] * 4
    products: Any = 0.0
    projections = []
    for *sums, part in _adjusted_weights(solution, clusters, directions, -0.5, summarise):
        totals = [total + more for total, more in zip(totals, sums, strict=True)]
        if by_cluster:
            projections.append(part)
        else:
            products = products + part
    if by_cluster:
        stacked = np.concatenate(projections, axis=1)
        products = stacked @ stacked.transpose(0, 2, 1)
    meat, lost, trace, diagonal = totals
    squares = diagonal + np.square(products).sum(axis=(1, 2))
    # A coefficient that rests wholly on one cluster has no variance to estimate.
    df = np.divide(trace**2, squares, out=np.ones(k), where=trace > 1e-6)
    return Covariance(
        meat * np.outer(lengths, lengths), df, n_clusters=(clusters.n,), one_cluster=_alone(lost)
    )


def _alone(lost: np.ndarray) -> tuple[int, ...]:
    return tuple(np.flatnonzero(lost > 1e-8).tolist())


def hotelling_df(solution: Solution, clusters: Groups, contrasts: np.ndarray) -> float:
    """The degrees of freedom of the Wishart that matches CR2 for several contrasts in total variance."""
    directions = np.linalg.qr(_directions(solution, contrasts)[0])[0]

    def products(batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        return batch.adjusted.transpose(0, 2, 1) @ batch.adjusted, batch.adjusted.transpose(
            0, 2, 1
        ) @ batch.basis

    batches = _adjusted_weights(solution, clusters, directions, -0.5, products)
    own, projected = (np.concatenate(parts) for parts in zip(*batches, strict=True))
    spectrum, axes = np.linalg.eigh((own - projected @ projected.transpose(0, 2, 1)).sum(axis=0))
    whiten = (axes / np.sqrt(spectrum)).T
    own, projected = whiten @ own @ whiten.T, whiten @ projected
    shared = projected @ projected.transpose(0, 2, 1)
    own_trace, shared_trace = np.trace(own, axis1=1, axis2=2), np.trace(shared, axis1=1, axis2=2)
    variance = (own * (own - 2 * shared)).sum() + own_trace @ (own_trace - 2 * shared_trace)
    for first in projected.transpose(1, 0, 2):
        for second in projected.transpose(1, 0, 2):
            product = first.T @ second
            variance += (product * (product + product.T)).sum()
    return float(len(contrasts) * (len(contrasts) + 1) / variance)


def leave_one_out(solution: Solution, clusters: Groups) -> tuple[np.ndarray, tuple[int, ...]]:
    """What leaving out each cluster adds to each coefficient, and those that one cluster alone identifies."""
    directions, lengths = _directions(solution)
    changes = np.empty((clusters.n, len(lengths)))

    def record(batch: Batch) -> np.ndarray:
        changes[batch.clusters] = _scores(solution, batch)
        return batch.lost

    lost = np.sum(list(_adjusted_weights(solution, clusters, directions, -1, record)), axis=0)
    return changes * -lengths, _alone(lost)


def jackknife(solution: Solution, clusters: Groups) -> Covariance:
    changes, alone = leave_one_out(solution, clusters)
    matrix = (clusters.n - 1) / clusters.n * changes.T @ changes
    return Covariance(
        matrix, np.full(len(matrix), clusters.n - 1.0), n_clusters=(clusters.n,), one_cluster=alone
    )


def influence(solution: Solution, clusters: Groups) -> Influence:
    leverages = cluster_leverages(solution.basis, clusters) / solution.basis.shape[1]
    return Influence(leave_one_out(solution, clusters)[0], leverages)


def fewest_effective(solution: Solution, ways: Sequence[Groups]) -> np.ndarray:
    """Each coefficient's effective clusters, in the way that has fewest for it."""
    return np.min([effective_clusters(solution.basis, solution.transform, way) for way in ways], axis=0)


def with_support(found: Covariance, solution: Solution, ways: Sequence[Groups], counts: bool) -> Covariance:
    """Adds the coefficients that one cluster of any way alone identifies and, if `counts`, the effective clusters."""
    alone: set[int] = set()
    effective = np.full(len(solution.coef), float(ENOUGH_FOR_Z))
    for way in ways:
        leverages = cluster_leverages(solution.basis, way)
        alone |= identified_by_one(
            solution.basis, solution.transform, way, solution.effects, solution.weights, leverages
        )
        # No cluster's share of an estimate passes its leverage, so a large panel needs no count.
        if counts and leverages.max() > 1 / ENOUGH_FOR_Z:
            effective = np.minimum(effective, fewest_effective(solution, [way]))
    return found._replace(
        one_cluster=tuple(sorted(alone)), effective=tuple(effective.tolist()) if counts else ()
    )

"""Each cluster's block of the hat matrix, without ever forming an n x n matrix or refitting."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from panelproof.engines.limits import MAX_DUMMIES, MAX_DUMMY_CELLS
from panelproof.engines.python.absorb import Absorber
from panelproof.engines.python.kernels import gather_rows
from panelproof.engines.python.least_squares import Solution
from panelproof.engines.python.sample import Groups, is_nested
from panelproof.engines.python.slopes import masses, orthogonalise, slope_of
from panelproof.errors import LimitError

_UNIT_LEVERAGE = 1 - 1e-9
_SERIES_BELOW = 0.05
_CELLS_AT_ONCE = 2**18

Summary = TypeVar("Summary")


def crossing_effects(solution: Solution, clusters: Groups) -> list[Groups]:
    """Effects that are nested in the clusters leave with them, and so add nothing to their leverage."""
    return [effect for effect in solution.effects if not is_nested(effect, clusters)]


def full_basis(solution: Solution, crossing: Sequence[Groups]) -> np.ndarray:
    """Orthonormal columns for the regressors and then `crossing`, net of the other effects."""
    if not crossing:
        return solution.basis
    (n, k), levels = solution.basis.shape, sum(effect.n for effect in crossing)
    if levels > MAX_DUMMIES or n * levels > MAX_DUMMY_CELLS:
        raise LimitError(
            f"Leverages need the {levels:,} fixed-effect levels that cut across clusters as dummies; the limits "
            f"are {MAX_DUMMIES:,} levels and {MAX_DUMMY_CELLS:,} cells. Use CR1 or HC1, or the bootstrap's variant 11."
        )
    basis = np.empty((n, k + levels), order="F")
    basis[:, :k] = solution.basis
    dummies = basis[:, k:]
    columns = iter(dummies.T)
    for effect, orthogonal in zip(
        solution.effects, orthogonalise(solution.effects, solution.weights)[0], strict=True
    ):
        if any(effect is other for other in crossing):
            by = slope_of(orthogonal)
            for level, mass in enumerate(masses(orthogonal, solution.weights)):
                np.multiply(
                    effect.codes == level, (1 if by is None else by) / np.sqrt(mass), out=next(columns)
                )
    if nested := [effect for effect in solution.effects if not any(effect is other for other in crossing)]:
        Absorber(nested, solution.weights).remove(dummies)
    if solution.weights is not None:
        dummies *= np.sqrt(solution.weights)[:, None]
    spectrum, axes = np.linalg.eigh(dummies.T @ dummies)
    transform = axes[:, spectrum > 1e-10] / np.sqrt(spectrum[spectrum > 1e-10])
    rank, stride = transform.shape[1], max(1024, _CELLS_AT_ONCE // levels)
    for start in range(0, n, stride):
        rows = dummies[start : start + stride].T
        rows[:rank] = transform.T @ rows
    return basis[:, : k + rank]


def row_leverages(solution: Solution) -> np.ndarray:
    """The hat matrix's diagonal, fixed effects included."""
    fixed = [effect for effect in solution.effects if slope_of(effect) is None]
    largest = max(fixed, key=lambda effect: effect.n, default=None)
    basis = full_basis(solution, [effect for effect in solution.effects if effect is not largest])
    leverages = np.einsum("ij,ij->i", basis, basis)
    if largest is not None:
        weights = 1 if solution.weights is None else solution.weights
        leverages += weights / np.bincount(largest.codes, solution.weights)[largest.codes]
    return leverages


def row_inflation(solution: Solution, power: float) -> np.ndarray:
    """(1 - leverage) ** power, and zero for a row that fits itself."""
    return _inflate(row_leverages(solution), power)


def _inflate(leverages: np.ndarray, power: float) -> np.ndarray:
    return np.power(1 - leverages, power, out=np.zeros_like(leverages), where=leverages < _UNIT_LEVERAGE)


class Batch(NamedTuple):
    """Clusters of one size, stacked along the first axis."""

    clusters: np.ndarray
    rows: np.ndarray
    basis: np.ndarray
    adjusted: np.ndarray  # (I - H_gg) ** power @ vectors
    lost: np.ndarray  # each vector's squared length along directions that only its own cluster identifies


def adjust_by_cluster(
    basis: np.ndarray,
    clusters: Groups,
    vectors: Callable[[np.ndarray, np.ndarray], np.ndarray],
    power: float,
    summarise: Callable[[Batch], Summary],
) -> Iterator[Summary]:
    """`vectors` gives the columns to adjust, from a batch's row numbers and its rows of the basis."""
    order, starts = np.argsort(clusters.codes, kind="stable"), np.cumsum(clusters.sizes) - clusters.sizes
    by_size = np.argsort(clusters.sizes, kind="stable")
    batches = []
    for same_size in np.split(by_size, np.flatnonzero(np.diff(clusters.sizes[by_size])) + 1):
        stride = max(1, _CELLS_AT_ONCE // (clusters.sizes[same_size[0]] * basis.shape[1]))
        batches += np.split(same_size, np.arange(stride, len(same_size), stride))

    def work(members: np.ndarray) -> Summary:
        rows = order[starts[members, None] + np.arange(clusters.sizes[members[0]])]
        blocks = gather_rows(basis, rows.ravel()).reshape(*rows.shape, -1)
        return summarise(Batch(members, rows, blocks, *_adjust(blocks, vectors(rows, blocks), power)))

    if basis.size < 4 * _CELLS_AT_ONCE:
        yield from map(work, batches)
        return
    with threadpool_limits(1), ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        yield from pool.map(work, batches)


def _adjust(blocks: np.ndarray, vectors: np.ndarray, power: float) -> tuple[np.ndarray, np.ndarray]:
    traces = np.einsum("gij,gij->g", blocks, blocks)
    heavy = traces > _SERIES_BELOW
    adjusted, lost = vectors.copy(), np.zeros(vectors.shape[2])
    if not heavy.all():
        # Traces sum to the number of columns, so in a large panel a short binomial series serves nearly all.
        terms = int(np.ceil(np.log(1e-11) / np.log(max(traces[~heavy].max(), 1e-11))))
        # A copy, since NumPy multiplies a matrix by its own transpose through a routine that is slow when small.
        transposed = np.ascontiguousarray(blocks.transpose(0, 2, 1))
        hat = blocks @ transposed if blocks.shape[1] <= blocks.shape[2] else None
        term = vectors
        for degree in range(1, terms):
            term = blocks @ (transposed @ term) if hat is None else hat @ term
            term *= (degree - 1 - power) / degree
            adjusted += term
    if heavy.any():
        left, singular, _ = np.linalg.svd(blocks[heavy], full_matrices=False)
        along = left.transpose(0, 2, 1) @ vectors[heavy]
        adjusted[heavy] = vectors[heavy] + left @ ((_inflate(singular**2, power) - 1)[:, :, None] * along)
        lost = (along[singular**2 >= _UNIT_LEVERAGE] ** 2).sum(axis=0)
    return adjusted, lost


def jackknife_adjusted(basis: np.ndarray, clusters: Groups, vectors: np.ndarray) -> np.ndarray:
    """Residuals as they would be with their own cluster left out of the fit."""
    adjusted, basis = np.empty_like(vectors), np.asfortranarray(basis)
    for batch in adjust_by_cluster(basis, clusters, lambda rows, _: vectors[rows], -1, lambda batch: batch):
        adjusted[batch.rows] = batch.adjusted
    return adjusted

"""How many clusters a coefficient rests on, and whether one alone identifies it.

`basis` is orthonormal columns that span the regressors, net of the fixed effects, on rows scaled by the root of
their weight. `transform` takes coefficients on it to those on the regressors.
"""

from collections.abc import Sequence

import numpy as np

from panelproof.engines.python.absorb import Absorber
from panelproof.engines.python.kernels import add_to_groups, group_squares
from panelproof.engines.python.rank import row_runs
from panelproof.engines.python.sample import Groups, combine, is_nested
from panelproof.engines.python.slopes import masses, on_rows, slope_of

_NOTHING_LEFT = 1e-9
_LEAST_LEVERAGE = 1e-4


def effective_clusters(basis: np.ndarray, transform: np.ndarray, clusters: Groups) -> np.ndarray:
    """Carter, Schnepel and Steigerwald's number, with errors uncorrelated within clusters."""
    shares = cluster_shares(basis, transform, clusters.codes, clusters.n)
    return np.square(shares.sum(axis=0)) / np.square(shares).sum(axis=0)


def cluster_shares(
    basis: np.ndarray, transform: np.ndarray, codes: np.ndarray, n_clusters: int
) -> np.ndarray:
    """Clusters x coefficients: the sum of the squared weights that the estimate gives to the cluster's rows."""
    directions, shares, start = _unit_rows(transform).T, np.zeros((n_clusters, len(transform))), 0
    for rows in row_runs(basis):
        weights = rows @ directions
        add_to_groups(shares, np.square(weights, out=weights), codes[start : start + len(rows)])
        start += len(rows)
    return shares


def cluster_leverages(basis: np.ndarray, clusters: Groups) -> np.ndarray:
    return group_squares(basis, clusters)


def identified_by_one(
    basis: np.ndarray,
    transform: np.ndarray,
    clusters: Groups,
    effects: Sequence[Groups] = (),
    weights: np.ndarray | None = None,
    leverages: np.ndarray | None = None,
) -> set[int]:
    """The coefficients that have no estimate once some one cluster is left out."""
    # Leverages sum to the number of columns, so few clusters can hold the whole of any direction.
    if leverages is None:
        leverages = cluster_leverages(basis, clusters)
    if leverages.max() < _LEAST_LEVERAGE:
        return set()
    crossing = [effect for effect in effects if not is_nested(effect, clusters)]
    if leverages.max() < _least_needed(crossing, clusters, weights):
        return set()
    # Effects that cut across clusters spread part of such a direction over the others. Half is a margin.
    needed = np.full(clusters.n, 0.5 if crossing else 1 - _NOTHING_LEFT)
    for effect in crossing:
        # One cluster can hold nearly all of a slope's variation, whatever its share of the rows.
        needed *= 1 - _largest_shares(effect, clusters, weights) if slope_of(effect) is None else 0.5
    directions, lost = _unit_rows(transform), np.zeros(len(transform))
    for cluster in np.flatnonzero(leverages >= np.maximum(needed, _LEAST_LEVERAGE)):
        inside = clusters.codes == cluster
        held, axes = _spectrum(basis[inside])
        if crossing and held.max() >= needed[cluster]:
            left, axes = np.linalg.eigh(_information_on(~inside, basis, effects, weights))
            held = 1 - left
        lost += np.square(directions @ axes[:, held >= 1 - _NOTHING_LEFT]).sum(axis=1)
    return set(np.flatnonzero(lost > 1e-8).tolist())


def _least_needed(crossing: Sequence[Groups], clusters: Groups, weights: np.ndarray | None) -> float:
    """A bound that settles most panels: no cluster has more of a level than its own whole weight."""
    needed, heaviest = 0.5, masses(clusters, weights).max()
    for effect in crossing:
        needed *= max(1 - heaviest / masses(effect, weights).min(), 0) if slope_of(effect) is None else 0.5
    return needed


def _unit_rows(matrix: np.ndarray) -> np.ndarray:
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


def _spectrum(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenvalues and vectors of block' block, by the route that suits its shape."""
    if len(block) >= block.shape[1]:
        return np.linalg.eigh(block.T @ block)
    _, singular, axes = np.linalg.svd(block, full_matrices=False)
    return singular**2, axes.T


def _largest_shares(effect: Groups, clusters: Groups, weights: np.ndarray | None) -> np.ndarray:
    """Each cluster's largest share of the weight of a level that it does not have to itself."""
    cells = combine([clusters.codes, effect.codes])
    rows = np.empty(cells.n, dtype=np.intp)
    rows[cells.codes] = np.arange(len(cells.codes))
    shares = np.bincount(cells.codes, weights) / np.bincount(effect.codes, weights)[effect.codes[rows]]
    largest = np.zeros(clusters.n)
    np.maximum.at(largest, clusters.codes[rows], np.where(shares < 1 - _NOTHING_LEFT, shares, 0))
    return largest


def _information_on(
    rows: np.ndarray, basis: np.ndarray, effects: Sequence[Groups], weights: np.ndarray | None
) -> np.ndarray:
    """Of these rows alone, with the fixed effects estimated afresh."""
    weights = None if weights is None else weights[rows]
    roots = 1.0 if weights is None else np.sqrt(weights)[:, None]
    columns = np.asfortranarray(basis[rows] / roots)
    Absorber([on_rows(effect, rows) for effect in effects], weights).remove(columns)
    columns *= roots
    return columns.T @ columns

"""A mixed model's clustered covariance: the sandwich of the clusters' scores.

The coefficients' scores are enlarged for each cluster's leverage in the working model, as Bell and McCaffrey (2002)
do in least squares.
"""

import numpy as np
from scipy import linalg

from panelproof.engines.python.identification import cluster_shares
from panelproof.engines.python.kernels import group_sums
from panelproof.engines.python.sample import Groups
from panelproof.estimators.common.effective_clusters import Information
from panelproof.estimators.common.in_python.problem import Problem, group_starts
from panelproof.estimators.mixed.in_python.likelihood import compiled
from panelproof.estimators.mixed.in_python.optimiser import Objective
from panelproof.estimators.mixed.in_python.working import Working
from panelproof.estimators.mixed.records import Clustered, MixedEstimate

_WHOLE_LEVERAGE = 1 - 1e-8
_SERIES_BELOW = 0.01


def likelihood_sandwich(
    problem: Problem,
    objective: Objective,
    params: np.ndarray,
    bread: np.ndarray,
    information: Information,
    clusters: Groups,
) -> Clustered:
    """In all the parameters, where the clusters hold every term. `bread` takes a sum of scores to what is reported."""
    p = objective.n_fixed
    scores = np.empty((clusters.n, len(params)))
    for at, size in enumerate(1e-4 * objective.scales(params), start=p):
        step = size * (np.arange(len(params)) == at)
        up, down = (objective.by_cluster(params + change, clusters.codes)[0] for change in (step, -step))
        scores[:, at] = (up - down) / (2 * size) * np.sqrt(clusters.n / (clusters.n - 1))
    by_row = objective.by_cluster(params, clusters.codes)[1]
    whiten = np.linalg.solve(problem.transform, information.transform)
    whitened = group_sums(problem.basis, clusters.codes, clusters.n, by_row) @ whiten
    corrected, alone = _correct_for_leverage(whitened, information)
    scores[:, :p] = corrected @ np.linalg.inv(whiten)
    influence = scores @ bread.T
    return Clustered(influence.T @ influence, _effective(information), alone)


def working_sandwich(working: Working, estimate: MixedEstimate) -> Clustered:
    """CR2 in the working model. What terms that cut across the clusters add is model-based, as are the variances."""
    information, residuals = working
    scores, alone = _correct_for_leverage(information.sums(information.rows, residuals), information)
    meat, count = scores.T @ scores, information.n_clusters
    if len(crossing := information.rows[information.owners == count]):
        # Their modes take up a share of each cluster's residuals, which the leverage does not count.
        meat = meat * count / (count - 1) + crossing.T @ crossing * estimate.sigma**2
    assert estimate.joint is not None
    p, transform = len(meat), information.transform
    joint = linalg.block_diag(transform @ meat @ transform.T, estimate.joint[p:, p:])
    return Clustered(joint, _effective(information), alone)


def _directions(information: Information) -> np.ndarray:
    """A column of unit length for each coefficient."""
    return information.transform.T / np.linalg.norm(information.transform, axis=1)


def _effective(information: Information) -> np.ndarray:
    rows, owners, count, transform = information
    shares = cluster_shares(rows, transform, owners, count + 1)[:-1]
    return 1 / np.square(shares).sum(axis=0).clip(min=1e-300)


def _correct_for_leverage(scores: np.ndarray, information: Information) -> tuple[np.ndarray, np.ndarray]:
    """(I - each cluster's information)^(-1/2) times its scores, and the coefficients that one cluster identifies."""
    rows, owners, count, _ = information
    leverages = np.bincount(owners, np.einsum("ij,ij->i", rows, rows))[:count]
    is_heavy = leverages > _SERIES_BELOW
    # Leverages sum to the number of coefficients, so with many clusters a short binomial series serves nearly all.
    corrected, term, degree = scores.copy(), scores * ~is_heavy[:, None], 1
    while leverages[~is_heavy].max(initial=0) ** degree > 1e-6:
        term = _times_information(rows, owners, term) * (1 - 0.5 / degree)
        corrected += term
        degree += 1
    alone, directions = np.zeros(rows.shape[1], dtype=bool), _directions(information)
    if not is_heavy.any():
        return corrected, alone
    order, sizes = np.argsort(owners, kind="stable"), np.bincount(owners)[:count]
    starts = group_starts(sizes)
    for size in np.unique(sizes[is_heavy]):
        chosen = np.flatnonzero(is_heavy & (sizes == size))
        _, spreads, axes = np.linalg.svd(rows[order[starts[chosen, None] + np.arange(size)]], False)
        is_whole = spreads**2 > _WHOLE_LEVERAGE
        alone |= (np.abs(axes[is_whole] @ directions) > 1e-4).any(axis=0)
        gains = 1 / np.sqrt(1 - np.where(is_whole, 0, spreads**2)) - 1
        corrected[chosen] += np.einsum(
            "ga,gaj->gj", gains * np.einsum("gaj,gj->ga", axes, scores[chosen]), axes
        )
    return corrected, alone


@compiled
def _times_information(rows: np.ndarray, owners: np.ndarray, by_cluster: np.ndarray) -> np.ndarray:
    """Each cluster's vector times the cross-product of its own rows."""
    products = np.zeros_like(by_cluster)
    for row in range(len(rows)):
        cluster, along = np.uint32(owners[row]), 0.0
        if cluster < len(by_cluster):
            for j in range(rows.shape[1]):
                along += rows[row, j] * by_cluster[cluster, j]
            for j in range(rows.shape[1]):
                products[cluster, j] += along * rows[row, j]
    return products

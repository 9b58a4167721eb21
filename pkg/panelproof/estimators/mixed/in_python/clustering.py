"""The sandwich of the groups' likelihood scores, for an outcome whose variance is not the family's.

The coefficients' scores are enlarged for each group's leverage, as Bell and McCaffrey (2002) do in least squares.
Leverage is that of the linear mixed model which approximates the fit at its modes.
"""

from collections.abc import Sequence

import numpy as np

from panelproof.engines.python.kernels import group_sums
from panelproof.engines.python.sample import Groups, is_nested
from panelproof.estimators.common.in_python.problem import Problem, group_starts
from panelproof.estimators.common.in_python.terms import Term
from panelproof.estimators.mixed.in_python.factorisation import Factor
from panelproof.estimators.mixed.in_python.laplace import couple, loadings_of
from panelproof.estimators.mixed.in_python.optimiser import Objective
from panelproof.estimators.mixed.records import Clustered

_WHOLE_LEVERAGE = 1 - 1e-8


def outermost(terms: Sequence[Term]) -> Groups | None:
    """The groups that hold all the others. Crossed terms have none."""
    groupings = [Groups(term.codes, term.sizes) for term in terms]
    coarsest = min(groupings, key=lambda groups: groups.n)
    return coarsest if all(is_nested(groups, coarsest) for groups in groupings) else None


def cluster(
    problem: Problem,
    objective: Objective,
    params: np.ndarray,
    bread: np.ndarray,
    information: np.ndarray,
    clusters: Groups,
) -> Clustered:
    """`bread` takes a sum of scores to what is reported, and `information` is each row's."""
    p = objective.n_fixed
    scores = np.empty((clusters.n, len(params)))
    for at, size in enumerate(1e-4 * objective.scales(params), start=p):
        step = size * (np.arange(len(params)) == at)
        up, down = (objective.by_cluster(params + change, clusters.codes)[0] for change in (step, -step))
        scores[:, at] = (up - down) / (2 * size) * np.sqrt(clusters.n / (clusters.n - 1))
    by_row = objective.by_cluster(params, clusters.codes)[1]
    scores[:, :p] = group_sums(problem.basis, clusters.codes, clusters.n, by_row)

    rows, owners = _working_rows(problem, objective.terms, params[p:], information, clusters.codes)
    return corrected_sandwich(scores, bread, rows, owners, problem.transform)


def corrected_sandwich(
    scores: np.ndarray, bread: np.ndarray, rows: np.ndarray, owners: np.ndarray, transform: np.ndarray
) -> Clustered:
    """The cross-product of `rows` is the information about the coefficients, and `owners` has each one's cluster."""
    p = rows.shape[1]
    root = np.linalg.cholesky(rows.T @ rows)
    whiten = np.linalg.inv(root).T
    rows, whitened, to_coef = rows @ whiten, scores[:, :p] @ whiten, transform @ whiten
    to_coef /= np.linalg.norm(to_coef, axis=1, keepdims=True)
    order, sizes, alone = np.argsort(owners, kind="stable"), np.bincount(owners), np.zeros(p, dtype=bool)
    starts = group_starts(sizes)
    for size in np.unique(sizes):
        chosen = np.flatnonzero(sizes == size)
        _, spreads, axes = np.linalg.svd(rows[order[starts[chosen, None] + np.arange(size)]], False)
        is_whole = spreads**2 > _WHOLE_LEVERAGE
        alone |= (np.abs(axes[is_whole] @ to_coef.T) > 1e-4).any(axis=0)
        gains = 1 / np.sqrt(1 - np.where(is_whole, 0, spreads**2)) - 1
        whitened[chosen] += np.einsum(
            "ga,gaj->gj", gains * np.einsum("gaj,gj->ga", axes, whitened[chosen]), axes
        )
    scores = np.column_stack([whitened @ root.T, scores[:, p:]])
    shares = group_sums(np.square(rows @ to_coef.T), owners, len(scores))
    influence = scores @ bread.T
    return Clustered(influence.T @ influence, 1 / np.square(shares).sum(axis=0), alone)


def _working_rows(
    problem: Problem, terms: Sequence[Term], theta: np.ndarray, information: np.ndarray, codes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Rows whose cross-product is the information about the coefficients, and the cluster of each."""
    coupling, loadings = couple(terms), loadings_of(terms, theta)
    matrix = coupling.matrix(loadings)
    shifts = Factor(coupling, loadings, information).solve(matrix.T @ (problem.basis * information[:, None]))
    within = (problem.basis - matrix @ shifts) * np.sqrt(information)[:, None]
    return np.vstack([within, shifts]), np.append(codes, coupling.owners(codes))

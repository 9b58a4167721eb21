"""The linear mixed model that approximates a fit at its modes, written as least squares.

It has a row for each observation and then for each random effect. In the Gaussian family it is the model itself.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from panelproof.engines.python.sample import Groups, is_nested
from panelproof.estimators.common.effective_clusters import Information
from panelproof.estimators.common.in_python.problem import Problem
from panelproof.estimators.common.in_python.terms import Term
from panelproof.estimators.mixed.in_python.factorisation import Factor
from panelproof.estimators.mixed.in_python.laplace import couple
from panelproof.estimators.mixed.records import MixedEstimate


class Working(NamedTuple):
    information: Information
    residuals: np.ndarray


def working_model(
    problem: Problem, terms: Sequence[Term], estimate: MixedEstimate, clusters: Groups
) -> Working:
    """The effects of a term that cuts across the clusters belong to none of them."""
    linear, loadings = problem.basis @ np.linalg.solve(problem.transform, estimate.coef) + problem.offset, []
    for term, component in zip(terms, estimate.components, strict=True):
        to_basis = np.linalg.inv(term.transform)
        linear += np.einsum("ij,ij->i", term.basis, (component.modes @ to_basis.T).take(term.codes, axis=0))
        loadings.append(term.basis @ (to_basis @ component.factor / estimate.sigma))
    means, slopes = problem.family.link().means_and_slopes(linear)
    precisions = np.sqrt(problem.weights / problem.family.variance(means, estimate.size))
    roots, residuals = slopes * precisions, (problem.outcome - means) * precisions
    rows, owners = problem.basis * roots[:, None], clusters.codes
    if terms:
        matrix, shifts, of_effects = _eliminate(terms, np.hstack(loadings) * roots[:, None], rows, clusters)
        rows -= matrix @ shifts
        rows, residuals = np.vstack([rows, shifts]), np.append(residuals, residuals @ matrix)
        owners = np.append(owners, of_effects)
    return Working(Information.of(rows, owners, clusters.n, problem.transform), residuals)


def _eliminate(
    terms: Sequence[Term], loadings: np.ndarray, rows: np.ndarray, clusters: Groups
) -> tuple[sparse.csr_array, np.ndarray, np.ndarray]:
    """The effects' design U, the modes (I + U'U)^-1 U' of each column of `rows`, and each effect's cluster."""
    if len(terms) == 1:
        # The groups are the clusters, and each has a small system of its own.
        width = terms[0].width
        columns = clusters.codes[:, None] * width + np.arange(width)
        matrix = sparse.csr_array((loadings.ravel(), columns.ravel(), np.arange(0, loadings.size + 1, width)))
        grams = (matrix.T @ loadings).reshape(-1, width, width) + np.eye(width)
        inverses = np.linalg.inv(grams) if width > 1 else 1 / grams
        shifts = inverses @ (matrix.T @ rows).reshape(clusters.n, width, -1)
        return matrix, shifts.reshape(-1, rows.shape[1]), np.arange(clusters.n, dtype=np.int32).repeat(width)
    coupling = couple(terms)
    matrix, owners = coupling.matrix(loadings), coupling.owners(clusters.codes)
    for term, block in zip(terms, coupling.blocks, strict=True):
        if not is_nested(Groups(term.codes, term.sizes), clusters):
            owners[block] = clusters.n
    return matrix, Factor(coupling, loadings, np.ones(len(rows))).solve(matrix.T @ rows), owners

"""The adjusted covariance of Kenward and Roger (1997), with no matrix as large as rows x rows.

The outcome's covariance V is linear in the variances, with derivatives Z E Z', where E picks a pair of effects in
every group. So all that is needed is Z'V^-1 Z and Z'V^-1 X. The last parameter scales the whole of V, which spans
the same models as the residual variance does.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from panelproof.errors import LimitError
from panelproof.estimators.common.in_python.problem import Problem
from panelproof.estimators.common.in_python.terms import Term
from panelproof.estimators.mixed.in_python.uncertainty import square_root

MAX_LINKED_EFFECTS = 3000


def kenward_roger(
    problem: Problem, terms: Sequence[Term], factors: Sequence[np.ndarray], covariance: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The adjusted covariance, and the plain one's changes. All are over the residual variance."""
    design = sparse.hstack([_columns(term) for term in terms], format="csr")
    weighted = (design.T * problem.weights).tocsr()
    gram = weighted @ design
    spread = _for_each_group(terms, [factor @ factor.T for factor in factors])
    shrink = _block_inverse(sparse.eye_array(gram.shape[0]) + gram @ spread)
    effects, regressors = shrink @ gram, shrink @ (weighted @ problem.basis)

    pickers = _pickers(terms)
    picked, products = [picker @ regressors for picker in pickers], [picker @ effects for picker in pickers]
    first = np.array([*(regressors.T @ part for part in picked), np.linalg.inv(covariance)])
    changes = covariance @ first @ covariance
    information = np.empty((len(first), len(first)))
    carried = [effects @ part for part in picked]
    for i, (product, part) in enumerate(zip(products, picked, strict=True)):
        transposed, weighed = product.T.tocsr(), part @ covariance
        for j in range(i + 1):
            trace = transposed.multiply(products[j]).sum()
            information[i, j] = information[j, i] = trace - 2 * np.vdot(weighed, carried[j])
        information[i, -1] = information[-1, i] = product.trace() - 2 * np.vdot(covariance, first[i])
    information[-1, -1] = len(problem.basis) - 2 * len(covariance)
    information += np.einsum("iab,jab->ij", changes, first)
    root = square_root(2 * np.linalg.inv(information))

    # The scale of V adds nothing here: its two terms cancel.
    bias = np.zeros_like(covariance)
    for shares in root[:-1].T:
        part = np.tensordot(shares, picked, 1)
        moved = regressors.T @ part
        bias += part.T @ (effects @ part) - moved @ covariance @ moved
    return covariance + 2 * covariance @ bias @ covariance, np.tensordot(root.T, changes, 1)


def _columns(term: Term) -> sparse.csr_array:
    places = term.codes[:, None] * term.width + np.arange(term.width)
    return sparse.csr_array((term.basis.ravel(), places.ravel(), np.arange(0, places.size + 1, term.width)))


def _for_each_group(terms: Sequence[Term], blocks: Sequence[np.ndarray]) -> sparse.csr_array:
    pairs = zip(terms, blocks, strict=True)
    repeated = [sparse.kron(sparse.eye_array(len(term.sizes)), block, "coo") for term, block in pairs]
    return sparse.block_diag(repeated, format="csr")


def _pickers(terms: Sequence[Term]) -> list[sparse.csr_array]:
    found = []
    for at, term in enumerate(terms):
        for a, b in zip(*np.tril_indices(term.width), strict=True):
            blocks = [np.zeros((other.width, other.width)) for other in terms]
            blocks[at][a, b] = blocks[at][b, a] = 1
            found.append(_for_each_group(terms, blocks))
    return found


def _block_inverse(matrix: sparse.csr_array) -> sparse.csr_array:
    """Sets of effects that rows link are inverted one by one, and those of one size together."""
    labels = csgraph.connected_components(matrix, directed=False)[1]
    sizes = np.bincount(labels)[labels]
    if sizes.max() > MAX_LINKED_EFFECTS:
        raise LimitError(
            f"{sizes.max():,} random effects are crossed or nested together, and the limit for "
            f"df='kenward-roger' is {MAX_LINKED_EFFECTS:,}. Use df='satterthwaite'."
        )
    order, parts = np.argsort(labels, kind="stable"), []
    for size in np.unique(sizes):
        members = order[sizes[order] == size].reshape(-1, size)
        entries = matrix[members.ravel()][:, members.ravel()].tocoo()
        blocks = np.zeros((len(members), size, size))
        blocks[entries.row // size, entries.row % size, entries.col % size] = entries.data
        rows, columns = np.repeat(members, size, axis=1), np.tile(members, size)
        parts.append((np.linalg.inv(blocks).ravel(), rows.ravel(), columns.ravel()))
    values, rows, columns = map(np.concatenate, zip(*parts, strict=True))
    return sparse.csr_array((values, (rows, columns)), shape=matrix.shape)

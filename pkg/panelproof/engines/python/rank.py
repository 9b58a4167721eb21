"""An orthonormal basis for a design, leaving out collinear columns by each one's own scale."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import linalg

from panelproof.engines.threads import blas_threads_for
from panelproof.errors import DataError

_ROWS_AT_ONCE = 16_384
_CELLS_AT_ONCE = 32_768


def negligible_norms(means: np.ndarray, squares: np.ndarray, mass: float, centred: bool) -> np.ndarray:
    """The norm below which what is left of each column is nothing, given its sum of squares about its mean."""
    whole = squares + mass * means**2
    if not np.isfinite(whole).all():
        raise DataError("A column holds numbers beyond 1e150, whose squares overflow. Rescale it.")
    return np.maximum(1e-7 * np.sqrt(squares if centred else whole), 1e-12 * np.sqrt(whole))


def orthonormalise(matrix: np.ndarray, negligible: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The basis, the columns kept (from the left) and T, with basis = matrix[:, kept] @ T.

    `matrix` is column-major, and the basis is written over it.
    """
    with blas_threads_for(matrix.size * matrix.shape[1]):
        gram = matrix.T @ matrix
    norms = np.sqrt(np.diag(gram))
    kept = np.flatnonzero(norms > negligible)
    if len(kept) == 0:
        return matrix[:, :0], kept, np.empty((0, 0))
    correlations = gram[np.ix_(kept, kept)] / np.outer(norms[kept], norms[kept])
    factor, failed = linalg.lapack.dpotrf(correlations)
    triangle = factor * norms[kept]
    # Normal equations square the condition number, so they serve only where it is small.
    accurate = (
        not failed and linalg.lapack.dtrcon(factor)[0] > 1e-3 and (np.diag(triangle) > negligible[kept]).all()
    )
    if not accurate:
        kept, triangle = _select_by_qr(matrix, kept, negligible)
    for position, column in enumerate(kept):
        if position != column:
            matrix[:, position] = matrix[:, column]
    basis = matrix[:, : len(kept)]
    transform = divide_by_triangle(basis, triangle)
    if not accurate:
        transform = transform @ divide_by_triangle(basis, linalg.cholesky(basis.T @ basis))
    return basis, kept, transform


def row_runs(matrix: np.ndarray) -> Iterator[np.ndarray]:
    """Views that are small enough for what is computed from them to stay in the processor's cache."""
    count = max(_CELLS_AT_ONCE // matrix.shape[1], 1024)
    return (matrix[start : start + count] for start in range(0, len(matrix), count))


def divide_by_triangle(matrix: np.ndarray, triangle: np.ndarray) -> np.ndarray:
    """Multiply in place by the triangle's inverse, and return that."""
    inverse = linalg.lapack.dtrtri(triangle)[0]
    with blas_threads_for(matrix.size * matrix.shape[1]):
        for rows in row_runs(matrix):
            rows[:] = np.matmul(rows, inverse, out=np.empty_like(rows))
    return inverse


def _select_by_qr(
    matrix: np.ndarray, kept: np.ndarray, negligible: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    triangle: Any = np.zeros((len(kept), len(kept)))
    for start in range(0, len(matrix), _ROWS_AT_ONCE):
        triangle = np.linalg.qr(np.vstack([triangle, matrix[start : start + _ROWS_AT_ONCE, kept]]), mode="r")
    while len(small := np.flatnonzero(np.abs(np.diag(triangle)) <= negligible[kept])):
        kept = np.delete(kept, small[0])
        triangle = linalg.qr_delete(np.eye(len(triangle)), triangle, small[0], which="col")[1][:-1]
    return kept, triangle * np.sign(np.diag(triangle))[:, None]

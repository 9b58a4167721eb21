"""The loops over rows that NumPy would need several passes for.

Matrices of rows are passed transposed (k x n, contiguous), and `weights` is empty where there are none.
"""

import numpy as np
from numba import njit

NO_WEIGHTS = np.empty(0)
_compiled = njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})


@_compiled
def _centre(columns: np.ndarray, weights: np.ndarray, subtract: bool) -> tuple[np.ndarray, np.ndarray]:
    k, n = columns.shape
    weighted = len(weights) > 0
    means, squares = np.zeros(k), np.zeros(k)
    for j in range(k):
        column = columns[j]
        total, mass, square = 0.0, 0.0, 0.0
        for i in range(n):
            weight = weights[i] if weighted else 1.0
            total += weight * column[i]
            mass += weight
        mean = total / mass
        for i in range(n):
            deviation = column[i] - mean
            square += (weights[i] if weighted else 1.0) * deviation * deviation
            if subtract:
                column[i] = deviation
        means[j], squares[j] = mean, square
    return means, squares


@_compiled
def _add_to_groups(columns: np.ndarray, weights: np.ndarray, codes: np.ndarray, sums: np.ndarray) -> None:
    k, n = columns.shape
    weighted = len(weights) > 0
    for i in range(n):
        group, weight = codes[i], weights[i] if weighted else 1.0
        for j in range(k):
            sums[group, j] += weight * columns[j, i]


@_compiled
def _subtract_by_group(columns: np.ndarray, codes: np.ndarray, values: np.ndarray, by: np.ndarray) -> None:
    k, n = columns.shape
    multiplied = len(by) > 0
    for i in range(n):
        group, factor = codes[i], by[i] if multiplied else 1.0
        for j in range(k):
            columns[j, i] -= factor * values[group, j]


@_compiled
def _gather(columns: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for at in range(len(rows)):
        for j in range(len(columns)):
            out[at, j] = columns[j, rows[at]]


def _frozen(array: np.ndarray | None) -> np.ndarray:
    """Numba compiles anew for a read-only array, so every input is made one."""
    view = np.ascontiguousarray(NO_WEIGHTS if array is None else array).view()
    view.flags.writeable = False
    return view


def centre(matrix: np.ndarray, weights: np.ndarray | None, subtract: bool) -> tuple[np.ndarray, np.ndarray]:
    """The means of a column-major matrix and the sums of squares about them. `subtract` centres it in place."""
    return _centre(matrix.T, _frozen(weights), subtract)


def group_sums(
    matrix: np.ndarray, codes: np.ndarray, n_groups: int, weights: np.ndarray | None = None
) -> np.ndarray:
    """The weighted sum of each column in each group: groups x columns."""
    sums = np.zeros((n_groups, matrix.shape[1]))
    _add_to_groups(_frozen(matrix.T), _frozen(weights), _frozen(codes), sums)
    return sums


def subtract_by_group(
    matrix: np.ndarray, codes: np.ndarray, values: np.ndarray, by: np.ndarray | None = None
) -> None:
    """In place, on a column-major matrix: each row less its group's row of `values`, times `by`."""
    _subtract_by_group(matrix.T, _frozen(codes), _frozen(values), _frozen(by))


def gather_rows(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Rows of a column-major matrix, in row-major order."""
    out = np.empty((len(rows), matrix.shape[1]))
    _gather(_frozen(matrix.T), rows, out)
    return out

"""A sparse Cholesky factor of fixed pattern, and its derivative by the reverse sweep of Smith (1995)."""

from typing import NamedTuple

import numpy as np
from numba import njit
from scipy import sparse


class Pattern(NamedTuple):
    """The lower triangle by columns, each starting with its diagonal entry."""

    starts: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    targets: np.ndarray  # the entry that each product of the elimination is taken from, in order

    def find(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        size = np.int64(len(self.starts))
        return np.searchsorted(self.columns * size + self.rows, columns * size + rows)


def analyse(structure: sparse.csc_array, most_products: float) -> Pattern | None:
    """The pattern of a symmetric matrix's factor, or None if factoring takes too many products."""
    lower = sparse.tril(structure, k=-1, format="csc")
    inherited: dict[int, set[int]] = {}
    rows, starts, products = [], [0], 0
    for column in range(lower.shape[0]):
        own = lower.indices[lower.indptr[column] : lower.indptr[column + 1]].tolist()
        below = sorted(inherited.pop(column, set()).union(own))
        products += len(below) * (len(below) + 1) // 2
        if products > most_products:
            return None
        if len(below) > 1:
            inherited.setdefault(below[0], set()).update(below[1:])
        rows += [column, *below]
        starts.append(len(rows))
    lengths = np.diff(starts)
    columns = np.repeat(np.arange(len(lengths)), lengths)
    pattern = Pattern(np.array(starts), np.array(rows, dtype=np.int64), columns, np.empty(0))
    # Each entry below the diagonal is paired with itself and the later entries of its column.
    entries = np.flatnonzero(pattern.rows != columns)
    partners = pattern.starts[columns[entries] + 1] - entries
    first = np.repeat(entries, partners)
    second = first + np.arange(len(first)) - np.repeat(np.cumsum(partners) - partners, partners)
    return pattern._replace(targets=pattern.find(pattern.rows[second], pattern.rows[first]).astype(np.uint32))


@njit(cache=True, nogil=True, error_model="numpy")
def factorise(starts: np.ndarray, targets: np.ndarray, values: np.ndarray) -> None:
    """Write L over the entries of the matrix. It holds NaN if the matrix is not positive definite."""
    product = 0
    for column in range(len(starts) - 1):
        top, end = starts[column], starts[column + 1]
        values[top] = pivot = np.sqrt(values[top])
        for a in range(top + 1, end):
            values[a] /= pivot
        for a in range(top + 1, end):
            left = values[a]
            for b in range(a, end):
                values[targets[product]] -= left * values[b]
                product += 1


@njit(cache=True, nogil=True, error_model="numpy")
def solve_lower(starts: np.ndarray, rows: np.ndarray, factor: np.ndarray, vector: np.ndarray) -> None:
    """Write inv(L) v over v."""
    for column in range(len(vector)):
        vector[column] = solved = vector[column] / factor[starts[column]]
        for a in range(starts[column] + 1, starts[column + 1]):
            vector[rows[a]] -= factor[a] * solved


@njit(cache=True, nogil=True, error_model="numpy")
def solve_upper(starts: np.ndarray, rows: np.ndarray, factor: np.ndarray, vector: np.ndarray) -> None:
    """Write inv(L') v over v."""
    for column in range(len(vector) - 1, -1, -1):
        rest = vector[column]
        for a in range(starts[column] + 1, starts[column + 1]):
            rest -= factor[a] * vector[rows[a]]
        vector[column] = rest / factor[starts[column]]


@njit(cache=True, nogil=True, error_model="numpy")
def backpropagate(starts: np.ndarray, targets: np.ndarray, factor: np.ndarray, gradient: np.ndarray) -> None:
    """Turn the derivatives of f in L's entries into those of f - log det L in the matrix's entries."""
    product = len(targets)
    for column in range(len(starts) - 2, -1, -1):
        top, end = starts[column], starts[column + 1]
        for a in range(end - 1, top, -1):
            left, total = factor[a], 0.0
            for b in range(end - 1, a - 1, -1):
                product -= 1
                derivative = gradient[targets[product]]
                total += derivative * factor[b]
                gradient[b] -= derivative * left
            gradient[a] -= total
        pivot, total = factor[top], 1.0
        for a in range(top + 1, end):
            total += gradient[a] * factor[a]
            gradient[a] /= pivot
        gradient[top] = (gradient[top] - total / pivot) / (2 * pivot)

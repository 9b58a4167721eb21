"""The loops over rows that NumPy would need several passes for.

Matrices of rows are passed transposed (k x n), and `weights` is empty where there are none. An index is made
unsigned so that Numba need not allow for one that counts from the end.
"""

from collections.abc import Sequence

import numpy as np
from numba import njit
from scipy import sparse

from panelproof.engines.python.sample import Groups

NO_WEIGHTS = np.empty(0)
_BLOCK = 1024
# A loop over this many columns is unrolled, and several times as fast as one over any number of them.
_ABREAST = 4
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
    for start in range(0, n, _BLOCK):
        rows = range(np.uint64(start), np.uint64(min(start + _BLOCK, n)))
        for first in range(0, k - _ABREAST + 1, _ABREAST):
            for i in rows:
                group, weight = np.uint32(codes[i]), weights[i] if weighted else 1.0
                for j in range(_ABREAST):
                    sums[group, np.uint32(first + j)] += weight * columns[np.uint32(first + j), i]
        for j in range(k - k % _ABREAST, k):
            for i in rows:
                sums[np.uint32(codes[i]), j] += weights[i] * columns[j, i] if weighted else columns[j, i]


@_compiled
def _add_squares(columns: np.ndarray, codes: np.ndarray, sums: np.ndarray) -> None:
    squares = np.empty(_BLOCK)
    for start in range(0, len(codes), _BLOCK):
        groups = codes[start : start + _BLOCK]
        squares[:] = 0
        for j in range(len(columns)):
            column = columns[j, start : start + _BLOCK]
            for i in range(len(groups)):
                squares[i] += column[i] * column[i]
        for i in range(len(groups)):
            sums[np.uint32(groups[i])] += squares[i]


@_compiled
def _subtract_by_group(columns: np.ndarray, codes: np.ndarray, values: np.ndarray, by: np.ndarray) -> None:
    k, n = columns.shape
    multiplied = len(by) > 0
    for start in range(0, n, _BLOCK):
        rows = range(np.uint64(start), np.uint64(min(start + _BLOCK, n)))
        for first in range(0, k - _ABREAST + 1, _ABREAST):
            for i in rows:
                group, factor = np.uint32(codes[i]), by[i] if multiplied else 1.0
                for j in range(_ABREAST):
                    columns[np.uint32(first + j), i] -= factor * values[group, np.uint32(first + j)]
        for j in range(k - k % _ABREAST, k):
            for i in rows:
                value = values[np.uint32(codes[i]), j]
                columns[j, i] -= by[i] * value if multiplied else value


@_compiled
def _subtract_fitted(
    columns: np.ndarray, coef: np.ndarray, outcome: np.ndarray, out: np.ndarray
) -> np.ndarray:
    products = np.zeros(len(columns))
    # A block is still in the cache when it is read again.
    for start in range(0, len(outcome), _BLOCK):
        left, given = out[start : start + _BLOCK], outcome[start : start + _BLOCK]
        for i in range(len(left)):
            left[i] = given[i]
        for j in range(len(columns)):
            column, slope = columns[j, start : start + _BLOCK], coef[j]
            for i in range(len(left)):
                left[i] -= slope * column[i]
        for j in range(len(columns)):
            column, total = columns[j, start : start + _BLOCK], 0.0
            for i in range(len(left)):
                total += column[i] * left[i]
            products[j] += total
    return products


@_compiled
def _gather(columns: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for at in range(len(rows)):
        for j in range(len(columns)):
            out[at, j] = columns[j, rows[at]]


@_compiled
def _cross_table(first: np.ndarray, second: np.ndarray, weights: np.ndarray, table: np.ndarray) -> None:
    weighted = len(weights) > 0
    for i in range(len(first)):
        table[np.uint32(first[i]), np.uint32(second[i])] += weights[i] if weighted else 1.0


@_compiled
def _deal(
    codes: np.ndarray,
    others: np.ndarray,
    weights: np.ndarray,
    free: np.ndarray,
    levels: np.ndarray,
    entries: np.ndarray,
) -> None:
    """Each row's other level and weight go to the next free place of its group."""
    weighted = len(weights) > 0
    for i in range(len(codes)):
        place = free[codes[i]]
        free[codes[i]] = place + 1
        levels[place], entries[place] = others[i], weights[i] if weighted else 1.0


@_compiled
def _merge_repeats(starts: np.ndarray, levels: np.ndarray, entries: np.ndarray, n_levels: int) -> None:
    places, start, filled = np.full(n_levels, -1), 0, 0
    for group in range(len(starts) - 1):
        first, end = filled, starts[group + 1]
        for at in range(start, end):
            level = levels[at]
            if places[level] >= first:
                entries[places[level]] += entries[at]
            else:
                places[level], levels[filled], entries[filled] = filled, level, entries[at]
                filled += 1
        start, starts[group + 1] = end, filled


@_compiled
def _half_gram(
    starts: np.ndarray, levels: np.ndarray, entries: np.ndarray, masses: np.ndarray, half: np.ndarray
) -> None:
    for group in range(len(masses)):
        own, values = levels[starts[group] : starts[group + 1]], entries[starts[group] : starts[group + 1]]
        for a in range(len(own)):
            row, share = half[own[a]], values[a] / masses[group]
            row[own[a]] += share * values[a] / 2
            for b in range(a):
                row[np.uint32(own[b])] += share * values[b]


def _frozen(array: np.ndarray | None) -> np.ndarray:
    """Numba compiles anew for a read-only array, so every input is made one."""
    array = NO_WEIGHTS if array is None else array
    view = (array if array.flags.forc else np.ascontiguousarray(array)).view()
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
    add_to_groups(sums, matrix, codes, weights)
    return sums


def add_to_groups(
    sums: np.ndarray, matrix: np.ndarray, codes: np.ndarray, weights: np.ndarray | None = None
) -> None:
    _add_to_groups(_frozen(matrix.T), _frozen(weights), _frozen(codes), sums)


def group_squares(matrix: np.ndarray, groups: Groups) -> np.ndarray:
    """The sum of all the squares in each group's rows."""
    sums = np.zeros(groups.n)
    _add_squares(_frozen(matrix.T), _frozen(groups.codes), sums)
    return sums


def subtract_by_group(
    matrix: np.ndarray, codes: np.ndarray, values: np.ndarray, by: np.ndarray | None = None
) -> None:
    """In place: each row less its group's row of `values`, times `by`."""
    _subtract_by_group(matrix.T, _frozen(codes), _frozen(values), _frozen(by))


def subtract_fitted(matrix: np.ndarray, coef: np.ndarray, outcome: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Write the residuals to `out`, which may be the outcome. Returns their products with the columns."""
    return _subtract_fitted(_frozen(matrix.T), coef, _frozen(outcome), out)


def gather_rows(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Rows of a column-major matrix, in row-major order."""
    out = np.empty((len(rows), matrix.shape[1]))
    _gather(_frozen(matrix.T), rows, out)
    return out


def cross_table(first: Groups, second: Groups, weights: np.ndarray | None) -> np.ndarray:
    """The weight of the rows in each pair of levels."""
    table = np.zeros((first.n, second.n))
    _cross_table(_frozen(first.codes), _frozen(second.codes), _frozen(weights), table)
    return table


def sparse_cross_tables(
    first: Groups, others: Sequence[Groups], weights: Sequence[np.ndarray | None]
) -> sparse.csr_array:
    """Those of `first` with each of the others, side by side. Unlike SciPy's own conversion, this sorts nothing."""
    starts = np.r_[0, np.cumsum(first.sizes * len(others))]
    levels, entries = np.empty(starts[-1], dtype=np.int32), np.empty(starts[-1])
    free, n_levels = starts[:-1].copy(), 0
    for other, own in zip(others, weights, strict=True):
        _deal(_frozen(first.codes), other.codes + np.int32(n_levels), _frozen(own), free, levels, entries)
        n_levels += other.n
    _merge_repeats(starts, levels, entries, n_levels)
    starts = starts.astype(sparse.get_index_dtype(maxval=starts[-1]))
    return sparse.csr_array((entries[: starts[-1]], levels[: starts[-1]], starts), shape=(first.n, n_levels))


def dense_gram(table: sparse.csr_array, masses: np.ndarray) -> np.ndarray:
    """table' table, with each row's product divided by its mass."""
    half = np.zeros((table.shape[1], table.shape[1]))
    _half_gram(table.indptr, table.indices, table.data, masses.astype(float), half)
    return half + half.T

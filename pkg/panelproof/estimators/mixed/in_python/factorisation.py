"""The sparse Cholesky factor of I + U'WU, and the entries of its inverse that rows touch.

U has a row for each observation and a column for each effect of each group. Terms with the most groups are
eliminated first, which leaves nested terms without fill. What crossed terms fill in is a dense tail, for
LAPACK. The inverse's entries come from the recursion of Takahashi, Fagan and Chin (1973).
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, sparse

from panelproof.engines.threads import blas_threads_for
from panelproof.errors import LimitError
from panelproof.estimators.mixed.in_python.likelihood import compiled

MAX_CROSSED_EFFECTS = 10_000
_MAX_FILL = 2 * 10**8
_ROWS_AT_ONCE = 8192


class Coupling:
    """Which effects each row has. The lower triangle is kept by columns, diagonal first, and then the tail."""

    def __init__(self, codes: Sequence[np.ndarray], widths: Sequence[int]) -> None:
        counts = [int(groups.max()) + 1 for groups in codes]
        order = sorted(range(len(codes)), key=lambda term: -counts[term])
        self.blocks: list[np.ndarray] = [np.empty(0)] * len(codes)  # of each term: groups x effects
        self.n_effects = 0
        for term in order:
            size = counts[term] * widths[term]
            self.blocks[term] = np.arange(self.n_effects, self.n_effects + size).reshape(-1, widths[term])
            self.n_effects += size
        self.columns = np.hstack(
            [block.astype(np.int32)[at] for block, at in zip(self.blocks, codes, strict=True)]
        )
        self._row_starts = np.arange(0, self.columns.size + 1, self.columns.shape[1])
        if self.columns.size < 2**31:
            self._row_starts = self._row_starts.astype(np.int32)
        pattern = self.matrix(np.ones(self.columns.shape, dtype=np.float32))
        lower = sparse.tril(pattern.T @ pattern + sparse.eye_array(self.n_effects), format="csc")
        indptr, indices = _fill_in(
            lower.indptr.astype(np.int64),
            lower.indices.astype(np.int32),
            self.blocks[order[0]].size,
            _MAX_FILL,
        )
        self.n_lead, self.n_tail = len(indptr) - 1, self.n_effects - len(indptr) + 1
        if self.n_tail > MAX_CROSSED_EFFECTS:
            raise LimitError(
                f"Beyond the largest term there are {self.n_tail:,} crossed random effects, and the limit is "
                f"{MAX_CROSSED_EFFECTS:,}. Use coarser groups, or fixed effects."
            )
        self.layout = (indptr, indices, self.n_tail)
        self.positions = _pair_positions(self.columns, *self.layout)

    def matrix(self, loadings: np.ndarray, rows: slice = slice(None)) -> sparse.csr_array:
        """Those rows of U, from every row's values."""
        values = loadings[rows]
        parts = (values.ravel(), self.columns[rows].ravel(), self._row_starts[: len(values) + 1])
        return sparse.csr_array(parts, shape=(len(values), self.n_effects))

    def runs(self) -> list[slice]:
        """The rows in runs, so that no second matrix of the design's size is needed."""
        return [slice(start, start + _ROWS_AT_ONCE) for start in range(0, len(self.columns), _ROWS_AT_ONCE)]

    def owners(self, clusters: np.ndarray) -> np.ndarray:
        """Each effect's cluster, from each row's."""
        found = np.empty(self.n_effects, dtype=clusters.dtype)
        found[self.columns] = clusters[:, None]
        return found

    def tail_of(self, entries: np.ndarray) -> np.ndarray:
        return entries[self.layout[0][-1] :].reshape((self.n_tail, self.n_tail), order="F")


class Factor:
    def __init__(self, coupling: Coupling, loadings: np.ndarray, weights: np.ndarray) -> None:
        self.coupling, self._loadings = coupling, loadings
        self._entries = _eliminate(coupling.positions, loadings, weights, *coupling.layout)
        with blas_threads_for(coupling.n_tail**3):
            self._tail = linalg.cholesky(
                coupling.tail_of(self._entries), True, overwrite_a=True, check_finite=False
            )
        self.log_pivots = np.log(np.append(self._entries[coupling.layout[0][:-1]], np.diag(self._tail) ** 2))
        self.log_determinant = self.log_pivots.sum()

    def solve(self, right: np.ndarray) -> np.ndarray:
        """The inverse times `right`, which may be overwritten."""
        solved, lead = np.ascontiguousarray(right.reshape(len(right), -1)), self.coupling.n_lead
        _substitute(self._entries, *self.coupling.layout[:2], solved, False)
        if self.coupling.n_tail:
            solved[lead:] = linalg.cho_solve((self._tail, True), solved[lead:], check_finite=False)
        _substitute(self._entries, *self.coupling.layout[:2], solved, True)
        return solved.reshape(right.shape)

    def _inverse(self) -> np.ndarray:
        inverse = np.zeros(len(self._entries))
        if self.coupling.n_tail:
            tail = self.coupling.tail_of(inverse)
            tail[:] = self._tail
            with blas_threads_for(len(tail) ** 3):
                tail[:] = linalg.lapack.dpotri(tail, lower=True, overwrite_c=True)[0]
        _invert_lead(self._entries, inverse, *self.coupling.layout)
        return inverse

    def solved_rows(self) -> np.ndarray:
        """U times the inverse, where U is not zero."""
        return _multiply_pairs(self._inverse(), self.coupling.positions, self._loadings)

    def covariances(self) -> list[np.ndarray]:
        """For each term, the inverse's block of each group."""
        inverse, found = self._inverse(), []
        for block in self.coupling.blocks:
            pairs = np.zeros((block.shape[1],) * 2, dtype=int)
            pairs[np.tri(len(pairs), dtype=bool)] = np.arange(len(pairs) * (len(pairs) + 1) // 2)
            positions = _pair_positions(block.astype(np.int32), *self.coupling.layout)
            found.append(inverse[positions[:, np.maximum(pairs, pairs.T)]])
        return found


@compiled
def _fill_in(
    indptr: np.ndarray, indices: np.ndarray, at_least: int, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """The factor's leading columns: `at_least` of them, and then until they get dense."""
    n = len(indptr) - 1
    starts, rows = np.zeros(n + 1, np.int64), np.empty(len(indices) + n, np.int32)
    seen, last_child, sibling = np.full(n, -1), np.full(n, -1), np.full(n, -1)
    for column in range(n):
        end = starts[column]
        if end + n > len(rows):
            rows = np.concatenate((rows, np.empty_like(rows)))
        candidates, child = indices[indptr[column] : indptr[column + 1]], last_child[column]
        while True:
            for row in candidates:
                if seen[row] != column:
                    seen[row], rows[end], end = column, row, end + 1
            if child < 0:
                break
            candidates, child = rows[starts[child] + 1 : starts[child + 1]], sibling[child]
        if column >= at_least and (10 * (end - starts[column]) > n - column or end > most):
            return starts[: column + 1], rows[: starts[column]].copy()
        rows[starts[column] : end].sort()
        starts[column + 1] = end
        if end > starts[column] + 1:
            parent = rows[starts[column] + 1]
            sibling[column], last_child[parent] = last_child[parent], column
    return starts, rows[: starts[n]].copy()


@compiled
def _position(row: int, column: int, indptr: np.ndarray, indices: np.ndarray, n_tail: int) -> int:
    lead = len(indptr) - 1
    if column >= lead:
        return indptr[lead] + (column - lead) * n_tail + row - lead
    low, high = indptr[column], indptr[column + 1] - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if indices[middle] < row else (low, middle)
    return low


@compiled
def _pair_positions(columns: np.ndarray, indptr: np.ndarray, indices: np.ndarray, n_tail: int) -> np.ndarray:
    n, width = columns.shape
    positions = np.empty((n, width * (width + 1) // 2), np.int32)
    for row in range(n):
        for a in range(width):
            for b in range(a + 1):
                low, high = min(columns[row, a], columns[row, b]), max(columns[row, a], columns[row, b])
                positions[row, a * (a + 1) // 2 + b] = _position(high, low, indptr, indices, n_tail)
    return positions


@compiled
def _eliminate(
    positions: np.ndarray,
    loadings: np.ndarray,
    weights: np.ndarray,
    indptr: np.ndarray,
    indices: np.ndarray,
    n_tail: int,
) -> np.ndarray:
    """The leading columns as L D L', with D in place of L's unit diagonal, and the tail's Schur complement."""
    entries = np.zeros(indptr[-1] + n_tail * n_tail)
    entries[indptr[-1] :: n_tail + 1] = 1
    for row in range(len(loadings)):
        for a in range(loadings.shape[1]):
            for b in range(a + 1):
                entries[positions[row, a * (a + 1) // 2 + b]] += (
                    weights[row] * loadings[row, a] * loadings[row, b]
                )
    lead = len(indptr) - 1
    for column in range(lead):
        start, stop = indptr[column], indptr[column + 1]
        entries[start] += 1
        for b in range(start + 1, stop):
            multiplier = entries[b] / entries[start]
            if indices[b] >= lead:
                first = _position(0, indices[b], indptr, indices, n_tail)
                for a in range(b, stop):
                    entries[np.uint64(first + indices[a])] -= multiplier * entries[np.uint64(a)]
            else:
                for a in range(b, stop):
                    entries[_position(indices[a], indices[b], indptr, indices, n_tail)] -= (
                        multiplier * entries[a]
                    )
            entries[b] = multiplier
    return entries


@compiled
def _substitute(
    entries: np.ndarray, indptr: np.ndarray, indices: np.ndarray, values: np.ndarray, backward: bool
) -> None:
    lead = len(indptr) - 1
    for turn in range(lead):
        column = lead - 1 - turn if backward else turn
        for at in range(indptr[column] + 1, indptr[column + 1]):
            target, source = (column, np.int64(indices[at])) if backward else (np.int64(indices[at]), column)
            for j in range(values.shape[1]):
                values[target, j] -= entries[at] * values[source, j]
        if not backward:
            for j in range(values.shape[1]):
                values[column, j] /= entries[indptr[column]]


@compiled
def _invert_lead(
    entries: np.ndarray, inverse: np.ndarray, indptr: np.ndarray, indices: np.ndarray, n_tail: int
) -> None:
    for column in range(len(indptr) - 2, -1, -1):
        start, stop = indptr[column], indptr[column + 1]
        inverse[start] = 1 / entries[start]
        for b in range(start + 1, stop):
            # In the tail, a column's entries follow each other and need no search.
            in_tail, diagonal = (
                indices[b] >= len(indptr) - 1,
                _position(indices[b], indices[b], indptr, indices, n_tail),
            )
            own, total = entries[b], inverse[diagonal] * entries[b]
            for a in range(b + 1, stop):
                at = (
                    diagonal + indices[a] - indices[b]
                    if in_tail
                    else _position(indices[a], indices[b], indptr, indices, n_tail)
                )
                known = inverse[np.uint64(at)]
                total += known * entries[np.uint64(a)]
                inverse[np.uint64(a)] -= known * own
            inverse[b] -= total
            inverse[start] -= inverse[b] * entries[b]


@compiled
def _multiply_pairs(inverse: np.ndarray, positions: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    solved = np.zeros_like(loadings)
    for row in range(len(loadings)):
        for a in range(loadings.shape[1]):
            for b in range(a + 1):
                entry = inverse[positions[row, a * (a + 1) // 2 + b]]
                solved[row, a] += entry * loadings[row, b]
                if a != b:
                    solved[row, b] += entry * loadings[row, a]
    return solved

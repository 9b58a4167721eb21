"""A linear mixed model whose terms all have the same groups. After one pass, the rows are not needed.

With a group's random columns written as QR, its part of M is what [X y] leaves outside Q, plus B'(I + AA')^-1 B,
where B = Q'[X y] and A is R times the factors. Groups with the same R, as in a trial with fixed visits, are pooled.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from panelproof.engines.python.sample import combine
from panelproof.estimators.common.in_python.problem import Problem, group_runs, group_starts
from panelproof.estimators.common.in_python.terms import Term, principal_axes
from panelproof.estimators.mixed.in_python.gaussian import Profiled
from panelproof.estimators.mixed.in_python.likelihood import compiled


class GaussianGrouped(Profiled):
    """Rows are sorted by group."""

    def __init__(self, problem: Problem, terms: Sequence[Term], reml: bool) -> None:
        super().__init__(problem, terms, reml)
        ends = np.cumsum([term.width for term in terms])
        self._spans = [slice(end - term.width, end) for term, end in zip(terms, ends, strict=True)]
        q, starts = ends[-1], group_starts(terms[0].sizes)
        blocks = [*(term.basis for term in terms), problem.basis, self._residuals[:, None]]
        width = sum(block.shape[1] for block in blocks)
        parts, within = np.zeros((len(starts) - 1, q, width)), np.zeros((width, width))
        for first, last in group_runs(starts, width):
            rows = slice(starts[first], starts[last])
            columns = np.hstack([block[rows] for block in blocks])
            _orthogonalise(
                columns, problem.weights[rows], starts[first : last + 1] - starts[first], parts[first:last]
            )
            within += columns.T @ columns
        self._within, self._projections = within[q:, q:], np.ascontiguousarray(parts[:, :, q:])
        self._patterns, self._roots = _distinct(parts[:, :, :q])
        self._pooled_groups = _pool(self._roots, self._patterns, self._projections)
        self._is_free = np.zeros((q, q), dtype=bool)
        for span in self._spans:
            self._is_free[span, span] = np.tri(span.stop - span.start)
        self._first_terms = self._turned_terms = terms
        self._turn = np.eye(q)

    def realign(self, params: np.ndarray) -> np.ndarray:
        self.terms, theta, _ = principal_axes(self.terms, params)
        return theta

    def _factor(self, params: np.ndarray) -> np.ndarray:
        """Of all the terms, on the axes that they had at first."""
        if self.terms is not self._turned_terms:
            self._turned_terms, self._turn = self.terms, np.zeros_like(self._turn)
            for span, first, term in zip(self._spans, self._first_terms, self.terms, strict=True):
                self._turn[span, span] = np.linalg.solve(first.transform, term.transform)
        factor = np.zeros_like(self._turn)
        factor[self._is_free] = params
        return self._turn @ factor

    def value(self, params: np.ndarray) -> float:
        return self._solve(params)[0]

    def _solve(self, params: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        log_determinant, whitened = _whiten(*self._pooled_groups, self._factor(params))
        between = whitened[2 * len(self._turn) :].reshape(len(self._within), -1)
        return *self._profile(self._within + between @ between.T, log_determinant), whitened

    def evaluate(self, params: np.ndarray) -> tuple[float, np.ndarray]:
        value, by_moments, whitened = self._solve(params)
        between = whitened[2 * len(self._turn) :]
        weighed = (by_moments @ between.reshape(len(between), -1)).reshape(between.shape)
        gradient = _gradient(whitened, weighed, self._pooled_groups[2])
        return value, (self._turn.T @ gradient)[self._is_free]

    def modes(self, params: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        self._solve(params)
        loadings = self._roots @ self._factor(params)
        covariances = np.linalg.inv(np.eye(len(self._turn)) + loadings.transpose(0, 2, 1) @ loadings)
        residuals = self._projections.reshape(-1, len(self._contrast)) @ (self._contrast / self.sigma)
        modes = _times_own(residuals.reshape(len(self._patterns), -1), loadings @ covariances, self._patterns)
        return [(modes[:, span], covariances[:, span, span].take(self._patterns, 0)) for span in self._spans]


def _distinct(roots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each group's pattern, and each pattern's R."""
    entries = (roots[:, a, b] for a, b in zip(*np.triu_indices(roots.shape[1]), strict=True))
    patterns = combine([pd.factorize(entry)[0] for entry in entries])
    members = np.empty(patterns.n, dtype=np.intp)
    members[patterns.codes] = np.arange(len(roots))
    return patterns.codes, roots[members]


def _pool(
    roots: np.ndarray, patterns: np.ndarray, projections: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fewer groups with the same cross-products: their R, their B, and how many groups each stands for.

    R and B come as columns x rows x groups, so that the kernels' inner loops run over the groups.
    """
    counts, cells = np.bincount(patterns), projections[0].size
    rare = np.flatnonzero((counts <= 2 * cells)[patterns])
    parts = [(patterns[rare], projections.take(rare, 0), np.ones(len(rare)))]
    for pattern in np.flatnonzero(counts > 2 * cells):
        stand_ins = np.linalg.qr(projections.compress(patterns == pattern, 0).reshape(-1, cells), mode="r")
        shares = np.full(cells, counts[pattern] / cells)
        parts.append(
            (np.full(cells, pattern), np.reshape(stand_ins, (cells, *projections.shape[1:])), shares)
        )
    kept, pooled, shares = map(np.concatenate, zip(*parts, strict=True))
    return np.ascontiguousarray(roots[kept].T), np.ascontiguousarray(pooled.T), shares


@compiled
def _orthogonalise(columns: np.ndarray, weights: np.ndarray, starts: np.ndarray, parts: np.ndarray) -> None:
    """Fill in each group's [R B], by Gram-Schmidt on the first columns. The weighted columns keep what is left."""
    width = columns.shape[1]
    for row in range(len(columns)):
        root = np.sqrt(weights[row])
        for j in range(width):
            columns[row, j] *= root
    for group in range(len(parts)):
        rows = range(starts[group], starts[group + 1])
        for a in range(parts.shape[1]):
            products, explained = parts[group, a], 0.0
            for row in rows:
                value = columns[row, a]
                for j in range(width):
                    products[j] += value * columns[row, j]
            for b in range(a):
                explained += parts[group, b, a] ** 2
                products[b] = 0
            squares = products[a]
            if squares <= 1e-24 * explained:
                products[:] = 0
                continue
            for row in rows:
                share = columns[row, a] / squares
                for j in range(width):
                    columns[row, j] -= share * products[j]
            products /= np.sqrt(squares)


@compiled
def _whiten(
    roots: np.ndarray, projections: np.ndarray, counts: np.ndarray, factor: np.ndarray
) -> tuple[float, np.ndarray]:
    """With LL' = I + AA' in each group: the sum of their log-determinants, and each L^-1 [R A B]."""
    width, q, groups = projections.shape
    whitened, lower = np.zeros((2 * q + width, q, groups)), np.zeros((q, q, groups))
    log_determinant = 0.0
    for a in range(q):
        for b in range(q):
            for c in range(a, q):
                _add_multiple(whitened[q + b, a], roots[c, a], factor[c, b])
    for a in range(q):
        lower[a, a] = 1
        for b in range(a + 1):
            entry = lower[a, b]
            for c in range(q):
                _add_products(entry, whitened[q + c, a], whitened[q + c, b], 1.0)
            for c in range(b):
                _add_products(entry, lower[a, c], lower[b, c], -1.0)
            # The diagonal is kept as its reciprocal.
            for group in range(groups):
                if a == b:
                    log_determinant += counts[group] * np.log(entry[group])
                    entry[group] = 1 / np.sqrt(entry[group])
                else:
                    entry[group] *= lower[b, b, group]
    for j in range(len(whitened)):
        for a in range(q):
            entry, reciprocals = whitened[j, a], lower[a, a]
            if j < q or j >= 2 * q:
                _add_multiple(entry, roots[j, a] if j < q else projections[j - 2 * q, a], 1.0)
            for b in range(a):
                _add_products(entry, lower[a, b], whitened[j, b], -1.0)
            for group in range(groups):
                entry[group] *= reciprocals[group]
    return log_determinant, whitened


@compiled
def _gradient(whitened: np.ndarray, weighed: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """In the factor. `weighed` is the whitened B times twice the value's derivative in M."""
    q, groups = whitened.shape[1:]
    gradient = np.zeros((q, q))
    for row in range(q):
        for other in range(q):
            weights = counts.copy() if row == other else np.zeros(groups)
            for j in range(len(weighed)):
                _add_products(weights, weighed[j, row], whitened[2 * q + j, other], -1.0)
            for a in range(q):
                for b in range(q):
                    left, right, total = whitened[a, row], whitened[q + b, other], 0.0
                    for group in range(groups):
                        total += left[group] * weights[group] * right[group]
                    gradient[a, b] += total
    return gradient


@compiled
def _times_own(vectors: np.ndarray, matrices: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """Each group's vector times its pattern's matrix."""
    products = np.zeros_like(vectors)
    for group, a, b in np.ndindex(len(vectors), vectors.shape[1], vectors.shape[1]):
        products[group, b] += vectors[group, a] * matrices[patterns[group], a, b]
    return products


@compiled
def _add_multiple(totals: np.ndarray, values: np.ndarray, multiple: float) -> None:
    for at in range(len(totals)):
        totals[at] += multiple * values[at]


@compiled
def _add_products(totals: np.ndarray, first: np.ndarray, second: np.ndarray, sign: float) -> None:
    for at in range(len(totals)):
        totals[at] += sign * first[at] * second[at]

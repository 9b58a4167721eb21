"""A linear mixed model whose terms all have the same groups. After one pass, the rows are not needed.

With a group's random columns written as QR, its part of M is what [X y] leaves outside Q, plus B'(I + AA')^-1 B,
where B = Q'[X y] and A is R times the factors. Groups with the same R, as in a trial with fixed visits, are pooled.
"""

from collections.abc import Sequence

import numpy as np

from panelproof.estimators.common.in_python.problem import Problem, group_starts
from panelproof.estimators.common.in_python.terms import Term, principal_axes
from panelproof.estimators.mixed.in_python.gaussian import Profiled
from panelproof.estimators.mixed.in_python.likelihood import compiled


class GaussianGrouped(Profiled):
    def __init__(self, problem: Problem, terms: Sequence[Term], reml: bool) -> None:
        super().__init__(problem, terms, reml)
        order, scale = np.argsort(terms[0].codes, kind="stable"), np.sqrt(problem.weights)
        columns = np.vstack([*(term.basis.T for term in terms), problem.basis.T, self._residuals]) * scale
        columns = np.ascontiguousarray(columns.take(order, axis=1))
        ends = np.cumsum([term.width for term in terms])
        q, self._spans = (
            ends[-1],
            [slice(end - term.width, end) for term, end in zip(terms, ends, strict=True)],
        )
        parts = _orthogonalise(columns, group_starts(terms[0].sizes), q)
        self._within, self._projections = columns[q:] @ columns[q:].T, parts[:, :, q:]
        flat = np.ascontiguousarray(parts[:, :, :q]).reshape(len(parts), -1)
        _, first, self._patterns = np.unique(flat.view(f"V{8 * q * q}")[:, 0], True, True)
        self._roots = parts[first, :, :q]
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

    def evaluate(self, params: np.ndarray) -> tuple[float, np.ndarray]:
        roots, projections, counts = self._pooled_groups
        log_determinant, whitened = _whiten(roots, projections, counts, self._factor(params))
        q = roots.shape[1]
        between = whitened[:, 2 * q :]
        value, by_moments = self._profile(self._within + between.T @ between, log_determinant)
        gradient = _gradient(whitened, between @ by_moments, counts)
        return value, (self._turn.T @ gradient)[self._is_free]

    def modes(self, params: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        self.evaluate(params)
        loadings = self._roots @ self._factor(params)
        covariances = np.linalg.inv(np.eye(len(self._turn)) + loadings.transpose(0, 2, 1) @ loadings)
        residuals = np.einsum("gaj,j->ga", self._projections, self._contrast) / self.sigma
        modes = np.einsum("gab,ga->gb", (loadings @ covariances)[self._patterns], residuals)
        return [(modes[:, span], covariances[:, span, span][self._patterns]) for span in self._spans]


def _pool(
    roots: np.ndarray, patterns: np.ndarray, projections: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fewer groups with the same cross-products: their R, their B, and how many groups each stands for."""
    counts, cells = np.bincount(patterns), projections[0].size
    is_rare = counts[patterns] <= 2 * cells
    parts = [(patterns[is_rare], projections[is_rare], np.ones(is_rare.sum()))]
    for pattern in np.flatnonzero(counts > 2 * cells):
        stand_ins = np.linalg.qr(projections[patterns == pattern].reshape(-1, cells), mode="r")
        shares = np.full(cells, counts[pattern] / cells)
        parts.append(
            (np.full(cells, pattern), np.reshape(stand_ins, (cells, *projections.shape[1:])), shares)
        )
    kept, pooled, shares = map(np.concatenate, zip(*parts, strict=True))
    return np.ascontiguousarray(roots[kept]), np.ascontiguousarray(pooled), shares


@compiled
def _orthogonalise(columns: np.ndarray, starts: np.ndarray, q: int) -> np.ndarray:
    """Each group's [R B], by Gram-Schmidt on the first `q` of these transposed columns, which keep what is left."""
    parts = np.zeros((len(starts) - 1, q, len(columns)))
    for group in range(len(parts)):
        rows = range(starts[group], starts[group + 1])
        for a in range(q):
            squares, explained = 0.0, 0.0
            for row in rows:
                squares += columns[a, row] ** 2
            for b in range(a):
                explained += parts[group, b, a] ** 2
            if squares <= 1e-24 * explained:
                continue
            parts[group, a, a] = norm = np.sqrt(squares)
            for j in range(a + 1, len(columns)):
                product = 0.0
                for row in rows:
                    product += columns[a, row] * columns[j, row]
                parts[group, a, j] = product / norm
                for row in rows:
                    columns[j, row] -= product / squares * columns[a, row]
    return parts


@compiled
def _whiten(
    roots: np.ndarray, projections: np.ndarray, counts: np.ndarray, factor: np.ndarray
) -> tuple[float, np.ndarray]:
    """With LL' = I + AA' in each group: the sum of their log-determinants, and each L^-1 [R A B], stacked."""
    groups, q, width = projections.shape
    whitened = np.empty((groups * q, 2 * q + width))
    loadings, lower, log_determinant = np.empty((q, q)), np.empty((q, q)), 0.0
    for group in range(groups):
        for a in range(q):
            row = group * q + a
            for b in range(q):
                total = 0.0
                for c in range(a, q):
                    total += roots[group, a, c] * factor[c, b]
                whitened[row, b], whitened[row, q + b], loadings[a, b] = roots[group, a, b], total, total
            for j in range(width):
                whitened[row, 2 * q + j] = projections[group, a, j]
            for b in range(a + 1):
                total = 1.0 if a == b else 0.0
                for c in range(q):
                    total += loadings[a, c] * loadings[b, c]
                for c in range(b):
                    total -= lower[a, c] * lower[b, c]
                lower[a, b] = np.sqrt(total) if a == b else total / lower[b, b]
            for j in range(2 * q + width):
                total = whitened[row, j]
                for b in range(a):
                    total -= lower[a, b] * whitened[group * q + b, j]
                whitened[row, j] = total / lower[a, a]
            log_determinant += 2 * counts[group] * np.log(lower[a, a])
    return log_determinant, whitened


@compiled
def _gradient(whitened: np.ndarray, weighed: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """In the factor. `weighed` is the whitened B times twice the value's derivative in M."""
    q = len(whitened) // len(counts)
    gradient = np.zeros((q, q))
    for group in range(len(counts)):
        for row in range(group * q, group * q + q):
            for other in range(group * q, group * q + q):
                weight = counts[group] if row == other else 0.0
                for j in range(weighed.shape[1]):
                    weight -= weighed[row, j] * whitened[other, 2 * q + j]
                for a in range(q):
                    for b in range(q):
                        gradient[a, b] += whitened[row, a] * weight * whitened[other, q + b]
    return gradient

"""A linear mixed model with crossed random intercepts. After one pass, the rows are not needed.

[X y] is split into what the groups explain as fixed effects, and a remainder that no variance changes. The term with
most groups is then integrated out group by group, which leaves a dense system in the other terms' effects.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, sparse

from panelproof.engines.python.absorb import Absorber, dense_table, sparse_table
from panelproof.engines.python.kernels import dense_gram
from panelproof.engines.python.sample import is_nested
from panelproof.engines.threads import blas_threads_for
from panelproof.estimators.common.in_python.problem import Problem
from panelproof.estimators.common.in_python.separation import weighted_gram
from panelproof.estimators.common.in_python.terms import Term
from panelproof.estimators.mixed.in_python.gaussian import Profiled
from panelproof.estimators.mixed.in_python.likelihood import compiled

_MOST_OTHER_GROUPS = 1000


def are_crossed_intercepts(terms: Sequence[Term]) -> bool:
    """Nested terms, and many more groups, are quicker as a sparse system."""
    largest, *others = sorted((term.groups for term in terms), key=lambda groups: -groups.n)
    return (
        all(term.keys == [()] for term in terms)
        and sum(groups.n for groups in others) <= _MOST_OTHER_GROUPS
        and not any(is_nested(largest, groups) for groups in others)
    )


class GaussianCrossed(Profiled):
    def __init__(self, problem: Problem, terms: Sequence[Term], reml: bool) -> None:
        super().__init__(problem, terms, reml)
        self._lead = int(np.argmax([len(term.sizes) for term in terms]))
        others = [term.groups for term in terms]
        lead, weights = others.pop(self._lead), problem.weights
        self._term_of = np.delete(np.arange(len(terms)), self._lead).repeat([groups.n for groups in others])

        columns = np.vstack([problem.basis.T, self._residuals]).copy().T
        of_lead, *of_others = Absorber([lead, *others], weights).remove(columns)
        self._remainder, self._levels = weighted_gram(columns, weights), np.vstack(of_others)
        self._totals = np.bincount(lead.codes, weights)
        self._shares = sparse.diags_array(1 / self._totals) @ sparse_table([lead], others, weights)
        self._transposed_shares = self._shares.T
        self._means = of_lead + self._shares @ self._levels
        # The products of the other terms' dummies, within the lead's groups.
        self._within = dense_table(others, others, weights) - dense_gram(self._shares, 1 / self._totals)
        self._within_scores = self._within @ self._levels
        root, pivots, rank, _ = linalg.lapack.dpstrf(self._within)
        self._root = np.triu(root[:rank])[:, np.argsort(pivots)]

    def value(self, params: np.ndarray) -> float:
        return self._solve(params)[0]

    def _solve(self, params: np.ndarray) -> tuple[float, np.ndarray]:
        inflation, sds = 1 + params[self._lead] ** 2 * self._totals, params[self._term_of][:, None]
        self._precisions = precisions = self._totals / inflation
        self._products = dense_gram(self._shares, 1 / precisions)
        self._products += self._within
        self._products *= sds
        system = self._products * sds.T
        system.flat[:: len(sds) + 1] += 1
        with blas_threads_for(len(sds) ** 3):
            self._factor, failed = linalg.lapack.dpotrf(system.T, overwrite_a=True, clean=False)
        if failed:
            return np.inf, np.empty(0)
        scores = self._within_scores + self._transposed_shares @ (self._means * precisions[:, None])
        self._shifts = linalg.lapack.dpotrs(self._factor, sds * scores)[0]
        self._gaps = self._means - self._shares @ (sds * self._shifts)
        # M as a sum of squares, since the shorter difference of two cancels where the effects are large.
        unexplained = np.vstack([self._root @ (self._levels - sds * self._shifts), self._shifts])
        moments = self._remainder + unexplained.T @ unexplained + weighted_gram(self._gaps, precisions)
        return self._profile(moments, np.log(inflation).sum() + 2 * np.log(self._factor.diagonal()).sum())

    def _invert(self, params: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse's lower triangle, and the variance that the other effects give each lead group's mean."""
        with blas_threads_for(len(self._factor) ** 3):
            inverse = linalg.lapack.dpotri(self._factor, overwrite_c=True)[0].T
        shares = self._shares
        loadings = shares.data * params[self._term_of][shares.indices]
        return inverse, _quadratic_forms(shares.indptr, shares.indices, loadings, inverse)

    def evaluate(self, params: np.ndarray) -> tuple[float, np.ndarray]:
        value, by_moments = self._solve(params)
        if np.isinf(value):
            return value, np.full(len(params), np.nan)
        (inverse, variances), precisions, sds = self._invert(params), self._precisions, params[self._term_of]
        squares = np.einsum("ij,ij->i", self._shifts @ by_moments, self._shifts)
        by_effect = _diagonal_of_product(inverse, self._products) - squares / np.where(sds == 0, 1, sds)
        gradient = np.bincount(self._term_of, by_effect, len(params))
        variances += np.einsum("ij,ij->i", self._gaps @ by_moments, self._gaps)
        gradient[self._lead] = params[self._lead] * (precisions.sum() - precisions**2 @ variances)
        return value, gradient

    def modes(self, params: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        self._solve(params)
        inverse, variances = self._invert(params)
        contrast, gains = self._contrast / self.sigma, params[self._lead] * self._precisions
        found = [
            (self._shifts[self._term_of == at] @ contrast, inverse.diagonal()[self._term_of == at])
            for at in range(len(params))
        ]
        found[self._lead] = (
            gains * (self._gaps @ contrast),
            self._precisions / self._totals + gains**2 * variances,
        )
        return [(modes[:, None], own[:, None, None]) for modes, own in found]


@compiled
def _quadratic_forms(
    starts: np.ndarray, columns: np.ndarray, values: np.ndarray, lower: np.ndarray
) -> np.ndarray:
    """z S z' for each sparse row z, from the lower triangle of S."""
    forms = np.empty(len(starts) - 1)
    for row in range(len(forms)):
        total = 0.0
        for a in range(starts[row], starts[row + 1]):
            first = np.uint32(columns[a])
            own = values[a] * lower[first, first] / 2
            for b in range(starts[row], a):
                second = np.uint32(columns[np.uint64(b)])
                own += values[np.uint64(b)] * lower[max(first, second), min(first, second)]
            total += values[a] * own
        forms[row] = 2 * total
    return forms


@compiled
def _diagonal_of_product(lower: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Of S times `other`, from the lower triangle of S."""
    diagonal = np.zeros(len(lower))
    for row in range(len(lower)):
        own = lower[row, row] * other[row, row]
        for column in range(row):
            own += lower[row, column] * other[column, row]
            diagonal[column] += lower[row, column] * other[row, column]
        diagonal[row] += own
    return diagonal

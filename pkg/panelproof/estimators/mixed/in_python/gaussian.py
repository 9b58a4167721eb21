"""Linear mixed models: the likelihood or REML criterion, with the coefficients and the residual profiled out.

With V the outcome's covariance over the residual variance, all of it follows from M = [X y]' V^-1 [X y] and
log |V| (Bates et al., 2015). The outcome enters as its least-squares residual, so that little cancels.
"""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, sparse

from panelproof.errors import EstimationError
from panelproof.estimators.common.in_python.problem import Problem, group_runs, group_starts
from panelproof.estimators.common.in_python.separation import weighted_gram
from panelproof.estimators.common.in_python.terms import Term, natural_scales, pack, principal_axes
from panelproof.estimators.mixed.in_python.factorisation import Factor
from panelproof.estimators.mixed.in_python.laplace import by_term, couple, loadings_of
from panelproof.estimators.mixed.in_python.likelihood import compiled
from panelproof.estimators.mixed.in_python.optimiser import Objective


class Profiled(Objective):
    """The parameters are the factors' entries. `coef`, `covariance` and `sigma` are those of the last evaluation."""

    def __init__(self, problem: Problem, terms: Sequence[Term], reml: bool) -> None:
        self.terms, self._reml = terms, reml
        n, p = problem.basis.shape
        outcome = problem.outcome - problem.offset
        self._pooled = outcome @ problem.basis / n
        self._residuals = outcome - problem.basis @ self._pooled
        if not self._residuals @ self._residuals > 1e-22 * n * (outcome @ outcome):
            raise EstimationError(
                "The regressors fit the outcome perfectly, so there are no errors to estimate."
            )
        self.residual_df = n - p * reml
        # The REML criterion depends on the columns' units, and is stated for the user's.
        self._constant = -reml * np.log(np.abs(np.diag(problem.transform))).sum()
        self._constant -= np.log(problem.weights).sum() / 2

    def _profile(self, moments: np.ndarray, log_determinant: float) -> tuple[float, np.ndarray]:
        """The value, and twice its derivative in M."""
        root, failed = linalg.lapack.dpotrf(moments)
        if failed:
            return np.inf, np.full(moments.shape, np.nan)
        whiten = linalg.lapack.dtrtri(root[:-1, :-1])[0]
        inverse, shift, squares = whiten @ whiten.T, whiten @ root[:-1, -1], root[-1, -1] ** 2
        self.sigma = float(np.sqrt(squares / self.residual_df))
        self.coef, self.covariance = self._pooled + shift, inverse * self.sigma**2
        self._contrast = np.append(-shift, 1)
        value = (
            log_determinant / 2
            + self.residual_df * (1 + np.log(2 * np.pi * self.sigma**2)) / 2
            + self._constant
        )
        by_moments = np.outer(self._contrast, self._contrast) / self.sigma**2
        if self._reml:
            value += np.log(np.diag(root)[:-1]).sum()
            by_moments[:-1, :-1] += inverse
        return value, by_moments

    def scales(self, params: np.ndarray) -> np.ndarray:
        return natural_scales(self.terms, params, 1.0)


class GaussianIntercept(Profiled):
    """One random intercept, on rows sorted by group. After one pass, only the groups' means are needed."""

    def __init__(self, problem: Problem, terms: Sequence[Term], reml: bool) -> None:
        super().__init__(problem, terms, reml)
        (term,), width = terms, problem.basis.shape[1] + 1
        starts = group_starts(term.sizes)
        self._totals = totals = np.bincount(term.codes, problem.weights)
        averages = sparse.csr_array((problem.weights / totals[term.codes], np.arange(starts[-1]), starts))
        self._means = np.column_stack([averages @ problem.basis, averages @ self._residuals])
        self._within = np.zeros((width, width))
        for first, last in group_runs(starts, width):
            rows = slice(starts[first], starts[last])
            centred = (
                np.column_stack([problem.basis[rows], self._residuals[rows]]) - self._means[term.codes[rows]]
            )
            self._within += weighted_gram(centred, problem.weights[rows])
        self._sizes, self._repeats = np.unique(totals, return_counts=True)
        members = (self._means[totals == size] for size in self._sizes)
        # Groups of one size share a weight. That saves work only while the sizes are few.
        few = len(self._sizes) * width < len(term.sizes)
        self._by_size = np.array([means.T @ means for means in members]) if few else None

    def _between(self, weights: np.ndarray) -> np.ndarray:
        if self._by_size is not None:
            return np.einsum("s,sij->ij", weights, self._by_size)
        return weighted_gram(self._means, weights[np.searchsorted(self._sizes, self._totals)])

    def evaluate(self, params: np.ndarray) -> tuple[float, np.ndarray]:
        inflation = 1 + params[0] ** 2 * self._sizes
        weights = self._sizes / inflation
        value, by_moments = self._profile(
            self._within + self._between(weights), self._repeats @ np.log(inflation)
        )
        return value, params * (self._repeats @ weights - (by_moments * self._between(weights**2)).sum())

    def modes(self, params: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        self.evaluate(params)
        sizes = self._totals
        variances = 1 / (1 + params[0] ** 2 * sizes)
        modes = params[0] * sizes * variances * (self._means @ self._contrast) / self.sigma
        return [(modes[:, None], variances[:, None, None])]


class GaussianSparse(Profiled):
    def __init__(self, problem: Problem, terms: Sequence[Term], reml: bool) -> None:
        super().__init__(problem, terms, reml)
        self._coupling = couple(terms)
        self._basis, self._weights = problem.basis, problem.weights

    def realign(self, params: np.ndarray) -> np.ndarray:
        self.terms, theta, _ = principal_axes(self.terms, params)
        return theta

    def value(self, params: np.ndarray) -> float:
        """The gradient needs the factor's inverse, which is most of the work."""
        return self._solve(params)[0]

    def _solve(self, params: np.ndarray) -> tuple[float, np.ndarray]:
        coupling, loadings = self._coupling, loadings_of(self.terms, params)
        self._shifts = np.zeros((coupling.n_effects, self._basis.shape[1] + 1))
        try:
            self._factor = Factor(coupling, loadings, self._weights)
        except np.linalg.LinAlgError:
            return np.inf, np.empty(0)
        rows = (self._basis, self._residuals, self._weights, coupling.columns, loadings)
        _add_scores(*rows, self._shifts)
        self._shifts = shifts = self._factor.solve(self._shifts)
        self._sums, designs = np.zeros_like(shifts), np.hstack([term.basis for term in self.terms])
        # M as a sum of squares, since the shorter difference of two cancels where the effects are large.
        moments = shifts.T @ shifts
        for run in coupling.runs():
            excess = _excess(*rows, designs, shifts, self._sums, run.start, run.stop)
            moments += excess.T @ excess
        return self._profile(moments, self._factor.log_determinant)

    def evaluate(self, params: np.ndarray) -> tuple[float, np.ndarray]:
        value, by_moments = self._solve(params)
        if np.isinf(value):
            return value, np.full(len(params), np.nan)
        coupling, shifts, sums = self._coupling, self._shifts, self._sums
        gradient = by_term(self.terms, self._factor.solved_rows() * self._weights[:, None])
        for part, block in zip(gradient, coupling.blocks, strict=True):
            for a, b in zip(*np.tril_indices(len(part)), strict=True):
                of_a, of_b = (slice(block[0, at], block[-1, at] + 1, len(part)) for at in (a, b))
                part[a, b] += (sums[of_a].T @ shifts[of_b] * by_moments).sum()
        return value, pack(gradient)

    def modes(self, params: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        self._solve(params)
        modes = self._shifts @ self._contrast / self.sigma
        return list(
            zip([modes[block] for block in self._coupling.blocks], self._factor.covariances(), strict=True)
        )


@compiled
def _add_scores(
    basis: np.ndarray,
    residuals: np.ndarray,
    weights: np.ndarray,
    effects: np.ndarray,
    loadings: np.ndarray,
    scores: np.ndarray,
) -> None:
    """U'W[X y]."""
    p = basis.shape[1]
    for row in range(len(basis)):
        for a in range(effects.shape[1]):
            effect, loading = np.uint32(effects[row, a]), weights[row] * loadings[row, a]
            for j in range(p):
                scores[effect, j] += loading * basis[row, j]
            scores[effect, p] += loading * residuals[row]


@compiled
def _excess(
    basis: np.ndarray,
    residuals: np.ndarray,
    weights: np.ndarray,
    effects: np.ndarray,
    loadings: np.ndarray,
    designs: np.ndarray,
    shifts: np.ndarray,
    sums: np.ndarray,
    start: int,
    stop: int,
) -> np.ndarray:
    """Those rows of U shifts - [X y], times the roots of their weights. Z'W times them is added to `sums`."""
    p, stop = basis.shape[1], min(stop, len(basis))
    excess = np.empty((stop - start, p + 1))
    for at in range(stop - start):
        row = np.uint64(start + at)
        for j in range(p):
            excess[at, j] = -basis[row, j]
        excess[at, p] = -residuals[row]
        for a in range(effects.shape[1]):
            effect, loading = np.uint32(effects[row, a]), loadings[row, a]
            for j in range(p + 1):
                excess[at, j] += loading * shifts[effect, j]
        for a in range(effects.shape[1]):
            effect, design = np.uint32(effects[row, a]), weights[row] * designs[row, a]
            for j in range(p + 1):
                sums[effect, j] += design * excess[at, j]
        root = np.sqrt(weights[row])
        for j in range(p + 1):
            excess[at, j] *= root
    return excess

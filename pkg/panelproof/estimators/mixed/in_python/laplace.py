"""The Laplace approximation with any random effects, and its exact gradient (Bates et al., 2015, for the model)."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from panelproof.estimators.common.in_python.problem import Problem
from panelproof.estimators.common.in_python.separation import weighted_gram
from panelproof.estimators.common.in_python.terms import Term, natural_scales, pack, principal_axes, unpack
from panelproof.estimators.mixed.in_python.factorisation import Coupling, Factor
from panelproof.estimators.mixed.in_python.likelihood import Likelihood, Rows
from panelproof.estimators.mixed.in_python.optimiser import Objective, not_converged

_HOPELESS = 100.0  # the log-likelihood lost for each row and count


def couple(terms: Sequence[Term]) -> Coupling:
    return Coupling([term.codes for term in terms], [term.width for term in terms])


def loadings_of(terms: Sequence[Term], theta: np.ndarray) -> np.ndarray:
    return np.hstack([term.basis @ factor for term, factor in zip(terms, unpack(terms, theta), strict=True)])


def by_term(terms: Sequence[Term], by_loading: np.ndarray) -> list[np.ndarray]:
    """A gradient in the loadings, as one in each term's factor."""
    parts = np.split(by_loading, np.cumsum([term.width for term in terms])[:-1], axis=1)
    return [term.basis.T @ part for term, part in zip(terms, parts, strict=True)]


def find_modes(
    coupling: Coupling, loadings: np.ndarray, rows: Rows, fixed: np.ndarray, modes: np.ndarray
) -> tuple[np.ndarray, float, np.ndarray, Factor]:
    """From a start: the modes, the penalised log-likelihood, the rows' derivatives and the curvature's factor."""
    matrix = coupling.matrix(loadings)

    derivatives = np.empty((5, len(fixed)))

    def penalised(at: np.ndarray) -> float:
        return rows.derivatives(fixed + matrix @ at, derivatives)[0].sum() - at @ at / 2

    # The last modes can be a terrible start, if they belong to a wild trial point.
    if not (value := penalised(modes)) > -_HOPELESS * len(fixed) * (1 + rows.counts.mean()):
        modes = np.zeros_like(modes)
        value = penalised(modes)
    reach = np.inf
    for _ in range(400):
        factor = Factor(coupling, loadings, derivatives[2])
        # Convergence is quadratic, so after a step this short the error is at rounding level.
        if reach < 3e-6:
            return modes, value, derivatives, factor
        step = factor.solve(derivatives[1] @ matrix - modes)
        reach = np.abs(matrix @ step).max()
        if not np.isfinite(reach):
            break
        step /= max(1, reach / 10)
        for halvings in range(40):
            trial = penalised(modes + step)
            if trial >= value or reach < 0.1 * 2**halvings:
                break
            step /= 2
        modes, value = modes + step, trial
    raise np.linalg.LinAlgError("The conditional modes were not found.")


class Laplace(Objective):
    """The parameters are the coefficients, the factors' entries and any log(size)."""

    def __init__(self, problem: Problem, terms: Sequence[Term], likelihood: Likelihood) -> None:
        self.problem, self.terms, self.likelihood = problem, terms, likelihood
        self.n_fixed = problem.basis.shape[1]
        self._coupling = couple(terms)
        self._modes = np.zeros(self._coupling.n_effects)

    def _unpacked(self, params: np.ndarray) -> tuple[float, Rows, np.ndarray, np.ndarray]:
        """The log(size), the rows' likelihood, their loadings and their fixed predictor."""
        problem, log_size = self.problem, params[-1] if self.likelihood.has_size else 0.0
        rows, loadings = self.likelihood.rows(log_size), loadings_of(self.terms, params[self.n_fixed :])
        fixed = problem.basis @ params[: self.n_fixed] + problem.offset + self.likelihood.shift(log_size)
        return log_size, rows, loadings, fixed

    def evaluate(self, params: np.ndarray) -> tuple[float, np.ndarray]:
        problem, coupling, has_size = self.problem, self._coupling, self.likelihood.has_size
        log_size, rows, loadings, fixed = self._unpacked(params)
        self._last: tuple[Any, ...] = ()
        try:
            modes, value, derivatives, observed = find_modes(coupling, loadings, rows, fixed, self._modes)
            _, scores, curvatures, information, information_derivatives = derivatives
            expected = (
                Factor(coupling, loadings, information) if has_size or self.likelihood.is_probit else observed
            )
        except np.linalg.LinAlgError:
            self._modes = np.zeros_like(self._modes)
            return np.inf, np.full(len(params), np.nan)
        matrix, solved = coupling.matrix(loadings), expected.solved_rows()
        self._modes, self._last = modes, (loadings, information, expected)

        leverages = np.einsum("ij,ij->i", solved, loadings)
        by_row = scores - information_derivatives * leverages / 2
        # The determinant also changes because the modes move.
        adjoint = observed.solve(by_row @ matrix - modes)
        carried = matrix @ adjoint
        by_row -= curvatures * carried
        self._by_row = derivatives[0], by_row
        solved *= -information[:, None]
        for part in coupling.runs():
            at = coupling.columns[part]
            solved[part] += by_row[part, None] * modes[at] + scores[part, None] * adjoint[at]
        gradient = [by_row @ problem.basis, pack(by_term(self.terms, solved))]
        if has_size:
            by_size = self.likelihood.derivative_of_constants(log_size) - information @ (
                leverages / 2 + carried
            )
            by_size -= rows.sizes @ np.logaddexp(0, fixed + matrix @ modes)
            gradient.append([by_size - by_row.sum()])
        return expected.log_determinant / 2 - value, -np.concatenate(gradient)

    def by_cluster(self, params: np.ndarray, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.evaluate(params)
        logliks, gradient = self._by_row
        penalties = np.bincount(self._coupling.owners(clusters), self._modes**2 + self._last[2].log_pivots)
        return np.bincount(clusters, logliks) - penalties / 2, gradient

    def realign(self, params: np.ndarray) -> np.ndarray:
        p = self.n_fixed
        self.terms, theta, turns = principal_axes(self.terms, params[p:])
        for block, turn in zip(self._coupling.blocks, turns, strict=True):
            self._modes[block] = self._modes[block] @ turn
        return np.concatenate([params[:p], theta, params[p + len(theta) :]])

    def _conditional_information(self) -> np.ndarray:
        """About the coefficients at the last evaluation, with the weights held fixed."""
        (loadings, information, factor), coupling, basis = self._last, self._coupling, self.problem.basis
        shifts = factor.solve(coupling.matrix(loadings * information[:, None]).T @ basis)
        total = shifts.T @ shifts
        for rows in coupling.runs():
            total += weighted_gram(coupling.matrix(loadings, rows) @ shifts - basis[rows], information[rows])
        return total

    def fixed_block(self, params: np.ndarray, exact: bool) -> np.ndarray:
        if not np.isfinite(self.evaluate(params)[0]):
            raise not_converged()
        conditional = self._conditional_information()
        if not exact:
            return conditional
        # Differences are taken along directions of about one standard error, which all resolve equally well.
        root = np.linalg.cholesky(conditional)
        directions = np.zeros((self.n_fixed, len(params)))
        directions[:, : self.n_fixed] = np.linalg.inv(root)
        changes = np.array([self.along(params, 1e-3 * direction)[: self.n_fixed] for direction in directions])
        whitened = changes @ directions[:, : self.n_fixed].T / 1e-3
        return root @ (whitened + whitened.T) @ root.T / 2

    def scales(self, params: np.ndarray) -> np.ndarray:
        scales = natural_scales(self.terms, params[self.n_fixed :], self.likelihood.row_information)
        return np.append(scales, [1.0] * self.likelihood.has_size)

    def modes(self, params: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        self.evaluate(params)
        modes = [self._modes[block] for block in self._coupling.blocks]
        return list(zip(modes, self._last[2].covariances(), strict=True))

"""A mixed model's likelihood by adaptive quadrature, for any random effects but a single intercept."""

import itertools
from collections.abc import Sequence

import numpy as np

from panelproof.estimators.common.in_python.problem import Problem
from panelproof.estimators.common.in_python.terms import Term, pack, unpack
from panelproof.estimators.mixed.in_python.integrals import OneGrouping, Point, SeveralGroupings, TwoLevels
from panelproof.estimators.mixed.in_python.laplace import Laplace, by_term, couple
from panelproof.estimators.mixed.in_python.likelihood import Likelihood
from panelproof.estimators.mixed.in_python.optimiser import not_converged
from panelproof.estimators.mixed.levels import are_finest, are_on_grid
from panelproof.estimators.mixed.records import MAX_NODES

_MOST_CELLS = 3 * 10**7  # rows times nodes, which take about 3 GB


def most_points(terms: Sequence[Term]) -> int:
    """For each effect. With outer effects, the nodes of all rows are held at once, and otherwise a group's."""
    inner = list(itertools.compress(terms, are_finest([term.groups for term in terms])))
    held = inner[0].sizes.max() if len(inner) == len(terms) else inner[0].sizes.sum()
    return int((min(MAX_NODES, _MOST_CELLS / held) + 0.5) ** (1 / sum(term.width for term in inner)))


class Integrated(Laplace):
    """The conditional modes that it reports are the joint ones, as under the Laplace approximation."""

    # The value cannot judge a step that is about as short as the grid's error.
    trusted_step, trusted_rise, height_error = 1.0, 0.5, 0.5

    def __init__(self, problem: Problem, terms: Sequence[Term], likelihood: Likelihood, points: int) -> None:
        super().__init__(problem, terms, likelihood)
        groupings, widths = [term.groups for term in terms], [term.width for term in terms]
        is_finest = are_finest(groupings)
        self._is_inner = is_finest.repeat(widths)
        groups, width = groupings[is_finest.argmax()], int(self._is_inner.sum())
        if outer := list(itertools.compress(terms, ~is_finest)):
            kind = TwoLevels if are_on_grid(groupings, widths).all() else SeveralGroupings
            self._integral: OneGrouping = kind(groups, width, points, couple(outer))
        else:
            self._integral = OneGrouping(groups, width, points)

    def evaluate(self, params: np.ndarray) -> tuple[float, np.ndarray]:
        is_inner, theta = self._is_inner, params[self.n_fixed :]
        log_size, rows, loadings, fixed = self._unpacked(params)
        inner, outer = loadings[:, is_inner], loadings[:, ~is_inner]
        # On these axes the grid does not depend on the order, units or origins of the effects' columns.
        axes = np.linalg.eigh(inner.T @ inner)[1][:, ::-1]
        try:
            logliks, derivatives = self._integral.at(Point(rows, fixed, inner @ axes, outer))
        except (np.linalg.LinAlgError, RuntimeError):
            self._integral.forget_modes()
            return np.inf, np.full(len(params), np.nan)
        by_row, by_trials, by_loading = derivatives[:, 0], derivatives[:, 1], np.empty_like(loadings)
        by_inner, by_loading[:, ~is_inner] = np.hsplit(derivatives[:, 2:], [len(axes)])
        by_loading[:, is_inner], self._by_row = by_inner @ axes.T, (logliks, by_row)
        by_factor = map(_without_rotation, by_term(self.terms, by_loading), unpack(self.terms, theta))
        gradient = [by_row @ self.problem.basis, pack(list(by_factor))]
        if self.likelihood.has_size:
            by_size = self.likelihood.derivative_of_constants(log_size) + rows.sizes @ by_trials
            gradient.append([by_size - by_row.sum()])
        return -logliks.sum(), -np.concatenate(gradient)

    def hessian(self, params: np.ndarray, gradient: np.ndarray, exact: bool) -> np.ndarray:
        steps = np.diag(1e-4 * np.append(np.ones(self.n_fixed), self.scales(params)))
        changes = [self.along(params, s) if exact else self.evaluate(params + s)[1] - gradient for s in steps]
        if not np.isfinite(changes).all():
            raise not_converged()
        jacobian = np.array(changes) / steps.sum(axis=1, keepdims=True)
        return (jacobian + jacobian.T) / 2

    def by_cluster(self, params: np.ndarray, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.evaluate(params)
        return np.bincount(clusters, self._by_row[0]), self._by_row[1]

    def modes(self, params: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        return Laplace(self.problem, self.terms, self.likelihood).modes(params)


def _without_rotation(gradient: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """Turning a factor changes no covariance, so what the grid's error puts into that direction is taken out."""
    left, spreads, right = np.linalg.svd(factor)
    lower = np.tril(left.T @ gradient @ right.T)
    ratios = spreads / np.where(spreads > 0, spreads, 1)[:, None]
    return left @ (lower + np.triu(lower.T * ratios, 1)) @ right

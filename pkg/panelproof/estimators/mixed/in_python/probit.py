"""One random intercept under the probit link. The quadrature is that of `quadrature`, whose kernels need odds."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from panelproof.estimators.common.in_python.problem import Problem
from panelproof.estimators.common.in_python.terms import Term
from panelproof.estimators.mixed.in_python.laplace import Laplace
from panelproof.estimators.mixed.in_python.likelihood import Likelihood
from panelproof.estimators.mixed.in_python.quadrature import normal_rule


class ProbitIntercept(Laplace):
    def __init__(self, problem: Problem, terms: Sequence[Term], likelihood: Likelihood, points: int) -> None:
        super().__init__(problem, terms, likelihood)
        self._nodes, weights = normal_rule(points)
        self._log_weights = np.log(weights) + self._nodes**2 / 2

    def evaluate(self, params: np.ndarray) -> tuple[float, np.ndarray]:
        if not np.isfinite(super().evaluate(params)[0]):
            return np.inf, np.full(len(params), np.nan)
        problem, rows, (term,), modes = self.problem, self.likelihood.rows(0.0), self.terms, self._modes
        codes, sign = term.codes, term.basis[0, 0]
        sd, fixed = params[-1] * sign, problem.basis @ params[:-1] + problem.offset
        at_mode = rows.derivatives(fixed + sd * modes[codes], np.empty((5, len(codes))))
        score, curvature, information, d_information = (np.bincount(codes, part) for part in at_mode[1:])
        stiffness, variance = 1 / (1 + sd**2 * curvature), 1 / (1 + sd**2 * information)

        distances = np.outer(self._nodes, np.sqrt(variance))
        points, scratch = modes + distances, np.empty_like(at_mode)
        heights, row_scores = self._log_weights[:, None] - points**2 / 2, np.empty((len(points), len(codes)))
        for node, point in enumerate(points):
            logliks, row_scores[node] = rows.derivatives(fixed + sd * point[codes], scratch)[:2]
            heights[node] += np.bincount(codes, logliks)
        self._logliks = special.logsumexp(heights, axis=0) + np.log(variance) / 2
        shares, scores = (
            special.softmax(heights, axis=0),
            np.array([np.bincount(codes, s) for s in row_scores]),
        )

        # The nodes move with the mode and with the spread, which both move with the parameters.
        slopes = shares * (sd * scores - points)
        by_spread = 1 + (slopes * distances).sum(axis=0)
        by_information = -by_spread * sd**2 * variance / 2
        by_mode = (slopes.sum(axis=0) + by_information * sd * d_information) * stiffness
        self._row_gradient = (shares[:, codes] * row_scores).sum(axis=0)
        self._row_gradient += by_information[codes] * at_mode[4] - sd * by_mode[codes] * at_mode[2]
        by_sd = (shares * points * scores).sum() + by_mode @ (score - sd * modes * curvature)
        by_sd += by_information @ (d_information * modes) - sd * by_spread @ (information * variance)
        return -self._logliks.sum(), -np.append(self._row_gradient @ problem.basis, by_sd * sign)

    def by_cluster(self, params: np.ndarray, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.evaluate(params)
        return self._logliks, self._row_gradient

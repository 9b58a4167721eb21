"""One group's effects given its rows, for each draw of all the other parameters."""

import math
from typing import NamedTuple

import numpy as np
from scipy import special

from panelproof.estimators.bayes.in_python.likelihood import derivatives, pointwise
from panelproof.estimators.bayes.in_python.problem import Problem


class Group(NamedTuple):
    """Rows whose linear predictor is base + loadings @ e, with e standard normal beforehand."""

    rows: Problem
    base: np.ndarray  # draws x rows
    loadings: np.ndarray  # draws x rows x effects
    dispersion: np.ndarray  # draws x 1

    def without(self, row: int) -> "Group":
        others = np.delete(np.arange(self.base.shape[1]), row)
        return Group(self.rows.take(others), self.base[:, others], self.loadings[:, others], self.dispersion)

    def linear(self, e: np.ndarray) -> np.ndarray:
        return self.base + np.einsum("dre,de->dr", self.loadings, e)

    def log_joint(self, e: np.ndarray) -> np.ndarray:
        return pointwise(self.rows, self.linear(e), self.dispersion).sum(axis=1) - 0.5 * (e * e).sum(axis=1)

    def laplace(self, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The mode of e, and R with R R' the inverse of the curvature there."""
        mode, width = start.copy(), start.shape[1]
        for _ in range(100):
            score, weights = derivatives(self.rows, self.linear(mode), self.dispersion)
            curvature = np.eye(width) + np.einsum(
                "dre,drf->def", self.loadings * weights[..., None], self.loadings
            )
            gradient = np.einsum("dre,dr->de", self.loadings, score) - mode
            step = (
                gradient / curvature[:, 0]
                if width == 1
                else np.linalg.solve(curvature, gradient[..., None])[..., 0]
            )
            # Newton's step overshoots on a log or logit scale, so no row may move by more than 1.
            reach = np.abs(np.einsum("dre,de->dr", self.loadings, step)).max(axis=1, keepdims=True, initial=0)
            mode += step if self.rows.distribution.is_normal else step / np.maximum(reach, 1)
            if self.rows.distribution.is_normal or reach.max() < 0.01:
                break
        return mode, curvature**-0.5 if width == 1 else np.linalg.cholesky(np.linalg.inv(curvature))

    def log_evidence(self, start: np.ndarray) -> np.ndarray:
        """The rows' log likelihood with a single effect integrated out, by adaptive quadrature."""
        mode, root = self.laplace(start)
        nodes, weights = np.polynomial.hermite_e.hermegauss(1 if self.rows.distribution.is_normal else 11)
        terms = [
            self.log_joint(mode + root[:, 0] * node) + math.log(weight) + node * node / 2
            for node, weight in zip(nodes, weights, strict=True)
        ]
        return special.logsumexp(terms, axis=0) + np.log(root[:, 0, 0]) - math.log(2 * math.pi) / 2

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        """One e for each draw: exact if Gaussian, and else by Metropolis steps from Laplace's approximation."""
        shape = (len(self.base), self.loadings.shape[2])
        mode, root = self.laplace(np.zeros(shape))
        current = rng.standard_normal(shape)

        def place(standard: np.ndarray) -> np.ndarray:
            return mode + np.einsum("dab,db->da", root, standard)

        def log_ratio(standard: np.ndarray) -> np.ndarray:
            return self.log_joint(place(standard)) + 0.5 * (standard * standard).sum(axis=1)

        if not self.rows.distribution.is_normal:
            ratio = log_ratio(current)
            # Fresh proposals alternate with near ones, which can walk out along a long tail.
            for kept in (0.0, 0.7) * (6 + 2 * shape[1]):
                proposal = kept * current + math.sqrt(1 - kept**2) * rng.standard_normal(shape)
                proposed = log_ratio(proposal)
                accepted = proposed - ratio > -rng.standard_exponential(len(ratio))
                current[accepted], ratio[accepted] = proposal[accepted], proposed[accepted]
        return place(current)

"""A block's covariance matrix from unconstrained numbers: log standard deviations, then correlations."""

import math
from collections.abc import Sequence

import numpy as np

from panelproof.estimators.bayes.in_python.priors import Prior


class Covariance:
    """The Cholesky factor of the correlations is a unit triangle of sinh(x), with its rows normalised."""

    def __init__(self, n_groups: int, sds: Sequence[Prior], correlation: Prior) -> None:
        self.n_groups, self.sds, self.width = n_groups, sds, len(sds)
        self.lower, self._below = np.tril_indices(self.width), np.tril_indices(self.width, -1)
        self.size = len(self.lower[0])
        # The power of each row's length: from the LKJ density, the Jacobian and the groups' determinant.
        self._power = n_groups - (self.width + 2 * correlation.shape - 1)

    def root(self, x: np.ndarray) -> np.ndarray:
        if self.width == 1:
            return np.exp(x)[:, None]
        triangle, lengths = self._triangle(x)
        return triangle * (np.exp(x[: self.width]) / lengths)[:, None]

    def precision(self, x: np.ndarray) -> np.ndarray:
        """The lower triangle of the inverse, by rows."""
        if self.width == 1:
            return np.exp(-2 * x)
        inverse = np.linalg.inv(self.root(x))
        return (inverse.T @ inverse)[self.lower]

    def log_prior(self, x: np.ndarray, by_precision: np.ndarray, gradient: np.ndarray) -> float:
        """The prior of x, with the determinant in the effects' density.

        Writes its gradient, plus that of a function with the given gradient in `precision`.
        """
        value, width = 0.0, self.width
        for position, (prior, log_sd) in enumerate(zip(self.sds, x.tolist(), strict=False)):
            density, derivative = prior.on_log_scale(log_sd)
            value += density - self.n_groups * log_sd
            gradient[position] = derivative - self.n_groups
        if width == 1:
            gradient[0] -= 2 * math.exp(-2 * x[0]) * by_precision[0]
            return value
        triangle, lengths = self._triangle(x)
        factors = (np.exp(x[:width]) / lengths)[:, None]
        inverse = np.linalg.inv(triangle * factors)
        by_entry = np.zeros((width, width))
        by_entry[self.lower] = by_precision
        by_triangle = -factors * (inverse.T @ inverse @ (by_entry + by_entry.T) @ inverse.T)
        by_log_sd = (by_triangle * triangle).sum(axis=1)
        by_triangle += triangle * ((self._power - by_log_sd) / lengths**2)[:, None]
        gradient[:width] += by_log_sd
        stretch = np.cosh(x[width:])
        gradient[width:] = by_triangle[self._below] * stretch + np.tanh(x[width:])
        return value + self._power * np.log(lengths).sum() + np.log(stretch).sum()

    def _triangle(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        triangle = np.eye(self.width)
        triangle[self._below] = np.sinh(x[self.width :])
        return triangle, np.sqrt((triangle * triangle).sum(axis=1))

"""The effective clusters of a contrast or a joint test, which do not depend on how the model is coded."""

from typing import NamedTuple

import numpy as np

from panelproof.engines.python.kernels import group_sums
from panelproof.engines.python.rank import divide_by_triangle
from panelproof.errors import EstimationError


class Information(NamedTuple):
    """The information about the coefficients, as rows that each belong to a cluster."""

    rows: np.ndarray  # with orthonormal columns
    owners: np.ndarray  # each row's cluster, or `n_clusters` for a row that belongs to none
    n_clusters: int
    transform: np.ndarray  # from the coefficients of those columns to the reported ones

    @classmethod
    def of(
        cls, rows: np.ndarray, owners: np.ndarray, n_clusters: int, transform: np.ndarray
    ) -> "Information":
        """`rows` is overwritten."""
        return cls(
            rows,
            owners,
            n_clusters,
            transform @ divide_by_triangle(rows, np.linalg.cholesky(rows.T @ rows).T),
        )

    def sums(self, columns: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        """Clusters x columns."""
        return group_sums(columns, self.owners, self.n_clusters + 1, weights)[:-1]

    def effective(self, matrix: np.ndarray) -> float:
        """The degrees of freedom of the Wishart whose total variance is the sandwich's, for these restrictions.

        For one restriction it is the number of Carter, Schnepel and Steigerwald.
        """
        weights = (np.linalg.qr((matrix @ self.transform).T)[0].T @ self.rows.T).T
        traces, squares = np.zeros(self.n_clusters), 0.0
        for at, column in enumerate(weights.T):
            shares = self.sums(weights, column)
            traces += shares[:, at]
            squares += np.square(shares).sum()
        variance = float(squares + traces @ traces)
        return len(matrix) * (len(matrix) + 1) / max(variance, 1e-300)


def hotelling(df: float, restrictions: int) -> tuple[float, float]:
    """The factor on F and its denominator degrees of freedom, for a covariance that has `df`."""
    left = df - restrictions + 1
    if not left > 0:
        raise EstimationError(
            f"There are too few effective clusters to test {restrictions} restrictions. Test fewer at once."
        )
    return left / df, left

"""Swamy and Arora's variance components, for the Python engine and the audit."""

from typing import NamedTuple

import numpy as np

from panelproof.engines.python.kernels import group_sums
from panelproof.engines.python.least_squares import least_squares
from panelproof.engines.python.sample import Groups
from panelproof.errors import EstimationError


class Variances(NamedTuple):
    residual: float
    unit: float

    def shares(self, sizes: np.ndarray) -> np.ndarray:
        """Theta: the share of its mean that GLS takes from a unit of each size."""
        return 1 - np.sqrt(self.residual / (sizes * self.unit + self.residual))


def unit_means(columns: np.ndarray, units: Groups) -> np.ndarray:
    """Column-major. What rounding leaves of means that are all zero is removed."""
    means = np.asfortranarray(group_sums(columns, units.codes, units.n) / units.sizes[:, None])
    means[:, units.sizes @ means**2 <= 1e-24 * np.einsum("ij,ij->j", columns, columns)] = 0
    return means


def swamy_arora(columns: np.ndarray, means: np.ndarray, units: Groups, harmonic: bool = False) -> Variances:
    """From the regressors and then the outcome, and their `unit_means`.

    Unequal units are weighted as by Baltagi and Chang (1994), or else enter by the harmonic mean of their sizes.
    """
    within = least_squares(columns.copy("F"), [units], None, False)
    between = least_squares(means.copy("F"), [], None if harmonic else units.sizes.astype(float), False)
    within_df, between_df = len(columns) - units.n - len(within.coef), units.n - len(between.coef)
    if min(within_df, between_df) < 1 or within.sums["residual"] <= 1e-20 * within.sums["total"]:
        raise EstimationError(
            "Random effects need more units than regressors, and errors that vary within units. Drop terms."
        )
    residual, squares = within.sums["residual"] / within_df, between.sums["residual"]
    if harmonic:
        unit = squares / between_df - residual * np.mean(1 / units.sizes)
    else:
        leverages = np.square(between.basis).sum(axis=1)
        unit = (squares - between_df * residual) / (len(columns) - units.sizes @ leverages)
    return Variances(residual, max(float(unit), 0.0))

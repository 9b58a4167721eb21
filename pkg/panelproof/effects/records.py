"""What the engines are asked about averages over a fit's rows, and what they answer."""

from typing import NamedTuple

import numpy as np


class Scenario(NamedTuple):
    """A change to every row. Columns are positions in `BoundModel.columns`."""

    fixed: tuple[tuple[int, float], ...] = ()  # columns, and the number or code that each is set to
    raised: int | None = None  # a column that then rises by one


class Average(NamedTuple):
    """Of the prediction in a scenario or, given `along`, of its slope in that column."""

    scenario: Scenario
    along: int | None = None
    proportional: bool = False  # the slope is in the column's logarithm


class Question(NamedTuple):
    averages: tuple[Average, ...]
    groups: np.ndarray  # for each row used, the subgroup within which it is averaged
    shares: np.ndarray  # each row's weight, which sums to one in a subgroup
    link: str  # "identity" for the linear predictor itself
    logged: bool  # it is the prediction's logarithm that is averaged
    effects: str  # what becomes of random effects: "population", "zero" or "fitted"
    # By subgroup, what rows that are predicted perfectly add to an average prediction. `shares` leaves room for them.
    settled: np.ndarray | float = 0.0

    @property
    def n_groups(self) -> int:
        return int(self.groups.max()) + 1


class Answer(NamedTuple):
    """Each average in each subgroup, with the subgroups varying fastest."""

    values: np.ndarray  # from a posterior, with a first axis of draws
    gradient: np.ndarray  # in the coefficients and then, where they matter, the random effects' roots
    # With absorbed effects, rows x averages: how far each row's score moves the average through them.
    through_effects: np.ndarray | None = None
    bias: np.ndarray | float = 0.0  # from the noise in absorbed effects, and already taken out of the values


class Averaged(NamedTuple):
    """Averages or their comparisons, with their uncertainty."""

    values: np.ndarray
    jacobian: np.ndarray  # in the fit's coefficients
    vcov: np.ndarray
    identified: np.ndarray

    def combined(self, matrix: np.ndarray) -> "Averaged":
        jacobian = matrix @ self.jacobian
        # What cancels must be exactly zero, or it would bring in that coefficient's cautions.
        jacobian[np.abs(jacobian) <= 1e-12 * (np.abs(matrix) @ np.abs(self.jacobian))] = 0
        identified = np.abs(matrix) @ ~self.identified == 0
        return Averaged(self.values @ matrix.T, jacobian, matrix @ self.vcov @ matrix.T, identified)

    def mapped(self, values: np.ndarray, slopes: np.ndarray) -> "Averaged":
        """A function of each, given its values and its derivatives."""
        slopes = np.atleast_2d(slopes).mean(axis=0)
        vcov = self.vcov * np.outer(slopes, slopes)
        return Averaged(values, slopes[:, None] * self.jacobian, vcov, self.identified)

    def take(self, wanted: np.ndarray) -> "Averaged":
        vcov = self.vcov[np.ix_(wanted, wanted)]
        return Averaged(self.values[..., wanted], self.jacobian[wanted], vcov, self.identified[wanted])

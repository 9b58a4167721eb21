"""What the engines are asked about a staggered treatment, and what they answer."""

from typing import NamedTuple

import numpy as np

METHODS = ("callaway_santanna", "imputation", "sun_abraham", "twfe")
CONTROLS = ("not_yet", "never")
ADJUSTMENTS = ("doubly_robust", "weighting", "regression")
KINDS = ("ATT", "event", "cohort", "time")

MAX_GRID = 2 * 10**8  # units times periods
MAX_PERIODS = 1000
MAX_DUMMIES = 5000


class DidRequest(NamedTuple):
    method: str
    control: str
    adjustment: str
    anticipation: int
    analytic: bool
    first_event: float  # the window, whose ends may be infinite
    last_event: float
    bin_ends: bool
    balance: int | None
    equal_noise: bool = False  # the tests may assume that treated and control clusters are equally noisy


class Rollout(NamedTuple):
    """A cleaned panel as periods by units. Units stand in order of their cohorts, and the untreated last."""

    periods: np.ndarray
    onsets: np.ndarray  # each cohort's first treated period
    starts: np.ndarray  # its first position in `periods` that treatment, or its anticipation, can affect
    bounds: np.ndarray  # each cohort's first unit, the first untreated unit, and the number of units
    seen: np.ndarray
    outcome: np.ndarray  # zero where not seen
    covariates: np.ndarray  # one such array for each
    weights: np.ndarray  # of units
    clusters: np.ndarray | None  # of units, numbered from 0; None where each is its own

    @property
    def n_units(self) -> int:
        return int(self.bounds[-1])

    @property
    def n_clusters(self) -> int:
        return self.n_units if self.clusters is None else int(self.clusters.max()) + 1

    def members(self, cohort: int) -> slice:
        return slice(self.bounds[cohort], self.bounds[cohort + 1])

    def by_unit(self, of_cohorts: np.ndarray, of_untreated: float) -> np.ndarray:
        return np.repeat(np.append(of_cohorts, of_untreated), np.diff(self.bounds))


class DidEstimate(NamedTuple):
    """The ATT, and then the effects by event time, cohort and calendar time."""

    kinds: np.ndarray  # positions in KINDS
    places: np.ndarray  # each one's event time, onset or period
    coef: np.ndarray
    vcov: np.ndarray
    df: np.ndarray  # of the default tests
    analytic_errors: np.ndarray
    treated_clusters: np.ndarray  # effective numbers
    control_clusters: np.ndarray
    cells: np.ndarray  # cohorts by periods; NaN where there is no estimate
    no_overlap: np.ndarray  # the cells that covariates left without one
    collinear: tuple[int, ...]  # covariates
    versions: dict[str, str]
    package: str = ""  # the R package that estimated the cells
    own_summary: np.ndarray | None = None  # rows of position, estimate and error, as that package aggregates


class Decomposition(NamedTuple):
    """The two-way coefficient, and its two-by-two comparisons. A cohort is its number of untreated periods."""

    coefficient: float
    variance: float
    treated: np.ndarray
    control: np.ndarray
    estimates: np.ndarray
    weights: np.ndarray
    versions: dict[str, str]

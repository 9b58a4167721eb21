"""The numbers under audit, and what it takes to reproduce them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from panelproof.results.distributions import two_sided_p

EXACT = 1e-6  # of a standard error, for results that come from linear algebra alone
QUANTITIES = ("estimate", "std_error", "p_value")


class Numbers(NamedTuple):
    """What a refit gives for each claimed term."""

    coef: np.ndarray
    variances: np.ndarray
    df: Any  # one number, or one for each term
    nobs: int

    @property
    def se(self) -> np.ndarray:
        return np.sqrt(np.where(self.variances >= 0, self.variances, np.nan))

    @property
    def values(self) -> np.ndarray:
        """A row for each of `QUANTITIES`."""
        with np.errstate(all="ignore"):
            return np.array([self.coef, self.se, two_sided_p(self.coef / self.se, self.df)])


class Step(NamedTuple):
    """The numbers after one more of the source's conventions is adopted."""

    reason: str
    detail: str
    numbers: Numbers


@dataclass(frozen=True, eq=False)
class Claim:
    source: str  # such as "statsmodels OLS"
    terms: Sequence[str]
    values: np.ndarray  # a row for each of QUANTITIES; NaN where no p-value is claimed
    nobs: int | None
    tolerance: float = EXACT
    rounding: Any = field(default=0.0)  # how far each value may have been moved in printing it

    def misses(self, numbers: Numbers) -> np.ndarray:
        """For each value, whether these numbers fail to reproduce it."""
        (coef, se, p), rounding = self.values, np.broadcast_to(self.rounding, self.values.shape)
        # A standard error that is zero but for rounding is no yardstick, and may have come out as NaN.
        yardstick = np.fmax(numbers.se, 1e-3 * np.abs(numbers.coef))
        vanishes = np.abs(numbers.variances) <= 1e-6 * self.tolerance * yardstick**2
        slack = self.tolerance * yardstick
        with np.errstate(all="ignore"):
            t = np.abs(numbers.coef / numbers.se)
            room = 2 * (1 + t) * slack / numbers.se
            lowest, highest = (two_sided_p(end, numbers.df) for end in (t + room, np.maximum(t - room, 0)))
        holds = [
            np.abs(coef - numbers.coef) <= slack + rounding[0],
            (np.abs(se - numbers.se) <= slack + rounding[1]) | (vanishes & ~(se > 1e-3 * yardstick)),
            # A p-value that was computed as one less a probability has no digits below 1e-15.
            np.isnan(p)
            | vanishes
            | ((p >= lowest - rounding[2] - 1e-15) & (p <= highest + rounding[2] + 1e-15)),
        ]
        return ~np.array(holds)

    def holds(self, numbers: Numbers) -> bool:
        return self.nobs in (None, numbers.nobs) and not self.misses(numbers).any()

    def gaps(self, numbers: Numbers) -> np.ndarray:
        """Estimates' gaps in standard errors, standard errors' as a share, and p-values' as they are."""
        with np.errstate(all="ignore"):
            yardstick = np.fmax(numbers.se, 1e-3 * np.abs(numbers.coef))
            return np.abs(self.values - numbers.values) / [yardstick, yardstick, np.ones(len(yardstick))]


def claim_of(
    source: str, terms: Sequence[Any], values: Sequence[Any], nobs: Any, tolerance: float = EXACT
) -> Claim:
    """From a result's own estimates, standard errors and p-values, which are not rounded."""
    arrays = np.array([np.asarray(each, dtype=float).ravel() for each in values])
    return Claim(source, [str(term) for term in terms], arrays, int(nobs), tolerance)

"""The binomial, Poisson and negative binomial likelihood of a row, with its derivatives in the linear predictor.

A negative binomial of size s is a logistic model with y + s trials, once log s is taken off the predictor.
As in lme4, the Laplace approximation uses its expected information, and not the observed curvature.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy import special

from panelproof.results.families import Family, family_named

compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
inlined = njit(
    error_model="numpy", inline="always"
)  # a call that passes arrays costs more than a small group
LARGEST_EXPONENT = 300.0


class Rows(NamedTuple):
    """As the kernels take them."""

    counts: np.ndarray
    trials: np.ndarray  # zero for a Poisson row
    sizes: np.ndarray  # the negative binomial's size times the weight, and zero in other families
    # What is free of the predictor. With counts in the millions it cancels the rest to seven digits, so it
    # joins row by row, before any long sum.
    constants: np.ndarray

    def derivatives(self, linear: np.ndarray, out: np.ndarray) -> np.ndarray:
        """Fill `out`, 5 x rows: the log-likelihood, score, curvature, expected information and its derivative."""
        return _row_derivatives(self, linear, out)

    def take(self, rows: np.ndarray) -> "Rows":
        return type(self)(*(part[rows] for part in self))

    def on_grid(self, linear: np.ndarray) -> np.ndarray:
        """The log-likelihood, score and curvature, where each row has several predictors."""
        repeated = type(self)(*(part.repeat(linear.shape[1]) for part in self))
        return repeated.derivatives(linear.ravel(), np.empty((5, linear.size)))[:3].reshape(3, *linear.shape)


class ProbitRows(Rows):
    def derivatives(self, linear: np.ndarray, out: np.ndarray) -> np.ndarray:
        successes, failures = self.counts, self.trials - self.counts
        below, above = special.log_ndtr(linear), special.log_ndtr(-linear)
        density = -(linear**2 + np.log(2 * np.pi)) / 2
        up, down = np.exp(density - below), np.exp(density - above)
        out[0] = self.constants + successes * below + failures * above
        out[1] = successes * up - failures * down
        out[2] = successes * up * (up + linear) + failures * down * (down - linear)
        out[3] = self.trials * up * down
        out[4] = out[3] * (down - up - 2 * linear)
        return out


def with_link(family_name: str, link: str | None) -> Family:
    """The family, with that link as its only one."""
    family = family_named(family_name)
    return replace(family, links=(family.link(link),))


class Likelihood:
    """A count of weight w is, but for a constant, one with w times the count, the mean and any size."""

    def __init__(self, family: Family, outcome: np.ndarray, trials: np.ndarray) -> None:
        self.has_size, self.is_probit = family.has_size, family.link().name == "probit"
        self._counts = np.rint(outcome * trials) if family.has_trials else outcome * trials
        self._shift = 0.0 if family.has_trials or self.has_size or (trials == 1).all() else np.log(trials)
        self._weights, self._zeros = trials, np.zeros(len(outcome))
        self._trials = trials if family.has_trials else self._zeros
        mean = self._counts.mean()
        self.row_information = mean * (1 - mean / trials.mean()) if family.has_trials else mean
        if family.has_trials:
            self._constants = special.gammaln(trials + 1) - special.gammaln(trials - self._counts + 1)
            self._constants -= special.gammaln(self._counts + 1)
        else:
            self._constants = -trials * special.gammaln(outcome + 1) - self._counts * self._shift
        if self.has_size:
            self._values, self._places = np.unique(outcome, return_inverse=True)
            self._repeats = np.bincount(self._places, trials)

    def shift(self, log_size: float) -> np.ndarray | float:
        """What the predictor of `rows` has beyond the model's."""
        return self._shift - log_size

    def rows(self, log_size: float) -> Rows:
        if self.is_probit:
            return ProbitRows(self._counts, self._trials, self._zeros, self._constants)
        if not self.has_size:
            return Rows(self._counts, self._trials, self._zeros, self._constants)
        size = float(np.exp(log_size))
        constants = -special.betaln(self._values + 1, size) - np.log(self._values + size)
        sizes = size * self._weights
        return Rows(self._counts, self._counts + sizes, sizes, constants[self._places] * self._weights)

    def derivative_of_constants(self, log_size: float) -> float:
        """Their sum's derivative in log(size)."""
        size = np.exp(log_size)
        return size * self._repeats @ (special.digamma(self._values + size) - special.digamma(size))


@compiled
def cumulant(trials: float, odds: float) -> float:
    """The log-likelihood is count * linear less this. `odds` is exp(linear)."""
    return trials * np.log1p(odds) if trials > 0 else odds


@compiled
def mean_and_curvature(trials: float, odds: float) -> tuple[float, float]:
    if trials == 0:
        return odds, odds
    failure = 1 / (1 + odds)
    return trials * odds * failure, trials * odds * failure * failure


@compiled
def higher_derivatives(trials: float, size: float, odds: float) -> tuple[float, float, float, float]:
    """The curvature's derivative; the expected information, and its first two derivatives."""
    if trials == 0:
        return odds, odds, odds, odds
    failure = 1 / (1 + odds)
    success = odds * failure
    spread, skew = success * failure, failure - success
    if size > 0:
        return trials * spread * skew, size * success, size * spread, size * spread * skew
    return trials * spread * skew, trials * spread, trials * spread * skew, trials * spread * (1 - 6 * spread)


@compiled
def _row_derivatives(rows: Rows, linear: np.ndarray, out: np.ndarray) -> np.ndarray:
    counts, trials, sizes, constants = rows
    for row in range(len(linear)):
        odds = np.exp(min(linear[row], LARGEST_EXPONENT))
        mean, out[2, row] = mean_and_curvature(trials[row], odds)
        beyond = trials[row] * max(linear[row] - LARGEST_EXPONENT, 0)
        out[0, row] = counts[row] * linear[row] + constants[row] - cumulant(trials[row], odds) - beyond
        out[1, row] = counts[row] - mean
        _, out[3, row], out[4, row], _ = higher_derivatives(trials[row], sizes[row], odds)
    return out

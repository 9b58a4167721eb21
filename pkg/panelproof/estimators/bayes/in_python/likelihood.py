"""Each family's likelihood: summed with its derivatives for the sampler, and row by row for the checks."""

import math
from typing import Any

import numpy as np
from scipy import special

from panelproof.estimators.bayes.in_python.problem import Draws, Problem, linear_predictor


class Likelihood:
    """`log_dispersion` is the log of Gaussian sigma or of negative binomial theta."""

    def __init__(self, problem: Problem) -> None:
        self.family, self.outcome, self.trials = problem.distribution, problem.outcome, problem.trials
        self._counts, self._repeats = np.unique(self.outcome[self.outcome > 0], return_counts=True)

    def total(self, linear: np.ndarray, log_dispersion: float) -> tuple[float, np.ndarray, float]:
        """The log likelihood up to a constant, and its derivatives in the two arguments."""
        y = self.outcome
        if self.family.has_trials:
            softplus = _softplus(linear)
            return y @ linear - self.trials @ softplus, y - self.trials * np.exp(linear - softplus), 0.0
        if self.family.is_normal:
            score = (y - linear) * math.exp(-2 * log_dispersion)
            squares = score @ (y - linear)
            return -0.5 * squares - len(y) * log_dispersion, score, squares - len(y)
        if not self.family.has_size:
            mean = np.exp(linear)
            return y @ linear - mean.sum(), y - mean, 0.0
        theta, odds = math.exp(log_dispersion), linear - log_dispersion
        softplus = _softplus(odds)
        score = y - (y + theta) * np.exp(odds - softplus)
        value = y @ odds - (y + theta) @ softplus - self._repeats @ special.betaln(theta, self._counts)
        digammas = self._repeats @ (special.digamma(theta + self._counts) - special.digamma(theta))
        return value, score, theta * (digammas - softplus.sum()) - score.sum()

    def saturated(self) -> np.ndarray:
        """A linear predictor that nearly reproduces the outcome."""
        if self.family.has_trials:
            return special.logit((self.outcome + 0.5) / (self.trials + 1))
        return np.log(self.outcome + 0.5)


def _softplus(x: np.ndarray) -> np.ndarray:
    # Several times faster than logaddexp.
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def pointwise(problem: Problem, linear: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
    """The log likelihood with all constants, as draws x rows. `dispersion` broadcasts against `linear`."""
    y, trials, family = problem.outcome, problem.trials, problem.distribution
    if family.is_normal:
        return -0.5 * ((y - linear) / dispersion) ** 2 - np.log(dispersion * math.sqrt(2 * math.pi))
    if family.has_trials:
        ways = -np.log1p(trials) - special.betaln(y + 1, trials - y + 1)
        return ways + y * linear - trials * _softplus(linear)
    if not family.has_size:
        return y * linear - np.exp(linear) - special.gammaln(y + 1)
    counts, positions = np.unique(y, return_inverse=True)
    ways = -np.log(counts + dispersion) - special.betaln(dispersion, counts + 1)
    odds = linear - np.log(dispersion)
    return ways[..., positions] + y * odds - (y + dispersion) * _softplus(odds)


def log_likelihood(problem: Problem, draws: Draws) -> np.ndarray:
    """Draws x rows, given the drawn effects."""
    return pointwise(problem, linear_predictor(problem, draws), draws.dispersion[:, None])


def derivatives(problem: Problem, linear: np.ndarray, dispersion: Any) -> tuple[np.ndarray, np.ndarray]:
    """Each row's score in the linear predictor, and minus its second derivative."""
    y, family = problem.outcome, problem.distribution
    if family.is_normal:
        return (y - linear) / dispersion**2, np.ones_like(linear) / dispersion**2
    if family.has_trials:
        total, odds = problem.trials, linear
    elif family.has_size:
        total, odds = y + dispersion, linear - np.log(dispersion)
    else:
        return y - (mean := np.exp(linear)), mean
    expected = total * special.expit(odds)
    return y - expected, expected * special.expit(-odds)


def variance(problem: Problem, linear: np.ndarray, dispersion: np.ndarray) -> np.ndarray:
    family = problem.distribution
    # The logistic is symmetric, and its lower tail keeps its digits.
    means = family.link().invert(-np.abs(linear) if family.has_trials else linear)
    return family.variance(means, dispersion) * (dispersion**2 if family.is_normal else problem.trials)

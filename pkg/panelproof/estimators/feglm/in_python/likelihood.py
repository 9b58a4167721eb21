"""Each row's log-likelihood and its derivatives in the linear predictor, exact far into the tails.

A unit that a regressor all but separates has its effect decided there, and the bias correction depends on that.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from panelproof.results.families import NEGATIVE_BINOMIAL, PROBIT

_FURTHEST = {"logit": 300.0, "probit": 25.0, "log": 300.0}  # beyond these, weights would underflow


class Slopes(NamedTuple):
    score: np.ndarray
    curvature: np.ndarray  # the observed information
    information: np.ndarray  # the expected


@dataclass(frozen=True)
class Point:
    """The likelihood at one linear predictor, with a weight and a dispersion of one."""

    family: str
    link: str
    outcome: np.ndarray
    linear: np.ndarray
    size: float  # the negative binomial's

    @cached_property
    def bounded(self) -> np.ndarray:
        return self.linear.clip(-_FURTHEST[self.link], _FURTHEST[self.link])

    @cached_property
    def chances(self) -> tuple[np.ndarray, np.ndarray]:
        """Of a success and of a failure."""
        if self.link == "probit":
            tail, is_likely = special.ndtr(-np.abs(self.bounded)), self.bounded > 0
            return np.where(is_likely, 1 - tail, tail), np.where(is_likely, tail, 1 - tail)
        odds = np.exp(self.bounded)
        failure = 1 / (1 + odds)
        return odds * failure, failure

    @cached_property
    def means(self) -> np.ndarray:
        return np.exp(self.bounded) if self.link == "log" else self.chances[0]

    def kernel(self) -> np.ndarray:
        """The part of the log-likelihood that depends on the linear predictor."""
        if self.link == "logit":
            return self.outcome * self.bounded + np.log(self.chances[1])
        if self.link == "probit":
            return self.outcome * np.log(self.chances[0]) + (1 - self.outcome) * np.log(self.chances[1])
        if self.family == "gamma":
            return -self.outcome / self.means - self.bounded
        return NEGATIVE_BINOMIAL.quasi_likelihood(self.outcome, self.means, self.size)

    def slopes(self) -> Slopes:
        y, means = self.outcome, self.means
        if self.family == "gamma":
            return Slopes(y / means - 1, y / means, np.ones(len(y)))
        if self.family == "negative_binomial":
            share = self.size / (self.size + means)
            information = means * share
            return Slopes(
                (y - means) * share, information * (self.size + y) / (self.size + means), information
            )
        success, failure = self.chances
        if self.link == "logit":
            return Slopes(y * failure - (1 - y) * success, success * failure, success * failure)
        density = PROBIT.derivative(self.bounded, success)
        up, down = density / success, density / failure
        curvature = y * up * (up + self.bounded) + (1 - y) * down * (down - self.bounded)
        return Slopes(y * up - (1 - y) * down, curvature, up * down)

    def bias_terms(self) -> tuple[np.ndarray, np.ndarray]:
        """For a binomial mean F: the slopes of log F', and of the log of the score's factor F' / (F (1 - F))."""
        success, failure = self.chances
        if self.link == "logit":
            return failure - success, np.zeros(len(success))
        density = PROBIT.derivative(self.bounded, success)
        return -self.bounded, density / failure - density / success - self.bounded


def size_step(point: Point, weights: np.ndarray, counts: np.ndarray, shares: np.ndarray) -> float:
    """Newton's step in the log of the size, of one at most. `shares` is the weight of each distinct count."""
    size, total = point.size, point.size + point.means
    excess = (point.means - point.outcome) / total
    first = shares @ (special.digamma(counts + size) - special.digamma(size))
    first += weights @ (excess - np.log1p(point.means / size))
    second = shares @ (special.polygamma(1, counts + size) - special.polygamma(1, size))
    second += weights @ ((point.means / size - excess) / total)
    curvature = -(first + size * second)
    return float(np.clip(first / curvature, -1, 1) if curvature > 0 else np.sign(first))

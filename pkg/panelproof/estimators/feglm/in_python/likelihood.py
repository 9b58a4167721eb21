"""Each row's log-likelihood and its derivatives in the linear predictor, exact far into the tails.

A unit that a regressor all but separates has its effect decided there, and the bias correction depends on that.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from panelproof.results.families import CLOGLOG, NEGATIVE_BINOMIAL, PROBIT

# Beyond these, weights would underflow.
_RANGES = {
    "logit": (-300, 300),
    "probit": (-25, 25),
    "cloglog": (-300, 5.7),
    "log": (-300, 300),
    "inverse": (-np.inf, np.inf),
}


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
        return self.linear.clip(*_RANGES[self.link])

    @property
    def scale(self) -> np.ndarray | float:
        """What a step in the predictor is large or small beside. Under the inverse link it has units."""
        return self.linear if self.link == "inverse" else 1.0

    @cached_property
    def chances(self) -> tuple[np.ndarray, np.ndarray]:
        """Of a success and of a failure."""
        if self.link == "probit":
            tail, is_likely = special.ndtr(-np.abs(self.bounded)), self.bounded > 0
            return np.where(is_likely, 1 - tail, tail), np.where(is_likely, tail, 1 - tail)
        if self.link == "cloglog":
            return CLOGLOG.invert(self.bounded), np.exp(-np.exp(self.bounded))
        odds = np.exp(self.bounded)
        failure = 1 / (1 + odds)
        return odds * failure, failure

    @cached_property
    def means(self) -> np.ndarray:
        if self.link == "inverse":
            return 1 / self.linear
        return np.exp(self.bounded) if self.link == "log" else self.chances[0]

    @cached_property
    def density(self) -> np.ndarray:
        """The slope of the chance of a success."""
        if self.link == "logit":
            return self.chances[0] * self.chances[1]
        return (PROBIT if self.link == "probit" else CLOGLOG).derivative(self.bounded, self.means)

    @cached_property
    def bend(self) -> np.ndarray:
        """The slope of the log of that density."""
        if self.link == "logit":
            return self.chances[1] - self.chances[0]
        return -self.bounded if self.link == "probit" else -np.expm1(self.bounded)

    def density_curvature(self) -> np.ndarray:
        """The density's second derivative."""
        if self.link == "logit":
            return self.density * (self.bend**2 - 2 * self.density)
        return self.density * (self.bend**2 - (1 if self.link == "probit" else np.exp(self.bounded)))

    def drift(self) -> np.ndarray | float:
        """The slope of the log of the score's factor, which is the density over the variance."""
        if self.link == "logit":
            return 0.0
        return self.bend + self.density / self.chances[1] - self.density / self.chances[0]

    def kernel(self) -> np.ndarray:
        """The part of the log-likelihood that depends on the linear predictor."""
        if self.link == "logit":
            return self.outcome * self.bounded + np.log(self.chances[1])
        if self.family == "binomial":
            return self.outcome * np.log(self.chances[0]) + (1 - self.outcome) * np.log(self.chances[1])
        if self.link == "inverse":
            return np.log(self.linear) - self.outcome * self.linear
        if self.family == "gamma":
            return -self.outcome / self.means - self.bounded
        return NEGATIVE_BINOMIAL.quasi_likelihood(self.outcome, self.means, self.size)

    def slopes(self) -> Slopes:
        y, means = self.outcome, self.means
        if self.link == "inverse":
            return Slopes(means - y, means**2, means**2)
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
        up, down = self.density / success, self.density / failure
        curvature = y * up * (up - self.bend) + (1 - y) * down * (down + self.bend)
        return Slopes(y * up - (1 - y) * down, curvature, up * down)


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

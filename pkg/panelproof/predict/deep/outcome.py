"""From a network's score to a prediction: link(anchor + spread * score), in the target's own units.

The anchor is a regression on the target's own past. It carries the level of a persistent series, so
the network has only the departures from it to learn.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit, logit, xlogy

from panelproof.errors import DataError
from panelproof.predict.deep.encoding import Inputs
from panelproof.predict.inputs.targets import COUNT, YES_NO, TargetKind, short_of_certain
from panelproof.results.families import BINOMIAL, GAUSSIAN, POISSON, Family

# A log link is capped at this multiple of the largest training value.
HEADROOM = 20
# In units of one row. It only keeps collinear waves solvable.
RIDGE = 1e-2


def mean_loss(loss: str, actual: np.ndarray, predicted: np.ndarray) -> float:
    """Mean squared error, mean absolute error, mean Poisson deviance or log loss."""
    if loss == "log_loss":
        return float(-np.mean(np.log(1 - np.abs(actual - predicted))))
    if loss == "poisson":
        return float(2 * np.mean(xlogy(actual, actual / np.maximum(predicted, 1e-30)) - actual + predicted))
    return float(np.mean(np.abs(actual - predicted) ** (2 if loss == "squared" else 1)))


@dataclass(frozen=True)
class ResponseScale:
    loss: str
    log_link: bool
    centre: float
    scale: float
    ceiling: float
    intercept: float
    slopes: list[float]  # on the first feature's waves; empty where that is not the target's past
    spread: float = 1.0
    typical_loss: float = 1.0

    def scaled(self, actual: np.ndarray) -> np.ndarray:
        return (actual - self.centre) / self.scale

    def anchor(self, inputs: Inputs) -> np.ndarray:
        if not self.slopes:
            return np.full(len(inputs.seen), self.intercept)
        return self.intercept + (inputs.sequence[:, :, 0] * np.array(self.slopes)).sum(axis=1)

    def predict(self, scores: np.ndarray | float, inputs: Inputs) -> np.ndarray:
        linear = self.anchor(inputs) + self.spread * np.asarray(scores, dtype=float)
        if self.loss == "log_loss":
            return expit(linear.clip(-self.ceiling, self.ceiling))
        return self.centre + self.scale * (
            np.exp(np.minimum(linear, self.ceiling)) if self.log_link else linear
        )

    def steepness(self, predicted: np.ndarray) -> np.ndarray:
        """The derivative of a prediction by its linear predictor."""
        if self.loss == "log_loss":
            is_free = np.abs(logit(predicted)) < self.ceiling - 1e-6
            return np.where(is_free, predicted * (1 - predicted), 0)
        if not self.log_link:
            return np.full(len(predicted), self.scale)
        return np.where(predicted < self.scale * np.exp(self.ceiling), predicted, 0)


def settle_loss(loss: str, link: str, actual: np.ndarray, kind: TargetKind) -> tuple[str, bool]:
    """The loss that "auto" stands for, and whether predictions pass through a log link."""
    counts = kind is COUNT
    if loss == "log_loss" or (loss == "auto" and kind is YES_NO and link == "auto"):
        if kind is not YES_NO or link == "log":
            raise DataError(
                "loss='log_loss' needs a target of 0 and 1, and neither count=True nor link='log'."
            )
        return "log_loss", False
    if loss == "auto":
        loss = "poisson" if counts else "squared"
    reasons = {"count=True": counts, "loss='poisson'": loss == "poisson", "link='log'": link == "log"}
    asked = [reason for reason, holds in reasons.items() if holds]
    if asked and actual.min() < 0:
        raise DataError(f"{asked[0]} needs a target of 0 or more, but it goes down to {actual.min():g}.")
    return loss, bool(asked)


def fit_outcome(
    loss: str, log_link: bool, inputs: Inputs, actual: np.ndarray, anchored: bool
) -> ResponseScale:
    past = inputs.sequence[:, :, 0] if anchored else np.empty((len(actual), 0))
    design = np.column_stack([np.ones(len(actual)), past])
    if loss == "log_loss":
        return _fit_probability(design, inputs, actual)
    centre = 0.0 if log_link else float(actual.mean())
    scale = float(actual.mean() if log_link else actual.std()) or 1.0
    scaled = (actual - centre) / scale
    intercept, *slopes = _regress(design, scaled, POISSON if log_link else GAUSSIAN).tolist()
    ceiling = float(np.log(HEADROOM * max(scaled.max(), 1)))
    outcome = ResponseScale(loss, log_link, centre, scale, ceiling, intercept, slopes)
    fitted = outcome.scaled(outcome.predict(0.0, inputs))
    spread = np.sqrt(np.mean((scaled - fitted) ** 2) / (np.mean(fitted**2) if log_link else 1))
    return replace(
        outcome,
        spread=float(np.clip(spread, 1e-4, 1)),
        typical_loss=max(mean_loss(loss, scaled, fitted), 1e-8),
    )


def _fit_probability(design: np.ndarray, inputs: Inputs, actual: np.ndarray) -> ResponseScale:
    """The score is in log odds, up to those of half an event in one more row."""
    softened = short_of_certain(actual, len(actual))
    intercept, *slopes = _regress(design, softened, BINOMIAL).tolist()
    outcome = ResponseScale(
        "log_loss", False, 0.0, 1.0, float(np.log(2 * len(actual) + 1)), intercept, slopes
    )
    return replace(outcome, typical_loss=mean_loss("log_loss", actual, outcome.predict(0.0, inputs)))


def _regress(design: np.ndarray, scaled: np.ndarray, family: Family) -> np.ndarray:
    """Least squares, reweighted under a link. The sums avoid BLAS, whose order follows its threads."""
    penalty = RIDGE * np.diag(np.arange(design.shape[1]) > 0)

    def solve(weights: np.ndarray, response: np.ndarray) -> np.ndarray:
        weighted = design * weights[:, None]
        gram = np.einsum("ni,nj->ij", weighted, design)
        return np.linalg.solve(gram + penalty, np.einsum("ni,n->i", weighted, response))

    if family.is_normal:
        return solve(np.ones(len(scaled)), scaled)
    link = family.link()
    linear = link.apply((scaled + (0.5 if family.has_trials else 1)) / 2)
    for _ in range(25):
        mean, before = link.invert(linear), linear
        variance = family.variance(mean)
        coefficients = solve(variance, linear + scaled / variance - mean / variance)
        linear = np.clip(np.einsum("ni,i->n", design, coefficients), -20, 20)
        if np.abs(linear - before).max() < 1e-6:
            break
    return coefficients

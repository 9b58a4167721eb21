"""Averages after a binomial fit whose fixed effects each rest on few rows (Fernández-Val and Weidner, 2016).

The noise in the effects biases an average even at corrected slopes. The units whose outcome never changes belong in
it too, at their fitted chance of 0 or 1: to leave them out would select on the outcome.
"""

import numpy as np

from panelproof.effects.records import Answer
from panelproof.engines.python.sample import Sample
from panelproof.errors import UnsupportedError
from panelproof.estimators.common.fit import RegressionFit
from panelproof.estimators.common.in_python.problem import outcome_and_weights
from panelproof.estimators.common.prediction import Rows, linear_predictor
from panelproof.estimators.feglm.fit import SHORT_PANEL, FeglmFit
from panelproof.estimators.feglm.in_python.correction import effect_noise
from panelproof.estimators.feglm.in_python.likelihood import Point

# In simulations the bias that is left is about the correction times this, over the rows for each unit.
_NEXT_TERM = {"logit": 2, "probit": 3, "cloglog": 3}


def is_corrected(fit: RegressionFit, scale: str) -> bool:
    return (
        scale == "response" and isinstance(fit, FeglmFit) and (fit.is_bias_corrected or fit.glm.conditional)
    )


def averaged_rows(fit: RegressionFit, scale: str) -> np.ndarray:
    """A mask over the model's rows."""
    if not is_corrected(fit, scale):
        return fit.used
    usable = Sample(fit.model)
    with np.errstate(invalid="ignore"):
        outcome = outcome_and_weights(usable)[0]
    predicted = usable.used.copy()
    predicted[usable.used] = (outcome == 0) | (outcome == 1)
    return fit.used | predicted


class Incidental:
    def __init__(self, fit: RegressionFit, rows: Rows, logged: bool) -> None:
        assert isinstance(fit, FeglmFit)
        if fit.rows_per_level < SHORT_PANEL:
            raise UnsupportedError(
                f"With under {SHORT_PANEL} rows for each unit, its effect is too noisy for average probabilities. "
                "Report odds ratios with tidy(exponentiate=True), or use feols or gee."
            )
        if logged:
            raise UnsupportedError(
                "A unit that never has the outcome has a fitted chance of zero, and so no elasticity. "
                "Use effect='ratio' or effect='log_ratio'."
            )
        self.glm, self._outcome = fit.glm, outcome_and_weights(rows.sample)[0]
        self._share_left = _NEXT_TERM[fit.link] / fit.rows_per_level if fit.request.is_default else 0.0
        at_estimates = self._point(linear_predictor(rows, fit.parameters))
        self._noise = effect_noise(rows.sample, at_estimates, fit.glm.bandwidth)

    def own_bias(self, linear: np.ndarray, slope: np.ndarray | None) -> np.ndarray:
        """Of each row's chance or, given its predictor's `slope`, of that chance's slope, about the mean effects."""
        point = self._point(linear)
        first, second = point.density, point.density * point.bend
        if slope is not None:
            first, second = second * slope, point.density_curvature() * slope
        return first * self._noise.feedback + second * self._noise.variance / 2

    def corrected(self, answer: Answer, information: np.ndarray) -> Answer:
        """Less what comes from the bias of the effects themselves."""
        assert answer.through_effects is not None
        bias = (information * self._noise.expected_score) @ answer.through_effects
        return answer._replace(values=answer.values - bias, bias=answer.bias + bias)

    def allowance(self, answer: Answer) -> np.ndarray:
        """What a default covariance gains for the bias that is left, which more units do not shrink."""
        left = answer.bias * self._share_left
        return np.outer(left, left)

    def _point(self, linear: np.ndarray) -> Point:
        return Point("binomial", self.glm.link, self._outcome, linear, 1.0)

"""The uncertainty of absorbed fixed effects, as if they had been estimated as dummies.

The effects solve their own score equations. So they move with the coefficients, which changes an average's
gradient, and they have noise of their own, which is a weighted sum of the rows' scores.
"""

import numpy as np

from panelproof.effects.records import Answer
from panelproof.engines.python.absorb import Absorber
from panelproof.engines.python.design import fill_columns, plan_columns
from panelproof.engines.python.sample import Sample, is_nested
from panelproof.engines.python.sandwich import Scores, plain_meat, serial_meat, signed_clusterings
from panelproof.estimators.common.fit import RegressionFit
from panelproof.estimators.common.in_python.problem import outcome_and_weights
from panelproof.estimators.common.prediction import Rows, linear_predictor
from panelproof.estimators.linear.fit import LinearFit
from panelproof.estimators.linear.records import SERIAL
from panelproof.results.derived import delta_covariance
from panelproof.results.families import family_named, link_named


class Absorbed:
    def __init__(self, fit: RegressionFit, rows: Rows, everyone: Sample) -> None:
        """`everyone` is averaged over. It may have more than the fit's rows."""
        self.fit, self.rows, self._everyone = fit, rows, everyone
        sample, model = rows.sample, fit.model
        outcome, weights = outcome_and_weights(sample)
        means, slopes = link_named(fit.link).means_and_slopes(linear_predictor(rows, fit.parameters))
        size = getattr(fit, "size", None)
        precision = weights * slopes / family_named(fit.family).variance(means, size)
        self.information, self._scores = precision * slopes, precision * (outcome - means)
        if size is not None:
            self.information *= (size + outcome) / (size + means)  # the observed, as in the fit
        effects = sample.effects()
        self._absorber = Absorber(effects, self.information)
        self._clusters = [everyone.groups(by) for by in model.clusters]
        self._serial = fit if isinstance(fit, LinearFit) and fit.request.kind in SERIAL else None
        # The scores of such a cluster sum to zero, whatever noise its own effect has taken up.
        self._hidden = [
            effect
            for effect in effects
            if self._serial or any(is_nested(effect, sample.groups(by)) for by in model.clusters)
        ]
        self.hides_noise = bool(self._hidden)
        regressors = self._within(rows.design)
        if model.instruments:
            keys = [key for key in fit.keys if tuple(v for v, _ in key) in model.regressors.terms]
            keys += plan_columns(sample, model.instruments, absorbed_intercept=True)
            instruments, roots = self._within(fill_columns(sample, keys)), np.sqrt(self.information)[:, None]
            instruments /= np.linalg.norm(instruments, axis=0).clip(min=1e-300)
            regressors = instruments @ np.linalg.lstsq(instruments * roots, regressors * roots)[0]
        self._bread = _inverse((regressors.T * self.information) @ regressors, 1e-15)
        self._influence = regressors @ self._bread

    def profiled(self, answer: Answer) -> Answer:
        """From derivatives that hold the effects fixed to those that let them follow."""
        assert answer.through_effects is not None
        targets = answer.through_effects / self.information[:, None]
        through = targets - self._within(targets)
        gradient = answer.gradient - (through.T * self.information) @ self.rows.design
        return answer._replace(gradient=gradient, through_effects=through)

    def covariance(self, answer: Answer, spread: np.ndarray | None = None) -> np.ndarray:
        """With `spread`, the clusters count as a sample, and their differences as noise."""
        assert answer.through_effects is not None
        vcov, through, k = self.fit.vcov.to_numpy(), answer.through_effects, len(self._bread)
        if self.fit.interval_kind == "model-based":
            own = (through.T * self.information) @ through
            return delta_covariance(answer.gradient, vcov) + _inflation(vcov, self._bread) * own
        scores = np.column_stack([self._influence, through]) * self._scores[:, None]
        if self._everyone.n > len(scores):
            fitted, scores = scores, np.zeros((self._everyone.n, scores.shape[1]))
            scores[self.fit.used[self._everyone.used]] = fitted
        if spread is not None:
            scores[:, k:] += spread
        meat = self._meat(Scores(np.asfortranarray(scores)))
        # The part of the noise that goes with the coefficients gets exactly the fit's own corrections.
        shared = meat[k:, :k] @ _inverse(meat[:k, :k], 1e-12)
        own = meat[k:, k:] - shared @ meat[:k, k:]
        own[np.diag(own) < 0] = own[:, np.diag(own) < 0] = 0
        return delta_covariance(answer.gradient + shared, vcov) + _inflation(vcov, meat[:k, :k]) * own

    def hidden_covariance(self, answer: Answer) -> np.ndarray | float:
        """From the noise in the effects that the clusters hide, where the family fixes the outcome's variance."""
        assert answer.through_effects is not None
        if not self._hidden:
            return 0.0
        rest = np.array(answer.through_effects, order="F")
        Absorber(self._hidden, self.information).remove(rest)
        hidden, sampling = answer.through_effects - rest, self.rows.sample.weights()
        return (hidden.T * (self.information * (1 if sampling is None else sampling))) @ hidden

    def _within(self, matrix: np.ndarray) -> np.ndarray:
        residuals = np.array(matrix, order="F")
        self._absorber.remove(residuals)
        return residuals

    def _meat(self, scores: Scores) -> np.ndarray:
        sample, model = self._everyone, self.fit.model
        if self._serial:
            assert model.periods is not None and model.unit_codes is not None
            units = sample.select(model.unit_codes) if self._serial.request.kind == "NW" else None
            return serial_meat(scores, sample.select(model.periods), units, self._serial.details.lag)
        if not self._clusters:
            return plain_meat(scores)
        ways = signed_clusterings(self._clusters, "none")
        return np.sum([sign * plain_meat(scores, groups) for groups, sign in ways], axis=0)


def _inverse(matrix: np.ndarray, tolerance: float) -> np.ndarray:
    """On the scale of correlations, so that units do not matter."""
    sizes = np.sqrt(np.abs(np.diag(matrix)))
    scale = np.outer(*[np.where(sizes > 0, sizes, 1)] * 2)
    return np.linalg.pinv(matrix / scale, tolerance, hermitian=True) / scale


def _inflation(vcov: np.ndarray, plain: np.ndarray) -> float:
    """The fit's small-sample factor or residual variance."""
    usable = np.diag(plain) > 0
    return float(np.median(np.diag(vcov)[usable] / np.diag(plain)[usable])) if usable.any() else 1.0

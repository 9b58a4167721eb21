"""The result of feglm."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from panelproof.engines.python.sample import Sample
from panelproof.errors import EstimationError, OptionError, listing
from panelproof.estimators.common.cautions import lagged_outcome
from panelproof.estimators.feglm.in_python.engine import PythonFeglm
from panelproof.estimators.feglm.in_r import RFeglm
from panelproof.estimators.feglm.records import GlmRequest
from panelproof.estimators.feglm.script import script
from panelproof.estimators.linear import fit as linear
from panelproof.estimators.linear.covariance_options import covariance_name
from panelproof.estimators.linear.records import ENOUGH_FOR_Z, Covariance, CovarianceRequest
from panelproof.formula.labels import Labeller
from panelproof.formula.model import BoundModel
from panelproof.results.cautions import Caution
from panelproof.results.families import family_named
from panelproof.results.script import Script

SHORT_PANEL = (
    5  # rows for each level of a fixed effect, below which the correction leaves a bias that matters
)
_LONG_PANEL = 100  # and above which the uncorrected bias is under about one percent
_LINK_NAMES = {"logit": "logit", "probit": "probit", "cloglog": "complementary log-log"}


class GlmMethod(linear.Method):
    def __init__(self, glm: GlmRequest) -> None:
        super().__init__("feglm")
        self.glm = glm

    def in_r(self, model: BoundModel) -> RFeglm:
        return RFeglm(model, self.glm)

    def in_python(self, model: BoundModel) -> PythonFeglm:
        return PythonFeglm(model, self.glm)

    def first_request(self, request: CovarianceRequest) -> CovarianceRequest:
        """A default test is a t test, since fixest's z rejects too often even with 30 clusters."""
        request = request.conventional()
        return request._replace(df="clusters") if request.is_default and request.kind == "CR1" else request

    def enough_clusters(self, covariance: Covariance) -> int:
        return ENOUGH_FOR_Z

    def credit(self, engine: str, kind: str) -> str:
        if engine == "python":
            return "the Python engine"
        if self.glm.conditional:
            return f"survival's clogit, with the {covariance_name(kind)} covariance by panelproof's R code"
        own = (
            "the last Newton steps, any bias correction"
            if self.glm.bias_correction
            else "the last Newton steps"
        )
        covariance = (
            "small-sample correction" if kind in ("CR1", "HC1") else f"{covariance_name(kind)} covariance"
        )
        return f"fixest, with {own} and the {covariance} by panelproof's R code"

    def result(self, **fields: Any) -> "FeglmFit":
        name = _model_name(self.glm)
        corrected = ", bias-corrected" if fields["estimate"].sums.get("corrected") else ""
        title = f"{name[0].upper()}{name[1:]}{corrected}"
        fit = FeglmFit(title=title, family=self.glm.family, link=self.glm.link, glm=self.glm, **fields)
        _refuse_remaining_bias(fit)
        return fit


def _model_name(glm: GlmRequest) -> str:
    if glm.conditional:
        return "conditional logit regression"
    name = _LINK_NAMES.get(glm.link) or family_named(glm.family).title.lower()
    return f"{name} regression"


def _refuse_remaining_bias(fit: "FeglmFit") -> None:
    if fit.is_bias_corrected and fit.rows_per_level < SHORT_PANEL:
        raise EstimationError(
            f"There are {np.floor(10 * fit.rows_per_level) / 10:g} rows for each level of a fixed effect, and the "
            f"bias correction fails with under {SHORT_PANEL}. The conditional logit needs none: give "
            "conditional=True, with a formula such as 'y ~ x + factor(year) | id'. Or use feols or gee."
        )
    is_static = fit.glm.conditional or (fit.is_bias_corrected and fit.glm.bandwidth is None)
    for caution in lagged_outcome(fit) if is_static else ():
        method = "conditional logit" if fit.glm.conditional else "default bias correction"
        instead = " in place of conditional=True" if fit.glm.conditional else ""
        raise OptionError(
            f"The {method} needs strictly exogenous regressors, and {listing(caution.terms)} is a lag of the "
            f"outcome. Give bandwidth=1{instead}, and see that the estimates hold with 2."
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FeglmFit(linear.LinearFit):
    """Its covariances are those of the weighted least-squares fit at the estimates."""

    works: ClassVar[dict[str, str]] = {
        **linear.LinearFit.works,
        "Fernández-Val and Weidner 2016": "Fernández-Val I, Weidner M (2016). Individual and time effects in "
        "nonlinear panel models with large N, T. Journal of Econometrics, 192(1), 291-312.",
        "Chamberlain 1980": "Chamberlain G (1980). Analysis of covariance with qualitative data. Review of "
        "Economic Studies, 47(1), 225-238.",
    }

    glm: GlmRequest

    @property
    def method(self) -> GlmMethod:
        return GlmMethod(self.glm)

    @property
    def is_bias_corrected(self) -> bool:
        return bool(self.estimate.sums.get("corrected"))

    @property
    def rows_per_level(self) -> float:
        """Of the fixed effect with most levels. A trial counts as a row."""
        model, count = self.model, float(self.nobs)
        if model.failures is not None:
            sample = Sample(model, self.used)
            count = float(np.sum(sample.values(model.response) + sample.values(model.failures)))
        return count / max(self.estimate.effect_levels + self.estimate.slope_levels, default=1)

    @property
    def size(self) -> float | None:
        """The negative binomial's: a count's variance is its mean plus its squared mean over this."""
        return self.estimate.sums.get("size")

    @property
    def r2(self) -> float:
        """The share of the deviance about one common mean that is explained. For a binary outcome, McFadden's."""
        return 1 - self.estimate.sums["deviance"] / self.estimate.sums["total"]

    def statistics(self) -> dict[str, float]:
        """At the maximum of the likelihood, before any bias correction."""
        names = {"loglik": "log-likelihood", "deviance": "deviance", "size": "size"}
        sums = self.estimate.sums
        return {"pseudo R²": self.r2} | {name: float(sums[key]) for key, name in names.items() if key in sums}

    def tidy(self, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """A row for each term. `exponentiate` gives odds, rate or mean ratios, with errors on the link's scale."""
        if exponentiate and self.link in ("probit", "inverse"):
            raise OptionError(
                f"Under the {self.link} link an exponentiated coefficient is no ratio. Use the default link."
            )
        return super().tidy(level, exponentiate)

    def _cautions(self) -> Iterator[Caution]:
        dynamic = list(lagged_outcome(self)) if self.is_bias_corrected and self.glm.bandwidth else []
        yield from (caution for caution in super()._cautions() if caution not in dynamic)
        for caution in dynamic:
            yield Caution(
                "The correction removes only the leading part of the bias of the lagged outcome {terms}. "
                "Compare another bandwidth.",
                caution.terms,
            )
        if self.family != "binomial" or not self.model.absorbed_groupings() or not len(self.coef):
            return
        if not (self.glm.bias_correction or self.glm.conditional) and self.rows_per_level < _LONG_PANEL:
            yield Caution(
                "The fixed effects bias these coefficients away from zero, by about one part in the number of "
                "rows for each level, and that is not corrected."
            )

    def _method_name(self) -> str:
        if self.glm.conditional:
            return f"{_model_name(self.glm)} (Chamberlain 1980)"
        return _model_name(self.glm) + ("" if self.family == "binomial" else f" with the {self.link} link")

    def _effects_sentences(self, words: Labeller) -> Iterator[str]:
        yield from super()._effects_sentences(words)
        if self.is_bias_corrected:
            taken = "strictly exogenous"
            if self.glm.bandwidth:
                taken = f"predetermined and a bandwidth of {self.glm.bandwidth}"
            yield (
                "The coefficients are corrected analytically for incidental-parameter bias, with the regressors "
                f"taken as {taken} (Fernández-Val and Weidner 2016)."
            )
        if self.size is not None:
            yield (
                f"The size is {self.size:.4g} by maximum likelihood, and the standard errors use the coefficients' "
                "observed information at that size."
            )

    def _script(self) -> Script:
        return script(self)

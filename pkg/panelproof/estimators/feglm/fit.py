"""The result of feglm."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import pandas as pd

from panelproof.errors import OptionError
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

_TOO_SHORT = 3  # rows for each level, below which the correction can take a coefficient to zero
_SHORT_PANEL = 5  # below which the correction leaves a bias that matters
_LONG_PANEL = 100  # and above which the uncorrected bias is under about one percent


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
        family, link, _ = self.glm
        name = link.capitalize() if family == "binomial" else family_named(family).title
        corrected = ", bias-corrected" if fields["estimate"].sums.get("corrected") else ""
        return FeglmFit(
            title=f"{name} regression{corrected}", family=family, link=link, glm=self.glm, **fields
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FeglmFit(linear.LinearFit):
    """Its covariances are those of the weighted least-squares fit at the estimates."""

    works: ClassVar[dict[str, str]] = {
        **linear.LinearFit.works,
        "Fernández-Val and Weidner 2016": "Fernández-Val I, Weidner M (2016). Individual and time effects in "
        "nonlinear panel models with large N, T. Journal of Econometrics, 192(1), 291-312.",
    }

    glm: GlmRequest

    @property
    def method(self) -> GlmMethod:
        return GlmMethod(self.glm)

    @property
    def is_bias_corrected(self) -> bool:
        return bool(self.estimate.sums.get("corrected"))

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
        if exponentiate and self.link == "probit":
            raise OptionError(
                "Under the probit link an exponentiated coefficient is no ratio. Use the logit link."
            )
        return super().tidy(level, exponentiate)

    def _cautions(self) -> Iterator[Caution]:
        yield from super()._cautions()
        if self.family != "binomial" or not self.estimate.effect_levels or not len(self.coef):
            return
        rows = self.nobs / max(self.estimate.effect_levels)
        is_binary = self.model.failures is None
        if self.is_bias_corrected and is_binary and rows < _TOO_SHORT:
            yield Caution(
                f"With under {_TOO_SHORT} rows for each level of a fixed effect, the bias correction fails, and "
                "the uncorrected coefficients can be twice too large. Fit a linear probability model with feols.",
                tuple(self.coef.index),
                withholds_tests=True,
                failure="too few periods",
                is_warned=True,
            )
        elif self.is_bias_corrected and is_binary and rows < _SHORT_PANEL:
            yield Caution(
                f"With under {_SHORT_PANEL} rows for each level of a fixed effect, the bias correction is rough, "
                "and the bias that is left can exceed the standard errors.",
                is_warned=True,
            )
        if not self.glm.bias_correction and rows < _LONG_PANEL:
            yield Caution(
                "The fixed effects bias these coefficients away from zero, by about one part in the number of "
                "rows for each level, and that is not corrected."
            )

    def _method_name(self) -> str:
        if self.family == "binomial":
            return f"{self.link} regression"
        return f"{family_named(self.family).title.lower()} regression with the log link"

    def _effects_sentences(self, words: Labeller) -> Iterator[str]:
        yield from super()._effects_sentences(words)
        if self.is_bias_corrected:
            yield (
                "The coefficients are corrected analytically for incidental-parameter bias, with the regressors "
                "taken as strictly exogenous (Fernández-Val and Weidner 2016)."
            )
        if self.size is not None:
            yield f"The size is {self.size:.4g} by maximum likelihood, and the standard errors take it as known."

    def _script(self) -> Script:
        return script(self)

"""What the engines are asked about a generalised linear model with fixed effects."""

from typing import NamedTuple

FEGLM_LINKS = {"binomial": ("logit", "probit"), "gamma": ("log",), "negative_binomial": ("log",)}


class GlmRequest(NamedTuple):
    family: str
    link: str
    bias_correction: bool  # it is made only where there are fixed effects and the outcome counts successes

    @property
    def covariance_as(self) -> str:
        """The linear estimator whose conventions apply. They differ in whether the dispersion is estimated."""
        return "feols" if self.family == "gamma" else "fepois"

"""What the engines are asked about a generalised linear model with fixed effects."""

from typing import NamedTuple

FEGLM_LINKS = {
    "binomial": ("logit", "probit", "cloglog"),
    "gamma": ("log", "inverse"),
    "negative_binomial": ("log",),
}
MAX_BANDWIDTH = 20
MAX_CONDITIONAL_ROWS = 200


class GlmRequest(NamedTuple):
    family: str
    link: str
    bias_correction: bool  # it is made only where there are fixed effects and the outcome counts successes
    bandwidth: int | None = None  # how many periods back an outcome may have moved the regressors
    conditional: bool = False

    @property
    def covariance_as(self) -> str:
        """The linear estimator whose conventions apply. They differ in whether the dispersion is estimated."""
        return "feols" if self.family == "gamma" else "fepois"

"""What the engines are asked about a mixed model, and what they answer."""

from typing import NamedTuple

import numpy as np

from panelproof.estimators.common.records import Design
from panelproof.formula.model import ColumnKey

MIXED_LINKS = {"gaussian": "identity", "binomial": "logit", "poisson": "log", "negative_binomial": "log"}
MAX_QUADRATURE_POINTS = 100
# A standard deviation below this, on standardised columns and relative to the residual one, counts as zero.
SINGULAR_BELOW = 1e-4
# nagq="auto" climbs from one point until a rung moves no estimate by this many standard errors.
QUADRATURE_LADDER = (5, 9, 15, 25, 41, 65, 99)
QUADRATURE_SETTLED = 0.01
# A negative binomial whose size is this many times its mean is as good as Poisson.
POISSON_SIZE = 1e4
# Log-likelihoods closer than this belong to one maximum.
SAME_HEIGHT = 1e-5


class MixedRequest(NamedTuple):
    family: str
    reml: bool
    nagq: int | None  # None: as many points as it takes


class Component(NamedTuple):
    """One random-effects term. Its covariance is `factor @ factor.T`."""

    keys: list[ColumnKey]
    factor: np.ndarray
    moments: np.ndarray  # the mean cross-products of the term's columns
    modes: np.ndarray  # groups x columns
    mode_errors: np.ndarray  # their conditional standard deviations
    singular: bool

    @property
    def covariance(self) -> np.ndarray:
        return self.factor @ self.factor.T


class Maximum(NamedTuple):
    """A local maximum of a mixed model's likelihood."""

    loglik: float
    coef: np.ndarray


class MixedEstimate(NamedTuple):
    design: Design
    coef: np.ndarray
    vcov: np.ndarray
    components: list[Component]
    sigma: float  # the residual standard deviation; 1 outside the Gaussian family
    size: float  # of the negative binomial; infinite in other families
    loglik: float
    pearson: float  # the sum of squared Pearson residuals
    nagq: int
    iterations: int
    last_step: float  # the optimiser's, in standard errors
    quadrature_shift: float = 0.0  # what the last added points moved, in standard errors
    lower_maxima: tuple[Maximum, ...] = ()  # highest first
    # What lme4 reached from its own start: lmer as it stops, or glmer once polished. Minus infinity if it failed.
    unaided_loglik: float | None = None

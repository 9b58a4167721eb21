"""What the engines are asked about GEE, mixed models and the lasso, and what they answer."""

from typing import NamedTuple

import numpy as np

from panelproof.formula.model import ColumnKey, Model

# The first link of each family is its default.
GEE_LINKS = {
    "gaussian": ("identity", "log"),
    "binomial": ("logit", "probit", "cloglog"),
    "poisson": ("log",),
    "gamma": ("log", "inverse"),
}
MIXED_LINKS = {"gaussian": "identity", "binomial": "logit", "poisson": "log", "negative_binomial": "log"}
CORRELATIONS = ("independence", "exchangeable", "ar1", "unstructured")
GEE_COVARIANCES = ("robust", "bias-corrected", "model")

MAX_UNSTRUCTURED_PERIODS = 50
MAX_AR1_SPAN = 10**6
MAX_QUADRATURE_POINTS = 100
MAX_EFFECTS_PER_ROW = 20
N_PENALTIES = 100
# A standard deviation below this, on standardised columns and relative to the residual one, counts as zero.
SINGULAR_BELOW = 1e-4
# nagq="auto" climbs from one point until a rung moves no estimate by this many standard errors.
QUADRATURE_LADDER = (5, 9, 15, 25, 41, 65, 99)
QUADRATURE_SETTLED = 0.01
# A negative binomial whose size is this many times its mean is as good as Poisson.
POISSON_SIZE = 1e4
# Log-likelihoods closer than this belong to one maximum.
SAME_HEIGHT = 1e-5


def has_one_intercept(model: Model) -> bool:
    """Whether the random effects are a single intercept, which alone allows quadrature."""
    return len(model.random_effects) == 1 and not model.random_effects[0].effects.terms


class Design(NamedTuple):
    """The rows and columns that an engine settled on."""

    used: np.ndarray
    dropped: dict[str, int]
    keys: list[ColumnKey]
    collinear: list[ColumnKey]
    versions: dict[str, str]


class GeeRequest(NamedTuple):
    family: str
    link: str
    corstr: str
    vcov: str


class GeeEstimate(NamedTuple):
    design: Design
    coef: np.ndarray
    vcov: np.ndarray
    model_variances: np.ndarray  # if the working correlation were true, and the weights had a mean of one
    alpha: np.ndarray  # unstructured: for periods (1, 2), (1, 3), ..., (2, 3), ..., and NaN if never together
    scale: float
    n_clusters: int
    largest_cluster: int
    quasi_likelihood: float
    cic: float  # the trace in QIC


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


class LassoPath(NamedTuple):
    """By penalty, from the largest down."""

    design: Design
    penalties: np.ndarray
    coef: np.ndarray  # penalties x columns
    spread: np.ndarray  # each column's standard deviation
    fold_deviance: np.ndarray  # penalties x folds: the mean on the held-out rows
    fold_weights: np.ndarray

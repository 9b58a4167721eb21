"""What the engines are asked about a mixed model, and what they answer."""

from typing import NamedTuple

import numpy as np
from scipy import special

from panelproof.estimators.common.records import Design, has_one_intercept
from panelproof.formula.model import BoundModel, ColumnKey

MIXED_LINKS = {
    "gaussian": ("identity",),
    "binomial": ("logit", "probit"),
    "poisson": ("log",),
    "negative_binomial": ("log",),
}
MAX_QUADRATURE_POINTS = 100
# A standard deviation below this, on standardised columns and relative to the residual one, counts as zero.
SINGULAR_BELOW = 1e-4
# nagq="auto" climbs from one point until a rung moves no estimate by this many standard errors.
QUADRATURE_LADDER = (5, 9, 15, 25, 41, 65, 99)
QUADRATURE_SETTLED = 0.01
# With other random effects, points cost far more. So lme4's Laplace fit stands unless a grid would move it by the first
# number of standard errors, and a grid stands unless the next would move it by the second.
GRID_LADDER = (5, 7, 11, 15, 21, 31, 45, 65, 99)
LAPLACE_SETTLED, GRID_SETTLED = 0.25, 0.1
MAX_NODES = 20_000  # of a grid
# A negative binomial whose size is this many times its mean is as good as Poisson.
POISSON_SIZE = 1e4
# Log-likelihoods closer than this belong to one maximum.
SAME_HEIGHT = 1e-5
# Counts are overdispersed where their dispersion is above the ratio, with a p-value below the level.
OVERDISPERSED_RATIO, OVERDISPERSED_LEVEL = 1.1, 0.05
# With fewer groups, the default covariance is never clustered.
FEWEST_CLUSTERS = 2


class MixedRequest(NamedTuple):
    family: str
    reml: bool
    nagq: int | None  # None: as many points as it takes
    vcov: str = "model"  # "auto" leaves it to the data; "checked" is model-based, but looks for an `Excess`
    df: str = "z"
    link: str | None = None  # None: the family's usual one
    cluster_term: int = 0  # the random term whose groups are the clusters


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


class Sensitivity(NamedTuple):
    """How a linear mixed model's covariance of the coefficients depends on its estimated variances."""

    covariance: np.ndarray  # by generalised least squares
    changes: np.ndarray  # in it, for one standard error of each of some uncorrelated variance parameters


class Clustered(NamedTuple):
    joint: np.ndarray  # laid out as `MixedEstimate.joint`
    effective: np.ndarray  # the number of equal clusters that would inform each coefficient as evenly
    alone: np.ndarray  # whether one cluster alone identifies it


class Excess(NamedTuple):
    """A term whose estimate varies between clusters by more than the model allows."""

    term: str
    ratio: float  # of its clustered variance to its model-based one, in the contrast where that is largest


class MixedEstimate(NamedTuple):
    design: Design
    coef: np.ndarray
    vcov: np.ndarray
    components: list[Component]
    sigma: float  # the residual standard deviation, at the mean weight; 1 outside the Gaussian family
    size: float  # of the negative binomial; infinite in other families
    loglik: float
    pearson: float  # the sum of squared Pearson residuals
    nagq: int
    iterations: int
    last_step: float  # the optimiser's, in standard errors
    quadrature_shift: float = 0.0  # between this number of points and its neighbour, in standard errors
    lower_maxima: tuple[Maximum, ...] = ()  # highest first
    # What lme4 reached from its own start: lmer as it stops, or glmer once polished. Minus infinity if it failed.
    unaided_loglik: float | None = None
    # The model-based covariance of the coefficients and then of each term's covariance, as a lower triangle by rows.
    joint: np.ndarray | None = None
    pearson_df: float = np.nan  # the rows, less the coefficients and the effective number of random effects
    sensitivity: Sensitivity | None = None
    clustered: Clustered | None = None
    excess: Excess | None = None

    @property
    def dispersion(self) -> float:
        return self.pearson / self.pearson_df


def has_grid(model: BoundModel, points: int) -> bool:
    """Whether the quadrature is one that lme4 lacks."""
    return points > 1 and not has_one_intercept(model)


def settled_below(model: BoundModel, points: int) -> float:
    if has_one_intercept(model):
        return QUADRATURE_SETTLED
    return LAPLACE_SETTLED if points == 1 else GRID_SETTLED


def has_fixed_dispersion(model: BoundModel, family: str) -> bool:
    """Whether the family fixes a variance that the data can exceed."""
    has_trials = model.failures is not None or model.weights is not None
    return family == "poisson" or (family == "binomial" and has_trials)


def is_overdispersed(model: BoundModel, family: str, estimate: MixedEstimate) -> bool:
    return bool(
        has_fixed_dispersion(model, family)
        and estimate.dispersion > OVERDISPERSED_RATIO
        and special.chdtrc(estimate.pearson_df, estimate.pearson) < OVERDISPERSED_LEVEL
    )

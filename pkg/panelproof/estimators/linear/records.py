"""What the engines are asked about a linear or Poisson model, and what they answer."""

from typing import NamedTuple

import numpy as np

from panelproof.formula.model import ColumnKey

CLUSTERED = ("CR0", "CR1", "CR2", "CR3")
SERIAL = ("DK", "NW")
COVARIANCES = ("iid", "HC0", "HC1", "HC2", "HC3", *CLUSTERED, *SERIAL)
TESTS = ("satterthwaite", "effective", "clusters", "z")

# The effective clusters below which a conventional test rejects too often, by simulation. A z test needs more.
ENOUGH_FOR_T = 15
ENOUGH_FOR_Z = 25


class Convention(NamedTuple):
    """A small-sample correction."""

    # How fixed effects count in K:
    #   "levels": the levels of those not nested in a cluster, less one for each after the first
    #   "connected": the same, less one for each set of levels that an earlier effect does not connect
    #   "rank": the rank of all their dummies
    #   "unless_lone": all their levels, but none for a lone effect that is nested in every clustering
    effects: str
    factor: str  # "min" or "each": whose G/(G-1) a two-way term gets; "none": no such factor, and n/(n-K)
    test: (
        str  # "clusters": t(G-1); "residual": t(n-K); "normal": z; "fixest": as "clusters", but z for Poisson
    )


CONVENTIONS = {
    "fixest": Convention("levels", "min", "fixest"),
    "lsdv": Convention("rank", "each", "clusters"),
    "statsmodels": Convention("rank", "each", "normal"),
    "stata": Convention("connected", "min", "fixest"),
    "linearmodels": Convention("unless_lone", "none", "residual"),
}


class CovarianceRequest(NamedTuple):
    kind: str
    ssc: str
    lag: int | None = None  # for "DK" and "NW"; by default the fourth root of the number of periods
    df: str | float | None = None  # one of TESTS, or a number; by default the covariance's own
    is_default: bool = False  # the user named nothing, so the test may move to one that holds its size
    repairs: bool = True  # a multi-way covariance is made positive semi-definite

    @property
    def is_satterthwaite(self) -> bool:
        return self.kind == "CR2" and self.df is None

    def conventional(self) -> "CovarianceRequest":
        """What a default request was before it moved."""
        return self._replace(kind="CR1", df=None) if self.is_default and self.kind in CLUSTERED else self


class Estimate(NamedTuple):
    used: np.ndarray
    dropped: dict[str, int]
    keys: list[ColumnKey]
    collinear: list[ColumnKey]
    coef: np.ndarray
    inverse_information: np.ndarray  # the diagonal of the inverse of X'WX
    spread: np.ndarray  # each column's sum of squares about its mean, or within the fixed effects
    effect_levels: tuple[int, ...]
    sums: dict[
        str, float
    ]  # "residual", "total" and "within" squares; for Poisson "loglik", "null_loglik", "deviance"
    versions: dict[str, str]
    slope_levels: tuple[int, ...] = ()  # the number of groups of each varying slope


class Covariance(NamedTuple):
    matrix: np.ndarray
    df: np.ndarray
    n_parameters: int = 0  # K, where a correction uses it
    n_clusters: tuple[int, ...] = ()  # for "DK" and "NW", the number of periods
    lag: int = 0
    repaired: bool = False  # a two-way covariance was not positive semi-definite
    one_cluster: tuple[int, ...] = ()  # the coefficients that one cluster, or under HC one row, identifies
    effective: tuple[
        float, ...
    ] = ()  # for a default request: each one's effective clusters, up to ENOUGH_FOR_Z


class Values(NamedTuple):
    """On the sample's rows."""

    fitted: np.ndarray  # on the outcome's scale
    residuals: np.ndarray
    effects: list[np.ndarray]  # one solution for the fixed effects, by group


class Influence(NamedTuple):
    """By cluster."""

    changes: np.ndarray  # what leaving it out adds to each coefficient
    leverage: np.ndarray  # its share of the hat matrix of the regressors


class ReducedForm(NamedTuple):
    """Regressions on the instruments: of each endogenous regressor and then, if asked for, of the fit's residual.

    The q excluded instruments are orthonormal, and net of the other terms. A combination of the c columns
    has the coefficients `coef @ w`, whose covariance is the sum of w[a] * w[b] * covariances[a, b].
    """

    coef: np.ndarray  # q x c
    covariances: np.ndarray  # c x c x q x q
    unexplained: np.ndarray  # the residuals' sums of squares and products
    residual_df: float
    df: float  # the denominator's, in an F test of the instruments
    shrinkage: float  # the factor on that F: under CR2, Hotelling's
    is_testable: bool  # the instruments are fewer than the clusters, and none rests on one cluster


class Specification(NamedTuple):
    """What the tests of overidentification and of endogeneity need."""

    moments: np.ndarray  # the covariance of the excluded instruments' products with the fit's residual
    controls: np.ndarray  # the coefficients of the first stages' residuals, added to the model
    covariance: np.ndarray  # of those
    df: float
    shrinkage: float

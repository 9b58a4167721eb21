"""What the engines are asked about a GEE, and what they answer."""

from typing import NamedTuple

import numpy as np

from panelproof.estimators.common.records import Design

# The first link of each family is its default.
GEE_LINKS = {
    "gaussian": ("identity", "log"),
    "binomial": ("logit", "probit", "cloglog", "log", "identity"),
    "poisson": ("log", "identity"),
    "gamma": ("log", "inverse"),
}
CORRELATIONS = ("independence", "exchangeable", "ar1", "unstructured")
GEE_COVARIANCES = ("robust", "bias-corrected", "model")

# With fewer effective clusters for a term, the robust z test rejects too often: see docs/benchmarks.md.
FEW_CLUSTERS = 29.5
MAX_UNSTRUCTURED_PERIODS = 50
MAX_AR1_SPAN = 10**6


class GeeRequest(NamedTuple):
    family: str
    link: str
    corstr: str
    vcov: str | None  # None: robust, but bias-corrected where a term has few effective clusters
    period_scales: bool = False  # unstructured correlations divide by each period's own scale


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
    one_cluster: tuple[int, ...] = ()  # the coefficients that one cluster alone identifies
    effective_clusters: np.ndarray | None = None  # for each coefficient, of the weighted design
    robust_variances: np.ndarray | None = None  # where the default covariance has moved from these

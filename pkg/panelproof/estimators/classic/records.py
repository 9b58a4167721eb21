"""What the engines are asked about a classic model, and what they answer."""

from typing import NamedTuple

import numpy as np

from panelproof.estimators.common.records import Design
from panelproof.estimators.linear.records import Covariance

COVARIANCES = ("iid", "CR0", "CR1", "CR2", "CR3")


class Request(NamedTuple):
    estimator: str
    vcov: str | None  # None chooses between CR2 and CR1
    contrasts: np.ndarray | None = None  # those of a joint test under CR2


class Answer(NamedTuple):
    design: Design
    coef: np.ndarray
    vcov: str
    covariance: Covariance
    natural_errors: np.ndarray  # the standard errors of a fit that explains nothing
    effective_clusters: np.ndarray  # counted up to MANY_CLUSTERS
    n_rows: int  # of the transformed regression
    n_units: int
    r2: float
    test_df: float  # of the request's contrasts, or 0
    variances: tuple[float, ...] = ()  # of random effects: the residual's and the unit's
    own_variances: bool = False  # plm could not estimate them, so our R code did

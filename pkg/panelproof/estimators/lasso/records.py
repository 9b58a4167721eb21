"""What the engines answer about the lasso."""

from typing import NamedTuple

import numpy as np

from panelproof.estimators.common.records import Design

LASSO_FAMILIES = ("poisson", "binomial", "gaussian")
N_PENALTIES = 100


class LassoPath(NamedTuple):
    """By penalty, from the largest down."""

    design: Design
    penalties: np.ndarray
    coef: np.ndarray  # penalties x columns
    spread: np.ndarray  # each column's standard deviation
    fold_deviance: np.ndarray  # penalties x folds: the mean on the held-out rows
    fold_weights: np.ndarray

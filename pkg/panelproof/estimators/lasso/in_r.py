"""The lasso in the R engine."""

import numpy as np

from panelproof.engines.r import costs
from panelproof.engines.r.models import call_on
from panelproof.estimators.common.in_r import read_design
from panelproof.estimators.lasso.records import N_PENALTIES, LassoPath
from panelproof.formula.model import BoundModel
from panelproof.progress import expect_r_to_take


def fit_lasso(model: BoundModel, family: str, folds: np.ndarray) -> LassoPath:
    """`folds` numbers each row's fold from 0."""
    expect_r_to_take(costs.lasso(model, family, int(folds.max()) + 1))
    reply = call_on(model, "fit_lasso", family=family, folds=folds + 1, n_penalties=N_PENALTIES)
    return LassoPath(**reply | {"design": read_design(model, reply["design"])})

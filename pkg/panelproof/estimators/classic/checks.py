"""What must agree in a classic fit."""

import numpy as np

from panelproof.estimators.classic.records import Answer
from panelproof.estimators.common.checks import close, close_estimates, same
from panelproof.estimators.common.design_checks import compare_designs
from panelproof.formula.model import BoundModel
from panelproof.results.verification import Check


def compare_answers(model: BoundModel, r: Answer, python: Answer) -> list[Check]:
    checks = [
        *compare_designs(model, r.design, python.design),
        same("units", r.n_units, python.n_units),
        same("clusters", r.covariance.n_clusters, python.covariance.n_clusters),
        same("kind of covariance", r.vcov, python.vcov),
    ]
    if r.design.keys != python.design.keys:
        return checks
    names = model.column_names(r.design.keys)
    return [
        *checks,
        *close_estimates(
            names,
            (r.coef, r.covariance.matrix),
            (python.coef, python.covariance.matrix),
            noise=np.maximum(1e-3 * r.natural_errors, 1e-4 * np.abs(r.coef)),
        ),
        same("terms that one cluster identifies", r.covariance.one_cluster, python.covariance.one_cluster),
        close("degrees of freedom", [*r.covariance.df, r.test_df], [*python.covariance.df, python.test_df]),
        close("effective clusters", r.effective_clusters, python.effective_clusters),
        close("R²", r.r2, python.r2, 1),
        close("variance components", r.variances, python.variances, sum(r.variances)),
    ]

"""What must agree in a GEE."""

import numpy as np

from panelproof.estimators.common.checks import close, close_estimates, same
from panelproof.estimators.common.design_checks import compare_designs
from panelproof.estimators.gee.records import GeeEstimate
from panelproof.formula.model import BoundModel
from panelproof.results.verification import Check


def compare_gee(model: BoundModel, r: GeeEstimate, python: GeeEstimate) -> list[Check]:
    checks = [
        *compare_designs(model, r.design, python.design),
        same("clusters", r.n_clusters, python.n_clusters),
    ]
    if r.design.keys != python.design.keys:
        return checks
    names = model.column_names(r.design.keys)
    # A robust error can be zero, and neither engine resolves a coefficient beyond its tenth digit.
    noise = np.maximum(0.1 * np.sqrt(r.model_variances), 1e-4 * np.abs(r.coef))
    # Periods that no unit has together have no correlation, in either engine.
    alphas = (np.nan_to_num(estimate.alpha, nan=np.inf) for estimate in (r, python))
    return [
        *checks,
        *close_estimates(names, (r.coef, r.vcov), (python.coef, python.vcov), noise=noise),
        close("working correlation", *alphas, scale=1.0),  # type: ignore[misc]
        same("terms that one cluster identifies", r.one_cluster, python.one_cluster),
        close("effective clusters", r.effective_clusters, python.effective_clusters, tolerance=1e-4),
        same("choice of covariance", r.robust_variances is None, python.robust_variances is None),
        close("scale", r.scale, python.scale),
        close("quasi-likelihood", r.quasi_likelihood, python.quasi_likelihood),
        close("QIC's trace", r.cic, python.cic, max(r.cic, 1e-3)),
    ]

"""What must agree in a linear or Poisson fit."""

import numpy as np

from panelproof.estimators.common.checks import close, close_estimates, same, same_rows, same_terms
from panelproof.estimators.linear.records import Covariance, Estimate
from panelproof.formula.model import BoundModel
from panelproof.results.verification import Check


def natural_errors(estimate: Estimate) -> np.ndarray:
    """The standard errors that a fit would have if it explained nothing."""
    sums = estimate.sums
    total = (
        sums["total"] if "total" in sums else sums["deviance"] + 2 * (sums["loglik"] - sums["null_loglik"])
    )
    variance = abs(total) / estimate.used.sum()
    return np.sqrt(estimate.inverse_information * variance)


def _log_rounding(name: str, estimate: Estimate) -> float:
    """A log factorial is rounded at an absolute 1e-16, however small the outcome."""
    return 1e-9 * float(estimate.used.sum()) if "loglik" in name else 0.0


def compare_fits(
    model: BoundModel, in_r: tuple[Estimate, Covariance], in_python: tuple[Estimate, Covariance]
) -> list[Check]:
    (r, r_covariance), (python, python_covariance) = in_r, in_python
    checks = [
        same_rows(r.used, python.used),
        same("rows dropped", r.dropped, python.dropped),
        same_terms(model, r.keys, python.keys),
        same(
            "fixed-effect levels",
            r.effect_levels + r.slope_levels,
            python.effect_levels + python.slope_levels,
        ),
        same("clusters", r_covariance.n_clusters, python_covariance.n_clusters),
        same("parameters counted", r_covariance.n_parameters, python_covariance.n_parameters),
    ]
    if r.keys != python.keys:
        return checks
    names = [model.column_name(key) for key in r.keys]
    sums = list(r.sums)
    return [
        *checks,
        *close_estimates(
            names,
            (r.coef, r_covariance.matrix),
            (python.coef, python_covariance.matrix),
            # Neither engine resolves a coefficient beyond its tenth digit, however small its error.
            noise=np.maximum(1e-3 * natural_errors(r), 1e-4 * np.abs(r.coef)),
        ),
        same("terms that one cluster identifies", r_covariance.one_cluster, python_covariance.one_cluster),
        close(
            "degrees of freedom",
            # The effective clusters decide which degrees of freedom a default test gets.
            [*r_covariance.df, *r_covariance.effective],
            [*python_covariance.df, *python_covariance.effective],
            name=(names * 2).__getitem__,
        ),
        close(
            "sums of squares" if "total" in sums else "likelihood",
            [r.sums[name] for name in sums],
            [python.sums[name] for name in sums],
            [
                max(abs(r.sums[name]), 1e-6 * max(map(abs, r.sums.values())), _log_rounding(name, r))
                for name in sums
            ],
            name=sums.__getitem__,
        ),
    ]

"""What must agree in a mixed model."""

import numpy as np

from panelproof.estimators.common.checks import close, close_estimates, same
from panelproof.estimators.common.design_checks import compare_designs
from panelproof.estimators.mixed.degrees_of_freedom import satterthwaite
from panelproof.estimators.mixed.records import Component, MixedEstimate
from panelproof.formula.model import BoundModel, ColumnKey
from panelproof.results.verification import Check

# lme4 gives a likelihood without derivatives. Differences of it resolve the optimum and the curvature this far.
MIXED_OPTIMUM = 1e-4
MIXED_CURVATURE = 1e-3
# A coefficient that only crossed terms inform has more effective clusters, and their number is then rounding.
_COUNTLESS = 1e6


def _random_terms(estimate: MixedEstimate) -> list[tuple[list[ColumnKey], int]]:
    return [(term.keys, len(term.modes)) for term in estimate.components]


def have_same_layout(one: MixedEstimate, other: MixedEstimate) -> bool:
    """Whether both have the same rows and terms, so that their likelihoods can be compared."""
    same_columns = one.design.keys == other.design.keys and _random_terms(one) == _random_terms(other)
    return same_columns and np.array_equal(one.design.used, other.design.used)


def compare_mixed(model: BoundModel, r: MixedEstimate, python: MixedEstimate) -> list[Check]:
    checks = [
        *compare_designs(model, r.design, python.design),
        same("random-effect terms and groups", _random_terms(r), _random_terms(python)),
    ]
    if not all(check.ok for check in checks):
        return checks
    names = model.column_names(r.design.keys)
    checks += close_estimates(
        names,
        (r.coef, r.vcov),
        (python.coef, python.vcov),
        (MIXED_OPTIMUM, MIXED_CURVATURE),
        noise=1e-6 * np.abs(r.coef),
    )
    checks.append(close("log-likelihood", r.loglik, python.loglik, 1 + 1e-4 * abs(r.loglik)))
    for block, in_r, in_python in zip(model.random_effects, r.components, python.components, strict=True):
        checks += _compare_components(block.grouping.label, in_r, in_python, r.sigma)
    dispersions = [[estimate.sigma, 1 + 1 / estimate.size, estimate.pearson] for estimate in (r, python)]
    labels = ("residual standard deviation", "1 + 1 / size", "Pearson's chi-squared")
    return [
        *checks,
        close("dispersion", dispersions[0], dispersions[1], None, MIXED_OPTIMUM, labels.__getitem__),
        *_compare_tests(names, r, python),
    ]


def _compare_tests(names: list[str], r: MixedEstimate, python: MixedEstimate) -> list[Check]:
    if r.sensitivity and python.sensitivity:
        in_r, in_python = (
            satterthwaite(one, np.eye(len(names))) for one in (r.sensitivity, python.sensitivity)
        )
        checks = [close("degrees of freedom", in_r, in_python, None, MIXED_CURVATURE, names.__getitem__)]
    else:
        checks = [
            close("dispersion's degrees of freedom", r.pearson_df, python.pearson_df, None, MIXED_OPTIMUM)
        ]
    if r.clustered or python.clustered:
        checks.append(
            same("whether errors are clustered", r.clustered is not None, python.clustered is not None)
        )
    if r.clustered and python.clustered:
        ours, theirs, p = r.clustered, python.clustered, len(names)
        errors = np.sqrt(np.where(ours.alone, np.diag(r.vcov), np.diag(ours.joint)[:p]))
        matrices = ours.joint[:p, :p], theirs.joint[:p, :p]
        checks += [
            close(
                "clustered covariance",
                *matrices,
                np.outer(errors, errors),
                MIXED_CURVATURE,
                names.__getitem__,
            ),
            close(
                "effective clusters",
                np.minimum(ours.effective, _COUNTLESS),
                np.minimum(theirs.effective, _COUNTLESS),
                None,
                MIXED_CURVATURE,
                names.__getitem__,
            ),
            same("terms that one cluster identifies", ours.alone.tolist(), theirs.alone.tolist()),
        ]
    return checks


def _compare_components(group: str, r: Component, python: Component, sigma: float) -> list[Check]:
    # An effect is judged by its own size or, near zero, by a tenth of the residual's.
    sizes = np.sqrt(np.diag(r.covariance) + 0.01 * sigma**2 * np.diag(np.linalg.inv(r.moments)))
    return [
        close(f"variance of {group}", r.covariance, python.covariance, np.outer(sizes, sizes), MIXED_OPTIMUM),
        close(f"modes of {group}", r.modes, python.modes, sizes, MIXED_OPTIMUM),
        close(
            f"variances of the modes of {group}",
            r.mode_errors**2,
            python.mode_errors**2,
            sizes**2,
            MIXED_OPTIMUM,
        ),
    ]

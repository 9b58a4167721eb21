"""What must agree in a GEE, a mixed model and a lasso path."""

import numpy as np

from panelproof.formula.model import ColumnKey, Model
from panelproof.results.glm import Component, Design, GeeEstimate, LassoPath, MixedEstimate
from panelproof.results.verification import Check
from panelproof.verify.checks import close, close_estimates, same, same_rows, same_terms

# lme4 gives a likelihood without derivatives. Differences of it resolve the optimum and the curvature this far.
MIXED_OPTIMUM = 1e-4
MIXED_CURVATURE = 1e-3
# glmnet stops on squared changes, so its coefficients have about half the digits of its objective.
LASSO_DEVIANCE = 1e-4
LASSO_COEFFICIENTS = 1e-3


def _compare_designs(model: Model, r: Design, python: Design) -> list[Check]:
    return [
        same_rows(r.used, python.used),
        same("rows dropped", r.dropped, python.dropped),
        same_terms(model, r.keys, python.keys),
    ]


def compare_gee(model: Model, r: GeeEstimate, python: GeeEstimate) -> list[Check]:
    checks = [
        *_compare_designs(model, r.design, python.design),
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
        close("scale", r.scale, python.scale),
        close("quasi-likelihood", r.quasi_likelihood, python.quasi_likelihood),
        close("QIC's trace", r.cic, python.cic, max(r.cic, 1e-3)),
    ]


def _random_terms(estimate: MixedEstimate) -> list[tuple[list[ColumnKey], int]]:
    return [(term.keys, len(term.modes)) for term in estimate.components]


def have_same_layout(one: MixedEstimate, other: MixedEstimate) -> bool:
    """Whether both have the same rows and terms, so that their likelihoods can be compared."""
    same_columns = one.design.keys == other.design.keys and _random_terms(one) == _random_terms(other)
    return same_columns and np.array_equal(one.design.used, other.design.used)


def compare_mixed(model: Model, r: MixedEstimate, python: MixedEstimate) -> list[Check]:
    checks = [
        *_compare_designs(model, r.design, python.design),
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
    ]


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


def compare_lasso(model: Model, r: LassoPath, python: LassoPath, chosen: tuple[int, int]) -> list[Check]:
    """`chosen` is the position of each engine's penalty."""
    checks = _compare_designs(model, r.design, python.design)
    if not all(check.ok for check in checks):
        return checks
    names = model.column_names(r.design.keys)[1:]
    effects = [path.coef[at, 1:] * path.spread[1:] for path, at in zip((r, python), chosen, strict=True)]
    largest = np.abs(r.coef[-1, 1:] * r.spread[1:]).max()
    # Past the chosen penalty, folds can be all but separated, and there only the choice needs to agree.
    deviances = [path.fold_deviance[: chosen[0] + 1] for path in (r, python)]
    return [
        *checks,
        close("penalties", r.penalties, python.penalties),
        close("held-out deviance", deviances[0], deviances[1], deviances[0].mean(), LASSO_DEVIANCE),
        same("position of the chosen penalty", *chosen),
        close("coefficients", effects[0], effects[1], largest, LASSO_COEFFICIENTS, names.__getitem__),
    ]

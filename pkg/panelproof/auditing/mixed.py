"""The audit of statsmodels' MixedLM, whose optimiser and standard errors are not lme4's."""

import itertools
import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from panelproof.auditing.arrays import Arrays, unsupported, write_terms
from panelproof.auditing.claims import Numbers, Step, claim_of
from panelproof.auditing.linear import Engine
from panelproof.auditing.verdict import Audit, conclude
from panelproof.errors import EstimationError, PanelproofWarning
from panelproof.estimators.mixed.api import glmm

# A log-likelihood this far below its peak puts the variances a tenth of a standard error from theirs.
_AT_OPTIMUM = 0.005
_TOLERANCE = 1e-5


class _Point(NamedTuple):
    """The fit at given variances, with the residual variance profiled out."""

    loglik: float  # up to a constant
    coef: np.ndarray
    scale: float
    by_least_squares: np.ndarray  # the coefficients' variances
    by_hessian: np.ndarray


def audit_mixed(result: Any, engine: Engine) -> Audit:
    model, arrays = result.model, Arrays()
    if model.k_vc or result.freepat is not None or model.cov_pen or model.fe_pen:
        raise unsupported("a MixedLM with variance components, penalties or fixed parameters")
    k, n = model.k_fe, len(model.endog)
    values = [np.asarray(each)[:k] for each in (result.params, result.bse, result.pvalues)]
    claim = claim_of("statsmodels MixedLM", model.exog_names[:k], values, result.nobs, _TOLERANCE)
    terms = arrays.regressors(claim.terms, model.exog)
    slopes = arrays.regressors([f"slope {at + 1}" for at in range(model.k_re)], model.exog_re)
    effects = f"({write_terms(slopes)} | {arrays.groups('group', model.groups)})"
    formula = f"{arrays.add(model.endog_names, model.endog)} ~ {write_terms(terms)} + {effects}"
    with warnings.catch_warnings():
        # The audit's own explanation covers collinear columns, a singular fit and a failed verification.
        warnings.simplefilter("ignore", PanelproofWarning)
        fit = glmm(
            formula, arrays.frame(), reml=bool(result.reml), df="z", engine=engine.name, verify=engine.verify
        )
    if fit.collinear:
        raise EstimationError(f"{fit.collinear[0]} is collinear with the other columns.")
    component = fit.estimate.components[0]
    at = pd.Index(fit.model.column_names(component.keys)).get_indexer(slopes)
    best = _evaluate(model, component.covariance[np.ix_(at, at)] / fit.sigma**2, result.reml)
    theirs = _evaluate(model, np.asarray(result.cov_re) / result.scale, result.reml)
    shortfall, faults = best.loglik - theirs.loglik, []
    if not shortfall < _AT_OPTIMUM:
        faults.append(
            f"The variances are not at the optimum: lme4 finds a log-likelihood {shortfall:.3g} higher."
        )
    elif abs(result.scale / theirs.scale - 1) > _TOLERANCE:
        faults.append(f"The residual variance is {result.scale:.7g} against {theirs.scale:.7g}.")
    steps = [
        Step(
            "the refit",
            fit.covariance,
            Numbers(fit.coef[terms].to_numpy(), fit.se[terms].to_numpy() ** 2, np.inf, n),
        ),
        Step(
            "where the optimiser stops",
            f"its variances have a log-likelihood within {abs(shortfall):.2g} of lme4's",
            Numbers(theirs.coef, theirs.by_least_squares, np.inf, n),
        ),
        Step(
            "the information matrix",
            "standard errors come from the Hessian in the coefficients and the variances together, "
            "where lme4 takes the variances as known",
            Numbers(theirs.coef, theirs.by_hessian, np.inf, n),
        ),
    ]
    notes = ["The fit is singular: a variance is zero, or a correlation is perfect."] if fit.singular else []
    return conclude(claim, fit, steps[:1] if faults else steps, "statsmodels", notes=notes, faults=faults)


def _evaluate(model: Any, relative: np.ndarray, reml: bool) -> _Point:
    """`relative` is the random effects' covariance over the residual variance. The algebra is Lindstrom and Bates'."""
    groups, slopes = pd.factorize(np.asarray(model.groups))[0], np.asarray(model.exog_re, dtype=float)
    design, outcome = np.asarray(model.exog, dtype=float), np.asarray(model.endog, dtype=float)
    # On an orthonormal basis and least-squares residuals, the cross-products below lose few digits.
    basis, triangle = np.linalg.qr(design)
    pooled = basis.T @ outcome
    columns, (k, q) = np.column_stack([basis, outcome - basis @ pooled]), (basis.shape[1], slopes.shape[1])

    def by_group(right: np.ndarray) -> np.ndarray:
        return np.stack(
            [pd.DataFrame(right * z[:, None]).groupby(groups).sum().to_numpy() for z in slopes.T], axis=1
        )

    zz, zc = by_group(slopes), by_group(columns)
    inflation = np.eye(q) + zz @ relative
    # Each group's Z'V⁻¹Z and Z'V⁻¹[X y], and the total of [X y]'V⁻¹[X y].
    own, crossed = np.linalg.solve(inflation, zz), np.linalg.solve(inflation, zc)
    total = columns.T @ columns - np.einsum("gik,ij,gjl->kl", zc, relative, crossed, optimize=True)
    information, inverse = total[:k, :k], np.linalg.inv(total[:k, :k])
    coef = inverse @ total[:k, k]
    squares, df = total[k, k] - coef @ total[:k, k], len(outcome) - k * reml
    determinants = np.linalg.slogdet(inflation)[1].sum() + reml * np.linalg.slogdet(information)[1]
    loadings, scores = crossed[:, :, :k], crossed[:, :, k] - crossed[:, :, :k] @ coef

    units = [
        np.eye(q)[[a, b]].T @ np.eye(q)[[b, a]]
        for a, b in itertools.combinations_with_replacement(range(q), 2)
    ]
    pulls = [scores @ unit for unit in units]
    falls = [np.sum(pull * scores) for pull in pulls]
    shrinks = [
        inverse @ np.einsum("gik,ij,gjl->kl", loadings, unit, loadings, optimize=True) for unit in units
    ]
    spreads = loadings @ inverse @ loadings.transpose(0, 2, 1)
    mixed = np.array([np.einsum("gik,gi->k", loadings, pull) for pull in pulls]) * df / squares
    curvature = np.empty((len(units), len(units)))
    for a, b in np.ndindex(curvature.shape):
        between = units[a] @ own @ units[b]
        curvature[a, b] = (
            df * np.einsum("gi,gij,gj->", scores, between, scores) / squares
            - df * falls[a] * falls[b] / (2 * squares**2)
            - np.einsum("gij,gji->", between, own) / 2
            + reml * (np.einsum("gij,gji->", between, spreads) - np.trace(shrinks[a] @ shrinks[b]) / 2)
        )
    full = np.linalg.inv(information * df / squares - mixed.T @ np.linalg.solve(curvature, mixed))
    back = np.linalg.inv(triangle)
    variances = (np.diag(back @ each @ back.T) for each in (inverse * squares / df, full))
    return _Point(
        -(determinants + df * np.log(squares)) / 2, back @ (pooled + coef), squares / df, *variances
    )

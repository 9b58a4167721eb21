"""The audit of statsmodels' GEE, whose moment estimators are not geepack's."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from panelproof.auditing.arrays import Arrays, unsupported, write_terms
from panelproof.auditing.claims import Numbers, Step, claim_of
from panelproof.auditing.linear import Engine, Refit
from panelproof.auditing.moments import Equations
from panelproof.auditing.recipes import Recipe
from panelproof.auditing.verdict import Audit, conclude
from panelproof.errors import EstimationError, LimitError, PanelproofWarning
from panelproof.estimators.gee.api import GeeFit, gee
from panelproof.estimators.gee.records import GEE_LINKS
from panelproof.formula.binding import bind

_STRUCTURES = {
    "Independence": "independence",
    "Exchangeable": "exchangeable",
    "Autoregressive": "ar1",
    "Unstructured": "unstructured",
}
_COVARIANCES = {
    "robust": ("robust", "CR0"),
    "naive": ("model", "iid"),
    "bias_reduced": ("bias-corrected", "CR3"),
}
# statsmodels stops on an absolute score of 1e-6, and finds an AR(1) parameter to about eight digits.
_TOLERANCE = 1e-5


def audit_gee(result: Any, engine: Engine) -> Audit:
    model, names = result.model, result.model.exog_names
    family, link = (type(part).__name__.lower() for part in (model.family, model.family.link))
    link, corstr = link.removesuffix("power").rstrip("_"), _STRUCTURES.get(type(result.cov_struct).__name__)
    if corstr is None or link not in GEE_LINKS.get(family, ()):
        raise unsupported(
            f"a GEE in the {family} family, with the {link} link and {type(result.cov_struct).__name__}"
        )
    if model.constraint is not None or model.scaling_factor != 1 or not model.update_dep:
        raise unsupported("a GEE with a constraint, a scaling factor or a fixed correlation")
    claim = claim_of(
        "statsmodels GEE", names, (result.params, result.bse, result.pvalues), result.nobs, _TOLERANCE
    )
    equations = Equations(result, family, link, corstr)
    vcov, kind = _COVARIANCES[result.cov_type]
    fit, terms = _by_geepack(equations, vcov, engine)
    at = fit.coef.index.get_indexer(terms)
    if (at < 0).any():
        raise EstimationError(f"{fit.collinear[0]} is collinear with the other columns.")
    first = Numbers(fit.coef.to_numpy()[at], np.diag(fit.vcov)[at], fit.df.min(), fit.nobs)
    steps = [Step("the refit", fit.covariance, first)]

    alpha, scale, working = equations.solve(first.coef)
    arrays = Arrays()
    outcome, *regressors = (arrays.add("x", column) for column in working.T)
    cluster = arrays.add("cluster", equations.clusters) if kind != "iid" else None
    # At its solution, a GEE is least squares on rows that are whitened by the working covariance.
    whitened = engine.fit(
        bind(f"{outcome} ~ {write_terms(regressors)}", arrays.frame(), cluster=cluster), kind
    )
    refit = Refit(whitened, regressors)
    numbers = refit.numbers(Recipe(""))._replace(df=first.df)
    if kind == "iid":
        numbers = numbers._replace(variances=whitened.estimate.inverse_information * fit.scale)
    if corstr != "independence":
        ours = _span(fit.estimate.alpha) if fit.corstr == corstr else "no estimate"
        detail = f"{equations.describe()}, which gives a working correlation of {_span(alpha)} where geepack has {ours}"
        steps.append(Step("the moment estimator", detail, numbers))
    if kind == "iid":
        numbers = numbers._replace(variances=numbers.variances * scale / fit.scale)
        steps.append(Step("the scale", f"it is taken as {scale:.7g}, not {fit.scale:.7g}", numbers))
    if np.isfinite(first.df):
        steps.append(
            Step("t against z", f"p-values come from z, not t({first.df:,.0f})", numbers._replace(df=np.inf))
        )
    has_failed = whitened.verification.status == "failed"
    faults = [f"A step of the refit {whitened.verification}."] if has_failed else []
    notes = [] if result.converged else ["statsmodels reports that it did not converge."]
    return conclude(claim, fit, steps, "statsmodels", notes=notes, faults=faults)


def _span(alpha: np.ndarray) -> str:
    low, high = np.nanmin(alpha), np.nanmax(alpha)
    return f"{low:.6g}" + (f" to {high:.6g}" if high > low else "")


def _by_geepack(rows: Equations, vcov: str, engine: Engine) -> tuple[GeeFit, list[str]]:
    arrays = Arrays()
    terms = arrays.regressors(rows.model.exog_names, rows.design)
    formula = f"{arrays.add(rows.model.endog_names, rows.outcome)} ~ {write_terms(terms)}"
    options: dict[str, Any] = {
        "family": rows.family,
        "link": rows.link,
        "weights": arrays.optional("weights", None if rows.model.weights is None else rows.weights),
        "offset": arrays.optional("offset", rows.offset if rows.offset.any() else None),
        "precision_weights": True,  # as statsmodels treats them
        "vcov": vcov,
        "engine": engine.name,
        "verify": engine.verify,
    }
    on_grid = (rows.times == rows.times.round()).all() and pd.MultiIndex.from_arrays(
        [rows.clusters, rows.times]
    ).is_unique
    panel = arrays.panel(rows.clusters, rows.times.astype(np.int64) if on_grid else rows.positions)
    with warnings.catch_warnings():
        # The audit's own explanation covers collinear columns and a failed verification.
        warnings.simplefilter("ignore", PanelproofWarning)
        try:
            return gee(formula, panel, corstr=rows.corstr, **options), terms
        except (EstimationError, LimitError):
            # geepack's correlation may have no estimate where statsmodels' has.
            return gee(formula, panel, **options), terms

"""statsmodels' results, as arrays and the conventions that their settings declare."""

import inspect
from typing import Any

import numpy as np

from panelproof.auditing.arrays import unsupported
from panelproof.auditing.claims import claim_of
from panelproof.auditing.gee import audit_gee
from panelproof.auditing.linear import Engine
from panelproof.auditing.mixed import audit_mixed
from panelproof.auditing.recipes import Recipe
from panelproof.auditing.regressions import Regression, audit_regression
from panelproof.auditing.verdict import Audit

_RESULTS = ("RegressionResults", "OLSResults", "GEEResults", "MixedLMResults")


def audit_result(result: Any, engine: Engine) -> Audit:
    if type(result).__name__.removesuffix("Wrapper") not in _RESULTS:
        raise unsupported(f"a {type(result).__name__}, which is not fitted or is of another kind")
    model = result.model
    audits = {"OLS": _least_squares, "WLS": _least_squares, "GEE": audit_gee, "MixedLM": audit_mixed}
    if type(model).__name__ not in audits:
        raise unsupported(f"a {type(result).__name__} of {type(model).__name__}")
    if model.exog is None:
        raise unsupported("a result whose data were removed")
    return audits[type(model).__name__](result, engine)


def _is_bartlett(kernel: Any) -> bool:
    return inspect.isfunction(kernel) and kernel.__name__ == "weights_bartlett"


def _least_squares(result: Any, engine: Engine) -> Audit:
    model, options, kind = result.model, result.cov_kwds, result.cov_type
    name = type(model).__name__
    values = (result.params, result.bse, result.pvalues)
    claim = claim_of(f"statsmodels {name}", model.exog_names, values, result.nobs)
    problem = Regression(
        outcome=(model.endog_names, model.endog),
        regressors=model.exog,
        weights=np.broadcast_to(model.weights, len(model.exog)) if name == "WLS" else None,
        kind={"nonrobust": "iid", "cluster": "CR1", "HAC": "NW"}.get(kind, kind.upper()),
    )
    recipe = Recipe("statsmodels", "all", test="residual" if result.use_t else "normal")
    if problem.kind in ("iid", "HC1"):
        recipe = recipe._replace(counted="rank")
    elif problem.kind == "CR1":
        ways = np.asarray(options["groups"]).reshape(len(model.exog), -1).T
        problem.clusters = {f"cluster {at + 1}": labels for at, labels in enumerate(ways)}
        if options["use_correction"]:
            recipe = recipe._replace(counted="columns", less=1, groups="each")
        if result.use_t and options["adjust_df"]:
            recipe = recipe._replace(test="clusters")
    elif problem.kind == "NW" and _is_bartlett(options["weights_func"]):
        rows = np.arange(len(model.exog))
        problem.calendar, problem.lag = (0 * rows, rows), options["maxlags"]
        problem.notes = ("This kernel takes the rows as one time series, in their order.",)
        recipe = recipe._replace(counted="columns" if options["use_correction"] else "zero")
    elif problem.kind not in ("HC0", "HC2", "HC3"):
        raise unsupported(f"statsmodels' cov_type={kind!r} with these options")
    return audit_regression(claim, problem, recipe, engine)

"""The facts that base.R.jinja and sample.R.jinja need, and when regressors need a better basis."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from panelproof.errors import UnsupportedError
from panelproof.report.r_script.variables import Variables
from panelproof.results.estimates import Estimates
from panelproof.results.fit import Fit

Facts = dict[str, Any]

# The reasons for dropping a row that a script finds for itself.
_PLAIN_REASONS = (
    "missing",
    "not finite",
    "zero weight",
    "no trials",
    "alone in",
    "in a fixed effect with only",
)


def reported_facts(
    result: Estimates, subject: str, tolerance: float, order: Sequence[int] | None = None
) -> Facts:
    """What every script compares its numbers with. It needs no model.

    `subject`, such as a formula, goes in the first line. `tolerance` is the largest gap allowed, in standard
    errors. `order` has the coefficients' positions as R gives them, if that differs.
    """
    if result.coef.empty:
        raise UnsupportedError("The fit has no coefficient for a script to reproduce. Add a regressor.")
    rows = slice(None) if order is None else list(order)
    df, tested = result.df.iloc[rows], result.statistic.iloc[rows].notna()
    return {
        "heading": [f"{result.title}: {subject}", f"Covariance: {result.covariance}"],
        "provenance": result.provenance,
        "reported": {
            "term": result.coef.index[rows],
            "estimate": result.coef.iloc[rows],
            # A variance of zero can round to below it.
            "std_error": np.sqrt(np.diag(result.vcov).clip(0))[rows],
            "df": df if df.nunique(dropna=False) > 1 else df.iloc[:1],
            "tested": [True] if tested.all() else tested.tolist(),
        },
        "nobs": result.nobs,
        "tolerance": tolerance,
    }


def model_facts(fit: Fit, v: Variables) -> Facts:
    """The script's names for the model's variables, and how it finds the sample."""
    model = fit.model
    outcome = v.variable(model.response)
    is_plain = model.subset is None and not model.keeps_singletons
    is_plain &= all(reason.startswith(_PLAIN_REASONS) for reason in fit.dropped)
    offsets = [v.variable(position) for position in model.offsets]
    if len(offsets) > 1:
        offsets = [v.derived("total_offset", " + ".join(f"data${name}" for name in offsets))]
    return {
        "fit": fit,
        "v": v,
        "outcome": outcome,
        "counts": None,  # the outcome, if fixed effects in which it is always zero leave the sample
        "failures": None if model.failures is None else v.variable(model.failures),
        "weights": None if model.weights is None else v.variable(model.weights),
        "offset": offsets[0] if offsets else None,
        "effects": [v.grouping(grouping) for grouping in model.fixed_effects],
        "clusters": [v.grouping(grouping) for grouping in model.clusters],
        "flag": None if is_plain else v.added("in_sample", fit.used.astype(int)),
    }


def is_extreme(values: Any, lowest: float = 1e-3, highest: float = 1e5) -> bool:
    return not np.all((np.asarray(values) > lowest) & (np.asarray(values) < highest))


def is_ill_conditioned(fit: Fit) -> bool:
    """Whether the coefficients all but cancel each other, as those of year and its square do."""
    se = fit.se.to_numpy()
    return not (se > 0).all() or bool(
        (np.abs(fit.vcov.to_numpy() / np.outer(se, se) - np.eye(len(se))) > 0.9995).any()
    )


def defeats_optimisers(fit: Fit) -> bool:
    return is_extreme(fit.se, 1e-4, 1e2) or is_ill_conditioned(fit)

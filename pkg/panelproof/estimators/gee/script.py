"""The R script of a GEE fit."""

from pathlib import Path
from typing import Any

import numpy as np

from panelproof.report.r_script import shared
from panelproof.report.r_script.spelling import right_side
from panelproof.report.r_script.variables import Variables
from panelproof.results.script import Script

# For geese, and for the glm that gives it a start.
_FAMILIES = {
    "gaussian": ("gaussian", "gaussian"),
    "binomial": ("binomial", "quasibinomial"),
    "poisson": ("poisson", "quasipoisson"),
    "gamma": ("Gamma", "Gamma"),
}
_BOUNDED = {("binomial", "log"), ("binomial", "identity"), ("poisson", "identity")}


def script(fit: Any) -> Script:
    v = Variables(fit.model, fit.used)
    facts = shared.model_facts(fit, v) | shared.reported_facts(fit, fit.formula, 1e-5)
    share, prior, intercept = facts["outcome"], facts["weights"], () in fit.keys
    if facts["failures"]:
        trials = v.derived("trials", f"data${share} + data${facts['failures']}")
        share = v.derived("share", f"data${share} / data${trials}")
        prior = v.derived("weighted_trials", f"data${prior} * data${trials}") if prior else trials
    period = v.period if fit.corstr in ("ar1", "unstructured") else None
    alpha = fit.estimate.alpha[~np.isnan(fit.estimate.alpha)]
    correlations = {
        "independence": "independent_pairs()",
        "exchangeable": "exchangeable_pairs(fit$alpha)",
        "ar1": "ar1_pairs(fit$alpha, data$.wave)",
        "unstructured": f"unstructured_pairs(fit$alpha, data${period}, colnames(zcor))",
    }
    unit_sizes = {"identity": f" * sd(data${share})", "inverse": f" / mean(data${share})"}
    facts["family"], facts["pooled_family"] = _FAMILIES[fit.family]
    facts |= {
        "design": right_side(v.terms(fit.keys, intercept), intercept),
        "awkward": shared.defeats_optimisers(fit),
        "unit_size": unit_sizes.get(fit.link, ""),
        "is_bounded": (fit.family, fit.link) in _BOUNDED,
        "share": share,
        "prior": prior,
        "period": period,
        "alpha": alpha,
        "correlation": correlations[fit.corstr if len(alpha) else "independence"],
    }
    return Script(Path(__file__).with_name("gee.R.jinja"), facts, v.frame(), ("basis", "gee"))

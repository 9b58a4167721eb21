"""What each estimator's template needs to know about a fit."""

from collections.abc import Callable
from typing import Any

import numpy as np

from panelproof.formula.model import parts
from panelproof.report.r_script.variables import Variables
from panelproof.results.linear import CONVENTIONS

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


def _shared(fit: Any, v: Variables) -> Facts:
    model = fit.model
    outcome = v.variable(model.response)
    is_plain = model.subset is None and all(reason.startswith(_PLAIN_REASONS) for reason in fit.dropped)
    offsets = [v.variable(position) for position in model.offsets]
    if len(offsets) > 1:
        offsets = [v.derived("total_offset", " + ".join(f"data${name}" for name in offsets))]
    return {
        "outcome": outcome,
        "failures": None if model.failures is None else v.variable(model.failures),
        "weights": None if model.weights is None else v.variable(model.weights),
        "offset": offsets[0] if offsets else None,
        "effects": [v.grouping(grouping) for grouping in model.fixed_effects],
        "clusters": [v.grouping(grouping) for grouping in model.clusters],
        "flag": None if is_plain else v.added("in_sample", fit.used.astype(int)),
        "intercept": () in fit.keys,
        "order": list(range(len(fit.keys))),
    }


def _is_extreme(values: Any, lowest: float = 1e-3, highest: float = 1e5) -> bool:
    return not np.all((np.asarray(values) > lowest) & (np.asarray(values) < highest))


def _is_ill_conditioned(fit: Any) -> bool:
    """Whether the coefficients all but cancel each other, as those of year and its square do."""
    se = fit.se.to_numpy()
    return not (se > 0).all() or bool(
        (np.abs(fit.vcov.to_numpy() / np.outer(se, se) - np.eye(len(se))) > 0.9995).any()
    )


def _linear(fit: Any, v: Variables) -> Facts:
    model, estimate, facts = fit.model, fit.estimate, _shared(fit, v)
    poisson, inside = fit.estimator == "fepois", set(model.endogenous.terms if model.endogenous else ())
    is_endogenous = np.array([tuple(position for position, _ in key) in inside for key in fit.keys])
    exogenous, endogenous = (np.flatnonzero(mask).tolist() for mask in (~is_endogenous, is_endogenous))
    instruments = model.instruments.terms if model.instruments else ()
    # A fit records nothing of its instruments' columns, so they are judged by the raw ones.
    raw = [
        model.columns[part[1]]
        for position in (model.instruments.variables if model.instruments else ())
        for part in parts(model.variables[position].expression)
        if part[0] == "column"
    ]
    slopes = np.array([bool(key) for key in fit.keys])
    awkward = (
        _is_extreme(np.sqrt(estimate.spread[slopes] / fit.nobs))
        or _is_extreme(np.sqrt(estimate.sums.get("within", fit.nobs) / fit.nobs))
        or (estimate.inverse_information * estimate.spread)[slopes].max(initial=0) > 1e4
        or _is_ill_conditioned(fit)
        or any(column.labels is not None or _is_extreme(np.nanstd(column.values)) for column in raw)
        or any(model.variables[position].levels is not None for term in instruments for position in term)
        or (bool(endogenous) and len(endogenous) != len(inside))
    )
    if facts["offset"] and not poisson:
        net = f"data${facts['outcome']} - data${facts['offset']}"
        facts |= {"outcome": v.derived(f"{facts['outcome']}_net", net), "offset": None}
    has_constant = facts["intercept"] or bool(facts["effects"])
    if fit.request.kind in ("DK", "NW"):
        facts |= {"unit": v.unit, "period": v.period}
    return facts | {
        "terms": v.terms([fit.keys[at] for at in exogenous], has_constant),
        "endogenous": v.terms([fit.keys[at] for at in endogenous], False),
        "instruments": [":".join(map(v.expandable, term)) for term in instruments],
        "order": exogenous + endogenous if awkward else facts["order"],
        "n_exogenous": len(exogenous),
        "has_constant": has_constant,
        "awkward": awkward,
        "poisson": poisson,
        "by_lm": fit.estimator == "lsdv",
        "kind": fit.request.kind,
        "convention": CONVENTIONS[fit.request.ssc],
        "tolerance": 1e-6,
    }


def _generalised(fit: Any, v: Variables) -> Facts:
    facts = _shared(fit, v)
    return facts | {
        "terms": v.terms(fit.keys, facts["intercept"]),
        "has_constant": facts["intercept"],
        "awkward": _is_extreme(fit.se, 1e-4, 1e2) or _is_ill_conditioned(fit),
    }


def _gee(fit: Any, v: Variables) -> Facts:
    facts = _generalised(fit, v)
    if facts["failures"]:
        trials = v.derived("trials", f"data${facts['outcome']} + data${facts['failures']}")
        facts["share"] = v.derived("share", f"data${facts['outcome']} / data${trials}")
        weights = facts["weights"]
        facts["prior"] = (
            v.derived("weighted_trials", f"data${weights} * data${trials}") if weights else trials
        )
    alpha = fit.estimate.alpha
    return (
        {"share": facts["outcome"], "prior": facts["weights"]}
        | facts
        | {
            "period": v.period if fit.corstr in ("ar1", "unstructured") else None,
            "alpha": alpha[~np.isnan(alpha)],
            "tolerance": 1e-5,
        }
    )


def _mixed(fit: Any, v: Variables) -> Facts:
    facts = _generalised(fit, v)
    blocks: list[Facts] = []
    for block, component in zip(fit.model.random_effects, fit.estimate.components, strict=True):
        group, intercept = v.grouping(block.grouping), () in component.keys
        # lme4 names a term's variances by its grouping, so each term gets its own copy of that.
        while group in [earlier["group"] for earlier in blocks]:
            group = v.derived(group, f"data${group}")
        sizes = np.sqrt(np.diag(component.moments))
        blocks.append(
            {
                "group": group,
                "terms": ["1" if intercept else "0", *v.terms(component.keys, intercept)],
                "basis": v.names.new(f"{group}_slopes")
                if np.linalg.cond(component.moments) > 30 or _is_extreme(sizes, 0.1, 10)
                else None,
                "relative": component.covariance / fit.sigma**2,
                "sds": np.sqrt(np.diag(component.covariance)),
                "floors": 0.1 * fit.sigma * np.sqrt(np.diag(np.linalg.inv(component.moments))),
            }
        )
    gaussian = fit.family == "gaussian"
    return facts | {
        "blocks": blocks,
        "two_starts": any(len(block["sds"]) > 1 for block in blocks) or len(fit.maxima) > 1,
        "awkward": facts["awkward"] or not gaussian,
        "has_size": fit.family == "negative_binomial" and np.isfinite(fit.size),
        # lme4 finds the optimum without derivatives, and glmer's errors by differences.
        "tolerance": 1e-4 if gaussian else 2e-3,
    }


TEMPLATES: dict[str, tuple[str, Callable[[Any, Variables], Facts]]] = {
    **dict.fromkeys(("feols", "fepois", "lsdv"), ("linear.R.jinja", _linear)),
    "gee": ("gee.R.jinja", _gee),
    "glmm": ("mixed.R.jinja", _mixed),
}

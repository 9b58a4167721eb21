"""The R script of a mixed model."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from panelproof.engines.python.sample import Sample, is_nested
from panelproof.errors import UnsupportedError
from panelproof.estimators.mixed.records import has_grid
from panelproof.report.r_script import shared
from panelproof.report.r_script.spelling import plus, right_side
from panelproof.report.r_script.variables import Variables
from panelproof.results.script import Script

_GRID_HELPERS = (
    "grid",
    "../core/bridge",
    "../core/sample",
    "../core/sandwich",
    *(f"../mixed/mixed_{name}" for name in ("grid", "integrals", "newton", "uncertainty")),
)


def script(fit: Any) -> Script:
    if fit.inference.df == "kenward-roger" and fit.model.weights is not None:
        raise UnsupportedError(
            "pbkrtest ignores lmer's weights, so this fit has no plain R script. Use df='satterthwaite'."
        )
    if np.isfinite(fit.size) and fit.n_groups and fit.model.weights is not None:
        raise UnsupportedError(
            "glmer weights only part of the negative binomial's likelihood, so this fit has no plain R script."
        )
    if laplace := fit.inference.laplace:
        # The script reproduces lme4's errors, before the allowance for its approximation.
        fit = replace(fit, vcov=fit.vcov - np.outer(laplace.shifts, laplace.shifts))
    v, gaussian, intercept = Variables(fit.model, fit.used), fit.family == "gaussian", () in fit.keys
    # lme4 finds the optimum without derivatives, and glmer's errors by differences.
    tolerance = 1e-4 if gaussian else 2e-3
    facts = shared.model_facts(fit, v) | shared.reported_facts(fit, fit.formula, tolerance)
    design, blocks = right_side(v.terms(fit.keys, intercept), intercept), _blocks(fit, v)
    awkward, components = shared.defeats_optimisers(fit) or not gaussian, fit.estimate.components
    outcome = f"cbind({facts['outcome']}, {facts['failures']})" if facts["failures"] else facts["outcome"]
    terms = ["0 + basis" if awkward else design]
    if facts["offset"]:
        terms.append(f"offset({facts['offset']})")
    facts |= {
        "design": design,
        "blocks": blocks,
        "formula": f"{outcome} ~ {plus(terms + [block['term'] for block in blocks])}",
        "awkward": awkward,
        "gaussian": gaussian,
        "has_grid": has_grid(fit.model, fit.nagq),
        "two_starts": any(len(component.keys) > 1 for component in components) or len(fit.maxima) > 1,
        "has_size": fit.family == "negative_binomial" and np.isfinite(fit.size),
    }
    helpers = ("basis", "mixed", "../mixed/mixed_clusters", *(_GRID_HELPERS if facts["has_grid"] else ()))
    if not blocks:
        return Script(Path(__file__).with_name("pooled.R.jinja"), facts, v.frame(), helpers)
    sample = Sample(fit.model, fit.used)
    groups = [sample.groups(block.grouping) for block in fit.model.random_effects]
    facts |= {
        "outermost": blocks[fit.inference.cluster_term]["group"],
        "holds_all": all(is_nested(own, groups[fit.inference.cluster_term]) for own in groups),
        "sds": np.sqrt(np.concatenate([np.diag(component.covariance) for component in components])),
        "floors": np.concatenate([block["floors"] for block in blocks]),
    }
    return Script(Path(__file__).with_name("mixed.R.jinja"), facts, v.frame(), helpers)


def _blocks(fit: Any, v: Variables) -> list[shared.Facts]:
    blocks: list[shared.Facts] = []
    for block, component in zip(fit.model.random_effects, fit.estimate.components, strict=True):
        group, intercept, moments = v.grouping(block.grouping), () in component.keys, component.moments
        # lme4 names a term's variances by its grouping, so each term gets its own copy of that.
        while group in [earlier["group"] for earlier in blocks]:
            group = v.derived(group, f"data${group}")
        design = plus(["1" if intercept else "0", *v.terms(component.keys, intercept)])
        awkward = np.linalg.cond(moments) > 30 or shared.is_extreme(np.sqrt(np.diag(moments)), 0.1, 10)
        awkward |= has_grid(fit.model, fit.nagq) and component.keys != [()]
        basis = v.names.new(f"{group}_slopes") if awkward else None
        blocks.append(
            {
                "group": group,
                "design": design,
                "basis": basis,
                "transform": f"to_{basis}",
                "term": f"(0 + {basis} | {group})" if basis else f"({design} | {group})",
                "relative": component.covariance / fit.estimate.sigma**2,
                "floors": 0.1 * fit.estimate.sigma * np.sqrt(np.diag(np.linalg.inv(moments))),
            }
        )
    return blocks

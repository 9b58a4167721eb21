"""The R script of a linear or Poisson fit."""

from pathlib import Path
from typing import Any

import numpy as np

from panelproof.estimators.linear.records import CONVENTIONS, SERIAL
from panelproof.formula.model import VaryingSlope, parts
from panelproof.report.r_script import shared
from panelproof.report.r_script.spelling import plus, right_side
from panelproof.report.r_script.variables import Variables
from panelproof.results.script import Script


def script(fit: Any) -> Script:
    model, v = fit.model, Variables(fit.model, fit.used)
    facts, poisson = shared.model_facts(fit, v), fit.family == "poisson"
    inside = set(model.endogenous.terms if model.endogenous else ())
    is_endogenous = np.array([tuple(position for position, _ in key) in inside for key in fit.keys], bool)
    exogenous, endogenous = (np.flatnonzero(mask).tolist() for mask in (~is_endogenous, is_endogenous))
    awkward = needs_basis(fit) or (bool(endogenous) and len(endogenous) != len(inside))
    if poisson:
        facts["counts"] = facts["outcome"]
    elif facts["offset"]:
        net = f"data${facts['outcome']} - data${facts['offset']}"
        facts |= {"outcome": v.derived(f"{facts['outcome']}_net", net), "offset": None}
    if fit.request.kind in SERIAL:
        facts |= {"unit": v.unit, "period": v.period}
    has_constant = () in fit.keys or bool(facts["effects"])
    instruments = model.instruments.terms if model.instruments else ()
    facts |= {
        "terms": v.terms([fit.keys[at] for at in exogenous], has_constant),
        "endogenous": v.terms([fit.keys[at] for at in endogenous], False),
        "instruments": [":".join(map(v.expandable, term)) for term in instruments],
        "n_exogenous": len(exogenous),
        "awkward": awkward,
        "poisson": poisson,
        "by_lm": fit.estimator == "lsdv",
    }
    facts["slopes"] = [slope_columns(v, slope) for slope in model.varying_slopes]
    facts["design"] = right_side(facts["terms"] + facts["endogenous"], has_constant)
    facts["formula"] = (
        _formula(_on_basis(facts), bool(facts["effects"])) if awkward else _formula(facts, has_constant)
    )
    facts |= shared.reported_facts(fit, fit.formula, 1e-6, exogenous + endogenous if awkward else None)
    facts |= covariance_facts(fit, facts)
    # In an exact fit the errors are rounding, so gaps are judged by those of a fit that explains nothing.
    floors = 1e-4 * np.sqrt(fit.estimate.inverse_information * fit.estimate.sums.get("within", 0) / fit.nobs)
    if not (fit.se >= floors).all():
        facts["reported"]["floor"] = floors[exogenous + endogenous] if awkward else floors
    helpers = ("basis", "linear", "slopes") if model.varying_slopes else ("basis", "linear")
    return Script(Path(__file__).with_name("linear.R.jinja"), facts, v.frame(), helpers)


def slope_columns(v: Variables, slope: VaryingSlope) -> tuple[str, str]:
    """The groups and the variable. Beside the groups' own intercepts it is centred, which keeps fixest's digits."""
    groups, name = v.grouping(slope.grouping), v.variable(slope.variable)
    if slope.grouping in v.model.fixed_effects:
        name = v.derived(f"{name}_within", f"data${name} - ave(data${name}, data${groups})")
    return groups, name


def needs_basis(fit: Any) -> bool:
    model, estimate = fit.model, fit.estimate
    # A fit records nothing of its instruments' columns, so they are judged by the raw ones.
    instruments = [model.variables[at] for at in (model.instruments.variables if model.instruments else ())]
    raw = [
        model.columns[part[1]] for one in instruments for part in parts(one.expression) if part[0] == "column"
    ]
    slopes = np.array([bool(key) for key in fit.keys], bool)
    return (
        shared.is_extreme(np.sqrt(estimate.spread[slopes] / fit.nobs))
        or shared.is_extreme(np.sqrt(estimate.sums.get("within", fit.nobs) / fit.nobs))
        or (estimate.inverse_information * estimate.spread)[slopes].max(initial=0) > 1e4
        or shared.is_ill_conditioned(fit)
        or any(column.labels is not None or shared.is_extreme(np.nanstd(column.values)) for column in raw)
        or any(instrument.levels is not None for instrument in instruments)
    )


def _on_basis(facts: shared.Facts) -> shared.Facts:
    """The formula's parts, once the template has made the orthonormal columns."""
    facts = facts | {"outcome": facts["outcome"] if facts["poisson"] else ".outcome"}
    if not facts["endogenous"]:
        return facts | {"terms": ["basis"]}
    last = facts["n_exogenous"]
    return facts | {
        "terms": [f"basis..[1:{last}]"] if last else [],
        "endogenous": [f"basis..[{last + 1}:{last + len(facts['endogenous'])}]"],
        "instruments": ["instrument..[seq_len(ncol(Z))]"],
    }


def _formula(facts: shared.Facts, has_constant: bool) -> str:
    formula = f"{facts['outcome']} ~ {right_side(facts['terms'], has_constant)}"
    if absorbed := [*facts["effects"], *(f"{groups}[[{name}]]" for groups, name in facts["slopes"])]:
        formula += f" | {plus(absorbed)}"
    if facts["endogenous"]:
        formula += f" | {plus(facts['endogenous'])} ~ {plus(facts['instruments'])}"
    return formula


def covariance_facts(fit: Any, facts: shared.Facts) -> shared.Facts:
    kind, factor = fit.request.kind, CONVENTIONS[fit.request.ssc].factor
    levels = fit.estimate.effect_levels
    is_saturated = bool(facts["clusters"]) and fit.nobs <= len(fit.keys) + sum(
        levels + fit.estimate.slope_levels
    ) - len(levels[1:])
    by_hand = kind in ("HC2", "HC3", "CR2", "CR3", *SERIAL) or fit.details.repaired or is_saturated
    by_hand = by_hand or fit.request.df == "effective"
    unclustered = '"iid"' if kind == "iid" else '"hetero"'
    return {
        "kind": kind,
        "by_hand": by_hand,
        # fixest applies its own small-sample correction.
        "native": fit.request.ssc == "fixest"
        and kind in ("iid", "HC1", "CR1")
        and not (by_hand or facts["by_lm"]),
        "fixest_vcov": f"~ {plus(facts['clusters'])}" if facts["clusters"] else unclustered,
        "each": kind == "CR1" and factor == "each",
        "correction": _correction(kind, factor),
        "df": _df(fit),
    }


def _correction(kind: str, factor: str) -> str | None:
    if kind == "CR3":
        return "(G - 1) / G"
    if kind not in ("HC1", "CR1", *SERIAL):
        return None
    if kind == "HC1" or factor == "none":
        return "n / (n - K)"
    return "(n - 1) / (n - K)" if kind == "CR1" and factor == "each" else "(n - 1) / (n - K) * G / (G - 1)"


def _df(fit: Any) -> str:
    df, n_clusters = fit.details.df[0], fit.details.n_clusters
    if fit.request.df == "effective":
        return "effective_df(parts, clusters)"
    if isinstance(fit.request.df, float):
        return repr(fit.request.df)
    if fit.request.is_satterthwaite:
        return "bell_mccaffrey_df(parts, adjusted, clusters[[1]])"
    if np.isinf(df):
        return "Inf # z tests"
    return "G - 1" if n_clusters and df == min(n_clusters) - 1 else f"n - {fit.nobs - int(df)}"

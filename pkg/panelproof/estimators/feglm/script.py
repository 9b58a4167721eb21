"""The R script of a feglm fit."""

from pathlib import Path
from typing import Any

from panelproof.estimators.linear.records import SERIAL
from panelproof.estimators.linear.script import covariance_facts, needs_basis, slope_columns
from panelproof.report.r_script import shared
from panelproof.report.r_script.spelling import plus, right_side
from panelproof.report.r_script.variables import Variables
from panelproof.results.script import Script


def script(fit: Any) -> Script:
    v = Variables(fit.model, fit.used)
    facts, awkward = shared.model_facts(fit, v), needs_basis(fit)
    if fit.request.kind in SERIAL or fit.glm.bandwidth:
        facts |= {"unit": v.unit, "period": v.period}
    has_constant = () in fit.keys or bool(facts["effects"])
    design = right_side(v.terms(list(fit.keys), has_constant), has_constant)
    slopes = [slope_columns(v, slope) for slope in fit.model.varying_slopes]
    absorbed = [*facts["effects"], *(f"{groups}[[{name}]]" for groups, name in slopes)]
    facts |= {
        "slopes": slopes,
        "design": design,
        "regressors": right_side(["basis"], bool(facts["effects"])) if awkward else design,
        "absorbed": f" | {plus(absorbed)}" if absorbed else "",
        "awkward": awkward,
        # The covariance is that of a least-squares fit to the working outcome.
        "poisson": False,
        "by_lm": False,
        "endogenous": [],
    }
    # fixest stops on the deviance, which settles before the coefficients do.
    facts |= shared.reported_facts(fit, fit.formula, 1e-4)
    facts |= covariance_facts(fit, facts)
    # The least-squares fit does not count the size among its parameters.
    facts["native"] &= fit.size is None
    helpers = ("basis", "linear", "feglm", "slopes" if slopes else "../feglm/conditional")
    return Script(Path(__file__).with_name("feglm.R.jinja"), facts, v.frame(), helpers)

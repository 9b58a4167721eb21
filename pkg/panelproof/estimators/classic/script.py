"""The R script of a classic fit."""

from pathlib import Path
from typing import Any

from panelproof.report.r_script import shared
from panelproof.report.r_script.variables import Variables
from panelproof.results.script import Script


def script(fit: Any) -> Script:
    v = Variables(fit.model, fit.used)
    facts = shared.model_facts(fit, v) | shared.reported_facts(fit, fit.formula, 1e-6)
    facts |= {
        "flag": None,  # a row with no previous period still serves as the next one's
        "unit": v.unit,
        "period": v.period,
        "columns": v.terms(fit.keys, has_intercept=False),
        "intercept": () in fit.keys,
    }
    return Script(
        Path(__file__).with_name("classic.R.jinja"), facts, v.frame(), ("basis", "linear", "classic")
    )

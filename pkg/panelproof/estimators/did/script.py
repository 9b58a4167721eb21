"""The R script of staggered effects."""

from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from panelproof.estimators.did.in_r import long_columns
from panelproof.report.r_script import shared
from panelproof.report.r_script.spelling import Names, literal
from panelproof.results.script import Script

if TYPE_CHECKING:
    from panelproof.estimators.did.fit import DidEffects


def script(effects: "DidEffects") -> Script:
    design, rollout, names = effects.design, effects.design.rollout, Names()
    columns = {names.new(name): values for name, values in long_columns(rollout).items()}
    covariates = {
        names.new(name): values[rollout.seen]
        for name, values in zip(design.covariates, rollout.covariates, strict=True)
    }
    facts = shared.reported_facts(effects, design.formula, 1e-4) | {
        "effects": effects,
        "covariates": list(covariates),
        "request": {
            name: literal(value) for name, value in effects.request._asdict().items() if value is not None
        },
        "kinds": sorted({int(kind) + 1 for kind in effects.estimate.kinds[effects.positions]}),
    }
    data = pd.DataFrame(columns | covariates)
    return Script(
        Path(__file__).with_name("did.R.jinja"), facts, data, ("../did/did_cells", "../did/did_effects")
    )

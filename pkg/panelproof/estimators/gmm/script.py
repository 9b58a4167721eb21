"""The R script of a GMM fit."""

from pathlib import Path
from typing import Any

from panelproof.errors import UnsupportedError
from panelproof.report.r_script import shared
from panelproof.report.r_script.variables import Variables
from panelproof.results.script import Script


def script(fit: Any) -> Script:
    request, periods = fit.request, fit.model.periods
    if fit.answer.is_singular and request.steps == 2:
        raise UnsupportedError("A gmm fit with singular weights has no R script. Use fewer instruments.")
    v = Variables(fit.model, fit.used)
    facts = shared.model_facts(fit, v) | shared.reported_facts(fit, fit.formula, 1e-6)
    columns = {key: v.terms([key], has_intercept=False)[0] if key else "1" for key in fit.keys}
    effects = [key for key in fit.keys if not key or key[0][0] == request.time]
    own = [key for key in fit.keys if not any(variable in request.instrumented for variable, _ in key)]
    longest = int(periods.max() - periods.min())
    facts |= {
        "flag": None,  # a row with no previous period still serves as the next one's
        "unit": v.unit,
        "period": v.period,
        "request": request,
        "columns": [f"data${name}" if key else name for key, name in columns.items()],
        "lags": [
            (v.variable(at), first, max(first, min(last, longest))) for at, first, last in request.instruments
        ],
        "own": [fit.keys.index(key) + 1 for key in own],
        "own_changes": [fit.keys.index(key) + 1 for key in own if not (request.system and key in effects)],
        "start": int(periods[fit.used].min()) + (0 if request.system else -1),
    }
    v.on_all_rows.append("all_rows <- data # instruments also come from rows that are not in the sample")
    return Script(Path(__file__).with_name("gmm.R.jinja"), facts, v.frame(), ("gmm",))

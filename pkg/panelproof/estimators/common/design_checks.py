"""What must agree in any model with a family: its rows and terms."""

from panelproof.estimators.common.checks import same, same_rows, same_terms
from panelproof.estimators.common.records import Design
from panelproof.formula.model import BoundModel
from panelproof.results.verification import Check


def compare_designs(model: BoundModel, r: Design, python: Design) -> list[Check]:
    return [
        same_rows(r.used, python.used),
        same("rows dropped", r.dropped, python.dropped),
        same_terms(model, r.keys, python.keys),
    ]

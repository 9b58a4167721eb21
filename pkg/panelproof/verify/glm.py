"""What must agree in any model with a family: its rows and terms."""

from panelproof.formula.model import BoundModel
from panelproof.results.glm import Design
from panelproof.results.verification import Check
from panelproof.verify.checks import same, same_rows, same_terms


def compare_designs(model: BoundModel, r: Design, python: Design) -> list[Check]:
    return [
        same_rows(r.used, python.used),
        same("rows dropped", r.dropped, python.dropped),
        same_terms(model, r.keys, python.keys),
    ]

"""feglm in the R engine."""

from typing import Any

from panelproof.estimators.feglm.records import MAX_CONDITIONAL_ROWS, GlmRequest
from panelproof.estimators.linear.in_r import RLinear
from panelproof.estimators.linear.records import Values
from panelproof.formula.model import BoundModel


class RFeglm(RLinear):
    function = "ask_feglm"

    def __init__(self, model: BoundModel, glm: GlmRequest) -> None:
        super().__init__(model, glm.covariance_as)
        self.glm = glm

    def arguments(self, question: str, own: dict[str, Any]) -> dict[str, Any]:
        return super().arguments(question, own) | {
            "glm": self.glm._asdict() | {"most_rows": MAX_CONDITIONAL_ROWS}
        }

    @property
    def family(self) -> str:
        return self.glm.family

    def values(self) -> Values:
        return Values(**self.ask("feglm_values"))

"""feglm in the R engine."""

from typing import Any

from panelproof.engines.limits import MAX_DUMMIES, MAX_DUMMY_CELLS
from panelproof.engines.r.models import call_on
from panelproof.estimators.feglm.records import GlmRequest
from panelproof.estimators.linear.in_r import RLinear
from panelproof.estimators.linear.records import Values
from panelproof.formula.model import BoundModel


class RFeglm(RLinear):
    def __init__(self, model: BoundModel, glm: GlmRequest) -> None:
        super().__init__(model, glm.covariance_as)
        self.glm = glm

    def ask(self, question: str, **arguments: Any) -> Any:
        return call_on(
            self.model,
            "ask_feglm",
            glm=self.glm._asdict(),
            estimator=self.estimator,
            limits={"levels": MAX_DUMMIES, "cells": float(MAX_DUMMY_CELLS)},
            question=question,
            arguments=arguments,
        )

    def values(self) -> Values:
        return Values(**self.ask("feglm_values"))

"""What must agree in a lasso path."""

import numpy as np

from panelproof.estimators.common.checks import close, same
from panelproof.estimators.common.design_checks import compare_designs
from panelproof.estimators.lasso.records import LassoPath
from panelproof.formula.model import BoundModel
from panelproof.results.verification import Check

# glmnet stops on squared changes, so its coefficients have about half the digits of its objective.
LASSO_DEVIANCE = 1e-4
LASSO_COEFFICIENTS = 1e-3


def compare_lasso(model: BoundModel, r: LassoPath, python: LassoPath, chosen: tuple[int, int]) -> list[Check]:
    """`chosen` is the position of each engine's penalty."""
    checks = compare_designs(model, r.design, python.design)
    if not all(check.ok for check in checks):
        return checks
    names = model.column_names(r.design.keys)[1:]
    effects = [path.coef[at, 1:] * path.spread[1:] for path, at in zip((r, python), chosen, strict=True)]
    largest = np.abs(r.coef[-1, 1:] * r.spread[1:]).max()
    # Past the chosen penalty, folds can be all but separated, and there only the choice needs to agree.
    deviances = [path.fold_deviance[: chosen[0] + 1] for path in (r, python)]
    return [
        *checks,
        close("penalties", r.penalties, python.penalties),
        close("held-out deviance", deviances[0], deviances[1], deviances[0].mean(), LASSO_DEVIANCE),
        same("position of the chosen penalty", *chosen),
        close("coefficients", effects[0], effects[1], largest, LASSO_COEFFICIENTS, names.__getitem__),
    ]

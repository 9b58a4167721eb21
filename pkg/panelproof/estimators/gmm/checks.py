"""What must agree in a GMM fit."""

import numpy as np

from panelproof.estimators.common.checks import close, close_estimates, same
from panelproof.estimators.common.design_checks import compare_designs
from panelproof.estimators.gmm.records import Answer
from panelproof.formula.model import BoundModel
from panelproof.results.verification import Check


def _close_tests(quantity: str, in_r: np.ndarray, in_python: np.ndarray) -> Check:
    # NaN marks a test that does not exist.
    in_r, in_python = np.nan_to_num(in_r, nan=-1e9), np.nan_to_num(in_python, nan=-1e9)
    return close(quantity, in_r, in_python, np.maximum(np.abs(in_r), 1))


def compare_answers(model: BoundModel, r: Answer, python: Answer) -> list[Check]:
    checks = [
        *compare_designs(model, r.design, python.design),
        same("units", r.n_units, python.n_units),
        same("instruments", r.n_instruments, python.n_instruments),
        same("whether the weights are singular", r.is_singular, python.is_singular),
    ]
    if r.design.keys != python.design.keys:
        return checks
    checks += close_estimates(model.column_names(r.design.keys), (r.coef, r.vcov), (python.coef, python.vcov))
    checks.append(_close_tests("tests for autocorrelation", r.ar, python.ar))
    if not r.is_singular:
        checks.append(
            _close_tests(
                "Hansen's test",
                np.r_[r.hansen, r.two_step_hansen],
                np.r_[python.hansen, python.two_step_hansen],
            )
        )
        checks.append(_close_tests("difference-in-Hansen", r.subsets, python.subsets))
    return checks

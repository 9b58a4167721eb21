"""The same averages from R: by our own code in r/effects and, where it serves, by marginaleffects too."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from panelproof.effects.records import Answer, Average, Question
from panelproof.effects.tangents import columns_in
from panelproof.engines.r.models import call_on, read_versions
from panelproof.estimators.common.fit import RegressionFit
from panelproof.estimators.common.prediction import Rows
from panelproof.estimators.feglm.records import GlmRequest
from panelproof.formula.model import INTERCEPT, ColumnKey, parts

_MOST_CELLS = 3 * 10**6  # rows x averages x coefficients, which take marginaleffects a few seconds


def averages_in_r(
    fit: RegressionFit,
    rows: Rows,
    question: Question,
    *,
    integrates: bool,
    absorbed: np.ndarray,
    information: np.ndarray | None,
    correction: GlmRequest | None,
) -> tuple[Answer, dict[str, str]]:
    """R starts from the fit's parameters, which were verified with the fit."""
    given, asked = _arguments(fit, rows, question)
    reply = call_on(
        fit.model,
        "average_predictions",
        fit=given
        | {
            "absorbed": absorbed,
            "information": information,
            "correction": correction and correction._asdict(),
        },
        question=asked | {"integrates": integrates, "settled": question.settled},
    )
    count = len(reply["values"])
    through = None if information is None else reply["through"].reshape(-1, count)
    answer = Answer(reply["values"], reply["gradient"].reshape(count, -1), through, reply["bias"])
    return answer, read_versions(reply["versions"])


def marginaleffects_serves(fit: RegressionFit, rows: Rows, question: Question, integrates: bool) -> bool:
    """It changes each row by itself, holds all effects constant, and takes slopes by differences."""
    model, averages = fit.model, question.averages
    if integrates or question.logged or question.effects == "fitted" or fit.coef_draws is not None:
        return False
    if model.absorbed_groupings() or model.has_shifts() or any(each.proportional for each in averages):
        return False
    if fit.nobs * len(averages) * len(fit.keys) > _MOST_CELLS:
        return False
    # Differences resolve neither errors that are lost in the predictor's rounding, nor huge ones under a curved link.
    errors = np.sqrt(np.abs((rows.design @ fit.vcov.to_numpy() * rows.design).sum(axis=1)))
    sizes = np.abs(rows.design) @ np.abs(fit.coef.to_numpy())
    if not sizes.max() < 1e5 * errors.mean() or (question.link != "identity" and errors.max() > 10):
        return False
    return all(_suits_differences(fit, each) for each in averages if each.along is not None)


def _suits_differences(fit: RegressionFit, average: Average) -> bool:
    """Whether one step for all rows, a hundred-thousandth of the column's range, gives its slope to five digits."""
    assert average.along is not None
    observed = fit.model.columns[average.along].values[fit.used]
    lowest, span = dict(average.scenario.fixed).get(average.along, observed.min()), np.ptp(observed)
    if not np.abs(observed).max() < 1e3 * span:
        return False
    for variable in fit.model.variables:
        for kind, operation, *operands in parts(variable.expression):
            if kind != "apply" or not any(average.along in columns_in(operand) for operand in operands):
                continue
            is_power = operation == "^" and operands[1] in (("constant", 2), ("constant", 3), ("constant", 4))
            is_log = operation == "log" and operands[0][0] == "column" and lowest > 0.01 * span
            if not (is_power or is_log or operation in ("sum", "negate", "*", "poly")):
                return False
    return True


def averages_by_marginaleffects(
    fit: RegressionFit, rows: Rows, question: Question
) -> tuple[np.ndarray, np.ndarray, dict[str, str]]:
    """The averages and their covariance, from the fit's coefficients and covariance."""
    given, asked = _arguments(fit, rows, question)
    errors = np.where(fit.se > 0, fit.se, 1)
    spectrum, axes = np.linalg.eigh(fit.vcov.to_numpy() / np.outer(errors, errors))
    root = np.asfortranarray(errors[:, None] * axes * np.sqrt(spectrum.clip(min=0)))
    reply = call_on(fit.model, "averages_by_marginaleffects", fit=given, question=asked, root=root)
    count = len(reply["values"])
    return reply["values"], reply["vcov"].reshape(count, count), read_versions(reply["versions"])


def _arguments(fit: RegressionFit, rows: Rows, question: Question) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fit and the question, as R takes them."""
    params, random = fit.parameters, []
    for term, keys in enumerate(fit.random_keys):
        each: dict[str, Any] = {"names": _names(keys), "root": np.asfortranarray(params.roots[term])}
        if question.effects == "fitted":
            each["fitted"] = np.asfortranarray(params.effects[term][rows.groups[rows.terms[term][0]]])
        random.append(each)
    averages = [
        {
            "columns": np.array([at for at, _ in scenario.fixed], dtype=np.int32),
            "values": np.array([value for _, value in scenario.fixed], dtype=float),
            "raised": scenario.raised,
            "along": along,
            "proportional": proportional,
        }
        for scenario, along, proportional in question.averages
    ]
    given = {"used": fit.used, "names": _names(fit.keys), "coef": np.array(params.coef), "random": random}
    return given, {
        "averages": averages,
        "groups": question.groups + 1,
        "shares": question.shares,
        "link": question.link,
        "logged": question.logged,
    }


def _names(keys: Sequence[ColumnKey]) -> list[str]:
    """As R's design matrix has them."""

    def part(variable: int, level: int | None) -> str:
        return f"v{variable + 1:04d}_" + ("" if level is None else f"l{level + 1}_")

    return [":".join(part(*each) for each in key) or INTERCEPT for key in keys]

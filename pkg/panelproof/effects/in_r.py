"""The same averages from r/effects, which builds its own rows and takes its own derivatives."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from panelproof.effects.records import Answer, Question
from panelproof.engines.r.models import call_on, read_versions
from panelproof.estimators.common.fit import RegressionFit
from panelproof.estimators.common.prediction import Rows
from panelproof.estimators.feglm.records import GlmRequest
from panelproof.formula.model import INTERCEPT, ColumnKey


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
    reply = call_on(
        fit.model,
        "average_predictions",
        fit={
            "used": fit.used,
            "names": _names(fit.keys),
            "coef": np.array(params.coef),
            "random": random,
            "absorbed": absorbed,
            "information": information,
            "correction": correction and correction._asdict(),
        },
        question={
            "averages": averages,
            "groups": question.groups + 1,
            "shares": question.shares,
            "settled": question.settled,
            "link": question.link,
            "logged": question.logged,
            "integrates": integrates,
        },
    )
    count = len(reply["values"])
    through = None if information is None else reply["through"].reshape(-1, count)
    answer = Answer(reply["values"], reply["gradient"].reshape(count, -1), through, reply["bias"])
    return answer, read_versions(reply["versions"])


def _names(keys: Sequence[ColumnKey]) -> list[str]:
    """As R's design matrix has them."""

    def part(variable: int, level: int | None) -> str:
        return f"v{variable + 1:04d}_" + ("" if level is None else f"l{level + 1}_")

    return [":".join(part(*each) for each in key) or INTERCEPT for key in keys]

"""The rows under a table's estimates that the caller chooses: statistics, tests and rows of their own."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from panelproof.errors import OptionError, PanelproofError, counted, did_you_mean, one_line
from panelproof.formula.hypothesis import Hypothesis, UnknownTermError
from panelproof.report.table_formats import Row
from panelproof.results.estimates import Estimates
from panelproof.results.wald import Test

_USUAL_STATISTICS = ("R²", "within R²", "pseudo R²", "QIC", "AIC")
_SHORT_FORMS = {"adj": "adjusted", "ll": "log likelihood", "loglik": "log likelihood"}


def _words(statistic: str) -> frozenset[str]:
    """What "adjusted R²" and "r2_adj" have in common."""
    words = re.findall("[a-z0-9]+", re.sub(r"r\W?(²|2|squared)", "r2", str(statistic).casefold()))
    return frozenset(" ".join(_SHORT_FORMS.get(word, word) for word in words).split())


def choose_statistics(columns: Mapping[str, Estimates], wanted: Sequence[str] | None) -> list[str]:
    known = {_words(name): name for fit in columns.values() for name in fit.statistics()}
    if wanted is None:
        return list(_USUAL_STATISTICS)
    wanted = [wanted] if isinstance(wanted, str) else wanted
    for name in wanted:
        if _words(name) not in known:
            raise OptionError(f"No fit has the statistic {name!r}. {did_you_mean(name, known.values())}")
    return [known[_words(name)] for name in wanted]


def statistic_cells(fit: Estimates, statistics: Sequence[str]) -> dict[str, str]:
    known, cells = fit.statistics(), {}
    for name in statistics:
        value = known.get(name, np.nan)
        decimals = 1 if abs(value) > 100 else 3
        cells[fit.statistic_label(name)] = "" if np.isnan(value) else f"{value:,.{decimals}f}"
    return cells


def run_tests(
    columns: Mapping[str, Estimates], tests: Mapping[str, Hypothesis]
) -> dict[str, dict[str, Test]]:
    """By column and label. A column that lacks a hypothesis's terms has no test of it."""
    if not isinstance(tests, Mapping):
        raise OptionError('tests= maps each label to a hypothesis, as in {"No age effect": "factor(age)"}.')
    found: dict[str, dict[str, Test]] = {name: {} for name in columns}
    for label, hypothesis in tests.items():
        lacking = []
        for name, fit in columns.items():
            try:
                fit.restrictions(hypothesis)
                if fit.interval_kind != "credible":
                    found[name][one_line(label)] = fit.wald(hypothesis)
            except UnknownTermError as error:
                lacking.append(error)
            except PanelproofError as error:
                error.args = (f"In column {name!r}, the test {label!r}: {error}",)
                raise
        if len(lacking) == len(columns):
            raise OptionError(f"No fit has all the terms of the test {label!r}. {lacking[-1]}")
    return found


def own_rows(columns: Mapping[str, Estimates], rows: Mapping[str, Any]) -> list[Row]:
    if not isinstance(rows, Mapping):
        raise OptionError('rows= maps each label to its cells, as in {"Controls": ["No", "Yes"]}.')
    found = []
    for label, cells in rows.items():
        if isinstance(cells, Mapping):
            for name in cells.keys() - columns.keys():
                raise OptionError(
                    f"The row {label!r} names {name!r}, which is no column. {did_you_mean(name, columns)}"
                )
            cells = [cells.get(name) for name in columns]
        elif isinstance(cells, str) or not isinstance(cells, Iterable):
            cells = [cells] * len(columns)
        if len(cells := list(cells)) != len(columns):
            raise OptionError(
                f"The row {label!r} has {counted(len(cells), 'cell')}. Give one for each of the {len(columns)} fits."
            )
        found.append(Row("effects", one_line(label), tuple(map(_as_text, cells))))
    return found


def _as_text(cell: Any) -> str:
    if isinstance(cell, bool | np.bool_):
        return "Yes" if cell else "No"
    return "" if cell is None else one_line(cell)

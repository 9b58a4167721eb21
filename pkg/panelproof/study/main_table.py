"""The [table] of a study: checked before any fit, and then made, with its named hypotheses."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

import panelproof as pp
from panelproof.data.panel import Panel
from panelproof.errors import OptionError, PanelproofError, did_you_mean, one_line
from panelproof.report.table_formats import RegressionTable
from panelproof.report.table_rows import run_tests
from panelproof.results.estimates import Estimates, estimate_fields
from panelproof.results.fit import Fit
from panelproof.results.verification import Provenance, Verification
from panelproof.study.findings import FitPart, TablePart
from panelproof.study.follow_ups import result_classes
from panelproof.study.plan import Study

_NEED_FITS = ("keep", "drop", "statistics", "tests")


def check_table(study: Study, panel: Panel) -> None:
    """`pp.table` checks its own options, on blank columns."""
    options = {key: value for key, value in study.table.options.items() if key not in _NEED_FITS}
    classes = [each for step in study.fits for each in result_classes(step.own["estimator"])]
    heads = [step.name for step in study.fits]
    if any(issubclass(each, Mapping) for each in classes):
        # A [[fit]] may give several columns, so only a list that is too short is surely wrong.
        def is_short(cells: Any) -> bool:
            return isinstance(cells, list) and len(cells) < len(heads)

        options["rows"] = {label: row for label, row in options.get("rows", {}).items() if is_short(row)}
        if not is_short(options.get("names")):
            options.pop("names", None)
    blank = Estimates(
        **estimate_fields(["x"], [0.0], np.eye(1), np.inf),
        estimator="",
        title="",
        covariance="",
        verification=Verification("python"),
        provenance=Provenance("python", "", {}),
    )
    pp.table(dict.fromkeys(heads, blank), **options)
    if all(issubclass(each, Fit | Mapping) for each in classes):
        _check_spelling(study, panel)


def _check_spelling(study: Study, panel: Panel) -> None:
    """Coefficients have no names yet, but a word of one comes from a formula, a column's name or its levels."""
    formulas = " ".join(step.options["formula"] for step in study.fits)
    columns = [name for name in panel.data.columns if name == panel.time or _has_word(formulas, name)]
    coded = panel.data[columns].select_dtypes(exclude="number")
    for key, text in _term_texts(study.table.options):
        for word in re.findall(r"(?<![\w.\\])[^\W\d]\w*", text):
            if word in f"{formulas} Intercept" or word.startswith(tuple(columns)):
                continue
            if not any(word in str(level) for _, values in coded.items() for level in pd.unique(values)):
                raise OptionError(
                    f"{key} names {word!r}, which no formula has. {did_you_mean(word, columns)}"
                )


def _has_word(text: str, word: str) -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", text))


def _term_texts(options: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    given = [(key, options.get(key, [])) for key in ("keep", "drop")]
    given += [(f"the test {label!r}", texts) for label, texts in options.get("tests", {}).items()]
    for key, texts in given:
        for text in [texts] if isinstance(texts, str) else texts:
            # Patterns and calls have words of their own.
            if not re.search(r"[(\[|\\^$]", text):
                yield key, text


def make_table(options: Mapping[str, Any], parts: Sequence[FitPart]) -> TablePart:
    """A test or an option that fails is reported, and loses no fit."""
    found = TablePart("Table")
    fitted = {part.name: part.result for part in parts if part.result is not None}
    if not fitted:
        return found
    tests = {}
    for label, hypothesis in options.get("tests", {}).items():
        try:
            by_fit = run_tests(fitted, {label: hypothesis})
        except PanelproofError as error:
            found.failures.append(f"a test failed: {error}")
            continue
        tests[label] = hypothesis
        for part in parts:
            part.hypotheses |= by_fit.get(part.name, {})

    def tabulate(**chosen: Any) -> RegressionTable:
        bootstraps = [part.follow_ups.get("bootstrap") for part in parts if part.name in fitted]
        return pp.table(fitted, bootstraps=bootstraps, tests=tests, **chosen)

    chosen = _without_failed_fits({key: value for key, value in options.items() if key != "tests"}, parts)
    # The report falls back on a plain table, which is not saved as if it were the one asked for.
    for attempt in [chosen, {}] if chosen else [{}]:
        try:
            found.result, found.options = tabulate(**attempt), attempt
            break
        except PanelproofError as error:
            found.failures.append(f"its layout failed: {error}")
            found.is_as_asked = False
    return found


def _without_failed_fits(options: dict[str, Any], parts: Sequence[FitPart]) -> dict[str, Any]:
    """Heads and cells stay with their own fits when one is missing."""
    names = options.get("names")
    heads = names if isinstance(names, list) else [part.name for part in parts]
    failed = [one_line(head) for head, part in zip(heads, parts, strict=False) if part.result is None]

    def kept(cells: Any) -> Any:
        if isinstance(cells, dict):
            return {head: cell for head, cell in cells.items() if head not in failed}
        if not isinstance(cells, list) or len(cells) != len(parts):
            return cells
        return [cell for cell, part in zip(cells, parts, strict=True) if part.result is not None]

    if "names" in options:
        options = options | {"names": kept(names)}
    if "rows" in options:
        options = options | {"rows": {label: kept(cells) for label, cells in options["rows"].items()}}
    return options

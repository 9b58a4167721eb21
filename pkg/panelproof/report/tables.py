"""Regression tables: what goes into each cell and note."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from panelproof.errors import LimitError, OptionError, check_choice, did_you_mean, one_line
from panelproof.formula.hypothesis import Hypothesis
from panelproof.formula.labels import Naming, ValueLabels
from panelproof.report.table_formats import RegressionTable, Row
from panelproof.report.table_notes import BELOW, Layout, write_notes
from panelproof.report.table_rows import choose_statistics, own_rows, run_tests, statistic_cells
from panelproof.report.terms import Fits, Names, choose_terms, named_fits
from panelproof.results.estimates import Estimates
from panelproof.results.second_tests import SecondTest
from panelproof.results.wald import Test

MAX_CELLS = 20_000

_VERDICTS = {"verified": "verified", "failed": "FAILED", "not verified": "not verified"}


def table(
    fits: Fits,
    *,
    names: Names = None,
    bootstraps: Any = None,
    labels: Mapping[str, str] | None = None,
    value_labels: ValueLabels | None = None,
    digits: int = 3,
    keep: Names = None,
    drop: Names = None,
    stars: Sequence[float] | bool = (0.1, 0.05, 0.01),
    below: str | None = None,
    level: float = 0.95,
    exponentiate: bool = False,
    statistics: Sequence[str] | None = None,
    rows: Mapping[str, Any] | None = None,
    tests: Mapping[str, Hypothesis] | None = None,
    outcome_mean: bool = False,
    details: bool = True,
    caption: str | None = None,
    notes: Names = None,
) -> RegressionTable:
    """Fits side by side, for LaTeX, Word, HTML, Markdown or the terminal.

    Args:
        fits: One fit, a list, or a mapping from column heads to fits.
        names: The column heads. By default (1), (2) and so on.
        bootstraps: Results of `wild_bootstrap`: a list with an entry (or None) for each fit, or a mapping
            from column heads. An entry may be a list. Their p-values stand in brackets.
        labels: Names for columns of the data or for coefficients. They add to the Panel's.
        value_labels: For a coded column, the name of each code.
        digits: Decimals. A small number gets more, so that it always shows two significant digits.
        keep: The coefficients, terms or columns to show, in order. By default all but the dummies of `lsdv`.
        drop: Those to leave out.
        stars: The p-values under which a coefficient earns each star, or False for none.
        below: What stands in parentheses: "se", "t", "p" or "ci". By default "se", or "ci" under ratios.
        level: The level of "ci".
        exponentiate: Show odds, risk or rate ratios.
        statistics: Names from `fit.statistics()`, or in plain letters, such as "adj_r2". By default the R²s,
            QIC and AIC, where a fit has them.
        rows: Rows of your own: for each label, a list with a cell for each fit, or a mapping from column heads.
        tests: For each label, a hypothesis as `wald` takes it. It is tested in each fit that has its terms.
        outcome_mean: Add the mean of the outcome over the rows used.
        details: False leaves out the Model and Verification rows. A failure is always in the note.
        caption: The table's title.
        notes: Sentences to add to the notes.
    """
    columns = named_fits(fits, names)
    if not isinstance(digits, int) or not 0 <= digits <= 15:
        raise OptionError(f"digits={digits!r} must be a whole number from 0 to 15.")
    below = check_choice("below", below or ("ci" if exponentiate else "se"), BELOW)
    cuts, terms = _star_levels(stars), choose_terms(list(columns.values()), keep, drop)
    if len(terms) * len(columns) > MAX_CELLS:
        raise LimitError(
            f"The table would have over {MAX_CELLS:,} estimates. Choose some with keep= or drop=."
        )
    naming = Naming(labels or {}, value_labels or {})
    boots, shown = _match_bootstraps(columns, bootstraps), choose_statistics(columns, statistics)
    row_labels: dict[str, str] = {}
    cells, numbers = {}, []
    for name, fit in columns.items():
        row_labels = fit.term_labels(naming) | row_labels
        tidy = fit.tidy(level, exponentiate).assign(cautions=fit.caution_texts())
        tidy = tidy[tidy["term"].isin(terms)]
        plain = {test.term: test for test in boots[name] if test.null == 0 and test.term in terms}
        own_cuts = () if fit.interval_kind == "credible" else cuts
        cells[name] = dict.fromkeys(fit.collinear, "omitted") | {
            row.term: _cell(row, plain.get(row.term), digits, own_cuts, below) for row in tidy.itertuples()
        }
        numbers.append(_numbers(name, fit, tidy, row_labels, plain))
    wald_tests = run_tests(columns, tests or {})

    def section(
        kind: str, of_fit: Callable[[str, Estimates], Mapping[str, str]], absent: str = ""
    ) -> list[Row]:
        return _rows(kind, {name: of_fit(name, fit) for name, fit in columns.items()}, absent)

    def rounded(values: Mapping[str, float]) -> dict[str, str]:
        return {
            label: format_estimate(value, digits) for label, value in values.items() if not np.isnan(value)
        }

    own = own_rows(columns, rows or {})
    effects = section("effects", lambda _, fit: dict.fromkeys(fit.table_effects(naming), "Yes"), "No")
    lines = [
        *(
            Row("estimates", row_labels[term], tuple(c.get(term, "") for c in cells.values()))
            for term in terms
        ),
        *section("estimates", lambda name, _: _other_tests(boots[name], terms)),
        *section("variances", lambda _, fit: rounded(fit.table_variances(naming))),
        *(row for row in effects if row.label not in {mine.label for mine in own}),
        *own,
        *section(
            "tests", lambda name, _: {label: _test_cell(test) for label, test in wald_tests[name].items()}
        ),
        *section("facts", lambda _, fit: fit.table_facts()),
        *section(
            "facts", lambda _, fit: rounded({"Outcome mean": fit.outcome_mean()} if outcome_mean else {})
        ),
        *section("facts", lambda _, fit: statistic_cells(fit, shown) | fit.table_tests()),
        *section("facts", lambda name, fit: {"Verification": _verdict(fit, boots[name])}),
    ]
    hidden = () if details else ("Model", "Verification")
    # Rows of the user's own, such as "Controls", account for the terms that are not shown.
    layout = Layout(terms, shown, cuts, below, level, exponentiate, lists_hidden_terms=not own)
    written = [
        *write_notes(columns, boots, wald_tests, layout),
        *([notes] if isinstance(notes, str) else notes or ()),
    ]
    return RegressionTable(
        tuple(columns),
        tuple(fit.outcome_label(naming) for fit in columns.values()),
        tuple(row for row in lines if row.section != "facts" or row.label not in hidden),
        tuple(map(one_line, written)),
        caption and one_line(caption),
        pd.concat(numbers, ignore_index=True),
    )


def format_estimate(value: float, digits: int) -> str:
    """With `digits` decimals, or as many more as two significant digits need."""
    if value == 0 or not math.isfinite(value):
        return "0" if value == 0 else str(value)
    decimals = max(digits, 1 - math.floor(math.log10(abs(value))))
    if decimals > max(digits, 6) or abs(value) >= 1e12:
        return f"{value:.{max(digits - 1, 1)}e}"
    return f"{value:,.{decimals}f}"


def _format_p(p: float) -> str:
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def _bootstrap_p(test: SecondTest) -> str:
    if test.p_value > 0:
        return f"[{_format_p(test.p_value)}]"
    # No draw was more extreme, which says only that p is within one step of zero.
    return "[<0.001]" if test.resolution < 0.001 else f"[≤{math.ceil(1000 * test.resolution) / 1000:.3f}]"


def _test_cell(test: Test) -> str:
    return f"{test.statistic:,.2f}\n({_format_p(test.p_value)})"


def _cell(row: Any, test: SecondTest | None, digits: int, cuts: Sequence[float], below: str) -> str:
    under = {
        "se": format_estimate(row.std_error, digits),
        "t": f"{row.statistic:.2f}",
        "p": _format_p(row.p_value),
        "ci": f"{format_estimate(row.conf_low, digits)}; {format_estimate(row.conf_high, digits)}",
    }[below]
    if np.isnan(row.p_value) or (below == "t" and np.isnan(row.statistic)):
        under = "n/a"
    estimate = format_estimate(row.estimate, digits) + "*" * sum(row.p_value < cut for cut in cuts)
    return "\n".join([estimate, f"({under})", *([_bootstrap_p(test)] if test else [])])


def _star_levels(stars: Any) -> list[float]:
    cuts = (0.1, 0.05, 0.01) if stars is True else stars or ()
    if not isinstance(cuts, Sequence) or not all(isinstance(cut, float) and 0 < cut < 1 for cut in cuts):
        raise OptionError(f"stars={stars!r} must be False, or p-values such as (0.1, 0.05, 0.01).")
    return sorted(set(cuts), reverse=True)


def _match_bootstraps(columns: Mapping[str, Estimates], given: Any) -> dict[str, list[SecondTest]]:
    def flatten(entry: Any) -> list[SecondTest]:
        if isinstance(entry, Iterable) and not isinstance(entry, str):
            return [test for each in entry for test in flatten(each)]
        return [] if entry is None else [entry]

    if isinstance(given, Mapping):
        for name in given.keys() - columns.keys():
            raise OptionError(
                f"bootstraps= names {name!r}, which is no column. {did_you_mean(name, columns)}"
            )
        given = [given.get(name) for name in columns]
    elif given is None or len(columns) == 1:
        given = [given] * len(columns)
    if not isinstance(given, list | tuple) or len(given) != len(columns):
        raise OptionError(
            f"bootstraps= needs an entry for each of the {len(columns)} fits, with None for none."
        )
    found = dict(zip(columns, map(flatten, given), strict=True))
    for name, tests in found.items():
        if not all(isinstance(test, SecondTest) and test.is_of(columns[name]) for test in tests):
            raise OptionError(
                f"The bootstrap for column {name!r} is not a wild_bootstrap of that column's fit. "
                "For a joint one, put its p_value in rows=."
            )
    return found


def _other_tests(tests: Sequence[SecondTest], terms: Sequence[str]) -> dict[str, str]:
    """Bootstraps of anything but a shown coefficient against zero, which need a row of their own."""
    others = [test for test in tests if test.null != 0 or test.term not in terms]
    return {one_line(f"Test of {test.term} = {test.null:g}"): _bootstrap_p(test) for test in others}


def _numbers(
    name: str, fit: Estimates, tidy: pd.DataFrame, labels: Mapping[str, str], tests: Mapping[str, SecondTest]
) -> pd.DataFrame:
    found = tidy.assign(
        bootstrap_p=[tests[term].p_value if term in tests else np.nan for term in tidy["term"]],
        nobs=fit.nobs,
        covariance=fit.covariance,
        verification="; ".join(fit.failures) or fit.verification.status,
    )
    found.insert(0, "model", name)
    found.insert(2, "label", tidy["term"].map(labels))
    return found


def _rows(section: str, by_column: Mapping[str, Mapping[str, str]], absent: str) -> list[Row]:
    labels = dict.fromkeys(label for cells in by_column.values() for label in cells)
    rows = [
        Row(section, label, tuple(cells.get(label, absent) for cells in by_column.values()))
        for label in labels
    ]
    return [row for row in rows if any(row.cells)]


def _verdict(fit: Estimates, tests: Sequence[SecondTest]) -> str:
    if fit.failures and fit.verification.status != "failed":
        return "; ".join(fit.failures).upper()
    unsound = sorted({test.verification.status for test in tests} - {"verified", fit.verification.status})
    return _VERDICTS[fit.verification.status] + (f"; bootstrap {_VERDICTS[unsound[0]]}" if unsound else "")

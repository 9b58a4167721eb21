"""A study's page: the cautions, the table and the figure first, and the details folded away."""

import textwrap
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd

import panelproof as pp
from panelproof.errors import LimitError, OptionError, one_line
from panelproof.report.page import Folded, Html, Listing, Notice, Page, Picture, Preformatted, Section
from panelproof.results.cautions import pooled
from panelproof.results.described import Described
from panelproof.results.estimates import Estimates
from panelproof.study.findings import ComparisonPart, Findings, FitPart
from panelproof.study.options import keys_of

_CAUTION = ("Caution:", "Caution in ")  # how a table's note or a sentence of the methods opens one


def make_page(findings: Findings) -> Page:
    notices = [
        Notice("Do not use these results", findings.alarms, is_grave=True),
        Notice("What failed", findings.failures, is_grave=True),
        Notice("Cautions", list(dict.fromkeys(_cautions(findings)))),
    ]
    description, coverage = findings.panel.describe(), Picture(findings.panel.plot_coverage())
    variables = Folded("The variables and their coverage", [description.variables, coverage])
    sections = [
        Section("Estimates", list(_estimates(findings))),
        *(Section(part.name, list(_after_fit(part))) for part in findings.fits),
        *(Section(part.name, list(_comparison(part))) for part in findings.comparisons),
        Section("Data", [description.headline, *description.notes, variables]),
        *_methods(findings),
        Section("Summaries and verification", [block for part in findings.fits for block in _details(part)]),
    ]
    lead = [*filter(None, findings.about.split("\n\n")), *(notice for notice in notices if notice.items)]
    return Page(findings.title, [section for section in sections if section.blocks], lead)


def _cautions(findings: Findings) -> Iterator[str]:
    """Those of the table's note, and then whatever else was said. Alarms have their own notice."""
    alarms = [one_line(alarm) for part in findings.parts for alarm in part.alarms]
    for note in findings.table.result.notes if findings.table.result else ():
        if note.startswith(_CAUTION) and not note.endswith(tuple(alarms)):
            yield note
    further = {}
    for part in findings.fits:
        for what, result in part.follow_ups.items():
            if part.result is not None and isinstance(result, Estimates):
                own = [c for c in result.cautions if c not in part.result.cautions and not c.is_failure]
                further[f"{part.name}, {part.titles[what]}"] = own
    # With the fits counted in, each of these sentences says which follow-up it concerns.
    yield from pooled({part.name: [] for part in findings.fits} | further)
    warned: dict[str, list[str]] = {}
    for each in findings.parts:
        results = [
            result for result in (each.result, *each.follow_ups.values()) if isinstance(result, Estimates)
        ]
        said = {*each.alarms, *(caution.text for result in results for caution in result.cautions)}
        for warning in each.warnings:
            if warning not in said:
                warned.setdefault(warning, []).append(each.name)
    yield from (f"Warning in {', '.join(names)}: {warning}" for warning, names in warned.items())


def _estimates(findings: Findings) -> Iterator[Any]:
    if (table := findings.table.result) is None:
        return
    notes = [note for note in table.notes if not note.startswith(_CAUTION)]
    if len(notes) < len(table.notes):
        notes.append("See the cautions above.")
    yield Html(replace(table, notes=tuple(notes)).to_html())
    fits = {part.name: part.result for part in findings.fits if part.result is not None}
    options = {key: value for key, value in findings.table.options.items() if key in keys_of(pp.coefplot)}
    # There is no figure of an intercept alone, or of more estimates than one can hold.
    with suppress(OptionError, LimitError):
        level = options.get("level", keys_of(pp.coefplot)["level"].default)
        yield Picture(pp.coefplot(fits, **options), f"Estimates with {100 * level:g}% intervals.")


def _after_fit(part: FitPart) -> Iterator[Any]:
    if part.result is None:
        return
    yield from part.result.figures()
    for what, result in part.follow_ups.items():
        if isinstance(result, pd.DataFrame):
            yield Section(part.titles[what], [result])
            continue
        summary = repr(result)
        for caution in (*part.result.cautions, *(result.cautions if isinstance(result, Estimates) else ())):
            summary = summary.replace(f"\n\n{textwrap.fill(caution.text, 100)}", "")
        yield Section(part.titles[what], [Preformatted(summary), *result.figures()])


def _comparison(part: ComparisonPart) -> Iterator[Any]:
    if part.result is not None:
        yield from part.result.sections()
    for what, explanation in part.follow_ups.items():
        yield Section(part.titles[what], [explanation.importance, explanation.plot()])
    for what, ablation in part.ablations.items():
        yield Section(what.capitalize(), [ablation.plot(), ablation.plot(ablation.metrics[0])])


def _details(part: FitPart) -> Iterator[Folded]:
    if part.result is not None:
        verification = part.result.verification
        checks = Listing(verification.table, "What the second engine checked, and how far apart the two were")
        blocks = [Preformatted(repr(part.result)), *([checks] if verification.checks else [])]
        yield Folded(f"{part.name}: {verification}", blocks)


def _methods(findings: Findings) -> list[Section]:
    paragraphs, described = [], []
    for part in findings.parts:
        results = [each for each in (part.result, *part.follow_ups.values()) if isinstance(each, Described)]
        sentences = dict.fromkeys(
            "See the cautions above." if sentence.startswith(_CAUTION) else sentence
            for result in results
            for sentence in result.sentences()
        )
        if results:
            paragraphs.append(" ".join([f"{part.name}.", *sentences]))
            described += results
    _, _, references = pp.methods(described).partition("\n\nReferences\n\n")
    return [
        Section("Methods", paragraphs),
        Section("References", list(filter(None, references.split("\n\n")))),
    ]

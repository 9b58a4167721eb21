"""A regression table in each of its formats. Every cell is plain text until it is written."""

import html
import math
import os
import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from panelproof.errors import OptionError, warn
from panelproof.report.csv_files import write_csv
from panelproof.saving import replacing, write_text

_LATEX = {
    **{mark: "\\" + mark for mark in "&%$#_{}"},
    **{mark: "{" + mark + "}" for mark in "[]*"},  # after \\, these would begin its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': "''",
    "²": "$^2$",
    "≤": r"$\le$",
    "≥": r"$\ge$",
    "α": r"$\alpha$",
    "β": r"$\beta$",
    "σ": r"$\sigma$",
}
_PACKAGES = "% Needs \\usepackage{booktabs, makecell, tabularx, threeparttable}\n"
_STYLE = """<style>
table.pp-table { border-collapse: collapse; margin: auto; font: 15px/1.3 system-ui, sans-serif; }
table.pp-table caption { caption-side: top; padding: 6px; text-align: center; }
table.pp-table tr > * { padding: 3px 7px; text-align: center; vertical-align: top; font-weight: normal; }
table.pp-table tr > :first-child { text-align: left; }
table.pp-table > :is(thead, tbody, tfoot) { border-top: 1.5px solid; }
table.pp-table th[colspan] { background: linear-gradient(gray, gray) bottom / calc(100% - 14px) 1px no-repeat; }
table.pp-table :is(.estimates, .variances, .tests) td { white-space: pre; }
table.pp-table tfoot td { font-size: 12px; max-width: 0; }
</style>"""
_WIDEST_TEXT = 160  # characters, past which a text table goes on below
_WIDEST_LATEX = 112  # the same for a printed page
_MOST_ON_A_PAGE = 16


class Row(NamedTuple):
    section: str  # "estimates", "variances", "effects", "tests" or "facts"
    label: str
    cells: tuple[str, ...]  # a cell may have several lines


@dataclass(frozen=True, eq=False, repr=False)
class RegressionTable:
    """Fits side by side. It prints as text, and shows as a table in a notebook."""

    names: tuple[str, ...]
    outcomes: tuple[str, ...]
    rows: tuple[Row, ...]
    notes: tuple[str, ...]
    caption: str | None
    numbers: pd.DataFrame  # a row for each fit and coefficient shown, unrounded

    def to_frame(self) -> pd.DataFrame:
        """The cells as they are shown."""
        labels = [row.label for row in self.rows]
        return pd.DataFrame([row.cells for row in self.rows], index=labels, columns=list(self.names))

    def to_html(self) -> str:
        """A fragment with its own styles and no script."""
        text = html.escape
        spans = "".join(f'<th colspan="{size}">{text(name)}</th>' for name, size in _runs(self.outcomes))
        names = "".join(f'<th scope="col">{text(name)}</th>' for name in self.names)
        lines = [_STYLE, '<table class="pp-table">']
        if self.caption:
            lines.append(f"<caption>{text(self.caption)}</caption>")
        lines.append(f"<thead><tr><td></td>{spans}</tr><tr><td></td>{names}</tr></thead>")
        for section, rows in groupby(self.rows, key=lambda row: row.section):
            lines.append(f'<tbody class="{section}">')
            for row in rows:
                cells = "".join(f"<td>{text(cell)}</td>" for cell in row.cells).replace("\n", "<br>")
                lines.append(f'<tr><th scope="row">{text(row.label)}</th>{cells}</tr>')
            lines.append("</tbody>")
        notes = f'<td colspan="{len(self.names) + 1}">{text(" ".join(self.notes))}</td>'
        return "\n".join([*lines, f"<tfoot><tr>{notes}</tr></tfoot>", "</table>"])

    def to_latex(self, label: str | None = None) -> str:
        """A table for booktabs, makecell, tabularx and threeparttable. With a caption or a `label`, a float."""
        if label is not None and not re.fullmatch(r"[\w:.-]+", label, re.ASCII):
            raise OptionError(f"label={label!r} may hold only letters, digits and : . - _")
        if self._advice:
            warn(self._advice)
        lines = [r"\noindent\begin{threeparttable}"]
        if self.caption or label:
            lines.append(rf"\caption{{{_latex_text(self.caption or '')}}}")
        if label:
            lines.append(rf"\label{{{label}}}")
        lines.append(r"\small\setlength{\tabcolsep}{3pt}")
        # Numbers that are too wide for their columns would overprint, so the table goes on below.
        room = _WIDEST_LATEX - min(30, max(len(row.label) for row in self.rows))
        blocks = math.ceil(len(self.names) / max(1, room // self._widest_number))
        size = math.ceil(len(self.names) / blocks)
        for start in range(0, len(self.names), size):
            lines += self._latex_block(slice(start, start + size))
        notes = _latex_text(" ".join(self.notes))
        lines += [r"\begin{tablenotes}[flushleft]\footnotesize", rf"\item {notes}", r"\end{tablenotes}"]
        lines.append(r"\end{threeparttable}")
        if self.caption or label:
            lines = [r"\begin{table}[htbp]", r"\centering", *lines, r"\end{table}"]
        return _PACKAGES + "\n".join(lines) + "\n"

    def _latex_block(self, shown: slice) -> Iterator[str]:
        names, first = self.names[shown], "l"
        if max(len(row.label) for row in self.rows) > 30:
            first = rf">{{\raggedright}}p{{{0.4 if len(names) < 4 else 0.28}\linewidth}}"
        yield rf"\begin{{tabularx}}{{\linewidth}}{{@{{}}{first}*{{{len(names)}}}{{>{{\centering\arraybackslash}}X}}}}"
        spans, rules, at = [], [], 2
        for outcome, size in _runs(self.outcomes[shown]):
            lines = textwrap.wrap(outcome, size * max(10, 56 // len(names)))
            spans.append(rf"\multicolumn{{{size}}}{{c}}{{{_stacked(list(map(_latex_text, lines)), 'b')}}}")
            rules.append(rf"\cmidrule(lr){{{at}-{at + size - 1}}}")
            at += size
        yield from (
            r"\toprule",
            _latex_row("", spans),
            " ".join(rules),
            _latex_row("", map(_latex_text, names)),
        )
        for section, rows in groupby(self.rows, key=lambda row: row.section):
            yield r"\midrule"
            spell = _latex_text if section in ("effects", "facts") else _latex_number
            for row in rows:
                cells = [_stacked(spell(cell).split("\n"), "t") for cell in row.cells[shown]]
                yield _latex_row(_latex_text(row.label), cells)
        yield from (r"\bottomrule", r"\end{tabularx}\par\smallskip")

    def to_docx(self) -> Any:
        """A python-docx `Document`."""
        from panelproof.report.table_in_word import word_document

        if self._advice:
            warn(self._advice)
        rows, notes = [Row("names", "", self.names), *self.rows], " ".join(self.notes)
        return word_document(self.caption, _runs(self.outcomes), rows, notes, self._widest_number)

    def to_markdown(self) -> str:
        """A pipe table, and its notes."""
        lines = [[_markdown_text(cell) for cell in line] for _, line in self._lines()]
        widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
        rule = [":" + "-" * (widths[0] - 1), *(":" + "-" * (width - 2) + ":" for width in widths[1:])]
        body = [f"| {' | '.join(map(str.ljust, line, widths))} |" for line in [lines[0], rule, *lines[1:]]]
        caption = [_markdown_text(f"Table: {self.caption}")] if self.caption else []
        return (
            "\n\n".join([*caption, "\n".join(body), _markdown_text(" ".join(["Notes:", *self.notes]))]) + "\n"
        )

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write .tex, .docx, .html or .md as the suffix says, or the unrounded `numbers` as .csv."""
        match Path(path).suffix.lower():
            case ".tex":
                return write_text(path, self.to_latex())
            case ".md":
                return write_text(path, self.to_markdown())
            case ".html" | ".htm":
                title = html.escape(self.caption or "Regression table")
                head = f'<!DOCTYPE html>\n<html lang="en">\n<meta charset="utf-8">\n<title>{title}</title>'
                return write_text(path, f"{head}\n{self.to_html()}\n</html>\n")
            case ".csv":
                return write_csv(self.numbers, path)
            case ".docx":
                with replacing(path) as scratch:
                    self.to_docx().save(str(scratch))
                return Path(path)
        raise OptionError(
            f"Cannot tell a format from {Path(path).name!r}. End it in .tex, .docx, .html, .md or .csv."
        )

    def __repr__(self) -> str:
        lines = list(self._lines(wrap=True))
        widths = [max(map(len, column)) for column in zip(*(line for _, line in lines), strict=True)]
        text = [self.caption] if self.caption else []
        for block in _blocks(widths):
            rule = "-" * (widths[0] + sum(widths[at] + 2 for at in block))
            text += ["", rule] if block[0] > 1 else [rule]
            for _, section in groupby(lines, key=lambda line: line[0]):
                rows = [
                    [line[0].ljust(widths[0]), *(line[at].center(widths[at]) for at in block)]
                    for _, line in section
                ]
                text += [*filter(None, ("  ".join(row).rstrip() for row in rows)), rule]
        advice = [self._advice] if self._advice else []
        return "\n".join([*text, textwrap.fill(" ".join([*self.notes, *advice]), max(len(rule), 80))])

    @property
    def _advice(self) -> str:
        if len(self.names) <= _MOST_ON_A_PAGE:
            return ""
        return (
            f"{len(self.names):,} fits are too many for one page. pp.spec_curve(fits, term) draws them all."
        )

    def _repr_html_(self) -> str:
        return self.to_html() + (f"<p>{self._advice}</p>" if self._advice else "")

    def _lines(self, wrap: bool = False) -> Iterator[tuple[str, tuple[str, ...]]]:
        """The heads and the rows with their sections, one line at a time."""
        for section, label, cells in (
            Row("heads", "", self.names),
            Row("heads", "", self.outcomes),
            *self.rows,
        ):
            columns = [[label], *(cell.split("\n") for cell in cells)]
            if wrap:
                widths = [44, *[24] * len(cells)]
                columns = [
                    [part for line in column for part in textwrap.wrap(line, width)]
                    for column, width in zip(columns, widths, strict=True)
                ]
            yield from ((section, line) for line in zip_longest(*columns, fillvalue=""))

    @property
    def _widest_number(self) -> int:
        """In characters, with one for the gap."""
        cells = (cell for row in self.rows if row.section == "estimates" for cell in row.cells)
        return 1 + max((len(line) for cell in cells for line in cell.split("\n")), default=0)


def _runs(outcomes: Iterable[str]) -> list[tuple[str, int]]:
    """Each outcome, and how many neighbouring columns it heads."""
    return [(outcome, len(list(run))) for outcome, run in groupby(outcomes)]


def _blocks(widths: list[int]) -> list[list[int]]:
    """The positions of the columns that stand together, each time beside the labels."""
    blocks, taken = [[1]], widths[0] + widths[1] + 2
    for at, width in enumerate(widths[2:], 2):
        if taken + width + 2 > _WIDEST_TEXT:
            blocks.append([])
            taken = widths[0]
        blocks[-1].append(at)
        taken += width + 2
    return blocks


def _latex_text(text: str) -> str:
    return re.sub("-(?=-)", "-{}", text.translate(str.maketrans(_LATEX)))


def _latex_number(cell: str) -> str:
    cell = re.sub(r"e([+-])0*(\d+)", lambda m: rf"${{\times}}10^{{{m[1].strip('+')}{m[2]}}}$", cell)
    cell = re.sub(r"\*+", lambda stars: f"${{}}^{{{stars[0]}}}$", re.sub(r"(?<!\{)-", "$-$", cell))
    return cell.translate({ord(mark): _LATEX[mark] for mark in "[<≤"}).replace("$$", "")


def _stacked(lines: list[str], side: str) -> str:
    if len(lines) < 2:
        return "".join(lines)
    # Without the box, a cell that is a little too wide drops by a line.
    return rf"\mbox{{\makecell[{side}]{{" + r"\\".join(lines) + "}}"


def _latex_row(label: str, cells: Iterable[str]) -> str:
    return " & ".join([label, *cells]) + r" \\"


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~^@]", r"\\\g<0>", text)

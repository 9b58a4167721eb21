"""A regression table in each of its formats. Every cell is plain text until it is written."""

import hashlib
import html
import os
import re
import textwrap
from collections.abc import Callable, Iterator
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
}
_PACKAGES = "% Needs \\usepackage{booktabs, makecell, tabularx, threeparttable}\n"
_WIDEST_TEXT = 160  # past this, a text table goes on below
_MOST_ON_A_PAGE = 16
_WIDTH = 84  # characters across a printed page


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
        style = {
            "table_font_size_all": "15px",
            "source_notes_font_size": "12px",
            "row_striping_background_color": "white",
        }
        markup = str(self._maketable(str).make("html", gt_style=style))
        # The fragment's id is random, which would make every run's file differ.
        drawn = re.search(r'id="(\w+)"', markup)
        return (
            markup.replace(drawn[1], "t" + hashlib.sha256(str(self).encode()).hexdigest()[:10])
            if drawn
            else markup
        )

    def to_latex(self, label: str | None = None) -> str:
        """A table for booktabs, makecell, tabularx and threeparttable. With a caption or a `label`, a float."""
        if label is not None and not re.fullmatch(r"[\w:.-]+", label, re.ASCII):
            raise OptionError(f"label={label!r} may hold only letters, digits and : . - _")
        if self._advice:
            warn(self._advice)
        table = self._maketable(_latex_text, _latex_number)
        table.tab_label = label
        style = {"data_addlinespace": "0.15ex", "first_row_addlinespace": None, "group_intro": r"\small"}
        if max(len(row.label) for row in self.rows) > 30:
            style["first_col_width"] = f"{0.4 if len(self.names) < 4 else 0.28}\\linewidth"
        return f"{_PACKAGES}{table.make('tex', tex_style=style)}\n"

    def to_docx(self) -> Any:
        """A python-docx `Document`."""
        from docx.enum.section import WD_ORIENT
        from docx.shared import Inches, Pt

        if self._advice:
            warn(self._advice)
        share = max(0.2, 0.55 - 0.07 * len(self.names))
        # Word breaks a number that is too wide for its cell, so the type shrinks and then the page turns.
        numbers = (
            line
            for row in self.rows
            if row.section == "estimates"
            for cell in row.cells
            for line in cell.split()
        )
        ems = 0.6 * (1 + max(map(len, numbers), default=0)) * len(self.names) / (1 - share)
        is_landscape = Inches(7) < Pt(7 * ems)
        whole = Inches(9.5 if is_landscape else 7)
        margins = {"left": 30, "right": 30, "top": 20, "bottom": 20}
        size = max(6, min(10, int(whole.pt / ems)))
        style = {
            "font_size_pt": size,
            "notes_font_size_pt": size - 1,
            "notes_align": "left",
            "cell_margins_dxa": margins,
        }
        document = self._maketable(str).make("docx", docx_style=style)
        page = document.sections[0]
        page.left_margin = page.right_margin = Inches(0.75)
        if is_landscape:
            page.orientation = WD_ORIENT.LANDSCAPE
            page.page_width, page.page_height = page.page_height, page.page_width
        columns = list(document.tables[0].columns)
        for at, column in enumerate(columns):
            column.width = round(whole * ((1 - share) / len(self.names) if at else share))
        # Word goes by the cells' widths, and LibreOffice by the columns'.
        for row in document.tables[0].rows:
            for cell, column in zip(row.cells, columns, strict=True):
                cell.width = column.width * cell.grid_span
        return document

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

    def _maketable(self, text: Callable[[str], str], number: Callable[[str], str] = str) -> Any:
        from maketables import MTable

        width = max(10, _WIDTH * 2 // (3 * len(self.names)))
        names = [text(textwrap.fill(name, width) or name) for name in self.names]
        runs = [(outcome, len(list(run))) for outcome, run in groupby(self.outcomes)]
        if len(runs) == len(set(self.outcomes)):
            spans = [
                text(textwrap.fill(outcome, width * size)) for outcome, size in runs for _ in range(size)
            ]
            columns = pd.MultiIndex.from_arrays([spans, names])
        else:
            # In HTML, columns under equal spanning heads would be moved together.
            outcomes = [text(textwrap.fill(outcome, width)) for outcome in self.outcomes]
            columns = pd.Index([f"{outcome}\n{name}" for outcome, name in zip(outcomes, names, strict=True)])
        index = pd.MultiIndex.from_tuples([(row.section, text(row.label)) for row in self.rows])
        cells = [
            list(map(text if row.section in ("effects", "facts") else number, row.cells)) for row in self.rows
        ]
        return MTable(
            pd.DataFrame(cells, index=index, columns=columns, dtype=object),
            notes=text(" ".join(self.notes)),
            caption=self.caption and text(self.caption),
            rgroup_display=False,
        )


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
    cell = re.sub(r"e([+-])0*(\d+)", lambda m: rf"$\times10^{{{m[1].strip('+')}{m[2]}}}$", cell)
    cell = re.sub(r"\*+", lambda stars: f"$^{{{stars[0]}}}$", re.sub(r"(?<!\{)-", "$-$", cell))
    return cell.replace("$$", "").replace("[", "{[}").replace("<", r"\textless{}")


def _markdown_text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&$~^@]", r"\\\g<0>", text)

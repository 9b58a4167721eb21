"""A result laid out for reading, as text and in a notebook."""

import html
import os
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from panelproof.results.storage import archive


class Summary(str):
    """Text that shows as it prints, and as a table in a notebook."""

    html: str

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.html


class Summarised:
    """For results that show as their `summary()`."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def as_table(self) -> pd.DataFrame:
        """Its numbers, for a CSV file."""
        raise NotImplementedError

    def as_data(self) -> Any:
        """Its numbers, for JSON."""
        return self.as_table()

    def figures(self) -> list[Any]:
        """Its plots, for a report."""
        return []

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write it to one zip file, which `pp.load` opens in this release and in later ones.

        A fit's file holds the columns that its model uses, and neither the other columns nor the index.

        Args:
            path: The file. If it exists, it is replaced only if it is a saved result.
        """
        return archive.save(self, path)

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary().html


def format_number(value: Any) -> str:
    if not isinstance(value, float):
        return str(value)
    if value != value:
        return ""
    return f"{value:.0f}" if 1e3 <= abs(value) < 1e7 else f"{value:#.4g}"


def lay_out(title: str, table: pd.DataFrame, facts: Mapping[str, str], notes: Sequence[str] = ()) -> Summary:
    """A title, a table with its index, a labelled line for each fact that is not empty, and closing notes."""
    facts = {label: fact for label, fact in facts.items() if fact}
    cells = table.map(format_number).rename_axis(None)
    width = max(map(len, facts), default=0) + 2
    lines = [title, "", *([_text_table(cells), ""] if len(cells) else [])]
    for label, fact in facts.items():
        lines.append(
            textwrap.fill(fact, 100, initial_indent=f"{label}:".ljust(width), subsequent_indent=" " * width)
        )
    lines += [f"\n{textwrap.fill(note, 100)}" for note in notes]
    summary = Summary("\n".join(lines))
    listed = "<br>".join(f"<b>{html.escape(label)}:</b> {html.escape(fact)}" for label, fact in facts.items())
    paragraphs = "".join(f"<p>{html.escape(note)}</p>" for note in notes)
    with pd.option_context("display.max_colwidth", None):
        shown = cells.to_html(border=0) if len(cells) else ""
    summary.html = f"<div><p><b>{html.escape(title)}</b></p>{shown}<p>{listed}</p>{paragraphs}</div>"
    return summary


def _text_table(cells: pd.DataFrame) -> str:
    # DataFrame.to_string would cut long term names short.
    rows = [["", *map(str, cells.columns)], *([str(name), *row] for name, *row in cells.itertuples())]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        name.ljust(widths[0])
        + "".join(cell.rjust(width + 2) for cell, width in zip(row, widths[1:], strict=True))
        for name, *row in rows
    )

"""One self-contained HTML page, from plain text, tables and figures. All text is escaped."""

import base64
import numbers
import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment

from panelproof import __version__
from panelproof.figures import to_png
from panelproof.saving import write_text


@dataclass(frozen=True)
class Preformatted:
    """Text whose spacing matters, such as a fit's summary."""

    text: str


@dataclass(frozen=True)
class Html:
    """Markup that is already safe, such as a rendered regression table. It is not escaped."""

    markup: str


@dataclass(frozen=True, eq=False)
class Listing:
    """A frame, with its index unless that is a plain row count. Rows past `most` are counted, not shown."""

    frame: pd.DataFrame
    caption: str = ""
    most: int = 200


@dataclass(frozen=True, eq=False)
class Picture:
    """A matplotlib figure. The caption is also its text for readers who cannot see it."""

    figure: Any
    caption: str = ""


@dataclass(frozen=True)
class Notice:
    """A box of sentences that a reader must not miss."""

    title: str
    items: Sequence[str]
    is_grave: bool = False


@dataclass(frozen=True, eq=False)
class Folded:
    """Blocks that are shown, and printed, only once the reader opens them."""

    title: str
    blocks: Sequence[Any]


@dataclass(frozen=True, eq=False)
class Section:
    """A heading and its blocks.

    A block is a string (a paragraph), a DataFrame or `Listing`, a figure or `Picture`, `Preformatted`,
    `Html`, `Notice`, `Folded`, or another `Section`.
    """

    title: str
    blocks: Sequence[Any] = ()


@dataclass(frozen=True, eq=False)
class Page:
    """A title, opening blocks and sections. It needs no script, font or file besides itself."""

    title: str
    sections: Sequence[Section]
    lead: Sequence[Any] = ()

    def html(self) -> str:
        source = files(__package__).joinpath("page.html.jinja").read_text(encoding="utf-8")
        template = Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True).from_string(source)
        return template.render(
            title=self.title,
            lead=[_view(block) for block in self.lead],
            sections=[_view(section) for section in self.sections],
            version=__version__,
        )

    def save(self, path: str | os.PathLike[str]) -> Path:
        return write_text(path, self.html())


def _view(block: Any) -> dict[str, Any]:
    match block:
        case str():
            return {"kind": "paragraph", "text": block}
        case Preformatted(text):
            return {"kind": "preformatted", "text": text}
        case Html(markup):
            return {"kind": "html", "markup": markup}
        case Section(title, blocks):
            return {"kind": "section", "title": title, "blocks": [_view(each) for each in blocks]}
        case Folded(title, blocks):
            return {"kind": "folded", "title": title, "blocks": [_view(each) for each in blocks]}
        case Notice(title, items, is_grave):
            return {"kind": "notice", "title": title, "sentences": items, "is_grave": is_grave}
        case pd.DataFrame():
            return _view(Listing(block))
        case Listing(frame, caption, most):
            return {
                "kind": "table",
                "caption": caption,
                "more": max(len(frame) - most, 0),
                **_cells(frame.head(most)),
            }
        case Picture(figure, caption):
            width = round(figure.get_figwidth() * 100)
            return {
                "kind": "picture",
                "caption": caption,
                "width": width,
                "png": base64.b64encode(to_png(figure)).decode(),
            }
    if hasattr(block, "savefig"):
        return _view(Picture(block))
    raise TypeError(f"A page cannot show {type(block).__name__}. See Section for the kinds of block.")


def _cells(frame: pd.DataFrame) -> dict[str, Any]:
    columns = list(frame.items())
    if any(frame.index.names) or not pd.api.types.is_integer_dtype(frame.index):
        levels = frame.index.to_frame(index=False)
        columns = [
            *zip((name or "" for name in frame.index.names), (v for _, v in levels.items()), strict=True),
            *columns,
        ]
    heads = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name, _ in columns]
    rows = zip(*([cell_text(value) for value in values] for _, values in columns), strict=True)
    numeric = [pd.api.types.is_numeric_dtype(values) for _, values in columns]
    return {"heads": heads, "numeric": numeric, "rows": list(rows)}


def cell_text(value: Any) -> str:
    """A value as a table shows it: three decimals, or three digits where it is tiny, and nothing if missing."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    if not isinstance(value, numbers.Real) or isinstance(value, numbers.Integral):
        return str(value).removesuffix(" 00:00:00")
    size = abs(float(value))
    return format(value, ".3g" if 0 < size < 0.01 or size >= 1e12 else ",.0f" if size >= 1e4 else ".3f")

"""The one look of every plot."""

import io
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
GREY = "#777777"


def new_figure(width: float = 7.0, height: float = 4.0, **grid: Any) -> tuple["Figure", Any]:
    """A figure and its axes, as from `pyplot.subplots`, but not kept alive by pyplot."""
    from matplotlib.figure import Figure

    from panelproof.ticks import RoomyLocator

    figure = Figure(figsize=(width, height), dpi=110, layout="constrained")
    axes = figure.subplots(**grid)
    for axis in figure.axes:
        axis.spines[["top", "right"]].set_visible(False)
        axis.set_prop_cycle(color=COLOURS)
        axis.set_axisbelow(True)
        axis.xaxis.set_major_locator(RoomyLocator())
    # Without pyplot, a notebook has no other way to show the figure.
    figure._repr_png_ = _PngView(figure)  # type: ignore[attr-defined]
    return figure, axes


def plain(text: object) -> str:
    """A user's text, safe from matplotlib's reading of $...$ as mathematics."""
    return str(text).replace("$", r"\$")


def shortened(text: object, width: int) -> str:
    """A plain label on one line. It loses its middle, since names that begin alike differ at the end."""
    return plain(_elided(_spelt(text), width))


def wrapped(text: object, width: int = 60, most_lines: int = 3) -> str:
    """A plain label, broken at spaces, hyphens and underscores where it has any."""
    lines = [""]
    for piece in re.findall(rf"-?[^\s_-]{{1,{width}}}[_-]?\s*|[\s_-]", _spelt(text)):
        if lines[-1] and len(lines[-1] + piece.rstrip()) > width:
            lines.append("")
        lines[-1] += piece
    if len(lines) > most_lines:
        lines[most_lines - 1 :] = [_elided("".join(lines[most_lines - 1 :]), width)]
    return plain("\n".join(line.rstrip() for line in lines))


def count_lines(labels: Iterable[str]) -> int:
    """Of the tallest label."""
    return max((label.count("\n") + 1 for label in labels), default=1)


def add_title(figure: "Figure", title: object) -> None:
    text = wrapped(title, int(10 * figure.get_figwidth()))
    figure.suptitle(text)
    figure.set_figheight(figure.get_figheight() + 0.2 * text.count("\n"))


def rounded(number: float, digits: int = 3) -> str:
    """To so many significant digits, but with thousands written out."""
    return f"{number:,.0f}" if 10 ** (digits - 1) <= abs(number) < 1e7 else f"{number:#.{digits}g}"


def _spelt(text: object) -> str:
    return str(text).removesuffix(" 00:00:00")


def _elided(text: str, width: int) -> str:
    end = width // 2
    return text if len(text) <= width else f"{text[: width - end - 1]}…{text[-end:]}"


def to_png(figure: "Figure") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()


class _PngView:
    def __init__(self, figure: "Figure") -> None:
        self.figure = figure

    def __call__(self) -> bytes:
        return to_png(self.figure)

"""What the plots of a comparison share."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from panelproof.figures import COLOURS, new_figure, wrapped

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARKERS, _DASHES = "osD^vP", ("-", "--", ":", "-.")
_METRICS = {
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "brier": "Brier score",
    "log_loss": "Log loss",
    "auc": "AUC",
}


def metric_name(metric: str) -> str:
    return _METRICS.get(metric, metric)


def style(position: int) -> dict[str, str]:
    """A look for each series that still differs once the colours run out."""
    lap, colour = divmod(position, len(COLOURS))
    return {
        "color": COLOURS[colour],
        "marker": _MARKERS[lap % len(_MARKERS)],
        "linestyle": _DASHES[lap % len(_DASHES)],
    }


def rows_figure(labels: Sequence[object], per_row: float = 0.3) -> tuple["Figure", Any]:
    """A figure with one labelled row for each item, the first on top."""
    figure, axis = new_figure(7, 1.5 + per_row * max(len(labels), 2))
    label_rows(axis, labels, per_row)
    return figure, axis


def label_rows(axis: Any, labels: Sequence[object], per_row: float = 0.3) -> None:
    """`per_row` is in inches, and sets how many lines a label can have."""
    most_lines = min(int(per_row / 0.145), 3)
    axis.set_yticks(range(len(labels)), [wrapped(label, 32, most_lines) for label in labels])
    axis.set_ylim(max(len(labels), 1) - 0.4, -0.6)
    axis.tick_params(axis="y", length=0)
    axis.grid(axis="x", color="#e5e5e5")


def small_panels(titles: Sequence[object], sharey: bool = True) -> tuple["Figure", list[Any]]:
    """A titled panel for each item, three to a row."""
    columns = 2 if len(titles) == 4 else min(max(len(titles), 1), 3)
    rows = max(math.ceil(len(titles) / columns), 1)
    size = (7.5, 0.8 + 2.3 * rows) if len(titles) > 1 else (6, 4.2)
    figure, grid = new_figure(*size, nrows=rows, ncols=columns, squeeze=False, sharey=sharey)
    axes = list(grid.ravel())
    for axis, title in zip(axes, titles, strict=False):
        axis.set_title(wrapped(title, 70 // columns), fontsize=10)
        axis.tick_params(labelbottom=True, labelsize=8)
    for axis in axes[len(titles) :]:
        axis.remove()
    return figure, axes[: len(titles)]


def finish(figure: "Figure", title: str, legend: Sequence[tuple[Any, object]] = ()) -> "Figure":
    figure.suptitle(wrapped(title, 76), fontsize=11)
    if len(legend) > 1:
        labels = [wrapped(label, 70) for _, label in legend]
        columns = max(min(72 // (max(map(len, labels)) + 6), len(labels)), 1)
        figure.set_figheight(figure.get_figheight() + 0.22 * math.ceil(len(labels) / columns))
        handles = [handle for handle, _ in legend]
        figure.legend(handles, labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)
    return figure

"""Plots of predicted probabilities: calibration and ROC curves."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import pandas as pd

from panelproof.figures import COLOURS, GREY, new_figure, wrapped
from panelproof.predict.board.plots.parts import finish, small_panels, style

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def calibration_curves(table: pd.DataFrame, label: str, title: str) -> "Figure":
    """A panel for each model. A dot on the diagonal is a probability that came true as often as it said."""
    parts = dict(list(table.groupby("model", sort=False)))
    figure, axes = small_panels(list(parts))
    # A rare outcome would otherwise huddle in one corner.
    top = min(1.05 * table[["predicted", "observed", "observed_high"]].max(axis=None), 1)
    for axis, part in zip(axes, parts.values(), strict=True):
        axis.axline((0, 0), slope=1, color=GREY, linewidth=1)
        axis.vlines(
            part["predicted"], part["observed_low"], part["observed_high"], color=COLOURS[0], alpha=0.5
        )
        axis.plot(part["predicted"], part["observed"], "o-", color=COLOURS[0], markersize=3.5, linewidth=1)
        axis.set(xlim=(-0.02 * top, 1.02 * top), ylim=(-0.02 * top, 1.02 * top))
    figure.supxlabel("Mean predicted probability", fontsize=10)
    figure.supylabel(wrapped(label, 36), fontsize=10, horizontalalignment="left")
    return finish(figure, title)


def roc_curves(table: pd.DataFrame, labels: Mapping[str, str], title: str) -> "Figure":
    """A line for each model, in the order of `labels`."""
    figure, axis = new_figure(7, 5.2)
    axis.axline((0, 0), slope=1, color=GREY, linewidth=1)
    legend = []
    for position, (model, label) in enumerate(labels.items()):
        part, look = table[table["model"] == model], style(position) | {"marker": ""}
        (line,) = axis.plot(part["false_positive_rate"], part["true_positive_rate"], **look, linewidth=1.3)
        legend.append((line, label))
    axis.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), aspect="equal")
    axis.set(xlabel="False positive rate (1 - specificity)", ylabel="True positive rate (sensitivity)")
    return finish(figure, f"{title}: {legend[0][1]}" if len(legend) == 1 else title, legend)

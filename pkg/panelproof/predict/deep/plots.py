"""Plots for the sequence networks: an ablation's heat map, and SHAP values beside Wald rankings."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.figures import COLOURS, new_figure, plain, rounded, shortened, wrapped
from panelproof.predict.board.plots.explanations import draw_violins

if TYPE_CHECKING:
    from matplotlib.figure import Figure

LONGEST_LABEL = 32


def _label(text: object) -> str:
    return shortened(text, LONGEST_LABEL)


def heat_map(table: pd.DataFrame, factors: Sequence[str], value: str, title: str) -> "Figure":
    """A cell for each row of `table`: the first factor runs across, and the others run down.

    A cell prints `value`, with the columns `value`_low and `value`_high where there are any. The row marked
    in the column `chosen` is framed.
    """
    from matplotlib.patches import Rectangle

    names = table[list(factors)].map(str)
    across, columns = pd.factorize(names[factors[0]])
    down, rows = pd.factorize(pd.Series([", ".join(row) for row in names[list(factors[1:])].to_numpy()]))
    cells = np.full((len(rows), len(columns)), np.nan)
    cells[down, across] = table[value]
    figure, axis = new_figure(2.8 + 1.35 * len(columns), 1.5 + 0.6 * len(rows))
    image = axis.imshow(cells, cmap="Blues", aspect="auto")
    for x, y, (_, row) in zip(across, down, table.iterrows(), strict=True):
        text = "failed" if np.isnan(row[value]) else rounded(row[value], 4)
        if np.isfinite(row.get(f"{value}_low", np.nan)):
            text += f"\n{rounded(row[f'{value}_low'])} to {rounded(row[f'{value}_high'])}"
        dark = np.isfinite(row[value]) and image.norm(row[value]) > 0.6
        axis.text(x, y, text, ha="center", va="center", fontsize=9, color="white" if dark else "black")
        if row["chosen"]:
            frame = Rectangle(
                (x - 0.5, y - 0.5), 1, 1, fill=False, color=COLOURS[1], lw=3, clip_on=False, zorder=3
            )
            axis.add_patch(frame)
    axis.set_xticks(range(len(columns)), [wrapped(name, 16) for name in columns])
    axis.set_yticks(range(len(rows)), map(_label, rows))
    axis.set(xlabel=plain(factors[0]), ylabel=plain(", ".join(factors[1:])))
    axis.tick_params(length=0)
    axis.spines[:].set_visible(False)
    key = "Lighter is better. The frame marks the choice made on validation."
    figure.suptitle(f"{wrapped(title, int(11 * figure.get_figwidth()))}\n{key}", fontsize=10)
    return figure


def importance_plot(
    importance: pd.Series,
    values: pd.DataFrame,
    inputs: pd.DataFrame | None,
    rankings: Mapping[str, pd.Series],
    target: str,
) -> "Figure":
    """Bars of `importance`, violins of the same columns of `values`, then bars for each Wald ranking."""
    depth = max(len(each) for each in (importance, *rankings.values()))
    panels = 2 + len(rankings)
    named = [each.index for each in (importance, *rankings.values())]
    longest = sum(max((len(_label(name)) for name in names), default=0) for names in named)
    figure, axes = new_figure(3 * panels + 0.08 * longest, 1.6 + 0.32 * depth, ncols=panels)
    _bars(axes[0], importance, COLOURS[0], "Network: importance", "Mean absolute SHAP value")
    draw_violins(axes[1], values[importance.index], inputs)
    axes[1].set_yticks(range(len(importance)), [""] * len(importance))
    axes[1].set(title="Network: each row's effect", xlabel=wrapped(f"SHAP value ({target})", 30, 2))
    for axis, (name, ranking) in zip(axes[2:], rankings.items(), strict=True):
        _bars(axis, ranking, COLOURS[1], wrapped(name, 24, 2), "Joint Wald statistic")
    for axis in axes:
        axis.set_ylim(depth - 0.4, -0.6)
    return figure


def _bars(axis: Any, lengths: pd.Series, colour: str, title: str, measure: str) -> None:
    axis.barh(range(len(lengths)), lengths, color=colour)
    axis.set_yticks(range(len(lengths)), map(_label, lengths.index))
    axis.set(title=title, xlabel=measure)

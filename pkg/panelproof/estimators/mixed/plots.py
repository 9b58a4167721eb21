"""The plot of a mixed model's random effects."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from panelproof.figures import COLOURS, GREY, new_figure, shortened, wrapped
from panelproof.formula.model import spell_level

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LABELLED = 60
_MOST_DRAWN = 2000


def caterpillar(effects: pd.DataFrame, level: float) -> "Figure":
    """From the table of `fit.random_effects()`: each effect's groups, from the lowest mode to the highest."""
    panels = list(effects.groupby(["group", "term"], sort=False))
    across, down = min(len(panels), 3), -(-len(panels) // 3)
    labelled = max((len(rows) for _, rows in panels if len(rows) <= _MOST_LABELLED), default=0)
    height = down * max(3.8, 1.1 + 0.15 * labelled)
    figure, axes = new_figure(1.6 + 3.6 * across, height, nrows=down, ncols=across, squeeze=False)
    for axis, ((group, term), rows) in zip(axes.flat, panels, strict=False):
        count = len(rows)
        ranks = np.unique(np.linspace(0, count - 1, min(count, _MOST_DRAWN)).round().astype(int))
        rows, few = rows.sort_values("estimate").iloc[ranks], count <= _MOST_LABELLED
        axis.hlines(
            ranks + 1, rows["conf_low"], rows["conf_high"], color=COLOURS[5], linewidth=1.4 if few else 0.4
        )
        axis.plot(rows["estimate"], ranks + 1, "o", color=COLOURS[0], markersize=4 if few else 1.2)
        axis.axvline(0, color=GREY, linewidth=0.8)
        axis.set(
            title=wrapped(f"{term} by {group}", 28, 4), xlabel=f"Conditional mode, {100 * level:g}% interval"
        )
        if few:
            names = [shortened(spell_level(name), 28) for name in rows["level"]]
            axis.set_yticks(ranks + 1, names, fontsize=8)
            axis.set_ylim(0.3, count + 0.7)
        else:
            shown = f" ({len(ranks):,} drawn, evenly spaced)" if len(ranks) < count else ""
            axis.set_ylabel(f"Rank among {count:,}{shown}")
    for axis in axes.flat[len(panels) :]:
        axis.set_visible(False)
    return figure

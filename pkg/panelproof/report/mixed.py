"""Plots of mixed models and of lasso selection."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from panelproof.errors import one_line
from panelproof.figures import COLOURS, GREY, new_figure, plain
from panelproof.formula.labels import Naming
from panelproof.formula.model import INTERCEPT, spell_level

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
        axis.set(title=plain(f"{term} by {group}"), xlabel=f"Conditional mode, {100 * level:g}% interval")
        if few:
            names = [plain(spell_level(name)[:30]) for name in rows["level"]]
            axis.set_yticks(ranks + 1, names, fontsize=8)
            axis.set_ylim(0.3, count + 0.7)
        else:
            shown = f" ({len(ranks):,} drawn, evenly spaced)" if len(ranks) < count else ""
            axis.set_ylabel(f"Rank among {count:,}{shown}")
    for axis in axes.flat[len(panels) :]:
        axis.set_visible(False)
    return figure


def lasso_curve(path: pd.DataFrame, chosen: float) -> "Figure":
    """From `selection.path`: the held-out deviance by penalty, with the chosen one marked."""
    figure, axis = new_figure(6.4, 3.8)
    low, high = (path["deviance"] + sign * path["std_error"] for sign in (-1, 1))
    axis.fill_between(
        path["penalty"], low, high, color=COLOURS[5], alpha=0.35, linewidth=0, label="One standard error"
    )
    axis.plot(path["penalty"], path["deviance"], color=COLOURS[0])
    kept = path.loc[path["penalty"] == chosen, "n_columns"].item()
    axis.axvline(chosen, color=COLOURS[1], linestyle="--", label=f"Chosen: {kept} of the columns")
    axis.set(xscale="log", xlabel="Penalty", ylabel="Mean deviance in held-out units")
    axis.legend(frameon=False)
    return figure


def variance_rows(components: pd.DataFrame, naming: Naming) -> dict[str, float]:
    """A table's rows for the variances and covariances of `variance_components()`."""

    def words(name: str) -> str:
        return naming.labels.get(name, "intercept" if name == INTERCEPT else name)

    rows = {}
    for row in components.itertuples():
        if row.other:
            label = f"Covariance of {words(row.term)} and {words(row.other)} by {words(row.group)}"
        elif row.term:
            label = f"Variance of {words(row.term)} by {words(row.group)}"
        else:
            label = "Residual variance"
        rows[one_line(label)] = row.covariance
    return rows


def group_rows(n_groups: dict[str, int]) -> dict[str, str]:
    return {one_line(f"Groups ({label})"): f"{count:,}" for label, count in n_groups.items()}

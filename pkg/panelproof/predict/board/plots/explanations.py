"""Plots of SHAP values, permutation importance and partial dependence."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.figures import COLOURS, GREY, new_figure, wrapped
from panelproof.predict.board.plots.parts import finish, label_rows, rows_figure, small_panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def importance_bars(importance: pd.DataFrame, title: str) -> "Figure":
    figure, axis = rows_figure(importance["feature"].tolist())
    axis.barh(range(len(importance)), importance["importance"], xerr=importance["sd"], color=COLOURS[0])
    axis.axvline(0, color=GREY, linewidth=1)
    axis.set_xlabel("Mean over shuffles, with one standard deviation")
    return finish(figure, title)


def draw_violins(axis: Any, values: pd.DataFrame, inputs: pd.DataFrame | None) -> None:
    """A violin for each column of SHAP values, under dots that are coloured by the feature's own value."""
    from matplotlib import colormaps

    for position, (_, own) in enumerate(values.items()):
        if np.ptp(own) > 1e-9 * own.abs().max():
            drawn = axis.violinplot(own, [position], orientation="horizontal", widths=0.85, showextrema=False)
            drawn["bodies"][0].set(facecolor=GREY, alpha=0.25)
    given = (pd.DataFrame(index=values.index) if inputs is None else inputs).reindex(columns=values.columns)
    # Ranks, so that one outlier does not leave all other rows one colour. A row with no value is grey.
    ranks = ((given.rank() - 0.5) / given.count()).to_numpy(dtype=float)[:500]
    heights = np.arange(ranks.shape[1]) + np.random.default_rng(0).uniform(-0.22, 0.22, ranks.shape)
    look = {
        "cmap": colormaps["coolwarm"].with_extremes(bad=GREY),
        "vmin": 0,
        "vmax": 1,
        "plotnonfinite": True,
    }
    dots = axis.scatter(values.to_numpy()[:500].ravel(), heights.ravel(), 7, ranks.ravel(), **look)
    if given.notna().any(axis=None):
        key = axis.figure.colorbar(dots, cax=axis.inset_axes([1.02, 0, 0.025, 1]), ticks=[0, 1])
        key.set_ticklabels(["low", "high"])
        key.set_label("Feature's value", labelpad=-14)
    axis.axvline(0, color=GREY, linewidth=1, zorder=0)


def shap_summary(
    importance: pd.DataFrame,
    values: pd.DataFrame,
    inputs: pd.DataFrame | None,
    title: str,
    rankings: pd.DataFrame | None,
    top: int,
) -> "Figure":
    """Each feature's mean absolute value as a bar, beside a violin of its values, above any Wald rankings."""
    names = importance["feature"].tolist()
    ranked = [] if rankings is None else list(rankings.groupby("model", sort=False))[:2]
    rows = 2 if ranked else 1
    figure, grid = new_figure(8, rows * (1.3 + 0.32 * max(len(names), 2)), nrows=rows, ncols=2, squeeze=False)
    bars, violins, *below = grid.ravel()
    for axis, (model, table) in zip(below, ranked, strict=False):
        axis.barh(range(len(table.head(top))), table["estimate"].head(top), color=COLOURS[2])
        label_rows(axis, table["term"].head(top).tolist())
        axis.set_xlabel(wrapped(f"Joint Wald statistic in {model}", 36))
    for axis in below[len(ranked) :]:
        axis.remove()
    bars.barh(range(len(names)), importance["importance"], color=COLOURS[0])
    draw_violins(violins, values[names], inputs)
    for axis, label in ((bars, "Mean absolute SHAP value"), (violins, "SHAP value")):
        label_rows(axis, names)
        axis.set_xlabel(label)
    violins.tick_params(labelleft=False)
    return finish(figure, title)


def dependence_curves(curves: pd.DataFrame, names: Sequence[str], title: str) -> "Figure":
    figure, axes = small_panels(names)
    for axis, name in zip(axes, names, strict=True):
        curve = curves[curves["feature"] == name]
        if curve["level"].isna().all():
            axis.plot(curve["value"], curve["predicted"], marker=".")
            continue
        axis.plot(range(len(curve)), curve["predicted"], "o")
        every = len(curve) // 12 + 1
        labels = [wrapped(level, 16) for level in curve["level"][::every]]
        axis.set_xticks(range(0, len(curve), every), labels, rotation=45, ha="right")
    figure.supylabel("Mean prediction", fontsize=10)
    return finish(figure, title)

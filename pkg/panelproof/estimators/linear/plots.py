"""Plots of bootstrap curves and of cluster influence."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.figures import COLOURS, GREY, new_figure, shortened, wrapped

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CLUSTERS_NAMED = 40


def _panels(count: int, height: float, **sharing: bool) -> tuple["Figure", list[Any]]:
    columns = min(count, 3) if count != 4 else 2
    rows = -(-count // columns)
    figure, axes = new_figure(
        2.8 + 2.8 * columns, height * rows, nrows=rows, ncols=columns, squeeze=False, **sharing
    )
    for unused in axes.flat[count:]:
        unused.remove()
    return figure, list(axes.flat[:count])


def plot_p_curves(curves: Mapping[str, pd.Series], tidy: pd.DataFrame, level: float) -> "Figure":
    figure, axes = _panels(len(curves), 3.2, sharey=True)
    for axis, (term, curve), row in zip(axes, curves.items(), tidy.itertuples(), strict=False):
        low = max(row.conf_low, row.estimate - 20 * row.std_error)
        high = min(row.conf_high, row.estimate + 20 * row.std_error)
        axis.plot(curve.index, curve.to_numpy())
        axis.axvspan(low, high, color=COLOURS[0], alpha=0.12, linewidth=0, label=f"{100 * level:g}% interval")
        axis.axhline(1 - level, color=GREY, linestyle="--", linewidth=1)
        null = row.estimate - row.statistic * row.std_error
        axis.plot([null], [row.p_value], "o", color=COLOURS[1], clip_on=False, label="The null tested")
        margin = 0.3 * (high - low)
        left, right = min(low, null) - margin, max(high, null) + margin
        axis.set(xlim=(left, right), ylim=(0, 1.02), xlabel=wrapped(f"{term} under the null", 32))
    axes[0].set_ylabel("Bootstrap p-value")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure


def plot_influence(estimates: pd.DataFrame, coef: pd.Series, se: pd.Series) -> "Figure":
    """Of many clusters, only those that move some estimate most are drawn."""
    terms = estimates.columns
    reach = ((estimates - coef[terms]) / se[terms]).abs().max(axis=1)
    shown = estimates.loc[reach.nlargest(_MOST_CLUSTERS_NAMED).index].sort_values(terms[0])
    figure, axes = _panels(len(terms), 1.4 + 0.16 * len(shown), sharey=True)
    places = np.arange(len(shown))
    for axis, term in zip(axes, terms, strict=True):
        centre, error = coef[term], se[term]
        axis.axvspan(
            centre - error, centre + error, color=GREY, alpha=0.12, linewidth=0, label="± one standard error"
        )
        axis.axvline(centre, color=GREY, linewidth=1, label="With every cluster")
        axis.hlines(places, centre, shown[term], color=COLOURS[0], linewidth=1)
        axis.plot(shown[term], places, "o", markersize=4)
        axis.set_yticks(places, [shortened(label, 32) for label in shown.index], fontsize=8)
        axis.set(xlabel=wrapped(term, 28), ylim=(-1, len(shown)))
    some = (
        f" (the {len(shown)} most influential of {len(estimates):,})" if len(shown) < len(estimates) else ""
    )
    axes[0].set_ylabel(wrapped(f"Without this {estimates.index.name}{some}", 16 + 2 * len(shown)))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False)
    return figure

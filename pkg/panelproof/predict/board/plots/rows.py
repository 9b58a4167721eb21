"""Plots of single rows and units: predictions, intervals, gaps, clusters and tuning trials."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from panelproof.errors import counted
from panelproof.figures import COLOURS, GREY, new_figure, shortened, wrapped
from panelproof.predict.board.plots.parts import finish, rows_figure, small_panels, style

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_POINTS = 3000


def _thinned(rows: pd.DataFrame, most: int = MOST_POINTS) -> pd.DataFrame:
    return rows.iloc[np.linspace(0, len(rows) - 1, min(len(rows), most)).astype(int)]


def actual_and_predicted(rows: pd.DataFrame, target: str, title: str) -> "Figure":
    """A panel for each model."""
    parts = dict(list(rows.groupby("model", sort=False)))
    figure, axes = small_panels(list(parts))
    for axis, part in zip(axes, parts.values(), strict=True):
        shown = _thinned(part)
        axis.plot(shown["predicted"], shown["actual"], ".", alpha=0.4, markersize=4, color=COLOURS[0])
        axis.axline((part["actual"].mean(),) * 2, slope=1, color=GREY, linewidth=1)
    figure.supxlabel(wrapped(f"Predicted {target}"), fontsize=10)
    figure.supylabel(wrapped(f"Actual {target}", 40), fontsize=10)
    return finish(figure, title)


def intervals(rows: pd.DataFrame, target: str, title: str) -> "Figure":
    """Test rows in order of their prediction, each with its interval and its actual value."""
    shown = _thinned(rows.sort_values("predicted", kind="stable"), 300)
    figure, axis = new_figure(7, 4)
    at, covered = np.arange(len(shown)), shown["covered"].to_numpy()
    legend = [(axis.vlines(at, shown["low"], shown["high"], color=COLOURS[5], alpha=0.5), "interval")]
    for chosen, look, name in ((covered, ".k", "actual, inside"), (~covered, "x", "actual, outside")):
        colour = {"color": COLOURS[1]} if look == "x" else {}
        legend.append((axis.plot(at[chosen], shown["actual"][chosen], look, markersize=4, **colour)[0], name))
    axis.set(xlabel="Test rows, in order of their prediction", ylabel=wrapped(target, 40), xticks=[])
    return finish(figure, title, legend)


def gaps(table: pd.DataFrame, target: str, title: str, each_end: int = 12) -> "Figure":
    """The units furthest above and below their prediction."""
    shown = (
        table if len(table) <= 2 * each_end + 6 else pd.concat([table.head(each_end), table.tail(each_end)])
    )
    figure, axis = rows_figure(shown["unit"].tolist(), 0.22)
    axis.barh(range(len(shown)), shown["excess"], color=np.where(shown["excess"] > 0, COLOURS[0], COLOURS[1]))
    axis.axvline(0, color=GREY, linewidth=1)
    axis.set_xlabel(wrapped(f"Actual less predicted {target}"))
    return finish(figure, title)


def clusters(table: pd.DataFrame, title: str) -> "Figure":
    figure, axis = new_figure(7, 4.8)
    legend = []
    for position, (number, part) in enumerate(table.groupby("cluster")):
        shown = _thinned(part)
        (handle,) = axis.plot(
            shown["pc1"], shown["pc2"], **{**style(position), "linestyle": ""}, markersize=4
        )
        legend.append((handle, f"Cluster {number}: {counted(len(part), 'unit')}"))
    # A name is written where it has room, starting from the outside.
    places = table[["pc1", "pc2"]].to_numpy()
    places = places / np.maximum(np.ptp(places, axis=0), 1e-9)
    named: list[int] = []
    for i in np.argsort(-np.hypot(*places.T))[:400]:
        if not (np.abs(places[named] - places[i]) < (0.16, 0.05)).all(axis=1).any() and len(named) < 30:
            named.append(i)
            point = table["pc1"].iloc[i], table["pc2"].iloc[i]
            axis.annotate(
                shortened(table["unit"].iloc[i], 18), point, (4, 2), textcoords="offset points", fontsize=7
            )
    axis.margins(x=0.15)
    axis.set(xlabel="First principal component", ylabel="Second principal component")
    return finish(figure, title, legend)


def trials(table: pd.DataFrame, settings: list[str], title: str) -> "Figure":
    """Validation loss against each setting that was varied."""
    figure, axes = small_panels(settings)
    colours = [style(fold)["color"] for fold in table["fold"]]
    for axis, name in zip(axes, settings, strict=True):
        values = table[name]
        if values.dtype.kind in "if" and values.notna().all() and values.nunique() > 6:
            axis.scatter(values, table["loss"], s=12, c=colours, alpha=0.7)
            axis.set_xscale("log" if values.min() > 0 and values.max() > 50 * values.min() else "linear")
        else:
            codes, labels = pd.factorize(values.map(str).replace("nan", "None"))
            axis.scatter(codes, table["loss"], s=12, c=colours, alpha=0.7)
            axis.set_xticks(range(len(labels)), [wrapped(label, 10) for label in labels])
            axis.margins(x=0.2)
    figure.supylabel("Validation loss, a colour for each fold", fontsize=10)
    return finish(figure, title)

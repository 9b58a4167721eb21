"""Who is treated when, and the comparisons inside two-way fixed effects."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from panelproof.errors import counted
from panelproof.estimators.did.cleaning import Design
from panelproof.figures import COLOURS, GREY, new_figure, plain, shortened
from panelproof.formula.model import spell_level
from panelproof.report.event_study import MARKERS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_NAMED = 60
_MOST_DRAWN = 1000
_STATES = {"No row": "white", "Untreated": "#DDDDDD", "Treated": COLOURS[0]}


def plot_rollout(design: Design) -> "Figure":
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    rollout, n_units = design.rollout, design.rollout.n_units
    # Past what a picture can show, evenly spaced units stand for the rest.
    drawn = np.linspace(0, n_units - 1, min(n_units, _MOST_DRAWN)).round().astype(int)
    is_treated = rollout.periods >= rollout.by_unit(rollout.onsets, np.inf)[drawn, None]
    states = rollout.seen[:, drawn].T * (1 + is_treated)
    figure, axis = new_figure(7.5, 1.6 + 0.11 * n_units if n_units <= _MOST_NAMED else 5)
    colours, extent = ListedColormap(list(_STATES.values())), (-0.5, len(rollout.periods) - 0.5, n_units, 0)
    axis.imshow(states, cmap=colours, vmin=0, vmax=2, aspect="auto", interpolation="nearest", extent=extent)
    if n_units <= _MOST_NAMED:
        axis.set_yticks(drawn + 0.5, [shortened(spell_level(unit), 36) for unit in design.units], size=7)
        axis.hlines(drawn[1:], *extent[:2], color="white", linewidth=0.6)
    else:
        sizes = np.diff(rollout.bounds)
        names = [*(f"From {design.times[onset]}" for onset in rollout.onsets), "Untreated"]
        roomy = np.flatnonzero(sizes >= n_units / 35)
        labels = [plain(f"{names[at]} ({counted(int(sizes[at]), 'unit')})") for at in roomy]
        axis.set_yticks((rollout.bounds[:-1] + sizes / 2)[roomy], labels, size=8)
    times = [plain(design.times[period]) for period in rollout.periods]
    every = -(-len(times) * (max(map(len, times)) + 2) // 55)
    axis.set_xticks(range(0, len(times), every), times[::every])
    axis.set_xlabel(plain(design.time))
    axis.tick_params(axis="y", length=0)
    present = [item for at, item in enumerate(_STATES.items()) if at in states]
    handles = [Patch(facecolor=colour, edgecolor=GREY, label=name) for name, colour in present]
    figure.legend(handles=handles, loc="outside lower center", ncols=3, frameon=False)
    return figure


def plot_comparisons(comparisons: pd.DataFrame, overall: float) -> "Figure":
    figure, axis = new_figure(7.5, 4.2)
    for at, (kind, pairs) in enumerate(comparisons.groupby("kind")):
        label = f"{str(kind).capitalize()} (weight {pairs['weight'].sum():.2f})"
        axis.plot(pairs["weight"], pairs["estimate"], MARKERS[at], color=COLOURS[at], alpha=0.8, label=label)
    axis.axhline(overall, color=GREY, linewidth=1, linestyle="--", label="Two-way fixed effects", zorder=0)
    axis.set(
        xlim=(0, 1.05 * comparisons["weight"].max()),
        xlabel="Weight",
        ylabel="Estimate of one two-by-two comparison",
    )
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure

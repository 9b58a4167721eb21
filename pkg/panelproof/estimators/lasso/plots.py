"""The plot of a lasso's path."""

from typing import TYPE_CHECKING

import pandas as pd

from panelproof.figures import COLOURS, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure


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
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure

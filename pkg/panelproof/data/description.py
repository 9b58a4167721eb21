"""What a panel covers: its balance, its gaps, and where its columns vary."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from panelproof.data.frames import as_numbers, kind_of
from panelproof.data.keys import Keys
from panelproof.errors import counted
from panelproof.figures import COLOURS, GREY, new_figure, plain, shortened, wrapped

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_CELLS_DRAWN = 1000  # along each axis; beyond it, units are sampled evenly and periods pooled
_STATES = {"No row": "white", "No values": COLOURS[1], "Some values": "#A9D3EE", "Complete": COLOURS[0]}
_STATISTICS = ["count", "missing", "varies", "mean", "sd", "sd_between", "sd_within", "min", "max"]


@dataclass(frozen=True, eq=False, repr=False)
class Description:
    headline: str
    units: pd.DataFrame  # first, last, rows and gaps of each unit
    variables: pd.DataFrame  # each column's _STATISTICS; `varies` says whether it changes within a unit
    notes: tuple[str, ...]

    def _lines(self) -> list[str]:
        rows, with_gaps = self.units["rows"], int((self.units["gaps"] > 0).sum())
        spread = f"Rows per unit: {rows.min()} to {rows.max()}, median {rows.median():g}."
        return [self.headline, f"{spread} {counted(with_gaps, 'unit')} with gaps.", *self.notes]

    def __repr__(self) -> str:
        return "\n".join(
            [
                *self._lines(),
                "",
                self.variables.to_string(float_format="{:.4g}".format, na_rep="", max_colwidth=40),
            ]
        )

    def _repr_html_(self) -> str:
        lines = "<br>".join(map(html.escape, self._lines()))
        return f"<p>{lines}</p>{self.variables.to_html(float_format='{:.4g}'.format, na_rep='')}"


def _spans(keys: Keys) -> pd.DataFrame:
    return pd.Series(keys.periods).groupby(keys.unit_codes).agg(["min", "max", "size"])


def count_gaps(keys: Keys) -> np.ndarray:
    spans = _spans(keys)
    return (spans["max"] - spans["min"] + 1 - spans["size"]).to_numpy()


def describe(
    frame: pd.DataFrame,
    keys: Keys,
    headline: str,
    notes: tuple[str, ...],
    static: Sequence[str],
    labels: Mapping[str, str],
) -> Description:
    spans = _spans(keys)
    units = pd.DataFrame(
        {
            "first": keys.times[spans["min"]].to_numpy(),
            "last": keys.times[spans["max"]].to_numpy(),
            "rows": spans["size"].to_numpy(),
            "gaps": count_gaps(keys),
        },
        index=keys.units,
    )
    rows = {
        name: {"count": held.count(), "missing": held.isna().sum(), "varies": name not in static}
        | (_variation(pd.Series(as_numbers(held)), keys) if kind_of(held) in ("number", "logical") else {})
        for name, held in frame.items()
    }
    variables = pd.DataFrame(list(rows.values()), index=list(rows), columns=_STATISTICS)
    if variables.index.isin(labels).any():
        variables["label"] = [labels.get(name, "") for name in rows]
    return Description(headline, units, variables, (*notes, keys.grid.doubt) if keys.grid.doubt else notes)


def _variation(values: pd.Series, keys: Keys) -> dict[str, float]:
    means = values.groupby(keys.unit_codes).mean()
    with np.errstate(invalid="ignore"):  # an infinite value leaves no standard deviation
        return {
            "mean": values.mean(),
            "sd": values.std(),
            "sd_between": means.std(),
            "sd_within": (values - means.to_numpy()[keys.unit_codes]).std(),
            "min": values.min(),
            "max": values.max(),
        }


def plot_coverage(columns: Sequence[pd.Series], keys: Keys, unit: str) -> "Figure":
    from matplotlib.colors import ListedColormap
    from matplotlib.patches import Patch

    filled = sum(
        (held.notna().to_numpy(dtype=int) for held in columns), np.zeros(len(keys.periods), dtype=int)
    )
    states = np.select([filled == len(columns), filled > 0], [3, 2], 1)
    first, last = keys.times.index[[0, -1]]
    n_units, n_periods = len(keys.units), last - first + 1
    width = min(n_periods, _MOST_CELLS_DRAWN)
    across = (keys.periods - first) * width // n_periods
    named = n_units <= 60
    # Many units cannot be named, so they are sorted by coverage to show its patterns.
    pattern = [np.bincount(keys.unit_codes, weights) for weights in (states * 0.5**across, states)]
    shown = np.arange(n_units) if named else np.lexsort(pattern)[::-1]
    shown = shown[np.linspace(0, n_units - 1, min(n_units, _MOST_CELLS_DRAWN)).round().astype(int)]
    down = pd.Index(shown).get_indexer(keys.unit_codes)
    cells = np.zeros((len(shown), width), dtype=int)
    np.maximum.at(cells, (down[down >= 0], across[down >= 0]), states[down >= 0])

    figure, axis = new_figure(7.5, max(2.6, 1.2 + 0.17 * n_units) if named else 5.5)
    axis.imshow(
        cells,
        aspect="auto",
        interpolation="nearest",
        cmap=ListedColormap(list(_STATES.values())),
        vmin=-0.5,
        vmax=3.5,
        extent=(first - 0.5, last + 0.5, n_units - 0.5, -0.5),
    )
    ticks = keys.times.iloc[:: -(-len(keys.times) // (8 if len(str(keys.times.iloc[0])) < 8 else 4))]
    axis.set_xticks(ticks.index, [plain(time).removesuffix(" 00:00:00") for time in ticks])
    if named:
        axis.set_yticks(range(n_units), [shortened(label, 40) for label in keys.units], fontsize=8)
    else:
        axis.set_ylabel(wrapped(f"Units ({unit}), sorted by coverage", 55))
    axis.set_xlabel(plain(keys.times.name))
    swatches = [
        Patch(facecolor=colour, edgecolor=GREY, label=name) for name, colour in reversed(_STATES.items())
    ]
    figure.legend(handles=swatches, loc="outside upper center", ncols=4, frameon=False)
    return figure

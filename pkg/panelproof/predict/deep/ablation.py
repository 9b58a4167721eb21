"""Ablations: every cell of a grid of settings, raced on the same rows."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd
from sklearn.base import clone

from panelproof.data.panel import Panel
from panelproof.errors import EstimationError, LimitError, OptionError, check_choice
from panelproof.predict.board.board import Board
from panelproof.predict.board.plots.parts import metric_name
from panelproof.predict.board.scoring import metrics_for, with_intervals
from panelproof.predict.comparison import compare
from panelproof.predict.deep.contenders import BY_BUDGET
from panelproof.predict.deep.network import Network
from panelproof.predict.deep.plots import heat_map
from panelproof.predict.deep.spaces import VARIABLE, checked_space
from panelproof.predict.splitting.splits import Split, UnitSplit
from panelproof.preparing import Prepared, in_two_steps, prepare

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ABLATIONS: Mapping[str, Mapping[str, Sequence[Any]]] = {
    "optimizer": {"learning_rate": (0.1, 0.01, 0.001, 0.0001), "optimizer": ("sgd", "adam")},
    "depth": {"conv_layers": (1, 2, 3), "filter_schedule": ("flat", "tapered")},
    "kernel": {"kernel": (1, 2, 3), "conv_layers": (1, 2, 3)},
    "regularisation": {
        "spatial_dropout": (0.0, 0.1, 0.2),
        "layer_norm": (False, True),
        "residual": (False, True),
    },
}
MOST_CELLS = 1000


@dataclass(frozen=True, eq=False, repr=False)
class Ablation:
    """The result of `ablate`.

    Attributes:
        table: A row for each cell: its settings; `validation_loss`, and whether that made it the `chosen` one;
            then the test `metrics`, each with `_low` and `_high`; and a `note` if it failed.
        best: The settings of the chosen cell.
        factors: The settings that were varied.
        metrics: The board's: "rmse", "mae" and "r2", after "brier", "log_loss" and "auc" for a yes/no target.
        board: The comparison behind the table, in which each cell is a model.
    """

    table: pd.DataFrame
    best: Mapping[str, Any]
    factors: tuple[str, ...]
    board: Board = field(repr=False)

    @property
    def metrics(self) -> list[str]:
        return metrics_for(self.board._kind)

    def differences(self) -> pd.DataFrame:
        """Each other cell's test scores less the chosen cell's, with paired intervals."""
        found = self.board.differences(self.table["chosen"].idxmax()).set_index("model")
        return self.table[list(self.factors)].join(found[with_intervals(self.metrics)], how="inner")

    def plot(self, value: str = "validation_loss") -> "Figure":
        """A heat map of "validation_loss", or of a test error such as "mae", with its interval."""
        value = check_choice("value", value, ("validation_loss", *self.metrics[:2]))
        shown = "Validation loss" if value == "validation_loss" else f"Test {metric_name(value)}"
        return heat_map(self.table, self.factors, value, f"{shown} for {self.board.about['target']}")

    def __repr__(self) -> str:
        columns = [*self.factors, "validation_loss", "chosen", *with_intervals(self.metrics[:2])]
        return self.table[columns].to_string(index=False, float_format="{:.4g}".format)


@in_two_steps
def ablate(
    panel: Panel,
    target: str,
    features: Sequence[str] = (),
    *,
    grid: str | Mapping[str, Sequence[Any]],
    network: Network | None = None,
    split: Split | None = None,
    history: int = 3,
    budget: str = "default",
    **options: Any,
) -> Prepared[Ablation]:
    """Fit every combination of some settings. The choice is made on validation, and test scores are only reported.

    All other arguments go to `pp.compare`.

    Args:
        grid: "optimizer", "depth", "kernel" or "regularisation"; or the values of each setting to vary.
        network: What the cells have in common. By default, a CNN-GRU with two GRU layers of 64 units.
        split: A split with one test set. By default, a fifth of the units.
        budget: With "small", the default network is the small one of `pp.compare`, for a quick look.
    """
    if network is None:
        size = BY_BUDGET["small"] if budget == "small" else {"units": 64, "layers": 2}
        network = Network("cnn_gru").set_params(**size)
    if not isinstance(network, Network) or not network.validation:
        raise OptionError(
            "network= takes a pp.deep.Network with validation above 0, on which the choice is made."
        )
    named = ABLATIONS[check_choice("grid", grid, ABLATIONS)] if isinstance(grid, str) else grid
    space = checked_space(named, network.get_params(), ("architecture", *VARIABLE))
    if (n_cells := math.prod(map(len, space.values()))) > MOST_CELLS:
        raise LimitError(
            f"The grid has {n_cells:,} cells, past the limit of {MOST_CELLS:,}. Use pp.deep.Search."
        )
    split = UnitSplit(0.2) if split is None else split
    if not isinstance(split, Split) or split.get_n_splits(panel) > 1 or not isinstance(history, int):
        raise OptionError(
            "An ablation takes one history and one test set, such as UnitSplit(0.2) or a TimeSplit. With several "
            "folds, one fold's validation rows are another's test rows, which would then sway the choice."
        )
    cells = [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]
    named_cells = {", ".join(f"{name}={value}" for name, value in cell.items()): cell for cell in cells}
    models = {name: clone(network).set_params(**cell) for name, cell in named_cells.items()}
    race = prepare(
        compare, panel, target, features, models, split=split, history=history, budget=budget, **options
    )
    return lambda: _ablation(race(), named_cells, tuple(space))


def _ablation(board: Board, cells: Mapping[str, dict[str, Any]], factors: tuple[str, ...]) -> Ablation:
    scores = board.scores.set_index("model")
    measured = with_intervals(metrics_for(board._kind))
    fitted = scores.index[scores["rmse"].notna()]
    if fitted.empty:
        raise EstimationError(f"No cell of the ablation could be fitted. {scores['note'].iloc[0]}")
    losses = pd.Series({name: board.trials(name)["loss"].item() for name in fitted})
    table = pd.DataFrame(list(cells.values()), index=pd.Index(cells, name="cell")).assign(
        validation_loss=losses
    )
    table = table.assign(chosen=table.index == losses.idxmin()).join(scores[[*measured, "note"]])
    return Ablation(table, cells[losses.idxmin()], factors, board)

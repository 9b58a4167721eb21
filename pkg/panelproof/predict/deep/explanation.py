"""SHAP values by feature and wave, and the ways to read them."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.errors import OptionError, check_choice, counted, whole
from panelproof.estimators.common.glm_fit import GlmFit
from panelproof.predict.deep.plots import importance_plot
from panelproof.report.csv_files import write_frame

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from panelproof.predict.board.board import Board

# The player that stands for a wave's having been attended, and the waves of inputs outside the sequence.
SEEN, STATIC, CURRENT = "(wave seen)", "static", "t"


@dataclass(frozen=True, eq=False, repr=False)
class Explanation:
    """SHAP values in the target's units: `base_value + values.sum(axis=1)` is each row's prediction.

    Attributes:
        values: A row for each row explained, and a column for each feature and wave. A categorical
            feature's dummies are one column.
        base_value: The mean prediction over the background.
        predictions: Each row's prediction.
        sampling_gap: How far each row's sampled values fell short of its prediction, before that was shared
            among them. More `evaluations` shrink it.
        target: What is predicted.
        method: "gradient" or "kernel".
        inputs: The value of each input in `values`.
    """

    values: pd.DataFrame
    base_value: float
    predictions: np.ndarray
    sampling_gap: np.ndarray
    target: str
    method: str
    inputs: pd.DataFrame | None = None

    def grouped(self, by: str = "feature") -> pd.DataFrame:
        """The values summed within each "feature" or each "wave", or with "both" as they are."""
        if check_choice("by", by, ("feature", "wave", "both")) == "both":
            return self.values.set_axis([f"{name} [{wave}]" for name, wave in self.values.columns], axis=1)
        return self.values.T.groupby(level=by.lower(), sort=False).sum().T

    def importance(self, by: str = "feature") -> pd.Series:
        """The mean absolute value of each column of `grouped(by)`, largest first."""
        return (
            self.grouped(by).abs().mean().sort_values(ascending=False, kind="stable").rename("mean_abs_shap")
        )

    def plot(
        self, beside: Mapping[str, Any] | None = None, *, top: int = 10, by: str = "feature"
    ) -> "Figure":
        """Bars and violins of the most important inputs.

        Args:
            beside: Wald rankings to draw alongside, by name: results of `pp.gee` or `pp.glmm`, or each
                feature's statistic as a Series or a dictionary.
            top: How many to show in each panel.
            by: "feature", "wave" or "both".
        """
        top = whole("top", top, 1, 100)
        if not isinstance(beside, Mapping | None):
            raise OptionError("beside= takes a name for each ranking, such as {'GEE': fit}.")
        rankings = {name: _statistics(each).nlargest(top) for name, each in (beside or {}).items()}
        return importance_plot(
            self.importance(by).head(top), self.grouped(by), self._colours(by), rankings, self.target
        )

    def _colours(self, by: str) -> pd.DataFrame | None:
        """A feature's value is its mean over the waves. A whole wave has none."""
        if self.inputs is None or by.lower() == "wave":
            return None
        if by.lower() == "both":
            return self.inputs.set_axis(self.grouped(by).columns, axis=1)
        return self.inputs.T.groupby(level="feature", sort=False).mean().T

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the full matrix, with each row's keys, base value and prediction, as .csv or .parquet."""
        check_choice("The file's ending", Path(path).suffix, (".csv", ".parquet"))
        totals = {"(base value)": self.base_value, "(prediction)": self.predictions}
        table = self.grouped("both").copy().assign(**totals).reset_index()
        return write_frame(table, path)

    def __repr__(self) -> str:
        heading = f"Mean absolute SHAP value for {self.target!r} ({self.method}, {counted(len(self.values), 'row')})"
        return f"{heading}\n{self.importance().head(10).rename_axis(None).to_string(float_format='{:.4g}'.format)}"


def plot_rankings(
    board: "Board", network: str, beside: Sequence[str] = ("gee", "glmm"), *, split: Any = None, top: int = 10
) -> "Figure":
    """A compared network's SHAP bars and violins, beside the Wald rankings of other models on the board.

    Args:
        board: The result of `pp.compare`.
        network: The network's name on it.
        beside: The names of its GEE and GLMM models.
        split: As in `board.explain`.
        top: How many features to show in each panel.
    """
    top, found, rankings = whole("top", top, 1, 100), board.explain(network, split=split), {}
    for name in [beside] if isinstance(beside, str) else beside:
        table = board.rankings(name, found.split)
        if table.empty:
            raise OptionError(f"{name!r} has no Wald ranking. Name a gee or glmm model in beside=.")
        rankings[name] = table.set_index("term")["estimate"].head(top)
    importance = found.importance.set_index("feature")["importance"].head(top)
    return importance_plot(importance, found.values, found.inputs, rankings, board.about["target"])


def _statistics(ranking: Any) -> pd.Series:
    if isinstance(ranking, GlmFit):
        return ranking.rank_terms().set_index("term")["chi2"].dropna()
    if not isinstance(ranking, Mapping | pd.Series):
        raise OptionError(
            f"beside= takes results of pp.gee or pp.glmm, or each feature's statistic, not {type(ranking).__name__}."
        )
    return pd.Series(ranking, dtype=float)

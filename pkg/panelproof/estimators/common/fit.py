"""A fit that can predict, and be written out as an R script."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from panelproof.engines.python.sample import Sample
from panelproof.estimators.common import prediction
from panelproof.estimators.common.anova import type_three
from panelproof.estimators.common.in_python.problem import outcome_and_weights
from panelproof.estimators.common.prediction import Params, Rows
from panelproof.formula.model import INTERCEPT, ColumnKey
from panelproof.report.r_script import Replicable
from panelproof.results.families import link_named
from panelproof.results.fit import Fit


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RegressionFit(Replicable, Fit):
    verify: bool

    def outcome_mean(self) -> float:
        """With the fit's weights. Where there are trials, the share of successes."""
        outcome, weights = outcome_and_weights(Sample(self.model, self.used))
        return float(np.average(outcome, weights=weights))

    def anova(self) -> pd.DataFrame:
        """Type III F tests: `term, statistic, df_numerator, df_denominator, p_value`.

        A term is averaged equally over the levels of the factors that it interacts with, so its reference
        levels do not matter. A number that it interacts with is at zero. A term with no valid test gets NaN.
        """
        terms = {term: names for term, names in self.term_groups.items() if term != INTERCEPT}
        members = {term: self.coef.index.get_indexer(names) for term, names in terms.items()}
        return type_three(self, members).drop(columns="chi2")

    @property
    def parameters(self) -> Params:
        """The fit's own `params` for `mean`."""
        return Params(self.coef.to_numpy())

    @property
    def coef_draws(self) -> np.ndarray | None:
        return self.parameters.coef if self.interval_kind == "credible" else None

    @property
    def parameter_covariance(self) -> np.ndarray:
        """Of the coefficients, and then the lower triangle of each of `parameters.roots`, row by row."""
        return self.vcov.to_numpy()

    @property
    def random_keys(self) -> list[list[ColumnKey]]:
        """The columns of each random term."""
        return []

    def identified(self, rows: Rows) -> Rows:
        """Those of some new rows whose mean the fit determines."""
        return rows

    def mean(self, rows: Rows, params: Params, scale: str = "response") -> np.ndarray:
        """Each row's expected outcome under any parameters. Of the fit itself, it reads only the link."""
        linear = prediction.linear_predictor(rows, params)
        return linear if scale == "link" else link_named(self.link).invert(linear)

    def predict(self, new: Any = None, scale: str = "response") -> pd.Series:
        """The expected outcome, with any fixed effects, indexed as the rows of `new`.

        A lag that `new` lacks is taken from the fit's data. A row that the fit does not identify, such
        as one with an unseen level of a factor or of a fixed effect, gets NaN and a warning.

        Args:
            new: A `Panel` or a frame. By default, the rows that were fitted.
            scale: "response" or "link".
        """
        return prediction.predict(self, prediction.Request(new), scale)

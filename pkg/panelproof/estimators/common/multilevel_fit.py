"""What fits with random effects share, whether by likelihood or by sampling."""

from dataclasses import dataclass

import pandas as pd

from panelproof.errors import one_line
from panelproof.estimators.common.glm_fit import GlmFit
from panelproof.estimators.common.records import has_one_intercept
from panelproof.formula.labels import Naming
from panelproof.formula.model import INTERCEPT


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MultilevelFit(GlmFit):
    @property
    def n_groups(self) -> dict[str, int]:
        raise NotImplementedError

    def variance_components(self) -> pd.DataFrame:
        raise NotImplementedError

    @property
    def re_sd(self) -> float | pd.Series:
        """The random effects' standard deviations by group and term, or a float for a single intercept."""
        table = self.variance_components().query("other == '' and term != ''")
        sds = table.set_index(["group", "term"])["sd_or_correlation"].rename("sd")
        return float(sds.iloc[0]) if has_one_intercept(self.model) else sds

    def table_variances(self, naming: Naming) -> dict[str, float]:
        def words(name: str) -> str:
            return naming.labels.get(name, "intercept" if name == INTERCEPT else name)

        rows = {}
        for row in self.variance_components().itertuples() if self.model.random_effects else ():
            if row.other:
                label = f"Covariance of {words(row.term)} and {words(row.other)} by {words(row.group)}"
            elif row.term:
                label = f"Variance of {words(row.term)} by {words(row.group)}"
            else:
                label = "Residual variance"
            rows[one_line(label)] = row.covariance
        return rows

    def table_facts(self) -> dict[str, str]:
        groups = {one_line(f"Groups ({label})"): f"{count:,}" for label, count in self.n_groups.items()}
        return super().table_facts() | groups

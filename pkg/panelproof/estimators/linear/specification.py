"""The result of a test of a model's assumptions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from panelproof.results.cautions import Caution
from panelproof.results.distributions import f_tail, two_sided_p
from panelproof.results.summary import Summarised, Summary, lay_out
from panelproof.results.verification import Verification

# With this many effective clusters behind a coefficient, CR1 holds its size and CR2 only costs time.
MANY_CLUSTERS = 200


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SpecificationTest(Summarised):
    """A small p-value rejects `null`. Where the test is withheld, the statistic and the p-value are NaN."""

    title: str
    null: str
    statistic: float
    df: (
        int | tuple[int, float] | None
    )  # one number for chi-squared, two for F, and none for a normal statistic
    verification: Verification
    covariance: str = ""
    cautions: tuple[Caution, ...] = ()

    @property
    def p_value(self) -> float:
        if self.df is None:
            return float(two_sided_p(self.statistic, np.inf))
        if isinstance(self.df, tuple):
            return f_tail(self.statistic, *self.df)
        return f_tail(self.statistic / self.df, self.df, np.inf) if self.df else np.nan

    @property
    def distribution(self) -> str:
        if self.df is None:
            return "z"
        return f"F({self.df[0]}, {self.df[1]:.4g})" if isinstance(self.df, tuple) else f"chi2({self.df})"

    @property
    def outcome(self) -> str:
        """Such as "chi2(25) = 31.38, p = 0.1767"."""
        if np.isnan(self.statistic):
            return "withheld"
        return f"{self.distribution} = {self.statistic:.4g}, p = {self.p_value:.4g}"

    def tidy(self) -> pd.DataFrame:
        row = {"test": self.title, "distribution": self.distribution, "statistic": self.statistic}
        return pd.DataFrame([row | {"p_value": self.p_value}])

    def as_table(self) -> pd.DataFrame:
        return self.tidy().assign(
            verification=self.verification.status, cautions=" ".join(map(str, self.cautions))
        )

    def summary(self) -> Summary:
        facts = {
            "Null": self.null,
            "Test": self.outcome,
            "Covariance": self.covariance,
            "Verification": str(self.verification),
        }
        return lay_out(self.title, pd.DataFrame(), facts, [caution.text for caution in self.cautions])


def together(first: Verification, second: Verification) -> Verification:
    """Of a result that rests on two computations. It is verified only if both are."""
    if first.checks and second.checks:
        return Verification(first.checker, first.checks + second.checks)
    return max(first, second, key=lambda each: ("verified", "not verified", "failed").index(each.status))

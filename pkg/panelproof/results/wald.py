"""Joint tests of linear restrictions."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from panelproof.errors import EstimationError
from panelproof.results.cautions import Caution
from panelproof.results.distributions import critical_value, f_tail
from panelproof.results.summary import Summarised, Summary, lay_out


@dataclass(frozen=True, eq=False, repr=False)
class Test(Summarised):
    """A joint test. `statistic` is F; with infinite `df_denominator`, its p-value is that of `chi2`."""

    __test__ = False  # not a case for pytest to collect

    title: str
    restrictions: (
        pd.DataFrame
    )  # each left side less its right: estimate, std_error and, for a single one, its interval
    statistic: float
    df_numerator: int
    df_denominator: float
    covariance: str
    notes: tuple[str, ...] = ()
    cautions: tuple[Caution, ...] = ()  # the fit's, as far as they concern the terms tested

    @property
    def chi2(self) -> float:
        return self.statistic * self.df_numerator

    @property
    def p_value(self) -> float:
        return f_tail(self.statistic, self.df_numerator, self.df_denominator)

    def conf_int(self, level: float = 0.95) -> tuple[float, float]:
        """Of a single restriction: the interval of its left side less its right."""
        if self.df_numerator != 1:
            raise EstimationError("Only a single restriction has an interval. Test them one at a time.")
        estimate, error = self.restrictions[["estimate", "std_error"]].iloc[0]
        margin = float(critical_value(level, self.df_denominator)) * error
        return estimate - margin, estimate + margin

    def as_table(self) -> pd.DataFrame:
        row = (self.statistic, self.df_numerator, self.df_denominator, self.p_value)
        table = pd.DataFrame([row], columns=["statistic", "df_numerator", "df_denominator", "p_value"])
        return table.assign(cautions=" ".join(map(str, self.cautions)))

    def summary(self) -> Summary:
        result = f"F({self.df_numerator}, {self.df_denominator:.4g}) = {self.statistic:.4g}"
        if np.isinf(self.df_denominator):
            result = f"chi2({self.df_numerator}) = {self.chi2:.4g}"
        facts = {"Test": f"{result}, p = {self.p_value:.4g}", "Covariance": self.covariance}
        return lay_out(self.title, self.restrictions, facts, [*self.notes, *map(str, self.cautions)])


def wald_chi2(distances: np.ndarray, covariance: np.ndarray) -> float:
    """NaN where the covariance is singular. Correlations are used, so that units do not matter."""
    if not (np.diag(covariance) > 0).all():
        return np.nan
    errors = np.sqrt(np.diag(covariance))
    spectrum, axes = np.linalg.eigh(covariance / np.outer(errors, errors))
    if spectrum[0] < 1e-11 * spectrum[-1]:
        return np.nan
    return float(((axes.T @ (distances / errors)) ** 2 / spectrum).sum())


def refuse_singular(count: int) -> EstimationError:
    return EstimationError(
        f"The {count} restrictions have a singular covariance: one follows from the others, or there are "
        "too few clusters to test so many at once. Test fewer."
    )

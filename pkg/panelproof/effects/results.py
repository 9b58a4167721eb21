"""What the results of margins, means and their contrasts share."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.effects.comparing import RATIOS
from panelproof.effects.incidental import is_corrected
from panelproof.effects.plots import plot_effects
from panelproof.engines.python.sample import Sample
from panelproof.errors import OptionError, UnsupportedError, counted
from panelproof.estimators.common.fit import RegressionFit
from panelproof.estimators.feglm.fit import FeglmFit
from panelproof.formula.hypothesis import Hypothesis
from panelproof.formula.labels import Labeller, Naming
from panelproof.formula.model import spell_level
from panelproof.results.cautions import Caution
from panelproof.results.derived import Derived
from panelproof.results.described import computing
from panelproof.results.distributions import critical_value
from panelproof.results.estimates import Estimates
from panelproof.results.wald import Test

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SLOPE = "slope"
_LONG_PANEL = 100  # rows for each level of a fixed effect
_RANDOM_EFFECTS = {
    "population": "integrated out",
    "zero": "set to zero",
    "fitted": "set to each group's fitted values",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Effects(Derived):
    """Averages over a fit's rows, or comparisons of them."""

    source: RegressionFit
    grid: pd.DataFrame  # for each estimate, the values of the columns in `by` and `at`
    comparisons: tuple[tuple[str, str], ...]  # for each, the column that changes and how; none for means
    effect: str  # "difference", "ratio", "log_ratio", "elasticity", "semielasticity", or "" for means
    scale: str
    effects: str
    n_averaged: int
    method: str  # what was done, in a sentence

    # ---- Numbers ----

    @property
    def null_value(self) -> float:
        return 1.0 if self.effect == "ratio" else 0.0

    @property
    def statistic(self) -> pd.Series:
        """A ratio is tested against one, on the log scale."""
        if self.effect != "ratio":
            return super().statistic
        return (np.log(self.coef) * self.coef / self._testable_se).rename("statistic")

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        if self.draws is not None:
            return super().conf_int(level)
        margin = self._critical_values(level) * self._testable_se
        if self.effect == "ratio":
            factor = np.exp(margin / self.coef)
            return pd.DataFrame({"conf_low": self.coef / factor, "conf_high": self.coef * factor})
        return pd.DataFrame({"conf_low": self.coef - margin, "conf_high": self.coef + margin})

    def _critical_values(self, level: float) -> np.ndarray:
        return critical_value(level, self.df.to_numpy())

    def tidy(self, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """A row for each estimate, which ends with what was changed and the values of `by` and `at`.

        Args:
            level: The confidence level.
            exponentiate: For estimates on the log or the link's scale, give ratios.
        """
        if exponentiate and not self._is_logarithmic():
            raise OptionError(
                f"{self.title} are on no log scale, so they cannot be exponentiated. Use effect='ratio'."
            )
        table = super().tidy(level, exponentiate)
        if self.comparisons:
            table[["variable", "contrast"]] = list(self.comparisons)
        grid = self.grid.rename(columns={name: f"{name}_value" for name in table})
        return table.join(grid.reset_index(drop=True))

    def wald(self, hypothesis: Hypothesis | None = None, level: float = 0.95) -> Test:
        if self.effect == "ratio":
            raise UnsupportedError("Ratios are tested on the log scale. Ask for effect='log_ratio'.")
        return super().wald(hypothesis, level)

    def _is_logarithmic(self) -> bool:
        outcome = self.source.model.variables[self.source.model.response].expression
        if self.scale == "link" and self.source.link != "identity":
            return self.source.link in ("log", "logit", "cloglog")
        is_of_logs = outcome[:2] == ("apply", "log") and self.effect != "ratio"
        return is_of_logs or self.effect in ("log_ratio", "semielasticity")

    def _cautions(self) -> Iterator[Caution]:
        yield from super()._cautions()
        fit = self.source
        groups = max((effect.n for effect in Sample(fit.model, fit.used).effects()), default=0)
        is_biased = (
            fit.family == "binomial" and self.scale == "response" and not is_corrected(fit, self.scale)
        )
        if is_biased and fit.nobs < _LONG_PANEL * groups:
            yield Caution(
                "Each fixed effect is estimated from few rows. That biases average probabilities and their "
                "changes, and they are not corrected, since the fit was not."
            )
        if self.effects == "fitted" and self.draws is None:
            yield Caution("The groups' fitted effects are taken as known, so the errors are too small.")

    # ---- Plots and tables ----

    def plot(self, along: str | None = None, level: float = 0.95) -> "Figure":
        """The estimates with their intervals.

        Args:
            along: The column of `by` or `at` for the horizontal axis. By default the last that varies.
            level: The intervals' level.
        """
        return plot_effects(self, along, level)

    def figures(self) -> list[Any]:
        return [self.plot()]

    @property
    def ratio_name(self) -> str:
        if self.effect in RATIOS:
            return "risk ratio" if self.source.family == "binomial" else "ratio of means"
        return self.source.ratio_name if self.effect else "exponentiated mean"

    @property
    def term_groups(self) -> dict[str, list[str]]:
        """All of a variable's effects under its name."""
        groups: dict[str, list[str]] = {}
        for name, (variable, _) in zip(self.coef.index, self.comparisons, strict=False):
            groups.setdefault(variable, []).append(name)
        return groups or super().term_groups

    def term_labels(self, naming: Naming) -> dict[str, str]:
        labels = {}
        for at, name in enumerate(self.coef.index):
            where = ", ".join(self.setting_label(at, column, naming) for column in self.grid)
            what = self.comparison_label(at, naming)
            built = f"{what} ({where})" if what and where else what or where
            labels[name] = naming.labels.get(name, built) if name != what.partition(":")[0] else built
        return labels

    def column_label(self, column: str, naming: Naming) -> str:
        return Labeller(self.source.model, naming).labels.get(column) or column

    def value_label(self, column: str, value: Any, naming: Naming) -> str:
        known = Labeller(self.source.model, naming).value_labels.get(column, {})
        return {spell_level(code): text for code, text in known.items()}.get(
            spell_level(value), spell_level(value)
        )

    def setting_label(self, at: int, column: str, naming: Naming) -> str:
        value = self.value_label(column, self.grid[column].iloc[at], naming)
        return f"{self.column_label(column, naming)}: {value}"

    def comparison_label(self, at: int, naming: Naming) -> str:
        if not self.comparisons:
            return ""
        variable, contrast = self.comparisons[at]
        sides = " vs ".join(self.value_label(variable, side, naming) for side in contrast.split(" vs "))
        label = self.column_label(variable, naming)
        return label if sides in (SLOPE, "1 vs 0", "TRUE vs FALSE") else f"{label}: {sides}"

    # ---- Text ----

    def _heading(self) -> str:
        return f"{self.title}: {self.outcome_label(Naming())}"

    def _summary_table(self, level: float, exponentiate: bool) -> pd.DataFrame:
        table = super()._summary_table(level, exponentiate).iloc[:, :6].copy()
        if self.df.nunique() > 1:
            table.insert(3, "df", self.df)
        if self.estimator == "margins":
            table.insert(0, "contrast", [contrast for _, contrast in self.comparisons])
        return table

    def _summary_facts(self) -> dict[str, str]:
        return {
            "From": self.source._heading(),
            "Method": self.method,
            "Averaged over": self._rows_in_words(),
            "Bias": "corrected for the noise in the fixed effects"
            if is_corrected(self.source, self.scale)
            else "",
            "Scale": f"the {self.source.link} link's" if self.scale == "link" else "",
            "Random effects": _RANDOM_EFFECTS[self.effects] if self.source.random_keys else "",
            "Not determined": ", ".join(self.collinear),
        }

    def _checker(self) -> str:
        if "marginaleffects" in self.provenance.versions:
            return "marginaleffects and by panelproof's own R code"
        return "panelproof's own R code"

    def _inference_facts(self) -> dict[str, str]:
        checker = f"; the averages by {self._checker()}, from the fit's parameters"
        facts = Estimates._inference_facts(self)
        return facts | {"Verification": facts["Verification"] + (checker if self.verification.ok else "")}

    def _rows_in_words(self) -> str:
        fit = self.source
        words = f"the {counted(self.n_averaged, 'row')} that the fit used"
        if is_corrected(fit, self.scale):
            words = (
                f"{counted(self.n_averaged, 'row')}: those that the fit used, and those whose outcome the fixed "
                "effects predict perfectly, where every effect is zero"
            )
        elif self.n_averaged < fit.nobs:
            words += " and that have a subgroup"
        if fit.model.weights is not None or fit.model.failures is not None:
            words += ", with their weights" if fit.model.failures is None else ", weighted by their trials"
        if is_corrected(fit, self.scale):
            return words
        dropped = "; ".join(f"{count:,} {reason}" for reason, count in fit.dropped.items())
        return f"{words}, and not those that it dropped ({dropped})" if dropped else words

    def _derivation_sentences(self) -> Iterator[str]:
        yield self.method
        yield f"Averages are over {self._rows_in_words()}."
        if is_corrected(self.source, self.scale):
            yield "They are corrected for incidental-parameter bias (Fernández-Val and Weidner 2016)."
        if self.scale == "link":
            yield f"They are on the scale of the {self.source.link} link."
        if self.source.random_keys:
            yield f"The random effects were {_RANDOM_EFFECTS[self.effects]}."
        if self.effect == "ratio" and self.draws is None:
            yield "Ratios are tested against one, with tests and intervals on the log scale."

    def _inference_sentences(self) -> Iterator[str]:
        yield from super()._inference_sentences()
        is_curved = self.scale == "response" and self.source.link != "identity"
        if self.source.model.absorbed_groupings():
            fit = self.source
            is_widened = (
                is_corrected(fit, self.scale) and isinstance(fit, FeglmFit) and fit.request.is_default
            )
            left = ", and for the bias that the correction leaves" if is_widened else ""
            yield f"They allow for the estimation of the fixed effects{left}."
        elif self.source.random_keys and self.effects == "population" and is_curved and self.draws is None:
            yield "They include the uncertainty of the random effects' variances."

    def _computing_sentences(self) -> Iterator[str]:
        yield f"The fit was computed by {self.source.provenance.implementation}."
        if self.verification.ok:
            yield f"The averages were checked by {self._checker()}, from the fit's verified parameters."
        yield from computing(self.provenance, self.verification)

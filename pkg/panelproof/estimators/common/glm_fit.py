"""What the results of gee and glmm share, and how their engines run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from panelproof.data.frames import column
from panelproof.engines.python.sample import Sample
from panelproof.errors import FormulaError, OptionError, check_choice
from panelproof.estimators.common.anova import type_three
from panelproof.estimators.common.checking import Checked
from panelproof.estimators.common.empty_levels import levels_without_events
from panelproof.estimators.common.fit import RegressionFit
from panelproof.estimators.common.in_python.problem import outcome_and_weights
from panelproof.estimators.common.records import Design
from panelproof.formula.model import BoundModel, spell_level
from panelproof.formula.spec import Spec
from panelproof.results.cautions import Caution
from panelproof.results.families import family_named
from panelproof.results.fit import coefficient_fields
from panelproof.results.verification import Provenance

_PEOPLE = ("Gaussian", "Poisson")
_OTHER_NAMES = {"normal": "gaussian", "bernoulli": "binomial"} | dict.fromkeys(
    ("nb", "negbin", "nbinom", "nbinom2", "negativebinomial", "negbinomial"), "negative_binomial"
)


class SelectedFormula(str):
    """A formula whose terms the lasso chose, so that a fit to the same units can withhold its tests."""

    units: pd.Series | None = None  # that chose them, named by their column; a saved formula has none

    def __add__(self, more: str) -> "SelectedFormula":
        longer = SelectedFormula(str(self) + more)
        longer.units = self.units
        return longer


def is_after_selection(formula: str, model: BoundModel) -> bool:
    """Whether the lasso chose the formula on any of the model's units."""
    if not isinstance(formula, SelectedFormula):
        return False
    frame = model.source.frame
    if formula.units is None or formula.units.name not in frame:
        return True
    own = column(frame, str(formula.units.name))[Sample(model).used].drop_duplicates()
    return not set(map(spell_level, formula.units)).isdisjoint(map(spell_level, own))


def choose_family(family: str, choices: Sequence[str], spec: Spec) -> str:
    spelt = "".join(filter(str.isalnum, str(family).lower()))
    family = check_choice("family", _OTHER_NAMES.get(spelt, family), choices)
    if spec.failures and family != "binomial":
        raise FormulaError("cbind(successes, failures) needs family='binomial'.")
    return family


def provenance_of(checked: Checked[Any], engine: str, package: str) -> Provenance:
    versions = checked.answer.design.versions | (checked.other.design.versions if checked.other else {})
    return Provenance(engine, package if engine == "r" else "the Python engine", versions)


def common_fields(
    model: BoundModel, checked: Checked[Any], engine: str, package: str, df: float | np.ndarray
) -> dict[str, Any]:
    """The fields of `Fit` that come straight from the engines' answers."""
    estimate = checked.answer
    design: Design = estimate.design
    return {
        **coefficient_fields(model, design.keys, estimate.coef, (estimate.vcov + estimate.vcov.T) / 2, df),
        "used": design.used,
        "dropped": design.dropped,
        "collinear": tuple(map(model.column_name, design.collinear)),
        "verification": checked.verification,
        "provenance": provenance_of(checked, engine, package),
        "selection_voids_tests": True,
    }


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GlmFit(RegressionFit):
    """A fit whose family and link the user chooses."""

    after_selection: bool  # `lasso_select` chose the formula, on some of the same units
    selection_voids_tests: bool = False  # a fit that was saved with such tests keeps them

    @property
    def fitted(self) -> pd.Series:
        """On the outcome's scale (a share, where there are trials), indexed as the rows used."""
        return self.predict().rename("fitted")

    @property
    def residuals(self) -> pd.Series:
        """The outcome less its fitted value."""
        return (outcome_and_weights(Sample(self.model, self.used))[0] - self.fitted).rename("residual")

    def tidy(self, level: float = 0.95, exponentiate: bool = False) -> pd.DataFrame:
        """A row for each term.

        Args:
            level: The confidence level.
            exponentiate: Give rate, odds or hazard ratios. The standard error stays on the link's scale.
        """
        if exponentiate and self.link in ("probit", "inverse"):
            raise OptionError(
                f"Under the {self.link} link an exponentiated coefficient is no ratio. Use the logit or log link."
            )
        return super().tidy(level, exponentiate)

    def rank_terms(
        self, groups: dict[str, Sequence[str]] | None = None, top: int | None = None
    ) -> pd.DataFrame:
        """The terms by their type III Wald statistic, largest first: `term, chi2, df, p_value`.

        All of a factor's dummies are tested together. A term with more coefficients than the clusters can
        test at once gets NaN, and comes last.

        Args:
            groups: Names for sets of terms or coefficients to test as one, such as {"age": ["age", "I(age^2)"]}.
            top: Keep only this many.
        """
        if top is not None and not (isinstance(top, int | np.integer) and top > 0):
            raise OptionError(f"top={top!r} must be a whole number above zero.")
        names = self.coef.index
        members = {
            label: np.flatnonzero(
                self.restrictions([terms] if isinstance(terms, str) else terms)[0].any(axis=0)
            )
            for label, terms in (groups or {}).items()
        }
        taken = {at for at, key in enumerate(self.keys) if not key}.union(*members.values())
        for term, columns in self.term_groups.items():
            if rest := [at for at in names.get_indexer(columns) if at not in taken]:
                members[term] = np.union1d(members.get(term, rest), rest)
        # After selection the statistics still rank the terms, though they test nothing.
        table = type_three(replace(self, after_selection=False), members)
        table = table.rename(columns={"df_numerator": "df"})[["term", "chi2", "df", "p_value"]]
        if self.after_selection and self.selection_voids_tests:
            table["p_value"] = np.nan
        return table.sort_values("chi2", ascending=False, kind="stable", ignore_index=True)[:top]

    def _cautions(self) -> Iterator[Caution]:
        if self.after_selection:
            yield Caution(
                "The lasso chose the terms on these same units, so they have no valid test or interval. "
                "Select on some units, and fit on the others.",
                tuple(self.coef.index),
                withholds_tests=self.selection_voids_tests,
            )
        yield from levels_without_events(self)

    def _in_family(self, method: str) -> str:
        name = family_named(self.family).title
        return (
            f"{method}, in the {name if name in _PEOPLE else name.lower()} family with the {self.link} link"
        )

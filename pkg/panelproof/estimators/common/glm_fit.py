"""What the results of gee and glmm share, and how their engines run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from panelproof.engines.python.sample import Sample
from panelproof.errors import FormulaError, OptionError, check_choice
from panelproof.estimators.common.anova import type_three
from panelproof.estimators.common.checking import Checked
from panelproof.estimators.common.empty_levels import levels_without_events
from panelproof.estimators.common.fit import RegressionFit
from panelproof.estimators.common.in_python.problem import outcome_and_weights
from panelproof.estimators.common.records import Design
from panelproof.formula.model import BoundModel
from panelproof.formula.spec import Spec
from panelproof.results.cautions import Caution
from panelproof.results.families import family_named
from panelproof.results.fit import coefficient_fields
from panelproof.results.verification import Provenance

AFTER_SELECTION = (
    "The lasso chose these terms. P-values and intervals fitted to the same data ignore that search, "
    "so they are optimistic."
)
_PEOPLE = ("Gaussian", "Poisson")
_OTHER_NAMES = {"normal": "gaussian", "bernoulli": "binomial"} | dict.fromkeys(
    ("nb", "negbin", "nbinom", "nbinom2", "negativebinomial", "negbinomial"), "negative_binomial"
)


class SelectedFormula(str):
    """A formula whose terms the lasso chose, so that a fit of it can say so."""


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
    }


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GlmFit(RegressionFit):
    """A fit whose family and link the user chooses."""

    after_selection: bool  # the formula came from `lasso_select`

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
        table = type_three(self, members).rename(columns={"df_numerator": "df"})[
            ["term", "chi2", "df", "p_value"]
        ]
        return table.sort_values("chi2", ascending=False, kind="stable", ignore_index=True)[:top]

    def _cautions(self) -> Iterator[Caution]:
        if self.after_selection:
            yield Caution(AFTER_SELECTION)
        yield from levels_without_events(self)

    def _in_family(self, method: str) -> str:
        name = family_named(self.family).title
        return (
            f"{method}, in the {name if name in _PEOPLE else name.lower()} family with the {self.link} link"
        )

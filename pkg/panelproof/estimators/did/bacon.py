"""The two-way fixed effects coefficient, as a weighted mean of two-by-two comparisons."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from panelproof.engines.python.design import fill_columns, plan_columns
from panelproof.engines.python.sample import Sample
from panelproof.errors import DataError, EstimationError, FormulaError
from panelproof.estimators.common.checking import check_engine, run_checked
from panelproof.estimators.common.checks import close, same_reading
from panelproof.estimators.did import describe, in_r
from panelproof.estimators.did.in_python.bacon import decompose
from panelproof.estimators.did.plots import plot_comparisons
from panelproof.estimators.did.records import Decomposition
from panelproof.estimators.did.timing import Layout, from_indicator, require_panel
from panelproof.formula.binding import bind, check_parts
from panelproof.formula.labels import Naming
from panelproof.formula.spec import parse_formula
from panelproof.preparing import Prepared, in_two_steps
from panelproof.results.cautions import Caution
from panelproof.results.derived import Combinable
from panelproof.results.estimates import estimate_fields
from panelproof.results.verification import Check, Provenance

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_AGAINST_TREATED = ("later against earlier", "against always treated")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Bacon(Combinable):
    """The result of `bacon`. Its one coefficient is that of two-way fixed effects."""

    works: ClassVar[Mapping[str, str]] = describe.WORKS

    formula: str
    outcome: str
    n_rows: int
    comparisons: pd.DataFrame  # treated, control, kind, estimate and weight

    @property
    def nobs(self) -> int:
        return self.n_rows

    def by_kind(self) -> pd.DataFrame:
        """The total weight and the mean estimate of each kind of comparison."""
        pairs = self.comparisons
        sums = (
            pairs.assign(estimate=pairs["estimate"] * pairs["weight"])
            .groupby("kind")[["estimate", "weight"]]
            .sum()
        )
        return sums.assign(estimate=sums["estimate"] / sums["weight"])

    def plot(self) -> "Figure":
        """Each comparison's estimate against its weight."""
        return plot_comparisons(self.comparisons, self.coef.iloc[0])

    def figures(self) -> list[Any]:
        return [self.plot()]

    def outcome_label(self, naming: Naming) -> str:
        return naming.labels.get(self.outcome, self.outcome)

    def as_data(self) -> dict[str, Any]:
        return {"formula": self.formula} | super().as_data() | {"comparisons": self.comparisons}

    def _heading(self) -> str:
        return f"{self.title}: {self.formula}"

    def _summary_facts(self) -> dict[str, str]:
        return super()._summary_facts() | {
            str(kind).capitalize(): f"weight {weight:.3f}, mean estimate {estimate:.4g}"
            for kind, estimate, weight in self.by_kind().itertuples()
        }

    def _cautions(self) -> Iterator[Caution]:
        if weight := self.comparisons["weight"][self.comparisons["kind"].isin(_AGAINST_TREATED)].sum():
            yield Caution(
                f"Comparisons with units that are already treated have {weight:.1%} of the weight, and are biased "
                "if effects change over time. pp.did avoids them."
            )

    def _design_sentences(self) -> Iterator[str]:
        yield (
            f"We decomposed the two-way fixed effects coefficient of {self.formula} into "
            f"{len(self.comparisons):,} two-by-two comparisons (Goodman-Bacon 2021), on {self.nobs:,} observations."
        )


@in_two_steps
def bacon(formula: str, data: Any, *, engine: str = "r", verify: bool = True) -> Prepared[Bacon]:
    """Goodman-Bacon's decomposition of the two-way fixed effects coefficient.

    Args:
        formula: "y ~ d", where d is 1 from a unit's first treated period on, and otherwise 0.
        data: A balanced `Panel`.
        engine: "r" or "python": which gives the answer.
        verify: Whether the other engine checks it.
    """
    engine, spec = check_engine(engine, verify), parse_formula(formula)
    check_parts(spec, "bacon")
    layout = Layout(panel := require_panel(data, "bacon"))
    sample = Sample(model := bind(spec, panel))
    keys = plan_columns(sample, model.regressors, absorbed_intercept=True)
    if len(keys) != 1:
        raise FormulaError(
            "bacon takes the outcome and one treatment of 0 and 1, as in 'y ~ d', and no covariates."
        )
    if sample.n < np.prod(layout.shape):
        gaps = layout.name_units(layout.spread(sample.used, False).sum(axis=0) < layout.shape[0])
        raise DataError(
            f"The decomposition holds only on a balanced panel, and rows or values are missing in {gaps}. "
            "Keep the units or the periods that are complete."
        )
    term = model.column_name(keys[0])
    onsets = from_indicator(layout, pd.Series(fill_columns(sample, keys)[:, 0], name=term, copy=False)).onsets
    starts, periods = np.searchsorted(layout.periods, onsets), len(layout.periods)
    if np.ptp(starts) == 0 or not ((starts > 0) & (starts < periods)).any():
        raise EstimationError(
            f"There is nothing to compare: {term} must start at different times in different units."
        )
    outcome = layout.spread(sample.values(model.response), 0)

    def work() -> Bacon:
        found, other, verification = run_checked(
            engine,
            verify,
            in_r=partial(in_r.decompose, outcome, starts),
            in_python=partial(decompose, outcome, starts),
            compare=lambda r, python: [
                same_reading(model),
                *_compare(float(np.ptp(outcome)) or 1.0, r, python),
            ],
        )
        credit = (
            "fixest, with the comparisons by panelproof's R code" if engine == "r" else "the Python engine"
        )
        return Bacon(
            **estimate_fields([term], [found.coefficient], [[found.variance]], len(starts) - 1),
            estimator="bacon",
            title="Goodman-Bacon decomposition",
            covariance=f"clustered by {panel.unit} ({len(starts):,}), CR1",
            verification=verification,
            provenance=Provenance(engine, credit, found.versions | (other.versions if other else {})),
            formula=spec.text,
            outcome=model.variables[model.response].label,
            n_rows=sample.n,
            comparisons=_table(found, layout),
        )

    return work


def _table(found: Decomposition, layout: Layout) -> pd.DataFrame:
    names = np.array(["always", *map(layout.name_time, layout.periods[1:]), "never"])
    kinds = np.select(
        [found.control == len(layout.periods), found.control == 0, found.control > found.treated],
        ["against never treated", "against always treated", "earlier against later"],
        "later against earlier",
    )
    cohorts = {"treated": names[found.treated], "control": names[found.control], "kind": kinds}
    return pd.DataFrame(cohorts | {"estimate": found.estimates, "weight": found.weights})


def _compare(spread: float, in_r: Decomposition, in_python: Decomposition) -> list[Check]:
    error = max(np.sqrt(in_python.variance), 1e-8 * spread)
    return [
        close("coefficient", in_r.coefficient, in_python.coefficient, error),
        close("variance", in_r.variance, in_python.variance, error**2),
        close("comparisons", in_r.estimates, in_python.estimates, error),
        close("weights", in_r.weights, in_python.weights),
        close("their weighted mean", in_r.coefficient, in_python.estimates @ in_python.weights, error),
    ]

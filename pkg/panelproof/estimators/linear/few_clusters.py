"""How much the clusters really say, and how much any one of them decides."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from panelproof.engines.python.sample import Sample
from panelproof.errors import EstimationError, LimitError, OptionError, UnsupportedError, listing
from panelproof.estimators.common.checks import close
from panelproof.estimators.common.prediction import group_labels
from panelproof.estimators.linear.bootstrap import wild_bootstrap
from panelproof.estimators.linear.checks import natural_errors
from panelproof.estimators.linear.records import CovarianceRequest, Influence
from panelproof.results.summary import Summarised, Summary, lay_out
from panelproof.results.verification import Check, Verification

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from panelproof.estimators.linear.fit import LinearFit

FEW_CLUSTERS = 50
FEW_EFFECTIVE_CLUSTERS = 25


def effective_clusters(fit: "LinearFit") -> pd.Series:
    fit.fewest_clusters()
    checked = fit.ask(
        lambda on: on.effective_clusters(), lambda r, python: [close("effective clusters", r, python)]
    )
    return pd.Series(checked.answer, index=fit.coef.index, name="effective_clusters")


def second_opinion(fit: "LinearFit") -> tuple[pd.DataFrame, str]:
    """The columns that a summary adds when the clusters are few or unequal, and what they are."""
    columns, terms = pd.DataFrame(index=fit.coef.index), fit.testable_terms
    if fit.n_clusters is None or not terms:
        return columns, ""
    effective = fit.effective_clusters[terms]
    if fit.n_clusters >= FEW_CLUSTERS and effective.min() >= FEW_EFFECTIVE_CLUSTERS:
        return columns, ""
    grouping = fit.fewest_clusters()
    columns["effective_clusters"] = effective
    fact = f"of {fit.n_clusters:,} by {grouping.label}, as few as {effective.min():.1f} are effective"
    if fit.conventional or fit.weak or fit.request.kind in ("CR2", "CR3"):
        return columns, fact
    try:
        jackknife = fit.refit(
            fit.model.with_only_cluster(grouping), CovarianceRequest("CR3", fit.request.ssc)
        )
    except LimitError:
        return _bootstrap_opinion(fit, columns, fact)
    columns["p_CR3"] = jackknife.pvalue[terms]
    return columns, f"{fact}; p_CR3 is the jackknife's p-value"


def _bootstrap_opinion(fit: "LinearFit", columns: pd.DataFrame, fact: str) -> tuple[pd.DataFrame, str]:
    try:
        columns["p_bootstrap"] = wild_bootstrap(fit, reps=999, conf_int=False).p_value
    except (UnsupportedError, LimitError, EstimationError):
        return columns, f"{fact}; neither CR3 nor the bootstrap can be computed for this fit"
    return columns, f"{fact}; p_bootstrap is the wild cluster bootstrap's, from 999 draws"


@dataclass(frozen=True, eq=False, repr=False)
class ClusterInfluence(Summarised):
    """Leave-one-cluster-out estimates: exact for least squares, and one step from the fit for IV and Poisson."""

    estimates: pd.DataFrame  # a row for each cluster left out, a column for each term
    clusters: pd.DataFrame  # each cluster's rows, and its share of the leverage
    coef: pd.Series
    se: pd.Series
    verification: Verification

    @property
    def table(self) -> pd.DataFrame:
        """For each term, its range and the cluster that moves it most."""
        changes = self.estimates - self.coef
        return pd.DataFrame(
            {
                "estimate": self.coef,
                "lowest": self.estimates.min(),
                "highest": self.estimates.max(),
                "most_influential": changes.abs().idxmax(),
                "change_in_se": changes.abs().max() / self.se,
                "sign_flips": (np.sign(self.estimates) != np.sign(self.coef)).sum(),
            }
        )

    def summary(self) -> Summary:
        title = f"Leaving out each of {len(self.estimates):,} clusters ({self.estimates.index.name})"
        return lay_out(title, self.table, {"Verification": str(self.verification)})

    def as_table(self) -> pd.DataFrame:
        return self.table

    def figures(self) -> list["Figure"]:
        return [self.plot()]

    def plot(self, terms: str | list[str] | None = None) -> "Figure":
        """The estimates without each cluster, for the given terms or the first six."""
        from panelproof.estimators.linear.plots import plot_influence

        chosen = [terms] if isinstance(terms, str) else terms or list(self.coef.index[:6])
        if unknown := [term for term in chosen if term not in self.coef.index]:
            raise OptionError(
                f"The fit has no term {listing(unknown)}. Choose from {listing(self.coef.index, 20)}."
            )
        return plot_influence(self.estimates[chosen], self.coef, self.se)


def influence(fit: "LinearFit") -> ClusterInfluence:
    grouping, sample = fit.fewest_clusters(), Sample(fit.model, fit.used)
    scale = np.maximum(fit.se.to_numpy(), 1e-3 * natural_errors(fit.estimate))

    def compare(r: Influence, python: Influence) -> list[Check]:
        return [
            close("changes", r.changes, python.changes, scale),
            close("leverage", r.leverage, python.leverage, 1),
        ]

    answer, _, verification = fit.ask(lambda on: on.influence(), compare)
    labels = group_labels(sample, grouping)
    return ClusterInfluence(
        pd.DataFrame(fit.coef.to_numpy() + answer.changes, index=labels, columns=fit.coef.index),
        pd.DataFrame({"rows": sample.groups(grouping).sizes, "leverage": answer.leverage}, index=labels),
        fit.coef,
        fit.se,
        verification,
    )

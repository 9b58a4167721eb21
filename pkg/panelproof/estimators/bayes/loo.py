"""Leave-one-out cross-validation of a posterior."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from panelproof.errors import OptionError, counted, listing, warn, whole
from panelproof.estimators.bayes.in_python.problem import Draws, Problem
from panelproof.estimators.bayes.in_python.sampling import sample
from panelproof.estimators.bayes.in_python.scaling import Scaling
from panelproof.estimators.bayes.priors import choose_priors
from panelproof.progress import progress_bar
from panelproof.results.summary import Summarised, Summary, lay_out

if TYPE_CHECKING:
    from panelproof.estimators.bayes.fit import Posterior


def _total(values: pd.Series) -> tuple[float, float]:
    return float(values.sum(skipna=False)), float(np.sqrt(len(values) * values.var(ddof=0, skipna=False)))


@dataclass(frozen=True, eq=False, repr=False)
class Loo(Summarised):
    """How well each row is predicted from all the others. Higher `elpd` is better."""

    formula: str
    discrete: bool
    pointwise: (
        pd.DataFrame
    )  # observed, elpd, p_loo, pareto_k, integrated and refitted, indexed as the rows used
    largest_good_k: float

    @property
    def elpd(self) -> float:
        """The expected log predictive density, summed over the rows."""
        return _total(self.pointwise["elpd"])[0]

    @property
    def se(self) -> float:
        return _total(self.pointwise["elpd"])[1]

    @property
    def p_loo(self) -> float:
        """The effective number of parameters."""
        return _total(self.pointwise["p_loo"])[0]

    @property
    def unreliable(self) -> pd.Index:
        """The rows whose Pareto k is too high, and that no refit has scored."""
        return self.pointwise.index[~(self.pointwise["pareto_k"] <= self.largest_good_k) & ~self._refitted]

    @property
    def _refitted(self) -> np.ndarray:
        return self.pointwise.reindex(columns=["refitted"], fill_value=False)["refitted"].to_numpy()

    def difference(self, against: "Loo") -> pd.Series:
        """This model's `elpd` less another's on the same rows, with the standard error of that difference."""
        ours, theirs = self.pointwise, against.pointwise
        if not ours.index.equals(theirs.index):
            ours, theirs = ours.sort_index(kind="stable"), theirs.sort_index(kind="stable")
        if not ours["observed"].equals(theirs["observed"]):
            raise OptionError(
                f"The models were fitted on different rows or outcomes ({len(ours):,} and {len(theirs):,} rows), "
                "so their scores do not compare. Fit both on the same rows, with the outcome on one scale."
            )
        if self.discrete != against.discrete:
            raise OptionError("A Gaussian model's density does not compare with the probability of a count.")
        return pd.Series(_total(ours["elpd"] - theirs["elpd"]), index=["elpd_difference", "std_error"])

    def summary(self) -> Summary:
        table = pd.DataFrame(
            [_total(self.pointwise[name]) for name in ("elpd", "p_loo")],
            index=["elpd", "p_loo"],
            columns=["estimate", "std_error"],
        )
        facts = {
            "Rows": f"{len(self.pointwise):,}",
            "Pareto k": f"above {self.largest_good_k:.2f}, with no refit, in {counted(len(self.unreliable), 'row')}",
            "Refitted": f"without each of {counted(int(self._refitted.sum()), 'row')}",
            "Integrated": f"the group's effect, for {counted(int(self.pointwise['integrated'].sum()), 'row')}",
        }
        note = (
            "Each row is predicted from all the others, its own unit's later rows among them. "
            "To score forecasts or new units, use compare()."
        )
        return lay_out(f"Leave-one-out: {self.formula}", table, facts, [note])


def _sample_again(post: "Posterior", problem: Problem) -> Draws:
    scaling = Scaling(problem)
    own = post.priors.loc[post.priors["source"] == "user", "prior"].to_dict()
    return sample(scaling, choose_priors(post.layout, scaling, own)[0], post.settings, -1).draws


def leave_one_out(post: "Posterior", refits: int) -> Loo:
    from panelproof.estimators.bayes.in_python.leave_one_out import (
        largest_good_k,
        refitted_density,
        row_densities,
    )

    n_draws, refits = len(post.draws), whole("refits", refits, 0)
    efficiency = min(1.0, float(post.diagnostics["ess_bulk"].median()) / n_draws)
    with progress_bar("Leaving rows out", post.nobs, "row") as bar:
        found = row_densities(post.problem, post.run.draws, post.settings.chains, efficiency, bar.update)
    failed = ~(found.pareto_k <= largest_good_k(n_draws))
    found.left_out[failed] = np.nan
    for row in np.flatnonzero(failed).tolist() if failed.sum() <= refits else ():
        found.left_out[row] = refitted_density(
            post.problem, post.run.draws, row, partial(_sample_again, post), post.generator(None)
        )
    columns = {
        "observed": post.problem.outcome,
        "elpd": found.left_out,
        "p_loo": found.in_sample - found.left_out,
        "pareto_k": found.pareto_k,
        "integrated": found.integrated,
        "refitted": failed & ~np.isnan(found.left_out),
    }
    pointwise = pd.DataFrame(columns, index=post.row_index)
    loo = Loo(post.formula, post.problem.distribution.is_discrete, pointwise, largest_good_k(n_draws))
    if len(bad := loo.unreliable):
        wider = post.problem.distribution.if_overdispersed
        remedy = f'family="{wider}"' if wider else "fewer random effects"
        if len(bad) > refits:
            remedy += f". loo(refits={len(bad)}) samples again without each"
        warn(
            f"Leave-one-out is unreliable for {counted(len(bad), 'row')} ({listing(bad, 4)}): Pareto k is above "
            f"{loo.largest_good_k:.2f}, so they have no elpd, and nor has the total. Look for outliers there, "
            f"or try {remedy}."
        )
    return loo

"""Posterior predictive checks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.errors import OptionError, listing
from panelproof.estimators.bayes.in_python import predictive
from panelproof.estimators.bayes.in_python.likelihood import variance
from panelproof.estimators.bayes.in_python.problem import linear_predictor
from panelproof.estimators.bayes.plots import plot_check
from panelproof.progress import progress_bar
from panelproof.results.summary import Summarised, Summary, lay_out

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from panelproof.estimators.bayes.fit import Posterior

Statistic = Callable[[np.ndarray], Any]
_SURPRISING = 0.01
_MOST_BINS = 40
_HINTS = {
    "share of zeros": "the family cannot produce this many zeros, or this few",
    "dispersion": "the outcome's spread around its mean is not the family's; counts may need the negative binomial",
    "serial correlation": "a unit's errors are correlated over time; try a random slope on time, or a lag",
    "spread of unit means": "units differ in a way that the model lacks; try a random intercept",
}


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck(Summarised):
    """The data beside data sets that the posterior simulates for the same rows and groups."""

    formula: str
    outcome: str
    table: pd.DataFrame  # observed, simulated, low, high and p_value, for each statistic
    observed: pd.DataFrame  # each statistic of the data, for each draw: those of residuals vary with it
    simulated: pd.DataFrame
    histogram: pd.DataFrame  # left, right, observed, low, median and high shares of rows, for each bin

    @property
    def surprising(self) -> list[str]:
        """The statistics with a two-sided p-value under 0.01."""
        return list(self.table.index[self.table["p_value"] < _SURPRISING])

    @property
    def ok(self) -> bool:
        return not self.surprising

    def plot(self) -> "Figure":
        """The outcome's distribution and each statistic, observed against simulated."""
        return plot_check(self.outcome, self.histogram, self.table, self.simulated, self.surprising)

    def summary(self) -> Summary:
        facts = {
            "Simulations": f"{len(self.simulated):,}; low to high holds 95% of them",
            "Not reproduced": listing(self.surprising, 20) or "nothing, at p < 0.01",
        }
        explained = [name for name in self.surprising if name in _HINTS]
        # Errors that are too large also look correlated, since the group's effect chases each of them.
        explained = [
            name for name in explained if name != "serial correlation" or "dispersion" not in explained
        ]
        notes = [f"{name.capitalize()}: {_HINTS[name]}." for name in explained]
        return lay_out(f"Posterior predictive check: {self.formula}", self.table, facts, notes)


def _is_binary(post: "Posterior") -> bool:
    return post.problem.distribution.has_trials and post.problem.trials.max() <= 1


def _of_outcomes(post: "Posterior") -> dict[str, Statistic]:
    found: dict[str, Statistic] = {"mean": np.mean}
    if not _is_binary(post):
        found |= {"sd": np.std, "maximum": np.max}
        if not post.problem.distribution.is_discrete or post.problem.outcome.min() > 5:
            found["minimum"] = np.min
        else:
            found["share of zeros"] = lambda y: np.mean(y == 0)
    if post.model.unit_codes is not None:
        _, units, sizes = np.unique(post.model.unit_codes[post.used], return_inverse=True, return_counts=True)
        found["spread of unit means"] = lambda y: np.std(np.bincount(units, y) / sizes)
    return found


def _of_residuals(post: "Posterior") -> dict[str, Statistic]:
    found: dict[str, Statistic] = {}
    if post.problem.distribution.is_discrete and not _is_binary(post):
        found["dispersion"] = lambda residuals: np.mean(residuals**2)
    if post.model.unit_codes is not None and post.model.periods is not None:
        units, periods = post.model.unit_codes[post.used], post.model.periods[post.used]
        order = np.lexsort([periods, units])
        adjacent = (np.diff(units[order]) == 0) & (np.diff(periods[order]) == 1)
        earlier, later = order[:-1][adjacent], order[1:][adjacent]
        if len(later) > 2:
            found["serial correlation"] = lambda r: np.mean(r[earlier] * r[later]) / np.mean(r**2)
    return found


def _bin_edges(post: "Posterior") -> np.ndarray:
    outcome = post.problem.outcome
    if not post.problem.distribution.is_discrete:
        margin = 0.1 * np.ptp(outcome)
        return np.linspace(outcome.min() - margin, outcome.max() + margin, _MOST_BINS + 1)
    top = max(1.0, np.quantile(outcome, 0.99, method="higher"))
    width = np.ceil((top + 1) / _MOST_BINS)
    return np.arange(0, top + width + 1, width) - 0.5


def check(
    post: "Posterior", statistics: Mapping[str, Statistic] | None, reps: int, rng: np.random.Generator
) -> PredictiveCheck:
    statistics = {} if statistics is None else statistics
    if not isinstance(statistics, Mapping) or not all(map(callable, statistics.values())):
        raise OptionError(
            'statistics= takes functions of the outcome by name, such as {"median": np.median}.'
        )
    problem, edges = post.problem, _bin_edges(post)
    of_outcomes, of_residuals = _of_outcomes(post) | dict(statistics), _of_residuals(post)
    chosen = post.evenly_spaced(reps)
    observed, simulated, shares = [], [], []
    own = {name: float(statistic(problem.outcome.copy())) for name, statistic in of_outcomes.items()}
    with progress_bar("Simulating", len(chosen), "draw") as bar:
        for batch in np.array_split(chosen, min(len(chosen), 1 + len(chosen) * post.nobs // 2**22)):
            draws = post.run.draws.take(batch)
            linear = linear_predictor(problem, draws)
            means = problem.trials * problem.distribution.link().invert(linear)
            sds = np.sqrt(variance(problem, linear, draws.dispersion[:, None]) + 1e-300)
            for y, mean, sd in zip(predictive.outcomes(problem, draws, rng), means, sds, strict=True):
                shares.append(np.histogram(y, edges)[0] / len(y))
                observed.append(
                    own | {name: f((problem.outcome - mean) / sd) for name, f in of_residuals.items()}
                )
                residuals = {name: f((y - mean) / sd) for name, f in of_residuals.items()}
                simulated.append({name: float(f(y)) for name, f in of_outcomes.items()} | residuals)
            bar.update(len(batch))
    data, model = pd.DataFrame(observed), pd.DataFrame(simulated)
    tails = np.minimum((model >= data).sum(), (model <= data).sum())
    table = pd.DataFrame(
        {
            "observed": data.median(),
            "simulated": model.median(),
            "low": model.quantile(0.025),
            "high": model.quantile(0.975),
            "p_value": np.minimum(1, 2 * (tails + 1) / (len(model) + 1)).where((data + model).notna().all()),
        }
    ).rename_axis("statistic")
    histogram = pd.DataFrame(
        np.quantile(shares, [0.025, 0.5, 0.975], axis=0).T, columns=["low", "median", "high"]
    )
    histogram = histogram.assign(
        left=edges[:-1], right=edges[1:], observed=np.histogram(problem.outcome, edges)[0] / post.nobs
    )
    outcome = post.model.variables[post.model.response].label
    return PredictiveCheck(post.formula, outcome, table, data, model, histogram)

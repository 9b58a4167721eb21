"""The result of bayes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd

from panelproof.errors import UnsupportedError, check_level, counted, whole
from panelproof.estimators.bayes import effects as posterior_effects
from panelproof.estimators.bayes import loo as posterior_loo
from panelproof.estimators.bayes import modes as posterior_modes
from panelproof.estimators.bayes import prediction as posterior_prediction
from panelproof.estimators.bayes import predictive_checks as posterior_checks
from panelproof.estimators.bayes.in_python.problem import Problem
from panelproof.estimators.bayes.in_python.sampling import Run, Settings
from panelproof.estimators.bayes.layout import Layout
from panelproof.estimators.bayes.plots import plot_shrinkage
from panelproof.estimators.common.integration import integrated_mean
from panelproof.estimators.common.multilevel_fit import MultilevelFit
from panelproof.estimators.common.prediction import Params, Request, Rows, predict
from panelproof.formula.model import ColumnKey
from panelproof.results.cautions import Caution
from panelproof.results.script import Script
from panelproof.results.summary import Summary, lay_out

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PRIORS_SHOWN = 12


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Posterior(MultilevelFit):
    """Draws from a posterior. `coef`, `se` and `vcov` are their mean, standard deviation and covariance."""

    layout: Layout
    settings: Settings  # draws, tune, chains, target_accept and seed
    run: Run
    draws: pd.DataFrame  # a row for each draw, chain after chain, and a column for each parameter
    priors: pd.DataFrame  # prior, source and note, for each parameter
    diagnostics: pd.DataFrame  # r_hat, ess_bulk and ess_tail
    problems: tuple[str, ...]  # the warnings that the diagnostics gave

    @property
    def converged(self) -> bool:
        """Whether R-hat, the effective sample sizes and the divergences all pass."""
        return not self.problems

    @property
    def divergences(self) -> int:
        return int(self.run.statistics["diverging"].sum())

    @property
    def modes(self) -> pd.DataFrame:
        """The parameters at each mode, indexed by its share of the posterior. Empty if there is only one."""
        return posterior_modes.table(self)

    @cached_property
    def idata(self) -> Any:
        """For ArviZ: posterior, sample_stats, observed_data, log_likelihood and posterior_predictive."""
        from panelproof.estimators.bayes.idata import to_idata

        return to_idata(self)

    @property
    def pvalue(self) -> pd.Series:
        """Twice the posterior probability of the less likely sign. Its floor is 2 / (draws + 1)."""
        coef = self.run.draws.coef
        rarer = np.minimum((coef > 0).sum(axis=0), (coef < 0).sum(axis=0))
        return self._series(np.minimum(1, 2 * (rarer + 1) / (len(coef) + 1)), "p_value").mask(
            self._untestable
        )

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        """Equal-tailed credible intervals."""
        draws = np.where(self._untestable, np.nan, self.run.draws.coef)
        return pd.DataFrame(posterior_effects.credible_interval(draws, level), index=self.coef.index)

    def variance_components(self, level: float = 0.95) -> pd.DataFrame:
        """The columns of glmm's table, as posterior medians, and the interval of `sd_or_correlation`."""
        return posterior_effects.variance_components(self, level)

    @property
    def sigma(self) -> float:
        """The median of the residual standard deviation. It is 1 outside the Gaussian family."""
        return float(np.median(self.run.draws.dispersion)) if self.family == "gaussian" else 1.0

    @property
    def size(self) -> float:
        """The median of the negative binomial's size: the variance is mean + mean² / size."""
        return float(np.median(self.run.draws.dispersion)) if self.family == "negative_binomial" else np.inf

    @property
    def n_groups(self) -> dict[str, int]:
        return {block.label: len(block.groups) for block in self.layout.blocks}

    def random_effects(self, level: float = 0.95) -> pd.DataFrame:
        """The posterior of each effect: `group, term, level, estimate, std_error, conf_low, conf_high`."""
        return posterior_effects.random_effects(self, level)

    def shrinkage(
        self, group: str | None = None, term: str | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Each group's effect beside `unpooled`, what its own rows alone would give.

        Args:
            group: A grouping, such as "id". By default the first.
            term: Such as "age". By default that grouping's first.
            level: The intervals' probability.
        """
        return posterior_effects.shrinkage(self, group, term, level)[0]

    def plot_shrinkage(
        self, group: str | None = None, term: str | None = None, level: float = 0.95
    ) -> "Figure":
        """The table of `shrinkage`, which takes the same arguments, as a plot."""
        return plot_shrinkage(*posterior_effects.shrinkage(self, group, term, level), level)

    @property
    def parameters(self) -> Params:
        return Params(self.run.draws.coef, self.run.draws.effects, self.run.draws.roots)

    @property
    def random_keys(self) -> list[list[ColumnKey]]:
        return [block.keys for block in self.layout.blocks]

    def mean(self, rows: Rows, params: Params, scale: str = "response") -> np.ndarray:
        return integrated_mean(self.link, rows, params, scale)

    def predict(
        self, new: Any = None, scale: str = "response", *, history: Any = None, effects: str = "mean"
    ) -> pd.Series:
        """The expected outcome, indexed as the rows of `new`. With trials, the probability of one success.

        A group that the fit saw gets its own effect, and so does a new group with rows in `history`. For any
        other, the prediction is the average over the random effect.

        Args:
            new: A `Panel` or a frame. By default, the rows that were fitted.
            scale: "response" or "link".
            history: Rows of new groups, with their outcomes. The draws of the parameters stay as they are.
            effects: "mean" averages over the posterior of each group's effect. "population" treats every
                group as new, and needs no group column.
        """
        request = posterior_prediction.request_for(new, history, effects)
        return predict(self, request, scale, partial(posterior_prediction.over_draws, self))

    def predict_interval(
        self,
        new: Any = None,
        level: float = 0.95,
        *,
        of: str = "outcome",
        history: Any = None,
        effects: str = "mean",
        trials: Any = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """`predicted`, `low` and `high` for each row of `new`.

        Args:
            new: As in `predict`.
            level: The probability that the interval holds.
            of: "outcome", for a new observation, or "mean", for the row's own expected value.
            history: As in `predict`.
            effects: As in `predict`.
            trials: After cbind(), the trials of the new rows: a column or a number. The outcome is then a count.
            seed: By default the fit's.
        """
        request = posterior_prediction.request_for(new, history, effects)
        return posterior_prediction.interval(self, request, check_level(level), of, trials, seed)

    def simulate(
        self,
        new: Any = None,
        *,
        reps: int = 1000,
        history: Any = None,
        trials: Any = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Outcomes for the rows of `new`, with a column for each of up to `reps` draws.

        The rows of one new group share its effect. The other arguments are those of `predict_interval`.
        """
        return posterior_prediction.simulate(self, Request(new, history), whole("reps", reps), trials, seed)

    def check(
        self,
        statistics: Mapping[str, Callable[[np.ndarray], float]] | None = None,
        *,
        reps: int = 1000,
        seed: int | None = None,
    ) -> posterior_checks.PredictiveCheck:
        """A posterior predictive check: whether data simulated from the fit look like the real ones.

        Args:
            statistics: Further functions of the outcome, by name. Each gets an array over the rows used.
            reps: The most data sets to simulate, one for each draw.
            seed: By default the fit's.
        """
        return posterior_checks.check(self, statistics, whole("reps", reps, 20), self.generator(seed))

    def loo(self, refits: int = 10) -> posterior_loo.Loo:
        """Leave-one-row-out cross-validation, by Pareto-smoothed importance sampling.

        Args:
            refits: Where that fails for at most this many rows, the model is sampled again without each.
                Where it fails for more, they have no score, and nor has the total.
        """
        return posterior_loo.leave_one_out(self, refits)

    def anova(self) -> NoReturn:
        self.wald()

    def wald(self, hypothesis: Any = None, level: float = 0.95) -> NoReturn:
        raise UnsupportedError(
            "A posterior has no Wald test. Take probabilities from its draws, as in (post.draws['x'] > 0).mean()."
        )

    @property
    def short_name(self) -> str:
        return "Bayes"

    @property
    def interval_kind(self) -> str:
        return "credible"

    def summary(self, level: float = 0.95, exponentiate: bool = False) -> Summary:
        """The parameters with their diagnostics, the priors and how the draws were made."""
        coefficients = self.tidy(level, exponentiate).set_index("term").drop(columns=["statistic", "p_value"])
        table = pd.concat(
            [coefficients, posterior_effects.describe_skewed(self.draws.iloc[:, len(self.keys) :], level)]
        )
        checks = self.diagnostics.iloc[: len(table)]
        table["r_hat"] = checks["r_hat"].to_numpy()
        table["ess"] = [f"{ess:.0f}" for ess in checks[["ess_bulk", "ess_tail"]].min(axis=1)]
        ratios = ", with the coefficients and their intervals exponentiated" if exponentiate else ""
        draws, tune, chains, target_accept, seed = self.settings
        facts = self._summary_facts() | {
            "Groups": ", ".join(f"{label} ({count:,})" for label, count in self.n_groups.items()),
            "Estimates": f"posterior means of coefficients and medians of the rest, with equal-tailed "
            f"{100 * level:g}% credible intervals{ratios}",
            "Priors": self._describe_priors(),
            "Draws": f"{chains} chains of {draws:,} after {tune:,} for tuning; target_accept {target_accept:g}; "
            f"seed {seed}",
            "Convergence": "FAILED, see below"
            if self.problems
            else "R-hat and effective sample sizes pass; no divergences",
            "Computed by": str(self.provenance),
        }
        return lay_out(self._heading(), table, facts, [caution.text for caution in self.cautions])

    def describe_tests(self) -> str:
        return "posterior tail probabilities"

    @cached_property
    def problem(self) -> Problem:
        return self.layout.fitted_arrays()

    @property
    def row_index(self) -> pd.Index:
        return self.model.source.frame.index[self.used]

    def generator(self, seed: int | None) -> np.random.Generator:
        return np.random.default_rng(self.settings.seed if seed is None else whole("seed", seed, 0))

    def evenly_spaced(self, most: int) -> np.ndarray:
        """The positions of up to that many draws, from every chain."""
        return np.linspace(0, len(self.draws), min(most, len(self.draws)), endpoint=False).astype(int)

    def __getstate__(self) -> dict[str, Any]:
        # These are large and quick to rebuild, and idata would tie the file to one version of ArviZ.
        return {name: value for name, value in vars(self).items() if name not in ("idata", "problem")}

    def _describe_priors(self) -> str:
        priors = self.priors
        if len(priors) > _MOST_PRIORS_SHOWN:
            priors = priors[(priors["source"] == "user") | ~priors.index.isin(self.coef.index)]
        described = [
            f"{row.Index} ~ {row.prior}{' at the means' if row.note else ''}" for row in priors.itertuples()
        ]
        if rest := len(self.priors) - len(priors):
            described.append(f"{rest:,} scaled defaults, listed in .priors")
        return "; ".join(described)

    def _cautions(self) -> Iterator[Caution]:
        yield from (Caution(problem, failure="not converged", is_warned=True) for problem in self.problems)
        yield from (Caution(note, is_warned=True) for note in posterior_modes.notes(self))
        yield from super()._cautions()

    def _covariance_name(self) -> str:
        return "posterior"

    def _method_name(self) -> str:
        return self._in_family(
            "a Bayesian mixed model" if self.model.random_effects else "a Bayesian regression"
        )

    def _inference_sentences(self) -> Iterator[str]:
        priors, settings, checks = self.priors["prior"], self.settings, self.diagnostics
        notes = self.priors["note"].map(lambda note: f" ({note})" if note else "")
        shown = "; ".join(f"{name} ~ {prior}{notes[name]}" for name, prior in priors.head(20).items())
        yield f"The priors were {shown}{f'; and {len(priors) - 20:,} more' if len(priors) > 20 else ''}."
        yield (
            f"The No-U-Turn sampler (Hoffman and Gelman 2014) ran {counted(settings.chains, 'chain')} of "
            f"{settings.draws:,} draws after {settings.tune:,} for tuning, with a target acceptance rate of "
            f"{settings.target_accept:g} and seed {settings.seed}."
        )
        yield (
            f"The largest R-hat was {checks['r_hat'].max():.3f}, the smallest effective sample size "
            f"{checks[['ess_bulk', 'ess_tail']].min(axis=None):,.0f} (Vehtari et al. 2021), and "
            f"{counted(self.divergences, 'transition')} diverged."
        )
        yield "Coefficients are posterior means, with equal-tailed credible intervals."

    def _script(self) -> Script:
        raise UnsupportedError(
            "A posterior has no R script, since R would not make PyMC's draws. "
            "Fit the same formula with glmm, or share post.idata."
        )

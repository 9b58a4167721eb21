"""The result of glmm."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd
from scipy import linalg, special

from panelproof.engines.python.sample import Sample
from panelproof.errors import OptionError, UnsupportedError, check_choice, did_you_mean
from panelproof.estimators.common.effective_clusters import Information, hotelling
from panelproof.estimators.common.integration import integrated_mean
from panelproof.estimators.common.multilevel_fit import MultilevelFit
from panelproof.estimators.common.prediction import Params, Request, Rows, group_labels, predict
from panelproof.estimators.mixed import degrees_of_freedom as degrees_of_freedom
from panelproof.estimators.mixed import describe as describe
from panelproof.estimators.mixed.in_python.fitting import cluster_information
from panelproof.estimators.mixed.inference import DF_NAMES, Inference, joint_covariance
from panelproof.estimators.mixed.levels import are_on_grid
from panelproof.estimators.mixed.plots import caterpillar
from panelproof.estimators.mixed.prediction import at_modes, over_posteriors
from panelproof.estimators.mixed.records import (
    Maximum,
    MixedEstimate,
    MixedRequest,
    has_fixed_dispersion,
    has_grid,
    settled_below,
)
from panelproof.estimators.mixed.roots import lower_root, to_root
from panelproof.estimators.mixed.script import script
from panelproof.formula.model import ColumnKey
from panelproof.results.cautions import Caution
from panelproof.results.distributions import critical_value, two_sided_p
from panelproof.results.script import Script

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COUNTS = ("poisson", "negative_binomial")
_CONVENTIONAL = Inference()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GlmmFit(MultilevelFit):
    """The result of `glmm`."""

    reml: bool
    nagq: int  # the number of quadrature points used; 1 is the Laplace approximation
    nagq_auto: bool  # whether that number was found by adding points
    estimate: MixedEstimate
    inference: Inference = _CONVENTIONAL

    works: ClassVar[Mapping[str, str]] = describe.WORKS

    @property
    def loglik(self) -> float:
        """With all constants, whatever `nagq`. Under REML, the restricted log-likelihood."""
        return self.estimate.loglik

    @property
    def n_parameters(self) -> int:
        variances = sum(len(term.keys) * (len(term.keys) + 1) // 2 for term in self.estimate.components)
        return len(self.keys) + variances + (self.family in ("gaussian", "negative_binomial"))

    @property
    def aic(self) -> float:
        return 2 * (self.n_parameters - self.loglik)

    @property
    def bic(self) -> float:
        return float(np.log(self.nobs) * self.n_parameters - 2 * self.loglik)

    @property
    def sigma(self) -> float:
        """The residual standard deviation. As in lme4: at a weight of 1, and 1 outside the Gaussian family."""
        return self.estimate.sigma * self._mean_weight**0.5 if self.family == "gaussian" else 1.0

    @property
    def _mean_weight(self) -> float:
        weights = Sample(self.model, self.used).weights()
        return 1.0 if weights is None else float(weights.mean())

    @property
    def size(self) -> float:
        """The negative binomial's size, lme4's theta: the variance is mean + mean² / size."""
        return self.estimate.size

    @property
    def n_groups(self) -> dict[str, int]:
        return {label: len(term.modes) for label, term in self._terms()}

    @property
    def n_clusters(self) -> int | None:
        """The number of groups or, of several groupings, the smallest."""
        return min([*self.n_groups.values(), *self.cluster_counts], default=None)

    @property
    def cluster_counts(self) -> tuple[int, ...]:
        return tuple(Sample(self.model, self.used).groups(grouping).n for grouping in self.model.clusters)

    @property
    def short_name(self) -> str:
        return "GLMM" if self.n_groups else ""

    @property
    def interval_kind(self) -> str:
        return "robust" if self.inference.vcov == "cluster" else "model-based"

    @property
    def singular(self) -> bool:
        """Whether a variance is zero or a correlation perfect."""
        return any(term.singular for term in self.estimate.components)

    @property
    def converged(self) -> bool:
        """False where nagq="auto" ran out of points. An optimiser that does not converge is an error."""
        return bool(self.estimate.quadrature_shift < settled_below(self.model, self.nagq))

    @property
    def off_grid(self) -> list[str]:
        """The groupings that a fit by quadrature leaves to the Laplace approximation."""
        if self.nagq == 1:
            return []
        sample = Sample(self.model, self.used)
        groupings = [block.grouping for block in self.model.random_effects]
        on_grid = are_on_grid(list(map(sample.groups, groupings)), list(map(len, self.random_keys)))
        return list(dict.fromkeys(grouping.label for grouping in itertools.compress(groupings, ~on_grid)))

    @property
    def maxima(self) -> pd.DataFrame:
        """The likelihood's local maxima, highest first: the coefficients at each, indexed by its `loglik`."""
        found = [Maximum(self.loglik, self.estimate.coef), *self.estimate.lower_maxima]
        index = pd.Index([maximum.loglik for maximum in found], name="loglik")
        return pd.DataFrame([maximum.coef for maximum in found], index, self.coef.index)

    @property
    def icc(self) -> float:
        """The random effects' share of the variance that the regressors leave, on the link's scale.

        The rest is the residual variance, pi²/3 under the logit, 1 under the probit, or log(1 + 1/mean + 1/size)
        for counts (Nakagawa, Johnson and Schielzeth, 2017). A slope's variance is averaged over the rows.
        """
        between = sum((term.covariance * term.moments).sum() for term in self.estimate.components)
        within = np.pi**2 / 3 if self.link == "logit" else self.estimate.sigma**2
        if self.family in _COUNTS:
            mean = Sample(self.model, self.used).values(self.model.response).mean()
            within = np.log1p(1 / mean + 1 / self.size)
        return float(between / (between + within))

    @property
    def overdispersion(self) -> pd.Series:
        """Pearson's chi-squared given the modes, over its degrees of freedom: `ratio, chi2, df, p_value`."""
        if not self._has_counts:
            raise UnsupportedError(
                "Overdispersion is defined for counts, and for binomial outcomes with trials."
            )
        chi2, df = self.estimate.pearson, max(self.nobs - self.n_parameters, 1)
        found = {"ratio": chi2 / df, "chi2": chi2, "df": df, "p_value": special.chdtrc(df, chi2)}
        return pd.Series(found, name="overdispersion")

    @property
    def _has_counts(self) -> bool:
        return self.family in _COUNTS or has_fixed_dispersion(self.model, self.family)

    def statistics(self) -> dict[str, float]:
        name = "REML log-likelihood" if self.reml else "log-likelihood"
        found = {name: self.loglik, "AIC": self.aic, "BIC": self.bic}
        return found | {"ICC": self.icc} if self.n_groups else found

    def variance_components(self) -> pd.DataFrame:
        """As lme4's VarCorr: `group, term, other, covariance, sd_or_correlation`, where `other` marks a pair."""
        rows = []
        for label, term in self._terms():
            names, covariance = self.model.column_names(term.keys), term.covariance
            sds = np.sqrt(np.diag(covariance))
            rows += [(label, name, "", sd**2, sd) for name, sd in zip(names, sds, strict=True)]
            for a, b in itertools.combinations(range(len(names)), 2):
                correlation = covariance[a, b] / (sds[a] * sds[b]) if sds[a] * sds[b] else np.nan
                rows.append((label, names[a], names[b], covariance[a, b], correlation))
        if self.family == "gaussian":
            rows.append(("Residual", "", "", self.sigma**2, self.sigma))
        return pd.DataFrame(rows, columns=["group", "term", "other", "covariance", "sd_or_correlation"])

    def random_effects(self, level: float = 0.95) -> pd.DataFrame:
        """The conditional modes: `group, term, level, estimate, std_error, conf_low, conf_high`.

        The errors are conditional standard deviations, which take the fit's parameters as known.

        Args:
            level: The intervals' probability.
        """
        if not self.n_groups:
            raise UnsupportedError("The model has no random effects.")
        sample, parts, z = Sample(self.model, self.used), [], critical_value(level, np.inf)
        for block, term in zip(self.model.random_effects, self.estimate.components, strict=True):
            labels = group_labels(sample, block.grouping).array
            for name, modes, errors in zip(
                self.model.column_names(term.keys), term.modes.T, term.mode_errors.T, strict=True
            ):
                keys = {"group": block.grouping.label, "term": name, "level": labels}
                interval = {"conf_low": modes - z * errors, "conf_high": modes + z * errors}
                parts.append(pd.DataFrame(keys | {"estimate": modes, "std_error": errors} | interval))
        return pd.concat(parts, ignore_index=True)

    def caterpillar(self, group: str | None = None, level: float = 0.95) -> "Figure":
        """The conditional modes in order, with their intervals: a plot for each random effect.

        Args:
            group: Show only this grouping.
            level: The intervals' probability.
        """
        if group is not None and group not in self.n_groups:
            raise OptionError(f"The model has no grouping {group!r}. {did_you_mean(group, self.n_groups)}")
        table = self.random_effects(level)
        return caterpillar(table if group is None else table[table["group"] == group], level)

    @property
    def parameters(self) -> Params:
        terms = self.estimate.components
        return Params(
            self.estimate.coef, tuple(t.modes for t in terms), tuple(lower_root(t.factor) for t in terms)
        )

    @property
    def parameter_covariance(self) -> np.ndarray:
        """Of the coefficients, and then the lower triangle of each of `parameters.roots`, row by row."""
        joint = joint_covariance(self.estimate, self.inference)
        if joint is None:
            raise UnsupportedError(
                "This fit was saved without the uncertainty of its variances. Fit the model again."
            )
        derivatives = linalg.block_diag(np.eye(len(self.coef)), *map(to_root, self.parameters.roots))
        return derivatives @ joint @ derivatives.T

    def _wald_reference(self, matrix: np.ndarray) -> tuple[float, float]:
        if self.inference.df == "z":
            return 1.0, np.inf
        factor, df = self._model_reference(matrix)
        if self.inference.vcov != "cluster" or not matrix.any():
            return factor, df
        factor, left = hotelling(max(self._information.effective(matrix) - 1, 1), len(matrix))
        return factor, min(max(df, 1), left)

    @cached_property
    def _information(self) -> Information:
        request = MixedRequest(
            self.family, self.reml, self.nagq, link=self.link, cluster_term=self.inference.cluster_term
        )
        return cluster_information(self.model, request, self.estimate)

    @cached_property
    def _between_within(self) -> np.ndarray:
        return degrees_of_freedom.between_within(self.model, self.estimate)

    def _model_reference(self, matrix: np.ndarray) -> tuple[float, float]:
        if (sensitivity := self.estimate.sensitivity) is None:
            return degrees_of_freedom.fewest(self._between_within, matrix)
        if len(matrix) == 1:
            return 1.0, degrees_of_freedom.satterthwaite(sensitivity, matrix).item()
        if self.inference.df == "kenward-roger":
            return degrees_of_freedom.joint_kenward_roger(sensitivity, matrix)
        return degrees_of_freedom.joint_satterthwaite(sensitivity, matrix)

    def describe_tests(self) -> str:
        method = DF_NAMES[self.inference.df]
        if method and not self.n_groups:
            method = "residual"
        if method and self.inference.vcov == "cluster":
            method += ", or the effective clusters less one"
        return super().describe_tests() + (f" ({method})" if method else "")

    def _covariance_name(self) -> str:
        if self.inference.df == "kenward-roger":
            return "Kenward-Roger"
        return "clustered" if self.inference.vcov == "cluster" else self.inference.vcov

    def _summary_table(self, level: float, exponentiate: bool) -> pd.DataFrame:
        table = super()._summary_table(level, exponentiate)
        if self.inference.df != "z":
            table.insert(table.columns.get_loc("p_value"), "df", self.df)
        if self.inference.reason:
            plain = self.estimate.sensitivity.covariance if self.estimate.sensitivity else self.estimate.vcov
            conventional = two_sided_p(self.estimate.coef / np.sqrt(np.diag(plain)), np.inf)
            conventional[self._untestable] = np.nan
            table.insert(table.columns.get_loc("p_value") + 1, "conventional_p", conventional)
        return table

    def _inference_facts(self) -> dict[str, str]:
        facts = super()._inference_facts()
        if reason := self.inference.reason:
            facts["Tests"] += f". The model-based z test, conventional_p, is not the default: {reason}"
        return facts

    @property
    def random_keys(self) -> list[list[ColumnKey]]:
        return [term.keys for term in self.estimate.components]

    def mean(self, rows: Rows, params: Params, scale: str = "response") -> np.ndarray:
        return integrated_mean(self.link, rows, params, scale)

    def predict(
        self,
        new: Any = None,
        scale: str = "response",
        *,
        history: Any = None,
        effects: str = "mode",
    ) -> pd.Series:
        """Predictions, indexed as the rows of `new`. With trials, the probability of one success.

        A group that the fit saw gets its own effect, and so does a new group with rows in `history`. For any
        other, the prediction is the average over the random effect.

        Args:
            new: A `Panel` or a frame. By default, the rows that were fitted.
            scale: "response" or "link".
            history: Rows of new groups, with their outcomes. The fit's parameters stay as they are.
            effects: "mode" puts in a group's conditional mode, as lme4 does. "mean" averages over what its rows
                leave uncertain, which gives the least squared error. "population" treats every group as new,
                and needs no group column.
        """
        effects = check_choice("effects", effects, ("mode", "mean", "population"))
        if not self.n_groups:
            return super().predict(new, scale)
        average = partial(over_posteriors if effects == "mean" else at_modes, self)
        return predict(self, Request(new, history, effects == "population"), scale, average)

    def _terms(self) -> list[tuple[str, Any]]:
        labels = (block.grouping.label for block in self.model.random_effects)
        return list(zip(labels, self.estimate.components, strict=True))

    def _method(self) -> str:
        if self.family == "gaussian":
            return "REML" if self.reml else "maximum likelihood"
        if not self.n_groups:
            return "maximum likelihood"
        if self.nagq == 1:
            return "maximum likelihood, Laplace approximation"
        method = f"maximum likelihood, adaptive quadrature with {self.nagq} points"
        if self.nagq_auto:
            verb = "more would move" if has_grid(self.model, self.nagq) else "the last points moved"
            method += f" ({verb} the estimates by {self.estimate.quadrature_shift:.1g} standard errors)"
        return method + "".join(f", Laplace approximation for {label}" for label in self.off_grid)

    def _summary_facts(self) -> dict[str, str]:
        spreads = [
            f"correlation of {term} and {other} {value:.3f}"
            if other
            else f"{group} {term}".strip() + f" SD {value:.4g}"
            for group, term, other, _, value in self.variance_components().itertuples(index=False)
        ]
        facts = {
            "Groups": ", ".join(f"{label} ({count:,})" for label, count in self.n_groups.items()),
            "Random effects": "; ".join(spreads),
            "Method": self._method(),
            "Convergence": ("converged" if self.converged else "the quadrature did NOT converge")
            + f", last step {self.estimate.last_step:.0e} standard errors; "
            + ("singular" if self.singular else "not singular"),
            "Fit": ", ".join(
                f"{name} {value:.{3 if name == 'ICC' else 2}f}" for name, value in self.statistics().items()
            ),
        }
        if self.family == "negative_binomial":
            facts["Size"] = f"{self.size:.4g} (variance = mean + mean² / size)"
        if self._has_counts:
            facts["Overdispersion"] = "Pearson ratio {ratio:.3f}, p = {p_value:.3g}".format(
                **self.overdispersion
            )
        return super()._summary_facts() | facts

    def statistic_label(self, name: str) -> str:
        return f"{name} (REML)" if self.reml and name in ("AIC", "BIC") else super().statistic_label(name)

    def _cautions(self) -> Iterator[Caution]:
        yield from super()._cautions()
        yield from describe.cautions(self)

    def _method_name(self) -> str:
        return self._in_family("a mixed model" if self.n_groups else "maximum likelihood")

    def _inference_sentences(self) -> Iterator[str]:
        if self.n_groups:
            yield from describe.fitting_sentences(self)
        yield from super()._inference_sentences()

    def _script(self) -> Script:
        return script(self)

"""The result of feols, fepois and lsdv."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from panelproof.engines.python.sample import Sample
from panelproof.errors import EstimationError, OptionError, warn
from panelproof.estimators.common.checking import Checked
from panelproof.estimators.common.checks import close
from panelproof.estimators.common.fit import RegressionFit
from panelproof.estimators.common.prediction import Params, Rows
from panelproof.estimators.linear import default_test, diagnostics, few_clusters, instruments
from panelproof.estimators.linear import describe as describe
from panelproof.estimators.linear import fixed_effects as effects
from panelproof.estimators.linear.covariance_options import choose_covariance
from panelproof.estimators.linear.cross_dependence import cross_dependence
from panelproof.estimators.linear.fitting import Answer, ask_engines, fit_model
from panelproof.estimators.linear.in_python.fitting import PythonLinear
from panelproof.estimators.linear.in_r import RLinear
from panelproof.estimators.linear.records import (
    CLUSTERED,
    SERIAL,
    Covariance,
    CovarianceRequest,
    Estimate,
    Values,
)
from panelproof.estimators.linear.script import script
from panelproof.estimators.linear.serial_correlation import serial_correlation
from panelproof.estimators.linear.specification import SpecificationTest
from panelproof.formula.binding import Clusters, with_clusters
from panelproof.formula.labels import Labeller
from panelproof.formula.model import BoundModel, Grouping
from panelproof.results.cautions import Caution
from panelproof.results.estimates import Estimates
from panelproof.results.script import Script
from panelproof.results.verification import Check
from panelproof.results.wald import Test

if TYPE_CHECKING:
    from panelproof.estimators.linear.few_clusters import ClusterInfluence

_FAMILIES = {
    "feols": ("gaussian", "identity"),
    "lsdv": ("gaussian", "identity"),
    "fepois": ("poisson", "log"),
}


class Method:
    """An estimator's engines and result. A subclass brings another that ends in a weighted least-squares fit."""

    def __init__(self, estimator: str) -> None:
        self.estimator = estimator

    def in_r(self, model: BoundModel) -> RLinear:
        return RLinear(model, self.estimator)

    def in_python(self, model: BoundModel) -> PythonLinear:
        return PythonLinear(model, self.estimator)

    def first_request(self, request: CovarianceRequest) -> CovarianceRequest:
        """What the engines are asked before any default has moved."""
        return request.conventional()

    def enough_clusters(self, covariance: Covariance) -> int:
        """The effective clusters below which the default moves."""
        return default_test.enough_clusters(covariance)

    def credit(self, engine: str, kind: str) -> str:
        return describe.credit(engine, self.estimator, kind)

    def result(self, **fields: Any) -> "LinearFit":
        family, link = _FAMILIES[self.estimator]
        title = "Two-stage least squares" if fields["model"].endogenous else describe.TITLES[self.estimator]
        return LinearFit(title=title, family=family, link=link, **fields)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearFit(RegressionFit):
    """A fit that can answer further questions. Each answer is checked by the other engine, as the fit was."""

    request: CovarianceRequest
    estimate: Estimate
    details: Covariance
    conventional: Covariance | None = None  # where the default has moved, what it left
    weak: instruments.WeakDefault | None = None

    works: ClassVar[Mapping[str, str]] = instruments.WORKS

    @property
    def method(self) -> Method:
        return Method(self.estimator)

    @property
    def cluster_counts(self) -> tuple[int, ...]:
        return self.details.n_clusters if self.model.clusters else ()

    @property
    def can_bootstrap(self) -> bool:
        return self.estimator in ("feols", "lsdv")

    @property
    def testable_terms(self) -> list[str]:
        """The coefficients that have a valid test, be it Anderson and Rubin's."""
        robust = self.weak.terms if self.weak and self.weak.test else ()
        return list(self.coef.index[~self._untestable | self.coef.index.isin(robust)])

    @property
    def pvalue(self) -> pd.Series:
        found = super().pvalue
        if self.weak and self.weak.test:
            found.update(self.weak.test.p_value)
        return found

    def conf_int(self, level: float = 0.95) -> pd.DataFrame:
        found = super().conf_int(level)
        if test := self._robust_test(level):
            found.update(test.conf_int)
        return found

    def _robust_test(self, level: float) -> instruments.AndersonRubin | None:
        test = self.weak.test if self.weak else None
        return test if test is None or test.level == level else replace(test, level=level)

    @property
    def interval_kind(self) -> str:
        return "model-based" if self.request.kind == "iid" else "robust"

    @property
    def effect_dummies(self) -> dict[str, int]:
        found = {}
        for term in self.model.regressors.terms if self.estimator == "lsdv" else ():
            variable = self.model.variables[term[0]]
            if len(term) > 1 or not variable.label.startswith(("factor(", "interaction(")):
                break
            found[variable.label] = term[0]
        return found

    @property
    def r2(self) -> float:
        """The share of variance explained, fixed effects included. For Poisson, McFadden's pseudo-R²."""
        sums = self.estimate.sums
        return 1 - (
            sums["loglik"] / sums["null_loglik"] if "loglik" in sums else sums["residual"] / sums["total"]
        )

    @property
    def r2_within(self) -> float:
        """The regressors' partial R²: 1 - RSS / RSS of the fixed effects alone."""
        sums = self.estimate.sums
        return (
            1 - sums["residual"] / sums["within"]
            if sums.get("within") and self.model.fixed_effects
            else np.nan
        )

    r2_partial = r2_within

    def statistics(self) -> dict[str, float]:
        sums, levels = self.estimate.sums, self.estimate.effect_levels
        if "loglik" in sums:
            return {"pseudo R²": self.r2, "log-likelihood": sums["loglik"], "deviance": sums["deviance"]}
        residual_df = self.nobs - len(self.keys) - (1 + sum(levels) - len(levels) if levels else 0)
        residual_df -= sum(self.estimate.slope_levels)
        total_df = self.nobs - bool(levels or () in self.keys)
        found = {
            "R²": self.r2,
            "adjusted R²": 1 - (1 - self.r2) * total_df / residual_df if residual_df > 0 else np.nan,
        }
        return found | {"within R²": self.r2_within} if levels else found

    def with_vcov(
        self,
        vcov: str | None = None,
        *,
        cluster: Clusters = None,
        ssc: str | None = None,
        df: str | float | None = None,
        lag: int | None = None,
    ) -> "LinearFit":
        """The same estimates under another covariance. What was named before, and is not now, stays.

        A new `vcov` brings its own `df`. Nothing is refitted, unless missing cluster labels change the sample.
        """
        model, before = self.model, self.request.conventional()
        is_default = before.is_default and vcov is None and ssc is None and df is None
        if vcov is None and df is None:
            df = before.df
        if vcov is None and df != "satterthwaite":
            vcov = "CR1" if cluster is not None and before.kind not in CLUSTERED else before.kind
        has_own = cluster is None and bool(model.clusters)
        request, cluster = choose_covariance(
            vcov, ssc or before.ssc, lag, cluster, model.spec, model.source.unit, has_clusters=has_own, df=df
        )
        request = request._replace(is_default=is_default)
        if request.kind in SERIAL and lag is None:
            request = request._replace(lag=self.request.lag)
        if not (has_own and request.kind in CLUSTERED):
            model = with_clusters(model, cluster)
        fit = fit_model(model, self.method, request, self.engine, self.verify, quiet=True)
        if fit.nobs != self.nobs:
            warn(
                f"Missing cluster labels change the sample from {self.nobs:,} to {fit.nobs:,} rows, so it was refitted."
            )
        # The warnings about the data have been given.
        Estimates.give_warnings(fit)
        return fit

    def ask(
        self, question: Callable[[Any], Answer], compare: Callable[[Answer, Answer], Sequence[Check]]
    ) -> Checked[Answer]:
        """Put a question to the fit's engine and, if the fit was verified, to the other."""
        return ask_engines(self.model, self.method, self.engine, self._checks_answers, question, compare)

    def refit(self, model: BoundModel, request: CovarianceRequest | None = None) -> "LinearFit":
        """A variation of the model, under this fit's options."""
        return fit_model(
            model, self.method, request or self.request, self.engine, self._checks_answers, quiet=True
        )

    @property
    def _checks_answers(self) -> bool:
        # An engine that could not check the fit has already said so.
        return bool(self.verification.checks)

    @cached_property
    def _values(self) -> Values:
        return self.ask(
            lambda on: on.values(), partial(effects.compare_values, Sample(self.model, self.used))
        ).answer

    @property
    def fitted(self) -> pd.Series:
        """On the outcome's scale, indexed as the rows used."""
        return pd.Series(self._values.fitted, index=self.model.source.frame.index[self.used], name="fitted")

    @property
    def residuals(self) -> pd.Series:
        return pd.Series(
            self._values.residuals, index=self.model.source.frame.index[self.used], name="residual"
        )

    def fixed_effects(self) -> dict[str, pd.Series]:
        """The estimated effects, and any varying slopes. Each effect after the first is zero in its first level."""
        return effects.label_effects(Sample(self.model, self.used), self._values.effects)

    @property
    def parameters(self) -> Params:
        levels = self._values.effects if self.model.absorbed_groupings() else []
        return Params(self.coef.to_numpy(), tuple(own[:, None] for own in levels))

    def identified(self, rows: Rows) -> Rows:
        return effects.identified_rows(self, rows)

    @cached_property
    def first_stage(self) -> pd.DataFrame:
        """For each endogenous regressor, the F test of the excluded instruments: `f` under the fit's covariance."""
        return diagnostics.first_stage(self)

    @cached_property
    def instrument_strength(self) -> instruments.Strength:
        """The F statistic by which the instruments are judged weak or not."""
        return self.weak.strength if self.weak else instruments.strength(self)

    def diagnostics(self) -> instruments.InstrumentDiagnostics:
        """Tests of the instruments' strength, of overidentification and of endogeneity."""
        return instruments.diagnostics(self)

    def anderson_rubin(
        self, null: float | Mapping[str, float] = 0, level: float = 0.95
    ) -> instruments.AndersonRubin:
        """Tests and confidence sets for the endogenous terms that hold with weak instruments.

        Args:
            null: The value tested: one for all, or by term, with zero for those left out.
            level: The confidence level.
        """
        return instruments.anderson_rubin(self, null, level)

    @cached_property
    def effective_clusters(self) -> pd.Series:
        """For each coefficient, the number of equal clusters that would carry as much information."""
        return few_clusters.effective_clusters(self)

    def fewest_clusters(self) -> Grouping:
        """Of several ways, the one with fewest clusters."""
        if not self.model.clusters or not len(self.coef):
            raise OptionError("This needs a clustered fit with a regressor. Give cluster=, or pass a Panel.")
        return self.model.clusters[int(np.argmin(self.details.n_clusters))]

    def influence(self) -> "ClusterInfluence":
        """The estimates with each cluster left out in turn, with a plot."""
        return few_clusters.influence(self)

    def r2_ladder(self) -> pd.DataFrame:
        """R² on the fit's rows: pooled, with each fixed effect, with all, and of the effects alone."""
        return diagnostics.r2_ladder(self)

    def vif(self) -> pd.DataFrame:
        """Variance inflation factors, pooled and within the fixed effects, and each term's partial R²."""
        return diagnostics.vif(self)

    def lag_check(self, steps: int = 1) -> pd.DataFrame:
        """The fit beside one with every predictor lagged, and whether each sign holds."""
        return diagnostics.lag_check(self, steps)

    def mundlak(self) -> Test:
        """A cluster-robust test of random against fixed unit effects. A small p-value rejects random effects."""
        return diagnostics.mundlak(self)

    def serial_correlation(self, vcov: str | None = None) -> SpecificationTest:
        """Wooldridge's test. `vcov` is by default "CR2", or "CR1" with many clusters; "CR0" gives plm's statistic."""
        return serial_correlation(self, vcov)

    def cross_dependence(self) -> SpecificationTest:
        """Pesaran's CD test for correlation between units. It is refused after time effects."""
        return cross_dependence(self)

    def _wald_reference(self, matrix: np.ndarray) -> tuple[float, float]:
        if not self.request.is_satterthwaite:
            return 1.0, float(self.df[matrix.any(axis=0)].min())
        df = self.ask(
            lambda on: on.hotelling_df(matrix), lambda r, python: [close("test's df", r, python)]
        ).answer
        if not df > len(matrix) - 1:
            raise EstimationError(
                f"There are too few effective clusters to test {len(matrix)} restrictions under CR2. "
                "Test fewer at once."
            )
        return (df - len(matrix) + 1) / df, df - len(matrix) + 1

    @cached_property
    def _second_opinion(self) -> tuple[pd.DataFrame, str]:
        return few_clusters.second_opinion(self)

    def _summary_table(self, level: float, exponentiate: bool) -> pd.DataFrame:
        table = super()._summary_table(level, exponentiate)
        if self.request.is_satterthwaite or self.request.df == "effective":
            table.insert(3, "df", self.df)
        if self.conventional or self.weak:
            table[f"p_{self.request.conventional().kind}"] = default_test.conventional_p_values(self)
        return table.join(self._second_opinion[0])

    def _summary_facts(self) -> dict[str, str]:
        levels = zip(self.model.fixed_effects, self.estimate.effect_levels, strict=True)
        facts = {
            "Fixed effects": ", ".join(f"{grouping.label} ({count:,})" for grouping, count in levels),
            "Varying slopes": ", ".join(slope.label for slope in self.model.varying_slopes),
            "Fit": ", ".join(f"{name} {value:.4f}" for name, value in self.statistics().items()),
        }
        if self.model.endogenous:
            stages = self.first_stage.itertuples()
            facts["First stage"] = "; ".join(f"{s.Index}: F = {s.f:.4g} (iid {s.f_iid:.4g})" for s in stages)
        if self.weak and self.weak.test:
            kind = self.request.conventional().kind
            facts["Anderson-Rubin"] = (
                f"the 95% set has {self.weak.test.describe_sets()}. p_{kind} is the t test's, from vcov={kind!r}"
            )
        if self.conventional:
            facts["Default test"] = (
                f"moved, as {default_test.reason(self)}; p_CR1 is that test's, from vcov='CR1'"
            )
        return super()._summary_facts() | facts | {"Few clusters": self._second_opinion[1]}

    def _cautions(self) -> Iterator[Caution]:
        return describe.cautions(self)

    def _costly_cautions(self) -> Iterator[Caution]:
        return describe.costly_cautions(self)

    def table_tests(self) -> dict[str, str]:
        stages = self.first_stage["f"] if self.model.endogenous else ()
        return {"First-stage F": "; ".join(f"{f:,.1f}" for f in stages)}

    def table_notes(self) -> dict[str, str]:
        model = self.model
        sides = [block.terms for block in (model.instruments, model.endogenous) if block]
        named = [
            ", ".join(dict.fromkeys(model.term_name(tuple((v, None) for v in t)) for t in terms))
            for terms in sides
        ]
        return super().table_notes() | {"Instruments": " for ".join(named)}

    def _covariance_name(self) -> str:
        return self.request.kind

    def _method_name(self) -> str:
        return "two-stage least squares" if self.model.endogenous else describe.METHODS[self.estimator]

    def _effects_sentences(self, words: Labeller) -> Iterator[str]:
        return describe.effects_sentences(self, words)

    def _inference_sentences(self) -> Iterator[str]:
        yield from describe.covariance_sentences(self, Labeller(self.model))
        yield self._tests_sentence()
        if self.weak and self.weak.test:
            yield (
                "The endogenous terms' tests and intervals are instead robust to weak instruments "
                "(Anderson and Rubin 1949)."
            )
        if self.conventional:
            yield f"This small-sample test was used because {default_test.reason(self)}."

    def _script(self) -> Script:
        return script(self)

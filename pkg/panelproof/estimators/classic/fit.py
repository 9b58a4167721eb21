"""The result of a classic estimator."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from panelproof.data.frames import column, to_pandas
from panelproof.data.panel import Panel
from panelproof.errors import EstimationError, OptionError, UnsupportedError, counted, joined, listing
from panelproof.estimators.classic import in_python, in_r
from panelproof.estimators.classic.checks import compare_answers
from panelproof.estimators.classic.records import COVARIANCES, Answer, Request
from panelproof.estimators.classic.script import script
from panelproof.estimators.classic.variances import Variances
from panelproof.estimators.common.cautions import few_clusters, without_tests
from panelproof.estimators.common.checking import Checked, run_checked
from panelproof.estimators.common.checks import close
from panelproof.estimators.common.fit import RegressionFit
from panelproof.estimators.common.outcome_lags import outcome_lags
from panelproof.estimators.common.prediction import Params
from panelproof.estimators.linear.covariance_options import choose_covariance, describe_covariance
from panelproof.estimators.linear.fit import LinearFit, Method
from panelproof.estimators.linear.fitting import fit_model
from panelproof.estimators.linear.records import CovarianceRequest
from panelproof.estimators.linear.specification import SpecificationTest
from panelproof.formula.binding import Clusters, as_data, bind, with_clusters
from panelproof.formula.labels import Labeller, Naming
from panelproof.formula.model import BoundModel
from panelproof.formula.spec import Spec
from panelproof.formula.syntax import Name, spell
from panelproof.progress import showing_time
from panelproof.results.cautions import Caution
from panelproof.results.fit import coefficient_fields
from panelproof.results.script import Script
from panelproof.results.verification import Provenance

_DOUBTFUL_CLUSTERS = 12  # effective ones
_LARGEST_BIAS = 0.75  # of the signed root of Breusch and Pagan's statistic
_TITLES = {
    "first_difference": "First differences",
    "between": "Between units",
    "random_effects": "Random effects",
}
_METHODS = {
    "first_difference": "least squares on the changes between consecutive periods",
    "between": "least squares on the units' means",
    "random_effects": "feasible generalised least squares with random unit effects",
}
_CITED = {"CR2": " (Bell and McCaffrey 2002)", "CR3": " (MacKinnon et al. 2023)"}


def choose_request(
    estimator: str, spec: Spec, unit: str | None, cluster: Clusters, vcov: str | None
) -> tuple[Request, Clusters]:
    chosen, clusters = choose_covariance(vcov or "CR2", "stata", None, cluster, spec, unit)
    if chosen.kind not in COVARIANCES:
        raise OptionError(f"{estimator} has no vcov={vcov!r}. Choose from {', '.join(COVARIANCES)}.")
    return Request(estimator, chosen.kind if vcov else None), clusters


def _ask(model: BoundModel, request: Request, engine: str, verify: bool) -> Checked[Answer]:
    with showing_time(request.estimator):
        return run_checked(
            engine,
            verify,
            in_r=partial(in_r.fit, model, request),
            in_python=partial(in_python.fit, model, request),
            compare=partial(compare_answers, model),
        )


def _credit(engine: str, answer: Answer) -> str:
    if engine == "python":
        return "the Python engine"
    variances = "the variance components and " if answer.own_variances else ""
    return f"plm, with {variances}the {answer.vcov} covariance by panelproof's R code"


def fit_classic(model: BoundModel, request: Request, engine: str, verify: bool) -> "ClassicFit":
    answer, other, verification = _ask(model, request, engine, verify)
    design, covariance = answer.design, answer.covariance
    versions = design.versions | (other.design.versions if other else {})
    kind = RandomEffectsFit if request.estimator == "random_effects" else ClassicFit
    return kind(
        estimator=request.estimator,
        title=_TITLES[request.estimator],
        family="gaussian",
        link="identity",
        **coefficient_fields(model, design.keys, answer.coef, covariance.matrix, covariance.df),
        covariance=describe_covariance(model, CovarianceRequest(answer.vcov, "stata"), covariance),
        used=design.used,
        dropped=design.dropped,
        collinear=tuple(map(model.column_name, design.collinear)),
        verification=verification,
        provenance=Provenance(engine, _credit(engine, answer), versions),
        verify=verify,
        request=request,
        answer=answer,
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClassicFit(RegressionFit):
    """Least squares on a panel's transformed rows."""

    request: Request
    answer: Answer

    @property
    def nobs(self) -> int:
        """The rows of the transformed regression."""
        return self.answer.n_rows

    @property
    def n_units(self) -> int:
        return self.answer.n_units

    @property
    def cluster_counts(self) -> tuple[int, ...]:
        return self.answer.covariance.n_clusters

    @property
    def r2(self) -> float:
        """Of the transformed regression. It is taken about zero where that has no intercept."""
        return self.answer.r2

    @property
    def interval_kind(self) -> str:
        return "model-based" if self.answer.vcov == "iid" else "robust"

    @property
    def parameters(self) -> Params:
        if self.estimator == "first_difference":
            raise UnsupportedError(
                "first_difference estimates no level, so it cannot predict. Use feols with unit effects."
            )
        return super().parameters

    def statistics(self) -> dict[str, float]:
        return {"R²": self.r2}

    def with_vcov(self, vcov: str) -> Self:
        """The same estimates under another covariance, with the fit's clusters or else its units."""
        model = self.model
        cluster = None if str(vcov).lower() == "iid" else model.options["cluster"]
        request, cluster = choose_request(self.estimator, model.spec, model.source.unit, cluster, vcov)
        other = fit_classic(with_clusters(model, cluster), request, self.engine, self.verify)
        return replace(self, **{field.name: getattr(other, field.name) for field in fields(ClassicFit)})

    def serial_correlation(self, vcov: str | None = None) -> SpecificationTest:
        """Wooldridge's test of the errors in levels, as for the same model with fixed unit effects."""
        return self._within.serial_correlation(vcov)

    def cross_dependence(self) -> SpecificationTest:
        """Pesaran's CD test, as for the same model with fixed unit effects."""
        return self._within.cross_dependence()

    @cached_property
    def _within(self) -> LinearFit:
        model, request = self.model, CovarianceRequest("CR1", "fixest")
        unit = str(model.source.unit)
        formula = f"{self.formula} | {spell(Name(unit))}"
        within = bind(formula, as_data(model), cluster=model.options["cluster"] or unit)
        return fit_model(
            within, Method("feols"), request, self.engine, bool(self.verification.checks), quiet=True
        )

    def _wald_reference(self, matrix: np.ndarray) -> tuple[float, float]:
        if self.answer.vcov != "CR2":
            return super()._wald_reference(matrix)
        request = Request(self.estimator, "CR2", matrix)
        total = _ask(self.model, request, self.engine, bool(self.verification.checks)).answer.test_df
        if not (df := total - len(matrix) + 1) > 0:
            raise EstimationError(
                f"There are too few effective clusters to test {len(matrix)} restrictions. Test fewer."
            )
        return df / total, df

    def _cautions(self) -> Iterator[Caution]:
        answer = self.answer
        vanishing = ~(self.se.to_numpy() > 1e-7 * answer.natural_errors)
        yield from without_tests(self, answer.covariance.one_cluster, vanishing, "cluster")
        if answer.vcov in ("CR0", "CR1"):
            yield from few_clusters(self, answer.effective_clusters < _DOUBTFUL_CLUSTERS)
        if lags := outcome_lags(self):
            message = "The lagged outcome {terms} is correlated with the errors, so it is biased and has no valid test."
            yield Caution(f"{message} Use pp.gmm.", lags, withholds_tests=True)

    def _summary_table(self, level: float, exponentiate: bool) -> pd.DataFrame:
        table = super()._summary_table(level, exponentiate)
        if self.answer.vcov == "CR2":
            table.insert(3, "df", self.df)
        return table

    def _summary_facts(self) -> dict[str, str]:
        measures = ", ".join(f"{name} {value:.4g}" for name, value in self.statistics().items())
        return super()._summary_facts() | {"Units": f"{self.n_units:,}", "Fit": measures}

    def _covariance_name(self) -> str:
        return self.answer.vcov

    def _method_name(self) -> str:
        return _METHODS[self.estimator]

    def _effects_sentences(self, words: Labeller) -> Iterator[str]:
        yield f"The panel has {counted(self.n_units, 'unit')}."

    def _inference_sentences(self) -> Iterator[str]:
        yield f"Standard errors are {self.covariance}{_CITED.get(self.answer.vcov, '')}."
        yield self._tests_sentence()

    def _script(self) -> Script:
        return script(self)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RandomEffectsFit(ClassicFit):
    """Feasible GLS with an effect for each unit. Predictions are for a unit whose effect is zero."""

    works: ClassVar[Mapping[str, str]] = {
        "Baltagi and Chang 1994": "Baltagi BH, Chang YJ (1994). Incomplete panels: a comparative study of "
        "alternative estimators for the unbalanced one-way error component regression model. Journal of "
        "Econometrics, 62(2), 67-89.",
        "Mundlak 1978": "Mundlak Y (1978). On the pooling of time series and cross section data. Econometrica, "
        "46(1), 69-85.",
        "Swamy and Arora 1972": "Swamy PAVB, Arora SS (1972). The exact finite sample properties of the "
        "estimators of coefficients in the error components regression models. Econometrica, 40(2), 261-275.",
    }

    mundlak_terms: tuple[str, ...] = ()

    @property
    def variances(self) -> Variances:
        """`.residual` and `.unit`."""
        return Variances(*self.answer.variances)

    @property
    def theta(self) -> pd.Series:
        """By unit, the share of its mean that was taken from its rows: 0 is pooling, and 1 fixed effects."""
        units = self.model.source.frame[self.model.source.unit][self.used]
        sizes = units.groupby(units, observed=True).size()
        return pd.Series(self.variances.shares(sizes.to_numpy()), index=sizes.index, name="theta")

    def statistics(self) -> dict[str, float]:
        return {"unit share of variance": self.variances.unit / sum(self.variances)}

    def predict(self, new: Any = None, scale: str = "response") -> pd.Series:
        """The expected outcome. Mundlak terms that `new` lacks are its units' means in the fit's sample."""
        if new is not None and self.mundlak_terms:
            source, new = self.model.source, new.data if isinstance(new, Panel) else to_pandas(new)
            means = source.frame.groupby(source.unit, observed=True)[list(self.mundlak_terms)].first()
            for name in means.columns.difference(new.columns):
                new = new.assign(**{name: means[name].reindex(column(new, str(source.unit))).to_numpy()})
        return super().predict(new, scale)

    def breusch_pagan(self) -> SpecificationTest:
        """The Lagrange multiplier test for unit effects. A small p-value rejects pooled least squares."""
        statistic, bias = in_python.breusch_pagan(self.model)
        if lags := outcome_lags(self):
            raise UnsupportedError(
                f"The Breusch-Pagan test is not valid with the lagged outcome {listing(lags)}."
            )
        if abs(bias) > _LARGEST_BIAS:
            raise EstimationError(
                "There are too few units for so many regressors that differ between them, so the Breusch-Pagan "
                "test would reject where there are no unit effects. Drop terms."
            )
        checked = run_checked(
            self.engine,
            bool(self.verification.checks),
            in_r=partial(in_r.breusch_pagan, self.model),
            in_python=lambda: statistic,
            compare=lambda r, python: [close("LM statistic", r, python, max(1, r))],
        )
        return SpecificationTest(
            title="Breusch-Pagan test for unit effects",
            null="there are no unit effects, and the errors are independent with one variance",
            statistic=checked.answer,
            df=1,
            verification=checked.verification,
        )

    def table_effects(self, naming: Naming) -> list[str]:
        unit = str(self.model.source.unit)
        return [f"Random intercept by {naming.labels.get(unit, unit)}"]

    def as_data(self) -> dict[str, Any]:
        return super().as_data() | {"variances": self.variances._asdict()}

    def _cautions(self) -> Iterator[Caution]:
        yield from super()._cautions()
        if self.variances.unit == 0:
            yield Caution(
                "The variance of the unit effects is estimated as zero, so this is pooled least squares."
            )

    def _summary_facts(self) -> dict[str, str]:
        residual, unit = self.variances
        theta = " to ".join(dict.fromkeys(f"{share:.4f}" for share in self.theta.agg(["min", "max"])))
        return super()._summary_facts() | {
            "Variances": f"unit {unit:.4g}, residual {residual:.4g}",
            "Theta": theta,
        }

    def _effects_sentences(self, words: Labeller) -> Iterator[str]:
        yield from super()._effects_sentences(words)
        yield (
            f"The variances are {self.variances.unit:.4g} for the unit effects and {self.variances.residual:.4g} "
            "for the errors (Swamy and Arora 1972; Baltagi and Chang 1994)."
        )
        if self.mundlak_terms:
            yield f"The regressors' unit means enter as {joined(self.mundlak_terms)} (Mundlak 1978)."

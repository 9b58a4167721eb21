"""The result of a classic estimator."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import ClassVar

import numpy as np
import pandas as pd

from panelproof.errors import EstimationError, UnsupportedError, counted
from panelproof.estimators.classic import in_python, in_r
from panelproof.estimators.classic.checks import compare_answers
from panelproof.estimators.classic.records import Answer, Request
from panelproof.estimators.common.cautions import few_clusters, without_tests
from panelproof.estimators.common.checking import Checked, run_checked
from panelproof.estimators.common.fit import RegressionFit
from panelproof.estimators.common.prediction import Params
from panelproof.estimators.linear.covariance_options import describe_covariance
from panelproof.estimators.linear.records import CovarianceRequest
from panelproof.formula.labels import Labeller
from panelproof.formula.model import BoundModel
from panelproof.progress import showing_time
from panelproof.results.cautions import Caution
from panelproof.results.fit import coefficient_fields
from panelproof.results.script import Script
from panelproof.results.verification import Provenance

_DOUBTFUL_CLUSTERS = 12  # effective ones
_TITLES = {"first_difference": "First differences"}
_METHODS = {"first_difference": "least squares on the changes between consecutive periods"}
_CITED = {"CR2": " (Bell and McCaffrey 2002)", "CR3": " (MacKinnon et al. 2023)"}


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
    return f"plm, with the {answer.vcov} covariance by panelproof's R code"


def fit_classic(model: BoundModel, request: Request, engine: str, verify: bool) -> "ClassicFit":
    answer, other, verification = _ask(model, request, engine, verify)
    design, covariance = answer.design, answer.covariance
    versions = design.versions | (other.design.versions if other else {})
    return ClassicFit(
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
        answer=answer,
    )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ClassicFit(RegressionFit):
    """Least squares on a panel's transformed rows."""

    works: ClassVar[Mapping[str, str]] = {}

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
        raise UnsupportedError(f"A result of {self.estimator} has no R script.")

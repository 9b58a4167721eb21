"""feols, fepois and lsdv in the Python engine."""

from typing import NamedTuple

import numpy as np

from panelproof.engines.python.absorb import Absorber
from panelproof.engines.python.design import check_size, fill_columns, plan_columns
from panelproof.engines.python.identification import effective_clusters
from panelproof.engines.python.least_squares import Solution, least_squares, refuse_constant, two_stage
from panelproof.engines.python.sample import Groups, Sample, combine
from panelproof.engines.python.versions import VERSIONS
from panelproof.errors import EstimationError, check_choice
from panelproof.estimators.linear.bootstrap_records import BootstrapAnswer, BootstrapRequest, WaldRequest
from panelproof.estimators.linear.in_python import few_clusters, reduced_forms, wald_bootstrap
from panelproof.estimators.linear.in_python.bootstrap import wild_bootstrap
from panelproof.estimators.linear.in_python.covariance import covariance, sample_clusters
from panelproof.estimators.linear.in_python.poisson import fit_poisson
from panelproof.estimators.linear.records import (
    Covariance,
    CovarianceRequest,
    Estimate,
    Influence,
    ReducedForm,
    Specification,
    Values,
)
from panelproof.formula.model import BoundModel, ColumnKey


class State(NamedTuple):
    solution: Solution
    keys: list[ColumnKey]
    used: np.ndarray
    dropped: dict[str, int]
    means: np.ndarray | None  # of a Poisson fit


def refuse_absorbed_outcome(solution: Solution) -> None:
    if len(solution.coef) and solution.sums["within"] <= 1e-20 * solution.sums["total"]:
        raise EstimationError(
            "The outcome does not vary within the fixed effects, so there is nothing to explain."
        )


class PythonLinear:
    """The fit is made on first need and kept with the model, so that each question costs only its own work."""

    def __init__(self, model: BoundModel, estimator: str) -> None:
        self.model, self.estimator = model, check_choice("estimator", estimator, ("feols", "lsdv", "fepois"))
        owner = model.same_fit_as or model
        sample = None
        if "python" not in owner.cache:
            sample = Sample(owner)
            owner.cache["python"] = self._fit(sample)
        self.sample = sample if sample and owner is model else Sample(model, owner.cache["python"].used)
        self._state: State = owner.cache["python"]
        self.solution = self._state.solution

    def _fit(self, sample: Sample) -> State:
        model = self.model
        if self.estimator == "fepois":
            solution, keys, means = fit_poisson(sample)
            return State(solution, keys, sample.used, sample.dropped, means)
        sample.drop_singletons()
        effects = sample.effects()
        keys = plan_columns(sample, model.regressors, absorbed_intercept=bool(model.fixed_effects))
        intercept = () in keys
        endogenous, instruments = (
            plan_columns(sample, block, absorbed_intercept=True) if block else []
            for block in (model.endogenous, model.instruments)
        )
        check_size(sample.n, len(keys + endogenous + instruments))
        columns = fill_columns(sample, [*keys, *endogenous, *instruments, ((model.response, None),)])
        if model.offsets:
            columns[:, -1] -= sample.offset()
        refuse_constant(columns[:, -1])
        if model.endogenous:
            solution = two_stage(columns, (len(keys), len(endogenous)), effects, sample.weights(), intercept)
        else:
            solution = least_squares(columns, effects, sample.weights(), intercept)
        refuse_absorbed_outcome(solution)
        return State(solution, keys + endogenous, sample.used, sample.dropped, None)

    def fit(self, request: CovarianceRequest) -> tuple[Estimate, Covariance]:
        solution, keys, used, dropped, _ = self._state
        kept = solution.kept.tolist()
        levels, n_fixed = tuple(effect.n for effect in solution.effects), len(self.model.fixed_effects)
        estimate = Estimate(
            used=used,
            dropped=dropped,
            keys=[keys[at] for at in kept],
            collinear=[keys[at] for at in sorted(set(range(len(keys))) - set(kept))],
            coef=solution.coef,
            inverse_information=np.square(solution.transform).sum(axis=1),
            spread=solution.spread,
            effect_levels=levels[:n_fixed],
            slope_levels=levels[n_fixed:],
            sums=solution.sums,
            versions=VERSIONS,
        )
        found = covariance(solution, self.sample, request, self.estimator == "fepois")
        # CR2 and CR3 find these as they go. To the HC covariances, each row is a cluster.
        if kept and request.kind in ("CR0", "CR1", "HC0", "HC1", "HC2", "HC3"):
            found = self._with_support(found, request)
        return estimate, found

    def _with_support(self, found: Covariance, request: CovarianceRequest) -> Covariance:
        ways = sample_clusters(self.sample) or [combine([np.arange(self.sample.n)])]
        return few_clusters.with_support(
            found, self.solution, ways, request.is_default and request.kind == "CR1"
        )

    def inflation_factors(self) -> np.ndarray:
        return self.solution.spread * np.square(self.solution.transform).sum(axis=1)

    def first_stages(self, request: CovarianceRequest) -> list[tuple[np.ndarray, Covariance]]:
        """For each endogenous regressor, the excluded instruments' coefficients on an orthonormal basis."""
        return [
            (stage.coef, covariance(stage, self.sample, request, False))
            for stage in self.solution.first_stages
        ]

    def reduced_form(self, request: CovarianceRequest, with_residual: bool) -> ReducedForm:
        return reduced_forms.reduced_form(self.solution, self.sample, request, with_residual)

    def specification(self, request: CovarianceRequest) -> Specification:
        return reduced_forms.specification(self.solution, self.sample, request)

    def wald_p_values(self, request: WaldRequest) -> np.ndarray:
        return wald_bootstrap.wald_p_values(self.solution, self._clusters(), request)

    def values(self) -> Values:
        solution, keys, _, _, means = self._state
        outcome, offset = self.sample.values(self.model.response), self.sample.offset()
        fitted = outcome - solution.unscaled_residuals() if means is None else means
        effects = []
        if solution.effects:
            explained = fill_columns(self.sample, [keys[at] for at in solution.kept]) @ solution.coef
            rest = (
                (fitted if means is None else np.log(means)) - explained - (0 if offset is None else offset)
            )
            effects = [levels[:, 0] for levels in Absorber(solution.effects, None).remove(rest[:, None])]
        return Values(fitted, outcome - fitted, effects)

    def influence(self) -> Influence:
        return few_clusters.influence(self.solution, self._clusters())

    def effective_clusters(self) -> np.ndarray:
        return effective_clusters(self.solution.basis, self.solution.transform, self._clusters())

    def hotelling_df(self, contrasts: np.ndarray) -> float:
        return few_clusters.hotelling_df(self.solution, self._clusters(), contrasts)

    def bootstrap(self, request: BootstrapRequest) -> BootstrapAnswer:
        return wild_bootstrap(self.solution, sample_clusters(self.sample), request)._replace(
            versions=VERSIONS
        )

    def _clusters(self) -> Groups:
        """Of two ways, the one with fewer clusters."""
        return min(sample_clusters(self.sample), key=lambda groups: groups.n)

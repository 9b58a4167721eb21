"""The questions that the Python engine answers about a feglm fit."""

from panelproof.engines.python.absorb import Absorber
from panelproof.engines.python.design import fill_columns
from panelproof.engines.python.sample import Sample
from panelproof.estimators.common.in_python.problem import outcome_and_weights
from panelproof.estimators.feglm.in_python.fitting import fit_glm
from panelproof.estimators.feglm.records import GlmRequest
from panelproof.estimators.linear.in_python.fitting import PythonLinear, State
from panelproof.estimators.linear.records import Covariance, CovarianceRequest, Estimate, Values
from panelproof.formula.model import BoundModel
from panelproof.results.families import link_named


class PythonFeglm(PythonLinear):
    """Its state holds the linear predictor in the place of a Poisson fit's means."""

    def __init__(self, model: BoundModel, glm: GlmRequest) -> None:
        self.glm = glm
        super().__init__(model, glm.covariance_as)

    def _fit(self, sample: Sample) -> State:
        solution, keys, linear = fit_glm(sample, self.glm)
        return State(solution, keys, sample.used, sample.dropped, linear)

    def fit(self, request: CovarianceRequest) -> tuple[Estimate, Covariance]:
        estimate, found = super().fit(request)
        if (self.glm.family, request.kind, request.ssc) == ("gamma", "iid", "fixest"):
            # fixest applies its small-sample factor although the dispersion already has one.
            n = self.sample.n
            found = found._replace(matrix=found.matrix * (n - 1) / (n - found.n_parameters))
        return estimate, found

    def values(self) -> Values:
        solution, keys, linear = self.solution, self._state.keys, self._state.means
        assert linear is not None
        fitted, offset, effects = link_named(self.glm.link).invert(linear), self.sample.offset(), []
        if solution.effects:
            rest = linear - fill_columns(self.sample, [keys[at] for at in solution.kept]) @ solution.coef
            rest -= 0 if offset is None else offset
            effects = [levels[:, 0] for levels in Absorber(solution.effects, None).remove(rest[:, None])]
        return Values(fitted, outcome_and_weights(self.sample)[0] - fitted, effects)

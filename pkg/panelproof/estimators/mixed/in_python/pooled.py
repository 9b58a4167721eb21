"""The negative binomial with no random effect."""

import numpy as np

from panelproof.estimators.common.in_python.problem import (
    Problem,
    build_problem,
    drop_levels_without_events,
    usable_sample,
)
from panelproof.estimators.common.in_python.separation import weighted_gram
from panelproof.estimators.mixed.in_python.clustering import working_sandwich
from panelproof.estimators.mixed.in_python.likelihood import Likelihood
from panelproof.estimators.mixed.in_python.optimiser import Objective, minimise
from panelproof.estimators.mixed.in_python.working import working_model
from panelproof.estimators.mixed.records import POISSON_SIZE, MixedEstimate, MixedRequest
from panelproof.formula.model import BoundModel
from panelproof.results.families import NEGATIVE_BINOMIAL, POISSON, Family


class _Pooled(Objective):
    """The parameters are the coefficients and any log(size)."""

    terms = ()

    def __init__(self, problem: Problem, family: Family) -> None:
        self._problem, self.n_fixed = problem, problem.basis.shape[1]
        self._likelihood = Likelihood(family, problem.outcome, problem.weights)
        self._derivatives = np.empty((5, len(problem.outcome)))

    def evaluate(self, params: np.ndarray) -> tuple[float, np.ndarray]:
        likelihood, basis = self._likelihood, self._problem.basis
        log_size = params[-1] if likelihood.has_size else 0.0
        rows, linear = (
            likelihood.rows(log_size),
            basis @ params[: self.n_fixed] + self._problem.offset - log_size,
        )
        logliks, scores = rows.derivatives(linear, self._derivatives)[:2]
        gradient = scores @ basis
        if likelihood.has_size:
            by_size = likelihood.derivative_of_constants(log_size) - rows.sizes @ np.logaddexp(0, linear)
            gradient = np.append(gradient, by_size - scores.sum())
        return -logliks.sum(), -gradient

    def fixed_block(self, params: np.ndarray, exact: bool) -> np.ndarray:
        self.evaluate(params)
        return weighted_gram(self._problem.basis, self._derivatives[2])

    def scales(self, params: np.ndarray) -> np.ndarray:
        # A large size is weakly determined, and short differences of its gradient are lost in rounding.
        return np.full(len(params) - self.n_fixed, 10.0)


def fit_pooled(model: BoundModel, request: MixedRequest) -> MixedEstimate:
    family = NEGATIVE_BINOMIAL
    sample = usable_sample(model, family.name, whole=True)
    drop_levels_without_events(sample, family)
    problem = build_problem(sample, family, None)
    counts, basis, (n, p), size = problem.outcome, problem.basis, problem.basis.shape, np.inf
    weights = problem.weights
    start = (np.log(family.link().starting_means(counts, weights)) - problem.offset) @ basis / n
    with np.errstate(all="ignore"):
        optimum = minimise(_Pooled(problem, POISSON), start, None, lambda *_: None)
        means = np.exp(basis @ optimum.params + problem.offset)
        excess = weights @ ((counts - means) ** 2 - counts) / (weights @ means**2)  # 1 / size, by moments
        if excess * POISSON_SIZE * max(1, counts.mean()) > 1:
            start = np.append(optimum.params, -np.log(excess))
            optimum = minimise(_Pooled(problem, family), start, None, lambda *_: None)
            size, means = (
                float(np.exp(optimum.params[p])),
                np.exp(basis @ optimum.params[:p] + problem.offset),
            )
    variances = family.variance(means, size) / weights
    rows = basis * (means / np.sqrt(variances))[:, None]
    covariance = problem.transform @ np.linalg.inv(rows.T @ rows) @ problem.transform.T
    estimate = MixedEstimate(
        design=problem.design,
        coef=problem.transform @ optimum.params[:p],
        vcov=covariance,
        components=[],
        sigma=1.0,
        size=size,
        loglik=float(-optimum.value),
        pearson=float(((counts - means) ** 2 / variances).sum()),
        nagq=1,
        iterations=optimum.iterations,
        last_step=optimum.last_step,
        joint=covariance,
        pearson_df=n - p,
    )
    if request.vcov != "cluster":
        return estimate
    working = working_model(problem, [], estimate, sample.groups(model.clusters[0]))
    return estimate._replace(clustered=working_sandwich(working, estimate))

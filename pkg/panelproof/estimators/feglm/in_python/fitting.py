"""From a sample to the weighted least-squares fit that stands for it in every covariance."""

from dataclasses import replace

import numpy as np
from scipy import special

from panelproof.engines.python.design import plan_columns
from panelproof.engines.python.least_squares import Solution
from panelproof.engines.python.sample import Sample
from panelproof.estimators.common.in_python.problem import outcome_and_weights, settle_outcome
from panelproof.estimators.feglm.in_python.conditional import fit_conditional
from panelproof.estimators.feglm.in_python.correction import correct_bias, refit_effects
from panelproof.estimators.feglm.in_python.likelihood import Point
from panelproof.estimators.feglm.in_python.maximum import Problem, maximise, refuse_separation
from panelproof.estimators.feglm.records import GlmRequest
from panelproof.formula.model import ColumnKey
from panelproof.results.families import family_named, link_named


def fit_glm(sample: Sample, request: GlmRequest) -> tuple[Solution, list[ColumnKey], np.ndarray]:
    """The weighted fit, the design's columns and the linear predictor. Drops uninformative rows from the sample."""
    model = sample.model
    settle_outcome(sample, request.family, whole=request.family == "negative_binomial")
    _drop_uninformative(sample, request.family)
    keys = plan_columns(sample, model.regressors, absorbed_intercept=bool(model.fixed_effects))
    estimable = None
    while True:
        problem = Problem.of(sample, request, keys)
        point, coef, kept, separated, solution = maximise(problem, *problem.start())
        estimable = kept if estimable is None else estimable
        if len(lost := np.setdiff1d(estimable, kept)):
            refuse_separation(problem, lost)
        if not sample.drop(separated, "separated by the fixed effects"):
            break
        _drop_uninformative(sample, request.family)
    problem = problem.only(kept)
    if request.conditional:
        solution = fit_conditional(problem)
        moved = point.linear + _about_unit_means(problem, problem.design @ (solution.coef - coef))
        return replace(solution, kept=kept), keys, refit_effects(problem, replace(point, linear=moved)).linear
    sums = _sums(problem, point)
    # The last step had the observed information. fixest's fenegbin keeps that, and a logit's is the expected.
    if request.link != "logit" and request.family != "negative_binomial":
        solution = _at_information(problem, point)
    if request.bias_correction and problem.effects and len(kept) and _counts_successes(problem):
        point, change = correct_bias(problem, point, solution)
        coef, solution, sums["corrected"] = coef + change, _at_information(problem, point), 1.0
    return replace(solution, coef=coef, kept=kept, sums=sums), keys, point.linear


def _about_unit_means(problem: Problem, values: np.ndarray) -> np.ndarray:
    codes, sizes = problem.effects[0]
    return values - (np.bincount(codes, values) / sizes)[codes]


def _at_information(problem: Problem, point: Point) -> Solution:
    score, _, information = point.slopes()
    return problem.regress(score, information)


def _counts_successes(problem: Problem) -> bool:
    """A share of unknown trials has no known variance to correct by."""
    return problem.sample.model.failures is not None or not (problem.outcome * (1 - problem.outcome)).any()


def _drop_uninformative(sample: Sample, family: str) -> None:
    reason = "whose outcome never changes" if family == "binomial" else "with only zero outcomes"
    before = None
    while before != sample.n:
        before = sample.n
        for grouping in sample.model.fixed_effects:
            groups = sample.groups(grouping)
            sides = family_named(family).sides(outcome_and_weights(sample)[0])
            is_stuck = np.abs(np.bincount(groups.codes, sides)) == groups.sizes
            sample.drop(is_stuck[groups.codes], f"in a fixed effect {reason}")
        sample.drop_singletons()


def _sums(problem: Problem, point: Point) -> dict[str, float]:
    """At the maximum. The "total" deviance is about one common mean."""
    family, y, weights, size = family_named(point.family), problem.outcome, problem.weights, point.size
    average = weights @ y / weights.sum()
    if family.has_trials:
        shares = np.flatnonzero(y * (1 - y))
        saturated = -weights[shares] @ (special.entr(y[shares]) + special.entr(1 - y[shares]))
        loglik = weights @ point.kernel()
        null = -weights.sum() * (special.entr(average) + special.entr(1 - average))
        return {
            "deviance": 2 * (saturated - loglik),
            "total": 2 * (saturated - null),
            "loglik": loglik + _log_orderings(problem.sample),
            "corrected": 0.0,
        }
    means = link_named(point.link).invert(point.bounded)
    sums = {
        "deviance": weights @ family.deviance(y, means, size),
        "total": weights @ family.deviance(y, average, size),
    }
    if family.has_size:
        constant = (
            special.gammaln(y + size) - special.gammaln(size) - special.gammaln(y + 1) - y * np.log(size)
        )
        sums |= {"loglik": weights @ (point.kernel() + constant), "size": size}
    return sums


def _log_orderings(sample: Sample) -> float:
    """The binomial coefficients' part of the log-likelihood."""
    if sample.model.failures is None:
        return 0.0
    successes, failures = sample.values(sample.model.response), sample.values(sample.model.failures)
    logs = -np.log1p(successes + failures) - special.betaln(successes + 1, failures + 1)
    weights = sample.weights()
    return float(logs.sum() if weights is None else weights @ logs)

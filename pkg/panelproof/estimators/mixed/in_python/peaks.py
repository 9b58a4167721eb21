"""The maxima of a mixed model's likelihood, from many starts."""

import copy
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from panelproof.errors import EstimationError
from panelproof.estimators.common.in_python.problem import Problem
from panelproof.estimators.common.in_python.terms import Term, count_entries, pack, unpack
from panelproof.estimators.mixed.in_python.crossed import GaussianCrossed, are_crossed_intercepts
from panelproof.estimators.mixed.in_python.gaussian import GaussianIntercept, GaussianSparse
from panelproof.estimators.mixed.in_python.grouped import GaussianGrouped
from panelproof.estimators.mixed.in_python.integrated import Integrated
from panelproof.estimators.mixed.in_python.laplace import Laplace
from panelproof.estimators.mixed.in_python.likelihood import Likelihood
from panelproof.estimators.mixed.in_python.optimiser import Objective, Optimum, minimise, not_converged
from panelproof.estimators.mixed.in_python.probit import ProbitIntercept
from panelproof.estimators.mixed.in_python.quadrature import RandomIntercept
from panelproof.estimators.mixed.in_python.starts import find_starts
from panelproof.estimators.mixed.records import (
    LAPLACE_SETTLED,
    POISSON_SIZE,
    SAME_HEIGHT,
    MixedEstimate,
    MixedRequest,
)
from panelproof.estimators.mixed.roots import lower_root
from panelproof.results.families import POISSON, Family


class Peak(NamedTuple):
    objective: Objective  # whose terms are on the axes that the parameters refer to
    optimum: Optimum

    @property
    def has_size(self) -> bool:
        return _has_size(self.objective, self.optimum.params)

    def is_above(self, objective: Objective, params: np.ndarray, value: float) -> bool:
        """Whether that point lies just under this peak, so that a climb from it would end here."""
        own, p = self.optimum.params, objective.n_fixed
        if value < self.optimum.value - SAME_HEIGHT or len(params) != len(own):
            return False
        if self.has_size and abs(params[-1] - own[-1]) > 0.3:
            return False
        terms = self.objective.terms
        factors = zip(unpack(terms, own[p:]), unpack(terms, params[p:]), strict=True)
        scales = unpack(terms, self.objective.scales(own))
        for term, other, (here, there), scale in zip(terms, objective.terms, factors, scales, strict=True):
            there = np.linalg.solve(term.transform, other.transform) @ there
            if (np.abs(here @ here.T - there @ there.T) > 0.2 * np.outer(scale[:, 0], scale[:, 0])).any():
                return False
        return True


def _has_size(objective: Objective, params: np.ndarray) -> bool:
    return len(params) > objective.n_fixed + count_entries(objective.terms)


class _Start(NamedTuple):
    terms: Sequence[Term]
    params: np.ndarray
    inverse: np.ndarray | None = None


class _Abandoned(Exception):
    """The climb nears a known peak."""


class _PoissonLimit(Exception):
    """The negative binomial's size grows without end. The argument is the other parameters."""


class Landscape:
    """The likelihood with one number of quadrature points. Peaks are listed highest first."""

    def __init__(self, problem: Problem, terms: Sequence[Term], request: MixedRequest, points: int) -> None:
        self._problem, self._terms, self._request, self._points = problem, terms, request, points
        self._objective = self._objective_of(problem.family)
        if problem.family.has_size:
            self._objective.largest_log_size = np.log(POISSON_SIZE * max(1, problem.outcome.mean()))
        self._peaks: list[Peak] = []
        self._lowest_value = np.inf

    def search(self, hint: MixedEstimate | None) -> list[Peak]:
        starts = list(find_starts(self._objective, self._usual_start(), self._problem.family.name))
        starts += [self._params_of(hint)] if hint else []
        return self._climb_all(_Start(self._terms, start) for start in starts)

    def follow(self, peaks: Sequence[Peak], hint: MixedEstimate | None = None) -> list[Peak]:
        """Where the peaks of a coarser quadrature have moved to."""
        starts = [_Start(objective.terms, optimum.params, optimum.inverse) for objective, optimum in peaks]
        return self._climb_all(starts + ([_Start(self._terms, self._params_of(hint))] if hint else []))

    def from_usual_start(self) -> list[Peak]:
        return self._climb_all([_Start(self._terms, self._usual_start())])

    def would_move(self, peak: Peak) -> float:
        """By one step of Newton's method: the most that any combination of the estimates moves, in standard errors."""
        objective = self._objective if peak.has_size == self._problem.family.has_size else self._poisson
        objective, params = _on_axes(objective, peak.objective.terms), peak.optimum.params
        p = objective.n_fixed
        # A variance of zero has no gradient, so it is tried a little above.
        nudges = 0.02 * objective.scales(params)
        for at in np.flatnonzero(pack([np.eye(term.width) for term in objective.terms])):
            lifted = np.where(np.arange(len(params)) == p + at, nudges[at], params)
            if abs(params[p + at]) < nudges[at] / 100 and objective.evaluate(lifted)[1][p + at] < 0:
                return np.inf
        gradient = objective.evaluate(params)[1]
        step = peak.optimum.inverse @ gradient
        shift = float(np.sqrt(gradient @ step))
        if isinstance(peak.objective, Integrated) or not shift > LAPLACE_SETTLED:
            return shift
        # In large groups a grid's gradient is rougher than the Laplace approximation, so its values must bear it out.
        ends = params + step / shift / 2, params - step / shift / 2
        gaps = [objective.evaluate(end)[0] - peak.objective.evaluate(end)[0] for end in ends]
        return float(np.fmin(shift, abs(gaps[0] - gaps[1])))

    def _objective_of(self, family: Family) -> Objective:
        problem, terms = self._problem, self._terms
        one_intercept = len(terms) == 1 and terms[0].keys == [()]
        if family.is_normal:
            if one_intercept:
                return GaussianIntercept(problem, terms, self._request.reml)
            if all(np.array_equal(term.codes, terms[0].codes) for term in terms[1:]):
                return GaussianGrouped(problem, terms, self._request.reml)
            if are_crossed_intercepts(terms):
                return GaussianCrossed(problem, terms, self._request.reml)
            return GaussianSparse(problem, terms, self._request.reml)
        likelihood = Likelihood(family, problem.outcome, problem.weights)
        if self._points > 1 and not one_intercept:
            return Integrated(problem, terms, likelihood, self._points)
        if likelihood.is_probit and self._points > 1:
            return ProbitIntercept(problem, terms, likelihood, self._points)
        if one_intercept and not likelihood.is_probit:
            return RandomIntercept(problem, terms[0], likelihood, self._points)
        return Laplace(problem, terms, likelihood)

    @cached_property
    def _poisson(self) -> Objective:
        return self._objective_of(POISSON)

    def _usual_start(self) -> np.ndarray:
        problem, family = self._problem, self._problem.family
        if family.is_normal:
            return pack([np.eye(term.width) for term in self._terms])
        link, n = family.link(), len(problem.outcome)
        means = link.starting_means(problem.outcome, problem.weights)
        coef = (link.apply(means) - problem.offset) @ problem.basis / n
        spread = 1.0 if family.has_trials else 0.6
        factors = [np.diag([0.3 if key else spread for key in term.keys]) for term in self._terms]
        params = np.append(coef, pack(factors))
        return _with_best_size(self._objective, params) if family.has_size else params

    def _params_of(self, estimate: MixedEstimate) -> np.ndarray:
        pairs = zip(self._terms, estimate.components, strict=True)
        factors = [np.linalg.solve(term.transform, given.factor) / estimate.sigma for term, given in pairs]
        coef = np.linalg.solve(self._problem.transform, estimate.coef)[: self._objective.n_fixed]
        log_size = [np.log(estimate.size)] if np.isfinite(estimate.size) else []
        return np.concatenate([coef, pack(list(map(lower_root, factors))), log_size])

    def _climb_all(self, starts: Iterable[_Start]) -> list[Peak]:
        for start in starts:
            try:
                found = self._climb(*start)
            except (_Abandoned, EstimationError, np.linalg.LinAlgError):
                continue
            if all(abs(found.optimum.value - peak.optimum.value) > SAME_HEIGHT for peak in self._peaks):
                self._peaks.append(found)
        self._peaks.sort(key=lambda peak: peak.optimum.value)
        # A climb that passed every peak and then failed shows that none of them is the maximum.
        if (
            not self._peaks
            or self._lowest_value < self._peaks[0].optimum.value - self._objective.height_error
        ):
            raise not_converged()
        return self._peaks

    def _climb(self, terms: Sequence[Term], params: np.ndarray, inverse: np.ndarray | None) -> Peak:
        objective = _on_axes(self._objective, terms)
        if not self._problem.family.has_size:
            return self._ascend(objective, params, inverse)
        if _has_size(objective, params):
            try:
                return self._ascend(objective, params, inverse)
            except _PoissonLimit as limit:
                params, inverse = limit.args[0], None
        poisson = self._ascend(_on_axes(self._poisson, objective.terms), params, inverse)
        objective, params = _on_axes(objective, poisson.objective.terms), poisson.optimum.params
        # The size is infinite, and the model is the Poisson one, unless a little overdispersion fits better.
        if objective.evaluate(np.append(params, objective.largest_log_size))[0] >= poisson.optimum.value:
            return poisson
        params = _with_best_size(objective, params)
        objective.largest_log_size = np.inf
        return self._ascend(objective, params, None)

    def _ascend(self, objective: Objective, params: np.ndarray, inverse: np.ndarray | None) -> Peak:
        def watch(at: np.ndarray, value: float) -> None:
            self._lowest_value = min(self._lowest_value, value)
            if _has_size(objective, at) and at[-1] > objective.largest_log_size - 1:
                raise _PoissonLimit(at[:-1])
            if any(peak.is_above(objective, at, value) for peak in self._peaks):
                raise _Abandoned

        return Peak(objective, minimise(objective, params, inverse, watch))


def _on_axes(objective: Objective, terms: Sequence[Term]) -> Objective:
    """A climb turns the terms' axes, so each has its own copy."""
    own = copy.copy(objective)
    own.terms = terms
    return own


def _with_best_size(objective: Objective, params: np.ndarray) -> np.ndarray:
    starts = [np.append(params, log_size) for log_size in np.arange(objective.largest_log_size, -2, -2.5)]
    return min(starts, key=lambda start: objective.evaluate(start)[0])

"""The incidental-parameter bias of a binomial fit, to first order (Fernández-Val and Weidner, 2016)."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from panelproof.engines.python.expressions import Evaluator
from panelproof.engines.python.least_squares import Solution
from panelproof.engines.python.sample import Groups, Sample, is_nested
from panelproof.estimators.common.in_python.problem import outcome_and_weights
from panelproof.estimators.feglm.in_python.likelihood import Point
from panelproof.estimators.feglm.in_python.maximum import Problem, maximise


class EffectNoise(NamedTuple):
    """What the estimation of its own fixed effects does to each row."""

    expected_score: np.ndarray  # over the row's information
    variance: np.ndarray  # of its linear predictor
    feedback: np.ndarray  # the part of that predictor's error that comes from the unit's earlier outcomes


def effect_noise(sample: Sample, point: Point, bandwidth: int | None) -> EffectNoise:
    weights, sampling = outcome_and_weights(sample)[1], sample.weights()
    sampling = np.ones(sample.n) if sampling is None else sampling
    score, _, information = point.slopes()
    score, information = weights * score, weights * information
    bend, drift = point.bend, point.drift()
    expected_score, variance, feedback = np.zeros((3, sample.n))
    for effect in _finest(sample.effects()):
        mass = np.bincount(effect.codes, information)[effect.codes]
        variance += np.bincount(effect.codes, sampling * information)[effect.codes] / mass / mass
        expected_score += sampling * drift / mass
        if bandwidth:
            feedback += _earlier_scores(sample, effect, score, bandwidth) / mass
    return EffectNoise(expected_score - variance * (drift + bend / 2) - feedback, variance, feedback)


def correct_bias(problem: Problem, point: Point, solution: Solution) -> tuple[Point, np.ndarray]:
    """The point with the slopes corrected and the effects fitted again, and the change in the slopes.

    `solution` is weighted by the expected information at `point`, the maximum.
    """
    assert solution.weights is not None
    roots = np.sqrt(solution.weights)
    noise = effect_noise(problem.sample, point, problem.request.bandwidth)
    coordinates = -solution.basis.T @ (roots * noise.expected_score)
    # Net of the fixed effects, the change leaves them close to their new maximum.
    start = replace(point, linear=point.linear + solution.basis @ coordinates / roots)
    return refit_effects(problem, start), solution.transform @ coordinates


def refit_effects(problem: Problem, start: Point) -> Point:
    return maximise(problem.only(np.arange(0)), start, np.empty(0)).point


def _earlier_scores(sample: Sample, effect: Groups, score: np.ndarray, bandwidth: int) -> np.ndarray:
    """Summed over the periods before each row, with each lag scaled up for the rows that lack it."""
    calendar, total = Evaluator(sample.model), np.zeros(sample.n)
    places = np.append(np.where(sample.used, np.cumsum(sample.used) - 1, -1), -1)
    for steps in range(1, bandwidth + 1):
        earlier = places[sample.select(calendar.rows_earlier(steps))]
        is_pair = (earlier >= 0) & (effect.codes[earlier] == effect.codes)
        scales = effect.sizes / np.bincount(effect.codes, is_pair).clip(min=1)
        total += np.where(is_pair, score[earlier] * scales[effect.codes], 0)
    return total


def _finest(effects: list[Groups]) -> list[Groups]:
    """Without those that another effect already spans, such as regions beside their counties."""
    found: list[Groups] = []
    for effect in sorted(effects, key=lambda effect: -effect.n):
        if not any(is_nested(finer, effect) for finer in found):
            found.append(effect)
    return found

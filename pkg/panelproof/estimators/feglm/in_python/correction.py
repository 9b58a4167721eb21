"""The incidental-parameter bias of a binomial fit, to first order (Fernández-Val and Weidner, 2016)."""

from dataclasses import replace

import numpy as np

from panelproof.engines.python.least_squares import Solution
from panelproof.engines.python.sample import Groups, is_nested
from panelproof.estimators.feglm.in_python.likelihood import Point
from panelproof.estimators.feglm.in_python.maximum import Problem, maximise


def correct_bias(problem: Problem, point: Point, solution: Solution) -> tuple[Point, np.ndarray]:
    """The point with the slopes corrected and the effects fitted again, and the change in the slopes.

    `solution` is weighted by the expected information at `point`, the maximum.
    """
    information, sampling = solution.weights, problem.sample.weights()
    assert information is not None
    sampling = np.ones(problem.sample.n) if sampling is None else sampling
    bend, drift = point.bias_terms()
    # Each row's expected score, over its information, from the noise in its own fixed effects.
    pull = np.zeros(problem.sample.n)
    for effect in _finest(problem.effects):
        mass = np.bincount(effect.codes, information)
        variance = np.bincount(effect.codes, sampling * information) / mass / mass
        pull += sampling * drift / mass[effect.codes] - variance[effect.codes] * (drift + bend / 2)
    roots = np.sqrt(information)
    coordinates = -solution.basis.T @ (roots * pull)
    # Net of the fixed effects, the change leaves them close to their new maximum.
    start = replace(point, linear=point.linear + solution.basis @ coordinates / roots)
    refitted = maximise(problem.only(np.arange(0)), start, np.empty(0))
    return refitted.point, solution.transform @ coordinates


def _finest(effects: list[Groups]) -> list[Groups]:
    """Without those that another effect already spans, such as regions beside their counties."""
    found: list[Groups] = []
    for effect in sorted(effects, key=lambda effect: -effect.n):
        if not any(is_nested(finer, effect) for finer in found):
            found.append(effect)
    return found

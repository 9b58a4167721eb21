"""A problem in standard units, its default priors there, and the way back to the user's units."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from panelproof.estimators.bayes.in_python.priors import Prior, Priors
from panelproof.estimators.bayes.in_python.problem import Draws, Problem, in_canonical_order

_WIDTH = 2.5
_INTERCEPT_WIDTH = 5.0


def _rounded(values: np.ndarray) -> np.ndarray:
    # A change of units moves the last bit, and a Markov chain would magnify that into other draws.
    return np.round(values * 2.0**30) / 2.0**30


class Columns(NamedTuple):
    """Columns of unit size, centred if some of them are an intercept."""

    values: np.ndarray
    intercepts: np.ndarray  # a mask: the column of ones, or the dummies that add up to it
    means: np.ndarray
    sizes: np.ndarray
    inflation: np.ndarray  # a column's size over the size of what the other columns leave of it

    def to_original(self) -> np.ndarray:
        """The matrix that takes coefficients of these columns to those of the original ones."""
        return (np.eye(len(self.sizes)) - np.outer(self.intercepts, self.means)) / self.sizes


def _intercepts(matrix: np.ndarray) -> np.ndarray:
    dummies = ((matrix == 0) | (matrix == 1)).all(axis=0)
    for first in np.flatnonzero(dummies):
        covered = np.zeros(len(matrix))
        for last in range(first, len(dummies)):
            covered += matrix[:, last]
            if not dummies[last] or covered.max() > 1:
                break
            if covered.all():
                return np.isin(np.arange(len(dummies)), range(first, last + 1))
    return np.zeros_like(dummies)


def standardise(matrix: np.ndarray) -> Columns:
    intercepts = _intercepts(matrix)
    means = np.where(intercepts, 0, matrix.mean(axis=0)) * intercepts.any()
    centred = matrix - means
    sizes = np.where(intercepts, 1, np.sqrt((centred**2).mean(axis=0)))
    values = _rounded(centred / sizes)
    inverse = linalg.inv(np.linalg.qr(values, mode="r"))
    inflation = np.where(intercepts, 1, np.sqrt(len(matrix) * (inverse**2).sum(axis=1)))
    return Columns(values, intercepts, means, sizes, inflation)


class Scaling:
    """`problem` is the given one in canonical order and standard units."""

    def __init__(self, given: Problem) -> None:
        problem, self._numbers = in_canonical_order(given)
        self.fixed = standardise(problem.design)
        self.random = [standardise(block.columns) for block in problem.blocks]
        self.centre = _centre(problem) if self.fixed.intercepts.any() else 0.0
        self.spread = 1.0
        outcome, offset = problem.outcome, problem.offset + self.centre
        if problem.distribution.is_normal:
            self.spread = float(np.sqrt(np.mean((outcome - offset) ** 2))) or 1.0
            outcome, offset = _rounded((outcome - offset) / self.spread), np.zeros_like(offset)
        blocks = tuple(b._replace(columns=c.values) for b, c in zip(problem.blocks, self.random, strict=True))
        self.problem = replace(
            problem, outcome=outcome, offset=_rounded(offset), design=self.fixed.values, blocks=blocks
        )

    def default_priors(self) -> Priors:
        """In standard units. Inflation keeps them weak for correlated columns, such as year and its square."""
        widths = np.where(self.fixed.intercepts, _INTERCEPT_WIDTH, _WIDTH * self.fixed.inflation)
        dispersions = {
            "gaussian": Prior("half_normal", scale=_WIDTH),
            "negative_binomial": Prior("inverse_gamma", shape=0.5, scale=0.1),
        }
        return Priors(
            tuple(Prior("normal", scale=float(width)) for width in widths),
            tuple(
                tuple(Prior("half_normal", scale=_WIDTH * float(factor)) for factor in columns.inflation)
                for columns in self.random
            ),
            (Prior("lkj", shape=2.0),) * len(self.random),
            dispersions.get(self.problem.family),
        )

    def units(self, columns: Columns) -> np.ndarray:
        """The size in the user's units of one standard unit of each coefficient."""
        return self.spread / columns.sizes

    def restore(self, draws: Draws) -> Draws:
        """Draws of the standard problem as draws of the given one."""
        coef = self.spread * draws.coef @ self.fixed.to_original().T + self.centre * self.fixed.intercepts
        maps = [self.spread * columns.to_original() for columns in self.random]
        orders = [self._numbers[block.grouping] for block in self.problem.blocks]
        return Draws(
            coef,
            tuple(back @ roots for back, roots in zip(maps, draws.roots, strict=True)),
            tuple(
                effects[:, order] @ back.T
                for back, order, effects in zip(maps, orders, draws.effects, strict=True)
            ),
            draws.dispersion * self.spread,
        )


def _centre(problem: Problem) -> float:
    """Where the intercept would be with no other terms."""
    total = problem.outcome.sum()
    if problem.distribution.is_normal:
        return float(np.mean(problem.outcome - problem.offset))
    if problem.distribution.has_trials:
        return float(special.logit((total + 0.5) / (problem.trials.sum() + 1)) - problem.offset.mean())
    return float(np.log(total + 0.5) - special.logsumexp(problem.offset))

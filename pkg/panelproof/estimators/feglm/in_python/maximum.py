"""Maximum likelihood with fixed effects by Newton's method, each step a weighted least-squares fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, NoReturn

import numpy as np

from panelproof.engines.python.design import fill_columns
from panelproof.engines.python.least_squares import Solution, least_squares
from panelproof.engines.python.sample import Groups, Sample, combine
from panelproof.errors import EstimationError, listing
from panelproof.estimators.common.in_python.problem import outcome_and_weights
from panelproof.estimators.feglm.in_python.likelihood import Point, size_step
from panelproof.estimators.feglm.records import GlmRequest
from panelproof.formula.model import ColumnKey
from panelproof.results.families import family_named, link_named

_MOST_ITERATIONS = 300
_AS_GOOD_AS_POISSON = 1000  # a size of this many times the mean adds a thousandth to the variance


class Maximum(NamedTuple):
    point: Point
    coef: np.ndarray
    kept: np.ndarray  # the design's columns that are not collinear
    separated: np.ndarray  # the rows that the fixed effects predict perfectly
    last_step: Solution


@dataclass(frozen=True)
class Problem:
    sample: Sample
    request: GlmRequest
    keys: Sequence[ColumnKey]
    design: np.ndarray
    effects: list[Groups]
    outcome: np.ndarray  # a share, where there are trials
    weights: np.ndarray  # times the trials

    @classmethod
    def of(cls, sample: Sample, request: GlmRequest, keys: Sequence[ColumnKey]) -> "Problem":
        design = fill_columns(sample, keys)
        return cls(sample, request, keys, design, sample.effects(), *outcome_and_weights(sample))

    def only(self, columns: np.ndarray) -> "Problem":
        if len(columns) == len(self.keys):
            return self
        return replace(self, keys=[self.keys[at] for at in columns], design=self.design[:, columns])

    def regress(self, score: np.ndarray, information: np.ndarray) -> Solution:
        """Of the working residuals, on the regressors and the fixed effects."""
        columns = np.empty((self.sample.n, len(self.keys) + 1), order="F")
        columns[:, :-1] = self.design
        np.divide(score, information, out=columns[:, -1])
        return least_squares(columns, self.effects, self.weights * information, () in self.keys)

    def start(self) -> tuple[Point, np.ndarray]:
        """With its coefficients: the largest effect, or else the intercept, matches the outcome's means."""
        offset, coef = self.sample.offset(), np.zeros(len(self.keys))
        linear = np.zeros(self.sample.n) if offset is None else offset
        intercepts = self.effects[: len(self.sample.model.fixed_effects)]
        if intercepts or () in self.keys:
            groups = intercepts or [combine([np.zeros(self.sample.n, dtype=np.int32)])]
            codes = max(groups, key=lambda effect: effect.n).codes
            mass = np.bincount(codes, self.weights)
            levels = link_named(self.request.link).apply(
                np.bincount(codes, self.weights * self.outcome) / mass
            )
            if self.request.link == "inverse":
                levels -= linear.min()  # every predictor must be above zero
            else:
                levels -= np.bincount(codes, self.weights * linear) / mass
            linear = linear + levels[codes]
            if not intercepts:
                coef[self.keys.index(())] = levels[0]
        return Point(self.request.family, self.request.link, self.outcome, linear, 1.0), coef


def maximise(problem: Problem, point: Point, coef: np.ndarray) -> Maximum:
    family = family_named(problem.request.family)
    sides = family.sides(problem.outcome)
    if family.has_size:
        counts, which = np.unique(problem.outcome, return_inverse=True)
        shares = np.bincount(which, problem.weights)
    was_escaping, size_change, height = False, 0.0, None
    for iteration in range(_MOST_ITERATIONS):
        score, curvature, _ = point.slopes()
        # A row that the fit gets very wrong would otherwise lose its step to rounding.
        curvature = np.maximum(curvature, 1e-4 / point.scale * np.abs(score))
        solution = problem.regress(score, curvature)
        if iteration == 0:
            kept, scales = solution.kept, np.sqrt(solution.spread / (problem.weights @ curvature))
            problem, coef = problem.only(kept), coef[kept]
        elif len(solution.kept) < len(kept):
            # Only the vanishing weights of separated rows can make a column collinear now.
            refuse_separation(problem, np.setdiff1d(np.arange(len(kept)), solution.kept))
        step = score / curvature - solution.unscaled_residuals()
        lengths = np.abs(step) / point.scale
        longest = lengths.max()
        if longest < 1e-8 and abs(size_change) < 1e-8:
            point = replace(point, linear=point.linear + step)
            return Maximum(point, coef + solution.coef, kept, np.zeros(len(step), dtype=bool), solution)
        # A step that moves only outcomes at the edge of their range, and all outwards, can be taken for ever.
        outwards = sides * step > 0.01
        is_escaping = bool(outwards.any() and ((lengths < 1e-6) | outwards).all())
        if is_escaping and was_escaping:
            moves = np.abs(solution.coef) * scales
            if moves.max(initial=0) > 1e-4:
                refuse_separation(problem, np.flatnonzero(moves > 0.2 * moves.max()))
            return Maximum(point, coef, kept, outwards, solution)
        was_escaping = is_escaping
        point, length, height = _ascend(problem, point, step, longest, height)
        coef = coef + length * solution.coef
        if family.has_size:
            point, size_change = _resize(problem, point, size_step(point, problem.weights, counts, shares))
            height = None
    raise EstimationError(f"The fit did not converge in {_MOST_ITERATIONS} steps. Look for extreme values.")


def _ascend(
    problem: Problem, point: Point, step: np.ndarray, longest: float, height: float | None
) -> tuple[Point, float, float | None]:
    """The next point, the share of the step taken and, if that needed it, the likelihood there."""
    length = 1.0
    while True:
        trial = replace(point, linear=point.linear + length * step)
        # Over so short a step the curvature changes too little for it to overshoot.
        if length * longest < 0.5:
            return trial, length, None
        height = float(problem.weights @ point.kernel()) if height is None else height
        with np.errstate(invalid="ignore", divide="ignore"):
            reached = float(problem.weights @ trial.kernel())
        if reached >= height - 1e-12 * abs(height):
            return trial, length, reached
        length /= 2


def _resize(problem: Problem, point: Point, step: float) -> tuple[Point, float]:
    """Also returns the relative change in a typical row's variance."""
    typical = problem.weights @ point.means**2 / (problem.weights @ point.means)
    size = point.size * np.exp(step)
    if step > 0 and size > _AS_GOOD_AS_POISSON * typical:
        model = problem.sample.model
        raise EstimationError(
            f"{model.variables[model.response].label} varies no more than a Poisson count about its fitted "
            "means, so the negative binomial's size is infinite. Use fepois."
        )
    return replace(point, size=size), step * typical / (size + typical)


def refuse_separation(problem: Problem, columns: Sequence[int] | np.ndarray) -> NoReturn:
    model = problem.sample.model
    raise EstimationError(
        f"There is separation in {listing(model.column_name(problem.keys[at]) for at in columns)}: it predicts "
        f"{model.variables[model.response].label} perfectly in some rows, so no finite estimate exists. "
        "Remove the term or those rows, or merge rare levels."
    )

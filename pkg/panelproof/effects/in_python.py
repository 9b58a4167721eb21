"""Average predictions and slopes, with analytic derivatives in the fit's parameters."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from panelproof.effects.identification import Aliases
from panelproof.effects.incidental import Incidental
from panelproof.effects.records import Answer, Question
from panelproof.effects.scenarios import Change, Situation
from panelproof.engines.python.kernels import group_sums
from panelproof.errors import EstimationError
from panelproof.estimators.common.fit import RegressionFit
from panelproof.estimators.common.integration import mean_derivatives
from panelproof.estimators.common.prediction import Params, Rows, linear_predictor


class _Partials(NamedTuple):
    """Of each row's quantity: in its predictor, the random effects' variance, and the slopes of those two."""

    linear: Any
    variance: Any = 0.0
    linear_slope: Any = 0.0
    variance_slope: Any = 0.0


class _Quantity(NamedTuple):
    by_row: np.ndarray
    gradient: np.ndarray  # for each subgroup
    in_predictor: np.ndarray  # each row's derivative in its own linear predictor


def absorbed_part(fit: RegressionFit, rows: Rows) -> np.ndarray:
    """What the fixed effects add to each row's linear predictor."""
    if not fit.model.absorbed_groupings():
        return np.zeros(len(rows.offset))
    return linear_predictor(rows, fit.parameters._replace(coef=np.zeros(len(fit.keys)))) - rows.offset


def integrates(fit: RegressionFit, question: Question) -> bool:
    """Whether the random effects' variances change the answer."""
    return bool(fit.random_keys) and question.effects == "population" and question.link != "identity"


class Averager:
    def __init__(
        self,
        fit: RegressionFit,
        rows: Rows,
        question: Question,
        keeps_spread: bool,
        incidental: Incidental | None,
    ) -> None:
        self.fit, self.rows, self.question, self._incidental = fit, rows, question, incidental
        self._n_groups, self._integrates = question.n_groups, integrates(fit, question)
        self._absorbed = absorbed_part(fit, rows)
        count = len(question.averages) * self._n_groups
        self.identified = np.ones(count, dtype=bool)
        # Rows x averages: each row's weighted distance from its average.
        self.spread = np.zeros((len(rows.offset), count), order="F") if keeps_spread else None

    def answer(self) -> Answer:
        """Absorbed effects are still held fixed: `through_effects` has the derivatives in each row's predictor."""
        fit, question, width = self.fit, self.question, self._n_groups
        count, draws, aliases = len(self.identified), fit.coef_draws, Aliases(fit, self.rows)
        values = np.empty(count if draws is None else (len(draws), count))
        bias = np.zeros(count)
        gradients: list[Any] = [None] * len(question.averages)
        on_rows = np.zeros((fit.nobs, count), order="F") if fit.model.absorbed_groupings() else None
        params = (
            fit.parameters if draws is None else _over_draws(fit.parameters, lambda each: each.mean(axis=0))
        )
        for scenario in dict.fromkeys(average.scenario for average in question.averages):
            situation = Situation(fit, self.rows, scenario)
            own = {at: each for at, each in enumerate(question.averages) if each.scenario == scenario}
            tangents = [
                None if each.along is None else situation.tangent(each, fit.keys) for each in own.values()
            ]
            means = self._means(situation.change, params, 4 if self._integrates else 2)
            for (at, average), tangent in zip(own.items(), tangents, strict=True):
                place = slice(at * width, (at + 1) * width)
                by_row, gradients[at], in_predictor = self._quantity(situation.change, tangent, params, means)
                averages = self._average(by_row) + (question.settled if tangent is None else 0)
                bias[place] = self._own_bias(situation.change, tangent, params)
                values[..., place] = averages - bias[place]
                self.identified[place] = self._average(aliases.undetermined(situation, average)) == 0
                cells = np.arange(fit.nobs), at * width + question.groups
                if on_rows is not None:
                    on_rows[cells] = question.shares * in_predictor
                if self.spread is not None:
                    self.spread[cells] = question.shares * (by_row - averages[question.groups])
            if draws is not None:
                places = (np.array(list(own))[:, None] * width + np.arange(width)).ravel()
                if question.link == "identity" and not question.logged and question.effects != "fitted":
                    values[:, places] += (draws - params.coef) @ np.vstack([gradients[at] for at in own]).T
                else:
                    values[:, places] = list(self._in_each_draw(situation.change, tangents, len(draws)))
        return Answer(values, np.vstack(gradients), on_rows, bias)

    def _own_bias(self, change: Change, tangent: Change | None, params: Params) -> np.ndarray | float:
        if self._incidental is None:
            return 0.0
        slope = None if tangent is None else self._predictor(tangent, params)
        return self._average(self._incidental.own_bias(self._linear(change, params), slope))

    def _in_each_draw(self, change: Change, tangents: list[Any], count: int) -> Iterator[np.ndarray]:
        order, every = 2 if any(tangents) else 0, self.fit.parameters
        for draw in range(count):
            params = _over_draws(every, lambda each, draw=draw: each[draw])
            means = self._means(change, params, order)
            found = []
            for tangent in tangents:
                if tangent is None:
                    found.append(np.log(means[0]) if self.question.logged else means[0])
                else:
                    slope = _slope(means, *self._slopes(change, tangent, params))
                    found.append(slope / means[0] if self.question.logged else slope)
            yield np.concatenate([self._average(by_row) for by_row in found])

    def _predictor(self, change: Change, params: Params) -> np.ndarray:
        """The part that comes from a change's own columns."""
        linear = change.design.times(params.coef) + change.offset
        if self.question.effects == "fitted" and change.random:
            for (by, _), columns, effects in zip(self.rows.terms, change.random, params.effects, strict=True):
                linear += (effects[self.rows.groups[by]] * columns).sum(axis=1)
        return linear

    def _linear(self, change: Change, params: Params) -> np.ndarray:
        others = params.coef.copy()
        others[change.design.positions] = 0
        return self.rows.design @ others + self._absorbed + self._predictor(change, params)

    def _means(self, change: Change, params: Params, order: int) -> list[np.ndarray]:
        """Each row's mean, and its derivatives in the linear predictor."""
        linear = self._linear(change, params)
        variances = self._covariances(change, change, params) if self._integrates else None
        means = mean_derivatives(self.question.link, linear, variances, order)
        if self.question.logged and not (means[0] > 0).all():
            raise EstimationError(
                "An elasticity needs predictions above zero, and some are not. Model the outcome's log, "
                "use a log link, or ask for effect='difference'."
            )
        return means

    def _covariances(self, first: Change, second: Change, params: Params) -> Any:
        terms = zip(first.random, second.random, params.roots, strict=True)
        return sum((np.dot(left, root) * np.dot(right, root)).sum(axis=1) for left, right, root in terms)

    def _slopes(self, change: Change, tangent: Change, params: Params) -> tuple[np.ndarray, Any]:
        """Of the linear predictor and, if it matters, of the random effects' variance."""
        variance_slope = 2 * self._covariances(change, tangent, params) if self._integrates else None
        return self._predictor(tangent, params), variance_slope

    def _quantity(
        self, change: Change, tangent: Change | None, params: Params, means: list[np.ndarray]
    ) -> _Quantity:
        # A normal average's derivative in the variance is half its second derivative in the mean.
        level = _Partials(means[1], means[2] / 2 if self._integrates else 0.0)
        by_row, partials = means[0], level
        if tangent is not None:
            slopes = self._slopes(change, tangent, params)
            by_row = _slope(means, *slopes)
            in_variance = _slope(means[2:], *slopes) / 2 if self._integrates else 0.0
            partials = _Partials(_slope(means[1:], *slopes), in_variance, level.linear, level.variance)
        if self.question.logged and tangent is None:
            by_row, partials = np.log(by_row), _Partials(*(part / by_row for part in partials))
        elif self.question.logged:
            by_row = by_row / means[0]
            pairs = zip(partials, level, strict=True)
            partials = _Partials(*((part - by_row * below) / means[0] for part, below in pairs))
        gradient = self._sums(self.rows.design, partials.linear)
        gradient[:, change.design.positions] = self._sums(change.design.values, partials.linear)
        if tangent is not None:
            gradient[:, tangent.design.positions] += self._sums(tangent.design.values, partials.linear_slope)
        if self._integrates:
            gradient = np.column_stack([gradient, *self._in_roots(change, tangent, params, partials)])
        return _Quantity(by_row, gradient, partials.linear)

    def _in_roots(
        self, change: Change, tangent: Change | None, params: Params, partials: _Partials
    ) -> Iterator[np.ndarray]:
        for term, (columns, root) in enumerate(zip(change.random, params.roots, strict=True)):
            slopes = np.zeros_like(columns) if tangent is None else tangent.random[term]
            loads, load_slopes = columns @ root, slopes @ root
            for row, column in zip(*np.tril_indices(len(root)), strict=True):
                of_variance = columns[:, row] * loads[:, column]
                of_slope = slopes[:, row] * loads[:, column] + columns[:, row] * load_slopes[:, column]
                yield 2 * self._average(partials.variance * of_variance + partials.variance_slope * of_slope)

    def _average(self, by_row: np.ndarray) -> np.ndarray:
        if self._n_groups == 1:
            return np.array([self.question.shares @ by_row])
        return np.bincount(self.question.groups, self.question.shares * by_row)

    def _sums(self, matrix: np.ndarray, factors: np.ndarray) -> np.ndarray:
        weights = self.question.shares * factors
        if self._n_groups == 1:
            return (weights @ matrix)[None]
        return group_sums(matrix, self.question.groups, self._n_groups, weights)


def _slope(means: list[np.ndarray], linear_slope: np.ndarray, variance_slope: Any) -> np.ndarray:
    slope = means[1] * linear_slope
    return slope if variance_slope is None else slope + means[2] * variance_slope / 2


def _over_draws(params: Params, choose: Any) -> Params:
    return Params(choose(params.coef), tuple(map(choose, params.effects)), tuple(map(choose, params.roots)))

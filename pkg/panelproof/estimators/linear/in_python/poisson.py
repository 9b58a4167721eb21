"""Poisson regression with fixed effects, by iteratively reweighted least squares."""

from dataclasses import replace

import numpy as np
from scipy import special

from panelproof.engines.python.design import fill_columns, plan_columns
from panelproof.engines.python.kernels import group_sums
from panelproof.engines.python.least_squares import Solution, least_squares, refuse_constant
from panelproof.engines.python.sample import Groups, Sample
from panelproof.errors import DataError, EstimationError, listing
from panelproof.formula.model import ColumnKey

_MOST_ITERATIONS = 100


def fit_poisson(sample: Sample) -> tuple[Solution, list[ColumnKey], np.ndarray]:
    """The last weighted fit, the design's columns and the fitted means. Drops separated rows from the sample."""
    model = sample.model
    label = model.variables[model.response].label
    if sample.values(model.response).min() < 0 or sample.values(model.response).max() == 0:
        raise DataError(f"A Poisson outcome is never negative and not always zero, unlike {label}.")
    _drop_uninformative(sample)
    keys = plan_columns(sample, model.regressors, absorbed_intercept=bool(model.fixed_effects))
    estimable = None
    while True:
        solution, means, separated, at_start = _iterate(sample, keys)
        estimable = set(at_start) if estimable is None else estimable
        if lost := sorted(estimable - set(solution.kept)):
            raise EstimationError(
                f"There is separation in {listing(model.column_name(keys[at]) for at in lost)}: it picks out rows "
                f"where {label} is always zero, so its coefficient is infinite. Remove the term or those rows."
            )
        if not sample.drop(separated, "separated by the fixed effects"):
            return solution, keys, means
        _drop_uninformative(sample)


def _drop_uninformative(sample: Sample) -> None:
    model, before = sample.model, None
    while before != sample.n:
        before = sample.n
        for grouping in model.fixed_effects:
            codes = sample.groups(grouping).codes
            all_zero = np.bincount(codes, sample.values(model.response)) == 0
            sample.drop(all_zero[codes], "in a fixed effect with only zero outcomes")
        sample.drop_singletons()


class _Totals:
    """At the maximum, the means add up to the outcome in each level of each fixed effect."""

    def __init__(self, outcome: np.ndarray, prior: np.ndarray, effects: list[Groups]) -> None:
        self.outcome, self.prior = outcome, prior
        self._totals = [(effect, self._sums(outcome, effect)) for effect in effects]

    def _sums(self, values: np.ndarray, effect: Groups) -> np.ndarray:
        return group_sums(values[:, None], effect.codes, effect.n, self.prior)[:, 0]

    def match(self, means: np.ndarray) -> float:
        """Scale the means, in place, to each effect's totals in turn. Returns the largest relative change."""
        largest = 0.0
        for effect, totals in self._totals:
            ratios = totals / self._sums(means, effect)
            means *= ratios.take(effect.codes)
            largest = max(largest, np.abs(ratios - 1).max())
        return largest

    def rough_means(self, offset: np.ndarray) -> np.ndarray:
        """Newton's method descends only slowly from too high a start."""
        means = np.exp(offset - offset.max())
        means *= self.prior @ self.outcome / (self.prior @ means)
        self.match(means)
        return means

    def improved(self, means: np.ndarray, last: Solution) -> np.ndarray:
        """Steps on the last fit's curvature, for as long as they shrink fast. Each costs a fraction of a fit."""
        assert last.weights is not None
        inverse_roots, previous, means = last.weights**-0.5, np.inf, means.copy()
        scaled_prior = self.prior * inverse_roots
        while True:
            step = last.basis @ (last.basis.T @ ((self.outcome - means) * scaled_prior))
            step *= inverse_roots
            size = max(step.max(), -step.min())
            means *= np.exp(step, out=step)
            size += self.match(means)
            if not 1e-9 < size < 0.6 * previous:
                return means
            previous = size


def _iterate(sample: Sample, keys: list[ColumnKey]) -> tuple[Solution, np.ndarray, np.ndarray, np.ndarray]:
    """Also returns the separated rows, and the columns that are not collinear at the start."""
    model = sample.model
    effects = sample.effects()
    outcome, prior, offset = sample.values(model.response), sample.weights(), sample.offset()
    prior = np.ones(sample.n) if prior is None else prior
    offset = np.zeros(sample.n) if offset is None else offset
    refuse_constant(outcome * np.exp(-offset))
    saturated, mass = prior @ (special.xlogy(outcome, outcome) - outcome), prior @ outcome
    totals = _Totals(outcome, prior, effects[: len(model.fixed_effects)])
    means = (outcome + totals.rough_means(offset)) / 2
    linear, deviance = np.log(means), np.inf
    columns, active = np.empty((sample.n, len(keys) + 1), order="F"), np.arange(len(keys))
    estimable = None
    for _ in range(_MOST_ITERATIONS):
        working = (outcome - means) / means
        fill_columns(sample, [keys[at] for at in active], columns)
        columns[:, len(active)] = linear - offset + working
        solution = least_squares(columns[:, : len(active) + 1], effects, prior * means, () in keys)
        if estimable is None:
            estimable = active = active[solution.kept]
        elif len(solution.kept) < len(active):
            # Only the vanishing weights of separated rows can make a column collinear now.
            return (
                replace(solution, kept=active[solution.kept]),
                means,
                np.zeros(sample.n, dtype=bool),
                active,
            )
        step = working - solution.unscaled_residuals()
        # A step that lowers only zero outcomes' means, and moves no other row, can be taken for ever.
        separated = (outcome == 0) & (step < -0.01)
        if np.abs(step[~separated]).max() < (1e-6 if separated.any() else 1e-8):
            constant = prior @ special.gammaln(outcome + 1)
            null = prior @ (outcome * offset) + mass * (np.log(mass / (prior @ np.exp(offset))) - 1)
            sums = {
                "loglik": saturated - deviance / 2 - constant,
                "null_loglik": null - constant,
                "deviance": deviance,
            }
            return replace(solution, kept=active, sums=sums), means, separated, active
        for _ in range(30):
            with np.errstate(over="ignore"):
                means = np.exp(np.maximum(linear + step, -300))
            trial = 2 * (saturated - prior @ (outcome * (linear + step) - means))
            if trial <= deviance + 1e-9 * mass:
                break
            step /= 2
        linear += step
        deviance = float(trial)
        # Only a full step can end the search, so these can hasten it but not change where it ends.
        with np.errstate(all="ignore"):
            better = totals.improved(means, solution)
            logs = np.log(better)
            trial = 2 * (saturated - prior @ (outcome * logs - better))
        if trial <= deviance + 1e-13 * mass and logs.min() > -300:
            linear, means, deviance = logs, better, float(trial)
    raise EstimationError(
        f"The Poisson fit did not converge in {_MOST_ITERATIONS} steps. Look for extreme values."
    )

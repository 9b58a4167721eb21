"""The conditional logit: each unit's outcomes given their sum, which its effect does not enter (Chamberlain, 1980)."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import special

from panelproof.engines.python.least_squares import Solution, least_squares
from panelproof.engines.python.sample import Groups
from panelproof.errors import DataError, EstimationError, LimitError
from panelproof.estimators.feglm.in_python.maximum import Problem
from panelproof.estimators.feglm.records import MAX_CONDITIONAL_ROWS

_CELLS_AT_ONCE = 10**6
_MOST_ITERATIONS = 100
_LEAST_VARIANCE = 1e-10  # of a combination of a unit's outcomes, so that its root can be inverted


class _Moments(NamedTuple):
    """Of the outcomes of units with equally many rows, given their sums."""

    loglik: float
    residuals: np.ndarray  # units x rows
    covariances: np.ndarray  # units x rows x rows


def fit_conditional(problem: Problem) -> Solution:
    """As least squares on rows that are whitened within units, whose scores and information are the model's."""
    (units,), outcome = problem.effects, problem.outcome
    _check(problem, units)
    blocks, offset = list(_blocks(units)), problem.sample.offset()
    linear = np.zeros(len(outcome)) if offset is None else offset
    plain = least_squares(np.asfortranarray(np.column_stack([problem.design, outcome])), [units], None, False)
    coordinates: np.ndarray = np.zeros(len(plain.coef))
    basis, step, height = plain.basis, coordinates, -np.inf
    for _ in range(_MOST_ITERATIONS):
        trial = linear + basis @ (coordinates + step)
        loglik, score, information = 0.0, np.zeros(len(step)), np.zeros((len(step), len(step)))
        for rows in blocks:
            own, columns = _moments(trial[rows], outcome[rows]), basis[rows]
            loglik += own.loglik
            score += np.tensordot(own.residuals, columns, 2)
            information += np.tensordot(columns, own.covariances @ columns, ((0, 1), (0, 1)))
        if loglik < height - 1e-12 * abs(height):
            step = step / 2
            continue
        coordinates, height, step = coordinates + step, loglik, np.linalg.solve(information, score)
        if np.abs(basis @ step).max() < 1e-10:
            break
    else:
        raise EstimationError(
            f"The fit did not converge in {_MOST_ITERATIONS} steps. Look for extreme values."
        )
    whitened = np.empty((len(outcome), len(step) + 1), order="F")
    for rows in blocks:
        own, columns = _moments(trial[rows], outcome[rows]), problem.design[rows]
        variances, axes = np.linalg.eigh(own.covariances)
        roots = np.sqrt(variances.clip(min=_LEAST_VARIANCE))[..., None]
        whitened[rows, :-1] = axes @ (
            roots * (axes.swapaxes(1, 2) @ (columns - columns.mean(axis=1, keepdims=True)))
        )
        whitened[rows, -1:] = axes @ (axes.swapaxes(1, 2) @ own.residuals[..., None] / roots)
    successes = np.bincount(units.codes, outcome)
    null = np.sum(np.log1p(units.sizes) + special.betaln(successes + 1, units.sizes - successes + 1))
    sums = {"deviance": -2 * height, "total": -2 * float(null), "loglik": height}
    return replace(
        least_squares(whitened, [units], None, False), coef=plain.transform @ coordinates, sums=sums
    )


def _check(problem: Problem, units: Groups) -> None:
    model = problem.sample.model
    if (problem.outcome * (1 - problem.outcome)).any():
        raise DataError(f"In the conditional logit {model.variables[model.response].label} must be 0 or 1.")
    if not problem.keys:
        raise EstimationError("The conditional logit needs a regressor that varies within the fixed effect.")
    if units.sizes.max() > MAX_CONDITIONAL_ROWS:
        raise LimitError(
            f"The conditional logit takes up to {MAX_CONDITIONAL_ROWS} rows for each level of the fixed effect. "
            "With so many the default correction is accurate, so leave out conditional=."
        )


def _blocks(units: Groups) -> Iterator[np.ndarray]:
    """The rows of units of one size, as units x rows."""
    order = np.argsort(units.codes, kind="stable")
    starts = np.cumsum(units.sizes) - units.sizes
    for size in np.unique(units.sizes):
        rows = order[starts[units.sizes == size, None] + np.arange(size)]
        yield from np.array_split(rows, 1 + rows.size * size // _CELLS_AT_ONCE)


def _moments(linear: np.ndarray, outcome: np.ndarray) -> _Moments:
    """By inverting the characteristic function of the sum, which is exact with more nodes than rows."""
    size, successes = outcome.shape[1], outcome.sum(axis=1, keepdims=True)
    linear = _centred(linear, successes)
    chances = special.expit(linear)
    # With an odd number of nodes none is -1, where a factor could vanish.
    count = size + 1 + size % 2
    nodes = np.exp(2j * np.pi * np.arange(count) / count)
    factors = 1 + chances[..., None] * (nodes - 1)
    terms = factors.prod(axis=1) * nodes**-successes
    total = terms.sum(axis=1, keepdims=True).real
    tilted = chances[..., None] * nodes / factors
    weighted = tilted * (terms / total)[:, None]
    means, products = weighted.sum(axis=2).real, (weighted @ tilted.swapaxes(1, 2)).real
    products[:, np.arange(size), np.arange(size)] = means
    loglik = special.log_expit((2 * outcome - 1) * linear).sum() - np.log(total / count).sum()
    return _Moments(float(loglik), outcome - means, products - means[:, :, None] * means[:, None])


def _centred(linear: np.ndarray, successes: np.ndarray) -> np.ndarray:
    """Any shift of a unit gives the same moments. One that makes its sum likely keeps them from rounding."""
    ranked, below = np.sort(linear, axis=1), linear.shape[1] - successes.astype(int)
    low, high = (np.take_along_axis(ranked, at, axis=1) for at in (below - 1, below))
    # The shift that matches the sum is within the log of the size of the midpoint of these two.
    centre, reach = (low + high) / 2, np.log(linear.shape[1])
    for _ in range(8):
        reach /= 2
        excess = special.expit(linear - centre).sum(axis=1, keepdims=True) - successes
        centre += reach * np.sign(excess)
    return linear - centre

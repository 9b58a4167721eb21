"""Statistics of a reduced form: the instruments' strength, and Anderson and Rubin's test.

Each engine gives the reduced form, and they must agree on it. What follows from it is computed here, once.
A null is a combination of its columns: the fit's residual, plus each regressor times its estimate less the null.
"""

import numpy as np
from scipy import linalg

from panelproof.estimators.linear.confidence_sets import accepted_ranges
from panelproof.estimators.linear.records import ReducedForm
from panelproof.results.distributions import f_tail
from panelproof.results.wald import wald_chi2

_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 121)
_STARTS = 24
_SEARCH_STEPS = 60


def variance(form: ReducedForm, combinations: np.ndarray) -> np.ndarray:
    """Of the coefficients of each combination, given along the last axis, of the form's first columns."""
    count = combinations.shape[-1]
    products = combinations[..., :, None] * combinations[..., None, :]
    return np.tensordot(products, form.covariances[:count, :count], 2)


def wald(form: ReducedForm, combinations: np.ndarray) -> np.ndarray:
    """That the instruments do not explain each combination. NaN where a multi-way covariance is indefinite."""
    spectrum, axes = np.linalg.eigh(variance(form, combinations))
    coef = combinations @ form.coef[:, : combinations.shape[-1]].T
    rounding = 1e-12 * np.abs(spectrum[..., -1:]) + 1e-300
    with np.errstate(over="ignore"):
        statistics = (np.einsum("...ij,...i->...j", axes, coef) ** 2 / np.maximum(spectrum, rounding)).sum(
            axis=-1
        )
    return np.where((spectrum < -1e3 * rounding).any(axis=-1), np.nan, statistics)


def p_value(form: ReducedForm, chi2: float, df: int) -> float:
    return f_tail(form.shrinkage * chi2 / df, df, form.df)


def effective_f(form: ReducedForm) -> float:
    """Montiel Olea and Pflueger's, of the first regressor."""
    trace = np.trace(form.covariances[0, 0])
    return float(form.coef[:, 0] @ form.coef[:, 0] / trace) if trace > 0 else np.nan


def _least_explained(form: ReducedForm, count: int) -> tuple[float, np.ndarray]:
    """The instruments' lowest R² with a combination of the regressors, and all combinations in rising order."""
    explained = form.coef[:, :count].T @ form.coef[:, :count]
    shares, combinations = linalg.eigh(explained, explained + form.unexplained[:count, :count])
    return float(shares[0]), combinations


def cragg_donald(form: ReducedForm, count: int) -> float:
    share = _least_explained(form, count)[0]
    return share / (1 - share) * form.residual_df / len(form.coef)


def kleibergen_paap(form: ReducedForm, count: int) -> float:
    """The rk Wald statistic, a chi-squared, that the first stage's rank is one short."""
    combinations, coef = _least_explained(form, count)[1], form.coef[:, :count]
    # The directions of the instruments that the better identified combinations leave free.
    free = np.linalg.qr(coef @ combinations[:, 1:], mode="complete")[0][:, count - 1 :]
    weakest = combinations[:, 0]
    return wald_chi2(free.T @ coef @ weakest, free.T @ variance(form, weakest) @ free)


def sanderson_windmeijer(form: ReducedForm, count: int, at: int) -> float:
    """The chi-squared of the instruments for one regressor, net of its two-stage regression on the others."""
    others = np.delete(np.arange(count), at)
    combination = np.ones(count)
    combination[others] = -_least_squares(form.coef[:, others], form.coef[:, at])
    return float(wald(form, combination))


def hansen(form: ReducedForm, moments: np.ndarray) -> float:
    """The least value of the two-step GMM criterion. NaN where the moments' covariance is singular."""
    if np.isnan(wald_chi2(form.coef[:, -1], moments)):
        return np.nan
    whitened = np.linalg.solve(np.linalg.cholesky(moments), form.coef)
    regressors, residual = whitened[:, :-1], whitened[:, -1]
    return float(np.sum((residual - regressors @ _least_squares(regressors, residual)) ** 2))


def _least_squares(columns: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """By QR, which has no threshold that depends on units."""
    basis, triangle = np.linalg.qr(columns)
    return np.linalg.solve(triangle, basis.T @ outcome)


def subset_df(form: ReducedForm) -> int:
    """Each other endogenous regressor takes one from the instruments."""
    return len(form.coef) - (form.coef.shape[1] - 2)


def subset_statistics(form: ReducedForm, at: int, distances: np.ndarray) -> np.ndarray:
    """For each distance of one estimate from its null, the least statistic over the other endogenous coefficients."""
    identity = np.eye(form.coef.shape[1])
    nulls = identity[-1] + np.outer(distances, identity[at])
    if len(identity) == 2:
        return wald(form, nulls)
    others = np.delete(identity[:, :-1], at, axis=1)
    return _least_in(form, np.array([np.column_stack([null, others]) for null in nulls]))


def _least_in(form: ReducedForm, spans: np.ndarray) -> np.ndarray:
    """The least statistic in the span of each matrix's columns, by a pattern search from the best of many starts."""
    explained = form.coef.T @ form.coef
    total = explained + form.unexplained
    # Under iid errors the first of these axes is the answer, so they suit the search under any.
    axes = np.array(
        [(span @ linalg.eigh(span.T @ explained @ span, span.T @ total @ span)[1]).T for span in spans]
    )
    each, identity = np.arange(len(spans)), np.eye(spans.shape[2])

    def best_of(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values = np.nan_to_num(wald(form, points @ axes), nan=np.inf)
        chosen = values.argmin(axis=1)
        return points[each, chosen], values[each, chosen]

    spread = np.random.default_rng(0).normal(size=(_STARTS * (len(identity) - 1), len(identity)))
    # An axis has no sign of its own, and the search must not depend on the one that it got.
    axes *= np.where(np.einsum("nij,jk,nk->ni", axes, total, spans[:, :, 0]) < 0, -1, 1)[:, :, None]
    starts = np.vstack([identity, spread / np.linalg.norm(spread, axis=1, keepdims=True)])
    point, least = best_of(np.broadcast_to(starts, (len(spans), *starts.shape)))
    moves, step = np.vstack([identity, -identity]), np.full(len(spans), 0.2)
    for _ in range(_SEARCH_STEPS):
        trial, value = best_of(point[:, None] + step[:, None, None] * moves)
        is_better = value < least * (1 - 1e-11)
        point[is_better], least[is_better] = trial[is_better], value[is_better]
        step[~is_better] /= 2
    return np.where(np.isinf(least), np.nan, least)


def accepted_distances(form: ReducedForm, at: int, level: float) -> np.ndarray:
    """Rows of low and high ends, for one estimate less the nulls that are not rejected."""
    df, total = subset_df(form), form.coef.T @ form.coef + form.unexplained
    # The search is over an angle, which reaches infinite nulls. It is finest near the least-squares estimate.
    centre = -total[at, -1] / total[at, at]
    scale = np.sqrt(total[-1, -1] / total[at, at] - centre**2)
    # It is as fine near the two-stage estimate, whose rough error this is.
    error = np.linalg.norm(np.linalg.inv(np.linalg.qr(form.coef[:, :-1], mode="r"))[at])
    error *= np.sqrt(abs(np.trace(form.covariances[-1, -1])) / len(form.coef))
    grid = np.union1d(_ANGLES, np.arctan((2 * error * np.tan(_ANGLES[1:-1]) - centre) / scale))

    def accepts(angles: np.ndarray) -> np.ndarray:
        statistics = subset_statistics(form, at, centre + scale * np.tan(angles))
        return ~(np.array([p_value(form, chi2, df) for chi2 in statistics]) <= 1 - level)

    angles = accepted_ranges(accepts, grid, accepts(grid), rounds=11)
    return centre + scale * np.tan(angles, out=angles.copy(), where=np.isfinite(angles))

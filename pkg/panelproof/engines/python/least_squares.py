"""Weighted least squares and two-stage least squares, with fixed effects projected out."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from panelproof.engines.python.absorb import Absorber
from panelproof.engines.python.kernels import centre, subtract_fitted
from panelproof.engines.python.rank import negligible_norms, orthonormalise
from panelproof.engines.python.sample import Groups
from panelproof.engines.python.slopes import spans_constant
from panelproof.errors import EstimationError


@dataclass(frozen=True)
class Solution:
    """A fit on rows scaled by the root of their weight: all that a covariance needs."""

    basis: np.ndarray  # orthonormal columns that span the regressors, net of the fixed effects
    transform: np.ndarray  # from coefficients on the basis to those on the regressors
    coef: np.ndarray
    residuals: np.ndarray
    kept: np.ndarray  # the position of each coefficient's column in the design
    effects: Sequence[Groups]
    weights: np.ndarray | None
    spread: np.ndarray
    sums: dict[str, float]
    first_stages: list["Solution"] = field(default_factory=list)

    def unscaled_residuals(self) -> np.ndarray:
        return self.residuals if self.weights is None else self.residuals / np.sqrt(self.weights)


def refuse_constant(outcome: np.ndarray) -> None:
    if outcome.min() == outcome.max():
        raise EstimationError("The outcome is constant on the usable rows, so there is nothing to explain.")


def partial_out(
    columns: np.ndarray, effects: Sequence[Groups], weights: np.ndarray | None, intercept: bool
) -> tuple[np.ndarray, np.ndarray, float]:
    """Project and scale in place. Returns negligible norms, spreads, and the last column's total squares."""
    centred = intercept or spans_constant(effects)
    means, squares = centre(columns, weights, subtract=spans_constant(effects))
    mass = len(columns) if weights is None else weights.sum()
    negligible = negligible_norms(means, squares, mass, centred)
    total = squares[-1] + (0 if centred else mass * means[-1] ** 2)
    if effects:
        Absorber(effects, weights).remove(columns)
    if weights is not None:
        columns *= np.sqrt(weights)[:, None]
    if effects or not centred:
        squares = np.array([column @ column for column in columns.T])
    return negligible, squares, float(total)


def project(basis: np.ndarray, outcome: np.ndarray, residuals: np.ndarray) -> np.ndarray:
    """The coefficients on the basis. It fills `residuals`, which may be the outcome itself."""
    coordinates = basis.T @ outcome
    correction = subtract_fitted(basis, coordinates, outcome, residuals)
    # A second pass removes what rounding left of a large mean or a close fit.
    if correction @ correction > 1e-22 * (residuals @ residuals):
        subtract_fitted(basis, correction, residuals, residuals)
        coordinates += correction
    return coordinates


def least_squares(
    columns: np.ndarray, effects: Sequence[Groups], weights: np.ndarray | None, intercept: bool
) -> Solution:
    """`columns` holds the regressors and then the outcome, column-major, and is overwritten."""
    negligible, spread, total = partial_out(columns, effects, weights, intercept)
    basis, kept, transform = orthonormalise(columns[:, :-1], negligible[:-1])
    residuals = columns[:, -1]
    coef = transform @ project(basis, residuals, residuals)
    sums = {"residual": float(residuals @ residuals), "total": total, "within": float(spread[-1])}
    return Solution(basis, transform, coef, residuals, kept, effects, weights, spread[kept], sums)


def two_stage(
    columns: np.ndarray,
    widths: tuple[int, int],
    effects: Sequence[Groups],
    weights: np.ndarray | None,
    intercept: bool,
) -> Solution:
    """`columns` holds exogenous and endogenous regressors, as many as `widths`, then instruments and outcome."""
    negligible, spread, total = partial_out(columns, effects, weights, intercept)
    n_exogenous, n_regressors = widths[0], sum(widths)
    outside = np.r_[:n_exogenous, n_regressors : columns.shape[1] - 1]
    instruments, usable, _ = orthonormalise(np.asfortranarray(columns[:, outside]), negligible[outside])
    instrumented = columns[:, n_exogenous:n_regressors].copy("F")
    regressors, kept, transform = orthonormalise(columns[:, :n_regressors], negligible[:n_regressors])
    endogenous, n_excluded = kept[kept >= n_exogenous], int((usable >= n_exogenous).sum())
    overlap = instruments.T @ regressors
    if not 0 < len(endogenous) <= n_excluded or np.linalg.svd(overlap, compute_uv=False)[-1] < 1e-7:
        raise EstimationError(
            f"The model is not identified: {len(endogenous)} endogenous regressors and {n_excluded} instruments "
            "vary apart from the other terms. It needs a relevant instrument for each, and at least one."
        )
    rotation, triangle = np.linalg.qr(overlap)
    basis, inverse = (rotation.T @ instruments.T).T, np.linalg.inv(triangle)
    coordinates = inverse @ (basis.T @ columns[:, -1])
    residuals = columns[:, -1] - regressors @ coordinates
    sums = {"residual": float(residuals @ residuals), "total": total, "within": float(spread[-1])}
    solution = Solution(
        basis,
        transform @ inverse,
        transform @ coordinates,
        residuals,
        kept,
        effects,
        weights,
        spread[kept],
        sums,
    )
    # Only the excluded instruments' coefficients are tested, and any basis for them gives the same test.
    excluded = np.eye(len(usable))[-n_excluded:]
    for position in endogenous:
        unexplained = instrumented[:, position - n_exogenous]
        coef = excluded @ project(instruments, unexplained, unexplained)
        if unexplained @ unexplained <= 1e-10 * spread[position]:
            raise EstimationError(
                "The instruments explain an endogenous regressor exactly. Treat it as exogenous."
            )
        stage = replace(solution, basis=instruments, transform=excluded, coef=coef, residuals=unexplained)
        solution.first_stages.append(replace(stage, first_stages=[]))
    # fixest's order: the intercept, the endogenous regressors, then the rest.
    order = np.argsort(np.where(kept >= n_exogenous, 1, 2 * ((kept > 0) | (not intercept))), kind="stable")
    return replace(
        solution,
        transform=solution.transform[order],
        coef=solution.coef[order],
        kept=kept[order],
        spread=solution.spread[order],
    )

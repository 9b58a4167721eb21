"""What a user is told where a mixed model's likelihood has several maxima, or lme4 alone stops on a lower one."""

from typing import Any

import numpy as np

_WORTH_SAYING = 0.005  # in the log-likelihood


def _distances(fit: Any) -> np.ndarray:
    """Lower maxima x coefficients, in standard errors."""
    return np.abs(fit.maxima.to_numpy()[1:] - fit.coef.to_numpy()) / fit.se.to_numpy()


def has_rival_maximum(fit: Any) -> bool:
    """Whether a coefficient is over a standard error away at another maximum."""
    return bool((_distances(fit) > 1).any())


def describe_maxima(fit: Any) -> str:
    maxima, distances = fit.maxima, _distances(fit)
    if len(maxima) == 1:
        return ""
    opening = f"The likelihood has {len(maxima)} maxima, and this is the highest (see fit.maxima)."
    if not has_rival_maximum(fit):
        return f"{opening} Their coefficients are within a standard error of each other."
    # A slope says more than the intercept, which moves with it.
    rival_slopes = np.where((distances > 1) & [bool(key) for key in fit.keys], distances, 0)
    telling = rival_slopes if rival_slopes.any() else distances
    row, column = np.unravel_index(telling.argmax(), telling.shape)
    return (
        f"{opening} At one that is {fit.loglik - maxima.index[row + 1]:.3g} lower in log-likelihood, "
        f"{maxima.columns[column]} is {maxima.iloc[row + 1, column]:.4g} in place of {fit.coef.iloc[column]:.4g}. "
        "That usually means that the effects within and between groups differ, while this model takes them to be "
        "equal. Use fixed effects (feols or fepois), or add each regressor's group mean (the Mundlak terms)."
    )


def describe_unaided(fit: Any) -> str:
    reached = fit.estimate.unaided_loglik
    if reached is None or reached > fit.loglik - _WORTH_SAYING:
        return ""
    call = "plain lmer" if fit.family == "gaussian" else "glmer with nAGQ = 0, once polished,"
    if np.isinf(reached):
        return f"From its own start, {call} reaches no maximum, so R began elsewhere."
    return f"From its own start, {call} stops {fit.loglik - reached:.3g} lower in log-likelihood."

"""Means that average over random effects."""

import numpy as np

from panelproof.estimators.common.prediction import Params, Rows, linear_predictor
from panelproof.results.families import IDENTITY, LOG, link_named


def integrated_mean(link: str, rows: Rows, params: Params, scale: str) -> np.ndarray:
    """The mean, averaged over the effect of each group that has none in `params`."""
    linear = linear_predictor(rows, params)
    if scale == "link":
        return linear
    variances = np.zeros_like(linear)
    for (by, columns), effects, root in zip(rows.terms, params.effects, params.roots, strict=True):
        unknown = (rows.groups[by] < 0) | (rows.groups[by] >= effects.shape[-2])
        variances[..., unknown] += ((columns[unknown] @ root) ** 2).sum(axis=-1)
    return average_over_effects(link, linear, variances)


def average_over_effects(link_name: str, linear: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The mean outcome where the predictor is normal with these means and variances."""
    link = link_named(link_name)
    if link is IDENTITY:
        return linear
    if link is LOG:
        return np.exp(linear + variances / 2)
    means, errors = link.invert(linear), np.sqrt(variances)
    if (uncertain := errors > 0).any():
        step = 0.5 / max(1, errors[uncertain].max())
        linear, errors, means[uncertain] = linear[uncertain], errors[uncertain], 0
        for point in np.arange(-9, 9, step):
            means[uncertain] += link.invert(linear + errors * point) * np.exp(-(point**2) / 2)
        means[uncertain] *= step / np.sqrt(2 * np.pi)
    return means

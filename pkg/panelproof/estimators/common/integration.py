"""Means that average over random effects."""

import numpy as np

from panelproof.estimators.common.prediction import Params, Rows, linear_predictor
from panelproof.results.families import IDENTITY, LOG, Link, link_named

_CELLS_AT_ONCE = 100_000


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
    means = link.invert(linear)
    if (uncertain := variances > 0).any():
        means[uncertain] = _by_trapezoids(link, linear[uncertain], np.sqrt(variances[uncertain]), 0)[0]
    return means


def mean_derivatives(
    link_name: str, linear: np.ndarray, variances: np.ndarray | None, order: int
) -> list[np.ndarray]:
    """That mean, and its derivatives in `linear` up to `order`: 0, 2 or, given variances, 4."""
    link = link_named(link_name)
    if variances is None:
        means = link.invert(linear)
        return (
            [means, link.derivative(linear, means), link.second_derivative(linear, means)]
            if order
            else [means]
        )
    if link is LOG:
        return [np.exp(linear + variances / 2)] * (order + 1)
    errors = np.sqrt(variances)
    spacing = 0.05 * max(1, errors[0])
    if np.ptp(errors) > 0 or len(linear) < 2 * (np.ptp(linear) / spacing + 10):
        return list(_by_trapezoids(link, linear, errors, order))
    from scipy.interpolate import make_interp_spline

    # Under one variance the rows lie on one smooth curve, which a quintic spline follows to ten digits.
    knots = np.arange(linear.min() - 4 * spacing, linear.max() + 5 * spacing, spacing)
    curves = _by_trapezoids(link, knots, errors[: len(knots)], order)
    return list(make_interp_spline(knots, curves, k=5, axis=1)(linear))


def _by_trapezoids(link: Link, linear: np.ndarray, errors: np.ndarray, order: int) -> np.ndarray:
    step = 0.5 / max(1, errors.max())
    nodes = step * np.arange(-np.ceil(9 / step), np.ceil(9 / step) + 1)
    masses = step * np.exp(-(nodes**2) / 2) / np.sqrt(2 * np.pi)
    found, size = np.empty((order + 1, len(linear))), max(1, _CELLS_AT_ONCE // len(nodes))
    for start in range(0, len(linear), size):
        own = slice(start, start + size)
        points = linear[own, None] + errors[own, None] * nodes
        means = link.invert(points)
        found[0, own] = means @ masses
        if order:
            curvatures = link.second_derivative(points, means)
            found[1:3, own] = link.derivative(points, means) @ masses, curvatures @ masses
        if order == 4:
            # By Stein's identity. With no variance these are only ever multiplied by zero.
            inverse = np.divide(1, errors[own], out=np.zeros(len(points)), where=errors[own] > 1e-100)
            found[3, own] = curvatures @ (masses * nodes) * inverse
            found[4, own] = curvatures @ (masses * (nodes**2 - 1)) * inverse**2
    return found

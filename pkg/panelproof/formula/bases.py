"""Polynomials, splines and intervals: their values, given the constants that `formula.learning` finds."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def polynomial(x: np.ndarray, *constants: float) -> np.ndarray:
    """An orthonormal polynomial, by the three-term recurrence. Degree k has k centres, then k + 1 squared norms."""
    degree = len(constants) // 2
    centres, norms = constants[:degree], constants[degree:]
    before, current = np.zeros_like(x), np.ones_like(x)
    for k, centre in enumerate(centres):
        before, current = current, (x - centre) * current - norms[k] / norms[max(k - 1, 0)] * before
    return current / np.sqrt(norms[-1])


def polynomial_slope(x: np.ndarray, *constants: float) -> np.ndarray:
    # The recurrence holds for complex numbers, where so small a step is exact.
    step = 1e-100 * np.sqrt(constants[len(constants) // 2 + 1])
    return polynomial(x + 1j * step, *constants).imag / step


def _splines(degree: int, knots: Sequence[float]) -> Any:
    """Every B-spline on the knots, of which the first two are the boundaries."""
    from scipy.interpolate import BSpline

    low, high, *inner = knots
    padded = np.r_[[low] * (degree + 1), inner, [high] * (degree + 1)]
    return BSpline(padded, np.eye(len(inner) + degree + 1), degree)


def b_spline(x: np.ndarray, column: float, degree: float, *knots: float, slope: bool = False) -> np.ndarray:
    """Column 0 is the one that an intercept replaces. Beyond a boundary, the last piece goes on."""
    every = _splines(int(degree), knots)
    spline, x = type(every)(every.t, every.c[int(column)], every.k), np.where(np.isfinite(x), x, np.nan)
    # At a corner, the slope is the mean of the two sides'.
    return (spline(x, nu=1) + spline(np.nextafter(x, -np.inf), nu=1)) / 2 if slope else spline(x)


def natural_spline(
    x: np.ndarray, column: float, intercept: float, *knots: float, slope: bool = False
) -> np.ndarray:
    """A cubic spline with no curvature at the boundaries, and straight beyond them."""
    every, first = _splines(3, knots), 0 if intercept else 1
    curvatures = every(knots[:2], nu=2)[:, first:]
    straight = np.linalg.qr(curvatures.T, mode="complete").Q[:, 2 + int(column)]
    spline = type(every)(every.t, every.c[:, first:] @ straight, 3)
    x = np.where(np.isfinite(x), x, np.nan)
    inside = np.clip(x, knots[0], knots[1])
    return spline(inside, nu=1) if slope else spline(inside) + (x - inside) * spline(inside, nu=1)


def interval(x: np.ndarray, right: float, closed: float, *breaks: float) -> np.ndarray:
    """The number of the interval, from 0. With `closed`, the outermost open end belongs to its interval."""
    found = np.searchsorted(breaks, x, side="left" if right else "right") - 1.0
    if closed:
        found = np.where(x == breaks[0], 0, np.where(x == breaks[-1], len(breaks) - 2, found))
    return np.where((found >= 0) & (found < len(breaks) - 1), found, np.nan)

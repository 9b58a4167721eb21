"""Comparisons of one quantity between the engines. Every tolerance is relative, so none depends on units."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from panelproof.errors import listing
from panelproof.estimators.common.reading_checks import objection_of_r
from panelproof.formula.model import BoundModel, ColumnKey
from panelproof.results.verification import Check

TOLERANCE = 1e-6


def same(quantity: str, in_r: Any, in_python: Any) -> Check:
    agree = in_r == in_python
    return Check(quantity, float(not agree), 0.0, "" if agree else f"R has {in_r}, Python {in_python}")


def close(
    quantity: str,
    in_r: Any,
    in_python: Any,
    scale: Any = None,
    tolerance: float = TOLERANCE,
    name: Callable[[int], str] | None = None,
) -> Check:
    """The largest difference in units of `scale`, by default the values' own size. `name` labels a position."""
    in_r, in_python = np.atleast_1d(in_r).astype(float), np.atleast_1d(in_python).astype(float)
    if in_r.shape != in_python.shape:
        return Check(quantity, np.inf, tolerance, f"R has shape {in_r.shape}, Python {in_python.shape}")
    with np.errstate(all="ignore"):
        gaps = np.abs(in_r - in_python) / (
            np.maximum(np.abs(in_r), np.abs(in_python)) if scale is None else scale
        )
    # A NaN on either side is a disagreement.
    gaps = np.where(in_r == in_python, 0, np.nan_to_num(gaps, nan=np.inf, posinf=np.inf))
    if gaps.max(initial=0) <= tolerance:
        return Check(quantity, float(gaps.max(initial=0)), tolerance)
    worst = np.unravel_index(gaps.argmax(), gaps.shape)
    place = f"{' and '.join(dict.fromkeys(name(int(at)) for at in worst))}: " if name else ""
    return Check(
        quantity,
        float(gaps[worst]),
        tolerance,
        f"{place}R has {in_r[worst]:.9g}, Python {in_python[worst]:.9g}",
    )


def same_rows(in_r: np.ndarray, in_python: np.ndarray) -> Check:
    """Masks of the rows used."""
    differing = np.flatnonzero(in_r != in_python)
    if not len(differing):
        return Check("rows used", 0.0, 0.0)
    detail = f"R used {in_r.sum()} and Python {in_python.sum()}; they first differ at position {differing[0]}"
    return Check("rows used", float(len(differing)), 0.0, detail)


def same_reading(model: BoundModel) -> Check:
    objection = objection_of_r(model)
    return Check("terms", float(bool(objection)), 0.0, objection)


def same_terms(model: BoundModel, in_r: Sequence[ColumnKey], in_python: Sequence[ColumnKey]) -> Check:
    """The engines have the same columns, and R makes those of the formula when it reads it for itself."""
    if list(in_r) == list(in_python):
        return same_reading(model)
    sides = (("R", in_r, set(in_python)), ("Python", in_python, set(in_r)))
    alone = {
        engine: [model.column_name(key) for key in own if key not in other] for engine, own, other in sides
    }
    detail = "; ".join(f"only {engine} has {listing(names)}" for engine, names in alone.items() if names)
    return Check("terms", float(max(1, sum(map(len, alone.values())))), 0.0, detail or "their order differs")


def close_estimates(
    names: Sequence[str],
    in_r: tuple[np.ndarray, np.ndarray],
    in_python: tuple[np.ndarray, np.ndarray],
    tolerances: tuple[float, float] = (TOLERANCE, TOLERANCE),
    noise: Any = 0.0,
) -> list[Check]:
    """Coefficients in standard errors, and the whole covariance on the scale of correlations.

    `noise` is the standard error below which only rounding is left, as in a perfect fit.
    """
    errors = np.maximum(np.sqrt(np.minimum(np.diag(in_r[1]), np.diag(in_python[1])).clip(min=0)), noise)
    return [
        close("coefficients", in_r[0], in_python[0], errors, tolerances[0], names.__getitem__),
        close(
            "covariance", in_r[1], in_python[1], np.outer(errors, errors), tolerances[1], names.__getitem__
        ),
    ]

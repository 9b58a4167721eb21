"""Separation: a combination of columns that predicts some outcomes perfectly and contradicts none.

`sides` is -1 for a row whose outcome is at the bottom of its range, 1 at the top, and 0 in between. The
estimates are finite exactly when the sum of exp(-side * linear) over the edge rows, plus the squares of the
other rows' linear predictors, has a minimum. A Newton step that moves no edge row outwards by one or more
proves that it has (Stiemke's lemma). Otherwise the steps go on until the curvature has vanished.
"""

from collections.abc import Sequence

import numpy as np

from panelproof.engines.python.sample import Sample
from panelproof.errors import EstimationError, listing
from panelproof.formula.model import ColumnKey

_INNER_WEIGHT = 100.0
_ROWS_AT_ONCE = 2048


def weighted_gram(matrix: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """X'WX for weights of zero or more, without a copy of X."""
    gram, roots = np.zeros((matrix.shape[1],) * 2), np.sqrt(weights)
    for start in range(0, len(matrix), _ROWS_AT_ONCE):
        rows = matrix[start : start + _ROWS_AT_ONCE] * roots[start : start + _ROWS_AT_ONCE, None]
        gram += rows.T @ rows
    return gram


def escape_direction(basis: np.ndarray, sides: np.ndarray) -> np.ndarray | None:
    """Coefficients far along a direction of separation, or None where there is none."""
    inner, coef, linear = sides == 0, np.zeros(basis.shape[1]), np.zeros(len(basis))

    def loss(values: np.ndarray) -> float:
        with np.errstate(over="ignore"):
            return np.where(inner, _INNER_WEIGHT * values**2 / 2, np.exp(-sides * values)).sum()

    weights, scores = 1 + (_INNER_WEIGHT - 1) * inner, sides.astype(float)
    for _ in range(200):
        spectrum, axes = np.linalg.eigh(weighted_gram(basis, weights))
        if spectrum[0] < 1e-13 * max(spectrum[-1], len(basis)):
            break
        step = axes @ (scores @ basis @ axes / spectrum)
        change = basis @ step
        if (sides * change).max() < 0.9:
            return None
        length, before = 1.0, loss(linear)
        while loss(linear + length * change) > before * (1 + 1e-12):
            length /= 2
        coef, linear = coef + length * step, linear + length * change
        weights = np.where(inner, _INNER_WEIGHT, np.exp(-sides * linear))
        scores = weights * np.where(inner, -linear, sides)
    return coef


def refuse_separation(
    sample: Sample, keys: Sequence[ColumnKey], basis: np.ndarray, transform: np.ndarray, sides: np.ndarray
) -> None:
    if not sides.any() or (direction := escape_direction(basis, sides)) is None:
        return
    columns = basis @ np.linalg.inv(transform)
    culprits = [at for at, key in enumerate(keys) if key and _separates_alone(columns[:, at], sides)]
    how = "it predicts" if len(culprits) == 1 else "each predicts"
    if not culprits:
        sizes = np.abs(transform @ direction) * columns.std(axis=0)
        culprits = _smallest_set(columns, sides, np.argsort(-sizes).tolist(), () in keys)
        how = "it predicts" if len(culprits) == 1 else "together they predict"
    model = sample.model
    raise EstimationError(
        f"There is separation in {listing(model.column_name(keys[at]) for at in culprits)}: {how} "
        f"{model.variables[model.response].label} perfectly in some rows, so no finite estimate exists. "
        "Remove the term or those rows, or merge rare levels."
    )


def _separates_alone(column: np.ndarray, sides: np.ndarray) -> bool:
    active = np.abs(column) > 1e-9 * np.abs(column).max()
    return abs(np.sign(column[active]) @ sides[active]) == active.sum()


def _smallest_set(columns: np.ndarray, sides: np.ndarray, suspects: list[int], intercept: bool) -> list[int]:
    """Columns that separate, with the intercept, and of which none can be spared."""
    always = [0] if intercept else []
    suspects = [at for at in suspects if at not in always]

    def separate(chosen: list[int]) -> bool:
        basis = np.linalg.qr(columns[:, always + chosen])[0] * np.sqrt(len(columns))
        return escape_direction(basis, sides) is not None

    count = 1
    while count < len(suspects) and not separate(suspects[:count]):
        count *= 2
    chosen = suspects[:count]
    for suspect in chosen[::-1]:
        rest = [at for at in chosen if at != suspect]
        if rest and separate(rest):
            chosen = rest
    return sorted(chosen)

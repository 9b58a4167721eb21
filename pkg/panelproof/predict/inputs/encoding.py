"""Imputation, scaling and dummies, learned from training rows alone."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from panelproof.errors import UnsupportedError
from panelproof.predict.inputs.table import Feature

MAX_COLUMNS = 5000
MAX_CELLS = 5 * 10**8
_GRID = 2.0**22


class Column(NamedTuple):
    name: str
    feature: int  # its position among the features
    level: float | None  # the code that a dummy stands for
    fill: float
    centre: float
    scale: float


class Encoder:
    """Turns raw features into complete, standardised numbers.

    A missing number becomes the training median. A category becomes a 0/1 dummy for each level seen in
    training, or one dummy for two levels; a missing or new one gets the levels' training shares.
    Features that do not vary in training are left out.

    Args:
        features: What the last axis of `x` holds.
        x: Training values, with any leading axes, such as `Rows.x` or `Histories.features`.

    Attributes:
        columns: The name of each output column, and the feature it comes from.
    """

    def __init__(self, features: Sequence[Feature], x: np.ndarray) -> None:
        self.columns: list[Column] = []
        self._seen: dict[int, np.ndarray] = {}
        for j, feature in enumerate(features):
            values = x[..., j].ravel()
            values = values[~np.isnan(values)]
            if len(values) == 0 or np.ptp(values) <= 1e-14 * np.abs(values).max():
                continue
            if feature.levels is None:
                self.columns.append(
                    Column(feature.name, j, None, float(np.median(values)), values.mean(), values.std())
                )
                continue
            self._seen[j], counts = np.unique(values, return_counts=True)
            dummies = [
                Column(f"{feature.name}: {feature.levels[int(code)]}", j, code, count / len(values), 0, 1)
                for code, count in zip(self._seen[j], counts, strict=True)
            ]
            self.columns += dummies[1:] if len(dummies) == 2 else dummies
        width = len(self.columns)
        if width > MAX_COLUMNS or width * len(x) > MAX_CELLS:
            raise UnsupportedError(
                f"Its inputs would be {len(x):,} rows by {width:,} columns, and the limits are "
                f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Use fewer categories or, for many "
                "units, twoway_fe, fe_trend or history=."
            )

    def transform(self, x: np.ndarray, rounded: bool = True) -> np.ndarray:
        """The encoded values, with the leading axes of `x`.

        With `rounded`, they are cut to 22 binary places. A feature in other units then gives the very same
        numbers, and so the same trees and networks, which would magnify a difference in the last digit.
        """
        encoded = np.empty((len(self.columns), *x.shape[:-1]))
        unseen = {j: ~np.isin(x[..., j], codes) for j, codes in self._seen.items()}
        for out, column in zip(encoded, self.columns, strict=True):
            values = x[..., column.feature]
            if column.level is None:
                out[...] = (np.where(np.isnan(values), column.fill, values) - column.centre) / column.scale
            else:
                out[...] = np.where(unseen[column.feature], column.fill, values == column.level)
            if rounded:
                out[...] = np.round(out * _GRID) / _GRID
        return np.moveaxis(encoded, 0, -1)

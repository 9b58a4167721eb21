"""A fit's rows with some columns of the data changed. Only the design's columns that change are built again."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from panelproof.effects.records import Average, Scenario
from panelproof.effects.tangents import Differentiator, columns_in
from panelproof.engines.python.design import fill_columns
from panelproof.engines.python.sample import Sample
from panelproof.errors import EstimationError
from panelproof.estimators.common.fit import RegressionFit
from panelproof.estimators.common.prediction import Rows
from panelproof.formula.model import BoundModel, ColumnKey


class Columns(NamedTuple):
    """Some columns of a design matrix."""

    positions: list[int]
    values: np.ndarray

    def times(self, coef: np.ndarray) -> np.ndarray:
        return np.dot(self.values, coef[self.positions])

    def among_zeros(self, width: int) -> np.ndarray:
        whole = np.zeros((len(self.values), width))
        whole[:, self.positions] = self.values
        return whole


class Change(NamedTuple):
    """What replaces parts of the fit's rows or, for a slope, their derivatives."""

    design: Columns
    offset: np.ndarray | float
    random: list[np.ndarray]  # all the columns of each random term


def _factors(model: BoundModel, key: ColumnKey) -> list[tuple[int, int | None]]:
    """The variables and indicators whose product is a column."""
    return [*key, *((by, None) for v, _ in key if (by := model.variables[v].by) is not None)]


class Situation:
    def __init__(self, fit: RegressionFit, rows: Rows, scenario: Scenario) -> None:
        self.fit, self.rows = fit, rows
        columns = list(fit.model.columns)
        for at, value in scenario.fixed:
            columns[at] = columns[at]._replace(values=np.full_like(columns[at].values, value))
        moved = {at for at, _ in scenario.fixed}
        if (raised := scenario.raised) is not None:
            columns[raised] = columns[raised]._replace(values=columns[raised].values + 1)
            moved.add(raised)
        self.model = replace(fit.model, columns=tuple(columns))
        self.sample = Sample(self.model, fit.used) if moved else rows.sample
        self._moved = {
            v for v, each in enumerate(self.model.variables) if columns_in(each.expression) & moved
        }
        offset = self.sample.offset()
        with np.errstate(invalid="ignore"):
            random = [fill_columns(self.sample, keys) for keys in fit.random_keys]
        self.change = Change(self.columns(fit.keys), 0.0 if offset is None else offset, random)
        _require_finite(self.change, "The formula is undefined at the values asked for")

    def columns(self, keys: Sequence[ColumnKey]) -> Columns:
        """Those that differ from the fit's."""
        moved = [at for at, key in enumerate(keys) if self._moved & {v for v, _ in _factors(self.model, key)}]
        with np.errstate(invalid="ignore"):
            return Columns(moved, fill_columns(self.sample, [keys[at] for at in moved]))

    def has_unseen_level(self) -> np.ndarray:
        unseen = np.zeros(self.sample.n, dtype=bool)
        for v in self._moved & {v for block in self.model.blocks() for v in block.variables}:
            if self.model.variables[v].levels is not None:
                seen = np.flatnonzero(np.bincount(self.rows.sample.values(v)))
                unseen |= ~np.isin(self.sample.values(v), seen)
        return unseen

    def tangent(self, average: Average, keys: Sequence[ColumnKey]) -> Change:
        assert average.along is not None
        model, differentiator = self.model, Differentiator(self.model, average.along, average.proportional)
        every_key = [*keys, *(key for own in self.fit.random_keys for key in own)]
        slopes = {}
        for v in {*model.offsets, *(v for key in every_key for v, _ in _factors(model, key))}:
            if (slope := differentiator.slope(model.variables[v].expression)) is not None:
                slopes[v] = self.sample.select(slope)
        random = [self._product_rule(own, slopes).among_zeros(len(own)) for own in self.fit.random_keys]
        found = Change(
            self._product_rule(keys, slopes), sum(slopes.get(v, 0.0) for v in model.offsets), random
        )
        _require_finite(found, f"The slope in {model.columns[average.along].name} is infinite in some rows")
        return found

    def _product_rule(self, keys: Sequence[ColumnKey], slopes: dict[int, np.ndarray]) -> Columns:
        products = [_factors(self.model, key) for key in keys]
        moved = [at for at, factors in enumerate(products) if any(v in slopes for v, _ in factors)]
        matrix = np.zeros((self.sample.n, len(moved)), order="F")
        for target, factors in zip(matrix.T, (products[at] for at in moved), strict=True):
            for at, (v, _) in enumerate(factors):
                if v in slopes:
                    term = slopes[v]
                    for other, level in (*factors[:at], *factors[at + 1 :]):
                        values = self.sample.values(other)
                        term = term * (values if level is None else values == level)
                    target += term
        return Columns(moved, matrix)


def _require_finite(change: Change, fault: str) -> None:
    if not all(np.isfinite(part).all() for part in (change.design.values, change.offset, *change.random)):
        raise EstimationError(f"{fault}, as with the log or the root of zero. Choose other values with at=.")

"""The values of a model's variables, on all of its rows."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from panelproof.formula.model import BoundModel, Expression

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs")},
    "asinh": np.arcsinh,
    "negate": np.negative,
    "sum": lambda *operands: functools.reduce(operator.add, operands),
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
}
_LOGIC: dict[str, Callable[..., Any]] = {
    "==": np.equal,
    "!=": np.not_equal,
    "<": np.less,
    "<=": np.less_equal,
    ">": np.greater,
    ">=": np.greater_equal,
    "&": np.logical_and,
    "|": np.logical_or,
    "!": np.logical_not,
    "in": lambda values, *wanted: np.isin(values, wanted),
}


class Evaluator:
    def __init__(self, model: BoundModel) -> None:
        self.model = model
        self._earlier_rows: dict[int, np.ndarray] = {}

    def values(self, variable: int) -> np.ndarray:
        """float64 with NaN for missing or, for a variable with levels, int32 codes with -1."""
        found = self.model.variables[variable]
        if found.levels is not None and found.expression[0] == "column":
            raw = self.model.columns[found.expression[1]]
            if raw.labels is not None:
                return raw.values
        with np.errstate(all="ignore"):
            numbers = self._evaluate(found.expression, False)
        return numbers if found.levels is None else np.nan_to_num(numbers, nan=-1).astype(np.int32)

    def lacks_input(self, variable: int) -> np.ndarray:
        """Where a value is absent because an input is, and not because the arithmetic failed."""
        return np.isnan(self._evaluate(self.model.variables[variable].expression, True))

    def _evaluate(self, expression: Expression, presence_only: bool) -> Any:
        kind, detail, *operands = expression
        if kind == "constant":
            return np.float64(detail)
        if kind == "column":
            raw = self.model.columns[detail]
            values = raw.values if raw.labels is None else np.where(raw.values < 0, np.nan, raw.values)
            return np.where(np.isnan(values), np.nan, 0.0) if presence_only else values
        inputs = [self._evaluate(operand, presence_only) for operand in operands]
        if kind != "apply":
            now = np.broadcast_to(inputs[0], self.model.n_rows)
            earlier = np.append(now, np.nan)[self._rows_earlier(detail)]
            return earlier if kind == "shift" else now - earlier
        if detail == "among":
            # As with R's %in%, a missing value is among none, so the answer is never missing.
            return np.isin(inputs[0], inputs[1:]) * (0.0 if presence_only else 1.0)
        if presence_only:
            return sum(inputs)
        if detail in _ARITHMETIC:
            return _ARITHMETIC[detail](*inputs)
        unknown = functools.reduce(np.logical_or, map(np.isnan, inputs))
        if detail in ("&", "|"):
            # As in R, FALSE & NA is FALSE, and TRUE | NA is TRUE.
            for side in inputs:
                unknown = unknown & (np.isnan(side) | ((side != 0) == (detail == "&")))
        return np.where(unknown, np.nan, _LOGIC[detail](*inputs))

    def _rows_earlier(self, steps: int) -> np.ndarray:
        """The row of the same unit `steps` periods earlier, or -1."""
        if steps not in self._earlier_rows:
            units, periods = self.model.unit_codes, self.model.periods
            assert units is not None and periods is not None
            periods = periods - periods.min()
            span = periods.max() + 1
            cells = units * span + periods
            order = np.argsort(cells, kind="stable")
            ranked = cells[order]
            found = order[np.searchsorted(ranked, ranked - steps).clip(max=len(cells) - 1)]
            rows = np.empty_like(order)
            rows[order] = found
            exists = (units[rows] == units) & (periods[rows] == periods - steps)
            self._earlier_rows[steps] = np.where(exists, rows, -1)
        return self._earlier_rows[steps]

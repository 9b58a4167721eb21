"""The value of an expression on raw columns. The compiler finds knots with it, and the Python engine its variables."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from panelproof.formula import bases
from panelproof.formula.model import Expression, RawColumn


def _round(x: np.ndarray, digits: float) -> np.ndarray:
    """As R documents it: the nearer of the two candidates as floats, and at a tie the even one."""
    scale = 10.0**digits
    steps = np.floor(x * scale)
    down, up = steps / scale, np.ceil(x * scale) / scale
    return np.where((x - down < up - x) | ((x - down == up - x) & (steps % 2 == 0)), down, up)


def _recode(x: np.ndarray, *table: float) -> np.ndarray:
    """The table has the old values, ascending, and then their new ones. Any other value is missing."""
    old, new = np.reshape(table, (2, -1))
    at = np.searchsorted(old, x).clip(max=len(old) - 1)
    return np.where(old[at] == x, new[at], np.nan)


_ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs")},
    "asinh": np.arcsinh,
    "negate": np.negative,
    "sum": lambda *operands: functools.reduce(operator.add, operands),
    "*": np.multiply,
    "/": np.divide,
    "^": np.power,
    "floor": np.floor,
    "ceiling": np.ceil,
    "round": _round,
    "pmin": lambda *operands: functools.reduce(np.minimum, operands),
    "pmax": lambda *operands: functools.reduce(np.maximum, operands),
    "ifelse": lambda test, yes, no: np.where(np.isnan(test), np.nan, np.where(test != 0, yes, no)),
    "recode": _recode,
    "poly": bases.polynomial,
    "bs": bases.b_spline,
    "ns": bases.natural_spline,
    "cut": bases.interval,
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


class Calculator:
    def __init__(
        self,
        columns: Sequence[RawColumn],
        n_rows: int,
        unit_codes: np.ndarray | None,
        periods: np.ndarray | None,
    ) -> None:
        self.columns, self.n_rows, self.unit_codes, self.periods = columns, n_rows, unit_codes, periods
        self._earlier_rows: dict[int, np.ndarray] = {}

    def evaluate(self, expression: Expression, presence_only: bool = False) -> Any:
        kind, detail, *operands = expression
        if kind == "constant":
            return np.float64(0 if presence_only else detail)
        if kind == "column":
            raw = self.columns[detail]
            values = raw.values if raw.labels is None else np.where(raw.values < 0, np.nan, raw.values)
            return np.where(np.isnan(values), np.nan, 0.0) if presence_only else values
        inputs = [self.evaluate(operand, presence_only) for operand in operands]
        if kind != "apply":
            now = np.broadcast_to(inputs[0], self.n_rows)
            earlier = np.append(now, np.nan)[self.rows_earlier(detail)]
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

    def rows_earlier(self, steps: int) -> np.ndarray:
        """The row of the same unit `steps` periods earlier, or -1."""
        if steps not in self._earlier_rows:
            units, periods = self.unit_codes, self.periods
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

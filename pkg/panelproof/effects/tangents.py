"""Forward-mode derivatives of a model's expressions in one column of the data."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from panelproof.engines.python.expressions import Evaluator
from panelproof.errors import UnsupportedError
from panelproof.formula import bases
from panelproof.formula.calculus import SMOOTH, chain
from panelproof.formula.model import BoundModel, Expression, parts

_STEPS = (
    "==",
    "!=",
    "<",
    "<=",
    ">",
    ">=",
    "&",
    "|",
    "!",
    "in",
    "among",
    "cut",
    "recode",
    "round",
    "floor",
    "ceiling",
)
_BASES: dict[str, Callable[..., np.ndarray]] = {
    "poly": bases.polynomial_slope,
    "bs": partial(bases.b_spline, slope=True),
    "ns": partial(bases.natural_spline, slope=True),
}


def columns_in(expression: Expression) -> set[int]:
    return {part[1] for part in parts(expression) if part[0] == "column"}


def jumps_with(expression: Expression, column: int) -> bool:
    """Whether the column passes through a step, whose effect a slope would miss."""
    for kind, detail, *operands in parts(expression):
        stepped = operands[:1] if detail == "ifelse" else operands
        is_step = kind == "apply" and detail in (*_STEPS, "ifelse")
        if is_step and any(column in columns_in(operand) for operand in stepped):
            return True
    return False


class Differentiator(Evaluator):
    """The column moves in every period at once, so its lags move with it."""

    def __init__(self, model: BoundModel, column: int, proportional: bool) -> None:
        super().__init__(model)
        self._column = column
        self._seed = model.columns[column].values if proportional else np.ones(model.n_rows)

    def slope(self, expression: Expression) -> Any:
        """On all of the model's rows. None where the column is not involved."""
        if self._column not in columns_in(expression):
            return None
        kind, detail, *operands = expression
        if kind == "column":
            return self._seed
        slopes = [self.slope(operand) for operand in operands]
        if kind != "apply":
            earlier = np.append(slopes[0], np.nan)[self.rows_earlier(detail)]
            return earlier if kind == "shift" else slopes[0] - earlier
        with np.errstate(all="ignore"):
            inputs = [self.evaluate(operand) for operand in operands]
            if detail == "sum" or detail in SMOOTH:
                return chain(detail, inputs, slopes)
            if detail in _BASES:
                return _BASES[detail](*inputs) * slopes[0]
        slopes = [0.0 if slope is None else slope for slope in slopes]
        if detail == "ifelse":
            return np.where(inputs[0] != 0, slopes[1], slopes[2])
        if detail in ("pmin", "pmax"):
            # At a corner, the slope is the mean of the two sides'.
            value = self.evaluate(expression)
            chosen = [each == value for each in inputs]
            total = sum(np.where(own, slope, 0) for own, slope in zip(chosen, slopes, strict=True))
            return total / np.maximum(sum(chosen), 1)
        raise UnsupportedError(f"There is no slope through {detail}(). Compare chosen values with pp.means.")

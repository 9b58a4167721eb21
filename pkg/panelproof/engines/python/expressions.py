"""The values of a model's variables, on all of its rows."""

import numpy as np

from panelproof.formula.calculator import Calculator
from panelproof.formula.model import BoundModel


class Evaluator(Calculator):
    def __init__(self, model: BoundModel) -> None:
        super().__init__(model.columns, model.n_rows, model.unit_codes, model.periods)
        self.model = model

    def values(self, variable: int) -> np.ndarray:
        """float64 with NaN for missing or, for a variable with levels, int32 codes with -1."""
        found = self.model.variables[variable]
        if found.levels is not None and found.expression[0] == "column":
            raw = self.model.columns[found.expression[1]]
            if raw.labels is not None:
                return raw.values
        with np.errstate(all="ignore"):
            numbers = self.evaluate(found.expression)
        return numbers if found.levels is None else np.nan_to_num(numbers, nan=-1).astype(np.int32)

    def lacks_input(self, variable: int) -> np.ndarray:
        """Where a value is absent because an input is, and not because the arithmetic failed."""
        return np.isnan(self.evaluate(self.model.variables[variable].expression, True))

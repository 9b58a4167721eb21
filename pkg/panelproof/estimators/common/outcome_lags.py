"""Which regressors are the outcome's own past: written as lags, or columns that the user lagged beforehand."""

from collections.abc import Iterator

import numpy as np

from panelproof.formula.calculator import Calculator
from panelproof.formula.model import BoundModel, Expression, parts
from panelproof.results.fit import Fit

_ROWS_COMPARED, _LONGEST_LAG = 3000, 4
_TELLING_ROWS = 10


def outcome_lags(fit: Fit) -> tuple[str, ...]:
    """The coefficients of the outcome's own past."""
    model = fit.model
    if model.unit_codes is None:
        return ()
    lags = {v for v in model.regressors.variables if _is_written_as_lag(model, v)}.union(
        lagged_beforehand(model)
    )
    return tuple(
        name for name, key in zip(fit.coef.index, fit.keys, strict=True) if lags & {v for v, _ in key}
    )


def _is_written_as_lag(model: BoundModel, variable: int) -> bool:
    """Whether it looks back, and is built from the outcome's columns and no others."""
    steps = parts(model.variables[variable].expression)
    looks_back = any(step[0] == "shift" and step[1] > 0 for step in steps)
    return looks_back and set(model.source_names([variable])) == set(model.source_names([model.response]))


def lagged_beforehand(model: BoundModel) -> Iterator[int]:
    """The regressors that equal the lagged outcome in every row of the first units."""
    units, periods = model.unit_codes, model.periods
    assert units is not None and periods is not None
    rows = np.flatnonzero(units <= _ROWS_COMPARED * int(units.max()) // len(units))
    columns = [raw._replace(values=raw.values[rows]) for raw in model.columns]
    calculator = Calculator(columns, len(rows), units[rows], periods[rows])

    def values_of(variable: int) -> np.ndarray:
        """With those of the one column behind it, since y_lag is also the past of log(y)."""
        own = model.variables[variable].expression
        behind: set[Expression] = {step for step in parts(own) if step[0] == "column"}
        with np.errstate(all="ignore"):
            found = [calculator.evaluate(each) for each in {own, *(behind if len(behind) == 1 else ())}]
        return np.array([np.broadcast_to(each, len(rows)) for each in found], dtype=float)

    outcomes = values_of(model.response)
    regressors = {variable: values_of(variable) for variable in model.regressors.variables}
    for steps in range(1, _LONGEST_LAG + 1):
        earlier = calculator.rows_earlier(steps)
        later = np.flatnonzero(earlier >= 0)
        found = [
            variable
            for variable, spellings in regressors.items()
            if any(
                _is_lag(values[later], y[earlier[later]], y[later]) for values in spellings for y in outcomes
            )
        ]
        if not found:
            return
        yield from found


def _is_lag(values: np.ndarray, before: np.ndarray, now: np.ndarray) -> bool:
    """Only rows in which the outcome has changed tell a lag from a column that seldom changes."""
    with np.errstate(invalid="ignore"):
        if (np.abs(values - before) > 1e-6 * np.abs(before)).any():
            return False
        return int(np.count_nonzero(np.isfinite(values) & (np.abs(now - before) > 0))) >= _TELLING_ROWS

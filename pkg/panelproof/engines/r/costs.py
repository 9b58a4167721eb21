"""Roughly how many seconds each R engine will take, from the size of its problem.

They only decide whether to tell the user at once, so a factor of three is close enough.
benchmarks/r_waits.py sets each beside a timing.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from panelproof.formula.calculator import Calculator
from panelproof.formula.model import MAX_CELLS, MAX_COLUMNS, Block, BoundModel, Grouping

# For each row and column, by family, beside a least-squares fit's 1.
_ITERATIONS = {"gaussian": 1, "poisson": 3, "negative_binomial": 12}
_OTHER_ITERATIONS = 4


def _values(model: BoundModel, variable: int) -> np.ndarray:
    calculator = Calculator(list(model.columns), model.n_rows, model.unit_codes, model.periods)
    with np.errstate(all="ignore"):
        return calculator.evaluate(model.variables[variable].expression)


def _candidates(model: BoundModel) -> np.ndarray:
    """The rows in the subset. Those with missing values are not worth finding."""
    inside = np.ones(model.n_rows, dtype=bool) if model.subset is None else model.subset
    return inside if model.condition is None else inside & (_values(model, model.condition) == 1)


def _width(model: BoundModel, block: Block | None) -> int:
    def columns(position: int) -> int:
        variable = model.variables[position]
        return 1 if variable.levels is None else max(len(variable.levels) - len(variable.omitted) - 1, 1)

    return sum(math.prod(map(columns, term)) for term in block.terms) + block.intercept if block else 0


def design_width(model: BoundModel) -> int:
    return sum(_width(model, block) for block in (model.regressors, model.endogenous, model.instruments))


def _shape(model: BoundModel) -> tuple[int, int]:
    """The design's rows and columns. One that R will refuse costs nothing."""
    rows, columns = int(np.count_nonzero(_candidates(model))), design_width(model)
    return (rows, columns) if columns <= MAX_COLUMNS and rows * columns <= MAX_CELLS else (0, 0)


def _group_sizes(model: BoundModel, grouping: Grouping) -> np.ndarray:
    codes = pd.DataFrame({variable: _values(model, variable) for variable in grouping.variables})
    return codes[_candidates(model)].value_counts(sort=False).to_numpy(dtype=float)


def _regression(rows: float, columns: float, effects: int) -> float:
    return rows * (columns + 2) * (6e-8 * (1 + effects) + 1e-9 * columns)


def fixest(model: BoundModel, family: str) -> float:
    passes = _ITERATIONS.get(family, _OTHER_ITERATIONS)
    return passes * _regression(*_shape(model), len(model.absorbed_groupings()))


def bootstrap(draws: int, clusters: int, columns: int, restrictions: int = 1) -> float:
    return 4e-9 * draws * clusters * (columns + 10) * restrictions


def gee(model: BoundModel, corstr: str, longest_cluster: int) -> float:
    """geepack inverts each cluster's correlation, and holds a row for each pair of its rows."""
    (rows, columns), sizes = _shape(model), _group_sizes(model, model.clusters[0])
    longest = sizes.max(initial=0)
    if not rows or longest > longest_cluster:
        return 0
    correlations = longest**2 / 2 if corstr == "unstructured" else 1
    pairs = (sizes**2).sum() * (5e-7 + 3e-8 * columns + 2e-9 * correlations**2)
    return rows * columns * (1.5e-6 + 1e-8 * columns) + pairs + 5e-9 * (sizes**3).sum()


def mixed(model: BoundModel, family: str, points: int, kenward_roger: bool) -> float:
    rows, columns = _shape(model)
    widths = [_width(model, term.effects) for term in model.random_effects]
    sizes = [_group_sizes(model, term.grouping) for term in model.random_effects]
    variances = sum(width * (width + 1) / 2 for width in widths)
    # Whatever cuts across the term with most groups fills in a dense matrix.
    crossed = _crossed_effects(model, widths, sizes)
    evaluation = rows * 1e-7 * sum(widths) + 1e-10 * crossed**3
    if points > 1 and widths != [1]:
        inner = sum(w for w, each in zip(widths, sizes, strict=True) if len(each) == max(map(len, sizes)))
        passes = 2 if inner == sum(widths) else 8
        return (15 + 3 * (columns + variances)) * passes * (rows * (3e-7 + 3e-8 * points**inner) + evaluation)
    if family != "gaussian":
        # Without a gradient, the Hessian takes an evaluation for each pair of parameters.
        evaluations = 30 + 4 * columns if widths == [1] else 100 + 3 * (columns + variances) ** 2
        return evaluations * evaluation * (8 + 2 * points) * (3 if family == "negative_binomial" else 1)
    seconds = (50 + 10 * variances + 2 * variances**2) * (evaluation + 5e-9 * rows * columns)
    if kenward_roger:
        linked = rows**2 if crossed else max((each**2).sum() for each in sizes)
        seconds += 4e-7 * linked * (variances + 1) ** 2
    return seconds


def _crossed_effects(model: BoundModel, widths: Sequence[int], sizes: Sequence[np.ndarray]) -> int:
    if len(sizes) < 2:
        return 0
    finest = max(range(len(sizes)), key=lambda at: len(sizes[at]))
    own, count = model.random_effects[finest].grouping.variables, 0
    for term, width, groups in zip(model.random_effects, widths, sizes, strict=True):
        # A few effects cost nothing either way.
        if term.grouping.variables != own and len(groups) * width > 300:
            cells = _group_sizes(model, Grouping("", own + term.grouping.variables))
            count += len(groups) * width if len(cells) > len(sizes[finest]) else 0
    return count


def plm(model: BoundModel) -> float:
    rows, columns = _shape(model)
    return rows * (5e-6 + 1e-6 * columns + 5e-9 * columns**2)


def pgmm(model: BoundModel, lags: Sequence[int], system: bool, collapse: bool) -> float:
    """`lags` counts those of each variable that instruments."""
    assert model.unit_codes is not None and model.periods is not None
    units, periods = int(model.unit_codes.max()) + 1, int(np.ptp(model.periods)) + 1
    each_period = np.arange(1, periods - 1)[-1 if collapse else 0 :]
    instruments = sum(int(np.minimum(count, each_period).sum()) for count in lags) + periods
    return units * (1e-3 + 1e-7 * instruments**2) * (2 if system else 1) + 1e-8 * instruments**3


def did(method: str, rows: int, periods: int, cohorts: int, covariates: int) -> float:
    cells = cohorts * periods
    if method == "callaway_santanna":
        return cells * (3e-3 + 4e-7 * rows / periods * (1 + covariates))
    if method == "imputation":
        return 2.5e-9 * rows**1.5 * periods**2
    return _regression(rows, covariates + (cells if method == "sun_abraham" else 2 * periods), 2)


def lasso(model: BoundModel, family: str, folds: int) -> float:
    rows, columns = _shape(model)
    return rows * (1e-5 + folds * columns * (3e-8 if family == "gaussian" else 1e-6))

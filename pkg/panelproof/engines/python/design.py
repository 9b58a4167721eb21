"""Design matrices, with factors expanded by R's rules."""

import itertools
import math
from collections.abc import Sequence

import numpy as np

from panelproof.engines.python.sample import Sample
from panelproof.errors import EstimationError, LimitError
from panelproof.formula.model import MAX_CELLS, MAX_COLUMNS, Block, ColumnKey


def plan_columns(sample: Sample, block: Block, *, absorbed_intercept: bool = False) -> list[ColumnKey]:
    """The columns that the terms expand to. With `absorbed_intercept`, as if it were there, less its column."""
    variables = sample.model.variables
    has_intercept = block.intercept or absorbed_intercept
    present = {
        v: np.flatnonzero(np.bincount(sample.values(v))).tolist()
        for v in block.variables
        if variables[v].levels is not None
    }
    for v, levels in present.items():
        if not set(variables[v].references) <= set(levels):
            raise EstimationError(
                f"The reference level of {variables[v].label} has no usable rows. Choose another with ref=."
            )
    logical = {v for v in present if variables[v].is_logical}
    needs_full_factor = not has_intercept
    choices_by_term = []
    for position, term in enumerate(block.terms):
        choices: list[list[tuple[int, int | None]]] = []
        for v in term:
            variable = variables[v]
            if v not in present:
                choices.append([(v, None)])
                continue
            levels, left_out = present[v], variable.references
            if variable.indicators:
                omits_first = variable.omits_first
                if omits_first is None:
                    omits_first = has_intercept and variable.by is None
                left_out = tuple(levels[:1]) if omits_first and not left_out else left_out
                levels = sorted(set(levels) - set(variable.omitted))
            elif len(levels) > 1 or variable.is_logical:
                levels = [0, 1] if variable.is_logical else levels
                baseline = left_out[0] if left_out else levels[0]
                levels = [baseline, *(level for level in levels if level != baseline)]
                # A factor loses its baseline where the rest of the term is already in the model.
                rest = set(term) - {v}
                marginal = not rest or any(rest <= set(earlier) for earlier in block.terms[:position])
                left_out = (baseline,) if marginal and not needs_full_factor else ()
                needs_full_factor = False
            else:
                left_out = ()
            choices.append([(v, level) for level in levels if level not in left_out])
        choices_by_term.append(choices)
    check_size(sample.n, sum(math.prod(map(len, choices)) for choices in choices_by_term))
    keys: list[ColumnKey] = [()] if block.intercept and not absorbed_intercept else []
    for choices in choices_by_term:
        # In R, the first variable's levels vary fastest.
        columns = [combination[::-1] for combination in itertools.product(*choices[::-1])]
        if block.true_first:
            columns.sort(key=lambda key: sum(level == 0 for v, level in key if v in logical))
        keys += columns
    return keys


def check_size(n_rows: int, n_columns: int) -> None:
    if n_columns > MAX_COLUMNS or n_rows * n_columns > MAX_CELLS:
        raise LimitError(
            f"The design has {n_columns:,} columns and {n_rows:,} rows; the limits are {MAX_COLUMNS:,} columns "
            f"and {MAX_CELLS:,} cells. Put a factor with many levels after the bar, as a fixed effect."
        )


def fill_columns(sample: Sample, keys: Sequence[ColumnKey], out: np.ndarray | None = None) -> np.ndarray:
    """The n x k matrix of those columns, in column-major order."""
    matrix = np.empty((sample.n, len(keys)), order="F") if out is None else out
    for position, key in enumerate(keys):
        target = matrix[:, position]
        if len(key) == 1 and key[0][1] is None:
            sample.select(sample.everywhere(key[0][0]), out=target)
            continue
        target[:] = 1
        for variable, level in key:
            values = sample.values(variable)
            target *= values if level is None else values == level
            if (by := sample.model.variables[variable].by) is not None:
                target *= sample.values(by)
    return matrix

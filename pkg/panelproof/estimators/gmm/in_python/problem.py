"""A dynamic model as arrays of periods by units, and its instruments.

An instrument z of the equation for a change has the moment z (u[t] - u[t-1]), so it is an instrument of the
levels that is z at t and -z at t - 1. Written so, difference and system GMM are one problem in levels, and the
usual first step is two-stage least squares.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from panelproof.engines.python.design import fill_columns, plan_columns
from panelproof.engines.python.rank import orthonormalise
from panelproof.engines.python.sample import Sample, combine
from panelproof.engines.python.versions import VERSIONS
from panelproof.errors import EstimationError
from panelproof.estimators.common.records import Design
from panelproof.estimators.gmm.records import Request
from panelproof.formula.model import BoundModel, ColumnKey


class Instruments:
    """For each period, the instruments that are not zero there, as rows over the units."""

    def __init__(self, n_periods: int) -> None:
        self._positions: dict[tuple, int] = {}
        self._rows: list[dict[int, np.ndarray]] = [{} for _ in range(n_periods)]

    def add(self, name: tuple, period: int, values: np.ndarray, differenced: bool) -> None:
        if not values.any():
            return
        position = self._positions.setdefault((differenced, *name), len(self._positions))
        self._rows[period][position] = self._rows[period].get(position, 0) + values
        if differenced:
            self._rows[period - 1][position] = self._rows[period - 1].get(position, 0) - values

    def owners(self) -> tuple[np.ndarray, np.ndarray]:
        """For each instrument, whether it is of a change, and its place in the request, or -1."""
        return np.array([name[0] for name in self._positions]), np.array(
            [name[1] for name in self._positions]
        )

    def blocks(self) -> list[tuple[int, np.ndarray, np.ndarray]]:
        """Each period, its instruments' positions, and their values."""
        return [
            (period, np.array(list(rows)), np.array(list(rows.values())))
            for period, rows in enumerate(self._rows)
            if rows
        ]


class Problem(NamedTuple):
    design: Design
    outcome: np.ndarray  # periods x units, scaled, and zero outside the sample
    regressors: np.ndarray  # terms x periods x units, likewise
    paired: np.ndarray  # periods x units: whether a change from the period before is in the sample
    instruments: Instruments
    transform: np.ndarray  # from coefficients on these arrays to those of the data


def _settle(sample: Sample, request: Request, units: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """Drop the rows that are in no equation. Returns, by period and unit, where there is a change."""
    seen = np.zeros((periods.max() + 1, units.max() + 1), dtype=bool)
    seen[sample.select(periods), sample.select(units)] = True
    paired = seen & np.roll(seen, 1, axis=0)
    paired[: max(1, min(instrument.first for instrument in request.instruments))] = False
    if not paired.any():
        raise EstimationError(
            "No unit has two consecutive usable periods with an instrument. Shorten the lags, or check step=."
        )
    if request.system:
        in_equation = sample.select(periods) >= paired.any(axis=1).argmax() - 1
    else:
        in_equation = (paired | np.roll(paired, -1, axis=0))[sample.select(periods), sample.select(units)]
    sample.drop(~in_equation, "in no equation")
    return paired


def _time_keys(sample: Sample, request: Request, periods: np.ndarray) -> list[ColumnKey]:
    if request.time is None:
        return []
    levels = np.full(periods.max() + 1, -1)
    levels[periods] = sample.values(request.time)
    levels = levels[periods.min() :]
    return [((request.time, level),) for level in levels[1:].tolist() if level >= 0]


def build(model: BoundModel, request: Request) -> Problem:
    assert model.unit_codes is not None and model.periods is not None
    sample, all_periods = Sample(model), model.periods - model.periods.min()
    paired = _settle(sample, request, model.unit_codes, all_periods)
    present = np.bincount(sample.select(model.unit_codes), minlength=paired.shape[1]) > 0
    paired = np.ascontiguousarray(paired[:, present])
    periods = sample.select(all_periods)
    cells = periods * paired.shape[1] + combine([sample.select(model.unit_codes)]).codes

    has_constant = request.system and (model.regressors.intercept or request.time is not None)
    effects = ([()] if has_constant else []) + _time_keys(sample, request, periods)
    slopes = plan_columns(sample, model.regressors, absorbed_intercept=has_constant or not request.system)
    keys = [*effects, *slopes]
    columns = fill_columns(sample, [*keys, ((model.response, None),)])
    grid = np.zeros((len(keys) + 1, paired.size))
    for row, column in zip(grid, columns.T, strict=True):
        row[cells] = column
    # Effects come first, so that a regressor which they absorb is the one dropped.
    centres = np.zeros(len(keys) + 1)
    if has_constant:
        centres[len(effects) : -1] = columns[:, len(effects) : -1].mean(axis=0)
    sizes = np.linalg.norm(columns, axis=0)
    if request.system:
        columns -= centres
    else:
        later = np.flatnonzero(paired)
        columns = (grid.take(later, axis=1) - grid.take(later - paired.shape[1], axis=1)).T
    spreads = np.linalg.norm(columns, axis=0)
    negligible = np.maximum(1e-7 * spreads, 1e-12 * sizes)
    kept = orthonormalise(np.asfortranarray(columns[:, :-1]), negligible[:-1])[1]
    order = np.r_[kept[kept >= len(effects)], kept[kept < len(effects)]]
    if spreads[-1] <= negligible[-1] or not (kept >= len(effects)).any():
        raise EstimationError("gmm needs an outcome and a regressor that vary, apart from any time effects.")

    # Where the moments' covariance is singular its general inverse depends on scale, so the scale is fixed.
    scales = spreads / np.sqrt(len(columns))
    scales[: len(effects)] = 1
    seen = np.zeros_like(paired)
    seen.flat[cells] = True
    regressors = ((grid[order] - centres[order, None]) / scales[order, None]).reshape(-1, *seen.shape) * seen
    transform = np.diag(scales[-1] / scales[order])
    if has_constant:
        transform[order == 0] -= centres[order] * np.diag(transform)

    instruments = Instruments(len(paired))
    for owner, levels in enumerate(_instrument_levels(sample, request, all_periods, present)):
        _add_lags(instruments, owner, levels, request, paired, seen)
    for at, values in zip(order, regressors, strict=True):
        if any(variable in request.instrumented for variable, _ in keys[at]):
            continue
        for period in range(len(paired)):
            if period and not (request.system and at < len(effects)):
                instruments.add(
                    (-1, at), period, (values[period] - values[period - 1]) * paired[period], True
                )
            if request.system:
                instruments.add((-1, at), period, values[period], False)

    if not request.system:
        sample.drop(~paired.ravel()[cells], "with no previous period")
    collinear = [keys[at] for at in range(len(effects), len(keys)) if at not in kept]
    design = Design(sample.used, sample.dropped, [keys[at] for at in order], collinear, VERSIONS)
    return Problem(
        design, grid[-1].reshape(paired.shape) / scales[-1], regressors, paired, instruments, transform
    )


def _instrument_levels(
    sample: Sample, request: Request, periods: np.ndarray, present: np.ndarray
) -> Iterator[np.ndarray]:
    """Each variable by period and unit, with mean square one and NaN where it is missing."""
    for instrument in request.instruments:
        # A lag of 0 has the next period's change for its level equation.
        levels = np.full((periods.max() + 2, len(present)), np.nan)
        levels[periods, sample.model.unit_codes] = sample.everywhere(instrument.variable)
        levels = np.ascontiguousarray(levels[:, present])
        known = np.isfinite(levels)
        levels[~known] = np.nan
        yield levels / (np.sqrt(np.square(levels[known]).sum() / max(known.sum(), 1)) or 1)


def _add_lags(
    instruments: Instruments,
    owner: int,
    levels: np.ndarray,
    request: Request,
    paired: np.ndarray,
    seen: np.ndarray,
) -> None:
    _, first, last = request.instruments[owner]
    filled, changes = np.nan_to_num(levels), np.nan_to_num(np.diff(levels, axis=0))
    for period in range(first, len(paired)):
        column = (owner, None if request.collapse else period)
        for lag in range(first, min(last, period) + 1):
            instruments.add((*column, lag), period, filled[period - lag] * paired[period], True)
        if request.system:
            instruments.add(column, period, changes[period - first] * seen[period], False)

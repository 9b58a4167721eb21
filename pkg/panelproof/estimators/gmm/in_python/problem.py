"""A dynamic model as arrays of periods by units, and its instruments.

An instrument z of the equation for a change has the moment z (u[t] - u[t-1]), so it is an instrument of the
levels that is z at t and -z at t - 1. Written so, difference and system GMM are one problem in levels, and the
usual first step is two-stage least squares.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from panelproof.engines.python.design import fill_columns, plan_columns
from panelproof.engines.python.kernels import group_sums, subtract_by_group
from panelproof.engines.python.rank import orthonormalise
from panelproof.engines.python.sample import Sample, combine
from panelproof.engines.python.versions import VERSIONS
from panelproof.errors import EstimationError
from panelproof.estimators.common.records import Design
from panelproof.estimators.gmm.in_python.blocks import Blocks, Collector
from panelproof.estimators.gmm.records import Request
from panelproof.formula.model import BoundModel, ColumnKey


class Problem(NamedTuple):
    design: Design
    outcome: np.ndarray  # periods x units, scaled, and zero outside the sample
    regressors: Blocks  # likewise
    paired: np.ndarray  # periods x units: whether a change from the period before is in the sample
    instruments: Blocks  # each named by whether it is of a change, and then its place in the request, or -1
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


def _period_effects(
    sample: Sample, request: Request, periods: np.ndarray, n_periods: int, has_constant: bool
) -> tuple[list[ColumnKey], np.ndarray]:
    """The constant and the time effects, with their values in each period."""
    keys: list[ColumnKey] = [()] if has_constant else []
    dated = periods[:0]
    if request.time is not None:
        levels = np.full(n_periods, -1)
        levels[periods] = sample.values(request.time)
        dated = np.flatnonzero(levels >= 0)[1:]
        keys += [((request.time, level),) for level in levels[dated].tolist()]
    return keys, np.hstack([np.ones((n_periods, int(has_constant))), np.eye(n_periods)[:, dated]])


def _compressed(effects: np.ndarray, columns: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """A few rows with the cross-products of [effects[periods] columns]. It overwrites `columns`."""
    counts = np.bincount(periods, minlength=len(effects))[:, None]
    means = group_sums(columns, periods, len(effects)) / counts.clip(min=1)
    subtract_by_group(columns, periods, means)
    within = np.pad(np.linalg.qr(columns, mode="r"), ((0, 0), (effects.shape[1], 0)))
    return np.asfortranarray(np.vstack([np.hstack([effects, means]) * np.sqrt(counts), within]))


def build(model: BoundModel, request: Request) -> Problem:
    assert model.unit_codes is not None and model.periods is not None
    sample, all_periods = Sample(model), model.periods - model.periods.min()
    paired = _settle(sample, request, model.unit_codes, all_periods)
    present = np.bincount(sample.select(model.unit_codes), minlength=paired.shape[1]) > 0
    paired = np.ascontiguousarray(paired[:, present])
    periods = sample.select(all_periods)
    cells = periods * paired.shape[1] + combine([sample.select(model.unit_codes)]).codes

    has_constant = request.system and (model.regressors.intercept or request.time is not None)
    effects, by_period = _period_effects(sample, request, periods, len(paired), has_constant)
    slopes = plan_columns(sample, model.regressors, absorbed_intercept=has_constant or not request.system)
    keys = [*effects, *slopes]
    columns = fill_columns(sample, [*slopes, ((model.response, None),)])
    sizes = np.sqrt(
        np.r_[np.bincount(periods, minlength=len(paired)) @ by_period, np.square(columns).sum(axis=0)]
    )
    centres = np.zeros(len(keys) + 1)
    if has_constant:
        centres[len(effects) : -1] = columns[:, :-1].mean(axis=0)
        columns -= centres[len(effects) :]
    grid = np.zeros((len(slopes) + 1, paired.size))
    for row, column in zip(grid, columns.T, strict=True):
        row[cells] = column
    if request.system:
        compressed = _compressed(by_period, columns, periods)
    else:
        later = np.flatnonzero(paired)
        columns = (grid.take(later, axis=1) - grid.take(later - paired.shape[1], axis=1)).T
        compressed = _compressed(np.diff(by_period, axis=0, prepend=0), columns, later // paired.shape[1])
    spreads = np.linalg.norm(compressed, axis=0)
    negligible = np.maximum(1e-7 * spreads, 1e-12 * sizes)
    # Effects come first, so that a regressor which they absorb is the one dropped.
    kept = orthonormalise(compressed[:, :-1], negligible[:-1])[1]
    order = np.r_[kept[kept >= len(effects)], kept[kept < len(effects)]]
    if spreads[-1] <= negligible[-1] or not (kept >= len(effects)).any():
        raise EstimationError("gmm needs an outcome and a regressor that vary, apart from any time effects.")

    # Where the moments' covariance is singular its general inverse depends on scale, so the scale is fixed.
    scales = spreads / np.sqrt(len(columns))
    scales[: len(effects)] = 1
    seen = np.zeros_like(paired)
    seen.flat[cells] = True
    transform = np.diag(scales[-1] / scales[order])
    if has_constant:
        transform[order == 0] -= centres[order] * np.diag(transform)

    regressors, instruments = Collector(len(paired)), Collector(len(paired))
    for owner, levels in enumerate(_instrument_levels(sample, request, all_periods, present)):
        _add_lags(instruments, owner, levels, request, paired, seen)
    for at in order:
        if at < len(effects):
            rows = {period: seen[period] * 1.0 for period in np.flatnonzero(by_period[:, at]).tolist()}
        else:
            rows = dict(enumerate(grid[at - len(effects)].reshape(seen.shape) / scales[at]))
        for period, values in rows.items():
            regressors.add((at,), period, values)
        if not any(variable in request.instrumented for variable, _ in keys[at]):
            has_changes = not (request.system and at < len(effects))
            _add_exogenous(instruments, (-1, at), rows, paired, has_changes, request.system)

    if not request.system:
        sample.drop(~paired.ravel()[cells], "with no previous period")
    collinear = [keys[at] for at in range(len(effects), len(keys)) if at not in kept]
    design = Design(sample.used, sample.dropped, [keys[at] for at in order], collinear, VERSIONS)
    outcome, n_units = grid[-1].reshape(seen.shape) / scales[-1], seen.shape[1]
    return Problem(
        design, outcome, regressors.finish(n_units), paired, instruments.finish(n_units), transform
    )


def _add_exogenous(
    instruments: Collector,
    name: tuple,
    rows: dict[int, np.ndarray],
    paired: np.ndarray,
    changes: bool,
    levels: bool,
) -> None:
    """A regressor, given in the periods where it is not zero, as its own instrument."""
    for period in range(min(rows), min(max(rows) + 2, len(paired))):
        if changes and period:
            instruments.add(
                name, period, (rows.get(period, 0) - rows.get(period - 1, 0)) * paired[period], True
            )
        if levels and period in rows:
            instruments.add(name, period, rows[period])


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
    instruments: Collector,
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

"""The compiled model against R's own reading of the formula.

Both engines fit the compiled model, so their agreement says nothing of the compiler. This does.
"""

import itertools
from collections.abc import Iterator, Sized
from typing import Any

import numpy as np

from panelproof.engines.python.design import fill_columns, plan_columns
from panelproof.engines.python.sample import Sample, combine
from panelproof.engines.r.reading import Expansion, expand_in_r, write_request
from panelproof.errors import PanelproofError, counted
from panelproof.estimators.common.checking import Once
from panelproof.formula.model import Block, BoundModel, Grouping

SPREAD_ROWS = 1000  # smaller data are checked whole
_TOLERANCE = 1e-9  # of a column's largest value


def objection_of_r(model: BoundModel) -> str:
    """How R reads the formula otherwise, or nothing if it agrees."""
    reading = model.reading
    if reading is None:
        return ""
    if reading.objection is None:
        try:
            sample, given, expanded, request = (model.cache.pop("reading", None) or _question(model)).result()
            in_r = expand_in_r(request)
        except PanelproofError as error:
            return f"R could not read the formula. {error}"
        differences = itertools.chain(_row_differences(sample, given, in_r), _differences(expanded, in_r))
        reading.objection = next((f"R reads the formula otherwise: {found}" for found in differences), "")
    return reading.objection


def prepare_reading(model: BoundModel) -> None:
    """Python's half of the check, which it can do while R fits the model."""
    if model.reading and model.reading.objection is None:
        model.cache.setdefault("reading", _question(model)).run()


def _question(model: BoundModel) -> Once[tuple[Sample, np.ndarray, Sample, dict[str, Any]]]:
    """The sample, the rows that R is given, the sample of those that it expands, and its request."""

    def write() -> tuple[Sample, np.ndarray, Sample, dict[str, Any]]:
        assert model.reading
        sample = Sample(model)
        checked = _covering_rows(sample)
        given, expanded = np.flatnonzero(_with_history(model, checked)), checked & sample.used
        request = write_request(model, model.reading.text, given, expanded[given])
        return sample, given, sample.only(expanded), request

    return Once(write)


def _covering_rows(sample: Sample) -> np.ndarray:
    """A mask of rows: an even spread, every level, each variable's extremes, and each column's missing values."""
    model = sample.model
    if model.n_rows <= SPREAD_ROWS:
        return np.ones(model.n_rows, dtype=bool)
    usable = np.flatnonzero(sample.used)
    chosen = [_spread(usable, SPREAD_ROWS), _spread(np.flatnonzero(~sample.used), SPREAD_ROWS // 10)]
    for raw in model.columns:
        is_missing = np.isnan(raw.values) if raw.labels is None else raw.values < 0
        chosen.append(_spread(np.flatnonzero(is_missing), 10))
    for variable in {v for block in model.blocks() for v in block.variables}:
        values, levels = sample.values(variable), model.variables[variable].levels
        if levels is None:
            chosen.append(usable[[values.argmin(), values.argmax()]])
        else:
            one_of_each = np.full(len(levels), usable[0])
            one_of_each[values] = usable
            chosen.append(one_of_each)
    mask = np.zeros(model.n_rows, dtype=bool)
    mask[np.concatenate(chosen)] = True
    return mask


def _spread(rows: np.ndarray, count: int) -> np.ndarray:
    # At random, since a fixed stride can fall on the same period of every unit.
    return rows if len(rows) <= count else np.random.default_rng(0).choice(rows, count, replace=False)


def _with_history(model: BoundModel, rows: np.ndarray) -> np.ndarray:
    """Those rows, and all that their variables are computed from."""
    if any(variable.learned for variable in model.variables):
        return np.ones_like(rows)
    if model.unit_codes is None or not model.has_shifts():
        return rows
    return np.isin(model.unit_codes, model.unit_codes[rows], kind="table")


def _row_differences(sample: Sample, given: np.ndarray, in_r: Expansion) -> Iterator[str]:
    condition = sample.model.condition
    complete = (
        np.ones(len(given), dtype=bool) if condition is None else sample.everywhere(condition)[given] == 1
    )
    for variable in sample.model.with_only_cluster(None).required():
        values = sample.everywhere(variable)[given]
        complete &= np.isfinite(values) if values.dtype.kind == "f" else values >= 0
    if len(differing := np.flatnonzero(complete != in_r.complete)):
        verb = "has" if in_r.complete[differing[0]] else "lacks"
        yield f"it {verb} a value in the row at position {given[differing[0]]}"


def _differences(sample: Sample, in_r: Expansion) -> Iterator[str]:
    model = sample.model
    outcomes = [((v, None),) for v in (model.response, model.failures) if v is not None]
    offset, weights = sample.offset(), sample.weights()
    vectors = {
        "outcome": (fill_columns(sample, outcomes), in_r.outcomes),
        "offset": (np.zeros(sample.n) if offset is None else offset, in_r.offset),
        "weights": (np.ones(sample.n) if weights is None else weights, in_r.weights),
    }
    yield from (f"it has other values for the {name}" for name, pair in vectors.items() if not _equal(*pair))

    blocks = [block for block in (model.regressors, model.endogenous, model.instruments) if block]
    counts: dict[str, tuple[Sized, Sized]] = {
        "parts": (blocks, in_r.blocks),
        "fixed effects": (model.fixed_effects, in_r.fixed_effects),
        "varying slopes": (model.varying_slopes, in_r.varying_slopes),
        "random-effect terms": (model.random_effects, in_r.random_effects),
    }
    for name, (ours, theirs) in counts.items():
        if len(ours) != len(theirs):
            yield f"it counts {len(theirs)} {name}, not {len(ours)}"
            return
    for at, (block, columns) in enumerate(zip(blocks, in_r.blocks, strict=True)):
        yield from _column_differences(sample, block, columns, at > 0 or bool(model.fixed_effects))
    for grouping, groups in zip(model.fixed_effects, in_r.fixed_effects, strict=True):
        yield from _group_differences(sample, grouping, groups)
    for slope, found_in_r in zip(model.varying_slopes, in_r.varying_slopes, strict=True):
        yield from _group_differences(sample, slope.grouping, found_in_r["groups"])
        if not _equal(sample.values(slope.variable), found_in_r["values"]):
            yield f"it has other values for {slope.label}"
    # The order of random-effect terms means nothing.
    unmatched = list(in_r.random_effects)
    for effects, grouping in model.random_effects:
        for at, term in enumerate(unmatched):
            found = _group_differences(sample, grouping, term["groups"])
            if not any(found) and not any(_column_differences(sample, effects, term["columns"], False)):
                del unmatched[at]
                break
        else:
            yield f"it has other random effects for {grouping.label}"


def _column_differences(sample: Sample, block: Block, in_r: np.ndarray, absorbed: bool) -> Iterator[str]:
    """Term by term. Within a term, the order of the columns may differ."""
    keys = plan_columns(sample, block, absorbed_intercept=absorbed)
    if len(keys) != in_r.shape[1]:
        yield f"it makes {counted(in_r.shape[1], 'column')}, not {len(keys)}"
        return
    ours = fill_columns(sample, keys)
    mixture = np.random.default_rng(0).uniform(1, 2, sample.n)
    for _, run in itertools.groupby(range(len(keys)), lambda at: [part[0] for part in keys[at]]):
        term = list(run)
        first, second = (side[:, term][:, np.argsort(mixture @ side[:, term])] for side in (ours, in_r))
        if not _equal(first, second):
            yield f"it has other values for {sample.model.term_name(keys[term[0]])}"


def _group_differences(sample: Sample, grouping: Grouping, in_r: np.ndarray) -> Iterator[str]:
    ours = sample.groups(grouping)
    if (in_r < 1).any() or not ours.n == in_r.max() == combine([ours.codes, in_r]).n:
        yield f"it has other groups for {grouping.label}"


def _equal(ours: np.ndarray, in_r: np.ndarray) -> bool:
    if ours.shape != in_r.shape:
        return False
    return bool((np.abs(ours - in_r) <= _TOLERANCE * np.abs(ours).max(axis=0)).all())

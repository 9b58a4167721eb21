"""A panel's target and features, which may be expressions, read into `Observations`."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from panelproof.data.coding import encode
from panelproof.data.frames import column, kind_of
from panelproof.data.panel import Panel
from panelproof.engines.python.expressions import Evaluator
from panelproof.errors import DataError, FormulaError, OptionError, counted, did_you_mean, listing, warn
from panelproof.formula.binding import bind
from panelproof.formula.columns import event_condition, in_factor_order, numbers_of
from panelproof.formula.model import BoundModel, Expression, spell_level
from panelproof.formula.parser import parse
from panelproof.formula.spec import Spec, Terms
from panelproof.formula.syntax import Binary, Call, Name, Node, spell
from panelproof.predict.inputs.table import Feature, Observations
from panelproof.predict.splitting.splits import layout_of

_LOGARITHMS = ("log", "log2", "log10", "log1p", "asinh")
_LONGEST_SHIFT, _ROWS_COMPARED = 24, 2000
_TELLING_ROWS = 10


def names_in(option: str, given: Any) -> list[str]:
    """An option that takes a name or several."""
    if given is None:
        return []
    names = list(given) if np.iterable(given) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise OptionError(f"{option}= takes a list of column names.")
    return list(dict.fromkeys(sorted(names) if isinstance(given, set | frozenset) else names))


def columns_in(texts: list[str], names: Any) -> list[str]:
    """Those of these column names that some feature reads."""
    return [
        name
        for name in names
        if any(re.search(rf"(?<![\w.]){re.escape(str(name))}(?![\w.(])", text) for text in texts)
    ]


def read_table(panel: Panel, target: str, features: Any, known: Any) -> tuple[Observations, list[str]]:
    """The table, and notes on what was found on the way."""
    if not isinstance(target, str):
        raise OptionError("target= takes the name of one column, or an expression such as 'log(y)'.")
    names = names_in("features", features)
    nodes = [_node(panel, name) for name in names]
    terms = Terms(tuple((node,) for node in nodes), True, tuple(nodes))
    outcome, notes = _outcome(panel, target)
    model = bind(Spec(target, outcome, terms), panel)
    for one in model.variables:
        if one.basis or one.learned:
            raise OptionError(
                f"{one.term} is several columns, or takes constants from all the rows, test rows included. "
                "Give the plain column, or state the constants, as in I(x^2) or cut(x, c(0, 18, 65))."
            )
    evaluator, order = Evaluator(model), panel.keys.order

    def values(variable: int, name: str) -> np.ndarray:
        found = evaluator.values(variable)
        if model.variables[variable].levels is not None:
            return np.where(found < 0, np.nan, found)[order]
        finite = np.isfinite(found)
        if not finite.all() and (broken := int(np.sum(~finite & ~evaluator.lacks_input(variable)))):
            notes.append(f"{name} is not finite in {counted(broken, 'row')}, where it counts as missing.")
        return np.where(finite, found, np.nan)[order]

    y = values(model.response, target)
    if np.isnan(y).all():
        raise DataError(f"The target {target!r} is missing in every row.")
    low, high = np.nanmin(y), np.nanmax(y)
    if low < high and (low, high) != (0, 1) and not ((y > low) & (y < high)).any():
        notes.append(
            f"{target} is only ever {low:g} or {high:g}, and is taken as a number. For probabilities, write the "
            f"target as I({spell(outcome)} == {high:g})."
        )
    if missing := int(np.isnan(y).sum()):
        notes.append(f"{target} is missing in {counted(missing, 'row')}: neither trained on nor scored.")
    x = np.empty((len(y), len(names)))
    for j, (name, (variable,)) in enumerate(zip(names, model.regressors.terms, strict=True)):
        x[:, j] = values(variable, name)
        if np.isnan(x[:, j]).all():
            raise DataError(f"The feature {name!r} is missing in every row. Leave it out.")
    wave, layout = layout_of(panel)
    described = _describe(panel, model, names, nodes, known)
    unit = panel.keys.unit_codes[order].astype(np.int64)
    return Observations(unit, wave[order], y, x, described, layout.periods, target), notes


def _outcome(panel: Panel, target: str) -> tuple[Node, list[str]]:
    """The target as a number. As in R, the second of two levels is the event, and a note says which that is."""
    match node := _node(panel, target):
        case Name(name) if name in panel.data and kind_of(column(panel.data, name)) == "category":
            values = column(panel.data, name)
        case Call("factor" | "as.factor", (Name(name),), ()) if name in panel.data:
            values = column(panel.data, name)
            if kind_of(values) == "logical":
                return Name(name), []
        case _:
            return node, []
    levels = in_factor_order(encode(values), values).labels
    if len(levels) == 0:
        raise DataError(f"The target {target!r} is missing in every row.")
    condition = event_condition(name, levels)
    if len(levels) != 2:
        raise DataError(
            f"A target is a number, or has two levels, and {name} has the categories {listing(levels)}. Convert it "
            f"to numbers, or say which level is the event, as in {spell(condition)}."
        )
    other, chosen = map(spell_level, levels)
    return condition, [f"Predictions are the probability that {name} is {chosen!r}, and not {other!r}."]


def _node(panel: Panel, text: str) -> Node:
    if text in panel.data.columns:
        return Name(text)
    try:
        node = parse(text)
    except FormulaError:
        if "(" in text:
            raise
        raise DataError(
            f"Column {text!r} is not in the data. {did_you_mean(text, panel.data.columns)}"
        ) from None
    if isinstance(node, Binary) and node.operator == ":":
        raise OptionError(f"{text!r} is not a column. For a product of numbers, write I(a * b).")
    return node


def _newest_reads(model: BoundModel, expression: Expression, lag: int = 0) -> dict[str, int]:
    """For each column in an expression, the least number of periods back at which it is read."""
    kind, detail, *operands = expression
    if kind == "column":
        return {model.columns[detail].name: lag}
    if kind == "shift":
        lag += detail
    elif kind == "change":
        lag += min(detail, 0)
    reads: dict[str, int] = {}
    for operand in operands:
        for name, back in _newest_reads(model, operand, lag).items():
            reads[name] = min(back, reads.get(name, back))
    return reads


def _describe(
    panel: Panel, model: BoundModel, names: Sequence[str], nodes: Sequence[Node], known: Any
) -> tuple[Feature, ...]:
    outcome = _newest_reads(model, model.variables[model.response].expression)
    if min(outcome.values()) != 0:
        raise OptionError(
            f"The target {model.spec.text!r} is dated otherwise than its row, so no split could keep it from "
            "the training data. Give the plain column, and let the split or history= set the horizon."
        )
    variables = [model.variables[variable] for (variable,) in model.regressors.terms]
    reads = [_newest_reads(model, variable.expression) for variable in variables]
    in_use = list(dict.fromkeys([*names, *(name for read in reads for name in read)]))
    everything = isinstance(known, str) and known == "all"
    listed = [] if everything else names_in("known", known)
    free = {panel.unit, panel.time, *listed}
    # Of a rate such as deaths / people, a part may be a feature, as long as the parts together are not.
    hidden = set(outcome) - {name for read in reads for name, back in read.items() if back <= 0}
    if not hidden:
        copies = [
            n for n, read in zip(names, reads, strict=True) if any(read.get(c, 1) <= 0 for c in outcome)
        ]
        raise OptionError(
            f"The target {model.spec.text!r} can be worked out from the features {listing(copies)}. "
            "Leave them out. For its earlier values, use history=."
        )
    for name in listed:
        if name in hidden:
            raise OptionError(f"known= names {name!r}, which is the target. It cannot be known in advance.")
        if name not in (*in_use, panel.unit, panel.time):
            raise OptionError(f"known= names {name!r}, which is not a feature. {did_you_mean(name, in_use)}")
    features = []
    for name, node, variable, read in zip(names, nodes, variables, reads, strict=True):
        uses_target = bool(hidden & set(read))
        if uses_target and name in listed:
            raise OptionError(f"known= names {name!r}, which is made from the target. Remove it from known=.")
        if variable.by is not None:
            raise OptionError(f"The feature {name!r} is several columns. List its parts one by one.")
        is_known = not uses_target and (everything or name in listed or set(read) <= free)
        delay = min(read.values())
        if delay < 0 and not is_known:
            raise OptionError(f"The feature {name!r} looks ahead. Leave it out, or name it in known=.")
        levels = None if variable.levels is None else tuple(map(spell_level, variable.levels))
        logged = isinstance(node, Call) and any(f"{function}(" in name for function in _LOGARITHMS)
        features.append(Feature(name, levels, is_known, delay, logged, uses_target))
    return tuple(features)


def warn_of_copies(table: Observations) -> list[str]:
    """Warn of each feature that tracks the target almost exactly, between units and within them."""
    notes = []
    units = table.unit.max() + 1
    sample = np.flatnonzero(table.unit % max(min(len(table) // 20_000, units // 10), 1) == 0)[:50_000]
    for j, feature in enumerate(table.features):
        if feature.uses_target or len(feature.levels or ()) > 2:
            continue
        pair = pd.DataFrame(
            {"x": table.x[sample, j], "y": table.y[sample]}, index=table.unit[sample]
        ).dropna()
        if len(pair) < 10:
            continue
        for values in (pair, pair.rank()):
            overall = abs(values.corr().iloc[0, 1])
            if not overall >= 0.98:
                continue
            # Two measures of size agree between units. Only a copy also agrees from one period to the next.
            changes = abs(values.groupby(level=0).diff().corr().iloc[0, 1])
            if overall >= 0.999 or not changes < 0.95:
                notes.append(
                    f"The feature {feature.name!r} is a near copy of the target (correlation {overall:.3f}). "
                    "If it is computed from the target, leave it out: it makes the scores too good."
                )
                warn(notes[-1])
                break
    return notes


def with_own_lags(panel: Panel, table: Observations) -> Observations:
    """The table, in which a feature whose column is the target's, shifted in time, counts as its lag."""
    order, dates = panel.keys.order, table.periods[table.wave]

    def numeric_columns(text: str) -> list[np.ndarray]:
        found = (column(panel.data, name) for name in columns_in([text], panel.data.columns))
        return [numbers_of(values)[order] for values in found if kind_of(values) != "category"]

    targets, features = [table.y], list(table.features)
    # The lag may be of the plain column behind a target such as log(y).
    if table.target not in panel.data and len(behind := numeric_columns(table.target)) == 1:
        targets += behind
    for j, feature in enumerate(table.features):
        if feature.uses_target:
            continue
        pairs = itertools.product(numeric_columns(feature.name), targets)
        if not (steps := next(filter(None, (_shift(*pair, table.unit, dates) for pair in pairs)), 0)):
            continue
        if feature.delay + steps <= 0:
            raise OptionError(
                f"The feature {feature.name!r} holds the target's own or later values. Leave it out."
            )
        features[j] = replace(feature, known=False, delay=feature.delay + steps, uses_target=True)
    return replace(table, features=tuple(features))


def _shift(values: np.ndarray, target: np.ndarray, units: np.ndarray, dates: np.ndarray) -> int:
    """The time steps by which `values` is `target` lagged, negative for a lead, or 0 if it is neither."""
    rows = np.flatnonzero(~np.isnan(values))
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _ROWS_COMPARED), replace=False)
    # Only rows that differ from the target at their own date tell a lag from a column that seldom changes.
    is_telling = ~np.isclose(values[rows], target[rows], rtol=1e-6, atol=0)
    for back in sorted(range(-_LONGEST_SHIFT, _LONGEST_SHIFT + 1), key=abs)[1:]:
        others = (rows - back).clip(0, len(values) - 1)
        paired = (units[others] == units[rows]) & (others == rows - back) & ~np.isnan(target[others])
        if (paired & is_telling).sum() < _TELLING_ROWS:
            continue
        # A lag by the calendar and one by the row agree where no gap lies between.
        steps = dates[rows] - dates[others]
        nearest = np.sign(back) * np.abs(steps[paired]).min()
        paired &= steps == nearest
        is_same = np.allclose(values[rows[paired]], target[others[paired]], rtol=1e-6, atol=0)
        if is_same and (paired & is_telling).sum() >= _TELLING_ROWS:
            return int(nearest)
    return 0

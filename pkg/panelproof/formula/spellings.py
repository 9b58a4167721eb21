"""The other ways in which a user may write a model's coefficients, terms and columns."""

import itertools
from collections.abc import Iterator, Sequence

from panelproof.formula.model import BoundModel, ColumnKey, spell_level
from panelproof.formula.syntax import Binary, Call, Literal, Node, column_names, spell

_SHIFTS = ("l", "f", "d")
_MOST_PARTS = 3  # of an interaction that may be written in any order


def other_spellings(
    model: BoundModel, names: Sequence[str], keys: Sequence[ColumnKey]
) -> dict[str, list[str]]:
    """The coefficients that each spelling stands for. A column stands for all that are built from it."""
    nodes: dict[int, Node] = {}
    for block, terms in (
        (model.regressors, model.spec.regressors),
        (model.endogenous, model.spec.endogenous),
    ):
        if block and terms:
            written = dict(
                zip(dict.fromkeys(_origin(model, v) for v in block.variables), terms.variables, strict=True)
            )
            nodes.update({v: written[_origin(model, v)] for v in block.variables})
    ways = {v: [model.variables[v].label, *_equivalents(node)] for v, node in nodes.items()}
    ranges = _lag_ranges(nodes)
    by_column: dict[str, list[str]] = {}
    found: dict[str, list[str]] = {}
    for name, key in zip(names, keys, strict=True):
        for column in dict.fromkeys(column for v, _ in key for column in column_names(nodes[v])):
            by_column.setdefault(column, []).append(name)
        if not 0 < len(key) <= _MOST_PARTS:
            continue
        whole = [[*ways[v], *ranges.get(v, ())] for v, _ in key]
        levelled = [[way + _suffix(model, v, level) for way in ways[v]] for v, level in key]
        for spelling in {*_products(whole), *_products(levelled)}:
            found.setdefault(spelling, []).append(name)
    return by_column | found


def _origin(model: BoundModel, position: int) -> object:
    """What the variables that come from one variable of the formula share: a basis has several, and i() two."""
    variable = model.variables[position]
    if variable.indicators:
        return variable.label, variable.expression, variable.by, variable.references, variable.omitted
    return variable.basis or position


def _suffix(model: BoundModel, variable: int, level: int | None) -> str:
    levels = model.variables[variable].levels
    if level is None or levels is None:
        return ""
    return ("::" if model.variables[variable].indicators else "") + spell_level(levels[level])


def _products(parts: list[list[str]]) -> Iterator[str]:
    for order in itertools.permutations(parts):
        yield from map(":".join, itertools.product(*order))


def _equivalents(node: Node) -> list[str]:
    match node:
        case Call("l" | "f", (inner, Literal(0)), ()):
            return [spell(node), spell(inner)]
        case Call(shift, (inner, Literal(1)), ()) | Call(shift, (inner,), ()) if shift in _SHIFTS:
            return [f"{shift}({spell(inner)})", f"{shift}({spell(inner)}, 1)"]
        case Call("I", (Binary("^", _, _) as power,), ()):
            return [spell(node), spell(power)]
    return [spell(node)]


def _lag_ranges(nodes: dict[int, Node]) -> dict[int, list[str]]:
    """For each lag, the spellings such as l(x, 0:2) that include it and no lag that the model lacks."""
    runs: dict[str, dict[int, int]] = {}
    for variable, node in nodes.items():
        match node:
            case Call(shift, (inner, Literal(float(steps))), ()) if shift in _SHIFTS:
                runs.setdefault(f"{shift}({spell(inner)}", {})[int(steps)] = variable
    found: dict[int, list[str]] = {}
    for opening, variables in runs.items():
        for first, last in itertools.combinations(sorted(variables), 2):
            if all(steps in variables for steps in range(first, last)):
                for steps in range(first, last + 1):
                    found.setdefault(variables[steps], []).append(f"{opening}, {first}:{last})")
    return found

"""The arguments of fixest's i(), and the levels that they merge, keep and leave out."""

from collections.abc import Collection
from typing import NamedTuple

import pandas as pd

from panelproof.data.coding import factor_order
from panelproof.errors import FormulaError, did_you_mean
from panelproof.formula.arguments import Constant, constants, match_arguments
from panelproof.formula.model import spell_level
from panelproof.formula.syntax import Call, Literal, Name, Node, column_names, spell


class Choice(NamedTuple):
    """One factor of an i(), and what is asked of its levels."""

    factor: Node
    ref: Node | None
    keep: Node | None
    bin: Node | None


def read_indicators(call: Call, columns: Collection[str]) -> tuple[Choice, Choice | None]:
    """The factor, and what multiplies it if anything does. There, `i.x` stands for `factor(x)`."""
    names = ("factor_var", "var", "ref", "keep", "bin", "ref2", "keep2", "bin2")
    factor, by, ref, keep, bins, *of_second = match_arguments(call, *names)
    assert factor is not None
    if by is not None and ref is None and not column_names(by):
        by, ref = None, by
    if isinstance(by, Name) and by.name.startswith("i.") and by.name not in columns:
        by = Call("factor", (Name(by.name.removeprefix("i.")),))
    if by is None and any(of_second):
        raise FormulaError(f"In {spell(call)}: ref2, keep2 and bin2 need a second factor, as in i(a, i.b).")
    if by is not None and any(of_second) and not (isinstance(by, Call) and by.function == "factor"):
        by = Call("factor", (by,))
    return Choice(factor, ref, keep, bins), None if by is None else Choice(by, *of_second)


def find_level(node: Node, levels: pd.Index, wanted: Constant) -> int:
    names = [spell_level(level) for level in levels]
    if spell_level(wanted) not in names:
        raise FormulaError(
            f"{spell(node)} has no level {spell_level(wanted)!r}. {did_you_mean(wanted, names)}"
        )
    return names.index(spell_level(wanted))


def find_levels(node: Node, levels: pd.Index, wanted: Node) -> list[int]:
    """A range of numbers may reach beyond the data, as long as one of them is a level."""
    names, values = set(map(spell_level, levels)), constants(wanted)
    found = [value for value in values if isinstance(value, str) or spell_level(value) in names]
    return [find_level(node, levels, value) for value in found or values]


def merge_levels(choice: Choice, levels: pd.Index, is_text: bool) -> tuple[pd.Index, list[int]]:
    """The levels after `bin`, and each old level's place among them. Text is put in order again."""
    labels = list(levels)
    match choice.bin:
        case Literal(str(text)) if text.startswith("bin::"):
            width = text.removeprefix("bin::")
            if not (width.isdecimal() and int(width) > 0 and levels.dtype.kind in "iuf"):
                raise FormulaError(f'bin = "{text}" needs a column of numbers and a width, as in "bin::5".')
            labels = list(pd.Series(levels).groupby(levels // int(width)).transform("first"))
        case Call("list" | ".", unnamed, named):
            for name, members in [*((None, members) for members in unnamed), *named]:
                _merge(labels, levels, find_levels(choice.factor, levels, members), name)
        case members if members:
            _merge(labels, levels, find_levels(choice.factor, levels, members), None)
    names = [spell_level(label) for label in labels]
    merged = pd.Index(list(dict.fromkeys(names)))
    if is_text:
        merged = merged[factor_order(merged)]
    places = merged.get_indexer(names).tolist()
    as_numbers = pd.to_numeric(merged, errors="coerce")
    is_numeric = levels.dtype.kind in "iuf" and list(map(spell_level, as_numbers)) == list(merged)
    return (pd.Index(as_numbers) if is_numeric else merged), places


def _merge(labels: list[object], levels: pd.Index, members: list[int], name: str | None) -> None:
    for at in members:
        if labels[at] != levels[at]:
            raise FormulaError(f"The level {spell_level(levels[at])!r} is in two bins. Put it in one.")
        labels[at] = name or levels[members[0]]

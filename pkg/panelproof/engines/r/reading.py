"""The formula as it was written, for R to read by itself.

R gets the syntax tree and the data's own columns, and nothing that the compiler made of them. A column is
c3_ and a label l2_, and the only other names that pass are those of the grammar.
"""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from panelproof.data.coding import EXACT, Coded, encode
from panelproof.data.frames import column, kind_of
from panelproof.engines.r import client
from panelproof.formula.arguments import Constant, constants
from panelproof.formula.columns import date_number, encode_combinations, in_factor_order, numbers_of
from panelproof.formula.compiler import Compiler
from panelproof.formula.functions import FACTORS, FUNCTIONS, function_of
from panelproof.formula.indicators import Choice, merge_levels, read_indicators
from panelproof.formula.learning import FORMS
from panelproof.formula.model import BoundModel, spell_level
from panelproof.formula.parser import parse
from panelproof.formula.samples import SPLIT
from panelproof.formula.syntax import Binary, Call, Group, Literal, Name, Node, Sum, Unary, column_names, walk

_FUNCTIONS = {*FUNCTIONS, "c", "cbind", "offset", "^", "[", "[["}
_KEYWORDS = {"x", "k", "base", "ref", "successes", "failures", "fill", "digits", "test", "yes", "no"}
_KEYWORDS |= {name for names in FORMS.values() for name in names}
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=", "%in%")


class Expansion(NamedTuple):
    """What R makes of a formula, on the rows that it was asked to expand."""

    complete: np.ndarray  # on all the rows that it was given: whether every variable has a finite value
    outcomes: np.ndarray
    offset: np.ndarray
    weights: np.ndarray
    blocks: list[np.ndarray]  # the regressors, then any endogenous regressors and instruments
    fixed_effects: list[np.ndarray]  # group numbers
    varying_slopes: list[dict[str, np.ndarray]]  # "values" and "groups"
    random_effects: list[dict[str, np.ndarray]]  # "columns" and "groups"


def write_request(model: BoundModel, text: str, given: np.ndarray, expanded: np.ndarray) -> dict[str, Any]:
    """R is to evaluate the variables on the rows `given`, and build columns for those of them that are `expanded`."""
    writer = _Writer(model, given)
    options = {name: model.options.get(name) for name in ("weights", "offset", "subset")}
    return {
        "formula": writer.tree(parse(text)),
        **{name: option and writer.tree(parse(option)) for name, option in options.items()},
        "columns": writer.columns,
        "n_rows": len(given),
        "rows": np.flatnonzero(expanded).astype(np.int32) + 1,
        "unit_codes": None if model.unit_codes is None else model.unit_codes[given],
        "periods": None if model.periods is None else model.periods[given],
        "reader": model.spec.reader,
        "is_split": options["subset"] == SPLIT,
    }


def expand_in_r(request: dict[str, Any]) -> Expansion:
    return Expansion(**client.call("read_formula", {"request": request}))


class _Writer:
    """Syntax trees as nested lists for R's `as_call`, and the columns that they name."""

    def __init__(self, model: BoundModel, rows: np.ndarray) -> None:
        self.frame, self.rows = model.source.frame, rows
        self._compiler = Compiler(self.frame, model.unit_codes, model.periods)
        self.columns: dict[str, dict[str, Any]] = {}
        self._names: dict[Node, str] = {}
        self._labels: dict[Node, pd.Index] = {}
        self._as_numbers = {raw.name for raw in model.columns if raw.labels is None}
        factors = (
            v for block in model.blocks() for v in block.variables if model.variables[v].levels is not None
        )
        self._as_factors = set(model.source_names(factors))

    def tree(self, node: Node) -> dict[str, Any]:
        match node:
            case Name() | Call("interaction"):
                return {"name": self._column(node)}
            case Literal(value):
                return {"values": [np.nan if isinstance(value, str) else value]}
            case Sum(first, rest):
                signs, items = zip(*rest, strict=True)
                return {"signs": list(signs), "operands": [*map(self.tree, (first, *items))]}
            case Group(inner):
                return {"head": "(", "operands": [self.tree(inner)]}
            case Unary(operator, operand):
                return {"head": operator, "operands": [self.tree(operand)]}
            case Binary(operator, left, right) if operator in _COMPARISONS:
                return {
                    "head": operator,
                    "operands": [self._against(left, right), self._against(right, left)],
                }
            case Binary(operator, left, right):
                return {"head": operator, "operands": [self.tree(left), self.tree(right)]}
            case Call("us" | "diag" as structure, (Binary("|", effects, grouping),)):
                return self.tree(Group(Binary("|" if structure == "us" else "||", effects, grouping)))
            case Call("i"):
                main, second = read_indicators(node, self.frame.columns)
                parts = {"factor_var": self.tree(main.factor), **self._choices(main, "")}
                if second:
                    parts |= {"var": self.tree(second.factor), **self._choices(second, "2")}
                return {"head": "i", "operands": list(parts.values()), "keys": list(parts)}
            case Call(_, arguments, keywords):
                function, given = function_of(node), [*arguments, *(value for _, value in keywords)]
                if function in FACTORS:
                    named = [value for key, value in keywords if key == "x"]
                    operands = [self._levels(part, [*named, *given][0]) for part in given]
                else:
                    operands = [*map(self.tree, given)]
                # Anything else stands in a term that `-` removes, and so is never evaluated.
                names = ["k" if key in ("lag", "lead") else key for key, _ in keywords]
                keys = [""] * len(arguments) + [key if key in _KEYWORDS else "other" for key in names]
                return {
                    "head": function if function in _FUNCTIONS else "c",
                    "operands": operands,
                    "keys": keys,
                }

    def _choices(self, choice: Choice, suffix: str) -> dict[str, Any]:
        """The arguments of i() that name levels. A merged level goes by the name of its first member."""
        members: dict[str, list[str]] = {}
        if choice.bin:
            levels = self._compiler.levels(choice.factor)
            merged, places = merge_levels(choice, levels, self._compiler.is_text(choice.factor))
            members = {spell_level(label): [] for label in merged}
            for level, place in zip(levels, places, strict=True):
                members[spell_level(merged[place])].append(spell_level(level))

        def named(levels: list[str]) -> dict[str, Any]:
            return {"values": [self._level(choice.factor, level) for level in levels]}

        found = {}
        for key, node in (("ref", choice.ref), ("keep", choice.keep)):
            wanted = [spell_level(level) for level in constants(node)] if node else []
            if wanted:
                found[key + suffix] = named([members[w][0] for w in wanted if w in members] or wanted)
        if members:
            found["bin" + suffix] = {"head": "list", "operands": [*map(named, members.values())]}
        return found

    def _against(self, node: Node, other: Node) -> dict[str, Any]:
        """One side of a comparison. Set against labels or dates, constants take that column's coding."""
        subject = self._subject(other)
        if subject is None or column_names(node):
            return self.tree(node)
        if subject in self._labels:
            return self._levels(node, other)
        if any(isinstance(part, Call) and part.function in FACTORS for part, _ in walk(other)):
            return {"head": "level_names", "operands": [self._levels(node, other), self.tree(other)]}
        has_text = any(isinstance(part, Literal) and isinstance(part.value, str) for part, _ in walk(node))
        if has_text and isinstance(subject, Name):
            dates = column(self.frame, subject.name)
            return {"values": [date_number(v, dates) if isinstance(v, str) else v for v in constants(node)]}
        return self.tree(node)

    def _levels(self, node: Node, factor: Node) -> dict[str, Any]:
        """An argument that, unless it holds a column, names levels of `factor`."""
        if column_names(node):
            return self.tree(node)
        if isinstance(node, Call) and node.function in ("Treatment", "contr.treatment"):
            node = [*node.arguments, *(value for _, value in node.keywords)][0]
        return {"values": [self._level(factor, spell_level(level)) for level in constants(node)]}

    def _level(self, factor: Node, spelt: str) -> Constant:
        subject = self._subject(factor)
        if subject in self._labels:
            names = [spell_level(label) for label in self._labels[subject]]
            return f"l{names.index(spelt) + 1 if spelt in names else 0}_"
        if not isinstance(subject, Name):
            levels = self._compiler.levels(factor)
            names = [spell_level(label) for label in levels]
            if levels.dtype.kind in "bf":
                return levels.tolist()[names.index(spelt)] if spelt in names else np.inf
            return f"l{names.index(spelt) + 1 if spelt in names else 0}_"
        values = column(self.frame, subject.name).drop_duplicates()
        return float(dict(zip(map(spell_level, values), numbers_of(values), strict=True)).get(spelt, np.inf))

    def _subject(self, node: Node) -> Node | None:
        """The column whose values the node has, if there is one."""
        match node:
            case Name() | Call("interaction"):
                return node if self._column(node) in self.columns else None
            case Group(inner):
                return self._subject(inner)
            case Call(function, arguments, keywords) if function in ("l", "f", "I", *FACTORS):
                return self._subject(dict(keywords).get("x") or arguments[0])
        return None

    def _column(self, node: Node) -> str:
        if node not in self._names:
            self._names[node] = f"c{len(self._names) + 1}_"
            if all(name in self.frame.columns for name in column_names(node)):
                self.columns[self._names[node]] = self._content(node)
        return self._names[node]

    def _content(self, node: Node) -> dict[str, Any]:
        if not isinstance(node, Name):
            codes, labels = encode_combinations(self.frame, tuple(column_names(node)))
            return self._category(node, Coded(codes[self.rows], labels))
        whole = column(self.frame, node.name)
        values, kind = whole if len(self.rows) == len(whole) else whole.take(self.rows), kind_of(whole)
        if kind != "category":
            numbers = numbers_of(values)
            # R's numbers would round neighbouring long ids to one, be they integers, decimals or objects.
            is_long = kind == "number" and values.dtype.kind != "f" and (np.abs(numbers) >= EXACT).any()
            if node.name in self._as_numbers or not is_long:
                return {"kind": kind, "values": numbers}
        if node.name not in self._as_factors:
            return self._category(node, encode(values))
        codes, labels = in_factor_order(encode(whole), whole)
        return self._category(node, Coded(codes[self.rows], labels))

    def _category(self, node: Node, coded: Coded) -> dict[str, Any]:
        self._labels[node] = coded.labels
        return {"kind": "category", "values": coded.codes}

"""Readable names for the parts of a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from panelproof.errors import one_line
from panelproof.formula.functions import FACTORS
from panelproof.formula.model import BoundModel, ColumnKey, Grouping, RandomBlock, spell_level
from panelproof.formula.parser import parse
from panelproof.formula.syntax import (
    Binary,
    Call,
    Group,
    Literal,
    Name,
    Node,
    Sum,
    Unary,
    column_names,
    spell,
)

ValueLabels = Mapping[str, Mapping[Any, str]]


@dataclass(frozen=True)
class Naming:
    """A caller's names for columns and coefficients, and for the codes in a column."""

    labels: Mapping[str, str] = field(default_factory=dict)
    value_labels: ValueLabels = field(default_factory=dict)


class Labeller:
    """Readable names for the parts of one model, from its Panel's labels and the caller's."""

    def __init__(self, model: BoundModel, naming: Naming | None = None) -> None:
        naming = naming or Naming()
        self.model = model
        self.labels = {**(model.source.labels or {}), **naming.labels}
        self.value_labels = {**(model.source.value_labels or {}), **naming.value_labels}

    def outcome(self) -> str:
        successes, failures = self.model.response, self.model.failures
        return self.variable(successes) + ("" if failures is None else f" against {self.variable(failures)}")

    def variable(self, position: int) -> str:
        variable = self.model.variables[position]
        words = self.labels.get(variable.term) or self._in_words(parse(variable.term))
        return one_line(
            self.labels.get(variable.label) or f"{words} {variable.label.removeprefix(variable.term)}".strip()
        )

    def grouping(self, grouping: Grouping) -> str:
        return " × ".join(map(self.variable, grouping.variables))

    def varying_slopes(self) -> list[str]:
        return [
            f"{self.variable(s.variable)} by {self.grouping(s.grouping)}" for s in self.model.varying_slopes
        ]

    def random_effects(self, block: RandomBlock) -> list[str]:
        slopes = [f"slope of {' × '.join(map(self.variable, term))}" for term in block.effects.terms]
        return ["intercept", *slopes] if block.effects.intercept else slopes

    def coefficients(self, names: Sequence[str], keys: Sequence[ColumnKey]) -> dict[str, str]:
        found = {}
        for name, key in zip(names, keys, strict=True):
            built = " × ".join(self._part(position, level) for position, level in key) or "Intercept"
            found[name] = one_line(self.labels.get(name) or built)
        return found

    def _part(self, position: int, level: int | None) -> str:
        variable, label = self.model.variables[position], self.variable(position)
        if level is None or variable.levels is None:
            return label
        value, (column, *_) = spell_level(variable.levels[level]), column_names(parse(variable.label))
        is_logical = variable.levels.dtype == bool
        codes = (
            {} if is_logical else {spell_level(k): v for k, v in self.value_labels.get(column, {}).items()}
        )
        label = label if is_logical and value == "TRUE" else f"{label}: {codes.get(value, value)}"
        return label if variable.by is None else f"{label} × {self.variable(variable.by)}"

    def _in_words(self, node: Node) -> str:
        words = self._in_words
        match node:
            case Name(name):
                return self.labels.get(name) or name
            case Call(function, (inner, *_)) if function in (*FACTORS, "I", "as.numeric"):
                return words(inner)
            case Call("interaction", arguments):
                return " × ".join(map(words, arguments))
            case Call("l" | "f" as shift, (inner, *rest), ()) if len(rest) < 2 and all(
                isinstance(k, Literal) for k in rest
            ):
                return f"{words(inner)} ({'lag' if shift == 'l' else 'lead'} {spell(rest[0]) if rest else 1})"
            case Call(function, arguments, keywords):
                named = [f"{key} = {words(value)}" for key, value in keywords]
                return f"{function}({', '.join([*map(words, arguments), *named])})"
            case Binary(operator, left, right):
                gap = "" if operator == "^" else " "
                return f"{self._operand(left)}{gap}{operator}{gap}{self._operand(right)}"
            case Sum(first, rest):
                return self._operand(first) + "".join(f" {sign} {self._operand(item)}" for sign, item in rest)
            case Unary(operator, operand):
                return operator + self._operand(operand)
            case Group(inner):
                return f"({words(inner)})"
        return spell(node)

    def _operand(self, node: Node) -> str:
        is_wrapped = isinstance(node, Call) and node.function in ("I", "as.numeric")
        return f"({self._in_words(node)})" if is_wrapped else self._in_words(node)

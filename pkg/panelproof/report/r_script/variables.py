"""A model's raw columns as a CSV file, and its variables as lines of R on them."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from panelproof.data.coding import encode
from panelproof.formula.model import (
    BoundModel,
    ColumnKey,
    Expression,
    Grouping,
    RawColumn,
    parts,
    spell_level,
)
from panelproof.report.csv_files import as_text
from panelproof.report.r_script.spelling import Names, literal, vector
from panelproof.report.terms import one_line

_INFIX = ("*", "/", "^", "==", "!=", "<", "<=", ">", ">=", "&", "|")


class Variables:
    """Each method gives the name of a column of the script's `data`, and records the line that makes it."""

    def __init__(self, model: BoundModel, used: np.ndarray) -> None:
        self.model, self.used, self.names = model, used, Names()
        self.columns: dict[str, Any] = {}  # of the CSV file
        self.renamed: dict[str, str] = {}
        self.on_all_rows: list[str] = []
        self.on_sample: list[str] = []
        self._made: dict[Any, str] = {}
        self._texts: dict[str, dict[Any, str]] = {}
        if model.has_shifts():
            self.unit, self.period  # noqa: B018 (they come first in the file)
        self.required = list(dict.fromkeys(map(self.variable, model.required())))

    def frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.columns)

    @cached_property
    def unit(self) -> str:
        return self._key_column(self.model.source.unit)

    @cached_property
    def period(self) -> str:
        """The count of time steps, beside the times that it stands for."""
        self._key_column(self.model.source.time)
        return self.added("period", self.model.periods)

    def added(self, wanted: str, values: Any) -> str:
        self.columns[name := self.names.new(wanted)] = values
        return name

    def variable(self, position: int) -> str:
        variable = self.model.variables[position]
        if variable.expression[0] == "column":
            return self._column(self.model.columns[variable.expression[1]])
        return self.derived(variable.label, self._code(variable.expression, outermost=True), self.on_all_rows)

    def derived(self, wanted: str, code: str, lines: list[str] | None = None) -> str:
        if code not in self._made:
            self._made[code] = self.names.new(wanted)
            (self.on_sample if lines is None else lines).append(f"data${self._made[code]} <- {code}")
        return self._made[code]

    def grouping(self, grouping: Grouping) -> str:
        first, *others = map(self.variable, grouping.variables)
        pasted = ", ".join(f"data${name}" for name in (first, *others))
        return (
            self.derived(grouping.label, f'paste({pasted}, sep = "\\t")', self.on_all_rows)
            if others
            else first
        )

    def terms(self, keys: Sequence[ColumnKey], has_intercept: bool) -> list[str]:
        """Formula terms that R expands to exactly these columns, in this order, less the intercept."""
        found: list[str] = []
        for variables, run in groupby(filter(None, keys), key=lambda key: [v for v, _ in key]):
            columns = list(run)
            factor = self._factor(variables[0], columns) if has_intercept and len(variables) == 1 else None
            found += [factor] if factor else map(self._design_column, columns)
        return found

    def expandable(self, position: int) -> str:
        """A variable for R to expand by its own rules, where the fit does not list the columns."""
        variable, name = self.model.variables[position], self.variable(position)
        if variable.levels is None:
            return name
        levels = vector(self._level(position, at) for at in range(len(variable.levels)))
        present = f"intersect({levels}, data${name})"
        if not variable.indicators:
            return self.derived(f"{name}_factor", f"factor(data${name}, levels = {present})")
        if variable.references or variable.omitted:
            left_out = [at for at in (*variable.references, *variable.omitted) if at < len(variable.levels)]
            present = f"setdiff({present}, {vector(self._level(position, at) for at in left_out)})"
        elif variable.by is None and variable.omits_first is not False:
            present += "[-1]"
        by = "1" if variable.by is None else f"data${self.variable(variable.by)}"
        return self.derived(f"{name}_dummies", f'outer(data${name}, {present}, "==") * {by}')

    def _factor(self, position: int, keys: Sequence[ColumnKey]) -> str | None:
        """A factor stands for the dummies if they are those of all its levels but one."""
        variable = self.model.variables[position]
        if variable.expression[0] != "column" or variable.by is not None:
            return None
        raw, kept = self.model.columns[variable.expression[1]], [key[0][1] for key in keys]
        left_out = set() if raw.labels is None else set(np.unique(raw.values[self.used]).tolist()) - set(kept)
        if len(left_out) != 1:
            return None
        name, levels = self.variable(position), vector(self._level(position, at) for at in [*left_out, *kept])
        return self.derived(f"{name}_factor", f"factor(data${name}, levels = {levels})")

    def _design_column(self, key: ColumnKey) -> str:
        (first, level), variable = key[0], self.model.variables[key[0][0]]
        is_truth = (
            variable.is_logical and level == 1 and self._level(first, level) == 1 and variable.by is None
        )
        if len(key) == 1 and (level is None or is_truth):
            return self.variable(first)
        factors = []
        for position, level in key:
            column, by = f"data${self.variable(position)}", self.model.variables[position].by
            factors.append(
                column if level is None else f"({column} == {literal(self._level(position, level))})"
            )
            factors += [] if by is None else [f"data${self.variable(by)}"]
        code = " * ".join(factors) if len(factors) > 1 else f"as.numeric{factors[0]}"
        return self.derived(self.model.column_name(key), code)

    def _level(self, position: int, level: Any) -> Any:
        return self._value(self.model.variables[position].expression, level)

    def _value(self, expression: Expression, number: float) -> Any:
        """What a code of this expression is in the file: its label, unless the expression is a number."""
        while expression[0] == "shift":
            expression = expression[2]
        raw = self.model.columns[expression[1]] if expression[0] == "column" else None
        if raw is None or raw.labels is None:
            return number
        return self._texts[self._column(raw)][raw.labels[int(number)]]

    def _key_column(self, name: str | None) -> str:
        return self._column(RawColumn(str(name), *encode(self.model.source.frame[name])))

    def _column(self, raw: RawColumn) -> str:
        if (key := (raw.name, raw.labels is None)) not in self._made:
            name = self._made[key] = self.added(raw.name, raw.values)
            if name != raw.name:
                self.renamed[name] = raw.name
            if raw.labels is not None:
                texts = _distinct_texts(raw.labels)
                self._texts[name] = dict(zip(raw.labels, texts, strict=True))
                self.columns[name] = np.array([*texts, None], dtype=object)[raw.values]
        return self._made[key]

    def _code(self, expression: Expression, outermost: bool = False) -> str:
        kind, detail, *operands = expression
        if kind == "column":
            return f"data${self._column(self.model.columns[detail])}"
        if kind == "constant":
            return literal(detail) if detail >= 0 else f"({literal(detail)})"
        if kind != "apply":
            inner = self._code(operands[0], outermost=kind == "shift")
            if not any(part[0] == "column" for part in parts(operands[0])):
                inner = f"rep({inner}, nrow(data))"
            earlier = f"earlier({inner}, {int(detail)})"
            return earlier if kind == "shift" else _bracketed(f"{inner} - {earlier}", outermost)
        if detail in ("poly", "bs", "ns", "cut", "recode"):
            return self._with_constants(detail, operands[0], [value for _, value in operands[1:]])
        if detail == "among":
            among = vector(self._value(operands[0], value) for _, value in operands[1:])
            code = f"{self._code(operands[0])} %in% {among}"
        elif detail == "in":
            wanted = (literal(self._value(operands[0], value)) for _, value in operands[1:])
            code = " | ".join(f"{self._code(operands[0])} == {value}" for value in wanted)
        elif detail in _INFIX or detail == "sum":
            code = f" {'+' if detail == 'sum' else detail} ".join(map(self._code, operands))
        elif detail in ("negate", "!"):
            code = ("!" if detail == "!" else "-") + self._code(operands[0])
        else:
            arguments = [self._code(operand, outermost=True) for operand in operands]
            if detail == "ifelse" and not any(part[0] in ("column", "shift") for part in parts(operands[0])):
                arguments[0] = f"rep({arguments[0]}, nrow(data))"
            return f"{detail}({', '.join(arguments)})"
        is_logical = detail not in ("sum", "negate", "*", "/", "^")
        return f"as.numeric({code})" if is_logical else _bracketed(code, outermost)

    def _with_constants(self, function: str, operand: Expression, constants: list[float]) -> str:
        x, half = self._code(operand, outermost=True), len(constants) // 2
        if function == "recode":
            old = vector(self._value(operand, value) for value in constants[:half])
            return f"{vector(constants[half:])}[match({x}, {old})]"
        if function == "poly":
            coefs = f"list(alpha = {vector(constants[:half])}, norm2 = {vector([1, *constants[half:]])})"
            return f"poly({x}, degree = {half}, coefs = {coefs})[, {half}]"
        first, second, *knots = constants
        if function == "cut":
            ends = f"right = {literal(bool(first))}, include.lowest = {literal(bool(second))}"
            return f"(cut({x}, {vector(knots)}, labels = FALSE, {ends}) - 1)"
        shape = f"degree = {int(second)}, intercept = TRUE"
        if function == "ns":
            shape = f"intercept = {literal(bool(second))}"
        placed = f"knots = {vector(knots[2:])}, Boundary.knots = {vector(knots[:2])}"
        return f"splines::{function}(finite_or_missing({x}), {placed}, {shape})[, {int(first) + 1}]"


def _bracketed(code: str, outermost: bool) -> str:
    return code if outermost else f"({code})"


def _distinct_texts(labels: pd.Index) -> list[str]:
    """The labels as they will stand in the file, where no two may read the same."""
    found: dict[str, None] = {}
    for label in labels:
        text = as_text(one_line(spell_level(label)).strip() or "blank")
        while text in found:
            text += "'"
        found[text] = None
    return list(found)

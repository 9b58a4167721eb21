"""One variable of a formula to an expression on raw columns, checked against their types."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from panelproof.data.coding import Coded, encode, factor_order, reorder
from panelproof.data.frames import as_numbers, column, kind_of, refuse_numbers_as_text
from panelproof.errors import DataError, FormulaError, did_you_mean
from panelproof.formula.arguments import Constant, constants, match_arguments, only_argument, whole_number
from panelproof.formula.model import Block, Expression, RawColumn, Variable, parts, spell_level
from panelproof.formula.spec import SHIFTS, Terms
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
    walk,
)

MATHS = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "asinh")
FACTORS = ("factor", "as.factor", "C", "relevel")
FUNCTIONS = (*MATHS, *FACTORS, *SHIFTS, "I", "i", "as.numeric", "interaction")
_ARITHMETIC = ("*", "/", "^")
_LOGIC = ("==", "!=", "<", "<=", ">", ">=", "&", "|")
_EXACT_LOGS: dict[Node | None, str] = {Literal(2.0): "log2", Literal(10.0): "log10"}
_FALSE_TRUE = pd.Index([False, True])
_HINTS = {
    "poly": "Write x + I(x^2).",
    "lag": "Write l(x, 1).",
    "lead": "Write f(x, 1).",
    "diff": "Write d(x).",
    "ln": "Write log(x).",
    "offset": "An offset must be a term of its own.",
}


class _Value(NamedTuple):
    expression: Expression
    levels: pd.Index | None = None  # _FALSE_TRUE for a logical, which also counts as 0 and 1


class Compiler:
    """Collects the raw columns and the variables of one model."""

    def __init__(self, frame: pd.DataFrame, *, has_time: bool, coded: dict[str, Coded]) -> None:
        self.frame, self.has_time, self._coded = frame, has_time, coded
        self.columns: list[RawColumn] = []
        self.variables: list[Variable] = []
        self._column_positions: dict[tuple[str, str], int] = {}
        self._variable_positions: dict[tuple[Node, str], int] = {}

    def number(self, node: Node) -> int:
        """The position of a variable that must be numeric, such as an outcome."""
        return self._variable(node, "number")

    def block(self, terms: Terms, reader: str, absorbed_intercept: bool) -> Block:
        """The variables of each term, as `reader` takes them there."""
        role = "plain" if reader == "fixest" and self._is_all_numbers(terms) else "regressor"
        positions = {node: self._variable(node, role) for node in terms.variables}
        in_terms = [tuple(positions[node] for node in term) for term in terms.terms]
        variables = list(positions.values())
        # An i() that is a term by itself leaves out its first level, unless it is the first such term
        # and there is no intercept. Within an interaction it is another variable, and has every level.
        lone = [
            at for at, term in enumerate(in_terms) if len(term) == 1 and self.variables[term[0]].indicators
        ]
        for at in lone if terms.intercept or absorbed_intercept else lone[1:]:
            (crossed,) = in_terms[at]
            in_terms[at] = (len(self.variables),)
            variables.insert(variables.index(crossed), len(self.variables))
            self.variables.append(
                replace(self.variables[crossed], omits_first=self.variables[crossed].by is None)
            )
        used = {position for term in in_terms for position in term}
        return Block(tuple(in_terms), terms.intercept, tuple(v for v in variables if v in used))

    def _is_all_numbers(self, terms: Terms) -> bool:
        """Whether fixest multiplies the variables as they are, so that a condition is 0 or 1 and no factor."""
        for term in terms.terms:
            others = [node for node in term if not (isinstance(node, Call) and node.function == "i")]
            if len(others) == len(term):
                inner = (found for node in term for found, _ in walk(node))
                if any(self._kind(found) != "number" for found in inner):
                    return False
            elif len(others) < len(term) - 1 or "category" in map(self._kind, others):
                return False
        return True

    def group(self, node: Node) -> int:
        """The position of a variable whose distinct values are groups, whatever its type."""
        return self._variable(node, "group")

    def _variable(self, node: Node, role: str) -> int:
        if (node, role) not in self._variable_positions:
            function = node.function if isinstance(node, Call) else None
            if role in ("regressor", "plain") and isinstance(node, Call) and function in ("i", *FACTORS):
                variable = self._indicators(node) if function == "i" else self._factor(node)
            elif role in ("number", "plain"):
                variable = Variable(spell(node), self._numeric(node))
            else:
                variable = Variable(spell(node), *self._value(node, role))
            if not any(part[0] == "column" for part in parts(variable.expression)):
                raise FormulaError(
                    f"{spell(node)} is a constant. Put backticks around a column of that name."
                )
            self._variable_positions[node, role] = len(self.variables)
            self.variables.append(variable)
        return self._variable_positions[node, role]

    def _factor(self, call: Call) -> Variable:
        inner, reference = match_arguments(call, "x", "ref")
        assert inner is not None
        if isinstance(reference, Call) and reference.function in ("Treatment", "contr.treatment"):
            (reference,) = match_arguments(reference, "reference")
        value = self._value(inner, "factor")
        references = self._references(inner, value, reference)
        if len(references) > 1:
            raise FormulaError(f"In {spell(call)}: a factor has one reference level. For several, use i().")
        return Variable(spell(call), *value, references)

    def _indicators(self, call: Call) -> Variable:
        inner, by, reference = match_arguments(call, "factor_var", "var", "ref")
        assert inner is not None
        if isinstance(by, Literal | Unary) and reference is None:
            by, reference = None, by
        value = self._value(inner, "factor")
        references = self._references(inner, value, reference)
        slope = None if by is None else self.number(by)
        return Variable(spell(inner), *value, references, indicators=True, by=slope, omits_first=False)

    def _references(self, node: Node, value: _Value, reference: Node | None) -> tuple[int, ...]:
        assert value.levels is not None
        wanted = [] if reference is None else constants(reference)
        return tuple(_find_level(node, value.levels, level) for level in wanted)

    def _numeric(self, node: Node) -> Expression:
        value = self._value(node, "regressor")
        if value.levels is not None and value.levels is not _FALSE_TRUE:
            example = spell(Literal(spell_level(value.levels[-1]))) if len(value.levels) else '"yes"'
            raise DataError(
                f"{spell(node)} holds categories where numbers are needed. Convert the column to numbers, "
                f"or compare it, as in I({spell(node)} == {example})."
            )
        return value.expression

    def _value(self, node: Node, role: str) -> _Value:
        """The role "regressor" takes a column by its type; "factor" and "group" code it whatever it is."""
        match node:
            case Name(name):
                return self._column(name, role)
            case Group(inner):
                return self._value(inner, role)
            case Call("I"):
                return self._value(only_argument(node), role)
            case Call(function, (inner,), ()) if function in FACTORS:
                return self._value(inner, "factor" if role == "regressor" else role)
            case Call("interaction", arguments, ()) if all(isinstance(part, Name) for part in arguments):
                names = tuple(column_names(node))
                codes, labels = encode_combinations(self.frame, names)
                self.columns.append(RawColumn(spell(node), codes, labels, names))
                return _Value(("column", len(self.columns) - 1), labels)
            case Call("l" | "f" as function):
                inner, steps = self._shift_arguments(node)
                value = self._value(inner, role)
                return _Value(("shift", steps if function == "l" else -steps, value.expression), value.levels)
            case Binary("%in%", left, right):
                return self._membership("among", left, constants(right))
            case Binary("==" | "!=" as operator, left, right) if self._compares_categories(left, right):
                left, right = (right, left) if isinstance(left, Literal) else (left, right)
                if len(wanted := constants(right)) > 1:
                    raise FormulaError(
                        f"In {spell(node)}: {operator} takes one value. For several, use %in%."
                    )
                equal = self._membership("in", left, wanted)
                return equal if operator == "==" else _Value(("apply", "!", equal.expression), _FALSE_TRUE)
            case Binary(operator, left, right) if operator in _LOGIC:
                operands = (self._operand(left, right), self._operand(right, left))
                return _Value(("apply", operator, *operands), _FALSE_TRUE)
            case Unary("!", operand):
                return _Value(("apply", "!", self._numeric(operand)), _FALSE_TRUE)
        expression = self._arithmetic(node)
        if role != "regressor":
            raise FormulaError(f"{spell(node)} cannot define categories. Compute it as a column first.")
        return _Value(expression)

    def _arithmetic(self, node: Node) -> Expression:
        match node:
            case Literal(float(value) | bool(value)):
                return ("constant", float(value))
            case Sum(first, rest):
                signed = (item if sign == "+" else Unary("-", item) for sign, item in rest)
                return ("apply", "sum", *map(self._numeric, (first, *signed)))
            case Unary(sign, operand):
                return ("apply", "negate" if sign == "-" else "sum", self._numeric(operand))
            case Binary(operator, left, right) if operator in _ARITHMETIC:
                return ("apply", operator, self._numeric(left), self._numeric(right))
            case Call("log") if len(node.arguments) + len(node.keywords) == 2:
                operands = match_arguments(node, "x", "base", required=2)
                if operands[0] and operands[1] in _EXACT_LOGS:
                    return ("apply", _EXACT_LOGS[operands[1]], self._numeric(operands[0]))
                return ("apply", "/", *(("apply", "log", self._numeric(part)) for part in operands if part))
            case Call(function) if function in MATHS:
                return ("apply", function, self._numeric(only_argument(node)))
            case Call("as.numeric"):
                return self._numeric(only_argument(node))
            case Call("d"):
                inner, steps = self._shift_arguments(node)
                return ("change", steps, self._numeric(inner))
            case Call(function) if function in FUNCTIONS:
                raise FormulaError(f"{spell(node)} must be a term of its own, not part of an expression.")
            case Call(function):
                plain = function.removeprefix("np.")
                hint = _HINTS.get(plain) or did_you_mean(plain, FUNCTIONS)
                raise FormulaError(
                    f"Formulas have no function {function}(). {hint} Or compute a column first."
                )
        raise FormulaError(
            f"{spell(node)[:200]} is not arithmetic. Put backticks, not quotes, around a name."
        )

    def _shift_arguments(self, call: Call) -> tuple[Node, int]:
        if not self.has_time:
            raise FormulaError(
                f"{spell(call)} needs units and times. Pass pp.Panel(data, unit=..., time=...)."
            )
        inner, steps = match_arguments(call, "x", "k")
        assert inner is not None
        return inner, 1 if steps is None else whole_number(steps)

    def _kind(self, node: Node) -> str:
        """The kind of the column that the node is, or is a lag of."""
        match node:
            case Name(name):
                return kind_of(column(self.frame, name))
            case Group(inner) | Call("l" | "f" | "I", (inner, *_)):
                return self._kind(inner)
        is_factor = isinstance(node, Call) and node.function in (*FACTORS, "interaction")
        return "category" if is_factor else "number"

    def _compares_categories(self, left: Node, right: Node) -> bool:
        return "category" in (self._kind(left), self._kind(right))

    def _membership(self, operation: str, node: Node, wanted: list[Constant]) -> _Value:
        """For a missing value, "in" is missing, as == is in R, and "among" is false, as %in% is."""
        if self._kind(node) == "category":
            expression, levels = self._value(node, "group")
            assert levels is not None
            targets = [("constant", float(_find_level(node, levels, level))) for level in wanted]
        else:
            expression, targets = (
                self._numeric(node),
                [self._operand(Literal(value), node) for value in wanted],
            )
        return _Value(("apply", operation, expression, *targets), _FALSE_TRUE)

    def _operand(self, node: Node, other: Node) -> Expression:
        """One side of a comparison, where text set against a column of dates is a date."""
        is_text = isinstance(node, Literal) and isinstance(node.value, str)
        if not (is_text and isinstance(other, Name) and self._kind(other) == "date"):
            return self._numeric(node)
        return ("constant", date_number(str(constants(node)[0]), column(self.frame, other.name)))

    def _column(self, name: str, role: str) -> _Value:
        values = column(self.frame, name)
        kind = kind_of(values)
        as_codes = kind == "category" or (role != "regressor" and kind != "logical")
        form = "numbers" if not as_codes else "groups" if role == "group" else "factor"
        if (name, form) not in self._column_positions:
            self._column_positions[name, form] = len(self.columns)
            if as_codes:
                coded = self._coded.get(name) or encode(values)
                coded = in_factor_order(coded, values) if form == "factor" else coded
                self.columns.append(RawColumn(name, *coded))
            else:
                self.columns.append(RawColumn(name, numbers_of(values)))
        position = self._column_positions[name, form]
        labels = self.columns[position].labels
        if labels is not None and role == "regressor" and not isinstance(values.dtype, pd.CategoricalDtype):
            refuse_numbers_as_text(name, labels)
        return _Value(("column", position), _FALSE_TRUE if kind == "logical" else labels)


def date_number(text: str, dates: pd.Series) -> float:
    """A written date on the scale that `numbers_of` gives a column of dates."""
    try:
        written = pd.Series([text])
        is_period = isinstance(dates.dtype, pd.PeriodDtype)
        date = written.astype(dates.dtype) if is_period else pd.to_datetime(written, format="ISO8601")
    except (ValueError, TypeError):
        raise FormulaError(f'{spell(Literal(text))} is not a date. Write it as "2001-12-31".') from None
    return float(numbers_of(date)[0])


def numbers_of(values: pd.Series) -> np.ndarray:
    """A column as float64. Dates and durations count days, as in R; a Period counts periods."""
    if kind_of(values) != "date":
        return np.ascontiguousarray(as_numbers(values))
    found = pd.Index(values.tolist()) if not isinstance(values.dtype, np.dtype | pd.PeriodDtype) else values
    found = pd.Index(found).infer_objects()
    if isinstance(found, pd.PeriodIndex):
        return np.where(found.isna(), np.nan, found.asi8)
    if not isinstance(found, pd.TimedeltaIndex):
        found = pd.DatetimeIndex(found).tz_localize(None) - pd.Timestamp(0)
    return (found / pd.Timedelta(days=1)).to_numpy()


def encode_combinations(frame: pd.DataFrame, names: tuple[str, ...]) -> Coded:
    """The combinations that occur, named and ordered as by R's interaction()."""
    parts = [in_factor_order(encode(column(frame, name)), column(frame, name)) for name in names]
    stacked = np.column_stack([part.codes for part in reversed(parts)])
    complete = (stacked >= 0).all(axis=1)
    found, ranks = np.unique(stacked[complete], axis=0, return_inverse=True)
    codes = np.full(len(frame), -1, dtype=np.int32)
    codes[complete] = ranks
    labels = [
        ".".join(spell_level(p.labels[at]) for p, at in zip(parts, row[::-1], strict=True)) for row in found
    ]
    return Coded(codes, pd.Index(labels))


def in_factor_order(coded: Coded, values: pd.Series) -> Coded:
    """A categorical's own order, or for text R's: alphabetical, lower case first."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return reorder(coded, np.argsort(values.cat.categories.get_indexer(coded.labels)))
    return reorder(coded, factor_order(coded.labels)) if kind_of(values) == "category" else coded


def _find_level(node: Node, levels: pd.Index, wanted: Constant) -> int:
    names = [spell_level(level) for level in levels]
    if spell_level(wanted) not in names:
        raise FormulaError(
            f"{spell(node)} has no level {spell_level(wanted)!r}. {did_you_mean(wanted, names)}"
        )
    return names.index(spell_level(wanted))

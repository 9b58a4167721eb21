"""One variable of a formula to an expression on raw columns, checked against their types."""

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from panelproof.data.coding import Coded, encode
from panelproof.data.frames import column, kind_of, refuse_numbers_as_text
from panelproof.errors import DataError, FormulaError, LimitError
from panelproof.formula.arguments import (
    Constant,
    constants,
    match_arguments,
    number,
    only_argument,
    shift_arguments,
    whole_number,
)
from panelproof.formula.calculator import Calculator
from panelproof.formula.columns import date_number, encode_combinations, in_factor_order, numbers_of
from panelproof.formula.functions import FACTORS, FUNCTIONS, MATHS, function_of, refuse_unknown
from panelproof.formula.indicators import Choice, find_level, find_levels, merge_levels, read_indicators
from panelproof.formula.learning import BASES, FORMS, Learner
from panelproof.formula.model import (
    MAX_COLUMNS,
    Block,
    Expression,
    RawColumn,
    Variable,
    applied,
    parts,
    spell_level,
)
from panelproof.formula.samples import SPLIT
from panelproof.formula.spec import Terms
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

_ARITHMETIC = ("*", "/", "^")
_LOGIC = ("==", "!=", "<", "<=", ">", ">=", "&", "|")
_EXACT_LOGS: dict[Node | None, str] = {Literal(2.0): "log2", Literal(10.0): "log10"}
_FALSE_TRUE = pd.Index([False, True])


class _Value(NamedTuple):
    expression: Expression
    levels: pd.Index | None = None  # _FALSE_TRUE for a logical, which also counts as 0 and 1


class Compiler:
    """Collects the raw columns and the variables of one model."""

    def __init__(
        self,
        frame: pd.DataFrame,
        unit_codes: np.ndarray | None = None,
        periods: np.ndarray | None = None,
        coded: dict[str, Coded] | None = None,
    ) -> None:
        self.frame, self.has_time, self._coded = frame, periods is not None, {} if coded is None else coded
        self.columns: list[RawColumn] = []
        self.variables: list[Variable] = []
        self._calculator = Calculator(self.columns, len(frame), unit_codes, periods)
        self._learns_from: np.ndarray | slice = slice(None)
        self._times_learned = 0
        self._column_positions: dict[tuple[str, str], int] = {}
        self._variable_positions: dict[tuple[Node, str], int] = {}

    def number(self, node: Node) -> int:
        """The position of a variable that must be numeric, such as an outcome."""
        return self._variable(node, "number")

    def condition(self, node: Node, reader: str) -> int:
        """The position of the variable that picks the rows.

        lm places knots by all rows. fixest does so by those picked, or by all the samples of a split together.
        """
        position = self.number(node)
        values = self._calculate(self.variables[position].expression)
        if not np.isin(values[~np.isnan(values)], (0, 1)).all():
            raise DataError(
                f"subset= must be true or false in each row, as 'year >= 2004' is. {spell(node)} is not."
            )
        if not (values == 1).any():
            raise DataError(f"No row is in the subset {spell(node)}.")
        if reader == "fixest":
            self._learns_from = ~np.isnan(values) if node == Name(SPLIT) else values == 1
        return position

    def levels(self, node: Node) -> pd.Index:
        levels = self._value(node, "factor").levels
        assert levels is not None
        return levels

    def is_text(self, node: Node) -> bool:
        """Whether these are labels with no order of their own."""
        node = _unwrapped(node)
        if self.kind(node) != "category" or not isinstance(node, Name):
            return False
        return not isinstance(column(self.frame, node.name).dtype, pd.CategoricalDtype)

    def block(self, terms: Terms, reader: str, absorbed_intercept: bool) -> Block:
        """The variables of each term, as `reader` takes them there."""
        if reader == "fixest" and terms.power:
            raise FormulaError(
                f"{spell(terms.power)[:200]} is a square to fixest, and interactions to lm. "
                "Wrap it in I() for the square, or cross the terms with * or :."
            )
        role = "plain" if reader == "fixest" and self._is_all_numbers(terms) else "regressor"
        positions = {node: self._basis(node) or [self._variable(node, role)] for node in terms.variables}
        # A term with a basis becomes a term for each of its columns, of which the first varies fastest.
        products = (itertools.product(*map(positions.__getitem__, term[::-1])) for term in terms.terms)
        in_terms = [term[::-1] for term in itertools.islice(itertools.chain(*products), MAX_COLUMNS + 1)]
        if len(in_terms) > MAX_COLUMNS:
            raise LimitError(f"The formula expands to over {MAX_COLUMNS:,} columns. Cross fewer variables.")
        variables = list(itertools.chain(*positions.values()))
        if terms.is_one_column and (
            len(in_terms) > 1 or any(self.variables[v].levels is not None for v in variables)
        ):
            raise FormulaError(
                f"diag() takes terms of one column, and {':'.join(map(spell, terms.variables))} has several. "
                "Write each as a number, as in as.numeric(g == 'b')."
            )
        # An i() that is a term by itself leaves out its first level, unless it is the first such term
        # and there is no intercept. Within an interaction it is another variable, and has every level.
        lone = [
            at for at, term in enumerate(in_terms) if len(term) == 1 and self.variables[term[0]].indicators
        ]
        for at in lone if terms.intercept or absorbed_intercept else lone[1:]:
            (crossed,) = in_terms[at]
            in_terms[at] = (len(self.variables),)
            variables.insert(variables.index(crossed), len(self.variables))
            variable = self.variables[crossed]
            self.variables.append(replace(variable, omits_first=variable.by is None and not variable.omitted))
        used = {position for term in in_terms for position in term}
        return Block(tuple(in_terms), terms.intercept, tuple(v for v in variables if v in used))

    def _is_all_numbers(self, terms: Terms) -> bool:
        """Whether fixest multiplies the variables as they are, so that a condition is 0 or 1 and no factor."""
        for term in terms.terms:
            others = [node for node in term if not (isinstance(node, Call) and node.function == "i")]
            if len(others) == len(term):
                inner = (found for node in term for found, _ in walk(node))
                if any(self.kind(found) != "number" or function_of(found) == "cut" for found in inner):
                    return False
            elif len(others) < len(term) - 1 or "category" in map(self.kind, others):
                return False
        return True

    def group(self, node: Node) -> int:
        """The position of a variable whose distinct values are groups, whatever its type."""
        return self._variable(node, "group")

    def _variable(self, node: Node, role: str) -> int:
        if (node, role) not in self._variable_positions:
            function, times_learned = function_of(node), self._times_learned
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
            self.variables.append(replace(variable, learned=self._times_learned > times_learned))
        return self._variable_positions[node, role]

    def _basis(self, node: Node) -> list[int]:
        """The positions of the columns of a poly(), bs() or ns(), and none for any other variable."""
        if not isinstance(node, Call) or function_of(node) not in BASES:
            return []
        times_learned, learner = self._times_learned, self._learner(node)
        columns, first, name = learner.basis(), len(self.variables), spell(node)
        learned = learner.has_learned or self._times_learned > times_learned
        for at, expression in enumerate(columns, 1):
            label = f"{name}{at}" if len(columns) > 1 else name
            self.variables.append(Variable(label, expression, basis=name, learned=learned))
        return list(range(first, len(self.variables)))

    def _learner(self, call: Call) -> Learner:
        function = function_of(call)
        inner = match_arguments(call, *FORMS[function])[0]
        assert inner is not None
        if not column_names(inner):
            raise FormulaError(f"In {spell(call)}: {spell(inner)} is a constant. Name a column.")
        expression = self._numeric(inner)
        values = self._calculate(expression)[self._learns_from]
        return Learner(call, function, expression, values[np.isfinite(values)])

    def _calculate(self, expression: Expression) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.broadcast_to(self._calculator.evaluate(expression), len(self.frame))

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
        first, second = read_indicators(call, self.frame.columns)
        expression, levels, references, omitted = self._chosen(first)
        label, slope = spell(first.factor), None
        if second and self.kind(second.factor) == "category":
            other, inner, *left_out = self._chosen(second)
            if len(levels) * len(inner) > 100 * MAX_COLUMNS:
                raise LimitError(
                    f"{spell(call)} has too many pairs of levels. Absorb them as a^b, after a bar."
                )
            expression = applied(
                "sum",
                _recoded(expression, np.arange(len(levels)) * len(inner)),
                _recoded(other, range(len(inner))),
            )
            kept = np.ones((len(levels), len(inner)), dtype=bool)
            kept[[*references, *omitted], :] = kept[:, [*left_out[0], *left_out[1]]] = False
            name = spell(_unwrapped(second.factor))
            levels = pd.Index([f"{spell_level(a)}:{name}::{spell_level(b)}" for a in levels for b in inner])
            references, omitted = (), tuple(np.flatnonzero(~kept).tolist())
        elif second:
            slope = self.number(second.factor)
        if first.keep or (second and second.keep):
            # With keep=, no first level is left out as well. The code after the last stands for none.
            omitted = omitted or (len(levels),)
        return Variable(
            label, expression, levels, references, True, slope, omits_first=False, omitted=omitted
        )

    def _chosen(self, choice: Choice) -> tuple[Expression, pd.Index, tuple[int, ...], tuple[int, ...]]:
        """A factor's codes and levels after any merging, its references, and the levels that it does not keep."""
        expression, levels = self._value(choice.factor, "factor")
        assert levels is not None
        if choice.bin:
            levels, places = merge_levels(choice, levels, self.is_text(choice.factor))
            expression = _recoded(expression, places)
        references = self._references(choice.factor, _Value(expression, levels), choice.ref)
        kept = find_levels(choice.factor, levels, choice.keep) if choice.keep else range(len(levels))
        return expression, levels, references, tuple(sorted(set(range(len(levels))) - set(kept)))

    def _references(self, node: Node, value: _Value, reference: Node | None) -> tuple[int, ...]:
        assert value.levels is not None
        wanted = [] if reference is None else constants(reference)
        return tuple(find_level(node, value.levels, level) for level in wanted)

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
                inner, steps, fill = self._shift_arguments(node)
                steps = steps if function == "l" else -steps
                if fill is not None:
                    return self._as_role(node, _filled(steps, self._numeric(inner), fill), role)
                value = self._value(inner, role)
                return _Value(("shift", steps, value.expression), value.levels)
            case Call("cut") if role != "group":
                learner = self._learner(node)
                intervals, levels = learner.intervals()
                self._times_learned += learner.has_learned
                return self._as_role(node, intervals, role) if levels is None else _Value(intervals, levels)
            case Call() if function_of(node) == "ifelse":
                test, *branches = filter(None, match_arguments(node, "test", "yes", "no", required=3))
                chosen = applied("ifelse", *map(self._numeric, (test, *branches)))
                if all(map(self._is_logical, branches)):
                    return _Value(chosen, _FALSE_TRUE)
                return self._as_role(node, chosen, role)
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
        return self._as_role(node, self._arithmetic(node), role)

    def _is_logical(self, node: Node) -> bool:
        if isinstance(node, Literal):
            return isinstance(node.value, bool)
        return self._value(node, "regressor").levels is _FALSE_TRUE

    def _as_role(self, node: Node, expression: Expression, role: str) -> _Value:
        """Computed numbers are levels only where they are round, so that no last digit decides a category."""
        if role == "regressor":
            return _Value(expression)
        values = self._calculate(expression)
        found = np.unique(values[~np.isnan(values)])
        is_round = np.abs(found).max(initial=0) < 1e9 and (found == found.round(6)).all()
        if role == "group" or not is_round or not 0 < len(found) <= MAX_COLUMNS:
            raise FormulaError(f"{spell(node)} cannot define categories. Compute it as a column first.")
        return _Value(applied("recode", expression, *found, *range(len(found))), pd.Index(found + 0))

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
            case Call() if function_of(node) in MATHS:
                return ("apply", function_of(node), self._numeric(only_argument(node)))
            case Call() if function_of(node) == "trunc":
                x = self._numeric(only_argument(node))
                return applied("ifelse", applied("<", x, 0), applied("ceiling", x), applied("floor", x))
            case Call() if function_of(node) == "round":
                inner, digits = match_arguments(node, "x", "digits")
                assert inner is not None
                places = 0 if digits is None else whole_number(digits)
                if abs(places) > 10:
                    raise FormulaError(f"In {spell(node)}: digits must be from -10 to 10.")
                return applied("round", self._numeric(inner), places)
            case Call(_, arguments, keywords) if function_of(node) in ("pmin", "pmax", "^"):
                if keywords or len(arguments) < 2 or (function_of(node) == "^" and len(arguments) > 2):
                    raise FormulaError(f"In {spell(node)}: the form is {node.function}(a, b).")
                return applied(function_of(node), *map(self._numeric, arguments))
            case Call("scale"):
                learner = self._learner(node)
                scaled = learner.scaled()
                self._times_learned += learner.has_learned
                return scaled
            case Call("as.numeric"):
                return self._numeric(only_argument(node))
            case Call("d"):
                inner, steps, fill = self._shift_arguments(node)
                now = self._numeric(inner)
                if fill is None:
                    return ("change", steps, now)
                return applied("sum", now, applied("negate", _filled(steps, now, fill)))
            case Call("[" | "[["):
                raise FormulaError(
                    f"{spell(node)} is a varying slope, which belongs after the bar, as in 'y ~ x | id[year]'. "
                    "Put backticks around a name with brackets."
                )
            case Call("cut"):
                raise FormulaError(f"{spell(node)} cannot define groups. Compute it as a column first.")
            case Call() if function_of(node) in FUNCTIONS:
                raise FormulaError(f"{spell(node)} must be a term of its own, not part of an expression.")
            case Call(function):
                refuse_unknown(function)
        raise FormulaError(
            f"{spell(node)[:200]} is not arithmetic. Put backticks, not quotes, around a name."
        )

    def _shift_arguments(self, call: Call) -> tuple[Node, int, float | None]:
        if not self.has_time:
            raise FormulaError(
                f"{spell(call)} needs units and times. Pass pp.Panel(data, unit=..., time=...)."
            )
        inner, steps, fill = shift_arguments(call)
        return inner, 1 if steps is None else whole_number(steps), None if fill is None else number(fill)

    def kind(self, node: Node) -> str:
        """The kind of the column that the node is, or is a lag of."""
        match node:
            case Name(name):
                return kind_of(column(self.frame, name))
            case Group(inner) | Call("l" | "f" | "I", (inner, *_)):
                return self.kind(inner)
            case Call("cut"):
                return "number" if match_arguments(node, *FORMS["cut"])[2] == Literal(False) else "category"
        is_factor = isinstance(node, Call) and node.function in (*FACTORS, "interaction")
        return "category" if is_factor else "number"

    def _compares_categories(self, left: Node, right: Node) -> bool:
        return "category" in (self.kind(left), self.kind(right))

    def _membership(self, operation: str, node: Node, wanted: list[Constant]) -> _Value:
        """For a missing value, "in" is missing, as == is in R, and "among" is false, as %in% is."""
        if self.kind(node) == "category":
            expression, levels = self._value(node, "group")
            assert levels is not None
            targets = [("constant", float(find_level(node, levels, level))) for level in wanted]
        else:
            expression, targets = (
                self._numeric(node),
                [self._operand(Literal(value), node) for value in wanted],
            )
        return _Value(("apply", operation, expression, *targets), _FALSE_TRUE)

    def _operand(self, node: Node, other: Node) -> Expression:
        """One side of a comparison, where text set against a column of dates is a date."""
        is_text = isinstance(node, Literal) and isinstance(node.value, str)
        if not (is_text and isinstance(other, Name) and self.kind(other) == "date"):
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
                coded = self._coded[name] = self._coded.get(name) or encode(values)
                coded = in_factor_order(coded, values) if form == "factor" else coded
                self.columns.append(RawColumn(name, *coded))
            else:
                self.columns.append(RawColumn(name, numbers_of(values)))
        position = self._column_positions[name, form]
        labels = self.columns[position].labels
        if labels is not None and role == "regressor" and not isinstance(values.dtype, pd.CategoricalDtype):
            refuse_numbers_as_text(name, labels)
        return _Value(("column", position), _FALSE_TRUE if kind == "logical" else labels)


def _unwrapped(node: Node) -> Node:
    return (
        node.arguments[0] if isinstance(node, Call) and node.function == "factor" and node.arguments else node
    )


def _filled(steps: int, values: Expression, fill: float) -> Expression:
    """A shift that has `fill` where the unit has no such row. A missing value in that row stays missing."""
    has_row = applied("among", ("shift", steps, ("constant", 1.0)), 1)
    return applied("ifelse", has_row, ("shift", steps, values), fill)


def _recoded(codes: Expression, places: Any) -> Expression:
    return applied("recode", codes, *range(len(places)), *places)

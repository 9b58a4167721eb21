"""Text to a syntax tree, with R's precedence."""

import math
import re
from typing import NamedTuple, NoReturn

from panelproof.errors import FormulaError, LimitError
from panelproof.formula.syntax import Binary, Call, Group, Literal, Name, Node, Sum, Unary, walk

MAX_LENGTH = 100_000
MAX_DEPTH = 60

_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)L?
      | (?P<name>splines::[bn]s(?=\()|(?:[^\W\d]|\.)[\w.]*)
      | `(?P<quoted>(?:[^`\\]|\\.)+)`
      | (?P<text>"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')
      | (?P<operator>\*\*|\|\||[<>=!]=|%in%|[-+*/:^|&~<>!=(),\[\]])""",
    re.VERBOSE | re.DOTALL,
)
_SPACE = re.compile(r"\s*")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_BINDING = {"~": 1, "|": 2, "||": 2, "&": 3, **dict.fromkeys(_COMPARISONS, 5)}
_BINDING |= {"+": 6, "-": 6, "*": 7, "/": 7, "%in%": 8, ":": 9, "^": 11}
_PREFIX_BINDING = {"!": 4, "-": 10, "+": 10}
_LOGICALS = {"TRUE": True, "FALSE": False}
# These are constants only as the value of a flag, and Inf only within c(). Elsewhere they name columns.
_SETTINGS = {"T": True, "F": False, "True": True, "False": False}
_FLAGS = ("raw", "intercept", "center", "scale", "right", "include.lowest", "labels")


class _Token(NamedTuple):
    kind: str
    text: str
    start: int


def parse(text: str) -> Node:
    if not isinstance(text, str):
        raise FormulaError(f"A formula is text, such as 'y ~ x | id + year', not {type(text).__name__}.")
    if len(text) > MAX_LENGTH:
        raise LimitError(f"The formula has {len(text):,} characters, and the limit is {MAX_LENGTH:,}.")
    tree = _Parser(text).whole()
    if any(depth > MAX_DEPTH for _, depth in walk(tree)):
        _refuse_depth()
    return tree


def _refuse_depth() -> NoReturn:
    raise LimitError(f"The formula nests over {MAX_DEPTH} deep. Compute the inner part as a column first.")


def _unescape(text: str) -> str:
    return re.sub(r"\\([\\`'\"])", r"\1", text)


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = self._tokenise()
        self.at = 0
        self.calls: list[str] = []  # those that are open

    def whole(self) -> Node:
        tree = self._expression(0, 1)
        if self.tokens[self.at].kind != "end":
            self._unexpected("an operator such as +. Put backticks around a name with spaces or symbols")
        return tree

    def _tokenise(self) -> list[_Token]:
        tokens, position = [], 0
        while (position := _SPACE.match(self.text, position).end()) < len(self.text):  # type: ignore[union-attr]
            found = _TOKEN.match(self.text, position)
            if found is None:
                character = self.text[position]
                if character in "`'\"":
                    self._fail(position, f"the quote {character} is empty or never closed")
                self._fail(position, f"{character!r} has no meaning here. Put such a name in backticks")
            kind = str(found.lastgroup)
            spelling = "^" if found[0] == "**" else found[kind]
            tokens.append(_Token(kind, spelling, position))
            position = found.end()
        return [*tokens, _Token("end", "", position)]

    def _fail(self, position: int, problem: str) -> NoReturn:
        near = self.text[max(0, position - 25) : position + 25]
        raise FormulaError(f"Cannot read the formula at character {position + 1}, near {near!r}: {problem}.")

    def _unexpected(self, wanted: str) -> NoReturn:
        token = self.tokens[self.at]
        found = "it ends" if token.kind == "end" else f"found {token.text!r}"
        self._fail(token.start, f"{found} where it needs {wanted}")

    def _operator(self, ahead: int = 0) -> str:
        token = self.tokens[self.at + ahead]
        return token.text if token.kind == "operator" else ""

    def _accept(self, operator: str) -> bool:
        found = self._operator() == operator
        self.at += found
        return found

    def _expression(self, floor: int, depth: int) -> Node:
        if depth > MAX_DEPTH:
            _refuse_depth()
        left = self._operand(depth)
        if isinstance(left, Name | Call) and self._accept("["):
            left = self._slopes(left, depth)
        while (binding := _BINDING.get(operator := self._operator(), 0)) > floor:
            if operator in ("+", "-"):
                rest = []
                while (sign := self._operator()) in ("+", "-"):
                    self.at += 1
                    rest.append((sign, self._expression(binding, depth + 1)))
                left = Sum(left, tuple(rest))
                continue
            if operator in _COMPARISONS and isinstance(left, Binary) and left.operator in _COMPARISONS:
                self._fail(self.tokens[self.at].start, "comparisons do not chain. Write a < x & x < b")
            self.at += 1
            left = Binary(operator, left, self._expression(binding - (operator == "^"), depth + 1))
        return left

    def _operand(self, depth: int) -> Node:
        token, operator = self.tokens[self.at], self._operator()
        if operator == "~":
            self._unexpected("an outcome, as in y ~ x")
        if token.kind == "end" or operator not in ("", "(", *_PREFIX_BINDING):
            self._unexpected("a column, a number or a bracket")
        self.at += 1
        if operator == "(":
            inner = self._expression(0, depth + 1)
            if not self._accept(")"):
                self._unexpected("a closing bracket")
            return Group(inner)
        if operator:
            return Unary(operator, self._expression(_PREFIX_BINDING[operator], depth + 1))
        if token.kind == "number":
            if not math.isfinite(float(token.text)):
                self._fail(token.start, "the number is too large")
            return Literal(float(token.text))
        if token.kind == "text":
            return Literal(_unescape(token.text[1:-1]))
        if token.kind == "quoted":
            return Name(_unescape(token.text))
        if self._accept("("):
            self.calls.append(token.text)
            call = self._call(token.text, depth)
            self.calls.pop()
            return call
        if token.text in ("Inf", "np.inf") and self.calls[-1:] == ["c"] and len(self.calls) > 1:
            return Literal(math.inf)
        return Literal(_LOGICALS[token.text]) if token.text in _LOGICALS else Name(token.text)

    def _slopes(self, groups: Node, depth: int) -> Call:
        """id[x, z] or id[[x, z]], as a call of that bracket on the groups and then the slopes."""
        bracket = "[[" if self._accept("[") else "["
        arguments = [groups, self._expression(0, depth + 1)]
        while self._accept(","):
            arguments.append(self._expression(0, depth + 1))
        if not all(self._accept("]") for _ in bracket):
            self._unexpected("a comma or a closing ]")
        return Call(bracket, tuple(arguments))

    def _call(self, function: str, depth: int) -> Call:
        arguments: list[Node] = []
        keywords: list[tuple[str, Node]] = []
        while True:
            token = self.tokens[self.at]
            if token.kind in ("name", "quoted", "text") and self._operator(1) == "=":
                self.at += 2
                key = _unescape(token.text[1:-1] if token.kind == "text" else token.text)
                value = self._expression(0, depth + 1)
                if key in _FLAGS and isinstance(value, Name) and value.name in _SETTINGS:
                    value = Literal(_SETTINGS[value.name])
                keywords.append((key, value))
            else:
                arguments.append(self._expression(0, depth + 1))
            if self._accept(")"):
                return Call(function, tuple(arguments), tuple(keywords))
            if not self._accept(","):
                self._unexpected("a comma or a closing bracket")

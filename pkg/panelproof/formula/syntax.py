"""The syntax tree of a formula, and its spelling as R would print it."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Name:
    name: str


@dataclass(frozen=True)
class Literal:
    value: float | str | bool


@dataclass(frozen=True)
class Call:
    function: str
    arguments: tuple["Node", ...]
    keywords: tuple[tuple[str, "Node"], ...] = ()


@dataclass(frozen=True)
class Unary:
    operator: str
    operand: "Node"


@dataclass(frozen=True)
class Binary:
    operator: str
    left: "Node"
    right: "Node"


@dataclass(frozen=True)
class Sum:
    """a + b - c, kept flat so that a formula of a thousand terms is not a tree a thousand deep."""

    first: "Node"
    rest: tuple[tuple[str, "Node"], ...]


@dataclass(frozen=True)
class Group:
    inner: "Node"


Node = Name | Literal | Call | Unary | Binary | Sum | Group

_RESERVED = {"if", "else", "repeat", "while", "function", "for", "next", "break", "in"}
_RESERVED |= {"TRUE", "FALSE", "NULL", "Inf", "NaN", "NA"}


def quote_name(name: str) -> str:
    """The name as a formula needs it: in backticks unless it is an ordinary R name."""
    if re.fullmatch(r"(?:[^\W\d_]|\.(?!\d))[\w.]*", name) and name not in _RESERVED and name != ".":
        return name
    return "`" + name.replace("\\", "\\\\").replace("`", "\\`") + "`"


def spell_number(value: float) -> str:
    """As R prints it: 15 digits, and scientific only where that is shorter."""
    if math.isinf(value):
        return "Inf"
    fixed = format(value, ".15g")
    mantissa, exponent = format(value, ".14e").split("e")
    scientific = f"{mantissa.rstrip('0').rstrip('.')}e{exponent}"
    return scientific if len(scientific) < len(fixed) else fixed


def spell(node: Node) -> str:
    match node:
        case Name(name):
            return quote_name(name)
        case Literal(bool(value)):
            return "TRUE" if value else "FALSE"
        case Literal(str(value)):
            return '"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"'
        case Literal(value):
            return spell_number(float(value))
        case Call("[" | "[[" as bracket, (groups, *slopes)):
            return f"{spell(groups)}{bracket}{', '.join(map(spell, slopes))}{bracket.replace('[', ']')}"
        case Call(function, arguments, keywords):
            parts = [
                *map(spell, arguments),
                *(f"{quote_name(key)} = {spell(value)}" for key, value in keywords),
            ]
            return f"{function}({', '.join(parts)})"
        case Unary(operator, operand):
            return operator + spell(operand)
        case Binary(operator, left, right):
            gap = "" if operator in ("^", "/", ":") else " "
            return f"{spell(left)}{gap}{operator}{gap}{spell(right)}"
        case Sum(first, rest):
            return spell(first) + "".join(f" {sign} {spell(item)}" for sign, item in rest)
        case Group(inner):
            return f"({spell(inner)})"


def children(node: Node) -> tuple[Node, ...]:
    match node:
        case Call(_, arguments, keywords):
            return (*arguments, *(value for _, value in keywords))
        case Unary(_, inner) | Group(inner):
            return (inner,)
        case Binary(_, left, right):
            return (left, right)
        case Sum(first, rest):
            return (first, *(item for _, item in rest))
    return ()


def walk(node: Node) -> Iterator[tuple[Node, int]]:
    """Every node with its depth, left to right, without recursion."""
    stack = [(node, 1)]
    while stack:
        current, depth = stack.pop()
        yield current, depth
        stack.extend((child, depth + 1) for child in reversed(children(current)))


def column_names(node: Node) -> list[str]:
    return list(dict.fromkeys(found.name for found, _ in walk(node) if isinstance(found, Name)))

"""One formula that stands for several: c(y1, y2) on the left, and sw, csw, sw0, csw0 and mvsw on the right."""

import itertools
import math
from collections.abc import Sequence

from panelproof.errors import FormulaError, LimitError
from panelproof.formula.parser import parse
from panelproof.formula.spec import split_at
from panelproof.formula.syntax import Binary, Call, Group, Literal, Node, Sum, Unary, spell, walk

MAX_FITS = 10_000
_STEPWISE = ("sw", "sw0", "csw", "csw0", "mvsw")
_CROSSING = (":", "*", "/", "^")

Summands = tuple[tuple[str, Node], ...]  # terms with their signs; none where a step adds nothing


def is_several(text: str) -> bool:
    tree = parse(text)
    return _is_list(split_at(tree, "~")[0]) or _has_steps(tree)


def expand_formula(text: str) -> list[str]:
    """The plain formulas, each once. Outcomes vary slowest, and the last steps fastest."""
    if not is_several(text):
        return [text]
    left, *sides = split_at(parse(text), "~")
    if not sides:
        raise FormulaError(f"{text[:200]!r} needs the form 'y ~ x'.")
    if isinstance(left, Call) and _is_list(left):
        outcomes = [spell(outcome) for outcome in _arguments(left)]
    else:
        outcomes = [spell(_without_steps(left))]
    formulas = _product([outcomes, *map(_side, sides)])
    return list(dict.fromkeys(" ~ ".join(formula) for formula in formulas))


def check_count(count: int) -> None:
    if count > MAX_FITS:
        raise LimitError(f"The call expands to over {MAX_FITS:,} fits. Give fewer steps, outcomes or splits.")


def _is_list(node: Node) -> bool:
    return isinstance(node, Call) and node.function in ("c", "sw")


def _has_steps(node: Node) -> bool:
    return any(isinstance(inner, Call) and inner.function in _STEPWISE for inner, _ in walk(node))


def _without_steps(node: Node) -> Node:
    if _has_steps(node):
        raise FormulaError(
            f"In {spell(node)[:200]}: steps stand among the terms or the fixed effects, as in x + sw(log(a), log(b)). "
            "Write several outcomes as c(y1, y2)."
        )
    return node


def _arguments(call: Call) -> list[Node]:
    if call.keywords:
        raise FormulaError(f"{call.function}() takes no named arguments, such as {call.keywords[0][0]}.")
    return [_without_steps(argument) for argument in call.arguments]


def _product(choices: Sequence[Sequence]) -> list[tuple]:
    check_count(math.prod(map(len, choices)))
    return list(itertools.product(*choices))


def _side(node: Node) -> list[str]:
    """A part that comes out empty is the intercept alone or, after a bar, is left out."""
    return [
        " | ".join([spell(_joined(first or (("+", Literal(1.0)),))), *(spell(_joined(p)) for p in rest if p)])
        for first, *rest in _product([_choices(part) for part in split_at(node, "|")])
    ]


def _choices(node: Node) -> list[Summands]:
    if not _has_steps(node):
        return [_summands(node)]
    match node:
        case Call(function) if function in _STEPWISE:
            return _steps(function, _arguments(node))
        case Sum():
            items = [_choices(item) if sign == "+" else _taken_away(item) for sign, item in _summands(node)]
            return [sum(chosen, ()) for chosen in _product(items)]
        case Binary(operator, left, right) if operator in _CROSSING:
            pairs = _product([_operands(left), _operands(right)])
            return [(("+", Binary(operator, *pair)),) for pair in pairs]
        case Group(inner):
            return [(("+", Group(_joined(chosen))),) if chosen else () for chosen in _choices(inner)]
    return [_summands(_without_steps(node))]


def _steps(function: str, arguments: list[Node]) -> list[Summands]:
    steps = [_summands(_bracketed(argument)) for argument in arguments]
    if function == "mvsw":
        check_count(2 ** len(steps))
        sizes = range(len(steps) + 1)
        return [sum(chosen, ()) for size in sizes for chosen in itertools.combinations(steps, size)]
    if function.startswith("csw"):
        steps = list(itertools.accumulate(steps))
    return [(), *steps] if function.endswith("0") else steps


def _bracketed(node: Node) -> Node:
    """A comparison binds more loosely than the + that it is about to stand beside."""
    is_loose = isinstance(node, Binary) and node.operator not in _CROSSING
    return Group(node) if is_loose or (isinstance(node, Unary) and node.operator == "!") else node


def _taken_away(node: Node) -> list[Summands]:
    return [(("-", _operand(chosen)),) if chosen else () for chosen in _choices(node)]


def _operands(node: Node) -> list[Node]:
    choices = _choices(node)
    if not all(choices):
        raise FormulaError(f"{spell(node)[:200]} has an empty step, which cannot be crossed. Use sw or csw.")
    return [_operand(chosen) for chosen in choices] if _has_steps(node) else [node]


def _operand(summands: Summands) -> Node:
    node = _joined(summands)
    return Group(node) if isinstance(node, Sum | Binary | Unary) else node


def _summands(node: Node) -> Summands:
    return (("+", node.first), *node.rest) if isinstance(node, Sum) else (("+", node),)


def _joined(summands: Summands) -> Node:
    (sign, first), *rest = summands
    first = first if sign == "+" else Unary(sign, first)
    return Sum(first, tuple(rest)) if rest else first

"""The arguments of a call in a formula, and the constants that they may be."""

from panelproof.errors import FormulaError, LimitError
from panelproof.formula.syntax import Binary, Call, Group, Literal, Node, Unary, spell

MAX_VALUES = 1000

Constant = float | str | bool


def match_arguments(call: Call, *names: str, required: int = 1) -> list[Node | None]:
    """The argument given for each of `names`, by position or keyword."""
    given = dict(call.keywords)
    usage = f"In {spell(call)}: the form is {call.function}({', '.join(names)})."
    free = [name for name in names if name not in given]
    if set(given) - set(names) or len(given) < len(call.keywords) or len(call.arguments) > len(free):
        raise FormulaError(usage)
    given.update(zip(free, call.arguments, strict=False))
    if any(name not in given for name in names[:required]):
        raise FormulaError(usage)
    return [given.get(name) for name in names]


def only_argument(call: Call) -> Node:
    (argument,) = match_arguments(call, "x")
    assert argument is not None
    return argument


def shift_arguments(call: Call) -> tuple[Node, Node | None, Node | None]:
    """What l(), f() or d() shifts, by how many steps, and what fills in where there is no such row."""
    keywords = tuple(("k" if key in ("lag", "lead") else key, value) for key, value in call.keywords)
    shifted, steps, fill = match_arguments(Call(call.function, call.arguments, keywords), "x", "k", "fill")
    assert shifted is not None
    return shifted, steps, fill


def flag(node: Node | None, default: bool) -> bool:
    if node is None:
        return default
    if not (isinstance(node, Literal) and isinstance(node.value, bool)):
        raise FormulaError(f"{spell(node)} must be TRUE or FALSE.")
    return node.value


def constants(node: Node) -> list[Constant]:
    """The values of 3, -1, "a", 1:4 or c(...) of those."""
    match node:
        case Literal(value):
            return [value]
        case Group(inner):
            return constants(inner)
        case Unary("-", operand):
            return [-float(value) for value in numbers(operand)]
        case Binary(":", left, right):
            start, stop = whole_number(left), whole_number(right)
            _check_count(abs(stop - start))
            direction = 1 if stop >= start else -1
            return [float(value) for value in range(start, stop + direction, direction)]
        case Call("c", arguments, ()):
            values: list[Constant] = []
            for argument in arguments:
                values += constants(argument)
                _check_count(len(values))
            return values
    raise FormulaError(
        f'{spell(node)} must be a constant, such as 2, "a", 1:3 or c(1, 3). Put text in quotes.'
    )


def numbers(node: Node) -> list[float]:
    values = constants(node)
    if not all(isinstance(value, float) for value in values):
        raise FormulaError(f"{spell(node)} must be a number.")
    return [float(value) for value in values]


def number(node: Node) -> float:
    value, *more = numbers(node)
    if more:
        raise FormulaError(f"{spell(node)} must be one number.")
    return value


def whole_numbers(node: Node) -> list[int]:
    values = numbers(node)
    if not all(value.is_integer() and abs(value) < 1e9 for value in values):
        raise FormulaError(f"{spell(node)} must be a whole number, below a billion.")
    return [int(value) for value in values]


def whole_number(node: Node) -> int:
    values = whole_numbers(node)
    if len(values) != 1:
        raise FormulaError(f"{spell(node)} must be one number here. A range works only as a term: l(x, 1:3).")
    return values[0]


def _check_count(count: int) -> None:
    if count > MAX_VALUES:
        raise LimitError(f"A list or range in a formula holds at most {MAX_VALUES:,} values.")

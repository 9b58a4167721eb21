"""Smooth functions of a result's coefficients, read from text."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from panelproof.errors import EstimationError, FormulaError, LimitError, OptionError, did_you_mean
from panelproof.formula.calculus import SMOOTH, chain
from panelproof.formula.hypothesis import TermNames
from panelproof.formula.parser import parse
from panelproof.formula.syntax import Binary, Call, Group, Literal, Name, Node, Sum, Unary, spell

MAX_COMBINATIONS = 1000
_FUNCTIONS = [name for name in SMOOTH if name.isalnum() and name != "negate"]


class Combinations(NamedTuple):
    texts: dict[str, str]  # by name
    values: np.ndarray  # with draws, a row for each
    jacobian: np.ndarray
    is_linear: bool


def evaluate_combinations(
    expressions: str | Sequence[str] | Mapping[str, str],
    terms: TermNames,
    coef: np.ndarray,
    draws: np.ndarray | None,
) -> Combinations:
    named = _named(expressions)
    values, gradients, is_linear = [], [], True
    for text in named.values():
        tree = parse(terms.numbered(text))
        with np.errstate(all="ignore"):
            value, gradient = _evaluate(tree, terms, coef)
            if gradient is None:
                raise FormulaError(f"{text!r} involves no coefficient.")
            if draws is not None:
                tangent = value + (draws - coef) @ gradient
                value = _evaluate(tree, terms, draws.T)[0]
                is_linear &= bool(np.abs(value - tangent).max() <= 1e-9 * np.abs(tangent).max())
        if not (np.isfinite(value).all() and np.isfinite(gradient).all()):
            where = "at the estimates" if draws is None else "in some draws"
            raise EstimationError(
                f"{text!r} is undefined or has no derivative {where}. Look for a division by zero, "
                "or the log or root of a negative number."
            )
        values.append(value)
        gradients.append(gradient)
    return Combinations(named, np.array(values).T, np.array(gradients), is_linear)


def _named(expressions: Any) -> dict[str, str]:
    given = [expressions] if isinstance(expressions, str) else expressions
    if isinstance(given, list | tuple):
        given = {str(text): text for text in given}
    if not (isinstance(given, Mapping) and given and all(isinstance(text, str) for text in given.values())):
        raise OptionError('combine takes text, a list of it, or names for it, as in {"ratio": "a / b"}.')
    if len(given) > MAX_COMBINATIONS:
        raise LimitError(f"combine takes at most {MAX_COMBINATIONS:,} expressions at once.")
    return {str(name): text for name, text in given.items()}


def _evaluate(node: Node, terms: TermNames, coef: np.ndarray) -> tuple[Any, Any]:
    """The value and its gradient. Given a column of `coef` for each draw, the values alone."""

    def apply(operation: str, *operands: Node) -> tuple[Any, Any]:
        inputs, slopes = zip(*(_evaluate(operand, terms, coef) for operand in operands), strict=True)
        value = sum(inputs) if operation == "sum" else SMOOTH[operation].apply(*inputs)
        return value, chain(operation, inputs, slopes)

    match node:
        case Name(position) if position.isdigit():
            if int(position) >= len(coef):
                several = terms.known[int(position)]
                example = terms.names[terms.members[int(position)][0]]
                raise FormulaError(f"{several} has several coefficients. Name one, such as `{example}`.")
            return coef[int(position)], np.eye(1, len(coef), int(position))[0] if coef.ndim == 1 else None
        case Name(name):
            raise terms.unknown(name)
        case Literal(float(value)):
            return np.float64(value), None
        case Group(inner) | Unary("+", inner):
            return apply("sum", inner)
        case Unary("-", inner):
            return apply("negate", inner)
        case Sum(first, rest):
            return apply("sum", first, *(Unary(sign, item) for sign, item in rest))
        case Binary("*" | "/" | "^" as operator, left, right):
            return apply(operator, left, right)
        case Call(function, (inner,), ()) if function in _FUNCTIONS:
            return apply(function, inner)
    shown = terms.named(spell(node))
    raise FormulaError(
        f"{shown} is neither a term nor a smooth function of terms. {did_you_mean(shown, terms.names)} "
        f"Use + - * / ^ and, with one argument, {', '.join(_FUNCTIONS)}."
    )

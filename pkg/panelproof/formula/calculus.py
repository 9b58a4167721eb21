"""The grammar's smooth operations, with their derivatives."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special


class Smooth(NamedTuple):
    apply: Callable[..., Any]
    partials: tuple[Callable[..., Any], ...]  # one for each operand, given all the operands


SMOOTH = {
    "log": Smooth(np.log, (lambda x: 1 / x,)),
    "log2": Smooth(np.log2, (lambda x: 1 / (x * np.log(2)),)),
    "log10": Smooth(np.log10, (lambda x: 1 / (x * np.log(10)),)),
    "log1p": Smooth(np.log1p, (lambda x: 1 / (1 + x),)),
    "exp": Smooth(np.exp, (np.exp,)),
    "sqrt": Smooth(np.sqrt, (lambda x: 0.5 / np.sqrt(x),)),
    "abs": Smooth(np.abs, (np.sign,)),
    "asinh": Smooth(np.arcsinh, (lambda x: 1 / np.hypot(1, x),)),
    "plogis": Smooth(special.expit, (lambda x: special.expit(x) * special.expit(-x),)),
    "pnorm": Smooth(special.ndtr, (lambda x: np.exp(-(x**2) / 2) / np.sqrt(2 * np.pi),)),
    "negate": Smooth(np.negative, (lambda x: -1.0,)),
    "*": Smooth(np.multiply, (lambda a, b: b, lambda a, b: a)),
    "/": Smooth(np.divide, (lambda a, b: 1 / b, lambda a, b: -a / b**2)),
    "^": Smooth(np.power, (lambda a, b: b * a ** (b - 1), lambda a, b: special.xlogy(a**b, a))),
}


def chain(operation: str, inputs: Sequence[Any], slopes: Sequence[Any]) -> Any:
    """An operation's derivative, given its operands and theirs. That of a constant is None."""
    if operation == "sum":
        terms = [slope for slope in slopes if slope is not None]
    else:
        pairs = zip(SMOOTH[operation].partials, slopes, strict=True)
        terms = [partial(*inputs) * slope for partial, slope in pairs if slope is not None]
    return sum(terms[1:], terms[0]) if terms else None

"""Functions that take constants from the data: poly, bs, ns, scale and cut.

The constants become part of the expression, so that new rows get the fit's own knots and centres.
"""

from itertools import pairwise

import numpy as np
import pandas as pd

from panelproof.errors import DataError, FormulaError
from panelproof.formula.arguments import constants, flag, match_arguments, numbers, whole_number
from panelproof.formula.model import Expression, applied, spell_level
from panelproof.formula.syntax import Call, Literal, Node, spell

BASES = ("poly", "bs", "ns")
MAX_DEGREE = 20
MAX_PIECES = 200
FORMS = {
    "poly": ("x", "degree", "raw"),
    "bs": ("x", "df", "knots", "degree", "intercept", "Boundary.knots"),
    "ns": ("x", "df", "knots", "intercept", "Boundary.knots"),
    "scale": ("x", "center", "scale"),
    "cut": ("x", "breaks", "labels", "include.lowest", "right", "dig.lab"),
}


class Learner:
    """One call of such a function. `seen` has the finite values of `x` that it may learn from."""

    def __init__(self, call: Call, function: str, x: Expression, seen: np.ndarray) -> None:
        self.call, self.function, self.x, self._seen = call, function, x, seen
        self.given = dict(zip(FORMS[function], match_arguments(call, *FORMS[function]), strict=True))
        self.has_learned = False

    def basis(self) -> list[Expression]:
        return self._polynomials() if self.function == "poly" else self._splines()

    def scaled(self) -> Expression:
        centre = self._setting("center")
        if isinstance(centre, bool):
            centre = float(self._values().mean()) if centre else 0.0
        spread = self._setting("scale")
        if spread is True:
            spread = np.sqrt(((self._values() - centre) ** 2).sum() / (len(self._seen) - 1))
        elif spread is False:
            spread = 1.0
        return applied("/", applied("sum", self.x, -centre), spread)

    def intervals(self) -> tuple[Expression, pd.Index | None]:
        if self.given["breaks"] is None:
            raise self._error("give the breaks, as in cut(x, 4) or cut(x, c(0, 18, 65, Inf))")
        breaks = np.sort(numbers(self.given["breaks"]))
        if len(breaks) == 1:
            low, high = self._values().min(), self._values().max()
            breaks = np.linspace(low, high, self._count("breaks", 2, 2, MAX_PIECES) + 1)
            breaks[[0, -1]] = low - (high - low) / 1000, high + (high - low) / 1000
        if len(set(breaks)) < len(breaks):
            raise self._error("the breaks must differ")
        right, closed = flag(self.given["right"], True), flag(self.given["include.lowest"], False)
        codes, labels = applied("cut", self.x, right, closed, *breaks), self.given["labels"]
        if labels == Literal(False):
            return applied("sum", codes, 1), None
        if labels is None:
            return codes, pd.Index(_interval_names(breaks, right, closed, self._count("dig.lab", 3, 1, 12)))
        names = [spell_level(label) for label in constants(labels)]
        if not len(names) == len(set(names)) == len(breaks) - 1:
            raise self._error(f"give {len(breaks) - 1} different labels, one for each interval")
        return codes, pd.Index(names)

    def _polynomials(self) -> list[Expression]:
        degree = self._count("degree", 1, 1, MAX_DEGREE)
        if flag(self.given["raw"], False):
            return [applied("^", self.x, power) for power in range(1, degree + 1)]
        x = self._values()
        if len(pd.unique(x)) <= degree:
            raise DataError(f"{spell(self.call)} needs over {degree} distinct values. Lower the degree.")
        before, current = np.zeros_like(x), np.ones_like(x)
        centres, norms, columns = [], [float(len(x))], []
        for k in range(degree):
            centres.append((x * current) @ current / norms[k])
            before, current = current, (x - centres[k]) * current - norms[k] / norms[max(k - 1, 0)] * before
            norms.append(current @ current)
            columns.append(applied("poly", self.x, *centres, *norms))
        return columns

    def _splines(self) -> list[Expression]:
        intercept, is_natural = flag(self.given["intercept"], False), self.function == "ns"
        degree = 3 if is_natural else self._count("degree", 3, 1, MAX_DEGREE)
        fewest = (1 if is_natural else degree) + intercept
        boundary = self.given["Boundary.knots"]
        ends = sorted(numbers(boundary)) if boundary else [self._values().min(), self._values().max()]
        if len(ends) != 2 or not np.isfinite(ends).all() or ends[0] == ends[1]:
            raise self._error("Boundary.knots takes two different, finite numbers")
        inner = sorted(numbers(self.given["knots"])) if self.given["knots"] else []
        if not inner and (count := self._count("df", fewest, fewest, MAX_PIECES) - fewest):
            x = self._values()
            x = x[(x >= ends[0]) & (x <= ends[1])]
            inner = list(np.quantile(x, np.linspace(0, 1, count + 2)[1:-1])) if len(x) else ends
        if inner and not ends[0] < inner[0] <= inner[-1] < ends[1]:
            raise self._error(
                f"the knots must lie strictly between {ends[0]:g} and {ends[1]:g}, and many tied values can put "
                "one at an end. Choose them with knots=, or lower df"
            )
        columns = range(fewest + len(inner))
        if is_natural:
            return [applied("ns", self.x, at, intercept, *ends, *inner) for at in columns]
        first = 0 if intercept else 1
        return [applied("bs", self.x, first + at, degree, *ends, *inner) for at in columns]

    def _values(self) -> np.ndarray:
        self.has_learned = True
        if not len(self._seen) or self._seen.min() == self._seen.max():
            raise DataError(f"{spell(self.call)} needs a variable with at least two distinct values.")
        return self._seen

    def _count(self, name: str, default: int, least: int, most: int) -> int:
        node = self.given[name]
        count = default if node is None else whole_number(node)
        if not least <= count <= most:
            raise self._error(f"{name} must be from {least} to {most}")
        return count

    def _setting(self, name: str) -> bool | float:
        node: Node = self.given[name] or Literal(True)
        value, *more = constants(node)
        if more or isinstance(value, str):
            raise self._error(f"{name} takes TRUE, FALSE or one number")
        return value

    def _error(self, problem: str) -> FormulaError:
        return FormulaError(f"In {spell(self.call)}: {problem}.")


def _interval_names(breaks: np.ndarray, right: bool, closed: bool, fewest_digits: int) -> list[str]:
    """As R names them: with as many digits as tell the breaks apart."""
    for digits in range(fewest_digits, 18):
        ends = [format(end + 0, f".{digits}g").replace("inf", "Inf") for end in breaks]
        if len(set(ends)) == len(ends):
            break
    # R pads a positive infinity to the width of a negative one.
    ends = [" Inf" if end == "Inf" else end for end in ends]
    names = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in pairwise(ends)]
    if closed and right:
        names[0] = "[" + names[0][1:]
    elif closed:
        names[-1] = names[-1][:-1] + "]"
    return names

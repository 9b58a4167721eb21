"""Linear restrictions on named coefficients, such as "a = 0, 2 * b - c = 1"."""

import contextlib
import fnmatch
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from panelproof.errors import FormulaError, did_you_mean
from panelproof.formula.parser import parse
from panelproof.formula.syntax import Binary, Group, Literal, Name, Node, Sum, Unary, spell

Hypothesis = str | re.Pattern[str] | Sequence[str | re.Pattern[str]]


class UnknownTermError(FormulaError):
    """A hypothesis names a term that the fit lacks."""


class Restrictions(NamedTuple):
    """matrix @ coefficients = values."""

    matrix: np.ndarray
    values: np.ndarray
    labels: tuple[str, ...]


class TermNames:
    """Finds a fit's terms in text. Their names hold any characters, so each is replaced by its number."""

    def __init__(self, names: Sequence[str], groups: Mapping[str, Sequence[str]]) -> None:
        """Each of `groups` stands for some coefficients, unless it is itself the name of one."""
        self.names = list(names)
        numbers = {name: at for at, name in enumerate(names)}
        several = [name for name, members in groups.items() if len(members) > 1 and name not in numbers]
        # The coefficients come first.
        self.known = [*names, *several]
        self.members = {
            len(names) + at: [numbers[m] for m in groups[name]] for at, name in enumerate(several)
        }
        exact = {name: numbers[members[0]] for name, members in groups.items() if len(members) == 1}
        exact |= {name: at for at, name in enumerate(self.known)}
        bare = {name.replace("`", ""): at for name, at in exact.items() if not name.strip("`").isdigit()}
        self._numbers = bare | {f"`{name}`": at for name, at in exact.items()} | exact

    def numbered(self, text: str) -> str:
        """The text with `0` for the first term, and so on. A call to a function that is no term stays."""
        if text.strip() in self._numbers:
            return f"`{self._numbers[text.strip()]}`"
        # Only a spelling whose words are all in the text can match, and few are.
        present = [name for name in self._numbers if all(word in text for word in re.findall(r"\w+", name))]
        ranked = sorted(present, key=len, reverse=True)
        choices = "|".join(f"({_loosely(spelling)})" for spelling in ranked) or "(?!)"

        def number(found: re.Match[str]) -> str:
            if found.lastindex is None:
                raise self.unknown(found[0])
            return f"`{self._numbers[ranked[found.lastindex - 1]]}`"

        return re.sub(rf"(?<![\w.`])(?:{choices})(?![\w.(`])|`[^`]*`?", number, text)

    def named(self, numbered: str) -> str:
        return re.sub(r"`(\d+)`", lambda found: self.known[int(found[1])], numbered)

    def matching(self, pattern: str | re.Pattern[str]) -> list[str]:
        """The coefficients that match a regular expression or, as a whole, text with * for any characters."""
        if isinstance(pattern, str):
            if "*" in pattern and (whole := fnmatch.filter(self.names, pattern.replace("[", "[[]"))):
                return whole
            # A mistyped name must not pass for a pattern, as "age" would for "wage".
            if not re.search(r"^\^|\$$|::$|\.[*+]|[\[|\\]", pattern):
                return []
        with contextlib.suppress(re.error):
            return [name for name in self.names if re.search(pattern, name)]
        return []

    def unknown(self, name: str) -> UnknownTermError:
        return UnknownTermError(f"The fit has no term {name!r}. {did_you_mean(name, self.known)}")


def _loosely(spelling: str) -> str:
    """A pattern that allows any spacing around punctuation, and either kind of quotes."""
    tokens = re.findall(r"""\w+(?:[. ]+\w+)*|\S""", spelling)
    return r"\s*".join("[\"']" if token == '"' else re.escape(token) for token in tokens)


def parse_restrictions(
    hypothesis: Hypothesis, names: Sequence[str], groups: Mapping[str, Sequence[str]]
) -> Restrictions:
    """A side left out is zero. A name in `groups`, or a pattern, stands for each of its coefficients."""
    given: Sequence[Any] = hypothesis if isinstance(hypothesis, list | tuple) else [hypothesis]
    if not given or not all(isinstance(text, str | re.Pattern) for text in given):
        raise FormulaError('A hypothesis is text, such as "a = 0, b = 0", or a list of terms.')
    terms = TermNames(names, groups)
    found: dict[str, np.ndarray] = {}
    for text in given:
        try:
            if not isinstance(text, str):
                raise UnknownTermError(f"No coefficient matches {text.pattern!r}.")
            found |= _equations(text, terms)
        except FormulaError:
            if not (matches := terms.matching(text)):
                raise
            for name in matches:
                found |= _equations(name, terms)
    stacked = np.array(list(found.values()))
    if not stacked[:, :-1].any(axis=1).all() or not np.isfinite(stacked).all():
        raise FormulaError(
            f"Each restriction in {hypothesis!r} must involve a coefficient, with finite numbers."
        )
    return Restrictions(stacked[:, :-1], 0.0 - stacked[:, -1], tuple(found))


def _equations(text: str, terms: TermNames) -> dict[str, np.ndarray]:
    """Each restriction's left side less its right, by its label."""
    numbered = terms.numbered(text)
    if stray := re.search(r"(?<![\w.])[^\W\d][\w.]*(\([^)]*\)+)?", numbered):
        raise terms.unknown(terms.named(stray[0]))
    found = {}
    for equation in numbered.split(","):
        left, *right = sides = re.split("==?", equation)
        if len(sides) > 2 or not all(side.strip() for side in sides):
            raise FormulaError(f"Cannot read {text!r}. Write one = in each restriction, and commas between.")
        alone = re.fullmatch(r"`(\d+)`", left.strip())
        members = terms.members.get(int(alone[1])) if alone else None
        for each in [f"`{at}`" for at in members] if members else [left.strip()]:
            row = _linear(parse(each), terms) - (_linear(parse(right[0]), terms) if right else 0)
            found[terms.named(" = ".join([each, *map(str.strip, right)]))] = row
    return found


def _linear(node: Node, terms: TermNames) -> np.ndarray:
    """The weight on each coefficient, and last the constant."""
    names = terms.names

    def of(inner: Node) -> np.ndarray:
        return _linear(inner, terms)

    match node:
        case Name(position) if position.isdigit() and int(position) < len(names):
            return np.eye(1, len(names) + 1, int(position))[0]
        case Literal(float(value)):
            return np.eye(1, len(names) + 1, len(names))[0] * value
        case Group(inner) | Unary("+", inner):
            return of(inner)
        case Unary("-", inner):
            return -of(inner)
        case Sum(first, rest):
            return of(first) + sum(of(item) * (1 if sign == "+" else -1) for sign, item in rest)
        case Binary("*" | "/" as operator, left, right):
            top, bottom = of(left), of(right)
            if not bottom[:-1].any() and (operator == "*" or bottom[-1]):
                return top * bottom[-1] if operator == "*" else top / bottom[-1]
            if not top[:-1].any() and operator == "*":
                return bottom * top[-1]
    shown = terms.named(spell(node))
    raise FormulaError(
        f"{shown} is not a linear combination of the fit's terms. {did_you_mean(shown, names)}"
    )

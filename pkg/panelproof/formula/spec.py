"""A formula's meaning: its outcome, terms, fixed effects, instruments and random effects."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from panelproof.errors import FormulaError, LimitError
from panelproof.formula.arguments import match_arguments, only_argument, shift_arguments, whole_numbers
from panelproof.formula.parser import parse
from panelproof.formula.syntax import Binary, Call, Group, Literal, Name, Node, Sum, Unary, spell

MAX_TERMS = 5000
SHIFTS = ("l", "f", "d")

Term = tuple[Node, ...]  # the variables that are multiplied, or whose levels are combined


@dataclass(frozen=True)
class Terms:
    """One side of a formula in R's order: by degree, and variables as they first appear."""

    terms: tuple[Term, ...] = ()
    intercept: bool = True
    variables: tuple[Node, ...] = ()
    is_one_column: bool = False  # as each term of diag() must be
    power: Node | None = None  # any (a + b)^2, which lm crosses and fixest squares


@dataclass(frozen=True)
class RandomEffect:
    effects: Terms
    grouping: Term


@dataclass(frozen=True)
class Spec:
    text: str
    response: Node
    regressors: Terms
    failures: Node | None = None  # from cbind(successes, failures)
    offsets: tuple[Node, ...] = ()
    fixed_effects: tuple[Term, ...] = ()
    varying_slopes: tuple[
        tuple[Term, Node], ...
    ] = ()  # the groups, and the variable that has a slope in each
    endogenous: Terms | None = None
    instruments: Terms | None = None
    random_effects: tuple[RandomEffect, ...] = ()
    reader: str = "lm"  # whose rules turn terms into columns: "fixest", or "lm" as in geepack and lme4


def parse_formula(text: str) -> Spec:
    return _parse_formula(text) if isinstance(text, str) else _parse_formula.__wrapped__(text)


@lru_cache(maxsize=128)
def _parse_formula(text: str) -> Spec:
    sides = split_at(parse(text), "~")
    if len(sides) not in (2, 3):
        raise FormulaError(f"{text[:200]!r} needs the form 'y ~ x', 'y ~ x | effects' or 'y ~ x | d ~ z'.")
    parts = split_at(sides[1], "|")
    endogenous = instruments = None
    if len(sides) == 3:
        if len(parts) < 2:
            raise FormulaError("Instruments follow a bar, as in 'y ~ x | id | d ~ z' or 'y ~ 1 | d ~ z'.")
        endogenous, instruments = _plain_terms(parts.pop()), _plain_terms(sides[2])
    if len(parts) > 2:
        raise FormulaError("The formula has too many bars. Join fixed effects with +, and use cluster=.")
    expansion = _Expansion()
    regressors = expansion.finish(parts[0])
    response, failures = _response(sides[0])
    if (response,) in regressors.terms:
        raise FormulaError(f"{spell(response)} is on both sides of ~. Remove it from the right, or lag it.")
    fixed_effects, varying_slopes = _absorbed(parts[1]) if len(parts) == 2 else ((), ())
    return Spec(
        text=text,
        response=response,
        failures=failures,
        regressors=regressors,
        offsets=tuple(dict.fromkeys(expansion.offsets)),
        fixed_effects=fixed_effects,
        varying_slopes=varying_slopes,
        endogenous=endogenous,
        instruments=instruments,
        random_effects=tuple(dict.fromkeys(expansion.random_effects)),
    )


def parse_mixed_formula(text: str) -> Spec:
    """As lme4 does, this reads `y ~ 1 | g` as a random intercept."""
    match parse(text):
        case Binary("~", outcome, Binary("|", Literal(1), grouping)) if not isinstance(grouping, Sum):
            return parse_formula(f"{spell(outcome)} ~ (1 | {spell(grouping)})")
    return parse_formula(text)


def _absorbed(node: Node) -> tuple[tuple[Term, ...], tuple[tuple[Term, Node], ...]]:
    """The fixed effects and the varying slopes after a bar. a^b[x] is a^b + a^b[[x]]."""
    effects: list[Term] = []
    slopes: dict[tuple[frozenset[Node], Node], tuple[Term, Node]] = {}
    for term in groupings(node):
        match term[-1]:
            case Call("[" | "[[" as bracket, (last, *variables)):
                groups = tuple(dict.fromkeys((*term[:-1], last)))
                for variable in variables:
                    if isinstance(variable, Sum):
                        raise FormulaError(
                            f"In {spell(term[-1])}: separate slopes with commas, or wrap a sum in I()."
                        )
                    slopes.setdefault((frozenset(groups), variable), (groups, variable))
                effects += [groups] if bracket == "[" else []
            case _:
                effects.append(term)
    return tuple(_distinct(effects)), tuple(slopes.values())


def groupings(node: Node) -> tuple[Term, ...]:
    """The groupings in `a + b^c`, as fixed effects and clusters are written."""
    if node == Literal(0.0):
        return ()
    if isinstance(node, Sum):
        if any(sign == "-" for sign, _ in node.rest):
            raise FormulaError(f"In {spell(node)}: fixed effects and clusters are joined with + alone.")
        found = [_combined(item) for item in (node.first, *(item for _, item in node.rest))]
        return tuple(_distinct(found))
    return (_combined(node),)


def _combined(node: Node) -> Term:
    match node:
        case Binary("^" | ":", left, right):
            return tuple(dict.fromkeys(_combined(left) + _combined(right)))
        case Group(inner):
            return _combined(inner)
        case Name() | Call():
            return (node,)
    raise FormulaError(f"{spell(node)} cannot name groups. Use columns, joined with + or combined with ^.")


def split_at(node: Node, operator: str) -> list[Node]:
    if isinstance(node, Binary) and node.operator == operator:
        return [*split_at(node.left, operator), node.right]
    return [node]


def _response(node: Node) -> tuple[Node, Node | None]:
    if isinstance(node, Call) and node.function == "cbind":
        successes, failures = match_arguments(node, "successes", "failures", required=2)
        assert successes is not None
        return successes, failures
    # fixest reads y1 + y2 as their sum, and pyfixest as two outcomes.
    if isinstance(node, Sum) and all(sign == "+" and isinstance(item, Name) for sign, item in node.rest):
        raise FormulaError(f"A model has one outcome. For the sum itself, write I({spell(node)}).")
    return node, None


def _plain_terms(node: Node) -> Terms:
    expansion = _Expansion()
    terms = expansion.finish(node)
    if expansion.offsets or expansion.random_effects:
        raise FormulaError(f"In {spell(node)}: offsets and random effects belong in the formula's main part.")
    return terms


def _distinct(terms: Iterable[Term]) -> list[Term]:
    found: dict[frozenset[Node], Term] = {}
    for term in terms:
        found.setdefault(frozenset(term), term)
    _check_size(len(found))
    return list(found.values())


def _check_size(count: int) -> None:
    if count > MAX_TERMS:
        raise LimitError(f"The formula expands to over {MAX_TERMS:,} terms. Cross fewer variables.")


def _products(left: list[Term], right: list[Term]) -> list[Term]:
    _check_size(len(left) * len(right))
    return _distinct(tuple(dict.fromkeys(first + second)) for first in left for second in right)


@dataclass
class _Expansion:
    """Wilkinson and Rogers' algebra of terms."""

    intercept: bool = True
    seen: dict[Node, int] = field(default_factory=dict)
    offsets: list[Node] = field(default_factory=list)
    random_effects: list[RandomEffect] = field(default_factory=list)
    power: Node | None = None

    def finish(self, node: Node) -> Terms:
        terms = sorted(self.expand(node, outermost=True), key=len)
        used = {variable for term in terms for variable in term}
        return Terms(
            tuple(tuple(sorted(term, key=self.seen.__getitem__)) for term in terms),
            self.intercept,
            tuple(variable for variable in self.seen if variable in used),
            power=self.power,
        )

    def expand(self, node: Node, outermost: bool = False) -> list[Term]:
        match node:
            case Sum(first, rest):
                return self._sum((("+", first), *rest), outermost)
            case Unary("+" | "-" as sign, operand):
                return self._sum(((sign, operand),), outermost)
            case Literal(float(0 | 1)) if outermost:
                return self._sum((("+", node),), outermost)
            case Group(Binary("|" | "||" as bar, effects, grouping)) if outermost:
                self._add_random_effects(_plain_terms(effects), grouping, bar)
                return []
            case Call("us" | "diag" as structure, (Binary("|", effects, grouping),), ()) if outermost:
                self._add_random_effects(_plain_terms(effects), grouping, structure)
                return []
            case Call("us" | "diag" | "cs" | "ar1", (Binary("|" | "||"), *_)):
                raise FormulaError(
                    f"{spell(node)[:200]} is not offered. Random effects are correlated freely, as in (x | id), "
                    "or not at all, as in (x || id). For AR(1) or exchangeable errors, use gee."
                )
            case Call("offset") if outermost:
                self.offsets.append(only_argument(node))
                return []
            case Group(inner):
                return self.expand(inner, outermost)
            case Binary(":" | "*" | "/" as operator, left, right):
                return self._cross(operator, self.expand(left), self.expand(right))
            case Binary("^", Group(Sum(_, rest) as inner), Literal(float(degree))) if (
                degree.is_integer() and degree > 0 and all(sign == "+" for sign, _ in rest)
            ):
                self.power = node
                terms = factors = self.expand(inner)
                for _ in range(min(int(degree), len(factors)) - 1):
                    terms = _products(factors, terms)
                return terms
            case Binary("^", Name() | Call(), Literal(float()) | Unary() | Group()):
                # fixest reads x^2 as the square. lm reads it as x, which nobody means.
                return self._variables(Call("I", (node,)))
            case Binary("==" | "!=" | "<" | "<=" | ">" | ">=" | "%in%" | "&") | Unary("!"):
                if outermost and any(isinstance(side, Sum) for side in vars(node).values()):
                    raise FormulaError(f"In {spell(node)}: wrap the comparison in I(), as in I(x > 0).")
                return self._variables(node)
            case Call("l" | "f" | "d" as shift):
                shifted, steps, fill = shift_arguments(node)
                is_plain = all(key in ("x", "k") for key, _ in node.keywords)
                if is_plain and (steps is None or isinstance(steps, Literal)):
                    return self._variables(node)
                filled = () if fill is None else (fill,)
                lags = whole_numbers(steps or Literal(1.0))
                return self._variables(*(Call(shift, (shifted, Literal(float(k)), *filled)) for k in lags))
            case Name("."):
                raise FormulaError("'.' for every other column is not supported. Name the regressors.")
            case Name() | Call():
                return self._variables(node)
        raise FormulaError(
            f"{spell(node)[:200]} is not a term. Wrap arithmetic in I(), cross terms with * or :, "
            "put fixed effects such as a^b after a bar, and put backticks around an unusual name."
        )

    def _variables(self, *nodes: Node) -> list[Term]:
        for node in nodes:
            self.seen.setdefault(node, len(self.seen))
        return _distinct((node,) for node in nodes)

    def _sum(self, items: tuple[tuple[str, Node], ...], outermost: bool) -> list[Term]:
        terms: dict[frozenset[Node], Term] = {}
        for sign, item in items:
            if outermost and isinstance(item, Literal) and item.value in (0, 1):
                self.intercept = (sign == "+") == (item.value == 1)
                continue
            for term in self.expand(item, outermost and sign == "+"):
                if sign == "+":
                    terms.setdefault(frozenset(term), term)
                else:
                    terms.pop(frozenset(term), None)
            _check_size(len(terms))
        return list(terms.values())

    def _cross(self, operator: str, left: list[Term], right: list[Term]) -> list[Term]:
        if operator == "/":
            return _distinct(left + _products([sum(left, ())], right))
        products = _products(left, right)
        return products if operator == ":" else _distinct(left + right + products)

    def _add_random_effects(self, effects: Terms, grouping: Node, structure: str) -> None:
        if not effects.intercept and not effects.terms:
            raise FormulaError(
                f"The random effect of {spell(grouping)} is empty. Write (1 | {spell(grouping)})."
            )
        blocks = [effects]
        if structure in ("||", "diag"):
            blocks = [Terms()] if effects.intercept else []
            blocks += [Terms((term,), False, term, structure == "diag") for term in effects.terms]
        levels = [_combined(level) for level in split_at(grouping, "/")]
        # a/b is b within a, and then a, in lme4's order and naming.
        nested = [sum(reversed(levels[:depth]), ()) for depth in range(len(levels), 0, -1)]
        self.random_effects += [RandomEffect(block, term) for term in nested for block in blocks]

"""A specification, or a variation of it, back to formula text."""

from collections.abc import Sequence

from panelproof.formula.parser import parse
from panelproof.formula.spec import Spec, Term, split_at
from panelproof.formula.syntax import Binary, Unary, spell


def write_term(term: Term, joint: str = ":") -> str:
    return joint.join(
        f"({spell(node)})" if isinstance(node, Binary | Unary) else spell(node) for node in term
    )


def write_formula(spec: Spec, *, terms: Sequence[Term], fixed_effects: Sequence[Term]) -> str:
    """The formula of a model without instruments, with other terms and fixed effects."""
    parts = [] if spec.regressors.intercept or spec.fixed_effects else ["0"]
    parts += [*map(write_term, terms), *(f"offset({spell(node)})" for node in spec.offsets)]
    parts = parts or ["1"]
    for random in spec.random_effects:
        varying = " + ".join([str(int(random.effects.intercept)), *map(write_term, random.effects.terms)])
        parts.append(f"({varying} | {write_term(random.grouping)})")
    response = (
        f"cbind({spell(spec.response)}, {spell(spec.failures)})" if spec.failures else spell(spec.response)
    )
    absorbed = [write_term(term, "^") for term in fixed_effects]
    absorbed += [f"{write_term(groups, '^')}[[{spell(slope)}]]" for groups, slope in spec.varying_slopes]
    effects = " | " + " + ".join(absorbed) if absorbed else ""
    return f"{response} ~ {' + '.join(parts)}{effects}"


def write_with_terms_first(spec: Spec, terms: Sequence[Term]) -> str:
    """The formula as the user wrote it, unexpanded, with these terms in place of its fixed effects."""
    if not spec.fixed_effects:
        return spec.text
    left, right = split_at(parse(spec.text), "~")
    return f"{spell(left)} ~ {' + '.join(map(write_term, terms))} + ({spell(split_at(right, '|')[0])}) + 1"

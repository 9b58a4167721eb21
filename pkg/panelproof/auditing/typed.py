"""Numbers typed in from a log or a paper, which hold only to the digits given."""

import numbers
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from panelproof.auditing.claims import EXACT, Claim, Numbers, Step
from panelproof.auditing.linear import Refit
from panelproof.auditing.recipes import Recipe, published_recipes
from panelproof.auditing.verdict import Audit, conclude
from panelproof.errors import OptionError, PanelproofError, check_choice, did_you_mean, listing, whole
from panelproof.estimators.linear.fit import LinearFit
from panelproof.formula.model import INTERCEPT
from panelproof.formula.syntax import quote_name
from panelproof.results.families import family_named
from panelproof.results.fit import Fit

Typed: TypeAlias = Mapping[str, Any] | pd.Series

_NUMBER = re.compile(
    r"(<|≤|<=)?([+-]?(?:\d{1,3}(?:,\d{3})+(?=\.)|\d*)\.?\d*(?:e[+-]?\d{1,3})?)", re.IGNORECASE
)
_CONSTANTS = ("_cons", "const", "constant", "intercept", "(intercept)")


def audit_typed(
    fit: Fit, given: Sequence[Typed | None], nobs: int | None, decimals: int | None, convention: str | None
) -> Audit:
    """`given` holds the estimates, the standard errors and, if any, the p-values."""
    claim = _read_claim(given, nobs, decimals)
    if isinstance(fit, LinearFit) and (fit.conventional or fit.weak):
        fit = _as_claimed(fit, claim, convention)
    terms, notes = [_find_term(name, fit) for name in claim.terms], [_precision(claim)]
    if len(set(terms)) < len(terms):
        raise OptionError(f"Two of {listing(claim.terms)} name the same coefficient. Give each once.")
    faults = [f"{term} is collinear, so it has no estimate." for term in terms if term in fit.collinear]
    if not isinstance(fit, LinearFit) or fit.conventional or fit.request.df:
        if convention is not None:
            raise OptionError(
                "convention= is for linear and Poisson fits with conventional tests. Leave it out."
            )
        own = (each.reindex(terms).to_numpy() for each in (fit.coef, fit.se**2, fit.df))
        step = Step("the refit", fit.covariance, Numbers(*own, fit.nobs))  # type: ignore[call-arg]
        return conclude(claim, fit, [step], "", notes=notes, faults=faults)
    refit = Refit(fit, terms, centred=INTERCEPT in terms)
    recipes = published_recipes(refit.kind, refit.poisson)
    if convention is not None:
        recipes = {convention: recipes[check_choice("convention", convention, recipes)]}
    matching = [recipe for recipe in recipes.values() if claim.holds(refit.numbers(recipe))]
    is_the_refit = claim.holds(refit.steps(refit.start)[0].numbers)
    if convention is not None and is_the_refit and not matching:
        faults.append(f"They are the refit's own numbers, and not those of {recipes[convention].name}.")
    elif not matching and not is_the_refit:
        notes += [
            f"Tried: {'; '.join(recipe.name for recipe in recipes.values())}.",
            *_other_covariances(claim, refit),
        ]
    elif len(matching) > 1 and not is_the_refit:
        notes.append(
            f"These digits do not tell apart the conventions of {'; '.join(r.name for r in matching)}."
        )
    target = (
        matching[0] if matching else min(recipes.values(), key=lambda recipe: _distance(claim, refit, recipe))
    )
    missed = claim.misses(refit.numbers(target)).sum(axis=0)
    if refit.centred and [term for term, miss in zip(terms, missed, strict=True) if miss] == [INTERCEPT]:
        notes.append(
            "Only the constant differs. It depends on which effects were absorbed and which were dummies."
        )
    return conclude(
        claim, fit, refit.steps(target), target.name, notes=notes, faults=[*faults, *refit.faults()]
    )


def _as_claimed(fit: LinearFit, claim: Claim, convention: str | None) -> LinearFit:
    """Other programs keep the conventional test where our default moves, so only our own numbers are held to it."""
    conventional = fit.with_vcov(fit.request.conventional().kind)
    terms = [_find_term(name, conventional) for name in claim.terms]
    own = (each.reindex(terms).to_numpy() for each in (fit.coef, fit.se**2, fit.df))
    if fit.weak:
        # Its p-values do not follow from its standard errors, so those are all that can be compared.
        fit = fit.with_vcov(fit.request.kind, df=fit.request.df)
    return fit if convention is None and claim.holds(Numbers(*own, fit.nobs)) else conventional  # type: ignore[call-arg]


def _distance(claim: Claim, refit: Refit, recipe: Recipe) -> tuple[int, float]:
    found = refit.numbers(recipe)
    return int(claim.misses(found).sum()), float(np.nan_to_num(claim.gaps(found)[1]).max())


def _other_covariances(claim: Claim, refit: Refit) -> list[str]:
    """A hint, which never passes the audit: the numbers may be of another kind than was stated."""
    for kind in ("iid", "HC1"):
        if kind != refit.kind:
            try:
                other = Refit(refit.fit.with_vcov(kind, ssc="fixest"), refit.terms, refit.centred)
            except PanelproofError:
                continue
            if any(
                claim.holds(other.numbers(each)) for each in published_recipes(kind, refit.poisson).values()
            ):
                return [f"The numbers are those of vcov={kind!r}, not of the stated {refit.kind}."]
    return []


def _precision(claim: Claim) -> str:
    share = np.max(claim.rounding[1] / claim.values[1])
    if share < EXACT:
        return ""
    caution = " That is coarse, so agreement says little." if share > 0.03 else ""
    return f"The digits given fix the standard errors to within {100 * share:.2g}%.{caution}"


def _read_claim(given: Sequence[Typed | None], nobs: int | None, decimals: int | None) -> Claim:
    decimals = None if decimals is None else whole("decimals", decimals, 0, 20)
    if nobs is not None and not (isinstance(nobs, numbers.Real) and nobs == round(nobs) and nobs > 0):
        raise OptionError(f"nobs={nobs!r} must be a whole number above zero.")
    tables: dict[str, dict[str, Any]] = {}
    for option, table in zip(("coef", "se", "p"), given, strict=True):
        if not (isinstance(table, Mapping | pd.Series) and len(table)) and not (
            option == "p" and table is None
        ):
            raise OptionError(f"{option}= must map each term to its number, as in {{'x': '0.583'}}.")
        tables[option] = {} if table is None else {str(name): value for name, value in table.items()}
    terms = list(tables["coef"])
    if odd := (set(tables["se"]) ^ set(terms)) | (set(tables["p"]) - set(terms)):
        raise OptionError(
            f"Each term needs an entry in both coef= and se=, and {listing(sorted(odd))} lacks one."
        )
    read = [
        [
            _read_number(option, term, table[term], decimals) if term in table else (np.nan, 0)
            for term in terms
        ]
        for option, table in tables.items()
    ]
    values, rounding = np.moveaxis(np.array(read), -1, 0)
    if (values[1] <= 0).any():
        raise OptionError("A standard error is above zero. Give more of its digits, or leave that term out.")
    return Claim("the typed-in numbers", terms, values, nobs and int(nobs), EXACT, rounding)


def _read_number(option: str, term: str, given: Any, decimals: int | None) -> tuple[float, float]:
    """The value, and half a unit of its last digit. Stars and brackets may come with it."""
    text = re.sub(r"[\s*()\[\]]", "", str(given)).replace("−", "-").replace("–", "-")
    found = _NUMBER.fullmatch(text)
    if not found or not re.match(r"[+-]?\.?\d", found[2]) or (found[1] and option != "p"):
        raise OptionError(
            f"{option}= has {given!r} for {term}, which is not a number such as '0.583' or '1.2e-05'."
        )
    number = Decimal(found[2].replace(",", ""))
    if found[1]:
        return float(number) / 2, float(number) / 2
    last = int(number.as_tuple().exponent)
    if decimals is not None and not isinstance(given, str):
        last = min(last, -decimals)
    elif option == "p" and number == 0 and not isinstance(given, str):
        last = -3  # 0.000 is typed for a p-value that rounds to that, never for one below 0.05
    return float(number), 10.0**last / 2


def _find_term(name: str, fit: Fit) -> str:
    known = [*fit.coef.index, *fit.collinear]
    squeezed = {term.replace(" ", ""): term for term in known}
    for spelling in (name, quote_name(name)):
        if spelling in known or spelling.replace(" ", "") in squeezed:
            return spelling if spelling in known else squeezed[spelling.replace(" ", "")]
    if name.lower() in _CONSTANTS:
        is_linear = family_named(fit.family).is_normal
        has_mean_effect = fit.model.fixed_effects and is_linear and not fit.model.endogenous
        if INTERCEPT in known or (has_mean_effect and fit.request.kind[-1] not in "23"):  # type: ignore[attr-defined]
            return INTERCEPT
        raise OptionError(f"This model has no constant that {name!r} could be checked against. Leave it out.")
    raise OptionError(f"The model has no coefficient {name!r}. {did_you_mean(name, known)}")

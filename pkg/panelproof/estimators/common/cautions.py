"""Cautions that several estimators give, in one wording so that a table can pool them."""

from collections.abc import Iterator, Sequence

import numpy as np

from panelproof.estimators.common.outcome_lags import outcome_lags
from panelproof.formula.model import INTERCEPT, BoundModel
from panelproof.results.cautions import Caution
from panelproof.results.fit import Fit

_LONG_PANEL = 30  # rows for each unit


def without_tests(fit: Fit, alone: Sequence[int], vanishing: np.ndarray, what: str) -> Iterator[Caution]:
    """`alone` lists the coefficients that one `what` identifies, and `vanishing` marks errors that are rounding."""
    is_alone = np.isin(np.arange(len(fit.coef)), alone)
    reasons = {
        f"One {what} alone identifies {{terms}}, so there is no valid test.": is_alone,
        "The standard error of {terms} is zero but for rounding, so there is no valid test.": vanishing
        & ~is_alone,
    }
    for message, chosen in reasons.items():
        if chosen.any():
            terms = tuple(fit.coef.index[chosen])
            is_warned = not _nuisance(fit).issuperset(terms)
            yield Caution(message, terms, withholds_tests=True, is_warned=is_warned)


def few_clusters(fit: Fit, is_few: np.ndarray, remedy: str = "") -> Iterator[Caution]:
    """Of the marked coefficients, but for the intercept and dummies that stand for fixed effects."""
    unread = _nuisance(fit) | {INTERCEPT}
    if terms := tuple(term for term in fit.coef.index[is_few] if term not in unread):
        yield Caution(f"Few clusters inform {{terms}}, so p-values may be too small{remedy}.", terms)


def lagged_outcome(fit: Fit, conventional: str = "") -> Iterator[Caution]:
    """For a default test, `conventional` is the option that asks for the usual one, and the test is withheld."""
    model = fit.model
    if model.unit_codes is None or not (terms := outcome_lags(fit)):
        return
    periods = fit.nobs / len(np.unique(model.unit_codes[fit.used]))
    if periods >= _LONG_PANEL and not _bias_shows(fit, terms, periods):
        return
    dummies = [term for term in model.regressors.terms if model.variables[term[0]].levels is not None]
    fixed = [*(effect.variables for effect in model.fixed_effects), *dummies]
    random = [block.grouping.variables for block in model.random_effects]
    if any(_is_unit(model, variables) for variables in fixed):
        message = "With unit effects, the lagged outcome {terms} is biased (Nickell 1981). Use pp.gmm."
    elif any(_is_unit(model, variables) for variables in random):
        message = "The lagged outcome {terms} is correlated with the random unit effects, so it is biased."
    else:
        return
    if conventional:
        message += f" Its test is withheld; {conventional} gives the conventional one."
    yield Caution(message, terms, withholds_tests=bool(conventional))


def _bias_shows(fit: Fit, terms: tuple[str, ...], periods: float) -> bool:
    """Whether Nickell's bias is over half a standard error, which takes a 5% test to 8%."""
    lags = list(terms)
    return fit.family == "gaussian" and (1 + fit.coef[lags].sum()) / periods > fit.se[lags].min() / 2


def _is_unit(model: BoundModel, variables: tuple[int, ...]) -> bool:
    """A unit of several columns is named by them, joined with ^."""
    names, unit = model.source_names(variables), str(model.source.unit)
    return names == [unit] or sorted(names) == sorted(unit.split("^"))


def _nuisance(fit: Fit) -> set[str]:
    groups = fit.term_groups
    return {name for term in fit.nuisance_terms for name in groups.get(term, ())}

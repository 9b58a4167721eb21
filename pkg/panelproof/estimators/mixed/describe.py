"""A mixed model in words: its cautions, and its sentences for a methods paragraph."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from panelproof.engines.python.design import fill_columns
from panelproof.engines.python.sample import Sample
from panelproof.errors import counted, joined, listing
from panelproof.estimators.common.cautions import few_clusters, lagged_outcome, without_tests
from panelproof.estimators.mixed.degrees_of_freedom import mostly_between
from panelproof.estimators.mixed.inference import describe_excess
from panelproof.estimators.mixed.records import is_overdispersed
from panelproof.results.cautions import Caution

if TYPE_CHECKING:
    from panelproof.estimators.mixed.fit import GlmmFit

WORKS: dict[str, str] = {
    "Kenward and Roger 1997": "Kenward MG, Roger JH (1997). Small sample inference for fixed effects from "
    "restricted maximum likelihood. Biometrics, 53(3), 983-997.",
    "Satterthwaite 1946": "Satterthwaite FE (1946). An approximate distribution of estimates of variance "
    "components. Biometrics Bulletin, 2(6), 110-114.",
}
_CITED = {"satterthwaite": "Satterthwaite 1946", "kenward-roger": "Kenward and Roger 1997"}
_FEW_GROUPS = 30
_WORTH_SAYING = 0.005  # in the log-likelihood
# The ICC of a standard deviation of 7 on the logit scale.
_ALL_BUT_SEPARATED = 0.94


def cautions(fit: "GlmmFit") -> Iterator[Caution]:
    if maxima := f"{_describe_maxima(fit)} {_describe_unaided(fit)}".strip():
        yield Caution(maxima, is_warned=_has_rival_maximum(fit))
    if fit.singular:
        terms = zip(fit.model.random_effects, fit.estimate.components, strict=True)
        groups = dict.fromkeys(block.grouping.label for block, component in terms if component.singular)
        yield Caution(
            f"The fit is singular: a variance of {listing(groups)} is zero, or a correlation is 1 or -1. "
            "The estimates are valid, and simpler random effects fit as well.",
            is_warned=True,
        )
    if fit.family == "negative_binomial" and np.isinf(fit.size):
        yield Caution(
            "The counts are not overdispersed, so the size is infinite and this is the Poisson fit.",
            is_warned=True,
        )
    is_unchecked = fit.family == "binomial" and fit.nagq == 1 and not fit.nagq_auto
    if is_unchecked and fit.icc > _ALL_BUT_SEPARATED:
        yield Caution(
            "The random effects all but separate the outcome, and there the Laplace approximation fails. "
            "Leave out nagq, or use gee.",
            failure="approximation failed",
            is_warned=True,
        )
    if not fit.converged:
        yield Caution(
            f"The quadrature did not converge: at {counted(fit.nagq, 'point')} the estimates were not seen to have "
            "stopped moving. The random effects are too large or too many for these groups. Simplify them, or use "
            "gee, which does not depend on them.",
            failure="not converged",
            is_warned=True,
        )
    if fit.reml:
        yield Caution(
            "A REML likelihood, with its AIC and BIC, compares only models that have the same fixed terms. "
            "To compare others, fit them with reml=False.",
            statistics=("REML log-likelihood", "AIC", "BIC"),
        )
    if clustered := fit.estimate.clustered:
        yield from without_tests(fit, np.flatnonzero(clustered.alone).tolist(), clustered.alone, "cluster")
    if fit.inference.vcov == "model" and is_overdispersed(fit.model, fit.family, fit.estimate):
        remedy = "family='negative_binomial'" if fit.family == "poisson" else "a random effect for each row"
        yield Caution(
            f"The outcome is overdispersed, so these standard errors are too small. "
            f"Leave vcov out, or use {remedy} or gee."
        )
    if fit.inference.vcov == "model" and (excess := fit.estimate.excess):
        why = describe_excess(fit.model, excess, fit.inference.cluster_term)
        yield Caution(
            f"These model-based errors may be too small: {why}. Leave out df= for clustered errors."
        )
    if is_unchecked and not fit._has_counts:
        yield Caution(
            "The Laplace approximation is biased where a binary outcome has few rows in each group."
        )
    if any(count < _FEW_GROUPS for count in fit.n_groups.values()):
        yield from few_clusters(fit, _rests_on_few_groups(fit) & _ignores_few_groups(fit))
    yield from lagged_outcome(fit, "" if fit.inference.df == "z" else "df='z'")


def _ignores_few_groups(fit: "GlmmFit") -> np.ndarray:
    """Whether each coefficient's degrees of freedom are more than the groups, without allowing for them."""
    return (fit.df.to_numpy() > min(fit.n_groups.values())) & (fit.inference.df not in _CITED)


def _rests_on_few_groups(fit: "GlmmFit") -> np.ndarray:
    """Whether each coefficient has a random slope over few groups, or varies mostly between them."""
    sample = Sample(fit.model, fit.used)
    columns = fill_columns(sample, list(fit.keys))
    found = np.zeros(len(fit.keys), dtype=bool)
    for block, random in zip(fit.model.random_effects, fit.random_keys, strict=True):
        groups = sample.groups(block.grouping)
        if groups.n < _FEW_GROUPS:
            found |= mostly_between(columns, groups)
            found |= [key in random for key in fit.keys]
    return found


def fitting_sentences(fit: "GlmmFit") -> Iterator[str]:
    how = "restricted maximum likelihood" if fit.reml else "maximum likelihood"
    if fit.nagq > 1:
        how += f", with adaptive Gauss-Hermite quadrature on {fit.nagq} points"
        if fit.off_grid:
            how += f" and, for {joined(fit.off_grid)}, the Laplace approximation"
    elif fit.family != "gaussian":
        how += ", with the Laplace approximation"
    groups = joined(f"{count:,} groups of {label}" for label, count in fit.n_groups.items())
    yield f"It was fitted to {groups} by {how}."
    if work := _CITED.get(fit.inference.df):
        yield f"Tests allow for the uncertainty of the variances ({work})."
    if len(fit.maxima) > 1:
        yield f"The likelihood has {len(fit.maxima)} local maxima, and we report the highest."


def _distances(fit: "GlmmFit") -> np.ndarray:
    """Lower maxima x coefficients, in standard errors."""
    return np.abs(fit.maxima.to_numpy()[1:] - fit.coef.to_numpy()) / fit.se.to_numpy()


def _has_rival_maximum(fit: "GlmmFit") -> bool:
    """Whether a coefficient is over a standard error away at another maximum."""
    return bool((_distances(fit) > 1).any())


def _describe_maxima(fit: "GlmmFit") -> str:
    if not fit.estimate.lower_maxima:
        return ""
    maxima, distances = fit.maxima, _distances(fit)
    opening = f"The likelihood has {len(maxima)} maxima, and this is the highest (see fit.maxima)."
    if not _has_rival_maximum(fit):
        return f"{opening} Their coefficients are within a standard error of each other."
    # A slope says more than the intercept, which moves with it.
    rival_slopes = np.where((distances > 1) & [bool(key) for key in fit.keys], distances, 0)
    telling = rival_slopes if rival_slopes.any() else distances
    row, column = np.unravel_index(telling.argmax(), telling.shape)
    return (
        f"{opening} At one that is {fit.loglik - maxima.index[row + 1]:.3g} lower in log-likelihood, "
        f"{maxima.columns[column]} is {maxima.iloc[row + 1, column]:.4g} in place of {fit.coef.iloc[column]:.4g}. "
        "That usually means that the effects within and between groups differ, while this model takes them to be "
        "equal. Use fixed effects (feols or fepois), or add each regressor's group mean (the Mundlak terms)."
    )


def _describe_unaided(fit: "GlmmFit") -> str:
    reached = fit.estimate.unaided_loglik
    if reached is None or reached > fit.loglik - _WORTH_SAYING:
        return ""
    call = "plain lmer" if fit.family == "gaussian" else "glmer with nAGQ = 0, once polished,"
    if np.isinf(reached):
        return f"From its own start, {call} reaches no maximum, so R began elsewhere."
    return f"From its own start, {call} stops {fit.loglik - reached:.3g} lower in log-likelihood."

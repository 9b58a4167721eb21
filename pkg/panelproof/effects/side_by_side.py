"""Posteriors, mixed models, GEE and fixed effects in one table and one plot, with what each estimates."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.errors import OptionError, joined, listing
from panelproof.report.coefficients import coefplot
from panelproof.report.terms import Fits, Names, choose_terms, named_fits
from panelproof.results.fit import Fit
from panelproof.results.summary import Summarised, Summary, format_number, lay_out

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WITHIN, SPECIFIC, AVERAGED = "within", "subject-specific", "population-averaged"
_SCALES = {"identity": "mean of {}", "log": "log of the mean of {}", "logit": "log odds of {}"}
_AS_FACTOR = ("{}", "factor({})", "C({})", "as.factor({})", "i({})")
_INTERVALS = {
    "credible": "A credible interval holds the coefficient with that probability, given the model and its priors.",
    "model-based": "A model-based confidence interval needs the model's variance and correlation to be right.",
    "robust": "A robust interval does not rely on the model's variance, and is wider where that is too small.",
}
# Zeger, Liang and Albert (1988): a logit slope averaged over N(0, s²) shrinks by sqrt(1 + this * s²).
_LOGIT_ATTENUATION = (16 * np.sqrt(3) / (15 * np.pi)) ** 2


@dataclass(frozen=True, eq=False, repr=False)
class SideBySide(Summarised):
    """A comparison, and no check that the fits agree: `notes` says where they need not."""

    fits: dict[str, Fit]
    estimates: pd.DataFrame  # `model` and the columns of tidy(), for the terms shown
    about: pd.DataFrame  # for each model: estimand, scale, interval and nobs
    notes: tuple[str, ...]
    level: float
    exponentiate: bool

    @property
    def table(self) -> pd.DataFrame:
        """Text, with a column for each model: each estimate over its interval, then what the model estimates."""
        rows, labels = [], []
        for term, own in self.estimates.groupby("term", sort=False):
            cells = own.set_index("model")[["estimate", "conf_low", "conf_high"]].map(format_number)
            rows += [cells["estimate"], "[" + cells["conf_low"] + ", " + cells["conf_high"] + "]"]
            labels += [term, ""]
        rows += [self.about["estimand"], self.about["interval"], self.about["nobs"].map("{:,}".format)]
        labels += ["Effect", f"{100 * self.level:g}% interval", "Observations"]
        return pd.DataFrame([row.reindex(self.about.index).fillna("") for row in rows], index=labels)

    def plot(self) -> "Figure":
        """Each coefficient with its interval. The legend says what each model estimates."""
        scales = self.about["scale"]
        names = (
            self.about.index + ": " + self.about["estimand"] + (", " + scales if scales.nunique() > 1 else "")
        )
        terms = self.estimates["term"].unique().tolist()
        fits = list(self.fits.values())
        return coefplot(fits, names=list(names), keep=terms, level=self.level, exponentiate=self.exponentiate)

    def summary(self) -> Summary:
        facts = {name: f"{fit.title}: {fit.formula}" for name, fit in self.fits.items()}
        title = "Side by side, exponentiated" if self.exponentiate else "Side by side"
        return lay_out(title, self.table, facts, self.notes)


def side_by_side(
    fits: Fits,
    *,
    names: Names = None,
    keep: Names = None,
    drop: Names = None,
    level: float = 0.95,
    exponentiate: bool = False,
) -> SideBySide:
    """Any mix of posteriors and fits in one table and one plot, with notes on where they estimate different things.

    Args:
        fits: A list of results of bayes, glmm, gee, feols, fepois or lsdv, or a mapping from names to them.
        names: The models' names. By default, their kinds.
        keep: The coefficients, terms or columns to show, in order. By default all but the intercept.
        drop: Those to leave out.
        level: The level of the confidence and credible intervals.
        exponentiate: Show rate or odds ratios.
    """
    given = named_fits(fits, names)
    named = {name: fit for name, fit in given.items() if isinstance(fit, Fit)}
    if len(named) < len(given):
        raise OptionError(
            "side_by_side compares fitted models. For other estimates, use pp.table or pp.coefplot."
        )
    if names is None and not isinstance(fits, Mapping):
        kinds = [_kind(fit) for fit in named.values()]
        repeats = Counter(kinds)
        named = {
            f"{kind} {number}" if repeats[kind] > 1 else kind: fit
            for kind, (number, fit) in zip(kinds, named.items(), strict=True)
        }
    if not (terms := choose_terms(list(named.values()), keep, drop, intercept=False)):
        raise OptionError(
            "There is no coefficient to compare. The intercept is shown only if keep= names it."
        )
    tidy = pd.concat({name: fit.tidy(level, exponentiate) for name, fit in named.items()}, names=["model"])
    tidy = tidy[tidy["term"].isin(terms)].reset_index("model")
    estimates = tidy.iloc[np.argsort(pd.Index(terms).get_indexer(tidy["term"]), kind="stable")]
    about = pd.DataFrame(
        [(_estimand(fit), _scale(fit), fit.interval_kind, fit.nobs) for fit in named.values()],
        index=pd.Index(named, name="model"),
        columns=["estimand", "scale", "interval", "nobs"],
    )
    notes = (*_cautions(named, terms), *_estimand_notes(named, about), *_design_notes(named, about, terms))
    return SideBySide(named, estimates.reset_index(drop=True), about, notes, level, exponentiate)


def _kind(fit: Fit) -> str:
    if fit.short_name:
        return fit.short_name
    return "Fixed effects" if _within(fit) else "Pooled"


def _dummy_groupings(fit: Fit) -> list[str]:
    """The unit and period factors that a model holds as dummies, which act as fixed effects."""
    model, source = fit.model, fit.model.source
    alone = [model.variables[term[0]] for term in model.regressors.terms if len(term) == 1]
    factors = [variable.label for variable in alone if variable.levels is not None]
    own = {
        spelling.format(name): name for name in (source.unit, source.time) for spelling in _AS_FACTOR if name
    }
    return [own[label] for label in factors if label in own]


def _within(fit: Fit) -> list[str]:
    """The groupings whose differences a fit ignores. Period effects alone leave those between units in."""
    labels = [grouping.label for grouping in fit.model.fixed_effects] + _dummy_groupings(fit)
    labels = labels or list(fit.effect_dummies)
    return labels if set(labels) - {fit.model.source.time} else []


def _estimand(fit: Fit) -> str:
    if _within(fit):
        return WITHIN
    return SPECIFIC if fit.model.random_effects else AVERAGED


def _scale(fit: Fit) -> str:
    outcome = fit.model.variables[fit.model.response].label
    return _SCALES.get(fit.link, fit.link + " of the mean of {}").format(outcome)


def _cautions(fits: dict[str, Fit], terms: list[str]) -> Iterator[str]:
    for name, fit in fits.items():
        if fit.failures:
            yield f"{name}: {'; '.join(fit.failures).upper()}. Read its own summary before using these numbers."
        yield from (f"{name}: {caution}" for caution in fit.cautions_about(terms) if not caution.is_failure)


def _estimand_notes(fits: dict[str, Fit], about: pd.DataFrame) -> Iterator[str]:
    if about["scale"].nunique() > 1:
        scales = [f"the {scale} ({joined(own.index)})" for scale, own in about.groupby("scale", sort=False)]
        yield f"These coefficients are on different scales, so their sizes do not compare: {'; '.join(scales)}."
    within, specific, averaged = (
        list(about.index[about["estimand"] == kind]) for kind in (WITHIN, SPECIFIC, AVERAGED)
    )
    if within and (specific or averaged):
        ways = joined(dict.fromkeys(label for name in within for label in _within(fits[name])))
        yield (
            f"With effects for {ways}, a within estimate ({joined(within)}) uses only changes inside groups, so "
            f"what is constant in a group causes no bias. The rest ({joined(specific + averaged)}) also use "
            "differences between groups, and assume that the groups' effects are unrelated to the regressors. "
            "A gap points to that assumption: test it with mundlak() on a feols fit."
        )
    for _, alike in about.groupby("scale", sort=False):
        given, others = ([name for name in names if name in alike.index] for names in (specific, averaged))
        if given and others:
            reasons = dict.fromkeys(_conditional_against_marginal(fits[name]) for name in given)
            sizes = [f"{size} in {name}" for name in given if (size := _size_of_gap(fits[name]))]
            yield (
                f"A subject-specific effect ({joined(given)}) compares a subject with itself, and a "
                f"population-averaged one ({joined(others)}) compares the means of populations. {' '.join(reasons)}"
                + (f" Expect {'; '.join(sizes)}." if sizes else "")
            )
    if about["interval"].nunique() > 1:
        yield " ".join(_INTERVALS[kind] for kind in about["interval"].unique())


def _conditional_against_marginal(fit: Fit) -> str:
    if fit.link == "identity":
        return "Under the identity link those are the same quantity, from rows weighted differently."
    if fit.link == "logit":
        return "Under the logit link the population's slopes are nearer zero."
    if any(block.effects.terms for block in fit.model.random_effects):
        return "Under the log link they differ in the intercept, and in each term that has a random slope."
    return "Under the log link, if the random intercepts are as assumed, only the intercept differs."


def _size_of_gap(fit: Any) -> str:
    if fit.link == "identity" or any(block.effects.terms for block in fit.model.random_effects):
        return ""
    variance = np.sum(np.square(np.asarray(fit.re_sd)))
    if fit.link == "logit":
        return f"slopes about {1 / np.sqrt(1 + _LOGIT_ATTENUATION * variance):.2f} times those"
    return f"an intercept {variance / 2:.3g} above that"


def _design_notes(fits: dict[str, Fit], about: pd.DataFrame, terms: list[str]) -> Iterator[str]:
    for name, fit in fits.items():
        if lost := [term for term in terms if term in fit.collinear]:
            yield f"{name} cannot estimate {listing(lost)}: collinear with its effects or its other terms."
        if fit.model.endogenous:
            yield f"{name} uses instruments, so it estimates the effect of only the variation that they cause."
    adjusted = {name: _regressors(fit) for name, fit in fits.items()}
    everything = list(dict.fromkeys(term for own in adjusted.values() for term in own))
    gaps = {name: [term for term in everything if term not in own] for name, own in adjusted.items()}
    if lacking := [f"{name} lacks {listing(gap)}" for name, gap in gaps.items() if gap]:
        yield f"The models hold different things fixed: {'; '.join(lacking)}."
    for what, of_fit in {
        "families, and so the weight of each row,": lambda fit: fit.family,
        "offsets": lambda fit: " + ".join(sorted(fit.model.variables[v].label for v in fit.model.offsets)),
        "weights": lambda fit: fit.model.options["weights"],
    }.items():
        if len(set((found := {name: of_fit(fit) or "none" for name, fit in fits.items()}).values())) > 1:
            yield f"The {what} differ: {'; '.join(f'{name}, {own}' for name, own in found.items())}."
    if about["nobs"].nunique() > 1:
        dropped = [
            f"{name} dropped {', '.join(f'{count:,} {why}' for why, count in fit.dropped.items())}"
            for name, fit in fits.items()
            if fit.dropped
        ]
        yield f"The models were fitted on different rows{': ' if dropped else ''}{'; '.join(dropped)}."


def _regressors(fit: Fit) -> list[str]:
    """The formula's terms, with period effects under one name however they enter."""
    model, time = fit.model, fit.model.source.time
    terms = [*model.regressors.terms, *(model.endogenous.terms if model.endogenous else ())]
    labels = [":".join(sorted(model.variables[v].label for v in term)) for term in terms]
    groupings = [*model.fixed_effects, *(block.grouping for block in model.random_effects)]
    dummies = _dummy_groupings(fit)
    as_dummies = {spelling.format(name) for name in dummies for spelling in _AS_FACTOR} | set(
        fit.effect_dummies
    )
    labels = [label for label in labels if label not in as_dummies]
    if time in (*dummies, *(grouping.label for grouping in groupings)):
        labels.append(f"{time} effects")
    return labels

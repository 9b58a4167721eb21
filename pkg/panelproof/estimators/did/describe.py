"""Staggered effects in words: cautions, sentences for a methods paragraph, and the works that they cite."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from panelproof.errors import counted, joined, listing
from panelproof.estimators.did.checks import rounding_error
from panelproof.estimators.did.records import DidEstimate, DidRequest
from panelproof.results.cautions import Caution

if TYPE_CHECKING:
    from panelproof.estimators.did.fit import DidEffects

FEW = 4.5  # effective clusters

TITLES = {
    "callaway_santanna": "Callaway-Sant'Anna",
    "imputation": "Imputation",
    "sun_abraham": "Sun-Abraham",
    "twfe": "Two-way fixed effects",
}
CONTROLS = {"not_yet": "not yet treated", "never": "never treated"}
_METHODS = {
    "callaway_santanna": "comparing each cohort's change since its last untreated period with that of the units "
    "{controls}, among the units seen in both periods (Callaway and Sant'Anna 2021)",
    "imputation": "imputing untreated outcomes from unit and period effects fitted to the untreated rows "
    "(Borusyak et al. 2024); the leads come from a separate regression on those rows",
    "sun_abraham": "a regression with unit and period effects and a dummy for each cohort in each period, with "
    "the never treated as controls (Sun and Abraham 2021)",
    "twfe": "regressions with unit and period effects and dummies for treatment",
}
_ADJUSTMENTS = {
    "doubly_robust": "the doubly robust estimator",
    "weighting": "inverse probability weighting",
    "regression": "outcome regression",
}
WORKS = {
    "Borusyak et al. 2024": "Borusyak K, Jaravel X, Spiess J (2024). Revisiting event-study designs: robust and "
    "efficient estimation. The Review of Economic Studies, 91(6), 3253-3285.",
    "Callaway and Sant'Anna 2021": "Callaway B, Sant'Anna PHC (2021). Difference-in-differences with multiple "
    "time periods. Journal of Econometrics, 225(2), 200-230.",
    "Goodman-Bacon 2021": "Goodman-Bacon A (2021). Difference-in-differences with variation in treatment timing. "
    "Journal of Econometrics, 225(2), 254-277.",
    "Sant'Anna and Zhao 2020": "Sant'Anna PHC, Zhao J (2020). Doubly robust difference-in-differences "
    "estimators. Journal of Econometrics, 219(1), 101-122.",
    "Sun and Abraham 2021": "Sun L, Abraham S (2021). Estimating dynamic treatment effects in event studies with "
    "heterogeneous treatment effects. Journal of Econometrics, 225(2), 175-199.",
}


def credit(estimate: DidEstimate, request: DidRequest) -> str:
    if not estimate.package:
        return "the Python engine"
    if request.method == "twfe":
        return "fixest, with the joint covariance by panelproof's R code"
    if request.method == "imputation":
        return "fixest and panelproof's R code, beside didimputation's own ATT and effects by event time"
    return f"{estimate.package}, with the means of its cells and their covariance by panelproof's R code"


def has_no_error(effects: "DidEffects") -> np.ndarray:
    """One treated cluster against one control shows nothing of the noise, and nor does an exact fit."""
    clusters = effects.clusters
    is_exact = ~(np.diag(effects.vcov) > rounding_error(effects.design) ** 2)
    return (clusters["treated"] + clusters["control"] < 2.5).to_numpy() | is_exact


def cautions(effects: "DidEffects") -> Iterator[Caution]:
    design, terms, clusters = effects.design, effects.coef.index, effects.clusters
    yield from design.cautions
    if effects.collinear:
        message = (
            f"Dropped {listing(effects.collinear)}: collinear with the other covariates or the fixed effects."
        )
        yield Caution(message, is_warned=True)
    if len(cells := np.argwhere(effects.estimate.no_overlap)):
        rollout = design.rollout
        names = [f"{design.times[rollout.onsets[g]]} in {design.times[rollout.periods[t]]}" for g, t in cells]
        yield Caution(
            f"Left out for poor overlap: {counted(len(names), 'comparison')} of a cohort in a period "
            f"({listing(names)}), where the covariates leave it no similar controls. Use fewer covariates.",
            is_warned=True,
        )
    if effects.request.method == "twfe" and len(design.rollout.onsets) > 1:
        yield Caution(
            "Two-way fixed effects use treated units as controls, and are biased if effects change over time or "
            "differ by cohort. They are for contrast with the other methods."
        )
    untestable, fewest = effects.lacks_error, clusters.min(axis=1).to_numpy()
    if untestable.any():
        message = "The data show nothing of the noise in {terms}, so there is no standard error or test."
        yield Caution(message, tuple(terms[untestable]), withholds_tests=True)
    is_few = (fewest < FEW) & ~untestable
    if effects.request.analytic:
        if (is_lone := is_few & (fewest < 1.001)).any():
            message = (
                "The analytic error of {terms} leaves out the noise of its one treated or control cluster, so "
                "there is no test. Leave out vcov=."
            )
            yield Caution(message, tuple(terms[is_lone]), withholds_tests=True)
        if (is_few := is_few & ~is_lone).any():
            message = (
                "With under five treated or control clusters, the analytic error of {terms} is too small."
            )
            yield Caution(f"{message} Leave out vcov=.", tuple(terms[is_few]))
    elif effects.request.equal_noise:
        if is_few.any():
            message = (
                "With under five treated or control clusters, the test of {terms} assumes that they are about "
                "as noisy as the others."
            )
            yield Caution(message, tuple(terms[is_few]))
    elif (is_thin := (effects.df < 2).to_numpy() & ~untestable).any():
        message = (
            "One or two treated or control clusters carry {terms}. They show little of their own noise, so the "
            "test has under two degrees of freedom, and the interval is wide."
        )
        yield Caution(message, tuple(terms[is_thin]))


def design_sentences(effects: "DidEffects") -> Iterator[str]:
    design, request, rollout = effects.design, effects.request, effects.design.rollout
    how = _METHODS[request.method].format(controls=CONTROLS[request.control])
    yield f"We estimated the effect of treatment on {design.outcome_label} by {how}."
    covariates = (
        joined(kept) if (kept := [x for x in design.covariates if x not in effects.collinear]) else ""
    )
    if covariates and request.method == "callaway_santanna":
        yield (
            f"We adjusted for {covariates}, as measured in the earlier period of each comparison, by "
            f"{_ADJUSTMENTS[request.adjustment]} (Sant'Anna and Zhao 2020)."
        )
    elif covariates:
        yield f"The covariates were {covariates}."
    if request.method != "twfe":
        yield "Each effect, such as the average effect on the treated (ATT), is a mean over treated rows."
    if request.anticipation:
        yield f"Units may anticipate treatment by {counted(request.anticipation, 'period')}."
    if request.bin_ends:
        yield f"Event times beyond {request.first_event:g} and {request.last_event:g} were pooled into those."
    if request.balance is not None:
        yield f"Effects by event time use the cohorts that are followed to event time {request.balance}."
    if design.weights:
        yield f"Units were weighted by {design.weights}."
    reasons = "; ".join(f"{count:,} {reason}" for reason, count in design.dropped.items())
    dropped = (
        f", after dropping {counted(sum(design.dropped.values()), 'row')} ({reasons})" if reasons else ""
    )
    yield (
        f"The sample has {counted(effects.nobs, 'observation')} of {rollout.n_units:,} units{dropped}. "
        f"Treatment reaches {counted(int(rollout.bounds[-2]), 'unit')}, in {counted(len(rollout.onsets), 'cohort')}."
    )

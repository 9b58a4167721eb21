"""A linear or Poisson fit in words: its cautions, and its sentences for a methods paragraph."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from panelproof.errors import joined
from panelproof.estimators.common.cautions import few_clusters, lagged_outcome, without_tests
from panelproof.estimators.linear import instruments
from panelproof.estimators.linear.checks import natural_errors
from panelproof.estimators.linear.covariance_options import covariance_name
from panelproof.estimators.linear.records import CONVENTIONS, ENOUGH_FOR_T
from panelproof.estimators.linear.staggered import staggered_treatment
from panelproof.formula.labels import Labeller
from panelproof.results.cautions import Caution

if TYPE_CHECKING:
    from panelproof.estimators.linear.fit import LinearFit

TITLES = {"feols": "Least squares", "fepois": "Poisson regression", "lsdv": "Least squares with dummies"}
METHODS = {
    "feols": "least squares",
    "lsdv": "least squares with dummy variables",
    "fepois": "Poisson pseudo-maximum likelihood (Santos Silva and Tenreyro 2006)",
}
_COVARIANCES = {
    "iid": "assume independent errors",
    "HC0": "are robust to heteroskedasticity (White 1980), with no small-sample correction (HC0)",
    "HC1": "are robust to heteroskedasticity (HC1; MacKinnon and White 1985)",
    "HC2": "are robust to heteroskedasticity, with a correction for leverage (HC2; MacKinnon and White 1985)",
    "HC3": "are robust to heteroskedasticity, with a correction for leverage (HC3; MacKinnon and White 1985)",
    "CR0": "are {clustered}, with no small-sample correction (CR0)",
    "CR1": "are {clustered}",
    "CR2": "are {clustered}, with the bias reduction CR2{tests} (Bell and McCaffrey 2002)",
    "CR3": "are {clustered}, by the cluster jackknife CR3 (MacKinnon et al. 2023)",
    "DK": "allow for correlation across units and over time (Driscoll and Kraay 1998), {kernel}",
    "NW": "allow for correlation over time within units (Newey and West 1987), {kernel}",
}


def credit(engine: str, estimator: str, kind: str) -> str:
    """Which code made which number. The packages give the estimates and the uncorrected sandwich."""
    if engine == "python":
        return "the Python engine"
    if kind not in ("CR0", "CR1", "HC0", "HC1"):
        package = "lm" if estimator == "lsdv" else "fixest"
        return f"{package}, with the {covariance_name(kind)} covariance by panelproof's R code"
    package = "lm and sandwich" if estimator == "lsdv" else "fixest"
    if kind in ("CR0", "HC0"):
        return package
    return f"{package}, with the small-sample correction by panelproof's R code"


def cautions(fit: "LinearFit") -> Iterator[Caution]:
    if fit.details.repaired:
        yield Caution(
            "The multi-way covariance was not positive semi-definite. Its negative eigenvalues were set to zero, "
            "and a term with a negative variance got the largest of its one-way variances.",
            is_warned=True,
        )
    vanishing = ~(fit.se.to_numpy() > 1e-7 * natural_errors(fit.estimate))
    yield from without_tests(
        fit, fit.details.one_cluster, vanishing, "cluster" if fit.model.clusters else "row"
    )
    is_default = fit.request.is_default and fit.estimator in METHODS
    yield from lagged_outcome(fit, "vcov='CR1'" if is_default else "")
    yield from instruments.default_cautions(fit)


def costly_cautions(fit: "LinearFit") -> Iterator[Caution]:
    if fit.family == "gaussian" and not fit.model.endogenous:
        yield from staggered_treatment(fit)
    if fit.request.kind in ("CR0", "CR1") and fit.request.df != "effective" and fit.testable_terms:
        is_few = (fit.effective_clusters.round(5) < ENOUGH_FOR_T) & fit.coef.index.isin(fit.testable_terms)
        yield from few_clusters(fit, is_few.to_numpy())
    yield from instruments.costly_cautions(fit)


def effects_sentences(fit: "LinearFit", words: Labeller) -> Iterator[str]:
    model = fit.model
    if model.fixed_effects:
        levels = zip(model.fixed_effects, fit.estimate.effect_levels, strict=True)
        yield f"It has fixed effects for {joined(f'{words.grouping(g)} ({n:,} levels)' for g, n in levels)}."
    if model.varying_slopes:
        yield f"It absorbs separate slopes of {joined(words.varying_slopes())}."
    if dummies := fit.effect_dummies:
        yield f"It has a dummy for each level of {joined(map(words.variable, dummies.values()))} but one."
    if model.endogenous:
        stages = joined(f"{row.f:,.1f} for {row.Index}" for row in fit.first_stage.itertuples())
        yield f"The first-stage F statistic of the excluded instruments is {stages}."


def covariance_sentences(fit: "LinearFit", words: Labeller) -> Iterator[str]:
    kind, details, convention = fit.request.kind, fit.details, CONVENTIONS[fit.request.ssc]
    ways = [
        f"{words.grouping(g)} ({n:,} clusters)"
        for g, n in zip(fit.model.clusters, details.n_clusters, strict=False)
    ]
    clustered = f"clustered by {' and by '.join(ways)}" + (" (Cameron et al. 2011)" if len(ways) > 1 else "")
    kernel = f"with Bartlett's kernel up to lag {details.lag} by calendar distance"
    tests = " and Satterthwaite tests" if fit.request.is_satterthwaite else ""
    yield f"Standard errors {_COVARIANCES[kind].format(clustered=clustered, kernel=kernel, tests=tests)}."
    if fit.request.df == "effective":
        yield "A term's degrees of freedom are its effective number of clusters less one."
    rows = "n/(n-K)" if convention.factor == "none" else "(n-1)/(n-K)"
    groups = "" if convention.factor == "none" else "G/(G-1) × " if ways else "T/(T-1) × "
    if factor := {"HC1": "n/(n-K)", **dict.fromkeys(("CR1", "DK", "NW"), groups + rows)}.get(kind):
        whose = {
            "min": ", and G the smallest number of clusters",
            "each": ", and each term of the sum its own G",
        }
        count = whose.get(convention.factor, "") if len(ways) > 1 else ""
        count += f" and T = {details.n_clusters[0]:,} periods" if groups and kind in ("DK", "NW") else ""
        yield (
            f"The variance is multiplied by {factor} (the {fit.request.ssc} convention), "
            f"with K = {details.n_parameters:,} parameters{count}."
        )
    if details.repaired:
        yield (
            "That matrix was not positive semi-definite, so its negative eigenvalues were set to zero, and any "
            "term with a negative variance was given the largest of its one-way variances."
        )

"""The estimators, as study files, the command line and the audit know them. Nothing heavy is imported."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from panelproof.errors import check_choice


class Estimator(NamedTuple):
    """Its options are not listed: they are its function's keyword arguments."""

    name: str
    home: str  # the module that has a function of that name
    parts: tuple[str, ...] = ()  # those that its formula may have, named as the fields of `Spec`
    # What a study may call: methods of the class that the function is annotated to return, or public
    # functions that take the result first. Each returns a DataFrame or something `Summarised`.
    diagnostics: tuple[str, ...] = ()  # those that need no arguments
    follow_ups: tuple[str, ...] = ()  # those that need some
    bootstrap: bool = False  # whether `wild_bootstrap` takes its result
    audit: bool = False  # whether typed-in numbers can be held against its result
    implied_by: tuple[str, ...] = ()  # the parts or options that choose it on the command line

    def load(self) -> Callable[..., Any]:
        return vars(import_module(self.home))[self.name]


DEFAULT_ESTIMATOR = "feols"

_ESTIMATORS = (
    Estimator(
        "feols",
        "panelproof.estimators.linear.api",
        parts=("fixed_effects", "varying_slopes", "endogenous", "offsets"),
        diagnostics=(
            "wald",
            "r2_ladder",
            "vif",
            "lag_check",
            "mundlak",
            "influence",
            "margins",
            "diagnostics",
            "anderson_rubin",
        ),
        follow_ups=("means", "combine", "serial_correlation", "cross_dependence"),
        bootstrap=True,
        audit=True,
    ),
    Estimator(
        "fepois",
        "panelproof.estimators.linear.api",
        parts=("fixed_effects", "varying_slopes", "offsets"),
        diagnostics=("wald", "lag_check", "influence", "margins"),
        follow_ups=("means", "combine"),
        audit=True,
    ),
    Estimator(
        "feglm",
        "panelproof.estimators.feglm.api",
        parts=("fixed_effects", "varying_slopes", "offsets", "failures"),
        diagnostics=("wald", "lag_check", "influence", "margins"),
        follow_ups=("means", "combine"),
    ),
    Estimator(
        "lsdv",
        "panelproof.estimators.linear.api",
        parts=("fixed_effects", "offsets"),
        diagnostics=("wald", "lag_check", "influence", "margins"),
        follow_ups=("means", "combine"),
        bootstrap=True,
        audit=True,
    ),
    Estimator(
        "gee",
        "panelproof.estimators.gee.api",
        parts=("offsets", "failures"),
        diagnostics=("wald", "anova", "rank_terms", "margins"),
        follow_ups=("means", "combine"),
        audit=True,
        implied_by=("corstr",),
    ),
    Estimator(
        "glmm",
        "panelproof.estimators.mixed.api",
        parts=("offsets", "failures", "random_effects"),
        diagnostics=("wald", "anova", "rank_terms", "margins"),
        follow_ups=("means", "combine"),
        audit=True,
        implied_by=("random_effects",),
    ),
    Estimator(
        "random_effects",
        "panelproof.estimators.classic.api",
        diagnostics=("wald", "breusch_pagan", "serial_correlation", "cross_dependence", "margins"),
        follow_ups=("means", "combine"),
    ),
    Estimator("between", "panelproof.estimators.classic.api", diagnostics=("wald",), follow_ups=("combine",)),
    Estimator(
        "first_difference",
        "panelproof.estimators.classic.api",
        diagnostics=("wald", "serial_correlation", "cross_dependence"),
        follow_ups=("combine",),
    ),
    Estimator(
        "gmm",
        "panelproof.estimators.gmm.api",
        diagnostics=("wald", "specification_tests"),
        follow_ups=("ar", "combine"),
    ),
    Estimator(
        "bayes",
        "panelproof.estimators.bayes.api",
        parts=("offsets", "failures", "random_effects"),
        diagnostics=("margins",),
        follow_ups=("means", "combine"),
    ),
    Estimator(
        "did",
        "panelproof.estimators.did.api",
        diagnostics=("by", "pretrends"),
        implied_by=("treated", "cohort"),
    ),
    Estimator("bacon", "panelproof.estimators.did.bacon", diagnostics=("by_kind",)),
)
ESTIMATORS = {estimator.name: estimator for estimator in _ESTIMATORS}


def find_estimator(name: object) -> Estimator:
    return ESTIMATORS[check_choice("estimator", name, ESTIMATORS)]


def names_where(allows: Callable[[Estimator], bool]) -> list[str]:
    return [name for name, estimator in ESTIMATORS.items() if allows(estimator)]

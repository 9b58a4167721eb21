"""The wild cluster bootstrap."""

import numbers
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from panelproof.errors import (
    EstimationError,
    LimitError,
    OptionError,
    UnsupportedError,
    check_choice,
    check_level,
    listing,
)
from panelproof.estimators.linear.bootstrap_checks import compare_bootstraps
from panelproof.estimators.linear.bootstrap_records import VARIANTS, BootstrapRequest
from panelproof.estimators.linear.bootstrap_results import Bootstrap, Bootstraps
from panelproof.estimators.linear.draws import WEIGHTS, Draws
from panelproof.estimators.linear.wald_bootstrap import WaldBootstrap
from panelproof.formula.model import INTERCEPT
from panelproof.results.estimates import Estimates
from panelproof.results.verification import Provenance

if TYPE_CHECKING:
    from panelproof.estimators.linear.fit import LinearFit

MAX_REPS = 10**8


def wild_bootstrap(
    fit: "LinearFit",
    term: str | Sequence[str] | None = None,
    *,
    reps: int = 9999,
    seed: int | None = 0,
    null: float = 0,
    impose_null: bool = True,
    weights: str = "rademacher",
    variant: str = "11",
    level: float = 0.95,
    conf_int: bool = True,
    joint: bool = False,
    use_fwildclusterboot: bool = True,
) -> Any:
    """A p-value, and the interval of the nulls that it does not reject.

    The fit gives the engine, the clusters, the weights and the fixed effects. One restriction gives a
    `Bootstrap`; a list, or no `term`, gives `Bootstraps`, whose `p_value` is a Series.

    Args:
        fit: A clustered `feols` or `lsdv` fit, with or without instruments.
            With several ways, weights are drawn for the one with fewest.
        term: A term, a linear restriction such as "a - 2 * b = 1", or a list of them. By default, every term
            that has a valid test.
        reps: The number of draws. If there are no more possible draws than this, each is used once.
        seed: Fixes the draws. None takes a fresh one, which the result records.
        null: The term's value under the null hypothesis.
        impose_null: Restricted (WCR) if true, unrestricted (WCU) if not.
        weights: "rademacher", "webb" or "mammen".
        variant: "11", "13", "31" or "33". A 3 in first place jackknifes the residuals that are resampled,
            and in second place the standard error.
        level: The interval's confidence level.
        conf_int: False computes the p-value alone.
        joint: Test the restrictions together, by their Wald statistic. It gives a `JointBootstrap`, which has no
            interval. With no `term`, the hypothesis is that of `fit.wald()`.
        use_fwildclusterboot: False keeps the R engine from calling that package where it is installed.
    """
    _check_fit(fit)
    grouping = fit.fewest_clusters()
    variant, weights, reps, seed = check_options(variant, weights, reps, seed, null, level)
    if variant != "11" and len(fit.model.clusters) > 1:
        raise OptionError(f'Variant {variant} is one-way. Use variant="11" with multi-way clusters.')
    draws = Draws(weights, min(fit.details.n_clusters), reps, seed)
    testable = fit.testable_terms
    if joint and term is None:
        nuisance = {INTERCEPT, *fit.nuisance_terms}
        term = [name for group, names in fit.term_groups.items() if group not in nuisance for name in names]
    matrix, values, labels = fit.restrictions((testable or list(fit.coef.index)) if term is None else term)
    if len(withheld := fit.coef.index[matrix.any(axis=0) & ~fit.coef.index.isin(testable)]):
        raise EstimationError(
            f"There is no valid test of {listing(withheld)}, as the cautions say, and the bootstrap gives none either."
        )
    if null and values.any():
        raise OptionError("The null is given twice, in the restriction and in null=. Give it once.")
    alpha = round(1 - level, 15) if conf_int else None

    if joint:
        return WaldBootstrap(fit, draws, bool(impose_null), variant).joint(
            matrix, values + float(null), labels
        )
    instrumented = WaldBootstrap(fit, draws, bool(impose_null), variant) if fit.model.endogenous else None

    def run(contrast: np.ndarray, value: float, label: str) -> Bootstrap:
        estimate = float(contrast @ fit.coef.to_numpy())
        request = BootstrapRequest(
            contrast,
            estimate - value,
            bool(impose_null),
            variant,
            alpha,
            fit.request.ssc,
            draws,
            bool(use_fwildclusterboot),
        )
        if instrumented:
            other, (answer, verification) = None, instrumented.single(contrast, request.distance, alpha)
        else:
            answer, other, verification = fit.ask(
                lambda on: on.bootstrap(request), partial(compare_bootstraps, request)
            )
        versions = (answer.versions or {}) | ((other and other.versions) or {})
        low, high = estimate - answer.se * answer.bounds[::-1] if conf_int else (np.nan, np.nan)
        nulls = pd.Index(estimate - answer.se * answer.curve[::-1, 0], name="null")
        return Bootstrap(
            term=label.removesuffix(f"= {value:g}").strip(),
            estimate=estimate,
            null=value,
            std_error=answer.se,
            p_value=answer.p_value,
            conf_int=(float(low), float(high)),
            level=level,
            curve=pd.Series(answer.curve[::-1, 1], index=nulls, name="p_value"),
            impose_null=bool(impose_null),
            variant=variant,
            draws=draws,
            cluster=grouping.label,
            is_instrumented=bool(instrumented),
            verification=verification,
            provenance=Provenance(fit.engine, answer.implementation, versions),
        )

    results = tuple(map(run, matrix, (values + float(null)).tolist(), labels))
    return results[0] if isinstance(term, str) and len(results) == 1 else Bootstraps(results)


def _check_fit(fit: object) -> None:
    if not (isinstance(fit, Estimates) and fit.can_bootstrap):
        raise UnsupportedError(
            "The wild cluster bootstrap is for feols and lsdv fits. "
            "With few clusters in other models, use a jackknife or bias-corrected covariance."
        )


def check_options(
    variant: Any, weights: Any, reps: Any, seed: Any, null: Any, level: Any
) -> tuple[str, str, int, int]:
    """What can be checked without a fit. Returns the first four in their plain form."""
    check_level(level)
    if not isinstance(null, numbers.Real) or not np.isfinite(float(null)):
        raise OptionError(f"null={null!r} must be a finite number.")
    if not isinstance(reps, int | np.integer) or reps < 1:
        raise OptionError(f"reps={reps!r} must be a positive whole number, such as 9999.")
    if reps > MAX_REPS:
        raise LimitError(f"reps={reps:,} is past the limit of {MAX_REPS:,} draws.")
    seed = np.random.default_rng().integers(2**31) if seed is None else seed
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise OptionError(f"seed={seed!r} must be a whole number, zero or more.")
    return (
        check_choice("variant", variant, VARIANTS),
        check_choice("weights", weights, WEIGHTS),
        int(reps),
        int(seed),
    )

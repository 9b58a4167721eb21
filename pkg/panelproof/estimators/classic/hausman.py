"""Hausman's test of random against fixed effects."""

import numpy as np

from panelproof.errors import EstimationError, OptionError, UnsupportedError, listing
from panelproof.estimators.classic.fit import RandomEffectsFit, fit_classic
from panelproof.estimators.classic.mundlak import with_unit_means
from panelproof.estimators.common.outcome_lags import outcome_lags
from panelproof.estimators.linear.fit import LinearFit
from panelproof.estimators.linear.specification import SpecificationTest, together
from panelproof.formula.binding import with_clusters

_NULL = "the unit effects are uncorrelated with the regressors, so that random effects are consistent"


def hausman(fixed: LinearFit, random: RandomEffectsFit, *, robust: bool = True) -> SpecificationTest:
    """Whether random effects would do. A small p-value rejects them in favour of fixed effects.

    Args:
        fixed: A `feols` fit with unit effects.
        random: The same model on the same panel, from `random_effects`.
        robust: Test the regressors' unit means, added to the random-effects model, under its clustered
            covariance. False gives Hausman's original contrast, which needs independent errors of one variance.
    """
    if not (isinstance(fixed, LinearFit) and isinstance(random, RandomEffectsFit)):
        raise OptionError("hausman takes a fit from feols and then one from random_effects, in that order.")
    if fixed.estimator != "feols" or fixed.model.endogenous or fixed.coef.empty:
        raise OptionError("hausman takes a feols fit with a regressor and without instruments.")
    if random.mundlak_terms:
        raise OptionError(
            "hausman takes random effects without mundlak=True. With it, use wald on the means."
        )
    if lags := outcome_lags(random):
        raise UnsupportedError(f"With the lagged outcome {listing(lags)} both fits are biased. Use pp.gmm.")
    model, means = with_unit_means(random.model)
    request = random.request
    if not model.clusters:
        model, request = with_clusters(model, model.source.unit), request._replace(vcov=None)
    augmented = fit_classic(model, request, random.engine, robust and bool(random.verification.checks))
    # With the means, random effects have the within slopes. That shows the two fits to be of one model.
    gaps = (augmented.coef.reindex(fixed.coef.index) - fixed.coef).abs()
    if not (gaps <= 1e-5 * fixed.se.fillna(0) + 1e-7 * fixed.coef.abs()).all():
        raise OptionError(
            "The two fits are not of one model. They need the same rows, outcome and regressors, no weights, "
            "and unit effects in the first. If it has year effects too, give the second factor(year)."
        )
    terms = [term for term in fixed.coef.index if term in means]
    if not terms:
        raise EstimationError("No regressor varies both within and between units, so the two fits agree.")
    tested = [means[term] for term in terms]
    if not robust:
        original = _original(fixed.with_vcov("iid"), random.with_vcov("iid"), terms)
        _refuse_overstated(original.p_value, augmented.with_vcov("iid").wald(tested).p_value)
        return original
    test = augmented.wald(tested)
    return SpecificationTest(
        title="Hausman test, in its robust form",
        null=_NULL,
        statistic=test.statistic,
        df=(test.df_numerator, test.df_denominator),
        covariance=test.covariance,
        cautions=test.cautions,
        verification=augmented.verification,
    )


def _original(fixed: LinearFit, random: RandomEffectsFit, terms: list[str]) -> SpecificationTest:
    errors = fixed.se[terms].to_numpy()
    contrast = (fixed.coef[terms] - random.coef[terms]).to_numpy() / errors
    variance = (fixed.vcov.loc[terms, terms] - random.vcov.loc[terms, terms]) / np.outer(errors, errors)
    statistic = float(contrast @ np.linalg.solve(variance, contrast))
    if statistic < 0:
        raise EstimationError(
            f"Hausman's original statistic is negative here ({statistic:.3g}), since the difference of the two "
            "covariances is not positive definite. Use robust=True."
        )
    return SpecificationTest(
        title="Hausman test, in its original form",
        null=_NULL,
        statistic=statistic,
        df=len(terms),
        covariance="iid",
        verification=together(fixed.verification, random.verification),
    )


def _refuse_overstated(original: float, by_regression: float) -> None:
    """The F test of the unit means makes the same assumptions, and holds its size with few units too."""
    if original < 0.1 and by_regression > max(0.01, 1.5 * original):
        raise EstimationError(
            "Hausman's original contrast overstates the evidence here, since the difference of the two covariances "
            f"is nearly singular. The regression form of the same test gives p = {by_regression:.3g}. Use robust=True."
        )

"""Checking a fit that was made elsewhere."""

import inspect
from typing import Any

from panelproof.auditing import from_linearmodels, from_pyfixest, from_statsmodels
from panelproof.auditing.arrays import unsupported, unsupported_version
from panelproof.auditing.linear import Engine
from panelproof.auditing.typed import Typed, audit_typed
from panelproof.auditing.verdict import Audit, without_estimate
from panelproof.errors import EstimationError, OptionError, check_choice, listing
from panelproof.estimators.common.checking import check_engine
from panelproof.formula.binding import Clusters
from panelproof.registry import DEFAULT_ESTIMATOR, ESTIMATORS, names_where
from panelproof.results.fit import Fit

_PACKAGES = {"statsmodels": from_statsmodels, "linearmodels": from_linearmodels, "pyfixest": from_pyfixest}


def audit(
    result: Any = None,
    data: Any = None,
    *,
    formula: str | None = None,
    coef: Typed | None = None,
    se: Typed | None = None,
    p: Typed | None = None,
    nobs: int | None = None,
    decimals: int | None = None,
    convention: str | None = None,
    estimator: str | None = None,
    cluster: Clusters = None,
    weights: Any = None,
    vcov: str | None = None,
    lag: int | None = None,
    engine: str = "r",
    verify: bool = True,
) -> Audit:
    """Refit a result from elsewhere in R, and say whether its numbers hold and why any differ.

    A result object is refitted from its own arrays, and only the convention that its settings declare is
    tried. Typed-in numbers are held against a short list of programs' defaults, one of which must
    reproduce them all.

    Args:
        result: A result of statsmodels (OLS, WLS, GEE, MixedLM), linearmodels or pyfixest. With typed-in
            numbers: their formula, or a panelproof fit of their model.
        data: The `Panel` or frame that the formula is fitted to.
        formula: The formula, if it is not given first.
        coef: The typed-in estimates, by term. Text such as "0.130" keeps its last zero, which a float loses.
        se: Their standard errors.
        p: Their p-values, if known. "<0.001" is understood.
        nobs: The number of observations, if known.
        decimals: The decimals that the numbers had in print, for those given as floats.
        convention: The one program to hold typed-in numbers to, such as "xtreg" or "reghdfe".
        estimator: The name of the one that fits the formula, "feols" by default. For options other than
            those below, fit the model first and give the fit.
        cluster: As in `feols`, as are `weights`, `vcov` and `lag`.
        engine: "r" or "python": which makes the refit.
        verify: Whether the other engine checks the refit.
    """
    engine = check_engine(engine, verify)
    fitting = {"cluster": cluster, "weights": weights, "vcov": vcov, "lag": lag}
    modelling = {"formula": formula, "data": data, "estimator": estimator, **fitting}
    typed = {"coef": coef, "se": se, "p": p, "nobs": nobs, "decimals": decimals, "convention": convention}
    audited = names_where(lambda each: each.audit)
    if result is None or isinstance(result, str):
        if (result is None) == (formula is None) or data is None or coef is None or se is None:
            raise OptionError("Give a result to audit, or typed-in coef= and se= with one formula and data=.")
        name = check_choice("estimator", estimator or DEFAULT_ESTIMATOR, audited)
        fitter = ESTIMATORS[name].load()
        fitting = {option: value for option, value in fitting.items() if value is not None}
        if unknown := [option for option in fitting if option not in inspect.signature(fitter).parameters]:
            raise OptionError(f"{name} takes no {unknown[0]}=. Leave it out, or choose another estimator.")
        try:
            result = fitter(result or formula, data, **fitting, engine=engine, verify=verify)
        except EstimationError as error:
            return without_estimate("the typed-in numbers", str(error))
    elif isinstance(result, Fit):
        _refuse_unused(modelling)
        if coef is None or se is None or result.estimator not in audited:
            raise OptionError(
                "A panelproof fit has its own .verification. To hold typed-in numbers against "
                f"a fit by {listing(audited)}, give coef= and se=."
            )
    else:
        package = type(result).__module__.partition(".")[0]
        if package not in _PACKAGES:
            raise unsupported(f"a {type(result).__name__}")
        _refuse_unused(modelling | typed)
        try:
            return _PACKAGES[package].audit_result(result, Engine(engine, verify))
        except EstimationError as error:
            return without_estimate(f"a {package} result", str(error))
        except AttributeError as error:
            # These packages keep their arrays and settings in private attributes, which any release may rename.
            if type(error.obj).__module__.partition(".")[0] != package:
                raise
            raise unsupported_version(package, str(error.name)) from error
    return audit_typed(result, (coef, se, p), nobs, decimals, convention)


def _refuse_unused(options: dict[str, Any]) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise OptionError(
            f"A result brings its own model and data, so {listing(given)} would be ignored. Leave it out."
        )

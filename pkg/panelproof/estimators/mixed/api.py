"""Linear and generalised linear mixed models: effects for a given subject."""

import numbers
from functools import partial
from typing import Any

import numpy as np

from panelproof.errors import FormulaError, OptionError
from panelproof.estimators.common.binary_outcome import with_binary_outcome
from panelproof.estimators.common.checking import check_engine
from panelproof.estimators.common.glm_fit import SelectedFormula, choose_family, common_fields
from panelproof.estimators.common.records import has_one_intercept
from panelproof.estimators.mixed.engines import run_mixed
from panelproof.estimators.mixed.fit import GlmmFit
from panelproof.estimators.mixed.records import MAX_QUADRATURE_POINTS, MIXED_LINKS, MixedRequest
from panelproof.formula.binding import bind, check_parts
from panelproof.formula.model import BoundModel
from panelproof.formula.spec import parse_mixed_formula
from panelproof.preparing import Prepared, in_two_steps
from panelproof.progress import showing_time
from panelproof.results.families import family_named


@in_two_steps
def glmm(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    offset: Any = None,
    subset: Any = None,
    nagq: int | str = "auto",
    reml: bool | None = None,
    engine: str = "r",
    verify: bool = True,
) -> Prepared[GlmmFit]:
    """A mixed model, on lme4's likelihood.

    Args:
        formula: "visits ~ age + (1 | id)". Also (1 + year | id), (year || id), (1 | region/id) and several
            terms; offset(); and cbind(successes, failures) on the left.
        data: A `Panel`, or a pandas, Polars or Arrow frame.
        family: "gaussian", "binomial" (logit link), "poisson" or "negative_binomial" (log link).
        offset: A column, an expression such as "log(exposure)" or an array, on the link's scale.
        subset: The rows to fit: a condition such as "year >= 2004", or a mask. The others still serve as lags.
        nagq: The number of quadrature points, where 1 is the Laplace approximation. "auto" adds points until
            the estimates stop moving. Only a single random intercept allows more than one.
        reml: For the Gaussian family: REML, the default, or with False maximum likelihood.
        engine: "r" or "python": which gives the answer.
        verify: Whether the other engine checks it.
    """
    engine, spec = check_engine(engine, verify), parse_mixed_formula(formula)
    if not spec.random_effects:
        raise FormulaError(
            "glmm needs a random effect in brackets, as in 'y ~ x + (1 | id)'. Without one, use gee."
        )
    check_parts(spec, "glmm")
    family = choose_family(family, list(MIXED_LINKS), spec)
    if reml not in (None, True, False) or (reml and family != "gaussian"):
        raise OptionError(
            f"reml={reml!r} is not allowed. It is True or False, and REML needs family='gaussian'."
        )
    spec = with_binary_outcome(spec, data, family)
    model = bind(spec, data, offset=offset, subset=subset)
    request = MixedRequest(
        family, family == "gaussian" and (reml is None or bool(reml)), _points(nagq, family, model)
    )
    return partial(_fit, model, request, engine, verify, isinstance(formula, SelectedFormula))


def _fit(
    model: BoundModel, request: MixedRequest, engine: str, verify: bool, after_selection: bool
) -> GlmmFit:
    family = request.family
    with showing_time("Fitting the mixed model"):
        checked = run_mixed(model, request, engine, verify)
    is_linear = family == "gaussian"
    fit = GlmmFit(
        estimator="glmm",
        title="Linear mixed model"
        if is_linear
        else f"{family_named(family).title} mixed model, {MIXED_LINKS[family]} link",
        **common_fields(model, checked, engine, _credit(family), np.inf),
        covariance="model-based, "
        + ("by generalised least squares" if is_linear else "from the full Hessian"),
        family=family,
        link=MIXED_LINKS[family],
        reml=request.reml,
        nagq=checked.answer.nagq,
        nagq_auto=request.nagq is None,
        verify=verify,
        after_selection=after_selection,
        estimate=checked.answer,
    )
    fit.give_warnings()
    return fit


def _credit(family: str) -> str:
    own = "optimiser" if family == "gaussian" else "optimiser and standard errors"
    return f"lme4's likelihood, with panelproof's own {own} in R"


def _points(nagq: int | str, family: str, model: BoundModel) -> int | None:
    allowed = family != "gaussian" and has_one_intercept(model)
    if isinstance(nagq, str) and nagq.lower() == "auto":
        return None if allowed else 1
    if (
        isinstance(nagq, bool)
        or not isinstance(nagq, numbers.Integral)
        or not 1 <= int(nagq) <= MAX_QUADRATURE_POINTS
    ):
        raise OptionError(
            f"nagq={nagq!r} must be 'auto' or a whole number from 1 to {MAX_QUADRATURE_POINTS}."
        )
    if nagq != 1 and not allowed:
        raise OptionError(
            f"nagq={nagq} needs a single random intercept and a family other than gaussian. Leave it out."
        )
    return int(nagq)

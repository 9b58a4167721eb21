"""Linear and generalised linear mixed models: effects for a given subject."""

import numbers
from functools import partial
from typing import Any

from panelproof.data.panel import Panel
from panelproof.engines.python.sample import Sample
from panelproof.errors import FormulaError, OptionError, check_choice
from panelproof.estimators.common.binary_outcome import with_binary_outcome
from panelproof.estimators.common.checking import check_engine
from panelproof.estimators.common.glm_fit import choose_family, common_fields, is_after_selection
from panelproof.estimators.mixed.engines import run_mixed
from panelproof.estimators.mixed.fit import GlmmFit
from panelproof.estimators.mixed.inference import (
    Inference,
    check_inference,
    choose_inference,
    cluster_term,
    coefficient_df,
    joint_covariance,
)
from panelproof.estimators.mixed.records import (
    MAX_QUADRATURE_POINTS,
    MIXED_LINKS,
    MixedEstimate,
    MixedRequest,
    has_grid,
)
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
    link: str | None = None,
    weights: Any = None,
    offset: Any = None,
    subset: Any = None,
    nagq: int | str = "auto",
    reml: bool | None = None,
    vcov: str | None = None,
    df: str | None = None,
    engine: str = "r",
    verify: bool = True,
) -> Prepared[GlmmFit]:
    """A mixed model, on lme4's likelihood.

    Args:
        formula: "visits ~ age + (1 | id)". Also (1 + year | id), (year || id), (1 | region/id) and several
            terms; offset(); and cbind(successes, failures) on the left. The negative binomial needs no random effect.
        data: A `Panel`, or a pandas, Polars or Arrow frame.
        family: "gaussian", "binomial", "poisson" or "negative_binomial".
        link: For the binomial family, "logit", the default, or "probit". Counts have the log link.
        weights: A column, an expression or an array, with lme4's meaning: precisions in the Gaussian family,
            the trials behind a share in the binomial, and multiples of a row's likelihood for counts.
        offset: A column, an expression such as "log(exposure)" or an array, on the link's scale.
        subset: The rows to fit: a condition such as "year >= 2004", or a mask. The others still serve as lags.
        nagq: The number of quadrature points for each effect of the finest grouping, where 1 is lme4's Laplace
            approximation. "auto" adds points until the estimates stop moving.
        reml: For the Gaussian family: REML, the default, or with False maximum likelihood.
        vcov: "model", "cluster" (by the outermost groups) or, outside the Gaussian family, "scaled" (by the
            dispersion). By default "model", unless counts are overdispersed or a term's estimate varies between
            groups by more than the model allows.
        df: In the Gaussian family "satterthwaite", the default, or "kenward-roger". In others "between-within".
            "z" gives z tests in any. In the Gaussian family, naming one keeps the errors model-based.
        engine: "r" or "python": which gives the answer.
        verify: Whether the other engine checks it.
    """
    engine, spec = check_engine(engine, verify), parse_mixed_formula(formula)
    check_parts(spec, "glmm")
    family = choose_family(family, list(MIXED_LINKS), spec)
    if not spec.random_effects and family != "negative_binomial":
        raise FormulaError(
            "glmm needs a random effect in brackets, as in 'y ~ x + (1 | id)'. Without one, use gee."
        )
    if reml not in (None, True, False) or (reml and family != "gaussian"):
        raise OptionError(
            f"reml={reml!r} is not allowed. It is True or False, and REML needs family='gaussian'."
        )
    spec = with_binary_outcome(spec, data, family)
    link = MIXED_LINKS[family][0] if link is None else check_choice("link", link, MIXED_LINKS[family])
    if weights is not None and spec.failures:
        raise OptionError("cbind(successes, failures) gives the trials already. Leave out weights.")
    # With no random effect, only clustering allows for a unit's repeated rows.
    unit = data.unit if isinstance(data, Panel) and not spec.random_effects else None
    model = bind(spec, data, cluster=unit, weights=weights, offset=offset, subset=subset)
    reml = family == "gaussian" and (reml is None or bool(reml))
    request = MixedRequest(
        family,
        reml,
        _points(nagq, family, model),
        *check_inference(family, reml, vcov, df),
        link,
        cluster_term(model),
    )
    if unit and vcov is None:
        request = request._replace(vcov="cluster")
    if request.vcov == "cluster" and not (unit or spec.random_effects):
        raise OptionError(
            "With no random effect, vcov='cluster' needs a Panel, whose units are the clusters."
        )
    return partial(_fit, model, request, engine, verify, is_after_selection(formula, model), df is not None)


def refit(fit: GlmmFit, reml: bool, nagq: int) -> GlmmFit:
    """The same model under this likelihood, in the same engines, with model-based errors."""
    if (fit.reml, fit.nagq) == (reml, nagq):
        return fit
    request = MixedRequest(
        fit.family, reml, nagq, *check_inference(fit.family, reml, "model", None), fit.link
    )
    return _fit(fit.model, request, fit.engine, fit.verify, fit.after_selection, True)


def _fit(
    model: BoundModel,
    request: MixedRequest,
    engine: str,
    verify: bool,
    after_selection: bool,
    is_df_named: bool,
) -> GlmmFit:
    family, link = request.family, family_named(request.family).link(request.link).name
    with showing_time("Fitting the mixed model"):
        checked = run_mixed(model, request, engine, verify)
    estimate, kind = checked.answer, "mixed model" if model.random_effects else "regression"
    is_linear = family == "gaussian"
    inference = choose_inference(model, request, estimate, is_df_named)
    joint, p = joint_covariance(estimate, inference), len(estimate.coef)
    assert joint is not None
    reported = checked._replace(answer=estimate._replace(vcov=joint[:p, :p]))
    fit = GlmmFit(
        estimator="glmm",
        title="Linear mixed model" if is_linear else f"{family_named(family).title} {kind}, {link} link",
        **common_fields(
            model,
            reported,
            engine,
            _credit(model, request, inference, estimate.nagq),
            coefficient_df(model, estimate, inference),
        ),
        covariance=_describe_covariance(model, estimate, inference),
        inference=inference,
        family=family,
        link=link,
        reml=request.reml,
        nagq=checked.answer.nagq,
        nagq_auto=request.nagq is None,
        verify=verify,
        after_selection=after_selection,
        estimate=checked.answer,
    )
    fit.give_warnings()
    return fit


def _describe_covariance(model: BoundModel, estimate: MixedEstimate, inference: Inference) -> str:
    if inference.vcov == "cluster":
        grouping = [*model.clusters, *(block.grouping for block in model.random_effects)][
            inference.cluster_term
        ]
        count, label = Sample(model, estimate.design.used).groups(grouping).n, grouping.label
        return f"clustered by {label} ({count:,} clusters), with a correction for leverage"
    if inference.vcov == "scaled":
        return f"model-based, with variances scaled by the dispersion ({estimate.dispersion:.3g})"
    if not model.random_effects:
        return "model-based, from the expected information"
    if inference.df == "kenward-roger":
        return "model-based, with the adjustment of Kenward and Roger"
    return "model-based, " + (
        "by generalised least squares" if estimate.sensitivity else "from the full Hessian"
    )


def _credit(model: BoundModel, request: MixedRequest, inference: Inference, points: int) -> str:
    if not model.random_effects:
        return "MASS::glm.nb, with panelproof's own standard errors in R"
    if request.df == "kenward-roger":
        return "lme4's likelihood and pbkrtest's covariance, with panelproof's own optimiser in R"
    if has_grid(model, points):
        return "panelproof's own quadrature and standard errors in R, starting from lme4's fit"
    has_lmers_errors = request.family == "gaussian" and inference.vcov == "model"
    own = "optimiser and " + ("degrees of freedom" if has_lmers_errors else "standard errors")
    return f"lme4's likelihood, with panelproof's own {own} in R"


def _points(nagq: int | str, family: str, model: BoundModel) -> int | None:
    allowed = family != "gaussian" and bool(model.random_effects)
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
            f"nagq={nagq} needs a random effect and a family other than gaussian. Leave it out."
        )
    return int(nagq)

"""Logit, probit, gamma and negative binomial regression with fixed effects."""

import numbers
from typing import Any

from panelproof.errors import FormulaError, OptionError, check_choice, check_flag
from panelproof.estimators.common.glm_fit import choose_family
from panelproof.estimators.feglm.fit import FeglmFit, GlmMethod
from panelproof.estimators.feglm.records import FEGLM_LINKS, MAX_BANDWIDTH, GlmRequest
from panelproof.estimators.linear.records import CovarianceRequest
from panelproof.estimators.linear.several import Arguments, Plan, prepare_fits
from panelproof.formula.binding import Clusters, bind
from panelproof.formula.model import BoundModel
from panelproof.formula.spec import Spec
from panelproof.preparing import Prepared, in_two_steps
from panelproof.results.several import SeveralFits

_ELSEWHERE = {"gaussian": "feols", "poisson": "fepois", "quasipoisson": "fepois"}


@in_two_steps
def feglm(
    formula: str,
    data: Any,
    *,
    family: str = "binomial",
    link: str | None = None,
    bias_correction: bool = True,
    bandwidth: int | None = None,
    conditional: bool = False,
    offset: Any = None,
    cluster: Clusters = None,
    weights: Any = None,
    subset: Any = None,
    keep_singletons: bool = False,
    vcov: str | None = None,
    ssc: str | None = None,
    df: str | float | None = None,
    lag: int | None = None,
    split: str | None = None,
    fsplit: str | None = None,
    client: Any = None,
    engine: str = "r",
    verify: bool = True,
) -> Prepared[FeglmFit | SeveralFits]:
    """Logit, probit, gamma or negative binomial regression, with any number of fixed effects or none.

    Units whose outcome never changes are dropped and counted. A regressor that predicts the outcome perfectly
    has no finite estimate, which is an error that names it. The other arguments are those of `feols`.

    Args:
        formula: "union ~ married | id + year". It may hold offset(), and cbind(successes, failures) on the left.
        family: "binomial", "gamma" or "negative_binomial". As in fixest, "logit" and "probit" name a binomial's link.
        link: For the binomial family "logit", "probit" or "cloglog". For gamma "log" or "inverse". The first is
            the default.
        bias_correction: Whether to remove the incidental-parameter bias that fixed effects put into a binomial fit.
        bandwidth: For that correction, how many periods back an outcome may have moved the regressors. A lagged
            outcome needs 1 or more. It is alpaca's L.
        conditional: Whether to fit the conditional logit, which has no such bias however few the periods. It takes
            one fixed effect, so write "y ~ x + factor(year) | id".
        offset: A column, an expression such as "log(population)" or an array, on the link's scale.
    """

    def plan(spec: Spec, request: CovarianceRequest, **shared: Any) -> Plan:
        glm = _choose_glm(family, link, bias_correction, spec)
        glm = glm._replace(
            bandwidth=_check_bandwidth(bandwidth), conditional=check_flag("conditional", conditional)
        )
        model = bind(spec, data, weights=weights, offset=offset, keep_singletons=keep_singletons, **shared)
        _check_model(glm, model)
        return Plan(model, GlmMethod(glm), request)

    covariance = {"vcov": vcov, "ssc": ssc, "df": df, "lag": lag, "cluster": cluster}
    call = Arguments("feglm", formula, data, covariance, subset, split, fsplit, client, engine, verify)
    return prepare_fits(call, plan)


def _choose_glm(family: str, link: str | None, bias_correction: bool, spec: Spec) -> GlmRequest:
    spelt = str(family).lower()
    if spelt in _ELSEWHERE:
        raise OptionError(f"For family={family!r}, use {_ELSEWHERE[spelt]}.")
    if spelt in FEGLM_LINKS["binomial"]:
        if link is not None and str(link).lower() != spelt:
            raise OptionError(f"family={family!r} and link={link!r} conflict. Write family='binomial'.")
        family, link = "binomial", spelt
    family = choose_family(family, list(FEGLM_LINKS), spec)
    links = FEGLM_LINKS[family]
    link = links[0] if link is None else check_choice("link", link, links)
    return GlmRequest(family, link, check_flag("bias_correction", bias_correction) and family == "binomial")


def _check_bandwidth(bandwidth: int | None) -> int | None:
    if bandwidth is None:
        return None
    if not (isinstance(bandwidth, numbers.Integral) and 0 <= bandwidth <= MAX_BANDWIDTH):
        raise OptionError(f"bandwidth={bandwidth!r} must be a whole number from 0 to {MAX_BANDWIDTH}.")
    return int(bandwidth)


def _check_model(glm: GlmRequest, model: BoundModel) -> None:
    if glm.conditional:
        _check_conditional(glm, model)
    if glm.bandwidth:
        if glm.conditional or not (glm.bias_correction and model.fixed_effects):
            raise OptionError(
                "bandwidth= belongs to the bias correction of a binomial fit with fixed effects. Leave it out."
            )
        if model.source.grid is None:
            raise OptionError("bandwidth= needs units and times. Pass pp.Panel(data, unit=..., time=...).")
        model.source.grid.require_step("bandwidth=")
    if model.varying_slopes and glm.bias_correction:
        raise OptionError(
            "The bias correction does not cover varying slopes. Where each group has many rows the bias is "
            "small, and you can give bias_correction=False. Otherwise fit a linear probability model with feols."
        )
    if model.varying_slopes and glm.family == "negative_binomial":
        raise FormulaError("As in fixest, the negative binomial takes no varying slopes. Use fepois.")
    if glm.link == "inverse" and not (model.fixed_effects or model.regressors.intercept):
        raise FormulaError(
            "The inverse link needs an intercept or a fixed effect. Add one, or use link='log'."
        )


def _check_conditional(glm: GlmRequest, model: BoundModel) -> None:
    if glm.link != "logit":
        raise OptionError("Only the logit has a conditional likelihood. Leave out family= and link=.")
    if len(model.fixed_effects) != 1 or model.varying_slopes:
        raise FormulaError(
            "The conditional logit takes one fixed effect. Write any others as terms, as in "
            "'y ~ x + factor(year) | id'."
        )
    if model.weights is not None or model.failures is not None:
        raise OptionError(
            "The conditional logit takes no weights and no trials. Give each outcome its own row."
        )

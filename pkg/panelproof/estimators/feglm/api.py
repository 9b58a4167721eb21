"""Logit, probit, gamma and negative binomial regression with fixed effects."""

from dataclasses import replace
from typing import Any

from panelproof.data.panel import Panel
from panelproof.errors import OptionError, check_choice
from panelproof.estimators.common.glm_fit import choose_family
from panelproof.estimators.feglm.fit import FeglmFit, GlmMethod
from panelproof.estimators.feglm.records import FEGLM_LINKS, GlmRequest
from panelproof.estimators.linear.covariance_options import choose_covariance
from panelproof.estimators.linear.several import Arguments, Plan, prepare_fits
from panelproof.formula.binding import Clusters, bind, check_parts
from panelproof.formula.spec import Spec, parse_formula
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
        link: "logit", the default, or "probit" for the binomial family. The others have the log link.
        bias_correction: Whether to remove the incidental-parameter bias that fixed effects put into a binomial fit.
        offset: A column, an expression such as "log(population)" or an array, on the link's scale.
    """

    def plan(text: str, **shared: Any) -> Plan:
        spec = replace(parse_formula(text), reader="fixest")
        check_parts(spec, "feglm")
        glm = _choose_glm(family, link, bias_correction, spec)
        request, clusters = choose_covariance(
            vcov, ssc, lag, cluster, spec, data.unit if isinstance(data, Panel) else None, df=df
        )
        model = bind(
            spec,
            data,
            cluster=clusters,
            weights=weights,
            offset=offset,
            keep_singletons=keep_singletons,
            **shared,
        )
        return Plan(model, GlmMethod(glm), request)

    return prepare_fits(Arguments(formula, data, subset, split, client, engine, verify), plan)


def _choose_glm(family: str, link: str | None, bias_correction: bool, spec: Spec) -> GlmRequest:
    spelt = str(family).lower()
    if spelt in _ELSEWHERE:
        raise OptionError(f"For family={family!r}, use {_ELSEWHERE[spelt]}.")
    if spelt in FEGLM_LINKS["binomial"]:
        if link is not None and str(link).lower() != spelt:
            raise OptionError(f"family={family!r} and link={link!r} conflict. Write family='binomial'.")
        family, link = "binomial", spelt
    if bias_correction not in (True, False):
        raise OptionError(f"bias_correction={bias_correction!r} must be True or False.")
    family = choose_family(family, list(FEGLM_LINKS), spec)
    links = FEGLM_LINKS[family]
    link = links[0] if link is None else check_choice("link", link, links)
    return GlmRequest(family, link, bool(bias_correction) and family == "binomial")

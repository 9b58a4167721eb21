"""Generalised estimating equations: effects on the population's mean."""

from functools import partial
from typing import Any

from panelproof.data.panel import Panel
from panelproof.errors import OptionError, check_choice
from panelproof.estimators.common.checking import check_engine
from panelproof.estimators.common.glm_fit import SelectedFormula, choose_family
from panelproof.estimators.gee.fit import GeeFit, choose_vcov, fit_model
from panelproof.estimators.gee.records import CORRELATIONS, GEE_LINKS, GeeRequest
from panelproof.formula.binding import bind, check_parts
from panelproof.formula.spec import parse_formula
from panelproof.preparing import Prepared, in_two_steps


@in_two_steps
def gee(
    formula: str,
    data: Any,
    *,
    family: str = "gaussian",
    link: str | None = None,
    corstr: str = "independence",
    cluster: str | None = None,
    offset: Any = None,
    weights: Any = None,
    vcov: str = "robust",
    engine: str = "r",
    verify: bool = True,
) -> Prepared[GeeFit]:
    """Generalised estimating equations, by geepack.

    Args:
        formula: "visits ~ age + female". It may hold offset(), and cbind(successes, failures) on the left.
        data: A `Panel` or, with `cluster`, a pandas, Polars or Arrow frame.
        family: "gaussian", "binomial", "poisson" or "gamma".
        link: By default identity, logit, log and log. Also "log" for gaussian, "probit" and "cloglog" for
            binomial, and "inverse" for gamma.
        corstr: The working correlation: "independence", "exchangeable" or, on a Panel, "ar1" (by calendar
            distance) and "unstructured" (by pair of periods).
        cluster: The column whose rows are correlated. By default a Panel's unit.
        offset: A column, an expression such as "log(exposure)" or an array, on the link's scale.
        weights: A column, an expression or an array.
        vcov: "robust", "bias-corrected" (Mancl and DeRouen's, with t tests, for few clusters) or "model".
        engine: "r" or "python": which gives the answer.
        verify: Whether the other engine checks it.
    """
    engine, spec = check_engine(engine, verify), parse_formula(formula)
    check_parts(spec, "gee")
    family = choose_family(family, list(GEE_LINKS), spec)
    request = GeeRequest(
        family,
        GEE_LINKS[family][0] if link is None else check_choice("link", link, GEE_LINKS[family]),
        check_choice("corstr", corstr, CORRELATIONS),
        choose_vcov(vcov),
    )
    model = bind(
        spec, data, cluster=_cluster_of(data, cluster, request.corstr), weights=weights, offset=offset
    )
    if len(model.clusters) != 1:
        raise OptionError("GEE takes one column as cluster=.")
    return partial(fit_model, model, request, engine, verify, isinstance(formula, SelectedFormula))


def _cluster_of(data: Any, cluster: str | None, corstr: str) -> str:
    unit = data.unit if isinstance(data, Panel) else None
    if corstr in ("ar1", "unstructured") and (unit is None or cluster not in (None, unit)):
        raise OptionError(
            f"corstr={corstr!r} follows each unit through time. Pass pp.Panel(data, unit=..., time=...) "
            "and leave out cluster=."
        )
    if corstr == "ar1":
        data.keys.grid.require_step("corstr='ar1'")
    if (chosen := unit if cluster is None else cluster) is None:
        raise OptionError("GEE needs clusters. Give cluster=, or pass a Panel to cluster by its unit.")
    return chosen

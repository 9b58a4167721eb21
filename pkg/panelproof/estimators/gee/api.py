"""Generalised estimating equations: effects on the population's mean."""

from functools import partial
from typing import Any

import numpy as np

from panelproof.data.panel import Panel
from panelproof.engines.python.sample import Sample
from panelproof.errors import OptionError, check_choice
from panelproof.estimators.common.binary_outcome import with_binary_outcome
from panelproof.estimators.common.checking import check_engine
from panelproof.estimators.common.glm_fit import choose_family, is_after_selection
from panelproof.estimators.gee.fit import GeeFit, choose_vcov, fit_model
from panelproof.estimators.gee.records import CORRELATIONS, GEE_LINKS, GeeRequest
from panelproof.formula.binding import bind, check_parts
from panelproof.formula.model import BoundModel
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
    subset: Any = None,
    precision_weights: bool = False,
    vcov: str | None = None,
    engine: str = "r",
    verify: bool = True,
) -> Prepared[GeeFit]:
    """Generalised estimating equations, by geepack.

    Args:
        formula: "visits ~ age + female". It may hold offset(), and cbind(successes, failures) on the left.
        data: A `Panel` or, with `cluster`, a pandas, Polars or Arrow frame.
        family: "gaussian", "binomial", "poisson" or "gamma".
        link: By default identity, logit, log and log. Also "log" for gaussian, "probit", "cloglog", "log" and
            "identity" for binomial, "identity" for poisson, and "inverse" for gamma.
        corstr: The working correlation: "independence", "exchangeable" or, on a Panel, "ar1" (by calendar
            distance) and "unstructured" (by pair of periods). The first letters are enough.
        cluster: The column whose rows are correlated. By default a Panel's unit.
        offset: A column, an expression such as "log(exposure)" or an array, on the link's scale.
        weights: A column, an expression or an array.
        subset: The rows to fit: a condition such as "year >= 2004", or a mask. The others still serve as lags.
        precision_weights: Say that the weights are inverse variances. Only then may they vary within a
            cluster under a working correlation, where weights for dropout or sampling would bias the estimates.
        vcov: "robust", "bias-corrected" (Mancl and DeRouen's, with t tests) or "model". By default robust, but
            bias-corrected where a term has fewer than 30 effective clusters.
        engine: "r" or "python": which gives the answer.
        verify: Whether the other engine checks it.
    """
    engine, spec = check_engine(engine, verify), parse_formula(formula)
    check_parts(spec, "gee")
    family = choose_family(family, list(GEE_LINKS), spec)
    request = GeeRequest(
        family,
        GEE_LINKS[family][0] if link is None else check_choice("link", link, GEE_LINKS[family]),
        _choose_corstr(corstr),
        None if vcov is None else choose_vcov(vcov),
    )
    spec = with_binary_outcome(spec, data, family)
    model = bind(
        spec,
        data,
        cluster=_cluster_of(data, cluster, request.corstr),
        weights=weights,
        offset=offset,
        subset=subset,
    )
    if len(model.clusters) != 1:
        raise OptionError("GEE takes one column as cluster=.")
    if request.corstr != "independence" and not precision_weights:
        _refuse_varying_weights(model, request.corstr)
    return partial(fit_model, model, request, engine, verify, is_after_selection(formula, model))


def _choose_corstr(corstr: str) -> str:
    completed = [name for name in CORRELATIONS if name.startswith(str(corstr).lower())]
    return completed[0] if len(completed) == 1 else check_choice("corstr", corstr, CORRELATIONS)


def _refuse_varying_weights(model: BoundModel, corstr: str) -> None:
    sample = Sample(model) if model.weights is not None else None
    if sample is None or (weights := sample.weights()) is None:
        return
    clusters = sample.groups(model.clusters[0])
    one_of_each = np.empty(clusters.n)
    one_of_each[clusters.codes] = weights
    if not np.allclose(weights, one_of_each[clusters.codes], rtol=1e-6, atol=0):
        raise OptionError(
            f"The weights vary within clusters. If they are for dropout or sampling, corstr={corstr!r} would give "
            "biased estimates: use corstr='independence'. If they are inverse variances, pass precision_weights=True."
        )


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

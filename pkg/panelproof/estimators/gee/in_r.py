"""GEE in the R engine."""

from panelproof.engines.r import costs
from panelproof.engines.r.models import call_on
from panelproof.estimators.common.in_r import names_in_r, read_design, scalars
from panelproof.estimators.gee.records import (
    FEW_CLUSTERS,
    MAX_AR1_SPAN,
    MAX_UNSTRUCTURED_PERIODS,
    GeeEstimate,
    GeeRequest,
)
from panelproof.formula.model import BoundModel
from panelproof.progress import expect_r_to_take

_LIMITS = {
    "span": MAX_AR1_SPAN,
    "periods": MAX_UNSTRUCTURED_PERIODS,
    "cluster": 3000,
    "cells": 3e8,
    "few_clusters": FEW_CLUSTERS,
}


def fit_gee(model: BoundModel, request: GeeRequest, start: GeeEstimate | None) -> GeeEstimate:
    """geepack's estimate. `start` only saves it iterations."""
    begin = start and {"columns": names_in_r(start.design.keys), "coef": start.coef, "alpha": start.alpha}
    expect_r_to_take(costs.gee(model, request.corstr, int(_LIMITS["cluster"])))
    reply = call_on(model, "fit_gee", request=request._asdict(), start=begin, limits=_LIMITS)
    return GeeEstimate(
        design=read_design(model, reply["design"]),
        **{name: reply[name] for name in ("coef", "vcov", "model_variances", "alpha")},
        one_cluster=tuple(int(at) - 1 for at in reply["one_cluster"]),
        effective_clusters=reply["effective_clusters"],
        robust_variances=reply["robust_variances"],
        **scalars(reply, "scale n_clusters largest_cluster quasi_likelihood cic"),
    )

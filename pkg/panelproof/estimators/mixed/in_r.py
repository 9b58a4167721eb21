"""Mixed models in the R engine."""

from typing import Any

import numpy as np

from panelproof.engines.r import costs
from panelproof.engines.r.models import call_on, column_keys
from panelproof.estimators.common.in_r import names_in_r, read_design, scalars
from panelproof.estimators.common.records import MAX_EFFECTS_PER_ROW
from panelproof.estimators.mixed.records import (
    POISSON_SIZE,
    SINGULAR_BELOW,
    Clustered,
    Component,
    MixedEstimate,
    MixedRequest,
    Sensitivity,
)
from panelproof.formula.model import BoundModel
from panelproof.progress import expect_r_to_take

_LIMITS = {
    "effects": MAX_EFFECTS_PER_ROW,
    "singular": SINGULAR_BELOW,
    "size": POISSON_SIZE,
}


def announce_wait(model: BoundModel, request: MixedRequest) -> None:
    expect_r_to_take(costs.mixed(model, request.family, request.nagq or 1, request.df == "kenward-roger"))


def fit_mixed(model: BoundModel, request: MixedRequest, start: MixedEstimate | None) -> MixedEstimate:
    """A maximum of the likelihood with `request.nagq` points: by `start`, or by lmer's or glmer's own fit."""
    begin = start and {
        "columns": names_in_r(start.design.keys),
        "coef": start.coef,
        "factors": [component.factor / start.sigma for component in start.components],
        "size": float(start.size),
    }
    announce_wait(model, request)
    reply = call_on(model, "fit_mixed", request=request._asdict(), start=begin, limits=_LIMITS)
    return _read(model, reply)._replace(unaided_loglik=None if start else reply["unaided_loglik"].item())


def fit_pooled(model: BoundModel, request: MixedRequest) -> MixedEstimate:
    return _read(model, call_on(model, "fit_pooled_counts", request=request._asdict(), limits=_LIMITS))


def _read(model: BoundModel, reply: dict[str, Any]) -> MixedEstimate:
    components = [
        Component(**term | {"keys": column_keys(term["keys"]), "singular": term["singular"].item()})
        for term in reply.get("components", ())
    ]
    sensitivity, clustered = reply.get("sensitivity"), reply.get("clustered")
    return MixedEstimate(
        design=read_design(model, reply["design"]),
        coef=reply["coef"],
        vcov=reply["vcov"],
        components=components,
        **scalars(reply, "sigma size loglik pearson pearson_df nagq iterations last_step"),
        joint=reply["joint"],
        sensitivity=sensitivity and Sensitivity(sensitivity["covariance"], np.array(sensitivity["changes"])),
        clustered=clustered and Clustered(**clustered),
    )

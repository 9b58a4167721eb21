"""GEE, mixed models and the lasso in the R engine."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from panelproof.engines.r.models import call_on, column_keys, read_sample, read_versions
from panelproof.formula.model import INTERCEPT, ColumnKey, Model
from panelproof.results import glm
from panelproof.results.glm import (
    Component,
    Design,
    GeeEstimate,
    GeeRequest,
    LassoPath,
    MixedEstimate,
    MixedRequest,
)

_GEE_LIMITS = {
    "span": glm.MAX_AR1_SPAN,
    "periods": glm.MAX_UNSTRUCTURED_PERIODS,
    "cluster": 3000,
    "cells": 3e8,
}
_MIXED_LIMITS = {"effects": glm.MAX_EFFECTS_PER_ROW, "singular": glm.SINGULAR_BELOW, "size": glm.POISSON_SIZE}


def _read_design(model: Model, reply: dict[str, Any]) -> Design:
    return Design(
        *read_sample(model, reply["sample"]),
        keys=column_keys(reply["columns"]),
        collinear=column_keys(reply["collinear"]),
        versions=read_versions(reply["versions"]),
    )


def _names_in_r(keys: Sequence[ColumnKey]) -> list[str]:
    return [
        ":".join(f"v{v + 1:04d}_" + ("" if level is None else f"l{level + 1}_") for v, level in key)
        or INTERCEPT
        for key in keys
    ]


def _scalars(reply: dict[str, Any], names: str) -> dict[str, Any]:
    return {name: reply[name].item() for name in names.split()}


def fit_gee(model: Model, request: GeeRequest, start: GeeEstimate | None) -> GeeEstimate:
    """geepack's estimate. `start` only saves it iterations."""
    begin = start and {"columns": _names_in_r(start.design.keys), "coef": start.coef, "alpha": start.alpha}
    reply = call_on(model, "fit_gee", request=request._asdict(), start=begin, limits=_GEE_LIMITS)
    return GeeEstimate(
        design=_read_design(model, reply["design"]),
        **{name: reply[name] for name in ("coef", "vcov", "model_variances", "alpha")},
        **_scalars(reply, "scale n_clusters largest_cluster quasi_likelihood cic"),
    )


def fit_mixed(model: Model, request: MixedRequest, start: MixedEstimate | None) -> MixedEstimate:
    """A maximum of lme4's likelihood with `request.nagq` points: by `start`, or by lmer's or glmer's own fit."""
    begin = start and {
        "columns": _names_in_r(start.design.keys),
        "coef": start.coef,
        "factors": [component.factor / start.sigma for component in start.components],
        "size": float(start.size),
    }
    reply = call_on(model, "fit_mixed", request=request._asdict(), start=begin, limits=_MIXED_LIMITS)
    components = [
        Component(**term | {"keys": column_keys(term["keys"]), "singular": term["singular"].item()})
        for term in reply["components"]
    ]
    return MixedEstimate(
        design=_read_design(model, reply["design"]),
        coef=reply["coef"],
        vcov=reply["vcov"],
        components=components,
        **_scalars(reply, "sigma size loglik pearson nagq iterations last_step"),
        unaided_loglik=None if start else reply["unaided_loglik"].item(),
    )


def fit_lasso(model: Model, family: str, folds: np.ndarray) -> LassoPath:
    """`folds` numbers each row's fold from 0."""
    reply = call_on(model, "fit_lasso", family=family, folds=folds + 1, n_penalties=glm.N_PENALTIES)
    return LassoPath(**reply | {"design": _read_design(model, reply["design"])})

"""Which covariance and degrees of freedom a mixed model's tests use, and why."""

from typing import NamedTuple

import numpy as np

from panelproof.errors import OptionError, check_choice
from panelproof.estimators.mixed.degrees_of_freedom import between_within, satterthwaite
from panelproof.estimators.mixed.records import MixedEstimate, MixedRequest, is_overdispersed
from panelproof.formula.model import BoundModel

DF_NAMES = {
    "satterthwaite": "Satterthwaite",
    "kenward-roger": "Kenward-Roger",
    "between-within": "between-within",
    "z": "",
}


class Inference(NamedTuple):
    vcov: str = "model"  # or "cluster" or "scaled"
    df: str = "z"  # a key of DF_NAMES
    reason: str = ""  # why the defaults are not lme4's errors and z tests


def check_inference(family: str, reml: bool, vcov: str | None, df: str | None) -> tuple[str, str]:
    """The options as a request has them, where "auto" leaves the covariance to the data."""
    is_linear = family == "gaussian"
    methods = ("satterthwaite", "kenward-roger", "z") if is_linear else ("between-within", "z")
    df = methods[0] if df is None else check_choice("df", df, DF_NAMES)
    if df not in methods:
        raise OptionError(
            f"df={df!r} is not for the {family} family. Choose {' or '.join(map(repr, methods))}."
        )
    if df == "kenward-roger" and not reml:
        raise OptionError("df='kenward-roger' needs REML. Leave out reml=False, or use df='satterthwaite'.")
    if vcov is None:
        return "auto", df
    vcov = check_choice("vcov", vcov, ("model", "cluster", "scaled"))
    if is_linear and vcov != "model":
        raise OptionError(
            f"vcov={vcov!r} is not for the gaussian family, which estimates its own variance. "
            "For clustered errors, use gee or feols."
        )
    return vcov, df


def choose_inference(
    model: BoundModel, request: MixedRequest, estimate: MixedEstimate, is_df_named: bool
) -> Inference:
    vcov, reasons = request.vcov, []
    if vcov == "auto":
        vcov = "model"
        if is_overdispersed(model, request.family, estimate):
            vcov = "scaled" if estimate.clustered is None else "cluster"
            reasons.append(
                f"the outcome varies {estimate.dispersion:.3g} times as much as the family allows, so "
                "model-based errors (vcov='model') are too small"
            )
            if request.family == "poisson":
                reasons[-1] += ", and family='negative_binomial' may be more precise"
    if not is_df_named and model.random_effects:
        reasons.append("z tests (df='z') take the variances as known, and reject too often with few groups")
    return Inference(vcov, request.df, "; ".join(reasons))


def joint_covariance(estimate: MixedEstimate, inference: Inference) -> np.ndarray | None:
    """Of the coefficients, and then the lower triangle of each term's covariance."""
    if inference.vcov == "cluster" and estimate.clustered:
        return estimate.clustered.joint
    if inference.vcov == "scaled" and estimate.joint is not None:
        return estimate.joint * estimate.dispersion
    return estimate.joint


def coefficient_df(model: BoundModel, estimate: MixedEstimate, inference: Inference) -> np.ndarray:
    if inference.df == "z":
        return np.full(len(estimate.coef), np.inf)
    if estimate.sensitivity:
        return satterthwaite(estimate.sensitivity, np.eye(len(estimate.coef)))
    df = between_within(model, estimate)
    return np.minimum(df, estimate.clustered.effective - 1).clip(min=1) if estimate.clustered else df

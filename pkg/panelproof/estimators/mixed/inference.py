"""Which covariance and degrees of freedom a mixed model's tests use, and why."""

from typing import NamedTuple

import numpy as np

from panelproof.engines.python.sample import Sample, combine, is_nested
from panelproof.errors import OptionError, check_choice
from panelproof.estimators.mixed.degrees_of_freedom import between_within, satterthwaite
from panelproof.estimators.mixed.records import (
    Excess,
    MixedEstimate,
    MixedRequest,
    is_overdispersed,
)
from panelproof.formula.model import BoundModel

_ENOUGH_CLUSTERS = 6  # for a grouping to be preferred to a finer one
DF_NAMES = {
    "satterthwaite": "Satterthwaite",
    "kenward-roger": "Kenward-Roger",
    "between-within": "between-within",
    "z": "",
}


class LaplaceError(NamedTuple):
    """Only in saved fits by Laplace whose covariance holds the square of its bias, as quadrature estimated that."""

    shifts: np.ndarray  # of the coefficients
    grouping: str
    sds: np.ndarray  # of that grouping's effects


class Inference(NamedTuple):
    vcov: str = "model"  # or "cluster" or "scaled"
    df: str = "z"  # a key of DF_NAMES
    reason: str = ""  # why the defaults are not lme4's errors and z tests
    cluster_term: int = 0  # the random term whose groups are the clusters
    laplace: LaplaceError | None = None


def check_inference(family: str, reml: bool, vcov: str | None, df: str | None) -> tuple[str, str]:
    """The options as a request has them, where "auto" leaves the covariance to the data."""
    is_linear = family == "gaussian"
    methods = ("satterthwaite", "kenward-roger", "z") if is_linear else ("between-within", "z")
    is_df_named = df is not None
    df = methods[0] if df is None else check_choice("df", df, DF_NAMES)
    if df not in methods:
        raise OptionError(
            f"df={df!r} is not for the {family} family. Choose {' or '.join(map(repr, methods))}."
        )
    if df == "kenward-roger" and not reml:
        raise OptionError("df='kenward-roger' needs REML. Leave out reml=False, or use df='satterthwaite'.")
    if vcov is None:
        # A named method of degrees of freedom asks for lmerTest's or pbkrtest's test, which is model-based.
        return "checked" if is_linear and is_df_named else "auto", df
    vcov = check_choice("vcov", vcov, ("model", "cluster", "scaled"))
    if is_linear and vcov == "scaled":
        raise OptionError(
            "vcov='scaled' is not for the gaussian family, which estimates its own variance. Leave it out."
        )
    if vcov == "cluster" and df == "kenward-roger":
        raise OptionError(
            "df='kenward-roger' has its own covariance. Leave out either that or vcov='cluster'."
        )
    return vcov, df


def cluster_term(model: BoundModel) -> int:
    """The random term whose groups serve as clusters: the outermost of those with enough groups.

    Of crossed terms, it is the one that holds a Panel's units, or else the one with more groups.
    """
    if len(model.random_effects) < 2:
        return 0
    sample = Sample(model)
    groups = dict(enumerate(sample.groups(block.grouping) for block in model.random_effects))
    groups = {at: own for at, own in groups.items() if own.n >= _ENOUGH_CLUSTERS} or groups
    outermost = [
        at
        for at, own in groups.items()
        if not any(other.n < own.n and is_nested(own, other) for other in groups.values())
    ]
    if model.unit_codes is not None:
        units = combine([sample.select(model.unit_codes)])
        outermost = [at for at in outermost if is_nested(units, groups[at])] or outermost
    return max(outermost, key=lambda at: groups[at].n)


def describe_excess(model: BoundModel, excess: Excess, cluster_term: int) -> str:
    return (
        f"clustered by {model.random_effects[cluster_term].grouping.label}, the variance of {excess.term} is "
        f"{excess.ratio:.3g} times the model's, too much to rule out serial correlation or a missing random slope"
    )


def choose_inference(
    model: BoundModel, request: MixedRequest, estimate: MixedEstimate, is_df_named: bool
) -> Inference:
    vcov, reasons = request.vcov, []
    if vcov in ("auto", "checked"):
        vcov = "model"
        if is_overdispersed(model, request.family, estimate):
            vcov = "scaled" if estimate.clustered is None else "cluster"
            reasons.append(
                f"the outcome varies {estimate.dispersion:.3g} times as much as the family allows, so "
                "model-based errors (vcov='model') are too small"
            )
            if request.family == "poisson":
                reasons[-1] += ", and family='negative_binomial' may be more precise"
        elif estimate.excess and estimate.clustered:
            vcov = "cluster"
            reasons.append(
                f"{describe_excess(model, estimate.excess, request.cluster_term)}, so model-based errors "
                "(vcov='model') may be too small"
            )
    if not is_df_named and model.random_effects:
        reasons.append("z tests (df='z') take the variances as known, and reject too often with few groups")
    return Inference(vcov, request.df, "; ".join(reasons), request.cluster_term)


def joint_covariance(estimate: MixedEstimate, inference: Inference) -> np.ndarray | None:
    """Of the coefficients, and then the lower triangle of each term's covariance."""
    joint = estimate.joint
    if inference.vcov == "cluster" and estimate.clustered:
        joint = estimate.clustered.joint
    elif inference.vcov == "scaled" and joint is not None:
        joint = joint * estimate.dispersion
    if joint is None or inference.laplace is None:
        return joint
    bias = np.pad(inference.laplace.shifts, (0, len(joint) - len(estimate.coef)))
    return joint + np.outer(bias, bias)


def coefficient_df(model: BoundModel, estimate: MixedEstimate, inference: Inference) -> np.ndarray:
    if inference.df == "z":
        return np.full(len(estimate.coef), np.inf)
    if estimate.sensitivity:
        df = satterthwaite(estimate.sensitivity, np.eye(len(estimate.coef)))
    else:
        df = between_within(model, estimate)
    return np.minimum(df, estimate.clustered.effective - 1).clip(min=1) if estimate.clustered else df

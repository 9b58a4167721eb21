"""Random effects in a prediction: integrated out for a new group, and learnt from its history."""

from typing import TYPE_CHECKING

import numpy as np

from panelproof.errors import UnsupportedError
from panelproof.estimators.common.in_python.problem import outcome_and_weights
from panelproof.estimators.common.prediction import Request, Rows, linear_predictor, read_request
from panelproof.estimators.common.records import has_one_intercept
from panelproof.estimators.mixed.in_python.conditioning import Evidence
from panelproof.estimators.mixed.in_python.likelihood import with_link
from panelproof.results.families import family_named

if TYPE_CHECKING:
    from panelproof.estimators.mixed.fit import GlmmFit


def at_modes(fit: "GlmmFit", rows: Rows, past: Rows | None, scale: str) -> np.ndarray:
    """The mean at each group's conditional mode."""
    params = fit.parameters
    if past is None:
        return fit.mean(rows, params, scale)
    codes, loadings = [], []
    for (by, columns), known, root in zip(past.terms, params.effects, params.roots, strict=True):
        fresh = past.groups[by] - len(known)
        codes.append(fresh.clip(min=0))
        loadings.append(columns @ root * (fresh >= 0)[:, None])
    modes = _evidence(fit, past, linear_predictor(past, params)).modes(codes, loadings)
    terms = zip(params.effects, modes, params.roots, strict=True)
    effects = tuple(np.vstack([known, learnt @ root.T]) for known, learnt, root in terms)
    return fit.mean(rows, params._replace(effects=effects), scale)


def over_posteriors(fit: "GlmmFit", rows: Rows, past: Rows | None, scale: str) -> np.ndarray:
    """The mean over what each group's own rows leave uncertain."""
    if family_named(fit.family).is_normal:
        return at_modes(fit, rows, past, scale)
    if not has_one_intercept(fit.model):
        raise UnsupportedError(
            "effects='mean' needs a single random intercept, or the Gaussian family. Use 'mode'."
        )
    params, (by,) = fit.parameters, rows.groups
    means = fit.mean(rows, params, scale)
    for source in filter(None, (read_request(fit, Request())[0], past)):
        first, last = source.groups[by].min(), source.groups[by].max()
        if (informed := (rows.groups[by] >= first) & (rows.groups[by] <= last)).any():
            evidence = _evidence(fit, source, source.design @ params.coef + source.offset)
            points, shares = evidence.posterior(source.groups[by] - first, params.roots[0].item())
            own, means[informed] = rows.take(informed), 0
            for point, share in zip(points, shares, strict=True):
                at_point = params._replace(effects=(np.pad(point, (first, 0))[:, None],))
                means[informed] += share[own.groups[by] - first] * fit.mean(own, at_point, scale)
    return means


def _evidence(fit: "GlmmFit", rows: Rows, fixed: np.ndarray) -> Evidence:
    (outcome, weights), family = outcome_and_weights(rows.sample), with_link(fit.family, fit.link)
    return Evidence(
        family, fit.estimate, outcome, weights / fit._mean_weight if family.is_normal else weights, fixed
    )

"""A mixed model from its rows to its estimate: the highest maximum, the quadrature points and the boundary."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from panelproof.engines.python.sample import Sample, is_nested
from panelproof.errors import DataError, EstimationError, check_choice
from panelproof.estimators.common.effective_clusters import Information
from panelproof.estimators.common.in_python.problem import (
    Problem,
    build_problem,
    drop_levels_without_events,
    sorting_order,
    usable_sample,
)
from panelproof.estimators.common.in_python.terms import Term, build_terms, pack, refuse_unidentified, unpack
from panelproof.estimators.common.records import has_one_intercept
from panelproof.estimators.mixed.in_python.clustering import likelihood_sandwich, working_sandwich
from panelproof.estimators.mixed.in_python.excess import find_excess
from panelproof.estimators.mixed.in_python.gaussian import Profiled
from panelproof.estimators.mixed.in_python.kenward_roger import kenward_roger
from panelproof.estimators.mixed.in_python.likelihood import with_link
from panelproof.estimators.mixed.in_python.optimiser import Objective, Optimum
from panelproof.estimators.mixed.in_python.peaks import Peak
from panelproof.estimators.mixed.in_python.points import along_grids, along_ladder
from panelproof.estimators.mixed.in_python.uncertainty import gaussian_changes, to_reported
from panelproof.estimators.mixed.in_python.working import working_model
from panelproof.estimators.mixed.records import (
    FEWEST_CLUSTERS,
    MIXED_LINKS,
    SINGULAR_BELOW,
    Component,
    Maximum,
    MixedEstimate,
    MixedRequest,
    Sensitivity,
    is_overdispersed,
)
from panelproof.formula.model import BoundModel


def _prepare(model: BoundModel, request: MixedRequest) -> tuple[Sample, Problem, list[Term]]:
    family = with_link(check_choice("family", request.family, MIXED_LINKS), request.link)
    has_shares = family.has_trials and model.weights is not None
    sample = usable_sample(model, family.name, whole=not has_shares)
    drop_levels_without_events(sample, family)
    order = _order_by_group(sample) if model.random_effects else None
    terms = build_terms(sample, order)
    problem = build_problem(sample, family, order)
    if has_shares:
        _refuse_fractions(problem)
    if family.is_normal:
        # Otherwise the weights' units would set the size of every relative variance.
        problem = problem._replace(weights=problem.weights / problem.weights.mean())
    refuse_unidentified(terms, problem)
    return sample, problem, terms


def _order_by_group(sample: Sample) -> np.ndarray | None:
    """A Panel's rows then go by period, so that groups seen in the same periods have the very same sums."""
    codes, periods = sample.groups(sample.model.random_effects[0].grouping).codes, sample.model.periods
    if periods is None:
        return sorting_order(codes)
    periods = sample.select(periods) - periods.min()
    return sorting_order(codes * (np.int64(periods.max()) + 1) + periods)


def cluster_information(model: BoundModel, request: MixedRequest, estimate: MixedEstimate) -> Information:
    """Of a finished fit, from either engine."""
    sample, problem, terms = _prepare(model, request)
    clusters = terms[request.cluster_term].groups if terms else sample.groups(model.clusters[0])
    return working_model(problem, terms, estimate, clusters).information


def fit_mixed(model: BoundModel, request: MixedRequest, hint: MixedEstimate | None = None) -> MixedEstimate:
    """The highest maximum. `hint` is one more start."""
    sample, problem, terms = _prepare(model, request)
    with np.errstate(all="ignore"):
        search = along_ladder if has_one_intercept(model) or problem.family.is_normal else along_grids
        peaks, points, shift = search(problem, terms, request, hint)
        lower = tuple(_locate(problem, peak) for peak in peaks[1:])
        estimate = _describe(problem, peaks[0])
        if problem.family.is_normal:
            estimate = _with_sensitivity(problem, peaks[0], estimate, request)
        else:
            derivatives = to_reported(peaks[0].objective, peaks[0].optimum.params, problem.transform)
            estimate = estimate._replace(joint=derivatives @ peaks[0].optimum.inverse @ derivatives.T)
        estimate = _with_clusters(sample, problem, peaks[0], estimate, request)
    return estimate._replace(nagq=points, quadrature_shift=shift, lower_maxima=lower)


def _refuse_fractions(problem: Problem) -> None:
    successes = problem.outcome * problem.weights
    if (problem.weights % 1).any() or np.abs(successes - np.rint(successes)).max() > 1e-3:
        raise DataError(
            "In the binomial family, weights are trials, so they and the outcome times them must be whole numbers. "
            "Write rounded shares as cbind(successes, failures), and for other weights use gee."
        )


def _locate(problem: Problem, peak: Peak) -> Maximum:
    objective, params = peak.objective, peak.optimum.params
    value = objective.value(params)
    coef = objective.coef if isinstance(objective, Profiled) else params[: objective.n_fixed]
    return Maximum(float(-value), problem.transform @ coef)


def _on_boundary(objective: Objective, terms: Sequence[Term], params: np.ndarray) -> tuple[np.ndarray, float]:
    """The parameters, with an exact zero for what is zero but for the optimiser's last digits, and the value."""
    p = objective.n_fixed
    theta = pack(
        [np.where(np.abs(factor).max(axis=0) < 1e-6, 0, factor) for factor in unpack(terms, params[p:])]
    )
    params = np.concatenate([params[:p], theta, params[p + len(theta) :]])
    return params, objective.value(params)


def _refuse_flat(objective: Objective, optimum: Optimum, n_theta: int) -> None:
    at = slice(objective.n_fixed, objective.n_fixed + n_theta)
    scales = objective.scales(optimum.params)[:n_theta]
    covariance = optimum.inverse[at, at] / np.outer(scales, scales)
    errors = np.sqrt(np.diag(covariance))
    # One variance is free, or two are estimated only in their sum.
    if errors.max() > 300 or np.linalg.eigvalsh(covariance / np.outer(errors, errors))[0] < 2e-4:
        raise EstimationError(
            "The data do not identify the variances: the likelihood is flat in some direction. Look for two "
            "terms with the same groups, a slope on what never varies within a group, or a group that is also "
            "a regressor."
        )


def _describe(problem: Problem, peak: Peak) -> MixedEstimate:
    objective, optimum = peak
    p, terms = objective.n_fixed, objective.terms
    params, value = _on_boundary(objective, terms, optimum.params)
    coef, covariance, sigma = params[:p], optimum.inverse[:p, :p], 1.0
    if isinstance(objective, Profiled):
        coef, covariance, sigma = objective.coef, objective.covariance, objective.sigma
    factors, components = unpack(terms, params[p:]), []
    linear = problem.basis @ coef + problem.offset
    pearson_df = len(linear) - len(coef)
    for term, factor, (modes, covariances) in zip(terms, factors, objective.modes(params), strict=True):
        linear += term.by_row(modes @ (factor.T * sigma))
        pearson_df -= modes.size - np.einsum("gaa->", covariances)
        in_units, columns = term.transform @ factor * sigma, np.linalg.inv(term.transform)
        errors = np.sqrt(covariances.reshape(len(modes), -1) @ linalg.khatri_rao(in_units.T, in_units.T))
        singular = bool(np.linalg.svd(factor, compute_uv=False)[-1] < SINGULAR_BELOW)
        components.append(
            Component(term.keys, in_units, columns.T @ columns, modes @ in_units.T, errors, singular)
        )
    if not any(component.singular for component in components):
        _refuse_flat(objective, optimum, len(pack(factors)))

    size = float(np.exp(params[-1])) if peak.has_size else np.inf
    means = problem.family.link().invert(linear)
    variances = problem.family.variance(means, size)
    return MixedEstimate(
        design=problem.design,
        coef=problem.transform @ coef,
        vcov=problem.transform @ covariance @ problem.transform.T,
        components=components,
        sigma=sigma,
        size=size,
        loglik=float(-value),
        pearson=float(problem.weights @ ((problem.outcome - means) ** 2 / variances)),
        nagq=1,
        iterations=optimum.iterations,
        last_step=optimum.last_step,
        pearson_df=max(float(pearson_df), 1.0),
    )


def _with_sensitivity(
    problem: Problem, peak: Peak, estimate: MixedEstimate, request: MixedRequest
) -> MixedEstimate:
    (objective, optimum), transform, vcov = peak, problem.transform, estimate.vcov
    assert isinstance(objective, Profiled)
    changes, of_variances = gaussian_changes(objective, optimum.params, optimum.inverse)
    if request.df == "kenward-roger":
        factors, variance = unpack(objective.terms, optimum.params), objective.sigma**2
        adjusted, changes = kenward_roger(problem, objective.terms, factors, objective.covariance / variance)
        vcov, changes = variance * transform @ adjusted @ transform.T, variance * changes
    return estimate._replace(
        vcov=vcov,
        joint=linalg.block_diag(vcov, of_variances.T @ of_variances),
        sensitivity=Sensitivity(estimate.vcov, transform @ changes @ transform.T),
    )


def _with_clusters(
    sample: Sample, problem: Problem, peak: Peak, estimate: MixedEstimate, request: MixedRequest
) -> MixedEstimate:
    """With the clustered covariance, if that is named or the default moves to it."""
    objective, params, inverse = peak.objective, peak.optimum.params, peak.optimum.inverse
    terms, is_named = objective.terms, request.vcov == "cluster"
    clusters = terms[request.cluster_term].groups
    if not is_named and (request.vcov not in ("auto", "checked") or clusters.n < FEWEST_CLUSTERS):
        return estimate
    working = working_model(problem, terms, estimate, clusters)
    if problem.family.is_normal or not all(is_nested(term.groups, clusters) for term in terms):
        clustered = working_sandwich(working, estimate)
    else:
        bread = to_reported(objective, params, problem.transform) @ inverse
        clustered = likelihood_sandwich(problem, objective, params, bread, working.information, clusters)
    if is_named or is_overdispersed(sample.model, request.family, estimate):
        return estimate._replace(clustered=clustered)
    excess = find_excess(sample, estimate, clustered, working.information, request.cluster_term)
    return estimate._replace(
        excess=excess, clustered=clustered if excess and request.vcov == "auto" else None
    )

"""The regressions behind the tests of instruments."""

import itertools
from dataclasses import replace

import numpy as np

from panelproof.engines.python.least_squares import Solution
from panelproof.engines.python.rank import orthonormalise
from panelproof.engines.python.sample import Sample, combine
from panelproof.engines.python.sandwich import Scores
from panelproof.estimators.linear.in_python import few_clusters
from panelproof.estimators.linear.in_python.covariance import (
    count_parameters,
    covariance,
    sample_clusters,
    uncorrected_meat,
)
from panelproof.estimators.linear.records import (
    CONVENTIONS,
    Covariance,
    CovarianceRequest,
    ReducedForm,
    Specification,
)


def split_instruments(solution: Solution) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Orthonormal exogenous regressors and excluded instruments, and the endogenous ones net of the former."""
    stages = solution.first_stages
    exogenous, excluded = np.hsplit(stages[0].basis, [-len(stages[0].coef)])
    return exogenous, excluded, np.column_stack([excluded @ stage.coef + stage.residuals for stage in stages])


def reduced_form(
    solution: Solution, sample: Sample, request: CovarianceRequest, with_residual: bool
) -> ReducedForm:
    first = solution.first_stages[0]
    coef = [stage.coef for stage in solution.first_stages]
    residuals = [stage.residuals for stage in solution.first_stages]
    if with_residual:
        coordinates = first.basis.T @ solution.residuals
        coef.append(first.transform @ coordinates)
        residuals.append(solution.residuals - first.basis @ coordinates)
    unexplained = np.array([[one @ other for other in residuals] for one in residuals])
    norms = np.sqrt(np.diag(unexplained))

    def under(values: np.ndarray) -> Covariance:
        return covariance(replace(first, residuals=values), sample, request._replace(repairs=False), False)

    own, q = [under(values) for values in residuals], len(first.coef)
    covariances = np.empty((len(coef), len(coef), q, q))
    for a, found in enumerate(own):
        covariances[a, a] = found.matrix
    # A covariance is quadratic in the residuals, so that of a sum gives the cross term.
    for a, b in itertools.combinations(range(len(coef)), 2):
        ratio = norms[a] / norms[b]
        both = under(residuals[a] + ratio * residuals[b]).matrix
        covariances[a, b] = covariances[b, a] = (both - own[a].matrix - ratio**2 * own[b].matrix) / (
            2 * ratio
        )
    df, shrinkage = _reference(first, sample, request, own[0])
    is_testable = df > 0 and q < min(own[0].n_clusters, default=sample.n)
    if is_testable and with_residual and request.kind.startswith(("CR", "HC")):
        ways = sample_clusters(sample) or [combine([np.arange(sample.n)])]
        is_testable = not few_clusters.with_support(own[0], first, ways, False).one_cluster
    residual_df = sample.n - count_parameters(first, CONVENTIONS[request.ssc].effects)
    return ReducedForm(
        np.column_stack(coef), covariances, unexplained, float(residual_df), df, shrinkage, bool(is_testable)
    )


def _reference(
    solution: Solution, sample: Sample, request: CovarianceRequest, found: Covariance
) -> tuple[float, float]:
    """The denominator's degrees of freedom and the factor, for the F test of all the solution's coefficients."""
    count = len(solution.coef)
    if not request.is_satterthwaite or count == 1:
        return float(found.df.min()), 1.0
    if found.one_cluster:
        return 0.0, 0.0
    wishart = few_clusters.hotelling_df(solution, sample_clusters(sample)[0], np.eye(count))
    return wishart - count + 1, (wishart - count + 1) / wishart


def specification(solution: Solution, sample: Sample, request: CovarianceRequest) -> Specification:
    exogenous, excluded, endogenous = split_instruments(solution)
    moments = uncorrected_meat(Scores(excluded, solution.residuals), sample, request)
    controls = [stage.residuals for stage in solution.first_stages]
    columns = np.asfortranarray(np.column_stack([exogenous, endogenous, *controls]))
    basis, kept, _ = orthonormalise(columns, 1e-7 * np.linalg.norm(columns, axis=0))
    tested, coordinates = np.eye(len(kept))[kept >= len(solution.coef)], basis.T @ solution.residuals
    augmented = replace(
        solution,
        basis=basis,
        transform=tested,
        coef=tested @ coordinates,
        residuals=solution.residuals - basis @ coordinates,
    )
    found = covariance(augmented, sample, request._replace(repairs=False), False)
    return Specification(
        moments, augmented.coef, found.matrix, *_reference(augmented, sample, request, found)
    )

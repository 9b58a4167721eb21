"""The covariances of a least-squares solution, and their small-sample corrections."""

from collections.abc import Sequence

import numpy as np

from panelproof.engines.python.absorb import Absorber, count_components
from panelproof.engines.python.least_squares import Solution
from panelproof.engines.python.sample import Groups, Sample, Slopes, combine, is_nested
from panelproof.engines.python.sandwich import (
    Scores,
    cluster_factor,
    clustered,
    plain_meat,
    sandwich,
    serial_meat,
    signed_clusterings,
)
from panelproof.errors import EstimationError, UnsupportedError, check_choice
from panelproof.estimators.linear.in_python import few_clusters
from panelproof.estimators.linear.in_python.leverage import row_inflation
from panelproof.estimators.linear.records import (
    CONVENTIONS,
    COVARIANCES,
    SERIAL,
    Covariance,
    CovarianceRequest,
)


def sample_clusters(sample: Sample) -> list[Groups]:
    clusters = [sample.groups(grouping) for grouping in sample.model.clusters]
    for groups, grouping in zip(clusters, sample.model.clusters, strict=True):
        if groups.n < 2:
            raise EstimationError(
                f"{grouping.label} has one cluster in the sample. Cluster by another column, or use HC1."
            )
    return clusters


def count_parameters(solution: Solution, rule: str, clusters: Sequence[Groups] = ()) -> int:
    # As in fixest, every varying slope counts, whether or not its groups are nested in the clusters.
    n_slopes = sum(effect.n for effect in solution.effects if isinstance(effect, Slopes))
    if n_slopes and rule != "levels":
        raise UnsupportedError('Varying slopes are counted only as fixest counts them. Use ssc="fixest".')
    # A negative binomial's size is a parameter too.
    k = solution.basis.shape[1] + n_slopes + int("size" in solution.sums)
    effects = [effect for effect in solution.effects if not isinstance(effect, Slopes)]
    if not effects:
        return k
    if rule == "rank":
        if len(effects) == 2:
            return k + effects[0].n + effects[1].n - count_components(*effects)
        return k + int(Absorber(effects, None, exact=True).rank or 0)
    if rule != "unless_lone" or len(effects) == 1:
        ways = max(1, len(clusters)) if rule == "unless_lone" else 1
        effects = [
            effect for effect in effects if sum(is_nested(effect, groups) for groups in clusters) < ways
        ]
    redundant = [
        max(count_components(earlier, effect) for earlier in effects[:at])
        if at and rule == "connected"
        else 1
        for at, effect in enumerate(effects)
    ]
    return k + 1 + sum(effect.n for effect in effects) - sum(redundant)


def covariance(solution: Solution, sample: Sample, request: CovarianceRequest, poisson: bool) -> Covariance:
    found = _with_own_df(solution, sample, request, poisson)
    if request.df is None:
        return found
    if request.df == "effective":
        effective = few_clusters.fewest_effective(solution, sample_clusters(sample))
        return found._replace(df=np.maximum(effective - 1, 1))
    df = min(found.n_clusters) - 1 if request.df == "clusters" else request.df
    return found._replace(df=np.full(len(found.df), np.inf if df == "z" else float(df)))


def _with_own_df(solution: Solution, sample: Sample, request: CovarianceRequest, poisson: bool) -> Covariance:
    kind, convention = check_choice("vcov", request.kind, COVARIANCES), CONVENTIONS[request.ssc]
    clusters, n = sample_clusters(sample), sample.n
    counted = count_parameters(solution, convention.effects, clusters)
    residual_df = n - (
        count_parameters(solution, convention.effects) if convention.test == "residual" else counted
    )
    if residual_df < 1:
        raise EstimationError(
            f"{n} rows are too few for {n - residual_df} parameters. Drop terms or fixed effects."
        )
    if len(solution.coef) and kind in ("CR2", "CR3"):
        return (few_clusters.bias_reduced if kind == "CR2" else few_clusters.jackknife)(solution, clusters[0])
    counts, lag, repaired = tuple(groups.n for groups in clusters), 0, False
    shrunk = (n if convention.factor == "none" else n - 1) / (n - counted)
    scores, rule = (
        Scores(solution.basis, solution.residuals),
        convention.factor if kind in ("CR1", *SERIAL) else "none",
    )
    if clusters:
        if len(clusters) == 1 or not request.repairs:
            matrix = _sandwich(solution, _clustered_meat(scores, clusters, rule))
        else:
            information = np.eye(solution.basis.shape[1])
            matrix, repaired = clustered(scores, solution.transform, information, clusters, rule)
        matrix *= shrunk if kind == "CR1" else 1
    elif kind in SERIAL:
        meat, n_periods, lag = _serial_meat(scores, sample, request)
        matrix, counts = _sandwich(solution, meat) * shrunk * cluster_factor(n_periods, rule), (n_periods,)
    elif kind == "iid":
        # The Poisson variance is known, and only fixest corrects it.
        dispersion = shrunk if request.ssc == "fixest" else 1
        dispersion = dispersion if poisson else solution.residuals @ solution.residuals / (n - counted)
        matrix = solution.transform @ solution.transform.T * dispersion
    else:
        if power := {"HC2": -0.5, "HC3": -1}.get(kind):
            scores = Scores(solution.basis, solution.residuals * row_inflation(solution, power))
        matrix = _sandwich(solution, plain_meat(scores)) * (n / (n - counted) if kind == "HC1" else 1)
    normal = convention.test == "normal" and kind != "iid"
    if normal or (poisson and convention.test != "clusters"):
        df = np.inf
    else:
        df = min(counts) - 1 if counts and convention.test != "residual" else residual_df
    return Covariance(matrix, np.full(len(matrix), float(df)), counted, counts, lag, repaired)


def uncorrected_meat(scores: Scores, sample: Sample, request: CovarianceRequest) -> np.ndarray:
    """Under the request's kind of dependence, with no factor and no adjustment for leverage."""
    assert scores.residuals is not None
    if clusters := sample_clusters(sample):
        return _clustered_meat(scores, clusters, "none")
    if request.kind in SERIAL:
        return _serial_meat(scores, sample, request)[0]
    if request.kind == "iid":
        return scores.basis.T @ scores.basis * np.mean(scores.residuals**2)
    return plain_meat(scores)


def _clustered_meat(scores: Scores, clusters: Sequence[Groups], rule: str) -> np.ndarray:
    terms = signed_clusterings(clusters, rule)
    return np.sum([factor * plain_meat(scores, groups) for groups, factor in terms], axis=0)


def _sandwich(solution: Solution, meat: np.ndarray) -> np.ndarray:
    """The basis is orthonormal, so the bread is only the way back to the regressors."""
    return sandwich(solution.transform, meat)


def _serial_meat(scores: Scores, sample: Sample, request: CovarianceRequest) -> tuple[np.ndarray, int, int]:
    """Also returns the number of periods and the lag."""
    model = sample.model
    assert model.periods is not None and model.unit_codes is not None
    periods = sample.select(model.periods)
    n_periods = combine([periods - periods.min()]).n
    if n_periods < 2:
        raise EstimationError(f"{request.kind} needs more than one period in the sample.")
    lag = int(n_periods**0.25) if request.lag is None else request.lag
    units = sample.select(model.unit_codes) if request.kind == "NW" else None
    return serial_meat(scores, periods, units, lag), n_periods, lag

"""Liang and Zeger's (1986) estimating equations, with Yan and Fine's (2004) for the scale and correlation."""

import numpy as np
from numba import njit
from scipy import linalg, sparse

from panelproof.engines.python.identification import effective_clusters, identified_by_one
from panelproof.engines.python.sample import Groups
from panelproof.engines.python.sandwich import Scores, plain_meat, sandwich
from panelproof.errors import EstimationError, check_choice
from panelproof.estimators.common.in_python.problem import (
    Problem,
    build_problem,
    drop_levels_without_events,
    group_runs,
    group_starts,
    sorting_order,
    usable_sample,
)
from panelproof.estimators.gee.in_python.correlation import STRUCTURES, Independence, UnstructuredByPeriod
from panelproof.estimators.gee.records import FEW_CLUSTERS, GEE_LINKS, GeeEstimate, GeeRequest
from panelproof.formula.model import BoundModel
from panelproof.results.families import Link, family_named

_MOST_ITERATIONS = 300
_SETTLED = 1e-8  # the last step, in standard errors
_REMEMBERED_STEPS = 5


class _Equations:
    """The estimating equations under one working correlation, as they stand at the last `move_to`."""

    def __init__(self, problem: Problem, request: GeeRequest, correlation: Independence) -> None:
        self.problem, self.link, self.correlation = problem, problem.family.link(request.link), correlation
        self._roots, self._mass = np.sqrt(problem.weights), problem.weights.sum()
        self._runs = group_runs(correlation.starts, problem.basis.shape[1])

    def move_to(self, coef: np.ndarray) -> bool:
        """False where these coefficients give a mean outside the family's range."""
        problem, link = self.problem, self.link
        linear = problem.basis @ coef
        linear += problem.offset
        if link.needs_positive and not linear.min() > 0:
            return False
        self.coef = coef
        self.means, slopes = link.means_and_slopes(linear)
        variances = problem.family.variance(self.means)
        self.slopes, residuals, squares, squared_means = _standardise(
            problem.outcome, self.means, slopes, variances, self._roots
        )
        self.scale = float(squares / self._mass)
        if not np.isfinite(self.scale):
            return False
        # Rounding leaves errors of this many standard errors, however long the iterations run.
        self._noise = 1e-15 * np.sqrt(np.divide(len(linear) * squared_means, squares))
        if not np.isfinite(self._noise) and self.scale > 0:
            return False
        if not self._noise < 1e-4:
            raise EstimationError(
                "The regressors fit the outcome perfectly, so there are no errors to estimate."
            )
        if len(self.correlation.alpha):
            self.correlation.estimate(residuals * self._roots, self.scale)
        n_clusters = len(self.correlation.starts) - 1
        self.row_scores = self.slopes * self.correlation.solve(residuals[:, None], 0, n_clusters)[:, 0]
        self.score = self.row_scores @ problem.basis
        return bool(np.isfinite(self.score).all())

    def information(self, runs: list[tuple[int, int]] | None = None) -> np.ndarray:
        """Of some runs of clusters, or of all, with a scale of one."""
        starts, basis = self.correlation.starts, self.problem.basis
        total = np.zeros((basis.shape[1],) * 2)
        for first, last in runs or self._runs:
            rows = slice(starts[first], starts[last])
            scaled = basis[rows] * self.slopes[rows, None]
            total += scaled.T @ self.correlation.solve(scaled, first, last)
        return total

    def cluster_scores(self) -> np.ndarray:
        rows = np.arange(len(self.row_scores))
        return sparse.csr_array((self.row_scores, rows, self.correlation.starts)) @ self.problem.basis

    def _is_solution(self) -> bool:
        """A runaway fit can seem to settle: its information has vanished, or its errors dwarf any step."""
        self.final_information = self.information()
        step = np.linalg.solve(self.final_information, self.score)
        size = np.sqrt(abs(step @ self.score) / (self.scale * self.problem.weights.mean()))
        return bool(
            size < 100 * max(_SETTLED, self._noise) and (self.link.has_units or np.abs(step).max() < 1e-4)
        )

    def solve(self, coef: np.ndarray) -> bool:
        """Fisher scoring. Near the solution the information is kept, and Anderson's mixing makes up for that."""
        if not self.move_to(coef):
            return False
        first_scale = self.scale
        mean_weight, size = self._mass / len(self._roots), np.inf
        points: list[np.ndarray] = []
        steps: list[np.ndarray] = []
        for _ in range(_MOST_ITERATIONS):
            score, before = self.score, size
            if not points:
                inverse = np.linalg.inv(self.information())
            step = inverse @ score
            size = np.sqrt(abs(step @ score) / (self.scale * mean_weight))
            if size < max(_SETTLED, self._noise):
                return self._is_solution()
            if size > before or size > 0.1 * np.sqrt(len(self._roots)):
                points, steps = [], []
                step = step / 2 if size > before else step
            else:
                points, steps = [*points[-_REMEMBERED_STEPS:], coef], [*steps[-_REMEMBERED_STEPS:], step]
                step = _mix(np.array(points), np.array(steps))
            for _ in range(30):
                if self.move_to(coef + step):
                    break
                step = step / 2
            else:
                return False
            coef = self.coef
            if self.scale > 1e8 * first_scale:
                break
        return False


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})
def _standardise(
    outcome: np.ndarray, means: np.ndarray, slopes: np.ndarray, variances: np.ndarray, roots: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """The slopes and residuals on the weighted Pearson scale, and there the residuals' and means' squares."""
    scaled, residuals = np.empty(len(means)), np.empty(len(means))
    squares = squared_means = 0.0
    for row in range(len(means)):
        factor = roots[row] / np.sqrt(variances[row])
        residual = (outcome[row] - means[row]) * factor
        scaled[row], residuals[row] = slopes[row] * factor, residual
        squares += residual * residual
        squared_means += (means[row] * factor) ** 2
    return scaled, residuals, squares, squared_means


def _mix(points: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Anderson's (1965) step: from the combination of the last points whose own step is the shortest."""
    if len(points) == 1:
        return steps[0]
    changes = steps[:-1] - steps[-1]
    shares = linalg.lstsq(changes.T, steps[-1], 1e-10, check_finite=False, lapack_driver="gelsy")[0]
    return steps[-1] - shares @ (changes + points[:-1] - points[-1])


def _starting_coefficients(problem: Problem, link: Link) -> np.ndarray:
    means = link.starting_means(problem.outcome, problem.weights)
    n = len(means)
    coef = (link.apply(means) - problem.offset) @ problem.basis / n
    fitted, (lowest, highest) = link.invert(problem.basis @ coef + problem.offset), problem.family.bounds
    if not lowest <= fitted.min() <= fitted.max() <= highest:
        return (link.apply(means.mean()) - problem.offset) @ problem.basis / n
    return coef


def fit_gee(model: BoundModel, request: GeeRequest) -> GeeEstimate:
    family = family_named(check_choice("family", request.family, GEE_LINKS))
    sample = usable_sample(model, family.name, whole=False)
    drop_levels_without_events(sample, family)
    clusters = sample.groups(model.clusters[0])
    if clusters.n < 2:
        raise EstimationError("GEE needs two clusters or more, and the usable rows form one.")
    if request.corstr != "independence" and clusters.n == sample.n:
        raise EstimationError(
            "Every cluster has one row, so there is no correlation to estimate. Use corstr='independence'."
        )
    periods = np.zeros(1, dtype=np.int64)
    if request.corstr in ("ar1", "unstructured"):
        assert model.periods is not None
        periods = sample.select(model.periods).astype(np.int64)
        periods -= periods.min()
    order = sorting_order(clusters.codes * (periods.max() + 1) + periods)
    periods = periods[order] if order is not None and len(periods) > 1 else periods
    problem, starts = build_problem(sample, family, order), group_starts(clusters.sizes)
    structure = UnstructuredByPeriod if request.period_scales else STRUCTURES[request.corstr]
    correlation = structure(starts, periods, problem.weights)

    with np.errstate(all="ignore"):
        start = _starting_coefficients(problem, family.link(request.link))
        equations = _solved(problem, request, Independence(starts, periods, problem.weights), start)
        information = equations.final_information
        independent = information / equations.scale
        if request.corstr != "independence":
            start, equations = equations.coef, None  # type: ignore[assignment]
            equations = _solved(problem, request, correlation, start)
            information = equations.final_information

    inverse, scores = np.linalg.inv(information), equations.cluster_scores()
    robust = sandwich(inverse, plain_meat(Scores(scores)))
    covariance = inverse * equations.scale if request.vcov == "model" else robust
    transform = problem.transform
    quasi = family.quasi_likelihood(problem.outcome, equations.means)
    one_cluster, effective = _reliance(equations, clusters.sizes)
    keys = problem.design.keys
    tested = [at for at, key in enumerate(keys) if (key or len(keys) == 1) and at not in one_cluster]
    moves = request.vcov is None and (effective[tested] < FEW_CLUSTERS).any()
    if moves or request.vcov == "bias-corrected":
        covariance = _mancl_derouen(equations, information, scores)
    return GeeEstimate(
        design=problem.design,
        coef=transform @ equations.coef,
        vcov=sandwich(transform, covariance),
        model_variances=((transform @ inverse) * transform).sum(axis=1)
        * equations.scale
        * problem.weights.mean(),
        alpha=correlation.alpha,
        scale=equations.scale,
        n_clusters=clusters.n,
        largest_cluster=int(clusters.sizes.max()),
        quasi_likelihood=float(problem.weights @ quasi),
        cic=float((independent * robust).sum()),
        one_cluster=one_cluster,
        effective_clusters=effective,
        robust_variances=np.diag(sandwich(transform, robust)) if moves else None,
    )


def _reliance(equations: _Equations, sizes: np.ndarray) -> tuple[tuple[int, ...], np.ndarray]:
    """The coefficients that one cluster alone identifies, and each one's effective number of clusters."""
    problem = equations.problem
    clusters = Groups(np.repeat(np.arange(len(sizes), dtype=np.int32), sizes), sizes)
    leverages = np.bincount(clusters.codes, np.einsum("ij,ij->i", problem.basis, problem.basis)) / sizes.sum()
    scaled = problem.basis / np.sqrt(sizes.sum())
    alone = identified_by_one(scaled, problem.transform, clusters, leverages=leverages)
    np.multiply(problem.basis, equations.slopes[:, None], out=scaled)
    bread = problem.transform @ np.linalg.inv(scaled.T @ scaled)
    return tuple(sorted(alone)), effective_clusters(scaled, bread, clusters)


def _solved(
    problem: Problem, request: GeeRequest, correlation: Independence, start: np.ndarray
) -> _Equations:
    equations = _Equations(problem, request, correlation)
    try:
        # What is no correlation at the independence fit is not worth iterating on.
        is_estimated = request.corstr == "unstructured" and equations.move_to(start)
        converged = (is_estimated and not correlation.is_positive_definite()) or equations.solve(start)
    except np.linalg.LinAlgError:
        converged = False
    if converged and not correlation.is_positive_definite():
        raise EstimationError(
            f"The estimated {request.corstr} correlation is not positive definite, so it is no correlation. "
            "Choose a simpler corstr."
        )
    if not converged:
        raise EstimationError(
            "The GEE did not converge. Choose a simpler corstr, or look for extreme values."
        )
    return equations


def _mancl_derouen(equations: _Equations, information: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Mancl and DeRouen (2001): each cluster's score, through the information of all the other clusters."""
    whiten = np.linalg.inv(np.linalg.cholesky(information))
    changes, identity = scores @ whiten.T, np.eye(len(information))
    starts = equations.correlation.starts
    for first, last in group_runs(starts, len(information) ** 2):
        rows = slice(starts[first], starts[last])
        scaled = equations.problem.basis[rows] * equations.slopes[rows, None] @ whiten.T
        solved = equations.correlation.solve(scaled, first, last)
        if last - first == 1:
            own = (scaled.T @ solved)[None]
        else:
            own = np.add.reduceat(scaled[:, :, None] * solved[:, None], starts[first:last] - starts[first])
        # Along a direction that one cluster alone identifies, its score is zero and stays so.
        is_high = np.einsum("gii->g", own) > 0.99
        run = changes[first:last, :, None]
        run[is_high] = _pseudo_inverse(identity - own[is_high]) @ run[is_high]
        run[~is_high] = np.linalg.solve(identity - own[~is_high], run[~is_high])
    return sandwich(whiten.T, plain_meat(Scores(changes)))


def _pseudo_inverse(matrices: np.ndarray) -> np.ndarray:
    spectra, axes = np.linalg.eigh(matrices)
    return axes / np.where(spectra > 1e-8, spectra, np.inf)[:, None] @ axes.swapaxes(1, 2)

"""The wild cluster bootstrap of a Wald statistic: for several restrictions, and for instruments.

With instruments it is the restricted efficient bootstrap of Davidson and MacKinnon (2010), in which a cluster's
weight multiplies its residuals in every equation. No draw is refitted: all that it needs is summed by cluster first.
"""

import numpy as np

from panelproof.engines.python.kernels import group_sums
from panelproof.engines.python.least_squares import Solution
from panelproof.engines.python.sample import Groups
from panelproof.estimators.linear.bootstrap_records import TIE, WaldRequest
from panelproof.estimators.linear.in_python.leverage import crossing_effects, full_basis
from panelproof.estimators.linear.in_python.reduced_forms import split_instruments
from panelproof.progress import progress_bar


def wald_p_values(solution: Solution, clusters: Groups, request: WaldRequest) -> np.ndarray:
    """For each row of the request's distances."""
    problem, values = _Problem(solution, clusters, request.contrasts), request.draws.values
    p_values = []
    with progress_bar("Bootstrap", len(request.distances) * request.draws.count, " draws") as bar:
        for distance in request.distances:
            null = _Null(problem, distance * request.impose_null)
            # Weights of one give back the data.
            covariance = null.draw(np.ones((1, clusters.n)))[1]
            observed = _root_wald(distance[None], covariance)[0]
            exceeding, valid = 0.0, 0.0
            for codes, mass in request.draws.blocks():
                drawn = _root_wald(*null.draw(values[codes]))
                exceeding += mass[drawn > observed + TIE * (1 + observed) ** 2].sum()
                valid += mass[~np.isnan(drawn)].sum()
                bar.update(len(codes))
            p_values.append(exceeding / valid)
    return np.array(p_values)


def _root_wald(distances: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    """NaN for a draw whose covariance is singular."""
    squares = np.einsum("bi,bi->b", distances, _solve(covariances, distances[:, :, None])[:, :, 0])
    return np.sqrt(np.where(squares >= 0, squares, np.nan))


def _solve(matrices: np.ndarray, sides: np.ndarray) -> np.ndarray:
    found, regular = np.full(sides.shape, np.nan), np.linalg.slogdet(matrices)[0] > 0
    found[regular] = np.linalg.solve(matrices[regular], sides[regular])
    return found


class _Problem:
    """The regressors are orthonormal exogenous columns, and then the endogenous ones net of those."""

    def __init__(self, solution: Solution, clusters: Groups, contrasts: np.ndarray) -> None:
        exogenous, excluded, self.endogenous = solution.basis, solution.basis[:, :0], solution.basis[:, :0]
        if solution.first_stages:
            exogenous, excluded, self.endogenous = split_instruments(solution)
        self.clusters, self.residuals, self.n_exogenous = clusters, solution.residuals, exogenous.shape[1]
        self.instruments = np.hstack([exogenous, excluded])
        self.regressors = np.hstack([exogenous, self.endogenous])
        projected = np.hstack([exogenous, excluded @ (excluded.T @ self.endogenous)])
        self.contrasts = contrasts @ solution.transform @ (solution.basis.T @ projected)
        self.bread = np.linalg.inv(projected.T @ projected)
        dummies = full_basis(solution, crossing_effects(solution, clusters))[:, len(solution.coef) :]
        self.basis = np.asfortranarray(np.hstack([self.instruments, dummies]))
        # A restriction's weights on the outcome are its own column here, plus a draw's mixture of the instruments.
        self.loadings = np.asfortranarray(
            np.hstack([exogenous @ self.contrasts[:, : self.n_exogenous].T, excluded])
        )
        self.overlaps = self.by_cluster(self.basis, self.loadings)

    def by_cluster(self, columns: np.ndarray, factors: np.ndarray) -> np.ndarray:
        """Factors x clusters x columns."""
        return np.array([group_sums(columns, self.clusters.codes, self.clusters.n, one) for one in factors.T])


class _Null:
    """The model fitted under a null, from which the draws are made."""

    def __init__(self, problem: _Problem, distance: np.ndarray) -> None:
        self.problem, contrasts, instruments = problem, problem.contrasts, problem.instruments
        shift = problem.bread @ contrasts.T
        errors = problem.residuals + problem.regressors @ (
            shift @ np.linalg.solve(contrasts @ shift, distance)
        )
        # The first stage is efficient once it controls for the structural error.
        control = errors - instruments @ (instruments.T @ errors)
        slopes = control @ problem.endogenous / (control @ control)
        self.first_stage = instruments.T @ (problem.endogenous - np.outer(errors, slopes))
        resampled = np.column_stack([errors, problem.endogenous - instruments @ self.first_stage])
        self.moments = problem.by_cluster(problem.basis, resampled)
        self.own = problem.by_cluster(problem.loadings, resampled)

    def draw(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each draw's restrictions less their null values, and their uncorrected clustered covariance."""
        problem, k = self.problem, self.problem.n_exogenous
        width, count = problem.instruments.shape[1], len(problem.contrasts)
        moments = (weights @ self.moments).transpose(1, 2, 0)
        errors, stage = moments[:, :width, :1], self.first_stage + moments[:, :width, 1:]
        on_exogenous, on_excluded = stage[:, :k], stage[:, k:]
        turned = on_excluded.transpose(0, 2, 1)
        estimator = _solve(turned @ on_excluded, turned)
        slopes = estimator @ errors[:, k:]
        others = errors[:, :k] - on_exogenous @ slopes
        distances = (problem.contrasts @ np.concatenate([others, slopes], axis=1))[:, :, 0]

        mixture = np.concatenate([np.ones((len(weights), 1, 1)), -slopes], axis=1)
        fitted = moments @ mixture
        fitted[:, :width] = self.first_stage @ slopes
        fitted[:, :k] += others
        sums = weights * (mixture[:, :, 0] @ self.own.transpose(2, 0, 1))
        sums -= fitted[:, :, 0] @ problem.overlaps.transpose(0, 2, 1)
        sums = sums.transpose(1, 0, 2)
        shares = (problem.contrasts[:, k:] - problem.contrasts[:, :k] @ on_exogenous) @ estimator
        scores = sums[:, :count] + shares @ sums[:, count:]
        return distances, scores @ scores.transpose(0, 2, 1)

"""One-step and two-step GMM (Arellano and Bond 1991; Blundell and Bond 1998), with Windmeijer's (2005) errors."""

import numpy as np

from panelproof.errors import EstimationError
from panelproof.estimators.gmm.in_python.problem import Problem, build
from panelproof.estimators.gmm.records import Answer, Request
from panelproof.formula.model import BoundModel


def _whitener(matrix: np.ndarray) -> np.ndarray:
    """R, with a row for each dimension of the matrix, such that R'R is a general inverse of it."""
    scales = np.sqrt(np.diag(matrix))
    scales = np.where(scales > 1e-10 * scales.max(initial=0), scales, np.inf)
    spectrum, axes = np.linalg.eigh(matrix / np.outer(scales, scales))
    spans = spectrum > 1e-12 * spectrum.max(initial=0)
    return (axes[:, spans] / np.sqrt(spectrum[spans])).T / scales


def _identifies(slopes: np.ndarray) -> bool:
    norms = np.linalg.norm(slopes, axis=0)
    if len(slopes) < len(norms) or not norms.all():
        return False
    return bool(np.linalg.svd(slopes / norms, compute_uv=False)[-1] > 1e-7)


class _Moments:
    """The instruments' products with the data."""

    def __init__(self, problem: Problem) -> None:
        self.problem, instruments = problem, problem.instruments
        self.slopes, self.target = (
            instruments.products(problem.regressors),
            instruments.total(problem.outcome),
        )
        self.differenced, self.owners = (np.array([name[at] for name in instruments.names]) for at in (0, 1))

    def residuals(self, coef: np.ndarray) -> np.ndarray:
        return self.problem.outcome - self.problem.regressors.combined(coef)

    def bread(self, root: np.ndarray) -> np.ndarray:
        """From a sum of moments to coefficients, under the weights root'root."""
        if not _identifies(root @ self.slopes):
            raise EstimationError(
                f"The instruments do not identify the {self.slopes.shape[1]} coefficients. It takes at least as "
                "many relevant instruments, and more units. Add lags to instruments=, or drop terms."
            )
        return np.linalg.pinv(root @ self.slopes) @ root

    def least_criterion(self, covariance: np.ndarray, chosen: np.ndarray) -> np.ndarray:
        """Hansen's J at the efficient estimates from the chosen instruments, and their number."""
        root = _whitener(covariance[np.ix_(chosen, chosen)])
        slopes, target = root @ self.slopes[chosen], root @ self.target[chosen]
        if not _identifies(slopes):
            return np.full(2, np.nan)
        return np.array([np.square(target - slopes @ np.linalg.lstsq(slopes, target)[0]).sum(), len(root)])


def fit(model: BoundModel, request: Request) -> Answer:
    problem = build(model, request)
    moments, instruments = _Moments(problem), problem.instruments
    first_root = _whitener(instruments.products(instruments))
    bread = moments.bread(first_root)
    coef = bread @ moments.target
    first = instruments.by_unit(moments.residuals(coef))
    covariance = first @ first.T
    vcov, root = bread @ covariance @ bread.T, _whitener(covariance)
    is_singular = len(root) < len(first_root)
    if is_singular:
        # The Moore-Penrose inverse, which plm and xtabond2 also fall back on.
        axes, singular, _ = np.linalg.svd(first, full_matrices=False)
        root = (axes[:, : len(root)] / singular[: len(root)]).T
    if request.steps == 2:
        bread = moments.bread(root)
        coef = bread @ moments.target
        weighted = root.T @ (root @ (moments.target - moments.slopes @ coef))
        # How the second step's estimates move with the first's, through the weights.
        by_unit = problem.regressors.by_unit(instruments.combined(weighted)).T
        change = bread @ (instruments.products(problem.regressors, weighted @ first) + first @ by_unit)
        plain = bread @ covariance @ bread.T
        vcov = plain + change @ plain + plain @ change.T + change @ vcov @ change.T
    residuals = moments.residuals(coef)

    differenced, owners = moments.differenced, moments.owners
    subsets = [owners == owner for owner in range(len(request.instruments))] + [~differenced & (owners >= 0)]
    whole = moments.least_criterion(covariance, np.ones(len(instruments), dtype=bool))
    return Answer(
        design=problem.design,
        coef=problem.transform @ coef,
        vcov=problem.transform @ vcov @ problem.transform.T,
        n_units=residuals.shape[1],
        n_instruments=len(first_root),
        is_singular=is_singular,
        hansen=float(np.square(root @ (moments.target - moments.slopes @ coef)).sum()),
        two_step_hansen=float(whole[0]),
        ar=np.array([_autocorrelation(moments, residuals, bread, vcov, order) for order in request.orders]),
        subsets=np.array([whole - moments.least_criterion(covariance, ~subset) for subset in subsets]),
    )


def _autocorrelation(
    moments: _Moments, residuals: np.ndarray, bread: np.ndarray, vcov: np.ndarray, order: int
) -> float:
    """Arellano and Bond's m statistic, of the differenced residuals."""
    paired = moments.problem.paired
    changes = (residuals - np.roll(residuals, 1, axis=0)) * paired
    lagged = np.zeros_like(changes)
    lagged[order:] = changes[:-order] * paired[order:]
    products = np.einsum("ti,ti->i", changes, lagged)
    slopes = moments.problem.regressors.total(lagged - np.roll(lagged, -1, axis=0))
    shared = bread @ (moments.problem.instruments.total(residuals * products) * moments.differenced)
    variance = products @ products - 2 * slopes @ shared + slopes @ vcov @ slopes
    return products.sum() / np.sqrt(variance) if variance > 0 else np.nan

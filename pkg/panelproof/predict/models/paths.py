"""Linear and generalised linear fits along a path of penalties, from arrays."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from panelproof.results.families import IDENTITY, POISSON, Family, Link

TOLERANCE, MAX_ITERATIONS = 1e-6, 5000
HIGHEST_MULTIPLE = 100  # of the largest training target, that a step of the fit may reach


class Line(NamedTuple):
    intercept: float
    slopes: np.ndarray
    link: Link = IDENTITY
    ceiling: float = np.inf  # of the linear predictor, so that one outlying row cannot overflow

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.link.invert(np.minimum(self.intercept + x @ self.slopes, self.ceiling))


def least_squares(x: np.ndarray, y: np.ndarray) -> Line:
    """The shortest solution, where columns are collinear."""
    return linear_path(x, y, [0.0], 0.0)[0]


def linear_path(
    x: np.ndarray,
    y: np.ndarray,
    alphas: Sequence[float],
    l1_ratio: float,
    weights: np.ndarray | None = None,
    start: np.ndarray | None = None,
) -> list[Line]:
    """For each alpha, the minimiser of scikit-learn's `ElasticNet` objective. The data are read once."""
    n, width = x.shape
    x_mean, y_mean = np.average(x, axis=0, weights=weights) if width else x[0], np.average(y, weights=weights)
    x, y = x - x_mean, y - y_mean
    if weights is not None:
        x *= np.sqrt(weights)[:, None]
        y *= np.sqrt(weights)
    gram, moments = x.T @ x, x.T @ y
    if l1_ratio == 0 or width == 0:
        values, vectors = np.linalg.eigh(gram)
        # The columns are standardised, so a direction this weak is rounding error.
        kept = values > 1e-12 * max(values.max(initial=0), n if weights is None else 0)
        values, vectors = values[kept], vectors[:, kept]
        slopes = [vectors @ (vectors.T @ moments / (values + n * alpha)) for alpha in alphas]
    else:
        from sklearn.linear_model import enet_path

        _, path, _ = enet_path(
            x,
            y,
            l1_ratio=l1_ratio,
            alphas=np.array(alphas, dtype=float),
            precompute=gram,
            Xy=moments,
            coef_init=None if start is None else start.copy(),
            check_input=False,
            tol=TOLERANCE,
            max_iter=MAX_ITERATIONS,
        )
        # The path runs from the largest alpha down.
        slopes = list(path.T[np.argsort(np.argsort(-np.array(alphas)))])
    return [Line(float(y_mean - x_mean @ each), each) for each in slopes]


def glm_path(
    x: np.ndarray, y: np.ndarray, family: Family, alphas: Sequence[float], l1_ratio: float
) -> list[Line]:
    """As `linear_path`, for half the mean deviance. Each fit starts from that of the next larger alpha."""
    if family.is_normal:
        return linear_path(x, y, np.abs(alphas).tolist(), l1_ratio)
    is_count = family is POISSON
    start = np.log(max(y.mean(), 1e-9)) if is_count else logit(y.mean().clip(1e-9, 1 - 1e-9))
    ceiling = np.log(HIGHEST_MULTIPLE * max(y.max(), 1)) if is_count else np.inf
    line = Line(float(start), np.zeros(x.shape[1]), family.link(), ceiling)

    def objective(line: Line, alpha: float) -> float:
        linear, slopes = line.intercept + x @ line.slopes, line.slopes
        cumulant = np.exp(linear.clip(max=700)) if is_count else np.logaddexp(0, linear)
        penalty = l1_ratio * np.abs(slopes).sum() + (1 - l1_ratio) * slopes @ slopes / 2
        return float(np.mean(cumulant - y * linear) + alpha * penalty)

    lines = {}
    for alpha in sorted(alphas, reverse=True):
        value = objective(line, alpha)
        for _ in range(100):
            mean = line.predict(x)
            weights = np.maximum(family.variance(mean), 1e-10)
            working = line.intercept + x @ line.slopes + (y - mean) / weights
            (step,) = linear_path(x, working, [alpha], l1_ratio, weights, line.slopes)
            for share in 0.5 ** np.arange(30):
                moved = line._replace(
                    intercept=line.intercept + share * (step.intercept - line.intercept),
                    slopes=line.slopes + share * (step.slopes - line.slopes),
                )
                if (lower := objective(moved, alpha)) <= value:
                    break
            line, gain, value = moved, value - lower, lower
            if gain <= 1e-9 * max(y.mean(), 1e-9):
                break
        else:
            warnings.warn("The fit did not converge in 100 steps.", RuntimeWarning, stacklevel=1)
        lines[alpha] = line
    return [lines[alpha] for alpha in alphas]

"""A quick normal approximation of the posterior. It only shapes the sampler's coordinates."""

from typing import NamedTuple

import numpy as np
from scipy import linalg, optimize

from panelproof.errors import EstimationError
from panelproof.estimators.bayes.in_python.density import Density
from panelproof.estimators.bayes.in_python.likelihood import derivatives
from panelproof.estimators.bayes.in_python.problem import Draws

_ROUNDS = 12
_SMALLEST_LOG_SIGMA = np.log(2e-6)


class Whitened(NamedTuple):
    """The density as a function of one vector: outer = centre + root @ its head, and its tail is z."""

    density: Density
    centre: np.ndarray
    root: np.ndarray

    @property
    def n_head(self) -> int:
        return self.root.shape[1]

    def __call__(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        k = self.n_head
        value, by_outer, by_noise = self.density(self.centre + self.root @ point[:k], point[k:])
        return value, np.concatenate([by_outer @ self.root, by_noise])

    def to_draws(self, heads: np.ndarray, noises: np.ndarray) -> Draws:
        """Writes over `noises`."""
        return self.density.to_draws(self.centre + heads @ self.root.T, noises)


def fixed_noises(density: Density) -> np.ndarray:
    """Values of z to average over, in opposite pairs."""
    half = np.random.default_rng(0).standard_normal((12, density.n_noise))
    return np.stack([half, -half], axis=1).reshape(24, -1)[: 24 if density.n_noise else 1]


def saturated_likelihood(density: Density) -> tuple[np.ndarray, np.ndarray]:
    """The normal likelihood that suits a model which nearly reproduces the outcome."""
    working = density.problem.outcome if density.gaussian else density.likelihood.saturated()
    weights = derivatives(density.problem, working, 1.0)[1]
    return weights, weights * working


def whiten(density: Density) -> Whitened:
    """Coordinates around one mode, which need not be the highest."""
    normal = saturated_likelihood(density)
    return settle(_first_guess(density, *normal), *normal)


def settle(target: Whitened, weights: np.ndarray, weighted: np.ndarray) -> Whitened:
    """Alternate between the best outer parameters and the normal likelihood that suits them."""
    density = target.density
    noises = fixed_noises(density)
    for round_ in range(_ROUNDS):
        density.approximate(weights, weighted, target.centre)
        target, moved = climb(target, noises[:4])
        if density.gaussian and target.centre[-1] < _SMALLEST_LOG_SIGMA:
            raise EstimationError(
                "The model reproduces the outcome exactly, so there is no noise to estimate. "
                "Remove the term that determines it."
            )
        if round_ > 1 and moved < 0.1:
            break
        if not density.gaussian:
            new_weights, new_weighted = expected_likelihood(density, target.centre, noises)
            share = 1.0 if round_ < 2 else 0.7
            weights = share * new_weights + (1 - share) * weights
            weighted = share * new_weighted + (1 - share) * weighted
        if round_ == 0:
            target = _rescale(target, noises[:2])
    return _rescale(target, noises[:4])


def _first_guess(density: Density, weights: np.ndarray, weighted: np.ndarray) -> Whitened:
    design, k = density.design, len(density.free)
    information = design.T @ (weights[:, None] * design) + np.diag(density.scales**-2)
    root = np.eye(density.n_outer) / np.sqrt(len(design))
    root[:k, :k] = linalg.inv(linalg.cholesky(information))
    centre = np.zeros(density.n_outer)
    centre[:k] = root[:k, :k] @ root[:k, :k].T @ ((weighted - weights * density.problem.offset) @ design)
    for covariance, place in density.covariances:
        centre[place][: covariance.width] = np.log([min(0.5, prior.scale) for prior in covariance.sds])
        root[place, place] = np.eye(covariance.size) / np.sqrt(covariance.n_groups)
    return Whitened(density, centre, root)


def _loss(head: np.ndarray, target: Whitened, noises: np.ndarray) -> tuple[float, np.ndarray]:
    """Averaged over z, since its mode is no typical value: the best variance there is too small."""
    values, gradients = zip(*(target(np.concatenate([head, noise])) for noise in noises), strict=True)
    loss, gradient = -float(np.mean(values)), -np.mean(gradients, axis=0)[: len(head)]
    return (loss, gradient) if np.isfinite(loss + gradient.sum()) else (np.inf, np.zeros_like(head))


def climb(target: Whitened, noises: np.ndarray, tolerance: float = 0.02) -> tuple[Whitened, float]:
    start = np.zeros(target.n_head)
    if not len(start):
        return target, 0.0
    # The line search can step back from a high wall, but not from an infinite one.
    wall = _loss(start, target, noises)[0] + 1e3

    def walled(head: np.ndarray) -> tuple[float, np.ndarray]:
        loss, gradient = _loss(head, target, noises)
        return (loss, gradient) if loss < wall else (wall, np.zeros_like(head))

    options = {"maxiter": 200, "gtol": tolerance, "ftol": 0.0}
    best = optimize.minimize(walled, start, jac=True, method="L-BFGS-B", options=options).x
    return target._replace(centre=target.centre + target.root @ best), float(np.abs(best).max())


def _rescale(target: Whitened, noises: np.ndarray) -> Whitened:
    """Make the curvature at the centre the identity."""
    steps = 0.1 * np.eye(len(target.centre))
    rows = [(_loss(step, target, noises)[1] - _loss(-step, target, noises)[1]) / 0.2 for step in steps]
    hessian = np.reshape(rows, steps.shape)
    values, vectors = np.linalg.eigh((hessian + hessian.T) / 2)
    return target._replace(root=target.root @ vectors / np.sqrt(np.maximum(np.abs(values), 1e-10)))


def expected_likelihood(
    density: Density, outer: np.ndarray, noises: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The normal likelihood with the true one's average score and curvature over the effects' spread."""
    dispersion = np.exp(density.log_dispersion(outer))
    sums = np.zeros((3, len(density.design)))
    for noise in noises:
        linear = density.linear_predictor(outer, noise)
        sums += linear, *derivatives(density.problem, linear, dispersion)
    linear, score, weights = sums / len(noises)
    return weights, weights * linear + score

"""How uncertain the variances are, and what that does to the coefficients' covariance."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg

from panelproof.estimators.common.in_python.terms import Term, pack, unpack
from panelproof.estimators.mixed.in_python.gaussian import Profiled
from panelproof.estimators.mixed.in_python.optimiser import Objective


def _variances(terms: Sequence[Term], theta: np.ndarray) -> np.ndarray:
    """The lower triangles of the terms' covariances, in the user's units."""
    roots = [term.transform @ factor for term, factor in zip(terms, unpack(terms, theta), strict=True)]
    return pack([root @ root.T for root in roots])


def to_reported(objective: Objective, params: np.ndarray, transform: np.ndarray) -> np.ndarray:
    """Outside the Gaussian family: the derivatives of the coefficients and variances in the parameters."""
    terms, theta = objective.terms, params[objective.n_fixed :]
    # Central differences of a quadratic are exact.
    changes = [
        _variances(terms, theta + step) - _variances(terms, theta - step) for step in np.eye(len(theta))
    ]
    return linalg.block_diag(transform, np.transpose(changes) / 2)


def gaussian_changes(
    objective: Profiled, params: np.ndarray, inverse: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How the coefficients' covariance and the variances change with each independent standard error.

    The residual variance follows the other parameters along its profile, and has an error of its own besides.
    """

    def at(theta: np.ndarray) -> np.ndarray:
        objective.value(theta)
        return np.append(objective.covariance, _variances(objective.terms, theta) * objective.sigma**2)

    steps = np.diag(1e-4 * objective.scales(params))
    slopes = np.array([(at(params + step) - at(params - step)) / (2 * step.sum()) for step in steps])
    changes = np.vstack([square_root(inverse).T @ slopes, at(params) * np.sqrt(2 / objective.residual_df)])
    p = len(objective.coef)
    return changes[:, : p * p].reshape(-1, p, p), changes[:, p * p :]


def square_root(covariance: np.ndarray) -> np.ndarray:
    errors = np.sqrt(np.diag(covariance))
    spectrum, axes = np.linalg.eigh(covariance / np.outer(errors, errors))
    return errors[:, None] * axes * np.sqrt(spectrum.clip(min=0))

"""Newton's method with BFGS updates in between, ending on an exact Hessian."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from panelproof.errors import EstimationError
from panelproof.estimators.common.in_python.terms import Term, count_entries

_MOST_ITERATIONS = 400
_UPDATES_PER_HESSIAN = 15
# Steps, in standard errors.
_CLOSE = 3e-6
_SETTLED = 1e-5


class Objective:
    """Minus a log-likelihood. Its first `n_fixed` parameters are coefficients."""

    n_fixed = 0
    largest_log_size = np.inf  # past it, a negative binomial is as good as Poisson
    # The gradient still guides a step of this many standard errors, whose gain is lost in the value's rounding.
    trusted_step, trusted_rise = 1e-2, 1e-4
    height_error = 0.01  # a point may seem this much higher than the maximum
    terms: Sequence[Term]

    def evaluate(self, params: np.ndarray) -> tuple[float, np.ndarray]:
        """The value and the gradient."""
        raise NotImplementedError

    def value(self, params: np.ndarray) -> float:
        return self.evaluate(params)[0]

    def scales(self, params: np.ndarray) -> np.ndarray:
        """The natural size of a change in each parameter after the coefficients."""
        raise NotImplementedError

    def modes(self, params: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each term, its groups' modes and conditional covariances, on the standard normal scale."""
        raise NotImplementedError

    def by_cluster(self, params: np.ndarray, clusters: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each cluster's log-likelihood, and the derivative in each row's predictor."""
        raise NotImplementedError

    def realign(self, params: np.ndarray) -> np.ndarray:
        """The same point, after moving `terms` to their principal axes."""
        raise NotImplementedError

    def fixed_block(self, params: np.ndarray, exact: bool) -> np.ndarray:
        """The coefficients' part of the Hessian."""
        return np.empty((0, 0))

    def along(self, params: np.ndarray, change: np.ndarray) -> np.ndarray:
        """The Hessian times a small change."""
        return (self.evaluate(params + change)[1] - self.evaluate(params - change)[1]) / 2

    def hessian(self, params: np.ndarray, gradient: np.ndarray, exact: bool) -> np.ndarray:
        p, identity = self.n_fixed, np.eye(len(params))
        hessian = np.empty_like(identity)
        hessian[:p, :p] = self.fixed_block(params, exact)
        for at, step in enumerate(1e-4 * self.scales(params), start=p):
            change = step * identity[at]
            # To choose a step, a difference on one side is enough.
            moved = self.along(params, change) if exact else self.evaluate(params + change)[1] - gradient
            hessian[:, at] = moved / step
        hessian[p:, :p] = hessian[:p, p:].T
        return (hessian + hessian.T) / 2


class Optimum(NamedTuple):
    params: np.ndarray
    value: float
    hessian: np.ndarray
    inverse: np.ndarray
    iterations: int
    last_step: float


def not_converged() -> EstimationError:
    return EstimationError(
        "The mixed model did not converge. Simplify the random effects, and check that the outcome varies "
        "within groups beyond what the regressors explain."
    )


def _positive_inverse(
    objective: Objective, params: np.ndarray, hessian: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """The inverse with each curvature made positive, and a direction of negative curvature if there is one."""
    if not np.isfinite(hessian).all():
        raise not_converged()
    floors = np.append(np.full(objective.n_fixed, 1e-12), 1e-2 / objective.scales(params) ** 2)
    units = 1 / np.sqrt(np.maximum(np.abs(np.diag(hessian)), floors))
    spectrum, axes = np.linalg.eigh(hessian * np.outer(units, units))
    axes *= units[:, None]
    return (axes / np.maximum(np.abs(spectrum), 1e-10)) @ axes.T, axes[:, 0] if spectrum[0] < -1e-6 else None


def shorten_step(
    objective: Objective, params: np.ndarray, step: np.ndarray, ceiling: float
) -> tuple[np.ndarray, float, np.ndarray] | None:
    """The step, halved until the value is under `ceiling`, with that value and gradient."""
    reach, p, count = 1 + np.abs(params), objective.n_fixed, count_entries(objective.terms)
    # A longer move of a variance could leap over the nearest maximum.
    reach[p : p + count] = 0.6 * objective.scales(params)[:count]
    step = step / max(1, np.abs(step / reach).max())
    for _ in range(25):
        value, gradient = objective.evaluate(params + step)
        if value < ceiling and np.isfinite(gradient).all():
            return step, value, gradient
        step = step / 2
    return None


def minimise(
    objective: Objective,
    params: np.ndarray,
    inverse: np.ndarray | None,
    watch: Callable[[np.ndarray, float], None],
) -> Optimum:
    """`inverse` is a guess at the inverse Hessian. `watch` sees each point and its value, and may raise."""
    value, gradient = objective.evaluate(params)
    age, exact = 1, False
    for iteration in range(1, _MOST_ITERATIONS + 1):
        watch(params, value)
        if inverse is None:
            if any(term.width > 1 for term in objective.terms):
                params = objective.realign(params)
                value, gradient = objective.evaluate(params)
            hessian, age = objective.hessian(params, gradient, exact), 0
            inverse, downhill = _positive_inverse(objective, params, hessian)
        step = -inverse @ gradient
        size = float(np.sqrt(abs(step @ gradient)))
        if age == 0 and exact and size < _SETTLED:
            found = None if downhill is None else shorten_step(objective, params, downhill, value - 1e-8)
            if found is None:
                return Optimum(params + step, value, hessian, inverse, iteration, size)
        elif size < _CLOSE:
            inverse, exact = None, True
            continue
        else:
            ceiling = value + objective.trusted_rise * (size < objective.trusted_step)
            found = shorten_step(objective, params, step, ceiling)
        if found is None:
            if age == 0 and exact:
                break
            inverse, exact = None, exact or age == 0
            continue
        step, value, moved = found
        change, params, gradient, age = moved - gradient, params + step, moved, age + 1
        if (curvature := step @ change) <= 0 or age > _UPDATES_PER_HESSIAN:
            inverse = None
        else:
            projector = np.eye(len(params)) - np.outer(step, change) / curvature
            inverse = projector @ inverse @ projector.T + np.outer(step, step) / curvature
    raise not_converged()

"""Where to begin, so that each maximum of the likelihood has a start that climbs to it.

Small variances give the pooled coefficients and large ones the within-group coefficients. Where those differ,
each can have a maximum of its own.
"""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy import linalg

from panelproof.estimators.common.in_python.terms import count_entries, pack, unpack
from panelproof.estimators.mixed.in_python.optimiser import Objective, shorten_step
from panelproof.estimators.mixed.roots import lower_root

# Standard deviations, on the link's scale or over the residual's.
_END_OF_SCAN = {"gaussian": 1e6, "binomial": 12.0, "poisson": 40.0, "negative_binomial": 40.0}
_AS_IF_FIXED = {"gaussian": 1e3, "binomial": 3.0, "poisson": 8.0, "negative_binomial": 8.0}
# Small data also have maxima that owe to chance, and more starts cost little there.
_FEW_ROWS = 5000
_SCATTERED_STARTS = 12


def find_starts(objective: Objective, usual: np.ndarray, family: str) -> Iterator[np.ndarray]:
    """`usual` has variances of a common size, and rough values of any other parameters."""
    if count_entries(objective.terms) == 1:
        yield from _scan(objective, usual, _END_OF_SCAN[family])
        return
    has_few_rows = len(objective.terms[0].codes) <= _FEW_ROWS
    # In a large linear model, the start from large variances is close to a maximum, and the usual one adds nothing.
    if has_few_rows or objective.n_fixed:
        yield usual
    widths = [term.width for term in objective.terms]
    small = np.concatenate([np.diag(factor) for factor in unpack(objective.terms, _small(objective, usual))])
    for is_large in _corners(sum(widths)):
        spreads = np.split(np.where(is_large, _AS_IF_FIXED[family], small), np.cumsum(widths)[:-1])
        params, value = _given_variances(objective, usual, pack([np.diag(part) for part in spreads]))
        # Two large terms can trade a constant, and the first step takes its uncertainty for their spread.
        large_terms = sum(any(part) for part in np.split(is_large, np.cumsum(widths)[:-1]))
        for _ in range(min(large_terms, 2)):
            if np.isfinite(value):
                params, value = _given_variances(objective, params, _spread_of_modes(objective, params))
        if np.isfinite(value):
            yield params
    if has_few_rows:
        rng, largest = np.random.default_rng(0), min(_AS_IF_FIXED[family], 30)
        for _ in range(_SCATTERED_STARTS):
            spreads = np.split(small * (largest / small) ** rng.random(len(small)), np.cumsum(widths)[:-1])
            turned = [np.linalg.qr(rng.normal(size=(len(part),) * 2))[0] * part for part in spreads]
            params, value = _given_variances(objective, usual, pack(list(map(lower_root, turned))))
            if np.isfinite(value):
                yield params


def _small(objective: Objective, params: np.ndarray) -> np.ndarray:
    """For each entry of the factors, a size that the likelihood barely tells from zero."""
    return 0.2 * objective.scales(np.zeros_like(params))[: count_entries(objective.terms)]


def _scan(objective: Objective, params: np.ndarray, end: float) -> list[np.ndarray]:
    """The peaks of the profile likelihood of one standard deviation, on a geometric grid, highest first."""
    sd, far_below = _small(objective, params), 5 + len(objective.terms[0].sizes) / 10
    points: list[np.ndarray] = []
    values, tolerance = [np.inf], 0.01
    while sd[0] < end:
        params, value = _given_variances(objective, params, sd, tolerance)
        points.append(params)
        values.append(value)
        # Far below the highest point, a peak that matters is a wide one.
        is_far = value > min(values) + far_below
        sd, tolerance = sd * (2.2 if is_far else 1.4), far_below / 50 if is_far else 0.01
    values.append(np.inf)
    peaks = [at for at in range(len(points)) if values[at] > values[at + 1] <= values[at + 2]]
    return [points[at] for at in sorted(peaks, key=lambda at: values[at + 1])]


def _corners(count: int) -> np.ndarray:
    """Which effects are large: every choice of up to three and, of more, all, none, one and all but one."""
    if count <= 3:
        return np.array(list(itertools.product((True, False), repeat=count)))
    few = np.vstack([np.zeros(count, dtype=bool), np.eye(count, dtype=bool)])
    return np.vstack([~few, few])


def _spread_of_modes(objective: Objective, params: np.ndarray) -> np.ndarray:
    """A step of the EM algorithm. From very large variances it lands by the nearest maximum, never past it."""
    factors = unpack(objective.terms, params[objective.n_fixed :])
    return pack(
        [
            factor @ np.linalg.cholesky((modes.T @ modes + np.einsum("gab->ab", covariances)) / len(modes))
            for factor, (modes, covariances) in zip(factors, objective.modes(params), strict=True)
        ]
    )


def _given_variances(
    objective: Objective, params: np.ndarray, theta: np.ndarray, tolerance: float = 0.1
) -> tuple[np.ndarray, float]:
    """The best coefficients and size at these factors, and the value there, to about `tolerance`."""
    p = objective.n_fixed
    params = np.concatenate([params[:p], theta, params[p + len(theta) :]])
    if not p:
        value = objective.value(params)
        return params, value if np.isfinite(value) else np.inf
    value, gradient = objective.evaluate(params)
    for iteration in range(30 if np.isfinite(value) else 0):
        if iteration % 3 == 0:
            block = objective.fixed_block(params, exact=False)
            root, failed = linalg.lapack.dpotrf((block + block.T) / 2)
            if failed:
                break
        step = np.zeros(len(params))
        step[:p] = -linalg.cho_solve((root, False), gradient[:p], check_finite=False)
        if len(params) > p + len(theta):
            step[-1] = _step_in_size(objective, params, gradient[-1])
        if (gain := -step @ gradient / 2) < tolerance:
            return params, value - gain
        if (found := shorten_step(objective, params, step, value)) is None:
            break
        params, value, gradient = params + found[0], found[1], found[2]
    return params, value if np.isfinite(value) else np.inf


def _step_in_size(objective: Objective, params: np.ndarray, gradient: float) -> float:
    moved = np.append(params[:-1], params[-1] + 0.01)
    curvature = (objective.evaluate(moved)[1][-1] - gradient) / 0.01
    return float(
        min(-gradient / max(curvature, abs(gradient) / 2, 1e-12), objective.largest_log_size - params[-1])
    )

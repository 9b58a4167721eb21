"""How far the Laplace approximation leaves a binomial fit from the maximum of its likelihood.

The error comes from groups with few rows, so the effects of the finest grouping are integrated by adaptive
quadrature. Any others are held at a common multiple of their modes. One scoring step on that likelihood measures it.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from panelproof.engines.python.design import fill_columns
from panelproof.engines.python.kernels import group_sums
from panelproof.engines.python.sample import Groups, Sample
from panelproof.estimators.common.in_python.problem import outcome_and_weights
from panelproof.estimators.mixed.records import MixedEstimate
from panelproof.estimators.mixed.roots import lower_root
from panelproof.formula.model import BoundModel

_POINTS = {1: 15, 2: 7, 3: 4, 4: 3, 5: 3}  # for each effect, by a group's number of effects
_PAIRS = 250
# With more rows for each effect, or fewer groups for each parameter, the error is far below a standard error.
_MANY_ROWS, _FEW_GROUPS = 30, 5


class LaplaceError(NamedTuple):
    """What the exact likelihood would give, to a first approximation."""

    shifts: np.ndarray  # of the coefficients
    grouping: str
    sds: np.ndarray  # of that grouping's effects


def laplace_error(model: BoundModel, estimate: MixedEstimate, link: str) -> LaplaceError | None:
    """None where it is negligible."""
    sample = Sample(model, estimate.design.used)
    finest = max((block.grouping for block in model.random_effects), key=lambda by: sample.groups(by).n)
    groups, design = sample.groups(finest), fill_columns(sample, estimate.design.keys)
    linear = design @ estimate.coef + (0 if (offset := sample.offset()) is None else offset)
    own, others, penalty = [], np.zeros(sample.n), 0.0
    for block, term in zip(model.random_effects, estimate.components, strict=True):
        part = (fill_columns(sample, term.keys) * term.modes[sample.groups(block.grouping).codes]).sum(axis=1)
        linear += part
        if block.grouping.variables == finest.variables:
            own.append(term)
        else:
            others += part
            penalty += np.square(term.modes @ np.linalg.pinv(term.factor, 1e-10).T).sum()
    root = linalg.block_diag(*(lower_root(term.factor) for term in own))
    is_free = np.tril(linalg.block_diag(*(np.ones_like(term.factor) for term in own))) > 0
    p, q = design.shape[1], len(root)
    if sample.n > _MANY_ROWS * q * groups.n or groups.n < _FEW_GROUPS * (p + is_free.sum()):
        return None
    columns = fill_columns(sample, [key for term in own for key in term.keys])
    modes = np.hstack([term.modes for term in own]) @ np.linalg.pinv(root, 1e-10).T
    residuals, moments = _posterior_scores(sample, groups, linear, columns @ root, modes, link)
    by_root = [np.bincount(groups.codes, columns[:, a] * moments[:, b]) for a, b in np.argwhere(is_free)]
    by_scale = np.bincount(groups.codes, others * residuals)
    scores = np.column_stack([group_sums(design, groups.codes, groups.n, residuals), *by_root, by_scale])
    # The step is Berndt, Hall, Hall and Hausman's. The other modes' prior resists a change in their scale.
    gradient, information = scores.sum(axis=0), scores.T @ scores
    gradient[-1] -= penalty
    information[-1, -1] += penalty
    sizes = np.sqrt(np.diag(information))
    sizes[sizes == 0] = 1
    step = np.linalg.pinv(information / np.outer(sizes, sizes), 1e-12) @ (gradient / sizes) / sizes
    root[is_free] += step[p:-1]
    return LaplaceError(step[:p], finest.label, np.linalg.norm(root, axis=1))


def _quadrature(q: int) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and relative weights for a standard normal in q dimensions."""
    if q in _POINTS:
        nodes, weights = (
            np.array(list(itertools.product(each, repeat=q)))
            for each in special.roots_hermitenorm(_POINTS[q])
        )
        return nodes, weights.prod(axis=1)
    # A grid would be too large, so these are fixed draws whose first three moments are exact.
    draws = np.linalg.qr(np.random.default_rng(0).normal(size=(_PAIRS, q)))[0] * np.sqrt(_PAIRS)
    return np.vstack([draws, -draws]), np.ones(2 * _PAIRS)


def _posterior_scores(
    sample: Sample, groups: Groups, linear: np.ndarray, loadings: np.ndarray, modes: np.ndarray, link: str
) -> tuple[np.ndarray, np.ndarray]:
    """The posterior means of each row's score, and of that times its group's standardised effects."""
    (outcome, trials), codes, q = outcome_and_weights(sample), groups.codes, modes.shape[1]
    successes, failures = trials * outcome, trials * (1 - outcome)

    def at(linear: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each group's log-likelihood, and each row's score and information."""
        if link == "logit":
            yes = special.log_expit(linear)
            no = yes - linear
            density = yes + no
        else:
            yes, no = special.log_ndtr(linear), special.log_ndtr(-linear)
            density = -(linear**2 + np.log(2 * np.pi)) / 2
        up, down = np.exp(density - yes), np.exp(density - no)
        return (
            np.bincount(codes, successes * yes + failures * no),
            successes * up - failures * down,
            trials * up * down,
        )

    peak, _, information = at(linear)
    curvature = np.stack(
        [group_sums(np.asfortranarray(loadings), codes, groups.n, information * each) for each in loadings.T],
        axis=1,
    )
    spread = np.linalg.cholesky(np.linalg.inv(curvature + np.eye(q)))
    reach = np.einsum("ia,iab->ib", loadings, spread[codes])
    total, residuals, moments = np.zeros(groups.n), np.zeros(len(codes)), np.zeros(loadings.shape)
    for node, weight in zip(*_quadrature(q), strict=True):
        effects = modes + spread @ node
        loglik, scores, _ = at(linear + reach @ node)
        mass = weight * np.exp(loglik - peak + (node @ node + (modes**2 - effects**2).sum(axis=1)) / 2)
        total += mass
        scores *= mass[codes]
        residuals += scores
        moments += scores[:, None] * effects[codes]
    return residuals / total[codes], moments / total[codes, None]

"""The linear mixed model that approximates a fit at its modes, written as least squares.

It has a row for each observation and then for each random effect. In the Gaussian family it is the model itself.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from panelproof.engines.python.kernels import group_sums, subtract_by_group
from panelproof.engines.python.sample import Groups, is_nested
from panelproof.estimators.common.effective_clusters import Information
from panelproof.estimators.common.in_python.problem import Problem
from panelproof.estimators.common.in_python.terms import Term
from panelproof.estimators.mixed.in_python.factorisation import Factor
from panelproof.estimators.mixed.in_python.laplace import couple
from panelproof.estimators.mixed.records import MixedEstimate


class Working(NamedTuple):
    information: Information
    residuals: np.ndarray


def working_model(
    problem: Problem, terms: Sequence[Term], estimate: MixedEstimate, clusters: Groups
) -> Working:
    """The effects of a term that cuts across the clusters belong to none of them."""
    linear, loadings = problem.basis @ np.linalg.solve(problem.transform, estimate.coef) + problem.offset, []
    for term, component in zip(terms, estimate.components, strict=True):
        to_basis = np.linalg.inv(term.transform)
        linear += term.by_row(component.modes @ to_basis.T)
        loadings.append((to_basis @ component.factor / estimate.sigma).T @ term.basis.T)
    means, slopes = problem.family.link().means_and_slopes(linear)
    precisions = np.sqrt(problem.weights / problem.family.variance(means, estimate.size))
    roots, residuals = slopes * precisions, (problem.outcome - means) * precisions
    n, owners = len(roots), clusters.codes
    rows = np.empty((n + sum(len(term.sizes) * term.width for term in terms), problem.basis.shape[1]))
    np.multiply(problem.basis, roots[:, None], out=rows[:n])
    if terms:
        loading = np.vstack(loadings) * roots
        effects, solve, of_effects = _effects(terms, loading, clusters)

        def scores(columns: np.ndarray) -> np.ndarray:
            pairs = zip(effects, loading, strict=True)
            return reduce(iadd, (group_sums(columns, at, len(of_effects), by) for at, by in pairs))

        rows[n:] = solve(scores(rows[:n]))
        for at, by in zip(effects, loading, strict=True):
            subtract_by_group(rows[:n], at, rows[n:], by)
        residuals, owners = np.append(residuals, scores(residuals[:, None])), np.append(owners, of_effects)
    return Working(Information.of(rows, owners, clusters.n, problem.transform), residuals)


def _effects(
    terms: Sequence[Term], loadings: np.ndarray, clusters: Groups
) -> tuple[np.ndarray, Callable[[np.ndarray], np.ndarray], np.ndarray]:
    """The effect of each entry of `loadings`, which is U transposed; (I + U'U)^-1; and each effect's cluster."""
    if len(terms) == 1:
        # The groups are the clusters, and each has a small system of its own.
        width = np.int32(terms[0].width)
        grams = np.stack([group_sums(loadings.T, clusters.codes, clusters.n, by) for by in loadings], axis=1)
        inverses = np.linalg.inv(grams + np.eye(int(width))) if width > 1 else 1 / (grams + 1)
        return (
            clusters.codes * width + np.arange(width, dtype=np.int32)[:, None],
            lambda scores: (inverses @ scores.reshape(clusters.n, width, -1)).reshape(scores.shape),
            np.arange(clusters.n, dtype=np.int32).repeat(width),
        )
    coupling = couple(terms)
    owners = coupling.owners(clusters.codes)
    for term, block in zip(terms, coupling.blocks, strict=True):
        if not is_nested(term.groups, clusters):
            owners[block] = clusters.n
    return coupling.columns.T, Factor(coupling, loadings.T.copy(), np.ones(len(clusters.codes))).solve, owners
